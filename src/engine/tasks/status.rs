//! Reads the current status of tasks, including what each one waits for.

use std::collections::HashMap;

use crate::config::filesystem;
use crate::config::settings::Settings;
use crate::describe::summary;
use crate::domain::agent::attention::WaitReason;
use crate::domain::gate::Gate;
use crate::domain::queue::BlockReason;
use crate::domain::run::{Phase, Run, Stage};
use crate::domain::task::{Task, TaskKey, TaskState, attempts};
use crate::domain::text;
use crate::engine::agents::keys;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::switches::Switches;
use crate::engine::scheduler::snapshot;
use crate::engine::{Engine, candidates};
use crate::error::{Error, Result};
use crate::policy::queue::admission::AdmissionDecision;

/// A task with its runs, its open gates and what it waits for.
#[derive(Debug, Clone)]
pub struct TaskStatus {
    pub task: Task,
    /// The task's runs, oldest first.
    pub runs: Vec<Run>,
    /// The open gates. Those that block the run come before those that only propose something, and each group is
    /// ordered by age.
    pub gates: Vec<Gate>,
    pub paused: bool,
    pub waiting_for: Option<String>,
    /// Whether the task needs the user for something other than a gate or a review.
    pub needs_user: bool,
    /// The task's place in its group, counted from 1, if it is a candidate.
    pub rank: Option<usize>,
}

impl TaskStatus {
    /// Returns the run that best represents the task. That is the latest, unless an earlier one has been applied since.
    pub fn representative_run(&self) -> Option<&Run> {
        let applied =
            self.runs.iter().rfind(|run| run.stage() == Some(Stage::Confirmed) && self.task.state == TaskState::Done);
        applied
            .filter(|applied| applied.decided_at() > self.runs.last().and_then(|latest| latest.ended_at()))
            .or(self.runs.last())
    }

    /// Returns the start of the first prompt, for an agent that was opened without a goal.
    pub fn title(&self) -> Option<&str> {
        self.runs.iter().find_map(|run| run.observed.title.as_deref())
    }

    /// Returns whether `word` occurs in the task's name, state, role, outcome, project, goal, title or agent.
    pub fn mentions(&self, word: &str) -> bool {
        let task = &self.task;
        let outcome = self.runs.last().map(summary::headline).unwrap_or_default();
        let project = task.project.file_name().unwrap_or_default().to_string_lossy();
        let always = [&task.id, task.state.name(), &task.role.name, &outcome, &project];
        let optional = [task.spec.goal.as_deref(), task.spec.agent.as_deref(), self.title()];
        always
            .into_iter()
            .chain(optional.into_iter().flatten())
            .any(|text| text.to_lowercase().contains(&word.to_lowercase()))
    }

    /// Returns whether the task cannot proceed without the user.
    pub fn needs_attention(&self) -> bool {
        let is_in_review = self.task.state == TaskState::Review && self.runs.iter().all(Run::is_settled);
        !self.gates.is_empty() || self.needs_user || is_in_review
    }
}

/// Returns the status of the tasks that `select` returns, all read in one transaction.
pub fn read_many(engine: &Engine, select: impl FnOnce() -> Result<Vec<Task>>) -> Result<Vec<TaskStatus>> {
    // This also sends the scheduler any API key that it lacks and that this process's environment has.
    read_with_missing_keys(engine, keys::offer_missing(engine), select)
}

/// Does the same as [`read_many`], given the tasks whose keys the scheduler lacks.
pub fn read_with_missing_keys(
    engine: &Engine,
    missing_keys: Vec<(TaskKey, String)>,
    select: impl FnOnce() -> Result<Vec<Task>>,
) -> Result<Vec<TaskStatus>> {
    let store = &engine.store;
    let switches = Switches::of(&engine.paths);
    let is_frozen = switches.frozen.is_raised();
    let is_shut_down = switches.shut_down.is_raised();
    store.read_transaction(|| {
        let tasks = select()?;
        let mut open_gates = store.open_gates()?;
        open_gates.sort_by_key(|gate| !gate.blocks_run());
        let mut plan = HashMap::new();
        if tasks.iter().any(|task| task.state == TaskState::Queued) {
            let queue = snapshot::read(engine, &Settings::load_or_stop_admission(&engine.paths), missing_keys)?;
            plan.extend(queue.plan().into_iter().map(|(entry, step)| (entry.key, step)));
        }
        let mut ranks = HashMap::new();
        for task in &tasks {
            if !ranks.contains_key(&task.key) {
                ranks.extend(candidates::ranked(store, task)?.iter().map(|candidate| candidate.task.key).zip(1..));
            }
        }
        let reader = StatusReader { engine, is_frozen, is_shut_down, open_gates, plan, ranks };
        tasks.into_iter().map(|task| reader.status(task)).collect()
    })
}

