//! One round of a long task: what it begins with, and what it is checked by.

mod base;
mod briefing;
pub mod features;
mod judge;

use std::collections::BTreeSet;
use std::time::Duration;

use super::runner::job::Job;
use super::store::Store;
use crate::agent::protocol::AgentCheckPlan;
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::gate::{Answerer, GateAnswer};
use crate::domain::path::RelPath;
use crate::domain::round::features::{Feature, FeatureList};
use crate::domain::round::progress::{self, RoundProgress};
use crate::domain::round::{self, Round, RoundFiles};
use crate::domain::run::DeliverableResult;
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::task::{Check, attempts};
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
pub use base::{pin_base, release_base_if_done, unapplied_change};
pub use briefing::prepare_briefing;
pub use judge::judge;

const CHECK_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Reads the list as `from` left it, picks the feature, and makes `progress.md` in `carried` true. Gives what the agent is told.
fn begin(job: &Job, files: &RoundFiles, base: &Base, from: Option<&Run>, carried: &mut Change) -> Result<String> {
    let round = Round { from: from.map(|run| run.key), ..Round::default() };
    // The list of an initializer that has not had the developer's yes is only a draft.
    let text = read(job, base, carried, &files.list)?.filter(|_| from.is_none_or(Run::is_checkpoint));
    let Some(text) = text else {
        if job.project.policy.hides(&files.list, false, false) {
            return Err(Error::refused(format!("the role hides {}", files.list)));
        }
        return job.update(|run| run.round = Some(round)).map(|()| progress::for_initializer(files));
    };
    let list = FeatureList::parse(&text)
        .map_err(|why| Error::refused(format!("{} {why}", files.list)).hint("mend it, and retry"))?;
    let digest =
        job.blobs.put(&text[..]).and_then(|digest| job.blobs.sync().map(|()| digest)).cannot("store the list")?;
    if base.version(&files.list).is_some() && !base.is_source(&files.list) {
        return Err(Error::refused(format!("git ignores {}, so no mark in it would be kept", files.list))
            .hint("stop ignoring it, and retry"));
    }
    let earlier = from.and_then(|run| run.round.as_ref()).filter(|round| !round.is_initializer());
    let round = Round {
        feature: list.next().map(|feature| feature.id.clone()),
        list: Some(digest),
        frozen: frozen(base, carried, &list, earlier),
        has_init: is_there(base, carried, &files.init),
        total: list.features.len(),
        passed_before: list.passing().count(),
        ..round
    };
    job.update(|run| run.round = Some(round))?;
    let (run, runs) = (job.run()?, job.store.runs(job.task.key)?);
    let progress = RoundProgress { task: &job.task, list: &list, checkpoints: checkpoints(&run, &runs) };
    *carried = with_progress(job, files, base, carried, &progress)?;
    Ok(progress.for_agent(files, run.round.as_ref().map_or(&[], |round| &round.frozen)))
}

/// All that must pass of a run as it stands: for a round, the smoke test first, and the passing features last.
pub fn checks(job: &Job, run: &Run) -> Result<Vec<Check>> {
    let list = features::list_after(&job.blobs, run)?.unwrap_or_default();
    Ok(smoke_test(job, run)
        .into_iter()
        .chain(job.task.spec.checks.clone())
        .chain(list.passing().filter_map(check_of))
        .collect())
}

/// Records on a long task's latest round why no further round follows it, or clears that reason.
pub fn record_stop_reason(store: &Store, task: &Task, runs: &[Run]) -> Result<()> {
    let Some(latest) = runs.last().filter(|run| run.round.is_some() && !run.is_live()) else { return Ok(()) };
    let (_, stop) = round::state(&task.spec, runs);
    store.modify_run(latest.key, |run| {
        if let Some(round) = &mut run.round {
            round.stop = stop;
        }
    })?;
    Ok(())
}

/// Returns the run that a command means by a long task's name, if that is its last checkpoint and not its latest run.
/// A round that waits for approval is meant itself.
pub fn checkpoint_meant(store: &Store, task: &Task, latest: Option<&Run>) -> Result<Option<Run>> {
    if !task.spec.is_long() || latest.is_some_and(Run::awaits_yes) {
        return Ok(None);
    }
    Ok(round::checkpoint(&store.runs(task.key)?).cloned())
}

/// Closes the gates at which the task's rounds wait for approval. A retry chooses anew where the next round starts.
pub fn withdraw_sign_offs(store: &Store, task: &Task) -> Result<()> {
    let answer = GateAnswer::unanswered(Answerer::RunEnded, "the task was retried before anyone answered".into());
    for (waiting_task, gate) in store.unsigned()? {
        if waiting_task == task.key {
            store.answer_gate(gate, answer.clone())?;
        }
    }
    Ok(())
}

/// Adjusts what `checkrein agent check` runs and reports during a round. This does nothing for any other run.
pub fn adjust_agent_checks(job: &Job, base: &Base, change: &Change, advice: &mut AgentCheckPlan) -> Result<()> {
    let run = job.run()?;
    if run.has_next_round() {
        advice.deliverables.clear();
    }
    let Some(files) = RoundFiles::of(&job.task.spec) else { return Ok(()) };
    let Some(list) = features::list_after(&job.blobs, &run)? else { return Ok(()) };
    // The round's environment is already running, so the smoke test is left out.
    advice.checks.extend(list.passing().chain(list.next()).filter_map(check_of));
    if let Err(why) = tampering(job, &files, base, &list, change)? {
        let problem = Some(format!("would be rejected: {why}"));
        advice.deliverables.push(DeliverableResult { path: "the round".into(), is_action: false, problem });
    }
    Ok(())
}

