//! Reads what the job's agent has done with git.

use super::Job;
use crate::domain::change::Change;
use crate::domain::history::AgentHistory;
use crate::domain::path::RelPath;
use crate::domain::task::attempts;
use crate::engine::apply::changes;
use crate::error::{ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::collect::history::HistoryReader;
use crate::workspace::git::history::GitHistory;
use crate::workspace::overlay;
use crate::workspace::tree::FileTree;

impl Job {
    /// Returns the history that goes with `change`, which is all that the run has changed. Also returns a note about each
    /// part of it that cannot be carried over.
    pub fn read_history(&self, base: &Base, change: &Change) -> Result<(AgentHistory, Vec<String>)> {
        let run = self.store.run(self.key)?;
        let upper = overlay::upper(&self.paths.agent_workspace(self.key));
        let start = run.start.commit.as_ref().filter(|_| base.is_repository(&RelPath::root()) && upper.exists());
        let Some(start) = start else { return Ok(Default::default()) };
        let upper = &FileTree::open(&upper).cannot("read what the run wrote")?;
        let temp_dir = &self.holder.workspace(&self.paths);
        let (mut history, mut notes) =
            HistoryReader { project: &self.project, base, upper, start, change, blobs: &self.blobs, temp_dir }
                .read()?;
        // A sync replaces git's index, which then has the submodules that the user has moved.
        if run.sync.count > 0 && !history.submodules.is_empty() {
            let committed = GitHistory::open(&self.task.project, &self.task.submitter)?.entries(start)?;
            history.submodules.retain(|it| it.new.as_ref() != committed.get(&it.path).map(|entry| &entry.id));
        }
        if run.start.carried_change_blob.is_some()
            && let Some(earlier) = attempts::continued_run(&run, &self.store.runs(self.task.key)?)
        {
            history.inherit(&earlier.observed.history, &changes::carried(&self.blobs, &run)?, change);
        }
        if !change.files.is_empty() {
            notes.extend(history.describe_merges());
        } else if !history.merged.is_empty() || !history.submodules.is_empty() {
            notes.push("it changed no file, so its merges and submodules are not carried over".into());
        }
        Ok((history, notes))
    }
}
