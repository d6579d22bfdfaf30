//! The commands that the user gives to a live run. Each connection to the run's command socket, which no sandbox can
//! reach, carries one command and its reply.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::live::LiveDirectory;
use crate::domain::run::PublishedPort;
use crate::error::{Error, ErrorContext, Result};
use crate::os::{message, socket};

/// How long a question about a run may take. The console asks these while the user types.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub enum RunCommand {
    Sync,
    /// Leaves a message for the agent.
    Say(String),
    ListPorts,
    PublishPort(u16),
    ClosePort(u16),
    /// Asks whether the sandbox lacks this file of the host, and could be shown it.
    InspectFile(PathBuf),
    ShowFile(PathBuf),
    /// Shows the sandbox a new file with this name and content.
    ShowContent(String, Vec<u8>),
    /// Brings the copy of what a sandbox on a worker has written up to date.
    FetchFiles,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RunReply {
    /// A line that says what was done.
    Done(String),
    Listening(Vec<u16>),
    Published(PublishedPort),
    /// The file, or `None` if the sandbox has it already.
    Inspected(Option<HostFile>),
    /// The path at which the sandbox has the file.
    Shown(PathBuf),
}

/// A file of the host that a sandbox could be shown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostFile {
    pub path: PathBuf,
    /// The path with its links followed.
    pub real_path: PathBuf,
    pub size: u64,
    /// Why the file may hold a credential, if it may.
    pub warning: Option<String>,
}

/// A reply, or else the message and the hints of an error.
pub type CommandResult = std::result::Result<RunReply, (String, Vec<String>)>;

/// The means to reply to one command.
pub struct CommandResponder(pub oneshot::Sender<CommandResult>);

impl CommandResponder {
    pub fn send(self, result: Result<RunReply>) {
        // This fails only if the user has stopped waiting.
        let _ = self.0.send(result.map_err(|error| (error.message, error.hints)));
    }
}

/// Sends `command` to the run, and waits for the reply.
pub fn send(live: &LiveDirectory, command: &RunCommand) -> Result<RunReply> {
    let exchange = || {
        let stream = socket::with_short_path(&live.command_socket(), |path| UnixStream::connect(path))?;
        if matches!(command, RunCommand::ListPorts | RunCommand::InspectFile(_)) {
            stream.set_read_timeout(Some(QUESTION_TIMEOUT))?;
        }
        message::write(&stream, command)?;
        message::read::<CommandResult>(&stream)
    };
    match exchange() {
        Ok(result) => result.map_err(|(message, hints)| Error { hints, ..Error::refused(message) }),
        Err(error) if error.kind() == io::ErrorKind::NotFound && live.screen_socket().exists() => {
            Err(Error::refused("an older version of checkrein started this run").hint("kill it, and retry it"))
        }
        Err(error) if has_ended(&error) => Err(Error::refused("the run ended first")),
        Err(error) => Err(error).cannot("reach the run"),
    }
}

fn has_ended(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}
