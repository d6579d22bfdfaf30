//! The commands and flags, whose doc comments are the `--help` texts. Released names must stay: add, but never rename.

mod agent;
mod apply;
mod generate;
pub mod groups;
mod live;
mod task;

use std::fmt::Display;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand};

use crate::domain::gate::GateId;
pub use agent::{AgentCommand, PermissionArguments};
pub use apply::{ApplyArguments, LandArguments, VerifyArguments};
pub use generate::GenerateCommand;
pub use live::{PortArguments, SayArguments, SyncArguments};
pub use task::{InitArguments, ListArguments, OpenArguments, TaskArguments, TrialArguments};

/// Runs coding agents in sandboxes, asks you before their sensitive commands, and verifies their results.
#[derive(Parser)]
#[command(name = "checkrein", version, after_help = HELP_FOOTER)]
pub struct Arguments {
    /// Use the project in this directory [default: the root of the current git repository, else the current directory]
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 100)]
    pub project: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

const HELP_FOOTER: &str = "\
With no command, checkrein opens its full-screen console. New here? Try `checkrein demo`.
`checkrein help COMMAND` explains one command. In its arguments, T is the name of a task, which
stands for the task's latest run, or TASK.N for run number N.

Set CHECKREIN_LOG=debug to get more detail in checkrein.log, which is in the state directory
(~/.local/state/checkrein by default).";

impl Arguments {
    /// Parses the process's arguments. If they are invalid or ask for help, prints that and exits.
    pub fn parse_or_exit() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            // The grouped help takes time to render, so it is made only once it may be needed.
            let reparsed = groups::program_with_grouped_help(None).try_get_matches();
            reparsed.err().unwrap_or(error).exit()
        })
    }
}

