//! What a session needs of its sandbox, whether that is on this machine or on a worker.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::domain::run::{Limiter, PublishedPort};
use crate::engine::runner::local_sandbox::LocalSandbox;
use crate::engine::workers::RemoteSandbox;
use crate::error::Result;
use crate::gateway::Gateway;
use crate::gateway::holds::ModelHolds;
use crate::sandbox::ports::ListeningPorts;
use crate::sandbox::{CommandStdio, SandboxCommand};

/// Tells the sandboxes of one runner apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SandboxId(pub u32);

impl SandboxId {
    pub fn next() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What is known about a sandbox once it has started.
#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxFacts {
    pub id: SandboxId,
    /// The environment that each command starts with.
    pub env: BTreeMap<String, String>,
    pub limiter: Limiter,
    pub is_unfiltered: bool,
}

pub enum SandboxLocation<'a> {
    Local(&'a LocalSandbox),
    Remote(&'a RemoteSandbox),
}

/// A running sandbox with its filter, network and watchdog. Dropping it ends every process inside.
///
/// The methods that start and kill commands cannot fail. If the sandbox is gone, the job's inbox gets a message.
pub trait SessionSandbox {
    fn facts(&self) -> &SandboxFacts;
    fn location(&self) -> SandboxLocation<'_>;
    /// Returns the handle through which an open gate delays the agent's model calls.
    fn holds(&self) -> &ModelHolds;

    /// Starts the main command, of which one runs at a time.
    fn run(&self, command: SandboxCommand, streams: CommandStdio<'_>);
    /// Starts a command beside the main one. The event for its end carries `number`.
    fn run_side_command(&self, number: u32, command: SandboxCommand, streams: CommandStdio<'_>);
    /// Starts a side command that writes to `log`, which is the file at `log_path` in the sandbox's HOME.
    fn run_service(&self, number: u32, command: SandboxCommand, log_path: &str, log: BorrowedFd<'_>);
    fn kill_side_command(&self, number: u32);
    /// Ends every process, and leaves the sandbox ready for another command.
    fn clear(&self);
    /// Ends every process for good, and records what they have used.
    fn end(&self) -> Result<()>;

    /// Tells the filter the agent's command line. Call this before starting the agent.
    fn expect_agent(&self, argv: &[String]);
    /// Tells the filter that a tool is about to run `line`.
    fn expect_tool(&self, line: &str) -> Result<()>;
    /// Tells the filter that a check is about to start.
    fn watch_check(&self, is_hidden: bool);
    /// Returns the names of the programs that the check has started, or `None` if there is no filter to see them.
    fn programs_of_check(&self) -> Option<BTreeSet<String>>;
    /// Returns when the sandbox last started a command or wrote a file.
    fn last_call(&self) -> Instant;
    fn has_started_command_since(&self, time: Instant) -> bool;
    /// Returns whether a command that started at or after `time` is still running.
    fn is_running_command_since(&self, time: Instant) -> bool;

    /// Returns the limit that has been exceeded since the last call, if any.
    fn take_breach(&self) -> Option<String>;
    /// Does the same once a command has ended, after one last reading.
    fn take_breach_at_end(&self) -> Option<String>;

    fn serve_gateway(&self, gateway: Arc<Gateway>) -> Result<()>;
    /// Makes this machine's loopback `port` reachable inside, at the same number.
    fn grant_port(&self, port: u16) -> io::Result<()>;
    fn listening_ports(&self) -> Result<ListeningPorts>;
    /// Makes the sandbox's `port` reachable at `host_port` on this machine's loopback. If that is 0, the kernel picks one.
    fn publish(&self, port: u16, host_port: u16) -> io::Result<PublishedPort>;
    /// Stops accepting connections for `port`. Returns false if it is not published.
    fn close_published(&self, port: u16) -> bool;

    fn remote(&self) -> Option<&RemoteSandbox> {
        match self.location() {
            SandboxLocation::Local(_) => None,
            SandboxLocation::Remote(remote) => Some(remote),
        }
    }
}
