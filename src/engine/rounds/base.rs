//! The rounds of a long task share one base until the task is retried, so that the user's own edits cannot break them.

use crate::domain::change::Change;
use crate::domain::run::Run;
use crate::engine::runner::base_snapshot;
use crate::engine::runner::job::Job;
use crate::engine::store::Store;
use crate::error::{ErrorContext, Result};
use crate::workspace::base::{Base, BaseHolder};

/// Returns the base that the task's earlier rounds used, or creates one that the task then keeps.
pub fn reuse_or_create_base(job: &Job) -> Result<Base> {
    let project = &job.project;
    let task_holder = BaseHolder::Task(job.task.key);
    let runs = job.store.runs(job.task.key)?;
    let since_retry = &runs[runs.iter().rposition(|run| run.retry.is_some()).unwrap_or(0)..];
    if let Some(base) = Base::held_by(project, task_holder).filter(Base::is_intact)
        && let Some(first) = since_retry.iter().find(|run| run.start.source == Some(base.source_digest()))
    {
        Base::share(project, task_holder, BaseHolder::Run(job.key)).cannot("hold the task's base")?;
        job.record_progress([], |run| {
            run.start.commit = first.start.commit.clone();
            run.start.branch = first.start.branch.clone();
            run.start.shown_refs = first.start.shown_refs.clone();
            run.start.built_on = first.start.built_on.clone();
        })?;
        return Ok(base);
    }
    let base = base_snapshot::create(job)?;
    Base::share(project, BaseHolder::Run(job.key), task_holder).cannot("hold the task's base")?;
    Ok(base)
}

/// Releases a long task's base once no round follows. This does nothing for any other task.
pub fn release_base_if_done(job: &Job) -> Result<()> {
    if job.task.spec.is_long() && !job.store.task(job.task.key)?.state.is_active() {
        // If this fails, retention releases the base later.
        let _ = Base::release(&job.project, BaseHolder::Task(job.task.key));
    }
    Ok(())
}

/// Returns the run's change without the work of any checkpoint from the same base that has already been applied. For a
/// run that is not a round, that is simply its change.
pub fn unapplied_change(store: &Store, run: &Run) -> Result<Change> {
    let change = store.change(run.key)?;
    if run.round.is_none() {
        return Ok(change);
    }
    let last_applied = store
        .runs(run.task)?
        .into_iter()
        .filter(|other| other.key != run.key && run.shares_base_with(other) && other.is_all_in_working_tree())
        .max_by_key(Run::decided_at);
    match last_applied {
        Some(applied) => Ok(change.since(&store.change(applied.key)?)),
        None => Ok(change),
    }
}
