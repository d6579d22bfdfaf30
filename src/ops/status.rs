//! Tasks as they stand, each with what it waits for.

use super::Context;
use crate::config::settings::Settings;
use crate::domain::gate::Gate;
use crate::domain::run::{Phase, Run};
use crate::domain::task::{Task, TaskKey, TaskState};
use crate::domain::text;
use crate::error::{Error, Result};
use crate::ipc::flag::Switches;
use crate::ipc::live::LiveRun;
use crate::policy::admission::Capacity;

#[derive(Debug, Clone)]
pub struct Status {
    pub task: Task,
    /// Oldest first.
    pub runs: Vec<Run>,
    /// The open ones, oldest first.
    pub gates: Vec<Gate>,
    pub paused: bool,
    pub waiting_for: Option<String>,
}

/// The status of the tasks that `select` gives, all at one moment.
pub fn of(context: &Context, select: impl FnOnce() -> Result<Vec<Task>>) -> Result<Vec<Status>> {
    let (store, switches) = (&context.store, Switches::of(&context.places));
    let settings = Settings::load(&context.places).unwrap_or_default();
    let (frozen, shut_down) = (switches.frozen.is_raised(), switches.shut_down.is_raised());
    store.snapshot(|| {
        let (capacity, queue, open_gates) =
            (capacity(context, &settings)?, store.task_keys(TaskState::Queued)?, store.open_gates()?);
        let status = |task: Task| {
            let runs = store.runs(task.key)?;
            let unfinished = runs.iter().rfind(|run| run.phase != Phase::Finished);
            let gates: Vec<Gate> =
                open_gates.iter().filter(|gate| unfinished.is_some_and(|run| run.key == gate.run)).cloned().collect();
            let paused =
                unfinished.is_some_and(|run| frozen || LiveRun::of(&context.places, run.key).pause().is_raised());
            let waiting_for = match (task.state, gates.first()) {
                _ if paused && frozen => Some("an answer at the kill switch, or `checkrein resume --all`".into()),
                _ if paused => Some(format!("`checkrein resume {}`: it is paused", task.id)),
                (_, Some(gate)) => {
                    Some(format!("an answer at gate {}: {}", gate.id, text::shorten(&gate.request.subject, 200)))
                }
                (TaskState::Queued, _) if shut_down => {
                    Some("the scheduler, shut down until `checkrein resume --all`".into())
                }
                (TaskState::Queued, _) => {
                    queue.iter().position(|key| *key == task.key).map(|place| capacity.waiting_for(place))
                }
                _ => None,
            };
            Ok(Status { task, runs, gates, paused, waiting_for })
        };
        select()?.into_iter().map(status).collect()
    })
}

pub fn of_one(context: &Context, task: TaskKey) -> Result<Status> {
    let found = of(context, || Ok(vec![context.store.task(task)?]))?.pop();
    found.ok_or_else(|| Error::host(format!("the store has no task {task}")))
}

pub fn capacity(context: &Context, settings: &Settings) -> Result<Capacity> {
    let running = context.store.task_keys(TaskState::Running)?.len();
    Ok(Capacity { admission: Switches::of(&context.places).admission(), slots: settings.slots, running })
}
