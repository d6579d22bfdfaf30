//! Queues a run's events and writes them to the store in batches on a thread, so that the filter never waits for the
//! store.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;

use crate::config::paths::Paths;
use crate::domain::event::Event;
use crate::domain::run::RunKey;
use crate::engine::ipc::wake;
use crate::engine::store::Store;
use crate::error::{ErrorContext, Result};
use crate::os::{progress, thread};

/// How long an event waits for others that can share its transaction.
const BATCH_DELAY: Duration = Duration::from_millis(100);

/// A handle through which any thread of a runner can record events.
#[derive(Clone)]
pub struct EventWriter {
    queue: Arc<Mutex<EventQueue>>,
    /// Wakes the writing thread. The first event of a batch sends `None`, and a flush sends a channel for the result.
    wake_sender: Sender<Option<Sender<Result<()>>>>,
    /// Says which events this handle records. It drops the others.
    should_record: fn(&Event) -> bool,
}

#[derive(Default)]
struct EventQueue {
    events: Vec<(Timestamp, Event)>,
    /// How many events are not in the store yet, including those that the thread has taken from `events`.
    unstored: usize,
}

impl EventWriter {
    /// Starts the writing thread, which has its own connection to the store.
    pub fn start(paths: &Paths, run: RunKey) -> Result<Self> {
        let paths = paths.clone();
        Self::start_with(move || {
            // The connection is opened here, so that the run need not wait for it. A failure is tried again with each batch.
            let mut connection = Store::open(&paths);
            move |batch: &[(Timestamp, Event)], is_flush| {
                if connection.is_err() {
                    connection = Store::open(&paths);
                }
                let store = connection.as_ref().map_err(Clone::clone)?;
                let record = || super::record_all(store, run, batch);
                let has_changed_summary = if is_flush { store.transaction_nosync(record)? } else { record()? };
                if has_changed_summary {
                    wake::announce_change(&paths);
                }
                Ok(())
            }
        })
    }

    /// Starts a writing thread that passes each batch to the function that `open` returns. That is also told whether a
    /// flush waits for the batch.
    pub fn start_with<Write: FnMut(&[(Timestamp, Event)], bool) -> Result<()>>(
        open: impl FnOnce() -> Write + Send + 'static,
    ) -> Result<Self> {
        let (wake_sender, wake_receiver) = channel();
        let queue = Arc::<Mutex<EventQueue>>::default();
        let shared_queue = queue.clone();
        let write = move || {
            let _watched = progress::watch_this_thread();
            write_batches(open(), &shared_queue, &wake_receiver);
        };
        thread::spawn("event-writer", write).cannot("start the event writer")?;
        Ok(Self { queue, wake_sender, should_record: |_| true })
    }

    /// Returns a handle that records only the events for which `should_record` is true.
    pub fn keeping_only(&self, should_record: fn(&Event) -> bool) -> Self {
        Self { should_record, ..self.clone() }
    }

    /// Queues an event without waiting for the store.
    pub fn record(&self, event: Event) {
        if !(self.should_record)(&event) {
            return;
        }
        let mut queue = lock(&self.queue);
        queue.events.push((Timestamp::now(), event));
        queue.unstored += 1;
        if queue.events.len() == 1 {
            // If the thread is gone, the event stays unstored and the next flush fails.
            let _ = self.wake_sender.send(None);
        }
    }

    /// Waits until every event recorded so far is in the store. They are synced to the disk only with the next
    /// transaction that syncs.
    pub fn flush(&self) -> Result<()> {
        if lock(&self.queue).unstored == 0 {
            return Ok(());
        }
        let (done, written) = channel();
        // If the thread is gone, `done` is dropped with the message and the wait below fails.
        let _ = self.wake_sender.send(Some(done));
        progress::while_waiting(|| written.recv()).cannot("store the evidence")?
    }
}

/// Runs the writing thread. A batch that cannot be written is kept, and tried again with the next one.
fn write_batches(
    mut write: impl FnMut(&[(Timestamp, Event)], bool) -> Result<()>,
    queue: &Mutex<EventQueue>,
    wake_receiver: &Receiver<Option<Sender<Result<()>>>>,
) {
    let mut batch = Vec::new();
    while let Ok(flush_request) = progress::while_waiting(|| wake_receiver.recv()) {
        let waiter = flush_request.or_else(|| wake_receiver.recv_timeout(BATCH_DELAY).ok()?);
        batch.append(&mut lock(queue).events);
        let written = if batch.is_empty() { Ok(()) } else { write(&batch, waiter.is_some()) };
        if written.is_ok() {
            lock(queue).unstored -= std::mem::take(&mut batch).len();
        }
        if let Some(waiter) = waiter {
            let _ = waiter.send(written);
        }
    }
}

fn lock(queue: &Mutex<EventQueue>) -> MutexGuard<'_, EventQueue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}
