//! Starting threads so that the log can tell them apart, and locking what they share.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

/// Starts a named thread. What it logs belongs to the caller's current span, such as a run.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    let span = tracing::Span::current();
    // With a box, the standard library's code for starting a thread is not compiled again for each caller.
    let work: Box<dyn FnOnce() -> T + Send> = Box::new(move || span.in_scope(work));
    Builder::new().name(name.into()).spawn(work)
}

/// Locks `shared`, even if a thread has panicked while it held the lock. That panic has been logged already.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
