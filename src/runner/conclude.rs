//! Storing how a run ended and what it changed, once its processes are gone.

use super::job::Job;
use crate::domain::event::Event;
use crate::domain::path::RelPath;
use crate::domain::run::{CheckResult, Ending, Exit, Phase, Stage};
use crate::error::{Attempt, Result};
use crate::ops;
use crate::store::{Store, steps};
use crate::terminal::recording;
use crate::workspace::collect::{Collected, Moment};
use crate::workspace::home::{Home, conversation};
use crate::workspace::remove::remove_tree;
use crate::workspace::{diff, overlay};

pub struct End {
    pub ending: Ending,
    pub reason: Option<String>,
    pub exit: Option<Exit>,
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
    super::actions::recover(job)?;
    if job.run()?.order.is_some() {
        super::apply::take_turn(job)?;
    }
    let why = if job.live.expired().is_raised() {
        "its runner hung, and its lease expired"
    } else {
        "its runner died, or the machine went down"
    };
    // A round that has reported is not done again: the checks can say whether its work is whole.
    let said = job.run()?.statement.filter(|_| job.task.contract.features.is_some());
    let lost = || {
        said.map_or(End::found(Ending::Lost, why), |said| End { reason: said.reason, ..End::found(said.ending, "") })
    };
    conclude(job, job.killed().map_or_else(lost, |reason| End::found(Ending::Killed, reason)))
}

pub fn conclude(job: &Job, end: End) -> Result<()> {
    job.withdraw_gates()?;
    job.doing("storing the change")?;
    let scratch = job.places.agent_workspace(job.key);
    let upper = overlay::upper(&scratch);
    let (base, before) = (job.held_base(), job.run()?);
    let taken = steps::taken(&job.blobs, &before)?;
    let Collected { change, scratch_files, unstorable, commits } = match &base {
        Some(base) if upper.exists() => job.collect(base, &taken, Moment::Finished)?,
        _ => Collected::default(),
    };
    let (whole, is_all_taken) = (taken.then(&change), change.files.is_empty() && !before.steps.is_empty());
    let source =
        base.filter(|_| !before.steps.is_empty()).map(|base| base.source_digest_with(&taken)).or(before.source);
    let kept = job.task.engine.definition().map(|agent| &agent.conversation[..]).unwrap_or_default();
    // Without it a retry starts a new conversation, and is briefed all the same.
    let conversation =
        Home::open(&scratch).and_then(|home| conversation::store(&home, kept, &job.blobs)).ok().flatten();
    let size = job
        .blobs
        .sync()
        .and_then(|()| diff::size(if is_all_taken { &whole } else { &change }, &job.blobs))
        .cannot("store the change")?;

    let End { ending, reason, exit, disturbed, accepted, services } = end;
    // A shell leaves with the status of its last command. Where there is work, the checks can say what it is worth.
    let was_left = job.task.contract.open
        && ending == Ending::Crashed
        && matches!(exit, Some(Exit::Code(_)))
        && !whole.files.is_empty();
    let (ending, reason) = if was_left { (Ending::Done, None) } else { (ending, reason) };
    let commits = commits.into_iter().map(|message| Event::Commit { message });
    let flags = ops::flags::of(&whole, &job.blobs)?;
    // What it put on a branch while it was live may be all that it has done.
    let branched = before.branch.as_ref().map(|branch| steps::get(&job.blobs, branch.change)).transpose()?;
    let is_only_branched = !change.files.is_empty() && branched.as_ref() == Some(&whole);
    let stage = if is_all_taken || is_only_branched {
        Some(Stage::Confirmed)
    } else {
        (size.files > 0).then_some(Stage::Candidate)
    };
    let decided = stage.filter(|stage| *stage == Stage::Confirmed).map(|stage| Event::Stage { stage });
    let unmet = before.order.map(|_| Event::ApplyRefused { reason: "the run ended first".into() });
    let recording = recording::seal(&job.places.recording(job.key)).ok();
    let left_out = recording.filter(|(_, dropped)| *dropped > 0).map(|(_, dropped)| Event::Note {
        text: format!("{dropped} bytes of its output are left out of the recording, by limits.output"),
    });
    let keep = |store: &Store| {
        let digest = store.save_change(job.key, &change)?;
        let recording = recording.map(|(digest, dropped)| Event::Recording { digest, dropped });
        let last = [Event::Change { size, scratch_files, digest }, Event::Ended { ending, reason: reason.clone() }];
        let decided_at = decided.as_ref().map(|_| jiff::Timestamp::now());
        unmet
            .into_iter()
            .chain(commits)
            .chain(recording)
            .chain(left_out)
            .chain(last)
            .chain(decided)
            .try_for_each(|event| store.record(job.key, event))?;
        store.update_run(job.key, |run| {
            (run.phase, run.ending, run.reason, run.exit) = (Phase::Checking, Some(ending), reason, exit);
            (run.size, run.unstorable, run.disturbed) = (size, unstorable, disturbed);
            (run.accepted, run.published, run.conversation) = (accepted, Vec::new(), conversation);
            (run.agent_state, run.wait, run.silent_since) = (None, None, None);
            (run.stage, run.flags, run.services, run.source) = (stage, flags, services, source);
            (run.is_only_branched, run.decided_at) = (is_only_branched, decided_at);
            (run.order, run.apply_refusal, run.recheck) = (None, None, None);
        })
    };
    job.write_quietly(|store| store.atomically(|| keep(store).map(drop)))?;
    // The checks may need the room. Whatever stays goes when the run finishes.
    if !job.task.contract.checks.is_empty() || job.task.contract.features.is_some() {
        let _ = remove_tree(&scratch);
    }
    Ok(())
}
