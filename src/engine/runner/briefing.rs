//! What a run takes over from the earlier runs of its task: a summary of each, and after a retry or a lost run also the
//! change and the conversation.

use super::job::Job;
use crate::describe::brief::{Brief, BriefContext, EarlierRun, MAX_EARLIER_RUNS};
use crate::describe::summary::{self, SummaryTone};
use crate::domain::change::{CarriedChange, Change, Digest, FileChange};
use crate::domain::model::transcript::PlacedNotice;
use crate::domain::path::RelPath;
use crate::domain::role::Decision;
use crate::domain::run::{CheckResult, Run};
use crate::domain::task::attempts;
use crate::domain::text;
use crate::engine::apply::changes;
use crate::engine::lessons::notes;
use crate::engine::verify::check_output;
use crate::error::Result;
use crate::workspace::base::Base;
use crate::workspace::merge::{ChangeOrigin, Merger};

/// How many of the last lines of a failed check's output the agent is shown.
const OUTPUT_LINES: usize = 30;
const MAX_OUTPUTS_PER_EARLIER_RUN: usize = 3;

/// What a run starts with: the agent's brief, and any change and conversation that it takes over.
pub struct Briefing {
    pub brief: Brief,
    pub change: Option<Change>,
    pub conversation: Option<EarlierConversation>,
}

/// The conversation of an earlier run, with what checkrein has told the model in it.
pub struct EarlierConversation {
    /// The blob that lists the conversation's files.
    pub files: Digest,
    pub notices: Vec<PlacedNotice>,
    pub rules_fingerprint: Option<String>,
}

/// Prepares the briefing of a run that is not a round.
pub fn prepare(job: &Job, base: &Base) -> Result<Briefing> {
    let run = job.run()?;
    let runs = job.store.runs(job.task.key)?;
    let from = usable_earlier_run(job, &run, &runs, attempts::continued_run(&run, &runs));
    let mut carried = carried_from(job, from);
    let mut change = None;
    // An applied change is in the base already, or the user has taken it out of the project on purpose.
    if let (Some(from), Some(carried)) = (from, &mut carried)
        && !from.is_all_in_working_tree()
    {
        let kept = without_denied_files(job, work_to_carry(job, &run, from)?, None, carried);
        change = Some(merge_onto_base(job, base, from, kept, carried)?)
            .filter(|it| !it.files.is_empty() || run.start.continued_branch.is_none());
    }

    let before: Vec<&Run> = runs.iter().filter(|earlier| earlier.key < run.key).collect();
    let mut earlier = Vec::new();
    for run in &before[before.len().saturating_sub(MAX_EARLIER_RUNS)..] {
        earlier.push(summarize_earlier_run(job, run, &Change::default())?);
    }
    let conversation = from.and_then(|Run { observed, .. }| {
        Some(EarlierConversation {
            files: observed.conversation?,
            notices: observed.notices.clone(),
            rules_fingerprint: observed.rules_fingerprint.clone(),
        })
    });
    Ok(Briefing { brief: write_brief(job, &run, earlier, carried, None), change, conversation })
}

/// Returns the change of `from`, without what is on the branch that `run` starts from.
fn work_to_carry(job: &Job, run: &Run, from: &Run) -> Result<Change> {
    let mut change = job.store.change(from.key)?;
    let Some(on_branch) = changes::on_continued_branch(&job.blobs, run, from)? else { return Ok(change) };
    let mut since_branch = changes::including_applied_steps(&job.store, from, &job.blobs)?.since(&on_branch);
    since_branch.files.retain(|file| on_branch.file(&file.path).is_some());
    change.files.retain(|file| on_branch.file(&file.path).is_none());
    Ok(change.then(&since_branch))
}

/// Returns `from`, the earlier run that `run` continues, unless retention has removed its change. Adds a note to the
/// run about any work that it starts without.
pub fn usable_earlier_run<'a>(job: &Job, run: &Run, runs: &[Run], from: Option<&'a Run>) -> Option<&'a Run> {
    if let Some(pruned) = from.filter(|from| from.is_pruned() && from.stage().is_some()) {
        let name = job.task.run_id(pruned.number);
        job.record_run_note(format!("it began without the change of {name}, which retention has removed"));
    }
    let previous = runs.iter().rfind(|earlier| earlier.key < run.key);
    if let Some(lost) = previous.filter(|previous| previous.must_be_redone() && previous.has_kept_files()) {
        let name = job.task.run_id(lost.number);
        let kept = job.paths.kept_files(lost.key);
        job.record_run_note(format!("it began without the work of {name}, whose files are kept in {}", kept.display()));
    }
    from.filter(|from| !from.is_pruned())
}

