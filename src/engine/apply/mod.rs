//! Carrying out an order on a run's change: for a finished run as a job of its own, and for a live one on the side.

pub mod automatic;
pub mod branch;
mod commit;
pub mod diff;
pub mod discard;
pub mod edit;
mod edited;
pub mod editor;
mod live_worker;
pub mod push;
pub mod reapply;
mod recheck;
pub mod request;
mod working_tree;

use super::runner::job::Job;
use super::store::steps;
use super::tasks::relocate;
use super::verify::{self, flags};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::review::Order;
use crate::domain::run::{Run, Stage, Verdict};
use crate::error::{Error, Result};
use crate::workspace::apply::Applier;
use crate::workspace::base::Base;
use crate::workspace::collect::Moment;
pub use live_worker::LiveApplyWorker;

/// What an order is about.
struct Offered {
    /// What was applied while the run was live, and what has come since.
    taken: Change,
    change: Change,
    commits: Vec<String>,
}

pub fn apply(job: &Job) -> Result<()> {
    let Err(error) = carry_out(job) else { return job.finish([], |_| {}) };
    let run = job.run()?;
    if is_automatic(&run)
        && job.killed().is_none()
        && automatic::unfinished_git_operation(&job.store, &job.task, &run)?.is_some()
    {
        // This is no refusal. Finishing the job has the change considered again, and it then waits for git.
        return job.finish([], |run| {
            run.order = None;
            run.take_back_stage();
        });
    }
    let reason = error.one_line();
    job.finish([Event::ApplyRefused { reason: reason.clone() }], |run| refuse(run, reason))
}

/// Takes the project's apply lock, then rolls back any apply that a crashed runner left half written.
pub fn take_turn(job: &Job) -> Result<Applier<'_>> {
    job.doing("waiting for another apply")?;
    request::lock_project(&job.paths, &job.store, &job.blobs, &job.task.project, &job.project.cancel)
}

fn is_automatic(run: &Run) -> bool {
    matches!(run.order, Some(Order::Apply { is_automatic: true, .. }))
}

fn carry_out(job: &Job) -> Result<()> {
    relocate::check_same_project(&job.task, &job.run()?)?;
    let done = match job.run()?.order {
        None => take_turn(job).map(drop),
        Some(Order::Undo) => working_tree::undo(job),
        Some(Order::Apply { is_reapply: true, .. }) => working_tree::reapply(job),
        Some(Order::Apply { part, .. }) if job.run()?.round.is_some() => {
            working_tree::apply(job, &job.store.unapplied(&job.run()?)?, &part)
        }
        Some(Order::Apply { part, .. }) => working_tree::apply(job, &offered(job)?.change, &part),
        Some(Order::Branch { part, name, message }) => commit::commit(job, &offered(job)?, &part, &name, message),
        Some(Order::Check) => edited::check(job),
    };
    // A kill makes whatever was in hand fail, and the kill is then the cause to report.
    done.map_err(|error| match job.killed() {
        Some(reason) => Error { message: reason.into(), ..error },
        None => error,
    })
}

fn refuse(run: &mut Run, reason: String) {
    if run.order.take().is_some() {
        (run.apply_refusal, run.forced) = (Some(reason), run.forced && run.stage == Some(Stage::Confirmed));
        run.take_back_stage();
    }
}

/// Of a live run that is a snapshot, which is judged by the role as a finished change would be.
fn offered(job: &Job) -> Result<Offered> {
    let run = job.run()?;
    let taken = steps::taken(&job.blobs, &run)?;
    if !run.is_live() {
        return Ok(Offered { taken, change: job.store.change(job.key)?, commits: job.store.commits(job.key)? });
    }
    job.doing("taking a snapshot")?;
    let base = Base::held_by(&job.project, job.key).ok_or_else(|| Error::host("its base is gone"))?;
    let snapshot = job.collect(&base, &taken, Moment::Live)?;
    let flags = flags::of(&taken.then(&snapshot.change), &job.blobs)?;
    job.update(|run| run.flags = flags)?;
    if !run.forced {
        let mut objections = verify::outside_role(job, &snapshot.change)?;
        objections.extend(verify::flaws(
            job,
            &Run { unstorable: snapshot.unstorable, ..run.clone() },
            &snapshot.change,
        ));
        if !objections.is_empty() {
            return Err(Error::refused(objections.join("; ")).hint(recheck::way_on(&run)));
        }
    }
    Ok(Offered { taken, change: snapshot.change, commits: snapshot.commits })
}

/// Whether the checks must have passed on exactly what is written.
fn needs_proof(job: &Job, run: &Run) -> bool {
    !run.forced && (run.verdict == Some(Verdict::Verified) || job.task.spec.is_checked())
}
