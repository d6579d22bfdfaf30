//! The hidden first arguments that make this binary run as the scheduler, a runner, a sandbox's init, a worker or a git filter.

use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::paths::Paths;
use crate::engine::{run_runner, run_scheduler, run_worker};
use crate::error::{Error, ErrorContext, Result};
use crate::logging;
use crate::os::own_program;
use crate::workspace::git::filter_log;
use crate::{agent, sandbox};

/// Runs this binary as the background process that the first argument names. Returns `None` if that argument is an
/// ordinary command, or is missing.
pub fn run_if_asked() -> Option<Result<ExitCode>> {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if let [filter_log::WRAPPER_ARGUMENT, name] = arguments[..] {
        return Some(agent::git_filter::serve(name).cannot("run a git filter").map(|()| ExitCode::SUCCESS));
    }
    let process_kind = *arguments.first().filter(|first| {
        [own_program::SCHEDULER_ARG, own_program::RUNNER_ARG, own_program::SANDBOX_ARG, own_program::WORKER_ARG]
            .contains(first)
    })?;
    sandbox::close_inherited();
    // The permissions of new files must not depend on whose shell happened to start the scheduler.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    // The scheduler and the runners hold API keys, which a core dump would write to the disk. Only the soft limit is
    // lowered, so a sandbox may raise it again.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) });
    // The process was started as /proc/self/exe, so without a name `ps` would list it as "exe".
    let _ = rustix::thread::set_name(c"checkrein");
    let result = match arguments[..] {
        [own_program::SANDBOX_ARG] => {
            return Some(sandbox::main().cannot("serve the sandbox").map(|()| ExitCode::SUCCESS));
        }
        [own_program::SCHEDULER_ARG, config, state] => run_with_logging(config, state, |paths| {
            sandbox::detach().cannot("leave the terminal")?;
            run_scheduler(paths)
        }),
        [own_program::RUNNER_ARG, config, state, run] => {
            run_with_logging(config, state, |paths| run_runner(paths, run.parse().cannot("read the run's number")?))
        }
        [own_program::WORKER_ARG, ..] => run_worker(&arguments[1..]),
        _ => return Some(Err(Error::usage(format!("{process_kind} is for checkrein's own use")))),
    };
    Some(Ok(match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(run = arguments.get(3), "{process_kind} failed: {}", error.chain());
            error.kind.exit_code().into()
        }
    }))
}

/// Runs the scheduler or a runner with the given directories. Such a process has no terminal, so it logs its failures.
fn run_with_logging(config: &str, state: &str, work: impl FnOnce(Paths) -> Result<()>) -> Result<()> {
    let paths = Paths { config: config.into(), state: state.into() };
    logging::start(paths.log());
    logging::log_panics();
    work(paths)
}
