//! The scheduler admits queued tasks, makes sure that every unfinished run has a runner that is not hung, and sends
//! alarms. It starts on demand and exits when it is idle.

mod admit;
mod config;
mod keys;
mod leases;
mod notifier;
mod runners;
pub mod snapshot;

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use self::config::ConfigReader;
use self::keys::Keyring;
use self::notifier::Notifier;
use self::runners::Runners;
use super::Engine;
use super::apply::automatic;
use super::control::scheduler;
use super::evidence::gc;
use super::ipc::spawn::{self, scheduler_lease, scheduler_lock};
use super::ipc::switches::Switches;
use super::ipc::wake::WakeListener;
use crate::config::paths::Paths;
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::os::progress;
use crate::policy::queue::admission::AdmissionState;

/// The longest sleep while a task waits. Nothing announces free memory or disk space, a changed config, or that the
/// machine has slept.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// How often to check whether the user has finished a git operation that an automatic apply waits for.
const GIT_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Runs the scheduler until it has no work left or is shut down.
pub fn main(paths: Paths) -> Result<()> {
    let mut lock = FileLock::from_stdin().cannot("take over the scheduler's lock")?;
    let _span = tracing::error_span!("scheduler").entered();
    let _watched = progress::watch_this_thread();
    tracing::info!(pid = std::process::id(), "the scheduler has started");
    // The scheduler writes its pid into the lock file, and erases it on a normal exit. The pid is used only by `doctor`
    // and for the notice that a scheduler has died, so a full disk that prevents the write must not stop this one.
    let lock_path = scheduler_lock(&paths);
    let pid = std::process::id().to_string();
    let previous_scheduler_died = std::fs::metadata(&lock_path).is_ok_and(|metadata| metadata.len() > 0);
    let _ = std::fs::write(&lock_path, &pid);
    let mut config = ConfigReader::new(&paths);
    scheduler_lease(&paths).keep_renewed(config.read().queue.lease).cannot("renew the scheduler's lease")?;
    leases::start_enforcing(&paths).cannot("watch the leases")?;
    let watcher = WakeListener::ignoring_progress(&paths)?;
    let switches = Switches::allocate(&paths)?;
    let engine = Engine::open(paths)?;
    let keyring = Keyring::default();
    let mut key_socket = keyring.listen(&engine.paths)?;
    let notifier = Notifier::start(&engine.paths, keyring.clone(), previous_scheduler_died)?;
    let (exit_sender, exited_runs) = channel();
    let mut runners = Runners::new(&engine, exit_sender, watcher.path().into());
    runners.sweep()?;
    let mut last_error = None;
    while !switches.shut_down.is_raised() {
        let settings = config.read();
        let mut schedule = || {
            for run in exited_runs.try_iter() {
                runners.handle_exit(run)?;
            }
            let mut next = admit::admit(&engine, &settings, &keyring, &watcher)?;
            if switches.admission() == AdmissionState::Open && automatic::resume_after_git(&engine)? {
                let next_poll = Timestamp::now() + GIT_POLL_INTERVAL;
                next = Some(next.map_or(next_poll, |next| next.min(next_poll)));
            }
            runners.start_missing(settings.queue.lease)?;
            // If the config cannot be read, the default retention might remove what the user's own would keep.
            if settings.queue.config_error.is_none() {
                gc::run_if_due(&engine, settings.retention)?;
            }
            Result::Ok((next, !runners.is_empty() || scheduler::has_work(&engine)?))
        };
        // An error such as a full disk may be temporary, so the scheduler stays to continue afterwards.
        let (next, has_work) = schedule().unwrap_or_else(|error| {
            let message = Some(error.one_line());
            if last_error != message {
                tracing::error!("{}", error.chain());
                last_error = message;
            }
            (Some(Timestamp::MAX), engine.paths.database().exists())
        });
        if has_work {
            watcher.wait(next.map(wake_time));
            continue;
        }
        if spawn::is_work_expected(&engine.paths) {
            watcher.wait(Some(Instant::now() + Duration::from_millis(100)));
            continue;
        }
        notifier.send_new();
        // A command that found the lock held relies on this process, so check for work once more after releasing the
        // lock.
        let _ = std::fs::write(&lock_path, "");
        drop(key_socket);
        drop(lock);
        if !scheduler::has_work(&engine)? {
            return Ok(());
        }
        let Some(new_lock) = FileLock::try_acquire(&lock_path).cannot("take the scheduler's lock")? else {
            return Ok(());
        };
        lock = new_lock;
        let _ = std::fs::write(&lock_path, &pid);
        key_socket = keyring.listen(&engine.paths)?;
    }
    let _ = std::fs::write(&lock_path, "");
    drop(key_socket);
    drop(lock);
    Ok(())
}

/// Returns when to wake up for `time`, which is no later than [`MAX_POLL_INTERVAL`] from now.
fn wake_time(time: Timestamp) -> Instant {
    Instant::now()
        + Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default().min(MAX_POLL_INTERVAL)
}
