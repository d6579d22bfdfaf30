//! What a runner and its worker say to each other. Each stream of the link starts with one request.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::config::settings::FilterMode;
use crate::domain::agent::{AgentDefinition, InstalledProgram};
use crate::domain::event::Event;
use crate::domain::gate::{GateAnswer, GateRequest};
use crate::domain::path::RelPath;
use crate::domain::role::Role;
use crate::domain::task::{Submitter, TaskSpec};
use crate::domain::toolchain::Toolchain;
use crate::engine::approvals::grants::GrantsUpdate;
use crate::engine::runner::session::{SandboxFacts, SandboxId};
use crate::engine::sync::SyncStep;
use crate::sandbox::view::{SHOWN_FILES, UsersMachine};
use crate::sandbox::{InitEvent, SandboxCommand};
use crate::terminal::screen::TerminalSize;
use crate::test_runners;
use crate::workspace::git::filter_log;
use crate::workspace::home;
use crate::workspace::sync::git::Checkout;

/// Both ends must report the same text. Raise the protocol's number with any change to what the link carries.
pub const VERSION: &str = concat!("checkrein ", env!("CARGO_PKG_VERSION"), ", worker protocol 1");

/// The start of each line by which a worker answers a new connection, before the link begins.
pub const GREETING: &str = "checkrein-worker:";

/// How many heartbeats each end sends in one lease.
const HEARTBEATS_PER_LEASE: u32 = 6;

/// How long a worker goes on without contact.
#[derive(Clone, Copy)]
pub struct ContactLimits {
    /// After this time it freezes the run's sandboxes.
    pub lease: Duration,
    /// After this much more time it ends them.
    pub abandon_after: Duration,
}

impl ContactLimits {
    pub fn heartbeat(self) -> Duration {
        self.lease / HEARTBEATS_PER_LEASE
    }
}

/// The state that the runner sends with each heartbeat.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RunOrders {
    pub is_paused: bool,
    pub is_killed: bool,
    /// The runner needs nothing more, so the daemon removes its files and exits.
    pub is_over: bool,
}

/// The state that the worker sends with each heartbeat.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct WorkerStatus {
    /// Whether it has carried out a kill, so that no process of the run is left.
    pub has_killed: bool,
}

/// A value that is sent as JSON, because it skips fields or has tags, which postcard cannot decode.
pub struct Json<T>(pub T);

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(&self.0).map_err(S::Error::custom)?)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

/// A large value that is sent as compressed JSON. Only a runner sends one, so its size needs no limit.
pub struct Compressed<T>(pub T);

impl<T: Serialize> Serialize for Compressed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = serde_json::to_vec(&self.0).map_err(S::Error::custom)?;
        zstd::encode_all(&json[..], zstd::DEFAULT_COMPRESSION_LEVEL).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Compressed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = zstd::decode_all(&Vec::deserialize(deserializer)?[..]).map_err(D::Error::custom)?;
        serde_json::from_slice(&json).map(Self).map_err(D::Error::custom)
    }
}

/// The first message on a stream that the runner opens.
#[derive(Serialize, Deserialize)]
pub enum RunnerRequest {
    /// Asks for `doctor`'s tests, and for which of these agents are installed.
    Examine(Json<(FilterMode, Vec<(String, AgentDefinition)>)>),
    /// The base, its git objects and the upper layer follow. The reply is a [`StartedSandbox`], and the stream then
    /// carries [`ToSandbox`] and [`FromSandbox`]. Closing it removes the sandbox.
    Start(Compressed<Box<SandboxRequest>>),
    Call(SandboxId, SandboxCall),
}

#[derive(Serialize, Deserialize)]
pub struct SandboxRequest {
    pub id: SandboxId,
    pub project: PathBuf,
    pub spec: TaskSpec,
    pub role: Role,
    /// The user's git settings, and the variables that the role names. The rest of the environment is the worker's.
    pub submitter: Submitter,
    pub agent: Option<InstalledProgram>,
    pub toolchains: Vec<Toolchain>,
    pub variables: BTreeMap<String, String>,
    pub fixed_addresses: Vec<(String, IpAddr)>,
    pub filtering: FilterMode,
    pub grants: GrantsUpdate,
    /// This is set for the sandbox of an agent, and not for that of the checks.
    pub users_machine: Option<UsersMachine>,
    pub has_gateway: bool,
}

