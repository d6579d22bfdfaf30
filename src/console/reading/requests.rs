//! Works out which data the screen needs, and updates the state when data or another message arrives.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use ratatui::layout::{Margin, Rect};

use super::diff::FileDiff;
use super::{DataRequest, LoadedData, RefreshKey};
use crate::console::board::TaskBoard;
use crate::console::commands::EngineCommand;
use crate::console::state::conflicts::ConflictDialog;
use crate::console::state::modes::{ConsoleMode, Picker, PickerItem, PickerTarget, TrustDialog};
use crate::console::state::{ConsoleMessage, ConsoleState, Effect, Tab, View};
use crate::console::view;
use crate::describe::summary::{self, SummaryTone};
use crate::domain::run::{Phase, Run, RunKey};
use crate::engine::{self, TaskStatus};
use crate::terminal::screen::{ScreenFrame, TerminalSize, Viewport};

impl ConsoleState {
    /// Returns the requests for all the data that the screen needs now.
    pub fn data_requests(&self) -> Vec<DataRequest> {
        let mut requests = self.view_requests();
        match &self.mode {
            ConsoleMode::Form(form) => requests.push(DataRequest::FormOptions(form.project.clone())),
            ConsoleMode::Pick(Picker { agents_of: Some(project), .. }) => {
                requests.push(DataRequest::FormOptions(project.clone()))
            }
            ConsoleMode::Conflicts(dialog) if dialog.files.is_none() => requests
                .extend(dialog.target.run.as_ref().map(|run| DataRequest::Conflicts(run.key, dialog.part.clone()))),
            _ => {}
        }
        if let Some(run) = self.run().filter(|_| self.shown_status().is_some() && !self.is_full_screen) {
            if run.phase() == Phase::Working {
                requests.push(DataRequest::ListeningPorts(run.key, (0, self.ticks / 2)));
            }
            // The Checks tab asks for all outputs itself.
            let failed = summary::failed_output(run).filter(|_| self.view == View::Tasks && self.tab != Tab::Checks);
            requests.extend(failed.map(|output| DataRequest::Outputs(vec![output])));
        }
        requests.push(self.forecast_request());
        requests
    }

    /// Asks about the tasks that can be applied. The request changes with every operation, which may change the project.
    fn forecast_request(&self) -> DataRequest {
        let can_be_applied = |status: &&TaskStatus| {
            engine::run_in_review(status).is_some() || (status.task.spec.interactive && status.task.state.is_active())
        };
        let mut tasks: Vec<_> = self.board.tasks.iter().filter(can_be_applied).map(|status| status.task.key).collect();
        tasks.sort();
        let operations = self.board.tasks.iter().flat_map(|status| &status.runs).filter_map(Run::last_operation);
        let refresh_key = operations.fold((0, 0), |(newest, pending), operation| {
            (operation.id.0.max(newest), pending + u64::from(operation.is_pending()))
        });
        DataRequest::Forecasts(tasks, refresh_key)
    }

    /// Asks for the group of the selected task. The request changes whenever one of the candidates does.
    fn group_request(&self) -> Option<DataRequest> {
        let task = &self.selected_task()?.task;
        let group = self.board.tasks.iter().filter(|status| task.scheduling.candidates.contains(&status.task.key));
        let mut hasher = DefaultHasher::new();
        for status in group {
            let run = status.runs.last();
            (status.task.state.name(), run.map(summary::headline), run.map(|run| run.cross_tests().len()))
                .hash(&mut hasher);
        }
        Some(DataRequest::Group(task.key, self.cursor, (0, hasher.finish())))
    }

    fn view_requests(&self) -> Vec<DataRequest> {
        let runs = self.board.tasks.iter().flat_map(|status| &status.runs);
        // The views other than Tasks and Grid are read again whenever a run ends or its change is decided.
        let last_outcome =
            runs.flat_map(|run| [run.ended_at(), run.decided_at()]).flatten().max().map_or(0, |at| at.as_millisecond());
        match (self.view, &self.history.marked[..]) {
            (View::Tasks, _) if self.tab == Tab::Group => Vec::from_iter(self.group_request()),
            (View::Tasks, _) => self.run().map(|run| self.tab_requests(run)).unwrap_or_default(),
            (View::Grid, _) => self
                .grid_cells()
                .into_iter()
                .filter(|(_, run, _)| run.phase() != Phase::Checking)
                .filter_map(|(_, run, cell)| {
                    Some(DataRequest::Live(run.key, viewport_for(cell.inner(Margin::new(1, 1)), 0, "")?))
                })
                .collect(),
            (View::Claims, _) => vec![DataRequest::Claims((last_outcome + self.board.tasks.len() as i64, self.ticks))],
            (View::Roles, _) => vec![DataRequest::Roles(self.current_project(), (last_outcome, self.ticks / 2))],
            (View::History, &[a, b]) => vec![DataRequest::Comparison([a, b])],
            (View::History, _) => vec![DataRequest::History(self.history.search.clone(), (last_outcome, 0))],
            (View::Stats, _) => {
                let open_gates = self.board.tasks.iter().map(|status| status.gates.len() as u64).sum();
                vec![DataRequest::Stats((last_outcome, open_gates))]
            }
        }
    }

