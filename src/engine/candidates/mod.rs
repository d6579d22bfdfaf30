//! Best of N: queues a group of candidates, compares them once all have ended, and discards the rest when one is taken.

pub mod base;
pub mod cross_test;

use std::path::Path;

use jiff::Timestamp;

use super::apply::request;
use super::ipc::live::LiveDirectory;
use super::store::Store;
use super::{evidence, runs};
use crate::config::file::values::MAX_NAME_LEN;
use crate::config::paths::Paths;
use crate::config::task::{TaskDraft, TaskNaming};
use crate::domain::candidate::{Candidate, GroupMembership};
use crate::domain::event::Event;
use crate::domain::operation::OperationRequest;
use crate::domain::run::{Phase, Run, Stage};
use crate::domain::task::{Task, TaskSpec, TaskState};
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::policy::ranking;

/// Returns the drafts of a group's candidates, with the ids `NAME-1`, `NAME-2` and so on. Any other draft is returned as
/// it is. A name that the user did not choose gets a number if a task has one of those ids, or if it is in `taken`.
pub fn expand(store: &Store, project: &Path, draft: &TaskDraft, taken: &[TaskDraft]) -> Result<Vec<TaskDraft>> {
    if draft.candidates.is_empty() {
        return Ok(vec![draft.clone()]);
    }
    let (TaskNaming::Explicit(wanted) | TaskNaming::FromFileName(wanted) | TaskNaming::Generated(wanted)) =
        &draft.naming;
    let wanted = format!("{wanted:.room$}", room = MAX_NAME_LEN - 10);
    for try_number in 1.. {
        let name = if try_number == 1 { wanted.clone() } else { format!("{wanted}{try_number}") };
        let mut drafts = Vec::new();
        let mut is_free = taken.iter().all(|other| other.spec.group.as_ref().is_none_or(|group| group.name != name));
        for (agent, number) in draft.candidates.iter().zip(1..) {
            let id = format!("{name}-{number}");
            let mut candidate =
                TaskDraft { naming: TaskNaming::Explicit(id.clone()), candidates: Vec::new(), ..draft.clone() };
            candidate.spec.agent = agent.clone().or(candidate.spec.agent);
            candidate.spec.group = Some(GroupMembership { name: name.clone(), number });
            // As for any task, adding the same file again adds nothing.
            is_free &= store.task_in(project, &id)?.is_none_or(|existing| {
                let agent = candidate.spec.agent.clone().or(existing.spec.agent.clone());
                let is_same = existing.spec == TaskSpec { agent, ..candidate.spec.clone() };
                is_same && matches!(draft.naming, TaskNaming::FromFileName(_))
            });
            drafts.push(candidate);
        }
        if is_free || matches!(draft.naming, TaskNaming::Explicit(_)) {
            return Ok(drafts);
        }
    }
    Err(Error::usage(format!("no name is left for another group called {wanted}")))
}

/// Tells each of the tasks which others are in its group. Call this in the transaction that adds them.
pub fn link(store: &Store, tasks: &mut [&mut Task]) -> Result<()> {
    let group_of = |task: &Task| task.spec.group.as_ref().map(|group| group.name.clone());
    for group in tasks.chunk_by_mut(|a, b| group_of(a) == group_of(b)).filter(|group| group[0].spec.group.is_some()) {
        let keys: Vec<_> = group.iter().map(|task| task.key).collect();
        for task in group {
            if !task.scheduling.candidates.is_empty() && task.scheduling.candidates != keys {
                return Err(Error::refused(format!("{} is in a group of another size already", task.id))
                    .hint("give this group another id"));
            }
            task.scheduling.candidates = keys.clone();
            store.set_scheduling(task.key, &task.scheduling)?;
        }
    }
    Ok(())
}

/// Returns the candidates of the task's group, best first. For a task without a group there are none.
pub fn ranked(store: &Store, task: &Task) -> Result<Vec<Candidate>> {
    let read = |key: &_| Ok(Candidate { task: store.task(*key)?, run: store.runs(*key)?.pop() });
    let mut candidates = task.scheduling.candidates.iter().map(read).collect::<Result<Vec<_>>>()?;
    ranking::rank(&mut candidates);
    Ok(candidates)
}

