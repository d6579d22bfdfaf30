//! Carrying out the plan for the queue.

use jiff::Timestamp;

use super::keys::Keyring;
use super::snapshot;
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::queue::QueueEntry;
use crate::domain::run::Ending;
use crate::engine::Engine;
use crate::engine::evidence;
use crate::engine::ipc::wake::{self, Watcher};
use crate::engine::runs;
use crate::engine::tasks::add;
use crate::error::Result;
use crate::policy::queue::admission::AdmissionStep;

/// Gives when to look again unasked, if anything is left waiting.
pub fn admit(engine: &Engine, settings: &Settings, keyring: &Keyring, own: &Watcher) -> Result<Option<Timestamp>> {
    let store = &engine.store;
    let look = || snapshot::read_front(engine, settings, keyring.lacking(store)?);
    let scene = look()?;
    let plan = scene.plan();
    // Most wake-ups admit nothing, and need not take the write lock.
    if plan.iter().any(|(_, step)| !matches!(step, AdmissionStep::Wait(_))) {
        let leads_to_more = store.transaction_nosync(|| {
            let scene = look()?;
            let plan = scene.plan();
            let leads_to_more =
                plan.iter().any(|(_, step)| matches!(step, AdmissionStep::QueueFromTemplate | AdmissionStep::Fail(_)));
            plan.into_iter().try_for_each(|(entry, step)| take(engine, keyring, entry, step, scene.now))?;
            Ok(leads_to_more)
        })?;
        if leads_to_more { wake::announce(&engine.paths) } else { own.tell_the_others(&engine.paths) }
    }
    let due = |(_, step): &(_, AdmissionStep)| {
        if let AdmissionStep::Wait(block_reason) = step { block_reason.until() } else { None }
    };
    Ok(plan.iter().map(|planned| due(planned).unwrap_or(Timestamp::MAX)).min())
}

fn take(
    Engine { store, .. }: &Engine,
    keyring: &Keyring,
    entry: &QueueEntry,
    step: AdmissionStep,
    now: Timestamp,
) -> Result<()> {
    match step {
        AdmissionStep::Wait(_) => Ok(()),
        AdmissionStep::Start => runs::admit(store, entry.key).map(drop),
        AdmissionStep::QueueFromTemplate => {
            add::take_turn(store, entry, now).map(|task| keyring.share(entry.key, task))
        }
        AdmissionStep::Fail(reason) => {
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
