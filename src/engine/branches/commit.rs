//! Commits a run's work to a branch: on its tip if the branch exists, and else on the commit that the run started from.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::hooks::{self, HookInput, HookOutput, HookPlan};
use super::kept_commits::KeptCommits;
use super::message::MessageSources;
use super::tip::{self, BranchTips};
use super::tree::{BuiltTree, TreeBuilder};
use super::{layers, start};
use crate::config::library::DefinitionLibrary;
use crate::config::task::CommitSettings;
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::review::{Branch, ChangeSelection};
use crate::domain::run::{Run, RunKey, Stage};
use crate::domain::text;
use crate::engine::apply::changes;
use crate::engine::apply::execute::{self, AvailableWork};
use crate::engine::apply::recheck::{self, CheckedTree};
use crate::engine::runner::job::Job;
use crate::engine::{evidence, runs, verify};
use crate::error::{Error, Result};
use crate::workspace::base::Base;
use crate::workspace::git::branches::BranchRef;
use crate::workspace::git::commits::CommitWriter;
use crate::workspace::git::history::GitHistory;
use crate::workspace::selection;

/// What the user has asked for.
pub struct CommitRequest<'a> {
    pub selection: &'a ChangeSelection,
    pub name: &'a str,
    pub message: Option<&'a String>,
    pub keep_commits: Option<bool>,
}

/// One commit to a branch, while it is being made.
struct BranchCommit<'a> {
    job: &'a Job,
    run: &'a Run,
    history: &'a GitHistory,
    available: &'a AvailableWork,
    request: &'a CommitRequest<'a>,
    /// The selected part of the run's change.
    change: Change,
    /// The steps that were applied while the run was live, followed by `change`.
    work: Change,
    /// This is `None` for a new branch.
    tips: Option<BranchTips>,
    last_written: Option<(RunKey, Branch)>,
    writer: CommitWriter<'a>,
    signed_copies: BTreeMap<String, String>,
    remarks: Vec<String>,
}

/// Commits the selected work to the branch. This is safe to repeat after a crash.
pub fn commit(job: &Job, available: &AvailableWork, request: &CommitRequest<'_>) -> Result<()> {
    let Job { store, task, .. } = job;
    let name = request.name;
    let run = &job.run()?;
    let history = &GitHistory::open(&task.project, &task.submitter)?.with_cancel(&job.project.cancel);
    if let Some(prepared) = run.prepared_branch()
        && prepared.name == name
        && history.tip(name).as_ref() == Some(&prepared.commit)
    {
        return record(job, run, prepared.clone());
    }
    let tips = BranchTips::read(history, store, task, name)?;
    let may_continue = tip::may_continue(history, store, task, run, name)?;
    if !may_continue && tips.local.is_some() {
        return Err(tip::foreign_branch_error(&BranchRef { name: name.into(), remote: None }));
    }
    let local = tips.local.clone();
    // A branch that the user has deleted starts again.
    let tips = Some(tips).filter(|tips| may_continue && tips.current().is_some());
    let last_written = tip::last_written(store, task, name)?.filter(|_| tips.is_some());
    let change = selection::select(&available.change, request.selection, &job.blobs)?;
    let own = last_written.as_ref().filter(|(writer, _)| *writer == run.key);
    let on_branch = own.map(|(_, branch)| changes::load(&job.blobs, branch.change)).transpose()?.unwrap_or_default();
    // A step that the user has committed is in the commit that a new branch starts from.
    let is_needed = |index, path: &_| !run.sync.is_committed(index, path) || on_branch.file(path).is_some();
    let work = changes::join(&job.blobs, &changes::applied_steps_where(&job.blobs, run, is_needed)?, &change)?;
    let mut commit = BranchCommit {
        job,
        run,
        history,
        available,
        request,
        change,
        work,
        tips,
        signed_copies: last_written.as_ref().map(|(_, branch)| branch.signed_copies.clone()).unwrap_or_default(),
        last_written,
        writer: CommitWriter::new(history, store.task(task.key)?.submitter)?,
        remarks: Vec::new(),
    };
    let branch = commit.make()?;
    let remarks = commit.remarks;
    let notes = remarks.iter().map(|text| Event::Note { text: text.clone() });
    job.update_with_events(notes, |run| {
        run.prepare_branch(branch.clone());
        run.observed.commit_remarks = remarks.clone();
    })?;
    if local.as_ref() != Some(&branch.commit) {
        // The user may have checked out the branch while the checks ran.
        tip::require_movable(history, name, local.as_ref())?;
        history.move_branch(name, local.as_deref(), &branch.commit, &format!("checkrein: {}", job.id))?;
    }
    if history.tip(name).as_ref() != Some(&branch.commit) {
        return Err(Error::refused(format!("the branch {name} does not point to the commit that was just written")));
    }
    record(job, run, branch)
}

