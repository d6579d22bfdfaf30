//! Holds the API keys of queued and running tasks in memory, and serves them on a socket.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::config::paths::Paths;
use crate::domain::task::{TaskKey, TaskState};
use crate::engine::ipc::keys::{self, KeyRequest, Secrets};
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::wake;
use crate::engine::store::Store;
use crate::error::{ErrorContext, Result};
use crate::os::{message, socket, thread};

/// The secrets of each task that needs any.
#[derive(Clone, Default)]
pub struct Keyring(Arc<Mutex<HashMap<TaskKey, Secrets>>>);

/// The path of the key socket. Dropping the guard removes the socket, so that no key is sent to a scheduler that is
/// exiting.
pub struct SocketGuard(PathBuf);

impl Keyring {
    /// Starts serving the key socket on a new thread.
    pub fn listen(&self, paths: &Paths) -> Result<SocketGuard> {
        let listener =
            socket::bind(&keys::socket_path(paths), |short| UnixListener::bind(short)).cannot("listen for keys")?;
        let keyring = self.clone();
        let thread_paths = paths.clone();
        let serve = move || {
            for stream in listener.incoming().flatten() {
                // A client that gets no answer sees the failure itself.
                let _ = keyring.answer(&stream, &thread_paths);
            }
        };
        thread::spawn("keys", serve).cannot("listen for keys")?;
        wake::announce_change(paths);
        Ok(SocketGuard(keys::socket_path(paths)))
    }

    /// Forgets the keys of tasks that are over. Returns the tasks that lack their keys, each with the names of its
    /// variables.
    pub fn tasks_without_keys(&self, store: &Store) -> Result<Vec<(TaskKey, String)>> {
        // The lock is taken first. Otherwise the key of a task that was added after the store was read would be
        // dropped, as if that task were over.
        let mut held = self.lock();
        let wanted = store.required_secret_variables()?;
        let mut needed: HashSet<_> = wanted.iter().map(|(task, _)| *task).collect();
        // A task can run without the forge's token, and so is not among those that want a secret.
        if held.keys().any(|task| !needed.contains(task)) {
            needed.extend([store.task_keys(TaskState::Queued)?, store.task_keys(TaskState::Running)?].concat());
        }
        held.retain(|task, _| needed.contains(task));
        Ok(wanted
            .into_iter()
            .filter(|(task, _)| !held.contains_key(task))
            .map(|(task, names)| (task, names.join(" and ")))
            .collect())
    }

    /// Gives the task `to` a copy of the secrets of the task `from`.
    pub fn share(&self, from: TaskKey, to: TaskKey) {
        let mut held = self.lock();
        if let Some(secrets) = held.get(&from).cloned() {
            held.insert(to, secrets);
        }
    }

    fn answer(&self, stream: &UnixStream, paths: &Paths) -> io::Result<()> {
        stream.set_read_timeout(Some(keys::TIMEOUT))?;
        match message::read(stream)? {
            KeyRequest::Fetch(task) => message::write(stream, &self.lock().get(&task)),
            KeyRequest::Offer(keys) => {
                let has_keys = !keys.is_empty();
                self.lock().extend(keys);
                if has_keys {
                    LiveDirectory::all(paths).iter().for_each(LiveDirectory::wake);
                    wake::announce_change(paths);
                }
                message::write(stream, &self.lock().keys().collect::<Vec<_>>())
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<TaskKey, Secrets>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for SocketGuard {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
