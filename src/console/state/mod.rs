//! Everything that the console knows and shows.

pub mod card;
pub mod conflicts;
mod findings;
pub mod form;
pub mod modes;
mod notifications;
pub mod replay;
pub mod review;
pub mod tour;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use crossterm::event::KeyCode;
use jiff::Timestamp;
use ratatui::layout::{Position, Rect};

use crate::console::actions::{ConsoleAction, KeyContext};
use crate::console::board::{TaskBoard, TaskGroup};
use crate::console::commands::{EngineCommand, NewTask};
use crate::console::paste::PasteResult;
use crate::console::pull_requests::{PullRequestAnswer, pushed_branch};
use crate::console::reading::diff::DiffLayout;
use crate::console::reading::{LoadedData, activity, landing, overview};
use crate::console::ui_config::UiConfig;
use crate::console::view::layout::Panes;
use crate::console::{StartScreen, view};
use crate::describe::summary::{self, SummaryTone};
use crate::domain::change::Digest;
use crate::domain::change::conflict::{CONFLICT_REFUSAL, Conflict};
use crate::domain::gate::Gate;
use crate::domain::path::RelPath;
use crate::domain::review::DraftReview;
use crate::domain::run::{ChangePlace, Phase, Run, RunKey};
use crate::domain::task::{Task, TaskKey};
use crate::engine::{self, GroupedStats, HistoryEntry, LessonStatus, Target, TaskStatus};
use crate::error::Result;
use crate::policy::queue::admission::AdmissionState;
use crate::terminal::screen::ScreenFrame;
use card::{GateCard, WrappedRequest};
use modes::{ConsoleMode, PendingPaste};
use replay::ReplayState;
use tour::Tour;

