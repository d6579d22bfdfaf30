//! Starts runners, adopts those of an earlier scheduler, and notices when one exits.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::time::Duration;

use jiff::Timestamp;

use crate::config::paths::Paths;
use crate::domain::agent::attention::WaitReason;
use crate::domain::event::Event;
use crate::domain::operation::OperationRequest;
use crate::domain::queue::BlockReason;
use crate::domain::run::{Ending, Phase, Run, RunKey};
use crate::engine::apply::{automatic, request};
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::{spawn, wake};
use crate::engine::{Engine, evidence, runs};
use crate::error::{ErrorContext, Result, is_disk_full};
use crate::os::cancel::CancelToken;
use crate::os::lock::FileLock;
use crate::os::process::ProcessId;
use crate::os::thread;
use crate::policy::queue::claims;
use crate::workspace::base::BaseHolder;
use crate::workspace::overlay;
use crate::workspace::remove::remove_tree;

/// The most runners to start for one run or one operation. It is abandoned if they all die.
const MAX_RUNNER_STARTS: u32 = 4;

/// How long to wait before trying again to give up on an apply, after the store has failed.
const RETRY_DELAY: Duration = Duration::from_secs(5);

const MERGE_QUEUE_WAIT: &str = "the merge queue";

/// The age at which a temporary workspace counts as abandoned. Those are made to test a sandbox or to show a live run's
/// diff, and neither takes this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The runners that the scheduler is watching.
pub struct Runners<'a> {
    engine: &'a Engine,
    watched: HashSet<RunKey>,
    /// Receives the key of each run whose runner has exited.
    exit_sender: Sender<RunKey>,
    /// The scheduler's own wake-up socket.
    wake_socket: PathBuf,
}

impl<'a> Runners<'a> {
    pub fn new(engine: &'a Engine, exit_sender: Sender<RunKey>, wake_socket: PathBuf) -> Self {
        Self { engine, watched: HashSet::new(), exit_sender, wake_socket }
    }

    pub fn is_empty(&self) -> bool {
        self.watched.is_empty()
    }

    /// Cleans up after the runners that exited while there was no scheduler, and after commands that were interrupted.
    pub fn sweep(&mut self) -> Result<()> {
        let paths = &self.engine.paths;
        // A leftover that cannot be read or removed only takes up room until the next sweep.
        for directory in std::fs::read_dir(paths.workspaces()).into_iter().flatten().flatten() {
            let age =
                directory.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
            let has_holder = directory.file_name().to_string_lossy().parse::<BaseHolder>().is_ok();
            if !has_holder && age.is_some_and(|age| age > ABANDONED_AFTER) {
                let _ = remove_tree(&directory.path());
            }
        }
        for live in LiveDirectory::all(paths) {
            let has_no_runner = matches!(FileLock::try_acquire(&live.lock_path()), Ok(Some(_)));
            if has_no_runner {
                self.handle_exit(live.key)?;
            }
        }
        Ok(())
    }

    /// Stops watching a run whose runner has exited, and removes its live directory if the run is finished.
    pub fn handle_exit(&mut self, key: RunKey) -> Result<()> {
        self.watched.remove(&key);
        // Anything that these calls fail to remove only takes up space, and the next scheduler sweeps again.
        if !self.engine.store.is_unfinished(key)? {
            let _ = remove_tree(&self.engine.paths.trash().join(key.to_string()));
            let _ = LiveDirectory::of(&self.engine.paths, key).remove();
        }
        Ok(())
    }

