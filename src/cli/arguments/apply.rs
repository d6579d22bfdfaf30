//! The arguments of `checkrein apply`, `checkrein land` and `checkrein verify`.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct ApplyArguments {
    /// A task's name for its latest run, or TASK.N for run number N
    #[arg(value_name = "T")]
    pub target: String,
    /// Apply only these files or directories. The checks run again on that part alone
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Apply only this hunk, which is the Nth @@ section of the file in `checkrein diff`. May be repeated
    #[arg(long = "hunk", value_name = "PATH:N")]
    pub hunks: Vec<String>,
    /// Commit the change to this branch instead: a new one, or one that the task began on. The working tree and the
    /// index stay as they are
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    /// The commit message [default: taken from the agent's commits or its summary]
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    pub message: Option<String>,
    /// Keep the agent's own commits on the branch, if the last of them is the verified change
    #[arg(long, conflicts_with_all = ["message", "squash"])]
    pub keep_commits: bool,
    /// Make one commit on the branch, even if the project has keep_commits = true
    #[arg(long)]
    pub squash: bool,
    /// Fetch the branch first, and push it afterwards. Without --branch, this takes the task's own branch
    #[arg(long)]
    pub push: bool,
    /// Push the branch, and open a pull request for it unless it has one
    #[arg(long)]
    pub pull_request: bool,
    /// Open each file that conflicts with the project in $VISUAL, $EDITOR or git's merge tool, and apply the result
    #[arg(long, conflicts_with_all = ["branch", "push", "pull_request"])]
    pub resolve: bool,
    /// With --resolve, use git's merge tool even if an editor is set
    #[arg(long, requires = "resolve")]
    pub tool: bool,
    /// Apply the change even if it is not verified, and skip the checks. The use of --force is recorded
    #[arg(long)]
    pub force: bool,
    /// Print the task as `show --json` does
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct LandArguments {
    /// The tasks to land, in this order
    #[arg(value_name = "T", required_unless_present = "all", conflicts_with = "all")]
    pub targets: Vec<String>,
    /// Land every verified change of this project that is not held, oldest first
    #[arg(long)]
    pub all: bool,
    /// Also make one commit for each task, on the current branch
    #[arg(long)]
    pub commit: bool,
    /// Hand the changes that conflict or fail back to their agents, one after another, and land the results
    #[arg(long)]
    pub retry: bool,
    /// Print a JSON array, which says of each task whether it landed, and if not why
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct VerifyArguments {
    /// A task's name for its latest run, or TASK.N for run number N
    #[arg(value_name = "T")]
    pub target: String,
    /// Replace the task's checks with this shell command; give it once for each check
    #[arg(long = "check", value_name = "LINE")]
    pub checks: Vec<String>,
    /// Take the project's current setup, services and checks, also for an agent that is still working
    #[arg(long)]
    pub refresh: bool,
    /// Move the task to this worker first, or to this machine with `local`
    #[arg(long, value_name = "WORKER")]
    pub on: Option<String>,
    /// Print the task as `show --json` does
    #[arg(long)]
    pub json: bool,
}
