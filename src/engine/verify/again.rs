//! Gives a finished run a new verdict, after the user has edited its change or has asked for that with `verify`.

use std::sync::Arc;

use super::examination::{Depth, Examination, ExaminedChange};
use crate::domain::change::{CarriedChange, Change};
use crate::domain::event::Event;
use crate::domain::operation::OperationRequest;
use crate::domain::run::{Ending, Inspection, Run, verdict};
use crate::domain::task::attempts;
use crate::domain::text;
use crate::engine::apply::{changes, conflicts};
use crate::engine::rounds;
use crate::engine::runner::base_snapshot::BaseRebuilder;
use crate::engine::runner::job::Job;
use crate::error::{Error, Result};
use crate::workspace::base::Base;
use crate::workspace::merge::{ChangeOrigin, Merger};

/// Judges the change on the project as it is now. The role still judges every path, because editing one line of a
/// protected file does not approve the rest of it.
pub fn judge(job: &Job) -> Result<()> {
    let Job { store, blobs, task, .. } = job;
    let run = job.run()?;
    let change = store.change(job.key)?;
    let whole = changes::including_applied_steps(store, &run, blobs)?;
    // A round's change includes the work of earlier rounds, each of which the role has already judged.
    let mut objections = if run.round.is_none() { super::role_objections(job, &change)? } else { Vec::new() };
    let merged = if objections.is_empty() { Some(merge_with_project(job, &run, &change)?) } else { None };
    let checks = rounds::checks(job, &run)?;
    // The user may have asked because something has changed that the cache cannot see.
    let is_verify = run.pending_operation_request() == Some(&OperationRequest::Verify);
    let depth = if is_verify { Depth::FullAndFresh } else { Depth::Full };
    let mut examination = None;
    if let Some((base, merged)) = &merged {
        let examined = ExaminedChange { for_checks: merged, for_deliverables: &whole, compared_with: None };
        examination = Some(Examination::start(job, base, examined, &checks, depth)?);
        job.update(|run| {
            run.start.source = Some(base.source_digest());
            run.worker = task.spec.on.clone();
        })?;
    }

    let mut findings = examination.as_ref().map(|examination| examination.findings().clone()).unwrap_or_default();
    if !run.completes_task() {
        findings.deliverables.clear();
    }
    verdict::check_required_actions(&task.spec.actions, &store.runs(task.key)?, &mut findings);
    if run.edited().is_empty() && run.round.is_none() {
        objections.extend(super::contradiction(job, &run, &whole));
    }
    objections.extend(super::flaws(job, &run, &run.observed.history, run.unstorable(), &change));
    let inspection = Inspection { objections, findings };
    if is_verify && let Some(ending) = ending_before_interruption(job, &run) {
        job.update_with_events([Event::Ended { ending, reason: None }], |run| run.restore_ending(ending))?;
    }
    if job.run()?.ending().is_some_and(Ending::gets_verdict) {
        super::judge_and_record(job, inspection, &whole, examination)?;
    } else {
        let event = Event::Proof { proof: Box::new(inspection.findings.proof.clone()) };
        let event = (!inspection.findings.proof.findings.is_empty()).then_some(event);
        job.update_with_events(event, |run| run.record_inspection(inspection))?;
    }
    job.update(|run| run.complete_operation(jiff::Timestamp::now()))
}

/// If the run was killed or lost only while its checks ran, returns how its agent had ended.
fn ending_before_interruption(job: &Job, run: &Run) -> Option<Ending> {
    if !matches!(run.ending()?, Ending::Killed | Ending::Lost) || run.round.is_some() {
        return None;
    }
    let exit = run.exit()?;
    let spec = &job.task.spec;
    let (ending, _) =
        if spec.open { attempts::opened_agent_ending(exit) } else { attempts::ending(spec.report, run.report(), exit) };
    ending.gets_verdict().then_some(ending)
}

/// Returns a base of the project as it is now, and the change merged with it.
fn merge_with_project(job: &Job, run: &Run, change: &Change) -> Result<(Arc<Base>, Change)> {
    job.set_activity("merging")?;
    let mut conflicts = CarriedChange::default();
    let base = BaseRebuilder::of(job).rebuild_for(&job.task, run, &mut conflicts)?;
    let merger = Merger::new(&job.project, &job.blobs, changes::merge_style(run));
    let merged = merger.carry_onto(&base, change, ChangeOrigin::of(run), &mut conflicts)?;
    if !conflicts.unmerged().is_empty() {
        let subject = if run.edited().is_empty() { "it is" } else { "the edit is kept and" };
        return Err(Error::refused(format!(
            "{subject} not checked, since the change conflicts with the project in {}",
            text::short_list(&conflicts.unmerged())
        ))
        .hint(conflicts::hint(&job.id)));
    }
    Ok((Arc::new(base), merged))
}
