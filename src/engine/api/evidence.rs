//! Queries and commands about the evidence of runs.

use std::path::Path;

use crate::config::settings::Settings;
use crate::domain::change::Digest;
use crate::domain::event::RecordedEvent;
use crate::domain::run::{Run, RunKey};
use crate::domain::task::Task;
use crate::engine::evidence::gc::{self, RetentionReport};
use crate::engine::evidence::{audit, export};
use crate::engine::{Audit, Engine, Target, verify};
use crate::error::Result;

impl Engine {
    /// Returns the next page of a run's events after the one numbered `after`. The page is empty at the end.
    pub fn events(&self, run: RunKey, after: i64) -> Result<Vec<RecordedEvent>> {
        self.store.events(run, after)
    }

    /// Returns a check's output as plain text, or a line that says why it cannot be read.
    pub fn check_output(&self, output: Digest) -> String {
        verify::check_output(&self.blobs(), output)
    }

    /// Fails if the store is damaged.
    pub fn check_store(&self) -> Result<()> {
        self.store.check_integrity(&self.paths)
    }

    /// Checks that a run's evidence is as it was written.
    pub fn audit(&self, task: &Task, run: &Run) -> Result<Audit> {
        audit::check_stored_run(self, task, run)
    }

    /// Audits the runs that `target` names, or all runs. With a `project`, the tasks of other projects are left out.
    pub fn audit_all(&self, target: Option<&Target>, project: Option<&Path>) -> Result<Vec<Audit>> {
        audit::all_in_store(self, target, project)
    }

    /// Writes a run's evidence to a new or empty directory, and returns the last hash of its chain of events.
    pub fn export(&self, task: &Task, run: &Run, directory: &Path) -> Result<String> {
        export::export(self, task, run, directory)
    }

    /// Removes the evidence that retention no longer keeps. A dry run only reports what would be removed.
    pub fn collect_garbage(&self, is_dry_run: bool) -> Result<RetentionReport> {
        gc::gc(self, Settings::load(&self.paths)?.retention, is_dry_run)
    }
}
