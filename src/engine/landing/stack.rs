//! Merges the queued changes one on top of another, without writing anything.

use super::commits::CommitStack;
use super::queue::QueuedChange;
use crate::domain::change::Change;
use crate::domain::operation::OperationRequest;
use crate::domain::role::Decision;
use crate::domain::run::{Findings, verdict};
use crate::domain::text;
use crate::engine::apply::{changes, conflicts, recheck, request};
use crate::engine::branches::submodules;
use crate::engine::runner::job::Job;
use crate::engine::tasks::relocate;
use crate::engine::verify::{deliverables, flags};
use crate::error::{Error, Result};
use crate::workspace::apply::check_paths;
use crate::workspace::merge::{ChangeOrigin, MergeTarget, Merger};
use crate::workspace::tree::FileTree;

/// The first words of the reason why a change is left behind one that it comes after.
pub const PREDECESSOR_REFUSAL: &str = "it comes after";
/// The first words of the reason why a change is left that no longer delivers what it must.
pub const DELIVERABLE_REFUSAL: &str = "the merged result fails";

pub struct Stack<'a> {
    pub layers: Vec<Layer<'a>>,
    /// The changes that cannot go on top of those before them, each with the reason.
    pub left_out: Vec<(&'a QueuedChange, String)>,
    /// This is set if each layer is to become a commit.
    pub commits: Option<CommitStack>,
}

pub struct Layer<'a> {
    pub change: &'a QueuedChange,
    /// The change as it goes on top of the layers below it.
    pub merged: Change,
}

impl<'a> Stack<'a> {
    pub fn build(job: &Job, tree: &FileTree, waiting: &'a [QueuedChange]) -> Result<Self> {
        let wants_commits = waiting
            .iter()
            .any(|change| matches!(change.operation.request, OperationRequest::Land { commit: true, .. }));
        let commits = wants_commits.then(|| CommitStack::start(job)).transpose()?;
        let mut stack = Self { layers: Vec::new(), left_out: Vec::new(), commits };
        let mut target = MergeTarget::tree(tree);
        for change in waiting {
            match stack.merge(job, &target, change) {
                Ok(merged) => {
                    target.push(&merged);
                    stack.layers.push(Layer { change, merged });
                }
                Err(error) if error.is_disk_full || job.kill_reason().is_some() => return Err(error),
                Err(error) => stack.left_out.push((change, error.one_line())),
            }
        }
        Ok(stack)
    }

    /// Returns the lowest `height` layers as one change.
    pub fn combined(&self, height: usize) -> Change {
        let layers = &self.layers[..height];
        let combined = layers.iter().fold(Change::default(), |all, layer| all.then(&layer.merged));
        Change { directories: layers.iter().flat_map(|layer| layer.merged.directories.clone()).collect(), ..combined }
    }

    /// Returns false if the user has committed or switched branches since the stack's commits were planned.
    pub fn is_on_current_head(&self) -> bool {
        self.commits.as_ref().is_none_or(CommitStack::is_on_current_head)
    }

    /// Merges one change on top of the stack. An error is the reason why it cannot go there.
    fn merge(&mut self, job: &Job, target: &MergeTarget<'_>, queued: &QueuedChange) -> Result<Change> {
        let QueuedChange { task, run, change, project, .. } = queued;
        relocate::check_same_project(task, run)?;
        check_paths(change)?;
        submodules::require_none_added(&run.observed.history, change)?;
        for predecessor in request::unsettled_predecessors(&job.store, task)? {
            if self.layers.iter().all(|layer| layer.change.task.key != predecessor.key) {
                return Err(Error::refused(format!(
                    "{PREDECESSOR_REFUSAL} {}, which did not land with it",
                    predecessor.id
                )));
            }
        }
        let merger = Merger::new(project, &job.blobs, changes::merge_style(run));
        let result = merger.merge(target, change, ChangeOrigin::of(run))?;
        let collides = |layer: &&Layer<'_>| result.conflicts.iter().any(|it| layer.merged.file(&it.path).is_some());
        let others: Vec<_> = self.layers.iter().filter(collides).map(|layer| &layer.change.task.id).collect();
        let merged = result.into_clean().map_err(|mut error| {
            if !others.is_empty() {
                error.message += &format!(", after {} landed", text::short_list(&others));
            }
            error.hint(conflicts::hint(&queued.id()))
        })?;
        check_paths(&merged)?;
        if queued.operation.request.is_automatic() {
            check_renamed_files(job, queued, &merged)?;
        }
        if run.completes_task() && run.steps().is_empty() {
            let deliverables = deliverables::check_all(task, &job.blobs, &recheck::in_result(change, &merged))?;
            let missing = verdict::failures(&Findings { deliverables, ..Findings::default() });
            if !missing.is_empty() {
                let message = format!("{DELIVERABLE_REFUSAL}: {}", missing.join("; "));
                return Err(Error::refused(message).hint(recheck::failure_hint(run)));
            }
        }
        if let Some(commits) = &mut self.commits {
            commits.push(job, &merged)?;
        }
        Ok(merged)
    }
}

/// Refuses an automatic apply that has followed the project's rename to a file that the role protects, or that would
/// have held the change.
fn check_renamed_files(job: &Job, queued: &QueuedChange, merged: &Change) -> Result<()> {
    let renamed: Vec<_> =
        merged.files.iter().filter(|file| queued.change.file(&file.path).is_none()).cloned().collect();
    let protected = renamed
        .iter()
        .find(|file| queued.project.policy.decide(&file.path, file.file_op()).decision != Decision::Allow)
        .map(|file| format!("{} is protected by the role", file.path));
    let flags = queued.run.proof().relax(&flags::for_change(&Change::from_files(renamed), &job.blobs)?);
    match protected.or(flags.iter().find(|flag| flag.blocks_auto_apply).map(ToString::to_string)) {
        Some(reason) => Err(Error::refused(format!("the project has renamed one of its files, and {reason}"))
            .hint(format!("`checkrein apply {}` takes it anyway", queued.id()))),
        None => Ok(()),
    }
}
