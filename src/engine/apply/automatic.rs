//! Applying a change unasked, where its task says so and nothing speaks against it.

use super::request;
use crate::domain::event::Event;
use crate::domain::operation::OperationRequest;
use crate::domain::run::{AutoApplyHold, Run, Stage, Verdict};
use crate::domain::task::{ApplyMode, Task, TaskState};
use crate::domain::text;
use crate::engine::Engine;
use crate::engine::evidence;
use crate::engine::ipc::wake;
use crate::engine::runs;
use crate::engine::store::Store;
use crate::error::Result;
use crate::workspace::git::GitOperation;

const IN_A_ROW: u32 = 5;

/// Call in the step that finishes a job of `task`. That may free its own change, one that it has reviewed, or a successor's.
pub fn apply_what_is_due(store: &Store, task: &Task) -> Result<()> {
    let reviewed = task.scheduling.reviews.map(|run| store.run(run)).transpose()?.map(|run| run.task);
    let has_landed = store.id_and_state(task.key)?.is_some_and(|(_, state)| state == TaskState::Done);
    let successors = if has_landed { store.entries(TaskState::Review)? } else { Vec::new() };
    let successors = successors.into_iter().filter(|entry| !entry.scheduling.after.is_empty()).map(|entry| entry.key);
    [task.key].into_iter().chain(reviewed).chain(successors).try_for_each(|key| consider(store, &store.task(key)?))
}

fn consider(store: &Store, task: &Task) -> Result<()> {
    let is_meant = task.state == TaskState::Review && matches!(task.spec.apply, ApplyMode::Auto | ApplyMode::Earned);
    let run = if is_meant { store.runs(task.key)?.pop() } else { None };
    let Some(run) = run.filter(|run| run.is_settled() && run.has_open_change() && run.apply_refusal().is_none()) else {
        return Ok(());
    };
    let objection = objection(store, task, &run)?;
    let git_operation = if objection.is_none() { unfinished_git_operation(store, task, &run)? } else { None };
    let hold = match (objection, git_operation) {
        (Some(why), _) => Some(AutoApplyHold { reason: format!("not applied unasked: {why}"), git_marker: None }),
        (None, Some(operation)) => Some(AutoApplyHold {
            reason: format!("not applied yet: {operation}, and the apply waits until that is over"),
            git_marker: Some(operation.marker),
        }),
        (None, None) => None,
    };
    let run = runs::update(store, run.key, |run| run.set_hold(hold))?;
    if let Some(reason) = run.held_back() {
        tracing::info!(run = task.run_id(run.number), "{reason}");
        return Ok(());
    }
    evidence::record(store, run.key, Event::AppliedUnasked)?;
    request::begin_operation(store, &run, OperationRequest::AutomaticApply, None)?;
    Ok(())
}

/// Aborting such an operation would wipe out a change that was written in the middle of it.
pub fn unfinished_git_operation(store: &Store, task: &Task, run: &Run) -> Result<Option<GitOperation>> {
    Ok(GitOperation::in_progress(&task.project, &task.submitter, &store.change(run.key)?))
}

/// Goes on with the automatic applies whose git operation is over. Returns whether any had been waiting, since git tells
/// nobody when it is done and the caller has to look again.
pub fn resume_after_git(engine: &Engine) -> Result<bool> {
    let Engine { paths, store } = engine;
    let waiting = store.runs_waiting_for_git()?;
    for run in waiting.iter().filter(|run| run.git_marker().is_some_and(|marker| !marker.exists())) {
        store.transaction(|| {
            runs::update(store, run.key, Run::stop_waiting_for_git)?;
            consider(store, &store.task(run.task)?)
        })?;
        wake::announce(paths);
    }
    Ok(!waiting.is_empty())
}

fn objection(store: &Store, task: &Task, run: &Run) -> Result<Option<String>> {
    let unverified = (run.verdict() != Some(Verdict::Verified)).then(|| "nothing has verified it".into());
    let flag = run.flags().iter().find(|flag| flag.holds).map(ToString::to_string);
    let review = run.reviews().iter().find(|review| review.approves != Some(true)).map(ToString::to_string);
    let before = request::unsettled_before(store, task)?;
    let before = (!before.is_empty()).then(|| format!("it comes after {}", text::some_of(&before)));
    let is_accepted = |run: &&Run| {
        run.stage() == Some(Stage::Confirmed)
            && run.verdict() == Some(Verdict::Verified)
            && !run.is_forced()
            && !run.has_forced_step()
            && !run.is_partial()
            && run.edited().is_empty()
    };
    let earned = match task.spec.apply {
        ApplyMode::Earned => {
            store.last_decided(&task.scheduling, IN_A_ROW)?.iter().take_while(is_accepted).count() as u32
        }
        _ => IN_A_ROW,
    };
    let unearned = (earned < IN_A_ROW)
        .then(|| format!("this role and agent have {earned} of {IN_A_ROW} changes in a row accepted here"));
    Ok(unverified.or(flag).or(review).or(before).or(unearned))
}
