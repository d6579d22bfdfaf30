//! Admits queued tasks, and sees that every unfinished run has a runner. It starts on demand and leaves when idle.

mod keys;
mod runners;

use std::sync::mpsc::channel;

use crate::config::places::Places;
use crate::config::settings::Settings;
use crate::domain::task::TaskState;
use crate::error::{Attempt, Result};
use crate::ipc::flag::Switches;
use crate::ipc::lock::Lock;
use crate::ipc::spawn::scheduler_lock;
use crate::ipc::wake::{self, Watcher};
use crate::ops::{self, Context};
use keys::Keyring;
use runners::Runners;

pub fn main(places: Places) -> Result<()> {
    let mut turn = Lock::from_stdin().cannot("take over the scheduler's lock")?;
    let _ = std::fs::write(scheduler_lock(&places), std::process::id().to_string());
    let watcher = Watcher::new(&places)?;
    let switches = Switches::allocate(&places)?;
    let context = Context::open(places)?;
    let (gone, ended) = channel();
    let mut runners = Runners::new(&context, gone, watcher.path().into());
    runners.sweep()?;
    let (mut settings, keyring) = (Settings::default(), Keyring::default());
    let mut door = keyring.listen(&context.places)?;
    while !switches.shut_down.is_raised() {
        ended.try_iter().try_for_each(|run| runners.ended(run))?;
        // Commands report a broken file. Here the last good one holds.
        settings = Settings::load(&context.places).unwrap_or(settings);
        admit(&context, &settings, &keyring)?;
        runners.start_missing()?;
        if !runners.is_empty() || !context.store.key_variables()?.is_empty() {
            watcher.wait(None);
            continue;
        }
        // A command that found the lock held counts on this process, so look once more after letting go of it.
        drop((door, turn));
        let lock = ops::scheduler::has_work(&context)?.then(|| Lock::take(&scheduler_lock(&context.places)));
        match lock.transpose().cannot("take the scheduler's lock")?.flatten() {
            Some(lock) => (turn, door) = (lock, keyring.listen(&context.places)?),
            None => break,
        }
    }
    Ok(())
}

fn admit(context: &Context, settings: &Settings, keyring: &Keyring) -> Result<()> {
    let store = &context.store;
    let admissible = || {
        let mut queue = store.task_keys(TaskState::Queued)?;
        let lacking = keyring.lacking(store)?;
        queue.retain(|task| !lacking.contains(task));
        queue.truncate(ops::status::capacity(context, settings)?.free());
        Result::Ok(queue)
    };
    // Most wake-ups admit nothing, and need not take the write lock.
    if !admissible()?.is_empty() {
        store.atomically(|| admissible()?.into_iter().try_for_each(|task| store.admit(task)))?;
        wake::announce(&context.places);
    }
    Ok(())
}
