//! Checking that evidence is as it was written, in the store or in an exported bundle.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Serialize;

use super::export::{EVENTS, MANIFEST, Manifest};
use crate::domain::change::{Change, FileChange};
use crate::domain::event::Event;
use crate::domain::event::chain::ChainHead;
use crate::domain::path::RelPath;
use crate::domain::run::{Ending, Run, Stage, Verdict};
use crate::domain::task::Task;
use crate::engine::Engine;
use crate::engine::Target;
use crate::error::{Error, Result};
use crate::policy::mask::MASK;
use crate::terminal::recording;

#[derive(Serialize)]
pub struct Audit {
    pub run: String,
    pub events: i64,
    /// The last hash. Whoever keeps it elsewhere can tell if the whole chain is written anew.
    pub head: String,
    pub problems: Vec<String>,
    pub removed: bool,
}

/// What the chain says of the things that are kept beside it.
#[derive(Default, PartialEq)]
struct Outcome {
    ending: Option<Ending>,
    verdict: Option<Verdict>,
}

pub fn in_store(engine: &Engine, task: &Task, run: &Run) -> Result<Audit> {
    let (store, id) = (&engine.store, task.run_id(run.number));
    store.snapshot(|| {
        let (run, recorded) = (store.run(run.key)?, store.head(run.key)?);
        let problems = if run.is_pruned() { Vec::new() } else { problems(engine, &run, &id, &recorded)? };
        Ok(Audit { run: id, events: recorded.events, head: recorded.hash, problems, removed: run.is_pruned() })
    })
}

/// Audits the runs that `target` names, or all runs. With a `project`, the tasks of other projects are left out.
pub fn all_in_store(engine: &Engine, target: Option<&Target>, project: Option<&Path>) -> Result<Vec<Audit>> {
    let tasks = match target {
        Some(target) => vec![target.task.clone()],
        None => engine.store.tasks()?,
    };
    let named_run = target.filter(|target| target.is_exact).and_then(|target| target.run.as_ref());
    let mut audits = Vec::new();
    for task in tasks.iter().filter(|task| project.is_none_or(|project| project == task.project)) {
        for run in engine.store.runs(task.key)? {
            if named_run.is_none_or(|named| named.key == run.key) {
                audits.push(in_store(engine, task, &run)?);
            }
        }
    }
    Ok(audits)
}

