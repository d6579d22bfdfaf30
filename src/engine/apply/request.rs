//! Requests an apply or an undo, and holds the rules for when a change can be applied. A runner carries out the
//! request.

use std::path::Path;

use jiff::Timestamp;

use super::diff::ChangeWithContents;
use crate::config::paths::Paths;
use crate::domain::event::Event;
use crate::domain::operation::{Operation, OperationId, OperationRequest, OperationStatus};
use crate::domain::review::{ChangeSelection, DraftReview};
use crate::domain::run::{Phase, Run, RunKey, Stage, Verdict};
use crate::domain::task::{ApplyMode, Task, TaskState, attempts};
use crate::engine::agents::keys;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::spawn;
use crate::engine::store::Store;
use crate::engine::tasks::retry;
use crate::engine::tasks::submitter;
use crate::engine::tasks::target::Target;
use crate::engine::{Engine, candidates, evidence, landing, rounds, runs};
use crate::error::{Error, Result};
use crate::logging;
use crate::os::cancel::CancelToken;
use crate::sandbox::file_lease;
use crate::workspace::apply::Applier;
use crate::workspace::blobs::BlobStore;
use crate::workspace::selection;

/// An operation that has been stored, and that a runner will carry out.
#[derive(Clone, Copy)]
pub struct OperationHandle {
    run: RunKey,
    id: OperationId,
}

/// An operation that is over, with its run as it was then.
pub struct FinishedOperation {
    pub run: Run,
    pub operation: Operation,
}

/// Requests an apply to the working tree. A change that was applied before and has vanished is written again.
pub fn request_apply(
    engine: &Engine,
    target: &Target,
    force: bool,
    selection: ChangeSelection,
) -> Result<OperationHandle> {
    let vanished = if selection.is_whole() { super::reapply::run_with_vanished_change(engine, target)? } else { None };
    validate_and_submit(engine, target, &selection.clone(), |target| {
        // The run must not have changed since the project was compared with it.
        let is_reapply = match (&vanished, &target.run) {
            (Some(seen), Some(run)) => {
                seen.key == run.key
                    && seen.completed_operations() == run.completed_operations()
                    && seen.phase() == run.phase()
                    && run.pending_operation().is_none()
            }
            _ => false,
        };
        if is_reapply {
            return Ok(OperationRequest::Reapply { force });
        }
        require_appliable(&target.task, target.run.as_ref())?;
        Ok(OperationRequest::Apply { selection, force })
    })
}

/// Validates and stores a request for an apply or for a commit to a branch. `build_request` is given the target as the
/// store has it now, and returns the request or the reason why it cannot be made.
pub fn validate_and_submit(
    engine: &Engine,
    target: &Target,
    selection: &ChangeSelection,
    build_request: impl FnOnce(&Target) -> Result<OperationRequest>,
) -> Result<OperationHandle> {
    validate_and_store(engine, target, selection, build_request)?.wake_runner(engine)
}

/// Does the same as [`validate_and_submit`], but leaves it to the caller to wake a runner.
pub fn validate_and_store(
    engine: &Engine,
    target: &Target,
    selection: &ChangeSelection,
    build_request: impl FnOnce(&Target) -> Result<OperationRequest>,
) -> Result<OperationHandle> {
    let store = &engine.store;
    // Reading a live change takes too long to hold the store's lock meanwhile.
    let live_diff = match target.reread(engine)?.run {
        Some(run) if can_apply_while_live(&target.task, &run) => Some(super::diff::diff(engine, &target.task, &run)?),
        _ => None,
    };
    store.transaction(|| {
        let target = target.reread(engine)?;
        let request = build_request(&target)?;
        let name = target.name();
        let run = target.run.clone().unwrap_or_default();
        check_selection(engine, &name, &run, &request, selection, live_diff.as_ref())?;
        candidates::require_no_other_taken(store, &target.task, &run)?;
        let force = request.is_forced();
        if !force {
            check_needs_no_force(store, &target.task, &run, request.is_for_merge_queue())?;
        }
        let unverified = if run.is_live() {
            force || !target.task.spec.is_checked()
        } else {
            run.verdict() != Some(Verdict::Verified)
        };
        evidence::record(store, run.key, Event::ApplyRequested { forced: force, unverified, part: selection.clone() })?;
        let draft = DraftReview { is_marked: false, marked_hunks: Default::default(), ..run.draft_review().clone() };
        runs::update(store, run.key, |run| run.set_draft_review(draft))?;
        store_user_operation(engine, &run, request)
    })
}

