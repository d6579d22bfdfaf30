//! A caller that waits for the user's answer.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::sync::oneshot;

use crate::domain::gate::GateAnswer;
use crate::engine::runner::filter::BlockedCall;
use crate::engine::runner::job::JobMessage;
use crate::os::process::poll_fd;
use crate::os::thread;

/// A caller that waits at a gate.
pub enum Asker {
    /// A held system call, with a pidfd that becomes readable once the calling process has ended.
    Syscall(Box<BlockedCall>, Option<Arc<OwnedFd>>),
    /// A network connection, a `checkrein agent` command or a caller on a worker, which gets its answer through this channel.
    Channel(oneshot::Sender<GateAnswer>),
}

impl Asker {
    /// Wraps a held call, and starts a thread that wakes the runner when the calling process ends.
    pub fn watch(held: Box<BlockedCall>, sender: &Sender<JobMessage>) -> Self {
        let pidfd =
            held.call.process().and_then(Pid::from_raw).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let process = pidfd.map(Arc::new);
        let watched = process.clone();
        let sender = sender.clone();
        // Without the thread, the caller's end is only noticed at the next wake-up.
        let _ = thread::spawn("asker-exit", move || {
            if let Some(process) = &watched {
                poll_fd(process, PollFlags::IN, None);
            }
            sender.send(JobMessage::Wake).is_ok()
        });
        Self::Syscall(held, process)
    }

    /// Returns this caller's held call if `held` repeats it. A signal cancels a held call, which the process then makes
    /// again.
    pub fn call_repeated_by(&mut self, held: &BlockedCall) -> Option<&mut Box<BlockedCall>> {
        match self {
            Self::Syscall(earlier, _)
                if earlier.caller.id == held.caller.id && earlier.request.is_same(&held.request) =>
            {
                Some(earlier)
            }
            _ => None,
        }
    }

    pub fn has_gone(&self) -> bool {
        match self {
            Self::Syscall(_, Some(process)) => !poll_fd(process, PollFlags::IN, Some(Duration::ZERO)).is_empty(),
            Self::Syscall(held, None) => !held.call.is_waiting(),
            Self::Channel(reply) => reply.is_closed(),
        }
    }
}
