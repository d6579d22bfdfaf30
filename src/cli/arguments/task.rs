//! The flags that describe a task.

use std::path::PathBuf;

use clap::Args;

use super::one_of;
use crate::domain::task::{ApplyMode, Reporting};

#[derive(Args)]
pub struct TaskArguments {
    /// Task files. Flags replace their single values, and add to their checks and deliverables
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// What the agent is to do. A command finds it in $CHECKREIN_GOAL
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub goal: Option<String>,
    /// The task's name in its project [default: from the file's name, the goal or the command]
    #[arg(long)]
    pub id: Option<String>,
    /// claude, codex, gemini, opencode, aider, mini, or one of your own [default: default_agent, else one that is installed]
    #[arg(long)]
    pub agent: Option<String>,
    /// Make it a long task, done in rounds by the list of features in this file. If there is none, the first round writes it
    #[arg(long, value_name = "FILE")]
    pub features: Option<String>,
    /// Start from this commit, branch or tag, and not from the working tree
    #[arg(long, value_name = "REF")]
    pub from: Option<String>,
    /// Run the agent's own TUI, which you can type into from the console
    #[arg(long)]
    pub interactive: bool,
    /// [default: the role's, else the agent's own]
    #[arg(long)]
    pub model: Option<String>,
    /// Who serves the model. With it a command gets the gateway too [default: the agent's first that has a key]
    #[arg(long)]
    pub provider: Option<String>,
    /// [default: coder]
    #[arg(long)]
    pub role: Option<String>,
    /// Whether it must call `checkrein agent report` [default: required for an agent, exit-code for a command]
    #[arg(long, value_parser = one_of(&[Reporting::Required, Reporting::ExitCode]))]
    pub report: Option<Reporting>,
    /// A shell line that runs before the agent, and again before the checks
    #[arg(long, value_name = "LINE")]
    pub setup: Option<String>,
    /// A shell line that must pass in a fresh sandbox. May be repeated
    #[arg(long = "check", value_name = "LINE")]
    pub checks: Vec<String>,
    /// A path or glob that the run must write. May be repeated
    #[arg(long, value_name = "PATH")]
    pub deliver: Vec<String>,
    /// Start once this task is in review or done, on top of its change. May be repeated
    #[arg(long, value_name = "ID")]
    pub after: Vec<String>,
    /// Paths, or a name such as db:staging, that no other task may claim while this one runs. May be repeated
    #[arg(long = "claim", value_name = "CLAIM")]
    pub claims: Vec<String>,
    /// Higher starts first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i64>,
    /// [default: 1]
    #[arg(long, value_name = "N")]
    pub attempts: Option<i64>,
    /// Whether a change waits for review [default: ask]
    #[arg(long, value_parser = one_of(&[ApplyMode::Ask, ApplyMode::Auto, ApplyMode::Earned, ApplyMode::Never]))]
    pub apply: Option<ApplyMode>,
    /// Print JSON, and nothing else
    #[arg(long)]
    pub json: bool,
    /// A command to run in place of an agent
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct TrialArguments {
    /// Task files, or projects that each have a task.toml, such as sample-tasks/challenges
    #[arg(value_name = "DIR")]
    pub directory: PathBuf,
    /// [default: each task's own]
    #[arg(long)]
    pub agent: Option<String>,
    #[arg(long)]
    pub model: Option<String>,
    #[arg(long)]
    pub provider: Option<String>,
    #[arg(long)]
    pub role: Option<String>,
    /// How often each task runs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub repeat: u16,
    /// Print an object
    #[arg(long)]
    pub json: bool,
    /// A command to try in place of an agent
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct OpenArguments {
    /// [default: the project's, else default_agent, else one that is installed]
    pub agent: Option<String>,
    /// The task's name in its project [default: the agent's]
    #[arg(long)]
    pub id: Option<String>,
    /// [default: the project's, else coder]
    #[arg(long)]
    pub role: Option<String>,
    /// Start from this commit, branch or tag, and not from the working tree
    #[arg(long, value_name = "REF")]
    pub from: Option<String>,
    /// [default: the role's, else the agent's own]
    #[arg(long)]
    pub model: Option<String>,
    /// [default: the agent's first that has a key]
    #[arg(long)]
    pub provider: Option<String>,
    /// For the agent itself
    #[arg(last = true, value_name = "ARGS")]
    pub arguments: Vec<String>,
}
