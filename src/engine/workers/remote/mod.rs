//! The runner's half of a sandbox on a worker.
//!
//! The sandbox's directory exists here too, and its upper layer is a copy of the worker's without the scratch. The code
//! that reads a change, judges it or shows it therefore works as for a local sandbox, and trusts it just as little.

mod files;
mod incoming;
mod services;
mod start;
mod terminal;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

pub use self::files::RemoteFiles;
use self::incoming::SandboxState;
use super::protocol::{Channel, Json, RemoteStdio, RunnerRequest, SandboxCall, ToSandbox};
use crate::domain::run::PublishedPort;
use crate::engine::ipc::commands::CommandResponder;
use crate::engine::runner::background::BackgroundRuntime;
use crate::engine::runner::network::published::PublishedPorts;
use crate::engine::runner::session::{SandboxFacts, SandboxLocation, SessionSandbox};
use crate::error::{Error, Result};
use crate::gateway::Gateway;
use crate::gateway::holds::ModelHolds;
use crate::link;
use crate::os::progress;
use crate::os::thread::lock;
use crate::sandbox::ports::ListeningPorts;
use crate::sandbox::{CommandEnd, CommandStdio, SandboxCommand};

/// How long a question that the console asks may take, so that a cut does not hold up the runner.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RemoteSandbox {
    pub files: Arc<RemoteFiles>,
    /// Where the agent is installed on the worker.
    pub agent_program: Option<PathBuf>,
    facts: SandboxFacts,
    state: Arc<SandboxState>,
    holds: ModelHolds,
    published: PublishedPorts,
    /// Asks the thread that saves the agent's files to do so now. Only an agent's sandbox has one.
    save_requests: Option<Sender<CommandResponder>>,
    /// Closing this stream makes the worker remove the sandbox.
    stream: UnixStream,
    /// Gets a message when the worker has ended the sandbox. It is closed when the sandbox's stream is.
    ended: Receiver<()>,
    /// Whether the worker outlasts the run, so that the result of a setup is worth keeping.
    is_lasting: bool,
    background: BackgroundRuntime,
}

impl RemoteSandbox {
    pub fn is_cut_off(&self) -> bool {
        !self.files.connection.is_connected()
    }

    /// Fails during a cut, for a request whose user would otherwise wait without knowing why.
    pub fn require_contact(&self) -> Result<()> {
        if self.is_cut_off() {
            return Err(Error::refused(format!("the worker {} is out of reach", self.files.connection.name)));
        }
        Ok(())
    }

    /// Returns why the worker was lost, if it was.
    pub fn failure(&self) -> Option<Error> {
        self.files.connection.failure()
    }

    /// Gives the worker the user's answers so far.
    pub fn update_grants(&self) -> Result<()> {
        let update = self.state.grants.lock().to_update();
        self.files.call(SandboxCall::UpdateGrants(Json(update)), |_| Ok(()))
    }

    /// Has the worker keep what is now in the sandbox's ignored paths, for later runs with the same setup.
    pub fn keep_warm(&self) -> Result<()> {
        if self.is_lasting { self.files.call(SandboxCall::KeepWarm, |_| Ok(())) } else { Ok(()) }
    }

    /// Fetches what the agent has written on another thread, and then answers through `responder`.
    pub fn fetch_files_for(&self, responder: CommandResponder) {
        if let Some(requests) = self.save_requests.as_ref().filter(|_| !self.is_cut_off()) {
            // If the thread is gone, the responder is dropped, which tells the user so.
            let _ = requests.send(responder);
        }
    }

    fn start_command(
        &self,
        side_number: Option<u32>,
        command: SandboxCommand,
        streams: CommandStdio<'_>,
        log_path: Option<&str>,
    ) {
        let channel = side_number.map_or(Channel::Main, Channel::Side);
        let open = || match streams {
            CommandStdio::Terminal => Ok(RemoteStdio::Terminal),
            CommandStdio::Output(output) => {
                self.state.add_output(channel, File::from(output.try_clone_to_owned()?), None);
                Ok(RemoteStdio::Output { log_path: log_path.map(String::from) })
            }
            CommandStdio::OwnTerminal(slave) => {
                terminal::attach(&self.state, &self.background.handle, channel, slave, None)
                    .map(RemoteStdio::OwnTerminal)
            }
        };
        match open() {
            Ok(stdio) => self.state.send(ToSandbox::Run { side_number, command, stdio }),
            Err(error) => self
                .state
                .report_end(side_number, CommandEnd::NotStarted(format!("cannot pass on its output: {error}"))),
        }
    }

