//! Draws the list of tasks. They are in groups, and those that need the user come first.

use ratatui::layout::Margin;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Block;

use super::layout::scroll_to_show;
use super::{Canvas, ClickTarget, page, wrap};
use crate::console::actions::ConsoleAction;
use crate::console::board::TaskGroup;
use crate::console::state::ConsoleState;
use crate::console::theme::Theme;
use crate::describe::{forge, summary};
use crate::domain::gate::GateKind;
use crate::domain::run::{Ending, Run, Stage, Verdict};
use crate::domain::task::TaskState;
use crate::domain::text;
use crate::engine::TaskStatus;

/// The number of alarms that the list shows. `checkrein alarms` prints them all.
const MAX_ALARMS: usize = 3;

/// One line of the list, before it is rendered.
enum ListRow<'a> {
    Alarm(Line<'static>),
    Heading(TaskGroup, usize),
    /// The line above the candidates of a group.
    GroupName(&'a TaskStatus),
    /// A task's first line, with its name.
    Name(&'a TaskStatus),
    /// A task's second line, with its status.
    StatusText(&'a TaskStatus),
}

fn list_rows(state: &ConsoleState) -> Vec<ListRow<'_>> {
    let mut rows: Vec<_> = alarms(state, state.panes().list.width.saturating_sub(2).into(), &state.ui_config.theme)
        .into_iter()
        .map(ListRow::Alarm)
        .collect();
    let section_of = |status| state.board.section_of(status);
    for section in state.listed_tasks().chunk_by(|a, b| section_of(a) == section_of(b)) {
        rows.push(ListRow::Heading(section_of(section[0]), section.len()));
        for group in section.chunk_by(|a, b| a.task.scheduling.candidates.contains(&b.task.key)) {
            rows.extend(group[0].rank.map(|_| ListRow::GroupName(group[0])));
            rows.extend(group.iter().flat_map(|status| [ListRow::Name(status), ListRow::StatusText(status)]));
        }
    }
    rows
}

/// Returns the first line to show, so that the selected task and its neighbours are on screen.
pub fn first_visible_row(state: &ConsoleState) -> usize {
    let rows = list_rows(state);
    let height = usize::from(state.panes().list.height.saturating_sub(2));
    let selected_row = rows
        .iter()
        .position(|entry| matches!(entry, ListRow::Name(status) if Some(status.task.key) == state.selected))
        .unwrap_or(0);
    let margin = (height / 4).min(3);
    scroll_to_show(
        if selected_row + 2 + margin <= height { 0 } else { state.list_top },
        selected_row.saturating_sub(margin)..selected_row + 2 + margin,
        rows.len(),
        height,
    )
}

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let Canvas { state, theme, .. } = *canvas;
    let area = canvas.panes.list;
    let mut title = Span::default();
    if !state.list_filter.is_empty() {
        let no_match =
            if state.board.tasks.iter().any(|status| state.matches_filter(status)) { "" } else { ": no match" };
        title =
            Span::styled(format!(" /{}{no_match} ", text::escape_invisible(&state.list_filter)), theme.key.not_dim());
    }
    canvas.frame.render_widget(Block::bordered().border_style(theme.border).title(title), area);
    let inner = area.inner(Margin::new(1, 1));
    let rows = list_rows(state);
    let shows_project = state.board.tasks.windows(2).any(|pair| pair[0].task.project != pair[1].task.project);
    let width = usize::from(inner.width);
    page::draw_scroll_bar(canvas, inner, state.list_top, rows.len());
    if rows.is_empty() {
        canvas.draw_placeholder(inner, "No task matches.");
    }
    let row = |entry| match entry {
        ListRow::Alarm(line) => (line, None),
        ListRow::Heading(group, count) => (heading(group_title(group, theme), count, width, theme), None),
        ListRow::GroupName(TaskStatus { task, .. }) => {
            let name = task.spec.group.as_ref().map_or("", |group| &group.name);
            let title = format!(" best of {}: {name}", task.scheduling.candidates.len());
            (Line::styled(wrap::fit(&title, width), theme.heading), Some(ClickTarget::Task(task.key)))
        }
        ListRow::Name(status) => {
            (first_line(state, status, shows_project, width), Some(ClickTarget::Task(status.task.key)))
        }
        ListRow::StatusText(status) => {
            let style =
                if Some(status.task.key) == state.selected { task_symbol(status, theme).1 } else { theme.faint };
            let forecast = status.runs.last().and_then(|run| state.forecasts.by_run.get(&run.key)?.describe());
            // A hold or a gate matters more than a conflict.
            let is_plain = status.gates.is_empty() && !status.runs.last().is_some_and(summary::is_held);
            let (text, style) = match forecast {
                Some(forecast) if is_plain => (forecast, theme.doubt),
                Some(forecast) => (format!("{}; {forecast}", status_text(status)), style),
                None => match state
                    .pull_request_of(status.task.key)
                    .filter(|_| TaskGroup::of(status) == TaskGroup::Finished)
                {
                    Some(it) => (forge::headline(it), if it.has_feedback() { theme.doubt } else { style }),
                    None => (status_text(status), style),
                },
            };
            (
                Line::styled(format!("   {}", wrap::fit(&text, width.saturating_sub(3))), style),
                Some(ClickTarget::Task(status.task.key)),
            )
        }
    };
    canvas.draw_rows(inner, rows.into_iter().skip(state.list_top).map(row));
}

/// Draws the advice that replaces the list while there are no tasks.
pub(super) fn draw_empty(canvas: &mut Canvas<'_, '_>) {
    let theme = canvas.theme;
    let area = canvas.panes.main;
    let lines = [
        Line::styled("No tasks yet.", theme.heading),
        Line::default(),
        Line::from(vec![
            "Press ".into(),
            Span::styled(canvas.state.ui_config.keymap.how_to_trigger(ConsoleAction::OpenAgent), theme.key),
            " to open an agent here, or ".into(),
            Span::styled(canvas.state.ui_config.keymap.how_to_trigger(ConsoleAction::New), theme.key),
            " to give one a task.".into(),
        ]),
        "From another terminal, in a project:".into(),
        Line::styled("  checkrein add --goal 'Fix the rounding' --check 'make test'", theme.key),
        Line::default(),
        "To see what checkrein does first, leave, and take the two-minute tour:".into(),
        Line::styled("  checkrein demo", theme.key),
    ];
    canvas.frame.render_widget(Block::bordered().border_style(theme.border), area);
    canvas.draw_lines(area.inner(Margin::new(3, 2)), lines);
}

fn alarms(state: &ConsoleState, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let alarms = &state.board.alarms;
    if alarms.is_empty() {
        return Vec::new();
    }
    let max_lines = if alarms.len() == 1 { 5 } else { 2 };
    let mut lines = vec![heading(("Alarms", theme.bad), alarms.len(), width, theme)];
    for alarm in alarms.iter().take(MAX_ALARMS) {
        let mut wrapped = wrap::words(&text::escape_invisible(&alarm.message), width.saturating_sub(3).max(1));
        if wrapped.len() > max_lines {
            let rest = wrapped.split_off(max_lines - 1).join(" ");
            wrapped.push(wrap::fit(&rest, width.saturating_sub(3)));
        }
        for (index, line) in wrapped.iter().enumerate() {
            lines.push(Line::styled(format!(" {} {line}", if index == 0 { '!' } else { ' ' }), theme.bad));
        }
    }
    lines
}

fn heading((name, style): (&str, Style), count: usize, width: usize, theme: &Theme) -> Line<'static> {
    let title = format!(" {name} ({count}) ");
    let rule = "─".repeat(width.saturating_sub(title.len()));
    Line::from(vec![Span::styled(title, style), Span::styled(rule, theme.border)])
}

