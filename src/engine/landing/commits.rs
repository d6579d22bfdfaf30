//! Makes one commit of each landed change, on the user's current branch. Their own uncommitted work stays out.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::stack::Layer;
use crate::describe::summary::NOT_COMMITTED;
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::path::RelPath;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::branches::hooks::{self, HookInput, HookPlan};
use crate::engine::branches::merges;
use crate::engine::branches::message::MessageSources;
use crate::engine::runner::job::Job;
use crate::engine::store::Store;
use crate::engine::{evidence, runs};
use crate::error::{Error, Result};
use crate::workspace::apply::Applier;
use crate::workspace::base::Base;
use crate::workspace::git::GitOperation;
use crate::workspace::git::commits::CommitWriter;
use crate::workspace::git::head::HeadMove;
use crate::workspace::git::history::{self, GitHistory};
use crate::workspace::merge::{ChangeOrigin, MergeStyle, MergeTarget, Merger};

/// The commits that a stack is to become.
pub struct CommitStack {
    history: GitHistory,
    branch: Option<String>,
    head: String,
    /// The paths that HEAD has, and those of them that are submodules.
    committed: BTreeSet<RelPath>,
    submodules: BTreeSet<RelPath>,
    staged: Vec<RelPath>,
    /// For each layer, the change from HEAD to its commit.
    trees: Vec<Change>,
}

/// Returns the project's history and its HEAD, or the reason why nothing can be committed there now.
pub fn require_head(task: &Task) -> Result<(GitHistory, String)> {
    let history =
        GitHistory::open(&task.project, &task.submitter).map_err(|error| error.hint("land it without --commit"))?;
    if let Some(operation) = GitOperation::in_progress(&task.project, &task.submitter, &Change::default()) {
        return Err(Error::refused(operation.to_string()).hint("finish or abort that, or land without --commit"));
    }
    match history.resolve_commit("HEAD") {
        Some(head) => Ok((history, head)),
        None => Err(Error::refused("the project has no commit yet").hint("make the first, or land without --commit")),
    }
}

impl CommitStack {
    pub(super) fn start(job: &Job) -> Result<Self> {
        let (history, head) = require_head(&job.task)?;
        let history = history.with_cancel(&job.project.cancel);
        let entries = history.entries(&head)?;
        let submodules = entries.iter().filter(|(_, entry)| entry.mode == history::SUBMODULE_MODE);
        Ok(Self {
            branch: history.current_branch(),
            staged: history.staged_paths(&head)?,
            submodules: submodules.map(|(path, _)| path.clone()).collect(),
            committed: entries.into_keys().collect(),
            trees: Vec::new(),
            history,
            head,
        })
    }

    pub(super) fn is_on_current_head(&self) -> bool {
        self.history.current_branch() == self.branch && self.history.resolve_commit("HEAD").as_ref() == Some(&self.head)
    }

    /// Plans the commit of one more layer, which is `merged` in the working tree. Fails if it needs more than that.
    pub(super) fn push(&mut self, job: &Job, merged: &Change) -> Result<()> {
        let paths = || merged.files.iter().map(|file| &file.path);
        let staged: Vec<_> = paths().filter(|path| self.staged.contains(path)).collect();
        if !staged.is_empty() {
            return Err(Error::refused(format!("you have staged changes to {}", text::short_list(&staged)))
                .hint("commit or unstage them, or land it without --commit"));
        }
        let is_repository = |directory: RelPath| {
            self.submodules.contains(&directory) || job.task.project.join(directory.as_path()).join(".git").exists()
        };
        let nested: Vec<_> = paths().filter(|path| path.directories().any(is_repository)).collect();
        if !nested.is_empty() {
            return Err(Error::refused(format!("{} is in a repository of its own", text::short_list(&nested)))
                .hint("land it without --commit"));
        }
        let checkout = self.history.temporary_checkout(&self.head, &job.paths.workspace(job.key))?;
        checkout.check_out(&paths().filter(|path| self.committed.contains(*path)).collect::<Vec<_>>())?;
        let files = checkout.work_tree()?;
        let mut target = MergeTarget::tree(&files);
        target.stacked = self.trees.last().cloned().unwrap_or_default();
        let merger = Merger::new(&job.project, &job.blobs, MergeStyle::AdjacentEdits);
        let result = merger.merge(&target, merged, ChangeOrigin::default())?;
        if !result.conflicts.is_empty() {
            let paths: Vec<_> = result.conflicts.iter().map(|conflict| &conflict.path).collect();
            return Err(Error::refused(format!("it needs your uncommitted work in {}", text::short_list(&paths)))
                .hint("commit that first, or land it without --commit"));
        }
        self.trees.push(target.stacked.then(&result.change));
        Ok(())
    }

