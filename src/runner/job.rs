//! What every phase of a runner works with.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use jiff::Timestamp;

use super::filter::Held;
use super::journal::Journal;
use super::session::Guest;
use crate::config::places::Places;
use crate::config::settings::Settings;
use crate::domain::attention::Wait;
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::gate::{Answer, Request};
use crate::domain::queue::Hindrance;
use crate::domain::review::Order;
use crate::domain::run::{Phase, Run, RunKey, Stage};
use crate::domain::task::Task;
use crate::error::{Attempt, Error, Result};
use crate::ipc::agent;
use crate::ipc::cancel::Cancel;
use crate::ipc::flag::Switches;
use crate::ipc::keys::{self, Secrets};
use crate::ipc::live::{Lane, LiveRun};
use crate::ipc::process::ProcessId;
use crate::ipc::wake::Hints;
use crate::ipc::wake::{self, Watcher};
use crate::ops;
use crate::sandbox::News;
use crate::store::blobs::Blobs;
use crate::store::{Store, masking};
use crate::workspace::base::Base;
use crate::workspace::collect::{Collected, Collector, Moment};
use crate::workspace::overlay::Way;
use crate::workspace::project::Project;
use crate::workspace::remove::remove_tree;
use crate::workspace::{base, overlay};

/// How often a run that waits for config.toml to be mended reads it again.
const CONFIG_LOOK: Duration = Duration::from_millis(250);

pub struct Job {
    pub places: Places,
    pub store: Store,
    pub blobs: Blobs,
    pub journal: Journal,
    pub task: Task,
    pub project: Project,
    pub key: RunKey,
    /// `TASK.N`.
    pub id: String,
    pub live: LiveRun,
    pub lane: Lane,
    /// Under this number it holds a base.
    pub holder: RunKey,
    pub switches: Switches,
    /// Once a way to make the workspace has failed, later sandboxes do not try it.
    pub way: Cell<Way>,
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
    Sandbox(ProcessId, Option<News>),
    Held(Box<Held>),
    Asked(Box<Request>, tokio::sync::oneshot::Sender<Answer>),
    Guest(Box<Guest>),
    GuestLeft(u32),
    /// A request of the agent's that does not wait for the developer.
    Agent(agent::Request, tokio::sync::oneshot::Sender<agent::Reply>),
}

impl Job {
    pub fn open(places: Places, key: RunKey) -> Result<Self> {
        Self::in_lane(Journal::start(&places, key)?, places, key, Lane::Main)
    }

    /// For another thread, which carries out the developer's orders while the agent works.
    pub fn on_the_side(&self) -> Result<Self> {
        let side = Self::in_lane(self.journal.clone(), self.places.clone(), self.key, Lane::Side)?;
        Ok(Self {
            secrets: self.secrets.clone(),
            way: self.way.clone(),
            last_settings: self.last_settings.clone(),
            ..side
        })
    }