fn group_title(group: TaskGroup, theme: &Theme) -> (&'static str, Style) {
    match group {
        TaskGroup::NeedsYou => ("Needs you", theme.gate),
        TaskGroup::Running => ("Running", theme.heading),
        TaskGroup::Queued => ("Queued", theme.heading),
        TaskGroup::Finished => ("Finished", theme.heading),
    }
}

/// Renders a task's symbol, its name, its project if `shows_project` is set, and the elapsed time of a live run.
fn first_line(state: &ConsoleState, status: &TaskStatus, shows_project: bool, width: usize) -> Line<'static> {
    let theme = &state.ui_config.theme;
    let (symbol, style) = task_symbol(status, theme);
    let clock = status
        .runs
        .last()
        .filter(|run| run.is_live())
        .map(|run| format!(" {} ", text::elapsed(run.started_at, state.now)))
        .unwrap_or_default();
    let project = status.task.project.file_name().unwrap_or_default().to_string_lossy();
    let project = if shows_project && project != status.task.id { format!(" · {project}") } else { String::new() };
    let is_marked = status.runs.last().is_some_and(|run| state.review_of(run).is_marked);
    let mark = if is_marked { "[x] " } else { "" };
    let rank = status.rank.map(|rank| format!("#{rank} ")).unwrap_or_default();
    let title = status.title().map(|title| format!(": {title}")).unwrap_or_default();
    let name =
        wrap::fit(&format!("{mark}{rank}{}{project}{title}", status.task.id), width.saturating_sub(3 + clock.len()));
    if Some(status.task.key) == state.selected {
        Line::styled(format!("▸{symbol} {name}{clock}"), theme.selected)
    } else {
        Line::from(vec![Span::styled(format!(" {symbol} "), style), name.into(), Span::styled(clock, theme.faint)])
    }
}

