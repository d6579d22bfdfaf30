//! The keys of queued and running tasks, each task with its own.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::config::paths::Paths;
use crate::domain::task::TaskKey;
use crate::engine::ipc::keys::{self, Request, Secrets};
use crate::engine::ipc::live::LiveRun;
use crate::engine::ipc::wake;
use crate::engine::store::Store;
use crate::error::{ErrorContext, Result};
use crate::os::thread;
use crate::os::{message, socket};

#[derive(Clone, Default)]
pub struct Keyring(Arc<Mutex<HashMap<TaskKey, Secrets>>>);

/// Dropping it removes the socket, so that no key is handed to a scheduler that is leaving.
pub struct SocketGuard(PathBuf);

impl Keyring {
    pub fn listen(&self, paths: &Paths) -> Result<SocketGuard> {
        let listener = socket::bind(&keys::path(paths), |short| UnixListener::bind(short)).cannot("listen for keys")?;
        let (keyring, told) = (self.clone(), paths.clone());
        let serve = move || listener.incoming().flatten().for_each(|stream| _ = keyring.answer(&stream, &told));
        thread::spawn("keys", serve).cannot("listen for keys")?;
        wake::announce(paths);
        Ok(SocketGuard(keys::path(paths)))
    }

    /// Forgets the keys of tasks that are over, and gives the tasks that lack theirs.
    pub fn lacking(&self, store: &Store) -> Result<Vec<(TaskKey, String)>> {
        // Locked first: a key that came in after the store was read would be taken for a leftover.
        let mut held = self.lock();
        let wanted = store.key_variables()?;
        held.retain(|task, _| wanted.iter().any(|(key, _)| key == task));
        Ok(wanted
            .into_iter()
            .filter(|(task, _)| !held.contains_key(task))
            .map(|(task, names)| (task, names.join(" and ")))
            .collect())
    }

    pub fn share(&self, from: TaskKey, to: TaskKey) {
        let mut held = self.lock();
        let secrets = held.get(&from).cloned();
        held.extend(secrets.map(|secrets| (to, secrets)));
    }

    fn answer(&self, stream: &UnixStream, paths: &Paths) -> io::Result<()> {
        stream.set_read_timeout(Some(keys::TIMEOUT))?;
        match message::read(stream)? {
            Request::Fetch(task) => message::write(stream, &self.lock().get(&task)),
            Request::Offer(keys) => {
                let is_news = !keys.is_empty();
                self.lock().extend(keys);
                if is_news {
                    LiveRun::all(paths).iter().for_each(LiveRun::wake);
                    wake::announce(paths);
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
