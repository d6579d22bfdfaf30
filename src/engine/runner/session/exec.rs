//! Runs the user's own commands, such as that of `checkrein shell`, in the sandbox of a live agent. Each is an *exec
//! session*, and arrives through a socket that no sandbox can reach.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::Sender;

use serde::{Deserialize, Serialize};

use super::SandboxSession;
use crate::domain::event::Event;
use crate::domain::text;
use crate::engine::ipc::wake;
use crate::engine::runner::job::{Job, JobMessage};
use crate::error::{ErrorContext, Result};
use crate::os::{message, socket, thread};
use crate::sandbox::{CommandEnd, CommandStdio, SandboxCommand, receive_descriptor};

/// The id of the first exec session. Each command that runs beside the agent needs an id that is unique in the sandbox,
/// and the services use the ids below this one.
const FIRST_SESSION_ID: u32 = 1 << 20;

/// What a client sends, followed by the file descriptor of its terminal or its output. The reply says how the command
/// ended.
#[derive(Serialize, Deserialize)]
pub struct ExecRequest {
    /// The command to run. An empty command line means the sandbox's shell.
    pub command: SandboxCommand,
    pub is_on_terminal: bool,
}

/// One client's connection. Dropping it disconnects the client.
pub struct ExecSession {
    id: u32,
    /// The client's request and file descriptor, until the command is started.
    request: Option<(ExecRequest, OwnedFd)>,
    stream: UnixStream,
}

/// The path of the socket for exec sessions. Dropping the guard removes the socket, so that no more clients connect.
pub struct ExecSocketGuard(PathBuf);

impl ExecSocketGuard {
    /// Opens the socket, and starts a thread that accepts clients.
    pub fn open(job: &Job) -> Result<Self> {
        let path = job.live_directory.exec_socket();
        let sender = job.sender.clone();
        // A socket refuses connections for a moment while it is being bound, and a client may be waiting for its name
        // to appear. It is therefore bound under another name and then renamed.
        let draft = path.with_extension("new");
        let listener =
            socket::bind(&draft, |short_path| UnixListener::bind(short_path)).cannot("open the run's sockets")?;
        std::fs::rename(draft, &path).cannot("open the run's sockets")?;
        let serve = move || {
            for (stream, id) in listener.incoming().map_while(io::Result::ok).zip(FIRST_SESSION_ID..) {
                let sender = sender.clone();
                let _ = thread::spawn("exec-session", move || serve_client(stream, id, &sender));
            }
        };
        thread::spawn("exec-socket", serve).cannot("open the run's sockets")?;
        wake::announce_change(&job.paths);
        Ok(Self(path))
    }
}

impl Drop for ExecSocketGuard {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

/// Passes a client's request to the runner's main thread, and tells that thread when the client disconnects.
fn serve_client(mut stream: UnixStream, id: u32, sender: &Sender<JobMessage>) -> io::Result<()> {
    let request = Some((message::read(&stream)?, receive_descriptor(&stream)?));
    let _ = sender.send(JobMessage::ExecOpened(Box::new(ExecSession { id, request, stream: stream.try_clone()? })));
    // The client sends nothing more, so this read returns only when it disconnects.
    let _ = stream.read(&mut [0]);
    let _ = sender.send(JobMessage::ExecClosed(id));
    Ok(())
}

impl SandboxSession<'_> {
    /// Starts a client's command in the sandbox.
    pub fn start_exec(&mut self, mut client: Box<ExecSession>) {
        let Some((ExecRequest { mut command, is_on_terminal }, descriptor)) = client.request.take() else { return };
        if let Some(Err(error)) = self.sandbox.remote().map(|remote| remote.require_contact()) {
            return client.report_end(&CommandEnd::NotStarted(error.message));
        }
        if command.argv.is_empty()
            && let Some(shell) = self.env().get("SHELL")
        {
            command.argv.push(shell.clone());
        }
        command.directory = Some(self.job.task.agent_directory());
        self.job.event_writer.record(Event::Shell { command: text::command_line(&command.argv) });
        let streams = if is_on_terminal { CommandStdio::OwnTerminal } else { CommandStdio::Output };
        self.sandbox.run_side_command(client.id, command, streams(descriptor.as_fd()));
        self.exec_sessions.insert(client.id, client);
    }
}

impl ExecSession {
    /// Tells the client how its command ended. The client may have disconnected already.
    pub fn report_end(&self, ended: &CommandEnd) {
        let _ = message::write(&self.stream, ended);
    }
}

impl Drop for ExecSession {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
