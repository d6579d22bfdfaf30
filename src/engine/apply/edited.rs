//! Judging a change again, after the developer has edited it.

use std::sync::Arc;

use crate::domain::agent::brief::CarriedChange;
use crate::domain::round::Round;
use crate::domain::run::{Ending, Findings, Run, verdict};
use crate::domain::text;
use crate::engine::runner::base_snapshot::Rebuilding;
use crate::engine::runner::job::Job;
use crate::engine::verify::checks::{Examined, examine};
use crate::engine::{rounds, verify};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::carry;

/// The role still judges every path: to edit one line of a protected file is not to approve the rest.
pub fn check(job: &Job) -> Result<()> {
    let Job { store, blobs, task, .. } = job;
    let (mut run, change, mut told) = (job.run()?, store.change(job.key)?, CarriedChange::default());
    let whole = store.whole_change(&run, blobs)?;
    (run.objections, run.findings) =
        (if run.round.is_some() { Vec::new() } else { verify::outside_role(job, &change)? }, Findings::default());
    if run.objections.is_empty() {
        job.doing("merging")?;
        let base = Arc::new(Rebuilding::of(job).base_of(task, &run, &mut told)?);
        let laid = carry::onto(&base, &change, blobs, &mut told).cannot("merge the change")?;
        if !told.unmerged().is_empty() {
            return Err(Error::refused(format!(
                "the edit is kept and not checked, since the change conflicts with the project in {}",
                text::some_of(&told.unmerged())
            ))
            .hint("`checkrein retry` has the agent settle that"));
        }
        run.findings = examine(job, &base, Examined { laid: &laid, delivered: &whole }, &rounds::checks(job, &run)?)?;
        run.findings.deliverables.retain(|_| run.round.as_ref().is_none_or(Round::is_last));
        job.update(|run| run.source = Some(base.source_digest()))?;
    }
    let flaws = verify::flaws(job, &run, &change);
    run.objections.extend(flaws);
    verdict::look_for_actions(&task.spec.actions, &store.runs(task.key)?, &mut run.findings);
    if run.ending.is_some_and(Ending::gets_verdict) {
        job.update(|run| run.reason = run.statement.as_ref().and_then(|statement| statement.reason.clone()))?;
        verify::pronounce(job, run, &whole)?;
    } else {
        job.update(|stored| (stored.objections, stored.findings) = (run.objections, run.findings))?;
    }
    job.update(Run::close_order)
}
