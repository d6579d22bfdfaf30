//! Carries out one sync, in the runner of a live run.
//!
//! The write into the sandbox is recorded before it begins, and the new reference after it has reached the disk. After
//! a crash between the two, the collector therefore knows which of the sandbox's files are not the agent's work.

use std::sync::Arc;

use super::{SyncStep, SyncTarget};
use crate::domain::change::{Change, Digest};
use crate::domain::event::Event;
use crate::domain::path::RelPath;
use crate::domain::run::Run;
use crate::domain::text;
use crate::engine::apply::{changes, request};
use crate::engine::runner::job::Job;
use crate::error::{Error, ErrorContext, Result};
use crate::gateway::messages::AgentMessages;
use crate::workspace::base::Base;
use crate::workspace::collect::{CollectMode, Reference};
use crate::workspace::git::GitOperation;
use crate::workspace::git::history::GitHistory;
use crate::workspace::merge::{ChangeOrigin, MergeStyle, MergeTarget, Merger, listing};
use crate::workspace::sync::git::Checkout;
use crate::workspace::tree::FileTree;
use crate::workspace::{overlay, sync};

/// How often a sync starts over because the agent has written one of its files meanwhile.
const MAX_ATTEMPTS: usize = 3;

/// What a sync needs of the live sandbox.
pub struct LiveSync {
    pub sandbox: SyncTarget,
    pub base: Arc<Base>,
    pub messages: AgentMessages,
}

/// The project at one moment.
struct ProjectSnapshot {
    files: Base,
    checkout: Option<Checkout>,
}

/// What a sync is about to do.
struct SyncPlan {
    /// The run's reference, which also names each path that the sync or the agent changes.
    old_reference: Change,
    /// What the user has changed since the reference.
    incoming: Change,
    /// The change to the sandbox's files.
    write: Change,
}

impl LiveSync {
    /// Syncs the sandbox, and returns a line that says what has changed. A failure is recorded on the run.
    pub fn run(&self, job: &Job, is_automatic: bool) -> Result<String> {
        let result = self.try_run(job, is_automatic);
        // A snapshot that cannot be released here is released by retention.
        let _ = Base::release(&job.project, job.holder);
        let refusal = result.as_ref().err().map(Error::one_line);
        if job.run()?.sync.refusal != refusal {
            let event = refusal.clone().map(|reason| Event::SyncRefused { reason });
            job.update_with_events(event, |run| run.sync.refusal = refusal)?;
        }
        result
    }

    fn try_run(&self, job: &Job, is_automatic: bool) -> Result<String> {
        let run = job.run()?;
        super::require_syncable(&job.task, Some(&run))?;
        super::require_predecessors_applied(&job.store, &job.task, &run)?;
        let project = ProjectSnapshot::take(job)?;
        let branch = project.checkout.as_ref().and_then(|checkout| checkout.branch.as_ref());
        if is_automatic && run.start.commit.is_some() && branch != run.start.branch.as_ref() {
            return Err(Error::refused("you have switched to another branch")
                .hint(format!("`checkrein sync {}` takes the agent there too", job.task.id)));
        }
        let mut attempt = 1;
        loop {
            self.roll_back(job)?;
            let run = job.run()?;
            let plan = self.plan(job, &run, &project.files)?;
            match self.write(job, &plan) {
                Ok(()) => return self.finish(job, &run, plan, &project, is_automatic),
                Err(error) if attempt == MAX_ATTEMPTS || job.kill_reason().is_some() => {
                    self.roll_back(job)?;
                    return Err(Error::refused(format!("in the sandbox, {}", error.message))
                        .hint("nothing was changed: try again once the agent has finished writing"));
                }
                Err(_) => attempt += 1,
            }
        }
    }

