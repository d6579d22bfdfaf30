//! The init process, PID 1 of a sandbox. When it ends, for any reason, the kernel kills every process inside.

use std::fs::File;
use std::io::{self, Read};
use std::net::UdpSocket;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{self, DumpableBehavior, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::freeze::{Freezer, signal_all};
use super::init_child::InitChild;
use super::network::DNS_SERVER;
use super::plan::SandboxPlan;
use super::protocol::{
    CommandEnd, InitCommand, InitEvent, SandboxCommand, SetupContext, SetupResult, SetupStage, StdioMode,
    receive_descriptor, send_descriptor,
};
use super::syscalls::seccomp;
use super::{loopback, mounts};
use crate::os::message;

/// Builds the sandbox that the runner describes on `control`, and then serves the runner's commands.
pub fn main(control: UnixStream) -> io::Result<()> {
    // The kernel drops a signal that PID 1 neither handles nor blocks. SIGUSR1 says that one of the flag files that
    // pause the sandbox has changed.
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGUSR1]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let plan: SandboxPlan = message::read(&control)?;
    let BuiltSandbox { freezer, listener, descriptors } = match build_sandbox(&plan) {
        Ok(built) => built,
        Err(failure) => return message::write(&control, &SetupResult::<()>::Err(failure)),
    };
    let (socket_requests, runner_end) = UnixStream::pair()?;
    message::write(&control, &SetupResult::Ok(()))?;
    for descriptor in descriptors {
        send_descriptor(&control, Some(descriptor.as_fd()))?;
    }
    send_descriptor(&control, Some(runner_end.as_fd()))?;
    send_descriptor(&control, listener.as_ref().map(AsFd::as_fd))?;
    // Init must not keep its own copies, or it would not notice when the runner closes them.
    drop(runner_end);
    drop(listener);
    serve(&plan, &control, &socket_requests, &signals, freezer)
}

/// What init has once the sandbox is built.
struct BuiltSandbox {
    freezer: Freezer,
    /// The seccomp listener, unless the host cannot provide one and the plan does not need one.
    listener: Option<OwnedFd>,
    /// `/proc`, `/dev/shm` and the project, as they are mounted inside, and the DNS server's socket. These are passed to
    /// the runner.
    descriptors: [OwnedFd; 4],
}

/// Builds the file system, drops all privileges, and installs the seccomp filter.
fn build_sandbox(plan: &SandboxPlan) -> SetupResult<BuiltSandbox> {
    let stage = SetupStage::Namespaces;
    // The flag files are opened while the host's files are still reachable, so that a pause needs no help from the
    // runner.
    let flags = plan
        .pause_flags
        .iter()
        .map(File::open)
        .collect::<io::Result<_>>()
        .setup_context(SetupStage::Mounts, "open the pause flags")?;
    process::setsid().setup_context(stage, "leave the runner's session")?;
    nix::unistd::sethostname("sandbox").setup_context(stage, "set the host name")?;
    loopback::bring_up().setup_context(stage, "bring up the loopback interface")?;
    mounts::build(plan)?;
    let open = |path: &Path| {
        File::open(path).map(OwnedFd::from).setup_context(SetupStage::Mounts, format_args!("open {}", path.display()))
    };
    let dns_socket = UdpSocket::bind(DNS_SERVER).setup_context(stage, "open the DNS server's port")?;
    let descriptors = [open("/proc".as_ref())?, open("/dev/shm".as_ref())?, open(&plan.project)?, dns_socket.into()];

    // Nothing inside may read init's memory or take its descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).setup_context(stage, "protect init")?;
    drop_capabilities().setup_context(stage, "drop all capabilities")?;
    thread::set_no_new_privs(true).setup_context(stage, "rule out new privileges")?;
    let listener = match seccomp::install(plan.filter_options) {
        Err(_) if !plan.needs_listener => seccomp::install_without_listener().map(|()| None),
        listener => listener.map(Some),
    };
    Ok(BuiltSandbox {
        freezer: Freezer::new(flags),
        listener: listener.setup_context(SetupStage::Filter, "install the filter")?,
        descriptors,
    })
}

