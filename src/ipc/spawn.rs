//! Starting checkrein's other parts, which are this same binary under a hidden first argument.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::flag::Switches;
use super::lease::Lease;
use super::lock::Lock;
use super::{keys, logout, wake};
use crate::config::places::Places;
use crate::domain::run::RunKey;
use crate::error::{Attempt, Error, Result};

pub const SCHEDULER: &str = "__scheduler";
pub const RUNNER: &str = "__runner";
pub const SANDBOX: &str = "__sandbox";
const EXPECTING: &str = "adding.lock";

/// A part starts with nothing of its starter's: no variable, folder or terminal.
/// `/proc/self/exe` is this very version, even after an upgrade has replaced the file.
pub fn part(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("checkrein").arg(name).env_clear().current_dir("/").stdout(Stdio::null());
    command
}

pub fn scheduler_lock(places: &Places) -> PathBuf {
    places.state.join("scheduler.lock")
}

pub fn scheduler_lease(places: &Places) -> Lease {
    Lease::at(places.state.join("scheduler.lease"))
}

/// Has the scheduler look at the store, starting it if there is none.
pub fn ensure_scheduler(places: &Places) -> Result<()> {
    let shut_down = Switches::of(places).shut_down;
    if shut_down.is_raised() {
        shut_down.set(false)?;
    }
    start_scheduler_if_absent(places)?;
    wake::announce(places);
    Ok(())
}

pub fn start_scheduler_if_absent(places: &Places) -> Result<()> {
    scheduler_lease(places).enforce(|| {});
    let lock = Lock::take(&scheduler_lock(places)).cannot("look for the scheduler")?;
    lock.map_or(Ok(()), |lock| start_scheduler(places, lock))
}

/// Returns once a scheduler has answered, or has been started in place of one that does not, if there is work for it.
pub fn see_to_scheduler(places: &Places, has_work: impl Fn() -> Result<bool>) -> Result<()> {
    // One that keeps dying as it starts is left to the next command.
    for _ in 0..100 {
        if keys::offer(places, Vec::new()).is_ok() || Switches::of(places).shut_down.is_raised() || !has_work()? {
            break;
        }
        start_scheduler_if_absent(places)?;
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    Ok(())
}

/// Starts the scheduler again each time that it dies. `report` is told when that first fails.
pub fn keep_scheduler(places: &Places, report: impl Fn(&Error)) -> Result<()> {
    let mut has_failed = false;
    loop {
        let lock = Lock::wait(&scheduler_lock(places)).cannot("watch the scheduler")?;
        if Switches::of(places).shut_down.is_raised() {
            return Ok(());
        }
        has_failed = start_scheduler(places, lock)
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

fn start_scheduler(places: &Places, lock: Lock) -> Result<()> {
    // If systemd refuses the scope, the scheduler is started directly, which is better than having none.
    if start_scheduler_in_scope(places, &lock).is_ok_and(|is_started| is_started) {
        return Ok(());
    }
    let status = logged(part(SCHEDULER), places)
        .and_then(|mut command| command.stdin(lock.into_stdin()).status())
        .cannot("start the scheduler")?;
    match status.success() {
        true => Ok(()),
        false => Err(Error::host(format!("cannot start the scheduler: {status}"))
            .hint(format!("see {}", places.log().display()))),
    }
}

/// Returns false where no user scope is to be used.
fn start_scheduler_in_scope(places: &Places, lock: &Lock) -> io::Result<bool> {
    let Some(mut command) = logout::in_user_scope() else { return Ok(false) };
    // For `systemd-run`, /proc/self/exe would be its own program.
    command.arg(format!("/proc/{}/exe", std::process::id())).arg(SCHEDULER);
    Ok(logged(command, places)?.stdin(lock.try_clone()?.into_stdin()).status()?.success())
}

pub fn start_runner(places: &Places, run: RunKey, lock: Lock) -> io::Result<Child> {
    logged(part(RUNNER), places)?.arg(run.to_string()).stdin(lock.into_stdin()).process_group(0).spawn()
}

fn logged(mut command: Command, places: &Places) -> io::Result<Command> {
    command
        .arg(&places.config)
        .arg(&places.state)
        .stderr(File::options().append(true).create(true).open(places.log())?);
    Ok(command)
}

/// A scheduler writes its number into its lock file.
pub fn scheduler_pid(places: &Places) -> Option<u32> {
    let pid: u32 = std::fs::read_to_string(scheduler_lock(places)).ok()?.trim().parse().ok()?;
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let mut words = line.split(|byte| *byte == 0).skip(1);
    (words.next() == Some(SCHEDULER.as_bytes()) && words.nth(1) == Some(places.state.as_os_str().as_encoded_bytes()))
        .then_some(pid)
}

/// Has the scheduler start while a command makes its tasks ready. It stays for as long as the lock that this gives is held.
pub fn expect_work(places: &Places) -> Option<Lock> {
    let lock = Lock::share(&places.state.join(EXPECTING)).filter(|_| !Switches::of(places).shut_down.is_raised())?;
    start_scheduler_if_absent(places).ok().map(|()| lock)
}

pub fn is_work_expected(places: &Places) -> bool {
    matches!(Lock::take(&places.state.join(EXPECTING)), Ok(None))
}
