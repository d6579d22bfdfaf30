//! Arranges a run's events as a tree: each step, the commands that it started, and what they wrote and connected to.
//!
//! A step here is an [`Event::Step`]: the setup command, a service, the agent or a check.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::describe::summary::SummaryTone;
use crate::domain::event::{Event, RecordedEvent};
use crate::domain::model::transcript;
use crate::domain::role::Decision;
use crate::domain::run::{ExitStatus, Verdict};
use crate::domain::text;

pub const MAX_EVENTS: usize = 100_000;
const MAX_DEPTH: usize = 8;

/// One row of the Activity tab.
#[derive(Debug, Clone)]
pub struct ActivityEntry {
    pub at: Timestamp,
    pub depth: usize,
    pub kind: ActivityKind,
    pub text: String,
    /// The result at the end of the row, such as an exit status.
    pub outcome: Option<(SummaryTone, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ActivityKind {
    Step,
    Command,
    Write,
    Connection,
    Model,
    Gate,
    Denial,
    /// The row that stands for the agent's start-up commands, which can be folded away.
    Fold,
    Other,
}

/// The tree while it is being built. Node 0 is the root and has no entry, so node N is at index N - 1 of the lists.
#[derive(Default)]
struct ActivityTree {
    entries: Vec<ActivityEntry>,
    parents: Vec<usize>,
    /// The nodes of the commands that each process has run, until that process exits.
    by_pid: HashMap<i32, Vec<usize>>,
    /// The node of the current step.
    step: usize,
    /// The node of the current step's first process.
    first_process: Option<usize>,
    /// The node of the last command, write or connection that was held at a gate or denied.
    last_held: Option<usize>,
    has_called_model: bool,
    /// The node that the agent's start-up is folded under.
    fold: Option<usize>,
}

/// Returns the rows of the Activity tab. With a filter, it returns only the rows that contain that text, including
/// folded ones.
pub fn entries(events: &[RecordedEvent], is_unfolded: bool, filter: &str) -> Vec<ActivityEntry> {
    let mut tree = ActivityTree::default();
    for recorded in events {
        tree.add_event(recorded);
    }
    let mut rows = tree.flatten(is_unfolded || !filter.is_empty());
    let filter = filter.to_lowercase();
    let is_match = |text: &str| text.to_lowercase().contains(&filter);
    rows.retain(|row| is_match(&row.text) || row.outcome.as_ref().is_some_and(|(_, text)| is_match(text)));
    if events.len() >= MAX_EVENTS
        && let Some(last) = events.last()
    {
        let text = "`checkrein events` has the rest".into();
        rows.push(ActivityEntry { at: last.at, depth: 0, kind: ActivityKind::Other, text, outcome: None });
    }
    rows
}

impl ActivityTree {
    /// Returns the entries in depth-first order, each with its depth.
    fn flatten(&self, includes_folded: bool) -> Vec<ActivityEntry> {
        let mut children = vec![Vec::new(); self.entries.len() + 1];
        for (index, parent) in self.parents.iter().enumerate() {
            children[*parent].push(index + 1);
        }
        let mut pending: Vec<_> = children[0].iter().rev().map(|node| (*node, 0)).collect();
        let mut rows = Vec::new();
        while let Some((node, depth)) = pending.pop() {
            rows.push(ActivityEntry { depth: MAX_DEPTH.min(depth), ..self.entries[node - 1].clone() });
            if includes_folded || Some(node) != self.fold {
                pending.extend(children[node].iter().rev().map(|child| (*child, depth + 1)));
            }
        }
        rows
    }

    /// Adds an event under the node that it belongs to. Some events add no node, and only change others.
    fn add_event(&mut self, RecordedEvent { at, event, .. }: &RecordedEvent) {
        let default_parent = self.first_process.unwrap_or(self.step);
        let node_of_process =
            |pid: &i32| self.by_pid.get(pid).and_then(|nodes| nodes.last()).copied().unwrap_or(default_parent);
        let description = event.describe().trim().to_owned();
        let held_node = self.last_held.unwrap_or(default_parent);
        let (parent, kind, description, decision) = match event {
            Event::Step { .. } => (0, ActivityKind::Step, description, None),
            Event::Command { argv, decision, pid, parent, .. } => (
                node_of_process(if self.by_pid.contains_key(pid) { pid } else { parent }),
                ActivityKind::Command,
                text::command_line(argv),
                Some(decision),
            ),
            Event::File { path, action, decision, pid, .. } => {
                (node_of_process(pid), ActivityKind::Write, format!("{action} {path}"), Some(decision))
            }
            Event::Connection { host, port, decision, .. } => {
                (default_parent, ActivityKind::Connection, format!("{host}:{port}"), Some(decision))
            }
            Event::ModelCall { model, tokens, text: reply, .. } => (
                default_parent,
                ActivityKind::Model,
                format!("{model}, {} tokens: {}", tokens.total(), reply.trim()).trim_end_matches(": ").to_owned(),
                None,
            ),
            Event::ToolCall { name, input, .. } => {
                (default_parent, ActivityKind::Model, transcript::summarize_call(name, input), None)
            }
            Event::GateOpened { .. } | Event::GateAnswered { .. } => (held_node, ActivityKind::Gate, description, None),
            Event::Denial { .. } => (held_node, ActivityKind::Denial, description, None),
            Event::ModelError { .. }
            | Event::ToolResult { failed: true, .. }
            | Event::Action { .. }
            | Event::ActionStep { .. }
            | Event::Tool { .. }
            | Event::Typed
            | Event::Paused
            | Event::Resumed
            | Event::ToldToContinue { .. } => (default_parent, ActivityKind::Other, description, None),
            Event::Exit { pid, exit } => return self.record_exit(*pid, *exit),
            Event::Prompt { .. } if !self.has_called_model => return self.fold_start_up(),
            Event::Prompt { .. }
            | Event::ToolResult { .. }
            | Event::AgentState { .. }
            | Event::Recording { .. }
            | Event::Resources { .. }
            | Event::Started { .. }
            | Event::ConfigImported { .. } => return,
            _ => (0, ActivityKind::Other, description, None),
        };
        let outcome = outcome_of(event, decision);
        let node = self
            .add(parent, ActivityEntry { at: *at, depth: 0, kind, text: text::shorten(&description, 1000), outcome });
        if decision.is_some_and(|decision| *decision != Decision::Allow) {
            self.last_held = Some(node);
        }
        match event {
            Event::Step { .. } => {
                self.step = node;
                self.first_process = None;
                self.last_held = None;
            }
            Event::Command { pid, decision, .. } if *decision != Decision::Deny => {
                self.by_pid.entry(*pid).or_default().push(node);
                self.first_process.get_or_insert(node);
            }
            _ => {}
        }
    }

    /// Adds a node, and returns its number.
    fn add(&mut self, parent: usize, entry: ActivityEntry) -> usize {
        self.entries.push(entry);
        self.parents.push(parent);
        self.entries.len()
    }

    /// Gives a process's exit status to its commands. A process that has run several programs in turn ends them all.
    fn record_exit(&mut self, pid: i32, exit: Option<ExitStatus>) {
        let outcome = exit.map(|exit| match exit {
            ExitStatus::Code(0) => (SummaryTone::Good, String::new()),
            ExitStatus::Code(code) => (SummaryTone::Bad, code.to_string()),
            ExitStatus::Signal(_) => (SummaryTone::Bad, exit.to_string()),
        });
        for node in self.by_pid.remove(&pid).unwrap_or_default() {
            self.entries[node - 1].outcome = outcome.clone();
        }
    }

    /// Folds away what the agent did before its first model call, which is rarely of interest. Nothing is folded if any
    /// of it was held or denied.
    fn fold_start_up(&mut self) {
        self.has_called_model = true;
        let Some(agent_node) =
            self.first_process.filter(|agent_node| self.last_held.is_none() && *agent_node < self.entries.len())
        else {
            return;
        };
        let count = self.entries.len() - agent_node;
        let at = self.entries[agent_node].at;
        // The agent's process may have replaced itself with another program. Its later commands must go under the
        // agent's node, and not under that program's folded one.
        if let Some(nodes) = self.by_pid.values_mut().find(|nodes| nodes.contains(&agent_node)) {
            nodes.push(agent_node);
        }
        let fold = self.add(
            agent_node,
            ActivityEntry {
                at,
                depth: 0,
                kind: ActivityKind::Fold,
                text: format!("{} of the agent's start-up", text::count(count, "step")),
                outcome: None,
            },
        );
        for parent in &mut self.parents[agent_node..fold - 1] {
            if *parent == agent_node {
                *parent = fold;
            }
        }
        self.by_pid.retain(|_, nodes| nodes.contains(&agent_node));
        self.fold = Some(fold);
    }
}

/// Returns the result to show beside an event, given the role's `decision` about it.
fn outcome_of(event: &Event, decision: Option<&Decision>) -> Option<(SummaryTone, String)> {
    let tone = match (decision, event) {
        (Some(Decision::Deny), _) => return Some((SummaryTone::Bad, "denied".into())),
        (Some(Decision::Ask), _) => return Some((SummaryTone::Uncertain, "held".into())),
        (_, Event::Check { result }) if result.failure.is_some() => SummaryTone::Bad,
        (_, Event::Check { .. } | Event::Verdict { verdict: Verdict::Verified, .. }) => SummaryTone::Good,
        (
            _,
            Event::Verdict { verdict: Verdict::Rejected, .. } | Event::ModelError { .. } | Event::ApplyRefused { .. },
        ) => SummaryTone::Bad,
        _ => return None,
    };
    Some((tone, String::new()))
}
