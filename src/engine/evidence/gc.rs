//! Retention: removing the evidence of old runs, and whatever nothing needs any more.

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
use crate::engine::ipc::wake;
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::ProcessInfo;
use crate::workspace::base;
use crate::workspace::base::BaseHolder;
use crate::workspace::remove::remove_tree;

/// How often it runs unasked, unless evidence is kept for less than that.
const EVERY: Duration = Duration::from_secs(3600);

#[derive(Default, Serialize)]
pub struct Collected {
    /// The runs whose evidence goes.
    pub removed: Vec<String>,
    pub bytes_freed: u64,
    pub bytes_kept: u64,
}

struct Kept {
    task: Task,
    run: Run,
    blobs: HashSet<Digest>,
    /// Beside its blobs.
    bytes: u64,
}

pub fn if_due(engine: &Engine, rules: Retention) -> Result<()> {
    let stamp = engine.paths.state.join("collected");
    // A stamp that cannot be read is written anew, and nothing is removed this time.
    let age = stamp.metadata().and_then(|about| about.modified()).ok().and_then(|time| time.elapsed().ok());
    if age.is_none_or(|age| age >= rules.keep.clamp(Duration::from_secs(1), EVERY)) {
        // Without the stamp, retention only runs sooner or later than usual.
        let _ = fs::write(stamp, "\n");
        // A new store has nothing old, and its first task should not wait.
        age.map(|_| gc(engine, rules, false)).transpose()?;
    }
    Ok(())
}

pub fn gc(engine: &Engine, rules: Retention, is_dry: bool) -> Result<Collected> {
    let (Engine { paths, store }, blobs, now) = (engine, engine.blobs(), Timestamp::now());
    store.check_integrity(paths).map_err(|error| error.hint("nothing was removed"))?;
    let (mut all, oldest_job) = store
        .snapshot(|| Ok((survey(engine, rules)?, store.unfinished_runs()?.iter().map(|run| run.started_at).min())))?;
    all.sort_by_key(|kept| last_used(&kept.run));
    let mut users: HashMap<Digest, usize> = HashMap::new();
    all.iter().flat_map(|kept| &kept.blobs).for_each(|digest| *users.entry(*digest).or_default() += 1);
    let bytes_kept =
        all.iter().map(|kept| kept.bytes).chain(users.keys().map(|digest| blobs.stored_size(*digest))).sum();
    let mut done = Collected { bytes_kept, ..Collected::default() };
    for Kept { task, run, blobs: own, bytes } in &all {
        let remove = || {
            let is_free = !is_needed(engine, &store.task(task.key)?, &store.run(run.key)?, rules.undo)?;
            if is_free && !is_dry { store.prune(run.key).map(|()| true) } else { Ok(is_free) }
        };
        if (age(run, now) < rules.keep && done.bytes_kept <= rules.size) || !store.transaction(remove)? {
            continue;
        }
        own.iter().for_each(|digest| _ = users.entry(*digest).and_modify(|count| *count -= 1));
        let freed = bytes
            + own
                .iter()
                .filter(|digest| users.get(digest) == Some(&0))
                .map(|digest| blobs.stored_size(*digest))
                .sum::<u64>();
        (done.bytes_freed, done.bytes_kept) = (done.bytes_freed + freed, done.bytes_kept.saturating_sub(freed));
        done.removed.push(task.run_id(run.number));
    }
    if !is_dry {
        let needed = users.into_iter().filter(|(_, count)| *count > 0).map(|(digest, _)| digest).collect();
        // File times lag the clock by a tick.
        let moment = SystemTime::UNIX_EPOCH
            + oldest_job.unwrap_or(now).min(now).as_duration().unsigned_abs().saturating_sub(Duration::from_millis(20));
        let swept_bytes = blobs.sweep(&needed, moment).cannot("remove stored contents")?;
        tracing::info!(pruned_runs = done.removed.len(), swept_bytes, "retention has run");
        sweep_files(engine, rules.keep);
        wake::announce(paths);
    }
    Ok(done)
}

fn survey(engine: &Engine, rules: Retention) -> Result<Vec<Kept>> {
    let (store, mut all) = (&engine.store, Vec::new());
    for task in store.tasks()? {
        for run in store.runs(task.key)?.into_iter().filter(|run| !run.is_pruned()) {
            let bytes = store.bytes_of_events(run.key)?
                + engine.paths.recording(run.key).metadata().map_or(0, |about| about.len());
            let is_due = || {
                Result::Ok(age(&run, Timestamp::now()) >= rules.keep && !is_needed(engine, &task, &run, rules.undo)?)
            };
            let blobs = match store.blobs_of(&run) {
                Ok(blobs) => blobs,
                // Its evidence is about to go anyway, and then nothing depends on what it names.
                Err(_) if is_due()? => HashSet::new(),
                Err(error) => {
                    let id = task.run_id(run.number);
                    return Err(Error::host(format!(
                        "nothing was removed, since the records of {id} cannot be read: {}",
                        error.message
                    ))
                    .hint("restore the state directory from a backup; `checkrein audit` lists all that is damaged")
                    .hint("or settle that task, and retention goes on once its evidence is due to go"));
                }
            };
            all.push(Kept { blobs, bytes, task: task.clone(), run });
        }
    }
    Ok(all)
}

/// Zero for a run that has not ended.
fn age(run: &Run, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(last_used(run))).unwrap_or_default()
}

fn last_used(run: &Run) -> Timestamp {
    run.decided_at().or(run.ended_at()).unwrap_or(Timestamp::MAX)
}

/// By its task, the developer, an undo, or a task that builds on it.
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
    let mut open = [TaskState::Queued, TaskState::Running, TaskState::Review]
        .into_iter()
        .map(|state| store.entries(state))
        .collect::<Result<Vec<_>>>()?
        .concat();
    open.retain(|entry| run.has_open_change() && !entry.scheduling.after.is_empty());
    let builds_on_it =
        |key| Result::Ok(store.ancestors(&store.task(key)?)?.iter().any(|before| before.key == task.key));
    open.iter().try_fold(false, |any, entry| Ok(any || builds_on_it(entry.key)?))
}

/// Recordings of pruned runs, old bases, and what a killed shell has left. Whatever stays is tried again next time.
/// A run or task that cannot be read counts as still in use.
fn sweep_files(Engine { paths, store }: &Engine, keep: Duration) {
    let is_live = |holder: BaseHolder| match holder {
        BaseHolder::Process(pid) => ProcessInfo::read(pid).is_some(),
        BaseHolder::Task(task) => !store.task(task).is_ok_and(|task| !task.state.is_active()),
        BaseHolder::Run(run) => !store.run(run).is_ok_and(|run| run.is_settled()),
    };
    let is_unneeded = |owner: BaseHolder| match owner {
        BaseHolder::Run(run) => store.run(run).is_ok_and(|run| run.is_pruned()),
        BaseHolder::Process(_) => !is_live(owner),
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
    fs::read_dir(paths.bases())
        .into_iter()
        .flatten()
        .flatten()
        .for_each(|project| _ = base::clean_up(&project.path(), keep, is_live));
}