fn problems(engine: &Engine, run: &Run, id: &str, recorded: &ChainHead) -> Result<Vec<String>> {
    let (store, blobs, mut head, mut broken) = (&engine.store, engine.blobs(), ChainHead::of(id), Ok(()));
    let (mut problems, mut told, mut stage, mut written) = (Vec::new(), Outcome::default(), None, Vec::<Change>::new());
    let (mut checks, mut said, mut change) = (Vec::new(), None, None);
    store.each_link(run.key, |link| {
        broken = std::mem::replace(&mut broken, Ok(())).and_then(|()| head.follow(&link.line()));
        match serde_json::from_str(&link.body) {
            Ok(Event::Change { digest, .. }) => change = Some(digest),
            // A recording that cannot be read matches no digest, and is reported.
            Ok(Event::Recording { digest, .. })
                if recording::digest(&engine.paths.recording(run.key)).ok() != Some(digest) =>
            {
                problems.push("the recording of its terminal has been altered or removed".into());
            }
            Ok(Event::Ended { ending, .. }) => told.ending = Some(ending),
            Ok(Event::Verdict { verdict, .. }) => told.verdict = Some(verdict),
            Ok(Event::Stage { stage: reached }) if reached != Stage::Applied => stage = Some(reached),
            Ok(Event::Wrote { change }) => written.push(change),
            Ok(Event::Check { result }) => checks.push(result),
            Ok(Event::Report { statement }) => said = Some(statement),
            _ => {}
        }
        Ok(())
    })?;
    if let Err(problem) = broken.and_then(|()| head.meet(recorded)) {
        return Ok(vec![problem]);
    }
    if change.is_some() && store.change_digest(run.key)? != change {
        problems.push("its change has been altered".into());
    }
    let is_staged_otherwise = stage.is_some() && run.stage() != stage && run.stage() != Some(Stage::Applied);
    // A run that was given up has no event for its ending.
    let is_untold = run.report() != said.as_ref() || run.findings().checks.iter().any(|check| !checks.contains(check));
    if is_untold
        || is_staged_otherwise
        || told.verdict != run.verdict()
        || (told.ending != run.ending() && run.ending() != Some(Ending::Lost))
    {
        problems.push("its record is not what its events say".into());
    }
    // An applied file has to be one that an event says was written. The event is evidence, so its path may be masked.
    let written: Vec<&FileChange> = written.iter().flat_map(|change| &change.files).collect();
    let mut by_path: HashMap<&RelPath, Vec<&FileChange>> = HashMap::new();
    written.iter().for_each(|file| by_path.entry(&file.path).or_default().push(file));
    let masked: Vec<_> = written.iter().copied().filter(|file| file.path.to_string().contains(MASK)).collect();
    let was_written = |file: &FileChange| {
        let records = || by_path.get(&file.path).into_iter().flatten().chain(&masked);
        // Applying a change again joins its earlier writes, so the two sides may be from different events.
        records().any(|record| record.old == file.old) && records().any(|record| record.new == file.new)
    };
    if !store.applied(run.key).is_ok_and(|applied| applied.iter().flat_map(|change| &change.files).all(was_written)) {
        problems.push("the record of what was applied has been altered".into());
    }
    let named: HashSet<_> = match store.blobs_of(run) {
        Ok(named) => named,
        Err(error) => {
            problems.push(format!("its records cannot all be read: {}", error.one_line()));
            HashSet::new()
        }
    };
    let damaged = named.into_iter().filter(|digest| blobs.copy_to(*digest, std::io::sink()).is_err());
    problems.extend(damaged.map(|digest| format!("the stored content {digest} has been altered or removed")));
    Ok(problems)
}

pub fn in_bundle(directory: &Path) -> Result<Audit> {
    let text = std::fs::read(directory.join(MANIFEST));
    let text = text.map_err(|error| {
        Error::usage(format!("{} has no {MANIFEST}: {error}", directory.display()))
            .hint("give a directory that `checkrein export` wrote")
    })?;
    let Some(manifest) = serde_json::from_slice::<Manifest>(&text)
        .ok()
        .filter(|manifest| manifest.text().as_bytes() == text && manifest.format == Manifest::FORMAT)
    else {
        let problems = vec![format!("{MANIFEST} has been altered")];
        return Ok(Audit {
            run: directory.display().to_string(),
            events: 0,
            head: String::new(),
            problems,
            removed: false,
        });
    };
    let (mut head, recorded) =
        (ChainHead::of(&manifest.run), ChainHead { events: manifest.events, hash: manifest.head.clone() });
    let mut lines = File::open(directory.join(EVENTS))
        .into_iter()
        .flat_map(|file| BufReader::new(file).split(b'\n'))
        .map_while(std::io::Result::ok);
    let chain =
        lines.try_for_each(|line| head.follow(&String::from_utf8_lossy(&line))).and_then(|()| head.meet(&recorded));
    let (present, mut problems) = (Manifest::digests(directory), Vec::from_iter(chain.err()));
    let differing = manifest
        .files
        .iter()
        .filter(|(name, digest)| present.get(*name) != Some(digest) && (*name != EVENTS || problems.is_empty()));
    let added = present
        .keys()
        .filter(|name| !manifest.files.contains_key(*name))
        .map(|name| format!("{name} is no part of it"));
    problems.extend(
        differing.map(|(name, _)| format!("{name} has been altered or removed")).chain(added).collect::<Vec<_>>(),
    );
    Ok(Audit { run: manifest.run, events: manifest.events, head: manifest.head, problems, removed: false })
}
