//! Runs the checks on exactly the files that an apply or a commit to a branch is about to write. The operations that
//! give a change a new verdict are in `verify/again.rs`.

use std::sync::Arc;

use crate::domain::change::{Change, FileChange};
use crate::domain::event::Event;
use crate::domain::run::{FindingEffect, Findings, Run, Verdict, verdict};
use crate::domain::task::{Check, Task};
use crate::engine::rounds;
use crate::engine::runner::job::Job;
use crate::engine::store::Store;
use crate::engine::verify::checks;
use crate::engine::verify::examination::{Depth, ExaminedChange, examine};
use crate::error::Result;
use crate::workspace::base::Base;

/// An apply also runs the checks of other tasks that were applied after its run started. This is the most such tasks.
const MAX_OTHER_CHANGES: u32 = 10;

/// The files that are about to be written, as a base and a change to it.
pub struct CheckedTree<'a> {
    pub base: &'a Arc<Base>,
    /// The run's change after merging it with `base`. It is empty if `base` includes the change.
    pub merged: &'a Change,
    /// If `base` includes the change, this takes it out again.
    pub without_change: Option<&'a Change>,
}

/// Runs the task's checks and `other_checks` on `tree`, and returns what failed. The deliverables count only if
/// `is_whole` is set.
pub fn failures(
    job: &Job,
    tree: CheckedTree<'_>,
    change: &Change,
    other_checks: &[Check],
    is_whole: bool,
) -> Result<Vec<String>> {
    let run = job.run()?;
    let delivered = in_result(change, tree.merged);
    let mut findings =
        examine_merged(job, tree, &delivered, rounds::checks(job, &run)?, other_checks, Depth::FailuresOnly)?;
    if !is_whole || !run.completes_task() {
        findings.deliverables.clear();
    }
    let mut failures = verdict::failures(&findings);
    // The user who applies an unchecked change knows that the checks do not vouch for it.
    if run.verdict() != Some(Verdict::Unchecked) {
        failures.extend(doubts(&findings));
    }
    job.update_with_events(proof_event(&findings), |run| run.record_recheck(findings))?;
    Ok(failures)
}

/// Returns each file of `change` with the content that it has after the merge.
pub fn in_result(change: &Change, merged: &Change) -> Change {
    let in_result = |file: &FileChange| merged.file(&file.path).unwrap_or(file).clone();
    Change::from_files(change.files.iter().map(in_result).collect())
}

/// Describes each finding that shows that the passing checks prove nothing.
pub fn doubts(findings: &Findings) -> impl Iterator<Item = String> {
    findings.proof.with_effect(FindingEffect::Uncheck).map(|finding| finding.public_text().into())
}

/// Returns the event that records what the tests showed, unless they showed nothing.
pub fn proof_event(findings: &Findings) -> Option<Event> {
    (!findings.proof.findings.is_empty()).then(|| Event::Proof { proof: Box::new(findings.proof.clone()) })
}

/// Runs `own_checks` and `other_checks` on `tree`, and looks for the job's deliverables in `delivered`.
pub fn examine_merged(
    job: &Job,
    CheckedTree { base, merged, without_change }: CheckedTree<'_>,
    delivered: &Change,
    own_checks: Vec<Check>,
    other_checks: &[Check],
    depth: Depth,
) -> Result<Findings> {
    // Another task's check counts against this change only if the check passes without the change.
    let not_counted_yet = other_checks.iter().map(|check| Check { optional: true, ..check.clone() });
    let all_checks: Vec<_> = own_checks.into_iter().chain(not_counted_yet).collect();
    let examined = ExaminedChange { for_checks: merged, for_deliverables: delivered, compared_with: without_change };
    let mut findings = examine(job, base, examined, &all_checks, depth)?;
    let has_failed =
        |check: &&Check| findings.checks.iter().any(|result| result.name == check.name && result.failure.is_some());
    let failed_others: Vec<_> = other_checks.iter().filter(has_failed).cloned().collect();
    if !failed_others.is_empty() {
        let without = checks::run_on_tree(job, base, &Change::default(), &failed_others)?.outcomes;
        for (check, _) in failed_others.iter().zip(without).filter(|(_, outcome)| !outcome.has_passed()) {
            findings.checks.retain(|result| result.name != check.name);
        }
    }
    for result in &mut findings.checks {
        result.optional &= !other_checks.iter().any(|check| check.name == result.name);
    }
    // Only the task's own failed tests have been compared with the base.
    let is_other_failing =
        failed_others.iter().any(|check| findings.checks.iter().any(|result| result.name == check.name));
    findings.proof.excuses_failed_tests &= !is_other_failing;
    Ok(findings)
}

/// Returns the hint that tells the user what to do about a change that failed its checks.
pub fn failure_hint(run: &Run) -> &'static str {
    if !run.resolutions().is_empty() {
        "nothing was written: the result has your resolution of its conflicts, which `apply --resolve` lets you redo"
    } else if run.is_live() {
        "nothing was written: have the agent fix it, or take it anyway with --force"
    } else {
        "nothing was written: retry the task, discard the change, or take it anyway with --force"
    }
}

/// Returns the required checks of other tasks whose changes were applied after `run` started, other than those among
/// `own_checks`. The run was verified without those changes.
pub fn checks_applied_since(store: &Store, own_task: &Task, run: &Run, own_checks: &[Check]) -> Result<Vec<Check>> {
    let mut checks = Vec::<Check>::new();
    for other in store.applied_since(&own_task.project, run.started_at, MAX_OTHER_CHANGES)? {
        let task = store.task(other.task)?;
        let is_unseen = other.is_in_working_tree()
            && task.key != own_task.key
            && !run.start.built_on.contains(&task.run_id(other.number));
        if !is_unseen {
            continue;
        }
        for check in task.spec.checks.into_iter().filter(|check| !check.optional) {
            if !own_checks.iter().chain(&checks).any(|known| known.run == check.run) {
                checks.push(Check { name: format!("{} (of {})", check.name, task.id), ..check });
            }
        }
    }
    Ok(checks)
}
