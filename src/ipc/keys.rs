//! Model keys on their way from a command to the scheduler, and from there to a runner. They are only ever in memory.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{message, socket};
use crate::config::places::Places;
use crate::domain::model::Secret;
use crate::domain::task::TaskKey;

/// A process that has been stopped must not hang the one at the other end.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// One task's, by their variables: its model's key, and what its actions need.
pub type Secrets = BTreeMap<String, Secret>;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Offer(Vec<(TaskKey, Secrets)>),
    Fetch(TaskKey),
}

pub fn path(places: &Places) -> PathBuf {
    places.state.join("keys")
}

/// Gives the tasks whose keys the scheduler then holds.
pub fn offer(places: &Places, keys: Vec<(TaskKey, Secrets)>) -> io::Result<Vec<TaskKey>> {
    exchange(places, &Request::Offer(keys))
}

pub fn fetch(places: &Places, task: TaskKey) -> Option<Secrets> {
    exchange(places, &Request::Fetch(task)).ok().flatten()
}

fn exchange<T: DeserializeOwned>(places: &Places, request: &Request) -> io::Result<T> {
    let stream = socket::at(&path(places), |short| UnixStream::connect(short))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    message::write(&stream, request).and_then(|()| message::read(&stream))
}
