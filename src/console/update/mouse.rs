//! The mouse selects, scrolls and copies. It never answers a gate.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Margin, Position};

use super::{act, browse, dialogs, typed};
use crate::console::modes::Mode;
use crate::console::state::{Effect, State, View};
use crate::console::view::Spot;
use crate::terminal::keys;

const WHEEL: isize = 3;

pub fn take(state: &mut State, event: MouseEvent) -> Option<Effect> {
    let at = Position::new(event.column, event.row);
    if let Mode::Typing(_) = state.mode {
        let cell = state
            .cells()
            .into_iter()
            .find(|(status, ..)| state.view == View::Grid && Some(status.task.key) == state.selected);
        let screen = cell.map_or(state.panes().body, |(.., cell)| cell.inner(Margin::new(1, 1)));
        let inside = MouseEvent { column: at.x.saturating_sub(screen.x), row: at.y.saturating_sub(screen.y), ..event };
        if let Some(effect) =
            screen.contains(at).then(|| typed(state, |modes| keys::encode_mouse(inside, modes))).flatten()
        {
            return Some(effect);
        }
    }
    match event.kind {
        MouseEventKind::ScrollDown | MouseEventKind::ScrollUp => {
            wheel(state, at, if event.kind == MouseEventKind::ScrollDown { 1 } else { -1 })
        }
        MouseEventKind::Down(MouseButton::Left) => (state.drag, state.notice) = (Some([at; 2]), None),
        MouseEventKind::Drag(MouseButton::Left) => state.drag.iter_mut().for_each(|[_, end]| *end = at),
        MouseEventKind::Up(MouseButton::Left) => {
            let [start, end] = state.drag.take()?;
            return if start == end {
                click(state, start)
            } else {
                Some(std::mem::take(&mut state.drawn.dragged)).filter(|text| !text.is_empty()).map(Effect::Copy)
            };
        }
        _ => {}
    }
    None
}

fn wheel(state: &mut State, at: Position, by: isize) {
    let is_on_list = state.view == View::Tasks && state.panes().list.contains(at);
    match &mut state.mode {
        Mode::Help(top) => *top = top.saturating_add_signed(by * WHEEL),
        Mode::Pick(picker) => {
            picker.cursor = picker.cursor.saturating_add_signed(by).min(picker.matching().len().saturating_sub(1))
        }
        Mode::Browsing if is_on_list || state.view == View::Grid => _ = browse::step(state, by),
        Mode::Browsing | Mode::Typing(_) | Mode::Filter(_) => browse::scroll(state, by * WHEEL),
        _ => {}
    }
}

fn click(state: &mut State, at: Position) -> Option<Effect> {
    let (area, spot) = *state.drawn.spots.iter().rfind(|(area, _)| area.contains(at))?;
    match (std::mem::take(&mut state.mode), spot) {
        (Mode::Pick(picker), Spot::Choice(place)) => return dialogs::pick(state, &picker, place),
        (Mode::Form(mut form), Spot::Choice(field)) => {
            form.focus = field;
            state.mode = Mode::Form(form);
        }
        (Mode::Browsing, Spot::Action(action)) => return act(state, action),
        (Mode::Browsing, Spot::Task(task)) => state.select(task, None),
        (Mode::Browsing, Spot::Tab(tab)) => state.show_tab(tab),
        (Mode::Browsing, Spot::Row(row)) => state.cursor = row,
        (Mode::Browsing, Spot::File(file)) => browse::show_file(state, file)?,
        (Mode::Browsing, Spot::Past(run)) => state.history.selected = Some(run),
        (Mode::Browsing, Spot::Timeline) => state.replay.go_to(
            (u64::from(state.replay.length()) * u64::from(at.x - area.x) / u64::from(area.width.max(2) - 1)) as u32,
        ),
        (mode, _) => state.mode = mode,
    }
    None
}
