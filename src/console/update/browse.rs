//! Handles the actions that only navigate: moving, scrolling, opening, filtering and replaying.

use tui_input::Input;

use super::{show_notice, task_actions};
use crate::console::actions::{self, ConsoleAction, KeyContext};
use crate::console::reading::activity::ActivityKind;
use crate::console::state::modes::{ConsoleMode, Picker, PickerItem, PickerTarget};
use crate::console::state::replay::ReplayState;
use crate::console::state::{ConsoleState, Effect, Tab, View};
use crate::console::view::{self, layout};

/// The fastest replay has its speed doubled this many times.
const MAX_SPEED_DOUBLINGS: u32 = 6;

/// A replay that is opened from an event starts this many milliseconds after it, because output that was written just
/// before the event may have been recorded just after it.
const OUTPUT_LAG_MILLIS: u32 = 20;

/// Handles an action that is available. Those that do more than navigate are passed on to `task_actions`.
pub fn handle_action(state: &mut ConsoleState, action: ConsoleAction) -> Option<Effect> {
    let height =
        if view::hidden_card_lines(state) > 0 { view::card_request_height(state) } else { view::page_height(state) };
    let page = height.saturating_sub(1).max(1) as isize;
    match action {
        ConsoleAction::Show(view) => show_view(state, view),
        ConsoleAction::Down | ConsoleAction::Up => {
            move_selection(state, if action == ConsoleAction::Down { 1 } else { -1 })?
        }
        ConsoleAction::NextTab | ConsoleAction::PreviousTab if state.view != View::Tasks => {
            move_selection(state, if action == ConsoleAction::NextTab { 1 } else { -1 })?
        }
        ConsoleAction::NextTab | ConsoleAction::PreviousTab => {
            let tabs = state.tabs();
            let step = if action == ConsoleAction::NextTab { 1 } else { tabs.len() - 1 };
            let current = tabs.iter().position(|tab| *tab == state.tab).unwrap_or(0);
            state.show_tab(tabs[(current + step) % tabs.len()]);
        }
        ConsoleAction::NextCandidate | ConsoleAction::PreviousCandidate => {
            let others = state.selected_task()?.task.scheduling.candidates.len().saturating_sub(1).max(1);
            state.cursor =
                (state.cursor + if action == ConsoleAction::NextCandidate { 1 } else { others - 1 }) % others;
        }
        ConsoleAction::NextGroup | ConsoleAction::PreviousGroup => {
            select_group(state, action == ConsoleAction::NextGroup)?
        }
        ConsoleAction::NextNeedingUser => {
            let next = state.next_task_needing_user()?;
            let tab = match next.runs.last().and_then(|run| run.ending()) {
                None => Tab::Terminal,
                Some(_) if next.rank.is_some() => Tab::Group,
                Some(_) => Tab::Diff,
            };
            state.select(next.task.key, None);
            state.view = View::Tasks;
            state.show_tab(tab);
        }
        ConsoleAction::Open => open_selected(state)?,
        ConsoleAction::Back => return back(state),
        ConsoleAction::Top | ConsoleAction::Bottom
            if state.key_context() == KeyContext::Terminal && state.replay.position.is_some() =>
        {
            state.replay.go_to(if action == ConsoleAction::Top { 0 } else { state.replay.length() })
        }
        ConsoleAction::PageDown => scroll(state, page),
        ConsoleAction::PageUp => scroll(state, -page),
        ConsoleAction::Top => scroll(state, -isize::MAX),
        ConsoleAction::Bottom => scroll(state, isize::MAX),
        ConsoleAction::FullScreen => {
            state.show_tab(Tab::Terminal);
            state.is_full_screen = !state.is_full_screen;
            state.is_task_open = state.is_full_screen;
            state.came_from = state.view;
            state.view = View::Tasks;
        }
        ConsoleAction::EarlierRun | ConsoleAction::LaterRun => {
            let status = state.selected_task()?;
            // Run numbers start at 1, so a run's number is the index of the run after it.
            let number = state.run()?.number as usize;
            let index = if action == ConsoleAction::LaterRun { number } else { number.checked_sub(2)? };
            let run = status.runs.get(index)?.key;
            let is_latest = index + 1 == status.runs.len();
            state.select(status.task.key, if is_latest { None } else { Some(run) });
        }
        ConsoleAction::Filter => {
            state.mode = match state.filter() {
                Some(text) => ConsoleMode::Filter(text.as_str().into()),
                None => file_picker(state)?,
            };
        }
        ConsoleAction::NextFile | ConsoleAction::PreviousFile => {
            let file = state.diff_layout()?.hunk_positions.get(state.cursor)?.file;
            show_file(state, if action == ConsoleAction::NextFile { file + 1 } else { file.saturating_sub(1) })?;
        }
        ConsoleAction::NextFinding | ConsoleAction::PreviousFinding => {
            state.step_through_findings(action == ConsoleAction::NextFinding)
        }
        ConsoleAction::FollowFinding => state.follow_finding()?,
        ConsoleAction::Split => state.is_split = !state.is_split,
        ConsoleAction::Play => {
            state.replay.toggle();
            state.scroll = 0;
        }
        ConsoleAction::Rewind | ConsoleAction::Forward => state.replay.seek(action == ConsoleAction::Forward),
        ConsoleAction::Faster => {
            state.replay.speed_doublings = MAX_SPEED_DOUBLINGS.min(state.replay.speed_doublings + 1)
        }
        ConsoleAction::Slower => state.replay.speed_doublings = state.replay.speed_doublings.saturating_sub(1),
        ConsoleAction::Compare => {
            let run = state.history_run()?.run.key;
            let marked = &mut state.history.marked;
            *marked = match marked[..] {
                [other] if other != run => vec![other.min(run), other.max(run)],
                [] => vec![run],
                _ => Vec::new(),
            };
        }
        ConsoleAction::Palette => state.mode = palette(state),
        ConsoleAction::Help => state.mode = ConsoleMode::Help(0),
        ConsoleAction::Copy => {
            return match view::text_to_copy(state) {
                Some(text) if !text.is_empty() => Some(Effect::Copy(text)),
                _ => show_notice(state, "there is nothing to copy here".into()),
            };
        }
        ConsoleAction::Suspend => return Some(Effect::Suspend),
        other => return task_actions::handle_action(state, other),
    }
    None
}