/// Refuses a selection that names something that is not in the change, and a live run that has nothing to apply or
/// commit.
fn check_selection(
    engine: &Engine,
    name: &str,
    run: &Run,
    request: &OperationRequest,
    selection: &ChangeSelection,
    live_diff: Option<&ChangeWithContents>,
) -> Result<()> {
    if matches!(request, OperationRequest::Reapply { .. }) {
        return Ok(());
    }
    let Some(diff) = live_diff else {
        selection::select(&engine.store.change(run.key)?, selection, &engine.blobs())?;
        return Ok(());
    };
    // Steps that have been applied can still go on a branch.
    if diff.change.files.is_empty() && (run.steps().is_empty() || matches!(request, OperationRequest::Apply { .. })) {
        let since = if run.steps().is_empty() { "so far" } else { "since it was last applied" };
        return Err(Error::refused(format!("{name} has changed nothing {since}")));
    }
    selection::select(&diff.change, selection, &diff.blobs)?;
    Ok(())
}

fn check_needs_no_force(store: &Store, task: &Task, run: &Run, joins_merge_queue: bool) -> Result<()> {
    let name = task.run_id(run.number);
    if let Some(why) = why_force_is_needed(task, run) {
        let hint = format!("read it with `checkrein diff {name}`; `checkrein apply {name} --force` takes it anyway");
        return Err(Error::refused(format!("{name} is not applied: {why}")).hint(hint));
    }
    let mut predecessors = Vec::new();
    for predecessor in unsettled_predecessors(store, task)? {
        if !(joins_merge_queue && store.runs(predecessor.key)?.iter().any(Run::is_in_merge_queue)) {
            predecessors.push(predecessor.id);
        }
    }
    if !predecessors.is_empty() {
        return Err(Error::refused(format!("{name} is not applied: it comes after {}", predecessors.join(", ")))
            .hint("apply those first, in that order, or discard them"));
    }
    Ok(())
}

/// Requests that the last apply of a run be undone. If the target names only a task, this means its last applied run.
pub fn request_undo(engine: &Engine, target: &Target) -> Result<OperationHandle> {
    let store = &engine.store;
    let name = target.name();
    let handle = store.transaction(|| {
        let task = store.task(target.task.key)?;
        let mut runs = store.runs(target.task.key)?;
        match runs.last().filter(|run| can_apply_while_live(&task, run)) {
            Some(live) => runs = vec![require_appliable(&task, Some(live))?.clone()],
            None if rounds::allows_undo_while_active(&task, &runs) => {}
            None => {
                if let Some(error) = retry::retry_refusal(&task, &runs) {
                    return Err(error);
                }
            }
        }
        runs.retain(|run| !target.is_exact || target.run.as_ref().is_some_and(|named| named.key == run.key));
        let Some(run) =
            runs.iter().filter(|run| run.is_in_working_tree()).max_by_key(|run| run.decided_at().or(run.ended_at()))
        else {
            let mut error = Error::refused(format!("{name} is not applied, so there is nothing to undo"));
            if let Some(branch) = runs.iter().rev().find_map(|run| run.branch()) {
                error = error.hint(format!("it is on the branch {}, which you can delete with git", branch.name));
            }
            return Err(error);
        };
        require_evidence(&task, run)?;
        evidence::record(store, run.key, Event::UndoRequested)?;
        store_user_operation(engine, run, OperationRequest::Undo)
    })?;
    handle.wake_runner(engine)
}

impl OperationHandle {
    /// Wakes the scheduler and the run's runner, so that one of them picks up the operation.
    pub(in crate::engine) fn wake_runner(self, engine: &Engine) -> Result<Self> {
        spawn::ensure_scheduler(&engine.paths)?;
        LiveDirectory::of(&engine.paths, self.run).wake();
        keys::offer_missing(engine);
        Ok(self)
    }

    /// Waits until the operation is over. `on_progress` is called with the run after each change to the store.
    pub(in crate::engine) fn wait(
        self,
        engine: &Engine,
        mut on_progress: impl FnMut(&Run),
    ) -> Result<FinishedOperation> {
        let store = &engine.store;
        engine.wait_until(|_| {
            let (run, operation) = store.read_transaction(|| Ok((store.run(self.run)?, store.operation(self.id)?)))?;
            on_progress(&run);
            // The runner still has to clear up and finish its job after it has closed the operation.
            let is_runner_busy =
                run.phase() == Phase::Operating && run.last_operation().is_some_and(|last| last.id == self.id);
            let is_over = !operation.is_pending() && !is_runner_busy;
            Ok(is_over.then_some(FinishedOperation { run, operation }))
        })
    }
}

