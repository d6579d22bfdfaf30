//! checkrein's own binary: how it starts itself as a background process, and where a sandbox finds it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// The hidden first argument that makes this binary the scheduler.
pub const SCHEDULER_ARG: &str = "__scheduler";
/// The hidden first argument that makes this binary the runner of one run.
pub const RUNNER_ARG: &str = "__runner";
/// The hidden first argument that makes this binary create a sandbox and become its init process.
pub const SANDBOX_ARG: &str = "__sandbox";
/// The hidden first argument with which this binary runs on a worker.
pub const WORKER_ARG: &str = "__worker";

/// The path, inside a sandbox, of the socket through which the agent talks to its runner.
pub const SOCKET: &str = "/run/checkrein/agent.sock";
/// The directory, inside a sandbox, that holds checkrein's binary. It is first on the sandbox's PATH.
pub const BIN: &str = "/run/checkrein/bin";
/// The path of checkrein's binary inside a sandbox.
pub const PROGRAM: &str = "/run/checkrein/bin/checkrein";

/// Returns a command that starts this binary with one of the hidden first arguments. The new process inherits no
/// variables, working directory or terminal.
pub fn command(first_argument: &str) -> Command {
    // /proc/self/exe is the version that is running now, even after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("checkrein").arg(first_argument).env_clear().current_dir("/").stdout(Stdio::null());
    command
}
