//! Lets a front end wait, without polling, until something in the store has changed.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::engine::Engine;
use crate::engine::control::scheduler;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::wake::{self, WakeListener};
use crate::error::{Error, Result};
use crate::os::{message, socket, thread};
use crate::terminal::screen::ToViewer;

/// Wakes its owner whenever the engine's state may have changed. Subscribe before the first query, and no change is
/// missed.
pub struct Subscription {
    watcher: WakeListener,
    paths: Paths,
}

/// Wakes a [`Subscription`] from another thread.
pub struct Waker(PathBuf);

impl Subscription {
    /// Subscribes to every update of the store, including the progress of live runs.
    pub fn to_all_changes(paths: &Paths) -> Result<Self> {
        Ok(Self { watcher: WakeListener::new(paths)?, paths: paths.clone() })
    }

    /// Subscribes to every update except the mere progress of live runs, which wakes the owner less often.
    pub fn ignoring_progress(paths: &Paths) -> Result<Self> {
        Ok(Self { watcher: WakeListener::ignoring_progress(paths)?, paths: paths.clone() })
    }

    /// Sleeps until the next change, or until `deadline`.
    pub fn wait(&self, deadline: Option<Instant>) {
        self.watcher.wait(deadline);
    }

    /// Returns a handle with which another thread can wake this subscription.
    pub fn waker(&self) -> Waker {
        Waker(self.watcher.path().to_owned())
    }

    /// Makes the subscription also wake when the terminal of `run` has new output. Returns false if the run has no
    /// terminal yet.
    pub fn include_output_of(&self, run: RunKey) -> bool {
        let socket_path = LiveDirectory::of(&self.paths, run).screen_socket();
        let Ok(stream) = socket::with_short_path(&socket_path, |path| UnixStream::connect(path)) else { return false };
        let waker = self.waker();
        let forward = move || {
            while message::read::<ToViewer>(&stream).is_ok() {
                waker.wake();
            }
        };
        thread::spawn("follow-output", forward).is_ok()
    }
}

impl Waker {
    pub fn wake(&self) {
        // This fails only if the subscription is gone, or has wake-ups waiting already.
        let _ = wake::send(&self.0);
    }
}

impl Engine {
    /// Calls `check` now and after every change, until it returns a value.
    pub fn wait_until<T>(&self, check: impl FnMut(&Subscription) -> Result<Option<T>>) -> Result<T> {
        let found = self.wait_on(&Subscription::to_all_changes(&self.paths)?, None, check)?;
        found.ok_or_else(|| Error::host("a wait without a timeout has timed out"))
    }

    /// Calls `check` now and each time that `subscription` wakes, until it returns a value. Returns `None` if `timeout`
    /// passes first. A scheduler that dies during the wait is started again.
    pub fn wait_on<T>(
        &self,
        subscription: &Subscription,
        timeout: Option<Duration>,
        mut check: impl FnMut(&Subscription) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        loop {
            if let Some(found) = check(subscription)? {
                return Ok(Some(found));
            }
            scheduler::revive(self)?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(None);
            }
            subscription.wait(deadline);
        }
    }
}
