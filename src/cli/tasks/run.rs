//! `checkrein run`: queues tasks, and follows each one until it has finished.

use std::process::ExitCode;

use super::log::LogFollower;
use super::{add, show, wait};
use crate::cli::arguments::TaskArguments;
use crate::cli::gates::how_to_answer;
use crate::cli::{CommandContext, json, output};
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::engine::{Engine, TaskStatus};
use crate::error::Result;

pub fn run(context: &CommandContext, arguments: &TaskArguments) -> Result<ExitCode> {
    let engine = &context.engine;
    let mut finished = Vec::new();
    for added in add::queue(context, arguments)? {
        if added.task.scheduling.every.is_some() {
            output::notice(format_args!(
                "{} is queued, and repeats, so there is no end to follow it to",
                added.task.id
            ));
            continue;
        }
        let verbosity =
            if !arguments.json && added.task.state.is_active() { Verbosity::All } else { Verbosity::Nothing };
        let status = follow(engine, &added.task, verbosity)?;
        if arguments.json {
            output::json(&json::task_details(engine, &status)?)?;
        } else if let Some(run) = status.runs.last() {
            show::print_run(engine, &status, run)?;
        }
        if !added.task.state.is_active() {
            output::notice(
                "Nothing ran just now: that is the earlier result. To run the task again, use `checkrein retry`, or give it another --id",
            );
        }
        finished.push(status);
    }
    Ok(wait::exit_code(&finished))
}

/// How much [`follow`] prints while it waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    Nothing,
    /// Gates, published ports, and what the task waits for.
    Progress,
    /// The progress, and also the run's terminal output.
    All,
}

/// Waits until a task has finished, and returns its final status.
pub fn follow(engine: &Engine, task: &Task, verbosity: Verbosity) -> Result<TaskStatus> {
    if verbosity == Verbosity::All {
        output::notice(format_args!("checkrein: following {} in {}", task.id, task.project.display()));
        output::notice("checkrein: Ctrl-C leaves it running. To type into it or kill it, open the console");
    }
    let mut follower: Option<LogFollower> = None;
    let mut progress = output::ProgressPrinter::default();
    engine.wait_until(|subscription| {
        let status = engine.status(task.key)?;
        if verbosity == Verbosity::Nothing {
            return Ok(has_finished(&status).then_some(status));
        }
        let followed_run = follower.as_ref().map(|follower| follower.run);
        // `None` is less than any key, so on the first pass this includes every run.
        for run in status.runs.iter().filter(|run| Some(run.key) >= followed_run && verbosity == Verbosity::All) {
            let current = match follower.take() {
                Some(current) if current.run == run.key => current,
                _ => LogFollower::new(engine.paths(), run.key, false),
            };
            follower.insert(current).catch_up(run, Some(subscription))?;
        }
        print_progress(&status, &mut progress);
        Ok(has_finished(&status).then_some(status))
    })
}

/// Prints a task's published ports, its open gates, what it waits for, and the check that is running.
fn print_progress(status: &TaskStatus, progress: &mut output::ProgressPrinter) {
    for port in status.runs.iter().flat_map(|run| run.published_ports()) {
        progress.print_once(port.to_string());
    }
    for gate in &status.gates {
        progress.print_once(format!("{}. {}", gate.request.describe(), how_to_answer(gate)));
    }
    if let Some(blocker) = &status.waiting_for
        && status.gates.is_empty()
        && blocker != "the scheduler"
    {
        progress.print_once(format!("waiting for {blocker}"));
    }
    if let Some(run) = status.runs.last() {
        print_activity(run, progress);
    }
}

/// Prints the check that is running, or how far the copy of a large project has got.
pub fn print_activity(run: &Run, progress: &mut output::ProgressPrinter) {
    if let Some(activity) = run.activity()
        && (activity.starts_with("checking") || activity.starts_with("copying the source:"))
    {
        progress.print_once(activity.into());
    }
}

fn has_finished(status: &TaskStatus) -> bool {
    !status.task.state.is_active() && status.runs.iter().all(|run| run.is_settled())
}
