//! One run, from its claim to its verdict, and later its apply. Each has a process of its own.

mod actions;
mod apply;
mod attendant;
mod background;
mod briefing;
mod capture;
mod conclude;
mod disk;
pub mod edit;
mod examine;
mod filter;
mod foundation;
mod gates;
mod grants;
mod hooks;
mod host;
mod job;
mod journal;
mod launch;
mod models;
mod network;
mod pending;
mod refusal;
mod rounds;
mod servers;
mod session;
pub mod shell;
mod site;
mod tools;
mod verify;
mod watchdog;
mod work;

use crate::config::places::Places;
use crate::config::settings::Settings;
use crate::domain::alarm::AlarmKind;
use crate::domain::run::{Phase, RunKey};
use crate::error::{Attempt, Error, Result};
use crate::ipc::live::LiveRun;
use crate::ipc::lock::Lock;
use crate::ipc::spawn;
use crate::ops::{self, Context, notify};
use crate::policy::guards;
use crate::sandbox::Sandbox;
use crate::workspace::base::Base;
use crate::workspace::remove::remove_tree;
use job::Job;

/// Does whatever the run is owed. Each phase can be entered again after a crash at any point.
pub fn main(places: Places, key: RunKey) -> Result<()> {
    let _claim = Lock::from_stdin().cannot("take over the run's lock")?;
    keep_watch(&places, key).cannot("watch the scheduler")?;

    let job = Job::open(places, key)?;
    if job.run()?.phase == Phase::Admitted {
        Sandbox::begin_early();
    }
    job.end_leftover_sandbox();
    hooks::recover(&job)?;
    job.mark([], |run| run.runner_pid = (run.phase != Phase::Finished).then(std::process::id))?;
    let done = match job.run()?.phase {
        Phase::Admitted => work::work(&job).and_then(|()| verify::verify(&job)),
        Phase::Working => conclude::recover(&job).and_then(|()| verify::verify(&job)),
        Phase::Checking => actions::recover(&job).and_then(|()| verify::verify(&job)),
        Phase::Applying => apply::apply(&job),
        Phase::Finished => Ok(()),
    };
    // Retention removes whatever these two fail to remove.
    let _ = Base::remove_unused(&job.project);
    let _ = remove_tree(&job.places.trash().join(key.to_string()));
    // This may be the last process that could notice a scheduler that is gone.
    done.and(spawn::see_to_scheduler(&job.places, || ops::scheduler::has_work(&Context::open(job.places.clone())?)))
}

/// Renews the run's lease, and brings back a scheduler that has died or hung.
fn keep_watch(places: &Places, key: RunKey) -> std::io::Result<()> {
    let lease = Settings::load_or_stop_admission(places).queue.lease;
    LiveRun::of(places, key).lease().keep(lease)?;
    let (places, schedulers) = (places.clone(), spawn::scheduler_lease(places));
    let report = {
        let places = places.clone();
        move |error: &Error| {
            let alarm = guards::alarm(AlarmKind::Scheduler, "", None, None, error.one_line());
            if let (Settings { notify: Some(line), .. }, Ok(context)) =
                (Settings::load_or_stop_admission(&places), Context::open(places.clone()))
            {
                notify::send(&context, &line, &alarm);
            }
        }
    };
    std::thread::Builder::new().spawn(move || spawn::keep_scheduler(&places, report))?;
    let watch = move || loop {
        std::thread::sleep(schedulers.time_left().unwrap_or(lease).max(lease / 4));
        schedulers.enforce(|| {});
    };
    std::thread::Builder::new().stack_size(64 * 1024).spawn(watch).map(drop)
}
