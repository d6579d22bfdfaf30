//! The tasks, in groups, with what needs the developer first.

use jiff::Timestamp;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Padding};

use super::put;
use crate::console::board::Group;
use crate::console::state::State;
use crate::console::theme::Theme;
use crate::console::wrap;
use crate::domain::gate::GateKind;
use crate::domain::task::TaskState;
use crate::domain::{account, text};
use crate::ops::status::Status;

/// `checkrein alarms` has them all.
const MOST_ALARMS: usize = 3;

pub fn draw(frame: &mut Frame<'_>, area: Rect, state: &State, theme: &Theme) {
    let block = Block::bordered().border_style(theme.border);
    let inner = block.inner(area);
    frame.render_widget(block, area);
    let width = usize::from(inner.width);
    let tasks = &state.board.tasks;
    let names_projects = tasks.windows(2).any(|pair| pair[0].task.project != pair[1].task.project);
    let (mut lines, mut selection_end) = (alarms(state, width, theme), 0);
    for group in state.board.tasks.chunk_by(|a, b| Group::of(a) == Group::of(b)) {
        for (place, status) in group.iter().enumerate() {
            if place == 0 {
                lines.push(heading(name(Group::of(status), theme), group.len(), width, theme));
            }
            let is_selected = Some(status.task.key) == state.selected;
            lines.extend(row(status, is_selected, names_projects, width, theme));
            selection_end = if is_selected { lines.len() } else { selection_end };
        }
    }
    let height = usize::from(inner.height);
    let skipped = (selection_end + height / 3).min(lines.len()).saturating_sub(height);
    if lines.len() > skipped + height {
        let more = Line::styled(" ↓ more · } next group ", theme.faint);
        frame.render_widget(more, Rect { y: inner.bottom(), height: 1, ..inner }.intersection(area));
    }
    put(frame, inner, lines.into_iter().skip(skipped));
}

pub fn empty(frame: &mut Frame<'_>, area: Rect, theme: &Theme) {
    let block = Block::bordered().border_style(theme.border).padding(Padding::new(2, 0, 1, 0));
    let lines = [
        Line::styled("No tasks yet.", theme.heading),
        Line::default(),
        "In a project, from another terminal, queue one. It appears here at once:".into(),
        Line::styled("  checkrein add --goal 'Fix the rounding' --check 'make test'", theme.key),
        Line::default(),
        "Or leave with q, and watch six samples:".into(),
        Line::styled("  checkrein demo", theme.key),
    ];
    put(frame, block.inner(area), lines);
    frame.render_widget(block, area);
}

fn alarms(state: &State, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let alarms = &state.board.alarms;
    let room = if alarms.len() == 1 { 5 } else { 2 };
    let shown = alarms.iter().take(MOST_ALARMS).flat_map(|alarm| {
        let mut lines = wrap::words(&text::visible(&alarm.message), width.saturating_sub(3).max(1));
        if lines.len() > room {
            let rest = lines.split_off(room - 1).join(" ");
            lines.push(wrap::fit(&rest, width.saturating_sub(3)));
        }
        lines
            .into_iter()
            .enumerate()
            .map(|(place, line)| Line::styled(format!(" {} {line}", if place == 0 { '!' } else { ' ' }), theme.bad))
    });
    (!alarms.is_empty())
        .then(|| heading(("Alarms", theme.bad), alarms.len(), width, theme))
        .into_iter()
        .chain(shown)
        .collect()
}

fn heading((name, style): (&str, Style), count: usize, width: usize, theme: &Theme) -> Line<'static> {
    let title = format!(" {name} ({count}) ");
    let rule = "─".repeat(width.saturating_sub(title.len()));
    Line::from(vec![Span::styled(title, style), Span::styled(rule, theme.border)])
}

fn name(group: Group, theme: &Theme) -> (&'static str, Style) {
    match group {
        Group::NeedsYou => ("Needs you", theme.gate),
        Group::Running => ("Running", theme.heading),
        Group::Queued => ("Queued", theme.heading),
        Group::Finished => ("Finished", theme.heading),
    }
}

fn row(status: &Status, is_selected: bool, names_project: bool, width: usize, theme: &Theme) -> [Line<'static>; 2] {
    let (sign, style) = sign(status, theme);
    let run = status.runs.last();
    let clock = run
        .filter(|run| run.is_live())
        .map(|run| format!(" {} ", text::elapsed(run.started_at, Timestamp::now())))
        .unwrap_or_default();
    let project = status.task.project.file_name().unwrap_or_default().to_string_lossy();
    let project = if names_project && project != status.task.id { format!(" · {project}") } else { String::new() };
    let name = wrap::fit(&format!("{}{project}", status.task.id), width.saturating_sub(3 + clock.len()));
    let standing = match (status.gates.first(), &status.waiting_for, run) {
        _ if status.paused => "paused".into(),
        (Some(gate), ..) => {
            let verb = match gate.request.kind {
                GateKind::Question | GateKind::Request => "asks",
                GateKind::Proposal => "proposes",
                _ => "held",
            };
            format!("{verb}: {}", text::shorten(&gate.request.subject, width))
        }
        (_, Some(what), _) => format!("waits for {what}"),
        (.., Some(run)) => account::standing(run),
        _ => status.task.state.to_string(),
    };
    let first = match is_selected {
        true => Line::styled(format!("▸{sign} {name}{clock}"), theme.selected),
        false => {
            Line::from(vec![Span::styled(format!(" {sign} "), style), name.into(), Span::styled(clock, theme.faint)])
        }
    };
    [
        first,
        Line::styled(
            format!("   {}", wrap::fit(&standing, width.saturating_sub(3))),
            if is_selected { style } else { theme.faint },
        ),
    ]
}

pub fn sign(status: &Status, theme: &Theme) -> (&'static str, Style) {
    let run = status.runs.last();
    let is_verified = run.is_some_and(|run| run.verdict == Some(crate::domain::run::Verdict::Verified) && !run.forced);
    match (Group::of(status), status.task.state) {
        _ if status.paused => ("‖", theme.doubt),
        _ if !status.gates.is_empty() || status.needs_developer => ("?", theme.gate),
        (Group::Running, _) => ("●", theme.busy),
        (Group::Queued, _) => ("○", theme.faint),
        _ if run.is_some_and(|run| run.failed_action().is_some()) => ("!", theme.bad),
        (_, TaskState::Review) if run.is_some_and(|run| run.apply_refusal.is_some()) => ("!", theme.bad),
        (_, TaskState::Review) => ("±", if is_verified { theme.good } else { theme.doubt }),
        (_, TaskState::Done) if is_verified => ("✓", theme.good),
        (_, TaskState::Done) => ("~", theme.doubt),
        (_, TaskState::Cancelled) => ("-", theme.faint),
        _ => ("✗", theme.bad),
    }
}
