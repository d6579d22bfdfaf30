//! Records the user's decision on whether an action happened, when checkrein cannot find that out itself.

use crate::domain::action::ActionRequest;
use crate::domain::event::Event;
use crate::domain::run::{Run, RunKey, Stage, Verdict, verdict};
use crate::domain::task::{Task, TaskState};
use crate::engine::ipc::spawn;
use crate::engine::store::Store;
use crate::engine::{Engine, evidence, runs};
use crate::error::{Error, Result};

/// Records whether an action happened, and judges its tasks again. `name` is the action's number or request id, or the
/// name of its task or run.
pub fn resolve(Engine { paths, store }: &Engine, name: &str, happened: bool) -> Result<ActionRequest> {
    let action = store.transaction(|| {
        let (tasks, run, mut action) = find(store, name)?;
        let (stage, outcome) =
            if happened { (Stage::Confirmed, "happened") } else { (Stage::Failed, "did not happen") };
        action.stage = stage;
        action.reason = Some(format!("the developer says that it {outcome}"));
        for task in &tasks {
            judge_again(store, task, &action)?;
        }
        if let Some(task) = tasks.first() {
            super::save(store, run, &task.project, &mut action, false)?;
        }
        Ok(action)
    })?;
    spawn::ensure_scheduler(paths)?;
    Ok(action)
}

/// Returns the first of the task's actions that the user must resolve.
pub fn unresolved_action<'a>(task: &Task, runs: &'a [Run]) -> Option<&'a ActionRequest> {
    if !matches!(task.state, TaskState::Unknown | TaskState::Failed) {
        return None;
    }
    runs.iter().flat_map(|run| &run.actions).find(|action| is_unresolved(task, action))
}

/// Returns whether the user must resolve the action. An action that exits 0 and has no `confirm` command stays
/// `Applied`. If the task requires it, it counts as delivered only once the user says that it happened.
fn is_unresolved(task: &Task, action: &ActionRequest) -> bool {
    action.stage == Stage::Unknown || (action.stage == Stage::Applied && task.spec.actions.contains(&action.name))
}

/// An unresolved action, with a task and a run that requested it.
struct UnresolvedAction {
    task: Task,
    run: RunKey,
    run_number: u32,
    action: ActionRequest,
}

fn all_unresolved(store: &Store) -> Result<Vec<UnresolvedAction>> {
    let mut unresolved = Vec::new();
    for key in [store.task_keys(TaskState::Unknown)?, store.task_keys(TaskState::Failed)?].concat() {
        let task = store.task(key)?;
        for run in store.runs(key)? {
            for action in run.actions.iter().filter(|action| is_unresolved(&task, action)) {
                unresolved.push(UnresolvedAction {
                    task: task.clone(),
                    run: run.key,
                    run_number: run.number,
                    action: action.clone(),
                });
            }
        }
    }
    Ok(unresolved)
}

/// Finds the action that `name` means. Returns the tasks that wait for it, the first run that requested it, and the
/// action.
fn find(store: &Store, name: &str) -> Result<(Vec<Task>, RunKey, ActionRequest)> {
    let unresolved = all_unresolved(store)?;
    let mut matching: Vec<_> = unresolved.iter().filter(|entry| entry.action.id.to_string() == name).collect();
    if matching.is_empty() {
        let has_name = |entry: &&UnresolvedAction| {
            entry.action.request_id == name || entry.task.id == name || entry.task.run_id(entry.run_number) == name
        };
        matching = unresolved.iter().filter(has_name).collect();
    }
    let list_choices = |error: Error| {
        unresolved
            .iter()
            .fold(error, |error, entry| error.hint(format!("{}: {}", entry.task.id, entry.action.describe())))
    };
    let Some(id) = matching.first().map(|entry| entry.action.id) else {
        return Err(list_choices(Error::refused(format!("\"{name}\" names no action that needs to be resolved"))));
    };
    if matching.iter().any(|entry| entry.action.id != id) {
        return Err(list_choices(Error::usage(format!(
            "\"{name}\" has several unresolved actions: give the number of one"
        ))));
    }
    let entries: Vec<_> = unresolved.into_iter().filter(|entry| entry.action.id == id).collect();
    let tasks = entries.iter().map(|entry| entry.task.clone()).collect();
    let first = entries.into_iter().next().ok_or_else(|| Error::host("the action is gone"))?;
    Ok((tasks, first.run, first.action))
}

/// Judges the task's latest run again, because it may have been rejected only for lack of this action.
fn judge_again(store: &Store, task: &Task, action: &ActionRequest) -> Result<()> {
    let mut runs = store.runs(task.key)?;
    for stored in runs.iter_mut().flat_map(|run| &mut run.actions) {
        if stored.id == action.id {
            *stored = action.clone();
        }
    }
    let Some(run) = runs.last() else { return Ok(()) };
    if run.verdict() != Some(Verdict::Rejected) || task.spec.actions.is_empty() {
        return Ok(());
    }
    let mut inspection = run.inspection().clone();
    verdict::check_required_actions(&task.spec.actions, &runs, &mut inspection.findings);
    let judgement = verdict::judge(&task.spec, &inspection, &run.observed.denials, &store.change(run.key)?);
    evidence::record(store, run.key, Event::verdict(&judgement))?;
    runs::update(store, run.key, |run| run.record_verdict(judgement, inspection))?;
    runs::refresh_task_state(store, task.key)
}
