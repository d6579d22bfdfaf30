//! Waiting for the store to reach some state, without polling it.

use std::time::{Duration, Instant};

use super::Context;
use crate::error::Result;
use crate::ipc::wake::Watcher;

/// Calls `look` now and after each change, until it gives something. `None` if `patience` runs out first.
pub fn until<T>(
    context: &Context,
    patience: Option<Duration>,
    look: impl FnMut(&Watcher) -> Result<Option<T>>,
) -> Result<Option<T>> {
    woken_by(Watcher::new(&context.places)?, context, patience, look)
}

pub fn woken_by<T>(
    watcher: Watcher,
    context: &Context,
    patience: Option<Duration>,
    mut look: impl FnMut(&Watcher) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let deadline = patience.map(|patience| Instant::now() + patience);

    loop {
        if let Some(found) = look(&watcher)? {
            return Ok(Some(found));
        }
        super::scheduler::revive(context)?;
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(None);
        }
        watcher.wait(deadline);
    }
}
