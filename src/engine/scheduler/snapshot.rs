//! Reads the current state of the queue and the machine. The scheduler plans from this snapshot, and the front ends
//! explain the queue from it.

use jiff::Timestamp;

use crate::config::settings::Settings;
use crate::domain::queue::{BlockReason, QueueEntry};
use crate::domain::task::{TaskKey, TaskState};
use crate::engine::Engine;
use crate::engine::ipc::switches::Switches;
use crate::error::Result;
use crate::policy::queue::admission::{AdmissionDecision, QueueSnapshot};

/// How many tasks beyond the number of slots [`read_front`] reads, in case some at the front cannot start.
const LOOKAHEAD: usize = 8;

/// Reads the whole queue. `missing_keys` lists the tasks whose API keys the scheduler lacks.
pub fn read(engine: &Engine, settings: &Settings, missing_keys: Vec<(TaskKey, String)>) -> Result<QueueSnapshot> {
    read_with(engine, settings, missing_keys, || engine.store.queue_entries(TaskState::Queued))
}

/// Reads the queue, but leaves out the tasks near its end that could only be waiting for a slot. A long queue then does
/// not slow each decision.
pub fn read_front(engine: &Engine, settings: &Settings, missing_keys: Vec<(TaskKey, String)>) -> Result<QueueSnapshot> {
    // A task far back may be for a worker that has free slots.
    if !settings.workers.is_empty() {
        return read(engine, settings, missing_keys);
    }
    let length = settings.queue.slots.saturating_add(LOOKAHEAD);
    let snapshot = read_with(engine, settings, missing_keys, || engine.store.front_of_queue(length))?;
    let plan = snapshot.plan();
    // A slot with an empty scope is one of the whole queue's, as opposed to one of a role, an agent or a provider.
    let waits_for_queue_slot = |decision: &AdmissionDecision| matches!(decision, AdmissionDecision::Wait(BlockReason::Slot { scope, .. }) if scope.is_empty());
    if plan.len() < length || plan.iter().take(length).any(|(_, decision)| waits_for_queue_slot(decision)) {
        Ok(snapshot)
    } else {
        read(engine, settings, snapshot.missing_keys)
    }
}

fn read_with(
    Engine { paths, store }: &Engine,
    settings: &Settings,
    missing_keys: Vec<(TaskKey, String)>,
    queued: impl FnOnce() -> Result<Vec<QueueEntry>>,
) -> Result<QueueSnapshot> {
    store.read_transaction(|| {
        let queued = queued()?;
        let mut predecessors = Vec::new();
        for key in queued.iter().flat_map(|entry| entry.scheduling.after.iter().chain(&entry.scheduling.behind)) {
            if let Some(id_and_state) = store.id_and_state(*key)? {
                predecessors.push((*key, id_and_state));
            }
        }
        let applying = store.operating_tasks()?;
        // The time is read last, so that no task seems to have been queued in the future.
        let now = Timestamp::now();
        Ok(QueueSnapshot {
            now,
            admission: Switches::of(paths).admission(),
            rules: settings.queue.clone(),
            running: store.queue_entries(TaskState::Running)?,
            applying: applying.into_iter().map(|task| store.queue_entry(task)).collect::<Result<_>>()?,
            predecessors: predecessors.into_iter().collect(),
            missing_keys,
            awaiting_approval: store.rounds_awaiting_approval()?.into_iter().collect(),
            free_memory: free_memory(),
            // A limit on free space holds only where the file system reports any.
            free_disk: rustix::fs::statvfs(&paths.state)
                .ok()
                .filter(|file_system| file_system.f_blocks > 0)
                .map(|file_system| file_system.f_bavail.saturating_mul(file_system.f_frsize)),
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
