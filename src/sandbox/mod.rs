//! The walls: namespaces, mounts, init and seccomp. The only unsafe code is here.
//!
//! A runner holds a [`Sandbox`]. Starting one runs this binary again as `enter`, which makes the namespaces and
//! forks `init`. Init builds the file system that `view` planned, gives up its privileges, and starts commands.

#![allow(unsafe_code)]

mod child;
mod enter;
pub mod exec;
mod freeze;
mod handle;
mod home;
mod init;
pub mod listener;
mod mounts;
mod plan;
mod probe;
mod protocol;
mod seccomp;
mod system;
mod toolchains;
pub mod view;

pub use enter::main;
pub use handle::{Sandbox, Streams};
pub use probe::probe;
pub use protocol::Ended;

/// Closes what this process inherited beyond its standard streams. A part that outlives the command that started it
/// must not hold that command's pipes open. Call it before opening anything.
pub fn close_inherited() {
    // SAFETY: the caller has opened nothing yet, so no value in this process owns a descriptor above 2.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}
