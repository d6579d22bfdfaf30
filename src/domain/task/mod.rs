//! A task: the durable contract, and who submitted it from where.

pub mod attempts;
pub mod check_files;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agent::ResolvedAgent;
pub use super::id::TaskKey;
use super::queue::SchedulingInfo;
use super::review::Reviewer;
use super::role::Role;
use super::run::RetryRequest;
use super::text;

#[derive(Debug, Clone)]
pub struct Task {
    pub key: TaskKey,
    pub id: String,
    pub project: PathBuf,
    pub state: TaskState,
    pub added_at: Timestamp,
    pub spec: TaskSpec,
    /// The role as it stood when the task was added, or last retried.
    pub role: Role,
    pub submitter: Submitter,
    pub resolved_agent: ResolvedAgent,
    pub scheduling: SchedulingInfo,
    /// The developer has asked for another run, which has not been admitted yet.
    pub retry: Option<RetryRequest>,
}

named_enum!(TaskState {
    Queued = "queued",
    Running = "running",
    Review = "review",
    Done = "done",
    Failed = "failed",
    Cancelled = "cancelled",
    /// One of its actions may or may not have happened.
    Unknown = "unknown",
});

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskSpec {
    pub goal: Option<String>,
    pub stop_when: Option<String>,
    pub inputs: Vec<String>,
    pub audience: Option<String>,
    /// A task has either a command or an agent.
    pub command: Option<TaskCommand>,
    pub agent: Option<String>,
    pub interactive: bool,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub role: String,
    pub report: Reporting,
    pub priority: i64,
    pub after: Vec<String>,
    pub claims: Vec<String>,
    pub every: Option<Duration>,
    pub setup: Option<String>,
    pub attempts: u32,
    pub apply: ApplyMode,
    pub budget: Budget,
    pub deliver: Vec<Deliverable>,
    /// Deliverables too: each of these must be confirmed.
    pub actions: Vec<String>,
    pub checks: Vec<Check>,
    pub reviewers: Vec<Reviewer>,
    /// A session that the developer has opened: it takes no slot, has no time budget, and is done when they leave it.
    #[serde(default)]
    pub open: bool,
    /// For the agent, beside those of its definition.
    #[serde(default)]
    pub arguments: Vec<String>,
    /// What git is to make a commit of, for a run that does not start from the working tree.
    #[serde(default)]
    pub from: Option<String>,
    #[serde(default)]
    pub services: Vec<Service>,
    /// The path of its list, for a long task.
    #[serde(default)]
    pub features: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a shell line, or an array of words")]
pub enum TaskCommand {
    Shell(String),
    Words(Vec<String>),
}

named_enum!(Reporting { Required = "required", ExitCode = "exit-code" });

named_enum!(ApplyMode { Ask = "ask", Auto = "auto", Earned = "earned", Never = "never" });

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub time: Option<Duration>,
    pub idle: Option<Duration>,
    pub model_calls: Option<u64>,
    pub tokens: Option<u64>,
    /// In dollars.
    pub cost: Option<f64>,
    pub repeats: Option<u64>,
    /// These two are for a long task as a whole. The others hold for each round.
    pub rounds: Option<u64>,
    pub idle_rounds: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deliverable {
    pub path: String,
    pub contains: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub run: String,
    pub timeout: Duration,
    pub optional: bool,
}

/// A program that runs in the sandbox beside the agent, and beside the checks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub run: String,
    /// Tried until it exits 0, for as long as `timeout`.
    pub ready: Option<String>,
    pub timeout: Duration,
}

/// What a run takes from the shell that added its task, rather than from whoever started the scheduler.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Submitter {
    /// Only the allowlist and the role's `env`.
    pub env: BTreeMap<String, String>,
    pub git_name: Option<String>,
    pub git_email: Option<String>,
    /// The text of the developer's global git ignore file.
    pub git_excludes: String,
    #[serde(default)]
    pub git: GitSetup,
    /// Tells the project's directory from any other, and stays the same when it is renamed.
    #[serde(default)]
    pub project_id: Option<String>,
    /// The host's own `http_proxy`, `https_proxy` and `no_proxy`, which are for the runner and never go inside.
    #[serde(default)]
    pub proxies: BTreeMap<String, String>,
    /// What leads to their desktop, for the notify command. It never goes inside either.
    #[serde(default)]
    pub desktop: BTreeMap<String, String>,
    /// The value of `CHECKREIN_LOG`, which sets how much the task's runners log.
    #[serde(default)]
    pub log_level: Option<String>,
}

