//! Stores how a run ended and what it changed, once its processes are gone.

use std::io;

use super::base_snapshot;
use super::job::Job;
use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::path::RelPath;
use crate::domain::run::{
    ChangeDestination, ChangeSummary, CheckResult, Ending, ExitStatus, RUN_ENDED_FIRST, RunEnd, Stage,
};
use crate::engine::apply::{changes, execute};
use crate::engine::store::Store;
use crate::engine::verify::flags;
use crate::engine::{actions, evidence, rounds, runs};
use crate::error::{ErrorContext, Result, is_disk_full};
use crate::terminal::recording;
use crate::workspace::base::Base;
use crate::workspace::collect::{CollectMode, CollectedChange};
use crate::workspace::home::{SandboxHome, conversation};
use crate::workspace::merge::listing;
use crate::workspace::remove::remove_tree;
use crate::workspace::{diff, overlay};

/// How the agent's part of a run ended, with what the runner learned along the way.
#[derive(Clone)]
pub struct AgentEnd {
    pub ending: Ending,
    pub reason: Option<String>,
    pub exit: Option<ExitStatus>,
    /// Whether a shared path was replaced on the host during the run. A failure then costs no attempt.
    pub was_disturbed: bool,
    /// The paths that the user approved, each with the rule that required the approval.
    pub approved_paths: Vec<(String, RelPath)>,
    /// The results of the services that ran beside the agent.
    pub services: Vec<CheckResult>,
}

impl AgentEnd {
    /// Builds an ending that checkrein determined, as opposed to one that the agent reported.
    pub fn detected(ending: Ending, reason: impl Into<String>) -> Self {
        Self {
            ending,
            reason: Some(reason.into()),
            exit: None,
            was_disturbed: false,
            approved_paths: Vec::new(),
            services: Vec::new(),
        }
    }
}

/// Concludes a run whose runner died while the agent worked.
pub fn recover(job: &Job) -> Result<()> {
    actions::recover(job)?;
    if job.run()?.pending_operation().is_some()
        && let Err(error) = execute::acquire_apply_lock(job)
    {
        // The agent's work must be stored in any case. The project's next apply rolls back what was half written.
        job.record_run_note(format!("an apply that its runner had begun was not rolled back: {}", error.one_line()));
    }
    let why = if job.live_directory.expired_flag().is_raised() {
        "its runner hung, and its lease expired"
    } else {
        "its runner died, or the machine went down"
    };
    let report = rounds::report_surviving_crash(&job.task, &job.run()?);
    let end = match (job.kill_reason(), report) {
        (Some(reason), _) => AgentEnd::detected(Ending::Killed, reason),
        (None, Some(report)) => AgentEnd { reason: report.reason, ..AgentEnd::detected(report.ending, "") },
        (None, None) => AgentEnd::detected(Ending::Lost, why),
    };
    conclude(job, end)
}

/// Closes the run's gates, and stores its ending and its change.
pub fn conclude(job: &Job, end: AgentEnd) -> Result<()> {
    job.withdraw_gates()?;
    job.set_activity("storing the change")?;
    job.retry_while_disk_is_full(|| store_result(job, end.clone()))?;
    job.keep_unstored_files()?;
    // The checks may need the disk space. Anything that is left here is removed when the run finishes.
    if job.kill_reason().is_none() && rounds::may_run_checks(&job.task) {
        let _ = remove_tree(&job.paths.agent_workspace(job.key));
    }
    Ok(())
}

/// Reads the change out of the workspace. Returns `None` if the run wrote files and has no base to compare them with.
fn collect(job: &Job, base: Option<&Base>) -> Result<Option<CollectedChange>> {
    let upper = overlay::upper(&job.paths.agent_workspace(job.key));
    if !upper.try_exists().cannot("read the workspace")? {
        return Ok(Some(CollectedChange::default()));
    }
    match base {
        Some(base) => job.collect(base, CollectMode::Finished).map(Some),
        None => {
            Ok(std::fs::read_dir(upper).cannot("read the workspace")?.next().is_none().then(CollectedChange::default))
        }
    }
}

/// Stores the agent's conversation, and returns the blob that lists its files. Without one, a retry starts a new
/// conversation.
fn store_conversation(job: &Job) -> Result<Option<Digest>> {
    let paths = job.task.resolved_agent.definition().map(|agent| &agent.conversation[..]).unwrap_or_default();
    let home = SandboxHome::open(&job.paths.agent_workspace(job.key));
    let stored = home.and_then(|home| conversation::store(&home, paths, &job.blobs));
    Ok(optional_evidence(job, "its conversation was not stored", stored)?.flatten())
}

