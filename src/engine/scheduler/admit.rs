//! Carries out the admission plan. Each queued task is started, left to wait, or failed. A repeating task queues a copy
//! of itself.

use jiff::Timestamp;

use super::keys::Keyring;
use super::snapshot;
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::queue::QueueEntry;
use crate::domain::run::Ending;
use crate::engine::ipc::wake::{self, WakeListener};
use crate::engine::tasks::add;
use crate::engine::{Engine, evidence, runs};
use crate::error::Result;
use crate::policy::queue::admission::AdmissionDecision;

/// Admits what can be admitted. Returns when to plan again if nothing wakes the scheduler, or `None` if the queue is
/// empty.
pub fn admit(
    engine: &Engine,
    settings: &Settings,
    keyring: &Keyring,
    listener: &WakeListener,
) -> Result<Option<Timestamp>> {
    let store = &engine.store;
    let read_queue = || snapshot::read_front(engine, settings, keyring.tasks_without_keys(store)?);
    let queue = read_queue()?;
    let plan = queue.plan();
    // Most wake-ups admit nothing, and need not take the write lock.
    if plan.iter().any(|(_, step)| !matches!(step, AdmissionDecision::Wait(_))) {
        let may_unblock_others = store.transaction_nosync(|| {
            let queue = read_queue()?;
            let plan = queue.plan();
            let may_unblock_others = plan
                .iter()
                .any(|(_, step)| matches!(step, AdmissionDecision::QueueFromTemplate | AdmissionDecision::Fail(_)));
            for (entry, step) in plan {
                carry_out_step(engine, keyring, entry, step, queue.now)?;
            }
            Ok(may_unblock_others)
        })?;
        if may_unblock_others {
            wake::announce_change(&engine.paths)
        } else {
            listener.announce_to_others(&engine.paths)
        }
    }
    let next_time = |step: &AdmissionDecision| match step {
        AdmissionDecision::Wait(reason) => reason.until().unwrap_or(Timestamp::MAX),
        _ => Timestamp::MAX,
    };
    Ok(plan.iter().map(|(_, step)| next_time(step)).min())
}

fn carry_out_step(
    Engine { store, .. }: &Engine,
    keyring: &Keyring,
    entry: &QueueEntry,
    step: AdmissionDecision,
    now: Timestamp,
) -> Result<()> {
    match step {
        AdmissionDecision::Wait(_) => Ok(()),
        AdmissionDecision::Start => runs::admit(store, entry.key).map(drop),
        AdmissionDecision::QueueFromTemplate => {
            let task = add::queue_from_template(store, entry, now)?;
            keyring.share(entry.key, task);
            Ok(())
        }
        AdmissionDecision::Fail(reason) => {
            let run = runs::admit(store, entry.key)?;
            evidence::record(store, run, Event::Ended { ending: Ending::NotStarted, reason: Some(reason.clone()) })?;
            runs::update(store, run, |run| {
                run.abort(Ending::NotStarted, reason);
                run.finish(Timestamp::now());
            })?;
            Ok(())
        }
    }
}
