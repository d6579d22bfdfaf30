//! Draws the Task tab: the goal, the budget, what counts as done, and the permissions.

use std::time::Duration;

use ratatui::text::{Line, Span};

use super::{gauge, wrap};
use crate::console::state::ConsoleState;
use crate::console::theme::Theme;
use crate::domain::role::{Decision, Role, Rule};
use crate::domain::task::{Task, TaskCommand};
use crate::domain::text;
use crate::engine::TaskStatus;

const LABEL_WIDTH: usize = 13;

/// Formats an amount of one of the budget's resources.
type AmountFormatter = fn(f64) -> String;

pub fn lines(state: &ConsoleState, status: &TaskStatus, theme: &Theme) -> Vec<Line<'static>> {
    let TaskStatus { task, runs, .. } = status;
    let width = state.panes().text_width();
    let goal = text::shorten(task.spec.goal.as_deref().or(status.title()).unwrap_or_default(), 8000);
    let sections = [
        ("Goal".to_owned(), wrap::words(&goal, width).into_iter().map(Line::from).collect()),
        ("Budget".to_owned(), budget(state, task, runs.len(), theme)),
        ("Done means".to_owned(), fact_lines(done_conditions(task), width, theme)),
        (format!("Permissions: {}", task.role.name), fact_lines(permissions(task), width, theme)),
        ("The task".to_owned(), fact_lines(settings(state, task), width, theme)),
    ];
    let mut lines = Vec::new();
    for (title, section) in sections {
        if section.is_empty() {
            continue;
        }
        if !lines.is_empty() {
            lines.push(Line::default());
        }
        lines.push(Line::styled(text::escape_invisible(&title), theme.heading));
        lines.extend(section);
    }
    lines
}

/// Wraps each fact beside its label. An empty fact makes no line.
fn fact_lines(facts: Vec<(&str, String)>, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (label, fact) in facts {
        let wrapped = wrap::words(&text::shorten(&fact, 2000), width.saturating_sub(LABEL_WIDTH).max(1));
        for (index, line) in wrapped.into_iter().enumerate() {
            let label = if index == 0 { label } else { "" };
            lines.push(Line::from(vec![Span::styled(format!("{label:LABEL_WIDTH$}"), theme.faint), line.into()]));
        }
    }
    lines
}

/// Returns the names of the task's agent and model, as far as it has them.
pub fn agent_and_model(task: &Task) -> String {
    [task.spec.agent.as_deref(), task.model()].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn settings(state: &ConsoleState, task: &Task) -> Vec<(&'static str, String)> {
    let spec = &task.spec;
    vec![
        ("stop when", spec.stop_when.clone().unwrap_or_default()),
        ("message", state.run().and_then(|run| run.retry.as_ref()?.message.clone()).unwrap_or_default()),
        ("agent", agent_and_model(task)),
        ("command", spec.command.as_ref().map(TaskCommand::line).unwrap_or_default()),
        ("project", state.short_path(&task.project.to_string_lossy())),
        ("dir", spec.working_directory().unwrap_or_default().into()),
        ("from", spec.from.clone().unwrap_or_default()),
        ("began on", state.run().and_then(|run| run.start.branch.clone()).unwrap_or_default()),
        ("services", spec.services.iter().map(|service| service.run.as_str()).collect::<Vec<_>>().join("; ")),
        ("after", spec.after.join(", ")),
        ("claims", spec.claims.join(", ")),
        ("apply", spec.apply.to_string()),
    ]
}

fn done_conditions(Task { spec, .. }: &Task) -> Vec<(&'static str, String)> {
    let mut conditions = Vec::new();
    for deliverable in &spec.deliver {
        let description = match &deliverable.contains {
            Some(text) => format!("{}, with {text:?}", deliverable.path),
            None => deliverable.path.clone(),
        };
        conditions.push(("writes", description));
    }
    conditions.extend(spec.actions.iter().map(|name| ("confirmed", name.clone())));
    if let Some(setup) = &spec.setup {
        conditions.push(("setup", setup.clone()));
    }
    for check in &spec.checks {
        let remark = if check.hidden { " (hidden from the agent)" } else { "" };
        conditions.push((if check.optional { "may pass" } else { "passes" }, format!("{}{remark}", check.run)));
    }
    conditions.extend(spec.reviewers.iter().map(|reviewer| ("reviewed by", reviewer.name.clone())));
    conditions
}

/// Returns a gauge for each resource that the run has used or that the budget limits.
fn budget(state: &ConsoleState, task: &Task, runs: usize, theme: &Theme) -> Vec<Line<'static>> {
    let budget = task.budget();
    let usage = state.run().and_then(|run| run.usage);
    let width = state.panes().text_width();
    let seconds = state
        .run()
        .map(|run| run.ended_at().unwrap_or(state.now).duration_since(run.started_at).as_secs().max(0) as f64);
    let max_runs = match budget.rounds {
        Some(rounds) if task.spec.is_long() => rounds,
        _ => task.spec.attempts.into(),
    };
    let time: AmountFormatter = |seconds| text::duration(Duration::from_secs(seconds as u64));
    let count: AmountFormatter = |count| format!("{count}");
    let mut resources = vec![
        ("time", seconds, budget.time.map(|time| time.as_secs_f64()), time),
        ("cost", usage.and_then(|usage| usage.cost), budget.cost, text::dollars),
        ("tokens", usage.map(|usage| usage.tokens.total() as f64), budget.tokens.map(|limit| limit as f64), count),
        (
            "model calls",
            usage.map(|usage| usage.model_calls as f64),
            budget.model_calls.map(|limit| limit as f64),
            count,
        ),
    ];
    if max_runs > 1 {
        resources.push(("runs", Some(runs as f64), Some(max_runs as f64), count));
    }
    let mut lines = Vec::new();
    for (label, used, limit, format_amount) in resources {
        let (share, caption) = match (used, limit) {
            (None, None) => continue,
            (Some(used), None) => (0.0, format!("{}, with no limit", format_amount(used))),
            (used, Some(limit)) => {
                let used = used.unwrap_or(0.0);
                (used / limit, format!("{} of {}", format_amount(used), format_amount(limit)))
            }
        };
        lines.push(gauge(label, Some(share), &caption, width.min(52), theme));
    }
    lines
}

fn permissions(Task { role, .. }: &Task) -> Vec<(&'static str, String)> {
    let list = |lists: &[&[Rule]]| {
        lists.iter().copied().flatten().map(|rule| rule.text.as_str()).collect::<Vec<_>>().join(", ")
    };
    let otherwise = |default: Option<Decision>| default.unwrap_or(Decision::Deny);
    let Role { files, commands, network, .. } = role;
    let writes = list(&[&files.write]);
    vec![
        ("writes", if writes.is_empty() { "nothing".into() } else { writes }),
        ("asks first", list(&[&files.ask, &files.ask_delete, &commands.ask])),
        ("protected", list(&[&files.protect])),
        ("denied", list(&[&commands.deny, &network.deny])),
        ("allowed", list(&[&commands.allow, &network.allow])),
        ("hidden", list(&[&files.hide, &files.hide_untracked])),
        ("otherwise", format!("commands: {}; hosts: {}", otherwise(commands.default), otherwise(network.default))),
        ("on the host", role.host.prepare.iter().chain(&role.host.cleanup).cloned().collect::<Vec<_>>().join("; ")),
        ("tools", role.tools.keys().cloned().collect::<Vec<_>>().join(", ")),
        ("actions", role.actions.keys().cloned().collect::<Vec<_>>().join(", ")),
        ("proposes", role.propose.join(", ")),
    ]
}
