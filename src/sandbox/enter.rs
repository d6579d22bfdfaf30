//! The short-lived process that creates a sandbox's namespaces, forks init into them, and exits.

use std::fs;
use std::io;
use std::os::unix::net::UnixStream;

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{ForkResult, fork};
use rustix::process::{getegid, geteuid};

use super::init;
use super::plan::inner_id;
use super::protocol::{SetupContext, SetupResult, SetupStage};
use crate::os::message;

/// The entry point of that process, and of init after the fork. Standard input is the socket to the runner.
pub fn main() -> io::Result<()> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match serve() {
        // A runner may die at any moment, and that is not an error in its sandbox.
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => Ok(()),
        result => result,
    }
}

/// Forks init. The parent then sends the runner init's pid, or the failure.
fn serve() -> io::Result<()> {
    let control = UnixStream::from(rustix::io::fcntl_dupfd_cloexec(rustix::stdio::stdin(), 3)?);
    rustix::stdio::dup2_stdin(fs::File::open("/dev/null")?)?;
    let init_pid = match unshare_and_fork() {
        Ok(ForkResult::Child) => return init::main(control),
        Ok(ForkResult::Parent { child }) => Ok(child.as_raw()),
        Err(failure) => Err(failure),
    };
    message::write(&control, &init_pid)
}

fn unshare_and_fork() -> SetupResult<ForkResult> {
    let stage = SetupStage::Namespaces;
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    unshare(CloneFlags::CLONE_NEWUSER).setup_context(stage, "make a user namespace")?;

    // Without privilege only one uid and one gid may be mapped, and only after `setgroups` has been denied.
    fs::write("/proc/self/setgroups", "deny").setup_context(stage, "fix the groups of the user namespace")?;
    fs::write("/proc/self/uid_map", format!("{} {user} 1", inner_id(user))).setup_context(stage, "map your user id")?;
    fs::write("/proc/self/gid_map", format!("{} {group} 1", inner_id(group)))
        .setup_context(stage, "map your group id")?;

    let others = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    unshare(others).setup_context(stage, "make the mount, PID, network, IPC, UTS and cgroup namespaces")?;

    // The first child is PID 1 of the new namespace.
    // SAFETY: this process has one thread, or the kernel would have refused it a user namespace.
    unsafe { fork() }.setup_context(stage, "start init")
}
