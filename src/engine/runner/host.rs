//! A command on the host: an action's, or the role's `prepare` or `cleanup`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::engine::verify::capture::Capture;
use crate::os::process::{PidFile, ProcessId, poll_fd};

/// The command starts only on the runner's word, once a killer could find it. And it ends with the runner: one that
/// went on alone could take effect after `confirm` had said that it did not.
const LEASH: &str = r#"read -r go || exit 137
exec 3<&0 </dev/null
{ read -r over <&3 || kill -s KILL 0; } >/dev/null 2>&1 &
/bin/sh -c "$0" 3<&-"#;

pub struct HostCommand<'a> {
    pub line: &'a str,
    pub directory: &'a Path,
    pub env: &'a BTreeMap<String, String>,
    pub timeout: Duration,
}

pub struct Ran {
    /// Absent if it was cut short, by its time-out or a signal.
    pub exit: Option<i32>,
    pub output: Vec<u8>,
}

impl HostCommand<'_> {
    /// An error means that it did not start. `may_start` is asked after `record` names the process.
    /// With `stdout`, the output is only its standard error.
    pub fn run(
        &self,
        record: Option<&PidFile>,
        stdout: Option<&Capture>,
        may_start: impl FnOnce() -> bool,
    ) -> io::Result<Ran> {
        let (capture, mut command) = (Capture::start()?, Command::new("/bin/sh"));
        command.args(["-c", LEASH, self.line]).env_clear().envs(self.env).current_dir(self.directory).process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(stdout.unwrap_or(&capture).input().try_clone_to_owned()?)
            .stderr(capture.input().try_clone_to_owned()?);
        let mut child = command.spawn()?;
        let (pid, mut leash) = (Pid::from_child(&child), child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let start = || {
            let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
            let process = ProcessId::from_pid(child.id()).ok_or(io::ErrorKind::NotFound)?;
            record.map_or(Ok(()), |record| record.write(process, 0))?;
            if may_start() {
                leash.write_all(b"go\n").map(|()| pidfd)
            } else {
                Err(io::Error::other("the run was killed"))
            }
        };
        let started = { start }();
        let has_ended =
            started.as_ref().is_ok_and(|pidfd| !poll_fd(pidfd, PollFlags::IN, Some(self.timeout)).is_empty());
        // What it has left running on purpose, such as a server, stays.
        _ = if has_ended {
            leash.write_all(b"over\n")
        } else {
            kill_process_group(pid, Signal::KILL).map_err(Into::into)
        };
        // A shell gives 128 and more for a signal. 255 is ssh's way to say that it lost the connection.
        let exit = child.wait().ok().and_then(|status| status.code()).filter(|code| *code <= 128);
        started.map(|_| Ran { exit, output: capture.finish() })
    }
}
