//! One run, from its claim to its verdict, and later its apply. Each has a process of its own.

mod apply;
mod attendant;
mod background;
mod briefing;
mod capture;
mod conclude;
mod examine;
mod filter;
mod gates;
mod grants;
mod job;
mod journal;
mod launch;
mod models;
mod network;
mod pending;
mod refusal;
mod servers;
mod session;
mod site;
mod verify;
mod watchdog;
mod work;

use crate::config::places::Places;
use crate::domain::run::{Phase, RunKey};
use crate::error::{Attempt, Result};
use crate::ipc::lock::Lock;
use crate::ipc::spawn;
use job::Job;

/// Does whatever the run is owed. Each phase can be entered again after a crash at any point.
pub fn main(places: Places, key: RunKey) -> Result<()> {
    let _claim = Lock::from_stdin().cannot("take over the run's lock")?;
    let kept = places.clone();
    std::thread::Builder::new().spawn(move || spawn::keep_scheduler(&kept)).cannot("watch the scheduler")?;

    let job = Job::open(places, key)?;
    job.end_leftover_sandbox();
    job.update(|run| run.runner_pid = (run.phase != Phase::Finished).then(std::process::id))?;
    match job.run()?.phase {
        Phase::Admitted => work::work(&job).and_then(|()| verify::verify(&job)),
        Phase::Working => conclude::recover(&job).and_then(|()| verify::verify(&job)),
        Phase::Checking => verify::verify(&job),
        Phase::Applying => apply::apply(&job),
        Phase::Finished => Ok(()),
    }
}
