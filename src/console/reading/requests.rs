//! What the screen needs read, and taking in what arrives.

use ratatui::layout::{Margin, Rect};

use super::{Read, Stamp, Wanted};
use crate::console::board::Board;
use crate::console::commands::Order;
use crate::console::modes::{Item, Mode, Pick, TrustQuestion};
use crate::console::state::{Effect, Message, State, Tab, View};
use crate::console::view;
use crate::describe::summary::{self, Tone};
use crate::domain::run::{Phase, Run, RunKey};
use crate::domain::task::TaskKey;
use crate::engine::Status;
use crate::terminal::screen::{ScreenFrame, TerminalSize, Viewport};

impl State {
    pub fn wanted(&self) -> Vec<Wanted> {
        let runs = self.board.tasks.iter().flat_map(|status| &status.runs);
        let settled =
            runs.flat_map(|run| [run.ended_at(), run.decided_at()]).flatten().max().map_or(0, |at| at.as_millisecond());
        let of_view = match (self.view, &self.history.marked[..]) {
            (View::Tasks, _) => self.run().map(|run| self.wanted_of(run)).unwrap_or_default(),
            (View::Grid, _) => self
                .cells()
                .into_iter()
                .filter_map(|(_, run, cell)| {
                    Some(Wanted::Live(run.key, viewing(cell.inner(Margin::new(1, 1)), 0, "")?))
                })
                .collect(),
            (View::Claims, _) => vec![Wanted::Claims((settled + self.board.tasks.len() as i64, self.ticks))],
            (View::Roles, _) => vec![Wanted::Roles(self.current_project(), (settled, self.ticks / 2))],
            (View::History, &[a, b]) => vec![Wanted::Comparison([a, b])],
            (View::History, _) => vec![Wanted::History(self.history.search.clone(), (settled, 0))],
            (View::Stats, _) => {
                vec![Wanted::Stats((settled, self.board.tasks.iter().map(|status| status.gates.len() as u64).sum()))]
            }
        };
        let offer = match &self.mode {
            Mode::Form(form) => Some(Wanted::Offer(form.project.clone())),
            Mode::Pick(picker) => picker.agents_of.clone().map(Wanted::Offer),
            _ => None,
        };
        of_view.into_iter().chain(offer).collect()
    }

    fn wanted_of(&self, run: &Run) -> Vec<Wanted> {
        let panes = self.panes();
        let Some(viewing) = viewing(panes.body, self.scroll, &self.sought) else { return Vec::new() };
        let stamp = |is_moving: bool| -> Stamp {
            (
                run.phase() as i64
                    + 10 * run.stage().map_or(0, |stage| stage as i64 + 1)
                    + 100 * i64::from(run.completed_operations()),
                if is_moving { self.ticks } else { 0 },
            )
        };
        match self.tab {
            Tab::Terminal if self.shows_tape() => vec![Wanted::Tape(run.key, viewing, self.replay.at)],
            Tab::Terminal => vec![Wanted::Live(run.key, viewing)],
            Tab::Activity => vec![Wanted::Activity {
                run: run.key,
                stamp: stamp(run.phase() != Phase::Finished),
                is_unfolded: self.is_unfolded,
                filter: self.sought.clone(),
            }],
            Tab::Diff => {
                let [_, page] = view::diff_panes(self);
                let diff = Wanted::Diff {
                    run: run.key,
                    stamp: stamp(run.phase() == Phase::Working),
                    width: page.width.into(),
                    is_split: self.is_split,
                };
                let in_sight = self.sheet().and_then(|sheet| {
                    let [first, last] = [self.scroll, self.scroll + usize::from(page.height)]
                        .map(|row| sheet.stops.get(sheet.stop_at(row)));
                    Some(
                        sheet.files[first?.file..=last?.file]
                            .iter()
                            .filter(|file| file.colours.get().is_none())
                            .cloned()
                            .collect::<Vec<_>>(),
                    )
                });
                [diff].into_iter().chain(in_sight.filter(|files| !files.is_empty()).map(Wanted::Colours)).collect()
            }
            Tab::Checks => {
                let outputs =
                    Wanted::Outputs(summary::found(run).iter().filter_map(|finding| finding.output).collect());
                [outputs]
                    .into_iter()
                    .chain(
                        run.round
                            .iter()
                            .map(|round| Wanted::Features(run.key, (stamp(false).0, round.awaits_yes.into()))),
                    )
                    .collect()
            }
            Tab::Contract => Vec::new(),
        }
    }