    /// Ends the sandbox's processes, and waits until they are gone or the worker has been given up.
    fn stop(&self) -> bool {
        self.state.send(ToSandbox::End);
        progress::while_waiting(|| self.ended.recv()).is_ok()
    }
}

impl Drop for RemoteSandbox {
    fn drop(&mut self) {
        self.stop();
        self.files.connection.set_handler(self.facts.id, None);
        // This fails only if the stream is closed already.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl SessionSandbox for RemoteSandbox {
    fn facts(&self) -> &SandboxFacts {
        &self.facts
    }

    fn location(&self) -> SandboxLocation<'_> {
        SandboxLocation::Remote(self)
    }

    fn holds(&self) -> &ModelHolds {
        &self.holds
    }

    fn run(&self, command: SandboxCommand, streams: CommandStdio<'_>) {
        self.start_command(None, command, streams, None);
    }

    fn run_side_command(&self, number: u32, command: SandboxCommand, streams: CommandStdio<'_>) {
        self.start_command(Some(number), command, streams, None);
    }

    fn run_service(&self, number: u32, command: SandboxCommand, log_path: &str, log: BorrowedFd<'_>) {
        self.start_command(Some(number), command, CommandStdio::Output(log), Some(log_path));
    }

    fn kill_side_command(&self, number: u32) {
        self.state.send(ToSandbox::KillSide(number));
    }

    fn clear(&self) {
        self.state.send(ToSandbox::Clear);
    }

    fn end(&self) -> Result<()> {
        if !self.stop() {
            return Err(self.files.connection.explain(&io::Error::other("the sandbox was closed")));
        }
        if self.save_requests.is_some() { self.files.save_for_the_last_time() } else { Ok(()) }
    }

    fn expect_agent(&self, argv: &[String]) {
        self.state.send(ToSandbox::ExpectAgent(argv.into()));
    }

    fn expect_tool(&self, line: &str) -> Result<()> {
        self.files.call(SandboxCall::ExpectTool(line.into()), |_| Ok(()))
    }

    fn watch_check(&self, is_hidden: bool) {
        lock(&self.state.activity).programs_of_check = None;
        self.state.send(ToSandbox::WatchCheck { is_hidden });
    }

    fn programs_of_check(&self) -> Option<BTreeSet<String>> {
        lock(&self.state.activity).programs_of_check.take()
    }

    fn last_call(&self) -> Instant {
        lock(&self.state.activity).last_call
    }

    fn has_started_command_since(&self, time: Instant) -> bool {
        lock(&self.state.activity).last_start.is_some_and(|start| start >= time)
    }

    fn is_running_command_since(&self, time: Instant) -> bool {
        lock(&self.state.activity).running.values().any(|start| *start >= time)
    }

    fn take_breach(&self) -> Option<String> {
        lock(&self.state.activity).breach.take()
    }

    fn take_breach_at_end(&self) -> Option<String> {
        // The worker takes its last reading before it reports the end.
        self.take_breach()
    }

    fn serve_gateway(&self, gateway: Arc<Gateway>) -> Result<()> {
        self.state.gateway.get_or_init(|| gateway);
        Ok(())
    }

    fn grant_port(&self, port: u16) -> io::Result<()> {
        self.files.call(SandboxCall::GrantPort(port), |_| Ok(())).map_err(|error| io::Error::other(error.message))
    }

    fn listening_ports(&self) -> Result<ListeningPorts> {
        self.require_contact()?;
        self.files.call(SandboxCall::ListPorts, |stream| stream.set_read_timeout(Some(QUESTION_TIMEOUT)))
    }

    fn publish(&self, port: u16, host_port: u16) -> io::Result<PublishedPort> {
        let connection = self.files.connection.clone();
        let id = self.facts.id;
        self.published.publish(port, host_port, move |client| {
            let stream = connection.request(&RunnerRequest::Call(id, SandboxCall::Connect(port)));
            async move {
                client.set_nodelay(true)?;
                link::join_streams(client, link::into_async(stream?)?).await;
                Ok(())
            }
        })
    }

    fn close_published(&self, port: u16) -> bool {
        self.published.close(port)
    }
}
