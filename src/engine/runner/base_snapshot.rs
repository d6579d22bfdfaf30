//! Builds a run's base. That is the project as it is now, a given commit or the tip of the task's branch, plus the
//! changes of the tasks in `after` that have not reached it yet.

use std::sync::Arc;

use super::job::Job;
use crate::config::paths::Paths;
use crate::domain::change::{CarriedChange, Change};
use crate::domain::run::Run;
use crate::domain::task::{ApplyMode, Task, TaskState};
use crate::domain::text;
use crate::engine::apply::changes;
use crate::engine::branches::{self, start};
use crate::engine::store::Store;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::later_history::HistoryEnd;
use crate::workspace::base::{Base, BaseHolder, CopyProgress};
use crate::workspace::blobs::BlobStore;
use crate::workspace::git::history::GitHistory;
use crate::workspace::merge::{ChangeOrigin, MergeStyle, Merger};
use crate::workspace::project::Project;

/// Returns the base that the run started from. The stored base is not synced to the disk, so a crash may have damaged
/// it. It is then rebuilt, provided that the project still has the same source. Returns `None` if that is not possible.
pub fn recover(job: &Job) -> Result<Option<Arc<Base>>> {
    if let Some(base) = job.base.get() {
        return Ok(Some(base.clone()));
    }
    let run = job.run()?;
    let reference = changes::reference(&job.blobs, &run)?.change.without_unchanged();
    // Once a run has ended, its recorded source includes what was applied and synced while it was live.
    let matches_run = |base: &Base| {
        run.start
            .source
            .is_none_or(|source| source == base.source_digest() || source == base.source_digest_with(&reference))
    };
    let base = match Base::held_by(&job.project, BaseHolder::Run(job.key)).filter(matches_run) {
        Some(base) if base.is_intact() => Some(base),
        _ if !run.had_workspace() => None,
        // A damaged base still gives the change of every file whose earlier content has survived.
        damaged => match rebuild(job, &run) {
            Ok(rebuilt) => rebuilt.or(damaged),
            Err(error) => {
                job.record_run_note(format!("its base could not be made again: {}", error.one_line()));
                damaged
            }
        },
    };
    Ok(base.map(|base| job.base.get_or_init(|| Arc::new(base)).clone()))
}

/// Builds the run's base again from the project. Returns `None` if the result differs from the original.
fn rebuild(job: &Job, run: &Run) -> Result<Option<Base>> {
    let project = &job.project;
    let holder = BaseHolder::this_process();
    let base = BaseRebuilder { holder, ..BaseRebuilder::of(job) }.rebuild_for(
        &job.task,
        run,
        &mut CarriedChange::default(),
    )?;
    let is_same = run.start.source == Some(base.source_digest());
    if is_same {
        Base::share(project, holder, BaseHolder::Run(job.key)).cannot("hold the base")?;
        job.record_run_note("its base was damaged, and was made again from the project".into());
    }
    Base::release(project, holder).cannot("release a base")?;
    Ok(is_same.then_some(base))
}