/// Selects the first task of the next or the previous group in the list.
fn select_group(state: &mut ConsoleState, is_next: bool) -> Option<()> {
    if state.view != View::Tasks {
        return None;
    }
    let current = state.board.section_of(state.selected_task()?);
    let listed = state.listed_tasks();
    let mut groups = listed.iter().map(|status| state.board.section_of(status));
    let target =
        if is_next { groups.find(|group| *group > current)? } else { groups.rfind(|group| *group < current)? };
    let first = listed.iter().find(|status| state.board.section_of(status) == target)?;
    state.select(first.task.key, None);
    Some(())
}

/// Returns the picker that lists every action.
fn palette(state: &ConsoleState) -> ConsoleMode {
    let item = |binding: &actions::KeyBinding| PickerItem {
        label: format!("{:15}{}", binding.name, binding.help),
        detail: state.ui_config.keymap.key_name(binding.action).unwrap_or_default(),
        target: PickerTarget::Action(binding.action),
    };
    let mut items: Vec<_> = actions::all().map(item).collect();
    // The first two groups, for moving and for answering a gate, are the least useful here, so they go last.
    items.rotate_left(actions::ACTION_TABLE[0].1.len() + actions::ACTION_TABLE[1].1.len());
    ConsoleMode::Pick(Picker { agents_of: None, title: "Find an action", text: Input::default(), cursor: 0, items })
}

/// Switches to a view. The grid shows only live tasks, so it selects one of those.
fn show_view(state: &mut ConsoleState, view: View) {
    state.view = view;
    state.came_from = View::Tasks;
    state.is_task_open = false;
    state.is_full_screen = false;
    state.replay = ReplayState::default();
    state.show_tab(state.tab);
    state.role_to_select = state.selected_task().filter(|_| view == View::Roles).map(|it| it.task.role.name.clone());
    if view == View::Grid
        && let Some(status) = state.shown_status().or(state.working_tasks().first().copied())
    {
        state.select(status.task.key, None);
    }
}

/// Opens what is selected: a task, a run from History, or the replay at an activity row.
fn open_selected(state: &mut ConsoleState) -> Option<()> {
    match (state.view, state.tab) {
        (View::Tasks, Tab::Activity) if state.is_task_open => {
            let entry = state.activity()?.get(state.cursor)?;
            let run = state.run()?;
            if entry.kind == ActivityKind::Fold {
                state.is_unfolded = !state.is_unfolded;
                return None;
            }
            let moment = entry
                .at
                .duration_since(run.start.recorded_from.unwrap_or(run.started_at))
                .as_millis()
                .clamp(0, u32::MAX.into());
            let came_from = state.cursor;
            state.show_tab(Tab::Terminal);
            state.replay.go_to((moment as u32).saturating_add(OUTPUT_LAG_MILLIS));
            state.replay.is_playing = false;
            state.replay.activity_row = Some(came_from);
        }
        (View::Tasks, _) => {
            if !state.is_task_open {
                state.came_from = View::Tasks;
            }
            state.is_task_open = true;
        }
        (View::Grid, _) => {
            state.view = View::Tasks;
            state.came_from = View::Grid;
            state.is_task_open = true;
            state.tab = Tab::Terminal;
        }
        _ => {
            let run = &state.history_run()?.run;
            state.select(run.task, Some(run.key));
            state.show_tab(Tab::Checks);
            state.view = View::Tasks;
            state.came_from = View::History;
            state.is_task_open = true;
        }
    }
    Some(())
}