    /// Merges the agent's unapplied work onto the project's files.
    fn plan(&self, job: &Job, run: &Run, project: &Base) -> Result<SyncPlan> {
        let Job { blobs, .. } = job;
        let reference = changes::reference(blobs, run)?.change;
        let incoming = sync::incoming_change(&job.project, &self.base, &reference, project, blobs)?;
        if incoming.files.is_empty() {
            return Ok(SyncPlan { old_reference: reference, incoming, write: Change::default() });
        }
        let listing = match run.start.listing {
            Some(listing) => listing,
            None => listing::store(&self.base, blobs).cannot("list the base's files")?,
        };
        // The sandbox may have an ignored file where the user has added one, and that must not be overwritten unseen.
        let change = sync::with_paths_of(&reference, &incoming);
        let reference = Reference { change, is_synced: true, ..Reference::default() };
        let unapplied = job.collect_since(&self.base, &reference, CollectMode::Live)?.change;

        let mut target = MergeTarget::base(&self.base);
        target.push(&reference.change.then(&incoming));
        let origin = ChangeOrigin { listing: Some(listing), ..ChangeOrigin::of(run) };
        let merged = Merger::new(&job.project, blobs, MergeStyle::AsGit).merge(&target, &unapplied, origin)?;
        let merged = merged.into_clean().map_err(|error| {
            error.hint(format!("nothing was changed: resolve it with `checkrein sync {} --resolve`", job.task.id))
        })?;
        Ok(SyncPlan {
            write: unapplied.inverse().then(&incoming).then(&merged),
            old_reference: sync::with_paths_of(&sync::with_paths_of(&reference.change, &unapplied), &merged),
            incoming,
        })
    }

    /// Writes the plan's files into the sandbox. This fails if the agent has changed one of them since it was read.
    fn write(&self, job: &Job, SyncPlan { old_reference, write, .. }: &SyncPlan) -> Result<()> {
        if write.files.is_empty() {
            return Ok(());
        }
        let reference = changes::save(&job.blobs, old_reference)?;
        let unfinished_write = changes::save(&job.blobs, write)?;
        job.update(|run| {
            run.sync.reference = Some(reference);
            run.sync.unfinished_write = Some(unfinished_write);
        })?;
        self.sandbox.carry_out(job, &SyncStep::Write { number: job.run()?.sync.count, change: write.clone() })?;
        let upper = FileTree::open(&overlay::upper(&job.paths.agent_workspace(job.key)));
        upper.and_then(|upper| sync::flush(&upper, write)).cannot("write the files to the disk")
    }

    /// Takes back the write of a sync that has failed, if there is one.
    fn roll_back(&self, job: &Job) -> Result<()> {
        let sync = job.run()?.sync;
        if sync.unfinished_write.is_none() {
            return Ok(());
        }
        self.sandbox.carry_out(job, &SyncStep::RollBack { number: sync.count })?;
        job.update(|run| run.sync.unfinished_write = None)
    }

