//! Reading a held exec: the program, the arguments and the directory.

use std::path::Path;

use super::caller::{Caller, Found, Unread};
use super::listener::Call;
use crate::policy::commands::invocation::Invocation;

pub struct Exec {
    pub invocation: Invocation,
    pub cwd: String,
}

impl Exec {
    pub fn read(call: &Call) -> Result<Self, Unread> {
        let mut caller = Caller::of(call);
        let (from, [path, argv]) = match call.data.args {
            [path, argv, ..] if libc::c_long::from(call.data.nr) == libc::SYS_execve => (libc::AT_FDCWD, [path, argv]),
            [from, path, argv, ..] => (from as i32, [path, argv]),
        };
        let (cwd, path) = (caller.descriptor(libc::AT_FDCWD)?, caller.path(path)?);
        let (path, resolved) = if path.as_os_str().is_empty() && from != libc::AT_FDCWD {
            (caller.descriptor(from)?, None)
        } else {
            match caller.find(&caller.absolute(from, &path)?, true)? {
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
