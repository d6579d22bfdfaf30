//! Carrying out the plan for the queue.

use jiff::Timestamp;

use super::keys::Keyring;
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::queue::Entry;
use crate::domain::run::Ending;
use crate::error::Result;
use crate::ipc::wake::{self, Watcher};
use crate::ops::{Context, add, scene};
use crate::policy::admission::Step;

/// Gives when to look again unasked, if anything is left waiting.
pub fn admit(context: &Context, settings: &Settings, keyring: &Keyring, own: &Watcher) -> Result<Option<Timestamp>> {
    let store = &context.store;
    let look = || scene::read_front(context, settings, keyring.lacking(store)?);
    let scene = look()?;
    let plan = scene.plan();
    // Most wake-ups admit nothing, and need not take the write lock.
    if plan.iter().any(|(_, step)| !matches!(step, Step::Wait(_))) {
        let leads_to_more = store.lightly(|| {
            let scene = look()?;
            let plan = scene.plan();
            let leads_to_more = plan.iter().any(|(_, step)| matches!(step, Step::TakeTurn | Step::Fail(_)));
            plan.into_iter().try_for_each(|(entry, step)| take(context, keyring, entry, step, scene.now))?;
            Ok(leads_to_more)
        })?;
        if leads_to_more { wake::announce(&context.places) } else { own.tell_the_others(&context.places) }
    }
    let due = |(_, step): &(_, Step)| if let Step::Wait(hindrance) = step { hindrance.until() } else { None };
    Ok(plan.iter().map(|planned| due(planned).unwrap_or(Timestamp::MAX)).min())
}

fn take(Context { store, .. }: &Context, keyring: &Keyring, entry: &Entry, step: Step, now: Timestamp) -> Result<()> {
    match step {
        Step::Wait(_) => Ok(()),
        Step::Start => store.admit(entry.key).map(drop),
        Step::TakeTurn => add::take_turn(store, entry, now).map(|task| keyring.share(entry.key, task)),
        Step::Fail(reason) => {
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
