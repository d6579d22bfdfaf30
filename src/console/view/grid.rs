//! The Grid view: every live terminal.

use ratatui::layout::{Margin, Rect};
use ratatui::text::Line;

use super::{Canvas, Spot, list, screen, wrap};
use crate::console::actions::Action;
use crate::console::modes::Mode;
use crate::domain::text;

pub(super) fn draw(canvas: &mut Canvas<'_, '_>) {
    let (state, theme, cells) = (canvas.state, canvas.theme, canvas.state.cells());
    if cells.is_empty() {
        let inner = canvas.boxed(canvas.panes.main, "Grid", false);
        return canvas
            .remark(inner.inner(Margin::new(1, 0)), "Nothing runs just now. Each live terminal has a place here.");
    }
    for (status, run, cell) in &cells {
        let (is_selected, (sign, style)) = (Some(status.task.key) == state.selected, list::sign(status, theme));
        let title = format!(
            "{}{sign} {} · {}",
            if is_selected { "▸" } else { "" },
            status.task.run_id(run.number),
            text::elapsed(run.started_at, state.now)
        );
        let inner = canvas.boxed(*cell, &title, is_selected);
        canvas.spots.push((*cell, Spot::Task(status.task.key)));
        if let Some(frame) = state.known.frames.get(&run.key) {
            screen::draw(canvas.frame, inner, frame, 0, is_selected && matches!(state.mode, Mode::Typing(_)), theme);
        }
        if status.waiting_for.is_some() && cell.height > 1 {
            let way = if status.gates.is_empty() {
                String::new()
            } else {
                format!("{} to answer · ", state.look.keymap.name(Action::NextNeed))
            };
            let words = wrap::fit(&format!("{way}{}", list::standing(status)), inner.width.saturating_sub(2).into());
            canvas.strip(
                Rect { y: cell.bottom() - 1, height: 1, ..inner },
                [(Line::styled(format!(" {} ", words.trim_end()), style.not_dim()), None)],
            );
        }
    }
    let (more, main) = (state.working().len() - cells.len(), canvas.panes.main);
    if more > 0 && main.height > 1 && main.width > 14 {
        canvas.put(
            Rect { x: main.right() - 13, y: main.bottom() - 1, width: 12, height: 1 },
            [Line::styled(format!(" {more} more → "), theme.faint).right_aligned()],
        );
    }
}