    pub fn receive(&mut self, message: Message) -> Vec<Effect> {
        match message {
            Message::Board(board) => return self.take_board(board),
            Message::Frame(run, frame) if !self.shows_tape() => self.take_frame(run, frame),
            Message::Frame(..) => {}
            Message::Read(read) => self.take_reading(read),
            Message::Look(Ok(look)) => {
                (self.look, self.notice) = (*look, None);
                return vec![Effect::TakeMouse(self.look.takes_mouse)];
            }
            Message::Added(task) => {
                if matches!(self.mode, Mode::Form(_)) {
                    (self.mode, self.view) = (Mode::Browsing, View::Tasks);
                    self.select(task, None);
                    self.show_tab(Tab::Terminal);
                }
            }
            Message::Opened(Ok(task)) => {
                // The developer may have left it already, by Ctrl-].
                if matches!(self.mode, Mode::Typing(_)) {
                    (self.view, self.is_open, self.came_from, self.is_attaching) =
                        (View::Tasks, true, View::Tasks, true);
                    self.select(task, None);
                    self.show_tab(Tab::Terminal);
                    self.attach();
                }
            }
            Message::AskTrust(task) if matches!(self.mode, Mode::Form(_) | Mode::Typing(_)) => {
                let (diff, came_from) = (task.library.project_files.diff(), std::mem::take(&mut self.mode));
                self.mode = Mode::Trust(Box::new(TrustQuestion { task, diff, top: 0, came_from }));
            }
            // The developer has moved on to something else, which a dialog must not interrupt.
            Message::AskTrust(task) => {
                return vec![Effect::Order(Box::new(Order::Start { task, trusts_edits: false }))];
            }
            Message::Opened(Err(error)) => {
                (self.mode, self.notice) = (Mode::Browsing, Some((Tone::Bad, error.one_line())))
            }
            Message::Outcome(Ok(None)) => {}
            Message::Outcome(Ok(news)) => self.notice = news.map(|news| (Tone::Good, news)),
            Message::Outcome(Err(error)) | Message::Look(Err(error)) => match &mut self.mode {
                Mode::Form(form) if form.is_sent => (form.is_sent, form.error) = (false, Some(error.one_line())),
                _ => self.notice = Some((Tone::Bad, error.one_line())),
            },
        }
        Vec::new()
    }

    fn take_reading(&mut self, read: Read) {
        match read {
            Read::Tape(run, frame, extent) if self.shows_tape() && self.run().is_some_and(|shown| shown.key == run) => {
                self.replay.extent = Some(extent);
                self.take_frame(run, frame);
            }
            Read::Activity(run, entries) => {
                let is_at_end = (self.view, self.tab) == (View::Tasks, Tab::Activity)
                    && self.activity().is_some_and(|earlier| {
                        self.cursor > 0 && self.cursor + 1 == earlier.len() && self.sought.is_empty()
                    });
                self.cursor =
                    if is_at_end && self.run().is_some_and(Run::is_live) { entries.len() } else { self.cursor };
                self.known.activity = (run, entries);
            }
            Read::Progress(done, all) => self.known.progress = Some((done, all)),
            Read::Diff(sheet) => {
                // Another width or layout moves every row.
                let has_moved = self.tab == Tab::Diff
                    && self
                        .sheet()
                        .is_some_and(|earlier| earlier.rows.len() != sheet.rows.len() && earlier.files == sheet.files);
                self.scroll = sheet
                    .stops
                    .get(self.cursor)
                    .filter(|_| has_moved && self.view == View::Tasks)
                    .map_or(self.scroll, |stop| stop.rows.start);
                (self.known.sheet, self.known.progress) = (Some(sheet), None);
            }
            Read::Outputs(outputs) => self.known.outputs = outputs,
            Read::Claims(holdings) => self.known.holdings = Some(*holdings),
            Read::Roles(roles) => self.known.roles = Some(roles),
            Read::History(search, found) => {
                self.history.selected = self.history.selected.or(found.first().map(|past| past.run.key));
                self.history.found = Some((search, found));
            }
            Read::Comparison(sides) => self.known.comparison = Some(sides),
            Read::Stats(summary, lessons) => (self.known.stats, self.known.lessons) = (Some(summary), lessons),
            Read::Features(run, features) => self.known.features = (run, features),
            Read::Offer(offer) => match &mut self.mode {
                Mode::Form(form) => form.take_offer(offer),
                Mode::Pick(picker) if picker.agents_of.is_some() => {
                    let item =
                        |name: String| Item { label: name.clone(), aside: String::new(), pick: Pick::Agent(name) };
                    picker.items = offer.agents.into_iter().map(item).collect();
                }
                _ => {}
            },
            Read::Tape(..) | Read::Nothing => {}
        }
    }

