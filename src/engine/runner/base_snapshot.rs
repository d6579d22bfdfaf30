//! A run's base: the project as it is, or a commit, with the changes of the tasks that it comes after and that are not in that.

use std::sync::Arc;

use super::job::Job;
use crate::config::paths::Paths;
use crate::domain::change::{CarriedChange, Change};
use crate::domain::run::Run;
use crate::domain::task::{ApplyMode, Task, TaskState};
use crate::domain::text;
use crate::engine::apply::changes;
use crate::engine::store::Store;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::base::BaseHolder;
use crate::workspace::blobs::BlobStore;
use crate::workspace::carry;
use crate::workspace::git::history::GitHistory;
use crate::workspace::project::Project;

/// The base that the run began from. A crash may have damaged the stored one, which is not synced to the disk. It is then
/// made again, provided that the project still has the same source. `None` if that is not possible.
pub fn recover(job: &Job) -> Result<Option<Arc<Base>>> {
    if let Some(base) = job.base.get() {
        return Ok(Some(base.clone()));
    }
    let run = job.run()?;
    let taken = changes::applied_steps(&job.blobs, &run)?;
    // Once a run has ended, its recorded source includes what was applied while it was live.
    let is_the_runs_own = |base: &Base| {
        run.start
            .source
            .is_none_or(|source| source == base.source_digest() || source == base.source_digest_with(&taken))
    };
    let base = match Base::held_by(&job.project, BaseHolder::Run(job.key)).filter(is_the_runs_own) {
        Some(base) if base.is_intact() => Some(base),
        _ if run.start.source.is_none() => None,
        // A damaged base still gives the change of every file whose earlier content has survived.
        damaged => rebuild(job, &run)
            .inspect_err(|error| job.note(format!("its base could not be made again: {}", error.one_line())))
            .unwrap_or(None)
            .or(damaged),
    };
    Ok(base.map(|base| job.base.get_or_init(|| Arc::new(base)).clone()))
}

fn rebuild(job: &Job, run: &Run) -> Result<Option<Base>> {
    let (project, holder) = (&job.project, BaseHolder::this_process());
    let base = Rebuilding { holder, ..Rebuilding::of(job) }.base_of(&job.task, run, &mut CarriedChange::default())?;
    let is_same = run.start.source == Some(base.source_digest());
    if is_same {
        Base::share(project, holder, BaseHolder::Run(job.key)).cannot("hold the base")?;
        job.note("its base was damaged, and was made again from the project".into());
    }
    Base::release(project, holder).cannot("release a base")?;
    Ok(is_same.then_some(base))
}

