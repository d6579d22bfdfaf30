//! The merge queue. Each project has one, which holds the changes of `land` and those that are applied automatically.
//!
//! A change joins the queue as an operation on its run. The scheduler gives a runner only to the first of them. That
//! runner, the *leader*, stacks the waiting changes, checks the stack, and drops each change that breaks it. It then
//! writes all the others with one journal, and records them in one transaction. Until then the store has no state of
//! the queue but the operations, so the next runner starts over after a crash.

mod checks;
pub mod commits;
pub mod forecast;
pub mod queue;
pub mod request;
mod stack;
mod write;

use self::checks::{StackChecker, StackVerdict};
use self::queue::QueuedChange;
use self::stack::Stack;
use super::apply::execute;
use super::apply::working_tree::MAX_RECHECKS;
use super::runner::job::Job;
use crate::error::{Error, Result};
use crate::workspace::apply::Applier;

/// Lands the job's change, and those that wait behind it. The caller records an error on the job's own operation, and
/// the other changes then get another leader.
pub fn land_queue(job: &Job) -> Result<()> {
    let applier = execute::acquire_apply_lock(job)?;
    let mut waiting = queue::batch_of(job)?;
    let mut checker = StackChecker::new(job, waiting.len());
    let mut passes = 0;
    loop {
        if let Some(reason) = job.kill_reason() {
            return Err(Error::refused(reason));
        }
        let count_before = waiting.len();
        waiting = queue::still_waiting(job, waiting)?;
        if waiting.len() < count_before {
            passes = 0;
        }
        job.set_activity("merging")?;
        let stack = Stack::build(job, applier.tree(), &waiting)?;
        match checker.check(&stack)? {
            // The next round finds out whether the project has changed in the meantime.
            StackVerdict::Passed => passes += 1,
            StackVerdict::PassedBefore if try_to_write(job, &applier, &stack, &checker)? => {
                return stack.left_out.iter().try_for_each(|(change, reason)| change.refuse(job, reason, None));
            }
            StackVerdict::PassedBefore => passes += 1,
            StackVerdict::Failed { culprit, reason, findings } => {
                culprit.refuse(job, &reason, findings.map(|it| *it))?
            }
            StackVerdict::Interrupted => {}
        }
        if passes > MAX_RECHECKS {
            let reason = "the project kept changing while the change was checked again; apply it once nothing else is writing to the project";
            return waiting.iter().try_for_each(|change: &QueuedChange| change.refuse(job, reason, None));
        }
    }
}

/// Writes the stack, unless one of its files or changes is no longer as it was. Returns whether it did.
fn try_to_write(job: &Job, applier: &Applier<'_>, stack: &Stack<'_>, checker: &StackChecker<'_>) -> Result<bool> {
    if stack.layers.is_empty() {
        return Ok(true);
    }
    for layer in &stack.layers {
        if !layer.change.is_still_waiting(job)? {
            return Ok(false);
        }
    }
    let combined = stack.combined(stack.layers.len());
    if !applier.differing_paths(&combined, |file| file.old)?.is_empty() || !stack.is_on_current_head() {
        return Ok(false);
    }
    write::write_stack(job, applier, stack, &combined, checker)
}
