//! Admits queued tasks, sees that every unfinished run has a runner that is not hung, and tells of alarms.
//! It starts on demand and leaves when idle.

mod admit;
mod alarm_notifier;
mod config;
mod keys;
mod leases;
mod runners;
pub mod snapshot;

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Engine;
use super::apply::automatic;
use super::control::scheduler;
use super::evidence::gc;
use super::ipc::spawn::{self, scheduler_lease, scheduler_lock};
use super::ipc::switches::Switches;
use super::ipc::wake::Watcher;
use crate::config::paths::Paths;
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::os::progress;
use crate::policy::queue::admission::AdmissionState;
use alarm_notifier::AlarmNotifier;
use config::ConfigReader;
use keys::Keyring;
use runners::Runners;

/// Nobody announces that memory or disk space has come free, that config has changed, or that the machine has slept.
const SECOND_LOOK: Duration = Duration::from_secs(5);

/// How often to see whether the developer has finished a git operation that an automatic apply waits for.
const GIT_LOOK: Duration = Duration::from_secs(1);

pub fn main(paths: Paths) -> Result<()> {
    let mut turn = FileLock::from_stdin().cannot("take over the scheduler's lock")?;
    let _span = tracing::error_span!("scheduler").entered();
    let _watched = progress::watch_this_thread();
    tracing::info!(pid = std::process::id(), "the scheduler has started");
    // One that leaves of its own accord wipes its number. The number serves only `doctor` and the notice that a
    // scheduler has died, so a full disk that keeps it from being written must not stop this one.
    let (lock, own) = (scheduler_lock(&paths), std::process::id().to_string());
    let follows_a_death = std::fs::metadata(&lock).is_ok_and(|about| about.len() > 0);
    let _ = std::fs::write(&lock, &own);
    let mut config = ConfigReader::new(&paths);
    scheduler_lease(&paths).keep(config.read().queue.lease).cannot("renew the scheduler's lease")?;
    leases::enforce(&paths).cannot("watch the leases")?;
    let watcher = Watcher::of_outcomes(&paths)?;
    let switches = Switches::allocate(&paths)?;
    let (engine, keyring) = (Engine::open(paths)?, Keyring::default());
    let mut door = keyring.listen(&engine.paths)?;
    let notifier = AlarmNotifier::start(&engine.paths, keyring.clone(), follows_a_death)?;
    let (gone, ended) = channel();
    let mut runners = Runners::new(&engine, gone, watcher.path().into());
    runners.sweep()?;
    let mut complaint = None;
    while !switches.shut_down.is_raised() {
        let settings = config.read();
        let mut pass = || {
            ended.try_iter().try_for_each(|run| runners.ended(run))?;
            let mut next = admit::admit(&engine, &settings, &keyring, &watcher)?;
            if switches.admission() == AdmissionState::Open && automatic::resume_after_git(&engine)? {
                let next_look = Timestamp::now() + GIT_LOOK;
                next = Some(next.map_or(next_look, |next| next.min(next_look)));
            }
            runners.start_missing(settings.queue.lease)?;
            // With a config that cannot be read, the defaults might remove what it would keep.
            if settings.queue.config_error.is_none() {
                gc::if_due(&engine, settings.retention)?;
            }
            Result::Ok((next, !runners.is_empty() || scheduler::has_work(&engine)?))
        };
        // A full disk passes, and then somebody must be here to go on.
        let (next, has_work) = pass().unwrap_or_else(|error| {
            if complaint.replace(error.one_line()) != complaint {
                tracing::error!("{}", error.chain());
            }
            (Some(Timestamp::MAX), engine.paths.database().exists())
        });
        if has_work {
            watcher.wait(next.map(soon));
            continue;
        }
        if spawn::is_work_expected(&engine.paths) {
            watcher.wait(Some(Instant::now() + Duration::from_millis(100)));
            continue;
        }
        notifier.pass();
        // A command that found the lock held counts on this process, so look once more after letting go of it.
        let _ = std::fs::write(&lock, "");
        drop((door, turn));
        let again = scheduler::has_work(&engine)?.then(|| FileLock::try_acquire(&lock));
        let Some(again) = again.transpose().cannot("take the scheduler's lock")?.flatten() else { return Ok(()) };
        let _ = std::fs::write(&lock, &own);
        (turn, door) = (again, keyring.listen(&engine.paths)?);
    }
    let _ = std::fs::write(&lock, "");
    drop((door, turn));
    Ok(())
}

/// When to wake for `moment`.
fn soon(moment: Timestamp) -> Instant {
    Instant::now() + Duration::try_from(moment.duration_since(Timestamp::now())).unwrap_or_default().min(SECOND_LOOK)
}
