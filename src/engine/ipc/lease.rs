//! A lease shows that a process is not hung. The process renews it only while its work makes progress, and another
//! process kills it once the lease has expired. A process that has died is recognised by its free lock instead.
//!
//! A lease is a file and not a row, because a stopped process may hold the store's lock. It uses the monotonic clock,
//! which does not advance while the machine sleeps.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Signal, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};

use crate::os::process::{PidFile, ProcessId};
use crate::os::{progress, thread};

/// How long the holder gets to renew an expired lease, in case the whole machine was stalled.
const GRACE: Duration = Duration::from_millis(500);

/// A file that names the holder of a lease, and the time at which the lease expires.
pub struct Lease(PidFile);

impl Lease {
    pub fn at(path: PathBuf) -> Self {
        Self(PidFile(path))
    }

    /// Gives `holder` the lease for `length` from now.
    pub fn grant(&self, holder: ProcessId, length: Duration) {
        // A holder that cannot write it has no lease that could expire.
        let _ = self.0.write(holder, u64::try_from((now() + length).as_millis()).unwrap_or(u64::MAX));
    }

    /// Returns the time until the lease expires, or `None` if it has no living holder.
    pub fn time_left(&self) -> Option<Duration> {
        self.0.read().map(|(_, _, expiry)| Duration::from_millis(expiry).saturating_sub(now()))
    }

    /// If the lease has expired, stops its holder, calls `before_kill`, and then kills the holder.
    pub fn kill_holder_if_expired(&self, before_kill: impl FnOnce()) {
        let expired_holder = || -> Option<OwnedFd> {
            self.0.read().filter(|(_, _, expiry)| Duration::from_millis(*expiry) <= now()).map(|(_, pidfd, _)| pidfd)
        };
        if expired_holder().is_none() {
            return;
        }
        std::thread::sleep(GRACE);
        let Some(holder) = expired_holder() else { return };
        // Sending a signal fails only if the holder has exited already.
        let _ = pidfd_send_signal(&holder, Signal::STOP);
        before_kill();
        let _ = pidfd_send_signal(&holder, Signal::KILL);
    }

    /// Takes the lease for this process, and keeps renewing it for as long as every watched thread makes progress.
    pub fn keep_renewed(self, length: Duration) -> std::io::Result<()> {
        let holder = ProcessId::from_pid(std::process::id()).ok_or(std::io::ErrorKind::NotFound)?;
        self.grant(holder, length);
        let renew = move || {
            loop {
                std::thread::sleep(length / 4);
                match progress::stalled_thread() {
                    None => self.grant(holder, length),
                    Some(thread) => tracing::info!(thread, "the lease is not renewed, because a thread is stalled"),
                }
            }
        };
        thread::spawn("lease", renew)?;
        Ok(())
    }
}

fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}