#[derive(Args)]
pub struct LoginArguments {
    /// The agent, such as claude or codex
    pub agent: String,
    /// Delete the agent's login from this machine instead
    #[arg(long, conflicts_with = "arguments")]
    pub remove: bool,
    /// More arguments for the agent's own sign-in, such as --device-auth
    #[arg(last = true, value_name = "ARGS")]
    pub arguments: Vec<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Try the console on sample tasks, without touching your own config or tasks
    Demo {
        /// The samples to run, such as csv-reports, plan-and-review or publish-once [default: six introductory
        /// tasks]
        #[arg(value_name = "SAMPLE")]
        samples: Vec<String>,
    },
    /// Detect the project's setup command, tests and dependencies, save them as defaults for its tasks, and try them in a
    /// sandbox
    Init(InitArguments),
    /// Work with an agent interactively in a sandbox. When you quit it, the project's checks verify its change
    Open(OpenArguments),
    /// Queue tasks and print their ids
    Add(TaskArguments),
    /// Queue tasks, show their output, and wait for their results
    Run(TaskArguments),
    /// Wait until tasks have finished
    Wait {
        /// The tasks or runs to wait for [default: all tasks that are queued or running now]
        #[arg(value_name = "T")]
        targets: Vec<String>,
        /// Stop waiting after this long, such as 90s, 30m or 2h, and exit with status 4
        #[arg(long, value_name = "DURATION")]
        timeout: Option<String>,
        /// Print the tasks as `list --json` does
        #[arg(long)]
        json: bool,
    },
    /// List the tasks of all projects, or of the project that -C names
    #[command(alias = "status")]
    List(ListArguments),
    /// Show a task, with what its agent reported and what the checks found
    Show {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print a run's events: each command, file write, connection and denial
    Events {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
        /// Print one JSON object on each line
        #[arg(long)]
        json: bool,
    },
    /// Print a run's terminal output as plain text
    Log {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
        /// Keep printing new output until the run ends
        #[arg(short, long)]
        follow: bool,
        /// Print one JSON object on each line
        #[arg(long)]
        json: bool,
    },
    /// Print a run's change as a patch for `git apply`
    Diff {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
        /// Print what differs between the results of T and of this task instead, such as two candidates
        #[arg(value_name = "OTHER")]
        other: Option<String>,
        /// Print a JSON array with each file's patch
        #[arg(long)]
        json: bool,
    },
    /// List the gates: the requests and questions that wait for your answer
    Gates {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Approve the request that waits at a gate
    Approve {
        /// The gate's number, as `checkrein gates` shows it
        #[arg(value_parser = gate_id)]
        id: GateId,
        /// Also approve later requests in this run that match the same rule
        #[arg(long, conflicts_with = "always")]
        run: bool,
        /// Also approve such requests in every later run of this role in this project
        #[arg(long)]
        always: bool,
    },
    /// Deny the request that waits at a gate
    Deny {
        /// The gate's number, as `checkrein gates` shows it
        #[arg(value_parser = gate_id)]
        id: GateId,
        /// Also deny later requests in this run that match the same rule
        #[arg(long, conflicts_with = "always")]
        run: bool,
        /// Also deny such requests in every later run of this role in this project
        #[arg(long)]
        always: bool,
        /// A reason to pass on to the agent
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: Option<String>,
    },
    /// Answer an agent's question
    Answer {
        /// The gate's number, as `checkrein gates` shows it
        #[arg(value_parser = gate_id)]
        id: GateId,
        /// Your answer
        #[arg(required = true, allow_hyphen_values = true)]
        text: Vec<String>,
    },
    /// Merge a run's change into your working tree, or commit it to a branch. If the agent is still running, this
    /// applies its work since the last apply
    Apply(ApplyArguments),
    /// Apply several verified changes, with one run of the checks. Any that conflict or fail stay in review
    Land(LandArguments),
    /// Revert a run's last apply, and keep the edits that you made since
    Undo {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
    },
    /// Connect your terminal to a running task. Ctrl-] detaches
    Attach {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
    },
    /// Play back the recording of a run's terminal
    Replay {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
    },
    /// Edit a file of a run's change in $EDITOR. The edit is recorded as yours, and the checks run again
    Edit {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
        /// The file to edit
        path: PathBuf,
    },
    /// Merge your current files into a running task's sandbox. They do not become part of its change
    Sync(SyncArguments),
    /// Give a running agent a message with its next model call
    Say(SayArguments),
    /// List the ports that a running task listens on, or publish one on this machine's loopback
    Port(PortArguments),
    /// Open a shell in a running task's sandbox, or in a temporary copy of a finished run's files
    Shell {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
        /// A command to run instead of a shell
        #[arg(last = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Write a run's events, patch, check output, terminal recording and report to a new directory
    Export {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
        /// The directory to create
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Check that recorded evidence has not been altered, and exit with status 1 if it has
    Audit {
        /// A task, a run, or a directory that `export` wrote [default: every run]
        #[arg(value_name = "T|DIR")]
        target: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Remove old evidence, following [retention] in config.toml
    Gc {
        /// Print what would be removed, and remove nothing
        #[arg(long)]
        dry_run: bool,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Summarize the finished runs by project, role and agent
    Stats {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// List repeated failures, each with a suggested fix that `approve` applies
    Lessons {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// List the notes about this project that agents are told
    Notes {
        /// Remove the note with this number
        #[arg(long, value_name = "N", conflicts_with = "json")]
        forget: Option<usize>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Measure an agent: run a directory of tasks, apply nothing, and print how many runs were verified and how many
    /// falsely reported done
    Trial(TrialArguments),
    /// Reject a run's change without applying it
    Discard {
        /// A task's name for its latest run, or TASK.N for run number N
        #[arg(value_name = "T")]
        target: String,
    },
    /// Run a task's checks again without its agent, and wait for the verdict
    Verify(VerifyArguments),
    /// Run a task again, continuing from its last change and conversation
    Retry {
        /// The task to retry, or TASK.N to continue from run number N
        #[arg(value_name = "T")]
        target: String,
        /// A message for the agent, such as what to do differently
        #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
        message: Option<String>,
        /// Start again from the project, without the earlier change or conversation
        #[arg(long)]
        fresh: bool,
        /// Give the agent the unresolved comments and the failed CI jobs of the task's pull request
        #[arg(long, conflicts_with = "fresh")]
        feedback: bool,
        /// Move the task to this worker, or to this machine with `local`
        #[arg(long, value_name = "WORKER")]
        on: Option<String>,
        /// Print the task as `list --json` does
        #[arg(long)]
        json: bool,
    },
    /// Record whether an action on the host took effect, when checkrein could not tell
    #[command(group(ArgGroup::new("outcome").required(true).args(["happened", "not"])))]
    Resolve {
        /// The action's number, its request id, or the name of its task
        id: String,
        /// The action took effect. It counts as confirmed, and never runs again
        #[arg(long)]
        happened: bool,
        /// The action did not take effect, so it may run again
        #[arg(long)]
        not: bool,
    },
    /// List the paths and names that running tasks have reserved, and the tasks that wait for them
    Claims {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// List the current warnings that work has stopped or needs you
    Alarms {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Queue the task files in a directory, or the issues with a label, and keep queueing new ones until Ctrl-C
    Watch {
        /// The directory of task files
        #[arg(value_name = "DIR", required_unless_present = "issues", conflicts_with = "issues")]
        directory: Option<PathBuf>,
        /// Queue each open issue that has this label, once, with the project's defaults
        #[arg(long, value_name = "LABEL")]
        issues: Option<String>,
        /// How long to wait between two looks at the issues
        #[arg(long, value_name = "DURATION", default_value = "1m", requires = "issues")]
        every: String,
        /// Print one JSON object for each file or issue, including those that cannot be queued
        #[arg(long)]
        json: bool,
    },
    /// End a run, or cancel a queued task. After --all, no task starts until `resume --all`
    Kill(TargetOrAll),
    /// Suspend a run's processes. After --all, no task starts until `resume --all`
    Pause(TargetOrAll),
    /// Continue a paused run. --all also lets queued tasks start again
    Resume(TargetOrAll),
    /// List the roles, which set what tasks may do, or show one role in full
    Roles {
        /// The role to show, with everything that it inherits
        name: Option<String>,
        /// Print a JSON array, or an object for one role
        #[arg(long)]
        json: bool,
    },
    /// List the agents, where each is installed, and which API key it would use
    Agents {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Sign an agent in to your subscription inside a sandbox, so that its tasks call their model directly
    Login(LoginArguments),
    /// Show whether a role allows a command, a file write or a connection, and which rule decides
    Explain(ExplainArguments),
    /// Review the project's .checkrein/ files and trust them. checkrein ignores them until you do
    Trust {
        /// Do not ask for confirmation. Without a terminal, checkrein does not ask anyway
        #[arg(long, short)]
        yes: bool,
        /// Stop trusting the files
        #[arg(long, conflicts_with = "yes")]
        revoke: bool,
    },
    /// Check task, role, agent and config files for errors
    Validate {
        /// The files to check
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Test whether this machine can run sandboxes, and explain how to fix any problem
    Doctor {
        /// Offer to install an AppArmor profile with sudo if one is needed, and to rescue a damaged store
        #[arg(long)]
        fix: bool,
        /// Test this worker from config.toml instead
        #[arg(long, value_name = "WORKER", conflicts_with = "fix")]
        on: Option<String>,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Generate shell completions, man pages, JSON schemas or the command reference
    #[command(subcommand)]
    Generate(GenerateCommand),
    /// Stop the background scheduler. Running tasks continue, and queued tasks wait
    Shutdown,
    /// The commands that an agent uses to report, ask questions and request permissions
    #[command(subcommand)]
    Agent(AgentCommand),
}

#[derive(Args)]
#[command(group(ArgGroup::new("subject").required(true).args(["write", "delete", "host", "command"])))]
pub struct ExplainArguments {
    /// The role to ask about [default: the role that a new task in this project would get]
    #[arg(long)]
    pub role: Option<String>,
    /// Ask about writing this file
    #[arg(long, value_name = "PATH")]
    pub write: Option<PathBuf>,
    /// Ask about deleting this file
    #[arg(long, value_name = "PATH")]
    pub delete: Option<PathBuf>,
    /// Ask about connecting to this host. The port is 443 unless you write HOST:PORT
    #[arg(long)]
    pub host: Option<String>,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
    /// Ask about running this program with these arguments
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct TargetOrAll {
    /// A task's name for its latest run, or TASK.N for run number N
    #[arg(value_name = "T")]
    pub target: Option<String>,
    /// Act on every run in every project
    #[arg(long)]
    pub all: bool,
}

/// Returns a parser that accepts the name of any of `values`, and lists those names in the help.
fn one_of<T: Copy + Display + Send + Sync + Into<&'static str>>(
    values: &'static [T],
) -> impl TypedValueParser<Value = T> {
    let parser = PossibleValuesParser::new(values.iter().map(|value| (*value).into()));
    parser.try_map(|name| values.iter().copied().find(|value| value.to_string() == name).ok_or("unknown value"))
}

/// Parses a gate's number. The error says where to find the number.
fn gate_id(text: &str) -> Result<GateId, &'static str> {
    text.parse().map_err(|_| "give the gate's number, which `checkrein gates` shows")
}
