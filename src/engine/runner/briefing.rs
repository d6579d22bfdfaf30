//! What a run starts with of the runs before it: their account, and after a retry or a loss the change and the conversation.

use super::job::Job;
use crate::domain::agent::brief::{Brief, CarriedChange, EarlierRun, MOST_EARLIER, ProjectKnowledge};
use crate::domain::change::{Change, Digest, FileChange};
use crate::domain::role::Decision;
use crate::domain::round::{self, RoundFiles};
use crate::domain::run::summary::{self, Tone};
use crate::domain::run::{CheckResult, Run, outcome};
use crate::domain::text;
use crate::engine::lessons::notes;
use crate::engine::store::steps;
use crate::engine::{self, rounds};
use crate::error::{ErrorContext, Result};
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
    let files = RoundFiles::of(&job.task.spec);
    let from = if files.is_some() { round::start_of(&run, &runs) } else { outcome::continued(&run, &runs) }.cloned();
    let gone = from.as_ref().filter(|from| from.is_pruned && from.stage.is_some());
    gone.iter().for_each(|from| {
        job.note(format!(
            "it began without the change of {}, which retention has removed",
            job.task.run_id(from.number)
        ))
    });
    let previous = runs.iter().rfind(|earlier| earlier.key < run.key);
    if let Some(lost) = previous.filter(|previous| previous.must_be_redone && previous.has_kept_files) {
        let (id, kept) = (job.task.run_id(lost.number), job.paths.kept_files(lost.key));
        job.note(format!("it began without the work of {id}, whose files are kept in {}", kept.display()));
    }
    let from = from.filter(|from| !from.is_pruned);
    let has_its_base = |from: &Run| files.is_some() && from.source == Some(base.source_digest());
    let mut carried = from
        .as_ref()
        .filter(|from| from.stage.is_some())
        .map(|from| CarriedChange { from: job.task.run_id(from.number), ..CarriedChange::default() });
    let mut change = None;
    // An applied change is in the base already, or has been taken out of the project on purpose.
    if let Some((from, told)) =
        from.as_ref().filter(|from| has_its_base(from) || !from.is_all_in_tree()).zip(carried.as_mut())
    {
        // The run could not take back what its role denies.
        let is_denied = |file: &FileChange| {
            job.project.policy.decide(&file.path, file.touch()).decision == Decision::Deny
                && files.as_ref().is_none_or(|files| file.path != files.progress)
        };
        let whole = if has_its_base(from) { job.store.change(from.key)? } else { job.store.unapplied(from)? };
        let (denied, mut kept): (Vec<_>, Vec<_>) = whole.files.into_iter().partition(is_denied);
        files.iter().try_for_each(|files| rounds::merge_list(job, files, base, &mut kept))?;
        told.dropped = denied.iter().map(|file| file.path.to_string()).collect();
        change = Some(carry::onto(base, &Change::of(kept), &job.blobs, told).cannot("carry the earlier change over")?);
        told.conflicts.iter().for_each(|(path, _)| job.note(format!("it began with a conflict in {path}")));
        if !told.dropped.is_empty() {
            job.note(format!("of the change of {}, it began without {}", told.from, text::some_of(&told.dropped)));
        }
    }
    let round = files
        .as_ref()
        .map(|files| rounds::begin(job, files, base, from.as_ref(), change.get_or_insert_default()))
        .transpose()?;

    // A round is told only of the last failure since its checkpoint, and never goes on with a conversation.
    let checkpoint = from.as_ref().filter(|from| from.is_checkpoint()).map_or(0, |from| from.key);
    runs.retain(|earlier| earlier.key < run.key && earlier.key > checkpoint && !earlier.is_checkpoint());
    let told = if round.is_some() { 1 } else { MOST_EARLIER };
    let earlier =
        runs.drain(runs.len().saturating_sub(told)..).map(|run| recall(job, run)).collect::<Result<Vec<_>>>()?;
    let notes = notes::for_brief(&job.paths, &job.task.project).unwrap_or_else(|error| {
        job.note(format!("the project's notes were not used: {}", error.one_line()));
        Vec::new()
    });
    let conversation = from.and_then(|from| from.conversation).filter(|_| round.is_none());
    Ok(Briefing {
        brief: Brief::of(&job.task, &run, &ProjectKnowledge { earlier, carried, round, notes }),
        change,
        conversation,
    })
}

impl Briefing {
    /// For a round whose smoke test has failed before it began.
    pub fn tell_of(&mut self, job: &Job, result: &CheckResult) {
        let Some(failure) = &result.failure else { return };
        let end = end_of_output(job, result.output);
        self.brief.prompt +=
            &format!("\n\n## Mend this first\n\nThe {} has just {failure}:\n```\n{end}\n```", result.name);
    }
}

fn end_of_output(job: &Job, output: Digest) -> String {
    text::last_lines(&engine::check_output(&job.blobs, output), OUTPUT_LINES)
}

fn recall(job: &Job, run: Run) -> Result<EarlierRun> {
    let failed = summary::found(&run).into_iter().filter(|finding| finding.tone != Tone::Good);
    let outputs = failed.filter_map(|finding| {
        let end = end_of_output(job, finding.output?);
        (!end.trim().is_empty()).then_some((finding.text, end))
    });
    let since = if run.round.is_some() { steps::carried(&job.blobs, &run)? } else { Change::default() };
    let files = job.store.change(run.key)?.since(&since).files.iter().map(|file| file.path.to_string()).collect();
    Ok(EarlierRun { files, outputs: outputs.take(3).collect(), run })
}
