//! Pausing runs and letting them go on. Like the kill switch, this needs neither the store nor a runner.

use rustix::process::{Signal, pidfd_send_signal};

use super::kill::live_run;
use super::target::Target;
use crate::config::places::Places;
use crate::error::{Error, Result};
use crate::ipc::flag::Switches;
use crate::ipc::live::LiveRun;
use crate::ipc::{spawn, wake};

pub fn set_paused(places: &Places, target: &Target, paused: bool) -> Result<()> {
    let live = live_run(places, target)?;
    if !paused && Switches::of(places).frozen.is_raised() {
        return Err(Error::refused("a console's kill switch has frozen every run")
            .hint("answer it there, or run `checkrein resume --all`"));
    }
    live.pause().set(paused)?;
    tell(places, &[live]);
    Ok(())
}

/// Also holds admission.
pub fn pause_all(places: &Places) -> Result<()> {
    Switches::allocate(places)?.paused.set(true)?;
    set_each(places, true)
}

/// Undoes every pause, the kill switch's stop, and a shutdown.
pub fn resume_all(places: &Places) -> Result<()> {
    let Switches { stopped, paused, frozen, .. } = Switches::allocate(places)?;
    [stopped, paused, frozen].iter().try_for_each(|flag| flag.set(false))?;
    set_each(places, false)?;
    spawn::ensure_scheduler(places)
}

/// The first half of a console's kill switch. Thawing leaves each run as paused as it was before.
pub fn set_frozen(places: &Places, frozen: bool) -> Result<()> {
    Switches::allocate(places)?.frozen.set(frozen)?;
    tell(places, &LiveRun::all(places));
    Ok(())
}

fn set_each(places: &Places, paused: bool) -> Result<()> {
    let runs = LiveRun::all(places);
    // A run may finish, and its flags go, at any moment.
    let set = runs
        .iter()
        .try_for_each(|run| run.pause().set(paused).or_else(|error| if run.exists() { Err(error) } else { Ok(()) }));
    tell(places, &runs);
    set
}

/// Has each init read the flags again.
fn tell(places: &Places, runs: &[LiveRun]) {
    runs.iter().flat_map(LiveRun::sandboxes).for_each(|init| _ = pidfd_send_signal(init, Signal::USR1));
    runs.iter().for_each(LiveRun::wake);
    wake::announce(places);
}
