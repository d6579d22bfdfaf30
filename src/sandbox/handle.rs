//! The runner's handle to a sandbox: starts it, runs commands in it, and ends it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use rustix::process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use super::diagnosis::SandboxStartError;
use super::limits::ResourceMeter;
use super::network::SandboxNetwork;
use super::plan::MountTable;
use super::protocol::{
    InitCommand, InitEvent, SandboxCommand, SetupResult, StdioMode, receive_descriptor, send_descriptor,
};
use super::syscalls::listener::SeccompListener;
use super::view::SandboxView;
use crate::error::ErrorContext;
use crate::os::process::{ProcessId, ProcessInfo};
use crate::os::progress;
use crate::os::{message, own_program};
use crate::workspace::tree::FileTree;

/// A running sandbox. Dropping this kills every process inside.
pub struct Sandbox {
    control: UnixStream,
    pidfd: OwnedFd,
    pub init: ProcessId,
    /// The environment that each command starts with.
    pub env: BTreeMap<String, String>,
    pub mounts: Arc<MountTable>,
    /// The meter is kept alive until the processes are gone, because only then can their cgroup be removed.
    meter: Option<Arc<Mutex<ResourceMeter>>>,
}

/// The handles through which the runner watches a sandbox and reaches into it.
pub struct SandboxAccess {
    /// The seccomp listener. This is `None` only if the config lets a run go without the syscall filter.
    pub listener: Option<SeccompListener>,
    pub meter: Arc<Mutex<ResourceMeter>>,
    /// The project as it is mounted inside.
    pub project: FileTree,
    pub network: SandboxNetwork,
    /// What the user should know about things that the sandbox did not get.
    pub problems: Vec<String>,
}

