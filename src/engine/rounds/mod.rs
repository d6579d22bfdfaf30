//! Long tasks, which build a list of features in rounds. This file sets up a round and chooses its checks. The
//! *initializer* is the first round, which writes the list. A later round *marks* a feature by setting its `passes` to
//! true. The *smoke test* is the project's `init.sh`.

mod base;
mod briefing;
pub mod features;
mod judge;

use std::collections::BTreeSet;
use std::time::Duration;

pub use self::base::{release_base_if_done, reuse_or_create_base, unapplied_change};
pub use self::briefing::prepare_briefing;
pub use self::judge::judge;
use super::runner::job::Job;
use super::store::Store;
use crate::agent::protocol::AgentCheckPlan;
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::gate::{Answerer, GateAnswer};
use crate::domain::path::RelPath;
use crate::domain::round::features::{Feature, FeatureList};
use crate::domain::round::progress::{self, RoundProgress};
use crate::domain::round::{self, Round, RoundFiles};
use crate::domain::run::{AgentReport, DeliverableResult, Ending, Phase, Run};
use crate::domain::task::{Check, Task, attempts};
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;

const CHECK_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Reads the feature list as the run `from` left it, picks the next feature, and updates `progress.md` in `carried`.
/// Returns the instructions for the agent.
fn begin_round(job: &Job, files: &RoundFiles, base: &Base, from: Option<&Run>, carried: &mut Change) -> Result<String> {
    let round = Round { from: from.map(|run| run.key), ..Round::default() };
    let text = read_file(job, base, carried, &files.list)?;
    // A list that the user has not approved is only a draft, so the initializer runs again.
    let is_draft = from.is_some_and(|run| !run.is_checkpoint());
    let text = if is_draft { None } else { text };
    let Some(text) = text else {
        if job.project.policy.hides(&files.list, false, false) {
            return Err(Error::refused(format!("the role hides {}", files.list)));
        }
        job.update(|run| run.round = Some(round))?;
        return Ok(progress::initializer_instructions(files));
    };
    let list = FeatureList::parse(&text)
        .map_err(|why| Error::refused(format!("{} {why}", files.list)).hint("fix it, and retry"))?;
    let digest = job.blobs.put(&text[..]).cannot("store the list")?;
    job.blobs.sync().cannot("store the list")?;
    if base.version(&files.list).is_some() && !base.is_source(&files.list) {
        return Err(Error::refused(format!("git ignores {}, so no mark in it would be kept", files.list))
            .hint("stop ignoring it, and retry"));
    }
    let earlier = from.and_then(|run| run.round.as_ref()).filter(|round| !round.is_initializer());
    let round = Round {
        feature: list.next().map(|feature| feature.id.clone()),
        list: Some(digest),
        frozen: frozen_files(base, carried, &list, earlier),
        has_init: file_exists(base, carried, &files.init),
        total: list.features.len(),
        passed_before: list.passing().count(),
        ..round
    };
    job.update(|run| run.round = Some(round))?;
    let run = job.run()?;
    let runs = job.store.runs(job.task.key)?;
    let progress = RoundProgress { task: &job.task, list: &list, checkpoints: checkpoints(&run, &runs) };
    *carried = with_progress(job, files, base, carried, &progress)?;
    Ok(progress.round_instructions(files, run.round.as_ref().map_or(&[], |round| &round.frozen)))
}

/// Returns every check that the run must pass. For a round, the smoke test comes first and the passing features come
/// last.
pub fn checks(job: &Job, run: &Run) -> Result<Vec<Check>> {
    let list = features::list_after(&job.blobs, run)?.unwrap_or_default();
    Ok(smoke_test(job, run)
        .into_iter()
        .chain(job.current_spec()?.checks)
        .chain(list.passing().filter_map(feature_check))
        .collect())
}

/// Returns whether the task's verdict may run checks. A long task gets checks from its features, even if it has none
/// itself.
pub fn may_run_checks(task: &Task) -> bool {
    !task.spec.checks.is_empty() || task.spec.is_long()
}

/// Records on a long task's latest round why no further round follows it, or clears that reason.
pub fn record_stop_reason(store: &Store, task: &Task, runs: &[Run]) -> Result<()> {
    let Some(latest) = runs.last().filter(|run| run.round.is_some() && !run.is_live()) else { return Ok(()) };
    let (_, stop) = round::state(&task.spec, runs);
    store.modify_run(latest.key, |run| {
        if let Some(round) = &mut run.round {
            round.stop_reason = stop;
        }
    })?;
    Ok(())
}