    /// Records the new reference, moves the sandbox's HEAD if the user's has moved, and tells the agent.
    fn finish(
        &self,
        job: &Job,
        run: &Run,
        SyncPlan { old_reference, incoming, write }: SyncPlan,
        project: &ProjectSnapshot,
        is_automatic: bool,
    ) -> Result<String> {
        let start = run.start.commit.clone().map(|commit| Checkout { commit, branch: run.start.branch.clone() });
        let users_move = start.zip(project.checkout.clone()).filter(|(from, to)| from != to);
        let head_move = match users_move.clone() {
            Some((from, to)) if self.sandbox.is_idle_at(&from)? => Some((from, to)),
            _ => None,
        };
        if incoming.files.is_empty() && head_move.is_none() {
            return Ok("it has all of your changes already".into());
        }
        let reference = old_reference.then_keeping_paths(&incoming);
        let listing = self.listing_after(job, run, &reference, &incoming)?;
        let reference = changes::save(&job.blobs, &reference)?;
        let new_head = head_move.as_ref().map(|(_, to)| to);
        let committed_files = new_head.map(|to| committed_files(job, run, &project.files, &to.commit)).transpose()?;
        let commit = new_head.map(|to| to.commit.clone());
        let event = Event::Synced { change: write.clone(), commit: commit.clone(), automatic: is_automatic };
        job.update_with_events([event], |run| {
            run.sync.count += 1;
            run.sync.reference = Some(reference);
            run.sync.unfinished_write = None;
            run.sync.earlier_steps = run.steps().len();
            run.start.listing = listing;
            run.clear_resolutions();
            if let (Some(to), Some(committed_files)) = (new_head, committed_files) {
                run.start.commit = Some(to.commit.clone());
                run.start.branch = to.branch.clone();
                run.sync.committed_files = committed_files;
            }
        })?;
        self.messages.add_synced_files(&write);

        let paths: Vec<_> = write.files.iter().map(|file| &file.path).collect();
        let mut summary = match paths.len() {
            0 => "no file had to change".into(),
            count => format!("{} changed in its sandbox: {}", text::count(count, "file"), text::short_list(&paths)),
        };
        if let Some((from, to)) = &head_move {
            match self.sandbox.move_head(from, to, &project.files) {
                Ok(()) => summary += &format!("; its HEAD is now {:.10}", to.commit),
                Err(error) => {
                    job.record_run_note(format!("git's HEAD in the sandbox could not follow yours: {}", error.message))
                }
            }
        } else if users_move.is_some() {
            summary += "; its HEAD stays where it is, because the agent has used git there";
        }
        Ok(summary)
    }

    /// Returns the listing of the new reference. It is stored again only if a file has come or gone.
    fn listing_after(&self, job: &Job, run: &Run, reference: &Change, incoming: &Change) -> Result<Option<Digest>> {
        let has_same_paths = incoming.files.iter().all(|file| file.old.is_some() && file.new.is_some());
        if has_same_paths && run.start.listing.is_some() {
            return Ok(run.start.listing);
        }
        listing::store_with(&self.base, reference, &job.blobs).map(Some).cannot("list the project's files")
    }
}

impl ProjectSnapshot {
    /// Takes a snapshot while no apply is half written, and git is not in the middle of anything.
    fn take(job: &Job) -> Result<Self> {
        let Job { paths, store, blobs, task, project, .. } = job;
        let _lock = request::lock_project(paths, store, blobs, &task.project, &project.cancel)?;
        let before = current_checkout(job);
        let (files, _) = Base::snapshot(project, job.holder)?;
        if let Some(operation) = GitOperation::in_progress(&task.project, &task.submitter, &Change::default()) {
            return Err(Error::refused(operation.to_string()).hint("finish or abort that first"));
        }
        if current_checkout(job) != before {
            return Err(Error::refused("your HEAD moved while the project was read").hint("try again"));
        }
        Ok(Self { files, checkout: before })
    }
}

/// Returns what the user has checked out, or `None` if the project has no repository or no commit.
pub(super) fn current_checkout(job: &Job) -> Option<Checkout> {
    let history = GitHistory::open(&job.task.project, &job.task.submitter).ok()?;
    Some(Checkout { commit: history.resolve_commit("HEAD")?, branch: history.current_branch() })
}

/// Returns the run's list of committed files, updated for the user's new `commit`.
fn committed_files(job: &Job, run: &Run, project: &Base, commit: &str) -> Result<Vec<(RelPath, usize)>> {
    let mut committed = run.sync.committed_files.clone();
    if run.steps().is_empty() {
        return Ok(committed);
    }
    let entries = GitHistory::open(&job.task.project, &job.task.submitter)?.entries(commit)?;
    for file in changes::applied_steps(&job.blobs, run)?.files {
        if project.is_as_committed(&file.path, entries.get(&file.path)) {
            committed.retain(|(path, _)| *path != file.path);
            committed.push((file.path, run.steps().len()));
        }
    }
    Ok(committed)
}
