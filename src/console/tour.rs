//! The demo's hint line. It follows from the state, so it leads on from wherever the newcomer has wandered.

use super::actions::Action;
use super::modes::Mode;
use super::state::{State, Tab, View};
use crate::domain::task::TaskState;
use crate::engine::Status;

struct Step {
    view: View,
    task: Option<&'static str>,
    tab: Option<Tab>,
    words: &'static str,
    action: Action,
    /// With none, it is done once it has been seen and left.
    is_done: Option<fn(&Status) -> bool>,
}

const fn at(task: &'static str, tab: Tab, words: &'static str, action: Action) -> Step {
    Step { view: View::Tasks, task: Some(task), tab: Some(tab), words, action, is_done: None }
}

const STEPS: [Step; 7] = [
    Step {
        tab: None,
        is_done: Some(|it| it.runs.first().is_some_and(|run| run.ending().is_some())),
        ..at(
            "drop-legacy",
            Tab::Terminal,
            "Six agents were given tasks. This one's rm -r is held for you.",
            Action::ApproveOnce,
        )
    },
    at("fix-rounding", Tab::Diff, "Its work waits as a change. Your project is untouched.", Action::NextTab),
    Step {
        is_done: Some(|it| !it.task.state.is_active() && it.task.state != TaskState::Review),
        ..at("fix-rounding", Tab::Checks, "checkrein ran the tests itself, and they pass. To apply it,", Action::Apply)
    },
    at("write-changelog", Tab::Checks, "This one says done too. checkrein found otherwise.", Action::PreviousTab),
    at("write-changelog", Tab::Activity, "The evidence shows why: its git log was denied.", Action::Show(View::Grid)),
    Step {
        view: View::Grid,
        tab: None,
        is_done: Some(|it| !it.task.state.is_active()),
        ..at(
            "hunt-flaky-test",
            Tab::Terminal,
            "This one will never stop by itself. To stop everything,",
            Action::KillSwitch,
        )
    },
    Step {
        view: View::Stats,
        task: None,
        tab: None,
        words: "Each false \"done\" is counted. Look around, or to leave",
        action: Action::Quit,
        is_done: None,
    },
];

#[derive(Default, Clone, Copy)]
pub struct Tour {
    step: usize,
    has_arrived: bool,
}

impl Step {
    fn status<'a>(&self, state: &'a State) -> Option<&'a Status> {
        state.board.tasks.iter().find(|status| Some(status.task.id.as_str()) == self.task)
    }

    /// The next key on the way here, and where it leads.
    fn way(&self, state: &State) -> Option<(Action, String)> {
        let listed = state.listed();
        let place = |task| listed.iter().position(|status| Some(status.task.key) == task);
        let (wanted, here) = (place(self.status(state).map(|status| status.task.key)), place(state.selected));
        let name = self.task.unwrap_or_default();
        match self.tab.filter(|tab| *tab != state.tab) {
            _ if state.view != self.view => {
                Some((Action::Show(self.view), format!("Next is the {:?} view.", self.view)))
            }
            _ if self.view != View::Tasks => None,
            _ if state.is_full || (wanted != here && (state.is_open || wanted.is_none())) => {
                Some((Action::Back, format!("Next is {name}.")))
            }
            _ if wanted != here => {
                Some((if wanted > here { Action::Down } else { Action::Up }, format!("Next is {name}.")))
            }
            Some(tab) => Some((
                if tab > state.tab { Action::NextTab } else { Action::PreviousTab },
                format!("Next is its {tab:?} tab."),
            )),
            None => None,
        }
    }
}

impl Tour {
    pub fn follow(mut self, state: &State) -> Self {
        while let [step, _, ..] = &STEPS[self.step..] {
            let is_there = step.way(state).is_none();
            let is_done =
                step.is_done.map_or(self.has_arrived && !is_there, |is_done| step.status(state).is_some_and(is_done));
            self = Self { step: self.step + usize::from(is_done), has_arrived: is_there && !is_done };
            if !is_done {
                break;
            }
        }
        self
    }

    /// With the key to press, if there is one yet.
    pub fn hint(self, state: &State) -> (String, Option<String>) {
        let (step, keymap) = (&STEPS[self.step], &state.look.keymap);
        let press = |key: String| Some(format!("press {key}"));
        let is_early = step.status(state).is_some_and(|it| it.task.state.is_active()) && step.tab.is_some();
        let (words, key) = match (&state.mode, step.way(state)) {
            (Mode::Confirm(question), _) => {
                ("What is hard to take back asks first.".into(), press(question.key.into()))
            }
            (Mode::KillSwitch(_), _) => ("Every run froze at once. To end them,".into(), Some("type kill".into())),
            (Mode::Typing(_), _) => ("Your keys go to the agent. To come back,".into(), press("Ctrl-]".into())),
            (Mode::Browsing, _) if state.board.capacity.is_none() => (String::new(), None),
            (Mode::Browsing, Some((action, words))) => (words, press(keymap.name(action))),
            (Mode::Browsing, None) if is_early || step.action.block_reason(state).is_some() => {
                ("Each agent has a sandbox and a terminal of its own. Watch…".into(), None)
            }
            (Mode::Browsing, None) => {
                let is_ready = state.card.as_ref().is_none_or(|card| card.time_to_arming(state.instant()).is_none());
                (step.words.into(), press(keymap.name(step.action)).filter(|_| is_ready))
            }
            _ => ("To go on with the tour,".into(), press("Esc".into())),
        };
        (format!("{}/{} {words}", self.step + 1, STEPS.len()), key)
    }
}