/// A command that the runner has asked for, and that starts as soon as the sandbox is not frozen.
struct QueuedCommand {
    /// The number of a side command, or `None` for the main command.
    side_id: Option<u32>,
    command: SandboxCommand,
    stdio_mode: StdioMode,
    stream: Option<OwnedFd>,
}

/// Init's main loop: starts and reaps commands, creates sockets, and follows the pause flags. Returns when the runner
/// is gone.
fn serve(
    plan: &SandboxPlan,
    control: &UnixStream,
    socket_requests: &UnixStream,
    signals: &SignalFd,
    mut freezer: Freezer,
) -> io::Result<()> {
    let mut serves_sockets = true;
    let mut running: Vec<(Option<u32>, InitChild)> = Vec::new();
    let mut queued: Vec<QueuedCommand> = Vec::new();
    let report_end = |side_id: Option<u32>, outcome| match side_id {
        Some(number) => message::write(control, &InitEvent::SideEnded(number, outcome)),
        None => message::write(control, &InitEvent::Ended(outcome)),
    };
    loop {
        let descriptors = [control.as_fd(), signals.as_fd(), socket_requests.as_fd()];
        let mut polled = descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
        let count = if serves_sockets { 3 } else { 2 };
        rustix::io::retry_on_intr(|| poll(&mut polled[..count], None))?;
        let [has_command, _, has_socket_request] = polled.map(|descriptor| !descriptor.revents().is_empty());
        if has_socket_request {
            serves_sockets = serve_socket_request(socket_requests).is_ok();
        }
        if has_command {
            match message::read(control) {
                Ok(InitCommand::Start { command, stdio_mode, side_id }) => {
                    let stream =
                        if stdio_mode == StdioMode::Terminal { None } else { Some(receive_descriptor(control)?) };
                    queued.push(QueuedCommand { side_id, command, stdio_mode, stream });
                }
                Ok(InitCommand::KillSide(number)) => {
                    queued.retain(|command| command.side_id != Some(number));
                    for (side_id, child) in &running {
                        if *side_id == Some(number) {
                            child.kill();
                        }
                    }
                }
                Ok(InitCommand::Clear) => {
                    signal_all(Signal::SIGKILL);
                    while rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty())).is_ok() {}
                    running.clear();
                    queued.clear();
                    message::write(control, &InitEvent::Cleared)?;
                }
                Err(_) => return Ok(()),
            }
        }
        while signals.read_signal()?.is_some() {}
        // Processes that die with a command stay unreaped until the next command, so that the runner's last count of
        // processes includes them.
        while !(running.is_empty() && queued.is_empty())
            && let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG)
        {
            for (side_id, child) in running.extract_if(.., |(_, child)| child.pid == pid.as_raw_nonzero().get()) {
                report_end(side_id, child.into_outcome(status))?;
            }
        }
        if !freezer.sync_with_pause_flags() {
            for QueuedCommand { side_id, command, stdio_mode, stream } in queued.drain(..) {
                match InitChild::start(plan, &command, stdio_mode, stream) {
                    Ok(child) => running.push((side_id, child)),
                    Err(error) => {
                        report_end(side_id, CommandEnd::NotStarted(format!("cannot start a process: {error}")))?
                    }
                }
            }
        }
    }
}

/// Reads one request, which is a byte that is 0 for IPv4 and 1 for IPv6, and sends back a new TCP socket.
fn serve_socket_request(mut requests: &UnixStream) -> io::Result<()> {
    let mut is_v6 = [0];
    requests.read_exact(&mut is_v6)?;
    let family = if is_v6 == [0] { AddressFamily::INET } else { AddressFamily::INET6 };
    // If the socket cannot be created, the reply has no descriptor, which the runner sees as an error.
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None).ok();
    send_descriptor(requests, socket.as_ref().map(AsFd::as_fd))
}

fn drop_capabilities() -> io::Result<()> {
    for bit in 0..64 {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // The kernel rejects the first bit past the last capability that it knows.
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    let none = CapabilitySet::empty();
    Ok(thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}
