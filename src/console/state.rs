//! All that the console knows and shows.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use crossterm::event::KeyCode;
use jiff::Timestamp;
use ratatui::layout::{Position, Rect};

use super::actions::{Action, Place};
use super::board::{Board, Group};
use super::card::{self, Card};
use super::commands::{NewTask, Order};
use super::modes::Mode;
use super::reading::diff::Sheet;
use super::reading::{Read, activity, overview};
use super::replay::Replay;
use super::review::Review;
use super::tour::Tour;
use super::ui_config::UiConfig;
use super::view::layout::Panes;
use super::{Opening, view};
use crate::describe::summary::{self, Tone};
use crate::domain::change::Digest;
use crate::domain::gate::{Gate, GateId};
use crate::domain::path::RelPath;
use crate::domain::run::{Phase, Run, RunKey};
use crate::domain::task::TaskKey;
use crate::engine::{Listed, Past, Status, Summary, Target};
use crate::error::Result;
use crate::policy::queue::admission::AdmissionState;
use crate::terminal::screen::ScreenFrame;

#[derive(Default)]
pub struct State {
    pub board: Board,
    pub look: UiConfig,
    pub view: View,
    pub mode: Mode,
    /// By identity, so that nothing that happens to a task moves the selection to another.
    pub selected: Option<TaskKey>,
    /// Absent for the task's latest.
    pub picked_run: Option<RunKey>,
    pub tab: Tab,
    /// The task takes the list's room too, and the arrows move within it.
    pub is_open: bool,
    /// Its terminal has the whole screen.
    pub is_full: bool,
    /// Where Esc leads from an open task.
    pub came_from: View,
    /// Lines down from the top, or in the terminal back from the end.
    pub scroll: usize,
    /// The selected activity, hunk or role.
    pub cursor: usize,
    pub list_top: usize,
    pub list_filter: String,
    /// Sought in the terminal, or in the activity.
    pub sought: String,
    pub is_unfolded: bool,
    pub is_split: bool,
    pub replay: Replay,
    pub reviews: HashMap<RunKey, Review>,
    pub history: History,
    pub card: Option<Card>,
    /// Those of the gate on screen, with its id and their width.
    pub gate_lines: ((GateId, usize), Vec<String>),
    /// When a key that answers was last pressed, unless another key has been since.
    pub last_answer_key: Option<(KeyCode, Instant)>,
    pub notice: Option<(Tone, String)>,
    pub known: Known,
    /// Where the mouse went down, and where it has been dragged to.
    pub drag: Option<[Position; 2]>,
    pub drawn: view::Drawn,
    pub area: Rect,
    pub now: Timestamp,
    instant: Option<Instant>,
    /// How many times the clock has moved on.
    pub ticks: u64,
    pub tour: Option<Tour>,
    pub is_demo: bool,
    /// It was opened for one terminal, and leaving that leaves the console.
    pub is_single: bool,
    /// That terminal is a session's. Ctrl-] then leads to the console, where its change can be applied.
    pub is_session: bool,
    pub project: PathBuf,
    /// For directories that would take up a whole line.
    pub short_names: Vec<(&'static str, String)>,
    pub newest_gate: GateId,
    /// The keys go to the selected task as soon as it runs.
    pub is_attaching: bool,
    pub has_just_killed: bool,
}

/// The latest that has been read of each kind.
#[derive(Default)]
pub struct Known {
    pub frames: HashMap<RunKey, ScreenFrame>,
    pub activity: (RunKey, Vec<activity::Entry>),
    pub sheet: Option<Sheet>,
    pub progress: Option<(usize, usize)>,
    pub outputs: HashMap<Digest, Vec<String>>,
    pub holdings: Option<overview::Holdings>,
    pub roles: Option<overview::Roles>,
    pub comparison: Option<Box<[overview::Side; 2]>>,
    pub stats: Option<Box<Summary>>,
    pub lessons: Vec<Listed>,
    pub features: (RunKey, Vec<crate::engine::Known>),
}

#[derive(Default)]
pub struct History {
    pub search: String,
    /// With the search that they answer.
    pub found: Option<(String, Vec<Past>)>,
    pub selected: Option<RunKey>,
    pub top: usize,
    /// Two are compared.
    pub marked: Vec<RunKey>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum View {
    #[default]
    Tasks,
    Grid,
    Claims,
    Roles,
    History,
    Stats,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Tab {
    #[default]
    Terminal,
    Activity,
    Diff,
    Checks,
    Contract,
}

pub enum Message {
    Board(Board),
    Frame(RunKey, ScreenFrame),
    Read(Read),
    Look(Result<Box<UiConfig>>),
    Added(TaskKey),
    Opened(Result<TaskKey>),
    AskTrust(Box<NewTask>),
    Outcome(Result<Option<String>>),
}

pub type Post = tokio::sync::mpsc::UnboundedSender<Message>;

pub enum Effect {
    Order(Box<Order>),
    Type(RunKey, Vec<u8>),
    Freeze(bool),
    KillAll,
    Attention {
        needs: usize,
        ring: bool,
    },
    Copy(String),
    TakeMouse(bool),
    /// The console gives the terminal up for it.
    StepOut(Box<Errand>),
    Suspend,
    Quit,
}

pub enum Errand {
    Shell(Target),
    Edit(Target, RelPath),
}

impl View {
    pub const ALL: [Self; 6] = [Self::Tasks, Self::Grid, Self::Claims, Self::Roles, Self::History, Self::Stats];
}

impl Tab {
    pub const ALL: [Self; 5] = [Self::Terminal, Self::Activity, Self::Diff, Self::Checks, Self::Contract];
}

impl State {
    pub fn new(opening: &Opening, look: UiConfig, home: Option<String>) -> Self {
        let mut state =
            Self { look, short_names: home.map(|home| ("~", home)).into_iter().collect(), ..Self::default() };
        match opening {
            Opening::Tasks(project) => state.project = project.clone(),
            Opening::Demo { has_tour, directory } => {
                (state.is_demo, state.tour) = (true, has_tour.then(Tour::default));
                state.short_names.push(("demo", directory.to_string_lossy().into_owned()));
            }
            Opening::Attach(target) | Opening::Session(target) | Opening::Replay(target) => {
                (state.project, state.is_session) =
                    (target.task.project.clone(), matches!(opening, Opening::Session(_)));
                (state.selected, state.is_open, state.is_full, state.is_single) =
                    (Some(target.task.key), true, true, true);
                state.is_attaching = !matches!(opening, Opening::Replay(_));
                state.picked_run = target.run.as_ref().map(|run| run.key).filter(|_| !state.is_attaching);
                state.mode = if state.is_attaching { Mode::Typing(Default::default()) } else { Mode::Browsing };
                (state.replay.at, state.replay.is_playing) = (state.picked_run.map(|_| 0), !state.is_attaching);
            }
        }
        state
    }

    pub fn status(&self) -> Option<&Status> {
        self.board.tasks.iter().find(|status| Some(status.task.key) == self.selected)
    }

    /// The selected task, if this view shows it.
    pub fn shown_status(&self) -> Option<&Status> {
        self.status().filter(|status| self.view == View::Tasks || (self.view == View::Grid && is_working(status)))
    }

    pub fn run(&self) -> Option<&Run> {
        let runs = &self.status()?.runs;
        runs.iter().find(|run| Some(run.key) == self.picked_run).or(runs.last())
    }

    pub fn gate(&self) -> Option<&Gate> {
        self.status().filter(|_| self.view == View::Tasks)?.gates.first()
    }

    /// The tasks in the list. The selected one stays there though it no longer fits the filter.
    pub fn listed(&self) -> Vec<&Status> {
        let is_editing = matches!(self.mode, Mode::Filter(_));
        self.board
            .tasks
            .iter()
            .filter(|status| self.fits(status) || (!is_editing && Some(status.task.key) == self.selected))
            .collect()
    }

    pub fn fits(&self, Status { task, runs, .. }: &Status) -> bool {
        self.list_filter.split_whitespace().all(|word| {
            let (outcome, project) = (
                runs.last().map(summary::headline).unwrap_or_default(),
                task.project.file_name().unwrap_or_default().to_string_lossy(),
            );
            let texts = [&task.id, task.state.name(), &task.role.name, &outcome, &project].into_iter();
            texts
                .chain([&task.spec.goal, &task.spec.agent].into_iter().flatten().map(String::as_str))
                .any(|text| text.to_lowercase().contains(&word.to_lowercase()))
        })
    }

    /// Those with a live terminal, in an order that a gate does not alter.
    pub fn working(&self) -> Vec<&Status> {
        let mut all: Vec<_> = self.board.tasks.iter().filter(|status| is_working(status)).collect();
        all.sort_by_key(|status| status.task.key);
        all
    }

    /// The page of the grid that has the selected task.
    pub fn cells(&self) -> Vec<(&Status, &Run, Rect)> {
        let all = self.working();
        let (cells, place) =
            (self.panes().cells(all.len()), all.iter().position(|status| Some(status.task.key) == self.selected));
        let page = all.into_iter().skip(place.unwrap_or(0) / cells.len().max(1) * cells.len());
        page.zip(cells).filter_map(|(status, cell)| Some((status, status.runs.last()?, cell))).collect()
    }

    pub fn panes(&self) -> Panes {
        Panes::of(self)
    }

    pub fn place(&self) -> Place {
        match (self.view, self.tab) {
            (View::Tasks, Tab::Diff) => Place::Diff,
            (View::Tasks, Tab::Terminal) => Place::Terminal,
            (View::History, _) => Place::History,
            _ => Place::Anywhere,
        }
    }

    /// The text that `/` edits here.
    pub fn filter(&self) -> Option<&String> {
        match (self.view, self.tab) {
            (View::History, _) => Some(&self.history.search).filter(|_| self.history.marked.len() < 2),
            (View::Tasks, _) if !self.is_open => Some(&self.list_filter),
            (View::Tasks, Tab::Terminal | Tab::Activity) => Some(&self.sought),
            _ => None,
        }
    }

    pub fn banner(&self) -> Option<String> {
        let until = format!("Nothing starts until you press {}.", self.look.keymap.name(Action::ResumeAll));
        match self.board.capacity?.admission {
            AdmissionState::Stopped => Some(format!("STOPPED by the kill switch. {until}")),
            AdmissionState::Paused => Some(format!("PAUSED  {until}")),
            _ if self
                .board
                .tasks
                .iter()
                .flat_map(|status| &status.runs)
                .any(|run| run.observed.is_unfiltered && run.is_live()) =>
            {
                Some("NO FILTER  Commands are not held or denied on this host. The walls stand.".into())
            }
            _ => self.board.shut_down.then(|| format!("The scheduler is shut down. {until}")),
        }
    }

    pub fn frame(&self) -> Option<&ScreenFrame> {
        self.known.frames.get(&self.run()?.key)
    }

    /// The terminal comes from the recording, and not from the runner.
    pub fn shows_tape(&self) -> bool {
        self.view == View::Tasks
            && self
                .run()
                .is_some_and(|run| self.replay.at.is_some() || !matches!(run.phase(), Phase::Admitted | Phase::Working))
    }

    pub fn sheet(&self) -> Option<&Sheet> {
        self.known.sheet.as_ref().filter(|sheet| self.run().is_some_and(|run| run.key == sheet.run))
    }

    pub fn review(&self) -> Option<&Review> {
        self.reviews.get(&self.run()?.key)
    }

    pub fn activity(&self) -> Option<&[activity::Entry]> {
        self.run().filter(|run| run.key == self.known.activity.0).map(|_| &self.known.activity.1[..])
    }

    pub fn pasts(&self) -> &[Past] {
        self.history.found.as_ref().map_or(&[], |(_, found)| found)
    }

    pub fn past_place(&self) -> usize {
        self.pasts().iter().position(|past| Some(past.run.key) == self.history.selected).unwrap_or(0)
    }

    pub fn past(&self) -> Option<&Past> {
        self.pasts().get(self.past_place())
    }

    /// The moment of the last frame, by the clock that cannot be put back.
    pub fn instant(&self) -> Instant {
        self.instant.unwrap_or_else(Instant::now)
    }

    /// Something on screen moves with the time.
    pub fn has_clock(&self) -> bool {
        self.board.tasks.iter().any(|status| status.runs.iter().any(|run| run.phase() != Phase::Finished))
    }

    /// That of the selected task, or else the one in which the console was opened.
    pub fn current_project(&self) -> PathBuf {
        self.status().map_or(&self.project, |status| &status.task.project).clone()
    }

    /// The one in which the console was opened, where it can be.
    pub fn project_for_new(&self) -> PathBuf {
        if self.is_demo || self.project.as_os_str().is_empty() { self.current_project() } else { self.project.clone() }
    }

    /// `path` with `~` for the developer's home, or `demo` for the demo's temporary directory.
    pub fn short_path(&self, path: &str) -> String {
        let shortened = |(name, directory): &(&str, String)| {
            Some(format!("{name}/{}", path.strip_prefix(directory.as_str())?.strip_prefix('/')?))
        };
        self.short_names.iter().rev().find_map(shortened).unwrap_or_else(|| path.to_owned())
    }

    pub fn full_path(&self, path: &str) -> PathBuf {
        let expanded = |(name, directory): &(&str, String)| {
            Some([directory, path.strip_prefix(name)?.strip_prefix('/')?].iter().collect())
        };
        self.short_names.iter().find_map(expanded).unwrap_or_else(|| path.into())
    }

    pub fn select(&mut self, task: TaskKey, run: Option<RunKey>) {
        if (self.selected, self.picked_run) != (Some(task), run) {
            (self.selected, self.picked_run, self.replay) = (Some(task), run, Replay::default());
            self.show_tab(self.tab);
        }
    }

    pub fn show_tab(&mut self, tab: Tab) {
        (self.tab, self.scroll, self.cursor, self.sought) = (tab, 0, 0, String::new());
        self.is_full &= tab == Tab::Terminal;
    }

    /// The task after the selected one that needs the developer, going round.
    pub fn next_need(&self) -> Option<&Status> {
        let needs = || self.board.tasks.iter().filter(|status| Group::of(status) == Group::NeedsYou);
        // A gate holds a run up, and a review does not.
        let gate = needs().find(|status| !status.gates.is_empty()).filter(|_| self.gate().is_none());
        gate.or_else(|| {
            needs().skip_while(|status| Some(status.task.key) != self.selected || self.view != View::Tasks).nth(1)
        })
        .or_else(|| needs().next())
    }

    /// Brings what depends on the screen and the time up to date, just before it is drawn.
    pub fn settle(&mut self, area: Rect, instant: Instant, now: Timestamp) {
        (self.area, self.instant, self.now) = (area, Some(instant), now);
        let width = self.panes().text_width();
        if let Some(gate) = self.gate().filter(|gate| self.gate_lines.0 != (gate.id, width)) {
            self.gate_lines = ((gate.id, width), card::lines(&gate.request, width));
        }
        let on_screen = self
            .gate()
            .map(|gate| gate.id)
            .filter(|_| matches!(self.mode, Mode::Browsing) && view::has_room_for_card(self));
        self.card.take_if(|card| Some(card.gate) != on_screen);
        if let Some(gate) = on_screen {
            let limit = view::hidden_card_lines(self);
            self.card.get_or_insert_with(|| Card::new(gate, instant)).keep_within(limit);
        }
        view::keep_in_sight(self);
        self.tour = self.tour.map(|tour| tour.follow(self));
    }
}

fn is_working(status: &Status) -> bool {
    status.runs.last().is_some_and(|run| matches!(run.phase(), Phase::Admitted | Phase::Working))
}
