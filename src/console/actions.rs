//! The one table of actions, which drives the keys, the footer and the help.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use jiff::Timestamp;

use super::state::{State, Tab};
use crate::domain::run::{Phase, Run, Stage};
use crate::domain::task::TaskState;
use crate::ops::apply::{appliable, open_change};
use crate::ops::retry;
use crate::policy::admission::Admission;

const JUST_NOW_SECONDS: i64 = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Down,
    Up,
    NextTab,
    PreviousTab,
    Open,
    Back,
    PageDown,
    PageUp,
    Top,
    Bottom,
    NextFile,
    PreviousFile,
    NextNeed,
    NextGroup,
    PreviousGroup,
    ApproveOnce,
    ApproveForRun,
    ApproveAlways,
    Deny,
    DenyWithReason,
    Type,
    Apply,
    Discard,
    Undo,
    Retry,
    Resolve,
    Pause,
    Kill,
    KillSwitch,
    ResumeAll,
    Help,
    Suspend,
    Quit,
}

pub struct Binding {
    pub action: Action,
    keys: &'static [Key],
    /// For the footer and the card.
    pub label: &'static str,
    pub help: &'static str,
}

#[derive(Clone, Copy)]
enum Key {
    Plain(KeyCode),
    Control(char),
}

const fn letter(letter: char) -> Key {
    Key::Plain(KeyCode::Char(letter))
}

const fn bind(action: Action, keys: &'static [Key], label: &'static str, help: &'static str) -> Binding {
    Binding { action, keys, label, help }
}

#[rustfmt::skip]
pub static TABLE: [Binding; 33] = [
    bind(Action::Down, &[letter('j'), Key::Plain(KeyCode::Down)], "down", "next task, or scroll"),
    bind(Action::Up, &[letter('k'), Key::Plain(KeyCode::Up)], "up", "previous task, or scroll"),
    bind(Action::NextGroup, &[letter('}')], "next group", "next group of tasks"),
    bind(Action::PreviousGroup, &[letter('{')], "previous group", "previous group of tasks"),
    bind(Action::NextNeed, &[letter('g')], "needs you", "next thing that needs you"),
    bind(Action::NextTab, &[Key::Plain(KeyCode::Tab), Key::Plain(KeyCode::Right)], "next tab", "next tab"),
    bind(Action::PreviousTab, &[Key::Plain(KeyCode::BackTab), Key::Plain(KeyCode::Left)], "previous tab", "previous tab"),
    bind(Action::Open, &[Key::Plain(KeyCode::Enter)], "open", "give the task the screen"),
    bind(Action::Back, &[Key::Plain(KeyCode::Esc)], "back", "back to the list"),
    bind(Action::PageDown, &[Key::Plain(KeyCode::PageDown), letter(' ')], "more", "scroll down a page"),
    bind(Action::PageUp, &[Key::Plain(KeyCode::PageUp)], "page up", "scroll up a page"),
    bind(Action::Top, &[Key::Plain(KeyCode::Home)], "top", "scroll to the top"),
    bind(Action::Bottom, &[Key::Plain(KeyCode::End)], "end", "scroll to the end"),
    bind(Action::NextFile, &[letter(']')], "next file", "next file of the diff"),
    bind(Action::PreviousFile, &[letter('[')], "previous file", "previous file of the diff"),
    bind(Action::Type, &[letter('i')], "type", "type into it, until Ctrl-]"),
    bind(Action::ApproveOnce, &[letter('y')], "once", "approve the gate once"),
    bind(Action::ApproveForRun, &[letter('t')], "this run", "approve its rule for this run"),
    bind(Action::ApproveAlways, &[letter('A')], "always", "approve its rule always"),
    bind(Action::Deny, &[letter('n')], "deny", "deny the gate"),
    bind(Action::DenyWithReason, &[letter('N')], "say why", "deny it and say why"),
    bind(Action::Apply, &[letter('a')], "apply", "apply the change"),
    bind(Action::Discard, &[letter('d')], "discard", "discard the change"),
    bind(Action::Undo, &[letter('u')], "undo", "undo the apply"),
    bind(Action::Retry, &[letter('r')], "retry", "run it again, with a message"),
    bind(Action::Resolve, &[letter('s')], "settle", "settle an unknown action"),
    bind(Action::Pause, &[letter('p')], "pause", "pause or resume the run"),
    bind(Action::Kill, &[letter('x')], "kill", "kill or cancel the task"),
    bind(Action::KillSwitch, &[letter('K')], "STOP ALL", "freeze every run, and ask"),
    bind(Action::ResumeAll, &[letter('R')], "resume all", "resume all runs and admission"),
    bind(Action::Help, &[letter('?')], "help", "this help"),
    bind(Action::Suspend, &[Key::Control('z')], "suspend", "back to the shell for now"),
    bind(Action::Quit, &[letter('q'), Key::Control('c')], "quit", "leave; the runs go on"),
];

