//! Handles the mouse, which selects, scrolls and copies. It never answers a gate.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Margin, Position};

use super::{browse, dialogs, handle_action, send_to_run};
use crate::console::state::modes::ConsoleMode;
use crate::console::state::{ConsoleState, Effect, View};
use crate::console::view::ClickTarget;
use crate::terminal::keys;

const LINES_PER_WHEEL_STEP: isize = 3;

/// Handles one mouse event. While the user types into a run, an event over its terminal goes to the program in that
/// terminal, if the program has turned on mouse reporting.
pub fn handle(state: &mut ConsoleState, event: MouseEvent) -> Option<Effect> {
    let at = Position::new(event.column, event.row);
    if let ConsoleMode::Typing(_) = state.mode {
        let cell = state
            .grid_cells()
            .into_iter()
            .find(|(status, ..)| state.view == View::Grid && Some(status.task.key) == state.selected);
        let screen = cell.map_or(state.panes().body, |(.., cell)| cell.inner(Margin::new(1, 1)));
        let inside = MouseEvent { column: at.x.saturating_sub(screen.x), row: at.y.saturating_sub(screen.y), ..event };
        if screen.contains(at)
            && let Some(effect) = send_to_run(state, |modes| keys::encode_mouse(inside, modes))
        {
            return Some(effect);
        }
    }
    match event.kind {
        MouseEventKind::ScrollDown | MouseEventKind::ScrollUp => {
            wheel(state, at, if event.kind == MouseEventKind::ScrollDown { 1 } else { -1 })
        }
        MouseEventKind::Down(MouseButton::Left) => {
            state.drag = Some([at; 2]);
            state.notice = None;
        }
        MouseEventKind::Drag(MouseButton::Left) => {
            if let Some([_, end]) = &mut state.drag {
                *end = at;
            }
        }
        MouseEventKind::Up(MouseButton::Left) => {
            let [start, end] = state.drag.take()?;
            if start == end {
                return click(state, start);
            }
            let text = std::mem::take(&mut state.drawn.dragged);
            if !text.is_empty() {
                return Some(Effect::Copy(text));
            }
        }
        _ => {}
    }
    None
}

fn wheel(state: &mut ConsoleState, at: Position, by: isize) {
    let is_on_list = state.view == View::Tasks && state.panes().list.contains(at);
    match &mut state.mode {
        ConsoleMode::Help(top) => *top = top.saturating_add_signed(by * LINES_PER_WHEEL_STEP),
        ConsoleMode::Pick(picker) => {
            picker.cursor = picker.cursor.saturating_add_signed(by).min(picker.matching().len().saturating_sub(1))
        }
        ConsoleMode::Browsing if is_on_list || state.view == View::Grid => {
            browse::move_selection(state, by);
        }
        ConsoleMode::Browsing | ConsoleMode::Typing(_) | ConsoleMode::Filter(_) => {
            browse::scroll(state, by * LINES_PER_WHEEL_STEP)
        }
        _ => {}
    }
}

fn click(state: &mut ConsoleState, at: Position) -> Option<Effect> {
    let (area, target) = *state.drawn.click_targets.iter().rfind(|(area, _)| area.contains(at))?;
    match (std::mem::take(&mut state.mode), target) {
        (ConsoleMode::Pick(picker), ClickTarget::Choice(index)) => return dialogs::pick(state, &picker, index),
        (ConsoleMode::Form(mut form), ClickTarget::Choice(field)) => {
            form.focus = field;
            state.mode = ConsoleMode::Form(form);
        }
        (ConsoleMode::Browsing, ClickTarget::Action(action)) => return handle_action(state, action),
        (ConsoleMode::Browsing, ClickTarget::Task(task)) => state.select(task, None),
        (ConsoleMode::Browsing, ClickTarget::Tab(tab)) => state.show_tab(tab),
        (ConsoleMode::Browsing, ClickTarget::Row(row)) => state.cursor = row,
        (ConsoleMode::Browsing, ClickTarget::File(file)) => browse::show_file(state, file)?,
        (ConsoleMode::Browsing, ClickTarget::HistoryRun(run)) => state.history.selected = Some(run),
        (ConsoleMode::Browsing, ClickTarget::Timeline) => {
            let column = u64::from(at.x - area.x);
            let last_column = u64::from(area.width.max(2) - 1);
            state.replay.go_to((u64::from(state.replay.length()) * column / last_column) as u32);
        }
        (mode, _) => state.mode = mode,
    }
    None
}