/// Takes the project's apply lock, then deals with any apply that a crashed runner left unfinished. Its files stay if
/// the store records the operation as done, and are rolled back otherwise.
pub fn lock_project<'a>(
    paths: &Paths,
    store: &Store,
    blobs: &'a BlobStore,
    project: &Path,
    cancel: &CancelToken,
) -> Result<Applier<'a>> {
    let applier = Applier::lock(paths, project, blobs, cancel, file_lease::keep_writers_out)?;
    match applier.unfinished()? {
        Some((run, number)) if store.run(run)?.completed_operations() >= number => {
            landing::commits::finish(store, &applier)?;
            applier.close_journal()?
        }
        Some((run, _)) => {
            let rollback = applier.roll_back()?;
            tracing::info!(%run, "rolled back an apply that a crashed runner left: {}", rollback.describe());
            if !rollback.is_complete() {
                evidence::record(
                    store,
                    run,
                    Event::Note { text: format!("an apply was interrupted, and {}", rollback.describe()) },
                )?;
            }
            runs::update(store, run, Run::roll_back_write)?;
        }
        None => {}
    }
    Ok(applier)
}

/// Stores an operation that the user requested. A live run must not be paused.
pub fn store_user_operation(
    Engine { paths, store }: &Engine,
    run: &Run,
    request: OperationRequest,
) -> Result<OperationHandle> {
    let live = LiveDirectory::of(paths, run.key);
    if run.is_live() && live.pause_flag().is_raised() {
        return Err(Error::refused("the run is paused, so its checks cannot run").hint("resume it first"));
    }
    // A kill or a pause from before this operation must not act on it.
    if !run.is_live() {
        for flag in [live.kill_flag(), live.pause_flag()] {
            if flag.is_raised() {
                flag.set(false)?;
            }
        }
    }
    submitter::refresh_worker_env(store, run.task)?;
    begin_operation(store, run, request, logging::requested_level())
}

/// Stores a pending operation. The runner of a live run carries it out, and a finished run gets a new runner.
pub fn begin_operation(
    store: &Store,
    run: &Run,
    request: OperationRequest,
    log_level: Option<String>,
) -> Result<OperationHandle> {
    // A request cuts comparisons short before it is stored, and new ones may have begun since.
    if store.run(run.key)?.pending_operation().is_some() {
        return Err(Error::refused("its change is being checked or applied").hint("try again once that is over"));
    }
    let operation = Operation {
        id: OperationId::default(),
        request,
        requested_at: Timestamp::now(),
        is_on_live_run: run.is_live(),
        log_level,
        status: OperationStatus::Pending,
        recheck: None,
    };
    store.transaction(|| {
        let operation = store.insert_operation(run.key, operation)?;
        tracing::info!(operation = %operation.id, request = ?operation.request, "requested");
        let handle = OperationHandle { run: run.key, id: operation.id };
        runs::update(store, run.key, |run| run.begin_operation(operation))?;
        Ok(handle)
    })
}

/// Returns whether the run is live and can be applied as it stands. Only an interactive run can, because the user is
/// there to choose the moment.
pub fn can_apply_while_live(task: &Task, run: &Run) -> bool {
    task.spec.interactive && run.phase() == Phase::Working && run.had_workspace()
}

/// Returns the tasks that `task` comes after and whose changes may still be applied.
pub fn unsettled_predecessors(store: &Store, task: &Task) -> Result<Vec<Task>> {
    let is_unsettled = |ancestor: &Task| {
        ancestor.state.is_active() || matches!(ancestor.state, TaskState::Review | TaskState::Unknown)
    };
    Ok(store.ancestors(task)?.into_iter().filter(is_unsettled).collect())
}

/// Fails if retention has removed the run's change and evidence.
pub fn require_evidence(task: &Task, run: &Run) -> Result<()> {
    if run.is_pruned() {
        return Err(Error::refused(format!(
            "the change and evidence of {} have been removed",
            task.run_id(run.number)
        ))
        .hint("[retention] in config.toml says how long they are kept"));
    }
    Ok(())
}

/// Returns the run if it can be applied, or else the reason why not. An undecided change can be applied. So can a
/// change that was undone, the rest of a partly applied one, one that is only on a branch, and a live interactive run.
pub fn require_appliable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    if let Some(live) = run.filter(|run| can_apply_while_live(task, run)) {
        let busy = || Error::refused(format!("{} is being applied", task.run_id(live.number)));
        return if live.pending_operation().is_some() { Err(busy()) } else { Ok(live) };
    }
    let can_apply_again = |run: &Run| {
        (run.is_partial() || run.is_only_branched() || run.stage() == Some(Stage::Undone))
            && run.phase() == Phase::Finished
            && !task.state.is_active()
    };
    let run = match run {
        Some(run) if can_apply_again(run) => run,
        _ => require_undecided_change(task, run)?,
    };
    require_evidence(task, run)?;
    Ok(run)
}

