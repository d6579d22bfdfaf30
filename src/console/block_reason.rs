//! Decides whether a console action is available now, and if not explains why.

use super::actions::{ConsoleAction, KeyContext};
use super::pull_requests::pushed_branch;
use super::state::{ConsoleState, View};
use super::update::can_resolve_conflicts;
use crate::domain::run::{Phase, Run};
use crate::domain::task::TaskState;
use crate::engine::{
    can_apply_while_live, require_appliable, require_branchable, require_editable, require_evidence, require_landable,
    require_syncable, require_undecided_change, require_verifiable, retry_refusal, run_in_review, takeover_refusal,
    unresolved_action,
};
use crate::policy::queue::admission::AdmissionState;

/// For this long after a run ends, the key to type into it is still accepted.
const TYPING_GRACE_SECONDS: i64 = 60;

/// Returns `reason` if the action is not possible.
fn blocked_unless(is_possible: bool, reason: &str) -> Option<String> {
    (!is_possible).then(|| reason.to_owned())
}

impl ConsoleAction {
    /// Returns why the action is not available in `state`, or `None` if it is.
    pub fn block_reason(self, state: &ConsoleState) -> Option<String> {
        let admission = state.board.capacity.map_or(AdmissionState::Open, |capacity| capacity.admission);
        match (self, self.binding()?.key_context) {
            (_, KeyContext::Diff) if state.key_context() != KeyContext::Diff => {
                Some("that key works only on the Diff tab".into())
            }
            (_, KeyContext::Checks) if state.key_context() != KeyContext::Checks => {
                Some("that key works only on the Checks tab".into())
            }
            (_, KeyContext::Checks) => blocked_unless(
                state.selected_finding(&state.findings()).is_some(),
                "no finding has an output or a hunk",
            ),
            (_, KeyContext::Group) => {
                blocked_unless(state.key_context() == KeyContext::Group, "that key works only on the Group tab")
            }
            (Self::Land, _) => blocked_unless(
                state.board.tasks.iter().any(|status| run_in_review(status).is_some()),
                "nothing is in review",
            ),
            (_, KeyContext::Terminal) if state.key_context() != KeyContext::Terminal => {
                Some("that key works only on the Terminal tab".into())
            }
            (_, KeyContext::Terminal) => blocked_unless(
                state.run().is_some_and(|run| run.had_workspace() && !run.is_pruned()),
                "it has no recording",
            ),
            (Self::MarkHunk | Self::MarkFile, _) => {
                Self::Apply.block_reason(state).or_else(|| Self::Comment.block_reason(state))
            }
            (Self::Edit, _) => Self::Comment
                .block_reason(state)
                .or_else(|| Some(require_editable(&state.selected_task()?.task, state.run()).err()?.message)),
            (Self::OpenAgent | Self::PickAgent, _) => blocked_unless(
                !state.is_demo,
                "the demo has no real agent: try `checkrein open` in a project of your own",
            ),
            (_, KeyContext::Diff) => blocked_unless(
                state.diff_layout().is_some_and(|diff_layout| !diff_layout.hunk_positions.is_empty()),
                "there is no change to read",
            ),
            (Self::Compare, _) => blocked_unless(
                state.view == View::History && state.history_run().is_some(),
                "that key works only on a run in History",
            ),
            (Self::NextNeedingUser, _) => blocked_unless(state.next_task_needing_user().is_some(), "nothing needs you"),
            (Self::Filter, _) => blocked_unless(
                state.filter().is_some() || state.key_context() == KeyContext::Diff,
                "there is nothing to filter here",
            ),
            (Self::Open, _) if state.view == View::History => {
                blocked_unless(state.history_run().is_some(), "there is no run to open")
            }
            (Self::Deny | Self::DenyWithReason, _) => blocked_unless(state.gate_card.is_some(), "no gate is on screen"),
            (Self::ApproveOnce | Self::ApproveForRun | Self::ApproveAlways, _) => match &state.gate_card {
                Some(card) if card.was_read_to_end => None,
                Some(_) => Some(format!(
                    "the request continues below: {} shows the rest",
                    state.ui_config.keymap.how_to_trigger(Self::PageDown)
                )),
                None => Self::Deny.block_reason(state),
            },
            (Self::PauseAll, _) => {
                blocked_unless(admission == AdmissionState::Open, "the queue is already paused or stopped")
            }
            (Self::ResumeAll, _) => {
                let is_queue_halted = state.board.shut_down || admission != AdmissionState::Open;
                blocked_unless(
                    is_queue_halted || state.board.tasks.iter().any(|status| status.paused),
                    "nothing is paused or stopped",
                )
            }
            (Self::Shutdown, _) => blocked_unless(!state.board.shut_down, "the scheduler is already shut down"),
            (
                Self::Open
                | Self::FullScreen
                | Self::EarlierRun
                | Self::LaterRun
                | Self::Type
                | Self::Sync
                | Self::AutoSync
                | Self::Port
                | Self::TakeOver
                | Self::Apply
                | Self::MarkTask
                | Self::Force
                | Self::Branch
                | Self::Discard
                | Self::Undo
                | Self::Retry
                | Self::Feedback
                | Self::Verify
                | Self::Resolve
                | Self::Pause
                | Self::Kill
                | Self::Shell
                | Self::Export
                | Self::Audit,
                _,
            ) => self.task_block_reason(state),
            _ => None,
        }
    }

