//! The exit status of a process that is somebody else's child.

use std::os::fd::{AsRawFd, OwnedFd};

use crate::domain::run::ExitStatus;
use crate::os::process::ProcessId;

/// `PIDFD_GET_INFO`, for the first 64 bytes of `struct pidfd_info`.
const GET_INFO: u32 = 0xc040_ff0b;
const INFO_EXIT: u32 = 1 << 3;

/// `/proc` tells until its parent has reaped it. After that the pidfd does, from Linux 6.15.
pub fn of(process: ProcessId, pidfd: &OwnedFd) -> Option<ExitStatus> {
    let status = of_reaped(pidfd).or_else(|| of_zombie(process)).or_else(|| of_reaped(pidfd))?;
    Some(if libc::WIFSIGNALED(status) {
        ExitStatus::Signal(libc::WTERMSIG(status))
    } else {
        ExitStatus::Code(libc::WEXITSTATUS(status))
    })
}

/// The kernel shows 0 to a reader whom it does not let see the status, and then shows 0 for `wchan` too.
fn of_zombie(process: ProcessId) -> Option<i32> {
    let stat = std::fs::read(format!("/proc/{}/stat", process.pid)).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let (is_same, is_shown) = (fields.get(19)?.parse() == Ok(process.started), *fields.get(32)? == "1");
    fields.get(49).filter(|_| is_same && is_shown)?.parse().ok()
}

fn of_reaped(pidfd: &OwnedFd) -> Option<i32> {
    // A mask of 64 bits comes first, and the status last. Both architectures are little-endian.
    let mut info = [0u32; 16];
    info[0] = INFO_EXIT;
    // SAFETY: the request's number encodes a size of 64 bytes, which is that of `info`. An older kernel only gives an error.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), GET_INFO as _, info.as_mut_ptr()) };
    (result == 0 && info[0] & INFO_EXIT != 0).then_some(info[15] as i32)
}

/// Whether the kernel still tells of this process, which has ended, now that it is reaped.
pub fn is_kept(pidfd: &OwnedFd) -> bool {
    of_reaped(pidfd).is_some()
}