    /// Starts or adopts a runner for each unfinished run that is not being watched.
    pub fn start_missing(&mut self, lease: Duration) -> Result<()> {
        if self.engine.store.unfinished_run_keys()?.iter().all(|key| self.watched.contains(key)) {
            return Ok(());
        }
        let mut unfinished = self.engine.store.unfinished_runs()?;
        // The first change in a merge queue gets the runner that lands them all.
        unfinished.sort_by_key(|run| run.pending_operation().map(|operation| operation.id));
        for run in &unfinished {
            if !self.watched.contains(&run.key) && !self.must_wait(run, &unfinished)? {
                match self.start_or_adopt(run, lease)? {
                    Ok(()) => _ = self.watched.insert(run.key),
                    // The run is not to blame for this, and gets its runner once there is room.
                    Err(cause) if is_disk_full(&cause) => return Err(cause).cannot("start a runner"),
                    Err(cause) => self.give_up(run, format!("checkrein cannot keep a runner going for it: {cause}"))?,
                }
            }
        }
        Ok(())
    }

    /// Returns whether an operation must wait for a claim or for the runner of its merge queue, and records that wait.
    /// An apply may run the checks again, and those may use a resource that the task claims by name, such as `db:staging`.
    fn must_wait(&self, run: &Run, unfinished: &[Run]) -> Result<bool> {
        let Engine { paths, store } = self.engine;
        if run.phase() != Phase::Operating
            || run.runner_starts() > 0
            || run.is_forced()
            || matches!(run.pending_operation_request(), None | Some(OperationRequest::Undo))
        {
            return Ok(false);
        }
        let entry = store.queue_entry(run.task)?;
        let has_started =
            |other: &&Run| other.is_live() || other.runner_starts() > 0 || self.watched.contains(&other.key);
        let mut wait = None;
        for other in unfinished.iter().filter(has_started) {
            let is_leader =
                !other.is_live() && other.last_operation().is_some_and(|it| it.request.is_for_merge_queue());
            let other = store.queue_entry(other.task)?;
            if is_leader && run.is_in_merge_queue() && other.scheduling.project == entry.scheduling.project {
                wait = Some(WaitReason { description: MERGE_QUEUE_WAIT.into(), needs_user: false });
            }
            if wait.is_none()
                && let Some(claim) = claims::conflict(&entry.scheduling, &other.scheduling, true)
            {
                let reason = BlockReason::Claim { claim: claim.into(), holder: other.id };
                wait = Some(WaitReason { description: reason.to_string(), needs_user: false });
            }
        }
        // The kill switch finds a run by its live directory. A killed operation gets its runner at once, so that the
        // runner can record the kill.
        let live = LiveDirectory::of(paths, run.key);
        if wait.is_some() && (live.create().is_err() || live.kill_flag().is_raised()) {
            wait = None;
        }
        // The runner of the merge queue may be waiting for this task's secrets.
        let waits_for_user = wait.is_some() && run.recorded_wait().is_some_and(|wait| wait.needs_user);
        if run.recorded_wait() != wait.as_ref() && !waits_for_user {
            let set_wait = |run: &mut Run| run.set_wait(wait.clone().filter(|_| run.pending_operation().is_some()));
            store.transaction_nosync(|| runs::update(store, run.key, set_wait))?;
            wake::announce_change(paths);
        }
        Ok(wait.is_some())
    }

    /// Starts a runner unless the run has one, and starts a thread that waits for it to exit. The inner error says why
    /// the run cannot have a runner.
    fn start_or_adopt(&self, run: &Run, lease: Duration) -> Result<io::Result<()>> {
        let Engine { paths, store } = self.engine;
        let live = LiveDirectory::of(paths, run.key);
        let child = match live.create().and_then(|()| FileLock::try_acquire(&live.lock_path())) {
            Ok(None) => Ok(None),
            Ok(Some(_)) if run.runner_starts() >= MAX_RUNNER_STARTS => {
                Err(io::Error::other(format!("see {}", paths.log().display())))
            }
            Ok(Some(lock)) => {
                store.transaction_nosync(|| runs::update(store, run.key, Run::count_runner_start))?;
                tracing::debug!(run = %run.key, earlier_starts = run.runner_starts(), "starting a runner");
                let started = spawn::start_runner(paths, run.key, lock);
                // The runner could hang before it first renews its lease, so the scheduler grants the first one.
                if let Ok(child) = &started
                    && let Some(runner) = ProcessId::from_pid(child.id())
                {
                    live.lease().grant(runner, lease);
                }
                started.map(Some)
            }
            Err(error) => Err(error),
        };
        let exit_sender = self.exit_sender.clone();
        let wake_socket = self.wake_socket.clone();
        Ok(child.and_then(|child| {
            let watch = move || {
                match child {
                    Some(mut child) => drop(child.wait()),
                    None => drop(FileLock::acquire(&live.lock_path())),
                }
                let _ = exit_sender.send(live.key);
                wake::send(&wake_socket)
            };
            thread::spawn("runner-exit", watch).map(drop)
        }))
    }

