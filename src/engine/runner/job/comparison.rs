//! The job of a thread that runs the checks on a tree that the change is compared with.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Job;
use crate::domain::event::Event;
use crate::domain::run::ComparedTree;
use crate::engine::ipc::live::RunnerThread;
use crate::error::Result;
use crate::os::progress;

/// How the thread that started a comparison steers it.
#[derive(Default)]
pub struct ComparisonControl {
    is_cancelled: AtomicBool,
    /// This is set once the result is needed.
    time_limit: OnceLock<Duration>,
}

impl ComparisonControl {
    /// Says that the result is needed now, and that the checks may take `time_limit` in all.
    pub fn require_within(&self, time_limit: Duration) {
        self.time_limit.get_or_init(|| time_limit);
    }

    pub fn time_limit(&self) -> Option<Duration> {
        self.time_limit.get().copied()
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::SeqCst);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::SeqCst)
    }
}

impl Job {
    /// Opens the job for one comparison. It records only what reaches beyond its sandbox, because its commands, writes
    /// and denials are not the agent's.
    pub fn for_comparison(&self, tree: ComparedTree, control: Arc<ComparisonControl>) -> Result<Self> {
        // Only this job may wait for the user to supply the secrets or to repair the settings.
        self.role_env_secrets()?;
        self.settings()?;
        let thread = match self.runner_thread {
            RunnerThread::LiveApply => RunnerThread::LiveApplyComparison,
            _ => RunnerThread::Comparison(tree),
        };
        let events =
            self.event_writer.keeping_only(|event| matches!(event, Event::Host { .. } | Event::Connection { .. }));
        Ok(Self { comparison: Some(control), ..self.for_thread(events, thread)? })
    }

    pub fn is_comparison(&self) -> bool {
        self.comparison.is_some()
    }

    /// Returns the limit on the time of a comparison's sandbox, once there is one.
    pub fn comparison_time_limit(&self) -> Option<Duration> {
        self.comparison.as_ref()?.time_limit()
    }

    /// Waits for a message for the whole of `timeout`, which [`Self::next_message`] does not do in a comparison.
    pub fn sleep_until_woken(&self, timeout: Duration) {
        // Both a message and a timeout end the sleep.
        let _ = progress::while_waiting(|| self.inbox.recv_timeout(timeout));
    }
}
