//! What a run starts with of the runs before it: their account, and after a retry or a loss the change and the conversation.

use super::job::Job;
use crate::domain::account::{self, Tone};
use crate::domain::brief::{Brief, Carried, Earlier, MOST_EARLIER};
use crate::domain::change::{Change, Digest, FileChange};
use crate::domain::role::Decision;
use crate::domain::run::Run;
use crate::domain::{outcome, text};
use crate::error::{Attempt, Result};
use crate::terminal::plain::PlainText;
use crate::workspace::base::Base;
use crate::workspace::carry;

const OUTPUT_LINES: usize = 30;

pub struct Briefing {
    pub brief: Brief,
    pub change: Option<Change>,
    pub conversation: Option<Digest>,
}

pub fn prepare(job: &Job, base: &Base) -> Result<Briefing> {
    let (run, mut runs) = (job.run()?, job.store.runs(job.task.key)?);
    let gone = outcome::continued(&run, &runs).filter(|from| from.is_pruned && from.stage.is_some());
    gone.iter().for_each(|from| {
        job.note(format!(
            "it began without the change of {}, which retention has removed",
            job.task.run_id(from.number)
        ))
    });
    let from = outcome::continued(&run, &runs).filter(|from| !from.is_pruned).cloned();
    let mut carried = from
        .as_ref()
        .filter(|from| from.stage.is_some())
        .map(|from| Carried { from: job.task.run_id(from.number), ..Carried::default() });
    let mut change = None;
    // An applied change is in the base already, or has been taken out of the project on purpose.
    if let Some((from, told)) = from.as_ref().filter(|from| !from.is_all_in_tree()).zip(carried.as_mut()) {
        // The run could not take back what its role denies.
        let is_denied =
            |file: &FileChange| job.project.policy.decide(&file.path, file.touch()).decision == Decision::Deny;
        let (denied, files): (Vec<_>, Vec<_>) = job.store.change(from.key)?.files.into_iter().partition(is_denied);
        told.dropped = denied.iter().map(|file| file.path.to_string()).collect();
        change = Some(carry::onto(base, &Change::of(files), &job.blobs, told).cannot("carry the earlier change over")?);
        told.conflicts.iter().for_each(|(path, _)| job.note(format!("it began with a conflict in {path}")));
        if !told.dropped.is_empty() {
            job.note(format!("of the change of {}, it began without {}", told.from, text::some_of(&told.dropped)));
        }
    }
    runs.retain(|earlier| earlier.key < run.key);
    let earlier = runs
        .drain(runs.len().saturating_sub(MOST_EARLIER)..)
        .map(|run| recall(job, run))
        .collect::<Result<Vec<_>>>()?;
    Ok(Briefing {
        brief: Brief::of(&job.task, &run, &earlier, carried.as_ref()),
        change,
        conversation: from.and_then(|from| from.conversation),
    })
}

fn recall(job: &Job, run: Run) -> Result<Earlier> {
    let failed = account::found(&run).into_iter().filter(|finding| finding.tone != Tone::Good);
    let outputs = failed.filter_map(|finding| {
        let end = text::last_lines(&PlainText::of(&job.blobs.get(finding.output?).ok()?), OUTPUT_LINES);
        (!end.trim().is_empty()).then_some((finding.text, end))
    });
    let files = job.store.change(run.key)?.files.iter().map(|file| file.path.to_string()).collect();
    Ok(Earlier { files, outputs: outputs.take(3).collect(), run })
}
