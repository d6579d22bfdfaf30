//! The demo's guided tour, which is one line of hints. Each hint is worked out from the state, so the tour continues
//! from wherever the user has gone.

use super::modes::Mode;
use super::{State, Tab, View};
use crate::console::actions::Action;
use crate::domain::task::TaskState;
use crate::engine::Status;

/// One step of the tour: a screen to go to, and an action to take there.
struct Step {
    view: View,
    task: Option<&'static str>,
    tab: Option<Tab>,
    text: &'static str,
    action: Action,
    /// Tests whether the step is done, from its task. Without a test, the step is done once the user has seen it and
    /// left.
    is_done: Option<fn(&Status) -> bool>,
}

/// Returns a step that shows one tab of a task.
const fn task_step(task: &'static str, tab: Tab, text: &'static str, action: Action) -> Step {
    Step { view: View::Tasks, task: Some(task), tab: Some(tab), text, action, is_done: None }
}

const STEPS: [Step; 7] = [
    Step {
        tab: None,
        is_done: Some(|status| status.runs.first().is_some_and(|run| run.ending().is_some())),
        ..task_step(
            "drop-legacy",
            Tab::Terminal,
            "Six agents were given tasks. This one's rm -r is held for you.",
            Action::ApproveOnce,
        )
    },
    task_step("fix-rounding", Tab::Diff, "Its work waits as a change. Your project is untouched.", Action::NextTab),
    Step {
        is_done: Some(|status| !status.task.state.is_active() && status.task.state != TaskState::Review),
        ..task_step(
            "fix-rounding",
            Tab::Checks,
            "checkrein ran the tests itself, and they pass. To apply it,",
            Action::Apply,
        )
    },
    task_step(
        "write-changelog",
        Tab::Checks,
        "This one says done too. checkrein found otherwise.",
        Action::PreviousTab,
    ),
    task_step(
        "write-changelog",
        Tab::Activity,
        "The evidence shows why: its git log was denied.",
        Action::Show(View::Grid),
    ),
    Step {
        view: View::Grid,
        tab: None,
        is_done: Some(|status| !status.task.state.is_active()),
        ..task_step(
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
        text: "Each false \"done\" is counted. Look around, or to leave",
        action: Action::Quit,
        is_done: None,
    },
];

#[derive(Default, Clone, Copy)]
pub struct Tour {
    step: usize,
    /// Whether the user has reached the current step's screen.
    has_arrived: bool,
}

impl Step {
    fn status<'a>(&self, state: &'a State) -> Option<&'a Status> {
        state.board.tasks.iter().find(|status| Some(status.task.id.as_str()) == self.task)
    }

    /// Returns the next action on the way to this step's screen, with a hint that says where it leads. Returns `None`
    /// if the user is already there.
    fn directions(&self, state: &State) -> Option<(Action, String)> {
        if state.view != self.view {
            return Some((Action::Show(self.view), format!("Next is the {:?} view.", self.view)));
        }
        if self.view != View::Tasks {
            return None;
        }
        let listed = state.listed();
        let index_of = |task| listed.iter().position(|status| Some(status.task.key) == task);
        let target = index_of(self.status(state).map(|status| status.task.key));
        let current = index_of(state.selected);
        let name = self.task.unwrap_or_default();
        if state.is_full_screen || (target != current && (state.is_open || target.is_none())) {
            return Some((Action::Back, format!("Next is {name}.")));
        }
        if target != current {
            let action = if target > current { Action::Down } else { Action::Up };
            return Some((action, format!("Next is {name}.")));
        }
        let tab = self.tab.filter(|tab| *tab != state.tab)?;
        let action = if tab > state.tab { Action::NextTab } else { Action::PreviousTab };
        Some((action, format!("Next is its {tab:?} tab.")))
    }
}

impl Tour {
    /// Moves past every step that is done. The last step is never left.
    pub fn follow(mut self, state: &State) -> Self {
        while let [step, _, ..] = &STEPS[self.step..] {
            let is_there = step.directions(state).is_none();
            let is_done = match step.is_done {
                Some(is_done) => step.status(state).is_some_and(is_done),
                None => self.has_arrived && !is_there,
            };
            if !is_done {
                self.has_arrived = is_there;
                break;
            }
            self = Self { step: self.step + 1, has_arrived: false };
        }
        self
    }

    /// Returns the hint, and the key to press if there is one yet.
    pub fn hint(self, state: &State) -> (String, Option<String>) {
        let step = &STEPS[self.step];
        let keymap = &state.ui_config.keymap;
        let press = |key: String| Some(format!("press {key}"));
        let is_early = step.status(state).is_some_and(|status| status.task.state.is_active()) && step.tab.is_some();
        let (text, key) = match (&state.mode, step.directions(state)) {
            (Mode::Confirm(question), _) => {
                ("Anything that is hard to undo asks first.".into(), press(question.key.into()))
            }
            (Mode::KillSwitch(_), _) => ("Every run froze at once. To end them,".into(), Some("type kill".into())),
            (Mode::Typing(_), _) => ("Your keys go to the agent. To come back,".into(), press("Ctrl-]".into())),
            (Mode::Browsing, _) if state.board.capacity.is_none() => (String::new(), None),
            (Mode::Browsing, Some((action, text))) => (text, press(keymap.name(action))),
            (Mode::Browsing, None) if is_early || step.action.block_reason(state).is_some() => {
                ("Each agent has a sandbox and a terminal of its own. Watch…".into(), None)
            }
            (Mode::Browsing, None) => {
                let is_ready = state.card.as_ref().is_none_or(|card| card.answer_delay_left(state.instant()).is_none());
                let key = if is_ready { press(keymap.name(step.action)) } else { None };
                (step.text.into(), key)
            }
            _ => ("To go on with the tour,".into(), press("Esc".into())),
        };
        (format!("{}/{} {text}", self.step + 1, STEPS.len()), key)
    }
}
