//! The hidden first arguments under which this binary is one of checkrein's background parts.

use std::process::ExitCode;

use crate::config::paths::Paths;
use crate::engine::{runner, scheduler};
use crate::error::{Error, ErrorContext, Result};
use crate::os::own_program;
use crate::workspace::git::filter_log;
use crate::{agent, sandbox};

pub fn run_if_asked() -> Option<Result<ExitCode>> {
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if let [filter_log::WRAPPER_ARGUMENT, name] = arguments[..] {
        return Some(agent::git_filter::serve(name).cannot("run a git filter").map(|()| ExitCode::SUCCESS));
    }
    let part = *arguments
        .first()
        .filter(|first| [own_program::SCHEDULER, own_program::RUNNER, own_program::SANDBOX].contains(first))?;
    sandbox::close_inherited();
    // What a part makes must not depend on whose shell happened to start the scheduler.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    // The scheduler and the runners hold keys, which a core dump would put on the disk. A sandbox may raise it again.
    let core = rustix::process::Resource::Core;
    let _ = rustix::process::setrlimit(
        core,
        rustix::process::Rlimit { current: Some(0), ..rustix::process::getrlimit(core) },
    );
    crate::engine::store::be_patient();
    // Started as /proc/self/exe, it would be listed as "exe".
    let _ = rustix::thread::set_name(c"checkrein");
    let paths = |config: &str, state: &str| Paths { config: config.into(), state: state.into() };
    let result = match arguments[..] {
        [own_program::SANDBOX] => sandbox::main().cannot("serve the sandbox"),
        [own_program::SCHEDULER, config, state] => {
            sandbox::detach().cannot("leave the terminal").and_then(|()| scheduler::main(paths(config, state)))
        }
        [own_program::RUNNER, config, state, run] => {
            run.parse().cannot("read the run's number").and_then(|run| runner::main(paths(config, state), run))
        }
        _ => Err(Error::usage("it is for checkrein's own use")),
    };
    Some(result.map(|()| ExitCode::SUCCESS).map_err(|mut error| {
        error.message =
            format!("{} {part} {}: {}", jiff::Timestamp::now(), arguments.get(3).unwrap_or(&""), error.message);
        error
    }))
}
