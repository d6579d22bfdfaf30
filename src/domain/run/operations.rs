//! How a run's state follows the operations on its change.

use jiff::Timestamp;

use super::change_state::ChangeState;
use super::{Findings, Phase, Run};
use crate::domain::operation::{Operation, OperationRequest, OperationStatus};

impl Run {
    /// Returns the request that a runner still has to carry out, if there is one.
    pub fn pending_operation_request(&self) -> Option<&OperationRequest> {
        self.pending_operation().map(|operation| &operation.request)
    }

    pub fn pending_operation(&self) -> Option<&Operation> {
        self.last_operation.as_ref().filter(|operation| operation.is_pending())
    }

    /// Returns the latest operation, whatever its status.
    pub fn last_operation(&self) -> Option<&Operation> {
        self.last_operation.as_ref()
    }

    /// Returns whether the latest operation is a request to verify the change again.
    pub fn was_last_asked_to_verify(&self) -> bool {
        self.last_operation().is_some_and(|operation| operation.request == OperationRequest::Verify)
    }

    /// Returns whether a runner is trying the other candidates' tests on the change.
    pub fn is_cross_testing(&self) -> bool {
        self.phase() == Phase::Operating
            && self.last_operation().is_some_and(|operation| operation.request == OperationRequest::CrossTest)
    }

    /// Returns whether the change waits in its project's merge queue, or is being landed.
    pub fn is_in_merge_queue(&self) -> bool {
        self.pending_operation_request().is_some_and(OperationRequest::is_for_merge_queue)
    }

    /// Returns how many operations have succeeded. An apply writes its own number, which is this count plus one, into
    /// its journal on disk. A journal with a higher number than this is therefore from an apply that did not finish.
    pub fn completed_operations(&self) -> u32 {
        self.change.completed_operations
    }

    /// Returns whether the pending apply or commit, or else the last successful one, was requested with `--force`.
    pub fn is_forced(&self) -> bool {
        self.pending_operation_request().and_then(OperationRequest::force).unwrap_or(self.change.was_forced)
    }

    /// Returns why the latest operation wrote nothing, unless the change has been discarded since.
    pub fn apply_refusal(&self) -> Option<&str> {
        let operation = self.current_operation()?;
        let is_discarded_since =
            self.change.state == ChangeState::Discarded && self.decided_at() >= Some(operation.requested_at);
        if is_discarded_since { None } else { operation.refusal() }
    }

    /// Returns the results of the checks that the latest operation ran before writing.
    pub fn findings_before_write(&self) -> Option<&Findings> {
        self.current_operation()?.recheck.as_ref()
    }

    /// Returns the latest operation if it was about the change as it is now. An operation on a live run was about the
    /// work up to that moment, so it stops counting once the agent has ended.
    fn current_operation(&self) -> Option<&Operation> {
        self.last_operation.as_ref().filter(|operation| !operation.is_on_live_run || self.phase() == Phase::Working)
    }

    /// Makes `operation` the pending one. A finished run then needs a runner again.
    pub fn begin_operation(&mut self, operation: Operation) {
        self.lifecycle.start_operating();
        self.stop_waiting_for_git();
        self.last_operation = Some(operation);
    }

    pub fn record_recheck(&mut self, findings: Findings) {
        if let Some(operation) = self.pending_operation_mut() {
            operation.recheck = Some(findings);
        }
    }

    // The transitions below do nothing if no operation is pending. A runner that recovers from a crash may repeat them.

    pub fn complete_operation(&mut self, now: Timestamp) {
        let is_forced = self.is_forced();
        if self.close_operation(OperationStatus::Done { at: now }) {
            self.change.was_forced = is_forced;
            self.change.completed_operations += 1;
        }
    }

    /// Call this once anything that the operation wrote has been rolled back.
    pub fn refuse_operation(&mut self, reason: String, now: Timestamp) {
        if self.close_operation(OperationStatus::Refused { at: now, reason }) {
            self.roll_back_write();
        }
    }

    /// Closes an automatic apply that has to wait for git. Unlike a refusal, this lets the apply be tried again.
    pub fn postpone_operation(&mut self, now: Timestamp) {
        if self.close_operation(OperationStatus::Postponed { at: now }) {
            self.roll_back_write();
        }
    }

    /// Returns whether an operation was pending.
    fn close_operation(&mut self, status: OperationStatus) -> bool {
        let Some(operation) = self.pending_operation_mut() else { return false };
        operation.status = status;
        self.set_activity(None);
        true
    }

    fn pending_operation_mut(&mut self) -> Option<&mut Operation> {
        self.last_operation.as_mut().filter(|operation| operation.is_pending())
    }
}
