//! Tasks as they stand, each with what it waits for.

use super::Context;
use crate::config::settings::Settings;
use crate::domain::attention::Wait;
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
    /// For something other than a gate or a review.
    pub needs_developer: bool,
}

impl Status {
    pub fn needs_you(&self) -> bool {
        let is_in_review =
            self.task.state == TaskState::Review && self.runs.iter().all(|run| run.phase == Phase::Finished);
        !self.gates.is_empty() || self.needs_developer || is_in_review
    }
}

/// The status of the tasks that `select` gives, all at one moment.
pub fn of(context: &Context, select: impl FnOnce() -> Result<Vec<Task>>) -> Result<Vec<Status>> {
    let (store, switches) = (&context.store, Switches::of(&context.places));
    let settings = Settings::load(&context.places).unwrap_or_default();
    let (frozen, shut_down) = (switches.frozen.is_raised(), switches.shut_down.is_raised());
    let keyless = super::keys::offer(context);
    let lacks = |task: &TaskKey| keyless.iter().find(|(key, _)| key == task).map(|(_, name)| name);
    store.snapshot(|| {
        let (capacity, mut queue, open_gates) =
            (capacity(context, &settings)?, store.task_keys(TaskState::Queued)?, store.open_gates()?);
        queue.retain(|task| lacks(task).is_none());
        let status = |task: Task| {
            let runs = store.runs(task.key)?;
            let unfinished = runs.iter().rfind(|run| run.phase != Phase::Finished);
            let gates: Vec<Gate> =
                open_gates.iter().filter(|gate| unfinished.is_some_and(|run| run.key == gate.run)).cloned().collect();
            let paused =
                unfinished.is_some_and(|run| frozen || LiveRun::of(&context.places, run.key).pause().is_raised());
            let wait = match task.state {
                TaskState::Queued => {
                    lacks(&task.key).map(|name| Wait { what: super::keys::awaited(name), needs_developer: true })
                }
                _ => unfinished.and_then(Run::waits_for),
            };
            let needs_developer = !paused && wait.as_ref().is_some_and(|wait| wait.needs_developer);
            let waiting_for = match (task.state, gates.first()) {
                _ if paused && frozen => Some("an answer at the kill switch, or `checkrein resume --all`".into()),
                _ if paused => Some(format!("`checkrein resume {}`: it is paused", task.id)),
                (_, Some(gate)) => {
                    Some(format!("an answer at gate {}: {}", gate.id, text::shorten(&gate.request.subject, 200)))
                }
                (TaskState::Queued, _) if shut_down => {
                    Some("the scheduler, shut down until `checkrein resume --all`".into())
                }
                (TaskState::Queued, _) if wait.is_none() => {
                    queue.iter().position(|key| *key == task.key).map(|place| capacity.waiting_for(place))
                }
                _ => wait.map(|wait| wait.what),
            };
            Ok(Status { task, runs, gates, paused, waiting_for, needs_developer })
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