    /// Returns the requests for the current tab of the selected run.
    fn tab_requests(&self, run: &Run) -> Vec<DataRequest> {
        let Some(viewport) = viewport_for(self.panes().body, self.scroll, &self.search) else { return Vec::new() };
        // This number changes with the run's phase, with its stage, and with each operation on it.
        let run_version = run.phase() as i64
            + 10 * run.stage().map_or(0, |stage| stage as i64 + 1)
            + 100 * i64::from(run.completed_operations());
        let refresh_key = |is_changing: bool| -> RefreshKey { (run_version, if is_changing { self.ticks } else { 0 }) };
        match self.tab {
            Tab::Terminal if self.shows_recording() => {
                vec![DataRequest::Recording(run.key, viewport, self.replay.position)]
            }
            Tab::Terminal => vec![DataRequest::Live(run.key, viewport)],
            Tab::Activity => vec![DataRequest::Activity {
                run: run.key,
                refresh_key: refresh_key(run.phase() != Phase::Finished),
                is_unfolded: self.is_unfolded,
                filter: self.search.clone(),
            }],
            Tab::Diff => {
                let [_, page] = view::diff_panes(self);
                let mut requests = vec![DataRequest::Diff {
                    run: run.key,
                    refresh_key: refresh_key(run.phase() == Phase::Working),
                    width: page.width.into(),
                    is_split: self.is_split,
                }];
                if let Some(files) = self.files_to_highlight(page.height.into())
                    && !files.is_empty()
                {
                    requests.push(DataRequest::Colours(files));
                }
                requests
            }
            Tab::Checks => {
                let outputs = summary::finding_lines(run).iter().filter_map(|finding| finding.output).collect();
                let mut requests = vec![DataRequest::Outputs(outputs)];
                if let Some(round) = &run.round {
                    requests.push(DataRequest::Features(run.key, (run_version, round.awaits_approval.into())));
                }
                requests
            }
            Tab::Task | Tab::Group | Tab::PR => Vec::new(),
        }
    }

    /// Returns the files on a diff page of `height` rows that have no syntax highlighting yet.
    fn files_to_highlight(&self, height: usize) -> Option<Vec<Arc<FileDiff>>> {
        let diff_layout = self.diff_layout()?;
        let first = diff_layout.hunk_positions.get(diff_layout.position_at_row(self.scroll))?.file;
        let last = diff_layout.hunk_positions.get(diff_layout.position_at_row(self.scroll + height))?.file;
        Some(diff_layout.files[first..=last].iter().filter(|file| file.colours.get().is_none()).cloned().collect())
    }

