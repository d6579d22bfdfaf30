//! Finds the exit status of a process that is not this process's child.

use std::os::fd::{AsRawFd, OwnedFd};

use crate::domain::run::ExitStatus;
use crate::os::process::ProcessId;

/// `PIDFD_GET_INFO`, for the first 64 bytes of `struct pidfd_info`.
const GET_INFO: u32 = 0xc040_ff0b;
const INFO_EXIT: u32 = 1 << 3;

/// Returns the exit status of a process that has ended. `/proc` has the status until the parent reaps the process.
/// After that the pidfd has it, on Linux 6.15 and later.
pub fn exit_status(process: ProcessId, pidfd: &OwnedFd) -> Option<ExitStatus> {
    // The pidfd is asked again in case the process was reaped between the first two attempts.
    let status = status_of_reaped(pidfd).or_else(|| status_of_zombie(process)).or_else(|| status_of_reaped(pidfd))?;
    Some(if libc::WIFSIGNALED(status) {
        ExitStatus::Signal(libc::WTERMSIG(status))
    } else {
        ExitStatus::Code(libc::WEXITSTATUS(status))
    })
}

/// Reads the wait status from `/proc`. The kernel shows 0 to a reader that may not see the status, and then it shows 0
/// in the `wchan` field too, which tells the two cases apart.
fn status_of_zombie(process: ProcessId) -> Option<i32> {
    let stat = std::fs::read(format!("/proc/{}/stat", process.pid)).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let is_same_process = fields.get(19)?.parse() == Ok(process.started);
    let is_status_visible = *fields.get(32)? == "1";
    if !is_same_process || !is_status_visible {
        return None;
    }
    fields.get(49)?.parse().ok()
}

fn status_of_reaped(pidfd: &OwnedFd) -> Option<i32> {
    // The struct starts with a 64-bit mask and ends with the status. Both supported architectures are little-endian.
    let mut info = [0u32; 16];
    info[0] = INFO_EXIT;
    // SAFETY: the request's number encodes a size of 64 bytes, which is that of `info`. An older kernel only gives an
    // error.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), GET_INFO as _, info.as_mut_ptr()) };
    (result == 0 && info[0] & INFO_EXIT != 0).then_some(info[15] as i32)
}

/// Returns whether the kernel still reports the exit status of a process that has been reaped.
pub fn has_status_after_reaping(pidfd: &OwnedFd) -> bool {
    status_of_reaped(pidfd).is_some()
}
