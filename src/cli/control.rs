//! `kill`, `pause`, `resume` and `shutdown`. The `--all` forms and `shutdown` work without opening the store.

use std::time::Duration;

use super::{CommandContext, output};
use crate::config::paths::Paths;
use crate::domain::run::Phase;
use crate::domain::text;
use crate::engine::{Controls, Subscription};
use crate::error::Result;

/// How long `kill` waits for the run's result to be stored. The run's processes are already gone by then.
const RECORD_TIMEOUT: Duration = Duration::from_secs(5);

/// Kills a task's live run, or cancels the task if it is only queued.
pub fn kill(context: &CommandContext, name: &str) -> Result<()> {
    let engine = &context.engine;
    let target = context.target(name)?;
    engine.kill(&target)?;
    let subscription = Subscription::to_all_changes(engine.paths())?;
    let finished = engine.wait_on(&subscription, Some(RECORD_TIMEOUT), |_| {
        let run = target.reread(engine)?.run;
        Ok(run.is_none_or(|run| run.phase() == Phase::Finished).then_some(()))
    })?;
    let is_recorded = finished.is_some();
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
    let killed = controls()?.kill_all()?;
    output::line(format_args!("killed {}. Nothing starts until `checkrein resume --all`", text::count(killed, "run")))
}

/// Pauses a run, or resumes it if `paused` is false.
pub fn set_paused(context: &CommandContext, name: &str, paused: bool) -> Result<()> {
    let target = context.target(name)?;
    context.engine.set_paused(&target, paused)?;
    if paused && let Some(warning) = controls()?.unreached_by_pause(target.run.as_ref().map(|run| run.key)) {
        output::warning(warning);
    }
    output::line(format_args!("{} {}", if paused { "paused" } else { "resumed" }, target.name()))
}

pub fn pause_all() -> Result<()> {
    let controls = controls()?;
    controls.pause_all()?;
    if let Some(warning) = controls.unreached_by_pause(None) {
        output::warning(warning);
    }
    output::line("paused every run. Nothing starts until `checkrein resume --all`")
}

pub fn resume_all() -> Result<()> {
    controls()?.resume_all()?;
    output::line("resumed every run, and queued tasks can start again")
}

pub fn shutdown() -> Result<()> {
    controls()?.shut_down()?;
    output::line(
        "the scheduler is stopped. Live runs continue, and queued tasks wait for the next `add`, `retry`, `apply` or `resume --all`",
    )
}

fn controls() -> Result<Controls> {
    Ok(Controls::new(Paths::from_environment()?))
}
