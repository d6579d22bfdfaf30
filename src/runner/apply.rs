//! Applying a change, or undoing that: merge, check again if the source has moved, write, and read back.

use std::sync::Arc;

use super::examine::{Examined, examine};
use super::job::Job;
use crate::domain::change::{Change, Digest, FileChange};
use crate::domain::event::Event;
use crate::domain::review::Order;
use crate::domain::run::{Run, Stage, Verdict};
use crate::domain::task::Check;
use crate::domain::{text, verdict};
use crate::error::{Error, ErrorKind, Result};
use crate::ops;
use crate::workspace::apply::{Applier, check_paths};
use crate::workspace::base::Base;
use crate::workspace::{merge, part};

use jiff::Timestamp;

const MOST_RECHECKS: usize = 3;

/// An apply runs the checks of at most so many other changes.
const MOST_BORROWED: u32 = 10;

pub fn apply(job: &Job) -> Result<()> {
    let Err(error) = write_in_turn(job) else { return job.finish([], |_| {}) };
    let reason = error.one_line();
    job.finish([Event::ApplyRefused { reason: reason.clone() }], |run| {
        if run.order.take().is_some() {
            (run.apply_refusal, run.forced) = (Some(reason), run.forced && run.stage == Some(Stage::Confirmed));
            run.take_back_stage();
        }
    })
}

fn write_in_turn(job: &Job) -> Result<()> {
    job.doing("waiting for another apply")?;
    let applier = Applier::wait_for_turn(&job.places, &job.task.project, &job.blobs)?;
    ops::apply::recover(&job.store, &applier)?;
    let (run, mut applied) = (job.run()?, job.store.applied(job.key)?);
    let whole = job.store.change(job.key)?;
    let merged = match &run.order {
        None => return Ok(()),
        Some(Order::Undo) => undoing(job, &applier, &applied.pop().unwrap_or_default())?,
        Some(Order::Apply { part, .. }) => {
            let change = part::take(&whole, part, &job.blobs)?;
            let merged = merge_and_check(job, &run, &applier, &change, change != whole)?;
            applied.push(merged.clone());
            merged
        }
    };
    let is_partial = || match &run.order {
        Some(Order::Apply { part, .. }) => {
            !part.is_whole()
                && !merge::onto(applier.tree(), &job.project.policy, &whole, &job.blobs)
                    .is_ok_and(|rest| rest.files.is_empty())
        }
        _ => !applied.is_empty(),
    };
    match write(job, &run, &applier, merged, &applied, is_partial) {
        Ok(()) => applier.close(),
        Err(error) => applier.take_back().and(Err(error.hint("the project was left as it was"))),
    }
}

/// What takes `applied` back out of the tree as it is now, and keeps what the developer has done since.
fn undoing(job: &Job, applier: &Applier<'_>, applied: &Change) -> Result<Change> {
    check_paths(applied)?;
    let undoing = merge::onto(applier.tree(), &job.project.policy, &applied.inverse(), &job.blobs).map_err(
        |error| match error.kind {
            ErrorKind::Refused => Error::refused(format!("undoing {}", error.message))
                .hint("nothing was written: take your later edits there back first"),
            _ => error,
        },
    )?;
    if undoing.files.is_empty() && !applied.files.is_empty() {
        return Err(Error::refused("nothing that it wrote is in the project just now")
            .hint("if you have stashed or moved that, bring it back first"));
    }
    Ok(undoing)
}

