//! Running the checks on exactly what is about to be written.

use std::sync::Arc;

use crate::domain::change::{Change, FileChange};
use crate::domain::run::{Run, verdict};
use crate::domain::task::Check;
use crate::engine::rounds;
use crate::engine::runner::job::Job;
use crate::engine::verify::checks::{Examined, examine};
use crate::error::Result;
use crate::workspace::base::Base;

/// An apply runs the checks of at most so many other changes.
const MOST_BORROWED: u32 = 10;

/// Gives what failed. `merged` is `change` as it fits `base`, and whoever takes less than all does without the deliverables.
pub fn failures(
    job: &Job,
    base: &Arc<Base>,
    [change, merged]: [&Change; 2],
    borrowed: &[Check],
    is_all: bool,
) -> Result<Vec<String>> {
    let in_result = |file: &FileChange| merged.file(&file.path).unwrap_or(file).clone();
    let delivered = Change::of(change.files.iter().map(in_result).collect());
    let run = job.run()?;
    let own = rounds::checks(job, &run)?;
    let mut findings =
        examine(job, base, Examined { laid: merged, delivered: &delivered }, &[&own[..], borrowed].concat())?;
    // Another task's check counts against this change only if it passes without it.
    let has_failed = |check: &&Check| findings.checks.iter().any(|it| it.name == check.name && it.failure.is_some());
    let (doubted, nothing): (Vec<_>, _) = (borrowed.iter().filter(has_failed).cloned().collect(), Change::default());
    if !doubted.is_empty() {
        let without = examine(job, base, Examined { laid: &nothing, delivered: &nothing }, &doubted)?.checks;
        let fails_anyway = |name: &String| {
            doubted.iter().any(|it| it.name == *name)
                && !without.iter().any(|it| it.name == *name && it.failure.is_none())
        };
        findings.checks.retain(|check| !fails_anyway(&check.name));
    }
    findings.deliverables.retain(|_| is_all && run.completes_task());
    let failures = verdict::failures(&findings);
    job.update(|run| run.record_recheck(findings)).map(|()| failures)
}

pub fn way_on(run: &Run) -> &'static str {
    match run.is_live() {
        true => "nothing was written: have the agent mend it, or take it anyway with --force",
        false => "nothing was written: discard the change, or take it anyway with --force",
    }
}

/// The checks of the changes that have been applied since this run began, and that it has therefore never seen.
pub fn checks_applied_since(job: &Job) -> Result<Vec<Check>> {
    let (run, mut checks) = (job.run()?, Vec::<Check>::new());
    for other in job.store.applied_since(&job.task.project, run.started_at, MOST_BORROWED)? {
        let task = job.store.task(other.task)?;
        let is_unseen =
            other.is_in_tree() && task.key != job.task.key && !run.start.built_on.contains(&task.run_id(other.number));
        for check in task.spec.checks.into_iter().filter(|check| is_unseen && !check.optional) {
            if !job.task.spec.checks.iter().chain(&checks).any(|known| known.run == check.run) {
                checks.push(Check { name: format!("{} (of {})", check.name, task.id), ..check });
            }
        }
    }
    Ok(checks)
}
