//! Applies a change to the working tree, or undoes that. An apply merges the change, checks it again if the project has
//! changed, writes the files, and reads them back.

use std::sync::Arc;

use jiff::Timestamp;

use super::recheck::CheckedTree;
use super::{changes, conflicts, execute, recheck, request};
use crate::domain::change::{Change, Digest, FileChange};
use crate::domain::event::Event;
use crate::domain::operation::OperationRequest;
use crate::domain::review::ChangeSelection;
use crate::domain::run::{Run, Stage};
use crate::domain::text;
use crate::engine::runner::job::Job;
use crate::engine::store::Store;
use crate::engine::{evidence, runs};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::workspace::apply::{self, Applier, check_paths};
use crate::workspace::base::Base;
use crate::workspace::merge::{ChangeOrigin, MergeStyle, MergeTarget, Merger};
use crate::workspace::{diff, selection};

/// How many times an apply runs the checks again while the project keeps changing.
pub const MAX_RECHECKS: usize = 3;

/// Applies the `selected` part of the change `whole`.
pub fn apply(job: &Job, whole: &Change, selected: &ChangeSelection) -> Result<()> {
    let applier = execute::acquire_apply_lock(job)?;
    let run = job.run()?;
    let mut applied = job.store.applied(job.key)?;
    let change = selection::select(whole, selected, &job.blobs)?;
    if change.files.is_empty() {
        return Err(Error::refused("it has changed nothing since it was last applied"));
    }
    let merged = merge_and_check(job, &run, &applier, &change, change != *whole, changes::merge_style(&run))?;
    applied.push(merged.clone());
    let step = if run.is_live() { Some(changes::save(&job.blobs, &change)?) } else { None };
    let reference = if run.is_live() { changes::reference_with_step(&job.blobs, &run, &change)? } else { None };
    write_and_record(job, &run, &applier, merged, &applied, |store| match step {
        Some(step) => {
            let add_step = |run: &mut Run| {
                run.add_step(step);
                run.sync.reference = reference;
            };
            runs::update(store, job.key, add_step).map(drop)
        }
        None => {
            let merger = Merger::new(&job.project, &job.blobs, MergeStyle::WithoutDrivers);
            let rest = || merger.merge_cleanly(applier.tree(), whole, ChangeOrigin::of(&run));
            let is_partial = !selected.is_whole() && !rest().is_ok_and(|rest| rest.files.is_empty());
            mark_applied(job, store, is_partial)
        }
    })
}

/// Writes again whatever the run has applied and the project has since lost. Afterwards all of the run's applies count
/// as one, so a single undo removes them.
pub fn reapply(job: &Job) -> Result<()> {
    let applier = execute::acquire_apply_lock(job)?;
    let run = job.run()?;
    let whole = changes::including_applied_steps(&job.store, &run, &job.blobs)?;
    let style = super::reapply::merge_style(&job.store, &job.project, &job.blobs, &run)?;
    let merged = merge_and_check(job, &run, &applier, &whole, false, style)?;
    let earlier = job.store.applied(job.key)?;
    let mut in_tree = earlier.iter().fold(Change::default(), |all, change| all.then(change));
    in_tree.files.retain(|file| merged.file(&file.path).is_none());
    in_tree = in_tree.then(&merged);
    in_tree.directories = earlier.iter().chain([&merged]).flat_map(|change| change.directories.clone()).collect();
    let steps = if run.is_live() { vec![changes::save(&job.blobs, &whole)?] } else { Vec::new() };
    write_and_record(job, &run, &applier, merged, &[in_tree], |store| {
        runs::update(store, job.key, |run| run.replace_steps(steps))?;
        if run.is_live() {
            return Ok(());
        }
        if !run.steps().is_empty() {
            replace_change(job, store, &whole)?;
        }
        mark_applied(job, store, false)
    })
}

/// Replaces the run's stored change, and records the new one as evidence.
fn replace_change(job: &Job, store: &Store, change: &Change) -> Result<()> {
    let size = diff::size(change, &job.blobs).cannot("read the change")?;
    let digest = store.save_change(job.key, change)?;
    evidence::record(store, job.key, Event::Change { size, scratch_files: 0, digest })?;
    runs::update(store, job.key, |run| run.set_size(size)).map(drop)
}

