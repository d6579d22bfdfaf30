//! How a kill finds out whether it has reached a run's worker, without the store.
//!
//! A file in the run's live directory names the worker for as long as the run may have processes there.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::domain::text;
use crate::engine::ipc::live::LiveDirectory;
use crate::error::{Error, Result};

/// How long a kill waits for the workers to confirm it.
pub const TIMEOUT: Duration = Duration::from_secs(4);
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

    /// Records whether the worker is out of contact. Only messages depend on this, so a failure is ignored.
    pub fn set_cut_off(live: &LiveDirectory, is_cut_off: bool) {
        let marker = cut_off_marker(live);
        let _ = if is_cut_off { fs::write(marker, "") } else { fs::remove_file(marker) };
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
    let unreached = count_by_worker(waiting);
    let Some(lease) = unreached.keys().map(|worker| worker.lease).max() else { return Ok(()) };
    Err(Error::host(format!("the kill has not reached the worker {}", list(&unreached))).hint(format!(
        "it is still being tried. After {} without contact a worker freezes its runs, and ends them after its abandon_after",
        text::duration(lease)
    )))
}

/// Returns a warning that names the workers of `runs` which a pause cannot reach now, if there are any.
pub fn unreached_by_pause(runs: &[LiveDirectory]) -> Option<String> {
    let unreached = count_by_worker(runs.iter().filter(|run| cut_off_marker(run).exists()));
    let lease = unreached.keys().map(|worker| worker.lease).max()?;
    Some(format!(
        "the worker {} is out of contact. It freezes its runs within {} of the last contact",
        list(&unreached),
        text::duration(lease)
    ))
}

fn cut_off_marker(live: &LiveDirectory) -> PathBuf {
    live.worker_file().with_extension("cut")
}

fn count_by_worker<'a>(runs: impl IntoIterator<Item = &'a LiveDirectory>) -> BTreeMap<WorkerInUse, usize> {
    let mut counts = BTreeMap::new();
    for worker in runs.into_iter().filter_map(WorkerInUse::read) {
        *counts.entry(worker).or_default() += 1;
    }
    counts
}

fn list(counts: &BTreeMap<WorkerInUse, usize>) -> String {
    let describe = |(worker, runs): (&WorkerInUse, &usize)| format!("{} ({})", worker.name, text::count(*runs, "run"));
    counts.iter().map(describe).collect::<Vec<_>>().join(", ")
}
