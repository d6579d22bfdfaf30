//! PID 1 of a sandbox. When it ends, for any reason, the kernel ends every process inside.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{self, DumpableBehavior, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::child::Child;
use super::freeze::{Freezer, signal_all};
use super::mounts;
use super::plan::Plan;
use super::protocol::{
    Ended, InitCommand, InitEvent, Progress, Stage, Step, Wiring, receive_descriptor, send_descriptor,
};
use super::syscalls::seccomp;
use crate::os::message;

pub fn main(control: UnixStream) -> io::Result<()> {
    // A signal that PID 1 neither handles nor blocks is dropped.
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGUSR1]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let plan: Plan = message::read(&control)?;
    let Confined { freezer, listener, directories } = match confine(&plan) {
        Ok(confined) => confined,
        Err(failure) => return message::write(&control, &Progress::<()>::Err(failure)),
    };
    let (orders_for_sockets, theirs) = UnixStream::pair()?;
    message::write(&control, &Progress::Ok(()))?;
    for descriptor in directories.map(Some).into_iter().chain([Some(theirs.into()), listener]) {
        send_descriptor(&control, descriptor.as_ref().map(AsFd::as_fd))?;
    }
    serve(&plan, [&control, &orders_for_sockets], &signals, freezer)
}

struct Confined {
    freezer: Freezer,
    listener: Option<OwnedFd>,
    /// For the runner: `/proc`, `/dev/shm` and the project, as they are inside.
    directories: [OwnedFd; 3],
}

fn confine(plan: &Plan) -> Progress<Confined> {
    let stage = Stage::Namespaces;
    // Opened while the host's files can still be reached, so that a pause needs no help from the runner.
    let flags = plan
        .pause_flags
        .iter()
        .map(File::open)
        .collect::<io::Result<_>>()
        .step(Stage::Mounts, "open the pause flags")?;
    process::setsid().step(stage, "leave the runner's session")?;
    nix::unistd::sethostname("sandbox").step(stage, "set the host name")?;
    raise_loopback().step(stage, "bring up the loopback interface")?;
    mounts::build(plan)?;
    let open =
        |path: &Path| File::open(path).map(OwnedFd::from).step(Stage::Mounts, format_args!("open {}", path.display()));
    let directories = [open("/proc".as_ref())?, open("/dev/shm".as_ref())?, open(&plan.directory)?];

    // Nothing inside may read init's memory or take its descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step(stage, "protect init")?;
    drop_capabilities().step(stage, "drop all capabilities")?;
    thread::set_no_new_privs(true).step(stage, "rule out new privileges")?;
    let listener = match seccomp::install() {
        Err(_) if !plan.needs_listener => seccomp::install_unheard().map(|()| None),
        listener => listener.map(Some),
    };
    Ok(Confined {
        freezer: Freezer::new(flags),
        listener: listener.step(Stage::Filter, "install the filter")?,
        directories,
    })
}

/// Returns when the runner is gone.
fn serve(
    plan: &Plan,
    [control, mut sockets]: [&UnixStream; 2],
    signals: &SignalFd,
    mut freezer: Freezer,
) -> io::Result<()> {
    let mut makes_sockets = true;
    let mut running: Vec<(Option<u32>, Child)> = Vec::new();
    let mut waiting = Vec::new();
    let tell = |beside: Option<u32>, ended| match beside {
        Some(number) => message::write(control, &InitEvent::EndedBeside(number, ended)),
        None => message::write(control, &InitEvent::Ended(ended)),
    };
    loop {
        let mut ready =
            [control.as_fd(), signals.as_fd(), sockets.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut ready[..2 + usize::from(makes_sockets)], None))?;
        if !ready[2].revents().is_empty() {
            let mut is_v6 = [0];
            makes_sockets = sockets
                .read_exact(&mut is_v6)
                .and_then(|()| {
                    let family = if is_v6 == [0] { AddressFamily::INET } else { AddressFamily::INET6 };
                    let socket =
                        socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
                            .ok();
                    send_descriptor(sockets, socket.as_ref().map(AsFd::as_fd))
                })
                .is_ok();
        }
        if !ready[0].revents().is_empty() {
            match message::read(control) {
                Ok(InitCommand::Start { command, wiring, beside }) => {
                    let given = (wiring != Wiring::Terminal).then(|| receive_descriptor(control)).transpose()?;
                    waiting.push((beside, command, wiring, given));
                }
                Ok(InitCommand::End(number)) => {
                    waiting.retain(|(beside, ..)| *beside != Some(number));
                    running.iter().filter(|(beside, _)| *beside == Some(number)).for_each(|(_, child)| child.end());
                }
                Ok(InitCommand::Clear) => {
                    signal_all(Signal::SIGKILL);
                    while rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty())).is_ok() {}
                    (running, waiting) = Default::default();
                    message::write(control, &InitEvent::Cleared)?;
                }
                Err(_) => return Ok(()),
            }
        }
        while signals.read_signal()?.is_some() {}
        // What dies with a command stays unreaped until the next one, so that the runner's last count includes it.
        while !(running.is_empty() && waiting.is_empty())
            && let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG)
        {
            for (beside, child) in running.extract_if(.., |(_, child)| child.pid == pid.as_raw_nonzero().get()) {
                tell(beside, child.ended(status))?;
            }
        }
        if !freezer.follow_flags() {
            for (beside, command, wiring, given) in waiting.drain(..) {
                match Child::start(plan, &command, wiring, given) {
                    Ok(child) => running.push((beside, child)),
                    Err(error) => tell(beside, Ended::NotStarted(format!("cannot start a process: {error}")))?,
                }
            }
        }
    }
}

fn raise_loopback() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    let mut request = libc::ifreq {
        ifr_name: std::array::from_fn(|index| b"lo".get(index).map_or(0, |byte| *byte as libc::c_char)),
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short },
    };
    // SAFETY: SIOCSIFFLAGS takes a pointer to one `ifreq`, and `request` is one that outlives the call.
    nix::errno::Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &mut request) })?;
    Ok(())
}

fn drop_capabilities() -> io::Result<()> {
    for bit in 0..64 {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    let none = CapabilitySet::empty();
    Ok(thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}
