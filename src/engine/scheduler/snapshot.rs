//! The queue and the machine as they are now. The scheduler acts on this, and everyone else explains by it.

use jiff::Timestamp;

use crate::config::settings::Settings;
use crate::domain::queue::{BlockReason, QueueEntry};
use crate::domain::run::Phase;
use crate::domain::task::{TaskKey, TaskState};
use crate::engine::Engine;
use crate::engine::ipc::switches::Switches;
use crate::error::Result;
use crate::policy::queue::admission::{AdmissionStep, QueueSnapshot};

pub fn read(engine: &Engine, settings: &Settings, keyless: Vec<(TaskKey, String)>) -> Result<QueueSnapshot> {
    with(engine, settings, keyless, || engine.store.entries(TaskState::Queued))
}

/// The same, less tasks far down the queue that could only wait for a slot. So a long queue does not slow each decision.
pub fn read_front(engine: &Engine, settings: &Settings, keyless: Vec<(TaskKey, String)>) -> Result<QueueSnapshot> {
    let length = settings.queue.slots.saturating_add(8);
    let scene = with(engine, settings, keyless, || engine.store.front_of_queue(length))?;
    let plan = scene.plan();
    let has_no_slot = |(_, step): &(_, AdmissionStep)| matches!(step, AdmissionStep::Wait(BlockReason::Slot { of, .. }) if of.is_empty());
    if plan.len() < length || plan.iter().take(length).any(has_no_slot) {
        Ok(scene)
    } else {
        read(engine, settings, scene.missing_keys)
    }
}

fn with(
    Engine { paths, store }: &Engine,
    settings: &Settings,
    keyless: Vec<(TaskKey, String)>,
    queued: impl FnOnce() -> Result<Vec<QueueEntry>>,
) -> Result<QueueSnapshot> {
    store.snapshot(|| {
        let queued = queued()?;
        let before = queued.iter().flat_map(|entry| &entry.scheduling.after);
        let predecessors =
            before.filter_map(|key| Some(store.id_and_state(*key).transpose()?.map(|found| (*key, found))));
        let applying = store.unfinished_runs()?.into_iter().filter(|run| run.phase() == Phase::Operating);
        // Read last, so that no task seems to have been queued in the future.
        let now = Timestamp::now();
        Ok(QueueSnapshot {
            now,
            admission: Switches::of(paths).admission(),
            rules: settings.queue.clone(),
            running: store.entries(TaskState::Running)?,
            applying: applying.map(|run| store.entry(run.task)).collect::<Result<_>>()?,
            predecessors: predecessors.collect::<Result<_>>()?,
            missing_keys: keyless,
            awaiting_approval: store.unsigned()?.into_iter().collect(),
            free_memory: free_memory(),
            // A limit on free space holds only where the file system reports any.
            free_disk: rustix::fs::statvfs(&paths.state)
                .ok()
                .filter(|it| it.f_blocks > 0)
                .map(|it| it.f_bavail.saturating_mul(it.f_frsize)),
            spent: store.spent_in_a_day(now)?,
            queued,
        })
    })
}

fn free_memory() -> Option<u64> {
    // A limit on free memory holds only where the kernel reports it.
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes: u64 =
        table.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}
