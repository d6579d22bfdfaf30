//! Checks that evidence is as it was written, in the store or in an exported bundle.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Serialize;

use super::export::{BUNDLE_MANIFEST_FILE, BundleManifest, EVENTS_FILE};
use crate::domain::change::{Change, Digest, FileChange};
use crate::domain::event::Event;
use crate::domain::event::chain::ChainHead;
use crate::domain::path::RelPath;
use crate::domain::run::{AgentReport, CheckResult, Ending, Run, Stage, Verdict};
use crate::domain::task::Task;
use crate::engine::{Engine, Target};
use crate::error::{Error, Result};
use crate::policy::mask::MASK;
use crate::terminal::recording;

/// The result of auditing one run.
#[derive(Serialize)]
pub struct Audit {
    pub run: String,
    pub events: i64,
    /// The last hash of the chain of events. A copy kept elsewhere reveals whether the whole chain has been rewritten.
    pub head: String,
    pub problems: Vec<String>,
    /// Whether retention has removed the run's evidence.
    pub removed: bool,
}

/// What a run's events say about the records that are stored beside them.
#[derive(Default)]
struct EventSummary {
    ending: Option<Ending>,
    verdict: Option<Verdict>,
    stage: Option<Stage>,
    report: Option<AgentReport>,
    checks: Vec<CheckResult>,
    change: Option<Digest>,
    /// The changes that were written to the working tree.
    written: Vec<Change>,
}

/// Audits one run in the store.
pub fn check_stored_run(engine: &Engine, task: &Task, run: &Run) -> Result<Audit> {
    let store = &engine.store;
    let id = task.run_id(run.number);
    store.read_transaction(|| {
        let run = store.run(run.key)?;
        let recorded = store.chain_head(run.key)?;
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
                audits.push(check_stored_run(engine, task, &run)?);
            }
        }
    }
    Ok(audits)
}

/// Describes each way in which the run's events, records and blobs disagree.
fn problems(engine: &Engine, run: &Run, id: &str, recorded: &ChainHead) -> Result<Vec<String>> {
    let store = &engine.store;
    let mut head = ChainHead::start(id);
    let mut chain = Ok(());
    let mut summary = EventSummary::default();
    let mut problems = Vec::new();
    store.for_each_chained_event(run.key, |link| {
        if chain.is_ok() {
            chain = head.verify_line(&link.line());
        }
        match serde_json::from_str(&link.body) {
            // A recording that cannot be read matches no digest, and is reported.
            Ok(Event::Recording { digest, .. })
                if recording::digest(&engine.paths.recording(run.key)).ok() != Some(digest) =>
            {
                problems.push("the recording of its terminal has been altered or removed".into());
            }
            Ok(event) => summary.add(event),
            // An altered event breaks the chain, which is reported below.
            Err(_) => {}
        }
        Ok(())
    })?;
    if let Err(problem) = chain.and_then(|()| head.verify_end(recorded)) {
        return Ok(vec![problem]);
    }
    if summary.change.is_some() && store.change_digest(run.key)? != summary.change {
        problems.push("its change has been altered".into());
    }
    if !summary.matches_record(run) {
        problems.push("its record is not what its events say".into());
    }
    if !store.applied(run.key).is_ok_and(|applied| summary.accounts_for(&applied)) {
        problems.push("the record of what was applied has been altered".into());
    }
    let digests: HashSet<_> = match store.blobs_of(run) {
        Ok(digests) => digests,
        Err(error) => {
            problems.push(format!("its records cannot all be read: {}", error.one_line()));
            HashSet::new()
        }
    };
    let blobs = engine.blobs();
    let damaged = digests.into_iter().filter(|digest| blobs.copy_to(*digest, std::io::sink()).is_err());
    problems.extend(damaged.map(|digest| format!("the stored content {digest} has been altered or removed")));
    Ok(problems)
}

