//! Moves files between a sandbox on a worker and this machine's copy of its directory.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::incoming::SandboxState;
use crate::domain::task::Task;
use crate::engine::ipc::commands::{CommandResponder, RunReply};
use crate::engine::runner::session::SandboxId;
use crate::engine::sync::SyncStep;
use crate::engine::workers::connection::WorkerConnection;
use crate::engine::workers::protocol::{Fetch, Json, RunnerRequest, SandboxCall, SandboxDirectory};
use crate::error::{Error, Result};
use crate::os::thread::{self, lock};
use crate::os::{message, progress};
use crate::workspace::base::Base;
use crate::workspace::blobs::BlobStore;
use crate::workspace::mirror::directory::{MirroredDirectory, Selection, UpdateMode};
use crate::workspace::mirror::{self, objects};
use crate::workspace::sync::git::Checkout;

/// How often the agent's files are saved while it is active.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);
/// The wait between two saves is at least this many times as long as a save takes.
const IDLE_FACTOR: u32 = 10;

pub struct RemoteFiles {
    pub(super) connection: Arc<WorkerConnection>,
    pub(super) id: SandboxId,
    directory: PathBuf,
    deliverables: Vec<String>,
    max_bytes: u64,
    /// The lock is held during a transfer.
    copies: Mutex<LocalCopies>,
}

#[derive(Default)]
struct LocalCopies {
    directories: HashMap<SandboxDirectory, MirroredDirectory>,
    /// Whether the worker has the agent's HOME. Until then, fetching it would remove what is being prepared here.
    has_sent_home: bool,
    /// Whether the copies are final. They are then being read, or have been removed.
    are_final: bool,
}

impl LocalCopies {
    fn of(&mut self, directory: SandboxDirectory, sandbox_directory: &Path) -> &mut MirroredDirectory {
        self.directories.entry(directory).or_insert_with(|| MirroredDirectory::new(directory.path(sandbox_directory)))
    }
}

impl RemoteFiles {
    pub(super) fn new(connection: Arc<WorkerConnection>, id: SandboxId, directory: &Path, task: &Task) -> Self {
        Self {
            connection,
            id,
            directory: directory.into(),
            deliverables: task.spec.deliver.iter().map(|deliverable| deliverable.path.clone()).collect(),
            max_bytes: task.role.limits.disk.unwrap_or(u64::MAX),
            copies: Mutex::default(),
        }
    }

    /// Makes a call, lets `transfer` move the files that go with it, and returns the reply.
    pub(super) fn call<T: DeserializeOwned>(
        &self,
        call: SandboxCall,
        transfer: impl FnOnce(&UnixStream) -> io::Result<()>,
    ) -> Result<T> {
        let exchange = || {
            let stream = self.connection.request(&RunnerRequest::Call(self.id, call))?;
            transfer(&stream)?;
            message::read_reply(&stream)
        };
        progress::while_waiting(exchange).map_err(|error| self.connection.explain(&error))
    }