    /// Updates the state with a message from another thread, and returns the effects to carry out.
    pub fn receive(&mut self, message: ConsoleMessage) -> Vec<Effect> {
        match message {
            ConsoleMessage::Board(board) => return self.receive_board(board),
            ConsoleMessage::Frame(run, frame) if !self.shows_recording() => self.receive_frame(run, frame),
            ConsoleMessage::Frame(..) => {}
            ConsoleMessage::PullRequest(task, answer) => drop(self.pull_requests.insert(task, *answer)),
            ConsoleMessage::Paste(result) => return Vec::from_iter(self.receive_paste(result)),
            // If the user has moved on, the run's card names the conflict.
            ConsoleMessage::SyncConflict(target) => {
                self.notice = None;
                if matches!(self.mode, ConsoleMode::Browsing) && self.selected == Some(target.task.key) {
                    self.mode = ConsoleMode::Conflicts(Box::new(ConflictDialog::for_sync(*target)));
                }
            }
            ConsoleMessage::Data(data) => self.receive_data(data),
            ConsoleMessage::UiConfig(Ok(ui_config)) => {
                self.ui_config = *ui_config;
                self.notice = None;
                return vec![Effect::SetMouseCapture(self.ui_config.captures_mouse)];
            }
            ConsoleMessage::Added(task) => {
                if matches!(self.mode, ConsoleMode::Form(_)) {
                    self.mode = ConsoleMode::Browsing;
                    self.view = View::Tasks;
                    self.select(task, None);
                    self.show_tab(Tab::Terminal);
                }
            }
            ConsoleMessage::Opened(Ok(task)) => {
                // The user may already have stopped waiting for the agent, with Ctrl-].
                if matches!(self.mode, ConsoleMode::Typing(_)) {
                    self.view = View::Tasks;
                    self.is_task_open = true;
                    self.came_from = View::Tasks;
                    self.is_attaching = true;
                    self.select(task, None);
                    self.show_tab(Tab::Terminal);
                    self.attach();
                }
            }
            ConsoleMessage::AskTrust(task) if matches!(self.mode, ConsoleMode::Form(_) | ConsoleMode::Typing(_)) => {
                let diff = task.library.project_files.diff();
                let came_from = std::mem::take(&mut self.mode);
                self.mode = ConsoleMode::Trust(Box::new(TrustDialog { task, diff, top: 0, came_from }));
            }
            // The user has moved on to something else, which a dialog must not interrupt. The task is added with the
            // files as they were last trusted.
            ConsoleMessage::AskTrust(task) => {
                return vec![Effect::Command(Box::new(EngineCommand::AddAfterTrustDialog {
                    task,
                    trusts_edits: false,
                }))];
            }
            ConsoleMessage::Opened(Err(error)) => {
                self.mode = ConsoleMode::Browsing;
                self.notice = Some((SummaryTone::Bad, error.one_line()));
            }
            ConsoleMessage::Outcome(Ok(None)) => {}
            ConsoleMessage::Outcome(Ok(Some(notice))) => self.notice = Some((SummaryTone::Good, notice)),
            ConsoleMessage::Outcome(Err(error)) | ConsoleMessage::UiConfig(Err(error)) => match &mut self.mode {
                ConsoleMode::Form(form) if form.is_sent => {
                    form.is_sent = false;
                    form.error = Some(error.one_line());
                }
                _ => self.notice = Some((SummaryTone::Bad, error.one_line())),
            },
        }
        Vec::new()
    }

    fn receive_data(&mut self, data: LoadedData) {
        match data {
            LoadedData::Recording(run, frame, timing)
                if self.shows_recording() && self.run().is_some_and(|shown| shown.key == run) =>
            {
                self.replay.timing = Some(timing);
                self.receive_frame(run, frame);
            }
            LoadedData::Activity(run, entries) => {
                let is_at_end = (self.view, self.tab) == (View::Tasks, Tab::Activity)
                    && self.activity().is_some_and(|earlier| {
                        self.cursor > 0 && self.cursor + 1 == earlier.len() && self.search.is_empty()
                    });
                // A cursor on the last row of a live run follows the new rows.
                if is_at_end && self.run().is_some_and(Run::is_live) {
                    self.cursor = entries.len();
                }
                self.cache.activity = (run, entries);
            }
            LoadedData::Progress(done, total) => self.cache.progress = Some((done, total)),
            LoadedData::Diff(diff_layout) => {
                // A new width or layout moves every row, so the page scrolls back to the selected hunk.
                let has_moved = self.tab == Tab::Diff
                    && self.diff_layout().is_some_and(|earlier| {
                        earlier.rows.len() != diff_layout.rows.len() && earlier.files == diff_layout.files
                    });
                if has_moved
                    && self.view == View::Tasks
                    && let Some(position) = diff_layout.hunk_positions.get(self.cursor)
                {
                    self.scroll = position.rows.start;
                }
                self.cache.diff_layout = Some(diff_layout);
                self.cache.progress = None;
                self.show_pending_place();
            }
            LoadedData::Outputs(outputs) => self.cache.outputs = outputs,
            LoadedData::ListeningPorts(run, ports) => self.cache.listening_ports = (run, ports),
            LoadedData::Claims(claims_data) => self.cache.claims_data = Some(*claims_data),
            LoadedData::Roles(roles) => self.cache.roles = Some(roles),
            LoadedData::History(search, runs) => {
                self.history.selected = self.history.selected.or(runs.first().map(|history_run| history_run.run.key));
                self.history.results = Some((search, runs));
            }
            LoadedData::Comparison(sides) => self.cache.comparison = Some(sides),
            LoadedData::Stats(summary, lessons) => {
                self.cache.stats = Some(summary);
                self.cache.lessons = lessons;
            }
            LoadedData::Features(run, features) => self.cache.features = (run, features),
            LoadedData::FormOptions(form_options) => match &mut self.mode {
                ConsoleMode::Form(form) => form.set_options(form_options),
                ConsoleMode::Pick(picker) if picker.agents_of.is_some() => {
                    let item = |name: String| PickerItem {
                        label: name.clone(),
                        detail: String::new(),
                        target: PickerTarget::Agent(name),
                    };
                    picker.items = form_options.agents.into_iter().map(item).collect();
                }
                _ => {}
            },
            LoadedData::Forecasts(forecasts) => self.receive_forecasts(forecasts),
            LoadedData::Conflicts(run, files) => self.receive_conflicts(run, files),
            LoadedData::Group(group) => self.cache.group = Some(group),
            LoadedData::Recording(..) | LoadedData::Nothing => {}
        }
    }

