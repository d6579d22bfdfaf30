//! `checkrein wait`: blocks until tasks have finished.

use std::process::ExitCode;

use super::list;
use crate::cli::{CommandContext, output};
use crate::config::file::values;
use crate::domain::task::{TaskKey, TaskState};
use crate::domain::text;
use crate::engine::{Subscription, Target, TaskStatus};
use crate::error::{Error, ErrorKind, Result};

/// Waits for the named tasks or runs. With no names, waits for every active task that does not repeat.
pub fn wait(context: &CommandContext, names: &[String], timeout: Option<&str>, json: bool) -> Result<ExitCode> {
    let engine = &context.engine;
    let timeout = timeout.map(values::duration).transpose()?;
    let mut pending: Vec<Target> = names.iter().map(|name| context.target(name)).collect::<Result<_>>()?;
    if names.is_empty() {
        pending = engine.busy_tasks()?.into_iter().map(|key| engine.latest(key)).collect::<Result<_>>()?;
        pending.retain(|target| target.task.scheduling.every.is_none());
        pending.retain(|target| context.includes_project(&target.task.project));
    }
    for Target { task, .. } in
        pending.iter().filter(|target| target.task.scheduling.every.is_some() && target.task.state.is_active())
    {
        output::notice(format_args!(
            "{} repeats, so this waits until it is killed; each repetition is a separate task",
            task.id
        ));
    }
    if engine.controls().is_shut_down() && pending.iter().any(|target| target.task.state == TaskState::Queued) {
        output::notice("the scheduler is shut down, so queued tasks wait for `checkrein resume --all`");
    }
    let keys: Vec<TaskKey> = pending.iter().map(|target| target.task.key).collect();
    let settled = engine.wait_on(&Subscription::ignoring_progress(engine.paths())?, timeout, |_| {
        while let Some(target) = pending.last() {
            let Target { task, run, is_exact } = target.reread(engine)?;
            if run.is_some_and(|run| !run.is_settled()) || (task.state.is_active() && !is_exact) {
                return Ok(None);
            }
            pending.pop();
        }
        Ok(Some(()))
    })?;
    let statuses = engine.statuses(&keys)?;
    list::print(&statuses, json)?;
    if settled.is_none() {
        let is_unsettled =
            |status: &&TaskStatus| status.task.state.is_active() || status.runs.iter().any(|run| !run.is_settled());
        let active: Vec<_> = statuses.iter().filter(is_unsettled).map(|status| &status.task.id).collect();
        return Err(Error::new(
            ErrorKind::Timeout,
            format!("timed out while waiting for {}", text::short_list(&active)),
        ));
    }
    Ok(exit_code(&statuses))
}

/// Returns a failure if any task failed, was cancelled, or has an unknown outcome.
pub fn exit_code(statuses: &[TaskStatus]) -> ExitCode {
    let failed = statuses
        .iter()
        .any(|status| matches!(status.task.state, TaskState::Failed | TaskState::Cancelled | TaskState::Unknown));
    if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