    fn take_frame(&mut self, run: RunKey, frame: ScreenFrame) {
        let is_shown =
            (self.view, self.tab) == (View::Tasks, Tab::Terminal) && self.run().is_some_and(|shown| shown.key == run);
        let is_newly_found = is_shown
            && matches!(self.mode, Mode::Filter(_))
            && self.frame().is_some_and(|earlier| earlier.matches.len() != frame.matches.len());
        // New output must not move what is being read in the scrollback.
        if is_shown && self.scroll > 0 && !self.shows_tape() {
            self.scroll +=
                self.frame().map_or(0, |earlier| frame.lines_scrolled_off.saturating_sub(earlier.lines_scrolled_off));
        }
        self.known.frames.insert(run, frame);
        if is_newly_found {
            self.show_match(self.cursor);
        }
    }

    /// Scrolls to the `place`th line that holds what is sought, counted from the end.
    pub fn show_match(&mut self, place: usize) {
        let found = self.frame().map(|frame| (place.min(frame.matches.len().saturating_sub(1)), frame));
        if let Some((place, scroll)) = found
            .and_then(|(place, frame)| Some((place, frame.matches.get(place)?.saturating_sub(frame.rows.len() / 2))))
        {
            (self.cursor, self.scroll) = (place, scroll);
        }
    }

    fn attach(&mut self) {
        if let Some(run) = self.run().filter(|run| self.is_attaching && run.is_live()) {
            (self.mode, self.is_attaching) = (Mode::Typing(run.key), false);
        }
    }

    fn take_board(&mut self, board: Board) -> Vec<Effect> {
        let newest = board.tasks.iter().flat_map(|status| &status.gates).map(|gate| gate.id).max().unwrap_or_default();
        let was_waiting = |task: TaskKey| self.board.tasks.iter().any(|it| it.task.key == task && it.needs_developer);
        let is_at_hand =
            |status: &Status| matches!(self.mode, Mode::Typing(_)) && Some(status.task.key) == self.selected;
        let waits = board.tasks.iter().any(|it| it.needs_developer && !was_waiting(it.task.key) && !is_at_hand(it));
        let is_alarmed =
            board.alarms.iter().any(|alarm| !self.board.alarms.iter().any(|known| known.identity == alarm.identity));
        let (ring, needs) = (newest > self.newest_gate || waits || is_alarmed, board.needs());
        let is_news = ring || needs != self.board.needs() || self.board.capacity.is_none();
        let shown = self.run().map(|run| run.key);
        (self.board, self.newest_gate) = (board, self.newest_gate.max(newest));
        self.selected = self.selected.or(self.board.tasks.first().map(|status| status.task.key));
        self.attach();
        if shown.is_some() && shown != self.run().map(|run| run.key) {
            self.replay = Default::default();
        }
        let has_left =
            |status: &Status| self.is_session && status.runs.last().is_some_and(|run| run.ending().is_some());
        let is_over = self.is_single
            && matches!(self.mode, Mode::Typing(_))
            && self.status().is_some_and(|status| !status.task.state.is_active() || has_left(status));
        is_news
            .then_some(Effect::Attention { needs, ring })
            .into_iter()
            .chain(is_over.then_some(Effect::Quit))
            .collect()
    }
}

fn viewing(area: Rect, scroll: usize, sought: &str) -> Option<Viewport> {
    (!area.is_empty()).then(|| Viewport {
        size: TerminalSize { columns: area.width, rows: area.height },
        scroll,
        search: sought.into(),
    })
}
