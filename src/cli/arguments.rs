//! Commands and flags. Their names are a contract: add to them, and rename nothing.

use std::fmt::Display;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand};

use crate::domain::gate::GateId;
use crate::domain::run::Ending;
use crate::domain::task::{ApplyMode, Reporting};

/// Runs coding agents in sandboxes, holds their sensitive commands, and verifies their results.
///
/// With no command it opens the console. T is a task, meaning its latest run, or a run: TASK.N.
#[derive(Parser)]
#[command(name = "checkrein", version, after_help = "New here? Try `checkrein demo`.")]
pub struct Arguments {
    /// The project [default: the git root above this folder, else this folder]
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 100)]
    pub project: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Open the console on the sample tasks, in a temporary home
    Demo {
        /// Folders of sample-tasks/, such as plan-and-review, one-claim or publish-once [default: the six single tasks]
        #[arg(value_name = "SAMPLE")]
        samples: Vec<String>,
    },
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
    /// Merge a change into the project, checking it again if the project has moved
    Apply {
        #[arg(value_name = "T")]
        target: String,
        /// Take only these files or folders, and check that part by itself
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Take this hunk: the Nth @@ of that file in `checkrein diff`. May be repeated
        #[arg(long = "hunk", value_name = "PATH:N")]
        hunks: Vec<String>,
        /// Take a change that is not verified, and do not check it again. This is recorded
        #[arg(long)]
        force: bool,
        /// Print the task as `show --json` does
        #[arg(long)]
        json: bool,
    },
    /// Take the last apply back, keeping your later edits
    Undo {
        #[arg(value_name = "T")]
        target: String,
    },
    /// Play a run's terminal again
    Replay {
        #[arg(value_name = "T")]
        target: String,
    },
    /// Open a throwaway sandbox on the project with a finished run's change
    Shell {
        #[arg(value_name = "T")]
        target: String,
        /// Run this in place of a shell
        #[arg(last = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Write a run's evidence to a new folder: events, patch, check outputs, an asciicast and a report
    Export {
        #[arg(value_name = "T")]
        target: String,
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Check that evidence is as it was written. Exit status 1 if it is not
    Audit {
        /// A task, a run, or a folder that `export` wrote [default: every run]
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
    /// Run each task of a folder several times, apply nothing, and print how often it was verified and falsely said done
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
    /// Queue the task files in a folder, and then each that appears or changes, until Ctrl-C
    Watch {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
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
        /// Where AppArmor is in the way, show a profile and install it through sudo on a yes
        #[arg(long)]
        fix: bool,
        /// Print an object
        #[arg(long)]
        json: bool,
    },
    /// Stop the scheduler. Live runs go on, and queued tasks wait
    Shutdown,
    /// For use inside a sandbox
    #[command(subcommand)]
    Agent(AgentCommand),
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Print the task, the permissions, and what earlier runs left
    Brief,
    /// Run the task's checks here and now. That is advice: the verdict runs them in a fresh sandbox
    Check,
    /// Put a task to the developer. It does not wait for the answer
    Propose {
        /// A task file, or - for standard input
        file: PathBuf,
    },
    /// Have one of the role's actions run on the host, and wait. Asking again never repeats it
    Act {
        name: String,
        /// [default: a hash of the task, the action and its arguments]
        #[arg(long, value_name = "ID")]
        request_id: Option<String>,
        #[arg(value_name = "ARG=VALUE")]
        arguments: Vec<String>,
    },
    /// Serve these commands as MCP tools, on standard input and output
    Mcp,
    /// For an agent's stop hook. Prints, once, the JSON that sends it back with what is amiss
    StopHook,
    /// Say how the work ended. checkrein verifies the result itself
    Report {
        #[arg(value_parser = one_of(&Ending::REPORTABLE))]
        ending: Ending,
        /// What was done
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        summary: Option<String>,
        /// Why. Needed for every ending but done
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: Option<String>,
        /// What should happen next
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        next: Option<String>,
    },
    /// Ask the developer, wait, and print the answer
    Ask {
        #[arg(required = true, allow_hyphen_values = true)]
        question: Vec<String>,
    },
    /// Ask the developer for more than the role gives, and wait. Exit status 0 means granted
    Request {
        #[command(flatten)]
        wish: WishArguments,
        /// Why the task needs it
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: String,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct WishArguments {
    /// A program and its first words, such as "npm install"
    #[arg(long, value_name = "RULE")]
    pub command: Option<String>,
    /// Files, as in a .gitignore
    #[arg(long, value_name = "PATTERN")]
    pub write: Option<String>,
    /// A host to reach through the proxy
    #[arg(long)]
    pub host: Option<String>,
    /// A port on the host's loopback
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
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
    pub folder: PathBuf,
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

fn one_of<T: Copy + Display + Send + Sync + Into<&'static str>>(
    values: &'static [T],
) -> impl TypedValueParser<Value = T> {
    let parser = PossibleValuesParser::new(values.iter().map(|value| (*value).into()));
    parser.try_map(|name| values.iter().copied().find(|value| value.to_string() == name).ok_or("unknown value"))
}

fn gate_id(text: &str) -> Result<GateId, &'static str> {
    text.parse().map_err(|_| "give the gate's number, which `checkrein gates` shows")
}
