//! Passes API keys from this process's environment to the scheduler.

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
use crate::engine::ipc::wake::WakeListener;
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;

/// The secrets of several tasks.
pub type TaskSecrets = Vec<(TaskKey, Secrets)>;

/// Calls `queue` in one transaction. It stores tasks, and adds their API keys to the list that it is given. Those keys
/// are then sent to the scheduler.
pub fn queue_with_keys<T>(engine: &Engine, queue: impl FnOnce(&mut TaskSecrets) -> Result<T>) -> Result<T> {
    let paths = &engine.paths;
    let mut keys = TaskSecrets::new();
    // Until the keys are sent, a console must not think that the tasks have lost their keys and offer its own.
    let _offer_lock = block_key_offers(paths)?;
    let queued = engine.store.transaction(|| queue(&mut keys))?;
    spawn::ensure_scheduler(paths)?;
    if !keys.is_empty() {
        // If this fails, the task waits and names the variable that it lacks.
        send_to_scheduler(paths, &keys);
    }
    Ok(queued)
}

/// Takes the lock that keeps other commands from offering keys.
pub fn block_key_offers(paths: &Paths) -> Result<FileLock> {
    FileLock::acquire(&lock_path(paths)).cannot("queue the task")
}

/// Offers the scheduler the keys that it lacks, as it does after a restart. Returns the tasks that still lack theirs,
/// each with the names of its variables.
pub fn offer_missing(engine: &Engine) -> Vec<(TaskKey, String)> {
    let paths = &engine.paths;
    // If the store cannot be read, the command's own next read reports that.
    let mut wanted = engine.store.required_secret_variables().unwrap_or_default();
    if wanted.is_empty() {
        return Vec::new();
    }
    let Some(_offer_lock) = FileLock::try_acquire_shared(&lock_path(paths)) else { return Vec::new() };
    let Some(held) = send_to_scheduler(paths, &TaskSecrets::new()) else { return Vec::new() };
    wanted.retain(|(task, _)| !held.contains(task));
    let read_from_env = |(task, names): &(TaskKey, Vec<String>)| {
        Some((*task, names.iter().map(|name| secret_from_env(name)).collect::<Option<_>>()?))
    };
    // A task whose model address cannot be compared with this shell's gets no key. It goes on waiting, and its status
    // names the variable.
    let has_same_route = |(task, _): &(TaskKey, Secrets)| shell_has_same_address(engine, *task).unwrap_or(false);
    let keys: TaskSecrets = wanted.iter().filter_map(read_from_env).filter(has_same_route).collect();
    let held = if keys.is_empty() { Vec::new() } else { send_to_scheduler(paths, &keys).unwrap_or_default() };
    wanted
        .into_iter()
        .filter(|(task, _)| !held.contains(task))
        .map(|(task, names)| (task, names.join(" and ")))
        .collect()
}

/// Returns whether this shell names the same model address as the task. A shell that names another address holds the
/// key for that address, which must not be sent anywhere else.
fn shell_has_same_address(engine: &Engine, task: TaskKey) -> Result<bool> {
    let task = engine.store.task(task)?;
    let Some(endpoint) = task.resolved_agent.endpoint.filter(|endpoint| matches!(endpoint.key, KeySource::Variable(_)))
    else {
        return Ok(true);
    };
    match Settings::load(&engine.paths)?.providers.get(&endpoint.provider) {
        Some(provider) if provider.url.is_none() => Ok(route::url(provider)? == endpoint.url),
        _ => Ok(true),
    }
}

/// Reads a secret from this process's environment. An empty variable counts as unset.
pub fn secret_from_env(name: &str) -> Option<(String, Secret)> {
    Some((name.into(), Secret(std::env::var(name).ok().filter(|value| !value.is_empty())?)))
}

/// Sends keys to the scheduler, waiting for one that is still starting. Returns the tasks whose keys the scheduler then
/// holds, or `None` if it cannot be reached.
fn send_to_scheduler(paths: &Paths, keys: &TaskSecrets) -> Option<Vec<TaskKey>> {
    let deadline = Instant::now() + keys::TIMEOUT;
    let mut watcher = None::<WakeListener>;
    loop {
        match keys::offer(paths, keys.clone()) {
            Ok(held) => return Some(held),
            Err(_) if Switches::of(paths).shut_down.is_raised() || Instant::now() >= deadline => return None,
            Err(_) => match &watcher {
                Some(watcher) => {
                    spawn::start_scheduler_if_absent(paths).ok()?;
                    watcher.wait(Some(deadline));
                }
                None => watcher = Some(WakeListener::new(paths).ok()?),
            },
        }
    }
}

fn lock_path(paths: &Paths) -> std::path::PathBuf {
    paths.state.join("keys.lock")
}
