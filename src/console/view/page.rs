//! The part of the screen that scrolls: how high it is, how far it goes, and what a copy of it holds.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::layout::window;
use super::{Canvas, checks, claims, detail, diff, history, list, roles, screen, stats, task_spec};
use crate::console::modes::Mode;
use crate::console::state::{State, Tab, View};
use crate::domain::text;

/// For the views and tabs that are only text.
fn lines(state: &State) -> Option<Vec<Line<'static>>> {
    let (width, theme) = (state.panes().main.width.saturating_sub(4).into(), &state.look.theme);
    Some(match (state.view, state.tab) {
        (View::Tasks, Tab::Checks) => checks::lines(state, theme),
        (View::Tasks, Tab::Contract) => task_spec::lines(state, state.status()?, theme),
        (View::Claims, _) => claims::lines(state, state.known.holdings.as_ref()?, width, theme),
        (View::Roles, _) => roles::rules(state, width, theme)?,
        (View::History, _) => history::comparison(state, width, theme)?,
        (View::Stats, _) => [
            stats::lessons(&state.known.lessons, width, theme),
            stats::lines(state.known.stats.as_ref()?, width, theme),
        ]
        .concat(),
        _ => return None,
    })
}

pub(super) fn draw(canvas: &mut Canvas<'_, '_>, area: Rect) {
    let Some(lines) = lines(canvas.state) else { return canvas.remark(area, "Reading…") };
    scroll_bar(canvas, area, canvas.state.scroll, lines.len());
    canvas.put(area, lines.into_iter().skip(canvas.state.scroll));
}

/// On the border to the right of `area`, if not all of `length` lines fit.
pub(super) fn scroll_bar(canvas: &mut Canvas<'_, '_>, area: Rect, top: usize, length: usize) {
    let height = usize::from(area.height);
    if length > height && height > 0 {
        let size = (height * height / length).max(1);
        let start = (top.min(length - height) * (height - size)).div_ceil(length - height);
        let x = if area.right() <= canvas.panes.list.right() && canvas.state.view == View::Tasks {
            canvas.panes.list
        } else {
            canvas.panes.main
        }
        .right()
        .saturating_sub(1);
        canvas.put(
            Rect { x, y: area.y + start as u16, width: 1, height: size as u16 },
            vec![Line::styled("┃", canvas.theme.focus.not_dim()); size],
        );
    }
}

pub fn height(state: &State) -> usize {
    let inside = usize::from(state.panes().main.height.saturating_sub(2));
    match (state.view, state.tab) {
        (View::Tasks, Tab::Diff) => diff::panes(state)[1].height.into(),
        (View::Tasks, Tab::Terminal) => {
            detail::page(state).height.saturating_sub(state.replay.at.is_some().into()).into()
        }
        (View::Tasks, _) => detail::page(state).height.into(),
        (View::Roles, _) => roles::panes(state)[1].height.saturating_sub(2).into(),
        (View::History, _) if state.history.marked.len() < 2 => inside.saturating_sub(1),
        _ => inside,
    }
}

pub fn keep_in_sight(state: &mut State) {
    let height = height(state);
    state.list_top = list::top(state);
    if let Mode::Help(top) = state.mode {
        state.mode = Mode::Help(top.min(super::dialog::hidden_help_lines(state)));
    }
    match (state.view, state.tab) {
        (View::Tasks, Tab::Terminal) => {
            state.scroll =
                state.scroll.min(state.frame().map_or(0, |frame| frame.history + screen::rows_above(frame, height)))
        }
        (View::Tasks, Tab::Activity) => {
            if let Some(length) = state.activity().map(<[_]>::len) {
                state.cursor = state.cursor.min(length.saturating_sub(1));
                state.scroll = window(state.scroll, state.cursor..state.cursor + 1, length, height);
            }
        }
        (View::Tasks, Tab::Diff) => {
            (state.scroll, state.cursor) = state.sheet().map_or((0, 0), |sheet| {
                let scroll = state.scroll.min(sheet.rows.len().saturating_sub(height));
                (scroll, state.cursor.clamp(sheet.stop_at(scroll), sheet.stop_at(scroll + height.saturating_sub(1))))
            });
        }
        (View::History, _) if state.history.marked.len() < 2 => {
            state.history.top =
                window(state.history.top, state.past_place()..state.past_place() + 1, state.pasts().len(), height);
        }
        _ => {
            state.cursor =
                state.cursor.min(state.known.roles.as_ref().map_or(0, |roles| roles.all.len().saturating_sub(1)));
            state.scroll = if state.scroll > 0 {
                state.scroll.min(lines(state).unwrap_or_default().len().saturating_sub(height))
            } else {
                0
            };
        }
    }
}

pub fn copied(state: &State) -> Option<String> {
    match (state.gate(), state.view, state.tab) {
        (Some(gate), ..) => Some(text::visible(&gate.request.subject)),
        (_, View::Tasks, Tab::Terminal) | (_, View::Grid, _) => state.frame().map(screen::text),
        (_, View::Tasks, Tab::Activity) => Some(text::visible(&state.activity()?.get(state.cursor)?.text)),
        (_, View::Tasks, Tab::Diff) => state
            .sheet()
            .and_then(|sheet| sheet.stops.get(state.cursor).map(|stop| sheet.files[stop.file].quote(stop.hunk))),
        (_, View::History, _) if state.history.marked.len() < 2 => state.past().map(|past| past.id.clone()),
        _ => {
            Some(lines(state)?.iter().map(|line| line.to_string().trim_end().to_owned()).collect::<Vec<_>>().join("\n"))
        }
    }
}
