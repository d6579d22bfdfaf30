//! Drawing the state. Nothing here does I/O.

mod bars;
mod card;
mod checks;
mod detail;
mod dialog;
mod list;
pub mod screen;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::actions::Action;
use super::state::State;
use super::theme::Theme;
pub use card::{command_height as card_command_height, hidden_lines as hidden_card_lines};
pub use detail::{page_height, scroll_limit};

pub fn draw(frame: &mut Frame<'_>, state: &State, theme: &Theme) {
    let panes = state.panes();
    bars::header(frame, panes.header, state, theme);
    match state.status() {
        Some(status) => {
            list::draw(frame, panes.list, state, theme);
            detail::draw(frame, &panes, state, status, theme);
        }
        None if state.board.capacity.is_some() => list::empty(frame, panes.list.union(panes.detail), theme),
        None => {}
    }
    bars::footer(frame, panes.footer, state, theme);
    dialog::draw(frame, state, theme);
}

fn put<'a>(frame: &mut Frame<'_>, area: Rect, lines: impl IntoIterator<Item = Line<'a>>) {
    frame.render_widget(Paragraph::new(lines.into_iter().take(area.height.into()).collect::<Vec<_>>()), area);
}

/// `y once  n deny`
fn hints<'a>(hints: impl IntoIterator<Item = (String, &'a str)>, theme: &Theme) -> Line<'a> {
    let spans = hints
        .into_iter()
        .flat_map(|(key, label)| [Span::raw("  "), Span::styled(key, theme.key), Span::raw(format!(" {label}"))]);
    spans.skip(1).collect()
}

fn hint(action: Action) -> Option<(String, &'static str)> {
    action.binding().map(|binding| (binding.key_name(), binding.label))
}
