//! The changes that wait in a project's merge queue.

use std::path::Path;

use jiff::Timestamp;

use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::operation::Operation;
use crate::domain::review::ChangeSelection;
use crate::domain::run::{Findings, Phase, Run};
use crate::domain::task::Task;
use crate::engine::apply::changes;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::runner::job::Job;
use crate::engine::store::Store;
use crate::engine::{evidence, runs};
use crate::error::Result;
use crate::policy::queue::claims;
use crate::workspace::project::Project;

/// The most changes in one stack. Any others wait for the next.
const MAX_BATCH: usize = 100;

/// One change in the queue, as it was when the leader took it up.
pub struct QueuedChange {
    pub task: Task,
    pub run: Run,
    pub operation: Operation,
    pub change: Change,
    /// The project as the task's own role sees it.
    pub project: Project,
}

/// Returns the finished runs of `project` that have a pending operation, in the order of their requests.
pub fn pending_in(store: &Store, project: &Path) -> Result<Vec<Run>> {
    let mut pending = Vec::new();
    for run in store.unfinished_runs()? {
        if run.phase() == Phase::Operating
            && run.pending_operation().is_some()
            && store.queue_entry(run.task)?.scheduling.project == project
        {
            pending.push(run);
        }
    }
    pending.sort_by_key(|run| run.pending_operation().map(|operation| operation.id));
    Ok(pending)
}

/// Returns the job's own change, and those right behind it that were requested in the same way.
pub(super) fn batch_of(job: &Job) -> Result<Vec<QueuedChange>> {
    let store = &job.store;
    let request = job.run()?.pending_operation_request().cloned();
    let mut live = Vec::new();
    for run in store.unfinished_runs()?.iter().filter(|run| run.key != job.key && run.runner_starts() > 0) {
        live.push(store.queue_entry(run.task)?.scheduling);
    }
    let queued = pending_in(store, &job.task.project)?.into_iter().filter(Run::is_in_merge_queue);
    let mut batch = Vec::new();
    for run in queued.skip_while(|run| run.key != job.key).take(MAX_BATCH) {
        let Some(operation) = run.pending_operation().cloned() else { continue };
        if Some(&operation.request) != request.as_ref() {
            break;
        }
        let task = store.task(run.task)?;
        // Its checks may use a resource that another run has claimed by name, so it waits for a turn of its own.
        if run.key != job.key && live.iter().any(|other| claims::conflict(&task.scheduling, other, true).is_some()) {
            break;
        }
        let project = Project::for_task(&job.paths, &task)?.with_cancel(job.project.cancel.clone());
        let change = changes::for_working_tree(store, &job.blobs, &task, &run, &ChangeSelection::default())?;
        batch.push(QueuedChange { change, task, run, operation, project });
    }
    Ok(batch)
}

/// Drops the changes that have been refused, killed or paused.
pub(super) fn still_waiting(job: &Job, changes: Vec<QueuedChange>) -> Result<Vec<QueuedChange>> {
    let mut waiting = Vec::new();
    for change in changes {
        if change.is_still_waiting(job)? {
            waiting.push(change);
        }
    }
    Ok(waiting)
}

impl QueuedChange {
    pub fn id(&self) -> String {
        self.task.run_id(self.run.number)
    }

    pub(super) fn is_still_waiting(&self, leader: &Job) -> Result<bool> {
        let live = LiveDirectory::of(&leader.paths, self.run.key);
        let is_paused = self.run.key != leader.key && live.pause_flag().is_raised();
        Ok(!is_paused && !live.kill_flag().is_raised() && leader.store.operation(self.operation.id)?.is_pending())
    }

    /// Leaves the change in review, with the reason and the results of any checks that it failed.
    pub(super) fn refuse(&self, leader: &Job, reason: &str, findings: Option<Findings>) -> Result<()> {
        leader.write(|store| {
            if !store.operation(self.operation.id)?.is_pending() {
                return Ok(());
            }
            evidence::record(store, self.run.key, Event::ApplyRefused { reason: reason.into() })?;
            let refuse = |run: &mut Run| {
                if let Some(findings) = findings {
                    run.record_recheck(findings);
                }
                run.set_wait(None);
                run.refuse_operation(reason.into(), Timestamp::now());
            };
            runs::update(store, self.run.key, refuse).map(drop)
        })
    }
}
