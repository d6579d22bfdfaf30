use std::process::ExitCode;

use super::list;
use crate::cli::{Here, output};
use crate::config::file::values;
use crate::domain::task::{TaskKey, TaskState};
use crate::domain::text;
use crate::engine::{Status, Subscription, Target};
use crate::error::{Error, ErrorKind, Result};

pub fn wait(here: &Here, names: &[String], timeout: Option<&str>, json: bool) -> Result<ExitCode> {
    let engine = &here.engine;
    let timeout = timeout.map(values::duration).transpose()?;
    let mut pending: Vec<Target> = names.iter().map(|name| here.target(name)).collect::<Result<_>>()?;
    if names.is_empty() {
        pending = engine.busy_tasks()?.into_iter().map(|key| engine.latest(key)).collect::<Result<_>>()?;
        pending.retain(|target| target.task.scheduling.every.is_none());
        pending.retain(|target| here.chosen.as_ref().is_none_or(|project| *project == target.task.project));
    }
    for Target { task, .. } in
        pending.iter().filter(|it| it.task.scheduling.every.is_some() && it.task.state.is_active())
    {
        output::aside(format_args!(
            "{} repeats, so this waits until it is killed; its turns are tasks of their own",
            task.id
        ));
    }
    if engine.controls().is_shut_down() && pending.iter().any(|it| it.task.state == TaskState::Queued) {
        output::aside("the scheduler is shut down, so queued tasks wait for `checkrein resume --all`");
    }
    let keys: Vec<TaskKey> = pending.iter().map(|target| target.task.key).collect();
    let settled = engine.wait_on(&Subscription::to_outcomes(engine.paths())?, timeout, |_| {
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
        let active: Vec<_> = statuses.iter().filter(|it| it.task.state.is_active()).map(|it| &it.task.id).collect();
        return Err(Error::new(
            ErrorKind::Timeout,
            format!("the time-out passed with {} still going", text::some_of(&active)),
        ));
    }
    Ok(exit_code(&statuses))
}

pub fn exit_code(statuses: &[Status]) -> ExitCode {
    let failed = statuses
        .iter()
        .any(|status| matches!(status.task.state, TaskState::Failed | TaskState::Cancelled | TaskState::Unknown));
    if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
