//! The protocol that carries API keys from a command to the scheduler, and from there to a runner. Keys exist only in
//! memory.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::paths::Paths;
use crate::domain::model::Secret;
use crate::domain::task::TaskKey;
use crate::os::{message, progress, socket};

/// The timeout of one exchange, so that a stopped process cannot hang the process at the other end.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// One task's secrets by variable name: its model's key, and the values that its actions and its role need.
pub type Secrets = BTreeMap<String, Secret>;

/// A message to the scheduler's key socket.
#[derive(Serialize, Deserialize)]
pub enum KeyRequest {
    Offer(Vec<(TaskKey, Secrets)>),
    Fetch(TaskKey),
}

pub fn socket_path(paths: &Paths) -> PathBuf {
    paths.state.join("keys")
}

/// Sends keys to the scheduler. Returns all tasks whose keys the scheduler then holds.
pub fn offer(paths: &Paths, keys: Vec<(TaskKey, Secrets)>) -> io::Result<Vec<TaskKey>> {
    exchange(paths, &KeyRequest::Offer(keys))
}

/// Asks the scheduler for a task's secrets. Returns `None` if it has none or cannot be reached.
pub fn fetch(paths: &Paths, task: TaskKey) -> Option<Secrets> {
    exchange(paths, &KeyRequest::Fetch(task)).ok().flatten()
}

fn exchange<T: DeserializeOwned>(paths: &Paths, request: &KeyRequest) -> io::Result<T> {
    // The wait is declared, so that a hung scheduler does not make this runner look hung too and lose its lease.
    progress::while_waiting(|| {
        let stream = socket::with_short_path(&socket_path(paths), |short| UnixStream::connect(short))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        message::write(&stream, request)?;
        message::read(&stream)
    })
}
