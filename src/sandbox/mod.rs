//! The sandbox: namespaces, mounts, the init process, seccomp and resource limits. All of checkrein's unsafe code is
//! here.
//!
//! A runner owns a [`Sandbox`]. Starting one runs this binary again as the process in `enter`, which creates the
//! namespaces and forks `init`. Init builds the file system that `view` planned, drops its privileges, and starts
//! commands.

#![allow(unsafe_code)]

pub mod apparmor;
mod diagnosis;
mod enter;
pub mod file_lease;
mod freeze;
mod handle;
mod init;
mod init_child;
pub mod limits;
mod loopback;
mod mounts;
pub mod network;
mod plan;
pub mod ports;
mod probe;
mod protocol;
pub mod syscalls;
pub mod view;

pub use diagnosis::SandboxStartError;
pub use enter::main;
pub use handle::{CommandStdio, Sandbox, SandboxAccess};
pub use plan::MountTable;
pub use probe::probe;
pub use protocol::{CommandEnd, InitEvent, SandboxCommand, SetupStage, receive_descriptor, send_descriptor};

/// Closes every inherited descriptor except the standard streams. A background process must not keep the pipes of the
/// command that started it open. Call this before opening anything.
pub fn close_inherited() {
    // SAFETY: the caller has opened nothing yet, so no value in this process owns a descriptor above 2.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// Daemonizes: forks, and returns in a child that has no terminal, so that closing the user's terminal does not affect
/// it. The parent exits. Call this before starting any thread.
pub fn detach() -> std::io::Result<()> {
    rustix::process::setsid()?;
    // SAFETY: the caller has started no thread, so the child's memory holds no lock that another thread had taken.
    if unsafe { nix::unistd::fork() }?.is_parent() {
        std::process::exit(0);
    }
    Ok(())
}
