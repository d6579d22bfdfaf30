//! What every phase of a runner works with.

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
use crate::engine::evidence;
use crate::engine::evidence::journal::Journal;
use crate::engine::ipc::keys::{self, Secrets};
use crate::engine::ipc::live::{Lane, LiveRun};
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::wake::{self, Hints, Watcher};
use crate::engine::rounds;
use crate::engine::runs;
use crate::engine::store::Store;
use crate::engine::verify::review;
use crate::error::{Error, ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::os::process::ProcessId;
use crate::os::progress;
use crate::os::thread;
use crate::sandbox::InitEvent;
use crate::secrets;
use crate::workspace::base::Base;
use crate::workspace::base::BaseHolder;
use crate::workspace::blobs::BlobStore;
use crate::workspace::collect::{CollectMode, CollectedChange, Collector};
use crate::workspace::overlay::{self, MountStrategy};
use crate::workspace::project::Project;
use crate::workspace::remove::remove_tree;

/// How often a run that waits for config.toml to be mended reads it again.
const CONFIG_LOOK: Duration = Duration::from_millis(250);

pub struct Job {
    pub paths: Paths,
    pub store: Store,
    pub blobs: BlobStore,
    pub journal: Journal,
    pub task: Task,
    pub project: Project,
    pub key: RunKey,
    /// `TASK.N`.
    pub id: String,
    pub live: LiveRun,
    pub lane: Lane,
    /// Under this number it holds a base.
    pub holder: BaseHolder,
    pub switches: Switches,
    /// Once a way to make the workspace has failed, later sandboxes do not try it.
    pub way: Cell<MountStrategy>,
    pub post: Sender<Signal>,
    inbox: Receiver<Signal>,
    is_apply: bool,
    is_asked_for: bool,
    secrets: OnceCell<Secrets>,
    last_settings: RefCell<Option<Settings>>,
    hints: Hints,
    /// Set once it has been pinned or read.
    pub base: OnceCell<Arc<Base>>,
}

/// What the runner's other threads tell its main one, which alone makes decisions that need the store.
pub enum Signal {
    /// A flag, a gate or an asker may have changed.
    Wake,
    /// From the sandbox with this init. `None` means that it is gone.
    Sandbox(ProcessId, Option<InitEvent>),
    Held(Box<Held>),
    Asked(Box<GateRequest>, tokio::sync::oneshot::Sender<GateAnswer>),
    Guest(Box<ExecSession>),
    GuestLeft(u32),
    /// A request of the agent's that does not wait for the developer.
    Agent(protocol::AgentRequest, tokio::sync::oneshot::Sender<protocol::RunnerReply>),
}

impl Job {
    pub fn open(paths: Paths, key: RunKey) -> Result<Self> {
        Self::in_lane(Journal::start(&paths, key)?, paths, key, Lane::Main)
    }

    /// For another thread, which carries out the developer's orders while the agent works.
    pub fn on_the_side(&self) -> Result<Self> {
        let side = Self::in_lane(self.journal.clone(), self.paths.clone(), self.key, Lane::Side)?;
        Ok(Self {
            secrets: self.secrets.clone(),
            way: self.way.clone(),
            last_settings: self.last_settings.clone(),
            ..side
        })
    }

    fn in_lane(journal: Journal, paths: Paths, key: RunKey, lane: Lane) -> Result<Self> {
        let store = Store::open(&paths)?;
        let run = store.run(key)?;
        let task = store.task(run.task)?;
        let live = LiveRun::of(&paths, key);
        let (post, inbox) = channel();
        let (watcher, waker) = (Watcher::at(live.wake_socket(lane))?, post.clone());
        let forward = move || while watcher.wait(None) && waker.send(Signal::Wake).is_ok() {};
        thread::spawn("wake-ups", forward).cannot("listen for answers")?;
        let is_asked_for = run.phase() == Phase::Operating
            && !matches!(run.pending_request(), None | Some(OperationRequest::AutomaticApply));
        let mut kill_flags = vec![live.kill()];
        if !is_asked_for {
            kill_flags.push(Switches::of(&paths).stopped);
        }
        Ok(Self {
            blobs: BlobStore::new(paths.blobs()),
            journal,
            lane,
            holder: if lane == Lane::Main { BaseHolder::Run(key) } else { BaseHolder::this_process() },
            project: Project::for_task(&paths, &task)?.with_cancel(CancelToken::when_raised(kill_flags)),
            id: task.run_id(run.number),
            switches: Switches::allocate(&paths)?,
            way: Cell::default(),
            secrets: OnceCell::new(),
            last_settings: RefCell::default(),
            hints: Hints::start(&paths).cannot("tell of the run's progress")?,
            base: OnceCell::new(),
            is_apply: run.phase() == Phase::Operating,
            is_asked_for,
            paths,
            store,
            task,
            key,
            live,
            post,
            inbox,
        })
    }

    pub fn run(&self) -> Result<Run> {
        self.retry_while_disk_is_full(|| self.journal.flush())?;
        self.store.run(self.key)
    }

    /// Writes to the store in one step, after all evidence so far, and tells whoever is watching.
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

    pub fn update(&self, update: impl FnOnce(&mut Run) + Clone) -> Result<()> {
        self.commit([], update)
    }

    /// Changes the run together with the evidence for that change.
    pub fn commit(
        &self,
        events: impl IntoIterator<Item = Event> + Clone,
        update: impl FnOnce(&mut Run) + Clone,
    ) -> Result<()> {
        self.write(|_| self.change_run(events, update))
    }

    /// For what only says how far the run has got. It neither waits for the disk nor wakes the scheduler.
    pub fn mark(
        &self,
        events: impl IntoIterator<Item = Event> + Clone,
        update: impl FnOnce(&mut Run) + Clone,
    ) -> Result<()> {
        self.write_quietly(|store| store.transaction_nosync(|| self.change_run(events, update)))
    }

    /// For what changes nothing in the queue, and so need not wake the scheduler. `write` makes its own transaction.
    pub fn write_quietly(&self, write: impl FnOnce(&Store) -> Result<()> + Clone) -> Result<()> {
        self.retry_while_disk_is_full(|| {
            self.journal.flush()?;
            write.clone()(&self.store)
        })?;
        self.hints.send();
        Ok(())
    }

    fn change_run(&self, events: impl IntoIterator<Item = Event>, update: impl FnOnce(&mut Run)) -> Result<()> {
        events.into_iter().try_for_each(|event| evidence::record(&self.store, self.key, event))?;
        runs::update(&self.store, self.key, update).map(drop)
    }

    pub fn withdraw_gates(&self) -> Result<()> {
        let is_any_open = self.store.gates_of(self.key)?.iter().any(|gate| gate.answer.is_none());
        if is_any_open { self.write(|store| store.withdraw_gates(self.key)) } else { Ok(()) }
    }

    /// The settings as they are now, or as this runner last read them if config.toml has been broken since. The defaults
    /// never stand in, since they lack the developer's prices and addresses: with nothing to go by, a run waits until the
    /// file is mended, and an apply is refused.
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
                self.note(format!("it kept the settings that it began with: {}", error.one_line()));
                return Ok(settings);
            }
            if self.is_apply || self.killed().is_some() {
                return Err(error);
            }
            if !std::mem::replace(&mut is_waiting, true) {
                let wait =
                    WaitReason { what: BlockReason::Config(error.one_line()).to_string(), needs_developer: true };
                self.update(|run| run.set_wait(Some(wait)))?;
            }
            std::thread::sleep(CONFIG_LOOK);
        }
    }

    /// The values of the task's variables. A scheduler that has been restarted since it admitted the run has none, until some
    /// command brings them, and this waits for that.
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
                    secrets.values().for_each(|secret| secrets::learn(&secret.0));
                    let _ = self.secrets.set(secrets);
                }
                (None, Some(reason)) => return Err(Error::refused(reason)),
                (None, None) => drop(self.next_signal(None)),
            }
        }
    }

    /// Those that the role's `env` names.
    pub fn passed_secrets(&self) -> Result<BTreeMap<String, String>> {
        let mut all = BTreeMap::new();
        for name in &self.task.scheduling.passed {
            all.extend(self.secrets()?.get(name).map(|secret| (name.clone(), secret.0.clone())));
        }
        Ok(all)
    }

    /// What the agent has made different since `taken`.
    pub fn collect(&self, base: &Base, taken: &Change, moment: CollectMode) -> Result<CollectedChange> {
        let Self { project, blobs, task, paths, key, .. } = self;
        let commit = self.store.run(*key)?.start.commit;
        Collector {
            project,
            base,
            deliver: &task.spec.deliver,
            blobs,
            mode: moment,
            applied: taken,
            commit: commit.as_deref(),
        }
        .collect(&overlay::upper(&paths.agent_workspace(*key)))
    }

    pub fn doing(&self, activity: impl Into<String>) -> Result<()> {
        let activity = activity.into();
        tracing::debug!("{activity}");
        self.mark([], |run| run.set_activity(Some(activity)))
    }

    pub fn note(&self, text: String) {
        self.journal.record(Event::Note { text });
    }

    /// `None` if `patience` ran out first.
    pub fn next_signal(&self, timeout: Option<Duration>) -> Option<Signal> {
        progress::while_waiting(|| match timeout {
            Some(timeout) => self.inbox.recv_timeout(timeout).ok(),
            None => self.inbox.recv().ok(),
        })
    }

    /// The reason, once the run has been killed. An apply that is asked for after the kill switch may go ahead.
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

    /// A sandbox ends with its runner, but the next runner may be quicker than that.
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

    /// Removes the run's workspace and lets go of its base, then makes the last change to the run.
    pub fn finish(
        &self,
        events: impl IntoIterator<Item = Event> + Clone,
        update: impl FnOnce(&mut Run) + Clone,
    ) -> Result<()> {
        self.keep_unstored_files()?;
        let workspace = self.paths.workspace(self.key);
        // Removing it takes a while, and is left until the result has been told.
        let trash = self.paths.trash();
        let put_aside = std::fs::create_dir_all(&trash)
            .and_then(|()| std::fs::rename(&workspace, trash.join(self.key.to_string())));
        if let Err(error) = put_aside
            .or_else(|_| remove_tree(&workspace))
            .and_then(|()| Base::release(&self.project, BaseHolder::Run(self.key)))
        {
            self.note(format!("{} could not be cleared away: {error}", workspace.display()));
        }
        self.withdraw_gates()?;
        // For the next attempt, should the scheduler have been restarted meanwhile. If this or the offer below fails,
        // the task waits and names the variable.
        if let Some(secrets) = self.secrets.get().filter(|secrets| !secrets.is_empty()) {
            let _ = keys::offer(&self.paths, vec![(self.task.key, secrets.clone())]);
        }
        let conclude = |store: &Store| {
            events.into_iter().try_for_each(|event| evidence::record(store, self.key, event))?;
            let run = runs::update(store, self.key, |run| {
                update(run);
                run.finish(Timestamp::now());
            })?;
            let reviewers =
                if self.is_apply { Vec::new() } else { review::queue(store, &self.blobs, &self.task, &run)? };
            if !self.is_apply || run.stage() == Some(Stage::Undone) {
                crate::engine::lessons::learn(store, &self.task, &run)?;
            }
            automatic::apply_what_is_due(store, &self.task).map(|()| reviewers)
        };
        // Until they have the task's key, no command may offer them its own.
        let _turn = (!self.task.spec.reviewers.is_empty()).then(|| crate::engine::agents::keys::turn(&self.paths));
        let reviewers = self.write(conclude)?;
        rounds::release_base_if_done(self)?;
        let secrets = self.secrets.get().filter(|secrets| !secrets.is_empty() && !reviewers.is_empty());
        let _ = secrets.map(|secrets| {
            keys::offer(&self.paths, reviewers.into_iter().map(|task| (task, secrets.clone())).collect())
        });
        Ok(())
    }
}
