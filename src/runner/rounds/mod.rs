//! One round of a long task: what it begins with, and what it is checked by.

mod judge;

use std::time::Duration;

use super::job::Job;
use crate::domain::change::{Change, FileChange, Form, Version};
use crate::domain::features::{Feature, List};
use crate::domain::path::RelPath;
use crate::domain::progress::{self, Progress};
use crate::domain::round::{Files, Round};
use crate::domain::run::Run;
use crate::domain::task::Check;
use crate::domain::{outcome, text};
use crate::error::{Attempt, Error, Result};
use crate::ops;
use crate::workspace::base::Base;

pub use judge::judge;

const CHECK_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Reads the list as `from` left it, picks the feature, and makes `progress.md` in `carried` true. Gives what the agent is told.
pub fn begin(job: &Job, files: &Files, base: &Base, from: Option<&Run>, carried: &mut Change) -> Result<String> {
    let round = Round { from: from.map(|run| run.key), ..Round::default() };
    // The list of an initializer that has not had the developer's yes is only a draft.
    let text = read(job, base, carried, &files.list)?.filter(|_| from.is_none_or(Run::is_checkpoint));
    let Some(text) = text else {
        if job.project.policy.hides(&files.list, false, false) {
            return Err(Error::refused(format!("the role hides {}", files.list)));
        }
        return job.update(|run| run.round = Some(round)).map(|()| progress::for_initializer(files));
    };
    let list =
        List::parse(&text).map_err(|why| Error::refused(format!("{} {why}", files.list)).hint("mend it, and retry"))?;
    let digest =
        job.blobs.put(&text[..]).and_then(|digest| job.blobs.sync().map(|()| digest)).cannot("store the list")?;
    // A test that a later round has had to write is not the developer's, and the round after may add to it.
    let frozen = from
        .and_then(|run| run.round.as_ref())
        .filter(|round| !round.is_initializer())
        .map(|round| round.frozen.clone());
    let is_there = |name: &String| {
        carried.file(&RelPath::new(name)).map_or(base.is_source(&RelPath::new(name)), |file| file.new.is_some())
    };
    let round = Round {
        feature: list.next().map(|feature| feature.id.clone()),
        list: Some(digest),
        frozen: frozen.unwrap_or_else(|| list.files_of_checks().into_iter().filter(is_there).collect()),
        has_init: is_there(&files.init.to_string()),
        total: list.features.len(),
        passed_before: list.passing().count(),
        ..round
    };
    job.update(|run| run.round = Some(round))?;
    let (run, runs) = (job.run()?, job.store.runs(job.task.key)?);
    let progress = Progress { task: &job.task, list: &list, checkpoints: checkpoints(&run, &runs) };
    *carried = with_progress(job, files, base, carried, &progress)?;
    Ok(progress.for_agent(files))
}

/// All that must pass of a run as it stands: for a round, the smoke test first, and the passing features last.
pub fn checks(job: &Job, run: &Run) -> Result<Vec<Check>> {
    let list = ops::features::list_after(&job.blobs, run)?.unwrap_or_default();
    Ok(smoke_test(job, run)
        .into_iter()
        .chain(job.task.contract.checks.clone())
        .chain(list.passing().filter_map(check_of))
        .collect())
}

/// It starts the environment too. There is none in a round whose files have no `init.sh`.
pub fn smoke_test(job: &Job, run: &Run) -> Option<Check> {
    let files = Files::of(&job.task.contract).filter(|_| run.round.as_ref().is_some_and(|round| round.has_init))?;
    let script = text::command_line(&[format!("./{}", files.init)]);
    let run = format!("if [ -x {script} ]; then {script}; else \"$SHELL\" {script}; fi");
    Some(Check { name: format!("smoke test ({})", files.init), run, timeout: CHECK_TIMEOUT, optional: false })
}

pub fn check_of(feature: &Feature) -> Option<Check> {
    Some(Check {
        name: format!("feature {}", feature.id),
        run: feature.check.clone()?,
        timeout: CHECK_TIMEOUT,
        optional: false,
    })
}

/// What is wrong with the list as `change` leaves it, for an agent that can still mend that.
pub fn tampering(
    job: &Job,
    files: &Files,
    base: &Base,
    before: &List,
    change: &Change,
) -> Result<std::result::Result<List, String>> {
    let after = read(job, base, change, &files.list)?.ok_or("is gone".into()).and_then(|text| List::parse(&text));
    Ok(after.map_err(|why| format!("{} {why}", files.list)).and_then(|after| match &before.tampering(&after)[..] {
        [] => Ok(after),
        edits => Err(format!("it {}, in {}", text::some_of(edits), files.list)),
    }))
}

fn checkpoints<'a>(run: &'a Run, runs: &'a [Run]) -> Vec<&'a Run> {
    outcome::lineage(run, runs).into_iter().filter(|run| run.is_checkpoint()).collect()
}

fn read(job: &Job, base: &Base, change: &Change, path: &RelPath) -> Result<Option<Vec<u8>>> {
    base.read(change, path, &job.blobs).cannot(format_args!("read {path}"))
}

fn with_progress(job: &Job, files: &Files, base: &Base, change: &Change, progress: &Progress<'_>) -> Result<Change> {
    let path = &files.progress;
    let old = change.file(path).map_or(base.version(path), |file| file.new);
    let (form, earlier) = match old.filter(|old| old.form != Form::Link) {
        Some(old) => (old.form, read(job, base, change, path)?.unwrap_or_default()),
        None => (Form::file(0o644), Vec::new()),
    };
    let store = || {
        read(job, base, &Change::default(), path)
            .map_err(std::io::Error::other)?
            .map(|text| job.blobs.put(&text[..]))
            .transpose()?;
        let content = job.blobs.put(progress.in_file(&String::from_utf8_lossy(&earlier)).as_bytes())?;
        job.blobs.sync().map(|()| Version { form, content })
    };
    let new = Some(store().cannot(format_args!("write {path}"))?);
    Ok(change.then(&Change::of(vec![FileChange { path: path.clone(), old, new }])))
}
