//! The Contract tab: the goal, what counts as done, the budget and the permissions.

use std::time::Duration;

use ratatui::text::{Line, Span};

use super::{gauge, wrap};
use crate::console::state::State;
use crate::console::theme::Theme;
use crate::domain::role::{Decision, Rule};
use crate::domain::task::{Task, TaskCommand};
use crate::domain::text;
use crate::engine::Status;

const LABEL_WIDTH: usize = 13;

type Show = fn(f64) -> String;

pub fn lines(state: &State, Status { task, runs, .. }: &Status, theme: &Theme) -> Vec<Line<'static>> {
    let (spec, role, width) = (&task.spec, &task.role, state.panes().text_width());
    let section = |title: &str, lines: Vec<Line<'static>>| {
        if lines.is_empty() {
            lines
        } else {
            [vec![Line::default(), Line::styled(text::visible(title), theme.heading)], lines].concat()
        }
    };
    let facts = |facts: Vec<(&str, String)>| -> Vec<Line<'static>> {
        let labelled = facts.into_iter().flat_map(|(label, fact)| {
            let lines = wrap::words(&text::shorten(&fact, 2000), width.saturating_sub(LABEL_WIDTH).max(1))
                .into_iter()
                .enumerate();
            lines.map(move |(at, line)| {
                Line::from(vec![
                    Span::styled(format!("{:LABEL_WIDTH$}", if at == 0 { label } else { "" }), theme.faint),
                    line.into(),
                ])
            })
        });
        labelled.collect()
    };
    let about = vec![
        ("stop when", spec.stop_when.clone().unwrap_or_default()),
        ("message", state.run().and_then(|run| run.retry.as_ref()?.message.clone()).unwrap_or_default()),
        ("agent", spec.agent.iter().map(String::as_str).chain(task.model()).collect::<Vec<_>>().join(", ")),
        ("command", spec.command.as_ref().map(TaskCommand::line).unwrap_or_default()),
        ("project", state.short_path(&task.project.to_string_lossy())),
        ("from", spec.from.clone().unwrap_or_default()),
        ("services", spec.services.iter().map(|it| it.run.as_str()).collect::<Vec<_>>().join("; ")),
        ("after", spec.after.join(", ")),
        ("claims", spec.claims.join(", ")),
        ("apply", spec.apply.to_string()),
    ];
    let delivered = spec
        .deliver
        .iter()
        .map(|it| ("writes", it.contains.iter().fold(it.path.clone(), |path, part| format!("{path}, with {part:?}"))));
    let done = delivered
        .chain(spec.actions.iter().map(|name| ("confirmed", name.clone())))
        .chain(spec.setup.iter().map(|line| ("setup", line.clone())));
    let done = done
        .chain(spec.checks.iter().map(|check| (if check.optional { "may pass" } else { "passes" }, check.run.clone())))
        .chain(spec.reviewers.iter().map(|it| ("reviewed by", it.name.clone())));
    let goal = wrap::words(&text::shorten(spec.goal.as_deref().unwrap_or_default(), 8000), width)
        .into_iter()
        .map(Line::from)
        .collect();
    let sections = [
        section("Goal", goal),
        section("Budget", budget(state, task, runs.len(), theme)),
        section("Done means", facts(done.collect())),
        section(&format!("Permissions: {}", role.name), facts(permissions(task))),
        section("The task", facts(about)),
    ];
    sections.into_iter().flatten().skip(1).collect()
}

fn budget(state: &State, task: &Task, runs: usize, theme: &Theme) -> Vec<Line<'static>> {
    let (budget, usage, width) = (task.budget(), state.run().and_then(|run| run.usage), state.panes().text_width());
    let seconds = state
        .run()
        .map(|run| run.ended_at().unwrap_or(state.now).duration_since(run.started_at).as_secs().max(0) as f64);
    let most_runs = budget.rounds.filter(|_| task.spec.is_long()).unwrap_or(task.spec.attempts.into());
    let time: Show = |seconds| text::duration(Duration::from_secs(seconds as u64));
    let count: Show = |count| format!("{count}");
    let all = [
        ("time", seconds, budget.time.map(|time| time.as_secs_f64()), time),
        ("cost", usage.and_then(|usage| usage.cost), budget.cost, text::dollars),
        ("tokens", usage.map(|usage| usage.tokens.total() as f64), budget.tokens.map(|most| most as f64), count),
        ("model calls", usage.map(|usage| usage.model_calls as f64), budget.model_calls.map(|most| most as f64), count),
        ("runs", Some(runs as f64).filter(|_| most_runs > 1), Some(most_runs as f64).filter(|_| most_runs > 1), count),
    ];
    let line = |(label, used, most, show): (&str, Option<f64>, Option<f64>, Show)| {
        let used = used.or(most.map(|_| 0.0))?;
        let words = most.map_or_else(
            || format!("{}, with no limit", show(used)),
            |most| format!("{} of {}", show(used), show(most)),
        );
        Some(gauge(label, Some(most.map_or(0.0, |most| used / most)), &words, width.min(52), theme))
    };
    all.into_iter().filter_map(line).collect()
}

fn permissions(Task { role, .. }: &Task) -> Vec<(&'static str, String)> {
    let list = |lists: &[&[Rule]]| {
        lists.iter().copied().flatten().map(|rule| rule.text.as_str()).collect::<Vec<_>>().join(", ")
    };
    let otherwise = |default: Option<Decision>| default.unwrap_or(Decision::Deny);
    let (files, commands, network) = (&role.files, &role.commands, &role.network);
    vec![
        ("writes", Some(list(&[&files.write])).filter(|all| !all.is_empty()).unwrap_or("nothing".into())),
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
