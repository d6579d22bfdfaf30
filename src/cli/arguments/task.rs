//! The arguments of the commands that set up, queue and list tasks: `init`, `add`, `run`, `trial`, `open` and `list`.

use std::path::PathBuf;

use clap::Args;

use super::one_of;
use crate::domain::task::{ApplyMode, ReportMode, TaskState};

#[derive(Args)]
pub struct InitArguments {
    /// Ask no questions, and take the safe choice for each
    #[arg(long, short)]
    pub yes: bool,
    /// Do not run the setup and the checks in a sandbox
    #[arg(long)]
    pub no_try: bool,
    /// Set up the package in this directory of a monorepo, given from the project's root
    #[arg(long, value_name = "DIR")]
    pub dir: Option<String>,
}

#[derive(Args)]
pub struct TaskArguments {
    /// Task files to queue. A flag overrides a file's value, except that --check and --deliver add to its lists
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// What the agent should do. A command given after -- can read this from $CHECKREIN_GOAL
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub goal: Option<String>,
    /// Take the goal from this issue and its comments. --goal adds your own words. It is never applied automatically
    #[arg(long, value_name = "NUMBER|URL")]
    pub issue: Option<String>,
    /// The task's name, unique in its project [default: made from the file name, the goal or the command]
    #[arg(long)]
    pub id: Option<String>,
    /// The agent: claude, codex, gemini, opencode, aider, mini, qwen, copilot, pi, or one that you defined. Given
    /// several times, it makes one candidate for each [default: the project's agent, else default_agent in config.toml,
    /// else one that is installed]
    #[arg(long = "agent", value_name = "AGENT")]
    pub agents: Vec<String>,
    /// Queue N candidates for the same goal, from one base. They are ranked, and applying one discards the rest
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub best_of: Option<i64>,
    /// Build the features listed in this file, one in each round. If the file does not exist, the first round writes it
    #[arg(long, value_name = "FILE")]
    pub features: Option<String>,
    /// Start from this commit, branch or tag instead of the working tree
    #[arg(long, value_name = "REF")]
    pub from: Option<String>,
    /// Put the sandbox on this worker from config.toml, or on this machine with "local"
    #[arg(long, value_name = "WORKER")]
    pub on: Option<String>,
    /// Run the agent, the setup and the checks in this directory, given from the project's root
    #[arg(long, value_name = "DIR")]
    pub dir: Option<String>,
    /// Run the agent with its interactive interface, which you can type into from the console
    #[arg(long)]
    pub interactive: bool,
    /// The model to use [default: the role's model, else the agent's default]
    #[arg(long)]
    pub model: Option<String>,
    /// The service that serves the model. With this flag, a command can call the model too [default: the agent's first
    /// provider that has a key]
    #[arg(long)]
    pub provider: Option<String>,
    /// The role, which sets what the task may read, write, run and connect to [default: the project's role, else coder]
    #[arg(long)]
    pub role: Option<String>,
    /// How the task says that it is done: `required` means by calling `checkrein agent report`, and `exit-code` by
    /// exiting with status 0 [default: `required` for an agent, `exit-code` for a command]
    #[arg(long, value_parser = one_of(&[ReportMode::Required, ReportMode::ExitCode]))]
    pub report: Option<ReportMode>,
    /// A shell command that runs before the agent, and again before the checks
    #[arg(long, value_name = "LINE")]
    pub setup: Option<String>,
    /// A shell command that must succeed in a fresh sandbox for the change to be verified. May be repeated
    #[arg(long = "check", value_name = "LINE")]
    pub checks: Vec<String>,
    /// A path or glob that the run must add or change. May be repeated
    #[arg(long, value_name = "PATH")]
    pub deliver: Vec<String>,
    /// Start only when the task with this id is in review or done, and build on its change. May be repeated
    #[arg(long, value_name = "ID")]
    pub after: Vec<String>,
    /// Reserve paths, or a name such as db:staging. Tasks whose claims overlap never run together. May be repeated
    #[arg(long = "claim", value_name = "CLAIM")]
    pub claims: Vec<String>,
    /// Tasks with a higher priority start first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i64>,
    /// How many runs the task may take to succeed [default: 1]
    #[arg(long, value_name = "N")]
    pub attempts: Option<i64>,
    /// Whether the change waits for your review or is applied automatically [default: ask]
    #[arg(long, value_parser = one_of(&[ApplyMode::Ask, ApplyMode::Auto, ApplyMode::Earned, ApplyMode::Never]))]
    pub apply: Option<ApplyMode>,
    /// Print only JSON
    #[arg(long)]
    pub json: bool,
    /// A command to run instead of an agent
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct TrialArguments {
    /// A directory of task files, or of projects that each have a task.toml, such as sample-tasks/challenges
    #[arg(value_name = "DIR")]
    pub directory: PathBuf,
    /// The agent to try [default: the one that each task names]
    #[arg(long)]
    pub agent: Option<String>,
    /// The model to use
    #[arg(long)]
    pub model: Option<String>,
    /// The service that serves the model
    #[arg(long)]
    pub provider: Option<String>,
    /// The role to run the tasks with
    #[arg(long)]
    pub role: Option<String>,
    /// How many times each task runs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub repeat: u16,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
    /// A command to try instead of an agent
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct OpenArguments {
    /// The agent to open [default: the project's agent, else default_agent in config.toml, else one that is installed]
    pub agent: Option<String>,
    /// The task's name, unique in its project [default: the agent's name]
    #[arg(long)]
    pub id: Option<String>,
    /// The role, which sets what the agent may read, write, run and connect to [default: the project's role, else
    /// coder]
    #[arg(long)]
    pub role: Option<String>,
    /// Start from this commit, branch or tag instead of the working tree
    #[arg(long, value_name = "REF")]
    pub from: Option<String>,
    /// Put the sandbox on this worker from config.toml, or on this machine with "local"
    #[arg(long, value_name = "WORKER")]
    pub on: Option<String>,
    /// The model to use [default: the role's model, else the agent's default]
    #[arg(long)]
    pub model: Option<String>,
    /// The service that serves the model [default: the agent's first provider that has a key]
    #[arg(long)]
    pub provider: Option<String>,
    /// Run the agent, the setup and the checks in this directory, given from the project's root [default: the
    /// agent starts in the current directory]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<String>,
    /// Merge your changes into the sandbox whenever the agent waits for input
    #[arg(long)]
    pub auto_sync: bool,
    /// Take this task over in its agent's own interface, with its conversation and its change. A headless run is stopped
    /// first
    #[arg(
        long = "continue",
        value_name = "T",
        conflicts_with_all = ["agent", "id", "role", "from", "on", "model", "provider", "dir", "auto_sync", "arguments"]
    )]
    pub continued: Option<String>,
    /// Arguments to pass on to the agent
    #[arg(last = true, value_name = "ARGS")]
    pub arguments: Vec<String>,
}

#[derive(Args)]
pub struct ListArguments {
    /// List only the tasks that have all of these words: in their name, goal, outcome, prompts, replies, commands or
    /// changed paths
    #[arg(value_name = "TEXT")]
    pub words: Vec<String>,
    /// List only the tasks in this state. Give several with commas
    #[arg(long, value_delimiter = ',', value_parser = one_of(&TaskState::ALL))]
    pub state: Vec<TaskState>,
    /// List only the tasks that were active at or after this time: a date such as 2026-03-01, a date and a time, or a
    /// duration such as 2h
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// List only the tasks that were added at or before this time. A date includes its whole day
    #[arg(long, value_name = "WHEN")]
    pub until: Option<String>,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
}
