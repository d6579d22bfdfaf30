//! `Job`, the context that every phase of a runner works with: the run, its task, the store and an inbox of messages.

mod comparison;
mod finish;
mod history;
mod settings;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

pub use self::comparison::ComparisonControl;
use super::filter::BlockedCall;
use super::session::{ExecSession, SandboxId};
use crate::agent::protocol;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::gate::{GateAnswer, GateRequest};
use crate::domain::run::{Phase, Run, RunKey};
use crate::domain::task::{Submitter, Task, TaskSpec};
use crate::domain::toolchain::Toolchain;
use crate::engine::apply::changes;
use crate::engine::control::kill;
use crate::engine::evidence::event_writer::EventWriter;
use crate::engine::ipc::commands::{CommandResponder, RunCommand};
use crate::engine::ipc::keys::Secrets;
use crate::engine::ipc::live::{LiveDirectory, RunnerThread};
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::wake::{self, ProgressNotifier, WakeListener};
use crate::engine::store::Store;
use crate::engine::verify::comparisons::Comparisons;
use crate::engine::workers::RunWorker;
use crate::engine::{evidence, runs};
use crate::error::{ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::os::{progress, thread};
use crate::sandbox::InitEvent;
use crate::workspace::base::{Base, BaseHolder};
use crate::workspace::blobs::BlobStore;
use crate::workspace::collect::{CollectMode, CollectedChange, Collector, Reference};
use crate::workspace::overlay::{self, MountStrategy};
use crate::workspace::project::Project;

/// How often a comparison, which gets no wake-ups, looks whether its run has been paused or killed.
const COMPARISON_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// One thread's handle on the run that its runner serves.
pub struct Job {
    pub paths: Paths,
    pub store: Store,
    pub blobs: BlobStore,
    pub event_writer: EventWriter,
    pub task: Task,
    pub project: Project,
    pub key: RunKey,
    /// The run's name, in the form `TASK.N`.
    pub id: String,
    pub live_directory: LiveDirectory,
    pub runner_thread: RunnerThread,
    /// The identity under which this job keeps a base from being removed.
    pub holder: BaseHolder,
    pub switches: Switches,
    /// How workspaces are mounted. Once a strategy has failed, later sandboxes do not try it again.
    pub mount_strategy: Cell<MountStrategy>,
    /// Sends messages to this job's own inbox. Other threads hold clones of the sender.
    pub sender: Sender<JobMessage>,
    inbox: Receiver<JobMessage>,
    /// Whether the job was opened for an operation on a finished run.
    is_operation: bool,
    /// Whether the user requested that operation. Such an operation may proceed after the kill switch.
    is_user_requested: bool,
    secrets: OnceCell<Secrets>,
    toolchains: OnceCell<Vec<Toolchain>>,
    last_settings: RefCell<Option<Settings>>,
    progress_notifier: ProgressNotifier,
    /// The run's base, once it has been created or loaded.
    pub base: OnceCell<Arc<Base>>,
    /// The run's connection to its worker, if it has one. All of the runner's threads share it.
    pub worker: Arc<RunWorker>,
    /// The comparisons that this job has started.
    pub comparisons: RefCell<Comparisons>,
    /// This is set if the job is itself that of a comparison.
    comparison: Option<Arc<ComparisonControl>>,
}

/// A message from one of the runner's other threads to its main thread, which makes all decisions that need the store.
pub enum JobMessage {
    /// A flag file or a gate may have changed, or a process that waits at a gate may have gone.
    Wake,
    /// An event from a sandbox's init. `None` means that the sandbox is gone.
    Sandbox(SandboxId, Option<InitEvent>),
    /// The filter is holding a system call that needs the user's approval.
    SyscallHeld(Box<BlockedCall>),
    /// A thread needs the user's approval, and waits for the answer on the channel.
    ApprovalRequested(Box<GateRequest>, tokio::sync::oneshot::Sender<GateAnswer>),
    /// A client has connected to run a command in the sandbox.
    ExecOpened(Box<ExecSession>),
    /// The client of the exec session with this id has disconnected.
    ExecClosed(u32),
    /// A request from the agent that does not wait for the user.
    Agent(protocol::AgentRequest, tokio::sync::oneshot::Sender<protocol::RunnerReply>),
    /// A command from the user to the live run.
    Command(RunCommand, CommandResponder),
}

impl Job {
    /// Opens the job of the runner's main thread.
    pub fn open(paths: Paths, key: RunKey) -> Result<Self> {
        Self::open_for_thread(EventWriter::start(&paths, key)?, paths, key, RunnerThread::Main)
    }

    /// Replaces the stored task's submitter, for a job that runs in the user's own process.
    pub fn with_submitter(mut self, submitter: Submitter) -> Result<Self> {
        self.task.submitter = submitter;
        self.project = Project::for_task(&self.paths, &self.task)?;
        Ok(self)
    }

    /// Opens a second job for the thread that carries out the user's operations while the agent works.
    pub fn for_live_apply(&self) -> Result<Self> {
        self.for_thread(self.event_writer.clone(), RunnerThread::LiveApply)
    }

    fn for_thread(&self, event_writer: EventWriter, thread: RunnerThread) -> Result<Self> {
        let job = Self::open_for_thread(event_writer, self.paths.clone(), self.key, thread)?;
        Ok(Self {
            worker: self.worker.clone(),
            secrets: self.secrets.clone(),
            toolchains: self.toolchains.clone(),
            mount_strategy: self.mount_strategy.clone(),
            last_settings: self.last_settings.clone(),
            ..job
        })
    }

    fn open_for_thread(
        event_writer: EventWriter,
        paths: Paths,
        key: RunKey,
        runner_thread: RunnerThread,
    ) -> Result<Self> {
        let store = Store::open(&paths)?;
        let run = store.run(key)?;
        let task = store.task(run.task)?;
        let live = LiveDirectory::of(&paths, key);
        let (sender, inbox) = channel();
        if runner_thread.listens() {
            let watcher = WakeListener::at(live.wake_socket(runner_thread))?;
            let wake_sender = sender.clone();
            let forward = move || while watcher.wait(None) && wake_sender.send(JobMessage::Wake).is_ok() {};
            thread::spawn("wake-ups", forward).cannot("listen for answers")?;
        }
        let is_user_requested = run.phase() == Phase::Operating
            && run.pending_operation_request().is_some_and(|request| !request.is_automatic());
        let mut kill_flags = vec![live.kill_flag()];
        if !is_user_requested {
            kill_flags.push(Switches::of(&paths).stopped);
        }
        Ok(Self {
            blobs: BlobStore::new(paths.blobs()),
            event_writer,
            runner_thread,
            holder: if runner_thread == RunnerThread::Main { BaseHolder::Run(key) } else { BaseHolder::this_process() },
            project: Project::for_task(&paths, &task)?.with_cancel(CancelToken::when_raised(kill_flags)),
            id: task.run_id(run.number),
            switches: Switches::allocate(&paths)?,
            mount_strategy: Cell::default(),
            secrets: OnceCell::new(),
            toolchains: OnceCell::new(),
            last_settings: RefCell::default(),
            progress_notifier: ProgressNotifier::start(&paths).cannot("report the run's progress")?,
            base: OnceCell::new(),
            worker: Arc::default(),
            comparisons: RefCell::default(),
            comparison: None,
            is_operation: run.phase() == Phase::Operating,
            is_user_requested,
            paths,
            store,
            task,
            key,
            live_directory: live,
            sender,
            inbox,
        })
    }

    /// Reads the run from the store, after writing any queued events.
    pub fn run(&self) -> Result<Run> {
        self.retry_while_disk_is_full(|| self.event_writer.flush())?;
        self.store.run(self.key)
    }

    /// Reads the task's spec from the store. Its setup, services and checks may differ from those in `self.task`,
    /// because the user can replace them while the agent works.
    pub fn current_spec(&self) -> Result<TaskSpec> {
        Ok(self.store.task(self.task.key)?.spec)
    }

    /// Returns the directory for the files of the sandbox in which this job runs checks.
    pub fn checks_directory(&self) -> PathBuf {
        let directory = self.paths.checks_workspace(self.key);
        if self.is_comparison() { directory.with_file_name(self.runner_thread.file_name("checks")) } else { directory }
    }

    /// Writes any queued events, runs `write` in one transaction, and wakes every process that waits for the store to
    /// change.
    ///
    /// This and the functions below wait while the disk is full, and call a fresh clone of their closure for each try.
    pub fn write<T>(&self, write: impl FnOnce(&Store) -> Result<T> + Clone) -> Result<T> {
        let result = self.retry_while_disk_is_full(|| {
            self.event_writer.flush()?;
            self.store.transaction(|| write.clone()(&self.store))
        })?;
        wake::announce_change(&self.paths);
        Ok(result)
    }

    /// Changes the run durably, and announces the change.
    pub fn update(&self, update: impl FnOnce(&mut Run) + Clone) -> Result<()> {
        self.update_with_events([], update)
    }

    /// Changes the run and records the events that explain the change, in one transaction.
    pub fn update_with_events(
        &self,
        events: impl IntoIterator<Item = Event> + Clone,
        update: impl FnOnce(&mut Run) + Clone,
    ) -> Result<()> {
        self.write(|_| self.change_run(events, update))
    }

    /// Records how far the run has got. The write is not synced to the disk, and does not wake the scheduler.
    pub fn record_progress(
        &self,
        events: impl IntoIterator<Item = Event> + Clone,
        update: impl FnOnce(&mut Run) + Clone,
    ) -> Result<()> {
        self.write_without_waking_scheduler(|store| store.transaction_nosync(|| self.change_run(events, update)))
    }

    /// Makes a write that does not affect the queue, without waking the scheduler. `write` opens its own transaction.
    pub fn write_without_waking_scheduler(&self, write: impl FnOnce(&Store) -> Result<()> + Clone) -> Result<()> {
        self.retry_while_disk_is_full(|| {
            self.event_writer.flush()?;
            write.clone()(&self.store)
        })?;
        self.progress_notifier.send();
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

    /// Collects what the agent has changed, apart from the steps that have been applied.
    pub fn collect(&self, base: &Base, mode: CollectMode) -> Result<CollectedChange> {
        self.collect_since(base, &changes::reference(&self.blobs, &self.store.run(self.key)?)?, mode)
    }

    /// Collects how the agent's files differ from `reference`.
    pub fn collect_since(&self, base: &Base, reference: &Reference, mode: CollectMode) -> Result<CollectedChange> {
        let Self { project, blobs, task, paths, key, .. } = self;
        if mode == CollectMode::Live {
            self.worker.fetch_agents_files()?;
        }
        let commit = self.store.run(*key)?.start.commit;
        Collector { project, base, deliver: &task.spec.deliver, blobs, mode, reference, commit: commit.as_deref() }
            .collect(&overlay::upper(&paths.agent_workspace(*key)))
    }

    /// Records what the run is doing now, for the front ends to show.
    pub fn set_activity(&self, activity: impl Into<String>) -> Result<()> {
        let activity = activity.into();
        tracing::debug!("{activity}");
        if self.is_comparison() {
            return Ok(());
        }
        self.record_progress([], |run| run.set_activity(Some(activity)))
    }

    /// Adds a note, which is a remark for the user, to the run's events.
    pub fn record_run_note(&self, text: String) {
        self.event_writer.record(Event::Note { text });
    }

    /// Waits for the next message. Returns `None` if `timeout` passes first, or in a comparison even sooner.
    pub fn next_message(&self, timeout: Option<Duration>) -> Option<JobMessage> {
        let poll_interval = self.is_comparison().then_some(COMPARISON_POLL_INTERVAL);
        progress::while_waiting(|| match timeout.into_iter().chain(poll_interval).min() {
            Some(timeout) => self.inbox.recv_timeout(timeout).ok(),
            None => self.inbox.recv().ok(),
        })
    }

    /// Returns why the run was killed, if it was. An operation that the user requests after the kill switch may
    /// proceed.
    pub fn kill_reason(&self) -> Option<&'static str> {
        if self.switches.stopped.is_raised() && !self.is_user_requested {
            Some("the kill switch was thrown")
        } else if self.comparison.as_ref().is_some_and(|control| control.is_cancelled()) {
            Some("the comparison is no longer needed")
        } else {
            self.live_directory.kill_flag().is_raised().then_some("the developer killed it")
        }
    }

    /// Returns whether this run is paused, or all runs are frozen.
    pub fn is_paused(&self) -> bool {
        self.live_directory.pause_flag().is_raised() || self.switches.frozen.is_raised()
    }

    /// Kills any sandbox of an earlier runner. A sandbox ends with its runner, but the next runner may start before it
    /// has.
    pub fn end_leftover_sandbox(&self) {
        kill::end_sandboxes(std::slice::from_ref(&self.live_directory));
    }
}
