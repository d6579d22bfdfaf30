//! Handing keys from this process's variables to the scheduler.

use std::time::Instant;

use super::route;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::agent::KeySource;
use crate::domain::model::Secret;
use crate::domain::task::TaskKey;
use crate::engine::Engine;
use crate::engine::ipc::keys::{self, Secrets};
use crate::engine::ipc::spawn;
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::wake::Watcher;
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;

pub type Keys = Vec<(TaskKey, Secrets)>;

/// Has `queue` put tasks in the store, and hands over the keys that it gives for them.
pub fn queue_with<T>(engine: &Engine, queue: impl FnOnce(&mut Keys) -> Result<T>) -> Result<T> {
    let (paths, mut keys) = (&engine.paths, Keys::new());
    // Until then a console must not take them for tasks that have lost their keys, and offer its own.
    let _turn = turn(paths)?;
    let queued = engine.store.transaction(|| queue(&mut keys))?;
    spawn::ensure_scheduler(paths)?;
    if !keys.is_empty() {
        // Should this fail, the task waits and says for what.
        deliver(paths, &keys);
    }
    Ok(queued)
}

/// No command offers keys while this is held.
pub fn turn(paths: &Paths) -> Result<FileLock> {
    FileLock::acquire(&lock(paths)).cannot("queue the task")
}

/// Offers the keys that the scheduler lacks, as after a restart. Gives the tasks that still lack theirs, with the variable.
pub fn offer(engine: &Engine) -> Vec<(TaskKey, String)> {
    // If the store cannot be read, the command's own next read reports that.
    let (paths, mut wanted) = (&engine.paths, engine.store.key_variables().unwrap_or_default());
    let Some(_turn) = (!wanted.is_empty()).then(|| FileLock::try_acquire_shared(&lock(paths))).flatten() else {
        return Vec::new();
    };
    let Some(held) = deliver(paths, &Keys::new()) else { return Vec::new() };
    wanted.retain(|(task, _)| !held.contains(task));
    let own = |(task, names): &(TaskKey, Vec<String>)| {
        Some((*task, names.iter().map(|name| from_shell(name)).collect::<Option<_>>()?))
    };
    // A task whose route cannot be checked gets no key, and goes on waiting with the variable named.
    let has_same_route = |(task, _): &(TaskKey, Secrets)| is_on_its_route(engine, *task).unwrap_or(false);
    let keys: Keys = wanted.iter().filter_map(own).filter(has_same_route).collect();
    let held = (!keys.is_empty()).then(|| deliver(paths, &keys)).flatten().unwrap_or_default();
    wanted
        .into_iter()
        .filter(|(task, _)| !held.contains(task))
        .map(|(task, names)| (task, names.join(" and ")))
        .collect()
}

/// A shell that names another address than the task's holds the key for that address, which must go nowhere else.
fn is_on_its_route(engine: &Engine, task: TaskKey) -> Result<bool> {
    let task = engine.store.task(task)?;
    let Some(supply) = task.resolved_agent.supply.filter(|supply| matches!(supply.key, KeySource::Variable(_))) else {
        return Ok(true);
    };
    match Settings::load(&engine.paths)?.providers.get(&supply.provider) {
        Some(provider) if provider.url.is_none() => Ok(route::url(provider)? == supply.url),
        _ => Ok(true),
    }
}

pub fn from_shell(name: &str) -> Option<(String, Secret)> {
    Some((name.into(), Secret(std::env::var(name).ok().filter(|value| !value.is_empty())?)))
}

/// Waits for a scheduler that is only just starting.
fn deliver(paths: &Paths, keys: &Keys) -> Option<Vec<TaskKey>> {
    let (deadline, mut watcher) = (Instant::now() + keys::TIMEOUT, None::<Watcher>);
    loop {
        match keys::offer(paths, keys.clone()) {
            Ok(held) => return Some(held),
            Err(_) if Switches::of(paths).shut_down.is_raised() || Instant::now() >= deadline => return None,
            Err(_) => match &watcher {
                Some(watcher) => {
                    spawn::start_scheduler_if_absent(paths).map(|()| _ = watcher.wait(Some(deadline))).ok()?
                }
                None => watcher = Some(Watcher::new(paths).ok()?),
            },
        }
    }
}

fn lock(paths: &Paths) -> std::path::PathBuf {
    paths.state.join("keys.lock")
}