/// Where a command's standard streams are connected.
pub enum CommandStdio<'a> {
    /// The sandbox's terminal.
    Terminal,
    /// No input, and both outputs go to this descriptor.
    Output(BorrowedFd<'a>),
    /// The slave of another PTY.
    OwnTerminal(BorrowedFd<'a>),
}

thread_local! {
    /// The thread that is creating the namespaces for this thread's next sandbox.
    static PRESTARTED: Cell<Option<JoinHandle<io::Result<SetupResult<Sandbox>>>>> = const { Cell::new(None) };
}

impl Sandbox {
    /// Starts creating the namespaces for this thread's next sandbox in the background, while the caller prepares the
    /// files.
    pub fn prestart() {
        // If the thread cannot be spawned, `start` creates the namespaces itself.
        let spawn = || std::thread::Builder::new().name("sandbox-start".into()).spawn(Self::spawn_init).ok();
        PRESTARTED.set(PRESTARTED.take().or_else(spawn));
    }

    /// Builds the sandbox that `view` describes. Nothing runs inside until [`Self::run`], and every exec blocks until
    /// the caller answers it through the listener.
    pub fn start(view: &SandboxView<'_>) -> Result<(Self, SandboxAccess), SandboxStartError> {
        let plan = view.plan().cannot("prepare the sandbox's files")?;
        let prestarted = PRESTARTED.take().and_then(|thread| progress::while_waiting(|| thread.join()).ok());
        let mut sandbox =
            prestarted.unwrap_or_else(|| progress::while_waiting(Self::spawn_init)).cannot("start the sandbox")??;
        let built = message::write(&sandbox.control, &plan)
            .and_then(|()| progress::while_waiting(|| message::read::<SetupResult<()>>(&sandbox.control)));
        built.cannot("build the sandbox")??;
        let receive = || receive_descriptor(&sandbox.control).cannot("take over the sandbox");
        // Init sends these in this order.
        let proc = receive()?;
        let shared_memory = receive()?;
        let project = receive()?.into();
        let dns_socket = receive()?.into();
        let socket_requests = receive()?;
        let listener = if plan.needs_listener { Some(receive()?) } else { receive().ok() };
        let listener = listener.map(SeccompListener::new);
        let meter = ResourceMeter::apply_limits(
            view.role.limits,
            sandbox.init.pid,
            view.written_directories(),
            proc,
            shared_memory,
        );
        let meter = Arc::new(Mutex::new(meter));
        sandbox.meter = Some(meter.clone());
        sandbox.env = plan.env;
        sandbox.mounts = Arc::new(plan.mounts);
        let network = SandboxNetwork {
            socket_requests: Mutex::new(socket_requests.into()),
            init: sandbox.init,
            dns_socket,
            package_settings: plan.package_settings,
        };
        Ok((sandbox, SandboxAccess { listener, meter, project, network, problems: plan.problems }))
    }

    /// Creates the namespaces, with an init process in them that waits for its plan.
    fn spawn_init() -> io::Result<SetupResult<Self>> {
        let (control, init_end) = UnixStream::pair()?;
        // Init's parent exits at once. As a subreaper, this process inherits init and can reap it later.
        // The setting holds for the whole process, so only one thread at a time may use it.
        static SUBREAPER: Mutex<()> = Mutex::new(());
        let subreaper = SUBREAPER.lock().unwrap_or_else(PoisonError::into_inner);
        process::set_child_subreaper(Some(process::getpid()))?;
        let status = own_program::command(own_program::SANDBOX_ARG).stdin(OwnedFd::from(init_end)).status();
        process::set_child_subreaper(None)?;
        drop(subreaper);
        status?;
        let pid = match message::read::<SetupResult<i32>>(&control)? {
            Ok(pid) => pid,
            Err(failure) => return Ok(Err(failure)),
        };
        let (Some(init), Some(pid)) = (ProcessInfo::read(pid), Pid::from_raw(pid)) else {
            return Err(io::Error::other("/proc does not show the sandbox's init process"));
        };
        Ok(Ok(Self {
            control,
            pidfd: process::pidfd_open(pid, PidfdFlags::empty())?,
            init: init.id,
            env: BTreeMap::new(),
            mounts: Arc::default(),
            meter: None,
        }))
    }

    /// Starts the main command, of which one runs at a time. Its end is reported through [`Self::events`].
    pub fn run(&self, command: SandboxCommand, streams: CommandStdio<'_>) -> io::Result<()> {
        self.send_start(command, streams, None)
    }

    /// Starts a side command, of which any number may run beside the main one. The event for its end carries `number`.
    pub fn run_side_command(&self, number: u32, command: SandboxCommand, streams: CommandStdio<'_>) -> io::Result<()> {
        self.send_start(command, streams, Some(number))
    }

    /// Kills the side command with this `number`, and its process group.
    pub fn kill_side_command(&self, number: u32) -> io::Result<()> {
        message::write(&self.control, &InitCommand::KillSide(number))
    }

    fn send_start(&self, command: SandboxCommand, streams: CommandStdio<'_>, side_id: Option<u32>) -> io::Result<()> {
        let (stdio_mode, descriptor) = match streams {
            CommandStdio::Terminal => (StdioMode::Terminal, None),
            CommandStdio::Output(output) => (StdioMode::Output, Some(output)),
            CommandStdio::OwnTerminal(terminal) => (StdioMode::OwnTerminal, Some(terminal)),
        };
        message::write(&self.control, &InitCommand::Start { command, stdio_mode, side_id })?;
        if descriptor.is_some() {
            send_descriptor(&self.control, descriptor)?;
        }
        Ok(())
    }

    /// Ends every process inside, and leaves the sandbox ready for another command.
    pub fn clear(&self) -> io::Result<()> {
        message::write(&self.control, &InitCommand::Clear)
    }

    /// Returns an iterator that blocks for each of init's events, and ends when the sandbox is gone.
    pub fn events(&self) -> io::Result<impl Iterator<Item = InitEvent> + use<>> {
        let control = self.control.try_clone()?;
        Ok(std::iter::from_fn(move || message::read(&control).ok()))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Sandbox {
    /// Makes init read the flag files that pause the sandbox again.
    pub fn reread_pause_flags(&self) {
        // This fails only if init is gone.
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::USR1);
    }

    /// Kills every process inside, and waits until they are gone.
    pub fn kill(&self) {
        // Both calls fail only if init is already gone.
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        // The kernel lets init be reaped only after every other process of its namespace.
        let _ = progress::while_waiting(|| {
            rustix::io::retry_on_intr(|| process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED))
        });
    }
}
