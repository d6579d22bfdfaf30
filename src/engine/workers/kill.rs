//! How a kill finds out whether it has reached a run's worker, without the store.
//!
//! A file in the run's live directory names the worker for as long as the run may have processes there.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::time::{Duration, Instant};

use crate::domain::text;
use crate::engine::ipc::live::LiveDirectory;
use crate::error::{Error, Result};

/// How long a kill waits for the workers to confirm it.
const TIMEOUT: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The worker on which a run may have processes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerInUse {
    pub name: String,
    pub lease: Duration,
}

impl WorkerInUse {
    pub fn record(&self, live: &LiveDirectory) -> io::Result<()> {
        live.create()?;
        let draft = live.worker_file().with_extension("new");
        fs::write(&draft, format!("{} {}", self.lease.as_millis(), self.name))?;
        fs::rename(draft, live.worker_file())
    }

    pub fn read(live: &LiveDirectory) -> Option<Self> {
        // The file is renamed into place, so it is either whole or absent.
        let text = fs::read_to_string(live.worker_file()).ok()?;
        let (millis, name) = text.split_once(' ')?;
        Some(Self { name: name.into(), lease: Duration::from_millis(millis.parse().ok()?) })
    }

    pub fn forget(live: &LiveDirectory) {
        // If the file stays, a kill reports a worker that it need not reach.
        let _ = fs::remove_file(live.worker_file());
    }
}

/// Waits until the runners of these killed `runs` have stopped them. Each reaches its own worker, so all do it at once.
pub fn wait_for_workers(runs: &[&LiveDirectory]) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    let mut waiting = runs.to_vec();
    loop {
        waiting.retain(|run| run.worker_file().exists());
        if waiting.is_empty() || Instant::now() >= deadline {
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    let mut unreached = BTreeMap::<WorkerInUse, usize>::new();
    for worker in waiting.into_iter().filter_map(WorkerInUse::read) {
        *unreached.entry(worker).or_default() += 1;
    }
    let Some(lease) = unreached.keys().map(|worker| worker.lease).max() else { return Ok(()) };
    let names: Vec<_> =
        unreached.iter().map(|(worker, runs)| format!("{} ({})", worker.name, text::count(*runs, "run"))).collect();
    Err(Error::host(format!("the kill has not reached the worker {}", names.join(", "))).hint(format!(
        "it takes effect there once the worker is back in contact; without contact, a worker freezes its runs after {}",
        text::duration(lease)
    )))
}
