//! Starts a command as a child of init, and reports how it ended.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, fork};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, DumpableBehavior, WaitStatus};
use rustix::stdio;

use super::plan::SandboxPlan;
use super::protocol::{CommandEnd, SandboxCommand, StdioMode};
use super::view::TERMINAL;
use crate::domain::run::ExitStatus;
use crate::os::process::memory_file;

/// A command that init has forked.
pub struct InitChild {
    pub pid: i32,
    /// A pipe from which the reason can be read if the program could not be started.
    error_pipe: File,
}

impl InitChild {
    /// Forks the command. This returns without waiting for the exec, which a gate may hold. `stream` is the descriptor
    /// for the command's output, unless the command uses the sandbox's terminal.
    pub fn start(
        plan: &SandboxPlan,
        start: &SandboxCommand,
        stdio_mode: StdioMode,
        stream: Option<OwnedFd>,
    ) -> io::Result<Self> {
        let (error_reader, error_writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // SAFETY: init has one thread, so the child's memory holds no lock that another thread had taken.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self { pid: child.as_raw(), error_pipe: error_reader.into() }),
            ForkResult::Child => {
                let Err(error) = exec_command(plan, start, stdio_mode, stream, &error_writer);
                let program = start.argv.first().map_or("", String::as_str);
                let hint = if error.kind() == io::ErrorKind::NotFound { not_found_hint(program) } else { "" };
                // If this write fails, the runner still sees the exit code.
                let _ = File::from(error_writer)
                    .write_all(format!("cannot start {program:.200}: {error}{hint}").as_bytes());
                // SAFETY: `_exit` has no precondition. It skips the destructors of the descriptors that `exec_command`
                // closed.
                unsafe { libc::_exit(127) }
            }
        }
    }

    /// Kills the command's process group. A command that has only just been forked has no group yet, and is killed by
    /// pid.
    pub fn kill(&self) {
        if let Some(pid) = process::Pid::from_raw(self.pid) {
            let _ = process::kill_process_group(pid, process::Signal::KILL)
                .or_else(|_| process::kill_process(pid, process::Signal::KILL));
        }
    }

    /// Returns how the command ended, given the status with which it was reaped.
    pub fn into_outcome(mut self, status: WaitStatus) -> CommandEnd {
        let mut cause = Vec::new();
        // The pipe is non-blocking and usually empty, so an error means that there is no reason to read.
        let _ = self.error_pipe.read_to_end(&mut cause);
        if !cause.is_empty() {
            return CommandEnd::NotStarted(String::from_utf8_lossy(&cause).into_owned());
        }
        match status.terminating_signal() {
            Some(signal) => CommandEnd::Exited(ExitStatus::Signal(signal)),
            None => CommandEnd::Exited(ExitStatus::Code(status.exit_status().unwrap_or(1))),
        }
    }
}

/// Sets up the forked process and execs the command. This returns only if that fails.
fn exec_command(
    plan: &SandboxPlan,
    start: &SandboxCommand,
    stdio_mode: StdioMode,
    stream: Option<OwnedFd>,
    error_writer: &OwnedFd,
) -> io::Result<Infallible> {
    let (program, arguments) = start.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    process::setsid()?;
    // The user may open an agent in a directory that the sandbox does not have, such as an empty one.
    let directory = start.directory.as_ref().filter(|directory| directory.is_dir()).unwrap_or(&plan.directory);
    std::env::set_current_dir(directory).map_err(|error| {
        io::Error::other(format!("its directory, {}, cannot be entered in the sandbox: {error}", directory.display()))
    })?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&plan.env).env("PWD", directory);
    for (name, value) in &start.env {
        if value.is_empty() {
            command.env_remove(name);
        } else {
            command.env(name, value);
        }
    }
    let stream = match stream {
        Some(stream) => stream,
        None => File::options().read(true).write(true).open(TERMINAL)?.into(),
    };
    if stdio_mode == StdioMode::Output {
        command.env("TERM", "dumb");
        redirect(File::open("/dev/null")?.into(), stream)?;
    } else {
        process::ioctl_tiocsctty(&stream)?;
        redirect(stream.try_clone()?, stream)?;
    }
    if let Some(bytes) = &start.input {
        stdio::dup2_stdin(memory_file(bytes)?)?;
    }

    // The command would otherwise inherit the signals that the user's shell ignored, and those that init blocked.
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default disposition runs no code of ours, and a number that cannot be set gives only an error.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask()?;

    // The syscall filter must be able to read this process's memory, which lets other processes in the sandbox inspect
    // it too. So init's descriptors are closed first.
    let kept = error_writer.as_raw_fd();
    for (first, last) in [(3, kept - 1), (kept + 1, i32::MAX)] {
        // SAFETY: the values that own these descriptors are never used or dropped again: this process execs or
        // `_exit`s.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
    process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    Err(command.exec())
}

fn redirect(input: OwnedFd, output: OwnedFd) -> io::Result<()> {
    stdio::dup2_stdin(&input)?;
    stdio::dup2_stdout(&output)?;
    Ok(stdio::dup2_stderr(&output)?)
}

/// Returns a hint, to append to the error, about why exec reported that `program` was not found.
fn not_found_hint(program: &str) -> &'static str {
    let mut head = Vec::new();
    match File::open(program).and_then(|file| file.take(256).read_to_end(&mut head)) {
        Ok(_) if head.split(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r")) => {
            "; its first line ends in CRLF, so save it with LF line endings"
        }
        Ok(_) if program.contains('/') => "; the interpreter that it names is not in the sandbox",
        _ if program.contains([' ', '=', '|', '>', ';']) => "; for a shell line, write: -- sh -c 'LINE'",
        _ => {
            "; a task starts in the project's root or in its `dir`, and sees only the project and what is on your PATH"
        }
    }
}
