//! Handing keys from this process's variables to the scheduler.

use std::time::Instant;

use super::Context;
use super::engine::route;
use crate::config::places::Places;
use crate::config::settings::Settings;
use crate::domain::agent::KeySource;
use crate::domain::model::Secret;
use crate::domain::task::TaskKey;
use crate::error::{Attempt, Result};
use crate::ipc::flag::Switches;
use crate::ipc::keys::Secrets;
use crate::ipc::lock::Lock;
use crate::ipc::wake::Watcher;
use crate::ipc::{keys, spawn};

pub type Keys = Vec<(TaskKey, Secrets)>;

/// Has `queue` put tasks in the store, and hands over the keys that it gives for them.
pub(super) fn queue_with<T>(context: &Context, queue: impl FnOnce(&mut Keys) -> Result<T>) -> Result<T> {
    let (places, mut keys) = (&context.places, Keys::new());
    // Until then a console must not take them for tasks that have lost their keys, and offer its own.
    let _turn = turn(places)?;
    let queued = context.store.atomically(|| queue(&mut keys))?;
    spawn::ensure_scheduler(places)?;
    if !keys.is_empty() {
        // Should this fail, the task waits and says for what.
        deliver(places, &keys);
    }
    Ok(queued)
}

/// No command offers keys while this is held.
pub fn turn(places: &Places) -> Result<Lock> {
    Lock::wait(&lock(places)).cannot("queue the task")
}

/// Offers the keys that the scheduler lacks, as after a restart. Gives the tasks that still lack theirs, with the variable.
pub fn offer(context: &Context) -> Vec<(TaskKey, String)> {
    // If the store cannot be read, the command's own next read reports that.
    let (places, mut wanted) = (&context.places, context.store.key_variables().unwrap_or_default());
    let Some(_turn) = (!wanted.is_empty()).then(|| Lock::share(&lock(places))).flatten() else { return Vec::new() };
    let Some(held) = deliver(places, &Keys::new()) else { return Vec::new() };
    wanted.retain(|(task, _)| !held.contains(task));
    let own = |(task, names): &(TaskKey, Vec<String>)| {
        Some((*task, names.iter().map(|name| from_shell(name)).collect::<Option<_>>()?))
    };
    // A task whose route cannot be checked gets no key, and goes on waiting with the variable named.
    let has_same_route = |(task, _): &(TaskKey, Secrets)| is_on_its_route(context, *task).unwrap_or(false);
    let keys: Keys = wanted.iter().filter_map(own).filter(has_same_route).collect();
    let held = (!keys.is_empty()).then(|| deliver(places, &keys)).flatten().unwrap_or_default();
    wanted
        .into_iter()
        .filter(|(task, _)| !held.contains(task))
        .map(|(task, names)| (task, names.join(" and ")))
        .collect()
}

/// A shell that names another address than the task's holds the key for that address, which must go nowhere else.
fn is_on_its_route(context: &Context, task: TaskKey) -> Result<bool> {
    let task = context.store.task(task)?;
    let Some(supply) = task.engine.supply.filter(|supply| matches!(supply.key, KeySource::Variable(_))) else {
        return Ok(true);
    };
    match Settings::load(&context.places)?.providers.get(&supply.provider) {
        Some(provider) if provider.url.is_none() => Ok(route::url(provider)? == supply.url),
        _ => Ok(true),
    }
}

pub(super) fn from_shell(name: &str) -> Option<(String, Secret)> {
    Some((name.into(), Secret(std::env::var(name).ok().filter(|value| !value.is_empty())?)))
}

/// Waits for a scheduler that is only just starting.
fn deliver(places: &Places, keys: &Keys) -> Option<Vec<TaskKey>> {
    let (deadline, mut watcher) = (Instant::now() + keys::PATIENCE, None::<Watcher>);
    loop {
        match keys::offer(places, keys.clone()) {
            Ok(held) => return Some(held),
            Err(_) if Switches::of(places).shut_down.is_raised() || Instant::now() >= deadline => return None,
            Err(_) => match &watcher {
                Some(watcher) => {
                    spawn::start_scheduler_if_absent(places).map(|()| _ = watcher.wait(Some(deadline))).ok()?
                }
                None => watcher = Some(Watcher::new(places).ok()?),
            },
        }
    }
}

fn lock(places: &Places) -> std::path::PathBuf {
    places.state.join("keys.lock")
}
