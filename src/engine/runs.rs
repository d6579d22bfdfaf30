//! Changing runs. A task's state follows from its runs, so every change to a run goes through this module.

use jiff::Timestamp;

use super::rounds;
use super::store::Store;
use super::verify::review;
use crate::domain::run::{Run, RunKey, Stage, Verdict};
use crate::domain::task::{TaskKey, TaskState, attempts};
use crate::error::Result;

/// Creates the next run of a queued task.
pub fn admit(store: &Store, task: TaskKey) -> Result<RunKey> {
    store.transaction(|| {
        let task = store.task(task)?;
        let number = store.runs(task.key)?.last().map_or(1, |latest| latest.number + 1);
        let name = task.run_id(number);
        let mut run = Run::admit(task.key, number, task.retry, Timestamp::now());
        run.worker = task.spec.on;
        let key = store.insert_run(&run, &name)?;
        store.clear_retry(task.key)?;
        set_task_state(store, task.key, TaskState::Running)?;
        tracing::info!(run = name, "admitted");
        Ok(key)
    })
}

/// Applies `transition` to a run, and updates its task's state in the same transaction. Returns the changed run.
pub fn update(store: &Store, key: RunKey, transition: impl FnOnce(&mut Run)) -> Result<Run> {
    update_boxed(store, key, Box::new(transition))
}

/// Does the work of [`update`]. This is not generic, so it is compiled once and not for each of a hundred callers.
fn update_boxed(store: &Store, key: RunKey, transition: Box<dyn FnOnce(&mut Run) + '_>) -> Result<Run> {
    store.transaction(|| {
        let mut before = None;
        let run = store.modify_run(key, |run| {
            before = Some(RunState::of(run));
            transition(run);
        })?;
        let after = RunState::of(&run);
        if before != Some(after) {
            tracing::debug!(?before, ?after, "the run's state changed");
            refresh_task_state(store, run.task)?;
        }
        if before.is_some_and(|before| before.is_live) && !after.is_live {
            store.forget_written_paths(key)?;
        }
        Ok(run)
    })
}

/// The parts of a run that its task's state depends on.
#[derive(Debug, Clone, Copy, PartialEq)]
struct RunState {
    is_live: bool,
    stage: Option<Stage>,
    verdict: Option<Verdict>,
}

impl RunState {
    fn of(run: &Run) -> Self {
        Self { is_live: run.is_live(), stage: run.stage(), verdict: run.verdict() }
    }
}

/// Gives a task the state that follows from its runs.
pub fn refresh_task_state(store: &Store, key: TaskKey) -> Result<()> {
    let task = store.task(key)?;
    let runs = store.runs(key)?;
    rounds::record_stop_reason(store, &task, &runs)?;
    let state = attempts::task_state(&task.spec, &runs);
    if state == TaskState::Queued {
        // A task that was cancelled between two attempts stays cancelled.
        if task.state == TaskState::Cancelled {
            return Ok(());
        }
        store.set_failed_attempts(key, attempts::failures_in_a_row(&runs))?;
    }
    set_task_state(store, key, state)
}

/// Sets a task's state. When a reviewer task ends, its result is passed on to the run that it reviewed.
pub fn set_task_state(store: &Store, key: TaskKey, state: TaskState) -> Result<()> {
    if !store.save_task_state(key, state)? {
        return Ok(());
    }
    tracing::debug!(task = %key, %state, "the task's state changed");
    if !state.is_active() {
        review::pass_on_result(store, key, state)?;
    }
    Ok(())
}
