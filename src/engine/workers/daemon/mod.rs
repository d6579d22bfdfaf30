//! The daemon that holds one runner's sandboxes on a worker. It outlives each connection, and has no store.
//!
//! Everything that it needs comes from the runner. Without contact it freezes the sandboxes, and later ends them.

mod callers;
mod calls;
mod commands;
mod files;
mod outbox;
mod relay;
mod sandbox;

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use self::sandbox::WorkerSandbox;
use super::protocol::{Compressed, ContactLimits, Json, RunOrders, RunnerRequest, VERSION, WorkerStatus};
use crate::config::paths::Paths;
use crate::engine::runner::session::SandboxId;
use crate::engine::setup::doctor;
use crate::error::{Error, ErrorContext, Result};
use crate::link::resumable::ResumableStream;
use crate::link::{Link, LinkEnd};
use crate::logging;
use crate::os::flag::FlagFile;
use crate::os::message;
use crate::os::thread::{self, lock};
use crate::sandbox::Sandbox;
use crate::workspace::remove::remove_tree;

/// Does what the arguments after `__worker` say.
pub fn run_worker(arguments: &[&str]) -> Result<()> {
    let limits = |lease: &str, abandon_after: &str| {
        let parse = |millis: &str| millis.parse().map(Duration::from_millis).cannot("read a duration");
        Result::Ok(ContactLimits { lease: parse(lease)?, abandon_after: parse(abandon_after)? })
    };
    match *arguments {
        ["version"] => relay::print_line(VERSION).cannot("print the version"),
        ["connect", directory, purpose, run, runner, lease, abandon_after] => {
            relay::connect(Path::new(directory), purpose, run, runner, [lease, abandon_after])
        }
        ["serve", directory, session, lease, abandon_after] => {
            let paths = Paths::under(Path::new(directory))?;
            crate::sandbox::detach().cannot("leave the connection's session")?;
            logging::start(paths.log());
            logging::log_panics();
            serve(paths, session.into(), limits(lease, abandon_after)?)
        }
        _ => Err(Error::usage("this command is for checkrein's own use")),
    }
}

/// What the daemon's threads share.
struct Daemon {
    paths: Paths,
    /// The directory of this daemon's socket, flag file and sandboxes.
    session: PathBuf,
    /// Each thread that has a sandbox in `session` holds this for reading.
    session_in_use: RwLock<()>,
    limits: ContactLimits,
    link: OnceLock<Link>,
    sandboxes: Mutex<HashMap<SandboxId, Arc<WorkerSandbox>>>,
    is_frozen: AtomicBool,
    is_killed: AtomicBool,
}

fn serve(paths: Paths, session: PathBuf, limits: ContactLimits) -> Result<()> {
    let _span = tracing::error_span!("daemon", session = %session.file_name().unwrap_or_default().display()).entered();
    relay::record_owner(&session).cannot("record the daemon's process")?;
    let daemon = Arc::new(Daemon {
        paths,
        session,
        session_in_use: RwLock::default(),
        limits,
        link: OnceLock::new(),
        sandboxes: Mutex::default(),
        is_frozen: AtomicBool::new(false),
        is_killed: AtomicBool::new(false),
    });
    daemon.pause_flag().allocate().cannot("prepare the pause's flag")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the daemon")?;
    let result = runtime.block_on(daemon.serve_runner());
    daemon.kill();
    // This closes the streams, and so ends the threads that serve them.
    runtime.shutdown_background();
    let _unused = daemon.session_in_use.write();
    files::clean_up(&daemon);
    result.and(remove_tree(&daemon.session)).cannot("serve the runner")
}

