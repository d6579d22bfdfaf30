//! The keys of queued and running tasks, each task with its own.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::config::places::Places;

use crate::domain::task::TaskKey;
use crate::error::{Attempt, Result};
use crate::ipc::keys::{self, Request, Secrets};
use crate::ipc::live::LiveRun;
use crate::ipc::{message, socket, wake};
use crate::store::Store;

#[derive(Clone, Default)]
pub struct Keyring(Arc<Mutex<HashMap<TaskKey, Secrets>>>);

/// Dropping it removes the socket, so that no key is handed to a scheduler that is leaving.
pub struct Door(PathBuf);

impl Keyring {
    pub fn listen(&self, places: &Places) -> Result<Door> {
        let listener =
            socket::bind(&keys::path(places), |short| UnixListener::bind(short)).cannot("listen for keys")?;
        let (keyring, told) = (self.clone(), places.clone());
        let serve = move || listener.incoming().flatten().for_each(|stream| _ = keyring.answer(&stream, &told));
        std::thread::Builder::new().spawn(serve).cannot("listen for keys")?;
        wake::announce(places);
        Ok(Door(keys::path(places)))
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

    fn answer(&self, stream: &UnixStream, places: &Places) -> io::Result<()> {
        stream.set_read_timeout(Some(keys::PATIENCE))?;
        match message::read(stream)? {
            Request::Fetch(task) => message::write(stream, &self.lock().get(&task)),
            Request::Offer(keys) => {
                let is_news = !keys.is_empty();
                self.lock().extend(keys);
                if is_news {
                    LiveRun::all(places).iter().for_each(LiveRun::wake);
                    wake::announce(places);
                }
                message::write(stream, &self.lock().keys().collect::<Vec<_>>())
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<TaskKey, Secrets>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
