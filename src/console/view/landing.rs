//! Draws the dialogs for resolving a conflict and for landing several changes.

use ratatui::style::Style;
use ratatui::text::Line;

use super::dialog::{WIDTH, draw_window, paragraph};
use super::{Canvas, wrap};
use crate::console::actions::ConsoleAction;
use crate::console::state::ConsoleState;
use crate::console::state::conflicts::{ConflictDialog, ConflictSide};
use crate::console::state::modes::LandDialog;
use crate::describe::summary;
use crate::domain::change::markers::{MarkedText, TextPart};
use crate::domain::text;
use crate::engine::OpenConflict;

const CONFLICT_WIDTH: u16 = 110;
const CONTEXT_LINES: usize = 3;
const MAX_LINES_OF_A_SIDE: usize = 2000;
const MAX_LISTED_TASKS: usize = 8;

pub(super) fn draw_land(canvas: &mut Canvas<'_, '_>, dialog: &LandDialog) {
    let Canvas { state, theme, .. } = *canvas;
    let count =
        text::count(dialog.targets.len(), if dialog.project.is_some() { "verified change" } else { "marked change" });
    let mut lines = paragraph(state, &format!("This checks {count} together, and writes each that merges and passes:"));
    let width = usize::from(WIDTH.min(state.area.width).saturating_sub(4));
    let room = usize::from(state.area.height).saturating_sub(lines.len() + 9).clamp(1, MAX_LISTED_TASKS);
    for target in dialog.targets.iter().take(room) {
        let Some(run) = &target.run else { continue };
        let hold = run.first_hold().map(|hold| format!("held: {hold}"));
        let forecast = state.forecasts.by_run.get(&run.key).and_then(|forecast| forecast.describe());
        let remark = hold.or_else(|| state.branch_switch(&target.task, run)).or(forecast);
        let line = format!("{} {}  {}", target.task.id, run.size(), remark.as_deref().unwrap_or_default());
        lines.push(Line::styled(wrap::fit(&line, width), if remark.is_some() { theme.doubt } else { Style::new() }));
    }
    if dialog.targets.len() > room {
        lines.push(format!("and {} more", dialog.targets.len() - room).into());
    }
    let option = |is_set: bool, text: &str| Line::from(format!("[{}] {text}", if is_set { 'x' } else { ' ' }));
    lines.extend([
        Line::default(),
        option(dialog.commit, "Commit each on the current branch"),
        option(dialog.retry, "Retry those that are left, if the console is still open"),
        Line::default(),
    ]);
    let keys = [("y", "land"), ("c", "commit"), ("r", "retry"), ("Esc", "cancel")];
    draw_window(canvas, WIDTH, "Land?", theme.focus, lines, &keys);
}

pub(super) fn draw_conflict(canvas: &mut Canvas<'_, '_>, dialog: &ConflictDialog) {
    let Canvas { state, theme, .. } = *canvas;
    let Some(file) = dialog.current() else {
        let lines = vec![Line::styled("Merging…", theme.faint), Line::default()];
        draw_window(canvas, CONFLICT_WIDTH, "Conflicts", theme.gate, lines, &[("Esc", "cancel")]);
        return;
    };
    let mut lines = heading_lines(state, dialog, file);
    let hidden = hidden_conflict_lines(state, dialog);
    let body = body_lines(state, file);
    let shown = body.len() - hidden;
    lines.extend(body.into_iter().skip(dialog.top).take(shown));
    let below = hidden.saturating_sub(dialog.top);
    lines.push(match (below, dialog.remaining()) {
        (1.., _) => Line::styled(format!("↓ {}", text::count(below, "more line")), theme.doubt),
        (0, 1) if dialog.is_for_sync => {
            Line::styled("After this choice the agent's sandbox gets the result.", theme.faint)
        }
        (0, 1) => Line::styled("After this choice the result is checked, and applied.", theme.faint),
        _ => Line::default(),
    });
    let keys = [
        ("m", "mine", true),
        ("t", "theirs", dialog.can_choose(ConflictSide::Theirs)),
        ("b", "both", dialog.can_choose(ConflictSide::Both)),
        ("e", "edit", file.text.is_some()),
        ("u", "back", dialog.can_go_back()),
        ("r", "hand to the agent", ConsoleAction::Retry.block_reason(state).is_none()),
        ("Esc", "cancel", true),
    ];
    let keys: Vec<_> =
        keys.into_iter().filter(|(.., is_offered)| *is_offered).map(|(key, label, _)| (key, label)).collect();
    let title = format!("Conflict {} of {}", dialog.total + 1 - dialog.remaining(), dialog.total);
    draw_window(canvas, CONFLICT_WIDTH, &title, theme.gate, lines, &keys);
}

