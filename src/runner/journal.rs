//! Evidence on its way to the store. It is written in batches by a thread, so that the filter never waits.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::config::places::Places;
use crate::domain::event::Event;
use crate::domain::run::RunKey;
use crate::error::{Attempt, Result};
use crate::ipc::wake;
use crate::store::Store;

/// How long an event waits for others to share its commit.
const GATHERING: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Journal(Sender<Entry>);

enum Entry {
    Event(Timestamp, Box<Event>),
    Flush(Sender<Result<()>>),
}

impl Journal {
    pub fn start(places: &Places, run: RunKey) -> Result<Self> {
        let (store, places) = (Store::open(places)?, places.clone());
        let (sender, entries) = channel();
        std::thread::Builder::new().spawn(move || write(&store, &places, run, &entries)).cannot("start the journal")?;
        Ok(Self(sender))
    }

    pub fn record(&self, event: Event) {
        let _ = self.0.send(Entry::Event(Timestamp::now(), Box::new(event)));
    }

    /// Returns once all that was recorded before is in the store.
    pub fn flush(&self) -> Result<()> {
        let (done, written) = channel();
        let _ = self.0.send(Entry::Flush(done));
        written.recv().cannot("store the evidence")?
    }
}

/// A batch that cannot be written is kept, and tried again with the next.
fn write(store: &Store, places: &Places, run: RunKey, entries: &Receiver<Entry>) {
    let mut batch = Vec::new();
    while let Ok(mut entry) = entries.recv() {
        let deadline = Instant::now() + GATHERING;
        let waiter = loop {
            match entry {
                Entry::Event(at, event) => batch.push((at, *event)),
                Entry::Flush(waiter) => break Some(waiter),
            }
            match deadline.checked_duration_since(Instant::now()).map(|left| entries.recv_timeout(left)) {
                Some(Ok(next)) => entry = next,
                _ => break None,
            }
        };
        let written = if batch.is_empty() { Ok(false) } else { store.record_all(run, &batch) };
        let written = written.map(|is_news| {
            batch.clear();
            if is_news {
                wake::announce(places);
            }
        });
        if let Some(waiter) = waiter {
            let _ = waiter.send(written);
        }
    }
}
