//! Who holds what, and who waits behind it.

use jiff::Timestamp;
use serde::Serialize;

use crate::domain::queue::SchedulingInfo;
use crate::domain::task::TaskState;
use crate::engine::Engine;
use crate::engine::ipc::live::LiveRun;
use crate::error::Result;
use crate::policy::queue::claims;

#[derive(Serialize)]
pub struct Claim {
    /// `task:ID`, a path or glob, or a name such as `db:staging`.
    pub resource: String,
    pub task: String,
    pub run: String,
    pub project: std::path::PathBuf,
    /// Unless it is renewed. Absent while the run has no runner.
    pub expires_at: Option<Timestamp>,
    pub waiting: Vec<String>,
}

pub fn held(Engine { paths, store }: &Engine) -> Result<Vec<Claim>> {
    store.snapshot(|| {
        let (queued, mut all) = (store.entries(TaskState::Queued)?, Vec::new());
        for run in store.unfinished_runs()? {
            let (entry, left) = (store.entry(run.task)?, LiveRun::of(paths, run.key).lease().time_left());
            let own = entry.scheduling.claims.iter().filter(|claim| run.is_live() || claims::is_named(claim));
            for (place, resource) in [format!("task:{}", entry.id)].into_iter().chain(own.cloned()).enumerate() {
                let held = SchedulingInfo { claims: vec![resource.clone()], ..entry.scheduling.clone() };
                let wants = |scheduling: &SchedulingInfo| {
                    place > 0 && scheduling.every.is_none() && claims::conflict(scheduling, &held, false).is_some()
                };
                all.push(Claim {
                    resource,
                    task: entry.id.clone(),
                    run: format!("{}.{}", entry.id, run.number),
                    project: entry.scheduling.project.clone(),
                    expires_at: left.and_then(|left| Timestamp::now().checked_add(left).ok()),
                    waiting: queued
                        .iter()
                        .filter(|other| wants(&other.scheduling))
                        .map(|other| other.id.clone())
                        .collect(),
                });
            }
        }
        Ok(all)
    })
}