/// How the developer has set git up, apart from any one repository.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GitSetup {
    /// The system-wide and global settings that hold inside a sandbox, as names and values. Later ones win.
    pub settings: Vec<(String, String)>,
    /// The text of the global attributes file.
    pub attributes: String,
    /// The variables by which git finds its configuration. They are for git on the host, and never go inside.
    pub variables: BTreeMap<String, String>,
}

impl TaskState {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

impl Task {
    pub fn run_id(&self, number: u32) -> String {
        format!("{}.{number}", self.id)
    }

    /// The model that its agent is told to use, if the task or its role names one.
    pub fn model(&self) -> Option<&str> {
        self.spec.model.as_deref().or(self.role.models.first().map(|rule| rule.text.as_str()))
    }

    /// The task's budget where it sets one, else its role's.
    pub fn budget(&self) -> Budget {
        let budget = self.spec.budget.or(self.role.budget);
        if self.spec.open { Budget { time: None, idle: None, ..budget } } else { budget }
    }
}

impl TaskSpec {
    /// A session starts at once on the tree as the developer has it, unless something needs `setup` to have run.
    pub fn first_setup(&self) -> Option<&String> {
        self.setup.as_ref().filter(|_| !self.open || self.from.is_some() || !self.services.is_empty())
    }

    /// Returns whether this is a long task, which works through a list of features in rounds.
    pub fn is_long(&self) -> bool {
        self.features.is_some()
    }

    /// Whether anything could verify a change.
    pub fn is_checked(&self) -> bool {
        !self.deliver.is_empty() || self.checks.iter().any(|check| !check.optional)
    }

    /// The goal, or else what is run.
    pub fn subject(&self) -> String {
        self.goal.clone().or(self.command.as_ref().map(TaskCommand::line)).or(self.agent.clone()).unwrap_or_default()
    }
}

impl Budget {
    pub fn or(self, other: Self) -> Self {
        Self {
            time: self.time.or(other.time),
            idle: self.idle.or(other.idle),
            model_calls: self.model_calls.or(other.model_calls),
            tokens: self.tokens.or(other.tokens),
            cost: self.cost.or(other.cost),
            repeats: self.repeats.or(other.repeats),
            rounds: self.rounds.or(other.rounds),
            idle_rounds: self.idle_rounds.or(other.idle_rounds),
        }
    }

    /// The keys that are set, with their values in words.
    pub fn listed(&self) -> Vec<(&'static str, String)> {
        let number = |count: Option<u64>| count.map(|count| count.to_string());
        let all = [
            ("time", self.time.map(text::duration)),
            ("idle", self.idle.map(text::duration)),
            ("model_calls", number(self.model_calls)),
            ("tokens", number(self.tokens)),
            ("cost", self.cost.map(text::dollars)),
            ("repeats", number(self.repeats)),
            ("rounds", number(self.rounds)),
            ("idle_rounds", number(self.idle_rounds)),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}

impl TaskCommand {
    pub fn argv(&self) -> Vec<String> {
        match self {
            Self::Shell(line) => vec!["/bin/sh".into(), "-c".into(), line.clone()],
            Self::Words(words) => words.clone(),
        }
    }

    pub fn line(&self) -> String {
        match self {
            Self::Shell(line) => line.clone(),
            Self::Words(words) => text::command_line(words),
        }
    }
}

impl Submitter {
    pub fn path(&self) -> &str {
        self.env.get("PATH").map_or("/usr/local/bin:/usr/bin:/bin", String::as_str)
    }

    /// `path` with a leading `~/` taken as their home.
    pub fn expand(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").zip(self.home()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
    }

    pub fn home(&self) -> Option<&Path> {
        self.env.get("HOME").map(Path::new).filter(|home| home.is_absolute())
    }
}
