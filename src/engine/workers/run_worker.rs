//! Ties a connection to a run: passes its pause and kill to the worker, and shows on the run what it waits for.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use super::connection::{ContactChange, LEASE_MARGIN, OnOutage, WorkerConnection};
use super::kill::WorkerInUse;
use super::remote::RemoteFiles;
use super::transport::Transport;
use crate::config::paths::Paths;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::wake::{self, WakeListener};
use crate::engine::runner::job::Job;
use crate::engine::runs;
use crate::engine::store::Store;
use crate::error::{Error, ErrorContext, Result};
use crate::os::progress;
use crate::os::thread::{self, lock};

/// A runner's use of its worker. For a local run it stays empty.
#[derive(Default)]
pub struct RunWorker {
    connection: Mutex<Option<Arc<WorkerConnection>>>,
    agents_files: Mutex<Weak<RemoteFiles>>,
}

impl RunWorker {
    /// Returns the connection, which the first call starts.
    pub fn connection(&self, job: &Job) -> Result<Arc<WorkerConnection>> {
        let mut connection = progress::while_waiting(|| lock(&self.connection));
        match &*connection {
            Some(connection) => Ok(connection.clone()),
            None => Ok(connection.insert(connect(job)?).clone()),
        }
    }

    pub(super) fn set_agents_files(&self, files: &Arc<RemoteFiles>) {
        *lock(&self.agents_files) = Arc::downgrade(files);
    }

    /// Brings this machine's copy of what the agent has written up to date, if its sandbox is on a worker.
    pub fn fetch_agents_files(&self) -> Result<()> {
        let files = lock(&self.agents_files).upgrade();
        files.map_or(Ok(()), |files| files.fetch_change())
    }

    pub fn close(&self) {
        let connection = lock(&self.connection).take();
        if let Some(connection) = connection {
            connection.close();
        }
    }
}

fn transport(job: &Job, name: &str) -> Result<Transport> {
    let settings = job.settings()?;
    // The shell that has asked for an operation may have another key agent than the one that added the task.
    let env = job.store.task(job.task.key)?.submitter.worker_env;
    let worker = (name, settings.worker(name)?);
    Ok(Transport::new(&job.paths, worker, settings.queue.lease, env, job.key.to_string(), job.task.role.limits)
        .with_run_id(&job.id))
}

pub(super) fn elsewhere_hint(job: &Job) -> String {
    format!("`checkrein retry {} --on local`, or `verify` with that flag, moves the task", job.task.id)
}

fn connect(job: &Job) -> Result<Arc<WorkerConnection>> {
    let name = job.task.spec.on.as_ref().ok_or_else(|| Error::host("the task has no worker"))?;
    let transport = transport(job, name).map_err(|error| error.hint(elsewhere_hint(job)))?;
    let live = job.live_directory.clone();
    WorkerInUse { name: name.clone(), lease: transport.limits.lease }
        .record(&live)
        .cannot("record the run's worker")?;
    let listener = WakeListener::at(live.worker_wake_socket())?;

    // The connection's thread must never wait for the store.
    let (wait_sender, waits) = channel();
    let report = move |change| {
        let wait = match change {
            ContactChange::Waiting(what) => {
                WorkerInUse::set_cut_off(&live, true);
                Some(what)
            }
            ContactChange::Connected => {
                WorkerInUse::set_cut_off(&live, false);
                None
            }
            ContactChange::Stopped => {
                WorkerInUse::forget(&live);
                None
            }
        };
        // Sending fails only if the thread could not be started.
        let _ = wait_sender.send(wait);
    };
    // The user is waiting for the result of an operation, such as an apply.
    let on_outage = if job.run()?.pending_operation().is_some() { OnOutage::Fail } else { OnOutage::Wait };
    let connection = Arc::new(WorkerConnection::open(transport, on_outage, report)?);
    let paths = job.paths.clone();
    let live = job.live_directory.clone();
    thread::spawn("worker-status", move || store_waits(&paths, &live, &waits)).cannot("watch the worker")?;

    let watched = Arc::downgrade(&connection);
    let pause_flags = [job.live_directory.pause_flag(), Switches::of(&job.paths).frozen];
    let cancel = job.project.cancel.clone();
    let pass_on_orders = move || {
        while let Some(connection) = watched.upgrade() {
            connection.set_orders(pause_flags.iter().any(|flag| flag.is_raised()), cancel.is_any_flag_raised());
            drop(connection);
            listener.wait(None);
        }
    };
    thread::spawn("worker-orders", pass_on_orders).cannot("watch the worker")?;
    Ok(connection)
}

/// Shows on the run what it waits for, each time that changes.
fn store_waits(paths: &Paths, live: &LiveDirectory, waits: &Receiver<Option<String>>) {
    let mut stored = None;
    for wait in waits {
        // The session counts no time against the budget while the worker is out of reach.
        live.wake();
        let wait = waits.try_iter().last().unwrap_or(wait);
        if wait == stored {
            continue;
        }
        let update = |store: Store| {
            store.transaction_nosync(|| runs::update(&store, live.key, |run| run.set_worker_wait(wait.clone())))
        };
        match Store::open(paths).and_then(update) {
            Ok(_) => stored = wait,
            Err(error) => tracing::error!("cannot record the worker's state: {}", error.chain()),
        }
        wake::announce_change(paths);
    }
}

/// Makes sure that no sandbox of an earlier runner can still act on a worker, so that a task never runs in two places. If
/// the worker cannot be told, this waits until it has frozen them by itself.
pub fn end_leftover_sandboxes(job: &Job) -> Result<()> {
    let Some(WorkerInUse { name, lease }) = WorkerInUse::read(&job.live_directory) else { return Ok(()) };
    let frozen_by = Instant::now() + lease + LEASE_MARGIN;
    job.record_progress([], |run| run.set_worker_wait(Some(format!("the end of its earlier sandbox on {name}"))))?;
    // If the worker is no longer in the config, it cannot be told.
    let transport = transport(job, &name).ok();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("connect to the worker")?;
    let end = async {
        if let Some(mut transport) = transport
            && transport.end_earlier().await
        {
            return;
        }
        std::future::pending().await
    };
    // Running out of time is the other way to be sure.
    let _ =
        progress::while_waiting(|| runtime.block_on(async { tokio::time::timeout_at(frozen_by.into(), end).await }));
    WorkerInUse::forget(&job.live_directory);
    job.record_progress([], |run| run.set_worker_wait(None))
}