/// Returns a long task's last checkpoint, which is the run that a command means by the task's name. Returns `None` if
/// the latest run is meant: for any other task, and for a round that waits for approval.
pub fn default_checkpoint(store: &Store, task: &Task, latest: Option<&Run>) -> Result<Option<Run>> {
    if !task.spec.is_long() || latest.is_some_and(Run::awaits_approval) {
        return Ok(None);
    }
    Ok(round::checkpoint(&store.runs(task.key)?).cloned())
}

/// Returns why an agent's report cannot be accepted. A finished round must tell the next round where to start.
pub fn objection_to_report(job: &Job, report: &AgentReport) -> Result<Option<&'static str>> {
    let lacks_next_step = report.next.as_deref().is_none_or(|next| next.trim().is_empty());
    if report.ending == Ending::Done && lacks_next_step && job.run()?.has_next_round() {
        return Ok(Some("a round's report must give the next round its first step: report again, with --next TEXT"));
    }
    Ok(None)
}

/// Returns the report that still counts after the run's runner has died. A round that has reported is not done again,
/// because its checks can say whether its work is complete. Any other run is lost.
pub fn report_surviving_crash(task: &Task, run: &Run) -> Option<AgentReport> {
    if task.spec.is_long() { run.report().cloned() } else { None }
}

/// Refuses to edit a finished round, unless it is a checkpoint and no further round will run.
pub fn check_editable(task: &Task, run: &Run) -> Result<()> {
    if run.round.is_some() && run.phase() != Phase::Working && (task.state.is_active() || !run.is_checkpoint()) {
        return Err(Error::refused("in a long task, only a checkpoint can be edited, once the rounds have stopped"));
    }
    Ok(())
}

/// Returns whether an apply can be undone even if the task is still active. That is so for a long task with no
/// operation in progress, because its rounds do not start from the working tree.
pub fn allows_undo_while_active(task: &Task, runs: &[Run]) -> bool {
    task.spec.is_long() && runs.iter().all(|run| run.phase() != Phase::Operating)
}

/// Closes the gates at which the task's rounds wait for approval. A retry chooses anew where the next round starts.
pub fn close_approval_gates(store: &Store, task: &Task) -> Result<()> {
    let answer = GateAnswer::unanswered(Answerer::RunEnded, "the task was retried before anyone answered".into());
    for (waiting_task, gate) in store.rounds_awaiting_approval()? {
        if waiting_task == task.key {
            store.answer_gate(gate, answer.clone())?;
        }
    }
    Ok(())
}

/// Adjusts what `checkrein agent check` runs and reports during a round. This does nothing for any other run.
pub fn adjust_agent_checks(job: &Job, base: &Base, change: &Change, plan: &mut AgentCheckPlan) -> Result<()> {
    let run = job.run()?;
    if run.has_next_round() {
        plan.deliverables.clear();
    }
    let Some(files) = RoundFiles::of(&job.task.spec) else { return Ok(()) };
    let Some(list) = features::list_after(&job.blobs, &run)? else { return Ok(()) };
    // The round's environment is already running, so the smoke test is left out.
    plan.checks.extend(list.passing().chain(list.next()).filter_map(feature_check));
    if let Err(why) = validate_edited_list(job, &files, base, &list, change)? {
        let problem = Some(format!("would be rejected: {why}"));
        plan.deliverables.push(DeliverableResult { path: "the round".into(), is_action: false, problem });
    }
    Ok(())
}

/// Returns the check that runs `init.sh`, which also starts the round's environment. Returns `None` if there is no
/// `init.sh`.
pub fn smoke_test(job: &Job, run: &Run) -> Option<Check> {
    let files = RoundFiles::of(&job.task.spec)?;
    if !run.round.as_ref()?.has_init {
        return None;
    }
    let script = text::command_line(&[format!("./{}", files.init)]);
    let run = format!("if [ -x {script} ]; then {script}; else \"$SHELL\" {script}; fi");
    Some(Check::new(format!("smoke test ({})", files.init), run, CHECK_TIMEOUT))
}

fn feature_check(feature: &Feature) -> Option<Check> {
    Some(Check::new(format!("feature {}", feature.id), feature.check.clone()?, CHECK_TIMEOUT))
}

/// Parses the feature list as `change` leaves it. The inner error says how the list is invalid, or has been altered in
/// a way that a round may not alter it.
fn validate_edited_list(
    job: &Job,
    files: &RoundFiles,
    base: &Base,
    before: &FeatureList,
    change: &Change,
) -> Result<std::result::Result<FeatureList, String>> {
    let after =
        read_file(job, base, change, &files.list)?.ok_or("is gone".into()).and_then(|text| FeatureList::parse(&text));
    Ok(after.map_err(|why| format!("{} {why}", files.list)).and_then(
        |after| match &before.forbidden_edits(&after)[..] {
            [] => Ok(after),
            edits => Err(format!("it {}, in {}", text::short_list(edits), files.list)),
        },
    ))
}