/// Returns what a task waits for, or how its run is doing.
pub fn status_text(status: &TaskStatus) -> String {
    match (status.gates.first(), &status.waiting_for, status.representative_run()) {
        _ if status.paused => "paused".into(),
        (Some(gate), ..) => {
            let verb = match gate.request.kind {
                GateKind::Question | GateKind::Request => "asks",
                GateKind::Proposal => "proposes",
                _ => "held",
            };
            format!("{verb}: {}", text::shorten(&gate.request.subject, 200))
        }
        (_, Some(blocker), _) => format!("waits for {blocker}"),
        (.., Some(run)) => summary::status_line(run),
        _ => status.task.state.to_string(),
    }
}

/// Returns the symbol and style of a finished run, whatever has become of its task since.
pub fn run_symbol(run: &Run, theme: &Theme) -> (&'static str, Style) {
    match run.verdict() {
        _ if run.ending() == Some(Ending::Killed) || matches!(run.stage(), Some(Stage::Discarded | Stage::Undone)) => {
            ("-", theme.faint)
        }
        _ if summary::is_held(run) => ("~", theme.doubt),
        Some(Verdict::Verified) => ("✓", theme.good),
        Some(Verdict::Unchecked) => ("~", theme.doubt),
        _ => ("✗", theme.bad),
    }
}

/// Returns the symbol and style of a task. The help explains each symbol.
pub fn task_symbol(status: &TaskStatus, theme: &Theme) -> (&'static str, Style) {
    let run = status.representative_run();
    let is_verified =
        run.is_some_and(|run| run.verdict() == Some(Verdict::Verified) && !run.is_forced() && !summary::is_held(run));
    match (TaskGroup::of(status), status.task.state) {
        _ if status.paused => ("‖", theme.doubt),
        _ if !status.gates.is_empty() || status.needs_user => ("?", theme.gate),
        (TaskGroup::Running, _) => ("●", theme.busy),
        (TaskGroup::Queued, _) => ("○", theme.faint),
        _ if run.is_some_and(|run| run.failed_action().is_some()) => ("!", theme.bad),
        (_, TaskState::Review) if run.is_some_and(|run| run.apply_refusal().is_some()) => ("!", theme.bad),
        (_, TaskState::Review) => ("±", if is_verified { theme.good } else { theme.doubt }),
        (_, TaskState::Done) if is_verified => ("✓", theme.good),
        (_, TaskState::Done) => ("~", theme.doubt),
        (_, TaskState::Cancelled) => ("-", theme.faint),
        _ => ("✗", theme.bad),
    }
}
