//! A lease shows that a process is not hung. The process renews it only while its work makes progress, and another process
//! kills it once the lease has expired. A process that has died is recognised by its free lock instead.
//!
//! It is a file and not a row, since a process that is stopped may hold the store. Its time is the monotonic clock's,
//! which stands still while the machine sleeps.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Signal, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};

use crate::os::process::{PidFile, ProcessId};
use crate::os::progress;
use crate::os::thread;

/// When all of a machine has stood still, the holder needs a moment to renew.
const GRACE: Duration = Duration::from_millis(500);

pub struct Lease(PidFile);

impl Lease {
    pub fn at(path: PathBuf) -> Self {
        Self(PidFile(path))
    }

    pub fn grant(&self, holder: ProcessId, length: Duration) {
        // A holder that cannot write it has no lease that could expire.
        let _ = self.0.write(holder, u64::try_from((now() + length).as_millis()).unwrap_or(u64::MAX));
    }

    /// `None` unless its holder lives.
    pub fn time_left(&self) -> Option<Duration> {
        self.0.read().map(|(_, _, until)| Duration::from_millis(until).saturating_sub(now()))
    }

    /// If it has expired: stops the holder, does `first`, and then kills the holder.
    pub fn enforce(&self, first: impl FnOnce()) {
        let lapsed = || -> Option<OwnedFd> {
            self.0.read().filter(|(_, _, until)| Duration::from_millis(*until) <= now()).map(|(_, pidfd, _)| pidfd)
        };
        let Some(holder) = lapsed().inspect(|_| std::thread::sleep(GRACE)).and_then(|_| lapsed()) else { return };
        let _ = pidfd_send_signal(&holder, Signal::STOP);
        first();
        let _ = pidfd_send_signal(&holder, Signal::KILL);
    }

    /// Takes the lease for this process, and keeps renewing it for as long as every watched thread makes progress.
    pub fn keep(self, length: Duration) -> std::io::Result<()> {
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
