//! An operation is one request to do something with a run's change: apply it, undo it, commit it to a branch, or check
//! it again.
//!
//! A command stores the operation, and a runner carries it out. A run has at most one pending operation.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use super::id::OperationId;
use super::review::ChangeSelection;
use super::run::Findings;

#[derive(Debug, Clone, PartialEq)]
pub struct Operation {
    pub id: OperationId,
    pub request: OperationRequest,
    pub requested_at: Timestamp,
    /// Whether the agent was still working when the operation was requested.
    pub is_on_live_run: bool,
    /// The value of `CHECKREIN_LOG` in the command that requested the operation.
    pub log_level: Option<String>,
    pub status: OperationStatus,
    /// The results of the checks that the operation ran before writing, if it had to run any. This is unrelated to
    /// [`OperationRequest::Recheck`].
    pub recheck: Option<Findings>,
}

/// What an operation is to do, with its options.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum OperationRequest {
    /// Writes the selected part of the change to the user's working tree.
    Apply { selection: ChangeSelection, force: bool },
    /// Applies the whole change because the task's `apply` setting says so. It is never forced.
    AutomaticApply,
    /// Puts the whole change in the project's merge queue. With `commit`, it also becomes a commit on the current branch.
    /// `is_automatic` is set if it follows from a retry, so that the user has not seen this change.
    Land { commit: bool, is_automatic: bool },
    /// Writes back a change that was applied before and has since vanished from the project.
    Reapply { force: bool },
    /// Takes the run's last apply back out of the working tree.
    Undo,
    /// Commits the selected part of the change to a branch. Without `keep_commits`, the project's default applies.
    Branch {
        selection: ChangeSelection,
        name: String,
        message: Option<String>,
        force: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        keep_commits: Option<bool>,
    },
    /// Verifies the change again after the user has edited it.
    Recheck,
    /// Runs the checks again because the user asked for that.
    Verify,
    /// Runs the new tests of the other candidates for the same task against this change.
    CrossTest,
}

#[derive(Debug, Clone, PartialEq)]
pub enum OperationStatus {
    Pending,
    Done {
        at: Timestamp,
    },
    /// The operation failed or was not allowed, and wrote nothing.
    Refused {
        at: Timestamp,
        reason: String,
    },
    /// An automatic apply stopped because git was in the middle of a rebase or the like. A new operation follows later.
    Postponed {
        at: Timestamp,
    },
}

impl Operation {
    pub fn is_pending(&self) -> bool {
        self.status == OperationStatus::Pending
    }

    /// Returns why the operation was refused, if it was.
    pub fn refusal(&self) -> Option<&str> {
        match &self.status {
            OperationStatus::Refused { reason, .. } => Some(reason),
            _ => None,
        }
    }
}

impl OperationRequest {
    /// Returns the name that the store and the log use for this kind of operation.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Apply { .. } => "apply",
            Self::AutomaticApply => "automatic-apply",
            Self::Land { .. } => "land",
            Self::Reapply { .. } => "reapply",
            Self::Undo => "undo",
            Self::Branch { .. } => "branch",
            Self::Recheck => "recheck",
            Self::Verify => "verify",
            Self::CrossTest => "cross-test",
        }
    }

    /// Returns whether `--force` was given, or `None` for an operation that cannot be forced.
    pub fn force(&self) -> Option<bool> {
        match self {
            Self::Apply { force, .. } | Self::Reapply { force } | Self::Branch { force, .. } => Some(*force),
            Self::AutomaticApply | Self::Land { .. } => Some(false),
            Self::Undo | Self::Recheck | Self::Verify | Self::CrossTest => None,
        }
    }

    /// Returns whether the operation takes the change, by writing it to the working tree or to a branch.
    pub fn takes_change(&self) -> bool {
        self.force().is_some()
    }

    /// Returns whether the operation goes through the project's merge queue.
    pub fn is_for_merge_queue(&self) -> bool {
        matches!(self, Self::AutomaticApply | Self::Land { .. })
    }

    /// Returns whether checkrein started the operation without the user.
    pub fn is_automatic(&self) -> bool {
        matches!(self, Self::AutomaticApply | Self::Land { is_automatic: true, .. } | Self::CrossTest)
    }

    pub fn is_forced(&self) -> bool {
        self.force() == Some(true)
    }
}