    fn receive_frame(&mut self, run: RunKey, frame: ScreenFrame) {
        let is_shown =
            (self.view, self.tab) == (View::Tasks, Tab::Terminal) && self.run().is_some_and(|shown| shown.key == run);
        let has_new_matches = is_shown
            && matches!(self.mode, ConsoleMode::Filter(_))
            && self.frame().is_some_and(|earlier| earlier.matches.len() != frame.matches.len());
        // New output must not move what is being read in the scrollback.
        if is_shown && self.scroll > 0 && !self.shows_recording() {
            self.scroll +=
                self.frame().map_or(0, |earlier| frame.lines_scrolled_off.saturating_sub(earlier.lines_scrolled_off));
        }
        self.cache.frames.insert(run, frame);
        if has_new_matches {
            self.show_match(self.cursor);
        }
    }

    /// Scrolls the terminal to the search match with this index. Index 0 is the match nearest to the end of the output.
    pub fn show_match(&mut self, index: usize) {
        let Some(frame) = self.frame() else { return };
        let index = index.min(frame.matches.len().saturating_sub(1));
        let Some(lines_back) = frame.matches.get(index) else { return };
        self.scroll = lines_back.saturating_sub(frame.rows.len() / 2);
        self.cursor = index;
    }

    /// Starts sending the keys to the selected run, if the user is waiting for that and the run is now live.
    fn attach(&mut self) {
        if self.is_attaching
            && let Some(run) = self.run()
            && run.is_live()
            && Some(run.key) != self.replaced_run
        {
            self.mode = ConsoleMode::Typing(run.key);
            self.is_attaching = false;
        }
    }

    /// Replaces the board. The effects ring the bell for anything new that needs the user, and quit if the one task
    /// that the console was opened for has ended.
    fn receive_board(&mut self, board: TaskBoard) -> Vec<Effect> {
        let mut effects = Vec::from_iter(self.call_attention(&board));
        let shown = self.run().map(|run| run.key);
        self.board = board;
        self.selected = self.selected.or(self.board.tasks.first().map(|status| status.task.key));
        let runs = || self.board.tasks.iter().flat_map(|status| &status.runs);
        self.unsaved_reviews.retain(|key, review| runs().any(|run| run.key == *key && run.draft_review() != review));
        self.move_on_after_decision();
        self.attach();
        if shown.is_some() && shown != self.run().map(|run| run.key) {
            self.replay = Default::default();
        }
        let has_ended = |run: &Run| run.ending().is_some() && Some(run.key) != self.replaced_run;
        let has_agent_quit = |status: &TaskStatus| self.is_opened_agent && status.runs.last().is_some_and(has_ended);
        let is_over = self.is_single_task
            && matches!(self.mode, ConsoleMode::Typing(_))
            && self.selected_task().is_some_and(|status| !status.task.state.is_active() || has_agent_quit(status));
        if is_over {
            effects.push(Effect::Quit);
        }
        effects
    }
}

/// Returns the viewport for a terminal that is drawn in `area`, or `None` if there is no room for one.
fn viewport_for(area: Rect, scroll: usize, search: &str) -> Option<Viewport> {
    (!area.is_empty()).then(|| Viewport {
        size: TerminalSize { columns: area.width, rows: area.height },
        scroll,
        search: search.into(),
    })
}
