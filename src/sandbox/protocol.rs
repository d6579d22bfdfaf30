//! The messages between a runner and its sandbox's init process.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use serde::{Deserialize, Serialize};

use crate::domain::run::ExitStatus;

/// The result of one part of starting a sandbox.
pub type SetupResult<T> = Result<T, SetupFailure>;

/// A system call that failed while a sandbox was being started.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetupFailure {
    pub stage: SetupStage,
    /// What was being done, worded to follow "cannot".
    pub step: String,
    pub errno: i32,
}

/// The part of starting a sandbox in which a failure happened. It decides which fix is suggested.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetupStage {
    Namespaces,
    Mounts,
    /// Mounting the project's overlay.
    Project,
    /// Installing the seccomp filter.
    Filter,
}

/// A command from the runner to init.
#[derive(Debug, Serialize, Deserialize)]
pub enum InitCommand {
    /// Starts a command. Without a `side_id` it is the main command, and with one it is a side command that runs beside
    /// the main one. Unless it uses the sandbox's terminal, a descriptor follows this message.
    Start { command: SandboxCommand, stdio_mode: StdioMode, side_id: Option<u32> },
    /// Kills the process group of the side command with this number.
    KillSide(u32),
    /// Kills every process except init.
    Clear,
}

/// How a command's standard streams are connected.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum StdioMode {
    /// To the sandbox's terminal.
    Terminal,
    /// No input, and both outputs to the descriptor that is passed.
    Output,
    /// To the PTY slave that is passed.
    OwnTerminal,
}

/// A command to run in a sandbox.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SandboxCommand {
    pub argv: Vec<String>,
    /// Variables for this command only. An empty value removes the variable.
    pub env: BTreeMap<String, String>,
    /// The command's standard input, if that should not be the terminal.
    pub input: Option<Vec<u8>>,
    /// The working directory, if that is not the sandbox's usual one.
    pub directory: Option<PathBuf>,
}

impl From<Vec<String>> for SandboxCommand {
    fn from(argv: Vec<String>) -> Self {
        Self { argv, ..Self::default() }
    }
}

/// An event that init reports to the runner.
#[derive(Debug, Serialize, Deserialize)]
pub enum InitEvent {
    /// The main command has ended.
    Ended(CommandEnd),
    /// The side command with this number has ended.
    SideEnded(u32, CommandEnd),
    /// The reply to [`InitCommand::Clear`]. No `Ended` is sent for a command that was killed in that way.
    Cleared,
}

/// How a command that init was asked to start ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum CommandEnd {
    Exited(ExitStatus),
    /// The command could not be started, for this reason.
    NotStarted(String),
}

/// Converts the error of a system call into a [`SetupFailure`] that says what was being done.
pub trait SetupContext<T> {
    fn setup_context(self, stage: SetupStage, step: impl std::fmt::Display) -> SetupResult<T>;
}

impl<T, E: Into<io::Error>> SetupContext<T> for Result<T, E> {
    fn setup_context(self, stage: SetupStage, step: impl std::fmt::Display) -> SetupResult<T> {
        let errno = |error: E| error.into().raw_os_error().unwrap_or(libc::EIO);
        self.map_err(|error| SetupFailure { stage, step: step.to_string(), errno: errno(error) })
    }
}

/// Passes `descriptor` over `socket`. If it is `None`, the receiver gets an error.
pub fn send_descriptor(socket: &UnixStream, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attachment = SendAncillaryBuffer::new(&mut space);
    attachment.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut attachment, net::SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Receives a descriptor that [`send_descriptor`] sent.
pub fn receive_descriptor(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attachment = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut attachment, net::RecvFlags::CMSG_CLOEXEC)?;
    if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attachment.drain().next()
        && let Some(descriptor) = descriptors.next()
    {
        return Ok(descriptor);
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
