//! Carrying out a run's pending operation. A finished run gets a runner for this, and a live run uses a second thread.

use std::sync::Arc;

use jiff::Timestamp;

use super::recheck::CheckedTree;
use super::{automatic, changes, recheck, request, working_tree};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::history::AgentHistory;
use crate::domain::operation::{Operation, OperationRequest};
use crate::domain::review::ChangeSelection;
use crate::domain::run::{Run, Verdict};
use crate::engine::branches::commit::{self, CommitRequest};
use crate::engine::branches::submodules;
use crate::engine::runner::job::Job;
use crate::engine::tasks::relocate;
use crate::engine::verify::{self, flags};
use crate::engine::{candidates, landing};
use crate::error::{Error, Result};
use crate::logging;
use crate::workspace::apply::Applier;
use crate::workspace::base::{Base, BaseHolder};
use crate::workspace::collect::CollectMode;
use crate::workspace::merge::{ChangeOrigin, MergeStyle, Merger};
use crate::workspace::selection::select;

/// The work of a run that can be applied or committed to a branch.
pub struct AvailableWork {
    /// What the agent has changed since the steps that were applied while the run was live.
    pub change: Change,
    /// The messages of the agent's own commits.
    pub commits: Vec<String>,
    pub history: AgentHistory,
}

/// Does the whole job of a runner that was started for an operation on a finished run.
pub fn run_job(job: &Job) -> Result<()> {
    let Some(operation) = job.run()?.pending_operation().cloned() else {
        // The last runner died after completing the operation. Taking the lock closes the journal, the record for
        // rolling an apply back, if that runner left one.
        if let Err(error) = acquire_apply_lock(job) {
            job.record_run_note(format!("the journal of its last apply could not be closed: {}", error.one_line()));
        }
        return job.finish([], |_| {});
    };
    let Err(error) = carry_out(job, &operation) else { return job.finish([], |_| {}) };
    // The runner of the merge queue may have closed its own operation before it failed on another's.
    if job.run()?.pending_operation().is_none() {
        return job.finish([], |_| {});
    }
    if operation.request.is_automatic()
        && job.kill_reason().is_none()
        && automatic::unfinished_git_operation(&job.store, &job.task, &job.run()?)?.is_some()
    {
        // Finishing the job reconsiders the automatic apply, which then waits for git.
        return job.finish([], |run| run.postpone_operation(Timestamp::now()));
    }
    let reason = error.one_line();
    job.finish([Event::ApplyRefused { reason: reason.clone() }], |run| run.refuse_operation(reason, Timestamp::now()))
}

/// Takes the project's apply lock, then rolls back any apply that a crashed runner left half written.
pub fn acquire_apply_lock(job: &Job) -> Result<Applier<'_>> {
    job.set_activity("waiting for another apply")?;
    request::lock_project(&job.paths, &job.store, &job.blobs, &job.task.project, &job.project.cancel)
}

/// Carries out `operation`. On success the operation has been recorded as done. The caller records a failure.
pub fn carry_out(job: &Job, operation: &Operation) -> Result<()> {
    logging::raise_level(operation.log_level.as_deref());
    let _span = tracing::error_span!("operation", id = %operation.id, kind = %operation.request.kind()).entered();
    tracing::info!(project = %job.task.project.display(), request = ?operation.request, "starting");
    let result = dispatch(job, &operation.request).map_err(|error| match job.kill_reason() {
        // A kill makes whatever was in progress fail, and the kill is then the cause to report.
        Some(reason) => error.reworded(reason),
        None => error,
    });
    match &result {
        Ok(()) => tracing::info!("done"),
        Err(error) => tracing::info!("failed: {}", error.chain()),
    }
    result
}

