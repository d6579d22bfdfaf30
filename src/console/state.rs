//! All that the console knows and shows.

use std::collections::HashMap;
use std::time::Instant;

use crossterm::event::KeyCode;
use ratatui::layout::Rect;
use tui_input::Input;

use super::board::{Board, Group};
use super::card::Card;
use super::details::{DiffLine, Wanted};
use super::layout::Panes;
use super::orders::Order;
use super::view;
use crate::domain::account::{self, Tone};
use crate::domain::action::Act;
use crate::domain::change::Digest;
use crate::domain::gate::{Gate, GateId};
use crate::domain::run::{Phase, Run, RunKey};
use crate::domain::task::TaskKey;
use crate::error::Result;
use crate::ipc::screen::{Frame, Size};
use crate::ops::status::Status;
use crate::ops::target::Target;

#[derive(Default)]
pub struct State {
    pub board: Board,
    /// By identity, so that nothing that happens to a task moves the selection to another.
    pub selected: Option<TaskKey>,
    pub tab: Tab,
    /// The task has the whole screen, and the arrows scroll it.
    pub is_open: bool,
    /// Lines down from the top, or in the terminal back from the end.
    pub scroll: usize,
    pub mode: Mode,
    pub card: Option<Card>,
    /// When a key that answers was last pressed, unless another key has been since.
    pub last_answer_key: Option<(KeyCode, Instant)>,
    pub notice: Option<(Tone, String)>,
    pub frame: Option<(RunKey, Frame)>,
    pub diff: Option<(RunKey, Vec<DiffLine>)>,
    pub outputs: HashMap<Digest, Vec<String>>,
    pub area: Rect,
    pub is_demo: bool,
    home: Option<String>,
    newest_gate: GateId,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    #[default]
    Terminal,
    Diff,
    Checks,
}

/// Who gets the keys.
#[derive(Default)]
pub enum Mode {
    #[default]
    Browsing,
    /// Lasts until Ctrl-], even if the run ends: what is being typed must never land on a card.
    Typing(RunKey),
    Confirm(Box<Question>),
    Reason {
        gate: GateId,
        subject: String,
        text: Input,
        always: bool,
    },
    Reply {
        gate: GateId,
        question: String,
        text: Input,
    },
    Retry {
        target: Box<Target>,
        text: Input,
        is_fresh: bool,
    },
    Resolve(Box<Act>),
    KillSwitch(Input),
    Help,
}

pub struct Question {
    pub title: &'static str,
    pub text: String,
    pub key: char,
    pub verb: &'static str,
    pub order: Order,
}

pub enum Message {
    Board(Board),
    Frame(RunKey, Frame),
    Diff(RunKey, Vec<DiffLine>),
    Outputs(HashMap<Digest, Vec<String>>),
    Outcome(Result<Option<String>>),
}

pub type Post = tokio::sync::mpsc::UnboundedSender<Message>;

pub enum Effect {
    Order(Box<Order>),
    Type(Vec<u8>),
    Freeze(bool),
    KillAll,
    Attention { needs: usize, ring: bool },
    Suspend,
    Quit,
}

impl Tab {
    pub const ALL: [Self; 3] = [Self::Terminal, Self::Diff, Self::Checks];
}

impl State {
    pub fn new(is_demo: bool, home: Option<String>) -> Self {
        Self { is_demo, home, ..Self::default() }
    }

    pub fn status(&self) -> Option<&Status> {
        self.board.tasks.iter().find(|status| Some(status.task.key) == self.selected)
    }

    /// The selected task's latest run.
    pub fn run(&self) -> Option<&Run> {
        self.status()?.runs.last()
    }

    pub fn gate(&self) -> Option<&Gate> {
        self.status()?.gates.first()
    }

    pub fn panes(&self) -> Panes {
        Panes::of(self.area, self.is_open && self.status().is_some())
    }

    pub fn shown_frame(&self) -> Option<&Frame> {
        self.frame.as_ref().filter(|(run, _)| self.run().is_some_and(|it| it.key == *run)).map(|(_, frame)| frame)
    }

    pub fn shown_diff(&self) -> Option<&[DiffLine]> {
        self.diff.as_ref().filter(|(run, _)| self.run().is_some_and(|it| it.key == *run)).map(|(_, lines)| &lines[..])
    }

    pub fn has_clock(&self) -> bool {
        self.board.tasks.iter().any(|status| status.runs.last().is_some_and(Run::is_live))
    }