/// Pins a new base for the job's run.
pub fn pin(job: &Job) -> Result<Base> {
    let (task, project) = (&job.task, &job.project);
    let history = GitHistory::open(&task.project, &task.submitter).map(|history| history.with_cancel(&project.cancel));
    let commit = match &task.spec.from {
        Some(name) => Some(history.as_ref().map_err(Error::clone)?.require_commit(name)?),
        None => history.as_ref().ok().and_then(|history| history.resolve_commit("HEAD")),
    };
    let is_merged = |run: &Run| {
        let ends = history.iter().zip(run.branch().zip(commit.as_ref()));
        ends.into_iter().any(|(history, (branch, commit))| history.is_merged(&branch.commit, commit))
    };
    // Read before the project is: a change that is applied in between is then merged twice, and not left out.
    let mut waiting = Vec::new();
    for before in job.store.ancestors(task)? {
        let is_done = before.state == TaskState::Done;
        let is_elsewhere = |run: &Run| run.is_only_branched() || before.spec.apply == ApplyMode::Never;
        let stands = |run: &Run| before.state == TaskState::Review || (is_done && is_elsewhere(run) && !is_merged(run));
        let run = job.store.runs(before.key)?.pop().filter(|run| stands(run) && run.stage().is_some());
        waiting.extend(run.map(|run| (before.run_id(run.number), run.key)));
    }
    let (mut base, notes) = Base::snapshot(project, BaseHolder::Run(job.key))?;
    notes.into_iter().for_each(|note| job.note(note));
    if let Some(commit) = commit.as_ref().filter(|_| task.spec.from.is_some()) {
        Rebuilding::of(job).rewind(&mut base, &job.run()?, commit)?;
    }
    for (place, (id, run)) in waiting.iter().enumerate() {
        let (mut change, mut told) = (job.store.change(*run)?, CarriedChange::default());
        change
            .files
            .retain(|file| base.is_source(&file.path) || !project.policy.hides(&file.path, false, file.old.is_none()));
        let merged = carry::carry_onto(&base, &change, &job.blobs, &mut told)
            .cannot(format_args!("merge the change of {id}"))?;
        if !told.unmerged().is_empty() {
            let others: String = waiting[..place].iter().map(|(other, _)| format!("{other} or ")).collect();
            return Err(Error::refused(format!(
                "it comes after {id}, whose change conflicts with {others}the project in {}",
                text::some_of(&told.unmerged())
            ))
            .hint("retry or discard that, and then retry this"));
        }
        base.add_change(project, BaseHolder::Run(job.key), &merged, &job.blobs)
            .cannot(format_args!("build on the change of {id}"))?;
    }
    job.mark([], |run| {
        run.start.commit = commit;
        run.start.built_on = waiting.into_iter().map(|(id, _)| id).collect();
    })?;
    Ok(base)
}

/// A finished run's base is gone, and this makes the nearest that there is today.
pub struct Rebuilding<'a> {
    pub paths: &'a Paths,
    pub store: &'a Store,
    pub blobs: &'a BlobStore,
    pub project: &'a Project,
    pub holder: BaseHolder,
}

impl<'a> Rebuilding<'a> {
    pub fn of(Job { paths, store, blobs, project, holder, .. }: &'a Job) -> Self {
        Self { paths, store, blobs, project, holder: *holder }
    }

    /// What has been applied of the runs that `run` goes on from is only in the working tree, so it is laid over the commit.
    /// One that conflicts there has been committed and changed since.
    fn rewind(&self, base: &mut Base, run: &Run, commit: &str) -> Result<()> {
        base.rewind(self.project, self.holder, commit, &self.holder.workspace(self.paths))?;
        for (_, change) in changes::applied_before(self.store, run, self.blobs)? {
            let mut told = CarriedChange::default();
            carry::carry_onto(base, &change, self.blobs, &mut told).cannot("merge the change")?;
            if told.unmerged().is_empty() {
                self.lay(base, &change, &mut told)?;
            }
        }
        Ok(())
    }

    /// `told` gets the conflicts on the way.
    pub fn base_of(&self, task: &Task, run: &Run, told: &mut CarriedChange) -> Result<Base> {
        let (mut base, _) = Base::snapshot(self.project, self.holder)?;
        if let Some(commit) = run.start.commit.as_ref().filter(|_| task.spec.from.is_some()) {
            self.rewind(&mut base, run, commit)?;
            self.lay(&mut base, &changes::applied_steps(self.blobs, run)?, told)?;
        }
        for before in self.store.ancestors(task)? {
            for earlier in self.store.runs(before.key)? {
                if (earlier.has_open_change() || earlier.is_only_branched())
                    && run.start.built_on.contains(&before.run_id(earlier.number))
                {
                    self.lay(&mut base, &self.store.change(earlier.key)?, told)?;
                }
            }
        }
        Ok(base)
    }

    /// Gives `change` as it fitted.
    pub fn lay(&self, base: &mut Base, change: &Change, told: &mut CarriedChange) -> Result<Change> {
        let change = carry::carry_onto(base, change, self.blobs, told).cannot("merge the change")?;
        base.add_change(self.project, self.holder, &change, self.blobs).cannot("lay the change out").map(|()| change)
    }
}