/// Undoes the run's last apply. A step that was applied while the run was live becomes part of its change again.
pub fn undo(job: &Job) -> Result<()> {
    let applier = execute::acquire_apply_lock(job)?;
    let run = job.run()?;
    let mut applied = job.store.applied(job.key)?;
    let is_undoing_step = run.steps().len() == applied.len();
    let written = applied.pop().unwrap_or_default();
    let step = match run.steps().last().filter(|_| is_undoing_step) {
        // A sync has given the sandbox the step as it was merged into the project.
        Some(_) if run.steps().len() <= run.sync.earlier_steps => Some(written.clone()),
        step => step.map(|step| changes::load(&job.blobs, *step)).transpose()?,
    };
    let reversal = reverse_change(job, &run, &applier, &written)?;
    let mut reference = run.sync.reference;
    let mut change = None;
    match &step {
        Some(step) if run.is_live() => reference = changes::reference_without_step(&job.blobs, &run, step)?,
        Some(step) => change = Some(changes::join(&job.blobs, step, &job.store.change(job.key)?)?),
        None => {}
    }
    write_and_record(job, &run, &applier, reversal, &applied, |store| {
        if step.is_some() {
            runs::update(store, job.key, |run| {
                run.remove_last_step();
                run.sync.reference = reference;
            })?;
        }
        if let Some(change) = &change {
            replace_change(job, store, change)?;
        }
        let undone = runs::update(store, job.key, |run| run.mark_undone(!applied.is_empty(), Timestamp::now()))?;
        if run.stage() == Some(Stage::Confirmed)
            && let Some(stage) = undone.stage()
        {
            evidence::record(store, job.key, Event::Stage { stage })?;
        }
        Ok(())
    })
}

fn mark_applied(job: &Job, store: &Store, is_partial: bool) -> Result<()> {
    evidence::record(store, job.key, Event::Stage { stage: Stage::Confirmed })?;
    runs::update(store, job.key, |run| run.mark_applied(is_partial, Timestamp::now()))?;
    Ok(())
}

/// Returns the change that takes `applied` out of the working tree, and keeps the edits that the user has made since.
fn reverse_change(job: &Job, run: &Run, applier: &Applier<'_>, applied: &Change) -> Result<Change> {
    check_paths(applied)?;
    let merger = Merger::new(&job.project, &job.blobs, MergeStyle::AdjacentEdits);
    // The apply may have followed a rename that has been undone since.
    let own_paths = job.store.change(job.key)?.files.into_iter().map(|file| file.path);
    let renamed_since: Vec<_> = own_paths.filter(|path| applied.file(path).is_none()).collect();
    let origin = ChangeOrigin { resolutions: &[], renamed_since: &renamed_since, ..ChangeOrigin::of(run) };
    let reversal = match merger.merge_cleanly(applier.tree(), &applied.inverse(), origin) {
        Err(error) if error.kind == ErrorKind::Refused => {
            return Err(Error::refused(format!("undoing {}", error.message))
                .hint("nothing was written: revert your later edits to those files first")
                .caused_by(error));
        }
        result => result?,
    };
    if reversal.files.is_empty() && !applied.files.is_empty() {
        return Err(Error::refused("nothing that it wrote is in the project just now")
            .hint("if you have stashed or moved that, bring it back first")
            .hint(format!("if it is gone, `checkrein apply {}` writes it again", job.id)));
    }
    Ok(reversal)
}

/// Merges the change with the working tree as it is now, and makes sure that the checks have passed on the result.
fn merge_and_check(
    job: &Job,
    run: &Run,
    applier: &Applier<'_>,
    change: &Change,
    is_partial: bool,
    style: MergeStyle,
) -> Result<Change> {
    check_paths(change)?;
    if let Some(warning) = request::missing_dependency_warning(&job.store, &job.task, run)? {
        job.record_run_note(warning);
    }
    let mut rechecked: Option<(Digest, Change)> = None;
    for attempt in 0..=MAX_RECHECKS {
        if let Some(reason) = job.kill_reason() {
            return Err(Error::refused(reason));
        }
        job.set_activity("merging")?;
        let merger = Merger::new(&job.project, &job.blobs, style);
        let unwritten = without_earlier_writes(job, applier, change)?;
        let result = merger.merge(&MergeTarget::tree(applier.tree()), &unwritten, ChangeOrigin::of(run))?;
        let merged = result.into_clean().map_err(|error| error.hint(conflicts::hint(&job.id)))?;
        check_paths(&merged)?;
        if is_partial && merged.files.is_empty() {
            return Err(Error::refused("that part is in the project already"));
        }
        if execute::requires_passing_checks(job, run)? {
            let (base, _) = Base::snapshot(&job.project, job.holder)?;
            let source = base.source_digest();
            let is_checked = match &rechecked {
                Some((checked_source, checked)) => *checked_source == source && *checked == merged,
                None => run.has_passed_checks() && run.start.source == Some(source) && !is_partial,
            };
            let next = if is_checked { "the checks have passed on this result" } else { "the result must be checked" };
            tracing::debug!(files = merged.files.len(), "merged the change with the project, and {next}");
            if !is_checked {
                if attempt < MAX_RECHECKS {
                    check_merged(job, run, base, change, &merged, is_partial)?;
                }
                rechecked = Some((source, merged));
                continue;
            }
        }
        let changed_meanwhile = applier.differing_paths(&merged, |file| file.old)?;
        if changed_meanwhile.is_empty() {
            return Ok(merged);
        }
        tracing::debug!("these files changed during the merge: {}", text::short_list(&changed_meanwhile));
    }
    Err(Error::refused("the project kept changing while the change was checked again")
        .hint("apply it once nothing else is writing to the project"))
}