fn dispatch(job: &Job, request: &OperationRequest) -> Result<()> {
    if *request != OperationRequest::CrossTest {
        relocate::check_same_project(&job.task, &job.run()?)?;
    }
    match request {
        OperationRequest::Apply { selection, .. } => apply(job, selection),
        OperationRequest::AutomaticApply | OperationRequest::Land { .. } => landing::land_queue(job),
        OperationRequest::CrossTest => candidates::cross_test::run(job),
        OperationRequest::Reapply { .. } => working_tree::reapply(job),
        OperationRequest::Undo => working_tree::undo(job),
        OperationRequest::Branch { selection, name, message, keep_commits, .. } => {
            let request = CommitRequest { selection, name, message: message.as_ref(), keep_commits: *keep_commits };
            commit::commit(job, &available_work(job)?, &request)
        }
        OperationRequest::Verify if job.run()?.is_live() => verify_snapshot(job),
        OperationRequest::Recheck | OperationRequest::Verify => verify::again::judge(job),
    }
}

fn apply(job: &Job, selection: &ChangeSelection) -> Result<()> {
    let run = job.run()?;
    let (change, history) = if run.is_live() {
        available_work(job).map(|work| (work.change, work.history))?
    } else {
        (changes::for_working_tree(&job.store, &job.blobs, &job.task, &run, selection)?, run.observed.history.clone())
    };
    if !run.is_forced() {
        submodules::require_none_added(&history, &select(&change, selection, &job.blobs)?)?;
    }
    working_tree::apply(job, &change, selection)
}

/// Runs the checks on what a live agent has written so far, merged with the project as an apply would merge it.
fn verify_snapshot(job: &Job) -> Result<()> {
    let change = available_work(job)?.change;
    let (base, _) = Base::snapshot(&job.project, job.holder)?;
    let merger = Merger::new(&job.project, &job.blobs, MergeStyle::AsGit);
    let merged = merger.merge_cleanly(&job.project.open()?, &change, ChangeOrigin::of(&job.run()?))?;
    // The operation has done its job whatever the checks say, and their results are stored with it.
    let tree = CheckedTree { base: &Arc::new(base), merged: &merged, without_change: None };
    recheck::failures(job, tree, &change, &[], false)?;
    job.update(|run| run.complete_operation(Timestamp::now()))
}

/// Reads the run's work. For a live run this collects what the agent has written so far, and judges it by the role as
/// if it were a finished change.
fn available_work(job: &Job) -> Result<AvailableWork> {
    let run = job.run()?;
    if !run.is_live() {
        return Ok(AvailableWork {
            change: job.store.change(job.key)?,
            commits: job.store.commits(job.key)?,
            history: run.observed.history,
        });
    }
    job.set_activity("taking a snapshot")?;
    let base = Base::held_by(&job.project, BaseHolder::Run(job.key)).ok_or_else(|| Error::host("its base is gone"))?;
    let snapshot = job.collect(&base, CollectMode::Live)?;
    let whole = changes::join(&job.blobs, &changes::applied_steps(&job.blobs, &run)?, &snapshot.change)?;
    let (history, notes) = job.read_history(&base, &whole)?;
    notes.into_iter().for_each(|note| job.record_run_note(note));
    let flags = history.flags().chain(flags::for_change(&whole, &job.blobs)?).collect();
    job.update(|run| run.set_flags(flags))?;
    if !run.is_forced() {
        let mut objections = verify::role_objections(job, &snapshot.change)?;
        objections.extend(verify::flaws(job, &run, &history, &snapshot.unstorable, &snapshot.change));
        if !objections.is_empty() {
            return Err(Error::refused(objections.join("; ")).hint(recheck::failure_hint(&run)));
        }
    }
    Ok(AvailableWork { change: snapshot.change, commits: snapshot.commits, history })
}

/// Returns whether the checks must have passed on exactly the files that the pending operation writes.
pub fn requires_passing_checks(job: &Job, run: &Run) -> Result<bool> {
    Ok(!run.is_forced() && (run.verdict() == Some(Verdict::Verified) || job.current_spec()?.is_checked()))
}
