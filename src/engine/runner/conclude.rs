//! Storing how a run ended and what it changed, once its processes are gone.

use std::io;

use super::base_snapshot;
use super::job::Job;
use crate::domain::change::{Change, Digest};
use crate::domain::event::Event;
use crate::domain::path::RelPath;
use crate::domain::run::{ChangeSummary, CheckResult, Destination, Ending, ExitStatus, RUN_ENDED_FIRST, RunEnd, Stage};
use crate::engine::apply::changes;
use crate::engine::apply::execute;
use crate::engine::evidence;
use crate::engine::runs;
use crate::engine::store::Store;
use crate::engine::verify::flags;
use crate::error::{ErrorContext, Result, is_disk_full};
use crate::terminal::recording;
use crate::workspace::base::Base;
use crate::workspace::collect::{CollectMode, CollectedChange};
use crate::workspace::home::{SandboxHome, conversation};
use crate::workspace::remove::remove_tree;
use crate::workspace::{diff, overlay};

#[derive(Clone)]
pub struct End {
    pub ending: Ending,
    pub reason: Option<String>,
    pub exit: Option<ExitStatus>,
    pub disturbed: bool,
    pub accepted: Vec<(String, RelPath)>,
    pub services: Vec<CheckResult>,
}

impl End {
    /// An ending that checkrein found, and the agent did not report.
    pub fn found(ending: Ending, reason: impl Into<String>) -> Self {
        Self {
            ending,
            reason: Some(reason.into()),
            exit: None,
            disturbed: false,
            accepted: Vec::new(),
            services: Vec::new(),
        }
    }
}

/// For a run whose runner died while the agent worked.
pub fn recover(job: &Job) -> Result<()> {
    crate::engine::actions::recover(job)?;
    if job.run()?.pending_request().is_some()
        && let Err(error) = execute::acquire_apply_lock(job)
    {
        // The agent's work must be stored in any case. The project's next apply finds the journal, if there is one.
        job.note(format!("an apply that its runner had begun was not rolled back: {}", error.one_line()));
    }
    let why = if job.live.expired().is_raised() {
        "its runner hung, and its lease expired"
    } else {
        "its runner died, or the machine went down"
    };
    // A round that has reported is not done again: the checks can say whether its work is whole.
    let said = job.run()?.report().cloned().filter(|_| job.task.spec.is_long());
    let lost = || {
        said.map_or(End::found(Ending::Lost, why), |said| End { reason: said.reason, ..End::found(said.ending, "") })
    };
    conclude(job, job.killed().map_or_else(lost, |reason| End::found(Ending::Killed, reason)))
}

pub fn conclude(job: &Job, end: End) -> Result<()> {
    job.withdraw_gates()?;
    job.doing("storing the change")?;
    job.retry_while_disk_is_full(|| store_result(job, end.clone()))?;
    job.keep_unstored_files()?;
    // The checks may need the room. Whatever stays goes when the run finishes.
    if job.killed().is_none() && (!job.task.spec.checks.is_empty() || job.task.spec.is_long()) {
        let _ = remove_tree(&job.paths.agent_workspace(job.key));
    }
    Ok(())
}

/// Reads the change out of the workspace. Returns `None` if the run wrote files and has no base to compare them with.
fn collect(job: &Job, base: Option<&Base>, taken: &Change) -> Result<Option<CollectedChange>> {
    let upper = overlay::upper(&job.paths.agent_workspace(job.key));
    if !upper.try_exists().cannot("read the workspace")? {
        return Ok(Some(CollectedChange::default()));
    }
    match base {
        Some(base) => job.collect(base, taken, CollectMode::Finished).map(Some),
        None => {
            Ok(std::fs::read_dir(upper).cannot("read the workspace")?.next().is_none().then(CollectedChange::default))
        }
    }
}

/// Gives the blob that lists the agent's conversation. Without one a retry starts a new conversation.
fn store_conversation(job: &Job) -> Result<Option<Digest>> {
    let paths = job.task.resolved_agent.definition().map(|agent| &agent.conversation[..]).unwrap_or_default();
    let home = SandboxHome::open(&job.paths.agent_workspace(job.key));
    unless_missing(
        job,
        "its conversation was not stored",
        home.and_then(|home| conversation::store(&home, paths, &job.blobs)),
    )
    .map(Option::flatten)
}

