//! Puts changes in the merge queue, and hands those that it leaves back to their agents.

use std::path::Path;

use super::commits;
use super::stack::{DELIVERABLE_REFUSAL, PREDECESSOR_REFUSAL};
use crate::describe::summary;
use crate::domain::change::conflict::CONFLICT_REFUSAL;
use crate::domain::operation::OperationRequest;
use crate::domain::review::ChangeSelection;
use crate::domain::run::{LandOptions, Run, Verdict};
use crate::domain::task::{Task, TaskKey, TaskState, attempts};
use crate::engine::agents::Consent;
use crate::engine::apply::request::{self, OperationHandle};
use crate::engine::tasks::retry::{self, RetryOptions};
use crate::engine::tasks::submitter;
use crate::engine::tasks::target::Target;
use crate::engine::{Engine, candidates, verify};
use crate::error::{Error, ErrorKind, Result};

/// The changes in review, sorted by whether `land --all` takes them.
#[derive(Default)]
pub struct ReadyChanges {
    pub ready: Vec<Target>,
    /// The others, each with the reason.
    pub passed_over: Vec<(Target, String)>,
}

/// Returns the run if its change can join the merge queue, or else the reason why not.
pub fn require_landable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    let run = request::require_undecided_change(task, run)?;
    request::require_evidence(task, run)?;
    let name = task.run_id(run.number);
    match request::why_force_is_needed(task, run) {
        None if run.verdict() == Some(Verdict::Verified) => Ok(run),
        None => Err(Error::refused(format!("{name} is not verified"))
            .hint(format!("read it with `checkrein diff {name}`; `checkrein apply {name}` takes it anyway"))),
        Some(why) => Err(Error::refused(format!("{name} cannot land: {why}"))),
    }
}

/// Sorts the changes in review in `project`, oldest task first. A change is ready if it is verified, nothing holds it,
/// and the tasks that it comes after are ready too.
pub fn ready_changes(engine: &Engine, project: &Path) -> Result<ReadyChanges> {
    let store = &engine.store;
    let mut keys: Vec<_> = store.queue_entries(TaskState::Review)?;
    keys.retain(|entry| entry.scheduling.project == project);
    keys.sort_by_key(|entry| entry.key);
    let targets = keys.iter().map(|entry| Target::latest(engine, entry.key)?.at_checkpoint(engine));
    let mut changes = ReadyChanges::default();
    for target in predecessors_first(engine, targets.collect::<Result<_>>()?)? {
        if target.run.as_ref().is_some_and(Run::is_in_merge_queue) {
            changes.passed_over.push((target, "it is in the merge queue already".into()));
            continue;
        }
        let is_queued = |(other, _): &&(Target, String)| other.run.as_ref().is_some_and(Run::is_in_merge_queue);
        let queued = || changes.passed_over.iter().filter(is_queued).map(|(other, _)| other);
        let is_ready = |task: &Task| changes.ready.iter().chain(queued()).any(|ready| ready.task.key == task.key);
        let predecessor =
            request::unsettled_predecessors(store, &target.task)?.into_iter().find(|task| !is_ready(task));
        let reason = match require_landable(&target.task, target.run.as_ref()) {
            Err(error) => Some(error.message),
            Ok(run) if summary::is_held(run) => run.first_hold().map(|hold| format!("it is held: {hold}")),
            Ok(run) if let Some(branch) = attempts::feedback_branch(run, &store.runs(run.task)?) => {
                Some(format!("it belongs on the branch {branch}"))
            }
            Ok(run) => match run.reviews().iter().find(|review| review.approves != Some(true)) {
                Some(review) => Some(review.to_string()),
                None => candidates::reason_not_to_choose(store, &target.task, run)?,
            },
        };
        match reason.or(predecessor.map(|task| format!("it comes after {}", task.id))) {
            Some(reason) => changes.passed_over.push((target, reason)),
            None => changes.ready.push(target),
        }
    }
    Ok(changes)
}

/// Puts the changes in their projects' merge queues, all at once. Returns each target with its operation, or with the
/// reason why it has none.
pub fn land(
    engine: &Engine,
    targets: Vec<Target>,
    options: LandOptions,
) -> Result<Vec<(Target, Result<OperationHandle>)>> {
    let targets = predecessors_first(engine, targets)?;
    for target in &targets {
        if options.commit {
            commits::require_head(&target.task)?;
        }
        verify::request::stop_comparing(engine, target)?;
    }
    let request = |target: &Target| {
        require_landable(&target.task, target.run.as_ref())?;
        if options.commit {
            submitter::refresh_signing(&engine.store, target.task.key)?;
        }
        Ok(OperationRequest::Land { commit: options.commit, is_automatic: false })
    };
    let requested = engine.store.transaction(|| {
        let mut requested = Vec::new();
        for target in targets {
            match request::validate_and_store(engine, &target, &ChangeSelection::default(), request) {
                Err(error) if error.kind == ErrorKind::Host => return Err(error),
                handle => requested.push((target, handle)),
            }
        }
        Ok(requested)
    })?;
    if let Some(handle) = requested.iter().find_map(|(_, handle)| handle.as_ref().ok()) {
        handle.wake_runner(engine)?;
    }
    Ok(requested)
}

/// Returns whether the queue has left the change for a conflict or a failure, which its agent can do something about.
pub fn is_left_for_agent(run: &Run) -> bool {
    let is_about_change =
        |reason: &str| [CONFLICT_REFUSAL, DELIVERABLE_REFUSAL].iter().any(|it| reason.starts_with(it));
    run.apply_refusal().is_some_and(|reason| is_about_change(reason) || run.findings_before_write().is_some())
}

/// Returns whether the queue has left the change only because it comes after one that did not land.
pub fn is_left_for_predecessor(run: &Run) -> bool {
    run.apply_refusal().is_some_and(|reason| reason.starts_with(PREDECESSOR_REFUSAL))
}

/// Retries the tasks one after another. Each starts once those before it have ended, and its change lands if it is
/// verified and not held. Returns what each retry has to say.
pub fn retry_in_turn(
    engine: &Engine,
    targets: &[Target],
    options: LandOptions,
    consent: Consent<'_>,
) -> Vec<Result<Option<String>>> {
    let mut behind = Vec::<TaskKey>::new();
    let mut results = Vec::new();
    for target in targets {
        let retry_options = RetryOptions { landing: Some((options, behind.clone())), ..RetryOptions::default() };
        let result = target.reread(engine).and_then(|target| retry::retry(engine, &target, retry_options, consent));
        if result.is_ok() {
            behind.push(target.task.key);
        }
        results.push(result);
    }
    results
}

/// Keeps the order of `targets`, but moves a task in front of those that come after it, and drops any repeat.
fn predecessors_first(engine: &Engine, targets: Vec<Target>) -> Result<Vec<Target>> {
    let mut ordered = Vec::<Target>::new();
    for target in &targets {
        let ancestors = engine.store.ancestors(&target.task)?;
        let named = ancestors.iter().filter_map(|ancestor| targets.iter().find(|other| other.task.key == ancestor.key));
        for next in named.chain([target]) {
            if ordered.iter().all(|earlier| earlier.task.key != next.task.key) {
                ordered.push(next.clone());
            }
        }
    }
    Ok(ordered)
}