impl Binding {
    pub fn key_name(&self) -> String {
        match self.keys.first() {
            Some(Key::Plain(KeyCode::PageDown)) => "PgDn".into(),
            Some(Key::Plain(KeyCode::PageUp)) => "PgUp".into(),
            Some(Key::Plain(KeyCode::BackTab)) => "S-Tab".into(),
            Some(Key::Plain(code)) => code.to_string(),
            Some(Key::Control(letter)) => format!("Ctrl-{}", letter.to_ascii_uppercase()),
            None => String::new(),
        }
    }
}

impl Action {
    pub const ANSWERS: [Self; 5] =
        [Self::ApproveOnce, Self::ApproveForRun, Self::ApproveAlways, Self::Deny, Self::DenyWithReason];

    pub fn for_key(event: KeyEvent) -> Option<Self> {
        let modifiers = event.modifiers - KeyModifiers::SHIFT;
        let matches = |key: &Key| match *key {
            Key::Plain(code) => modifiers.is_empty() && event.code == code,
            Key::Control(letter) => modifiers == KeyModifiers::CONTROL && event.code == KeyCode::Char(letter),
        };
        TABLE.iter().find(|binding| binding.keys.iter().any(matches)).map(|binding| binding.action)
    }

    pub fn binding(self) -> Option<&'static Binding> {
        TABLE.iter().find(|binding| binding.action == self)
    }

    /// Why the action cannot be taken now, if it cannot.
    pub fn hindrance(self, state: &State) -> Option<String> {
        let unless = |possible: bool, why: &str| (!possible).then(|| why.to_owned());
        let phase = state.run().map(|run| run.phase);
        let is_going = phase.is_some_and(|phase| phase != Phase::Finished);
        match self {
            Self::NextNeed => unless(state.next_need().is_some(), "nothing needs you"),
            Self::NextFile | Self::PreviousFile => unless(state.tab == Tab::Diff, "that key is for the Diff tab"),
            Self::Open => unless(state.status().is_some(), "there is no task to open"),
            Self::Deny | Self::DenyWithReason => unless(state.card.is_some(), "no gate is on screen"),
            Self::ApproveOnce | Self::ApproveForRun | Self::ApproveAlways => match &state.card {
                Some(card) => unless(card.was_read_to_end, "the command goes on below: PgDn shows the rest"),
                None => Self::Deny.hindrance(state),
            },
            // Whoever reaches for a run that has only just ended goes on to type, and that must not act on the console.
            Self::Type => {
                let ago = |run: &Run| run.ended_at.map_or(0, |ended| Timestamp::now().duration_since(ended).as_secs());
                unless(
                    state.run().is_some_and(|run| ago(run) < JUST_NOW_SECONDS),
                    "it is not running, so there is nothing to type into",
                )
            }
            Self::Undo => unless(
                !is_going && state.run().is_some_and(|run| run.stage == Some(Stage::Confirmed) && !run.is_pruned),
                "there is no apply to undo",
            ),
            Self::Apply if state.status().is_some_and(|it| appliable(&it.task, it.runs.last()).is_ok()) => None,
            Self::Apply | Self::Discard => match state.status() {
                Some(status) => open_change(&status.task, status.runs.last()).err().map(|error| error.message),
                None => Self::Open.hindrance(state),
            },
            Self::Retry => match state.status() {
                Some(status) => retry::hindrance(&status.task, &status.runs).map(|error| error.message),
                None => Self::Open.hindrance(state),
            },
            Self::Resolve => unless(
                state.status().is_some_and(|it| it.task.state == TaskState::Unknown),
                "none of its actions is unknown",
            ),
            Self::Pause => unless(is_going, "it is not running"),
            Self::Kill => unless(
                is_going || state.status().is_some_and(|it| it.task.state == TaskState::Queued),
                "it is not running",
            ),
            Self::ResumeAll => {
                let held =
                    state.board.shut_down || state.board.capacity.is_some_and(|it| it.admission != Admission::Open);
                unless(held || state.board.tasks.iter().any(|status| status.paused), "nothing is paused or stopped")
            }
            _ => None,
        }
    }
}