#[derive(Default)]
pub struct ConsoleState {
    pub board: TaskBoard,
    pub ui_config: UiConfig,
    pub view: View,
    pub mode: ConsoleMode,
    /// The selected task. It is held by its key, so that a task moving in the list never changes the selection.
    pub selected: Option<TaskKey>,
    /// The selected run, or `None` for the task's latest run.
    pub picked_run: Option<RunKey>,
    pub tab: Tab,
    /// Whether the user has opened the selected task, as with Enter. Its pane then covers the list, and the arrow keys
    /// move within its tab. This is unrelated to `checkrein open`.
    pub is_task_open: bool,
    /// Whether the selected task's terminal fills the whole screen.
    pub is_full_screen: bool,
    /// The view that Esc returns to from an open task.
    pub came_from: View,
    /// How many lines the page is scrolled down. In the Terminal tab it counts back from the end instead.
    pub scroll: usize,
    /// The index of the selected activity row, hunk, finding, role or search match.
    pub cursor: usize,
    /// The place in the diff that a finding leads to. The Diff tab stays on it until the next key.
    pub place_to_show: Option<ChangePlace>,
    /// The first line of the task list that is on screen.
    pub list_top: usize,
    pub list_filter: String,
    /// The text that is searched for in the Terminal or Activity tab.
    pub search: String,
    /// Whether the Activity tab shows the agent's start-up commands.
    pub is_unfolded: bool,
    /// Whether the Diff tab is side by side.
    pub is_split: bool,
    pub replay: ReplayState,
    /// The marks and comments that the user has changed, until the board shows that they are stored.
    pub unsaved_reviews: HashMap<RunKey, DraftReview>,
    pub forecasts: landing::Forecasts,
    pub pending_decision: Option<PendingDecision>,
    /// What is to be done as soon as the console is open again, after another program has had the terminal.
    pub deferred_effect: Option<Effect>,
    pub history: HistoryState,
    pub gate_card: Option<GateCard>,
    /// The request of the gate on screen, wrapped for its card.
    pub wrapped_request: WrappedRequest,
    /// The last key and when it was pressed, if it was a key that answers a gate.
    pub last_answer_key: Option<(KeyCode, Instant)>,
    /// A message in the footer, which the next key clears.
    pub notice: Option<(SummaryTone, String)>,
    pub cache: DataCache,
    /// Where the mouse button went down, and where the mouse has been dragged to.
    pub drag: Option<[Position; 2]>,
    pub drawn: view::DrawnFrame,
    pub area: Rect,
    pub now: Timestamp,
    /// The time of the last frame by the monotonic clock. `now` is the same moment by the wall clock.
    instant: Option<Instant>,
    /// How many times the once-a-second timer has fired.
    pub ticks: u64,
    pub tour: Option<Tour>,
    pub is_demo: bool,
    /// Whether the console was opened for one task's terminal. Leaving that terminal then quits the console.
    pub is_single_task: bool,
    /// Whether that terminal belongs to an agent that `checkrein open` has just started. Ctrl-] then shows the rest of
    /// the console instead of quitting, so that the user can apply the change.
    pub is_opened_agent: bool,
    /// The project in which the console was opened.
    pub project: PathBuf,
    /// Short names for long directories, such as `~` for the home directory.
    pub short_names: Vec<(&'static str, String)>,
    notifications: notifications::SeenNotifications,
    pub pull_requests: HashMap<TaskKey, PullRequestAnswer>,
    /// Whether the console will start sending the keys to the selected task as soon as its run is live.
    pub is_attaching: bool,
    /// The run that a takeover ends. The console waits for the one after it.
    pub replaced_run: Option<RunKey>,
    pub pending_paste: Option<PendingPaste>,
    /// The role that the Roles view selects once it has been read.
    pub role_to_select: Option<String>,
    /// Whether the last key completed the word "kill" in the kill switch's dialog.
    pub has_just_killed: bool,
}

/// An apply or a discard that the user has asked for, after which the selection moves on.
#[derive(Clone, Copy)]
pub struct PendingDecision {
    pub run: RunKey,
    /// The task that was next to need the user at that time.
    pub next: Option<TaskKey>,
}

/// The latest data of each kind that the reader threads have delivered.
#[derive(Default)]
pub struct DataCache {
    pub frames: HashMap<RunKey, ScreenFrame>,
    /// The rows of the Activity tab, with the run that they belong to.
    pub activity: (RunKey, Vec<activity::ActivityEntry>),
    pub diff_layout: Option<DiffLayout>,
    /// While a diff is being read, the number of files that are done and the total.
    pub progress: Option<(usize, usize)>,
    /// The last lines of each check's output.
    pub outputs: HashMap<Digest, Vec<String>>,
    pub claims_data: Option<overview::ClaimsData>,
    pub roles: Option<overview::RolesData>,
    pub comparison: Option<Box<[overview::ComparedRun; 2]>>,
    pub stats: Option<Box<GroupedStats>>,
    pub lessons: Vec<LessonStatus>,
    pub group: Option<Box<landing::GroupData>>,
    /// The features of a long task, with the run that they were read for.
    pub features: (RunKey, Vec<engine::FeatureStatus>),
    /// The ports that a run listens on.
    pub listening_ports: (RunKey, Vec<u16>),
}

/// The state of the History view.
#[derive(Default)]
pub struct HistoryState {
    pub search: String,
    /// The search that was last answered, and the runs that it found.
    pub results: Option<(String, Vec<HistoryEntry>)>,
    pub selected: Option<RunKey>,
    pub top: usize,
    /// The runs that are marked for comparison. Once there are two, they are compared.
    pub marked: Vec<RunKey>,
}

/// The console's top-level screens. The `Debug` names are shown as their titles.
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

/// The tabs of the selected task. The `Debug` names are shown as their titles.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Tab {
    #[default]
    Terminal,
    Activity,
    Diff,
    Checks,
    Task,
    /// Only a candidate of a group has this tab.
    Group,
    /// Only a task whose branch has been pushed has this tab.
    PR,
}