impl Daemon {
    /// Serves the runner until it needs nothing more, or has been out of contact for too long.
    async fn serve_runner(self: &Arc<Self>) -> io::Result<()> {
        let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(listener)?;
        let (mut stream, socket) = ResumableStream::new();
        let (link, carry_streams) = Link::over(socket, LinkEnd::Server, |stream| {
            let daemon = self.clone();
            // Without a thread the stream is dropped, and the runner sees it close.
            let _ = thread::spawn("request", move || daemon.serve_request(&stream));
        });
        self.link.get_or_init(|| link);

        let status = watch::Sender::new(WorkerStatus::default());
        let last_contact = Cell::new(Instant::now());
        let is_over = Notify::new();
        let on_heartbeat = |orders: RunOrders| {
            last_contact.set(Instant::now());
            if orders.is_over {
                is_over.notify_one();
            } else if !orders.is_killed {
                self.set_frozen(orders.is_paused);
            } else if !self.is_killed.swap(true, Ordering::SeqCst) {
                let daemon = self.clone();
                let status = status.clone();
                tokio::task::spawn_blocking(move || {
                    daemon.kill();
                    status.send_replace(WorkerStatus { has_killed: true });
                });
            }
        };
        let carry_link = async {
            let mut connection = listener.accept().await?.0;
            loop {
                let carry = stream.carry(connection.split(), self.limits.heartbeat(), status.subscribe(), on_heartbeat);
                // A new connection replaces one that the runner has found to be cut.
                let next = tokio::select! {
                    error = carry => Err(error),
                    accepted = listener.accept() => Ok(accepted?.0),
                };
                connection = match next {
                    Ok(next) => next,
                    Err(error) => {
                        tracing::info!("the connection was cut: {error}");
                        drop(connection);
                        listener.accept().await?.0
                    }
                };
            }
        };
        tokio::select! {
            result = carry_link => result,
            error = carry_streams => Err(error),
            () = is_over.notified() => Ok(()),
            () = self.enforce_lease(&last_contact) => Ok(()),
        }
    }

    /// Freezes the sandboxes whenever the lease expires. Returns when it is time to end them.
    async fn enforce_lease(&self, last_contact: &Cell<Instant>) {
        let ContactLimits { lease, abandon_after } = self.limits;
        loop {
            let silence = last_contact.get().elapsed();
            if silence < lease {
                sleep_until(last_contact.get() + lease).await;
            } else if silence < lease + abandon_after {
                self.set_frozen(true);
                tokio::time::sleep(self.limits.heartbeat()).await;
            } else {
                return tracing::info!("the runner has been out of contact for too long");
            }
        }
    }

    fn pause_flag(&self) -> FlagFile {
        FlagFile::new(self.session.join("pause"))
    }

    fn all_sandboxes(&self) -> Vec<Arc<WorkerSandbox>> {
        lock(&self.sandboxes).values().cloned().collect()
    }

    fn set_frozen(&self, is_frozen: bool) {
        if self.is_frozen.swap(is_frozen, Ordering::SeqCst) == is_frozen {
            return;
        }
        if let Err(error) = self.pause_flag().set(is_frozen) {
            // The runner relies on a frozen sandbox doing nothing.
            tracing::error!("{}", error.chain());
            return self.kill();
        }
        self.all_sandboxes().iter().for_each(|sandbox| sandbox.local.processes.reread_pause_flags());
    }

    fn kill(&self) {
        self.is_killed.store(true, Ordering::SeqCst);
        self.all_sandboxes().iter().for_each(|sandbox| sandbox.local.processes.kill());
    }

    /// Serves one stream. A failure becomes its reply.
    fn serve_request(self: &Arc<Self>, stream: &UnixStream) {
        let serve = || match message::read(stream).cannot("read the request")? {
            RunnerRequest::Examine(Json((filtering, agents))) => {
                let findings = doctor::examine_as_worker(&self.paths, filtering, &agents);
                message::write_reply(stream, &Json(findings)).cannot("reply")
            }
            RunnerRequest::Start(Compressed(request)) => {
                let _in_use = self.session_in_use.read();
                Sandbox::prestart();
                sandbox::serve(self, stream, *request)
            }
            RunnerRequest::Call(id, call) => {
                let sandbox = lock(&self.sandboxes).get(&id).cloned();
                sandbox.ok_or_else(|| Error::refused("the sandbox is gone"))?.answer(self, stream, call)
            }
        };
        if let Err(error) = serve() {
            tracing::info!("a request has failed: {}", error.chain());
            // The runner may be sending files, and reads the reply only after that.
            let _ = message::write_failure(stream, &error.one_line())
                .and_then(|()| stream.shutdown(std::net::Shutdown::Write))
                .and_then(|()| io::copy(&mut &*stream, &mut io::sink()));
        }
    }
}
