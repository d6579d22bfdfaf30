//! Syncs an interactive run whenever its agent waits for input and the project has changed.

use std::time::{Duration, Instant};

use super::LiveSync;
use super::live::current_checkout;
use crate::domain::agent::attention::AgentState;
use crate::domain::change::Digest;
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::engine::runner::job::Job;
use crate::error::Result;
use crate::workspace::sync::git::Checkout;
use crate::workspace::sync::project_fingerprint;

const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// The wait between two looks at the project is at least this many times as long as a look takes.
const IDLE_FACTOR: u32 = 20;

/// Returns whether the run syncs by itself.
pub fn is_on(task: &Task, run: &Run) -> bool {
    task.spec.interactive && run.sync.is_automatic.unwrap_or(task.spec.auto_sync)
}

/// Watches the project for one run.
#[derive(Default)]
pub struct ProjectWatcher {
    next_look: Option<Instant>,
    /// The project at the last look, and at the last sync. Only a project that has stayed the same for two looks is
    /// synced, so that a `git pull` or a formatter is not caught half way.
    seen: Option<ProjectState>,
    synced: Option<ProjectState>,
}

type ProjectState = (Digest, Option<Checkout>);

impl ProjectWatcher {
    /// Syncs if that is due. Returns how soon to call this again, or `None` if the run does not sync by itself.
    pub fn poll(&mut self, job: &Job, sync: &LiveSync) -> Result<Option<Duration>> {
        let run = job.store.run(job.key)?;
        if !is_on(&job.task, &run) || super::require_syncable(&job.task, Some(&run)).is_err() {
            return Ok(None);
        }
        if run.agent_state() != Some(AgentState::Waiting) {
            // The agent's next turn may remove the conflict that has stopped a sync.
            self.synced.take_if(|_| run.sync.refusal.is_some());
            return Ok(Some(MIN_INTERVAL));
        }
        let started = Instant::now();
        if let Some(wait) = self.next_look.and_then(|next| next.checked_duration_since(started)) {
            return Ok(Some(wait));
        }
        let state = Some((project_fingerprint(&job.project)?, current_checkout(job)));
        let is_settled = std::mem::replace(&mut self.seen, state.clone()) == state;
        let interval = MIN_INTERVAL.max(started.elapsed() * if is_settled { IDLE_FACTOR } else { 1 });
        if is_settled && self.synced != state {
            self.synced = state;
            // The run shows a refusal to the user.
            if let Err(error) = sync.run(job, true) {
                tracing::info!("the automatic sync failed: {}", error.chain());
            }
        }
        self.next_look = Some(Instant::now() + interval);
        Ok(Some(interval))
    }
}
