//! Draws the Group tab: the ranked candidates, the matrix of their new tests, and the diff between two of them.

use ratatui::style::Style;
use ratatui::text::Line;

use super::{faint_lines, wrap};
use crate::console::actions::ConsoleAction;
use crate::console::state::ConsoleState;
use crate::console::theme::Theme;
use crate::describe::candidates;
use crate::domain::text;

/// The columns to leave out of the table of results, one after another, until it fits: the agent, then the task.
const OPTIONAL_COLUMNS: [usize; 2] = [2, 1];

/// Returns the tab's lines, once the selected task's group has been read.
pub fn lines(state: &ConsoleState, theme: &Theme) -> Option<Vec<Line<'static>>> {
    let selected = state.selected_task()?;
    let data = state.cache.group.as_ref().filter(|data| data.task == selected.task.key)?;
    let width = state.panes().text_width();
    let mut rows = vec![candidates::RESULT_HEADINGS.map(String::from).to_vec()];
    rows.extend(candidates::result_rows(&data.ranked).iter().map(|row| row.to_vec()));
    for column in OPTIONAL_COLUMNS {
        if text::aligned(&rows).iter().any(|line| line.chars().count() > width) {
            rows.iter_mut().for_each(|row| drop(row.remove(column)));
        }
    }
    let selected_row = data.ranked.iter().position(|it| it.task.key == selected.task.key).map(|index| index + 1);
    let table = |rows: &[Vec<String>], selected_row: Option<usize>| {
        let style = |row| match row {
            0 => theme.faint,
            _ if Some(row) == selected_row => theme.selected,
            _ => Style::new(),
        };
        let lines = text::aligned(rows).into_iter().enumerate();
        lines.map(|(row, line)| Line::styled(wrap::fit(&line, width), style(row))).collect::<Vec<_>>()
    };
    let mut lines = table(&rows, selected_row);
    lines.push(Line::default());
    for reason in candidates::reasons(&data.ranked) {
        lines.extend(faint_lines(&text::escape_invisible(&reason), width, theme));
    }
    let matrix = candidates::test_matrix(&data.ranked);
    if !matrix.is_empty() {
        lines.push(Line::default());
        lines.extend(table(&matrix, None));
    }
    let Some((other, patch)) = &data.diff else { return Some(lines) };
    let key = state.ui_config.keymap.how_to_trigger(ConsoleAction::NextCandidate);
    lines.push(Line::default());
    lines.push(Line::styled(format!("From {other} to {}", selected.task.id), theme.heading));
    if data.ranked.len() > 2 {
        lines.extend(faint_lines(&format!("{key} compares it with the next candidate."), width, theme));
    }
    if patch.is_empty() {
        lines.push("The two are the same.".into());
    }
    for line in patch {
        let style = match line.chars().next() {
            _ if line.starts_with("+++ ") || line.starts_with("--- ") => theme.heading,
            Some('+') => theme.added,
            Some('-') => theme.removed,
            Some(' ') => Style::new(),
            _ => theme.hunk,
        };
        lines.extend(wrap::exactly(line, width).into_iter().map(|row| Line::styled(row, style)));
    }
    Some(lines)
}