/// What another thread tells the event loop.
pub enum ConsoleMessage {
    Board(TaskBoard),
    Frame(RunKey, ScreenFrame),
    Data(LoadedData),
    PullRequest(TaskKey, Box<PullRequestAnswer>),
    /// The theme and the keys have been read again.
    UiConfig(Result<Box<UiConfig>>),
    /// The task from the form has been queued.
    Added(TaskKey),
    /// The agent that the user opened has been queued, or could not be.
    Opened(Result<TaskKey>),
    /// The user must review edits to the project's files before this task is added.
    AskTrust(Box<NewTask>),
    Paste(Result<PasteResult>),
    /// A sync of this run has stopped at a conflict.
    SyncConflict(Box<Target>),
    /// The result of a command, with a notice to show if there is one.
    Outcome(Result<Option<String>>),
}

pub type MessageSender = tokio::sync::mpsc::UnboundedSender<ConsoleMessage>;

/// The I/O that an update asks the event loop to do.
pub enum Effect {
    Command(Box<EngineCommand>),
    /// Sends input to a run's terminal.
    Type(RunKey, Vec<u8>),
    /// Freezes every run, or lets them continue if the value is false.
    Freeze(bool),
    KillAll,
    /// Puts the number of things that need the user in the window title, and rings the bell if `ring` is set.
    /// `desktop` is the text of a desktop notification.
    Attention {
        count: usize,
        ring: bool,
        desktop: Option<String>,
    },
    Copy(String),
    SetMouseCapture(bool),
    /// Closes the console while another program uses the terminal.
    RunExternal(Box<ExternalProgram>),
    Suspend,
    Quit,
}

/// A program that takes over the terminal until it exits.
pub enum ExternalProgram {
    Shell(Target),
    Edit(Target, RelPath),
    /// The user's editor, on the goal of the new-task form.
    EditGoal(String),
    /// The user's editor or merge tool, on this text of a conflicting file.
    EditConflict(Target, Box<Conflict>, Vec<u8>),
}

impl View {
    pub const ALL: [Self; 6] = [Self::Tasks, Self::Grid, Self::Claims, Self::Roles, Self::History, Self::Stats];
}

impl ConsoleState {
    pub fn new(start_screen: &StartScreen, ui_config: UiConfig, home: Option<String>) -> Self {
        let mut state = Self { ui_config, ..Self::default() };
        if let Some(home) = home {
            state.short_names.push(("~", home));
        }
        match start_screen {
            StartScreen::Tasks(project) => state.project = project.clone(),
            StartScreen::Demo { has_tour, directory } => {
                state.is_demo = true;
                state.tour = has_tour.then(Tour::default);
                state.short_names.push(("demo", directory.to_string_lossy().into_owned()));
            }
            StartScreen::Attach(target) | StartScreen::OpenedAgent(target) | StartScreen::Replay(target) => {
                state.project = target.task.project.clone();
                state.selected = Some(target.task.key);
                state.is_opened_agent = matches!(start_screen, StartScreen::OpenedAgent(_));
                state.is_task_open = true;
                state.is_full_screen = true;
                state.is_single_task = true;
                if matches!(start_screen, StartScreen::Replay(_)) {
                    state.picked_run = target.run.as_ref().map(|run| run.key);
                    state.replay.position = state.picked_run.map(|_| 0);
                    state.replay.is_playing = true;
                } else {
                    state.is_attaching = true;
                    state.replaced_run = target.run.as_ref().filter(|run| !run.is_live()).map(|run| run.key);
                    state.mode = ConsoleMode::Typing(Default::default());
                }
            }
        }
        state
    }

    /// Returns the selected task.
    pub fn selected_task(&self) -> Option<&TaskStatus> {
        self.board.tasks.iter().find(|status| Some(status.task.key) == self.selected)
    }