/// Gives a change that fits the tree as it is now, and whose result has been checked.
fn merge_and_check(job: &Job, run: &Run, applier: &Applier<'_>, change: &Change, is_partial: bool) -> Result<Change> {
    check_paths(change)?;
    ops::apply::lost_footing(&job.store, &job.task, run)?.into_iter().for_each(|remark| job.note(remark));
    let mut rechecked: Option<(Digest, Change)> = None;
    for round in 0..=MOST_RECHECKS {
        if let Some(reason) = job.killed() {
            return Err(Error::refused(reason));
        }
        job.doing("merging")?;
        let merged = merge::onto(applier.tree(), &job.project.policy, change, &job.blobs)?;
        if is_partial && merged.files.is_empty() {
            return Err(Error::refused("that part is in the project already"));
        }
        if !run.forced && run.verdict == Some(Verdict::Verified) {
            let (base, _) = Base::pin(&job.project, job.key)?;
            let source = base.source_digest();
            let is_checked = match &rechecked {
                Some((checked_source, checked)) => *checked_source == source && *checked == merged,
                None => run.source == Some(source) && !is_partial,
            };
            if !is_checked {
                if round < MOST_RECHECKS {
                    recheck(job, &Arc::new(base), change, &merged, is_partial)?;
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

fn recheck(job: &Job, base: &Arc<Base>, change: &Change, merged: &Change, is_partial: bool) -> Result<()> {
    let in_result = |file: &FileChange| {
        merged.files.binary_search_by(|it| it.path.cmp(&file.path)).map_or(file, |index| &merged.files[index]).clone()
    };
    let delivered = Change::of(change.files.iter().map(in_result).collect());
    let (own, borrowed) = (&job.task.contract.checks, checks_applied_since(job)?);
    let mut findings =
        examine(job, base, Examined { laid: merged, delivered: &delivered }, &[&own[..], &borrowed].concat())?;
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
    // Whoever takes a part means to do without the rest.
    findings.deliverables.retain(|_| !is_partial);
    let failures = verdict::failures(&findings);
    job.update(|run| run.recheck = Some(findings))?;
    if failures.is_empty() {
        return Ok(());
    }
    let what = if is_partial {
        "that part of the change fails"
    } else {
        "the project has moved, and merged with it the change fails"
    };
    Err(Error::refused(format!("{what}: {}", failures.join("; ")))
        .hint("nothing was written: discard the change, or take it anyway with --force"))
}

/// The checks of the changes that have been applied since this run began, and that it has therefore never seen.
fn checks_applied_since(job: &Job) -> Result<Vec<Check>> {
    let (run, mut checks) = (job.run()?, Vec::<Check>::new());
    for other in job.store.applied_since(&job.task.project, run.started_at, MOST_BORROWED)? {
        let task = job.store.task(other.task)?;
        let is_unseen = task.key != job.task.key && !run.built_on.contains(&task.run_id(other.number));
        for check in task.contract.checks.into_iter().filter(|check| is_unseen && !check.optional) {
            if !job.task.contract.checks.iter().chain(&checks).any(|known| known.run == check.run) {
                checks.push(Check { name: format!("{} (of {})", check.name, task.id), ..check });
            }
        }
    }
    Ok(checks)
}

/// `applied` is what can be undone afterwards.
fn write(
    job: &Job,
    run: &Run,
    applier: &Applier<'_>,
    change: Change,
    applied: &[Change],
    is_partial: impl Fn() -> bool,
) -> Result<()> {
    job.doing("writing")?;
    applier.write(job.key, run.writes + 1, &change)?;
    if run.has_open_change() {
        job.commit([Event::Stage { stage: Stage::Applied }], |run| run.stage = Some(Stage::Applied))?;
    }
    let unread = applier.differing(&change, |file| file.new);
    if !unread.is_empty() {
        return Err(Error::refused(format!("{} did not read back as written", text::some_of(&unread))));
    }
    let (stage, is_partial) = (if applied.is_empty() { Stage::Undone } else { Stage::Confirmed }, is_partial());
    job.write(|store| {
        store.save_applied(job.key, applied)?;
        [Event::Wrote { change }, Event::Stage { stage }]
            .into_iter()
            .try_for_each(|event| store.record(job.key, event))?;
        store
            .update_run(job.key, |run| {
                (run.stage, run.is_partial, run.decided_at) = (Some(stage), is_partial, Some(Timestamp::now()));
                (run.order, run.writes, run.held_back) = (None, run.writes + 1, None);
            })
            .map(drop)
    })
}
