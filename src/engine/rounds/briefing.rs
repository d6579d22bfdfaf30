//! Prepares what a round starts with. A round continues from the last checkpoint, and never resumes a conversation.

use super::{begin_round, merge_list, unapplied_change};
use crate::domain::change::{CarriedChange, Change};
use crate::domain::round::{self, RoundFiles};
use crate::domain::run::Run;
use crate::engine::apply::changes;
use crate::engine::runner::briefing::{self, Briefing};
use crate::engine::runner::job::Job;
use crate::error::Result;
use crate::workspace::base::Base;

/// Begins the round, and returns its brief and the change that it starts with.
pub fn prepare_briefing(job: &Job, files: &RoundFiles, base: &Base) -> Result<Briefing> {
    let run = job.run()?;
    let runs = job.store.runs(job.task.key)?;
    let from = briefing::usable_earlier_run(job, &run, &runs, round::starting_run(&run, &runs));
    let mut carried = briefing::carried_from(job, from);
    let mut change = match (from, &mut carried) {
        (Some(from), Some(carried)) => carry_over(job, files, base, from, carried)?,
        _ => Change::default(),
    };
    let instructions = begin_round(job, files, base, from, &mut change)?;

    // The agent is told only about the last failure since the checkpoint.
    let checkpoint = from.filter(|from| from.is_checkpoint()).map(|from| from.key);
    let last_failure = runs
        .iter()
        .rfind(|earlier| earlier.key < run.key && Some(earlier.key) > checkpoint && !earlier.is_checkpoint());
    let mut earlier = Vec::new();
    if let Some(failure) = last_failure {
        let inherited =
            if failure.round.is_some() { changes::carried(&job.blobs, failure)? } else { Change::default() };
        earlier.push(briefing::summarize_earlier_run(job, failure, &inherited)?);
    }
    let brief = briefing::write_brief(job, &run, earlier, carried, Some(instructions));
    Ok(Briefing { brief, change: Some(change), conversation: None })
}

/// Returns the change of the run `from`, merged onto this round's base.
fn carry_over(job: &Job, files: &RoundFiles, base: &Base, from: &Run, carried: &mut CarriedChange) -> Result<Change> {
    let change = if from.start.source == Some(base.source_digest()) {
        job.store.change(from.key)?
    } else if from.is_all_in_working_tree() {
        // The change is in the new base already, or the user has taken it out of the project on purpose.
        return Ok(Change::default());
    } else {
        unapplied_change(&job.store, from)?
    };
    // checkrein writes progress.md itself, so the role has no say about that file.
    let mut kept = briefing::without_denied_files(job, change, Some(&files.progress), carried);
    merge_list(job, files, base, &mut kept)?;
    briefing::merge_onto_base(job, base, from, kept, carried)
}
