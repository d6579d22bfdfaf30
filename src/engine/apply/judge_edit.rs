//! Judges a change again after the user has edited it.

use std::sync::Arc;

use super::changes;
use crate::domain::change::{CarriedChange, Change};
use crate::domain::run::{Ending, Findings, Inspection, Run, verdict};
use crate::domain::text;
use crate::engine::runner::base_snapshot::BaseRebuilder;
use crate::engine::runner::job::Job;
use crate::engine::verify::checks::{ExaminedChange, examine};
use crate::engine::{rounds, verify};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::carry;

/// Carries out a re-check. The role still judges every path, because editing one line of a protected file does not
/// approve the rest of it.
pub fn check(job: &Job) -> Result<()> {
    let Job { store, blobs, task, .. } = job;
    let run = job.run()?;
    let change = store.change(job.key)?;
    let whole = changes::including_applied_steps(store, &run, blobs)?;
    let mut inspection = Inspection::default();
    // A round's change includes the work of earlier rounds, each of which the role has already judged.
    if run.round.is_none() {
        inspection.objections = verify::role_objections(job, &change)?;
    }
    if inspection.objections.is_empty() {
        inspection.findings = run_checks(job, &run, &change, &whole)?;
    }
    inspection.objections.extend(verify::flaws(job, &run, run.unstorable(), &change));
    verdict::check_required_actions(&task.spec.actions, &store.runs(task.key)?, &mut inspection.findings);
    if run.ending().is_some_and(Ending::gets_verdict) {
        verify::judge_and_record(job, inspection, &run.observed.denials, &whole)?;
    } else {
        job.update(|run| run.record_inspection(inspection))?;
    }
    job.update(|run| run.complete_operation(jiff::Timestamp::now()))
}

/// Merges the change with the project as it is now, and runs the checks on the result.
fn run_checks(job: &Job, run: &Run, change: &Change, whole: &Change) -> Result<Findings> {
    job.set_activity("merging")?;
    let mut conflicts = CarriedChange::default();
    let base = Arc::new(BaseRebuilder::of(job).rebuild_for(&job.task, run, &mut conflicts)?);
    let merged = carry::carry_onto(&base, change, &job.blobs, &mut conflicts).cannot("merge the change")?;
    if !conflicts.unmerged().is_empty() {
        return Err(Error::refused(format!(
            "the edit is kept and not checked, since the change conflicts with the project in {}",
            text::short_list(&conflicts.unmerged())
        ))
        .hint("`checkrein retry` asks the agent to resolve the conflict"));
    }
    let mut findings = examine(
        job,
        &base,
        ExaminedChange { for_checks: &merged, for_deliverables: whole },
        &rounds::checks(job, run)?,
    )?;
    if !run.completes_task() {
        findings.deliverables.clear();
    }
    job.update(|run| run.start.source = Some(base.source_digest()))?;
    Ok(findings)
}