/// For evidence that the run's result can do without. It is missing if the run never started, and any other failure
/// becomes a note. Only a full disk is an error, so that it is waited out.
fn unless_missing<T>(job: &Job, failure: &str, stored: io::Result<T>) -> Result<Option<T>> {
    match stored {
        Ok(stored) => Ok(Some(stored)),
        Err(error) if is_disk_full(&error) => Err(error).cannot("store the evidence"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => {
            job.note(format!("{failure}: {error}"));
            Ok(None)
        }
    }
}

fn store_result(job: &Job, end: End) -> Result<()> {
    let (base, before) = (base_snapshot::recover(job)?, job.run()?);
    let taken = changes::applied_steps(&job.blobs, &before)?;
    let collected = collect(job, base.as_deref(), &taken)?;
    let must_be_redone = collected.is_none();
    let CollectedChange { change, scratch_files, unstorable, has_unstored_work, commits, mut notes } =
        collected.unwrap_or_default();
    let has_kept_files = must_be_redone || has_unstored_work;
    if has_kept_files {
        let why = if must_be_redone {
            "its base was damaged, so its change could not be worked out"
        } else {
            "its change does not hold all of its work"
        };
        notes.push(format!("{why}; the files that it wrote are kept in {}", job.paths.kept_files(job.key).display()));
    }
    let (whole, is_all_taken) = (taken.then(&change), change.files.is_empty() && !before.steps().is_empty());
    let source =
        base.filter(|_| !before.steps().is_empty()).map(|base| base.source_digest_with(&taken)).or(before.start.source);
    let conversation = store_conversation(job)?;
    let size = job
        .blobs
        .sync()
        .and_then(|()| diff::size(if is_all_taken { &whole } else { &change }, &job.blobs))
        .cannot("store the change")?;

    let End { ending, reason, exit, disturbed, accepted, services } = end;
    // A shell leaves with the status of its last command. Where there is work, the checks can say what it is worth.
    let was_left = job.task.spec.open
        && ending == Ending::Crashed
        && matches!(exit, Some(ExitStatus::Code(_)))
        && !whole.files.is_empty();
    let (ending, reason) = if was_left { (Ending::Done, None) } else { (ending, reason) };
    let commits = commits.into_iter().map(|message| Event::Commit { message });
    let flags = flags::of(&whole, &job.blobs)?;
    // What it put on a branch while it was live may be all that it has done.
    let branched = before.branch().map(|branch| changes::get(&job.blobs, branch.change)).transpose()?;
    let is_only_branched = !change.files.is_empty() && branched.as_ref() == Some(&whole);
    let taken_to =
        if is_only_branched { Some(Destination::Branch) } else { is_all_taken.then_some(Destination::WorkingTree) };
    let decided = taken_to.map(|_| Event::Stage { stage: Stage::Confirmed });
    let unmet = before.pending_request().map(|_| Event::ApplyRefused { reason: RUN_ENDED_FIRST.into() });
    let recording =
        unless_missing(job, "its recording was not sealed", recording::seal(&job.paths.recording(job.key)))?;
    let left_out = recording.filter(|(_, dropped)| *dropped > 0).map(|(_, dropped)| Event::Note {
        text: format!("{dropped} bytes of its output are left out of the recording, by limits.output"),
    });
    tracing::info!(%ending, reason, files = size.files, "the agent ended");
    let keep = |store: &Store| {
        let digest = store.save_change(job.key, &change)?;
        let recording = recording.map(|(digest, dropped)| Event::Recording { digest, dropped });
        let last = [Event::Change { size, scratch_files, digest }, Event::Ended { ending, reason: reason.clone() }];
        unmet
            .into_iter()
            .chain(notes.into_iter().map(|text| Event::Note { text }))
            .chain(commits)
            .chain(recording)
            .chain(left_out)
            .chain(last)
            .chain(decided)
            .try_for_each(|event| evidence::record(store, job.key, event))?;
        runs::update(store, job.key, |run| {
            run.start.source = source;
            run.observed.approved_paths = accepted;
            run.observed.conversation = conversation;
            run.observed.services = services;
            run.end_work(
                RunEnd { ending, reason, exit, was_disturbed: disturbed, must_be_redone },
                ChangeSummary { size, flags, unstorable, has_kept_files, taken_to },
                jiff::Timestamp::now(),
            );
        })
    };
    job.write_quietly(|store| store.transaction(|| keep(store).map(drop)))
}
