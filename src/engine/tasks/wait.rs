//! Waiting for the store to reach some state, without polling it.

use std::time::{Duration, Instant};

use crate::engine::Context;
use crate::engine::ipc::wake::Watcher;
use crate::error::Result;

/// Calls `look` now and after each change, until it gives something. `None` if `patience` runs out first.
pub fn until<T>(
    context: &Context,
    timeout: Option<Duration>,
    look: impl FnMut(&Watcher) -> Result<Option<T>>,
) -> Result<Option<T>> {
    woken_by(Watcher::new(&context.paths)?, context, timeout, look)
}

pub fn woken_by<T>(
    watcher: Watcher,
    context: &Context,
    timeout: Option<Duration>,
    mut look: impl FnMut(&Watcher) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let deadline = timeout.map(|timeout| Instant::now() + timeout);

    loop {
        if let Some(found) = look(&watcher)? {
            return Ok(Some(found));
        }
        crate::engine::control::scheduler::revive(context)?;
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(None);
        }
        watcher.wait(deadline);
    }
}
