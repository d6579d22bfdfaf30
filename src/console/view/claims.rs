//! Draws the Claims view: how much of each limit is in use, which run holds each claim, and what the queued tasks wait
//! for.

use ratatui::style::Style;
use ratatui::text::Line;

use super::{faint_lines, gauge, table_row};
use crate::console::reading::overview::ClaimsData;
use crate::console::state::ConsoleState;
use crate::console::theme::Theme;
use crate::domain::queue::{QueueEntry, SchedulingInfo};
use crate::domain::task::TaskState;
use crate::domain::text;
use crate::engine::HeldClaim;
use crate::policy::queue::admission::QueueSnapshot;

const MAX_QUEUED: usize = 200;

/// Returns the name under which a task counts towards one kind of limit, such as its role.
type LimitKey = fn(&SchedulingInfo) -> Option<&String>;

pub fn lines(
    state: &ConsoleState,
    ClaimsData { claims, queue }: &ClaimsData,
    width: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    [
        limit_lines(queue, width, theme),
        worker_lines(state, queue, width, theme),
        claim_lines(state, claims, width, theme),
        queued_lines(state, width, theme),
    ]
    .concat()
}

fn limit_lines(queue: &QueueSnapshot, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let limits = &queue.rules;
    let slot_gauge = |label: &str, used: usize, limit: usize| {
        gauge(label, Some(used as f64 / limit as f64), &format!("{used} of {limit}"), width, theme)
    };
    let in_slots = || queue.running.iter().filter(|entry| !entry.scheduling.is_open);
    let here = in_slots().filter(|entry| entry.scheduling.worker.is_none()).count();
    let mut lines = vec![Line::styled("In use", theme.heading), slot_gauge("slots", here, limits.slots)];
    let named_limits: [(_, _, LimitKey); 3] = [
        ("role", &limits.roles, |task| Some(&task.role)),
        ("agent", &limits.agents, |task| task.agent.as_ref()),
        ("provider", &limits.providers, |task| task.provider.as_ref()),
    ];
    for (noun, limit_by_name, name_of) in named_limits {
        for (name, limit) in limit_by_name {
            let used = in_slots().filter(|entry| name_of(&entry.scheduling) == Some(name)).count();
            lines.push(slot_gauge(&format!("{noun} {name}"), used, *limit));
        }
    }
    let cost_limit =
        limits.daily_cost.map_or(", with no limit".into(), |limit| format!(" of {}", text::dollars(limit)));
    let cost_share = limits.daily_cost.map_or(0.0, |limit| queue.spent / limit);
    lines.push(gauge("cost, 24 hours", Some(cost_share), &(text::dollars(queue.spent) + &cost_limit), width, theme));
    for (label, free, required) in
        [("memory", queue.free_memory, limits.free_memory), ("disk", queue.free_disk, limits.free_disk)]
    {
        if let Some(free) = free {
            let caption = format!("{} free; a task needs {}", text::size(free), text::size(required));
            lines.push(gauge(label, Some(required as f64 / free as f64), &caption, width, theme));
        }
    }
    lines
}

fn worker_lines(state: &ConsoleState, queue: &QueueSnapshot, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    if queue.rules.workers.is_empty() {
        return Vec::new();
    }
    let widths = [width / 5, 13, width.saturating_sub(width / 5 + 13)];
    let mut lines = vec![Line::default(), Line::styled("Workers", theme.heading)];
    lines.push(table_row(["WORKER", "SLOTS", "STATE"].map(|name| (name.into(), theme.faint)), widths));
    for (name, slots) in &queue.rules.workers {
        let in_slot = |entry: &&QueueEntry| !entry.scheduling.is_open && entry.scheduling.worker.as_ref() == Some(name);
        let used = queue.running.iter().filter(in_slot).count();
        let latest_runs = state.board.tasks.iter().filter_map(|status| status.runs.last());
        let runs: Vec<_> = latest_runs.filter(|run| run.is_live() && run.worker.as_ref() == Some(name)).collect();
        let waits: Vec<_> = runs.iter().filter_map(|run| run.worker_wait()).collect();
        let worker_state = match waits.first() {
            Some(what) => {
                let what = what.replacen(&format!(" with its worker {name}"), "", 1);
                (format!("{} of {} waiting for {what}", waits.len(), text::count(runs.len(), "run")), theme.doubt)
            }
            None if runs.is_empty() => ("no runs, so not connected".into(), theme.faint),
            None => (format!("connected, with {}", text::count(runs.len(), "run")), Style::new()),
        };
        lines.push(table_row(
            [(name.clone(), Style::new()), (format!("{used} of {slots}"), Style::new()), worker_state],
            widths,
        ));
    }
    lines
}

fn claim_lines(state: &ConsoleState, claims: &[HeldClaim], width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let heading = "Claims: each run holds its own task, and what that task claims";
    let mut lines = vec![Line::default(), Line::styled(heading, theme.heading)];
    if claims.is_empty() {
        lines.extend(faint_lines("Nothing is claimed, since nothing runs.", width, theme));
        return lines;
    }
    let widths = [width * 3 / 10, width / 4, 7, width.saturating_sub(width * 3 / 10 + width / 4 + 7)];
    lines.push(table_row(["CLAIM", "HELD BY", "LEASE", "WAITING"].map(|name| (name.into(), theme.faint)), widths));
    for claim in claims {
        let lease_left = claim.expires_at.map(|until| text::elapsed(state.now, until)).unwrap_or_default();
        let cells = [
            (claim.resource.clone(), Style::new()),
            (claim.run.clone(), Style::new()),
            (lease_left, theme.faint),
            (text::short_list(&claim.waiting), theme.doubt),
        ];
        lines.push(table_row(cells, widths));
    }
    lines
}

fn queued_lines(state: &ConsoleState, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let name_width = width * 3 / 10;
    let mut lines = Vec::new();
    for status in state.board.tasks.iter().filter(|status| status.task.state == TaskState::Queued).take(MAX_QUEUED) {
        if lines.is_empty() {
            lines.extend([Line::default(), Line::styled("Queued, and what each waits for", theme.heading)]);
        }
        let cells = [status.task.id.clone(), status.waiting_for.clone().unwrap_or_default()];
        lines.push(table_row(cells.map(|text| (text, Style::new())), [name_width, width - name_width]));
    }
    lines
}
