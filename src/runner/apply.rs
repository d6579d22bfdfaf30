//! Applying a change: merge, check again if the source has moved, write, and read back.

use std::sync::Arc;

use super::examine::{Examined, examine};
use super::job::Job;
use crate::domain::change::{Change, Digest, FileChange};
use crate::domain::event::Event;
use crate::domain::run::{Run, Stage, Verdict};
use crate::domain::{text, verdict};
use crate::error::{Error, Result};
use crate::ops;
use crate::workspace::apply::{Applier, check_paths};
use crate::workspace::base::Base;
use crate::workspace::merge;

const MOST_RECHECKS: usize = 3;

pub fn apply(job: &Job) -> Result<()> {
    match apply_in_turn(job) {
        Ok(()) => job.finish([], |_| {}),
        Err(error) => {
            let reason = error.one_line();
            job.finish([Event::ApplyRefused { reason: reason.clone() }], |run| {
                if run.stage != Some(Stage::Confirmed) {
                    (run.apply_refusal, run.forced) = (Some(reason), false);
                    take_back_stage(run);
                }
            })
        }
    }
}

fn apply_in_turn(job: &Job) -> Result<()> {
    job.doing("waiting for another apply")?;
    let applier = Applier::wait_for_turn(&job.places, &job.task.project, &job.blobs)?;
    // An apply whose runner died counts if it was confirmed, and is otherwise as if it had never begun.
    match applier.unfinished()? {
        Some(earlier) if job.store.run(earlier)?.stage == Some(Stage::Confirmed) => applier.close()?,
        Some(earlier) => applier.take_back().and_then(|()| job.store.update_run(earlier, take_back_stage).map(drop))?,
        None => {}
    }
    let run = job.run()?;
    if run.stage == Some(Stage::Confirmed) {
        return Ok(());
    }
    let merged = merge_and_check(job, &run, &applier)?;
    match write(job, &applier, &merged) {
        Ok(()) => applier.close(),
        Err(error) => applier.take_back().and(Err(error.hint("the project was left as it was"))),
    }
}

/// Gives a change that fits the tree as it is now, and whose result has been checked.
fn merge_and_check(job: &Job, run: &Run, applier: &Applier<'_>) -> Result<Change> {
    let change = job.store.change(job.key)?;
    check_paths(&change)?;
    ops::apply::lost_footing(&job.store, &job.task, run)?.into_iter().for_each(|remark| job.note(remark));
    let mut rechecked: Option<(Digest, Change)> = None;
    for round in 0..=MOST_RECHECKS {
        if let Some(reason) = job.killed() {
            return Err(Error::refused(reason));
        }
        job.doing("merging")?;
        let merged = merge::onto(applier.tree(), &job.project.policy, &change, &job.blobs)?;
        if !run.forced && run.verdict == Some(Verdict::Verified) {
            let (base, _) = Base::pin(&job.project, job.key)?;
            let source = base.source_digest();
            let is_checked = match &rechecked {
                Some((checked_source, checked)) => *checked_source == source && *checked == merged,
                None => run.source == Some(source),
            };
            if !is_checked {
                if round < MOST_RECHECKS {
                    recheck(job, &Arc::new(base), &change, &merged)?;
                }
                rechecked = Some((source, merged));
                continue;
            }
        }
        if applier.differing(&merged, |file| file.old).is_empty() {
            return Ok(merged);
        }
    }
    Err(Error::refused("the project kept changing while the change was checked again")
        .hint("apply it once the project is at rest"))
}

fn recheck(job: &Job, base: &Arc<Base>, change: &Change, merged: &Change) -> Result<()> {
    let in_result = |file: &FileChange| {
        merged.files.binary_search_by(|it| it.path.cmp(&file.path)).map_or(file, |index| &merged.files[index]).clone()
    };
    let delivered = Change { files: change.files.iter().map(in_result).collect() };
    let findings = examine(job, base, Examined { laid: merged, delivered: &delivered })?;
    let failures = verdict::failures(&findings);
    job.update(|run| run.recheck = Some(findings))?;
    if failures.is_empty() {
        return Ok(());
    }
    Err(Error::refused(format!("the project has moved, and merged with it the change fails: {}", failures.join("; ")))
        .hint("nothing was written: discard the change, or take it anyway with --force"))
}

fn write(job: &Job, applier: &Applier<'_>, merged: &Change) -> Result<()> {
    let reach = |stage| job.commit([Event::Stage { stage }], |run| run.stage = Some(stage));
    job.doing("writing")?;
    applier.write(job.key, merged)?;
    job.store.save_applied(job.key, merged)?;
    reach(Stage::Applied)?;
    match &applier.differing(merged, |file| file.new)[..] {
        [] => reach(Stage::Confirmed),
        paths => Err(Error::refused(format!("{} did not read back as written", text::some_of(paths)))),
    }
}

fn take_back_stage(run: &mut Run) {
    if run.stage == Some(Stage::Applied) {
        run.stage = Some(if run.verdict == Some(Verdict::Verified) { Stage::Verified } else { Stage::Candidate });
    }
}
