//! What has become of a run's change. The change's files are stored separately.
//!
//! ```text
//! candidate ⇄ verified ─▶ writing ─▶ applied ⇄ undone
//! ```
//!
//! A *candidate* is a change that has not been verified, and it can be applied too. A candidate or verified change is
//! *undecided*, or in review. It can also be discarded, or committed to a branch.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Run, Verdict};
use crate::domain::candidate::CrossTestResult;
use crate::domain::change::conflict::Resolution;
use crate::domain::change::{ChangeSize, Digest};
use crate::domain::is_default;
use crate::domain::review::{Branch, ChangeFlag, DraftReview, ReviewResult};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ChangeRecord {
    pub state: ChangeState,
    pub size: ChangeSize,
    pub flags: Vec<ChangeFlag>,
    pub reviews: Vec<ReviewResult>,
    pub edited: Vec<String>,
    pub steps: Vec<Digest>,
    /// The branches that hold the change, with the most recently written one last.
    pub branches: Vec<Branch>,
    /// The branch as it will be once a runner has moved it, so that the next runner knows that commit after a crash.
    #[serde(skip_serializing_if = "is_default")]
    pub prepared_branch: Option<Branch>,
    pub unstorable: Vec<String>,
    pub has_kept_files: bool,
    pub decided_at: Option<Timestamp>,
    /// Whether the last successful apply or commit to a branch was requested with `--force`.
    pub was_forced: bool,
    pub has_forced_step: bool,
    pub completed_operations: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub was_verified_again: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub resolutions: Vec<Resolution>,
    #[serde(skip_serializing_if = "is_default")]
    pub landed_commit: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub draft: DraftReview,
    #[serde(skip_serializing_if = "is_default")]
    pub cross_tests: Vec<CrossTestResult>,
    #[serde(skip_serializing_if = "is_default")]
    pub lost_to: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub(super) enum ChangeState {
    /// The run has not ended, or it changed nothing.
    #[default]
    Empty,
    /// The change waits for a decision, and has not been verified.
    Candidate {
        hold: Option<AutoApplyHold>,
    },
    /// The change waits for a decision, and has been verified.
    Verified {
        hold: Option<AutoApplyHold>,
    },
    /// An apply has written the files, and has not yet read them back to confirm them. It may still be rolled back.
    Writing {
        hold: Option<AutoApplyHold>,
    },
    /// The change, or a part of it, is in the user's working tree.
    Applied {
        is_partial: bool,
    },
    /// The change is on a branch and not in the working tree. `is_partial` means that the tree does hold some earlier
    /// work, which was applied while the run was live.
    Branched {
        is_partial: bool,
    },
    Discarded,
    Undone,
}

/// Why a change has not been applied although its task asks for an automatic apply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AutoApplyHold {
    pub reason: String,
    /// A file that git keeps during a rebase, a merge or the like. The apply is tried again once the file is gone.
    pub git_marker: Option<PathBuf>,
}

/// What a runner found in the workspace after the agent ended.
#[derive(Debug, Clone, Default)]
pub struct ChangeSummary {
    pub size: ChangeSize,
    pub flags: Vec<ChangeFlag>,
    /// The paths that the run wrote and that a change cannot hold.
    pub unstorable: Vec<String>,
    /// Whether the run's files are kept on disk, because the change does not hold all of its work.
    pub has_kept_files: bool,
    /// Where all of the work already is, if the user applied it or committed it to a branch while the run was live.
    pub taken_to: Option<ChangeDestination>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeDestination {
    WorkingTree,
    Branch,
}

named_enum!(
    /// The state of a change or an action, as JSON output and events name it. For a change, `applied` means written and
    /// `confirmed` means read back as well. Only an action can be `failed` or `unknown`.
    Stage {
        Candidate = "candidate",
        Verified = "verified",
        Applied = "applied",
        Confirmed = "confirmed",
        Discarded = "discarded",
        Undone = "undone",
        Failed = "failed",
        Unknown = "unknown",
    }
);

impl ChangeState {
    fn hold(&self) -> Option<&AutoApplyHold> {
        match self {
            Self::Candidate { hold } | Self::Verified { hold } | Self::Writing { hold } => hold.as_ref(),
            _ => None,
        }
    }