/// It starts the environment too. There is none in a round whose files have no `init.sh`.
pub fn smoke_test(job: &Job, run: &Run) -> Option<Check> {
    let files = RoundFiles::of(&job.task.spec).filter(|_| run.round.as_ref().is_some_and(|round| round.has_init))?;
    let script = text::command_line(&[format!("./{}", files.init)]);
    let run = format!("if [ -x {script} ]; then {script}; else \"$SHELL\" {script}; fi");
    Some(Check { name: format!("smoke test ({})", files.init), run, timeout: CHECK_TIMEOUT, optional: false })
}

fn check_of(feature: &Feature) -> Option<Check> {
    Some(Check {
        name: format!("feature {}", feature.id),
        run: feature.check.clone()?,
        timeout: CHECK_TIMEOUT,
        optional: false,
    })
}

/// What is wrong with the list as `change` leaves it, for an agent that can still mend that.
fn tampering(
    job: &Job,
    files: &RoundFiles,
    base: &Base,
    before: &FeatureList,
    change: &Change,
) -> Result<std::result::Result<FeatureList, String>> {
    let after =
        read(job, base, change, &files.list)?.ok_or("is gone".into()).and_then(|text| FeatureList::parse(&text));
    Ok(after.map_err(|why| format!("{} {why}", files.list)).and_then(|after| match &before.tampering(&after)[..] {
        [] => Ok(after),
        edits => Err(format!("it {}, in {}", text::some_of(edits), files.list)),
    }))
}

/// The developer may have edited the list since the checkpoint, whose agent may have laid it out anew: lines would not merge.
fn merge_list(job: &Job, files: &RoundFiles, base: &Base, carried: &mut [FileChange]) -> Result<()> {
    let now = base.version(&files.list);
    let Some(file) = carried.iter_mut().find(|file| file.path == files.list && file.old != now) else { return Ok(()) };
    let Some((theirs, marked)) = read(job, base, &Change::default(), &files.list)?.zip(file.new) else { return Ok(()) };
    let theirs = FeatureList::parse(&theirs)
        .map_err(|why| Error::refused(format!("{} {why}", files.list)).hint("mend it, and retry"))?;
    let earlier = job.blobs.get(marked.content).cannot("read the earlier list")?;
    // A round that was lost may have left a list that is not valid, and then it has no marks to carry over.
    let text = theirs.with_marks_of(&FeatureList::parse(&earlier).unwrap_or_default());
    let content = job.blobs.put(text.as_bytes()).cannot("store the list")?;
    (file.old, file.new) = (now, Some(FileVersion { content, ..marked }));
    Ok(())
}

/// Of a directory, only what it held at first: a round may go on editing the tests that rounds have added.
fn frozen(base: &Base, change: &Change, list: &FeatureList, earlier: Option<&Round>) -> Vec<String> {
    let named = list.files_of_checks();
    let inside = |directory| {
        base.source_below(directory)
            .chain(change.files.iter().map(|file| &file.path).filter(move |path| path.is_within(directory)))
    };
    let paths = named.iter().filter(|_| earlier.is_none()).flat_map(inside).chain(&named);
    let names = paths.filter(|path| is_there(base, change, path)).map(RelPath::to_string);
    names
        .chain(earlier.into_iter().flat_map(|round| round.frozen.clone()))
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn is_there(base: &Base, change: &Change, path: &RelPath) -> bool {
    change.file(path).map_or(base.is_source(path), |file| file.new.is_some())
}

fn checkpoints<'a>(run: &'a Run, runs: &'a [Run]) -> Vec<&'a Run> {
    attempts::lineage(run, runs).into_iter().filter(|run| run.is_checkpoint()).collect()
}

fn read(job: &Job, base: &Base, change: &Change, path: &RelPath) -> Result<Option<Vec<u8>>> {
    base.read(change, path, &job.blobs).cannot(format_args!("read {path}"))
}

fn with_progress(
    job: &Job,
    files: &RoundFiles,
    base: &Base,
    change: &Change,
    progress: &RoundProgress<'_>,
) -> Result<Change> {
    let path = &files.progress;
    let old = change.file(path).map_or(base.version(path), |file| file.new);
    let (form, earlier) = match old.filter(|old| old.form != FileKind::Link) {
        Some(old) => (old.form, read(job, base, change, path)?.unwrap_or_default()),
        None => (FileKind::file(0o644), Vec::new()),
    };
    let store = || {
        read(job, base, &Change::default(), path)
            .map_err(std::io::Error::other)?
            .map(|text| job.blobs.put(&text[..]))
            .transpose()?;
        let content = job.blobs.put(progress.in_file(&String::from_utf8_lossy(&earlier)).as_bytes())?;
        job.blobs.sync().map(|()| FileVersion { form, content })
    };
    let new = Some(store().cannot(format_args!("write {path}"))?);
    Ok(change.then(&Change::of(vec![FileChange { path: path.clone(), old, new }])))
}
