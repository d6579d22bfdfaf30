//! Pauses and resumes runs. Like the kill switch, this needs neither the store nor a runner.

use rustix::process::{Signal, pidfd_send_signal};

use super::kill::require_live_directory;
use crate::config::paths::Paths;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::{spawn, wake};
use crate::engine::tasks::target::Target;
use crate::error::{Error, Result};

/// Pauses or resumes one run. A run cannot be resumed while a console has frozen all runs (see [`set_frozen`]).
pub fn set_paused(paths: &Paths, target: &Target, paused: bool) -> Result<()> {
    let live = require_live_directory(paths, target)?;
    if !paused && Switches::of(paths).frozen.is_raised() {
        return Err(Error::refused("a console's kill switch has frozen every run")
            .hint("answer it there, or run `checkrein resume --all`"));
    }
    live.pause_flag().set(paused)?;
    announce_flags(paths, &[live]);
    Ok(())
}

/// Pauses every run, and admission too.
pub fn pause_all(paths: &Paths) -> Result<()> {
    Switches::allocate(paths)?.paused.set(true)?;
    set_all_runs_paused(paths, true)
}

/// Undoes every pause, the kill switch's stop, and a shutdown.
pub fn resume_all(paths: &Paths) -> Result<()> {
    let Switches { stopped, paused, frozen, .. } = Switches::allocate(paths)?;
    for flag in [stopped, paused, frozen] {
        flag.set(false)?;
    }
    set_all_runs_paused(paths, false)?;
    spawn::ensure_scheduler(paths)
}

/// Freezes or thaws every run, while a console asks whether to kill them. A run that was paused stays paused after
/// thawing.
pub fn set_frozen(paths: &Paths, frozen: bool) -> Result<()> {
    Switches::allocate(paths)?.frozen.set(frozen)?;
    announce_flags(paths, &LiveDirectory::all(paths));
    Ok(())
}

fn set_all_runs_paused(paths: &Paths, paused: bool) -> Result<()> {
    let runs = LiveDirectory::all(paths);
    // A run may finish at any moment, and its flag files are then removed. That is not an error.
    let result = runs.iter().try_for_each(|run| {
        run.pause_flag().set(paused).or_else(|error| if run.exists() { Err(error) } else { Ok(()) })
    });
    announce_flags(paths, &runs);
    result
}

/// Makes each init and each runner read the flag files again.
fn announce_flags(paths: &Paths, runs: &[LiveDirectory]) {
    for init in runs.iter().flat_map(LiveDirectory::sandboxes) {
        // This fails only if the sandbox has ended.
        let _ = pidfd_send_signal(init, Signal::USR1);
    }
    runs.iter().for_each(LiveDirectory::wake);
    wake::announce_change(paths);
}
