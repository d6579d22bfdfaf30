//! How each command ends. Trapping `exit_group` would tell on any kernel, but a signal can interrupt a trapped call, and
//! a program whose exit returns crashes.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFlags, Timespec, epoll, eventfd};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::lock;
use crate::domain::event::Event;
use crate::engine::evidence::journal::Journal;
use crate::os::process::{ProcessId, poll_fd};
use crate::os::thread;
use crate::sandbox::syscalls::exit;

/// Each takes one of the runner's descriptors.
const MOST_WATCHED: usize = 128;
const GATHERING: Duration = Duration::from_millis(10);

pub struct Exits(Arc<Shared>);

struct Shared {
    epoll: OwnedFd,
    /// Readable once nobody cares any more.
    stop: OwnedFd,
    watched: Mutex<HashMap<i32, (ProcessId, OwnedFd)>>,
    journal: Journal,
}

impl Exits {
    pub fn start(journal: Journal) -> io::Result<Self> {
        let (epoll, stop) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, eventfd(0, EventfdFlags::CLOEXEC)?);
        epoll::add(&epoll, &stop, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        let shared = Arc::new(Shared { epoll, stop, watched: Mutex::default(), journal });
        let own = shared.clone();
        let watch = move || {
            let mut is_patient = false;
            while poll_fd(&own.epoll, PollFlags::IN, None) != PollFlags::ERR
                && poll_fd(&own.stop, PollFlags::IN, Some(Duration::ZERO)).is_empty()
            {
                // To be woken for each of many short commands slows them.
                is_patient |= own.collect();
                if is_patient {
                    std::thread::sleep(GATHERING);
                }
            }
        };
        thread::spawn("command-exits", watch).map(|_| Self(shared))
    }

    /// Call while the process is held in a call, so that its number is still its own.
    pub fn watch(&self, process: ProcessId) {
        let mut watched = lock(&self.0.watched);
        let is_wanted = watched.len() < MOST_WATCHED && !watched.contains_key(&process.pid);
        let data = epoll::EventData::new_u64(process.pid.unsigned_abs().into());
        let pidfd =
            Pid::from_raw(process.pid).filter(|_| is_wanted).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let pidfd = pidfd.filter(|pidfd| epoll::add(&self.0.epoll, pidfd, data, epoll::EventFlags::IN).is_ok());
        watched.extend(pidfd.map(|pidfd| (process.pid, (process, pidfd))));
    }

    /// Records those that have ended by now.
    pub fn collect(&self) {
        self.0.collect();
    }
}

impl Shared {
    /// Says whether the kernel was seen to keep an exit status, so that there is no hurry to read one.
    fn collect(&self) -> bool {
        let mut is_kept = false;
        let (mut watched, mut ended) = (lock(&self.watched), Vec::with_capacity(MOST_WATCHED + 1));
        let _ = epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut ended), Some(&Timespec::default()));
        for (process, pidfd) in ended.iter().filter_map(|event| watched.remove(&i32::try_from(event.data.u64()).ok()?))
        {
            let _ = epoll::delete(&self.epoll, &pidfd);
            self.journal.record(Event::Exit { pid: process.pid, exit: exit::exit_status(process, &pidfd) });
            is_kept = is_kept || exit::is_status_kept(&pidfd);
        }
        is_kept
    }
}

impl Drop for Exits {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.0.stop, &1u64.to_ne_bytes());
    }
}