impl<'a> BranchCommit<'a> {
    /// Writes the commit objects, and returns the branch as it is to be. The branch itself does not move yet.
    fn make(&mut self) -> Result<Branch> {
        let Self { job, run, history, available, .. } = *self;
        let start = start::of_new_branch(&job.store, &job.task, run)?;
        let parent = self.current_tip()?.unwrap_or(start.clone());
        let own = self.last_written.as_ref().filter(|(writer, _)| *writer == run.key);
        let made_on = own.map_or(&start, |(_, branch)| &branch.commit).clone();
        let builder = TreeBuilder { job, run, history, agent_history: &available.history, made_on: &made_on };
        let (mut layers, work) = self.layers(&parent)?;
        let kept = self.commits_to_keep(&builder, &parent, &layers)?;
        let mut tree = builder.build(&parent, &layers)?;

        let graph = kept.as_ref().map_or(history, |kept| &kept.quarantine.history);
        let head = kept.as_ref().map(|kept| self.signed_copies.get(kept.head).unwrap_or(kept.head).clone());
        // A new branch follows an agent that has left or rewritten the commit that it began on.
        let has_left = tree.merges.has_left_parent || (head.is_some() && run.start.commit.as_ref() == Some(&parent));
        let first = Some(parent.clone()).filter(|_| self.tips.is_some() || !has_left);
        let mut parents =
            graph.independent(&first.into_iter().chain(head).chain(tree.merges.ids()).collect::<Vec<_>>())?;
        let has_tree = |commit: &String| graph.tree(commit).as_ref() == Some(&tree.id);
        let is_complete = matches!(&parents[..], [only] if has_tree(only));
        let is_unchanged = is_complete && parents[0] == parent;
        if is_unchanged && self.last_written.is_none() {
            return Err(Error::refused(format!("the commit {parent:.10} already contains the whole change")));
        }
        if is_unchanged && self.tips.as_ref().is_some_and(|tips| tips.is_a_tip(&parent)) {
            return self.branch_at(parent, start, &work);
        }

        tip::require_movable(history, self.request.name, self.tips.as_ref().and_then(|tips| tips.local.as_ref()))?;
        let mut message = self.message(&tree, kept.is_some());
        if (kept.is_some() || !is_complete)
            && let Some(output) = self.run_hooks(&tree, kept.as_ref(), &message)?
        {
            message = if kept.is_some() { message } else { output.message };
            if !output.edits.files.is_empty() {
                self.accept_edits(&output.edits, kept.is_some())?;
                layers.push(output.edits);
                tree = builder.build(&parent, &layers)?;
            }
        }
        self.remarks.extend(tree.merges.names().map(|names| format!("the branch now has the commits of {names}")));
        self.check(&tree.files, &parent, parent != made_on)?;

        if let Some(kept) = &kept {
            let head = kept.import(history, &mut self.writer, &mut self.signed_copies)?;
            let replace = |id: &String| if id == kept.head { head.clone() } else { id.clone() };
            parents = history.independent(&parents.iter().map(replace).collect::<Vec<_>>())?;
        }
        let commit = match &parents[..] {
            [only] if history.tree(only).as_ref() == Some(&tree.id) => only.clone(),
            parents => self.writer.write(&tree.id, parents, &message)?,
        };
        self.remarks.extend(self.writer.remark());
        if self.tips.is_none() {
            self.remarks.extend(start::behind_remark(history, &job.store, &job.task, &commit)?);
        }
        self.branch_at(commit, start, &work)
    }