/// Creates a base for the job's run. The base is kept until the run releases it.
pub fn create(job: &Job) -> Result<Base> {
    let task = &job.task;
    let project = &job.project;
    let history = GitHistory::open(&task.project, &task.submitter).map(|history| history.with_cancel(&project.cancel));
    let start = start::of_run(job, &history)?;
    let commit = match &start {
        Some(start) => Some(start.commit.clone()),
        None => history.as_ref().ok().and_then(|history| history.resolve_commit("HEAD")),
    };
    let branch = history.as_ref().ok().filter(|_| start.is_none()).and_then(GitHistory::current_branch);
    let set_start = |run: &mut Run| {
        run.start.commit = commit.clone();
        run.start.branch = branch.clone();
        run.start.continued_branch = start.as_ref().and_then(|start| start.continued_branch.clone());
        run.start.from_branch = start.as_ref().and_then(|start| start.from_branch.clone());
        run.start.shown_refs = start.as_ref().map(|start| start.shown_refs.clone()).unwrap_or_default();
    };
    let mut own_run = job.run()?;
    set_start(&mut own_run);
    let is_merged = |run: &Run| match (&history, run.branch(), &commit) {
        (Ok(history), Some(branch), Some(commit)) => history.is_merged(&branch.commit, commit),
        _ => false,
    };
    // The earlier tasks are read before the project. A change that is applied between the two reads is then merged
    // twice instead of being left out.
    let mut unapplied = Vec::new();
    for ancestor in job.store.ancestors(task)? {
        let Some(run) = job.store.runs(ancestor.key)?.pop() else { continue };
        let is_outside_tree = run.is_only_branched() || ancestor.spec.apply == ApplyMode::Never;
        let is_missing = ancestor.state == TaskState::Review
            || (ancestor.state == TaskState::Done && is_outside_tree && !is_merged(&run));
        if is_missing && run.stage().is_some() {
            let change = missing_work(&job.store, &job.blobs, &ancestor, &run)?;
            unapplied.push((ancestor.run_id(run.number), run, change));
        }
    }
    let show_progress = |CopyProgress { percent, total_files }| {
        if let Err(error) = job.set_activity(format!("copying the source: {percent}% of {total_files} files")) {
            tracing::info!("the copy goes on without showing its progress: {}", error.chain());
        }
    };
    let (mut base, notes) = Base::snapshot_with_progress(project, BaseHolder::Run(job.key), &show_progress)?;
    for note in notes {
        job.record_run_note(note);
    }
    if let Some(start) = &start {
        BaseRebuilder::of(job).rewind(&mut base, &own_run, &start.commit)?;
    }
    for note in BaseRebuilder::of(job).set_up_history(&mut base, task, &own_run)? {
        job.record_run_note(note);
    }
    for (index, (id, run, change)) in unapplied.iter().enumerate() {
        let mut change = change.clone();
        let mut conflicts = CarriedChange::default();
        change
            .files
            .retain(|file| base.is_source(&file.path) || !project.policy.hides(&file.path, false, file.old.is_none()));
        let merger = Merger::new(project, &job.blobs, changes::merge_style(run));
        let merged = merger.carry_onto(&base, &change, ChangeOrigin::of(run), &mut conflicts)?;
        if !conflicts.unmerged().is_empty() {
            let others: String = unapplied[..index].iter().map(|(other, ..)| format!("{other} or ")).collect();
            return Err(Error::refused(format!(
                "it comes after {id}, whose change conflicts with {others}the project in {}",
                text::short_list(&conflicts.unmerged())
            ))
            .hint("retry or discard that task, and then retry this one"));
        }
        base.add_change(project, BaseHolder::Run(job.key), &merged, &job.blobs)
            .cannot(format_args!("build on the change of {id}"))?;
    }
    job.record_progress([], |run| {
        set_start(run);
        run.start.built_on = unapplied.into_iter().map(|(id, ..)| id).collect();
    })?;
    Ok(base)
}

/// Returns the work of `run`, which belongs to an earlier task, that the working tree lacks.
fn missing_work(store: &Store, blobs: &BlobStore, task: &Task, run: &Run) -> Result<Change> {
    branches::with_work_on_branch(store, blobs, task, run, store.change(run.key)?)
}

/// Builds the closest match to a finished run's base from today's project, because the original base is gone.
pub struct BaseRebuilder<'a> {
    pub paths: &'a Paths,
    pub store: &'a Store,
    pub blobs: &'a BlobStore,
    pub project: &'a Project,
    /// The identity under which the new base is kept from being removed.
    pub holder: BaseHolder,
}

impl<'a> BaseRebuilder<'a> {
    pub fn of(Job { paths, store, blobs, project, holder, .. }: &'a Job) -> Self {
        Self { paths, store, blobs, project, holder: *holder }
    }