    /// Returns the selected task, if the current view shows it.
    pub fn shown_status(&self) -> Option<&TaskStatus> {
        self.selected_task()
            .filter(|status| self.view == View::Tasks || (self.view == View::Grid && is_working(status)))
    }

    /// Returns the selected run.
    pub fn run(&self) -> Option<&Run> {
        let runs = &self.selected_task()?.runs;
        runs.iter().find(|run| Some(run.key) == self.picked_run).or(runs.last())
    }

    /// Returns the selected task's oldest open gate. Only the Tasks view shows one.
    pub fn gate(&self) -> Option<&Gate> {
        if self.view == View::Tasks { self.selected_task()?.gates.first() } else { None }
    }

    /// Returns the tasks in the list. The selected task stays even if it no longer matches the filter, except while the
    /// filter is being typed.
    pub fn listed_tasks(&self) -> Vec<&TaskStatus> {
        let is_editing = matches!(self.mode, ConsoleMode::Filter(_));
        self.board
            .tasks
            .iter()
            .filter(|status| self.matches_filter(status) || (!is_editing && Some(status.task.key) == self.selected))
            .collect()
    }

    pub fn matches_filter(&self, status: &TaskStatus) -> bool {
        self.list_filter.split_whitespace().all(|word| status.mentions(word))
    }

    /// Returns the tasks that are running. They are sorted by key, so that a new gate does not reorder them.
    pub fn working_tasks(&self) -> Vec<&TaskStatus> {
        let mut tasks: Vec<_> = self.board.tasks.iter().filter(|status| is_working(status)).collect();
        tasks.sort_by_key(|status| status.task.key);
        tasks
    }

    /// Returns each task, run and cell on the page of the grid that has the selected task.
    pub fn grid_cells(&self) -> Vec<(&TaskStatus, &Run, Rect)> {
        let tasks = self.working_tasks();
        let cells = self.panes().grid_areas(tasks.len());
        let selected_index = tasks.iter().position(|status| Some(status.task.key) == self.selected).unwrap_or(0);
        let page = tasks.into_iter().skip(selected_index / cells.len().max(1) * cells.len());
        page.zip(cells).filter_map(|(status, cell)| Some((status, status.runs.last()?, cell))).collect()
    }

    pub fn panes(&self) -> Panes {
        Panes::of(self)
    }

    pub fn key_context(&self) -> KeyContext {
        match (self.view, self.tab) {
            (View::Tasks, Tab::Diff) => KeyContext::Diff,
            (View::Tasks, Tab::Checks) => KeyContext::Checks,
            (View::Tasks, Tab::Group) => KeyContext::Group,
            (View::Tasks, Tab::Terminal) => KeyContext::Terminal,
            (View::History, _) => KeyContext::History,
            _ => KeyContext::Anywhere,
        }
    }

    /// Returns the text that `/` edits on the current screen, if there is any.
    pub fn filter(&self) -> Option<&String> {
        match (self.view, self.tab) {
            (View::History, _) if self.history.marked.len() < 2 => Some(&self.history.search),
            (View::Tasks, _) if !self.is_task_open => Some(&self.list_filter),
            (View::Tasks, Tab::Terminal | Tab::Activity) => Some(&self.search),
            _ => None,
        }
    }

    /// Returns the warning for the line below the header, if there is one.
    pub fn banner(&self) -> Option<String> {
        let until = format!(
            "Nothing starts until you press {}.",
            self.ui_config.keymap.how_to_trigger(ConsoleAction::ResumeAll)
        );
        let has_unfiltered_run = || {
            let mut runs = self.board.tasks.iter().flat_map(|status| &status.runs);
            runs.any(|run| run.observed.is_unfiltered && run.is_live())
        };
        match self.board.capacity?.admission {
            AdmissionState::Stopped => Some(format!("STOPPED by the kill switch. {until}")),
            AdmissionState::Paused => Some(format!("PAUSED  {until}")),
            _ if has_unfiltered_run() => {
                Some("NO FILTER  Commands are not held or denied on this host. The sandbox holds.".into())
            }
            _ => self.board.shut_down.then(|| format!("The scheduler is shut down. {until}")),
        }
    }