    /// Writes the commit objects. No branch moves yet. A change that adds nothing gets no commit. If one cannot be
    /// committed, this leaves it in review, and returns `None`.
    pub(super) fn write(&self, job: &Job, layers: &[Layer<'_>]) -> Result<Option<HeadMove>> {
        let mut head_move = HeadMove { branch: self.branch.clone(), from: self.head.clone(), commits: Vec::new() };
        let mut parent = self.head.clone();
        let plan = hooks::plan(job, &self.history, false)?;
        for (index, layer) in layers.iter().enumerate() {
            let key = layer.change.run.key;
            match self.write_layer(job, &plan, layer, index, &parent) {
                Ok(None) => {}
                Ok(Some((commit, remarks))) => {
                    job.write(|store| {
                        for text in remarks.clone() {
                            evidence::record(store, key, Event::Note { text })?;
                        }
                        runs::update(store, key, |run| run.observed.commit_remarks = remarks.clone())
                    })?;
                    head_move.commits.push((key, commit.clone()));
                    parent = commit;
                }
                Err(error) if error.is_disk_full || job.kill_reason().is_some() => return Err(error),
                Err(error) => return layer.change.refuse(job, &error.one_line(), None).map(|()| None),
            }
        }
        Ok(Some(head_move))
    }

    /// Writes the commit of the layer at `index`, and returns it with the remarks about it.
    fn write_layer(
        &self,
        job: &Job,
        plan: &HookPlan,
        Layer { change: queued, merged }: &Layer<'_>,
        index: usize,
        parent: &str,
    ) -> Result<Option<(String, Vec<String>)>> {
        job.set_activity("committing")?;
        let history = &self.history;
        let directory = job.paths.workspace(job.key);
        let tree =
            history.temporary_checkout(&self.head, &directory)?.write_tree_with(&self.trees[index], &job.blobs)?;
        let merges = merges::review(&queued.project, history, &queued.run.observed.history, parent, &tree, false)?;
        if let Some((path, _)) = merges.unseen_entries.first() {
            return Err(Error::refused(format!(
                "its merge also changes {path}, which cannot be written to the working tree"
            ))
            .hint("commit it with `checkrein apply --branch NAME`"));
        }
        let parents = history.independent(&[parent.to_owned()].into_iter().chain(merges.ids()).collect::<Vec<_>>())?;
        if let [only] = &parents[..]
            && history.tree(only).as_ref() == Some(&tree)
        {
            return Ok((only != parent).then(|| (only.clone(), Vec::new())));
        }
        let mut message = MessageSources {
            task: &queued.task,
            run: &queued.run,
            agent_commits: &job.store.commits(queued.run.key)?,
            existing: None,
            merged: merges.names(),
            change: merged,
        }
        .message();
        let mut remarks = Vec::new();
        match plan {
            HookPlan::None => {}
            HookPlan::Skipped(remark) => remarks.push(remark.clone()),
            HookPlan::Run(found) => {
                let (mut base, _) = Base::snapshot(&job.project, job.holder)?;
                base.rewind(&job.project, job.holder, parent, &directory)?;
                let earlier = index.checked_sub(1).map(|below| self.trees[below].clone()).unwrap_or_default();
                let change = &self.trees[index].since(&earlier);
                let branch = history.current_branch();
                let input = HookInput {
                    base: &Arc::new(base),
                    change,
                    tree: &tree,
                    branch: branch.as_deref(),
                    messages: &[message],
                };
                let output = hooks::run(job, found, &input)?;
                if let Some(file) = output.edits.files.first() {
                    return Err(Error::refused(format!("the commit hooks change {}", file.path))
                        .hint("land it without --commit, or commit it with `checkrein apply --branch NAME`"));
                }
                message = output.message;
            }
        }
        let mut writer = CommitWriter::new(history, job.store.task(queued.task.key)?.submitter)?;
        let commit = writer.write(&tree, &parents, &message)?;
        remarks.extend(writer.remark());
        Ok(Some((commit, remarks)))
    }
}

/// Moves the user's branch to the commits in the journal, once their files are written and recorded. This is safe to
/// repeat after a crash. If the branch cannot be moved, the changes stay applied, and their runs say why.
pub fn finish(store: &Store, applier: &Applier<'_>) -> Result<()> {
    let Some(head_move) = applier.head_move()? else { return Ok(()) };
    let Some((first, _)) = head_move.commits.first() else { return Ok(()) };
    let task = store.task(store.run(*first)?.task)?;
    let moved = GitHistory::open(&task.project, &task.submitter).and_then(|history| history.move_head(&head_move));
    store.transaction(|| {
        for (run, commit) in &head_move.commits {
            if let Err(error) = &moved {
                let text = format!("{NOT_COMMITTED}: {}", error.one_line());
                evidence::record(store, *run, Event::Note { text })?;
            } else if store.run(*run)?.landed_commit().is_none() {
                let branch = head_move.branch.clone().unwrap_or("HEAD".into());
                evidence::record(store, *run, Event::Branched { branch, commit: commit.clone() })?;
                runs::update(store, *run, |run| run.set_landed_commit(commit.clone()))?;
            }
        }
        Ok(())
    })
}