/// Merges the checkpoint's marks into the user's current feature list. A line merge would fail, because the user may
/// have edited the list and the checkpoint's agent may have reformatted it.
fn merge_list(job: &Job, files: &RoundFiles, base: &Base, carried: &mut [FileChange]) -> Result<()> {
    let current = base.version(&files.list);
    let Some(file) = carried.iter_mut().find(|file| file.path == files.list && file.old != current) else {
        return Ok(());
    };
    let Some(user_list) = read_file(job, base, &Change::default(), &files.list)? else { return Ok(()) };
    let Some(marked) = file.new else { return Ok(()) };
    let refuse = |why| Error::refused(format!("{} {why}", files.list)).hint("fix it, and retry");
    let user_list = FeatureList::parse(&user_list).map_err(refuse)?;
    let earlier = job.blobs.get(marked.content).cannot("read the earlier list")?;
    // A round that was lost may have left a list that is not valid, and then it has no marks to carry over.
    let earlier = FeatureList::parse_stored(&earlier).unwrap_or_default();
    let text = user_list.text_with_progress_from(&earlier).map_err(refuse)?;
    let content = job.blobs.put(text.as_bytes()).cannot("store the list")?;
    file.old = current;
    file.new = Some(FileVersion { content, ..marked });
    Ok(())
}

/// Returns the files that rounds may not change, because the features' checks run them. If a check names a directory,
/// only the files that it held before the first feature round count. A round may therefore keep editing the tests that
/// rounds have added.
fn frozen_files(base: &Base, change: &Change, list: &FeatureList, earlier: Option<&Round>) -> Vec<String> {
    let named = list.files_of_checks();
    let mut paths: Vec<&RelPath> = named.iter().collect();
    if earlier.is_none() {
        for directory in &named {
            paths.extend(base.source_below(directory));
            paths.extend(change.files.iter().map(|file| &file.path).filter(|path| path.is_within(directory)));
        }
    }
    let existing = paths.into_iter().filter(|path| file_exists(base, change, path));
    let mut names: BTreeSet<_> = existing.map(RelPath::to_string).collect();
    if let Some(round) = earlier {
        names.extend(round.frozen.clone());
    }
    names.into_iter().collect()
}

/// Returns whether `path` is a source file once `change` is applied to `base`.
fn file_exists(base: &Base, change: &Change, path: &RelPath) -> bool {
    change.file(path).map_or(base.is_source(path), |file| file.new.is_some())
}

/// Returns the checkpoints that `run` builds on, including itself if it is one.
fn checkpoints<'a>(run: &'a Run, runs: &'a [Run]) -> Vec<&'a Run> {
    attempts::lineage(run, runs).into_iter().filter(|run| run.is_checkpoint()).collect()
}

/// Reads a file as it is once `change` is applied to `base`.
fn read_file(job: &Job, base: &Base, change: &Change, path: &RelPath) -> Result<Option<Vec<u8>>> {
    base.read(change, path, &job.blobs).cannot(format_args!("read {path}"))
}

/// Returns `change` with `progress.md` updated to show `progress`.
fn with_progress(
    job: &Job,
    files: &RoundFiles,
    base: &Base,
    change: &Change,
    progress: &RoundProgress<'_>,
) -> Result<Change> {
    let path = &files.progress;
    let old = change.file(path).map_or(base.version(path), |file| file.new);
    let (kind, earlier) = match old.filter(|old| old.kind != FileKind::Link) {
        Some(old) => (old.kind, read_file(job, base, change, path)?.unwrap_or_default()),
        None => (FileKind::file(0o644), Vec::new()),
    };
    let store = || {
        // The change refers to the base's version of the file too, so that must be in a blob as well.
        if let Some(original) = read_file(job, base, &Change::default(), path).map_err(std::io::Error::other)? {
            job.blobs.put(&original[..])?;
        }
        let content = job.blobs.put(progress.file_text(&String::from_utf8_lossy(&earlier)).as_bytes())?;
        job.blobs.sync()?;
        std::io::Result::Ok(FileVersion { kind, content })
    };
    let new = Some(store().cannot(format_args!("write {path}"))?);
    Ok(change.then(&Change::from_files(vec![FileChange { path: path.clone(), old, new }])))
}
