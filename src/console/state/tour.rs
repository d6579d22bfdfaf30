//! The demo's guided tour, which is one line of hints. Each hint is worked out from the state, so the tour continues
//! from wherever the user has gone.

use super::modes::ConsoleMode;
use super::{ConsoleState, Tab, View};
use crate::console::actions::ConsoleAction;
use crate::domain::task::TaskState;
use crate::engine::TaskStatus;

/// One step of the tour: a screen to go to, and an action to take there.
struct TourStep {
    view: View,
    task: Option<&'static str>,
    tab: Option<Tab>,
    text: &'static str,
    action: ConsoleAction,
    /// Tests the step's task to tell whether the step is done. Without a test, the step is done once the user has
    /// reached its screen and left it again.
    is_done: Option<fn(&TaskStatus) -> bool>,
}

/// Returns a step that shows one tab of a task.
const fn task_step(task: &'static str, tab: Tab, text: &'static str, action: ConsoleAction) -> TourStep {
    TourStep { view: View::Tasks, task: Some(task), tab: Some(tab), text, action, is_done: None }
}

const STEPS: [TourStep; 8] = [
    TourStep {
        tab: None,
        is_done: Some(|status| status.runs.first().is_some_and(|run| run.ending().is_some())),
        ..task_step(
            "drop-legacy",
            Tab::Terminal,
            "Seven agents were given tasks. This one's rm -r is held for you.",
            ConsoleAction::ApproveOnce,
        )
    },
    task_step(
        "fix-rounding",
        Tab::Diff,
        "Its work waits as a change. Your project is untouched.",
        ConsoleAction::NextTab,
    ),
    TourStep {
        is_done: Some(|status| !status.task.state.is_active() && status.task.state != TaskState::Review),
        ..task_step(
            "fix-rounding",
            Tab::Checks,
            "checkrein ran the tests itself, and they pass. To apply it,",
            ConsoleAction::Apply,
        )
    },
    task_step(
        "free-shipping",
        Tab::Checks,
        "Its tests pass too, but only since it edited one. To go on,",
        ConsoleAction::NextTab,
    ),
    task_step(
        "write-changelog",
        Tab::Checks,
        "This one says done too. checkrein found otherwise.",
        ConsoleAction::PreviousTab,
    ),
    task_step(
        "write-changelog",
        Tab::Activity,
        "The evidence shows why: its git log was denied.",
        ConsoleAction::Show(View::Grid),
    ),
    TourStep {
        view: View::Grid,
        tab: None,
        is_done: Some(|status| !status.task.state.is_active()),
        ..task_step(
            "hunt-flaky-test",
            Tab::Terminal,
            "This one will never stop by itself. To stop everything,",
            ConsoleAction::KillSwitch,
        )
    },
    TourStep {
        view: View::Stats,
        task: None,
        tab: None,
        text: "Each false \"done\" is counted. Look around, or to leave",
        action: ConsoleAction::Quit,
        is_done: None,
    },
];

#[derive(Default, Clone, Copy)]
pub struct Tour {
    step: usize,
    /// Whether the user has reached the current step's screen.
    has_arrived: bool,
}

impl TourStep {
    fn status<'a>(&self, state: &'a ConsoleState) -> Option<&'a TaskStatus> {
        state.board.tasks.iter().find(|status| Some(status.task.id.as_str()) == self.task)
    }

    /// Returns the next action on the way to this step's screen, with a hint that says where it leads. Returns `None`
    /// if the user is already there.
    fn directions(&self, state: &ConsoleState) -> Option<(ConsoleAction, String)> {
        if state.view != self.view {
            return Some((ConsoleAction::Show(self.view), format!("Next is the {:?} view.", self.view)));
        }
        if self.view != View::Tasks {
            return None;
        }
        let listed = state.listed_tasks();
        let index_of = |task| listed.iter().position(|status| Some(status.task.key) == task);
        let target = index_of(self.status(state).map(|status| status.task.key));
        let current = index_of(state.selected);
        let name = self.task.unwrap_or_default();
        if state.is_full_screen || (target != current && (state.is_task_open || target.is_none())) {
            return Some((ConsoleAction::Back, format!("Next is {name}.")));
        }
        if target != current {
            let action = if target > current { ConsoleAction::Down } else { ConsoleAction::Up };
            return Some((action, format!("Next is {name}.")));
        }
        let tab = self.tab.filter(|tab| *tab != state.tab)?;
        let action = if tab > state.tab { ConsoleAction::NextTab } else { ConsoleAction::PreviousTab };
        Some((action, format!("Next is its {tab:?} tab.")))
    }
}

impl Tour {
    /// Moves past every step that is done. The last step is never left.
    pub fn advance(mut self, state: &ConsoleState) -> Self {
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
    pub fn hint(self, state: &ConsoleState) -> (String, Option<String>) {
        let step = &STEPS[self.step];
        let keymap = &state.ui_config.keymap;
        let press = |key: String| Some(format!("press {key}"));
        let awaits_task = step.status(state).is_some_and(|status| status.task.state.is_active()) && step.tab.is_some();
        let (text, key) = match (&state.mode, step.directions(state)) {
            (ConsoleMode::Confirm(dialog), _) => {
                ("Anything that is hard to undo asks first.".into(), press(dialog.key.into()))
            }
            (ConsoleMode::KillSwitch(_), _) => {
                ("Every run froze at once. To end them,".into(), Some("type kill".into()))
            }
            (ConsoleMode::Typing(_), _) => ("Your keys go to the agent. To come back,".into(), press("Ctrl-]".into())),
            (ConsoleMode::Browsing, _) if state.board.capacity.is_none() => (String::new(), None),
            (ConsoleMode::Browsing, Some((action, text))) => (text, press(keymap.how_to_trigger(action))),
            (ConsoleMode::Browsing, None) if awaits_task || step.action.block_reason(state).is_some() => {
                ("Each agent has a sandbox and a terminal of its own. Watch…".into(), None)
            }
            (ConsoleMode::Browsing, None) => {
                let is_ready =
                    state.gate_card.as_ref().is_none_or(|card| card.answer_delay_left(state.instant()).is_none());
                let key = if is_ready { press(keymap.how_to_trigger(step.action)) } else { None };
                (step.text.into(), key)
            }
            _ => ("To go on with the tour,".into(), press("Esc".into())),
        };
        (format!("{}/{} {text}", self.step + 1, STEPS.len()), key)
    }
}
