//! Retention: removes the evidence of old runs, and the files that nothing needs any more.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Serialize;

use crate::config::settings::Retention;
use crate::domain::change::Digest;
use crate::domain::run::{Run, Stage};
use crate::domain::task::{Task, TaskState};
use crate::engine::Engine;
use crate::engine::candidates;
use crate::engine::ipc::wake;
use crate::engine::verify::cache;
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::ProcessInfo;
use crate::workspace::base;
use crate::workspace::base::BaseHolder;
use crate::workspace::remove::remove_tree;

/// How often retention runs automatically, unless evidence is kept for a shorter time than this.
const INTERVAL: Duration = Duration::from_secs(3600);

/// What one pass of retention removed, or would remove in a dry run.
#[derive(Default, Serialize)]
pub struct RetentionReport {
    /// The names of the runs whose evidence is removed.
    pub removed: Vec<String>,
    pub bytes_freed: u64,
    pub bytes_kept: u64,
}

/// The evidence that is stored for one run.
struct RunEvidence {
    task: Task,
    run: Run,
    blobs: HashSet<Digest>,
    /// The size of the run's events and recording.
    bytes: u64,
}

/// Runs retention if it has not run for a while.
pub fn run_if_due(engine: &Engine, retention: Retention) -> Result<()> {
    let stamp = engine.paths.state.join("collected");
    // A stamp that cannot be read is written anew, and nothing is removed this time.
    let age = stamp.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
    if age.is_none_or(|age| age >= retention.keep.clamp(Duration::from_secs(1), INTERVAL)) {
        // Without the stamp, retention only runs sooner or later than usual.
        let _ = fs::write(stamp, "\n");
        // A new store has nothing old, and its first task should not wait.
        if age.is_some() {
            gc(engine, retention, false)?;
        }
    }
    Ok(())
}

/// Removes the evidence of runs that are too old, then of the oldest others until the size limit is met. Runs that are
/// still needed are spared.
pub fn gc(engine: &Engine, retention: Retention, is_dry_run: bool) -> Result<RetentionReport> {
    let Engine { paths, store } = engine;
    let blobs = engine.blobs();
    let now = Timestamp::now();
    store.check_integrity(paths).map_err(|error| error.hint("nothing was removed"))?;
    let (mut runs, oldest_unfinished) = store.read_transaction(|| {
        Ok((list_evidence(engine, retention)?, store.unfinished_runs()?.iter().map(|run| run.started_at).min()))
    })?;
    runs.sort_by_key(|evidence| last_used(&evidence.run));
    let mut reference_counts: HashMap<Digest, usize> = HashMap::new();
    for digest in runs.iter().flat_map(|evidence| &evidence.blobs) {
        *reference_counts.entry(*digest).or_default() += 1;
    }
    let bytes_kept = runs
        .iter()
        .map(|evidence| evidence.bytes)
        .chain(reference_counts.keys().map(|digest| blobs.stored_size(*digest)))
        .sum();
    let mut report = RetentionReport { bytes_kept, ..RetentionReport::default() };
    for RunEvidence { task, run, blobs: run_blobs, bytes } in &runs {
        if age(run, now) < retention.keep && report.bytes_kept <= retention.size {
            continue;
        }
        let is_removable = store.transaction(|| {
            let is_removable = !is_needed(engine, &store.task(task.key)?, &store.run(run.key)?, retention.undo)?;
            if is_removable && !is_dry_run {
                store.prune(run.key)?;
            }
            Ok(is_removable)
        })?;
        if !is_removable {
            continue;
        }
        let mut freed = *bytes;
        for digest in run_blobs {
            let Some(count) = reference_counts.get_mut(digest) else { continue };
            *count -= 1;
            if *count == 0 {
                freed += blobs.stored_size(*digest);
            }
        }
        report.bytes_freed += freed;
        report.bytes_kept = report.bytes_kept.saturating_sub(freed);
        report.removed.push(task.run_id(run.number));
    }
    if !is_dry_run {
        let needed = reference_counts.into_iter().filter(|(_, count)| *count > 0).map(|(digest, _)| digest).collect();
        // A blob that is newer than the oldest unfinished run may not be referenced yet. File times lag the clock by a
        // tick.
        let cutoff = SystemTime::UNIX_EPOCH
            + oldest_unfinished
                .unwrap_or(now)
                .min(now)
                .as_duration()
                .unsigned_abs()
                .saturating_sub(Duration::from_millis(20));
        let swept_bytes = blobs.sweep(&needed, cutoff).cannot("remove stored contents")?;
        tracing::info!(pruned_runs = report.removed.len(), swept_bytes, "retention has run");
        sweep_files(engine, retention.keep);
        wake::announce_change(paths);
    }
    Ok(report)
}

