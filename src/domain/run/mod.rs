//! A run is one attempt at a task.
//!
//! A run has three states: its [`lifecycle`], its [`outcome`], and the state of its change ([`change_state`]). They are
//! private to this module, and other code changes them only through the named transitions on [`Run`].

mod change_state;
mod findings;
mod lifecycle;
mod observations;
mod operations;
mod outcome;
mod proof;
mod sync;
#[cfg(test)]
pub mod tests;
pub mod verdict;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::action::ActionRequest;
use super::change::{ChangeSize, Digest};
use super::forge::Feedback;
pub use super::id::RunKey;
use super::model::Usage;
use super::operation::Operation;
use super::review::ChangeFlag;
use super::round::Round;
use super::task::TaskKey;
pub use change_state::{AutoApplyHold, ChangeDestination, ChangeSummary, Stage};
use change_state::{ChangeRecord, ChangeState};
pub use findings::{CheckResult, DeliverableResult, Findings, Inspection};
use lifecycle::Lifecycle;
pub use lifecycle::Phase;
pub use lifecycle::PublishedPort;
pub use observations::{Denial, Limiter, Observations, Overlap};
use outcome::Outcome;
pub use outcome::{AgentReport, Ending, ExitStatus, Judgement, RunEnd, Verdict};
pub use proof::{
    CUT_SHORT, ChangePlace, ComparedTree, ComparisonProgress, FindingEffect, HIDDEN_CHECK_FAILED, Proof, ProofFinding,
    TestCounts, TestSummary,
};
pub use sync::SyncState;

/// Why an operation is refused when its live run ends before the operation is carried out.
pub const RUN_ENDED_FIRST: &str = "the run ended first";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    #[serde(skip)]
    pub key: RunKey,
    pub task: TaskKey,
    /// The run's position among the runs of its task, counted from 1.
    pub number: u32,
    pub started_at: Timestamp,
    /// This is set if the user asked for this run with `retry`.
    pub retry: Option<RetryRequest>,
    /// The worker that has the run's sandboxes, if they are not on this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    pub start: StartingPoint,
    /// This is set if the run is a round of a long task.
    pub round: Option<Round>,
    pub observed: Observations,
    #[serde(skip_serializing_if = "super::is_default")]
    pub sync: SyncState,
    lifecycle: Lifecycle,
    report: Option<AgentReport>,
    outcome: Outcome,
    change: ChangeRecord,
    is_pruned: bool,

    // The store keeps the fields below in tables of their own, and fills them in when it reads the run.
    /// The run's model calls, or `None` if it had no model gateway.
    #[serde(skip)]
    pub usage: Option<Usage>,
    #[serde(skip)]
    pub actions: Vec<ActionRequest>,
    #[serde(skip)]
    last_operation: Option<Operation>,
}

/// The state of the project that a run started from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StartingPoint {
    /// The digest of the source files in the run's base, or `None` until the run has a workspace. Later this includes
    /// any steps that were applied and any syncs, so that it always describes what the checks ran on.
    pub source: Option<Digest>,
    /// The commit that was checked out when the run began, or the commit that the task's `from` names. A sync moves
    /// this and `branch` along with the sandbox's HEAD.
    pub commit: Option<String>,
    /// The branch that was checked out when the run began, unless the task starts `from` a commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The task's own branch, if the run began at its tip. `commit` is then that tip.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continued_branch: Option<String>,
    /// The branch that the task's `from` names, unless that is a default branch such as `main`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_branch: Option<String>,
    /// The branches that the run may want to merge, each with its tip. It sees them even if it starts `from` a commit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shown_refs: Vec<(String, String)>,
    /// The blob that lists the base's source files, by which a merge follows the project's later renames.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listing: Option<Digest>,
    /// When this run made the base that all candidates of its group start from, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_at: Option<Timestamp>,
    /// The runs of earlier tasks whose unapplied changes were added to the base.
    pub built_on: Vec<String>,
    /// The [`Change::digest`](super::change::Change::digest) of the change that the run took over from an earlier run
    /// of its task. It shows whether the run has left that change as it was.
    #[serde(rename = "began_with")]
    pub carried_change_digest: Option<Digest>,
    /// The blob that holds that same change.
    #[serde(rename = "carried")]
    pub carried_change_blob: Option<Digest>,
    /// The moment from which times in the terminal recording are counted.
    pub recorded_from: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryRequest {
    /// The run whose change and conversation the retry continues, or `None` for a fresh start.
    pub from: Option<RunKey>,
    pub message: Option<String>,
    /// How many of the task's runs had been applied when the retry was requested.
    pub applied: usize,
    /// This is set if `land --retry` asked for the run, whose change then goes back to the merge queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub landing: Option<LandOptions>,
    /// What the task's pull request had received, if the retry is to answer that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feedback: Option<Feedback>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct LandOptions {
    /// Whether each change also becomes a commit on the current branch.
    pub commit: bool,
}

