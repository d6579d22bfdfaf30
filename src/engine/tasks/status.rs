//! Tasks as they stand, each with what it waits for.

use std::collections::HashMap;

use crate::config::filesystem;
use crate::config::settings::Settings;
use crate::domain::agent::attention::WaitReason;
use crate::domain::gate::Gate;
use crate::domain::queue::BlockReason;
use crate::domain::run::{Phase, Run, Stage};
use crate::domain::task::{Task, TaskKey, TaskState, attempts};
use crate::domain::text;
use crate::engine::Engine;
use crate::engine::agents::keys;
use crate::engine::ipc::live::LiveRun;
use crate::engine::ipc::switches::Switches;
use crate::engine::scheduler::snapshot;
use crate::error::{Error, Result};
use crate::policy::queue::admission::AdmissionStep;

#[derive(Debug, Clone)]
pub struct Status {
    pub task: Task,
    /// Oldest first.
    pub runs: Vec<Run>,
    /// The open ones: those that hold something, and then the rest. Each oldest first.
    pub gates: Vec<Gate>,
    pub paused: bool,
    pub waiting_for: Option<String>,
    /// For something other than a gate or a review.
    pub needs_developer: bool,
}

impl Status {
    /// The run that says most of how the task stands: the latest, unless an earlier one has been applied in its place.
    pub fn telling_run(&self) -> Option<&Run> {
        let applied =
            self.runs.iter().rfind(|run| run.stage() == Some(Stage::Confirmed) && self.task.state == TaskState::Done);
        applied
            .filter(|applied| applied.decided_at() > self.runs.last().and_then(|latest| latest.ended_at()))
            .or(self.runs.last())
    }

    pub fn needs_you(&self) -> bool {
        let is_in_review = self.task.state == TaskState::Review && self.runs.iter().all(Run::is_settled);
        !self.gates.is_empty() || self.needs_developer || is_in_review
    }
}

/// The status of the tasks that `select` gives, all at one moment.
pub fn of(engine: &Engine, select: impl FnOnce() -> Result<Vec<Task>>) -> Result<Vec<Status>> {
    let (store, switches) = (&engine.store, Switches::of(&engine.paths));
    let (frozen, shut_down, keyless) =
        (switches.frozen.is_raised(), switches.shut_down.is_raised(), keys::offer(engine));
    store.snapshot(|| {
        let (tasks, mut open_gates, mut steps) = (select()?, store.open_gates()?, HashMap::new());
        open_gates.sort_by_key(|gate| gate.expires_at.is_none());
        if tasks.iter().any(|task| task.state == TaskState::Queued) {
            let scene = snapshot::read(engine, &Settings::load_or_stop_admission(&engine.paths), keyless)?;
            steps.extend(scene.plan().into_iter().map(|(entry, step)| (entry.key, step)));
        }
        let status = |task: Task| {
            let runs = store.runs(task.key)?;
            let unfinished = runs.iter().rfind(|run| run.phase() != Phase::Finished);
            let gates: Vec<Gate> =
                open_gates.iter().filter(|gate| runs.iter().any(|run| run.key == gate.run)).cloned().collect();
            let paused =
                unfinished.is_some_and(|run| frozen || LiveRun::of(&engine.paths, run.key).pause().is_raised());
            let wait = |what: String, needs_developer| Some(WaitReason { what, needs_developer });
            let gate = gates.first().filter(|gate| gate.expires_at.is_some() || !task.state.is_active());
            let wait = match (steps.get(&task.key), gate, attempts::unknown_acts(&runs).next()) {
                _ if paused && frozen => {
                    wait("an answer at the kill switch, or `checkrein resume --all`".into(), false)
                }
                _ if paused => wait(format!("`checkrein resume {}`: it is paused", task.id), false),
                // Its runner cannot record this itself.
                _ if unfinished.is_some() && filesystem::is_full(&engine.paths.state) => {
                    wait(format!("room on the disk that holds {}, which is full", engine.paths.state.display()), true)
                }
                (.., Some(act)) if task.state == TaskState::Unknown => wait(
                    format!("your word on {}; `checkrein resolve {} --happened`, or --not", act.in_words(), act.id),
                    true,
                ),
                (_, Some(gate), _) => {
                    wait(format!("an answer at gate {}: {}", gate.id, text::shorten(&gate.request.subject, 200)), false)
                }
                (Some(_), ..) if shut_down => {
                    wait("the scheduler, shut down until `checkrein resume --all`".into(), false)
                }
                (Some(AdmissionStep::Wait(block_reason)), ..) => {
                    wait(block_reason.to_string(), matches!(block_reason, BlockReason::Variable(_)))
                }
                (Some(_), ..) => wait("the scheduler".into(), false),
                (None, ..) => unfinished.and_then(Run::waits_for).or_else(|| {
                    let reading = runs.last()?.reviews().iter().find(|review| review.approves.is_none())?;
                    wait(format!("its reviewer, {}", reading.task), false)
                }),
            };
            let needs_developer = wait.as_ref().is_some_and(|wait| wait.needs_developer);
            Ok(Status { task, runs, gates, paused, waiting_for: wait.map(|wait| wait.what), needs_developer })
        };
        tasks.into_iter().map(status).collect()
    })
}

pub fn of_one(engine: &Engine, task: TaskKey) -> Result<Status> {
    let found = of(engine, || Ok(vec![engine.store.task(task)?]))?.pop();
    found.ok_or_else(|| Error::host(format!("the store has no task {task}")))
}