    /// Resets `base` to `commit`, then adds the applied work of the runs that `run` continues, which exists only in the
    /// working tree. A change that conflicts is skipped, because it must have been committed and edited since.
    fn rewind(&self, base: &mut Base, run: &Run, commit: &str) -> Result<()> {
        base.rewind(self.project, self.holder, commit, &self.holder.workspace(self.paths))?;
        let merger = Merger::new(self.project, self.blobs, MergeStyle::WithoutDrivers);
        for (earlier, change) in changes::applied_before(self.store, run, self.blobs)? {
            let mut conflicts = CarriedChange::default();
            let merged = merger.carry_onto(base, &change, ChangeOrigin::of(&earlier), &mut conflicts)?;
            if conflicts.unmerged().is_empty() {
                base.add_change(self.project, self.holder, &merged, self.blobs).cannot("add the change to the base")?;
            }
        }
        Ok(())
    }

    /// Leaves the commits after the run's own out of `base`, if `task` must not see them, and checks out the branch that
    /// the run continues or begins on. Returns notes for the run.
    fn set_up_history(&self, base: &mut Base, task: &Task, run: &Run) -> Result<Vec<String>> {
        let commit = run.start.commit.as_deref();
        let end = match commit {
            Some(commit) if task.spec.from.is_some() => {
                Some(HistoryEnd::Rewound { commit, shown_refs: &run.start.shown_refs })
            }
            _ => task.spec.trial.then_some(HistoryEnd::WorkingTree(commit)),
        };
        let hide = |end| base.hide_later_history(self.project, self.holder, end, &self.holder.workspace(self.paths));
        let notes = end.map(hide).transpose()?.unwrap_or_default();
        if let Some((name, commit)) = run.start.continued_branch.as_ref().or(run.start.from_branch.as_ref()).zip(commit)
        {
            base.attach_head(self.project, self.holder, name, commit)?;
        }
        if let Some(commit) = commit {
            let tips: Vec<_> = run.start.shown_refs.iter().map(|(_, tip)| tip.as_str()).collect();
            base.allow_merges(self.project, self.holder, commit, &tips)?;
        }
        Ok(notes)
    }

    /// Builds the base for `run`, and adds any merge conflicts to `conflicts`.
    pub fn rebuild_for(&self, task: &Task, run: &Run, conflicts: &mut CarriedChange) -> Result<Base> {
        let (mut base, _) = Base::snapshot(self.project, self.holder)?;
        if (task.spec.from.is_some() || run.start.continued_branch.is_some())
            && let Some(commit) = &run.start.commit
        {
            self.rewind(&mut base, run, commit)?;
            self.merge_into(&mut base, run, &changes::applied_steps(self.blobs, run)?, conflicts)?;
        }
        // The run got these notes when its original base was made.
        self.set_up_history(&mut base, task, run)?;
        for ancestor in self.store.ancestors(task)? {
            for earlier in self.store.runs(ancestor.key)? {
                if (earlier.has_undecided_change() || earlier.is_only_branched())
                    && run.start.built_on.contains(&ancestor.run_id(earlier.number))
                {
                    let change = missing_work(self.store, self.blobs, &ancestor, &earlier)?;
                    self.merge_into(&mut base, &earlier, &change, conflicts)?;
                }
            }
        }
        Ok(base)
    }

    /// Merges `change`, which is work of `run`, into `base`. Returns the merged change.
    pub fn merge_into(
        &self,
        base: &mut Base,
        run: &Run,
        change: &Change,
        conflicts: &mut CarriedChange,
    ) -> Result<Change> {
        let merger = Merger::new(self.project, self.blobs, changes::merge_style(run));
        let change = merger.carry_onto(base, change, ChangeOrigin::of(run), conflicts)?;
        base.add_change(self.project, self.holder, &change, self.blobs).cannot("add the change to the base")?;
        Ok(change)
    }
}
