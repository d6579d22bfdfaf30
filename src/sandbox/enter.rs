//! The short-lived process that makes the namespaces and leaves init behind in them.

use std::fs;
use std::io;
use std::os::unix::net::UnixStream;

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{ForkResult, fork};
use rustix::process::{getegid, geteuid};

use super::init;
use super::plan::inner_id;
use super::protocol::{Progress, Stage, Step};
use crate::os::message;

/// Standard input is the socket to the runner.
pub fn main() -> io::Result<()> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    // A runner may die at any moment, and that is no fault of its sandbox's.
    serve().or_else(|error| {
        if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) { Ok(()) } else { Err(error) }
    })
}

fn serve() -> io::Result<()> {
    let control = UnixStream::from(rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?);
    rustix::stdio::dup2_stdin(fs::File::open("/dev/null")?)?;
    let init = match enter() {
        Ok(ForkResult::Child) => return init::main(control),
        Ok(ForkResult::Parent { child }) => Ok(child.as_raw()),
        Err(failure) => Err(failure),
    };
    message::write(&control, &init)
}

fn enter() -> Progress<ForkResult> {
    let stage = Stage::Namespaces;
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER).step(stage, "make a user namespace")?;

    // One id each is all that may be mapped without privilege, and only once the other groups are fixed.
    fs::write("/proc/self/setgroups", "deny").step(stage, "fix the groups of the user namespace")?;
    fs::write("/proc/self/uid_map", format!("{} {user} 1", inner_id(user))).step(stage, "map your user id")?;
    fs::write("/proc/self/gid_map", format!("{} {group} 1", inner_id(group))).step(stage, "map your group id")?;

    let others = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    unshare(others).step(stage, "make the mount, PID, network, IPC, UTS and cgroup namespaces")?;

    // The first child is PID 1 of the new namespace.
    // SAFETY: this process has one thread, or the kernel would have refused it a user namespace.
    unsafe { fork() }.step(stage, "start init")
}
