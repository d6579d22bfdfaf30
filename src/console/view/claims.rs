//! The Claims view: who holds what, who waits, and how much of each limit is in use.

use ratatui::style::Style;
use ratatui::text::Line;

use super::{columns, faint, gauge};
use crate::console::reading::overview::Holdings;
use crate::console::state::State;
use crate::console::theme::Theme;
use crate::domain::queue::SchedulingInfo;
use crate::domain::task::TaskState;
use crate::domain::text;

const MOST_QUEUED: usize = 200;

pub fn lines(state: &State, Holdings { claims, scene }: &Holdings, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let (rules, plain) = (&scene.rules, |text: String| (text, Style::new()));
    let slots = |label: &str, used: usize, most: usize| {
        gauge(label, Some(used as f64 / most as f64), &format!("{used} of {most}"), width, theme)
    };
    let slotted = || scene.running.iter().filter(|entry| !entry.scheduling.is_open);
    let mut lines = vec![Line::styled("In use", theme.heading), slots("slots", slotted().count(), rules.slots)];
    type Name = fn(&SchedulingInfo) -> Option<&String>;
    let shares: [(_, _, Name); 3] = [
        ("role", &rules.roles, |it| Some(&it.role)),
        ("agent", &rules.agents, |it| it.agent.as_ref()),
        ("provider", &rules.providers, |it| it.provider.as_ref()),
    ];
    for (noun, limits, name_of) in shares {
        let used = |name| slotted().filter(|entry| name_of(&entry.scheduling) == Some(name)).count();
        lines.extend(limits.iter().map(|(name, most)| slots(&format!("{noun} {name}"), used(name), *most)));
    }
    let limit = rules.daily_cost.map_or(", with no limit".into(), |most| format!(" of {}", text::dollars(most)));
    lines.push(gauge(
        "cost, 24 hours",
        Some(rules.daily_cost.map_or(0.0, |most| scene.spent / most)),
        &(text::dollars(scene.spent) + &limit),
        width,
        theme,
    ));
    for (label, free, least) in
        [("memory", scene.free_memory, rules.free_memory), ("disk", scene.free_disk, rules.free_disk)]
    {
        lines.extend(free.map(|free| {
            gauge(
                label,
                Some(least as f64 / free as f64),
                &format!("{} free; a task needs {}", text::size(free), text::size(least)),
                width,
                theme,
            )
        }));
    }

    lines.extend([
        Line::default(),
        Line::styled("Claims: each run holds its own task, and what that names", theme.heading),
    ]);
    let widths = [width * 3 / 10, width / 4, 7, width.saturating_sub(width * 3 / 10 + width / 4 + 7)];
    lines.extend(match claims.is_empty() {
        true => faint("Nothing is claimed, since nothing runs.", width, theme),
        false => vec![columns(["CLAIM", "HELD BY", "LEASE", "WAITING"].map(|name| (name.into(), theme.faint)), widths)],
    });
    lines.extend(claims.iter().map(|claim| {
        let left = claim.expires_at.map(|until| text::elapsed(state.now, until)).unwrap_or_default();
        columns(
            [
                plain(claim.resource.clone()),
                plain(claim.run.clone()),
                (left, theme.faint),
                (text::some_of(&claim.waiting), theme.doubt),
            ],
            widths,
        )
    }));

    let queued = state.board.tasks.iter().filter(|status| status.task.state == TaskState::Queued).take(MOST_QUEUED);
    let row = |id: &String, what: &Option<String>| {
        columns([plain(id.clone()), plain(what.clone().unwrap_or_default())], [widths[0], width - widths[0]])
    };
    let waiting: Vec<_> = queued.map(|status| row(&status.task.id, &status.waiting_for)).collect();
    lines.extend(
        [Line::default(), Line::styled("Queued, and what each waits for", theme.heading)]
            .into_iter()
            .filter(|_| !waiting.is_empty()),
    );
    [lines, waiting].concat()
}