    fn in_lane(journal: Journal, places: Places, key: RunKey, lane: Lane) -> Result<Self> {
        let store = Store::open(&places)?;
        let run = store.run(key)?;
        let task = store.task(run.task)?;
        let live = LiveRun::of(&places, key);
        let (post, inbox) = channel();
        let (watcher, waker) = (Watcher::at(live.wake_socket(lane))?, post.clone());
        let forward = move || while watcher.wait(None) && waker.send(Signal::Wake).is_ok() {};
        std::thread::Builder::new().spawn(forward).cannot("listen for answers")?;
        let is_asked_for =
            run.phase == Phase::Applying && !matches!(run.order, None | Some(Order::Apply { is_automatic: true, .. }));
        let mut kill_flags = vec![live.kill()];
        if !is_asked_for {
            kill_flags.push(Switches::of(&places).stopped);
        }
        Ok(Self {
            blobs: Blobs::at(places.blobs()),
            journal,
            lane,
            holder: if lane == Lane::Main { key } else { base::passing_holder() },
            project: Project::of(&places, &task)?.with_cancel(Cancel::when_raised(kill_flags)),
            id: task.run_id(run.number),
            switches: Switches::allocate(&places)?,
            way: Cell::default(),
            secrets: OnceCell::new(),
            last_settings: RefCell::default(),
            hints: Hints::start(&places).cannot("tell of the run's progress")?,
            base: OnceCell::new(),
            is_apply: run.phase == Phase::Applying,
            is_asked_for,
            places,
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
            self.store.atomically(|| write.clone()(&self.store))
        })?;
        wake::announce(&self.places);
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
        self.write_quietly(|store| store.lightly(|| self.change_run(events, update)))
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
        events.into_iter().try_for_each(|event| self.store.record(self.key, event))?;
        self.store.update_run(self.key, update).map(drop)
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
            let error = match Settings::load(&self.places) {
                Ok(settings) => {
                    if is_waiting {
                        self.update(|run| run.wait = None)?;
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
                let wait = Wait { what: Hindrance::Config(error.one_line()).to_string(), needs_developer: true };
                self.update(|run| run.wait = Some(wait))?;
            }
            std::thread::sleep(CONFIG_LOOK);
        }
    }

    /// The values of the task's variables. A scheduler that has been restarted since it admitted the run has none, until some
    /// command brings them, and this waits for that.
    pub fn secrets(&self) -> Result<&Secrets> {
        let names = if self.is_apply { &self.task.ticket.passed } else { &self.task.ticket.variables };
        loop {
            if let Some(secrets) = self.secrets.get() {
                return Ok(secrets);
            }
            let fetched =
                if names.is_empty() { Some(Secrets::new()) } else { keys::fetch(&self.places, self.task.key) };
            let wait = fetched
                .is_none()
                .then(|| Wait { what: Hindrance::Variable(names.join(" and ")).to_string(), needs_developer: true });
            if !names.is_empty() && self.run()?.wait != wait {
                self.update(|run| run.wait = wait)?;
            }
            match (fetched, self.killed()) {
                (Some(secrets), _) => {
                    secrets.values().for_each(|secret| masking::learn(&secret.0));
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
        for name in &self.task.ticket.passed {
            all.extend(self.secrets()?.get(name).map(|secret| (name.clone(), secret.0.clone())));
        }
        Ok(all)
    }

    /// What the agent has made different since `taken`.
    pub fn collect(&self, base: &Base, taken: &Change, moment: Moment) -> Result<Collected> {
        let Self { project, blobs, task, places, key, .. } = self;
        let commit = self.store.run(*key)?.commit;
        Collector { project, base, deliver: &task.contract.deliver, blobs, moment, taken, commit: commit.as_deref() }
            .collect(&overlay::upper(&places.agent_workspace(*key)))
    }

    pub fn doing(&self, activity: impl Into<String>) -> Result<()> {
        let activity = activity.into();
        self.mark([], |run| run.activity = Some(activity))
    }

    pub fn note(&self, text: String) {
        self.journal.record(Event::Note { text });
    }

    /// `None` if `patience` ran out first.
    pub fn next_signal(&self, patience: Option<Duration>) -> Option<Signal> {
        match patience {
            Some(patience) => self.inbox.recv_timeout(patience).ok(),
            None => self.inbox.recv().ok(),
        }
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
        ops::kill::end_sandboxes(std::slice::from_ref(&self.live));
    }

    /// Moves the files that the agent wrote out of the workspace, if some of them could not be stored as its change.
    pub fn keep_unstored_files(&self) -> Result<()> {
        let written = overlay::upper(&self.places.agent_workspace(self.key));
        if !written.exists() || !self.store.run(self.key)?.has_kept_files {
            return Ok(());
        }
        let kept = self.places.kept_files(self.key);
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
        let workspace = self.places.workspace(self.key);
        // Removing it takes a while, and is left until the result has been told.
        let trash = self.places.trash();
        let put_aside = std::fs::create_dir_all(&trash)
            .and_then(|()| std::fs::rename(&workspace, trash.join(self.key.to_string())));
        if let Err(error) =
            put_aside.or_else(|_| remove_tree(&workspace)).and_then(|()| Base::release(&self.project, self.key))
        {
            self.note(format!("{} could not be cleared away: {error}", workspace.display()));
        }
        self.withdraw_gates()?;
        // For the next attempt, should the scheduler have been restarted meanwhile. If this or the offer below fails,
        // the task waits and names the variable.
        if let Some(secrets) = self.secrets.get().filter(|secrets| !secrets.is_empty()) {
            let _ = keys::offer(&self.places, vec![(self.task.key, secrets.clone())]);
        }
        let conclude = |store: &Store| {
            events.into_iter().try_for_each(|event| store.record(self.key, event))?;
            let run = store.update_run(self.key, |run| {
                update(run);
                run.finish(Timestamp::now());
            })?;
            let reviewers =
                if self.is_apply { Vec::new() } else { ops::review::queue(store, &self.blobs, &self.task, &run)? };
            if !self.is_apply || run.stage == Some(Stage::Undone) {
                ops::lessons::learn(store, &self.task, &run)?;
            }
            ops::auto::apply_what_is_due(store, &self.task).map(|()| reviewers)
        };
        // Until they have the task's key, no command may offer them its own.
        let _turn = (!self.task.contract.reviewers.is_empty()).then(|| ops::keys::turn(&self.places));
        let reviewers = self.write(conclude)?;
        if self.task.contract.features.is_some() && !self.store.task(self.task.key)?.state.is_active() {
            // What stays is cleared away by retention.
            let _ = Base::release(&self.project, base::LONG_TASKS + self.task.key);
        }
        let secrets = self.secrets.get().filter(|secrets| !secrets.is_empty() && !reviewers.is_empty());
        let _ = secrets.map(|secrets| {
            keys::offer(&self.places, reviewers.into_iter().map(|task| (task, secrets.clone())).collect())
        });
        Ok(())
    }
}
