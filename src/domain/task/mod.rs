//! A task: what it is to do, and the environment of the user who added it.

pub mod attempts;
pub mod check_files;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agent::ResolvedAgent;
use super::candidate::GroupMembership;
use super::forge::IssueLink;
pub use super::id::TaskKey;
use super::is_default;
use super::path::normalize;
use super::queue::SchedulingInfo;
use super::review::Reviewer;
use super::role::Role;
use super::run::RetryRequest;
use super::{text, toolchain};

#[derive(Debug, Clone)]
pub struct Task {
    pub key: TaskKey,
    pub id: String,
    pub project: PathBuf,
    pub state: TaskState,
    pub added_at: Timestamp,
    pub spec: TaskSpec,
    /// The role as it was when the task was added or last retried.
    pub role: Role,
    pub submitter: Submitter,
    pub resolved_agent: ResolvedAgent,
    pub scheduling: SchedulingInfo,
    /// The user's request for another run, until that run is admitted.
    pub retry: Option<RetryRequest>,
}

named_enum!(TaskState {
    Queued = "queued",
    Running = "running",
    Review = "review",
    Done = "done",
    Failed = "failed",
    Cancelled = "cancelled",
    /// One of the task's actions may or may not have taken effect.
    Unknown = "unknown",
});

/// What a task is to do, from its task file and flags. `docs/tasks.md` explains each key.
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
    pub report: ReportMode,
    pub priority: i64,
    pub after: Vec<String>,
    pub claims: Vec<String>,
    pub every: Option<Duration>,
    pub setup: Option<String>,
    pub attempts: u32,
    pub apply: ApplyMode,
    pub budget: Budget,
    pub deliver: Vec<Deliverable>,
    /// The actions that must be confirmed. Like `deliver`, these are deliverables.
    pub actions: Vec<String>,
    pub checks: Vec<Check>,
    pub reviewers: Vec<Reviewer>,
    /// Whether `checkrein open` started the task. Such a task takes no slot, has no time budget, and is done when the
    /// user quits the agent.
    #[serde(default)]
    pub open: bool,
    /// Extra arguments for the agent, besides those in its definition.
    #[serde(default)]
    pub arguments: Vec<String>,
    /// The git revision that runs start from, if they do not start from the working tree.
    #[serde(default)]
    pub from: Option<String>,
    /// The worker that has the task's sandboxes, if they are not on this machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on: Option<String>,
    /// Whether `checkrein trial` added the task. Like a task with `from`, it then sees no later commit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trial: bool,
    #[serde(default)]
    pub services: Vec<Service>,
    /// The path of the list of features, for a long task.
    #[serde(default)]
    pub features: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub known_failures: KnownFailures,
    /// The directory in which the task's commands run, relative to the project's root. It is empty for the root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dir: String,
    /// The directory in which an opened agent starts, if that is not `dir`. The project's setup and checks were written
    /// for `dir`, wherever the user opens the agent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent_dir: Option<String>,
    /// This is set if the task is one of several candidates for the same goal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<GroupMembership>,
    /// The issue that the goal quotes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub issue: Option<IssueLink>,
    /// Whether an interactive run gets the user's changes whenever its agent waits for input.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_sync: bool,
    /// How the task ran before the user took it over, while they have it open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken_over: Option<TakenOver>,
}

/// The settings that a takeover has replaced, and that a retry puts back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TakenOver {
    was_interactive: bool,
    apply: ApplyMode,
    attempts: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a shell line, or an array of words")]
pub enum TaskCommand {
    Shell(String),
    Words(Vec<String>),
}

named_enum!(
/// Whether an agent must report how its work ended, or exit status 0 counts as done.
ReportMode { Required = "required", ExitCode = "exit-code" }
);

named_enum!(ApplyMode { Ask = "ask", Auto = "auto", Earned = "earned", Never = "never" });

named_enum!(
    /// Whether tests that already fail on the base reject a change.
    #[derive(Default)]
    KnownFailures { #[default] Reject = "reject", Allow = "allow" }
);

/// The limits on what one run may use. `None` means that there is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub time: Option<Duration>,
    /// The longest time with no output, new command, write or model call.
    pub idle: Option<Duration>,
    pub model_calls: Option<u64>,
    pub tokens: Option<u64>,
    /// The limit on the cost of model calls, in dollars.
    pub cost: Option<f64>,
    /// How many times the same tool call may fail before the run ends as `looping`.
    pub repeats: Option<u64>,
    /// `rounds` and `idle_rounds` limit a long task as a whole. The other limits apply to each round.
    pub rounds: Option<u64>,
    /// How many rounds in a row may fail to complete a feature.
    pub idle_rounds: Option<u64>,
}

