//! `checkrein open`: starts an interactive agent in a sandbox, and connects the user's terminal to it.

use std::process::ExitCode;

use super::{add, run, show, wait};
use crate::cli::arguments::OpenArguments;
use crate::cli::setup::roles;
use crate::cli::{CommandContext, output};
use crate::config::project;
use crate::config::task::{self, TaskFlags};
use crate::console::{self, StartScreen};
use crate::domain::task::{Task, TaskState};
use crate::engine::{RetryOptions, Target};
use crate::error::{Error, Result};

/// Queues the agent and attaches to it. If the agent has ended when the user leaves, waits for the verdict and prints
/// it.
pub fn open(context: &CommandContext, arguments: OpenArguments) -> Result<ExitCode> {
    let task = match &arguments.continued {
        Some(name) => take_over(context, name)?,
        None => queue_agent(context, arguments)?,
    };
    work_with(context, &task)
}

/// Queues an interactive run that continues the task `name`, unless that is open already.
fn take_over(context: &CommandContext, name: &str) -> Result<Task> {
    let engine = &context.engine;
    let target = context.target(name)?;
    if !(target.task.state.is_active() && target.task.spec.interactive) {
        let options = RetryOptions { is_takeover: true, may_prompt: output::can_ask(), ..RetryOptions::default() };
        engine.retry(&target, options, &output::confirm_if_terminal)?.iter().for_each(output::notice);
    }
    Ok(engine.latest(target.task.key)?.task)
}

fn queue_agent(context: &CommandContext, arguments: OpenArguments) -> Result<Task> {
    let OpenArguments { agent, id, role, from, on, model, provider, dir, auto_sync, arguments, .. } = arguments;
    let engine = &context.engine;
    let library = roles::load_library_for_tasks(engine, &context.project()?)?;
    let agent_dir = if dir.is_none() { project::current_subdirectory(&library.project) } else { None };
    let flags = TaskFlags {
        agent,
        id,
        role,
        from,
        on,
        model,
        provider,
        dir,
        agent_dir,
        auto_sync,
        open: Some(arguments),
        ..TaskFlags::default()
    };
    let added = add::queue_drafts(context, &library, &[task::from_flags(&flags, &library)?])?;
    added.into_iter().next().map(|added| added.task).ok_or_else(|| Error::host("nothing was queued"))
}

fn work_with(context: &CommandContext, task: &Task) -> Result<ExitCode> {
    let engine = &context.engine;
    if console::require_terminal().is_err() {
        output::notice(format_args!("there is no terminal here; `checkrein attach {}` gives it one", task.id));
        return output::line(&task.id).map(|()| ExitCode::SUCCESS);
    }
    if !task.state.is_active() {
        return Ok(ExitCode::FAILURE);
    }
    console::open(engine.paths().clone(), StartScreen::OpenedAgent(Box::new(engine.latest(task.key)?)))?;

    let Target { task, run, .. } = engine.latest(task.key)?;
    if task.state == TaskState::Queued || (task.state.is_active() && run.is_none_or(|run| run.ending().is_none())) {
        output::line(format_args!("{0} is still running; `checkrein attach {0}` comes back to it", task.id))?;
        return Ok(ExitCode::SUCCESS);
    }
    let status = run::follow(engine, &task, run::Verbosity::Progress)?;
    if let Some(run) = status.runs.last() {
        show::print_run(engine, &status, run)?;
    }
    if status.task.state == TaskState::Review && !task.spec.is_checked() {
        output::notice("`checkrein init` finds the project's tests, so that the next change is verified");
    }
    Ok(wait::exit_code(&[status]))
}
