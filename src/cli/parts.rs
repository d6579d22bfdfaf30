//! The hidden first arguments under which this binary is one of checkrein's background parts.

use std::process::ExitCode;

use crate::config::places::Places;
use crate::error::{Attempt, Error, Result};
use crate::ipc::spawn;
use crate::workspace::git::filter_log;
use crate::{agent, runner, sandbox, scheduler};

pub fn run_if_asked() -> Option<Result<ExitCode>> {
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    if let [filter_log::WRAPPER_ARGUMENT, name] = arguments[..] {
        return Some(agent::git_filter::serve(name).cannot("run a git filter").map(|()| ExitCode::SUCCESS));
    }
    let part = *arguments.first().filter(|first| [spawn::SCHEDULER, spawn::RUNNER, spawn::SANDBOX].contains(first))?;
    sandbox::close_inherited();
    // What a part makes must not depend on whose shell happened to start the scheduler.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    // The scheduler and the runners hold keys, which a core dump would put on the disk. A sandbox may raise it again.
    let core = rustix::process::Resource::Core;
    let _ = rustix::process::setrlimit(
        core,
        rustix::process::Rlimit { current: Some(0), ..rustix::process::getrlimit(core) },
    );
    crate::store::be_patient();
    // Started as /proc/self/exe, it would be listed as "exe".
    let _ = rustix::thread::set_name(c"checkrein");
    let places = |config: &str, state: &str| Places { config: config.into(), state: state.into() };
    let result = match arguments[..] {
        [spawn::SANDBOX] => sandbox::main().cannot("serve the sandbox"),
        [spawn::SCHEDULER, config, state] => {
            sandbox::detach().cannot("leave the terminal").and_then(|()| scheduler::main(places(config, state)))
        }
        [spawn::RUNNER, config, state, run] => {
            run.parse().cannot("read the run's number").and_then(|run| runner::main(places(config, state), run))
        }
        _ => Err(Error::usage("it is for checkrein's own use")),
    };
    Some(result.map(|()| ExitCode::SUCCESS).map_err(|mut error| {
        error.message =
            format!("{} {part} {}: {}", jiff::Timestamp::now(), arguments.get(3).unwrap_or(&""), error.message);
        error
    }))
}
