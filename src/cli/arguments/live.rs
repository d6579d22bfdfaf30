//! The arguments of the commands that work beside a live agent: `sync`, `say` and `port`.

use clap::Args;

#[derive(Args)]
pub struct SyncArguments {
    /// A running task
    #[arg(value_name = "T")]
    pub target: String,
    /// Open each file that conflicts with the agent's work in $VISUAL, $EDITOR or git's merge tool, and sync the result
    #[arg(long)]
    pub resolve: bool,
    /// Use git's merge tool even if $VISUAL or $EDITOR is set
    #[arg(long, requires = "resolve")]
    pub tool: bool,
    /// From now on, also sync whenever the agent waits for input
    #[arg(long)]
    pub auto: bool,
    /// Stop syncing automatically, and do not sync now
    #[arg(long, conflicts_with_all = ["auto", "resolve"])]
    pub no_auto: bool,
}

#[derive(Args)]
pub struct SayArguments {
    /// A running task
    #[arg(value_name = "T")]
    pub target: String,
    /// The message
    #[arg(required = true, allow_hyphen_values = true)]
    pub text: Vec<String>,
}

#[derive(Args)]
pub struct PortArguments {
    /// A running task
    #[arg(value_name = "T")]
    pub target: String,
    /// The port inside the sandbox [default: list the ports]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// Stop publishing the port
    #[arg(long, requires = "port")]
    pub close: bool,
    /// Print the port as a JSON object, or the list as an array
    #[arg(long, conflicts_with = "close")]
    pub json: bool,
}