/// Handles the result of storing evidence that the run can do without. A missing file is ignored, because a run that
/// never started has none. Any other failure becomes a note on the run. Only a full disk is an error, so that the
/// caller waits for space.
fn optional_evidence<T>(job: &Job, failure: &str, stored: io::Result<T>) -> Result<Option<T>> {
    match stored {
        Ok(stored) => Ok(Some(stored)),
        Err(error) if is_disk_full(&error) => Err(error).cannot("store the evidence"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => {
            job.record_run_note(format!("{failure}: {error}"));
            Ok(None)
        }
    }
}

/// Collects the change, and stores it with the run's ending in one transaction. This is safe to repeat.
fn store_result(job: &Job, end: AgentEnd) -> Result<()> {
    let base = base_snapshot::recover(job)?;
    let run = job.run()?;
    let applied_steps = changes::applied_steps(&job.blobs, &run)?;
    let collected = collect(job, base.as_deref())?;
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
    let whole = changes::join(&job.blobs, &applied_steps, &change)?;
    let (history, history_notes) = match &base {
        Some(base) => job.read_history(base, &whole)?,
        None => Default::default(),
    };
    notes.extend(history_notes);
    let is_all_applied = change.files.is_empty() && !run.steps().is_empty();
    let listing = match &base {
        Some(base) if run.start.listing.is_none() && !change.files.is_empty() => {
            Some(listing::store(base, &job.blobs).cannot("list the base's files")?)
        }
        _ => run.start.listing,
    };
    let reference = changes::reference(&job.blobs, &run)?.change.without_unchanged();
    let source = match base {
        Some(base) if !reference.files.is_empty() => Some(base.source_digest_with(&reference)),
        _ => run.start.source,
    };
    let conversation = store_conversation(job)?;
    job.blobs.sync().cannot("store the change")?;
    let size = diff::size(if is_all_applied { &whole } else { &change }, &job.blobs).cannot("store the change")?;

    let AgentEnd { ending, reason, exit, was_disturbed, approved_paths, services } = end;
    // If `checkrein open` started a shell, that shell exits with the status of its last command, which is no crash. So
    // if the run changed anything, it counts as done and the checks judge it.
    let is_normal_exit = job.task.spec.open
        && ending == Ending::Crashed
        && matches!(exit, Some(ExitStatus::Code(_)))
        && !whole.files.is_empty();
    let (ending, reason) = if is_normal_exit { (Ending::Done, None) } else { (ending, reason) };
    let flags = history.flags().chain(flags::for_change(&whole, &job.blobs)?).collect();
    // A commit to a branch while the run was live may already hold all of its work.
    let branched = run.branch().map(|branch| changes::load(&job.blobs, branch.change)).transpose()?;
    let is_only_branched = !change.files.is_empty() && branched.as_ref() == Some(&whole);
    let taken_to = if is_only_branched {
        Some(ChangeDestination::Branch)
    } else {
        is_all_applied.then_some(ChangeDestination::WorkingTree)
    };
    let recording = optional_evidence(
        job,
        "its recording could not be finalized",
        recording::finalize(&job.paths.recording(job.key)),
    )?;
    tracing::info!(%ending, reason, files = size.files, "the agent ended");
    let mut events = Vec::new();
    if run.pending_operation().is_some() {
        events.push(Event::ApplyRefused { reason: RUN_ENDED_FIRST.into() });
    }
    events.extend(notes.into_iter().map(|text| Event::Note { text }));
    events.extend(commits.into_iter().map(|message| Event::Commit { message }));
    if let Some((digest, dropped)) = recording {
        events.push(Event::Recording { digest, dropped });
        if dropped > 0 {
            let text = format!("{dropped} bytes of its output are left out of the recording, by limits.output");
            events.push(Event::Note { text });
        }
    }
    let save = |store: &Store| {
        let digest = store.save_change(job.key, &change)?;
        events.push(Event::Change { size, scratch_files, digest });
        events.push(Event::Ended { ending, reason: reason.clone() });
        if taken_to.is_some() {
            events.push(Event::Stage { stage: Stage::Confirmed });
        }
        for event in events {
            evidence::record(store, job.key, event)?;
        }
        runs::update(store, job.key, |run| {
            run.start.source = source;
            run.start.listing = listing;
            run.observed.approved_paths = approved_paths;
            run.observed.conversation = conversation;
            run.observed.services = services;
            run.observed.history = history;
            run.end_work(
                RunEnd { ending, reason, exit, was_disturbed, must_be_redone },
                ChangeSummary { size, flags, unstorable, has_kept_files, taken_to },
                jiff::Timestamp::now(),
            );
        })?;
        Ok(())
    };
    // The braces move `save` into the closure, because it can be called only once.
    job.write_without_waking_scheduler(|store| store.transaction(|| { save }(store)))
}
