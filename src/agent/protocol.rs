//! The protocol between an agent and its runner: one line of JSON for the request, and one for the reply.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::action::ToolDefinition;
use crate::domain::forge::ForgeQuery;
use crate::domain::gate::PermissionRequest;
use crate::domain::run::{AgentReport, DeliverableResult};
use crate::domain::task::Check;
use crate::policy::permissions::request_error;

pub const MAX_REQUEST_BYTES: u64 = 512 * 1024;
pub const REQUEST_TOO_LONG: &str =
    "the request is longer than 512 KiB: put long text in a file, and give the file's name instead";

/// A request from inside the sandbox to the runner.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentRequest {
    /// Reports how the agent's work ended.
    Report(AgentReport),
    /// Asks the user a question.
    Ask(String),
    /// Asks the user for a permission that the role does not give.
    #[serde(rename = "wish")]
    Permission {
        #[serde(rename = "wish")]
        permission: PermissionRequest,
        reason: String,
    },
    /// Asks for the brief: the text that describes the task to the agent.
    Brief,
    /// Asks for the task's checks, so that the agent can run them itself.
    Checks,
    /// Says that the checks have passed on the files as they are now.
    Passed,
    /// Says that the agent is about to stop. It comes from the stop hook, a command that an agent runs at that point.
    Stopping,
    /// Says that the stop hook sent the agent back to work with this message.
    SentBack(String),
    /// Asks which actions, tools and proposals the role allows.
    #[serde(rename = "powers")]
    Capabilities,
    /// Proposes a task. `name` is the name of the task file, and `text` is its TOML.
    Propose { name: String, text: String },
    /// Asks for an action to be run on the host.
    Act(NamedCall),
    /// Asks for the command line of one of the role's tools.
    Tool(NamedCall),
    /// Proposes a note for later runs, which expires after `lasts` if that is set.
    Remember { text: String, lasts: Option<Duration> },
    /// Searches the project's notes for any of these words.
    Recall(String),
    /// Asks for an issue, a pull request or a CI log.
    ReadForge(ForgeQuery),
    /// Takes the messages that wait for the agent.
    Messages,
}

/// The runner's reply to an agent's request.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunnerReply {
    Recorded,
    /// The request was approved. Holds the answer if the request was a question.
    Approved(Option<String>),
    Refused(String),
    Brief(String),
    Checks(AgentCheckPlan),
    #[serde(rename = "powers")]
    Capabilities {
        /// A description of each action that the role may request.
        actions: Vec<String>,
        /// The roles for which the agent may propose tasks.
        propose: Vec<String>,
        tools: BTreeMap<String, ToolDefinition>,
        /// A description of each tool that the role lacks but that the agent could request.
        #[serde(rename = "spare_tools")]
        requestable_tools: Vec<String>,
        #[serde(default)]
        can_read_forge: bool,
    },
    /// The tool to run, in the form of a single check, because tools and checks are run in the same way.
    Tool(AgentCheckPlan),
    /// What the stop hook should check, or `None` if the agent may stop.
    Stopping(Option<StopHookPlan>),
}

/// The name and the arguments of an action or a tool that an agent calls.
#[derive(Debug, Serialize, Deserialize)]
pub struct NamedCall {
    pub name: String,
    /// Tells two otherwise identical requests for an action apart.
    pub request_id: Option<String>,
    #[serde(default)]
    pub args: BTreeMap<String, String>,
}

/// Everything that is needed to run checks inside the agent's sandbox.
#[derive(Debug, Serialize, Deserialize)]
pub struct AgentCheckPlan {
    pub checks: Vec<Check>,
    /// Whether each deliverable is present. The runner has already checked these.
    pub deliverables: Vec<DeliverableResult>,
    /// The environment that the checks get for the verdict. The agent's own tools may have a different one.
    pub env: BTreeMap<String, String>,
    pub directory: PathBuf,
}

/// What the stop hook needs to decide whether to send the agent back to work.
#[derive(Debug, Serialize, Deserialize)]
pub struct StopHookPlan {
    /// Whether the agent has not reported yet.
    pub owes_report: bool,
    /// The checks to run, or `None` if running them would show nothing new.
    pub checks: Option<AgentCheckPlan>,
    /// Messages that the model must get whether or not the checks pass.
    pub remarks: Vec<String>,
}

impl AgentRequest {
    /// Parses and validates one line from the sandbox. An error is a message for the agent.
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        let is_truncated = line.len() as u64 >= MAX_REQUEST_BYTES;
        let request: Self = serde_json::from_slice(line).map_err(|error| {
            if is_truncated { REQUEST_TOO_LONG.into() } else { format!("the request cannot be read: {error}") }
        })?;
        match request.validation_error() {
            Some(problem) => Err(problem),
            None => Ok(request),
        }
    }

    /// Returns why this request is invalid, or `None` if it is valid.
    pub fn validation_error(&self) -> Option<String> {
        let text_error = |what: &str, text: &str| {
            if text.trim().is_empty() {
                Some(format!("{what} is empty"))
            } else if text.len() > AgentReport::MAX_TEXT_BYTES {
                Some(format!("{what} is longer than {} bytes: shorten it", AgentReport::MAX_TEXT_BYTES))
            } else {
                None
            }
        };
        match self {
            Self::Report(report) => report.validation_error(),
            Self::Brief
            | Self::Checks
            | Self::Messages
            | Self::Passed
            | Self::Stopping
            | Self::SentBack(_)
            | Self::Capabilities
            | Self::Act(_)
            | Self::ReadForge(_)
            | Self::Tool(_) => None,
            Self::Remember { text, .. } => text_error("the note", text),
            Self::Recall(words) => text_error("the search text", words),
            Self::Propose { text, .. } => text_error("the task", text),
            Self::Ask(question) => text_error("the question", question),
            Self::Permission { permission, reason } => text_error("the reason", reason)
                .or_else(|| text_error("the request", &permission.to_string()))
                .or_else(|| {
                    request_error(permission).map(|reason| format!("the {permission} cannot be requested: {reason}"))
                }),
        }
    }
}
