//! The developer's own commands beside a live agent. Each comes through a socket that no sandbox can reach.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::Sender;

use serde::{Deserialize, Serialize};

use super::Session;
use crate::domain::event::Event;
use crate::domain::text;
use crate::engine::ipc::wake;
use crate::engine::runner::job::{Job, Signal};
use crate::error::{ErrorContext, Result};
use crate::os::thread;
use crate::os::{message, socket};
use crate::sandbox::{CommandEnd, CommandStdio, SandboxCommand, receive_descriptor};

/// The services have the numbers below it.
const FIRST_NUMBER: u32 = 1 << 20;

/// What a guest sends, before the descriptor of its terminal or its output. The answer is how the command ended.
#[derive(Serialize, Deserialize)]
pub struct ExecRequest {
    /// With no words it is the sandbox's shell.
    pub command: SandboxCommand,
    pub is_on_terminal: bool,
}

/// Dropping it hangs up.
pub struct ExecSession {
    number: u32,
    visit: Option<(ExecRequest, OwnedFd)>,
    stream: UnixStream,
}

/// Dropping it lets no more guests in.
pub struct ExecSocketGuard(PathBuf);

impl ExecSocketGuard {
    pub fn open(job: &Job) -> Result<Self> {
        let (path, post) = (job.live.shell_socket(), job.post.clone());
        // A socket that is being bound refuses for a moment, and a guest may be waiting for its name to appear.
        let draft = path.with_extension("new");
        let listener = socket::bind(&draft, |short| UnixListener::bind(short));
        let listener = listener
            .and_then(|listener| std::fs::rename(draft, &path).map(|()| listener))
            .cannot("open the run's sockets")?;
        let serve = move || {
            for (stream, number) in listener.incoming().map_while(io::Result::ok).zip(FIRST_NUMBER..) {
                let post = post.clone();
                let _ = thread::spawn("exec-session", move || greet(stream, number, &post));
            }
        };
        thread::spawn("exec-socket", serve).cannot("open the run's sockets")?;
        wake::announce(&job.paths);
        Ok(Self(path))
    }
}

impl Drop for ExecSocketGuard {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

fn greet(mut stream: UnixStream, number: u32, post: &Sender<Signal>) -> io::Result<()> {
    let visit = Some((message::read(&stream)?, receive_descriptor(&stream)?));
    let _ = post.send(Signal::Guest(Box::new(ExecSession { number, visit, stream: stream.try_clone()? })));
    let _ = stream.read(&mut [0]);
    let _ = post.send(Signal::GuestLeft(number));
    Ok(())
}

impl Session<'_> {
    pub fn receive(&mut self, mut guest: Box<ExecSession>) {
        let Some((ExecRequest { mut command, is_on_terminal }, descriptor)) = guest.visit.take() else { return };
        if command.argv.is_empty() {
            command.argv.extend(self.env().get("SHELL").cloned());
        }
        self.job.journal.record(Event::Shell { command: text::command_line(&command.argv) });
        let streams = if is_on_terminal { CommandStdio::OwnTerminal } else { CommandStdio::Output };
        let _ = self.sandbox.run_side_command(guest.number, command, streams(descriptor.as_fd()));
        self.guests.insert(guest.number, guest);
    }
}

impl ExecSession {
    pub fn see_off(&self, ended: &CommandEnd) {
        let _ = message::write(&self.stream, ended);
    }
}

impl Drop for ExecSession {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
