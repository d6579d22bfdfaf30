//! Starting threads so that the log can tell them apart.

use std::io;
use std::thread::{Builder, JoinHandle};

/// Starts a named thread. What it logs belongs to the caller's current span, such as a run.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    let span = tracing::Span::current();
    Builder::new().name(name.into()).spawn(move || span.in_scope(work))
}