    /// Makes the change verified, or else a candidate. Any hold that it has is kept.
    pub(super) fn set_verified(&mut self, is_verified: bool) {
        let hold = self.hold().cloned();
        *self = if is_verified { Self::Verified { hold } } else { Self::Candidate { hold } };
    }
}

impl ChangeRecord {
    pub(super) fn decide(&mut self, state: ChangeState, now: Timestamp) {
        self.state = state;
        self.decided_at = Some(now);
        self.draft.is_marked = false;
    }
}

impl Run {
    /// Returns the change's state as JSON output and events name it, or `None` if the run has no change.
    pub fn stage(&self) -> Option<Stage> {
        match self.change.state {
            ChangeState::Empty => None,
            ChangeState::Candidate { .. } => Some(Stage::Candidate),
            ChangeState::Verified { .. } => Some(Stage::Verified),
            ChangeState::Writing { .. } => Some(Stage::Applied),
            ChangeState::Applied { .. } | ChangeState::Branched { .. } => Some(Stage::Confirmed),
            ChangeState::Discarded => Some(Stage::Discarded),
            ChangeState::Undone => Some(Stage::Undone),
        }
    }

    /// Returns whether the change waits to be applied or discarded.
    pub fn has_undecided_change(&self) -> bool {
        matches!(self.change.state, ChangeState::Candidate { .. } | ChangeState::Verified { .. })
    }

    /// Returns whether something that the run wrote is in the working tree, and so can be undone.
    pub fn is_in_working_tree(&self) -> bool {
        !self.change.steps.is_empty() || matches!(self.change.state, ChangeState::Applied { .. })
    }

    /// Returns whether all of the run's work has been applied to the working tree.
    pub fn is_all_in_working_tree(&self) -> bool {
        self.change.state == ChangeState::Applied { is_partial: false }
    }

    /// Returns whether only a part of the change is in the working tree.
    pub fn is_partial(&self) -> bool {
        matches!(
            self.change.state,
            ChangeState::Applied { is_partial: true } | ChangeState::Branched { is_partial: true }
        )
    }

    /// Returns whether the change is on a branch and not in the working tree.
    pub fn is_only_branched(&self) -> bool {
        matches!(self.change.state, ChangeState::Branched { .. })
    }

    pub fn size(&self) -> ChangeSize {
        self.change.size
    }

    /// Returns the flags of the change's files.
    pub fn file_flags(&self) -> Vec<ChangeFlag> {
        self.proof().relax(&self.change.flags)
    }

    /// Returns the holds that come from the change's tests, followed by the flags of its files.
    pub fn flags(&self) -> Vec<ChangeFlag> {
        [self.proof().holds(), self.file_flags()].concat()
    }

    /// Returns the first reason why nothing may follow from the verdict without the user, if there is one.
    pub fn first_hold(&self) -> Option<ChangeFlag> {
        self.proof().first_hold(&self.change.flags)
    }

    /// Returns whether the user has had the checks run again after the agent ended.
    pub fn was_verified_again(&self) -> bool {
        self.change.was_verified_again
    }

    pub fn mark_verified_again(&mut self) {
        self.change.was_verified_again = true;
    }

    pub fn reviews(&self) -> &[ReviewResult] {
        &self.change.reviews
    }

    /// Returns the files of the change that the user has edited.
    pub fn edited(&self) -> &[String] {
        &self.change.edited
    }

    /// Returns the blobs of the changes that were applied while the run was live, oldest first. The run's own change is
    /// what the agent did after the last of these steps.
    pub fn steps(&self) -> &[Digest] {
        &self.change.steps
    }

