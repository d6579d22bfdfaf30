//! The walls: namespaces, mounts, init and seccomp. The only unsafe code is here.
//!
//! A runner holds a [`Sandbox`]. Starting one runs this binary again as `enter`, which makes the namespaces and
//! forks `init`. Init builds the file system that `view` planned, gives up its privileges, and starts commands.

#![allow(unsafe_code)]

pub mod apparmor;
mod child;
mod diagnosis;
mod enter;
pub mod file_lease;
mod freeze;
mod handle;
mod init;
pub mod limits;
mod mounts;
pub mod network;
mod plan;
mod probe;
mod protocol;
pub mod syscalls;
pub mod view;

pub use diagnosis::Refusal;
pub use enter::main;
pub use handle::{Parts, Sandbox, Streams};
pub use probe::probe;
pub use protocol::{Ended, InitEvent, Stage, Start, receive_descriptor, send_descriptor};

/// Closes what this process inherited beyond its standard streams. A part that outlives the command that started it
/// must not hold that command's pipes open. Call it before opening anything.
pub fn close_inherited() {
    // SAFETY: the caller has opened nothing yet, so no value in this process owns a descriptor above 2.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// Returns in a process that is nobody's child and has no terminal, so that closing the starter's cannot reach it.
/// Call it before starting any thread.
pub fn detach() -> std::io::Result<()> {
    rustix::process::setsid()?;
    // SAFETY: the caller has started no thread, so the child's memory holds no lock that another had taken.
    if unsafe { nix::unistd::fork() }?.is_parent() {
        std::process::exit(0);
    }
    Ok(())
}
