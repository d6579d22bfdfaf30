//! The actions that only move about.

use tui_input::Input;

use super::verbs;
use crate::console::actions::{self, Action, Place};
use crate::console::board::Group;
use crate::console::modes::{Item, Mode, Pick, Picker};
use crate::console::reading::activity::Kind;
use crate::console::replay::Replay;
use crate::console::state::{Effect, State, Tab, View};
use crate::console::view::{self, layout};

const TOP_GEAR: u32 = 6;

/// In milliseconds. What a program printed before it started a command may be read from its terminal a little after that.
const OUTPUT_LAG: u32 = 20;

pub fn act(state: &mut State, action: Action) -> Option<Effect> {
    let height =
        if view::hidden_card_lines(state) > 0 { view::card_command_height(state) } else { view::page_height(state) };
    let page = height.saturating_sub(1).max(1) as isize;
    match action {
        Action::Show(view) => show(state, view),
        Action::Down | Action::Up => step(state, if action == Action::Down { 1 } else { -1 })?,
        Action::NextTab | Action::PreviousTab if state.view != View::Tasks => {
            step(state, if action == Action::NextTab { 1 } else { -1 })?
        }
        Action::NextTab => state.show_tab(Tab::ALL[(state.tab as usize + 1) % Tab::ALL.len()]),
        Action::PreviousTab => state.show_tab(Tab::ALL[(state.tab as usize + Tab::ALL.len() - 1) % Tab::ALL.len()]),
        Action::NextGroup | Action::PreviousGroup => {
            let (here, listed) = (Group::of(state.status().filter(|_| state.view == View::Tasks)?), state.listed());
            let mut groups = listed.iter().map(|status| Group::of(status));
            let group =
                if action == Action::NextGroup { groups.find(|it| *it > here) } else { groups.rfind(|it| *it < here) };
            state.select(listed.iter().find(|status| Some(Group::of(status)) == group)?.task.key, None);
        }
        Action::NextNeed => {
            let next = state.next_need()?;
            let is_files = next.runs.last().is_some_and(|run| run.ending().is_some());
            state.select(next.task.key, None);
            state.view = View::Tasks;
            state.show_tab(if is_files { Tab::Diff } else { Tab::Terminal });
        }
        Action::Open => open(state)?,
        Action::Back => return back(state),
        Action::Top | Action::Bottom if state.place() == Place::Terminal && state.replay.at.is_some() => {
            state.replay.go_to(if action == Action::Top { 0 } else { state.replay.length() })
        }
        Action::PageDown => scroll(state, page),
        Action::PageUp => scroll(state, -page),
        Action::Top => scroll(state, -isize::MAX),
        Action::Bottom => scroll(state, isize::MAX),
        Action::FullScreen => {
            state.show_tab(Tab::Terminal);
            (state.is_full, state.is_open, state.came_from, state.view) =
                (!state.is_full, !state.is_full, state.view, View::Tasks);
        }
        Action::EarlierRun | Action::LaterRun => {
            let (status, number) = (state.status()?, state.run()?.number as usize);
            let place = if action == Action::LaterRun { number } else { number.checked_sub(2)? };
            state.select(status.task.key, Some(status.runs.get(place)?.key).filter(|_| place + 1 < status.runs.len()));
        }
        Action::Filter => {
            state.mode = state.filter().map(|text| Mode::Filter(text.as_str().into())).or_else(|| files(state))?
        }
        Action::NextFile | Action::PreviousFile => {
            let file = state.sheet()?.stops.get(state.cursor)?.file;
            show_file(state, if action == Action::NextFile { file + 1 } else { file.saturating_sub(1) })?;
        }
        Action::Split => state.is_split = !state.is_split,
        Action::Play => {
            state.replay.toggle();
            state.scroll = 0;
        }
        Action::Rewind | Action::Forward => state.replay.seek(action == Action::Forward),
        Action::Faster => state.replay.gear = TOP_GEAR.min(state.replay.gear + 1),
        Action::Slower => state.replay.gear = state.replay.gear.saturating_sub(1),
        Action::Compare => {
            let (run, marked) = (state.past()?.run.key, &mut state.history.marked);
            *marked = match marked[..] {
                [other] if other != run => vec![other.min(run), other.max(run)],
                [] => vec![run],
                _ => Vec::new(),
            };
        }
        Action::Palette => {
            let item = |binding: &actions::Binding| Item {
                label: format!("{:15}{}", binding.name, binding.help),
                aside: state.look.keymap.key(binding.action).unwrap_or_default(),
                pick: Pick::Action(binding.action),
            };
            let mut items: Vec<_> = actions::all().map(item).collect();
            items.rotate_left(actions::TABLE[0].1.len() + actions::TABLE[1].1.len());
            state.mode = Mode::Pick(Picker {
                agents_of: None,
                title: "Find an action",
                text: Input::default(),
                cursor: 0,
                items,
            });
        }
        Action::Help => state.mode = Mode::Help(0),
        Action::Copy => {
            return view::copied(state)
                .filter(|text| !text.is_empty())
                .map(Effect::Copy)
                .or_else(|| super::say(state, "there is nothing to copy here".into()));
        }
        Action::Suspend => return Some(Effect::Suspend),

        verb => return verbs::act(state, verb),
    }
    None
}

fn show(state: &mut State, view: View) {
    (state.view, state.came_from, state.is_open, state.is_full, state.replay) =
        (view, View::Tasks, false, false, Replay::default());
    state.show_tab(state.tab);
    let task = state.shown_status().or(state.working().first().copied()).map(|status| status.task.key);
    task.into_iter().filter(|_| view == View::Grid).for_each(|task| state.select(task, None));
}

