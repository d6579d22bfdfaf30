//! Applying a change to the working tree, or undoing that: merge, check again if the source has moved, write, and read back.

use std::sync::Arc;

use jiff::Timestamp;

use super::{automatic, recheck, request};
use crate::domain::change::{Change, Digest};
use crate::domain::event::Event;
use crate::domain::review::{ChangeSelection, Order};
use crate::domain::run::{Run, Stage, Verdict};
use crate::engine::runner::job::Job;
use crate::engine::store::{Store, steps};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::workspace::apply::{self, Applier, check_paths};
use crate::workspace::base::Base;
use crate::workspace::{diff, merge, part};

const MOST_RECHECKS: usize = 3;

pub fn apply(job: &Job, whole: &Change, part: &ChangeSelection) -> Result<()> {
    let applier = super::take_turn(job)?;
    let (run, mut applied) = (job.run()?, job.store.applied(job.key)?);
    let change = part::take(whole, part, &job.blobs)?;
    if change.files.is_empty() {
        return Err(Error::refused("it has changed nothing since it was last applied"));
    }
    let merged = merge_and_check(job, &run, &applier, &change, change != *whole)?;
    applied.push(merged.clone());
    let step = run.is_live().then(|| steps::put(&job.blobs, &change)).transpose()?;
    write(job, &run, &applier, merged, &applied, |store| match step {
        Some(step) => {
            let add_step = |run: &mut Run| {
                run.steps.push(step);
                run.has_forced_step |= run.forced;
            };
            store.update_run(job.key, add_step).map(drop)
        }
        None => {
            let rest = || merge::onto(applier.tree(), &job.project, whole, &job.blobs);
            decide(
                job,
                store,
                Stage::Confirmed,
                !part.is_whole() && !rest().is_ok_and(|rest| rest.files.is_empty()),
                false,
            )
        }
    })
}

/// Writes back whatever has vanished of all that the run has applied. Afterwards that counts as a single apply, so one
/// undo takes all of it out again.
pub fn reapply(job: &Job) -> Result<()> {
    let applier = super::take_turn(job)?;
    let run = job.run()?;
    let whole = job.store.whole_change(&run, &job.blobs)?;
    let merged = merge_and_check(job, &run, &applier, &whole, false)?;
    let earlier = job.store.applied(job.key)?;
    let mut in_tree = earlier.iter().fold(Change::default(), |all, change| all.then(change));
    in_tree.files.retain(|file| merged.file(&file.path).is_none());
    in_tree = in_tree.then(&merged);
    in_tree.directories = earlier.iter().chain([&merged]).flat_map(|change| change.directories.clone()).collect();
    let steps = if run.is_live() { vec![steps::put(&job.blobs, &whole)?] } else { Vec::new() };
    write(job, &run, &applier, merged, &[in_tree], |store| {
        store.update_run(job.key, |run| run.steps = steps)?;
        if run.is_live() {
            return Ok(());
        }
        if !run.steps.is_empty() {
            replace_change(job, store, &whole)?;
        }
        decide(job, store, Stage::Confirmed, false, false)
    })
}

fn replace_change(job: &Job, store: &Store, change: &Change) -> Result<()> {
    let size = diff::size(change, &job.blobs).cannot("read the change")?;
    let digest = store.save_change(job.key, change)?;
    store.record(job.key, Event::Change { size, scratch_files: 0, digest })?;
    store.update_run(job.key, |run| run.size = size).map(drop)
}

/// A step that was applied while the run was live becomes a part of its change again.
pub fn undo(job: &Job) -> Result<()> {
    let applier = super::take_turn(job)?;
    let (run, mut applied) = (job.run()?, job.store.applied(job.key)?);
    let step = run.steps.last().filter(|_| run.steps.len() == applied.len());
    let step = step.map(|step| steps::get(&job.blobs, *step)).transpose()?;
    let undoing = undoing(job, &applier, &applied.pop().unwrap_or_default())?;
    write(job, &run, &applier, undoing, &applied, |store| {
        store.update_run(job.key, |run| _ = step.as_ref().map(|_| run.steps.pop()))?;
        if let Some(step) = step.filter(|_| !run.is_live()) {
            replace_change(job, store, &step.then(&store.change(job.key)?))?;
        }
        match (run.stage, applied.is_empty()) {
            (Some(Stage::Confirmed), true) if run.branch.is_none() => decide(job, store, Stage::Undone, false, false),
            (Some(Stage::Confirmed), is_out) => {
                decide(job, store, Stage::Confirmed, !is_out, is_out || run.is_only_branched)
            }
            _ => Ok(()),
        }
    })
}

pub fn decide(job: &Job, store: &Store, stage: Stage, is_partial: bool, is_only_branched: bool) -> Result<()> {
    store.record(job.key, Event::Stage { stage })?;
    let update = |run: &mut Run| {
        (run.stage, run.is_partial, run.is_only_branched) = (Some(stage), is_partial, is_only_branched);
        (run.decided_at, run.held_back) = (Some(Timestamp::now()), None);
    };
    store.update_run(job.key, update).map(drop)
}

