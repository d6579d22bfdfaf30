//! The page, which is the part of the screen that scrolls: its height, its scroll limits, and the text that the
//! user can copy from it.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::layout::scroll_to_show;
use super::{
    Canvas, checks, claims, detail, dialog, diff, group, history, landing, list, pull_request, roles, screen, stats,
    task_spec,
};
use crate::console::state::modes::ConsoleMode;
use crate::console::state::{ConsoleState, Tab, View};
use crate::domain::text;

/// Returns the page's lines for the views and tabs that are only text, once their data has been read.
fn lines(state: &ConsoleState) -> Option<Vec<Line<'static>>> {
    let width = state.panes().main.width.saturating_sub(4).into();
    let theme = &state.ui_config.theme;
    Some(match (state.view, state.tab) {
        (View::Tasks, Tab::Checks) => checks::lines(state, theme),
        (View::Tasks, Tab::Task) => task_spec::lines(state, state.selected_task()?, theme),
        (View::Tasks, Tab::Group) => group::lines(state, theme)?,
        (View::Tasks, Tab::PR) => pull_request::lines(state, theme)?,
        (View::Claims, _) => claims::lines(state, state.cache.claims_data.as_ref()?, width, theme),
        (View::Roles, _) => roles::rules(state, width, theme)?,
        (View::History, _) => history::comparison(state, width, theme)?,
        (View::Stats, _) => [
            stats::lessons(&state.cache.lessons, width, theme),
            stats::lines(state.cache.stats.as_ref()?, width, theme),
        ]
        .concat(),
        _ => return None,
    })
}

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, area: Rect) {
    let Some(lines) = lines(canvas.state) else { return canvas.draw_placeholder(area, "Reading…") };
    draw_scroll_bar(canvas, area, canvas.state.scroll, lines.len());
    canvas.draw_lines(area, lines.into_iter().skip(canvas.state.scroll));
}

/// Draws a scroll bar on the border to the right of `area`, unless all `length` lines fit.
pub(super) fn draw_scroll_bar(canvas: &mut Canvas<'_, '_>, area: Rect, top: usize, length: usize) {
    let height = usize::from(area.height);
    if length > height && height > 0 {
        let size = (height * height / length).max(1);
        let start = (top.min(length - height) * (height - size)).div_ceil(length - height);
        let is_in_list = area.right() <= canvas.panes.list.right() && canvas.state.view == View::Tasks;
        let pane = if is_in_list { canvas.panes.list } else { canvas.panes.main };
        let x = pane.right().saturating_sub(1);
        canvas.draw_lines(
            Rect { x, y: area.y + start as u16, width: 1, height: size as u16 },
            vec![Line::styled("┃", canvas.theme.focus.not_dim()); size],
        );
    }
}

/// Returns how many lines of the page are on screen.
pub fn height(state: &ConsoleState) -> usize {
    let inside = usize::from(state.panes().main.height.saturating_sub(2));
    match (state.view, state.tab) {
        (View::Tasks, Tab::Diff) => diff::panes(state)[1].height.into(),
        (View::Tasks, Tab::Terminal) => {
            detail::page_area(state).height.saturating_sub(state.replay.position.is_some().into()).into()
        }
        (View::Tasks, _) => detail::page_area(state).height.into(),
        (View::Roles, _) => roles::panes(state)[1].height.saturating_sub(2).into(),
        (View::History, _) if state.history.marked.len() < 2 => inside.saturating_sub(1),
        _ => inside,
    }
}

/// Keeps the scroll positions and the cursor within their content, and the cursor on screen.
pub fn clamp_scroll(state: &mut ConsoleState) {
    let height = height(state);
    state.list_top = list::first_visible_row(state);
    if let ConsoleMode::Help(top) = state.mode {
        state.mode = ConsoleMode::Help(top.min(dialog::hidden_help_lines(state)));
    }
    if let ConsoleMode::Conflicts(dialog) = &state.mode {
        let hidden = landing::hidden_conflict_lines(state, dialog);
        if let ConsoleMode::Conflicts(dialog) = &mut state.mode {
            dialog.top = dialog.top.min(hidden);
        }
    }
    match (state.view, state.tab) {
        (View::Tasks, Tab::Terminal) => {
            state.scroll =
                state.scroll.min(state.frame().map_or(0, |frame| frame.history + screen::rows_above(frame, height)))
        }
        (View::Tasks, Tab::Activity) => {
            if let Some(length) = state.activity().map(<[_]>::len) {
                state.cursor = state.cursor.min(length.saturating_sub(1));
                state.scroll = scroll_to_show(state.scroll, state.cursor..state.cursor + 1, length, height);
            }
        }
        (View::Tasks, Tab::Diff) => {
            let Some(diff_layout) = state.diff_layout() else {
                state.scroll = 0;
                state.cursor = 0;
                return;
            };
            let scroll = state.scroll.min(diff_layout.rows.len().saturating_sub(height));
            state.cursor = state.cursor.clamp(
                diff_layout.position_at_row(scroll),
                diff_layout.position_at_row(scroll + height.saturating_sub(1)),
            );
            state.scroll = scroll;
        }
        (View::History, _) if state.history.marked.len() < 2 => {
            state.history.top = scroll_to_show(
                state.history.top,
                state.history_index()..state.history_index() + 1,
                state.history_runs().len(),
                height,
            );
        }
        _ => {
            if state.view == View::Roles {
                state.cursor =
                    state.cursor.min(state.cache.roles.as_ref().map_or(0, |roles| roles.all.len().saturating_sub(1)));
            }
            // Counting the lines means rendering them, which is skipped at the top of the page.
            if state.scroll > 0 {
                state.scroll = state.scroll.min(lines(state).unwrap_or_default().len().saturating_sub(height));
            }
        }
    }
}

/// Returns the text that the copy action takes from the current screen.
pub fn text_to_copy(state: &ConsoleState) -> Option<String> {
    match (state.gate(), state.view, state.tab) {
        (Some(gate), ..) => Some(text::escape_invisible(&gate.request.subject)),
        (_, View::Tasks, Tab::Terminal) | (_, View::Grid, _) => state.frame().map(screen::text),
        (_, View::Tasks, Tab::Activity) => Some(text::escape_invisible(&state.activity()?.get(state.cursor)?.text)),
        (_, View::Tasks, Tab::Diff) => state.diff_layout().and_then(|diff_layout| {
            diff_layout
                .hunk_positions
                .get(state.cursor)
                .map(|position| diff_layout.files[position.file].hunk_text(position.hunk))
        }),
        (_, View::History, _) if state.history.marked.len() < 2 => {
            state.history_run().map(|history_run| history_run.id.clone())
        }
        _ => {
            Some(lines(state)?.iter().map(|line| line.to_string().trim_end().to_owned()).collect::<Vec<_>>().join("\n"))
        }
    }
}
