//! What a runner and its init say to each other.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use serde::{Deserialize, Serialize};

use crate::domain::run::ExitStatus;

/// The answer to each stage of starting a sandbox.
pub type Progress<T> = Result<T, Failure>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub stage: Stage,
    pub step: String,
    pub errno: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Namespaces,
    Mounts,
    Project,
    Filter,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum InitCommand {
    /// With a number it runs beside the one command that has none. Unless it is on the sandbox's terminal, a descriptor follows.
    Start { command: Start, wiring: Wiring, beside: Option<u32> },
    /// End the process group of the command with this number.
    End(u32),
    /// End every process but init.
    Clear,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Wiring {
    Terminal,
    Output,
    OwnTerminal,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Start {
    pub argv: Vec<String>,
    /// Set for this command alone. An empty value removes the variable.
    pub env: BTreeMap<String, String>,
    /// Its standard input, in place of the terminal.
    pub input: Option<Vec<u8>>,
}

impl From<Vec<String>> for Start {
    fn from(argv: Vec<String>) -> Self {
        Self { argv, ..Self::default() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum InitEvent {
    Ended(Ended),
    EndedBeside(u32, Ended),
    /// The answer to [`Order::Clear`]. A command that it cut short gets no `Ended`.
    Cleared,
}

/// How the command that init started came to its end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Ended {
    Exited(ExitStatus),
    NotStarted(String),
}

/// Names the step at which a system call failed.
pub trait Step<T> {
    fn step(self, stage: Stage, step: impl std::fmt::Display) -> Progress<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, stage: Stage, step: impl std::fmt::Display) -> Progress<T> {
        let errno = |error: E| error.into().raw_os_error().unwrap_or(libc::EIO);
        self.map_err(|error| Failure { stage, step: step.to_string(), errno: errno(error) })
    }
}

/// With `None` the receiver gets an error.
pub fn send_descriptor(socket: &UnixStream, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attachment = SendAncillaryBuffer::new(&mut space);
    attachment.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut attachment, net::SendFlags::NOSIGNAL)?;
    Ok(())
}

pub fn receive_descriptor(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attachment = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut attachment, net::RecvFlags::CMSG_CLOEXEC)?;
    match attachment.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut descriptors)) => descriptors.next(),
        _ => None,
    }
    .ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}
