//! `kill`, `pause`, `resume` and `shutdown`. With `--all` they do not open the store.

use std::time::Duration;

use super::{Here, output};
use crate::config::paths::Paths;
use crate::domain::run::Phase;
use crate::domain::text;
use crate::engine::{Controls, Subscription};
use crate::error::Result;

/// The processes are gone before this wait begins. It is only for the record to catch up.
const RECORDING: Duration = Duration::from_secs(5);

pub fn kill(here: &Here, name: &str) -> Result<()> {
    let (engine, target) = (&here.engine, here.target(name)?);
    engine.kill(&target)?;
    let recorded =
        |_: &_| Ok(target.reread(engine)?.run.is_none_or(|run| run.phase() == Phase::Finished).then_some(()));
    let is_recorded =
        engine.wait_on(&Subscription::to_all_changes(engine.paths())?, Some(RECORDING), recorded)?.is_some();
    match target.run.as_ref().filter(|run| run.phase() != Phase::Finished) {
        Some(_) if !is_recorded => output::line(format_args!(
            "killed the processes of {}. Its result is not stored yet, and `checkrein list` says what that waits for",
            target.name()
        )),
        Some(_) => output::line(format_args!("killed {}", target.name())),
        None => output::line(format_args!("cancelled {}", target.task.id)),
    }
}

pub fn kill_all() -> Result<()> {
    let ended = controls()?.kill_all()?;
    output::line(format_args!("killed {}. Nothing starts until `checkrein resume --all`", text::count(ended, "run")))
}

pub fn pause(here: &Here, name: &str, paused: bool) -> Result<()> {
    let target = here.target(name)?;
    here.engine.set_paused(&target, paused)?;
    output::line(format_args!("{} {}", if paused { "paused" } else { "resumed" }, target.name()))
}

pub fn pause_all() -> Result<()> {
    controls()?.pause_all()?;
    output::line("paused every run. Nothing starts until `checkrein resume --all`")
}

pub fn resume_all() -> Result<()> {
    controls()?.resume_all()?;
    output::line("resumed every run, and admission")
}

pub fn shutdown() -> Result<()> {
    controls()?.shut_down()?;
    output::line(
        "no scheduler is running now. Live runs go on; queued tasks wait for the next `add`, `retry`, `apply` or `resume --all`",
    )
}

fn controls() -> Result<Controls> {
    Ok(Controls::new(Paths::from_environment()?))
}
