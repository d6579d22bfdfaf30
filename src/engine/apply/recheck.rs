//! Runs the checks on exactly the files that an apply or a commit to a branch is about to write. The re-check
//! operation, which follows the user's edit, is in `judge_edit.rs`.

use std::sync::Arc;

use crate::domain::change::{Change, FileChange};
use crate::domain::run::{Run, verdict};
use crate::domain::task::Check;
use crate::engine::rounds;
use crate::engine::runner::job::Job;
use crate::engine::verify::checks::{ExaminedChange, examine};
use crate::error::Result;
use crate::workspace::base::Base;

/// An apply also runs the checks of other tasks that were applied after its run started. This is the most such tasks.
const MAX_OTHER_CHANGES: u32 = 10;

/// Runs the task's checks and `other_checks` on `base` with `merged` applied, and returns what failed. `merged` is
/// `change` after merging it with `base`. The deliverables count only if `is_whole` is set.
pub fn failures(
    job: &Job,
    base: &Arc<Base>,
    change: &Change,
    merged: &Change,
    other_checks: &[Check],
    is_whole: bool,
) -> Result<Vec<String>> {
    let in_result = |file: &FileChange| merged.file(&file.path).unwrap_or(file).clone();
    let delivered = Change::from_files(change.files.iter().map(in_result).collect());
    let run = job.run()?;
    let own_checks = rounds::checks(job, &run)?;
    let mut findings = examine(
        job,
        base,
        ExaminedChange { for_checks: merged, for_deliverables: &delivered },
        &[&own_checks[..], other_checks].concat(),
    )?;
    // Another task's check counts against this change only if the check passes without the change.
    let has_failed =
        |check: &&Check| findings.checks.iter().any(|result| result.name == check.name && result.failure.is_some());
    let failed_others: Vec<_> = other_checks.iter().filter(has_failed).cloned().collect();
    if !failed_others.is_empty() {
        let nothing = Change::default();
        let without =
            examine(job, base, ExaminedChange { for_checks: &nothing, for_deliverables: &nothing }, &failed_others)?
                .checks;
        let fails_anyway = |name: &String| {
            failed_others.iter().any(|check| check.name == *name)
                && !without.iter().any(|result| result.name == *name && result.failure.is_none())
        };
        findings.checks.retain(|check| !fails_anyway(&check.name));
    }
    if !is_whole || !run.completes_task() {
        findings.deliverables.clear();
    }
    let failures = verdict::failures(&findings);
    job.update(|run| run.record_recheck(findings))?;
    Ok(failures)
}

/// Returns the hint that tells the user what to do about a change that failed its checks.
pub fn failure_hint(run: &Run) -> &'static str {
    if run.is_live() {
        "nothing was written: have the agent fix it, or take it anyway with --force"
    } else {
        "nothing was written: retry the task, discard the change, or take it anyway with --force"
    }
}

/// Returns the required checks of other tasks whose changes were applied after this run started. The run was verified
/// without those changes.
pub fn checks_applied_since(job: &Job) -> Result<Vec<Check>> {
    let run = job.run()?;
    let mut checks = Vec::<Check>::new();
    for other in job.store.applied_since(&job.task.project, run.started_at, MAX_OTHER_CHANGES)? {
        let task = job.store.task(other.task)?;
        let is_unseen = other.is_in_working_tree()
            && task.key != job.task.key
            && !run.start.built_on.contains(&task.run_id(other.number));
        if !is_unseen {
            continue;
        }
        for check in task.spec.checks.into_iter().filter(|check| !check.optional) {
            if !job.task.spec.checks.iter().chain(&checks).any(|known| known.run == check.run) {
                checks.push(Check { name: format!("{} (of {})", check.name, task.id), ..check });
            }
        }
    }
    Ok(checks)
}
