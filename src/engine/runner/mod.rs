//! The runner: the background process that takes one run from admission to its verdict. A new runner later carries out
//! each operation on the run's change.

mod agent_monitor;
pub mod background;
pub mod base_snapshot;
pub mod briefing;
mod conclude;
mod disk;
pub mod filter;
pub mod hooks;
pub mod host;
pub mod job;
mod launch;
pub mod local_sandbox;
pub mod missing_paths;
mod models;
pub mod network;
pub mod sandbox_setup;
mod servers;
pub mod session;
pub mod shell;
pub mod shown_files;
mod watchdog;
mod work;

use self::job::Job;
use super::control::{notify, scheduler};
use super::ipc::live::LiveDirectory;
use super::ipc::spawn;
use super::{Engine, actions, apply, verify, workers};
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::alarm::AlarmKind;
use crate::domain::notification::NotifyEvent;
use crate::domain::run::{Phase, RunKey};
use crate::error::{Error, ErrorContext, Result};
use crate::logging;
use crate::os::lock::FileLock;
use crate::os::{progress, thread};
use crate::policy::queue::guards;
use crate::sandbox::Sandbox;
use crate::workspace::base::Base;

/// Does the job that the run needs next. Each phase can be entered again after a crash at any point.
pub fn main(paths: Paths, key: RunKey) -> Result<()> {
    let _run_lock = FileLock::from_stdin().cannot("take over the run's lock")?;
    let span = tracing::error_span!("run", id = tracing::field::Empty).entered();
    let _watched = progress::watch_this_thread();
    start_supervision(&paths, key).cannot("watch the scheduler")?;

    let job = Job::open(paths, key)?;
    span.record("id", tracing::field::display(&job.id));
    logging::raise_level(job.task.submitter.log_level.as_deref());
    let phase = job.run()?.phase();
    tracing::info!(?phase, pid = std::process::id(), "the runner has started");
    if phase == Phase::Admitted && job.task.spec.on.is_none() {
        Sandbox::prestart();
    }
    job.end_leftover_sandbox();
    workers::end_leftover_sandboxes(&job)?;
    hooks::recover(&job)?;
    // A new run skips this transaction, and records the pid together with its start.
    if phase != Phase::Admitted {
        job.record_progress([], |run| run.set_runner_pid(std::process::id()))?;
    }
    let result = match phase {
        Phase::Admitted => work::work(&job).and_then(|()| verify::verify(&job)),
        Phase::Working => conclude::recover(&job).and_then(|()| verify::verify(&job)),
        Phase::Checking => actions::recover(&job).and_then(|()| verify::verify(&job)),
        Phase::Operating => apply::execute::run_job(&job),
        Phase::Finished => Ok(()),
    };
    job.worker.close();
    // Retention removes whatever this fails to remove.
    let _ = Base::remove_unused(&job.project);
    job.empty_trash();
    // This may be the last process that could notice a scheduler that is gone.
    result.and(spawn::wait_for_scheduler(&job.paths, || scheduler::has_work(&Engine::open(job.paths.clone())?)))
}

/// Starts the threads that renew the run's lease and that restart a scheduler that has died or hung.
fn start_supervision(paths: &Paths, key: RunKey) -> std::io::Result<()> {
    let lease = Settings::load_or_stop_admission(paths).queue.lease;
    LiveDirectory::of(paths, key).lease().keep_renewed(lease)?;
    let scheduler_lease = spawn::scheduler_lease(paths);
    let paths = paths.clone();
    let report = {
        let paths = paths.clone();
        move |error: &Error| {
            let alarm = guards::alarm(AlarmKind::Scheduler, "", None, None, error.one_line());
            let settings = Settings::load_or_stop_admission(&paths);
            if let Ok(engine) = Engine::open(paths.clone())
                && let Some(command_line) = &settings.notify.command
                && settings.notify.command_events.contains(&NotifyEvent::Alarm)
            {
                notify::send(&engine, command_line, &alarm.into());
            }
        }
    };
    thread::spawn("keep-scheduler", move || spawn::supervise_scheduler(&paths, report))?;
    let watch = move || loop {
        std::thread::sleep(scheduler_lease.time_left().unwrap_or(lease).max(lease / 4));
        scheduler_lease.kill_holder_if_expired(|| {});
    };
    thread::spawn("scheduler-lease", watch).map(drop)
}
