//! The runner's hold on a sandbox. Dropping it ends every process inside.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use super::diagnosis::Refusal;
use super::limits::Meter;
use super::network::Inside;
use super::protocol::{InitCommand, InitEvent, Progress, Start, Wiring, receive_descriptor, send_descriptor};
use super::syscalls::listener::Listener;
use super::view::View;
use crate::error::ErrorContext;
use crate::os::process::{Process, ProcessId};
use crate::os::{message, own_program};
use crate::workspace::tree::Tree;

pub struct Sandbox {
    control: UnixStream,
    pidfd: OwnedFd,
    pub init: ProcessId,
    /// What each command starts with.
    pub env: BTreeMap<String, String>,
    /// Kept until the processes are gone, since only then can their cgroup be removed.
    meter: Option<Arc<Mutex<Meter>>>,
}

/// The runner's ways into a sandbox.
pub struct Parts {
    /// Absent only where config lets a run go without the filter.
    pub listener: Option<Listener>,
    pub meter: Arc<Mutex<Meter>>,
    /// The project as it is mounted inside.
    pub project: Tree,
    pub network: Inside,
}

pub enum Streams<'a> {
    Terminal,
    /// No input, and both outputs to this.
    Output(BorrowedFd<'a>),
    /// The slave of another PTY.
    OwnTerminal(BorrowedFd<'a>),
}

thread_local! {
    static EARLY: Cell<Option<JoinHandle<io::Result<Progress<Sandbox>>>>> = const { Cell::new(None) };
}

impl Sandbox {
    /// Makes the namespaces for this thread's next sandbox, while the caller prepares its files.
    pub fn begin_early() {
        EARLY.set(EARLY.take().or_else(|| std::thread::Builder::new().spawn(Self::enter).ok()));
    }

    /// Nothing runs inside until [`Self::run`], and no exec gets through unless the listener is served.
    pub fn start(view: &View<'_>) -> Result<(Self, Parts), Refusal> {
        let plan = view.plan().cannot("prepare the sandbox's files")?;
        let early = EARLY.take().and_then(|thread| thread.join().ok());
        let mut sandbox = early.unwrap_or_else(Self::enter).cannot("start the sandbox")??;
        let built =
            message::write(&sandbox.control, &plan).and_then(|()| message::read::<Progress<()>>(&sandbox.control));
        built.cannot("build the sandbox")??;
        let receive = || receive_descriptor(&sandbox.control).cannot("take over the sandbox");
        let (measured, project, maker) = ([receive()?, receive()?], receive()?.into(), receive()?);
        let listener = if plan.needs_listener { Some(receive()?) } else { receive().ok() }.map(Listener::new);
        let meter =
            Arc::new(Mutex::new(Meter::impose(view.role.limits, sandbox.init.pid, view.scratch.into(), measured)));
        (sandbox.meter, sandbox.env) = (Some(meter.clone()), plan.env);
        let network = Inside { maker: Mutex::new(maker.into()), init: sandbox.init };
        Ok((sandbox, Parts { listener, meter, project, network }))
    }

    fn enter() -> io::Result<Progress<Self>> {
        let (control, theirs) = UnixStream::pair()?;
        // Init's parent exits at once, and init is then this process's child to reap.
        process::set_child_subreaper(Some(process::getpid()))?;
        let status = own_program::command(own_program::SANDBOX).stdin(OwnedFd::from(theirs)).status();
        process::set_child_subreaper(None)?;
        status?;
        let pid = match message::read::<Progress<i32>>(&control)? {
            Ok(pid) => pid,
            Err(failure) => return Ok(Err(failure)),
        };
        let (Some(init), Some(pid)) = (Process::read(pid), Pid::from_raw(pid)) else {
            return Err(io::Error::other("/proc does not show its first process"));
        };
        Ok(Ok(Self {
            control,
            pidfd: process::pidfd_open(pid, PidfdFlags::empty())?,
            init: init.id,
            env: BTreeMap::new(),
            meter: None,
        }))
    }

    /// One command runs at a time. Its end arrives through [`Self::news`].
    pub fn run(&self, command: Start, streams: Streams<'_>) -> io::Result<()> {
        self.order(command, streams, None)
    }

    /// Any number of these run beside that one. The news of its end has `number`.
    pub fn run_beside(&self, number: u32, command: Start, streams: Streams<'_>) -> io::Result<()> {
        self.order(command, streams, Some(number))
    }

    pub fn end_beside(&self, number: u32) -> io::Result<()> {
        message::write(&self.control, &InitCommand::End(number))
    }

    fn order(&self, command: Start, streams: Streams<'_>, beside: Option<u32>) -> io::Result<()> {
        let (wiring, descriptor) = match streams {
            Streams::Terminal => (Wiring::Terminal, None),
            Streams::Output(output) => (Wiring::Output, Some(output)),
            Streams::OwnTerminal(terminal) => (Wiring::OwnTerminal, Some(terminal)),
        };
        message::write(&self.control, &InitCommand::Start { command, wiring, beside })?;
        descriptor.map_or(Ok(()), |descriptor| send_descriptor(&self.control, Some(descriptor)))
    }

    /// Ends every process inside, and leaves the sandbox ready for another command.
    pub fn clear(&self) -> io::Result<()> {
        message::write(&self.control, &InitCommand::Clear)
    }

    /// Blocks for each next one, and finishes when the sandbox is gone.
    pub fn news(&self) -> io::Result<impl Iterator<Item = InitEvent> + use<>> {
        let control = self.control.try_clone()?;
        Ok(std::iter::from_fn(move || message::read(&control).ok()))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        // The kernel lets init be reaped only after every other process of its namespace.
        let _ = rustix::io::retry_on_intr(|| process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED));
    }
}