    fn copies(&self) -> MutexGuard<'_, LocalCopies> {
        progress::while_waiting(|| lock(&self.copies))
    }

    /// Adds the files of this machine's copy of `directory` to the worker's.
    pub fn send(&self, directory: SandboxDirectory) -> Result<()> {
        let mut copies = self.copies();
        let copy = copies.of(directory, &self.directory);
        self.call::<()>(SandboxCall::Send(directory), |stream| copy.send(stream, |_, _| Selection::Keep).map(drop))?;
        copies.has_sent_home |= directory == SandboxDirectory::Home;
        Ok(())
    }

    /// Sends the change that the sandbox starts with, on the stream that starts it.
    pub(super) fn send_upper(&self, stream: &UnixStream) -> io::Result<()> {
        self.copies().of(SandboxDirectory::Upper, &self.directory).send(stream, |_, _| Selection::Keep).map(drop)
    }

    /// Fetches what the agent has written in the project.
    pub fn fetch_change(&self) -> Result<()> {
        let directories = vec![SandboxDirectory::Upper, SandboxDirectory::FilterLog];
        self.fetch(&mut self.copies(), directories, self.deliverables.clone())
    }

    /// Fetches what a check has written: source files, the logs of its tests, and the files that match `reports`.
    pub fn fetch_results(&self, mut reports: Vec<String>) -> Result<()> {
        reports.extend(self.deliverables.clone());
        self.fetch(&mut self.copies(), vec![SandboxDirectory::Upper, SandboxDirectory::TestLogs], reports)
    }

    /// Fetches all that a later run needs to continue this one.
    fn save(&self, copies: &mut LocalCopies) -> Result<()> {
        let mut directories = vec![SandboxDirectory::Upper, SandboxDirectory::FilterLog];
        directories.extend(copies.has_sent_home.then_some(SandboxDirectory::Home));
        self.fetch(copies, directories, self.deliverables.clone())
    }

    /// Saves the files of a sandbox whose processes have ended.
    pub(super) fn save_for_the_last_time(&self) -> Result<()> {
        let mut copies = self.copies();
        let saved = self.save(&mut copies);
        copies.are_final = true;
        saved
    }

    fn fetch(&self, copies: &mut LocalCopies, directories: Vec<SandboxDirectory>, patterns: Vec<String>) -> Result<()> {
        if copies.are_final {
            return Ok(());
        }
        self.call(SandboxCall::Fetch(Fetch { directories: directories.clone(), patterns }), |stream| {
            let mut receive =
                |it| copies.of(it, &self.directory).receive(stream, UpdateMode::Exact, self.max_bytes).map(drop);
            directories.into_iter().try_for_each(&mut receive)
        })
    }

    /// Carries out a step of a sync on the worker, and fetches the result.
    pub fn sync(&self, step: &SyncStep, blobs: &BlobStore) -> Result<()> {
        if self.copies().are_final {
            return Err(Error::refused("the run has ended"));
        }
        self.call::<()>(SandboxCall::Sync(Json(step.clone())), |stream| match step {
            SyncStep::Write { change, .. } => mirror::blobs::send(stream, change, blobs),
            SyncStep::RollBack { .. } => Ok(()),
        })?;
        self.fetch_change()
    }

    pub fn is_idle_at(&self, checkout: &Checkout) -> Result<bool> {
        self.call(SandboxCall::IsIdleAt(checkout.clone()), |_| Ok(()))
    }

    pub fn move_head(&self, from: &Checkout, to: &Checkout, project: &Base) -> Result<()> {
        self.call::<()>(SandboxCall::MoveHead { from: from.clone(), to: to.clone() }, |stream| {
            send_base(stream, project)
        })?;
        self.fetch_change()
    }
}

/// Sends a base with the git objects that its repositories borrow. Those of Git LFS stay here, because the base has the
/// content of each file that is checked out.
pub fn send_base(stream: &UnixStream, base: &Base) -> io::Result<()> {
    base.send(stream)?;
    let stores: Vec<_> =
        base.object_stores().iter().filter(|store| !store.is_for_lfs() && store.host.is_dir()).collect();
    message::write(stream, &stores.iter().map(|store| &store.inside).collect::<Vec<_>>())?;
    stores.iter().try_for_each(|store| objects::send(stream, &store.host))
}

/// Starts the thread that saves the agent's files while it works, so that losing the worker loses little. Returns the
/// channel through which a save can be requested, and whose end stops the thread.
pub fn keep_saved(files: &Arc<RemoteFiles>, state: &Arc<SandboxState>) -> io::Result<Sender<CommandResponder>> {
    let (sender, requests) = channel::<CommandResponder>();
    let files = files.clone();
    let state = state.clone();
    let save = move || {
        let mut next_save = Instant::now() + SAVE_INTERVAL;
        loop {
            match requests.recv_timeout(next_save.saturating_duration_since(Instant::now())) {
                Ok(responder) => responder.send(files.fetch_change().map(|()| RunReply::Done(String::new()))),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let started_at = Instant::now();
                    let cuts = files.connection.cuts();
                    let is_unsaved = std::mem::take(&mut lock(&state.activity).is_unsaved);
                    if is_unsaved && let Err(error) = files.save(&mut files.copies()) {
                        tracing::info!("the agent's files were not saved: {}", error.chain());
                    }
                    // The time that a save has waited for the worker says nothing about its cost.
                    let cost = if cuts == files.connection.cuts() { started_at.elapsed() } else { Duration::ZERO };
                    next_save = Instant::now() + SAVE_INTERVAL.max(cost * IDLE_FACTOR);
                }
            }
        }
    };
    thread::spawn("worker-saves", save)?;
    Ok(sender)
}