/// Returns how many lines of the conflict do not fit on screen.
pub fn hidden_conflict_lines(state: &ConsoleState, dialog: &ConflictDialog) -> usize {
    let Some(file) = dialog.current() else { return 0 };
    let room = usize::from(state.area.height).saturating_sub(heading_lines(state, dialog, file).len() + 5).max(1);
    body_lines(state, file).len().saturating_sub(room)
}

fn text_width(state: &ConsoleState) -> usize {
    usize::from(CONFLICT_WIDTH.min(state.area.width).saturating_sub(4)).max(3)
}

/// Names the file, and repeats the warnings that the dialog for an ordinary apply would have shown.
fn heading_lines(state: &ConsoleState, dialog: &ConflictDialog, file: &OpenConflict) -> Vec<Line<'static>> {
    let theme = &state.ui_config.theme;
    let styled = |text: String, style: Style| {
        let lines = wrap::words(&text::escape_invisible(&text::shorten(&text, 200)), text_width(state));
        lines.into_iter().map(move |line| Line::styled(line, style))
    };
    let mut lines: Vec<_> = styled(format!("{}: {}", dialog.target.name(), file.conflict), theme.heading).collect();
    if let Some(run) = &dialog.target.run {
        let doubt = match run.first_hold() {
            Some(hold) => Some(format!("Flagged: {hold}.")),
            None => (!run.is_live() && !run.has_passed_checks()).then(|| format!("It is {}.", summary::headline(run))),
        };
        let switch = state.branch_switch(&dialog.target.task, run).map(|warning| format!("Warning: {warning}."));
        lines.extend(doubt.into_iter().chain(switch).flat_map(|warning| styled(warning, theme.doubt)));
    }
    lines.push(Line::default());
    lines
}

fn body_lines(state: &ConsoleState, file: &OpenConflict) -> Vec<Line<'static>> {
    match &file.text {
        Some(text) => first_conflict_lines(state, text),
        None => file
            .conflict
            .describe_choices()
            .iter()
            .flat_map(|line| wrap::words(&text::escape_invisible(line), text_width(state)))
            .map(Line::from)
            .collect(),
    }
}

/// Renders the first conflict of a text: the lines around it, the two sides, and what it was.
fn first_conflict_lines(state: &ConsoleState, text: &MarkedText) -> Vec<Line<'static>> {
    let theme = &state.ui_config.theme;
    let Some(index) = text.first_conflict() else { return Vec::new() };
    let TextPart::Conflict { mine, base, theirs } = &text.parts[index] else { return Vec::new() };
    let merged_text = |part: Option<&TextPart>| match part {
        Some(TextPart::Merged(lines)) => String::from_utf8_lossy(lines).into_owned(),
        _ => String::new(),
    };
    let rows = |lines: Vec<&str>, margin: &str, style: Style| {
        let wrapped = lines.into_iter().take(MAX_LINES_OF_A_SIDE).flat_map(|line| {
            wrap::exactly(&text::escape_invisible(&line.replace('\t', "    ")), text_width(state) - 2)
        });
        wrapped.map(|row| Line::styled(format!("{margin} {row}"), style)).collect::<Vec<_>>()
    };
    let before = merged_text(index.checked_sub(1).and_then(|previous| text.parts.get(previous)));
    let skipped = before.lines().count().saturating_sub(CONTEXT_LINES);
    let mut lines = rows(before.lines().skip(skipped).collect(), " ", theme.faint);
    let sides = [
        ("mine, in the project", mine, theme.removed),
        ("theirs, from the task", theirs, theme.added),
        ("it was", base, theme.faint),
    ];
    for (label, side, style) in sides.into_iter().take(if base.is_empty() { 2 } else { 3 }) {
        let label = if side.is_empty() { format!("{label}: no lines") } else { label.into() };
        lines.push(Line::styled(format!("┌ {label}"), theme.key));
        lines.extend(rows(String::from_utf8_lossy(side).lines().collect(), "│", style));
    }
    let after = merged_text(text.parts.get(index + 1));
    lines.extend(rows(after.lines().take(CONTEXT_LINES).collect(), " ", theme.faint));
    lines
}