#[derive(Serialize, Deserialize)]
pub struct StartedSandbox {
    pub facts: SandboxFacts,
    /// Where the agent is installed on the worker.
    pub agent_program: Option<PathBuf>,
}

/// A request about a running sandbox. Each gets a reply, after any files that go with it.
#[derive(Serialize, Deserialize)]
pub enum SandboxCall {
    ListPorts,
    GrantPort(u16),
    /// Joins the stream to a port inside the sandbox. This has no reply.
    Connect(u16),
    UpdateGrants(Json<GrantsUpdate>),
    ExpectTool(String),
    Send(SandboxDirectory),
    Fetch(Fetch),
    Sync(Json<SyncStep>),
    IsIdleAt(Checkout),
    /// A base follows, from which the sandbox gets git's index and the remotes' branches.
    MoveHead {
        from: Checkout,
        to: Checkout,
    },
    KeepWarm,
}

/// One of a sandbox's own directories, which exists on both machines.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SandboxDirectory {
    Upper,
    Home,
    Shown,
    TestLogs,
    FilterLog,
}

impl SandboxDirectory {
    pub fn path(self, sandbox_directory: &Path) -> PathBuf {
        match self {
            Self::Upper => crate::workspace::overlay::upper(sandbox_directory),
            Self::Home => sandbox_directory.join(home::DIRECTORY),
            Self::Shown => sandbox_directory.join(SHOWN_FILES),
            Self::TestLogs => sandbox_directory.join(test_runners::LOGS_DIRECTORY),
            Self::FilterLog => sandbox_directory.join(filter_log::DIRECTORY),
        }
    }
}

/// Asks for the files in these directories, one after another. Of HOME, only the conversation is sent.
#[derive(Serialize, Deserialize)]
pub struct Fetch {
    pub directories: Vec<SandboxDirectory>,
    /// The patterns of the scratch files that are wanted too.
    pub patterns: Vec<String>,
}

/// Where a command's input and output go.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Channel {
    /// The sandbox's terminal, which outlasts each command.
    Terminal,
    Main,
    Side(u32),
}

#[derive(Serialize, Deserialize)]
pub enum RemoteStdio {
    Terminal,
    /// Both outputs are sent back. They are also written to the file at `log_path` in HOME, if that is set.
    Output {
        log_path: Option<String>,
    },
    OwnTerminal(TerminalSize),
}

#[derive(Serialize, Deserialize)]
pub enum ToSandbox {
    Run {
        side_number: Option<u32>,
        command: SandboxCommand,
        stdio: RemoteStdio,
    },
    KillSide(u32),
    Clear,
    Input(Channel, Vec<u8>),
    Resize(Channel, TerminalSize),
    ExpectAgent(Vec<String>),
    WatchCheck {
        is_hidden: bool,
    },
    Answer(u32, Json<(GateAnswer, GrantsUpdate)>),
    /// Ends every process. The files stay, so that they can be fetched.
    End,
}

#[derive(Serialize, Deserialize)]
pub enum FromSandbox {
    Events(Json<Vec<Event>>),
    Output(Channel, Vec<u8>),
    /// The names of the programs that a check has started. This comes just before its end.
    ProgramsOfCheck(BTreeSet<String>),
    /// An event of init, or `None` if the sandbox is gone. A command's end comes after all of its output.
    Init(Option<InitEvent>),
    /// The sandbox has exceeded this limit.
    Breach(String),
    /// A caller needs the user's answer. The number identifies it.
    Ask(u32, Json<Box<GateRequest>>),
    /// The caller with this number has stopped waiting.
    Withdraw(u32),
    /// The reply to [`ToSandbox::End`], with the paths that commands deleted which the user had approved.
    Ended {
        approved_paths: Vec<(String, RelPath)>,
    },
}

/// The first message on a stream that the worker opens. The stream then carries one connection out of a sandbox.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WorkerRequest {
    pub sandbox: SandboxId,
    pub service: RunnerService,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum RunnerService {
    AgentSocket,
    Gateway,
    GrantedPort(u16),
}
