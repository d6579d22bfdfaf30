//! One run, from its claim to its verdict, and later its apply. Each has a process of its own.

mod agent_monitor;
mod background;
pub mod base_snapshot;
pub mod briefing;
mod conclude;
mod disk;
pub mod filter;
mod hooks;
pub mod host;
pub mod job;
mod launch;
mod models;
pub mod network;
pub mod sandbox_setup;
mod servers;
pub mod session;
pub mod shell;
mod watchdog;
mod work;

use super::control::{notify, scheduler};
use super::ipc::live::LiveRun;
use super::ipc::spawn;
use super::{Engine, actions, apply, verify};
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::alarm::AlarmKind;
use crate::domain::run::{Phase, RunKey};
use crate::error::{Error, ErrorContext, Result};
use crate::logging;
use crate::os::lock::FileLock;
use crate::os::progress;
use crate::os::thread;
use crate::policy::queue::guards;
use crate::sandbox::Sandbox;
use crate::workspace::base::Base;
use crate::workspace::remove::remove_tree;
use job::Job;

/// Does whatever the run is owed. Each phase can be entered again after a crash at any point.
pub fn main(paths: Paths, key: RunKey) -> Result<()> {
    let _claim = FileLock::from_stdin().cannot("take over the run's lock")?;
    let span = tracing::error_span!("run", id = tracing::field::Empty).entered();
    let _watched = progress::watch_this_thread();
    keep_watch(&paths, key).cannot("watch the scheduler")?;

    let job = Job::open(paths, key)?;
    span.record("id", tracing::field::display(&job.id));
    logging::raise_level(job.task.submitter.log_level.as_deref());
    let phase = job.run()?.phase();
    tracing::info!(?phase, pid = std::process::id(), "the runner has started");
    if phase == Phase::Admitted {
        Sandbox::prestart();
    }
    job.end_leftover_sandbox();
    hooks::recover(&job)?;
    job.mark([], |run| run.set_runner_pid(std::process::id()))?;
    let done = match job.run()?.phase() {
        Phase::Admitted => work::work(&job).and_then(|()| verify::verify(&job)),
        Phase::Working => conclude::recover(&job).and_then(|()| verify::verify(&job)),
        Phase::Checking => actions::recover(&job).and_then(|()| verify::verify(&job)),
        Phase::Operating => apply::execute::run_job(&job),
        Phase::Finished => Ok(()),
    };
    // Retention removes whatever these two fail to remove.
    let _ = Base::remove_unused(&job.project);
    let _ = remove_tree(&job.paths.trash().join(key.to_string()));
    // This may be the last process that could notice a scheduler that is gone.
    done.and(spawn::see_to_scheduler(&job.paths, || scheduler::has_work(&Engine::open(job.paths.clone())?)))
}

/// Renews the run's lease, and brings back a scheduler that has died or hung.
fn keep_watch(paths: &Paths, key: RunKey) -> std::io::Result<()> {
    let lease = Settings::load_or_stop_admission(paths).queue.lease;
    LiveRun::of(paths, key).lease().keep(lease)?;
    let (paths, schedulers) = (paths.clone(), spawn::scheduler_lease(paths));
    let report = {
        let paths = paths.clone();
        move |error: &Error| {
            let alarm = guards::alarm(AlarmKind::Scheduler, "", None, None, error.one_line());
            if let (Settings { notify: Some(line), .. }, Ok(engine)) =
                (Settings::load_or_stop_admission(&paths), Engine::open(paths.clone()))
            {
                notify::send(&engine, &line, &alarm);
            }
        }
    };
    thread::spawn("keep-scheduler", move || spawn::keep_scheduler(&paths, report))?;
    let watch = move || loop {
        std::thread::sleep(schedulers.time_left().unwrap_or(lease).max(lease / 4));
        schedulers.enforce(|| {});
    };
    thread::spawn("scheduler-lease", watch).map(drop)
}