    pub fn has_forced_step(&self) -> bool {
        self.change.has_forced_step
    }

    /// Returns the branch that the change was last committed to.
    pub fn branch(&self) -> Option<&Branch> {
        self.change.branches.last()
    }

    pub fn branches(&self) -> &[Branch] {
        &self.change.branches
    }

    /// See [`ChangeRecord::prepared_branch`].
    pub fn prepared_branch(&self) -> Option<&Branch> {
        self.change.prepared_branch.as_ref()
    }

    pub fn prepare_branch(&mut self, branch: Branch) {
        self.change.prepared_branch = Some(branch);
    }

    /// See [`ChangeSummary::unstorable`].
    pub fn unstorable(&self) -> &[String] {
        &self.change.unstorable
    }

    /// See [`ChangeSummary::has_kept_files`].
    pub fn has_kept_files(&self) -> bool {
        self.change.has_kept_files
    }

    /// Returns when the change was last applied, undone or discarded.
    pub fn decided_at(&self) -> Option<Timestamp> {
        self.change.decided_at
    }

    /// Returns why the change has not been applied although its task asks for an automatic apply.
    pub fn auto_apply_hold_reason(&self) -> Option<&str> {
        Some(&self.change.state.hold()?.reason)
    }

    /// See [`AutoApplyHold::git_marker`].
    pub fn git_marker(&self) -> Option<&PathBuf> {
        self.change.state.hold()?.git_marker.as_ref()
    }

    /// Sets or clears the reason why an undecided change is not applied automatically.
    pub fn set_auto_apply_hold(&mut self, new_hold: Option<AutoApplyHold>) {
        if let ChangeState::Candidate { hold } | ChangeState::Verified { hold } = &mut self.change.state {
            *hold = new_hold;
        }
    }

    /// Stops the scheduler from watching for the end of a rebase, a merge or the like on behalf of this change.
    pub fn stop_waiting_for_git(&mut self) {
        let hold = self.change.state.hold().map(|hold| AutoApplyHold { git_marker: None, ..hold.clone() });
        self.set_auto_apply_hold(hold);
    }

    /// Records that an apply has written the files of an undecided change, and has yet to read them back.
    pub fn mark_written(&mut self) {
        if self.has_undecided_change() {
            self.change.state = ChangeState::Writing { hold: self.change.state.hold().cloned() };
        }
    }

    /// Puts a change back in review after its write has been rolled back.
    pub fn roll_back_write(&mut self) {
        if matches!(self.change.state, ChangeState::Writing { .. }) {
            self.change.state.set_verified(self.verdict() == Some(Verdict::Verified));
        }
    }

    pub fn mark_applied(&mut self, is_partial: bool, now: Timestamp) {
        self.change.decide(ChangeState::Applied { is_partial }, now);
        self.change.landed_commit = None;
    }

    /// Records a commit to `branch`. A finished change that is not in the working tree then no longer waits for review.
    pub fn mark_branched(&mut self, branch: Branch, now: Timestamp) {
        if !self.is_live() && self.stage() != Some(Stage::Confirmed) {
            self.change.decide(ChangeState::Branched { is_partial: false }, now);
        }
        self.change.prepared_branch = None;
        self.change.branches.retain(|other| other.name != branch.name);
        self.change.branches.push(branch);
    }

    /// Records a push or a pull request, unless the run has been committed to a branch again in the meantime.
    pub fn update_branch(&mut self, branch: &Branch) {
        if let Some(latest) = self.change.branches.last_mut()
            && latest.name == branch.name
            && latest.commit == branch.commit
        {
            *latest = branch.clone();
        }
    }