/// The facts that the statuses of all tasks share.
struct StatusReader<'a> {
    engine: &'a Engine,
    is_frozen: bool,
    is_shut_down: bool,
    open_gates: Vec<Gate>,
    /// What the scheduler would do next with each queued task.
    plan: HashMap<TaskKey, AdmissionDecision>,
    ranks: HashMap<TaskKey, usize>,
}

impl StatusReader<'_> {
    fn status(&self, task: Task) -> Result<TaskStatus> {
        let runs = self.engine.store.runs(task.key)?;
        let gates: Vec<Gate> =
            self.open_gates.iter().filter(|gate| runs.iter().any(|run| run.key == gate.run)).cloned().collect();
        let paused = unfinished_run(&runs).is_some_and(|run| {
            self.is_frozen || LiveDirectory::of(&self.engine.paths, run.key).pause_flag().is_raised()
        });
        let wait = self.wait_reason(&task, &runs, &gates, paused);
        let needs_user = wait.as_ref().is_some_and(|wait| wait.needs_user);
        let rank = self.ranks.get(&task.key).copied();
        Ok(TaskStatus { task, runs, gates, paused, waiting_for: wait.map(|wait| wait.description), needs_user, rank })
    }

    /// Returns the most important thing that the task waits for.
    fn wait_reason(&self, task: &Task, runs: &[Run], gates: &[Gate], is_paused: bool) -> Option<WaitReason> {
        let wait = |what: String, needs_user| Some(WaitReason { description: what, needs_user });
        let state_directory = &self.engine.paths.state;
        let unfinished = unfinished_run(runs);
        if is_paused && self.is_frozen {
            return wait("an answer at the kill switch, or `checkrein resume --all`".into(), false);
        }
        if is_paused {
            return wait(format!("`checkrein resume {}`: it is paused", task.id), false);
        }
        // A runner cannot record a full disk itself.
        if unfinished.is_some() && filesystem::is_full(state_directory) {
            return wait(format!("room on the disk that holds {}, which is full", state_directory.display()), true);
        }
        if task.state == TaskState::Unknown
            && let Some(action) = attempts::unknown_actions(runs).next()
        {
            let command = format!("`checkrein resolve {} --happened`, or --not", action.id);
            return wait(format!("your decision on {}; {command}", action.describe()), true);
        }
        if let Some(gate) = gates.first().filter(|gate| gate.blocks_run() || !task.state.is_active()) {
            return wait(
                format!("an answer at gate {}: {}", gate.id, text::shorten(&gate.request.subject, 200)),
                false,
            );
        }
        match self.plan.get(&task.key) {
            Some(_) if self.is_shut_down => {
                wait("the scheduler, shut down until `checkrein resume --all`".into(), false)
            }
            Some(AdmissionDecision::Wait(reason)) => {
                wait(reason.to_string(), matches!(reason, BlockReason::Variable(_)))
            }
            Some(_) => wait("the scheduler".into(), false),
            None => unfinished.and_then(Run::waits_for).or_else(|| {
                let review = runs.last()?.reviews().iter().find(|review| review.approves.is_none())?;
                wait(format!("its reviewer, {}", review.task), false)
            }),
        }
    }
}

fn unfinished_run(runs: &[Run]) -> Option<&Run> {
    runs.iter().rfind(|run| run.phase() != Phase::Finished)
}

pub fn read_one(engine: &Engine, task: TaskKey) -> Result<TaskStatus> {
    let found = read_many(engine, || Ok(vec![engine.store.task(task)?]))?.pop();
    found.ok_or_else(|| Error::host(format!("the store has no task {task}")))
}
