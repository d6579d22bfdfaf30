//! What `checkrein agent` takes.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::one_of;
use crate::domain::model::Api;
use crate::domain::run::Ending;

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
    /// Run one of the role's tools
    Tool {
        name: String,
        #[arg(value_name = "ARG=VALUE")]
        arguments: Vec<String>,
    },
    /// Propose a note on this project, for later runs. It counts once the developer has accepted it
    Remember {
        /// For what will not stay true: 30d
        #[arg(long, value_name = "DURATION")]
        expires: Option<String>,
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Search the project's accepted notes
    Recall {
        #[arg(required = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Be checkrein's own agent
    #[command(hide = true)]
    Work {
        #[arg(long, value_parser = one_of(&[Api::Anthropic, Api::OpenAi]))]
        api: Api,
        #[arg(long)]
        model: String,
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
    /// One of the tools in the developer's config
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
}
