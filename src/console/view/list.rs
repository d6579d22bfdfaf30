//! The tasks, in groups, with what needs the developer first.

use ratatui::layout::Margin;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Block;

use super::layout::window;
use super::{Canvas, Spot, page, wrap};
use crate::console::actions::Action;
use crate::console::board::Group;
use crate::console::state::State;
use crate::console::theme::Theme;
use crate::describe::summary;
use crate::domain::gate::GateKind;
use crate::domain::run::{Ending, Run, Stage, Verdict};
use crate::domain::task::TaskState;
use crate::domain::text;
use crate::engine::Status;

/// `checkrein alarms` has them all.
const MOST_ALARMS: usize = 3;

/// One line of the list, before it is put in words.
enum Entry<'a> {
    Alarm(Line<'static>),
    Heading(Group, usize),
    Name(&'a Status),
    Standing(&'a Status),
}

fn entries(state: &State) -> Vec<Entry<'_>> {
    let mut all: Vec<_> = alarms(state, state.panes().list.width.saturating_sub(2).into(), &state.look.theme)
        .into_iter()
        .map(Entry::Alarm)
        .collect();
    for group in state.listed().chunk_by(|a, b| Group::of(a) == Group::of(b)) {
        all.push(Entry::Heading(Group::of(group[0]), group.len()));
        all.extend(group.iter().flat_map(|status| [Entry::Name(status), Entry::Standing(status)]));
    }
    all
}

/// The first line to show, so that the selected task and its neighbours are in sight.
pub fn top(state: &State) -> usize {
    let (all, height) = (entries(state), usize::from(state.panes().list.height.saturating_sub(2)));
    let at = all
        .iter()
        .position(|entry| matches!(entry, Entry::Name(status) if Some(status.task.key) == state.selected))
        .unwrap_or(0);
    let margin = (height / 4).min(3);
    window(
        if at + 2 + margin <= height { 0 } else { state.list_top },
        at.saturating_sub(margin)..at + 2 + margin,
        all.len(),
        height,
    )
}

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let (state, theme, area) = (canvas.state, canvas.theme, canvas.panes.list);
    let none = if state.board.tasks.iter().any(|status| state.fits(status)) { "" } else { ": none fits" };
    let filter = (!state.list_filter.is_empty())
        .then(|| Span::styled(format!(" /{}{none} ", text::visible(&state.list_filter)), theme.key.not_dim()));
    canvas.frame.render_widget(Block::bordered().border_style(theme.border).title(filter.unwrap_or_default()), area);
    let (inner, all) = (area.inner(Margin::new(1, 1)), entries(state));
    let names_projects = state.board.tasks.windows(2).any(|pair| pair[0].task.project != pair[1].task.project);
    let width = usize::from(inner.width);
    page::scroll_bar(canvas, inner, state.list_top, all.len());
    if all.is_empty() {
        canvas.remark(inner, "No task fits.");
    }
    let row = |entry| match entry {
        Entry::Alarm(line) => (line, None),
        Entry::Heading(group, count) => (heading(name(group, theme), count, width, theme), None),
        Entry::Name(status) => (first_line(state, status, names_projects, width), Some(Spot::Task(status.task.key))),
        Entry::Standing(status) => {
            let style = if Some(status.task.key) == state.selected { sign(status, theme).1 } else { theme.faint };
            (
                Line::styled(format!("   {}", wrap::fit(&standing(status), width.saturating_sub(3))), style),
                Some(Spot::Task(status.task.key)),
            )
        }
    };
    canvas.rows(inner, all.into_iter().skip(state.list_top).map(row));
}

