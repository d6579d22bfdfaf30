//! Committing a run's work alone to a branch, on top of the commit that it began from.

use std::sync::Arc;

use super::{Offered, recheck, tree};
use crate::domain::brief::Carried;
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::review::{Branch, Part};
use crate::domain::run::{Run, Stage, Verdict};
use crate::domain::{commit, text};
use crate::error::{Attempt, Error, Result};
use crate::ops;
use crate::runner::job::Job;
use crate::store::{masking, steps};
use crate::workspace::apply::check_paths;
use crate::workspace::base::Base;
use crate::workspace::history::{self, History};
use crate::workspace::{carry, part};

/// A branch of the same task gets a further commit. After a crash this finds the commit that it has made.
pub fn commit(job: &Job, offered: &Offered, part: &Part, name: &str, message: Option<String>) -> Result<()> {
    let (task, run, scratch) = (&job.task, job.run()?, job.places.workspace(job.key));
    let (history, change) =
        (History::of(&task.project, &task.submitter)?, part::take(&offered.change, part, &job.blobs)?);
    let (is_all, change) = (change == offered.change, offered.taken.then(&change));
    check_paths(&change)?;
    let tip = history.tip(name);
    let own = ops::branch::own(&job.store, task, name)?.filter(|_| tip.is_some());
    let onto = own.as_ref().map_or_else(|| ops::branch::start(&job.store, task, &run), |own| Ok(own.onto.clone()))?;

    job.doing("merging")?;
    let (mut base, _) = Base::pin(&job.project, job.holder)?;
    base.rewind(&job.project, job.holder, &onto, &scratch)?;
    let alone = alone(job, &history, &base, &change, &onto)?;
    let tree = history.stage(&onto, &scratch)?.add(&alone, &job.blobs)?;
    if history.tree(&onto).as_ref() == Some(&tree) {
        return Err(Error::refused(format!("the commit {onto:.10} has all of it already")));
    }

    let parent = own.as_ref().map_or(&onto, |own| &own.commit);
    let follows = |tip: &String| tip == parent || history.commit(&format!("{tip}^")).as_ref() == Some(parent);
    let made = tip.clone().filter(|tip| history.tree(tip).as_ref() == Some(&tree) && follows(tip));
    let commit = match made {
        Some(commit) => commit,
        None => {
            ops::branch::check_free(&history, name, own.as_ref(), true)?;
            check(job, &run, base, [&change, &alone], is_all, &onto)?;
            // While the checks ran, the developer may have checked it out.
            ops::branch::check_free(&history, name, own.as_ref(), true)?;
            let message = message.map_or_else(|| usual_message(job, &run, offered, own.as_ref(), &alone), Ok)?;
            let commit = history.write_commit(&tree, parent, &message, &task.submitter)?;
            history.move_branch(name, tip.as_deref(), &commit, &format!("checkrein: {}", job.id)).map(|()| commit)?
        }
    };
    if history.tip(name).as_ref() != Some(&commit) {
        return Err(Error::refused(format!("the branch {name} did not read back as written")));
    }

    let pushed_to = own.as_ref().filter(|own| own.commit == commit).and_then(|own| own.pushed_to.clone());
    let (pull_request, change) = (own.and_then(|own| own.pull_request), steps::put(&job.blobs, &change)?);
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
        store.record(job.key, Event::Branched { branch: name.into(), commit })?;
        if !run.is_live() && run.stage != Some(Stage::Confirmed) {
            tree::decide(job, store, Stage::Confirmed, false, true)?;
        }
        store.update_run(job.key, |run| run.branch = Some(branch))?;
        store.update_run(job.key, Run::close_order).map(drop)
    })
}

/// `change` as it fits the commit, without whatever was uncommitted around it.
fn alone(job: &Job, history: &History, base: &Base, change: &Change, onto: &str) -> Result<Change> {
    let entries = history.entries(onto)?;
    let is_submodule = |folder| {
        entries.get(&folder).is_some_and(|entry| entry.mode == history::SUBMODULE) || base.is_repository(&folder)
    };
    let nested: Vec<_> =
        change.files.iter().map(|file| &file.path).filter(|path| path.folders().any(is_submodule)).collect();
    if !nested.is_empty() {
        return Err(Error::refused(format!("{} is in a repository of its own", text::some_of(&nested)))
            .hint("name the other paths, or apply it to the working tree"));
    }
    let mut told = Carried::default();
    let alone = carry::onto(base, change, &job.blobs, &mut told).cannot("merge the change")?;
    match &told.unmerged()[..] {
        [] => Ok(alone),
        paths => Err(Error::refused(format!(
            "it needs work in {} that the commit {onto:.10} does not have",
            text::some_of(paths)
        ))
        .hint("no branch was made: apply it to the working tree, or commit that work and retry the task")),
    }
}

fn check(job: &Job, run: &Run, base: Base, changes: [&Change; 2], is_all: bool, onto: &str) -> Result<()> {
    let is_checked = run.verdict == Some(Verdict::Verified)
        && run.source == Some(base.source_digest())
        && is_all
        && run.steps.is_empty();
    if is_checked || !super::needs_proof(job, run) {
        return Ok(());
    }
    match &recheck::failures(job, &Arc::new(base), changes, &[], is_all && !run.is_live())?[..] {
        [] => job.killed().map_or(Ok(()), |reason| Err(Error::refused(reason))),
        failures => Err(Error::refused(format!("alone on the commit {onto:.10} it fails: {}", failures.join("; ")))
            .hint("no branch was made: it may need work that is not committed, and --force takes it anyway")),
    }
}

/// A further commit tells only of what is new.
fn usual_message(job: &Job, run: &Run, offered: &Offered, own: Option<&Branch>, alone: &Change) -> Result<String> {
    let told = own.filter(|own| run.branch.as_ref() == Some(*own)).map_or(0, |own| own.commits);
    let summary = run.statement.as_ref().and_then(|statement| statement.summary.as_deref());
    let asked = if own.is_some() {
        run.retry.as_ref().and_then(|it| it.message.as_deref())
    } else {
        job.task.contract.goal.as_deref()
    };
    let earlier = own.map(|own| steps::get(&job.blobs, own.change)).transpose()?.unwrap_or_default();
    let new = offered.taken.then(&offered.change).since(&earlier);
    let files = if own.is_some() && !new.files.is_empty() { &new } else { alone };
    Ok(masking::masker().text(&commit::message(
        offered.commits.get(told..).unwrap_or_default(),
        summary.or(asked),
        files,
    )))
}
