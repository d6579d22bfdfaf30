//! The candidates of a group start from one base, which the first of them to start makes and pins.

use std::fs;

use crate::domain::task::{Task, TaskState};
use crate::engine::runner::base_snapshot;
use crate::engine::runner::job::Job;
use crate::engine::store::Store;
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::workspace::base::{Base, BaseHolder};

fn holder(task: &Task) -> BaseHolder {
    BaseHolder::Task(task.scheduling.candidates.first().copied().unwrap_or(task.key))
}

/// Returns the pinned base for the job's run, or makes and pins one. A retry starts from the project as it is now.
pub fn reuse_or_create(job: &Job) -> Result<Base> {
    let Job { store, task, project, .. } = job;
    if store.runs(task.key)?.iter().any(|run| run.retry.is_some()) {
        return base_snapshot::create(job);
    }
    let directory = job.paths.applies(&task.project);
    let lock = fs::create_dir_all(&directory)
        .and_then(|()| FileLock::acquire_unless_cancelled(&directory.join("candidates.lock"), &project.cancel));
    let _lock = lock.cannot("lock the base of the candidates")?;
    let runs = task.scheduling.candidates.iter().map(|key| store.runs(*key)).collect::<Result<Vec<_>>>()?.concat();
    if let Some(first) = runs.iter().filter(|run| run.start.pinned_at.is_some()).max_by_key(|run| run.start.pinned_at) {
        if let Some(base) = pinned(job)? {
            job.record_progress([], |run| {
                run.start.commit = first.start.commit.clone();
                run.start.branch = first.start.branch.clone();
                run.start.shown_refs = first.start.shown_refs.clone();
                run.start.built_on = first.start.built_on.clone();
            })?;
            return Ok(base);
        }
        job.record_run_note(
            "the base of the other candidates is gone, so it began from the project as it was then".into(),
        );
    }
    let base = base_snapshot::create(job)?;
    Base::share(project, BaseHolder::Run(job.key), holder(task)).cannot("pin the base")?;
    job.record_progress([], |run| run.start.pinned_at = Some(jiff::Timestamp::now()))?;
    Ok(base)
}

/// Returns the group's base, which the job's run then holds too. Returns `None` if it has not survived.
pub fn pinned(job: &Job) -> Result<Option<Base>> {
    let Some(base) = Base::held_by(&job.project, holder(&job.task)).filter(Base::is_intact) else { return Ok(None) };
    Base::share(&job.project, holder(&job.task), BaseHolder::Run(job.key)).cannot("hold the base of the candidates")?;
    Ok(Some(base))
}

/// Returns whether a candidate of the task's group may still run, or be compared with the others.
pub fn is_needed(store: &Store, task: &Task) -> Result<bool> {
    for candidate in super::ranked(store, task)? {
        let is_busy = candidate.run.as_ref().is_some_and(|run| !run.is_settled());
        if is_busy || candidate.task.state.is_active() || candidate.task.state == TaskState::Review {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Releases the group's base once nothing needs it. This does nothing for a task without a group.
pub fn release_if_done(job: &Job) -> Result<()> {
    if job.task.spec.group.is_some() && !is_needed(&job.store, &job.task)? {
        // If this fails, retention releases the base later.
        let _ = Base::release(&job.project, holder(&job.task));
    }
    Ok(())
}
