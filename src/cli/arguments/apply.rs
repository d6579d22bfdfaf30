//! What `checkrein apply` takes.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct ApplyArguments {
    #[arg(value_name = "T")]
    pub target: String,
    /// Take only these files or directories, and check that part by itself
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Take this hunk: the Nth @@ of that file in `checkrein diff`. May be repeated
    #[arg(long = "hunk", value_name = "PATH:N")]
    pub hunks: Vec<String>,
    /// Commit the change alone to this branch, and leave the working tree and the index as they are
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    /// The commit's message [default: from the agent's commits, or its summary]
    #[arg(long, short, value_name = "TEXT", requires = "branch", allow_hyphen_values = true)]
    pub message: Option<String>,
    /// Push the branch, and run the [pull_request] command of config.toml if there is one
    #[arg(long, requires = "branch")]
    pub push: bool,
    /// Take a change that is not verified, and do not check it again. This is recorded
    #[arg(long)]
    pub force: bool,
    /// Print the task as `show --json` does
    #[arg(long)]
    pub json: bool,
}
