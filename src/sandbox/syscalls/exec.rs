//! Reads the program, the arguments and the working directory of a held `execve` or `execveat` call.

use std::path::Path;

use super::caller::{Caller, Found, Unread};
use super::listener::Call;
use crate::policy::commands::invocation::Invocation;

/// What a held exec would run, and in which directory.
pub struct Exec {
    pub invocation: Invocation,
    pub cwd: String,
}

impl Exec {
    pub fn read(call: &Call) -> Result<Self, Unread> {
        let mut caller = Caller::of(call);
        let is_execve = libc::c_long::from(call.data.nr) == libc::SYS_execve;
        let (dirfd, path, argv) = match call.data.args {
            [path, argv, ..] if is_execve => (libc::AT_FDCWD, path, argv),
            [dirfd, path, argv, ..] => (dirfd as i32, path, argv),
        };
        let cwd = caller.descriptor(libc::AT_FDCWD)?;
        let path = caller.path(path)?;
        // With an empty path, `execveat` runs the file that the descriptor is open on.
        let (path, resolved) = if path.as_os_str().is_empty() && dirfd != libc::AT_FDCWD {
            (caller.descriptor(dirfd)?, None)
        } else {
            match caller.find(&caller.absolute(dirfd, &path)?, true)? {
                Found::At(resolved, _) => (path, Some(resolved)),
                Found::Nothing(errno) => return Err(Unread::Fails(errno)),
                Found::Unknown => (path, None),
            }
        };
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let invocation =
            Invocation { path: text(&path), resolved: resolved.as_deref().map(text), argv: caller.strings(argv)? };
        Ok(Self { invocation, cwd: text(&cwd) })
    }
}
