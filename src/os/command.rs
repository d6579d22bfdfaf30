//! Runs a helper program on the host until it exits, times out, or is cancelled.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::cancel::CancelToken;
use super::process::poll_fd;

/// No more than this many bytes of a program's error output are read.
const MAX_STDERR_BYTES: u64 = 64 * 1024;

/// The exit status and output of a program that has exited.
pub struct CommandOutput {
    pub status: ExitStatus,
    /// The standard output, as a file that is positioned at its start.
    pub stdout: File,
    pub stderr: String,
}

/// Runs `command` in its own process group, and waits for it. A timeout is an error of the kind
/// [`io::ErrorKind::TimedOut`]. After a timeout or a cancellation, the whole group has been killed.
pub fn run(command: &mut Command, timeout: Option<Duration>, cancel: &CancelToken) -> io::Result<CommandOutput> {
    run_with_output_limit(command, timeout, u64::MAX, cancel)
}

/// Does the same as [`run`], and also kills a program that goes on after it has printed more than `max_bytes`.
pub fn run_with_output_limit(
    command: &mut Command,
    timeout: Option<Duration>,
    max_bytes: u64,
    cancel: &CancelToken,
) -> io::Result<CommandOutput> {
    // The output goes to files in memory instead of pipes, because a daemon that the program leaves running, such as
    // gpg-agent, would hold a pipe open.
    let mut stdout = File::from(memfd_create("stdout", MemfdFlags::CLOEXEC)?);
    let mut stderr = File::from(memfd_create("stderr", MemfdFlags::CLOEXEC)?);
    let mut child = command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0).spawn()?;
    let may_continue = || {
        if stdout.metadata()?.len() + stderr.metadata()?.len() > max_bytes {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it printed too much"));
        }
        cancel.check()
    };
    if let Err(error) = wait_for_exit(&child, timeout, may_continue) {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        child.wait()?;
        return Err(error);
    }
    let status = child.wait()?;
    stdout.rewind()?;
    stderr.rewind()?;
    let mut message = Vec::new();
    stderr.take(MAX_STDERR_BYTES).read_to_end(&mut message)?;
    Ok(CommandOutput { status, stdout, stderr: String::from_utf8_lossy(&message).trim().to_owned() })
}

fn wait_for_exit(
    child: &Child,
    timeout: Option<Duration>,
    may_continue: impl Fn() -> io::Result<()>,
) -> io::Result<()> {
    let started = Instant::now();
    let pidfd = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    while poll_fd(&pidfd, PollFlags::IN, Some(CancelToken::POLL_INTERVAL)).is_empty() {
        may_continue()?;
        if timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    Ok(())
}
