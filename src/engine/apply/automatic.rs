//! Applies a change automatically, if its task asks for that and nothing stands in the way.

use super::request;
use crate::config::paths::Paths;
use crate::domain::event::Event;
use crate::domain::operation::OperationRequest;
use crate::domain::run::{AutoApplyHold, Judgement, Run, Stage, Verdict};
use crate::domain::task::{ApplyMode, Task, TaskState, attempts};
use crate::domain::text;
use crate::engine::ipc::wake;
use crate::engine::store::Store;
use crate::engine::{Engine, candidates, evidence, runs};
use crate::error::Result;
use crate::workspace::git::GitOperation;

/// How many changes in a row the user must have accepted before `apply = "earned"` applies one automatically.
const REQUIRED_ACCEPTED_STREAK: u32 = 5;

/// Starts the automatic applies that have become possible. Call this in the transaction in which a run or an operation
/// of `task` finishes. That may unblock the task's own change, a change that it reviewed, or the change of a task that
/// comes after it.
pub fn start_due_applies(paths: &Paths, store: &Store, task: &Task) -> Result<()> {
    let mut affected = vec![task.key];
    if let Some(reviewed_run) = task.scheduling.reviews {
        affected.push(store.run(reviewed_run)?.task);
    }
    let is_done = store.id_and_state(task.key)?.is_some_and(|(_, state)| state == TaskState::Done);
    if is_done {
        let successors =
            store.queue_entries(TaskState::Review)?.into_iter().filter(|entry| !entry.scheduling.after.is_empty());
        affected.extend(successors.map(|entry| entry.key));
    }
    for key in affected {
        let task = store.task(key)?;
        if task.spec.group.is_none() {
            apply_or_hold(store, &task)?;
            continue;
        }
        candidates::advance(paths, store, &task)?;
        for key in &task.scheduling.candidates {
            apply_or_hold(store, &store.task(*key)?)?;
        }
    }
    Ok(())
}

/// Starts an automatic apply of the task's latest change, or records on the run why it is held back.
fn apply_or_hold(store: &Store, task: &Task) -> Result<()> {
    if task.state != TaskState::Review {
        return Ok(());
    }
    let mut runs = store.runs(task.key)?;
    let request = match runs.iter().rev().find_map(|run| run.retry.as_ref()).and_then(|retry| retry.landing) {
        Some(options) => OperationRequest::Land { commit: options.commit, is_automatic: true },
        None if matches!(task.spec.apply, ApplyMode::Auto | ApplyMode::Earned) => OperationRequest::AutomaticApply,
        None => return Ok(()),
    };
    let Some(run) = runs.pop() else { return Ok(()) };
    if !run.is_settled() || !run.has_undecided_change() || run.apply_refusal().is_some() {
        return Ok(());
    }
    let objection = reason_not_to_apply(store, task, &run, &request)?;
    let git_operation = if objection.is_none() { unfinished_git_operation(store, task, &run)? } else { None };
    let hold = match (objection, git_operation) {
        (Some(why), _) => Some(AutoApplyHold { reason: format!("not applied automatically: {why}"), git_marker: None }),
        (None, Some(operation)) => Some(AutoApplyHold {
            reason: format!("not applied yet: {operation}, and the apply waits until that is over"),
            git_marker: Some(operation.marker),
        }),
        (None, None) => None,
    };
    let run = runs::update(store, run.key, |run| run.set_auto_apply_hold(hold))?;
    if let Some(reason) = run.auto_apply_hold_reason() {
        tracing::info!(run = task.run_id(run.number), "{reason}");
        return Ok(());
    }
    evidence::record(store, run.key, Event::AutoApplyRequested)?;
    request::begin_operation(store, &run, request, None)?;
    Ok(())
}

/// Returns the rebase, merge or similar git operation that is in progress in the project. Aborting such an operation
/// would wipe out a change that was written in the middle of it.
pub fn unfinished_git_operation(store: &Store, task: &Task, run: &Run) -> Result<Option<GitOperation>> {
    Ok(GitOperation::in_progress(&task.project, &task.submitter, &store.change(run.key)?))
}

/// Resumes the automatic applies whose git operation is over. Returns whether any run was waiting. In that case the
/// caller must call again later, because git does not announce when it is done.
pub fn resume_after_git(engine: &Engine) -> Result<bool> {
    let Engine { paths, store } = engine;
    let waiting = store.runs_waiting_for_git()?;
    for run in waiting.iter().filter(|run| run.git_marker().is_some_and(|marker| !marker.exists())) {
        store.transaction(|| {
            runs::update(store, run.key, Run::stop_waiting_for_git)?;
            apply_or_hold(store, &store.task(run.task)?)
        })?;
        wake::announce_change(paths);
    }
    Ok(!waiting.is_empty())
}

/// Returns the first reason why the run's change must not be applied automatically.
fn reason_not_to_apply(store: &Store, task: &Task, run: &Run, request: &OperationRequest) -> Result<Option<String>> {
    let unverified = (run.verdict() != Some(Verdict::Verified)).then(|| match run.judgement() {
        Some(Judgement::Unchecked { why: Some(why) }) => format!("nothing has verified it, since {why}"),
        _ => "nothing has verified it".into(),
    });
    let flag = run.first_hold().map(|hold| hold.to_string());
    let review = run.reviews().iter().find(|review| review.approves != Some(true)).map(ToString::to_string);
    let predecessors: Vec<_> = request::unsettled_predecessors(store, task)?.into_iter().map(|task| task.id).collect();
    let predecessor = (!predecessors.is_empty()).then(|| format!("it comes after {}", text::short_list(&predecessors)));
    let is_accepted = |run: &&Run| {
        run.stage() == Some(Stage::Confirmed)
            && run.verdict() == Some(Verdict::Verified)
            && !run.is_forced()
            && !run.has_forced_step()
            && !run.is_partial()
            && run.edited().is_empty()
    };
    let streak = match task.spec.apply {
        ApplyMode::Earned if *request == OperationRequest::AutomaticApply => {
            store.last_decided(&task.scheduling, REQUIRED_ACCEPTED_STREAK)?.iter().take_while(is_accepted).count()
                as u32
        }
        _ => REQUIRED_ACCEPTED_STREAK,
    };
    let short_streak = (streak < REQUIRED_ACCEPTED_STREAK).then(|| {
        format!("you have accepted {streak} of {REQUIRED_ACCEPTED_STREAK} changes in a row from this role and agent")
    });
    let outranked = candidates::reason_not_to_choose(store, task, run)?;
    let outside_text = attempts::outside_text(&task.spec, &store.runs(task.key)?).map(String::from);
    Ok(unverified.or(outside_text).or(flag).or(review).or(outranked).or(predecessor).or(short_streak))
}
