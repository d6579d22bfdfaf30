//! Model keys on their way from a command to the scheduler, and from there to a runner. They are only ever in memory.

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

#[derive(Serialize, Deserialize)]
pub enum Request {
    Offer(Vec<(TaskKey, Secret)>),
    Fetch(TaskKey),
}

pub fn path(places: &Places) -> PathBuf {
    places.state.join("keys")
}

/// Gives the tasks whose keys the scheduler then holds.
pub fn offer(places: &Places, keys: Vec<(TaskKey, Secret)>) -> io::Result<Vec<TaskKey>> {
    exchange(places, &Request::Offer(keys))
}

pub fn fetch(places: &Places, task: TaskKey) -> Option<Secret> {
    exchange(places, &Request::Fetch(task)).ok().flatten()
}

fn exchange<T: DeserializeOwned>(places: &Places, request: &Request) -> io::Result<T> {
    let stream = socket::at(&path(places), |short| UnixStream::connect(short))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    message::write(&stream, request).and_then(|()| message::read(&stream))
}
