//! `Job`, the context that every phase of a runner works with: the run, its task, the store and an inbox of messages.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use jiff::Timestamp;

use super::filter::Held;
use super::session::ExecSession;
use crate::agent::protocol;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::agent::attention::WaitReason;
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::gate::{GateAnswer, GateRequest};
use crate::domain::operation::OperationRequest;
use crate::domain::queue::BlockReason;
use crate::domain::run::{Phase, Run, RunKey, Stage};
use crate::domain::task::Task;
use crate::engine::apply::automatic;
use crate::engine::control::kill;
use crate::engine::evidence::journal::Journal;
use crate::engine::ipc::keys::{self, Secrets};
use crate::engine::ipc::live::{Lane, LiveRun};
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::wake::{self, Hints, Watcher};
use crate::engine::store::Store;
use crate::engine::verify::review;
use crate::engine::{agents, evidence, lessons, rounds, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::os::process::ProcessId;
use crate::os::{progress, thread};
use crate::sandbox::InitEvent;
use crate::secrets;
use crate::workspace::base::{Base, BaseHolder};
use crate::workspace::blobs::BlobStore;
use crate::workspace::collect::{CollectMode, CollectedChange, Collector};
use crate::workspace::overlay::{self, MountStrategy};
use crate::workspace::project::Project;
use crate::workspace::remove::remove_tree;

/// How often a run that waits for config.toml to be fixed reads the file again.
const CONFIG_LOOK: Duration = Duration::from_millis(250);

/// One thread's handle on the run that its runner serves.
pub struct Job {
    pub paths: Paths,
    pub store: Store,
    pub blobs: BlobStore,
    pub journal: Journal,
    pub task: Task,
    pub project: Project,
    pub key: RunKey,
    /// The run's name, in the form `TASK.N`.
    pub id: String,
    pub live: LiveRun,
    pub lane: Lane,
    /// The identity under which this job keeps a base from being removed.
    pub holder: BaseHolder,
    pub switches: Switches,
    /// How workspaces are mounted. Once a strategy has failed, later sandboxes do not try it again.
    pub way: Cell<MountStrategy>,
    /// Sends messages to this job's own inbox. Other threads hold clones of the sender.
    pub post: Sender<Signal>,
    inbox: Receiver<Signal>,
    /// Whether the job was opened for an operation on a finished run.
    is_apply: bool,
    /// Whether the user requested that operation. Such an operation may proceed after the kill switch.
    is_asked_for: bool,
    secrets: OnceCell<Secrets>,
    last_settings: RefCell<Option<Settings>>,
    hints: Hints,
    /// The run's base, once it has been pinned or loaded.
    pub base: OnceCell<Arc<Base>>,
}

/// A message from one of the runner's other threads to its main thread, which makes all decisions that need the store.
pub enum Signal {
    /// A flag file or a gate may have changed, or a process that waits at a gate may have gone.
    Wake,
    /// An event from the sandbox whose init has this process id. `None` means that the sandbox is gone.
    Sandbox(ProcessId, Option<InitEvent>),
    /// The filter is holding a system call that needs the user's approval.
    Held(Box<Held>),
    /// A thread needs the user's approval, and waits for the answer on the channel.
    Asked(Box<GateRequest>, tokio::sync::oneshot::Sender<GateAnswer>),
    /// A client has connected to run a command in the sandbox.
    Guest(Box<ExecSession>),
    /// The client of the exec session with this id has disconnected.
    GuestLeft(u32),
    /// A request from the agent that does not wait for the user.
    Agent(protocol::AgentRequest, tokio::sync::oneshot::Sender<protocol::RunnerReply>),
}

impl Job {
    /// Opens the job of the runner's main thread.
    pub fn open(paths: Paths, key: RunKey) -> Result<Self> {
        Self::in_lane(Journal::start(&paths, key)?, paths, key, Lane::Main)
    }

    /// Opens a second job for the thread that carries out the user's operations while the agent works.
    pub fn on_the_side(&self) -> Result<Self> {
        let job = Self::in_lane(self.journal.clone(), self.paths.clone(), self.key, Lane::Side)?;
        Ok(Self {
            secrets: self.secrets.clone(),
            way: self.way.clone(),
            last_settings: self.last_settings.clone(),
            ..job
        })
    }

    fn in_lane(journal: Journal, paths: Paths, key: RunKey, runner_thread: Lane) -> Result<Self> {
        let store = Store::open(&paths)?;
        let run = store.run(key)?;
        let task = store.task(run.task)?;
        let live = LiveRun::of(&paths, key);
        let (sender, inbox) = channel();
        let watcher = Watcher::at(live.wake_socket(runner_thread))?;
        let wake_sender = sender.clone();
        let forward = move || while watcher.wait(None) && wake_sender.send(Signal::Wake).is_ok() {};
        thread::spawn("wake-ups", forward).cannot("listen for answers")?;
        let is_user_requested = run.phase() == Phase::Operating
            && !matches!(run.pending_request(), None | Some(OperationRequest::AutomaticApply));
        let mut kill_flags = vec![live.kill()];
        if !is_user_requested {
            kill_flags.push(Switches::of(&paths).stopped);
        }
        Ok(Self {
            blobs: BlobStore::new(paths.blobs()),
            journal,
            lane: runner_thread,
            holder: if runner_thread == Lane::Main { BaseHolder::Run(key) } else { BaseHolder::this_process() },
            project: Project::for_task(&paths, &task)?.with_cancel(CancelToken::when_raised(kill_flags)),
            id: task.run_id(run.number),
            switches: Switches::allocate(&paths)?,
            way: Cell::default(),
            secrets: OnceCell::new(),
            last_settings: RefCell::default(),
            hints: Hints::start(&paths).cannot("report the run's progress")?,
            base: OnceCell::new(),
            is_apply: run.phase() == Phase::Operating,
            is_asked_for: is_user_requested,
            paths,
            store,
            task,
            key,
            live,
            post: sender,
            inbox,
        })
    }

    /// Reads the run from the store, after writing any queued events.
    pub fn run(&self) -> Result<Run> {
        self.retry_while_disk_is_full(|| self.journal.flush())?;
        self.store.run(self.key)
    }

    /// Writes any queued events, runs `write` in one transaction, and announces the change to every watcher.
    ///
    /// This and the functions below wait while the disk is full, and call a fresh clone of their closure for each try.
    pub fn write<T>(&self, write: impl FnOnce(&Store) -> Result<T> + Clone) -> Result<T> {
        let result = self.retry_while_disk_is_full(|| {
            self.journal.flush()?;
            self.store.transaction(|| write.clone()(&self.store))
        })?;
        wake::announce(&self.paths);
        Ok(result)
    }

    /// Changes the run durably, and announces the change.
    pub fn update(&self, update: impl FnOnce(&mut Run) + Clone) -> Result<()> {
        self.commit([], update)
    }

    /// Changes the run and records the events that explain the change, in one transaction.
    pub fn commit(
        &self,
        events: impl IntoIterator<Item = Event> + Clone,
        update: impl FnOnce(&mut Run) + Clone,
    ) -> Result<()> {
        self.write(|_| self.change_run(events, update))
    }

    /// Records how far the run has got. The write is not synced to the disk, and does not wake the scheduler.
    pub fn mark(
        &self,
        events: impl IntoIterator<Item = Event> + Clone,
        update: impl FnOnce(&mut Run) + Clone,
    ) -> Result<()> {
        self.write_quietly(|store| store.transaction_nosync(|| self.change_run(events, update)))
    }

    /// Makes a write that does not affect the queue, without waking the scheduler. `write` opens its own transaction.
    pub fn write_quietly(&self, write: impl FnOnce(&Store) -> Result<()> + Clone) -> Result<()> {
        self.retry_while_disk_is_full(|| {
            self.journal.flush()?;
            write.clone()(&self.store)
        })?;
        self.hints.send();
        Ok(())
    }

    fn change_run(&self, events: impl IntoIterator<Item = Event>, update: impl FnOnce(&mut Run)) -> Result<()> {
        for event in events {
            evidence::record(&self.store, self.key, event)?;
        }
        runs::update(&self.store, self.key, update).map(drop)
    }

    /// Closes every gate of the run that is still unanswered.
    pub fn withdraw_gates(&self) -> Result<()> {
        let is_any_open = self.store.gates_of(self.key)?.iter().any(|gate| gate.answer.is_none());
        if is_any_open { self.write(|store| store.withdraw_gates(self.key)) } else { Ok(()) }
    }

    /// Returns the current settings, or the last ones that this runner read if config.toml has been broken since. The
    /// defaults are never used instead, because they lack the user's prices and addresses. If the runner has never read
    /// valid settings, a run waits until the file is fixed, and an operation is refused.
    pub fn settings(&self) -> Result<Settings> {
        let mut is_waiting = false;
        loop {
            let error = match Settings::load(&self.paths) {
                Ok(settings) => {
                    if is_waiting {
                        self.update(|run| run.set_wait(None))?;
                    }
                    self.last_settings.replace(Some(settings.clone()));
                    return Ok(settings);
                }
                Err(error) => error,
            };
            if let Some(settings) = self.last_settings.borrow().clone() {
                self.note(format!(
                    "config.toml cannot be read, so the run keeps its earlier settings: {}",
                    error.one_line()
                ));
                return Ok(settings);
            }
            if self.is_apply || self.killed().is_some() {
                return Err(error);
            }
            if !is_waiting {
                is_waiting = true;
                let wait =
                    WaitReason { what: BlockReason::Config(error.one_line()).to_string(), needs_developer: true };
                self.update(|run| run.set_wait(Some(wait)))?;
            }
            std::thread::sleep(CONFIG_LOOK);
        }
    }

    /// Returns the values of the task's secret variables. A scheduler that was restarted after it admitted the run has
    /// lost them, so this waits until a command supplies them again.
    pub fn secrets(&self) -> Result<&Secrets> {
        let names = if self.is_apply { &self.task.scheduling.passed } else { &self.task.scheduling.variables };
        loop {
            if let Some(secrets) = self.secrets.get() {
                return Ok(secrets);
            }
            let fetched = if names.is_empty() { Some(Secrets::new()) } else { keys::fetch(&self.paths, self.task.key) };
            let wait = fetched.is_none().then(|| WaitReason {
                what: BlockReason::Variable(names.join(" and ")).to_string(),
                needs_developer: true,
            });
            if !names.is_empty() && self.run()?.wait() != wait.as_ref() {
                self.update(|run| run.set_wait(wait))?;
            }
            match (fetched, self.killed()) {
                (Some(secrets), _) => {
                    for secret in secrets.values() {
                        secrets::learn(&secret.0);
                    }
                    // The cell is empty, as the top of the loop has just checked.
                    let _ = self.secrets.set(secrets);
                }
                (None, Some(reason)) => return Err(Error::refused(reason)),
                (None, None) => drop(self.next_signal(None)),
            }
        }
    }

    /// Returns the secrets that the role's `env` passes into the sandbox.
    pub fn passed_secrets(&self) -> Result<BTreeMap<String, String>> {
        let mut passed = BTreeMap::new();
        for name in &self.task.scheduling.passed {
            if let Some(secret) = self.secrets()?.get(name) {
                passed.insert(name.clone(), secret.0.clone());
            }
        }
        Ok(passed)
    }

    /// Collects what the agent has changed, apart from the steps in `applied`.
    pub fn collect(&self, base: &Base, applied: &Change, mode: CollectMode) -> Result<CollectedChange> {
        let Self { project, blobs, task, paths, key, .. } = self;
        let commit = self.store.run(*key)?.start.commit;
        Collector { project, base, deliver: &task.spec.deliver, blobs, mode, applied, commit: commit.as_deref() }
            .collect(&overlay::upper(&paths.agent_workspace(*key)))
    }

    /// Records what the run is doing now, for the front ends to show.
    pub fn doing(&self, activity: impl Into<String>) -> Result<()> {
        let activity = activity.into();
        tracing::debug!("{activity}");
        self.mark([], |run| run.set_activity(Some(activity)))
    }

    /// Adds a remark to the run's events.
    pub fn note(&self, text: String) {
        self.journal.record(Event::Note { text });
    }

    /// Waits for the next message. Returns `None` if `timeout` passes first.
    pub fn next_signal(&self, timeout: Option<Duration>) -> Option<Signal> {
        progress::while_waiting(|| match timeout {
            Some(timeout) => self.inbox.recv_timeout(timeout).ok(),
            None => self.inbox.recv().ok(),
        })
    }

    /// Returns why the run was killed, if it was. An operation that the user requests after the kill switch may
    /// proceed.
    pub fn killed(&self) -> Option<&'static str> {
        if self.switches.stopped.is_raised() && !self.is_asked_for {
            Some("the kill switch was thrown")
        } else {
            self.live.kill().is_raised().then_some("the developer killed it")
        }
    }

    pub fn is_paused(&self) -> bool {
        self.live.pause().is_raised() || self.switches.frozen.is_raised()
    }

    /// Kills any sandbox of an earlier runner. A sandbox ends with its runner, but the next runner may start before it
    /// has.
    pub fn end_leftover_sandbox(&self) {
        kill::end_sandboxes(std::slice::from_ref(&self.live));
    }

    /// Moves the files that the agent wrote out of the workspace, if some of them could not be stored as its change.
    pub fn keep_unstored_files(&self) -> Result<()> {
        let written = overlay::upper(&self.paths.agent_workspace(self.key));
        if !written.exists() || !self.store.run(self.key)?.has_kept_files() {
            return Ok(());
        }
        let kept = self.paths.kept_files(self.key);
        self.retry_while_disk_is_full(|| {
            std::fs::create_dir_all(kept.parent().unwrap_or(&kept))
                .and_then(|()| std::fs::rename(&written, &kept))
                .cannot(format_args!("move {} to {}", written.display(), kept.display()))
        })
    }

    /// Removes the run's workspace and releases its base, then applies `update` and marks the run as finished.
    pub fn finish(
        &self,
        events: impl IntoIterator<Item = Event> + Clone,
        update: impl FnOnce(&mut Run) + Clone,
    ) -> Result<()> {
        self.keep_unstored_files()?;
        self.discard_workspace();
        self.withdraw_gates()?;
        // The next attempt needs the keys, and the scheduler may have been restarted since it supplied them. If this
        // offer or the one below fails, the task waits and names the missing variable.
        let secrets = self.secrets.get().filter(|secrets| !secrets.is_empty());
        if let Some(secrets) = secrets {
            let _ = keys::offer(&self.paths, vec![(self.task.key, secrets.clone())]);
        }
        let conclude = |store: &Store| {
            for event in events {
                evidence::record(store, self.key, event)?;
            }
            let run = runs::update(store, self.key, |run| {
                update(run);
                run.finish(Timestamp::now());
            })?;
            let reviewers =
                if self.is_apply { Vec::new() } else { review::queue(store, &self.blobs, &self.task, &run)? };
            if !self.is_apply || run.stage() == Some(Stage::Undone) {
                lessons::learn(store, &self.task, &run)?;
            }
            automatic::apply_what_is_due(store, &self.task)?;
            Ok(reviewers)
        };
        // Until the reviewers have the task's key, no command may offer them its own.
        let has_reviewers = !self.task.spec.reviewers.is_empty();
        let _offer_lock = has_reviewers.then(|| agents::keys::turn(&self.paths));
        let reviewers = self.write(conclude)?;
        rounds::release_base_if_done(self)?;
        if let Some(secrets) = secrets
            && !reviewers.is_empty()
        {
            let reviewer_keys = reviewers.into_iter().map(|task| (task, secrets.clone())).collect();
            let _ = keys::offer(&self.paths, reviewer_keys);
        }
        Ok(())
    }

    /// Moves the workspace to the trash and releases the base. Deleting files is slow, so the runner empties the
    /// trash only after it has recorded the result.
    fn discard_workspace(&self) {
        let workspace = self.paths.workspace(self.key);
        let trash = self.paths.trash();
        let moved = std::fs::create_dir_all(&trash)
            .and_then(|()| std::fs::rename(&workspace, trash.join(self.key.to_string())));
        let removed = moved.or_else(|_| remove_tree(&workspace));
        if let Err(error) = removed.and_then(|()| Base::release(&self.project, BaseHolder::Run(self.key))) {
            self.note(format!("{} could not be removed: {error}", workspace.display()));
        }
    }
}
