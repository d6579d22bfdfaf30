//! Runs a command on the host, for an action or for the role's `prepare` or `cleanup`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::engine::verify::capture::OutputCapture;
use crate::os::process::{PidFile, ProcessId, poll_fd};

/// The script that wraps each command. It starts the command only when the runner writes `go`, which the runner does
/// after writing the pid file that a kill uses. It also kills the command if the runner dies. Otherwise an action could
/// still take effect after its `confirm` command had said that it did not.
const WRAPPER_SCRIPT: &str = r#"read -r go || exit 137
exec 3<&0 </dev/null
{ read -r over <&3 || kill -s KILL 0; } >/dev/null 2>&1 &
/bin/sh -c "$0" 3<&-"#;

/// A shell command to run on the host, in its own process group and with only the given environment.
pub struct HostCommand<'a> {
    pub line: &'a str,
    pub directory: &'a Path,
    pub env: &'a BTreeMap<String, String>,
    pub timeout: Duration,
}

pub struct HostCommandOutput {
    /// The exit code, or `None` if a timeout or a signal ended the command.
    pub exit: Option<i32>,
    pub output: Vec<u8>,
}

impl HostCommand<'_> {
    /// Runs the command and waits for it. An error means that it did not start. `may_start` is called after the process
    /// has been written to `pid_file`. If `stdout` is given, the returned output is only the standard error.
    pub fn run(
        &self,
        pid_file: Option<&PidFile>,
        stdout: Option<&OutputCapture>,
        may_start: impl FnOnce() -> bool,
    ) -> io::Result<HostCommandOutput> {
        let capture = OutputCapture::start()?;
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", WRAPPER_SCRIPT, self.line])
            .env_clear()
            .envs(self.env)
            .current_dir(self.directory)
            .process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(stdout.unwrap_or(&capture).input().try_clone_to_owned()?)
            .stderr(capture.input().try_clone_to_owned()?);
        let mut child = command.spawn()?;
        let pid = Pid::from_child(&child);
        let mut control_pipe = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let start = || {
            let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
            let process = ProcessId::from_pid(child.id()).ok_or(io::ErrorKind::NotFound)?;
            if let Some(pid_file) = pid_file {
                pid_file.write(process, 0)?;
            }
            if !may_start() {
                return Err(io::Error::other("the run was killed"));
            }
            control_pipe.write_all(b"go\n")?;
            Ok(pidfd)
        };
        let started = start();
        let has_ended =
            started.as_ref().is_ok_and(|pidfd| !poll_fd(pidfd, PollFlags::IN, Some(self.timeout)).is_empty());
        // Either call fails only if the processes are gone already.
        if has_ended {
            // This lets anything that the command left running on purpose, such as a server, stay.
            let _ = control_pipe.write_all(b"over\n");
        } else {
            let _ = kill_process_group(pid, Signal::KILL);
        }
        // A shell reports a signal as a code above 128, and ssh reports a lost connection as 255.
        let exit = child.wait().ok().and_then(|status| status.code()).filter(|code| *code <= 128);
        started.map(|_| HostCommandOutput { exit, output: capture.finish() })
    }
}