/// What takes `applied` back out of the tree as it is now, and keeps what the developer has done since.
fn undoing(job: &Job, applier: &Applier<'_>, applied: &Change) -> Result<Change> {
    check_paths(applied)?;
    let undoing =
        merge::onto(applier.tree(), &job.project, &applied.inverse(), &job.blobs).map_err(|error| {
            match error.kind {
                ErrorKind::Refused => Error::refused(format!("undoing {}", error.message))
                    .hint("nothing was written: take your later edits there back first"),
                _ => error,
            }
        })?;
    if undoing.files.is_empty() && !applied.files.is_empty() {
        return Err(Error::refused("nothing that it wrote is in the project just now")
            .hint("if you have stashed or moved that, bring it back first")
            .hint(format!("if it is gone, `checkrein apply {}` writes it again", job.id)));
    }
    Ok(undoing)
}

/// Gives a change that fits the tree as it is now, and whose result has been checked.
fn merge_and_check(job: &Job, run: &Run, applier: &Applier<'_>, change: &Change, is_partial: bool) -> Result<Change> {
    check_paths(change)?;
    request::lost_footing(&job.store, &job.task, run)?.into_iter().for_each(|remark| job.note(remark));
    let mut rechecked: Option<(Digest, Change)> = None;
    for round in 0..=MOST_RECHECKS {
        if let Some(reason) = job.killed() {
            return Err(Error::refused(reason));
        }
        job.doing("merging")?;
        let merged = merge::onto(applier.tree(), &job.project, change, &job.blobs).map_err(|error| match error.kind {
    ErrorKind::Refused if run.is_live() => Error::refused(error.message)
        .hint("nothing was written: name the other paths, or leave the agent, and `checkrein retry` has it settle that"),
    _ => error,
})?;
        if is_partial && merged.files.is_empty() {
            return Err(Error::refused("that part is in the project already"));
        }
        if super::needs_proof(job, run) {
            let (base, _) = Base::pin(&job.project, job.holder)?;
            let source = base.source_digest();
            let is_checked = match &rechecked {
                Some((checked_source, checked)) => *checked_source == source && *checked == merged,
                None => run.verdict == Some(Verdict::Verified) && run.source == Some(source) && !is_partial,
            };
            if !is_checked {
                if round < MOST_RECHECKS {
                    check(job, run, base, [change, &merged], is_partial)?;
                }
                rechecked = Some((source, merged));
                continue;
            }
        }
        if super::is_automatic(run)
            && let Some(operation) = automatic::unfinished_git_operation(&job.store, &job.task, run)?
        {
            return Err(Error::refused(operation.to_string()));
        }
        if applier.differing(&merged, |file| file.old)?.is_empty() {
            return Ok(merged);
        }
    }
    Err(Error::refused("the project kept changing while the change was checked again")
        .hint("apply it once the project is at rest"))
}

fn check(job: &Job, run: &Run, base: Base, changes: [&Change; 2], is_partial: bool) -> Result<()> {
    let (borrowed, is_all) =
        (recheck::checks_applied_since(job)?, !is_partial && !run.is_live() && run.steps.is_empty());
    let failures = recheck::failures(job, &Arc::new(base), changes, &borrowed, is_all)?;
    let what = match () {
        () if failures.is_empty() => return Ok(()),
        () if is_partial => "that part of the change fails",
        () if run.is_live() => "its change so far fails",
        () => "the project has moved, and merged with it the change fails",
    };
    Err(Error::refused(format!("{what}: {}", failures.join("; "))).hint(recheck::way_on(run)))
}

/// `applied` is what can be undone afterwards, and `record` says what else that makes of the run.
fn write(
    job: &Job,
    run: &Run,
    applier: &Applier<'_>,
    change: Change,
    applied: &[Change],
    record: impl FnOnce(&Store) -> Result<()> + Clone,
) -> Result<()> {
    let write = || {
        job.doing("writing")?;
        applier.write(job.key, run.writes + 1, &change)?;
        if run.has_open_change() && run.order != Some(Order::Undo) {
            job.commit([Event::Stage { stage: Stage::Applied }], |run| run.stage = Some(Stage::Applied))?;
        }
        let overwritten = applier.differing(&change, |file| file.new)?;
        if !overwritten.is_empty() {
            return Err(apply::saved_meanwhile(&overwritten));
        }
        job.write(|store| {
            store.save_applied(job.key, applied)?;
            store.record(job.key, Event::Wrote { change })?;
            record(store)?;
            store.update_run(job.key, Run::close_order).map(drop)
        })
    };
    match write() {
        Ok(()) => applier.close(),
        Err(error) => Err(error.hint(applier.take_back()?.describe())),
    }
}
