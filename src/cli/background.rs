//! The hidden first arguments under which this binary is one of checkrein's background parts.

use std::process::ExitCode;

use crate::config::paths::Paths;
use crate::engine::run_runner;
use crate::engine::run_scheduler;
use crate::error::{Error, ErrorContext, Result};
use crate::logging;
use crate::os::own_program;
use crate::workspace::git::filter_log;
use crate::{agent, sandbox};

pub fn run_if_asked() -> Option<Result<ExitCode>> {
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if let [filter_log::WRAPPER_ARGUMENT, name] = arguments[..] {
        return Some(agent::git_filter::serve(name).cannot("run a git filter").map(|()| ExitCode::SUCCESS));
    }
    let part = *arguments.first().filter(|first| {
        [own_program::SCHEDULER_ARG, own_program::RUNNER_ARG, own_program::SANDBOX_ARG].contains(first)
    })?;
    sandbox::close_inherited();
    // What a part makes must not depend on whose shell happened to start the scheduler.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    // The scheduler and the runners hold keys, which a core dump would put on the disk. A sandbox may raise it again.
    let core = rustix::process::Resource::Core;
    let _ = rustix::process::setrlimit(
        core,
        rustix::process::Rlimit { current: Some(0), ..rustix::process::getrlimit(core) },
    );
    // Started as /proc/self/exe, the process would be listed as "exe".
    let _ = rustix::thread::set_name(c"checkrein");
    let result = match arguments[..] {
        [own_program::SANDBOX_ARG] => {
            return Some(sandbox::main().cannot("serve the sandbox").map(|()| ExitCode::SUCCESS));
        }
        [own_program::SCHEDULER_ARG, config, state] => serve(config, state, |paths| {
            sandbox::detach().cannot("leave the terminal")?;
            run_scheduler(paths)
        }),
        [own_program::RUNNER_ARG, config, state, run] => {
            serve(config, state, |paths| run_runner(paths, run.parse().cannot("read the run's number")?))
        }
        _ => return Some(Err(Error::usage(format!("{part} is for checkrein's own use")))),
    };
    Some(Ok(match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(run = arguments.get(3), "{part} failed: {}", error.chain());
            error.kind.exit_code().into()
        }
    }))
}

/// Runs the scheduler or a runner with the given directories. Such a process has no terminal, so it logs its failures.
fn serve(config: &str, state: &str, work: impl FnOnce(Paths) -> Result<()>) -> Result<()> {
    let paths = Paths { config: config.into(), state: state.into() };
    logging::start(paths.log());
    logging::log_panics();
    work(paths)
}
