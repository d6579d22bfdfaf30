//! Identifies and inspects processes, in a way that never mistakes a reused pid for the original process.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use super::progress;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// A pid with its process's start time. Together they are unique until the next reboot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub pid: i32,
    /// The start time, in clock ticks since boot.
    pub started: u64,
}

/// A process as `/proc` describes it.
#[derive(Debug, Clone)]
pub struct ProcessInfo {
    pub id: ProcessId,
    pub parent: i32,
    pub name: String,
    pub stopped: bool,
}

impl ProcessInfo {
    /// Reads `/proc/PID/stat`. Returns `None` if there is no such process.
    pub fn read(pid: i32) -> Option<Self> {
        // This runs for every command in a sandbox, so it makes a single read into a fixed buffer.
        let mut stat = [0; 1024];
        let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read_at(&mut stat, 0).ok()?;
        let stat = String::from_utf8_lossy(&stat[..length]);
        // A process chooses its own name, which may contain spaces and parentheses.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().take(20).collect();
        let id = ProcessId { pid, started: fields.get(19)?.parse().ok()? };
        Some(Self {
            id,
            parent: fields.get(1)?.parse().ok()?,
            name: name.into(),
            stopped: fields.first() == Some(&"T"),
        })
    }

    /// Returns this process, and then its ancestors.
    pub fn self_and_ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), |process| Self::read(process.parent)).take(256)
    }

    /// Returns a duplicate of the process's standard error descriptor.
    pub fn standard_error(&self) -> Option<OwnedFd> {
        pidfd_getfd(self.id.open_pidfd()?, 2, PidfdGetfdFlags::empty()).ok()
    }
}

/// Writes `line` to another process's stream if it can. A stream that stays full for a second is skipped.
pub fn write_best_effort(stream: &OwnedFd, line: &str) {
    if poll_fd(stream, PollFlags::OUT, Some(Duration::from_secs(1))) == PollFlags::OUT {
        let _ = rustix::io::write(stream, line.as_bytes());
    }
}

impl ProcessId {
    /// Returns the id of the process that has `pid` now.
    pub fn from_pid(pid: u32) -> Option<Self> {
        Some(ProcessInfo::read(pid.try_into().ok()?)?.id)
    }

    /// Opens a pidfd for the process. Returns `None` if the process is gone.
    pub fn open_pidfd(self) -> Option<OwnedFd> {
        let pidfd = pidfd_open(Pid::from_raw(self.pid.max(0))?, PidfdFlags::empty()).ok()?;
        ProcessInfo::read(self.pid).is_some_and(|process| process.id == self).then_some(pidfd)
    }
}

/// A file that holds a process's id, and one more number whose meaning is up to the caller.
pub struct PidFile(pub PathBuf);

impl PidFile {
    /// The line is padded to this length, so that the file can be rewritten in place even on a full disk.
    const LENGTH: usize = 120;

    pub fn write(&self, process: ProcessId, number: u64) -> io::Result<()> {
        let line = format!("{} {} {number} {}", process.pid, process.started, boot_id());
        let file = fs::File::options().write(true).create(true).truncate(false).open(&self.0)?;
        file.write_all_at(format!("{line:0$}\n", Self::LENGTH).as_bytes(), 0)
    }

    /// Returns the process, a pidfd for it, and the extra number. Returns `None` if the process has ended.
    pub fn read(&self) -> Option<(ProcessId, OwnedFd, u64)> {
        let line = fs::read_to_string(&self.0).ok()?;
        let mut words = line.split_whitespace();
        let process = ProcessId { pid: words.next()?.parse().ok()?, started: words.next()?.parse().ok()? };
        let number = words.next()?.parse().ok()?;
        if words.next().unwrap_or_default() != boot_id() {
            return None;
        }
        Some((process, process.open_pidfd()?, number))
    }
}

/// Returns the kernel's id for this boot. Start times can be compared only within one boot.
pub fn boot_id() -> String {
    static ID: LazyLock<String> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());
    ID.trim().to_owned()
}

/// Waits until `fd` has one of `events` or is closed at its other end, and returns the events, which are empty after a
/// timeout. A pidfd is readable once its process has ended.
pub fn poll_fd(fd: impl AsFd, events: PollFlags, timeout: Option<Duration>) -> PollFlags {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let mut fds = [PollFd::new(&fd, events)];
    let mut wait = || rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()));
    // A wait that has a timeout cannot be a deadlock.
    let result = if timeout.is_some() { progress::while_waiting(wait) } else { wait() };
    match result {
        Ok(_) => fds[0].revents(),
        Err(_) => PollFlags::ERR,
    }
}

/// Returns a file in memory that holds `bytes`, for a child's standard input. Unlike a pipe, it cannot fill up.
pub fn memory_file(bytes: &[u8]) -> io::Result<fs::File> {
    let file = fs::File::from(rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all_at(bytes, 0)?;
    Ok(file)
}