    /// `path` with `~` for the developer's home.
    pub fn short_path(&self, path: &str) -> String {
        let rest =
            self.home.as_ref().and_then(|home| path.strip_prefix(home.as_str())).filter(|rest| rest.starts_with('/'));
        rest.map_or_else(|| path.to_owned(), |rest| format!("~{rest}"))
    }

    pub fn select(&mut self, task: TaskKey) {
        if self.selected != Some(task) {
            (self.selected, self.scroll) = (Some(task), 0);
        }
    }

    pub fn show_tab(&mut self, tab: Tab) {
        (self.tab, self.scroll) = (tab, 0);
    }

    pub fn receive(&mut self, message: Message) -> Vec<Effect> {
        match message {
            Message::Board(board) => return self.take_board(board),
            Message::Frame(run, frame) => {
                // New output must not move what is being read in the scrollback.
                let earlier = self.shown_frame().filter(|_| self.tab == Tab::Terminal && self.scroll > 0);
                self.scroll += earlier.map_or(0, |earlier| frame.history.saturating_sub(earlier.history));
                self.frame = Some((run, frame));
            }
            Message::Diff(run, lines) => self.diff = Some((run, lines)),
            Message::Outputs(outputs) => self.outputs = outputs,
            Message::Outcome(Ok(news)) => self.notice = news.map(|news| (Tone::Good, news)),
            Message::Outcome(Err(error)) => self.notice = Some((Tone::Bad, error.one_line())),
        }
        Vec::new()
    }

    fn take_board(&mut self, board: Board) -> Vec<Effect> {
        let newest = board.tasks.iter().flat_map(|status| &status.gates).map(|gate| gate.id).max().unwrap_or(0);
        let was_waiting = |task: TaskKey| self.board.tasks.iter().any(|it| it.task.key == task && it.needs_developer);
        let is_at_hand =
            |status: &Status| matches!(self.mode, Mode::Typing(_)) && Some(status.task.key) == self.selected;
        let waits = board.tasks.iter().any(|it| it.needs_developer && !was_waiting(it.task.key) && !is_at_hand(it));
        let is_alarmed =
            board.alarms.iter().any(|alarm| !self.board.alarms.iter().any(|known| known.identity == alarm.identity));
        let (ring, needs) = (newest > self.newest_gate || waits || is_alarmed, board.needs());
        let is_news = ring || needs != self.board.needs() || self.board.capacity.is_none();
        (self.board, self.newest_gate) = (board, self.newest_gate.max(newest));
        if self.status().is_none() {
            self.selected = self.board.tasks.first().map(|status| status.task.key);
        }
        is_news.then_some(Effect::Attention { needs, ring }).into_iter().collect()
    }

    /// Brings what depends on the screen up to date, just before it is drawn.
    pub fn settle(&mut self, area: Rect, now: Instant) {
        self.area = area;
        let on_screen = self
            .gate()
            .map(|gate| gate.id)
            .filter(|_| matches!(self.mode, Mode::Browsing) && !self.panes().body.is_empty());
        self.card.take_if(|card| Some(card.gate) != on_screen);
        if let Some(gate) = on_screen {
            let limit = view::hidden_card_lines(self);
            self.card.get_or_insert_with(|| Card::new(gate, now)).keep_within(limit);
        }
        self.scroll = self.scroll.min(view::scroll_limit(self));
    }

    pub fn wanted(&self) -> Option<Wanted> {
        let (run, panes) = (self.run()?, self.panes());
        let size =
            Some(Size { columns: panes.body.width, rows: panes.body.height }).filter(|_| !panes.body.is_empty())?;
        Some(match (self.tab, run.phase) {
            (Tab::Terminal, Phase::Admitted | Phase::Working) => {
                Wanted::LiveScreen { run: run.key, size, scroll: self.scroll }
            }
            (Tab::Terminal, _) => Wanted::LastScreen { run: run.key, size, scroll: self.scroll },
            (Tab::Diff, phase) => Wanted::Diff { run: run.key, phase, width: panes.text_width() },
            (Tab::Checks, _) => {
                Wanted::Outputs(account::found(run).iter().filter_map(|finding| finding.output).collect())
            }
        })
    }

    /// The task after the selected one that needs the developer, going round.
    pub fn next_need(&self) -> Option<&Status> {
        let needs = || self.board.tasks.iter().filter(|status| Group::of(status) == Group::NeedsYou);
        // A gate holds a run up, and a review does not.
        let gate = needs().find(|status| !status.gates.is_empty()).filter(|_| self.gate().is_none());
        if gate.is_some() {
            return gate;
        }
        needs().skip_while(|status| Some(status.task.key) != self.selected).nth(1).or_else(|| needs().next())
    }
}