    /// Returns the latest screen of the selected run's terminal.
    pub fn frame(&self) -> Option<&ScreenFrame> {
        self.cache.frames.get(&self.run()?.key)
    }

    /// Returns whether the terminal is drawn from the recording instead of from the runner.
    pub fn shows_recording(&self) -> bool {
        self.view == View::Tasks
            && self.run().is_some_and(|run| {
                self.replay.position.is_some() || !matches!(run.phase(), Phase::Admitted | Phase::Working)
            })
    }

    /// Returns the selected run's diff, once it has been read.
    pub fn diff_layout(&self) -> Option<&DiffLayout> {
        self.cache.diff_layout.as_ref().filter(|diff_layout| self.run().is_some_and(|run| run.key == diff_layout.run))
    }

    /// Returns the tabs of the selected task.
    pub fn tabs(&self) -> Vec<Tab> {
        let mut tabs = vec![Tab::Terminal, Tab::Activity, Tab::Diff, Tab::Checks, Tab::Task];
        tabs.extend(self.selected_task().and_then(|status| status.rank).map(|_| Tab::Group));
        tabs.extend(self.selected_task().and_then(pushed_branch).map(|_| Tab::PR));
        tabs
    }

    /// Returns whether the selected run's change is known to conflict with the project.
    pub fn has_conflicts(&self) -> bool {
        let Some(run) = self.run() else { return false };
        match self.forecasts.by_run.get(&run.key) {
            Some(forecast) if !forecast.conflicts.is_empty() => true,
            // A live run has no forecast, and a forecast runs no merge driver.
            _ => run.apply_refusal().is_some_and(|reason| reason.starts_with(CONFLICT_REFUSAL)),
        }
    }

    /// Returns a warning if the user is no longer on the branch that `run` began on.
    pub fn branch_switch(&self, task: &Task, run: &Run) -> Option<String> {
        summary::branch_switch(run, self.forecasts.branches.get(&task.project)?.as_deref())
    }

    /// Returns the selected run's activity, once it has been read.
    pub fn activity(&self) -> Option<&[activity::ActivityEntry]> {
        let (run, entries) = &self.cache.activity;
        if self.run()?.key == *run { Some(entries) } else { None }
    }

    /// Returns the runs that the History view lists.
    pub fn history_runs(&self) -> &[HistoryEntry] {
        self.history.results.as_ref().map_or(&[], |(_, runs)| runs)
    }

    pub fn history_index(&self) -> usize {
        self.history_runs()
            .iter()
            .position(|history_run| Some(history_run.run.key) == self.history.selected)
            .unwrap_or(0)
    }

    /// Returns the run that is selected in the History view.
    pub fn history_run(&self) -> Option<&HistoryEntry> {
        self.history_runs().get(self.history_index())
    }

    /// Returns the time of the last frame, by the monotonic clock.
    pub fn instant(&self) -> Instant {
        self.instant.unwrap_or_else(Instant::now)
    }

    /// Returns whether anything on screen changes with the time, and so needs the timer.
    pub fn needs_timer(&self) -> bool {
        self.board.tasks.iter().any(|status| status.runs.iter().any(|run| run.phase() != Phase::Finished))
    }

    /// Returns the project of the selected task, or else the project in which the console was opened.
    pub fn current_project(&self) -> PathBuf {
        self.selected_task().map_or(&self.project, |status| &status.task.project).clone()
    }

    /// Returns the project for a new task. That is the one in which the console was opened, except in the demo or if
    /// there is none.
    pub fn project_for_new_task(&self) -> PathBuf {
        if self.is_demo || self.project.as_os_str().is_empty() { self.current_project() } else { self.project.clone() }
    }