/// Leaves out the files that an earlier, partial apply has written and that are still so. A merge would take them for
/// the user's own work, such as the deletion of a file that the change renames.
fn without_earlier_writes(job: &Job, applier: &Applier<'_>, change: &Change) -> Result<Change> {
    let applied = job.store.applied(job.key)?;
    let was_written =
        |file: &&FileChange| applied.iter().any(|it| it.file(&file.path).is_some_and(|it| it.new == file.new));
    let mut written = Change::from_files(change.files.iter().filter(was_written).cloned().collect());
    let changed_since = applier.differing_paths(&written, |file| file.new)?;
    written.files.retain(|file| changed_since.binary_search(&file.path).is_err());
    let mut unwritten = change.clone();
    unwritten.files.retain(|file| written.file(&file.path).is_none());
    Ok(unwritten)
}

/// Runs the checks on `base` with `merged` applied, and fails if any of them does.
fn check_merged(job: &Job, run: &Run, base: Base, change: &Change, merged: &Change, is_partial: bool) -> Result<()> {
    let other_checks = recheck::checks_applied_since(&job.store, &job.task, run, &job.current_spec()?.checks)?;
    let is_whole = !is_partial && !run.is_live() && run.steps().is_empty();
    let has_project_changed = run.start.source != Some(base.source_digest());
    let tree = CheckedTree { base: &Arc::new(base), merged, without_change: None };
    let failures = recheck::failures(job, tree, change, &other_checks, is_whole)?;
    if failures.is_empty() {
        return Ok(());
    }
    let what = if is_partial {
        "that part of the change fails"
    } else if run.is_live() {
        "its change so far fails"
    } else if has_project_changed {
        "the project has changed since the run began, and the merged result fails"
    } else {
        "the change fails"
    };
    Err(Error::refused(format!("{what}: {}", failures.join("; "))).hint(recheck::failure_hint(run)))
}

/// Writes `change` to the working tree, reads it back and completes the operation, or rolls the write back on any
/// error. `applied` lists what can be undone afterwards. `record` makes the caller's own changes to the run, in the
/// same transaction.
fn write_and_record(
    job: &Job,
    run: &Run,
    applier: &Applier<'_>,
    change: Change,
    applied: &[Change],
    record: impl FnOnce(&Store) -> Result<()> + Clone,
) -> Result<()> {
    let attempt = || {
        job.set_activity("writing")?;
        for file in &change.files {
            tracing::debug!(path = %file.path, status = %file.status(), "writing a file");
        }
        applier.write(job.key, run.completed_operations() + 1, &change, None)?;
        if run.has_undecided_change() && run.pending_operation_request() != Some(&OperationRequest::Undo) {
            job.update_with_events([Event::Stage { stage: Stage::Applied }], Run::mark_written)?;
        }
        let overwritten = applier.differing_paths(&change, |file| file.new)?;
        if !overwritten.is_empty() {
            return Err(apply::concurrent_save_error(&overwritten));
        }
        let advice = super::install::advice(&job.paths, &job.task, &change);
        job.write(|store| {
            store.save_applied(job.key, applied)?;
            evidence::record(store, job.key, Event::Wrote { change })?;
            if let Some(text) = advice.clone() {
                evidence::record(store, job.key, Event::Note { text })?;
            }
            record(store)?;
            runs::update(store, job.key, |run| {
                run.observed.install_advice = advice;
                run.complete_operation(Timestamp::now());
            })?;
            Ok(())
        })
    };
    match attempt() {
        Ok(()) => applier.close_journal(),
        Err(error) => Err(error.hint(applier.roll_back()?.describe())),
    }
}