/// Takes the group's next step, after one of its candidates has changed. Call this inside a transaction.
pub fn advance(paths: &Paths, store: &Store, task: &Task) -> Result<()> {
    let candidates = ranked(store, task)?;
    let is_taken = |run: &&Run| run.stage() == Some(Stage::Confirmed) && !run.is_partial();
    if let Some((winner, run)) = candidates.iter().find_map(|it| Some((&it.task, it.run.as_ref().filter(is_taken)?))) {
        let others = candidates.iter().filter(|other| other.task.key != winner.key);
        return others.into_iter().try_for_each(|other| retire(paths, store, other, winner, run.decided_at()));
    }
    if candidates.iter().any(Candidate::is_unfinished) {
        return Ok(());
    }
    for candidate in &candidates {
        if let Some(run) = candidate.judged_run()
            && run.phase() == Phase::Finished
            && run.has_undecided_change()
            && run.apply_refusal().is_none()
            && !cross_test::missing(candidate, &candidates).is_empty()
        {
            request::begin_operation(store, run, OperationRequest::CrossTest, None)?;
        }
    }
    Ok(())
}

/// Cancels, kills or discards a candidate that has lost. One that the user has retried since is left alone.
fn retire(paths: &Paths, store: &Store, loser: &Candidate, winner: &Task, won_at: Option<Timestamp>) -> Result<()> {
    let runs = store.runs(loser.task.key)?;
    if loser.task.retry.is_some() || runs.iter().any(|run| run.retry.is_some() && Some(run.started_at) > won_at) {
        return Ok(());
    }
    if loser.task.state == TaskState::Queued {
        return runs::set_task_state(store, loser.task.key, TaskState::Cancelled);
    }
    match &loser.run {
        // Its runner calls `advance` again when it has ended.
        Some(run) if run.is_live() || run.is_cross_testing() => {
            let live = LiveDirectory::of(paths, run.key);
            live.create().cannot("reach another candidate")?;
            live.kill_flag().set(true)?;
            live.wake();
        }
        Some(run) if run.phase() == Phase::Finished && run.has_undecided_change() => {
            evidence::record(store, run.key, Event::Stage { stage: Stage::Discarded })?;
            runs::update(store, run.key, |run| run.lose_to(winner.id.clone(), Timestamp::now()))?;
        }
        _ => {}
    }
    Ok(())
}

/// Returns another candidate whose change is being taken, or was taken while `run` existed.
fn other_taken<'a>(candidates: &'a [Candidate], task: &Task, run: &Run) -> Option<&'a Task> {
    let is_taken = |other: &Run| {
        other.pending_operation_request().is_some_and(OperationRequest::takes_change)
            || (other.stage() == Some(Stage::Confirmed)
                && !other.is_partial()
                && other.decided_at() > Some(run.started_at))
    };
    let found = candidates.iter().find(|other| other.task.key != task.key && other.run.as_ref().is_some_and(is_taken));
    found.map(|other| &other.task)
}

/// Refuses to take a second candidate of the same group.
pub fn require_no_other_taken(store: &Store, task: &Task, run: &Run) -> Result<()> {
    match other_taken(&ranked(store, task)?, task, run) {
        Some(other) => {
            Err(Error::refused(format!("{} is not applied: {} was chosen for the same goal", task.id, other.id)))
        }
        None => Ok(()),
    }
}

/// Returns why `run` is not the one to take from its group without asking the user. A task without a group has none.
pub fn reason_not_to_choose(store: &Store, task: &Task, run: &Run) -> Result<Option<String>> {
    let candidates = ranked(store, task)?;
    let others = || candidates.iter().filter(|other| other.task.key != task.key);
    if let Some(other) =
        others().find(|other| other.run.as_ref().is_some_and(|it| it.stage() == Some(Stage::Confirmed)))
    {
        return Ok(Some(format!("{} was chosen for the same goal", other.task.id)));
    }
    if let Some(other) = other_taken(&candidates, task, run) {
        return Ok(Some(format!("{} was chosen for the same goal", other.id)));
    }
    let unfinished: Vec<_> = others().filter(|other| other.is_unfinished()).map(|other| &other.task.id).collect();
    let runs = || candidates.iter().filter_map(|candidate| candidate.run.as_ref());
    Ok(if !unfinished.is_empty() {
        Some(format!("it waits for the other candidates, {}", text::short_list(&unfinished)))
    } else if runs().any(Run::is_cross_testing) {
        Some("the candidates' tests are still being tried on each other".into())
    } else if let Some(best) = candidates.first().filter(|best| best.task.key != task.key) {
        Some(format!("{} ranks first", best.task.id))
    } else if runs().flat_map(Run::cross_tests).any(|result| result.passed.is_none()) {
        Some("not all of the candidates' tests were tried on each other".into())
    } else if runs().any(|other| other.stage() == Some(Stage::Undone)) {
        Some("you have undone another candidate".into())
    } else {
        None
    })
}