/// Does what Esc does: clears History's marks or a filter, closes a replay or a task, or returns to the Tasks view.
fn back(state: &mut ConsoleState) -> Option<Effect> {
    match state.view {
        _ if state.is_single_task && state.is_full_screen => return Some(Effect::Quit),
        View::History if !state.history.marked.is_empty() => state.history.marked.clear(),
        _ if state.filter().is_some_and(|text| !text.is_empty()) => set_filter(state, String::new()),
        View::Tasks if state.tab == Tab::Terminal && state.replay.position.is_some() => {
            if let Some(row) = std::mem::take(&mut state.replay).activity_row {
                state.show_tab(Tab::Activity);
                state.cursor = row;
            }
        }
        View::Tasks if state.is_task_open && state.came_from == View::Tasks => {
            state.is_task_open = false;
            state.is_full_screen = false;
        }
        View::Tasks if state.is_task_open => show_view(state, state.came_from),
        View::Tasks => {}
        _ => show_view(state, View::Tasks),
    }
    None
}

/// Sets the text that `/` edits. In the task list, the selection moves to a task that matches.
pub fn set_filter(state: &mut ConsoleState, text: String) {
    match state.view {
        View::History => {
            state.history.search = text;
            state.history.selected = None;
        }
        _ if state.is_task_open => {
            state.search = text;
            state.cursor = 0;
        }
        _ => {
            state.list_filter = text;
            let selected_match = state.selected_task().filter(|status| state.matches_filter(status));
            if let Some(status) =
                selected_match.or_else(|| state.board.tasks.iter().find(|status| state.matches_filter(status)))
            {
                state.select(status.task.key, None);
            }
        }
    }
}

/// Returns the picker that lists the files of the diff.
fn file_picker(state: &ConsoleState) -> Option<ConsoleMode> {
    let files = state.diff_layout()?.files.iter().enumerate();
    let items = files.map(|(index, file)| PickerItem {
        label: file.change.path.to_string(),
        detail: file.change.status().to_string(),
        target: PickerTarget::File(index),
    });
    Some(ConsoleMode::Pick(Picker {
        agents_of: None,
        title: "Go to a file",
        text: Input::default(),
        cursor: 0,
        items: items.collect(),
    }))
}

/// Moves the diff to the first hunk of the file with this index.
pub fn show_file(state: &mut ConsoleState, file: usize) -> Option<()> {
    let diff_layout = state.diff_layout()?;
    let first_hunk = diff_layout.first_position_of_file(file);
    state.scroll = diff_layout.hunk_positions.get(first_hunk)?.rows.start;
    state.cursor = first_hunk;
    Some(())
}

/// Moves `by` items through whatever the screen lists, or scrolls if it lists nothing.
pub fn move_selection(state: &mut ConsoleState, by: isize) -> Option<()> {
    match (state.view, state.tab) {
        (View::Tasks, Tab::Diff) if state.is_task_open => {
            let diff_layout = state.diff_layout()?;
            let height = view::page_height(state);
            let rows = &diff_layout.hunk_positions.get(state.cursor)?.rows;
            // A hunk that is longer than the page scrolls to its end before the cursor moves on.
            let continues_off_page = if by > 0 { rows.end > state.scroll + height } else { rows.start < state.scroll };
            if continues_off_page {
                state.scroll = state.scroll.saturating_add_signed(by * 3).max(rows.start.min(state.scroll));
            } else {
                let next = state.cursor.checked_add_signed(by)?;
                let rows = diff_layout.hunk_positions.get(next)?.rows.clone();
                state.scroll = layout::scroll_to_show(state.scroll, rows, diff_layout.rows.len(), height);
                state.cursor = next;
            }
        }
        (View::Tasks, _) if state.is_task_open && state.tab != Tab::Activity => scroll(state, by),
        (View::Tasks, _) if state.is_task_open => state.cursor = state.cursor.saturating_add_signed(by),
        (View::Tasks | View::Grid, _) => {
            let tasks = if state.view == View::Grid { state.working_tasks() } else { state.listed_tasks() };
            let index = match tasks.iter().position(|status| Some(status.task.key) == state.selected) {
                Some(current) => current.checked_add_signed(by)?,
                None => 0,
            };
            state.select(tasks.get(index)?.task.key, None);
        }
        (View::Roles, _) => {
            state.cursor = state.cursor.saturating_add_signed(by);
            state.scroll = 0;
        }
        _ => scroll(state, by),
    }
    Some(())
}

/// Scrolls `down` lines, or up if that is negative. A gate's card that is too long for the screen scrolls instead of
/// the tab behind it.
pub fn scroll(state: &mut ConsoleState, down: isize) {
    let hidden = view::hidden_card_lines(state);
    let card_height = view::card_request_height(state) as isize;
    match (&mut state.gate_card, state.view, state.tab) {
        (Some(card), ..) if hidden > 0 => {
            card.scroll = card.scroll.saturating_add_signed(down.clamp(-card_height, card_height))
        }
        (_, View::Tasks, Tab::Terminal) => state.scroll = state.scroll.saturating_add_signed(-down),
        (_, View::Tasks, Tab::Activity) => state.cursor = state.cursor.saturating_add_signed(down),
        (_, View::History, _) if state.history.marked.len() < 2 => {
            let index =
                state.history_index().saturating_add_signed(down).min(state.history_runs().len().saturating_sub(1));
            state.history.selected = state.history_runs().get(index).map(|history_run| history_run.run.key);
        }
        _ => state.scroll = state.scroll.saturating_add_signed(down),
    }
}
