use std::process::ExitCode;

use super::output;
use super::{Here, list};
use crate::config::values;
use crate::ipc::wake::Watcher;

use crate::domain::task::{TaskKey, TaskState};
use crate::domain::text;
use crate::error::{Error, ErrorKind, Result};
use crate::ipc::flag::Switches;
use crate::ops;
use crate::ops::status::{self, Status};
use crate::ops::target::Target;

pub fn wait(here: &Here, names: &[String], timeout: Option<&str>, json: bool) -> Result<ExitCode> {
    let context = &here.context;
    let patience = timeout.map(values::duration).transpose()?;
    let mut pending: Vec<Target> = names.iter().map(|name| here.target(name)).collect::<Result<_>>()?;
    if names.is_empty() {
        let keys = context.store.snapshot(|| {
            let store = &context.store;
            let mut keys = [store.task_keys(TaskState::Running)?, store.task_keys(TaskState::Queued)?].concat();
            keys.extend(store.unfinished_runs()?.iter().filter(|run| !run.is_live()).map(|run| run.task));
            Ok(keys)
        })?;
        pending = keys.into_iter().map(|key| Target::latest(context, key)).collect::<Result<_>>()?;
        pending.retain(|target| target.task.ticket.every.is_none());
        pending.retain(|target| here.chosen.as_ref().is_none_or(|project| *project == target.task.project));
    }
    for Target { task, .. } in pending.iter().filter(|it| it.task.ticket.every.is_some() && it.task.state.is_active()) {
        output::aside(format_args!(
            "{} repeats, so this waits until it is killed; its turns are tasks of their own",
            task.id
        ));
    }
    if Switches::of(&context.places).shut_down.is_raised()
        && pending.iter().any(|it| it.task.state == TaskState::Queued)
    {
        output::aside("the scheduler is shut down, so queued tasks wait for `checkrein resume --all`");
    }
    let keys: Vec<TaskKey> = pending.iter().map(|target| target.task.key).collect();
    let settled = ops::wait::woken_by(Watcher::of_outcomes(&context.places)?, context, patience, |_| {
        while let Some(target) = pending.last() {
            let Target { task, run, is_exact } = context.store.snapshot(|| target.reread(context))?;
            if run.is_some_and(|run| !run.is_settled()) || (task.state.is_active() && !is_exact) {
                return Ok(None);
            }
            pending.pop();
        }
        Ok(Some(()))
    })?;
    let statuses = status::of(context, || keys.iter().map(|key| context.store.task(*key)).collect())?;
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
