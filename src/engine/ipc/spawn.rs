//! Starts the scheduler and the runners, which are this same binary with a hidden first argument.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use super::lease::Lease;
use super::switches::Switches;
use super::{keys, logout, wake};
use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::error::{Error, ErrorContext, Result};
use crate::logging;
use crate::os::lock::FileLock;
use crate::os::own_program::{self, RUNNER_ARG, SCHEDULER_ARG};
use crate::os::progress;

/// The lock that a command holds while it prepares tasks, so that an idle scheduler waits for them.
const ADDING_LOCK: &str = "adding.lock";

/// Returns the path of the lock that the scheduler holds for as long as it lives.
pub fn scheduler_lock(paths: &Paths) -> PathBuf {
    paths.state.join("scheduler.lock")
}

pub fn scheduler_lease(paths: &Paths) -> Lease {
    Lease::at(paths.state.join("scheduler.lease"))
}

/// Wakes the scheduler, and starts one if there is none. This also cancels a shutdown.
pub fn ensure_scheduler(paths: &Paths) -> Result<()> {
    let shut_down = Switches::of(paths).shut_down;
    if shut_down.is_raised() {
        shut_down.set(false)?;
    }
    start_scheduler_if_absent(paths)?;
    wake::announce_change(paths);
    Ok(())
}

/// Starts a scheduler unless one is running. A scheduler whose lease has expired is killed first.
pub fn start_scheduler_if_absent(paths: &Paths) -> Result<()> {
    scheduler_lease(paths).kill_holder_if_expired(|| {});
    let lock = FileLock::try_acquire(&scheduler_lock(paths)).cannot("look for the scheduler")?;
    match lock {
        Some(lock) => start_scheduler(paths, lock),
        None => Ok(()),
    }
}

/// Waits until a scheduler answers, and starts a new one if none does. Returns at once if there is no work for it.
pub fn wait_for_scheduler(paths: &Paths, has_work: impl Fn() -> Result<bool>) -> Result<()> {
    // A scheduler that keeps dying as it starts is left for the next command to restart.
    for _ in 0..100 {
        if keys::offer(paths, Vec::new()).is_ok() || Switches::of(paths).shut_down.is_raised() || !has_work()? {
            break;
        }
        start_scheduler_if_absent(paths)?;
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    Ok(())
}

/// Starts the scheduler again each time that it dies. `report` is called for the first of a series of failures.
pub fn supervise_scheduler(paths: &Paths, report: impl Fn(&Error)) -> Result<()> {
    let mut has_failed = false;
    loop {
        let lock = FileLock::acquire(&scheduler_lock(paths)).cannot("watch the scheduler")?;
        if Switches::of(paths).shut_down.is_raised() {
            return Ok(());
        }
        let result = start_scheduler(paths, lock);
        if let Err(error) = &result
            && !has_failed
        {
            report(error);
        }
        has_failed = result.is_err();
        // A scheduler that dies at once must not be restarted in a tight loop.
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}

fn start_scheduler(paths: &Paths, lock: FileLock) -> Result<()> {
    // If systemd refuses the scope, the scheduler is started directly, which is better than having none.
    if start_scheduler_in_scope(paths, &lock).is_ok_and(|is_started| is_started) {
        return Ok(());
    }
    let status = with_paths_and_log(own_program::command(SCHEDULER_ARG), paths)
        .and_then(|mut command| progress::while_waiting(|| command.stdin(lock.into_stdin()).status()))
        .cannot("start the scheduler")?;
    if !status.success() {
        return Err(
            Error::host(format!("cannot start the scheduler: {status}")).hint(format!("see {}", paths.log().display()))
        );
    }
    Ok(())
}

/// Starts the scheduler in a systemd user scope. Returns false if no scope is to be used, or if systemd refuses one.
fn start_scheduler_in_scope(paths: &Paths, lock: &FileLock) -> io::Result<bool> {
    let Some(mut command) = logout::user_scope_command() else { return Ok(false) };
    // For `systemd-run`, /proc/self/exe would be its own program.
    command.arg(format!("/proc/{}/exe", std::process::id())).arg(SCHEDULER_ARG);
    Ok(with_paths_and_log(command, paths)?.stdin(lock.try_clone()?.into_stdin()).status()?.success())
}

/// Starts a runner, which inherits the run's lock as its standard input.
pub fn start_runner(paths: &Paths, run: RunKey, lock: FileLock) -> io::Result<Child> {
    with_paths_and_log(own_program::command(RUNNER_ARG), paths)?
        .arg(run.to_string())
        .stdin(lock.into_stdin())
        .process_group(0)
        .spawn()
}

/// Passes on the log level and the config and state directories, and sends standard error to the log.
fn with_paths_and_log(mut command: Command, paths: &Paths) -> io::Result<Command> {
    if let Some(level) = logging::requested_level() {
        command.env(logging::VARIABLE, level);
    }
    command.arg(&paths.config).arg(&paths.state).stderr(File::options().append(true).create(true).open(paths.log())?);
    Ok(command)
}

/// Returns the pid that the scheduler wrote into its lock file, if that process is still this state directory's
/// scheduler.
pub fn scheduler_pid(paths: &Paths) -> Option<u32> {
    let pid: u32 = std::fs::read_to_string(scheduler_lock(paths)).ok()?.trim().parse().ok()?;
    let command_line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let mut arguments = command_line.split(|byte| *byte == 0).skip(1);
    let is_scheduler = arguments.next() == Some(SCHEDULER_ARG.as_bytes());
    let has_same_state = arguments.nth(1) == Some(paths.state.as_os_str().as_encoded_bytes());
    (is_scheduler && has_same_state).then_some(pid)
}

/// Starts the scheduler early, while a command prepares its tasks. The scheduler stays for as long as the returned lock
/// is held.
pub fn expect_work(paths: &Paths) -> Option<FileLock> {
    let lock = FileLock::try_acquire_shared(&paths.state.join(ADDING_LOCK))?;
    if Switches::of(paths).shut_down.is_raised() {
        return None;
    }
    start_scheduler_if_absent(paths).ok()?;
    Some(lock)
}

/// Returns whether a command holds the lock from [`expect_work`].
pub fn is_work_expected(paths: &Paths) -> bool {
    matches!(FileLock::try_acquire(&paths.state.join(ADDING_LOCK)), Ok(None))
}
