//! Queries and commands about a run's change.

use crate::config::task::ChecksReplacement;
use crate::domain::change::{Change, ChangeSize};
use crate::domain::path::RelPath;
use crate::domain::review::{Branch, ChangeSelection};
use crate::domain::run::{Run, RunKey};
use crate::domain::task::Task;
use crate::engine::apply::diff::{self, ChangeWithContents};
use crate::engine::apply::{automatic, changes, discard, editor, request};
use crate::engine::branches::{self, push};
use crate::engine::{
    BranchOptions, EditResult, Engine, FinishedOperation, OperationHandle, PushOptions, Target, verify,
};
use crate::error::Result;
use crate::workspace;

/// What an apply or a commit has really written.
pub struct WrittenChange {
    pub change: Change,
    pub size: ChangeSize,
}

// Queries.
impl Engine {
    /// Returns the run's change with its contents. For a live run that is what the agent has written so far.
    pub fn diff(&self, task: &Task, run: &Run) -> Result<ChangeWithContents> {
        diff::diff(self, task, run)
    }

    /// Returns the stored change, which leaves out any steps that were applied while the run was live.
    pub fn stored_change(&self, run: RunKey) -> Result<Change> {
        self.store.change(run)
    }

    /// Returns what is left to decide on, or the whole change once all of it is applied.
    pub fn shown_change(&self, run: &Run) -> Result<Change> {
        changes::for_display(&self.store, run, &self.blobs())
    }

    /// Returns what each apply that has not been undone wrote, oldest first.
    pub fn applied_changes(&self, run: RunKey) -> Result<Vec<Change>> {
        self.store.applied(run)
    }

    /// Returns what the run's last apply wrote to the working tree.
    pub fn written_to_tree(&self, run: &Run) -> Result<WrittenChange> {
        let change = self.store.applied(run.key)?.pop().unwrap_or_default();
        Ok(self.measure(run, change))
    }

    /// Returns what `branch` holds of the run's work.
    pub fn written_to_branch(&self, run: &Run, branch: &Branch) -> Result<WrittenChange> {
        Ok(self.measure(run, changes::load(&self.blobs(), branch.change)?))
    }

    /// Returns the branch that the target's change goes to if the user names none.
    pub fn usual_branch(&self, target: &Target) -> Result<Option<String>> {
        branches::request::usual_branch(self, target)
    }

    /// Returns a warning if the run was built on another task's change that is not in the project.
    pub fn missing_dependency_warning(&self, task: &Task, run: &Run) -> Result<Option<String>> {
        request::missing_dependency_warning(&self.store, task, run)
    }

    /// Returns a warning if a task that comes after this one is done, and may need this one's change.
    pub fn finished_dependents_warning(&self, task: &Task) -> Result<Option<String>> {
        request::finished_dependents_warning(&self.store, task)
    }

    /// Describes a rebase, merge or the like in the project. Aborting that would wipe out the run's change.
    pub fn unfinished_git_operation(&self, task: &Task, run: &Run) -> Result<Option<String>> {
        Ok(automatic::unfinished_git_operation(&self.store, task, run)?.map(|operation| operation.to_string()))
    }

    fn measure(&self, run: &Run, change: Change) -> WrittenChange {
        // The size is only for display, and the write has already succeeded.
        let size = workspace::diff::size(&change, &self.blobs()).unwrap_or(run.size());
        WrittenChange { change, size }
    }
}

// Commands. Those that return an `OperationHandle` return before a runner has done the work.
impl Engine {
    /// Requests that the selected part of a change be written to the working tree.
    pub fn apply(&self, target: &Target, selection: ChangeSelection, force: bool) -> Result<OperationHandle> {
        verify::request::stop_comparing(self, target)?;
        request::request_apply(self, target, force, selection)
    }

    /// Requests that a change be committed to a branch.
    pub fn commit_to_branch(&self, target: &Target, options: BranchOptions) -> Result<OperationHandle> {
        verify::request::stop_comparing(self, target)?;
        branches::request::request(self, target, options)
    }

    /// Requests that the checks run again, after storing any `replacement` for them. Returns `None` if they were
    /// replaced but cannot run now.
    pub fn verify(
        &self,
        target: &Target,
        replacement: Option<&ChecksReplacement>,
        on: Option<&str>,
    ) -> Result<Option<OperationHandle>> {
        verify::request::verify(self, target, replacement, on)
    }

    /// Requests that the last apply be taken back.
    pub fn undo(&self, target: &Target) -> Result<OperationHandle> {
        request::request_undo(self, target)
    }

    /// Waits until an operation is over. `on_progress` is called with the run each time that the store changes.
    pub fn wait_for(&self, operation: OperationHandle, on_progress: impl FnMut(&Run)) -> Result<FinishedOperation> {
        operation.wait(self, on_progress)
    }

    /// Pushes the run's branch, and opens its pull request if one is called for.
    pub fn push(&self, task: &Task, run: &Run, options: PushOptions) -> Result<String> {
        push::push(self, task, run, options)
    }

    /// Discards a change that is in review. It can still be read afterwards.
    pub fn discard(&self, target: &Target) -> Result<()> {
        verify::request::stop_comparing(self, target)?;
        discard::discard(self, target)
    }

    /// Opens one file of a change in the user's editor, and makes the edit a part of the change.
    pub fn edit(&self, target: &Target, path: &RelPath) -> Result<EditResult> {
        verify::request::stop_comparing(self, target)?;
        editor::edit(self, target, path)
    }
}
