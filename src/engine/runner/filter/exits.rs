//! Records how each command ends, by watching pidfds. Trapping `exit_group` would work on any kernel, but a signal can
//! interrupt a trapped call, and a program crashes if its exit call returns.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFlags, Timespec, epoll, eventfd};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::lock;
use crate::domain::event::Event;
use crate::engine::evidence::event_writer::EventWriter;
use crate::os::process::{ProcessId, poll_fd};
use crate::os::thread;
use crate::sandbox::syscalls::exit;

/// The most processes to watch at once. Each takes one of the runner's file descriptors.
const MAX_WATCHED: usize = 128;
/// How long to wait for further exits before reading them.
const BATCH_DELAY: Duration = Duration::from_millis(10);

/// A handle on the watching thread. Dropping the handle stops the thread.
pub struct ExitWatcher(Arc<ExitWatcherState>);

struct ExitWatcherState {
    epoll: OwnedFd,
    /// An eventfd that becomes readable when the thread should stop.
    stop: OwnedFd,
    watched: Mutex<HashMap<i32, WatchedProcess>>,
    /// When a process was last offered for watching.
    last_start: Mutex<Option<Instant>>,
    event_writer: EventWriter,
}

struct WatchedProcess {
    process: ProcessId,
    pidfd: OwnedFd,
    started_at: Instant,
}

impl ExitWatcher {
    pub fn start(event_writer: EventWriter) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        epoll::add(&epoll, &stop, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        let shared = Arc::new(ExitWatcherState {
            epoll,
            stop,
            watched: Mutex::default(),
            last_start: Mutex::default(),
            event_writer,
        });
        let thread_state = shared.clone();
        let watch = move || {
            let mut can_batch = false;
            while poll_fd(&thread_state.epoll, PollFlags::IN, None) != PollFlags::ERR
                && poll_fd(&thread_state.stop, PollFlags::IN, Some(Duration::ZERO)).is_empty()
            {
                // Waking for each of many short commands slows them down, so exits are batched where that is safe.
                can_batch |= thread_state.record_exits();
                if can_batch {
                    std::thread::sleep(BATCH_DELAY);
                }
            }
        };
        thread::spawn("command-exits", watch).map(|_| Self(shared))
    }

    /// Starts watching a process. Call this while the process is held in a system call, so that its pid cannot have
    /// been reused.
    pub fn watch(&self, process: ProcessId) {
        *lock(&self.0.last_start) = Some(Instant::now());
        let mut watched = lock(&self.0.watched);
        if watched.len() >= MAX_WATCHED || watched.contains_key(&process.pid) {
            return;
        }
        // If the process cannot be watched, the evidence only lacks its exit status.
        let Some(pid) = Pid::from_raw(process.pid) else { return };
        let Ok(pidfd) = pidfd_open(pid, PidfdFlags::empty()) else { return };
        let data = epoll::EventData::new_u64(process.pid.unsigned_abs().into());
        if epoll::add(&self.0.epoll, &pidfd, data, epoll::EventFlags::IN).is_ok() {
            watched.insert(process.pid, WatchedProcess { process, pidfd, started_at: Instant::now() });
        }
    }

    pub fn has_any_started_since(&self, time: Instant) -> bool {
        lock(&self.0.last_start).is_some_and(|start| start >= time)
    }

    /// Returns whether a command that started at or after `time` is still running.
    pub fn is_any_running_since(&self, time: Instant) -> bool {
        lock(&self.0.watched).values().any(|watched| watched.started_at >= time)
    }

    /// Records the exit of each watched process that has ended.
    pub fn record_exits(&self) {
        self.0.record_exits();
    }
}

impl ExitWatcherState {
    /// Records the exit of each watched process that has ended. Returns true if this showed that the kernel still
    /// reports the exit status of a reaped process, in which case there is no hurry to read one.
    fn record_exits(&self) -> bool {
        let mut is_kept = false;
        let mut watched = lock(&self.watched);
        let mut ended = Vec::with_capacity(MAX_WATCHED + 1);
        let _ = epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut ended), Some(&Timespec::default()));
        for WatchedProcess { process, pidfd, .. } in
            ended.iter().filter_map(|event| watched.remove(&i32::try_from(event.data.u64()).ok()?))
        {
            let _ = epoll::delete(&self.epoll, &pidfd);
            self.event_writer.record(Event::Exit { pid: process.pid, exit: exit::exit_status(process, &pidfd) });
            is_kept = is_kept || exit::has_status_after_reaping(&pidfd);
        }
        is_kept
    }
}

impl Drop for ExitWatcher {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.0.stop, &1u64.to_ne_bytes());
    }
}
