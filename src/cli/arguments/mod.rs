//! Commands and flags. Their names are a contract: add to them, and rename nothing.

mod agent;
mod apply;
mod generate;
mod task;

use std::fmt::Display;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand};

use crate::domain::gate::GateId;
pub use agent::{AgentCommand, WishArguments};
pub use apply::ApplyArguments;
pub use generate::Generated;
pub use task::{OpenArguments, TaskArguments, TrialArguments};

/// Runs coding agents in sandboxes, holds their sensitive commands, and verifies their results.
///
/// With no command it opens the console. T is a task, meaning its latest run, or a run: TASK.N.
#[derive(Parser)]
#[command(name = "checkrein", version, after_help = "New here? Try `checkrein demo`.")]
pub struct Arguments {
    /// The project [default: the git root above this directory, else this directory]
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 100)]
    pub project: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Open the console on the sample tasks, in a temporary home
    Demo {
        /// Directories of sample-tasks/, such as csv-reports, plan-and-review or publish-once [default: the six single tasks]
        #[arg(value_name = "SAMPLE")]
        samples: Vec<String>,
    },
    /// Find this project's set-up, tests and package hosts, and write them down for every task
    Init {
        /// Do not ask, and take the safe choices
        #[arg(long, short)]
        yes: bool,
    },
    /// Open an agent's own TUI in a sandbox, now. When you leave it, the project's checks give the verdict
    Open(OpenArguments),
    /// Queue tasks, and print their ids
    Add(TaskArguments),
    /// Queue tasks, and follow them to their verdicts
    Run(TaskArguments),
    /// Wait until tasks are neither queued nor running
    Wait {
        /// [default: all that are queued or running now]
        #[arg(value_name = "T")]
        targets: Vec<String>,
        /// Give up, with exit status 4, after this long: 90s, 30m, 2h
        #[arg(long, value_name = "DURATION")]
        timeout: Option<String>,
        /// Print the tasks as `list --json` does
        #[arg(long)]
        json: bool,
    },
    /// List the tasks of all projects, or of the one that -C names
    #[command(alias = "status")]
    List {
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// Show a task: what its agent said, and what checkrein found
    Show {
        #[arg(value_name = "T")]
        target: String,
        /// Print an object
        #[arg(long)]
        json: bool,
    },
    /// Print a run's evidence
    Events {
        #[arg(value_name = "T")]
        target: String,
        /// Print one object a line
        #[arg(long)]
        json: bool,
    },
    /// Print a run's terminal as text
    Log {
        #[arg(value_name = "T")]
        target: String,
        /// Go on until the run has ended
        #[arg(short, long)]
        follow: bool,
        /// Print one object a line
        #[arg(long)]
        json: bool,
    },
    /// Print a run's change as a patch that `git apply` takes
    Diff {
        #[arg(value_name = "T")]
        target: String,
        /// Print an array with each file's patch
        #[arg(long)]
        json: bool,
    },
    /// List the open gates
    Gates {
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// Let what a gate holds go ahead
    Approve {
        /// The gate's number, as `checkrein gates` shows it
        #[arg(value_parser = gate_id)]
        id: GateId,
        /// Also whatever the same rule holds later in this run
        #[arg(long, conflicts_with = "always")]
        run: bool,
        /// Also in every later run of this role in this project
        #[arg(long)]
        always: bool,
    },
    /// Refuse what a gate holds
    Deny {
        /// The gate's number, as `checkrein gates` shows it
        #[arg(value_parser = gate_id)]
        id: GateId,
        /// Also whatever the same rule holds later in this run
        #[arg(long, conflicts_with = "always")]
        run: bool,
        /// Also in every later run of this role in this project
        #[arg(long)]
        always: bool,
        /// Told to the agent
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: Option<String>,
    },
    /// Answer an agent's question
    Answer {
        /// The gate's number, as `checkrein gates` shows it
        #[arg(value_parser = gate_id)]
        id: GateId,
        #[arg(required = true, allow_hyphen_values = true)]
        text: Vec<String>,
    },
    /// Merge a change into the project, or commit it to a branch. Of an open agent it takes what is new
    Apply(ApplyArguments),
    /// Take the last apply back, keeping your later edits
    Undo {
        #[arg(value_name = "T")]
        target: String,
    },
    /// Give a live task your whole terminal, until Ctrl-]
    Attach {
        #[arg(value_name = "T")]
        target: String,
    },
    /// Play a run's terminal again
    Replay {
        #[arg(value_name = "T")]
        target: String,
    },
    /// Open a file of a change in $EDITOR. The edit is recorded as yours, and the checks run again
    Edit {
        #[arg(value_name = "T")]
        target: String,
        path: PathBuf,
    },
    /// Open a shell beside a live agent, or a throwaway one on a finished run's files
    Shell {
        #[arg(value_name = "T")]
        target: String,
        /// Run this in place of a shell
        #[arg(last = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Write a run's evidence to a new directory: events, patch, check outputs, an asciicast and a report
    Export {
        #[arg(value_name = "T")]
        target: String,
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Check that evidence is as it was written. Exit status 1 if it is not
    Audit {
        /// A task, a run, or a directory that `export` wrote [default: every run]
        #[arg(value_name = "T|DIR")]
        target: Option<String>,
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// Remove old evidence, as [retention] in config.toml says
    Gc {
        /// Only say what would go
        #[arg(long)]
        dry_run: bool,
        /// Print an object
        #[arg(long)]
        json: bool,
    },
    /// Add up the finished runs by project, role and agent
    Stats {
        /// Print an object
        #[arg(long)]
        json: bool,
    },
    /// List the failures that have come again and again, each with a patch that `approve` makes
    Lessons {
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// List the notes that agents are told of this project
    Notes {
        /// Remove the note with this number
        #[arg(long, value_name = "N", conflicts_with = "json")]
        forget: Option<usize>,
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// Run each task of a directory several times, apply nothing, and print how often it was verified and falsely said done
    Trial(TrialArguments),
    /// Turn a change down
    Discard {
        #[arg(value_name = "T")]
        target: String,
    },
    /// Queue another run, which goes on from the last one's change and conversation
    Retry {
        /// TASK.N goes back to that run
        #[arg(value_name = "T")]
        target: String,
        /// Told to the agent
        #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
        message: Option<String>,
        /// Start from the project alone, and with a new conversation
        #[arg(long)]
        fresh: bool,
        /// Print the task as `list --json` does
        #[arg(long)]
        json: bool,
    },
    /// Say whether an action whose outcome is unknown has happened
    #[command(group(ArgGroup::new("word").required(true).args(["happened", "not"])))]
    Resolve {
        /// The action's number or request id, or its task
        id: String,
        /// It has: it counts as confirmed, and is never run again
        #[arg(long)]
        happened: bool,
        /// It has not: it may be run again
        #[arg(long)]
        not: bool,
    },
    /// List what each live run has claimed, and who waits behind it
    Claims {
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// List the alarms that are on
    Alarms {
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// Queue the task files in a directory, and then each that appears or changes, until Ctrl-C
    Watch {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
        /// Print one object a line, for bad files too
        #[arg(long)]
        json: bool,
    },
    /// End a run, or cancel a queued task. --all also stops admission until `resume --all`
    Kill(Which),
    /// Stop a run's processes where they are. --all also holds admission
    Pause(Which),
    /// Let a paused run go on. --all also opens admission
    Resume(Which),
    /// List the roles, or show one with all that it inherits
    Roles {
        name: Option<String>,
        /// Print an array, or for one role an object
        #[arg(long)]
        json: bool,
    },
    /// List the agents, with where each is installed and which key it would use
    Agents {
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// Say what a role would decide, and by which rule
    Explain(ExplainArguments),
    /// Show the project's .checkrein/ files, and let them count as they are now
    Trust {
        /// Do not ask. With no terminal, nothing is asked anyway
        #[arg(long, short)]
        yes: bool,
        /// Let them count no longer
        #[arg(long, conflicts_with = "yes")]
        revoke: bool,
    },
    /// Check task, role, agent and config files without using them
    Validate {
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Print an array
        #[arg(long)]
        json: bool,
    },
    /// Try each kernel feature that checkrein needs, and say how to mend what fails
    Doctor {
        /// Where AppArmor is in the way, show a profile and install it through sudo on a yes. Likewise, offer to rescue a damaged store
        #[arg(long)]
        fix: bool,
        /// Print an object
        #[arg(long)]
        json: bool,
    },
    /// Make shell completions, man pages, or a JSON schema for an editor
    #[command(subcommand)]
    Generate(Generated),
    /// Stop the scheduler. Live runs go on, and queued tasks wait
    Shutdown,
    /// For use inside a sandbox
    #[command(subcommand)]
    Agent(AgentCommand),
}

#[derive(Args)]
#[command(group(ArgGroup::new("subject").required(true).args(["write", "delete", "host", "command"])))]
pub struct ExplainArguments {
    /// [default: the one that a task here would get]
    #[arg(long)]
    pub role: Option<String>,
    /// Writing this file
    #[arg(long, value_name = "PATH")]
    pub write: Option<PathBuf>,
    /// Deleting this file
    #[arg(long, value_name = "PATH")]
    pub delete: Option<PathBuf>,
    /// Connecting to this host, at port 443 unless it has one
    #[arg(long)]
    pub host: Option<String>,
    /// Print an object
    #[arg(long)]
    pub json: bool,
    /// Running this program with these arguments
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    #[arg(value_name = "T")]
    pub target: Option<String>,
    /// Every run, in every project
    #[arg(long)]
    pub all: bool,
}

fn one_of<T: Copy + Display + Send + Sync + Into<&'static str>>(
    values: &'static [T],
) -> impl TypedValueParser<Value = T> {
    let parser = PossibleValuesParser::new(values.iter().map(|value| (*value).into()));
    parser.try_map(|name| values.iter().copied().find(|value| value.to_string() == name).ok_or("unknown value"))
}

fn gate_id(text: &str) -> Result<GateId, &'static str> {
    text.parse().map_err(|_| "give the gate's number, which `checkrein gates` shows")
}
