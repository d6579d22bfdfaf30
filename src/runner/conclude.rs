//! Storing how a run ended and what it changed, once its processes are gone.

use super::job::Job;
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::path::RelPath;
use crate::domain::review::Flag;
use crate::domain::run::{Ending, Exit, Phase, Stage};
use crate::error::{Attempt, Result};
use crate::policy::risks;
use crate::store::masking;
use crate::terminal::recording;
use crate::workspace::base::Base;
use crate::workspace::collect::{Collected, Collector, Moment};
use crate::workspace::home::{Home, conversation};
use crate::workspace::remove::remove_tree;
use crate::workspace::{diff, overlay};

const MOST_FLAGS: usize = 200;

pub struct End {
    pub ending: Ending,
    pub reason: Option<String>,
    pub exit: Option<Exit>,
    pub disturbed: bool,
    pub accepted: Vec<(String, RelPath)>,
}

impl End {
    /// An ending that checkrein found, and the agent did not report.
    pub fn found(ending: Ending, reason: impl Into<String>) -> Self {
        Self { ending, reason: Some(reason.into()), exit: None, disturbed: false, accepted: Vec::new() }
    }
}

/// For a run whose runner died while the agent worked.
pub fn recover(job: &Job) -> Result<()> {
    super::actions::recover(job)?;
    let why = if job.live.expired().is_raised() {
        "its runner hung, and its lease expired"
    } else {
        "its runner died, or the machine went down"
    };
    let lost = || End::found(Ending::Lost, why);
    conclude(job, job.killed().map_or_else(lost, |reason| End::found(Ending::Killed, reason)))
}

pub fn conclude(job: &Job, end: End) -> Result<()> {
    job.write(|store| store.withdraw_gates(job.key))?;
    job.doing("storing the change")?;
    let scratch = job.places.agent_workspace(job.key);
    let upper = overlay::upper(&scratch);
    let Collected { change, scratch_files, unstorable, commits } = match Base::held_by(&job.project, job.key) {
        Some(base) if upper.exists() => {
            let deliver = &job.task.contract.deliver;
            Collector { project: &job.project, base: &base, deliver, blobs: &job.blobs, moment: Moment::Finished }
                .collect(&upper)?
        }
        _ => Collected::default(),
    };
    let kept = job.task.engine.definition().map(|agent| &agent.conversation[..]).unwrap_or_default();
    // Without it a retry starts a new conversation, and is briefed all the same.
    let conversation =
        Home::open(&scratch).and_then(|home| conversation::store(&home, kept, &job.blobs)).ok().flatten();
    let size = job.blobs.sync().and_then(|()| diff::size(&change, &job.blobs)).cannot("store the change")?;

    let End { ending, reason, exit, disturbed, accepted } = end;
    let commits = commits.into_iter().map(|message| Event::Commit { message });
    let flags = flags(job, &change)?;
    let recording = recording::seal(&job.places.recording(job.key)).ok();
    let left_out = recording.filter(|(_, dropped)| *dropped > 0).map(|(_, dropped)| Event::Note {
        text: format!("{dropped} bytes of its output are left out of the recording, by limits.output"),
    });
    job.write(|store| {
        let digest = store.save_change(job.key, &change)?;
        let recording = recording.map(|(digest, dropped)| Event::Recording { digest, dropped });
        let last = [Event::Change { size, scratch_files, digest }, Event::Ended { ending, reason: reason.clone() }];
        commits.chain(recording).chain(left_out).chain(last).try_for_each(|event| store.record(job.key, event))?;
        store.update_run(job.key, |run| {
            (run.phase, run.ending, run.reason, run.exit) = (Phase::Checking, Some(ending), reason, exit);
            (run.size, run.unstorable, run.disturbed) = (size, unstorable, disturbed);
            (run.accepted, run.published, run.conversation) = (accepted, Vec::new(), conversation);
            (run.agent_state, run.wait, run.silent_since) = (None, None, None);
            (run.stage, run.flags) = ((size.files > 0).then_some(Stage::Candidate), flags);
        })
    })?;
    // Whatever stays is tried again, and reported, when the run finishes.
    let _ = remove_tree(&scratch);
    Ok(())
}

/// Those that hold an apply back come first.
fn flags(job: &Job, change: &Change) -> Result<Vec<Flag>> {
    let mut flags = Vec::new();
    for file in &change.files {
        let (old, new) = diff::contents(file, &job.blobs).cannot("read the change")?;
        flags.extend(risks::flags(file, &old, &new, &masking::masker()));
    }
    flags.sort_by_key(|flag| !flag.holds);
    flags.truncate(MOST_FLAGS);
    Ok(flags)
}
