//! Reads the program, the arguments and the working directory of an `execve` or `execveat` call that the filter holds.

use std::path::Path;

use super::caller::{CallingThread, InspectError, PathLookup};
use super::listener::HeldSyscall;
use crate::policy::commands::invocation::Invocation;

/// What a held exec would run, and in which directory.
pub struct ExecCall {
    pub invocation: Invocation,
    pub cwd: String,
}

impl ExecCall {
    pub fn read(call: &HeldSyscall) -> Result<Self, InspectError> {
        let mut caller = CallingThread::new(call);
        let is_execve = libc::c_long::from(call.data.nr) == libc::SYS_execve;
        let (dirfd, path, argv) = match call.data.args {
            [path, argv, ..] if is_execve => (libc::AT_FDCWD, path, argv),
            [dirfd, path, argv, ..] => (dirfd as i32, path, argv),
        };
        let cwd = caller.descriptor_path(libc::AT_FDCWD)?;
        let path = caller.read_path(path)?;
        // With an empty path, `execveat` runs the file that the descriptor is open on.
        let (path, resolved) = if path.as_os_str().is_empty() && dirfd != libc::AT_FDCWD {
            (caller.descriptor_path(dirfd)?, None)
        } else {
            let absolute = caller.absolute(dirfd, &path)?;
            match caller.resolve(&absolute, true)? {
                PathLookup::Exists(resolved, _) => (path, Some(resolved)),
                PathLookup::Missing(errno) => return Err(InspectError::NoSuchProgram(absolute, errno)),
                PathLookup::Unknown => (path, None),
            }
        };
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let invocation = Invocation {
            path: text(&path),
            resolved: resolved.as_deref().map(text),
            argv: caller.read_string_array(argv)?,
        };
        Ok(Self { invocation, cwd: text(&cwd) })
    }
}