/// Lists the evidence of every run that still has any.
fn list_evidence(engine: &Engine, retention: Retention) -> Result<Vec<RunEvidence>> {
    let store = &engine.store;
    let mut runs = Vec::new();
    for task in store.tasks()? {
        for run in store.runs(task.key)?.into_iter().filter(|run| !run.is_pruned()) {
            let bytes = store.bytes_of_events(run.key)?
                + engine.paths.recording(run.key).metadata().map_or(0, |metadata| metadata.len());
            let is_due = || {
                Result::Ok(
                    age(&run, Timestamp::now()) >= retention.keep && !is_needed(engine, &task, &run, retention.undo)?,
                )
            };
            let blobs = match store.blobs_of(&run) {
                Ok(blobs) => blobs,
                // The run's evidence is about to be removed anyway, so it does not matter which blobs it refers to.
                Err(_) if is_due()? => HashSet::new(),
                Err(error) => {
                    let id = task.run_id(run.number);
                    return Err(Error::host(format!(
                        "nothing was removed, since the records of {id} cannot be read: {}",
                        error.message
                    ))
                    .hint("restore the state directory from a backup; `checkrein audit` lists all that is damaged")
                    .hint("or apply or discard that task, and retention resumes once its evidence has expired"));
                }
            };
            runs.push(RunEvidence { blobs, bytes, task: task.clone(), run });
        }
    }
    Ok(runs)
}

/// Returns the time since the run was last used. That is zero for a run that has not ended.
fn age(run: &Run, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(last_used(run))).unwrap_or_default()
}

fn last_used(run: &Run) -> Timestamp {
    run.decided_at().or(run.ended_at()).unwrap_or(Timestamp::MAX)
}

/// Returns whether the run's evidence is still needed: by its task, an open gate, a possible undo, or a task that
/// builds on it.
fn is_needed(Engine { store, .. }: &Engine, task: &Task, run: &Run, undo: Duration) -> Result<bool> {
    let is_open = |state| !matches!(state, TaskState::Done | TaskState::Failed | TaskState::Cancelled);
    let may_be_undone = run.stage() == Some(Stage::Confirmed)
        && last_used(run).checked_add(undo).ok().is_none_or(|until| until > Timestamp::now());
    if is_open(task.state)
        || !run.is_settled()
        || may_be_undone
        || store.gates_of(run.key)?.iter().any(|gate| gate.answer.is_none())
    {
        return Ok(true);
    }
    let mut open_tasks = Vec::new();
    for state in [TaskState::Queued, TaskState::Running, TaskState::Review] {
        open_tasks.extend(store.queue_entries(state)?);
    }
    if !run.has_undecided_change() {
        return Ok(false);
    }
    for entry in open_tasks.iter().filter(|entry| !entry.scheduling.after.is_empty()) {
        if store.ancestors(&store.task(entry.key)?)?.iter().any(|ancestor| ancestor.key == task.key) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes the recordings of pruned runs, old bases, and the files that a killed `checkrein shell` left behind.
/// Anything that cannot be removed is tried again next time. A run or task that cannot be read counts as still in use.
fn sweep_files(Engine { paths, store }: &Engine, keep: Duration) {
    let is_in_use = |holder: BaseHolder| match holder {
        BaseHolder::Process(pid) => ProcessInfo::read(pid).is_some(),
        BaseHolder::Task(task) => !store.task(task).is_ok_and(|task| {
            !task.state.is_active() && candidates::base::is_needed(store, &task).is_ok_and(|is_needed| !is_needed)
        }),
        BaseHolder::Run(run) => !store.run(run).is_ok_and(|run| run.is_settled()),
    };
    let is_unneeded = |owner: BaseHolder| match owner {
        BaseHolder::Run(run) => store.run(run).is_ok_and(|run| run.is_pruned()),
        BaseHolder::Process(_) => !is_in_use(owner),
        BaseHolder::Task(_) => false,
    };
    // The entries of these directories are named after the run or the process that they belong to.
    let unneeded_in = |directory: std::path::PathBuf| {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|path| path.file_stem().and_then(|name| name.to_str()?.parse().ok()).is_some_and(is_unneeded))
    };
    for path in unneeded_in(paths.state.join("recordings")) {
        let _ = fs::remove_file(path);
    }
    for path in unneeded_in(paths.workspaces()).chain(unneeded_in(paths.state.join("kept"))) {
        let _ = remove_tree(&path);
    }
    cache::clean_up(paths, keep);
    for project in fs::read_dir(paths.bases()).into_iter().flatten().flatten() {
        let _ = base::clean_up(&project.path(), keep, is_in_use);
    }
}