/// Returns the run if it has a change that can still be applied or discarded, or else the reason why not.
pub fn require_undecided_change<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    let name = run.map_or_else(|| task.id.clone(), |run| task.run_id(run.number));
    let refuse = |why: &str| Error::refused(format!("{name} {why}"));
    match run {
        // A request cuts the comparisons short before it is stored.
        Some(run) if (run.is_comparing() || run.is_cross_testing()) && run.has_undecided_change() => Ok(run),
        Some(run) if run.is_checkpoint() && run.phase() == Phase::Finished && run.has_undecided_change() => Ok(run),
        Some(run) if run.awaits_approval() && task.state.is_active() => {
            Err(refuse("waits for your approval").hint("see `checkrein gates`"))
        }
        _ if task.state.is_active() => {
            Err(Error::refused(format!("{} is still {}", task.id, task.state)).hint("wait for it, or kill it"))
        }
        Some(run) if run.phase() == Phase::Operating => Err(refuse("is being applied")),
        Some(run) if run.has_undecided_change() => Ok(run),
        Some(run) if run.stage() == Some(Stage::Discarded) => Err(refuse("was discarded")),
        Some(run) if run.stage() == Some(Stage::Undone) => Err(refuse("was undone")),
        Some(run) if run.is_only_branched() => {
            Err(refuse("is on a branch already").hint("delete that with git if you do not want it"))
        }
        Some(run) if run.is_partial() => {
            Err(refuse("has been applied in part, and the rest stays out until you apply it"))
        }
        Some(run) if run.stage().is_some() => Err(refuse("has been applied already")),
        _ => Err(refuse("changed nothing")),
    }
}

/// Returns a warning if a task that comes after this one has been applied.
pub fn finished_dependents_warning(store: &Store, task: &Task) -> Result<Option<String>> {
    let later: Vec<_> = store
        .queue_entries(TaskState::Done)?
        .into_iter()
        .filter(|entry| entry.scheduling.after.contains(&task.key) && entry.scheduling.reviews.is_none())
        .map(|entry| entry.id)
        .collect();
    Ok((!later.is_empty()).then(|| format!("{} came after it, and may need its change", later.join(" and "))))
}

/// Returns a warning if the run was built on another task's change that is not in the project.
pub fn missing_dependency_warning(store: &Store, task: &Task, run: &Run) -> Result<Option<String>> {
    let mut absent = Vec::new();
    for ancestor in store.ancestors(task)? {
        let runs = store.runs(ancestor.key)?;
        // An applied retry also brought in the changes of the runs that it continued.
        let applied =
            runs.iter().filter(|earlier| earlier.stage() == Some(Stage::Confirmed) && !earlier.is_only_branched());
        let in_project: Vec<_> = applied
            .flat_map(|earlier| std::iter::successors(Some(earlier), |earlier| attempts::continued_run(earlier, &runs)))
            .map(|earlier| earlier.key)
            .collect();
        let ids = runs
            .iter()
            .filter(|earlier| !in_project.contains(&earlier.key))
            .map(|earlier| ancestor.run_id(earlier.number));
        absent.extend(ids.filter(|id| run.start.built_on.contains(id)));
    }
    Ok((!absent.is_empty())
        .then(|| format!("it was built on the change of {}, which is not in the project", absent.join(" and "))))
}

/// Returns why the change can be applied only with `--force`, or `None` if it needs no force.
pub fn why_force_is_needed(task: &Task, run: &Run) -> Option<String> {
    let reason = run.reason().map(|reason| format!(" ({reason})")).unwrap_or_default();
    match (run.verdict(), run.ending()) {
        (Some(Verdict::Rejected), _) => Some(format!("it was rejected{reason}")),
        (None, ending) if !run.is_live() => {
            Some(format!("it ended as {}{reason}", ending.map_or("unknown", |ending| ending.name())))
        }
        _ if run.round.as_ref().is_some_and(|round| round.awaits_approval) => Some("you have not approved it".into()),
        _ if task.spec.apply == ApplyMode::Never => Some("its task says apply = \"never\"".into()),
        _ if task.state == TaskState::Done && run.stage() != Some(Stage::Confirmed) && !run.is_checkpoint() => {
            Some("another run of its task has been applied".into())
        }
        _ => None,
    }
}
