//! Starting checkrein's other parts, which are this same binary under a hidden first argument.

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

const EXPECTING: &str = "adding.lock";

pub fn scheduler_lock(paths: &Paths) -> PathBuf {
    paths.state.join("scheduler.lock")
}

pub fn scheduler_lease(paths: &Paths) -> Lease {
    Lease::at(paths.state.join("scheduler.lease"))
}

/// Has the scheduler look at the store, starting it if there is none.
pub fn ensure_scheduler(paths: &Paths) -> Result<()> {
    let shut_down = Switches::of(paths).shut_down;
    if shut_down.is_raised() {
        shut_down.set(false)?;
    }
    start_scheduler_if_absent(paths)?;
    wake::announce(paths);
    Ok(())
}

pub fn start_scheduler_if_absent(paths: &Paths) -> Result<()> {
    scheduler_lease(paths).enforce(|| {});
    let lock = FileLock::try_acquire(&scheduler_lock(paths)).cannot("look for the scheduler")?;
    lock.map_or(Ok(()), |lock| start_scheduler(paths, lock))
}

/// Returns once a scheduler has answered, or has been started in place of one that does not, if there is work for it.
pub fn see_to_scheduler(paths: &Paths, has_work: impl Fn() -> Result<bool>) -> Result<()> {
    // One that keeps dying as it starts is left to the next command.
    for _ in 0..100 {
        if keys::offer(paths, Vec::new()).is_ok() || Switches::of(paths).shut_down.is_raised() || !has_work()? {
            break;
        }
        start_scheduler_if_absent(paths)?;
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    Ok(())
}

/// Starts the scheduler again each time that it dies. `report` is told when that first fails.
pub fn keep_scheduler(paths: &Paths, report: impl Fn(&Error)) -> Result<()> {
    let mut has_failed = false;
    loop {
        let lock = FileLock::acquire(&scheduler_lock(paths)).cannot("watch the scheduler")?;
        if Switches::of(paths).shut_down.is_raised() {
            return Ok(());
        }
        has_failed = start_scheduler(paths, lock)
            .inspect_err(|error| {
                if !has_failed {
                    report(error)
                }
            })
            .is_err();
        // A scheduler that dies at once must not be restarted in a tight loop.
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}

fn start_scheduler(paths: &Paths, lock: FileLock) -> Result<()> {
    // If systemd refuses the scope, the scheduler is started directly, which is better than having none.
    if start_scheduler_in_scope(paths, &lock).is_ok_and(|is_started| is_started) {
        return Ok(());
    }
    let status = logged(own_program::command(SCHEDULER_ARG), paths)
        .and_then(|mut command| progress::while_waiting(|| command.stdin(lock.into_stdin()).status()))
        .cannot("start the scheduler")?;
    match status.success() {
        true => Ok(()),
        false => {
            Err(Error::host(format!("cannot start the scheduler: {status}"))
                .hint(format!("see {}", paths.log().display())))
        }
    }
}

/// Returns false where no user scope is to be used.
fn start_scheduler_in_scope(paths: &Paths, lock: &FileLock) -> io::Result<bool> {
    let Some(mut command) = logout::in_user_scope() else { return Ok(false) };
    // For `systemd-run`, /proc/self/exe would be its own program.
    command.arg(format!("/proc/{}/exe", std::process::id())).arg(SCHEDULER_ARG);
    Ok(logged(command, paths)?.stdin(lock.try_clone()?.into_stdin()).status()?.success())
}

pub fn start_runner(paths: &Paths, run: RunKey, lock: FileLock) -> io::Result<Child> {
    logged(own_program::command(RUNNER_ARG), paths)?
        .arg(run.to_string())
        .stdin(lock.into_stdin())
        .process_group(0)
        .spawn()
}

fn logged(mut command: Command, paths: &Paths) -> io::Result<Command> {
    if let Some(level) = logging::requested_level() {
        command.env(logging::VARIABLE, level);
    }
    command.arg(&paths.config).arg(&paths.state).stderr(File::options().append(true).create(true).open(paths.log())?);
    Ok(command)
}

/// A scheduler writes its number into its lock file.
pub fn scheduler_pid(paths: &Paths) -> Option<u32> {
    let pid: u32 = std::fs::read_to_string(scheduler_lock(paths)).ok()?.trim().parse().ok()?;
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let mut words = line.split(|byte| *byte == 0).skip(1);
    (words.next() == Some(SCHEDULER_ARG.as_bytes()) && words.nth(1) == Some(paths.state.as_os_str().as_encoded_bytes()))
        .then_some(pid)
}

/// Has the scheduler start while a command makes its tasks ready. It stays for as long as the lock that this gives is held.
pub fn expect_work(paths: &Paths) -> Option<FileLock> {
    let lock = FileLock::try_acquire_shared(&paths.state.join(EXPECTING))
        .filter(|_| !Switches::of(paths).shut_down.is_raised())?;
    start_scheduler_if_absent(paths).ok().map(|()| lock)
}

pub fn is_work_expected(paths: &Paths) -> bool {
    matches!(FileLock::try_acquire(&paths.state.join(EXPECTING)), Ok(None))
}