fn open(state: &mut State) -> Option<()> {
    match (state.view, state.tab) {
        (View::Tasks, Tab::Activity) if state.is_open => {
            let (entry, run) = (state.activity()?.get(state.cursor)?, state.run()?);
            if entry.kind == Kind::Fold {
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
            state.replay.go_to((moment as u32).saturating_add(OUTPUT_LAG));
            (state.replay.is_playing, state.replay.came_from) = (false, Some(came_from));
        }
        (View::Tasks, _) => {
            (state.is_open, state.came_from) = (true, if state.is_open { state.came_from } else { View::Tasks })
        }
        (View::Grid, _) => {
            (state.view, state.came_from, state.is_open, state.tab) = (View::Tasks, View::Grid, true, Tab::Terminal)
        }
        _ => {
            let run = &state.past()?.run;
            state.select(run.task, Some(run.key));
            state.show_tab(Tab::Checks);
            (state.view, state.came_from, state.is_open) = (View::Tasks, View::History, true);
        }
    }
    Some(())
}

/// One step at a time.
fn back(state: &mut State) -> Option<Effect> {
    match state.view {
        _ if state.is_single && state.is_full => return Some(Effect::Quit),
        View::History if !state.history.marked.is_empty() => state.history.marked.clear(),
        _ if state.filter().is_some_and(|text| !text.is_empty()) => set_filter(state, String::new()),
        View::Tasks if state.tab == Tab::Terminal && state.replay.at.is_some() => {
            if let Some(entry) = std::mem::take(&mut state.replay).came_from {
                state.show_tab(Tab::Activity);
                state.cursor = entry;
            }
        }
        View::Tasks if state.is_open && state.came_from == View::Tasks => {
            (state.is_open, state.is_full) = (false, false)
        }
        View::Tasks if state.is_open => show(state, state.came_from),
        View::Tasks => {}
        _ => show(state, View::Tasks),
    }
    None
}

pub fn set_filter(state: &mut State, text: String) {
    match state.view {
        View::History => (state.history.search, state.history.selected) = (text, None),
        _ if state.is_open => (state.sought, state.cursor) = (text, 0),
        _ => {
            state.list_filter = text;
            let fitting = state
                .status()
                .into_iter()
                .chain(&state.board.tasks)
                .find(|status| state.fits(status))
                .map(|status| status.task.key);
            fitting.into_iter().for_each(|task| state.select(task, None));
        }
    }
}

fn files(state: &State) -> Option<Mode> {
    let files = state.sheet()?.files.iter().enumerate();
    let items = files.map(|(place, file)| Item {
        label: file.change.path.to_string(),
        aside: file.change.status().to_string(),
        pick: Pick::File(place),
    });
    Some(Mode::Pick(Picker {
        agents_of: None,
        title: "Go to a file",
        text: Input::default(),
        cursor: 0,
        items: items.collect(),
    }))
}

pub fn show_file(state: &mut State, file: usize) -> Option<()> {
    let sheet = state.sheet()?;
    (state.cursor, state.scroll) =
        sheet.stops.get(sheet.first_stop_of(file)).map(|stop| (sheet.first_stop_of(file), stop.rows.start))?;
    Some(())
}

/// To the next or the previous of whatever is listed here.
pub fn step(state: &mut State, by: isize) -> Option<()> {
    match (state.view, state.tab) {
        (View::Tasks, Tab::Diff) if state.is_open => {
            let (sheet, height) = (state.sheet()?, view::page_height(state));
            let rows = &sheet.stops.get(state.cursor)?.rows;
            // A hunk that is longer than the page is read to its end first.
            if if by > 0 { rows.end > state.scroll + height } else { rows.start < state.scroll } {
                state.scroll = state.scroll.saturating_add_signed(by * 3).max(rows.start.min(state.scroll));
            } else {
                let next = state.cursor.checked_add_signed(by)?;
                let rows = sheet.stops.get(next)?.rows.clone();
                (state.cursor, state.scroll) = (next, layout::window(state.scroll, rows, sheet.rows.len(), height));
            }
        }
        (View::Tasks, _) if state.is_open && state.tab != Tab::Activity => scroll(state, by),
        (View::Tasks, _) if state.is_open => state.cursor = state.cursor.saturating_add_signed(by),
        (View::Tasks | View::Grid, _) => {
            let tasks = if state.view == View::Grid { state.working() } else { state.listed() };
            let place = tasks.iter().position(|status| Some(status.task.key) == state.selected);
            state.select(tasks.get(place.map_or(Some(0), |place| place.checked_add_signed(by))?)?.task.key, None);
        }
        (View::Roles, _) => (state.cursor, state.scroll) = (state.cursor.saturating_add_signed(by), 0),
        _ => scroll(state, by),
    }
    Some(())
}

/// A card that is too long for the screen scrolls before the tab behind it does.
pub fn scroll(state: &mut State, down: isize) {
    let (hidden, step) = (view::hidden_card_lines(state), view::card_command_height(state) as isize);
    match (&mut state.card, state.view, state.tab) {
        (Some(card), ..) if hidden > 0 => card.scroll = card.scroll.saturating_add_signed(down.clamp(-step, step)),
        (_, View::Tasks, Tab::Terminal) => state.scroll = state.scroll.saturating_add_signed(-down),
        (_, View::Tasks, Tab::Activity) => state.cursor = state.cursor.saturating_add_signed(down),
        (_, View::History, _) if state.history.marked.len() < 2 => {
            let place = state.past_place().saturating_add_signed(down).min(state.pasts().len().saturating_sub(1));
            state.history.selected = state.pasts().get(place).map(|past| past.run.key);
        }
        _ => state.scroll = state.scroll.saturating_add_signed(down),
    }
}
