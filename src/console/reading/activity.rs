//! A run's events as a tree: each step, the commands that it started, and what they wrote and reached.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::describe::summary::Tone;
use crate::domain::event::{Event, RecordedEvent};
use crate::domain::model::turn;
use crate::domain::role::Decision;
use crate::domain::run::{ExitStatus, Verdict};
use crate::domain::text;

pub const MOST_EVENTS: usize = 100_000;
const DEEPEST: usize = 8;

#[derive(Debug, Clone)]
pub struct Entry {
    pub at: Timestamp,
    pub depth: usize,
    pub kind: Kind,
    pub text: String,
    /// Such as an exit status.
    pub outcome: Option<(Tone, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Step,
    Command,
    Write,
    Connection,
    Model,
    Gate,
    Denial,
    Fold,
    Other,
}

/// Node 0 is the root, and has no entry of its own.
#[derive(Default)]
struct Tree {
    entries: Vec<Entry>,
    parents: Vec<usize>,
    by_pid: HashMap<i32, Vec<usize>>,
    step: usize,
    /// The first process of the step.
    first: Option<usize>,
    /// The last call that was not simply allowed.
    held: Option<usize>,
    has_called_model: bool,
    fold: Option<usize>,
}

/// With a filter, only what holds that text, folded or not.
pub fn entries(events: &[RecordedEvent], is_unfolded: bool, filter: &str) -> Vec<Entry> {
    let mut tree = Tree::default();
    events.iter().for_each(|recorded| tree.take(recorded));
    let mut children = vec![Vec::new(); tree.entries.len() + 1];
    (1..).zip(&tree.parents).for_each(|(node, parent)| children[*parent].push(node));
    let (mut pending, mut all): (Vec<_>, _) = (children[0].iter().rev().map(|node| (*node, 0)).collect(), Vec::new());
    while let Some((node, depth)) = pending.pop() {
        all.push(Entry { depth: DEEPEST.min(depth), ..tree.entries[node - 1].clone() });
        if Some(node) != tree.fold || is_unfolded || !filter.is_empty() {
            pending.extend(children[node].iter().rev().map(|child| (*child, depth + 1)));
        }
    }
    let filter = filter.to_lowercase();
    all.retain(|entry| {
        [&entry.text]
            .into_iter()
            .chain(entry.outcome.iter().map(|(_, words)| words))
            .any(|it| it.to_lowercase().contains(&filter))
    });
    let more = events.last().filter(|_| events.len() >= MOST_EVENTS);
    all.extend(more.map(|last| Entry {
        at: last.at,
        depth: 0,
        kind: Kind::Other,
        text: "`checkrein events` has the rest".into(),
        outcome: None,
    }));
    all
}

impl Tree {
    fn take(&mut self, RecordedEvent { at, event, .. }: &RecordedEvent) {
        let inside = self.first.unwrap_or(self.step);
        let process = |pid: &i32| self.by_pid.get(pid).and_then(|nodes| nodes.last()).copied().unwrap_or(inside);
        let (words, held) = (event.in_words().trim().to_owned(), self.held.unwrap_or(inside));
        let (parent, kind, words, decision) = match event {
            Event::Step { .. } => (0, Kind::Step, words, None),
            Event::Command { argv, decision, pid, parent, .. } => (
                process(if self.by_pid.contains_key(pid) { pid } else { parent }),
                Kind::Command,
                text::command_line(argv),
                Some(decision),
            ),
            Event::File { path, action, decision, pid, .. } => {
                (process(pid), Kind::Write, format!("{action} {path}"), Some(decision))
            }
            Event::Connection { host, port, decision, .. } => {
                (inside, Kind::Connection, format!("{host}:{port}"), Some(decision))
            }
            Event::ModelCall { model, tokens, text: said, .. } => (
                inside,
                Kind::Model,
                format!("{model}, {} tokens: {}", tokens.total(), said.trim()).trim_end_matches(": ").to_owned(),
                None,
            ),
            Event::ToolCall { name, input, .. } => (inside, Kind::Model, turn::gist(name, input), None),
            Event::GateOpened { .. } | Event::GateAnswered { .. } => (held, Kind::Gate, words, None),
            Event::Denial { .. } => (held, Kind::Denial, words, None),
            Event::ModelError { .. }
            | Event::ToolResult { failed: true, .. }
            | Event::Action { .. }
            | Event::ActionStep { .. }
            | Event::Tool { .. }
            | Event::Typed
            | Event::Paused
            | Event::Resumed
            | Event::SentBack { .. } => (inside, Kind::Other, words, None),
            Event::Exit { pid, exit } => return self.end(*pid, *exit),
            Event::Prompt { .. } if !self.has_called_model => return self.fold_start_up(),
            Event::Prompt { .. }
            | Event::ToolResult { .. }
            | Event::AgentState { .. }
            | Event::Recording { .. }
            | Event::Resources { .. }
            | Event::Started { .. }
            | Event::Brought { .. } => return,
            _ => (0, Kind::Other, words, None),
        };
        let outcome = match (decision, event) {
            (Some(Decision::Deny), _) => Some((Tone::Bad, "denied".into())),
            (Some(Decision::Ask), _) => Some((Tone::Doubt, "held".into())),
            (_, Event::Check { result }) => {
                Some((if result.failure.is_some() { Tone::Bad } else { Tone::Good }, String::new()))
            }
            (_, Event::Verdict { verdict: Verdict::Verified, .. }) => Some((Tone::Good, String::new())),
            (
                _,
                Event::Verdict { verdict: Verdict::Rejected, .. }
                | Event::ModelError { .. }
                | Event::ApplyRefused { .. },
            ) => Some((Tone::Bad, String::new())),
            _ => None,
        };
        let node = self.add(parent, Entry { at: *at, depth: 0, kind, text: text::shorten(&words, 1000), outcome });
        self.held = decision.filter(|decision| **decision != Decision::Allow).map(|_| node).or(self.held);
        match event {
            Event::Step { .. } => (self.step, self.first, self.held) = (node, None, None),
            Event::Command { pid, decision, .. } if *decision != Decision::Deny => {
                self.by_pid.entry(*pid).or_default().push(node);
                self.first.get_or_insert(node);
            }
            _ => {}
        }
    }

