//! Starting threads so that the log can tell them apart, and locking what they share.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

/// Starts a named thread. What it logs belongs to the caller's current span, such as a run.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    let span = tracing::Span::current();
    Builder::new().name(name.into()).spawn(move || span.in_scope(work))
}

/// Locks `shared`, even if a thread has panicked while it held the lock. That panic has been logged already.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