/// Starts the record of how the change of `from` is carried over. Returns `None` if there is no such change.
pub fn carried_from(job: &Job, from: Option<&Run>) -> Option<CarriedChange> {
    let from = from.filter(|from| from.stage().is_some())?;
    Some(CarriedChange { from: job.task.run_id(from.number), ..CarriedChange::default() })
}

/// Leaves out the files that the role denies, other than `exempt`, because the agent could not take those edits back.
pub fn without_denied_files(
    job: &Job,
    change: Change,
    exempt: Option<&RelPath>,
    carried: &mut CarriedChange,
) -> Vec<FileChange> {
    let is_denied = |file: &FileChange| {
        job.project.policy.decide(&file.path, file.file_op()).decision == Decision::Deny && Some(&file.path) != exempt
    };
    let (denied, kept): (Vec<_>, Vec<_>) = change.files.into_iter().partition(is_denied);
    carried.dropped = denied.iter().map(|file| file.path.to_string()).collect();
    kept
}

/// Merges files of the run `from` with the new base. Adds a note to the run about each conflict and about dropped files.
pub fn merge_onto_base(
    job: &Job,
    base: &Base,
    from: &Run,
    files: Vec<FileChange>,
    carried: &mut CarriedChange,
) -> Result<Change> {
    let merger = Merger::new(&job.project, &job.blobs, changes::merge_style(from));
    let change = merger.carry_onto(base, &Change::from_files(files), ChangeOrigin::of(from), carried)?;
    for (path, _) in &carried.conflicts {
        job.record_run_note(format!("it began with a conflict in {path}"));
    }
    if !carried.dropped.is_empty() {
        job.record_run_note(format!(
            "of the change of {}, it began without {}",
            carried.from,
            text::short_list(&carried.dropped)
        ));
    }
    Ok(change)
}

/// Writes the agent's brief. `round` holds the instructions for a round of a long task.
pub fn write_brief(
    job: &Job,
    run: &Run,
    earlier: Vec<EarlierRun>,
    carried: Option<CarriedChange>,
    round: Option<String>,
) -> Brief {
    let notes = notes::for_brief(&job.paths, &job.task.project).unwrap_or_else(|error| {
        job.record_run_note(format!("the project's notes were not used: {}", error.one_line()));
        Vec::new()
    });
    // A further attempt is told what its retry was told. A store that cannot be read fails the run at its next step.
    let runs = job.store.runs(job.task.key).unwrap_or_default();
    let feedback = attempts::last_retry(run, &runs).and_then(|run| run.retry.as_ref()?.feedback.clone());
    Brief::of(&job.task, run, &BriefContext { earlier, carried, round, notes, feedback: feedback.map(|it| it.text) })
}

impl Briefing {
    /// Adds the failure of a round's smoke test, which ran before the agent, to the brief.
    pub fn add_smoke_test_failure(&mut self, job: &Job, result: &CheckResult) {
        let Some(failure) = &result.failure else { return };
        let end = end_of_output(job, result.output);
        self.brief.prompt +=
            &format!("\n\n## Fix this first\n\nThe {} has just {failure}:\n```\n{end}\n```", result.name);
    }
}

fn end_of_output(job: &Job, output: Digest) -> String {
    text::last_lines(&check_output(&job.blobs, output), OUTPUT_LINES)
}

/// Sums up an earlier run for the brief. `inherited` is the part of its change that was not its own work.
pub fn summarize_earlier_run(job: &Job, run: &Run, inherited: &Change) -> Result<EarlierRun> {
    let failed = summary::finding_lines_for_agent(run).into_iter().filter(|finding| finding.tone != SummaryTone::Good);
    let outputs = failed.filter_map(|finding| {
        let end = end_of_output(job, finding.output?);
        (!end.trim().is_empty()).then_some((finding.text, end))
    });
    let files = job.store.change(run.key)?.since(inherited).files.iter().map(|file| file.path.to_string()).collect();
    Ok(EarlierRun { files, outputs: outputs.take(MAX_OUTPUTS_PER_EARLIER_RUN).collect(), run: run.clone() })
}
