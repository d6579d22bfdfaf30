//! Evidence on its way to the store. It is written in batches by a thread, so that the filter never waits.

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
use crate::os::progress;
use crate::os::thread;

/// How long an event waits for others to share its commit.
const GATHERING: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Journal {
    waiting: Arc<Mutex<Waiting>>,
    /// Only a batch's first event wakes the thread, with `None`. A flush does with where to answer.
    calls: Sender<Option<Sender<Result<()>>>>,
}

#[derive(Default)]
struct Waiting {
    events: Vec<(Timestamp, Event)>,
    /// Those that the thread has taken count until they are in the store.
    unstored: usize,
}

impl Journal {
    pub fn start(paths: &Paths, run: RunKey) -> Result<Self> {
        let (store, paths) = (Store::open(paths)?, paths.clone());
        let ((calls, heard), waiting) = (channel(), Arc::<Mutex<Waiting>>::default());
        let shared = waiting.clone();
        thread::spawn("journal", move || write(&store, &paths, run, &shared, &heard)).cannot("start the journal")?;
        Ok(Self { waiting, calls })
    }

    pub fn record(&self, event: Event) {
        let mut waiting = lock(&self.waiting);
        waiting.events.push((Timestamp::now(), event));
        waiting.unstored += 1;
        if waiting.events.len() == 1 {
            // If the thread is gone, the event stays unstored and the next flush fails.
            let _ = self.calls.send(None);
        }
    }

    /// Returns once all that was recorded before is in the store. It is on the disk with the next ordinary write.
    pub fn flush(&self) -> Result<()> {
        if lock(&self.waiting).unstored == 0 {
            return Ok(());
        }
        let (done, written) = channel();
        // If the thread is gone, `done` is dropped with the message and the wait below fails.
        let _ = self.calls.send(Some(done));
        progress::while_waiting(|| written.recv()).cannot("store the evidence")?
    }
}

/// A batch that cannot be written is kept, and tried again with the next.
fn write(
    store: &Store,
    paths: &Paths,
    run: RunKey,
    waiting: &Mutex<Waiting>,
    calls: &Receiver<Option<Sender<Result<()>>>>,
) {
    let mut batch = Vec::new();
    let _watched = progress::watch_this_thread();
    while let Ok(call) = progress::while_waiting(|| calls.recv()) {
        let waiter = call.or_else(|| calls.recv_timeout(GATHERING).ok()?);
        batch.append(&mut lock(waiting).events);
        let record = || super::record_all(store, run, &batch);
        let written = match &waiter {
            _ if batch.is_empty() => Ok(false),
            Some(_) => store.transaction_nosync(record),
            None => record(),
        };
        let written = written.map(|is_news| {
            lock(waiting).unstored -= std::mem::take(&mut batch).len();
            if is_news {
                wake::announce(paths);
            }
        });
        if let Some(waiter) = waiter {
            let _ = waiter.send(written);
        }
    }
}

fn lock(waiting: &Mutex<Waiting>) -> MutexGuard<'_, Waiting> {
    waiting.lock().unwrap_or_else(PoisonError::into_inner)
}