impl EventSummary {
    fn add(&mut self, event: Event) {
        match event {
            Event::Change { digest, .. } => self.change = Some(digest),
            Event::Ended { ending, .. } => self.ending = Some(ending),
            Event::Verdict { verdict, .. } => self.verdict = Some(verdict),
            Event::Stage { stage } if stage != Stage::Applied => self.stage = Some(stage),
            Event::Wrote { change } => self.written.push(change),
            Event::Check { result } => self.checks.push(result),
            Event::Report { report } => self.report = Some(report),
            _ => {}
        }
    }

    /// Returns whether the run's stored record agrees with its events.
    fn matches_record(&self, run: &Run) -> bool {
        let stage_matches = self.stage.is_none() || run.stage() == self.stage || run.stage() == Some(Stage::Applied);
        // A run that the scheduler gave up as lost has no event for its ending.
        let ending_matches = self.ending == run.ending() || run.ending() == Some(Ending::Lost);
        stage_matches
            && ending_matches
            && self.verdict == run.verdict()
            && run.report() == self.report.as_ref()
            && run.findings().checks.iter().all(|check| self.checks.contains(check))
    }

    /// Returns whether each file in `applied` is one that an event says was written.
    fn accounts_for(&self, applied: &[Change]) -> bool {
        let mut by_path: HashMap<&RelPath, Vec<&FileChange>> = HashMap::new();
        // Events are evidence, so a path in one may be masked. Such a record can stand for any path.
        let mut masked = Vec::new();
        for file in self.written.iter().flat_map(|change| &change.files) {
            by_path.entry(&file.path).or_default().push(file);
            if file.path.to_string().contains(MASK) {
                masked.push(file);
            }
        }
        applied.iter().flat_map(|change| &change.files).all(|file| {
            let records = || by_path.get(&file.path).into_iter().flatten().chain(&masked);
            // Applying a vanished change again combines its earlier applies into one, so `old` and `new` may come from
            // different events.
            records().any(|record| record.old == file.old) && records().any(|record| record.new == file.new)
        })
    }
}

/// Audits a directory that `checkrein export` wrote.
pub fn audit_bundle(directory: &Path) -> Result<Audit> {
    let text = std::fs::read(directory.join(BUNDLE_MANIFEST_FILE));
    let text = text.map_err(|error| {
        Error::usage(format!("{} has no {BUNDLE_MANIFEST_FILE}: {error}", directory.display()))
            .hint("give a directory that `checkrein export` wrote")
    })?;
    let Some(manifest) = serde_json::from_slice::<BundleManifest>(&text)
        .ok()
        .filter(|manifest| manifest.text().as_bytes() == text && manifest.format == BundleManifest::FORMAT)
    else {
        let problems = vec![format!("{BUNDLE_MANIFEST_FILE} has been altered")];
        return Ok(Audit {
            run: directory.display().to_string(),
            events: 0,
            head: String::new(),
            problems,
            removed: false,
        });
    };
    let mut head = ChainHead::start(&manifest.run);
    let recorded = ChainHead { events: manifest.events, hash: manifest.head.clone() };
    // If the events cannot be read, the chain ends early and is reported as broken.
    let mut lines = File::open(directory.join(EVENTS_FILE))
        .into_iter()
        .flat_map(|file| BufReader::new(file).split(b'\n'))
        .map_while(std::io::Result::ok);
    let chain = lines
        .try_for_each(|line| head.verify_line(&String::from_utf8_lossy(&line)))
        .and_then(|()| head.verify_end(&recorded));
    let present = BundleManifest::digests(directory);
    let is_chain_broken = chain.is_err();
    let mut problems = Vec::new();
    if let Err(problem) = chain {
        problems.push(problem);
    }
    for (name, digest) in &manifest.files {
        let is_already_reported = name == EVENTS_FILE && is_chain_broken;
        if present.get(name) != Some(digest) && !is_already_reported {
            problems.push(format!("{name} has been altered or removed"));
        }
    }
    for name in present.keys().filter(|name| !manifest.files.contains_key(*name)) {
        problems.push(format!("{name} is not part of the bundle"));
    }
    Ok(Audit { run: manifest.run, events: manifest.events, head: manifest.head, problems, removed: false })
}
