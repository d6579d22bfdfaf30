//! Draws the Grid view, which shows every live terminal.

use ratatui::layout::{Margin, Rect};
use ratatui::text::Line;

use super::{Canvas, ClickTarget, list, screen, wrap};
use crate::console::actions::ConsoleAction;
use crate::console::state::modes::ConsoleMode;
use crate::describe::summary;
use crate::domain::run::Phase;
use crate::domain::text;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let Canvas { state, theme, .. } = *canvas;
    let cells = state.grid_cells();
    if cells.is_empty() {
        let inner = canvas.draw_box(canvas.panes.main, "Grid", false);
        return canvas.draw_placeholder(
            inner.inner(Margin::new(1, 0)),
            "Nothing is running. The terminal of each running task appears here.",
        );
    }
    for (status, run, cell) in &cells {
        let is_selected = Some(status.task.key) == state.selected;
        let (symbol, style) = list::task_symbol(status, theme);
        let title = format!(
            "{}{symbol} {} · {}",
            if is_selected { "▸" } else { "" },
            status.task.run_id(run.number),
            text::elapsed(run.started_at, state.now)
        );
        let inner = canvas.draw_box(*cell, &title, is_selected);
        canvas.click_targets.push((*cell, ClickTarget::Task(status.task.key)));
        if run.phase() == Phase::Checking {
            canvas.draw_placeholder(
                inner.inner(Margin::new(1, 0)),
                &format!("The agent has ended. Now {}.", summary::headline(run)),
            );
        } else if let Some(frame) = state.cache.frames.get(&run.key) {
            screen::draw(
                canvas.frame,
                inner,
                frame,
                0,
                is_selected && matches!(state.mode, ConsoleMode::Typing(_)),
                theme,
            );
        }
        if status.waiting_for.is_some() && cell.height > 1 {
            let key_hint = if status.gates.is_empty() {
                String::new()
            } else {
                format!("{} to answer · ", state.ui_config.keymap.how_to_trigger(ConsoleAction::NextNeedingUser))
            };
            let label =
                wrap::fit(&format!("{key_hint}{}", list::status_text(status)), inner.width.saturating_sub(2).into());
            canvas.draw_inline(
                Rect { y: cell.bottom() - 1, height: 1, ..inner },
                [(Line::styled(format!(" {} ", label.trim_end()), style.not_dim()), None)],
            );
        }
    }
    let more = state.working_tasks().len() - cells.len();
    let main = canvas.panes.main;
    if more > 0 && main.height > 1 && main.width > 14 {
        canvas.draw_lines(
            Rect { x: main.right() - 13, y: main.bottom() - 1, width: 12, height: 1 },
            [Line::styled(format!(" {more} more → "), theme.faint).right_aligned()],
        );
    }
}
