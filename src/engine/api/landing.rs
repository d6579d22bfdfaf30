//! Queries and commands about conflicts, the merge queue, and the candidates of a group.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use crate::domain::candidate::Candidate;
use crate::domain::change::conflict::Conflict;
use crate::domain::review::{ChangeSelection, DraftReview};
use crate::domain::run::{LandOptions, RunKey};
use crate::domain::task::Task;
use crate::engine::apply::conflicts;
use crate::engine::apply::diff::{self, ChangeWithContents};
use crate::engine::ipc::wake;
use crate::engine::landing::{forecast, request};
use crate::engine::{
    ConflictChoice, Consent, Engine, MergeForecast, OpenConflict, OperationHandle, ReadyChanges, Target, TaskStatus,
    candidates, runs, verify,
};
use crate::error::Result;

// Queries.
impl Engine {
    /// Predicts the conflicts of each task that is in review. A forecast is missing if it is not ready by `deadline`.
    pub fn forecasts(&self, statuses: &[TaskStatus], deadline: Instant) -> HashMap<RunKey, MergeForecast> {
        forecast::forecasts(self, statuses, deadline)
    }

    /// Returns the branch that is checked out in the task's project, if there is one.
    pub fn current_branch(&self, task: &Task) -> Option<String> {
        forecast::current_branch(task)
    }

    /// Sorts the changes in review in `project` by whether they can land without a look from the user.
    pub fn ready_changes(&self, project: &Path) -> Result<ReadyChanges> {
        request::ready_changes(self, project)
    }

    /// Returns the conflicts that an apply of the selected part of a change would meet.
    pub fn conflicts(&self, target: &Target, selection: &ChangeSelection) -> Result<Vec<OpenConflict>> {
        conflicts::find(self, target, selection)
    }

    /// Returns the candidates of the task's group, best first. For a task without a group there are none.
    pub fn candidates(&self, task: &Task) -> Result<Vec<Candidate>> {
        self.store.read_transaction(|| candidates::ranked(&self.store, task))
    }

    /// Returns the change that turns the result of the run `from` into that of the run `to`.
    pub fn diff_between(&self, from: RunKey, to: RunKey) -> Result<ChangeWithContents> {
        diff::between(self, from, to)
    }
}

// Commands.
impl Engine {
    /// Puts changes in the merge queue. Returns each target with its operation, or with the reason why it has none.
    pub fn land(&self, targets: Vec<Target>, options: LandOptions) -> Result<Vec<(Target, Result<OperationHandle>)>> {
        request::land(self, targets, options)
    }

    /// Retries tasks one after another, and lands each before the next starts. Returns what each retry has to say.
    pub fn retry_in_turn(
        &self,
        targets: &[Target],
        options: LandOptions,
        consent: Consent<'_>,
    ) -> Vec<Result<Option<String>>> {
        request::retry_in_turn(self, targets, options, consent)
    }

    /// Opens a conflict in the user's editor or merge tool, and returns the resolved text.
    pub fn edit_conflict(
        &self,
        target: &Target,
        conflict: &Conflict,
        start: Option<Vec<u8>>,
        wants_merge_tool: bool,
    ) -> Result<Vec<u8>> {
        conflicts::edit(self, target, conflict, start, wants_merge_tool)
    }

    /// Records how the user has resolved a conflict. The next apply uses that.
    pub fn resolve_conflict(&self, target: &Target, conflict: &Conflict, choice: ConflictChoice) -> Result<()> {
        verify::request::stop_comparing(self, target)?;
        conflicts::resolve(self, target, conflict, choice)
    }

    /// Stores the marks and comments that the user has made on a run's change.
    pub fn save_draft_review(&self, run: RunKey, draft: DraftReview) -> Result<()> {
        runs::update(&self.store, run, |run| run.set_draft_review(draft))?;
        wake::announce_change(&self.paths);
        Ok(())
    }
}
