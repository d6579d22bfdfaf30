//! Why an action cannot be taken just now.

use super::actions::{Action, Place};
use super::state::{State, View};
use crate::domain::run::{Phase, Run};
use crate::domain::task::TaskState;
use crate::engine::{
    appliable, branchable, editable, open_act, open_change, retry_refusal, still_kept, takes_snapshots,
};
use crate::policy::queue::admission::AdmissionState;

const JUST_NOW_SECONDS: i64 = 60;

fn unless(is_possible: bool, why: &str) -> Option<String> {
    (!is_possible).then(|| why.to_owned())
}

impl Action {
    pub fn block_reason(self, state: &State) -> Option<String> {
        let admission = state.board.capacity.map_or(AdmissionState::Open, |capacity| capacity.admission);
        match (self, self.binding()?.place) {
            (_, Place::Diff) if state.place() != Place::Diff => Some("that is for the Diff tab".into()),
            (_, Place::Terminal) if state.place() != Place::Terminal => Some("that is for the Terminal tab".into()),
            (_, Place::Terminal) => unless(
                state.run().is_some_and(|run| run.start.source.is_some() && !run.is_pruned()),
                "it has no recording",
            ),
            (Self::MarkHunk | Self::MarkFile, _) => {
                Self::Apply.block_reason(state).or_else(|| Self::Comment.block_reason(state))
            }
            (Self::Edit, _) => Self::Comment
                .block_reason(state)
                .or_else(|| Some(editable(&state.status()?.task, state.run()).err()?.message)),
            (Self::OpenAgent | Self::PickAgent, _) => {
                unless(!state.is_demo, "the demo has no real agent: try `checkrein open` in a project of your own")
            }
            (_, Place::Diff) => {
                unless(state.sheet().is_some_and(|sheet| !sheet.stops.is_empty()), "there is no change to read")
            }
            (Self::Compare, _) => {
                unless(state.view == View::History && state.past().is_some(), "that is for a run in History")
            }
            (Self::NextNeed, _) => unless(state.next_need().is_some(), "nothing needs you"),
            (Self::Filter, _) => {
                unless(state.filter().is_some() || state.place() == Place::Diff, "there is nothing to filter here")
            }
            (Self::Open, _) if state.view == View::History => unless(state.past().is_some(), "there is no run to open"),
            (Self::Deny | Self::DenyWithReason, _) => unless(state.card.is_some(), "no gate is on screen"),
            (Self::ApproveOnce | Self::ApproveForRun | Self::ApproveAlways, _) => match &state.card {
                Some(card) if card.was_read_to_end => None,
                Some(_) => Some(format!("it goes on below: {} shows the rest", state.look.keymap.name(Self::PageDown))),
                None => Self::Deny.block_reason(state),
            },
            (Self::PauseAll, _) => unless(admission == AdmissionState::Open, "nothing starts as it is"),
            (Self::ResumeAll, _) => {
                let is_held = state.board.shut_down || admission != AdmissionState::Open;
                unless(is_held || state.board.tasks.iter().any(|status| status.paused), "nothing is paused or stopped")
            }
            (Self::Shutdown, _) => unless(!state.board.shut_down, "it is shut down already"),
            (
                Self::Open
                | Self::FullScreen
                | Self::EarlierRun
                | Self::LaterRun
                | Self::Type
                | Self::Apply
                | Self::Force
                | Self::Branch
                | Self::Discard
                | Self::Undo
                | Self::Retry
                | Self::Resolve
                | Self::Pause
                | Self::Kill
                | Self::Shell
                | Self::Export
                | Self::Audit,
                _,
            ) => self.for_task(state),
            _ => None,
        }
    }

    fn for_task(self, state: &State) -> Option<String> {
        let Some(status) = state.shown_status() else { return Some("no task is selected here".into()) };
        let (task, run) = (&status.task, state.run());
        let is_going = run.is_some_and(|run| run.phase() != Phase::Finished);
        let kept =
            || run.map_or(Some("it has not run".into()), |run| still_kept(task, run).err().map(|error| error.message));
        match self {
            Self::EarlierRun => unless(run.is_some_and(|run| run.number > 1), "it has no earlier run"),
            Self::LaterRun => {
                unless(run.is_some_and(|run| (run.number as usize) < status.runs.len()), "it has no later run")
            }
            // Whoever reaches for a run that has only just ended goes on to type, and that must not act on the console.
            Self::Type => {
                let ago = |run: &Run| run.ended_at().map_or(0, |ended| state.now.duration_since(ended).as_secs());
                unless(
                    run.is_some_and(|run| ago(run) < JUST_NOW_SECONDS),
                    "it is not running, so there is nothing to type into",
                )
            }
            Self::Apply | Self::Force => appliable(task, run).err().map(|error| error.message),
            Self::Discard => open_change(task, run).err().map(|error| error.message),
            Self::Branch => branchable(task, run).err().map(|error| error.message),
            Self::Undo => unless(
                run.is_some_and(|run| {
                    run.is_in_tree() && run.pending_request().is_none() && (!is_going || takes_snapshots(task, run))
                }),
                "there is no apply to undo",
            )
            .or_else(kept),
            Self::Retry => retry_refusal(task, &status.runs).map(|error| error.message),
            Self::Resolve => unless(open_act(task, &status.runs).is_some(), "none of its actions waits for your word"),
            Self::Pause => unless(is_going, "it is not running"),
            Self::Kill => unless(is_going || task.state == TaskState::Queued, "it is not running"),
            Self::Export => unless(!run.is_some_and(Run::is_live), "it is still running").or_else(kept),
            Self::Audit | Self::FullScreen | Self::Shell => kept(),
            _ => None,
        }
    }
}