    /// Returns the tip of a branch that exists. If the local and the remote one have diverged, this merges them.
    fn current_tip(&mut self) -> Result<Option<String>> {
        let Some(tips) = &self.tips else { return Ok(None) };
        let (Some(local), Some((remote, tip))) = (&tips.local, tips.diverged_remote()) else {
            return Ok(tips.current().cloned());
        };
        let name = self.request.name;
        let tree = self.history.merged_tree(local, tip).ok_or_else(|| {
            Error::refused(format!(
                "the branches {name} and {remote} have diverged, and git cannot merge them by itself"
            ))
            .hint(format!("merge {remote} into {name}, and try again"))
        })?;
        self.remarks.push(format!("{name} and {remote} had diverged, and were merged"));
        self.writer.write(&tree, &[local.clone(), tip.clone()], &format!("Merge {remote} into {name}\n")).map(Some)
    }

    /// Returns the changes to put on `parent`, in order, and all of the run's work that the branch then has.
    fn layers(&self, parent: &str) -> Result<(Vec<Change>, Change)> {
        let blobs = &self.job.blobs;
        let applied_steps = changes::applied_steps(blobs, self.run)?;
        let (mut layers, earlier) =
            layers::missing_from_branch(self.job, self.history, self.run, self.last_written.as_ref())?;
        let mut new = changes::join(blobs, &earlier.inverse(), &self.work)?;
        new.files.retain(|file| {
            self.is_whole() || self.change.file(&file.path).is_some() || applied_steps.file(&file.path).is_some()
        });
        let work = changes::join(blobs, &earlier, &new)?;
        // After a rebase the branch still has the earlier work, and merging it changes nothing. After a reset it has not.
        let is_rewritten = |(_, branch): &(RunKey, Branch)| !self.history.is_merged(&branch.commit, parent);
        let is_repeated = new.files.is_empty() && self.last_written.as_ref().is_some_and(is_rewritten);
        layers.push(if is_repeated { work.clone() } else { new });
        Ok((layers, work))
    }

