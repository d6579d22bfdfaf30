//! Taking the developer's word on an action that checkrein cannot tell about.

use crate::domain::action::ActionRequest;
use crate::domain::event::Event;
use crate::domain::run::{Run, RunKey, Stage, Verdict, verdict};
use crate::domain::task::{Task, TaskState};
use crate::engine::Engine;
use crate::engine::evidence;
use crate::engine::ipc::spawn;
use crate::engine::runs;
use crate::engine::store::Store;
use crate::error::{Error, Result};

/// `name` is the action's number or request id, or else its task or run.
pub fn resolve(Engine { paths, store }: &Engine, name: &str, happened: bool) -> Result<ActionRequest> {
    let act = store.transaction(|| {
        let (tasks, run, mut act) = find(store, name)?;
        let (stage, word) = if happened { (Stage::Confirmed, "happened") } else { (Stage::Failed, "did not happen") };
        (act.stage, act.reason) = (stage, Some(format!("the developer says that it {word}")));
        for task in &tasks {
            judge_again(store, task, &act)?;
        }
        tasks.first().map_or(Ok(()), |task| super::save(store, run, &task.project, &mut act, false)).map(|()| act)
    })?;
    spawn::ensure_scheduler(paths).map(|()| act)
}

/// The first of the task's actions that waits for the developer's word.
pub fn open_act<'a>(task: &Task, runs: &'a [Run]) -> Option<&'a ActionRequest> {
    runs.iter()
        .flat_map(|run| &run.actions)
        .find(|act| matches!(task.state, TaskState::Unknown | TaskState::Failed) && is_open(task, act))
}

/// One that has no `confirm` is delivered on that word alone.
fn is_open(task: &Task, act: &ActionRequest) -> bool {
    act.stage == Stage::Unknown || (act.stage == Stage::Applied && task.spec.actions.contains(&act.name))
}

/// The act, with the tasks that wait for it and the first run that asked for it.
fn find(store: &Store, name: &str) -> Result<(Vec<Task>, RunKey, ActionRequest)> {
    let mut open = Vec::new();
    for key in [store.task_keys(TaskState::Unknown)?, store.task_keys(TaskState::Failed)?].concat() {
        let task = store.task(key)?;
        for run in store.runs(key)? {
            open.extend(
                run.actions
                    .iter()
                    .filter(|act| is_open(&task, act))
                    .map(|act| (task.clone(), run.key, run.number, act.clone())),
            );
        }
    }
    let by = |is_named: &dyn Fn(&Task, u32, &ActionRequest) -> bool| {
        let mut ids: Vec<_> =
            open.iter().filter(|(task, _, number, act)| is_named(task, *number, act)).map(|(.., act)| act.id).collect();
        ids.sort_unstable();
        ids.dedup();
        Some(ids).filter(|ids| !ids.is_empty())
    };
    let named = by(&|_, _, act| act.id.to_string() == name)
        .or_else(|| by(&|task, number, act| act.request_id == name || task.id == name || task.run_id(number) == name));
    let listed = || {
        open.iter()
            .fold(Error::usage(""), |error, (task, .., act)| error.hint(format!("{}: {}", task.id, act.in_words())))
            .hints
    };
    let id = match named.as_deref() {
        Some([id]) => *id,
        Some(_) => {
            return Err(Error {
                hints: listed(),
                ..Error::usage(format!("\"{name}\" has several unknown actions: give one's number"))
            });
        }
        None => {
            return Err(Error {
                hints: listed(),
                ..Error::refused(format!("no action that \"{name}\" names waits for your word"))
            });
        }
    };
    open.retain(|(.., act)| act.id == id);
    let tasks = open.iter().map(|(task, ..)| task.clone()).collect();
    open.into_iter().next().map(|(_, run, _, act)| (tasks, run, act)).ok_or_else(|| Error::host("the action is gone"))
}

/// The task's latest run may have been rejected for want of this very action.
fn judge_again(store: &Store, task: &Task, act: &ActionRequest) -> Result<()> {
    let mut runs = store.runs(task.key)?;
    runs.iter_mut()
        .flat_map(|run| &mut run.actions)
        .filter(|known| known.id == act.id)
        .for_each(|known| *known = act.clone());
    let Some(run) = runs.last() else { return Ok(()) };
    if run.verdict() != Some(Verdict::Rejected) || task.spec.actions.is_empty() {
        return Ok(());
    }
    let mut inspection = run.inspection().clone();
    verdict::look_for_actions(&task.spec.actions, &runs, &mut inspection.findings);
    let judgement = verdict::judge(&task.spec, &inspection, &run.observed.denials, &store.change(run.key)?);
    evidence::record(store, run.key, Event::verdict(&judgement))?;
    runs::update(store, run.key, |run| run.record_verdict(judgement, inspection))?;
    runs::refresh_task_state(store, task.key)
}