/// A file that a run must add or change, and optionally a text that the file must contain.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deliverable {
    pub path: String,
    pub contains: Option<String>,
}

/// A shell command that must exit 0 for a change to be verified, unless it is optional.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub run: String,
    pub timeout: Duration,
    pub optional: bool,
    /// The path or glob of the JUnit XML files that the check writes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub report: Option<String>,
    /// Whether the check is kept from the agent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hidden: bool,
    /// A directory on the host that is laid over the project for this check alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Option<PathBuf>,
}

/// A program that runs in the sandbox beside the agent, and beside the checks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub run: String,
    /// A command that tests whether the service is ready. It is repeated until it exits 0, for up to `timeout`.
    pub ready: Option<String>,
    pub timeout: Duration,
}

/// The environment of the shell that added a task. A run uses this instead of the environment that started the
/// scheduler.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Submitter {
    /// The variables that are on checkrein's allowlist or in the role's `env`.
    pub env: BTreeMap<String, String>,
    pub git_name: Option<String>,
    pub git_email: Option<String>,
    /// The text of the user's global git ignore file.
    pub git_excludes: String,
    #[serde(default)]
    pub git: GitSetup,
    /// An id that distinguishes the project's directory from any other, and stays the same when it is renamed.
    #[serde(default)]
    pub project_id: Option<String>,
    /// The host's own `http_proxy`, `https_proxy` and `no_proxy`. The runner uses them, and they never enter a sandbox.
    #[serde(default)]
    pub proxies: BTreeMap<String, String>,
    /// The variables that the notify command needs to reach the user's desktop. They never enter a sandbox.
    #[serde(default)]
    pub desktop: BTreeMap<String, String>,
    /// The variables by which git reaches the user's signing key, from the shell that last asked for a commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signing: BTreeMap<String, String>,
    /// The variables that the forge's commands need, if the project has a remote. They never enter a sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forge: Option<BTreeMap<String, String>>,
    /// The variables that ssh or kubectl needs to reach the task's worker. They are not sent to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker_env: BTreeMap<String, String>,
    /// The value of `CHECKREIN_LOG`, which sets how much the task's runners log.
    #[serde(default)]
    pub log_level: Option<String>,
}

/// The user's git config that does not belong to any one repository.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GitSetup {
    /// The system-wide and global settings that apply inside a sandbox, as names and values. Later ones win.
    pub settings: Vec<(String, String)>,
    /// The text of the global attributes file.
    pub attributes: String,
    /// The variables by which git finds its config. They are for git on the host, and never enter a sandbox.
    pub variables: BTreeMap<String, String>,
}

impl Check {
    /// Creates a required check that has no other settings.
    pub fn new(name: String, run: String, timeout: Duration) -> Self {
        Self { name, run, timeout, optional: false, report: None, hidden: false, files: None }
    }

    /// Returns whether later checks may rely on what this one leaves in their sandbox, such as a built program.
    pub fn may_prepare_later_checks(&self) -> bool {
        !self.optional && !self.hidden && self.files.is_none()
    }

    /// Returns whether the agent can run the check in its own sandbox.
    pub fn is_for_agent(&self) -> bool {
        !self.hidden && self.files.is_none()
    }
}

impl TaskState {
    pub const ALL: [Self; 7] =
        [Self::Queued, Self::Running, Self::Review, Self::Done, Self::Failed, Self::Cancelled, Self::Unknown];

    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

impl Task {
    /// Returns the name of one of the task's runs, such as `fix.2`.
    pub fn run_id(&self, number: u32) -> String {
        format!("{}.{number}", self.id)
    }

    /// Returns the directory in which the setup, the services and the checks run.
    pub fn checks_directory(&self) -> PathBuf {
        normalize(&self.project.join(&self.spec.dir))
    }

    /// Returns the directory in which the agent starts.
    pub fn agent_directory(&self) -> PathBuf {
        normalize(&self.project.join(self.spec.working_directory().unwrap_or_default()))
    }

    /// Returns whether the agent may read the forge. The task of a trial may not, because its solution may be there.
    pub fn can_read_forge(&self) -> bool {
        self.submitter.forge.is_some() && !self.spec.trial
    }

    /// Returns whether the task has an agent that reads nothing from its terminal.
    pub fn is_headless_agent(&self) -> bool {
        self.resolved_agent.agent.is_some() && !self.spec.interactive
    }

    /// Returns the model that the agent is told to use, if the task or its role names one.
    pub fn model(&self) -> Option<&str> {
        self.spec.model.as_deref().or(self.role.models.first().map(|rule| rule.text.as_str()))
    }

