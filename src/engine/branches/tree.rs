//! Builds the tree of a commit, by merging a run's work onto its parent. The user's uncommitted work is left out.

use std::sync::Arc;

use super::merges::{self, Merges};
use super::submodules;
use crate::domain::change::{CarriedChange, Change};
use crate::domain::history::AgentHistory;
use crate::domain::run::Run;
use crate::domain::text;
use crate::engine::runner::job::Job;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::apply::check_paths;
use crate::workspace::base::Base;
use crate::workspace::git::history::GitHistory;
use crate::workspace::merge::{ChangeOrigin, MergeStyle, Merger};

pub(super) struct TreeBuilder<'a> {
    pub job: &'a Job,
    pub run: &'a Run,
    pub history: &'a GitHistory,
    pub agent_history: &'a AgentHistory,
    /// The commit of the branch that the work was made on, or that this run last wrote there.
    pub made_on: &'a str,
}

pub(super) struct BuiltTree {
    pub id: String,
    /// The tree's files, as a sandbox gets them.
    pub files: Arc<Base>,
    /// The change from the parent's files to those.
    pub change: Change,
    pub merges: Merges,
}

impl TreeBuilder<'_> {
    /// Applies the changes in `layers` to the commit `parent`, in order.
    pub fn build(&self, parent: &str, layers: &[Change]) -> Result<BuiltTree> {
        let Self { job, run, history, agent_history, .. } = *self;
        job.set_activity("merging")?;
        for layer in layers {
            check_paths(layer)?;
        }
        let directory = job.paths.workspace(job.key);
        let (mut files, _) = Base::snapshot(&job.project, job.holder)?;
        files.rewind(&job.project, job.holder, parent, &directory)?;
        let mut entries = submodules::entries(self, &files, parent, layers)?;
        let change = self.merge_layers(&mut files, parent, layers)?;

        let mut outside_submodules = change.clone();
        outside_submodules.files.retain(|file| !agent_history.submodules.iter().any(|it| it.contains(&file.path)));
        let checkout = history.temporary_checkout(parent, &directory)?;
        let mut id = checkout.write_tree_with(&outside_submodules, &job.blobs)?;
        if !entries.is_empty() {
            id = checkout.write_tree_with_entries(&entries)?;
        }
        let merges = merges::review(&job.project, history, agent_history, parent, &id, run.is_forced())?;
        if !merges.unseen_entries.is_empty() {
            entries.extend(merges.unseen_entries.clone());
            id = checkout.write_tree_with_entries(&entries)?;
        }
        Ok(BuiltTree { id, files: Arc::new(files), change, merges })
    }

    /// Adds the layers to `files`, and returns them as one change.
    fn merge_layers(&self, files: &mut Base, parent: &str, layers: &[Change]) -> Result<Change> {
        let job = self.job;
        let mut conflicts = CarriedChange::default();
        let mut combined = Change::default();
        let merger = Merger::new(&job.project, &job.blobs, MergeStyle::AsGit);
        for change in layers {
            let merged = merger.carry_onto(files, change, ChangeOrigin::of(self.run), &mut conflicts)?;
            files.add_change(&job.project, job.holder, &merged, &job.blobs).cannot("add the change to the base")?;
            combined = combined.then(&merged);
        }
        let paths = text::short_list(&conflicts.unmerged());
        if conflicts.unmerged().is_empty() {
            Ok(combined)
        } else if parent == self.made_on {
            Err(Error::refused(format!("it needs work in {paths} that the commit {parent:.10} does not have"))
                .hint("nothing was committed: apply it to the working tree, or commit that work and retry the task"))
        } else {
            Err(Error::refused(format!(
                "the branch has moved to {parent:.10}, and the change conflicts with it in {paths}"
            ))
            .hint(format!("nothing was committed: `checkrein retry {}` has the agent resolve that", job.task.id)))
        }
    }
}