    /// Records that the last apply was undone. `has_earlier_applies` says whether an earlier one is still in the tree.
    pub fn mark_undone(&mut self, has_earlier_applies: bool, now: Timestamp) {
        let state = match self.change.state {
            ChangeState::Applied { .. } if has_earlier_applies => ChangeState::Applied { is_partial: true },
            ChangeState::Applied { .. } if self.change.branches.is_empty() => ChangeState::Undone,
            ChangeState::Applied { .. } | ChangeState::Branched { .. } => {
                ChangeState::Branched { is_partial: has_earlier_applies }
            }
            // Undoing a step leaves the rest of the change as it was.
            _ => return,
        };
        self.change.decide(state, now);
    }

    pub fn discard(&mut self, now: Timestamp) {
        self.change.decide(ChangeState::Discarded, now);
    }

    /// Records that the pending operation has applied `step` while the run is live.
    pub fn add_step(&mut self, step: Digest) {
        self.change.has_forced_step |= self.is_forced();
        self.change.steps.push(step);
    }

    pub fn remove_last_step(&mut self) {
        self.change.steps.pop();
        self.sync.limit_steps(self.change.steps.len());
    }

    pub fn replace_steps(&mut self, steps: Vec<Digest>) {
        self.change.steps = steps;
        self.sync.limit_steps(0);
    }

    pub fn set_size(&mut self, size: ChangeSize) {
        self.change.size = size;
    }

    pub fn set_flags(&mut self, flags: Vec<ChangeFlag>) {
        self.change.flags = flags;
    }

    /// Replaces the change with one that checkrein has rewritten before the verdict. The new change is a candidate.
    pub fn replace_change(&mut self, size: ChangeSize, flags: Vec<ChangeFlag>) {
        self.change.size = size;
        self.change.flags = flags;
        self.change.state = if size.files > 0 { ChangeState::Candidate { hold: None } } else { ChangeState::Empty };
    }

    pub fn add_edited_file(&mut self, path: String) {
        if !self.change.edited.contains(&path) {
            self.change.edited.push(path);
        }
    }

    /// Returns the conflicts that the user has resolved, oldest first.
    pub fn resolutions(&self) -> &[Resolution] {
        &self.change.resolutions
    }

    /// Records the user's resolution of a conflict, which replaces any earlier one for the same file.
    pub fn add_resolution(&mut self, resolution: Resolution) {
        self.add_edited_file(resolution.path.to_string());
        self.change.resolutions.retain(|earlier| earlier.path != resolution.path);
        self.change.resolutions.push(resolution);
    }

    /// Drops the resolutions, once a sync has written them into the sandbox.
    pub fn clear_resolutions(&mut self) {
        self.change.resolutions.clear();
    }

    /// Returns the commit on the user's own branch that `land --commit` made of the change.
    pub fn landed_commit(&self) -> Option<&str> {
        self.change.landed_commit.as_deref()
    }

    pub fn set_landed_commit(&mut self, commit: String) {
        self.change.landed_commit = Some(commit);
    }

    pub fn draft_review(&self) -> &DraftReview {
        &self.change.draft
    }

    pub fn set_draft_review(&mut self, draft: DraftReview) {
        self.change.draft = draft;
    }

    /// Returns how the change fared against the new tests of the other candidates.
    pub fn cross_tests(&self) -> &[CrossTestResult] {
        &self.change.cross_tests
    }

    pub fn record_cross_test(&mut self, result: CrossTestResult) {
        self.change.cross_tests.retain(|earlier| earlier.tests_of != result.tests_of);
        self.change.cross_tests.push(result);
    }

    /// Returns the candidate whose apply discarded this one.
    pub fn lost_to(&self) -> Option<&str> {
        self.change.lost_to.as_deref()
    }

    /// Discards the change because the candidate `winner` has been applied.
    pub fn lose_to(&mut self, winner: String, now: Timestamp) {
        self.discard(now);
        self.change.lost_to = Some(winner);
    }

    /// Adds the result of a reviewer, or replaces the earlier result of the same reviewer task.
    pub fn record_review(&mut self, review: ReviewResult) {
        match self.change.reviews.iter_mut().find(|known| known.task == review.task) {
            Some(known) => *known = review,
            None => self.change.reviews.push(review),
        }
    }
}
