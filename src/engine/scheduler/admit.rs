//! Carrying out the plan for the queue.

use jiff::Timestamp;

use super::keys::Keyring;
use super::snapshot;
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::queue::QueueEntry;
use crate::domain::run::Ending;
use crate::engine::Context;
use crate::engine::ipc::wake::{self, Watcher};
use crate::engine::tasks::add;
use crate::error::Result;
use crate::policy::queue::admission::AdmissionStep;

/// Gives when to look again unasked, if anything is left waiting.
pub fn admit(context: &Context, settings: &Settings, keyring: &Keyring, own: &Watcher) -> Result<Option<Timestamp>> {
    let store = &context.store;
    let look = || snapshot::read_front(context, settings, keyring.lacking(store)?);
    let scene = look()?;
    let plan = scene.plan();
    // Most wake-ups admit nothing, and need not take the write lock.
    if plan.iter().any(|(_, step)| !matches!(step, AdmissionStep::Wait(_))) {
        let leads_to_more = store.transaction_nosync(|| {
            let scene = look()?;
            let plan = scene.plan();
            let leads_to_more =
                plan.iter().any(|(_, step)| matches!(step, AdmissionStep::TakeTurn | AdmissionStep::Fail(_)));
            plan.into_iter().try_for_each(|(entry, step)| take(context, keyring, entry, step, scene.now))?;
            Ok(leads_to_more)
        })?;
        if leads_to_more { wake::announce(&context.paths) } else { own.tell_the_others(&context.paths) }
    }
    let due = |(_, step): &(_, AdmissionStep)| {
        if let AdmissionStep::Wait(block_reason) = step { block_reason.until() } else { None }
    };
    Ok(plan.iter().map(|planned| due(planned).unwrap_or(Timestamp::MAX)).min())
}

fn take(
    Context { store, .. }: &Context,
    keyring: &Keyring,
    entry: &QueueEntry,
    step: AdmissionStep,
    now: Timestamp,
) -> Result<()> {
    match step {
        AdmissionStep::Wait(_) => Ok(()),
        AdmissionStep::Start => store.admit(entry.key).map(drop),
        AdmissionStep::TakeTurn => add::take_turn(store, entry, now).map(|task| keyring.share(entry.key, task)),
        AdmissionStep::Fail(reason) => {
            let (run, ending, reason) = (store.admit(entry.key)?, Ending::NotStarted, Some(reason));
            store.record(run, Event::Ended { ending, reason: reason.clone() })?;
            let end = store.update_run(run, |run| {
                (run.ending, run.reason) = (Some(ending), reason);
                run.finish(Timestamp::now());
            });
            end.map(drop)
        }
    }
}
