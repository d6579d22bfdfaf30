//! The runner's end of the filter: calls arrive here, and stay held until they are answered.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;
use rustix::event::PollFlags;
use rustix::fs::FileType;

use crate::os::process::{Process, ready, tell};
use crate::policy::commands::invocation::is_shell;

/// Wakes the listener on the caller's own CPU. Linux 6.6 and later.
const SYNC_WAKE_UP: u64 = 1;

pub struct Listener(Arc<OwnedFd>);

/// A system call whose thread waits for an answer.
#[derive(Clone)]
pub struct Call {
    listener: Arc<OwnedFd>,
    id: u64,
    /// As the host numbers it.
    pub thread: i32,
    pub(super) data: libc::seccomp_data,
}

impl Listener {
    pub(in crate::sandbox) fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: this request takes its flags by value and touches no memory. An older kernel only gives an error.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(Arc::new(descriptor))
    }

    /// `None` once the sandbox is gone.
    pub fn next_call(&self) -> Option<Call> {
        while ready(&*self.0, PollFlags::IN, None).contains(PollFlags::IN) {
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut notice = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // SAFETY: the request's number encodes the size of `seccomp_notif`, and `notice` is one, zeroed as required.
            match Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) })
            {
                Ok(_) => {
                    return Some(Call {
                        listener: self.0.clone(),
                        id: notice.id,
                        thread: notice.pid as i32,
                        data: notice.data,
                    });
                }
                Err(Errno::ENOENT | Errno::EINTR) => {}
                Err(_) => break,
            }
        }
        None
    }
}

impl Call {
    /// False once a signal has cancelled the call. Until then its thread's number cannot have been reused.
    pub fn is_waiting(&self) -> bool {
        // SAFETY: the request reads one u64, and `self.id` is one.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.id) == 0 }
    }

    /// False if the call was no longer waiting.
    pub fn allow(&self) -> bool {
        self.answer(0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)
    }

    pub fn fail(&self, errno: Errno) {
        self.answer(-(errno as i32), 0);
    }

    /// Writes `line` to the caller's standard error, then fails the call.
    pub fn refuse(&self, line: String) {
        self.say_then(line, |call| call.fail(Errno::EPERM));
    }

    /// The same, and then lets the call go on.
    pub fn warn(&self, line: String) {
        self.say_then(line, |call| _ = call.allow());
    }

    /// The stream may be a full pipe, so a thread does it.
    fn say_then(&self, line: String, answer: fn(&Self)) {
        let call = self.clone();
        let say = move || {
            call.standard_errors().iter().for_each(|stream| tell(stream, &line));
            answer(&call);
        };
        if std::thread::Builder::new().spawn(say).is_err() {
            answer(self);
        }
    }

    /// The process that the calling thread belongs to.
    pub fn process(&self) -> Option<i32> {
        let status = fs::read(format!("/proc/{}/status", self.thread)).ok()?;
        String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
    }

    pub fn is_exec(&self) -> bool {
        matches!(self.data.nr.into(), libc::SYS_execve | libc::SYS_execveat)
    }

    /// Python, Node and the like throw away what they captured from a program that could not start.
    /// So where one of them is the parent, its own standard error is told too.
    fn standard_errors(&self) -> Vec<OwnedFd> {
        let caller = self.process().and_then(Process::read);
        let Some((own, caller)) = caller.and_then(|caller| Some((caller.standard_error()?, caller))) else {
            return Vec::new();
        };
        let about = |stream: &OwnedFd| {
            rustix::fs::fstat(stream).ok().map(|it| (FileType::from_raw_mode(it.st_mode), it.st_ino))
        };
        let is_captured = self.is_exec() && matches!(about(&own), Some((FileType::Fifo | FileType::Socket, _)));
        let has_forked =
            |parent: &Process| parent.name == caller.name && !is_shell(&parent.name) && parent.name != "checkrein";
        let parent = Process::read(caller.parent).filter(|parent| is_captured && has_forked(parent));
        let parents = parent.and_then(|parent| parent.standard_error()).filter(|parents| about(parents) != about(&own));
        if self.is_waiting() { [own].into_iter().chain(parents).collect() } else { Vec::new() }
    }

    fn answer(&self, error: i32, flags: u32) -> bool {
        let answer = libc::seccomp_notif_resp { id: self.id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`, and `answer` is one.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) == 0 }
    }
}
