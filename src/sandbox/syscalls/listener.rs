//! The runner's end of the seccomp filter. Held system calls arrive here, and stay blocked until they are answered.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;
use rustix::event::PollFlags;
use rustix::fs::FileType;

use crate::os::process::{ProcessInfo, poll_fd, write_best_effort};
use crate::policy::commands::invocation::is_shell;

/// The flag that wakes the listener on the caller's own CPU, which is faster. It needs Linux 6.6.
const SYNC_WAKE_UP: u64 = 1;

/// The seccomp notification descriptor of one sandbox.
pub struct SeccompListener(Arc<OwnedFd>);

/// A system call whose thread waits for an answer.
#[derive(Clone)]
pub struct HeldSyscall {
    listener: Arc<OwnedFd>,
    id: u64,
    /// The id of the calling thread, as the host sees it.
    pub thread: i32,
    pub(super) data: libc::seccomp_data,
}

impl SeccompListener {
    /// Allows every held call, until the sandbox is gone.
    pub fn allow_all(&self) {
        while let Some(call) = self.next_call() {
            call.allow();
        }
    }

    pub(in crate::sandbox) fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: this request takes its flags by value and touches no memory. An older kernel only gives an error.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(Arc::new(descriptor))
    }

    /// Blocks until the next call arrives. Returns `None` once the sandbox is gone.
    pub fn next_call(&self) -> Option<HeldSyscall> {
        while poll_fd(&*self.0, PollFlags::IN, None).contains(PollFlags::IN) {
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut notice = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            // SAFETY: the request's number encodes the size of `seccomp_notif`, and `notice` is one, zeroed as
            // required.
            match Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) })
            {
                Ok(_) => {
                    return Some(HeldSyscall {
                        listener: self.0.clone(),
                        id: notice.id,
                        thread: notice.pid as i32,
                        data: notice.data,
                    });
                }
                // A signal cancelled the call before it could be received, or interrupted this thread.
                Err(Errno::ENOENT | Errno::EINTR) => {}
                Err(_) => break,
            }
        }
        None
    }
}

impl HeldSyscall {
    /// Returns false once a signal has cancelled the call. Until then, the thread's id cannot have been reused.
    pub fn is_waiting(&self) -> bool {
        // SAFETY: the request reads one u64, and `self.id` is one.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.id) == 0 }
    }

    /// Lets the call proceed. Returns false if it was no longer waiting.
    pub fn allow(&self) -> bool {
        self.answer(0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)
    }

    /// Makes the call return 0 without running it.
    pub fn succeed(&self) {
        self.answer(0, 0);
    }

    /// Makes the call fail with `errno`.
    pub fn fail(&self, errno: Errno) {
        self.answer(-(errno as i32), 0);
    }

    /// Writes `line` to the caller's standard error, then fails the call.
    pub fn deny(&self, line: String) {
        self.write_then_answer(line, |call| call.fail(Errno::EPERM));
    }

    /// Writes `line` to the caller's standard error, then lets the call proceed.
    pub fn warn(&self, line: String) {
        self.write_then_answer(line, |call| {
            call.allow();
        });
    }

    /// Writes `line` to the caller's standard error, and then calls `answer`. A new thread does this, because the
    /// stream may be a full pipe. If no thread can be spawned, the call is answered without the message.
    fn write_then_answer(&self, line: String, answer: fn(&Self)) {
        let call = self.clone();
        let write_and_answer = move || {
            for stream in call.standard_errors() {
                write_best_effort(&stream, &line);
            }
            answer(&call);
        };
        if std::thread::Builder::new().name("syscall-message".into()).spawn(write_and_answer).is_err() {
            answer(self);
        }
    }

    /// Returns the pid of the process that the calling thread belongs to.
    pub fn process(&self) -> Option<i32> {
        let status = fs::read(format!("/proc/{}/status", self.thread)).ok()?;
        String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
    }

    pub fn is_connect(&self) -> bool {
        libc::c_long::from(self.data.nr) == libc::SYS_connect
    }

    pub fn is_exec(&self) -> bool {
        matches!(self.data.nr.into(), libc::SYS_execve | libc::SYS_execveat)
    }

    /// Returns the streams on which to explain an answer, starting with the caller's standard error. Python, Node and
    /// similar programs discard the output that they captured from a child that could not start. So if the caller is a
    /// fork of such a program, its parent's standard error is returned too.
    fn standard_errors(&self) -> Vec<OwnedFd> {
        let Some(caller) = self.process().and_then(ProcessInfo::read) else { return Vec::new() };
        let Some(stderr) = caller.standard_error() else { return Vec::new() };
        let type_and_inode = |stream: &OwnedFd| {
            rustix::fs::fstat(stream).ok().map(|stat| (FileType::from_raw_mode(stat.st_mode), stat.st_ino))
        };
        let own = type_and_inode(&stderr);
        let is_captured = self.is_exec() && matches!(own, Some((FileType::Fifo | FileType::Socket, _)));
        let mut streams = vec![stderr];
        if is_captured
            && let Some(parent) = ProcessInfo::read(caller.parent)
            && parent.name == caller.name
            && !is_shell(&parent.name)
            && parent.name != "checkrein"
            && let Some(parent_stderr) = parent.standard_error()
            && type_and_inode(&parent_stderr) != own
        {
            streams.push(parent_stderr);
        }
        // If the call was cancelled meanwhile, the pid may have been reused, and the streams may be another process's.
        if self.is_waiting() { streams } else { Vec::new() }
    }

    fn answer(&self, error: i32, flags: u32) -> bool {
        let answer = libc::seccomp_notif_resp { id: self.id, val: 0, error, flags };
        // SAFETY: the request reads one `seccomp_notif_resp`, and `answer` is one.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) == 0 }
    }
}
