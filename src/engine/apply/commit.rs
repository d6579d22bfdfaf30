//! Committing a run's work alone to a branch, on top of the commit that it began from.

use std::sync::Arc;

use super::execute::{self, AvailableWork};
use super::{branch, changes, recheck};
use crate::domain::change::{CarriedChange, Change, commit_message};
use crate::domain::event::Event;
use crate::domain::review::{Branch, ChangeSelection};
use crate::domain::run::{Run, RunKey, Stage, Verdict};
use crate::domain::task::attempts;
use crate::domain::text;
use crate::engine::runner::base_snapshot::Rebuilding;
use crate::engine::runner::job::Job;
use crate::engine::{evidence, runs};
use crate::error::{Error, Result};
use crate::secrets;
use crate::workspace::apply::check_paths;
use crate::workspace::base::Base;
use crate::workspace::git::history::{self, GitHistory};
use crate::workspace::selection;

/// A branch of the same task gets a further commit. After a crash this finds the commit that it has made.
pub fn commit(
    job: &Job,
    offered: &AvailableWork,
    part: &ChangeSelection,
    name: &str,
    message: Option<String>,
) -> Result<()> {
    let (task, run, scratch) = (&job.task, job.run()?, job.paths.workspace(job.key));
    let (history, change) = (
        GitHistory::open(&task.project, &task.submitter)?.with_cancel(&job.project.cancel),
        selection::select(&offered.change, part, &job.blobs)?,
    );
    let (is_all, tip) = (change == offered.change, history.tip(name));
    let (maker, own) = branch::own(&job.store, task, name)?.filter(|_| tip.is_some()).unzip();
    let onto = own.as_ref().map_or_else(|| branch::start(&job.store, task, &run), |own| Ok(own.onto.clone()))?;
    let parent = own.as_ref().map_or(&onto, |own| &own.commit);

    // Of this run, the branch has `earlier` already, or gets it with the work of the runs before.
    let (mut layers, earlier) = lacking(job, &run, maker.zip(own.as_ref()))?;
    let mut new = offered.applied_steps.then(&change).since(&earlier);
    new.files
        .retain(|file| is_all || change.file(&file.path).is_some() || offered.applied_steps.file(&file.path).is_some());
    let work = earlier.then(&new);
    layers.push(new);

    job.doing("merging")?;
    let (mut base, _) = Base::snapshot(&job.project, job.holder)?;
    base.rewind(&job.project, job.holder, parent, &scratch)?;
    let alone = alone(job, &history, &mut base, &layers, parent)?;
    let tree = history.scratch_checkout(parent, &scratch)?.write_tree_with(&alone, &job.blobs)?;
    if own.is_none() && history.tree(parent).as_ref() == Some(&tree) {
        return Err(Error::refused(format!("the commit {onto:.10} has all of it already")));
    }

    let follows = |tip: &String| tip == parent || history.resolve_commit(&format!("{tip}^")).as_ref() == Some(parent);
    let commit = match tip.clone().filter(|tip| history.tree(tip).as_ref() == Some(&tree) && follows(tip)) {
        Some(commit) => commit,
        None => {
            branch::check_free(&history, name, own.as_ref(), true)?;
            check(job, &run, base, &offered.applied_steps.then(&change), is_all, parent)?;
            // While the checks ran, the developer may have checked it out.
            branch::check_free(&history, name, own.as_ref(), true)?;
            let message = message.unwrap_or_else(|| usual_message(job, &run, offered, own.as_ref(), &alone));
            let commit = history.write_commit(&tree, parent, &message, &task.submitter)?;
            history.move_branch(name, tip.as_deref(), &commit, &format!("checkrein: {}", job.id)).map(|()| commit)?
        }
    };
    if history.tip(name).as_ref() != Some(&commit) {
        return Err(Error::refused(format!("the branch {name} did not read back as written")));
    }

    let pushed_to = own.as_ref().filter(|own| own.commit == commit).and_then(|own| own.pushed_to.clone());
    let (pull_request, change) = (own.and_then(|own| own.pull_request), changes::put(&job.blobs, &work)?);
    let branch = Branch {
        name: name.into(),
        commit: commit.clone(),
        onto,
        change,
        commits: offered.commits.len(),
        made_at: jiff::Timestamp::now(),
        pushed_to,
        pull_request,
    };
    job.write(|store| {
        evidence::record(store, job.key, Event::Branched { branch: name.into(), commit })?;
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

/// What the branch lacks of the runs before `run`, oldest first, and what it then has of the change of `run`.
fn lacking(job: &Job, run: &Run, own: Option<(RunKey, &Branch)>) -> Result<(Vec<Change>, Change)> {
    let (store, blobs) = (&job.store, &job.blobs);
    let Some((maker, branch)) = own else {
        // After a commit, the developer has decided what becomes of it.
        let is_uncommitted = |earlier: &Run| job.task.spec.from.is_some() || earlier.start.commit == run.start.commit;
        let applied =
            changes::applied_before(store, run, blobs)?.into_iter().filter(|(earlier, _)| is_uncommitted(earlier));
        return Ok((applied.map(|(_, change)| change).collect(), Change::default()));
    };
    let runs = store.runs(job.task.key)?;
    let since: Vec<_> = attempts::lineage(run, &runs).into_iter().skip_while(|earlier| earlier.key != maker).collect();
    let had =
        |run: &Run| if run.key == maker { changes::get(blobs, branch.change) } else { changes::carried(blobs, run) };
    let Some((_, before)) = since.split_last() else {
        return Err(Error::refused(format!("it does not go on from the run that is on the branch {}", branch.name))
            .hint("choose another name"));
    };
    let layers = before.iter().map(|earlier| Ok(changes::whole(store, earlier, blobs)?.since(&had(earlier)?)));
    Ok((layers.collect::<Result<_>>()?, had(run)?))
}

/// Lays `layers` over the commit, without whatever was uncommitted around them, and gives them as one change.
fn alone(job: &Job, history: &GitHistory, base: &mut Base, layers: &[Change], commit: &str) -> Result<Change> {
    layers.iter().try_for_each(check_paths)?;
    let entries = history.entries(commit)?;
    let is_submodule = |directory| {
        entries.get(&directory).is_some_and(|entry| entry.mode == history::SUBMODULE_MODE)
            || base.is_repository(&directory)
    };
    let paths = layers.iter().flat_map(|change| &change.files).map(|file| &file.path);
    let nested: Vec<_> = paths.filter(|path| path.directories().any(is_submodule)).collect();
    if !nested.is_empty() {
        return Err(Error::refused(format!("{} is in a repository of its own", text::some_of(&nested)))
            .hint("name the other paths, or apply it to the working tree"));
    }
    let (mut told, mut alone) = (CarriedChange::default(), Change::default());
    for change in layers {
        alone = alone.then(&Rebuilding::of(job).lay(base, change, &mut told)?);
    }
    match &told.unmerged()[..] {
        [] => Ok(alone),
        paths => Err(Error::refused(format!(
            "it needs work in {} that the commit {commit:.10} does not have",
            text::some_of(paths)
        ))
        .hint("nothing was committed: apply it to the working tree, or commit that work and retry the task")),
    }
}

/// `result` is the source of the commit that is to be made.
fn check(job: &Job, run: &Run, result: Base, change: &Change, is_all: bool, parent: &str) -> Result<()> {
    let without = result.source_digest_with(&job.store.change(job.key)?.inverse());
    let is_same =
        change.files.iter().all(|file| result.version(&file.path) == file.new) && run.start.source == Some(without);
    if (run.verdict() == Some(Verdict::Verified) && is_all && is_same) || !execute::requires_passing_checks(job, run) {
        return Ok(());
    }
    match &recheck::failures(job, &Arc::new(result), [change, &Change::default()], &[], is_all && !run.is_live())?[..] {
        [] => job.killed().map_or(Ok(()), |reason| Err(Error::refused(reason))),
        failures => Err(Error::refused(format!("alone on the commit {parent:.10} it fails: {}", failures.join("; ")))
            .hint("nothing was committed: it may need work that is not, and --force takes it anyway")),
    }
}

/// A further commit tells only of what is new.
fn usual_message(job: &Job, run: &Run, offered: &AvailableWork, own: Option<&Branch>, alone: &Change) -> String {
    let told = own.filter(|own| run.branches().contains(own)).map_or(0, |own| own.commits);
    let summary = run.report().and_then(|statement| statement.summary.as_deref());
    let asked = if own.is_some() {
        run.retry.as_ref().and_then(|it| it.message.as_deref())
    } else {
        job.task.spec.goal.as_deref()
    };
    // The agent's words are evidence, and must not take a secret into history. Those of a live run are not masked yet.
    let commits: Vec<_> =
        offered.commits.iter().skip(told).map(|message| secrets::masker().mask_text(message)).collect();
    commit_message::message(&commits, summary.or(asked), alone)
}