    /// Returns the task's budget, with its role's value for each limit that the task does not set.
    pub fn budget(&self) -> Budget {
        let budget = self.spec.budget.or(self.role.budget);
        if self.spec.open { Budget { time: None, idle: None, ..budget } } else { budget }
    }
}

impl TaskSpec {
    /// Makes the task an open one, which the user drives and applies, or else what it was before that.
    pub fn set_taken_over(&mut self, is_taken_over: bool) {
        if let Some(before) = self.taken_over.take() {
            self.open = false;
            self.interactive = before.was_interactive;
            self.apply = before.apply;
            self.attempts = before.attempts;
        }
        if is_taken_over && !self.open {
            self.taken_over =
                Some(TakenOver { was_interactive: self.interactive, apply: self.apply, attempts: self.attempts });
            self.open = true;
            self.interactive = true;
            self.attempts = 1;
            if self.apply != ApplyMode::Never {
                self.apply = ApplyMode::Ask;
            }
        }
    }

    /// Returns the setup command to run before the agent. A task from `checkrein open` skips it and starts at once on
    /// the user's tree, unless it starts from a commit, runs on a worker, has services or has been taken over.
    pub fn setup_before_agent(&self) -> Option<&String> {
        let has_users_tree = self.from.is_none() && self.on.is_none();
        let starts_at_once = self.open && self.taken_over.is_none() && has_users_tree && self.services.is_empty();
        if starts_at_once { None } else { self.setup.as_ref() }
    }

    /// Returns the directory in which the agent starts, or `None` if that is the project's root.
    pub fn working_directory(&self) -> Option<&str> {
        Some(self.agent_dir.as_deref().unwrap_or(&self.dir)).filter(|dir| !dir.is_empty())
    }

    /// Returns whether the agent starts to work on a goal by itself, and does not wait for the user.
    pub fn starts_with_goal(&self) -> bool {
        self.goal.is_some() && self.taken_over.is_none()
    }

    /// Returns whether this is a long task, which works through a list of features in rounds.
    pub fn is_long(&self) -> bool {
        self.features.is_some()
    }

    /// Returns whether the task has a deliverable or a required check that could verify a change.
    pub fn is_checked(&self) -> bool {
        !self.deliver.is_empty() || self.checks.iter().any(|check| !check.optional)
    }

    /// Returns the goal, or else the command or the agent's name.
    pub fn subject(&self) -> String {
        self.goal.clone().or(self.command.as_ref().map(TaskCommand::line)).or(self.agent.clone()).unwrap_or_default()
    }
}

impl Budget {
    /// Returns this budget, with the value from `other` for each limit that is not set.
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

    /// Returns the key and the formatted value of each limit that is set.
    pub fn entries(&self) -> Vec<(&'static str, String)> {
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

    /// Returns the command as it would be typed in a shell.
    pub fn line(&self) -> String {
        match self {
            Self::Shell(line) => line.clone(),
            Self::Words(words) => text::command_line(words),
        }
    }
}

impl Submitter {
    /// Returns the user's `PATH`, or a default one.
    pub fn path(&self) -> &str {
        self.env.get("PATH").map_or("/usr/local/bin:/usr/bin:/bin", String::as_str)
    }

    /// Returns `path` with a leading `~/` replaced by the user's home directory.
    pub fn expand(&self, path: &str) -> PathBuf {
        match (path.strip_prefix("~/"), self.home()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => path.into(),
        }
    }

    /// Returns the path that an entry of a role's `files.host` names. A relative one starts at `project`.
    pub fn granted_path(&self, rule: &str, project: &Path) -> PathBuf {
        normalize(&project.join(self.expand(rule)))
    }

    /// Returns an entry for `files.host` that names `path`, in the form that is most likely to work on another machine.
    pub fn rule_for_path(&self, path: &Path, project: &Path) -> String {
        let in_home = self.home().and_then(|home| path.strip_prefix(home).ok());
        let beside_project = project.parent().filter(|parent| parent.parent().is_some());
        let beside_project = beside_project.and_then(|parent| path.strip_prefix(parent).ok());
        match (beside_project, in_home) {
            (_, Some(rest)) if rest.to_string_lossy().starts_with('.') => format!("~/{}", rest.display()),
            (Some(rest), _) => format!("../{}", rest.display()),
            (None, Some(rest)) => format!("~/{}", rest.display()),
            (None, None) => path.display().to_string(),
        }
    }

    /// Returns what a host path in a toolchain's definition stands for, or `None` if its variable holds no path.
    pub fn host_path(&self, path: &str) -> Option<PathBuf> {
        let expanded = match toolchain::split_variable(path) {
            Some((name, rest)) => Path::new(self.env.get(name)?).join(rest),
            None => self.expand(path),
        };
        expanded.is_absolute().then(|| normalize(&expanded))
    }

    pub fn home(&self) -> Option<&Path> {
        self.env.get("HOME").map(Path::new).filter(|home| home.is_absolute())
    }
}
