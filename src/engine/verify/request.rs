//! The user's requests about verification: to run the checks again, to replace them, and to stop comparing.

use crate::config::settings::Settings;
use crate::config::task::ChecksReplacement;
use crate::domain::event::Event;
use crate::domain::operation::OperationRequest;
use crate::domain::run::{Phase, Run, Stage};
use crate::domain::task::{Task, TaskState};
use crate::engine::apply::request::{self, OperationHandle};
use crate::engine::control::kill;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::wake;
use crate::engine::tasks::target::Target;
use crate::engine::{Engine, evidence, runs};
use crate::error::{Error, Result};

/// Requests that the checks run again, after storing any `replacement` for them. Returns `None` if the checks were
/// replaced but cannot run now, so that they count from the task's next verdict. `on` moves the task to that worker.
pub fn verify(
    engine: &Engine,
    target: &Target,
    replacement: Option<&ChecksReplacement>,
    on: Option<&str>,
) -> Result<Option<OperationHandle>> {
    stop_comparing(engine, target)?;
    let store = &engine.store;
    let handle = store.transaction(|| {
        let Target { mut task, run, .. } = target.reread(engine)?;
        let latest = store.runs(task.key)?.pop();
        if let Some(busy) =
            latest.iter().chain(&run).find(|run| run.phase() == Phase::Checking || run.pending_operation().is_some())
        {
            return Err(Error::refused(format!("{} is being checked or applied", task.run_id(busy.number)))
                .hint("wait for that, or kill it, and then verify it"));
        }
        if let Some(name) = on {
            if task.state.is_active() {
                return Err(Error::refused(format!("{} cannot be moved while it is {}", task.id, task.state.name())));
            }
            task.spec.on = Settings::load(&engine.paths)?.chosen_worker(name)?;
            task.scheduling.worker = task.spec.on.clone();
            store.set_spec(task.key, &task.spec)?;
            store.set_scheduling(task.key, &task.scheduling)?;
        }
        if let Some(replacement) = replacement {
            let Some(run) = &run else {
                return Err(Error::refused(format!("{} has not run yet", task.id))
                    .hint("kill it, and add it with the new checks"));
            };
            replacement.apply_to(&mut task.spec);
            store.set_spec(task.key, &task.spec)?;
            let event = Event::ChecksReplaced { setup: task.spec.setup.clone(), checks: task.spec.checks.clone() };
            evidence::record(store, run.key, event)?;
            evidence::record(
                store,
                run.key,
                Event::Note { text: format!("the developer {}", replacement.describe()) },
            )?;
        }
        let run = match require_verifiable(&task, run.as_ref()) {
            Ok(run) => run,
            Err(_) if replacement.is_some() => return Ok(None),
            Err(error) => return Err(error),
        };
        evidence::record(store, run.key, Event::VerifyRequested)?;
        if !run.is_live() {
            runs::update(store, run.key, Run::mark_verified_again)?;
        }
        request::store_user_operation(engine, run, OperationRequest::Verify).map(Some)
    })?;
    wake::announce_change(&engine.paths);
    handle.map(|handle| handle.wake_runner(engine)).transpose()
}

/// Returns the run if its checks can run again now, or else the reason why not.
pub fn require_verifiable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    let Some(run) = run else { return Err(Error::refused(format!("{} has not run yet", task.id))) };
    let refuse = |why: &str| Err(Error::refused(format!("{} {why}", task.run_id(run.number))));
    request::require_evidence(task, run)?;
    if run.is_comparing()
        || run.is_cross_testing()
        || (request::can_apply_while_live(task, run) && run.pending_operation().is_none())
    {
        return Ok(run);
    }
    if task.state == TaskState::Queued {
        return refuse("is followed by another run, which is queued");
    }
    if task.state.is_active() || run.phase() != Phase::Finished {
        return refuse("is still running, and its checks run when it ends");
    }
    if run.round.is_some() && !run.is_checkpoint() {
        return refuse("is not a checkpoint, and only a checkpoint of a long task can be verified again");
    }
    match run.stage() {
        Some(Stage::Candidate | Stage::Verified) => Ok(run),
        None if run.verdict().is_some() => Ok(run),
        None => refuse("changed nothing"),
        Some(Stage::Discarded) => refuse("was discarded"),
        Some(Stage::Undone) => refuse("was undone"),
        Some(_) => refuse("has been applied or committed already"),
    }
}

/// Cuts short the comparisons that can only hold or rank the target's change, and waits until its runner has noticed. A user
/// who decides on a change has no use for them.
pub fn stop_comparing(engine: &Engine, target: &Target) -> Result<()> {
    if let Some(run) = target.reread(engine)?.run.filter(Run::is_comparing) {
        runs::update(&engine.store, run.key, Run::stop_comparing)?;
        LiveDirectory::of(&engine.paths, run.key).wake();
        engine.wait_until(|_| Ok((engine.store.run(run.key)?.phase() != Phase::Checking).then_some(())))?;
    }
    let target = target.reread(engine)?;
    let Some(run) = target.run.as_ref().filter(|run| run.is_cross_testing()) else { return Ok(()) };
    match kill::kill(engine, &target) {
        Err(error) if engine.store.run(run.key)?.is_cross_testing() => Err(error),
        _ => engine.wait_until(|_| Ok((!engine.store.run(run.key)?.is_cross_testing()).then_some(()))),
    }
}