    /// Returns `path` with `~` for the user's home, or `demo` for the demo's temporary directory.
    pub fn short_path(&self, path: &str) -> String {
        let shortened = |(name, directory): &(&str, String)| {
            Some(format!("{name}/{}", path.strip_prefix(directory.as_str())?.strip_prefix('/')?))
        };
        self.short_names.iter().rev().find_map(shortened).unwrap_or_else(|| path.to_owned())
    }

    /// Reverses [`Self::short_path`].
    pub fn full_path(&self, path: &str) -> PathBuf {
        let expanded = |(name, directory): &(&str, String)| {
            Some([directory, path.strip_prefix(name)?.strip_prefix('/')?].iter().collect())
        };
        self.short_names.iter().find_map(expanded).unwrap_or_else(|| path.into())
    }

    /// Selects a task and one of its runs. `None` selects its latest run.
    pub fn select(&mut self, task: TaskKey, run: Option<RunKey>) {
        if self.selected != Some(task) || self.picked_run != run {
            self.selected = Some(task);
            self.picked_run = run;
            self.replay = ReplayState::default();
            self.show_tab(self.tab);
        }
    }

    /// Shows a tab from its start.
    pub fn show_tab(&mut self, tab: Tab) {
        self.tab = tab;
        self.scroll = 0;
        self.cursor = 0;
        self.search.clear();
        self.is_full_screen &= tab == Tab::Terminal;
    }

    /// Returns the next task after the selected one that needs the user, and wraps around at the end.
    pub fn next_task_needing_user(&self) -> Option<&TaskStatus> {
        let waiting = || self.board.tasks.iter().filter(|status| TaskGroup::of(status) == TaskGroup::NeedsYou);
        // A gate comes first, because it blocks a run and a review does not.
        if self.gate().is_none()
            && let Some(gated) = waiting().find(|status| !status.gates.is_empty())
        {
            return Some(gated);
        }
        let is_selected = |status: &TaskStatus| self.view == View::Tasks && Some(status.task.key) == self.selected;
        let after_selected = waiting().skip_while(|status| !is_selected(status)).nth(1);
        after_selected.or_else(|| waiting().next())
    }

    /// Updates everything that depends on the screen's size and the time. This is called just before each frame is
    /// drawn.
    pub fn prepare_frame(&mut self, area: Rect, instant: Instant, now: Timestamp) {
        self.area = area;
        self.instant = Some(instant);
        self.now = now;
        if !self.tabs().contains(&self.tab) {
            self.show_tab(Tab::Diff);
        }
        if let Some(roles) = self.cache.roles.as_ref().filter(|roles| roles.project == self.current_project())
            && let Some(wanted) = self.role_to_select.take()
        {
            self.cursor = roles.all.iter().position(|(name, _)| *name == wanted).unwrap_or(0);
        }
        let width = self.panes().text_width();
        if let Some(gate) = self.gate()
            && (self.wrapped_request.gate != gate.id || self.wrapped_request.width != width)
        {
            self.wrapped_request = WrappedRequest { gate: gate.id, width, lines: card::lines(&gate.request, width) };
        }
        let on_screen = match self.gate() {
            Some(gate) if matches!(self.mode, ConsoleMode::Browsing) && view::has_room_for_card(self) => Some(gate.id),
            _ => None,
        };
        self.gate_card.take_if(|card| Some(card.gate) != on_screen);
        if let Some(gate) = on_screen {
            let limit = view::hidden_card_lines(self);
            self.gate_card.get_or_insert_with(|| GateCard::new(gate, instant)).clamp_scroll(limit);
        }
        view::clamp_scroll(self);
        self.tour = self.tour.map(|tour| tour.advance(self));
    }
}

/// Returns whether the task's latest run is starting, working or being checked.
fn is_working(status: &TaskStatus) -> bool {
    status.runs.last().is_some_and(Run::is_live)
}