impl Run {
    /// Creates a run in the admitted phase. The store assigns its key.
    pub fn admit(task: TaskKey, number: u32, retry: Option<RetryRequest>, now: Timestamp) -> Self {
        Self { task, number, retry, started_at: now, ..Self::default() }
    }

    /// Attaches the run's latest operation. The store calls this when it reads a run.
    pub fn with_last_operation(self, last_operation: Option<Operation>) -> Self {
        Self { last_operation, ..self }
    }

    /// Returns whether neither a runner nor a reviewer is working on the run.
    pub fn is_settled(&self) -> bool {
        self.phase() == Phase::Finished && self.reviews().iter().all(|review| review.approves.is_some())
    }

    /// Returns whether the run got as far as having a workspace, which may have been removed since.
    pub fn had_workspace(&self) -> bool {
        self.start.source.is_some()
    }

    /// Returns whether retention has removed the run's events, change and recording.
    pub fn is_pruned(&self) -> bool {
        self.is_pruned
    }

    /// Returns an action that failed although the run was accepted, unless another request for it has succeeded.
    pub fn failed_action(&self) -> Option<&ActionRequest> {
        if !self.is_accepted() {
            return None;
        }
        let has_succeeded =
            |name: &str| self.actions.iter().any(|other| other.name == name && other.has_taken_effect());
        self.actions.iter().find(|action| action.stage == Stage::Failed && !has_succeeded(&action.name))
    }

    /// Records how the agent ended and what it changed, and moves the run to the checking phase.
    pub fn end_work(&mut self, end: RunEnd, change: ChangeSummary, now: Timestamp) {
        self.refuse_operation(RUN_ENDED_FIRST.into(), now);
        self.lifecycle.start_checking();
        self.outcome.set_end(end);
        self.replace_change(change.size, change.flags);
        self.change.draft.marked_hunks.clear();
        self.change.unstorable = change.unstorable;
        self.change.has_kept_files = change.has_kept_files;
        match change.taken_to {
            Some(ChangeDestination::WorkingTree) => self.change.decide(ChangeState::Applied { is_partial: false }, now),
            Some(ChangeDestination::Branch) => self.change.decide(ChangeState::Branched { is_partial: false }, now),
            // A `--force` that was given while the agent was still working says nothing about the final change.
            None => self.change.was_forced = false,
        }
    }

    /// Records a verdict, which replaces any earlier one. An undecided change is verified if it passes.
    pub fn record_verdict(&mut self, judgement: Judgement, inspection: Inspection) {
        if self.has_undecided_change() {
            self.change.state.set_verified(judgement == Judgement::Verified);
        }
        self.outcome.judge(judgement, inspection);
    }

    /// Records the user's answer for a round of a long task that needs their approval. An approval verifies the round,
    /// and an `objection` rejects it.
    pub fn record_round_approval(&mut self, objection: Option<String>) {
        let mut inspection = self.inspection().clone();
        self.change.state.set_verified(objection.is_none());
        let judgement = match objection {
            Some(reason) => {
                inspection.objections.push(reason.clone());
                Judgement::Rejected { reason }
            }
            None => Judgement::Verified,
        };
        self.outcome.judge(judgement, inspection);
    }

    /// Records that the user has edited the finished change. The change is a candidate until it has been checked again.
    pub fn record_edit(&mut self, size: ChangeSize, flags: Vec<ChangeFlag>, why_unchecked: Option<String>) {
        self.outcome.invalidate(why_unchecked);
        self.change.size = size;
        self.change.flags = flags;
        self.change.state.set_verified(false);
        // The edit may have renumbered the hunks.
        self.change.draft.marked_hunks.clear();
    }

    /// Moves the run to the finished phase. An operation that is still pending is refused, since no runner is left to
    /// do it.
    pub fn finish(&mut self, now: Timestamp) {
        self.refuse_operation(RUN_ENDED_FIRST.into(), now);
        self.stop_comparing();
        self.lifecycle.finish(now);
    }

    /// Drops every reference to a blob, after retention has removed the run's evidence.
    pub fn prune(&mut self) {
        self.is_pruned = true;
        self.observed.conversation = None;
        self.start.carried_change_blob = None;
        self.start.listing = None;
        self.observed.history.pack = None;
        self.change.prepared_branch = None;
        self.sync = SyncState { count: self.sync.count, ..SyncState::default() };
        self.change.steps.clear();
        self.change.resolutions.clear();
    }
}