    /// Finishes a run that cannot have a runner, and records `reason` on it.
    fn give_up(&mut self, run: &Run, reason: String) -> Result<()> {
        tracing::info!(run = %run.key, "giving up: {reason}");
        if run.phase() != Phase::Operating {
            return record_abandoned(self.engine, run, reason);
        }
        // Rolling its write back needs the project's apply lock, which the scheduler must never wait for.
        let paths = self.engine.paths.clone();
        let abandoned = run.clone();
        let exit_sender = self.exit_sender.clone();
        let wake_socket = self.wake_socket.clone();
        let roll_back = move || {
            if let Err(error) = abandon_apply(paths, &abandoned, reason) {
                tracing::error!("cannot give up on an operation: {}", error.chain());
                std::thread::sleep(RETRY_DELAY);
            }
            // These calls fail only if the scheduler has exited, and the next one starts from the store.
            let _ = exit_sender.send(abandoned.key);
            let _ = wake::send(&wake_socket);
        };
        thread::spawn("roll-back", roll_back).cannot("roll an apply back")?;
        self.watched.insert(run.key);
        Ok(())
    }
}

/// Rolls back whatever the run's apply had written, and then records that the operation was abandoned.
fn abandon_apply(paths: Paths, run: &Run, mut reason: String) -> Result<()> {
    let engine = Engine::open(paths)?;
    let project = engine.store.task(run.task)?.project;
    let blobs = engine.blobs();
    if let Err(error) = request::lock_project(&engine.paths, &engine.store, &blobs, &project, &CancelToken::default()) {
        reason += &format!("; the project's next apply will roll back what it wrote, since {}", error.one_line());
    }
    record_abandoned(&engine, run, reason)
}

/// Finishes the run as lost, or refuses its pending operation.
fn record_abandoned(Engine { paths, store }: &Engine, run: &Run, reason: String) -> Result<()> {
    let mut notes: Vec<_> = run
        .observed
        .pending_cleanups
        .iter()
        .map(|sandbox| format!("the role's cleanup has not run for the sandbox {sandbox}"))
        .collect();
    notes.push(reason.clone());
    // The workspace stays, since its change was never stored.
    let written = overlay::upper(&paths.agent_workspace(run.key));
    if run.phase() == Phase::Working && written.exists() {
        notes.push(format!("its change was not stored, and the files that it wrote are kept in {}", written.display()));
    }
    store.transaction(|| {
        store.withdraw_gates(run.key)?;
        for text in notes {
            evidence::record(store, run.key, Event::Note { text })?;
        }
        runs::update(store, run.key, |run| {
            match run.phase() {
                Phase::Operating => run.refuse_operation(reason, Timestamp::now()),
                Phase::Finished => {}
                _ if run.verdict().is_some() => {}
                _ => run.abort(Ending::Lost, reason),
            }
            run.finish(Timestamp::now());
        })?;
        // The other candidates of its group may have been waiting for this one.
        let task = store.task(run.task)?;
        if task.spec.group.is_some() { automatic::start_due_applies(paths, store, &task) } else { Ok(()) }
    })?;
    wake::announce_change(paths);
    Ok(())
}