    fn add(&mut self, parent: usize, entry: Entry) -> usize {
        self.entries.push(entry);
        self.parents.push(parent);
        self.entries.len()
    }

    /// A process that has run several programs in turn ends them all.
    fn end(&mut self, pid: i32, exit: Option<ExitStatus>) {
        let outcome = exit.map(|exit| match exit {
            ExitStatus::Code(0) => (Tone::Good, String::new()),
            ExitStatus::Code(code) => (Tone::Bad, code.to_string()),
            ExitStatus::Signal(_) => (Tone::Bad, exit.to_string()),
        });
        self.by_pid
            .remove(&pid)
            .into_iter()
            .flatten()
            .for_each(|node| self.entries[node - 1].outcome = outcome.clone());
    }

    /// What an agent does before it first calls its model is its own business, unless some of that was held or denied.
    fn fold_start_up(&mut self) {
        self.has_called_model = true;
        let Some(agent) = self.first.filter(|agent| self.held.is_none() && *agent < self.entries.len()) else { return };
        let (count, at) = (self.entries.len() - agent, self.entries[agent].at);
        // The agent may have become another program, under which its later commands must not be folded.
        let own = self.by_pid.values_mut().find(|nodes| nodes.contains(&agent));
        own.into_iter().for_each(|nodes| nodes.push(agent));
        let fold = self.add(
            agent,
            Entry {
                at,
                depth: 0,
                kind: Kind::Fold,
                text: format!("{} of the agent's start-up", text::count(count, "step")),
                outcome: None,
            },
        );
        self.parents[agent..fold - 1].iter_mut().filter(|parent| **parent == agent).for_each(|parent| *parent = fold);
        self.by_pid.retain(|_, nodes| nodes.contains(&agent));
        self.fold = Some(fold);
    }
}
