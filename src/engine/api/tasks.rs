//! Queries and commands about tasks, their runs and their gates.

use std::path::Path;

use jiff::Timestamp;

use crate::config::library::DefinitionLibrary;
use crate::config::settings::Settings;
use crate::config::task::{TaskDraft, TaskFlags};
use crate::domain::action::ActionRequest;
use crate::domain::alarm::Alarm;
use crate::domain::gate::{Gate, GateAnswer, GateId};
use crate::domain::run::{Run, RunKey};
use crate::domain::task::{Task, TaskKey, TaskState};
use crate::engine::actions::resolve;
use crate::engine::agents::keys;
use crate::engine::agents::terms;
use crate::engine::approvals::answer;
use crate::engine::control::{alarms, kill, pause, scheduler};
use crate::engine::rounds::features;
use crate::engine::runner::shell::Shell;
use crate::engine::scheduler::snapshot;
use crate::engine::tasks::{add, claims, relocate, retry, status, trial, watch};
use crate::engine::verify;
use crate::engine::{AddedTask, Consent, Engine, FeatureStatus, HeldClaim, RetryOptions, Target, TaskStatus};
use crate::error::Result;
use crate::policy::queue::admission::QueueSnapshot;

/// A gate that waits for an answer, with the run and the task that it belongs to.
pub struct OpenGate {
    pub gate: Gate,
    pub task: Task,
    pub run: Run,
}

// Queries.
impl Engine {
    /// Finds the task or run that `name` means. The search covers `project`, and then all projects unless `is_chosen`
    /// says that the user named `project` with `-C`.
    pub fn find(&self, project: &Path, is_chosen: bool, name: &str) -> Result<Target> {
        Target::find(self, project, is_chosen, name)
    }

    /// Returns a task with its latest run.
    pub fn latest(&self, task: TaskKey) -> Result<Target> {
        Target::latest(self, task)
    }

    pub fn task(&self, key: TaskKey) -> Result<Task> {
        self.store.task(key)
    }

    pub fn run(&self, key: RunKey) -> Result<Run> {
        self.store.run(key)
    }

    /// Returns a task with its runs, its open gates and what it waits for.
    pub fn status(&self, task: TaskKey) -> Result<TaskStatus> {
        status::read_one(self, task)
    }

    /// Returns the status of each of `tasks`, all read at the same moment.
    pub fn statuses(&self, tasks: &[TaskKey]) -> Result<Vec<TaskStatus>> {
        status::read_many(self, || tasks.iter().map(|key| self.store.task(*key)).collect())
    }

    /// Returns the status of every task, or of every task of one project. The oldest comes first.
    pub fn all_statuses(&self, project: Option<&Path>) -> Result<Vec<TaskStatus>> {
        status::read_many(self, || match project {
            Some(project) => self.store.tasks_in(project),
            None => self.store.tasks(),
        })
    }

    /// Returns the status of each task of `project` that is in review, oldest first.
    pub fn statuses_in_review(&self, project: &Path) -> Result<Vec<TaskStatus>> {
        let entries = self.store.queue_entries(TaskState::Review)?;
        let mut keys: Vec<_> = entries.iter().filter(|it| it.scheduling.project == project).map(|it| it.key).collect();
        keys.sort();
        self.statuses(&keys)
    }

    /// Returns the status of every task that is active or needs the user, of the newest `settled_count` others, and of
    /// `also` however old it is.
    pub fn recent_statuses(&self, settled_count: u32, also: Option<TaskKey>) -> Result<Vec<TaskStatus>> {
        status::read_many(self, || {
            let mut tasks = self.store.recent_tasks(settled_count)?;
            if let Some(key) = also.filter(|key| tasks.iter().all(|task| task.key != *key)) {
                tasks.push(self.store.task(key)?);
            }
            Ok(tasks)
        })
    }

    /// Returns the tasks that are running or queued, and those with an operation in progress.
    pub fn busy_tasks(&self) -> Result<Vec<TaskKey>> {
        let store = &self.store;
        store.read_transaction(|| {
            let mut keys = [store.task_keys(TaskState::Running)?, store.task_keys(TaskState::Queued)?].concat();
            keys.extend(store.unfinished_runs()?.iter().filter(|run| !run.is_live()).map(|run| run.task));
            Ok(keys)
        })
    }

    /// Returns the gates that wait for an answer, oldest first.
    pub fn open_gates(&self) -> Result<Vec<OpenGate>> {
        let mut open = Vec::new();
        for gate in self.store.open_gates()? {
            let run = self.store.run(gate.run)?;
            open.push(OpenGate { task: self.store.task(run.task)?, run, gate });
        }
        Ok(open)
    }

    /// Returns every gate of a run, open or answered, oldest first.
    pub fn gates_of(&self, run: RunKey) -> Result<Vec<Gate>> {
        self.store.gates_of(run)
    }

