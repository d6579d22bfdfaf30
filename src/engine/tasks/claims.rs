//! Lists the claims that runs hold, and the tasks that wait for each.

use jiff::Timestamp;
use serde::Serialize;

use crate::domain::queue::SchedulingInfo;
use crate::domain::task::TaskState;
use crate::engine::Engine;
use crate::engine::ipc::live::LiveDirectory;
use crate::error::Result;
use crate::policy::queue::claims;

/// A resource that a run holds.
#[derive(Serialize)]
pub struct HeldClaim {
    /// `task:ID`, a path or glob, or a name such as `db:staging`.
    pub resource: String,
    pub task: String,
    pub run: String,
    pub project: std::path::PathBuf,
    /// When the runner's lease expires unless it is renewed. It is `None` while the run has no runner.
    pub expires_at: Option<Timestamp>,
    /// The ids of the queued tasks that wait for the resource.
    pub waiting: Vec<String>,
}

/// Returns every claim of every unfinished run. Each run also holds the claim `task:ID` on its own task.
pub fn held(Engine { paths, store }: &Engine) -> Result<Vec<HeldClaim>> {
    store.read_transaction(|| {
        let queued = store.queue_entries(TaskState::Queued)?;
        let mut held_claims = Vec::new();
        for run in store.unfinished_runs()? {
            let entry = store.queue_entry(run.task)?;
            let lease_left = LiveDirectory::of(paths, run.key).lease().time_left();
            let declared = entry.scheduling.claims.iter().filter(|claim| run.is_live() || claims::is_named(claim));
            for (index, resource) in [format!("task:{}", entry.id)].into_iter().chain(declared.cloned()).enumerate() {
                let held = SchedulingInfo { claims: vec![resource.clone()], ..entry.scheduling.clone() };
                let wants = |scheduling: &SchedulingInfo| {
                    index > 0 && scheduling.every.is_none() && claims::conflict(scheduling, &held, false).is_some()
                };
                held_claims.push(HeldClaim {
                    resource,
                    task: entry.id.clone(),
                    run: format!("{}.{}", entry.id, run.number),
                    project: entry.scheduling.project.clone(),
                    expires_at: lease_left.and_then(|lease_left| Timestamp::now().checked_add(lease_left).ok()),
                    waiting: queued
                        .iter()
                        .filter(|other| wants(&other.scheduling))
                        .map(|other| other.id.clone())
                        .collect(),
                });
            }
        }
        Ok(held_claims)
    })
}