    /// Returns the agent's commits if they are to be kept. If they cannot be, that is an error only where the user has
    /// asked for them with the flag.
    fn commits_to_keep(
        &mut self,
        builder: &TreeBuilder<'_>,
        parent: &str,
        layers: &[Change],
    ) -> Result<Option<KeptCommits<'a>>> {
        let Self { job, run, history, available, request, .. } = *self;
        let is_wanted = match request.keep_commits {
            Some(is_wanted) => is_wanted,
            None if request.message.is_some() || available.history.commits.is_empty() => false,
            None => CommitSettings::load(&DefinitionLibrary::open(&job.paths, &job.task.project))?.keeps_commits,
        };
        let has_all = |head: &String| history.is_merged(self.signed_copies.get(head).unwrap_or(head), parent);
        let is_repeated = layers.iter().all(|layer| layer.files.is_empty());
        if !is_wanted || is_repeated || available.history.commits.last().is_some_and(has_all) {
            return Ok(None);
        }
        let review = || {
            let (Some(kept), Some(start)) = (KeptCommits::open(job, history, &available.history)?, &run.start.commit)
            else {
                return Ok(None);
            };
            if self.tips.is_some() && !history.is_merged(start, parent) {
                return Err(Error::refused(format!(
                    "they would bring back the commit {start:.10}, which the branch no longer has"
                )));
            }
            let (mut layers, _) = layers::missing_from_branch(job, history, run, None)?;
            layers.push(self.work.clone());
            kept.require_tree(&TreeBuilder { made_on: start, ..*builder }.build(start, &layers)?.id)?;
            if !(run.is_forced() && request.keep_commits.is_some()) {
                kept.review(job)?;
            }
            Result::Ok(Some(kept))
        };
        let not_kept = |error: &Error| format!("the agent's commits are not kept: {}", error.message);
        match review() {
            Err(error) if error.is_disk_full || job.kill_reason().is_some() => return Err(error),
            Err(error) if request.keep_commits.is_some() => {
                return Err(
                    Error::refused(not_kept(&error)).hint("nothing was committed: --squash makes one commit instead")
                );
            }
            Err(error) => self.remarks.push(not_kept(&error)),
            Ok(None) if request.keep_commits.is_some() => self.remarks.push("the agent left no commit to keep".into()),
            Ok(kept) => return Ok(kept),
        }
        Ok(None)
    }

    fn message(&self, tree: &BuiltTree, keeps_commits: bool) -> String {
        let sources = MessageSources {
            task: &self.job.task,
            run: self.run,
            agent_commits: &self.available.commits,
            existing: self.last_written.as_ref().map(|(_, branch)| branch),
            merged: tree.merges.names(),
            change: &tree.change,
        };
        match self.request.message {
            Some(message) => format!("{}\n", message.trim_end()),
            None if keeps_commits => format!("Merge the commits of {} into {}\n", self.job.id, self.request.name),
            None => sources.message(),
        }
    }

    /// Runs the commit hooks, if there are any and the project says so.
    fn run_hooks(
        &mut self,
        tree: &BuiltTree,
        kept: Option<&KeptCommits<'_>>,
        message: &str,
    ) -> Result<Option<HookOutput>> {
        match hooks::plan(self.job, self.history, self.run.is_forced())? {
            HookPlan::None => {}
            HookPlan::Skipped(remark) => self.remarks.push(remark),
            HookPlan::Run(found) => {
                let messages = &kept.map_or(Ok(vec![message.into()]), KeptCommits::messages)?;
                let input = HookInput {
                    base: &tree.files,
                    change: &Change::default(),
                    tree: &tree.id,
                    branch: Some(self.request.name),
                    messages,
                };
                return hooks::run(self.job, &found, &input).map(Some);
            }
        }
        Ok(None)
    }

    /// Fails unless the edits of the hooks can become part of the commit.
    fn accept_edits(&mut self, edits: &Change, keeps_commits: bool) -> Result<()> {
        let paths = text::short_list(&edits.files.iter().map(|file| &file.path).collect::<Vec<_>>());
        if keeps_commits {
            return Err(Error::refused(format!(
                "the commit hooks change {paths}, which the agent's commits then lack"
            ))
            .hint("nothing was committed: --squash makes one commit with those edits"));
        }
        let objections = verify::role_objections(self.job, edits)?;
        if !objections.is_empty() {
            return Err(Error::refused(format!("a commit hook ran, and {}", objections.join("; "))));
        }
        self.remarks.push(format!("the commit hooks changed {paths}"));
        Ok(())
    }

    /// Runs the checks on `result`, the files of the commit that is about to be made, unless they have passed on exactly
    /// those files.
    fn check(&self, result: &Arc<Base>, parent: &str, has_branch_moved: bool) -> Result<()> {
        let Self { job, run, .. } = *self;
        let change = &self.work;
        let source_without_change = result.source_digest_with(&job.store.change(job.key)?.inverse());
        let is_same = change.files.iter().all(|file| result.version(&file.path) == file.new)
            && run.start.source == Some(source_without_change);
        if (run.has_passed_checks() && self.is_whole() && is_same) || !execute::requires_passing_checks(job, run)? {
            return Ok(());
        }
        let tree = CheckedTree { base: result, merged: &Change::default(), without_change: Some(&change.inverse()) };
        let failures = recheck::failures(job, tree, change, &[], self.is_whole() && !run.is_live())?;
        if !failures.is_empty() {
            let cause = if has_branch_moved {
                "the branch has moved, and a retry starts from its tip"
            } else {
                "the checks may need your uncommitted changes"
            };
            let message = format!("on top of the commit {parent:.10} the change fails: {}", failures.join("; "));
            return Err(
                Error::refused(message).hint(format!("nothing was committed: {cause}; --force commits it anyway"))
            );
        }
        job.kill_reason().map_or(Ok(()), |reason| Err(Error::refused(reason)))
    }

    fn branch_at(&self, commit: String, start: String, work: &Change) -> Result<Branch> {
        let existing = self.last_written.as_ref().map(|(_, branch)| branch);
        Ok(Branch {
            name: self.request.name.into(),
            onto: existing.map_or(start, |branch| branch.onto.clone()),
            change: changes::save(&self.job.blobs, work)?,
            commits: self.available.commits.len(),
            made_at: jiff::Timestamp::now(),
            pushed_to: existing.filter(|branch| branch.commit == commit).and_then(|branch| branch.pushed_to.clone()),
            pull_request: existing.and_then(|branch| branch.pull_request.clone()),
            signed_copies: self.signed_copies.clone(),
            commit,
        })
    }

    fn is_whole(&self) -> bool {
        self.change == self.available.change
    }
}

/// Records the commit on the run, and completes the operation.
fn record(job: &Job, run: &Run, branch: Branch) -> Result<()> {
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