pub(super) fn empty(canvas: &mut Canvas<'_, '_>) {
    let (theme, area) = (canvas.theme, canvas.panes.main);
    let lines = [
        Line::styled("No tasks yet.", theme.heading),
        Line::default(),
        Line::from(vec![
            "Press ".into(),
            Span::styled(canvas.state.look.keymap.name(Action::OpenAgent), theme.key),
            " to open an agent here, or ".into(),
            Span::styled(canvas.state.look.keymap.name(Action::New), theme.key),
            " to give one a task.".into(),
        ]),
        "From another terminal, in a project:".into(),
        Line::styled("  checkrein add --goal 'Fix the rounding' --check 'make test'", theme.key),
        Line::default(),
        "To see what checkrein does first, leave, and take the two-minute tour:".into(),
        Line::styled("  checkrein demo", theme.key),
    ];
    canvas.frame.render_widget(Block::bordered().border_style(theme.border), area);
    canvas.put(area.inner(Margin::new(3, 2)), lines);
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

fn first_line(state: &State, status: &Status, names_project: bool, width: usize) -> Line<'static> {
    let (theme, (sign, style)) = (&state.look.theme, sign(status, &state.look.theme));
    let clock = status
        .runs
        .last()
        .filter(|run| run.is_live())
        .map(|run| format!(" {} ", text::elapsed(run.started_at, state.now)))
        .unwrap_or_default();
    let project = status.task.project.file_name().unwrap_or_default().to_string_lossy();
    let project = if names_project && project != status.task.id { format!(" · {project}") } else { String::new() };
    let name = wrap::fit(&format!("{}{project}", status.task.id), width.saturating_sub(3 + clock.len()));
    match Some(status.task.key) == state.selected {
        true => Line::styled(format!("▸{sign} {name}{clock}"), theme.selected),
        false => {
            Line::from(vec![Span::styled(format!(" {sign} "), style), name.into(), Span::styled(clock, theme.faint)])
        }
    }
}

pub fn standing(status: &Status) -> String {
    match (status.gates.first(), &status.waiting_for, status.telling_run()) {
        _ if status.paused => "paused".into(),
        (Some(gate), ..) => {
            let verb = match gate.request.kind {
                GateKind::Question | GateKind::Request => "asks",
                GateKind::Proposal => "proposes",
                _ => "held",
            };
            format!("{verb}: {}", text::shorten(&gate.request.subject, 200))
        }
        (_, Some(what), _) => format!("waits for {what}"),
        (.., Some(run)) => summary::standing(run),
        _ => status.task.state.to_string(),
    }
}

/// For a finished run by itself, whatever has become of its task.
pub fn run_sign(run: &Run, theme: &Theme) -> (&'static str, Style) {
    match run.verdict() {
        _ if run.ending() == Some(Ending::Killed) || matches!(run.stage(), Some(Stage::Discarded | Stage::Undone)) => {
            ("-", theme.faint)
        }
        Some(Verdict::Verified) => ("✓", theme.good),
        Some(Verdict::Unchecked) => ("~", theme.doubt),
        _ => ("✗", theme.bad),
    }
}

pub fn sign(status: &Status, theme: &Theme) -> (&'static str, Style) {
    let run = status.telling_run();
    let is_verified = run.is_some_and(|run| run.verdict() == Some(Verdict::Verified) && !run.is_forced());
    match (Group::of(status), status.task.state) {
        _ if status.paused => ("‖", theme.doubt),
        _ if !status.gates.is_empty() || status.needs_developer => ("?", theme.gate),
        (Group::Running, _) => ("●", theme.busy),
        (Group::Queued, _) => ("○", theme.faint),
        _ if run.is_some_and(|run| run.failed_action().is_some()) => ("!", theme.bad),
        (_, TaskState::Review) if run.is_some_and(|run| run.apply_refusal().is_some()) => ("!", theme.bad),
        (_, TaskState::Review) => ("±", if is_verified { theme.good } else { theme.doubt }),
        (_, TaskState::Done) if is_verified => ("✓", theme.good),
        (_, TaskState::Done) => ("~", theme.doubt),
        (_, TaskState::Cancelled) => ("-", theme.faint),
        _ => ("✗", theme.bad),
    }
}
