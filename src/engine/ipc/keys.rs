//! Model keys on their way from a command to the scheduler, and from there to a runner. They are only ever in memory.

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
use crate::os::progress;
use crate::os::{message, socket};

/// A process that has been stopped must not hang the one at the other end.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// One task's, by their variables: its model's key, and what its actions need.
pub type Secrets = BTreeMap<String, Secret>;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Offer(Vec<(TaskKey, Secrets)>),
    Fetch(TaskKey),
}

pub fn path(paths: &Paths) -> PathBuf {
    paths.state.join("keys")
}

/// Gives the tasks whose keys the scheduler then holds.
pub fn offer(paths: &Paths, keys: Vec<(TaskKey, Secrets)>) -> io::Result<Vec<TaskKey>> {
    exchange(paths, &Request::Offer(keys))
}

pub fn fetch(paths: &Paths, task: TaskKey) -> Option<Secrets> {
    exchange(paths, &Request::Fetch(task)).ok().flatten()
}

fn exchange<T: DeserializeOwned>(paths: &Paths, request: &Request) -> io::Result<T> {
    // A scheduler that hangs must not cost a runner its lease.
    progress::while_waiting(|| {
        let stream = socket::with_short_path(&path(paths), |short| UnixStream::connect(short))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        message::write(&stream, request)?;
        message::read(&stream)
    })
}