    /// Returns why an action that works on the selected task is not available, or `None` if it is.
    fn task_block_reason(self, state: &ConsoleState) -> Option<String> {
        let Some(status) = state.shown_status() else { return Some("no task is selected here".into()) };
        let task = &status.task;
        let run = state.run();
        let is_unfinished = run.is_some_and(|run| run.phase() != Phase::Finished);
        let missing_evidence = || match run {
            Some(run) => require_evidence(task, run).err().map(|error| error.message),
            None => Some("it has not run".into()),
        };
        match self {
            Self::EarlierRun => blocked_unless(run.is_some_and(|run| run.number > 1), "it has no earlier run"),
            Self::LaterRun => {
                blocked_unless(run.is_some_and(|run| (run.number as usize) < status.runs.len()), "it has no later run")
            }
            // A user who presses this key just after a run has ended will go on typing. Allowing the action keeps those
            // keys from being taken as the console's shortcuts.
            Self::Type => {
                let seconds_since_end =
                    |run: &Run| run.ended_at().map_or(0, |ended| state.now.duration_since(ended).as_secs());
                blocked_unless(
                    run.is_some_and(|run| seconds_since_end(run) < TYPING_GRACE_SECONDS),
                    "it is not running, so there is nothing to type into",
                )
            }
            Self::Sync => require_syncable(task, run).err().map(|error| error.message),
            Self::AutoSync => Self::Sync.task_block_reason(state).or_else(|| {
                blocked_unless(task.spec.interactive, "it is not interactive, so it never waits for input")
            }),
            Self::Port => blocked_unless(!state.ports().is_empty(), "it listens on no port"),
            Self::TakeOver => takeover_refusal(task, &status.runs).map(|error| error.message),
            Self::Apply | Self::Force => require_appliable(task, run).err().map(|error| error.message),
            Self::MarkTask => require_landable(task, run).err().map(|error| error.message),
            Self::Discard => require_undecided_change(task, run).err().map(|error| error.message),
            Self::Branch => require_branchable(task, run).err().map(|error| error.message),
            Self::Undo => blocked_unless(
                run.is_some_and(|run| {
                    run.is_in_working_tree()
                        && run.pending_operation().is_none()
                        && (!is_unfinished || can_apply_while_live(task, run))
                }),
                "there is no apply to undo",
            )
            .or_else(missing_evidence),
            Self::Verify => require_verifiable(task, run).err().map(|error| error.message),
            Self::Retry => retry_refusal(task, &status.runs).map(|error| error.message),
            Self::Feedback => blocked_unless(pushed_branch(status).is_some(), "it has no branch that has been pushed")
                .or_else(|| Self::Retry.task_block_reason(state)),
            Self::Resolve => blocked_unless(
                unresolved_action(task, &status.runs).is_some() || can_resolve_conflicts(state, self),
                "it has no conflict or action to resolve",
            ),
            Self::Pause => blocked_unless(is_unfinished, "it is not running"),
            Self::Kill => blocked_unless(is_unfinished || task.state == TaskState::Queued, "it is not running"),
            Self::Export => {
                blocked_unless(!run.is_some_and(Run::is_live), "it is still running").or_else(missing_evidence)
            }
            Self::Audit | Self::FullScreen | Self::Shell => missing_evidence(),
            _ => None,
        }
    }
}
