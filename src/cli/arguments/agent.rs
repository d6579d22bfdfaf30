//! The subcommands and flags of `checkrein agent`, which an agent calls from inside its sandbox.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::one_of;
use crate::domain::model::Api;
use crate::domain::run::Ending;

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Print the task, your permissions, and what happened in earlier runs
    Brief,
    /// Run the task's checks in this sandbox. The result is only advice: checkrein runs them again in a fresh sandbox
    Check,
    /// Print what the developer has said and which files they have synced, unless you have been told already
    Messages {
        /// Print JSON for Claude Code's hook with this name
        #[arg(long, value_name = "EVENT")]
        hook: Option<String>,
    },
    /// Propose a new task to the developer, without waiting for the answer
    Propose {
        /// A task file, or - to read one from standard input
        file: PathBuf,
    },
    /// Ask for one of the role's actions to run on the host, and wait for it. A repeated request does not run it again
    Act {
        /// The action's name
        name: String,
        /// Requests with the same id run the action only once [default: a hash of the task, the action and its
        /// arguments]
        #[arg(long, value_name = "ID")]
        request_id: Option<String>,
        /// The action's arguments
        #[arg(value_name = "ARG=VALUE")]
        arguments: Vec<String>,
    },
    /// Run one of the role's tools
    Tool {
        /// The tool's name
        name: String,
        /// The tool's arguments
        #[arg(value_name = "ARG=VALUE")]
        arguments: Vec<String>,
    },
    /// Propose a note about this project. Later runs are told it once the developer has accepted it
    Remember {
        /// Drop the note after this long, such as 30d
        #[arg(long, value_name = "DURATION")]
        expires: Option<String>,
        /// The text of the note
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Search the project's accepted notes
    Recall {
        /// The words to search for
        #[arg(required = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Print an issue of this repository, with its comments
    Issue {
        /// The issue's number
        #[arg(value_name = "N")]
        number: u64,
    },
    /// Print a pull request of this repository, with its CI jobs and its unresolved comments
    Pr {
        /// The pull request's number [default: that of this task's branch]
        #[arg(value_name = "N")]
        number: Option<u64>,
    },
    /// Print the end of the log of each failed CI job of a pull request
    Ci {
        /// The pull request's number [default: that of this task's branch]
        #[arg(value_name = "N")]
        number: Option<u64>,
        /// Print the whole log of the job with this number instead
        #[arg(long, value_name = "N", conflicts_with = "number")]
        job: Option<u64>,
    },
    /// Run checkrein's built-in agent
    #[command(hide = true)]
    Work {
        #[arg(long, value_parser = one_of(&[Api::Anthropic, Api::OpenAi, Api::Gemini]))]
        api: Api,
        #[arg(long)]
        model: String,
    },
    /// Serve these commands as MCP tools, on standard input and output
    Mcp,
    /// Act as the hook that an agent runs when it is about to stop. If work is unfinished, print JSON that tells the
    /// agent to continue. This happens at most once
    StopHook,
    /// Report how the work ended. checkrein still verifies the result itself
    Report {
        /// How the work ended
        #[arg(value_parser = one_of(&Ending::REPORTABLE))]
        ending: Ending,
        /// A summary of what was done
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        summary: Option<String>,
        /// Why the work ended this way. Required for every ending except done
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: Option<String>,
        /// What should happen next
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        next: Option<String>,
    },
    /// Ask the developer a question, wait, and print the answer
    Ask {
        /// The question
        #[arg(required = true, allow_hyphen_values = true)]
        question: Vec<String>,
    },
    /// Ask the developer for a permission that the role lacks, and wait. Exit status 0 means that it was granted
    Request {
        #[command(flatten)]
        permission: PermissionArguments,
        /// Why the task needs the permission
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: String,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct PermissionArguments {
    /// Ask to run a program, given with its first arguments, such as "npm install"
    #[arg(long, value_name = "RULE")]
    pub command: Option<String>,
    /// Ask to write the files that match a .gitignore-style pattern
    #[arg(long, value_name = "PATTERN")]
    pub write: Option<String>,
    /// Ask to connect to a host through the proxy
    #[arg(long)]
    pub host: Option<String>,
    /// Ask to connect to a port on the host's loopback interface
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
    /// Ask to use one of the tools in the developer's config
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
    /// Ask for a read-only copy of a file on the developer's machine
    #[arg(long, value_name = "PATH")]
    pub read: Option<PathBuf>,
}