    /// Returns the features of a long task as they stand after `run`.
    pub fn features(&self, task: &Task, run: &Run) -> Result<Vec<FeatureStatus>> {
        features::statuses(&self.store, &self.blobs(), task, run)
    }

    /// Returns the claims that unfinished runs hold, each with the tasks that wait for it.
    pub fn claims(&self) -> Result<Vec<HeldClaim>> {
        claims::held(self)
    }

    /// Returns the queue as the scheduler sees it, except that it does not say which tasks lack their API keys.
    pub fn queue_snapshot(&self) -> Result<QueueSnapshot> {
        snapshot::read(self, &Settings::load_or_stop_admission(&self.paths), Vec::new())
    }

    /// Returns the alarms that are raised, and the time at which the next one will be if nothing changes.
    pub fn alarms(&self) -> Result<(Vec<Alarm>, Option<Timestamp>)> {
        alarms::revive_and_read(self)
    }

    /// Returns what model calls have cost in the last 24 hours, in dollars.
    pub fn daily_cost(&self) -> Result<f64> {
        self.store.spent_in_a_day(Timestamp::now())
    }
}

// Commands.
impl Engine {
    /// Restarts a scheduler that has died with work left, and gives it any keys that it lacks and this process has.
    pub fn revive_scheduler(&self) {
        // Queries must go on working when no process can be started. `alarms` reports the failure.
        let _ = scheduler::revive(self);
        keys::offer_missing(self);
    }

    /// Moves the recent tasks of the directory that is now at `project` to that path, if it has been renamed.
    pub fn follow_rename(&self, project: &Path) -> Result<()> {
        relocate::follow_rename(self, project)
    }

    /// Loads the roles, agents and defaults that a new task in `project` can use.
    pub fn library(&self, project: &Path) -> Result<DefinitionLibrary> {
        relocate::library(self, project)
    }

    /// Queues all of `drafts`, or none of them.
    pub fn add(
        &self,
        library: &DefinitionLibrary,
        drafts: &[TaskDraft],
        consent: Consent<'_>,
    ) -> Result<Vec<AddedTask>> {
        add::add(self, library, drafts, consent)
    }

    /// For `checkrein trial`, queues `repeat` copies of each task file in `directory`. Returns each file's name with
    /// its copies.
    pub fn add_trial(
        &self,
        project: &Path,
        directory: &Path,
        flags: &TaskFlags,
        repeat: usize,
        consent: Consent<'_>,
    ) -> Result<Vec<(String, Vec<TaskKey>)>> {
        trial::queue(self, project, directory, flags, repeat, consent)
    }

    /// Queues task files as they appear in `directory`, until that is removed. `report` is called for each file.
    pub fn watch_directory(
        &self,
        project: &Path,
        directory: &Path,
        report: impl FnMut(&Path, Result<&AddedTask>) -> Result<()>,
    ) -> Result<()> {
        watch::watch(self, project, directory, report)
    }

    /// Queues another run of a task. Returns a message for the user if the task's role has changed or could not be
    /// reloaded.
    pub fn retry(&self, target: &Target, options: RetryOptions, consent: Consent<'_>) -> Result<Option<String>> {
        if target.run.as_ref().is_some_and(Run::is_cross_testing) {
            verify::request::stop_comparing(self, target)?;
        }
        retry::retry(self, target, options, consent)
    }

    /// Returns the notice about the provider's terms, if the gateway carries a subscription for `task` and the user has not
    /// had the notice yet.
    pub fn take_terms_notice(&self, task: &Task) -> Option<String> {
        let endpoint = task.resolved_agent.endpoint.as_ref().filter(|endpoint| endpoint.is_subscription)?;
        terms::take_notice(&self.paths, endpoint)
    }

    /// Ends a run, or cancels a queued task.
    pub fn kill(&self, target: &Target) -> Result<()> {
        kill::kill(self, target)
    }

    /// Pauses or resumes one run.
    pub fn set_paused(&self, target: &Target, is_paused: bool) -> Result<()> {
        pause::set_paused(&self.paths, target, is_paused)
    }

    /// Answers an open gate, and returns that gate.
    pub fn answer_gate(&self, id: GateId, answer: GateAnswer) -> Result<Gate> {
        answer::answer(self, id, answer)
    }

    /// Records whether an action with an unknown result happened. `name` is its number or request id, or its task or
    /// run.
    pub fn resolve_action(&self, name: &str, has_happened: bool) -> Result<ActionRequest> {
        resolve::resolve(self, name, has_happened)
    }

    /// Opens a shell beside a live agent, or in a throwaway sandbox on the files of a finished run.
    pub fn open_shell(&self, task: &Task, run: &Run) -> Result<Shell> {
        Shell::open(self, task, run)
    }
}
