//! Commits a run's work to a branch, on top of the commit that the run started from. The user's uncommitted work is
//! left out.

use std::sync::Arc;

use super::execute::{self, AvailableWork};
use super::recheck::CheckedTree;
use super::{branch, changes, recheck};
use crate::domain::change::{CarriedChange, Change, commit_message};
use crate::domain::event::Event;
use crate::domain::review::{Branch, ChangeSelection};
use crate::domain::run::{Run, RunKey, Stage};
use crate::domain::task::{Task, attempts};
use crate::domain::text;
use crate::engine::runner::job::Job;
use crate::engine::{evidence, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::secrets;
use crate::workspace::apply::check_paths;
use crate::workspace::base::Base;
use crate::workspace::git::history::{self, GitHistory};
use crate::workspace::merge::{ChangeOrigin, MergeStyle, Merger};
use crate::workspace::selection;

/// Commits the selected work to the branch `name`. A branch that the same task wrote before gets another commit. After
/// a crash, this finds the commit that it has already made.
pub fn commit(
    job: &Job,
    available: &AvailableWork,
    selected: &ChangeSelection,
    name: &str,
    message: Option<String>,
) -> Result<()> {
    let task = &job.task;
    let run = job.run()?;
    let work_directory = job.paths.workspace(job.key);
    let history = GitHistory::open(&task.project, &task.submitter)?.with_cancel(&job.project.cancel);
    let change = selection::select(&available.change, selected, &job.blobs)?;
    let is_whole = change == available.change;
    let tip = history.tip(name);
    let mut last_written = branch::last_written(&job.store, task, name)?;
    if tip.is_none() {
        // The user has deleted the branch, so it starts again.
        last_written = None;
    }
    let existing = last_written.as_ref().map(|(_, branch)| branch);
    let onto = match existing {
        Some(branch) => branch.onto.clone(),
        None => branch::start_commit(&job.store, task, &run)?,
    };
    let parent = existing.map_or(&onto, |branch| &branch.commit);

    // `layers` are the changes to put on the branch, in order. `earlier` is the part of this run's change that the
    // branch has already, or gets with the work of earlier runs.
    let (mut layers, earlier) = missing_from_branch(job, &run, last_written.as_ref())?;
    let mut new = available.applied_steps.then(&change).since(&earlier);
    new.files.retain(|file| {
        is_whole || change.file(&file.path).is_some() || available.applied_steps.file(&file.path).is_some()
    });
    let work = earlier.then(&new);
    layers.push(new);

    job.set_activity("merging")?;
    let (mut base, _) = Base::snapshot(&job.project, job.holder)?;
    base.rewind(&job.project, job.holder, parent, &work_directory)?;
    let combined = rebase_onto_commit(job, &run, &history, &mut base, &layers, parent)?;
    let tree = history.temporary_checkout(parent, &work_directory)?.write_tree_with(&combined, &job.blobs)?;
    if existing.is_none() && history.tree(parent).as_ref() == Some(&tree) {
        return Err(Error::refused(format!("the commit {onto:.10} already contains the whole change")));
    }

    // A runner that crashed may have made the commit already.
    let is_at_or_after_parent =
        |tip: &String| tip == parent || history.resolve_commit(&format!("{tip}^")).as_ref() == Some(parent);
    let commit = match &tip {
        Some(tip) if history.tree(tip).as_ref() == Some(&tree) && is_at_or_after_parent(tip) => tip.clone(),
        _ => {
            branch::check_writable(&history, name, existing, true)?;
            check_commit(job, &run, base, &available.applied_steps.then(&change), is_whole, parent)?;
            // The user may have checked out the branch while the checks ran.
            branch::check_writable(&history, name, existing, true)?;
            let message =
                message.unwrap_or_else(|| default_message(&job.task, &run, &available.commits, existing, &combined));
            let commit = history.write_commit(&tree, parent, &message, &task.submitter)?;
            history.move_branch(name, tip.as_deref(), &commit, &format!("checkrein: {}", job.id))?;
            commit
        }
    };
    if history.tip(name).as_ref() != Some(&commit) {
        return Err(Error::refused(format!("the branch {name} does not point to the commit that was just written")));
    }

    let pushed_to = existing.filter(|branch| branch.commit == commit).and_then(|branch| branch.pushed_to.clone());
    let pull_request = existing.and_then(|branch| branch.pull_request.clone());
    let change = changes::save(&job.blobs, &work)?;
    let branch = Branch {
        name: name.into(),
        commit,
        onto,
        change,
        commits: available.commits.len(),
        made_at: jiff::Timestamp::now(),
        pushed_to,
        pull_request,
    };
    record_commit(job, &run, branch)
}

/// Records the commit on the run, and completes the operation.
fn record_commit(job: &Job, run: &Run, branch: Branch) -> Result<()> {
    job.write(|store| {
        evidence::record(
            store,
            job.key,
            Event::Branched { branch: branch.name.clone(), commit: branch.commit.clone() },
        )?;
        if !run.is_live() && run.stage() != Some(Stage::Confirmed) {
            evidence::record(store, job.key, Event::Stage { stage: Stage::Confirmed })?;
        }
        runs::update(store, job.key, |run| {
            let now = jiff::Timestamp::now();
            run.mark_branched(branch, now);
            run.complete_operation(now);
        })?;
        Ok(())
    })
}

/// Returns the changes of earlier runs that the branch lacks, oldest first. Also returns the part of `run`'s change
/// that the branch has once those are added.
fn missing_from_branch(job: &Job, run: &Run, last_written: Option<&(RunKey, Branch)>) -> Result<(Vec<Change>, Change)> {
    let store = &job.store;
    let blobs = &job.blobs;
    let Some(&(writer, ref branch)) = last_written else {
        // If the user has committed since an earlier run was applied, they have already decided what to keep of it.
        let is_uncommitted = |earlier: &Run| job.task.spec.from.is_some() || earlier.start.commit == run.start.commit;
        let applied =
            changes::applied_before(store, run, blobs)?.into_iter().filter(|(earlier, _)| is_uncommitted(earlier));
        return Ok((applied.map(|(_, change)| change).collect(), Change::default()));
    };
    let runs = store.runs(job.task.key)?;
    let since_branch: Vec<_> =
        attempts::lineage(run, &runs).into_iter().skip_while(|earlier| earlier.key != writer).collect();
    let already_on_branch =
        |run: &Run| if run.key == writer { changes::load(blobs, branch.change) } else { changes::carried(blobs, run) };
    let Some((_, before)) = since_branch.split_last() else {
        return Err(Error::refused(format!(
            "this run does not continue the run that is on the branch {}",
            branch.name
        ))
        .hint("choose another name"));
    };
    let layers = before.iter().map(|earlier| {
        Ok(changes::including_applied_steps(store, earlier, blobs)?.since(&already_on_branch(earlier)?))
    });
    Ok((layers.collect::<Result<_>>()?, already_on_branch(run)?))
}

/// Applies the changes in `layers` to the commit, in order. They were made on top of the user's uncommitted work, which
/// is left out. Returns them as one change.
fn rebase_onto_commit(
    job: &Job,
    run: &Run,
    history: &GitHistory,
    base: &mut Base,
    layers: &[Change],
    commit: &str,
) -> Result<Change> {
    for layer in layers {
        check_paths(layer)?;
    }
    let entries = history.entries(commit)?;
    let is_submodule = |directory| {
        entries.get(&directory).is_some_and(|entry| entry.mode == history::SUBMODULE_MODE)
            || base.is_repository(&directory)
    };
    let paths = layers.iter().flat_map(|change| &change.files).map(|file| &file.path);
    let nested: Vec<_> = paths.filter(|path| path.directories().any(is_submodule)).collect();
    if !nested.is_empty() {
        return Err(Error::refused(format!("{} is in a repository of its own", text::short_list(&nested)))
            .hint("name the other paths, or apply it to the working tree"));
    }
    let mut conflicts = CarriedChange::default();
    let mut combined = Change::default();
    let merger = Merger::new(&job.project, &job.blobs, MergeStyle::AsGit);
    for change in layers {
        let merged = merger.carry_onto(base, change, ChangeOrigin::of(run), &mut conflicts)?;
        base.add_change(&job.project, job.holder, &merged, &job.blobs).cannot("add the change to the base")?;
        combined = combined.then(&merged);
    }
    match &conflicts.unmerged()[..] {
        [] => Ok(combined),
        paths => Err(Error::refused(format!(
            "it needs work in {} that the commit {commit:.10} does not have",
            text::short_list(paths)
        ))
        .hint("nothing was committed: apply it to the working tree, or commit that work and retry the task")),
    }
}

/// Runs the checks on `result`, the files of the commit that is about to be made, unless they have passed on exactly
/// those files.
fn check_commit(job: &Job, run: &Run, result: Base, change: &Change, is_whole: bool, parent: &str) -> Result<()> {
    let source_without_change = result.source_digest_with(&job.store.change(job.key)?.inverse());
    let is_same = change.files.iter().all(|file| result.version(&file.path) == file.new)
        && run.start.source == Some(source_without_change);
    if (run.has_passed_checks() && is_whole && is_same) || !execute::requires_passing_checks(job, run)? {
        return Ok(());
    }
    let includes_deliverables = is_whole && !run.is_live();
    let tree =
        CheckedTree { base: &Arc::new(result), merged: &Change::default(), without_change: Some(&change.inverse()) };
    let failures = recheck::failures(job, tree, change, &[], includes_deliverables)?;
    if !failures.is_empty() {
        return Err(Error::refused(format!(
            "on top of the commit {parent:.10} the change fails: {}",
            failures.join("; ")
        ))
        .hint("nothing was committed: the checks may need your uncommitted changes; --force commits it anyway"));
    }
    match job.kill_reason() {
        Some(reason) => Err(Error::refused(reason)),
        None => Ok(()),
    }
}

/// Builds the commit message when the user gave none. A further commit on a branch describes only what is new.
pub fn default_message(
    task: &Task,
    run: &Run,
    agent_commits: &[String],
    existing: Option<&Branch>,
    change: &Change,
) -> String {
    let already_described =
        existing.filter(|branch| run.branches().contains(branch)).map_or(0, |branch| branch.commits);
    let summary = run.report().and_then(|report| report.summary.as_deref());
    let instruction = if existing.is_some() {
        run.retry.as_ref().and_then(|retry| retry.message.as_deref())
    } else {
        task.spec.goal.as_deref()
    };
    // The agent's commit messages must not carry a secret into git's history, and those of a live run are not masked
    // yet.
    let commits: Vec<_> =
        agent_commits.iter().skip(already_described).map(|message| secrets::masker().mask_text(message)).collect();
    commit_message::message(&commits, summary.or(instruction), change)
}
