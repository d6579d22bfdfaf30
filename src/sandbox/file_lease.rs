//! Asks the kernel whether a file is open for writing. Applying a change uses this. It is in the sandbox module only
//! because it needs unsafe code: no safe wrapper for file leases exists. These are the kernel's leases from fcntl(2),
//! and are unrelated to a runner's lease.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

use crate::config::filesystem;

/// The libc crate does not export this `fcntl` command.
const F_SETSIG: libc::c_int = 10;

/// Tries to take a read lease on `file`, which must be open for reading only. Returns false if some process has the
/// file open for writing, or is waiting to open it so.
///
/// Once the lease is held, a process that opens the file for writing waits until `file` is closed. Where leases are not
/// available, as on network file systems and for another user's file, this returns true and keeps nobody out.
pub fn keep_writers_out(file: &File) -> bool {
    let descriptor = file.as_raw_fd();
    // The kernel signals the holder when a writer arrives. The default signal, SIGIO, would end this process, so it is
    // changed to SIGURG, which is ignored.
    // SAFETY: `descriptor` stays open while `file` is borrowed, and this command takes an integer and no pointer.
    if unsafe { libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) } != 0 {
        return true;
    }
    // SAFETY: `descriptor` stays open while `file` is borrowed, and this command takes an integer and no pointer.
    let taken = Errno::result(unsafe { libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) });
    // Network file systems also answer EAGAIN when they merely cannot grant a lease.
    taken != Err(Errno::EAGAIN) || matches!(filesystem::may_be_shared(file), Ok(true))
}
