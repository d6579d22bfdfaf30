//! One gate that waits for its answer.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::oneshot;

use crate::domain::gate::{Answerer, Gate, GateAnswer, GateId, GateRequest};
use crate::domain::text;
use crate::engine::runner::job::{Job, JobMessage};
use crate::error::Result;

/// A gate in the store, with its deadline on the monotonic clock.
pub struct PendingGate {
    pub id: GateId,
    deadline: Instant,
}

impl PendingGate {
    /// Stores a new gate for `request`, which times out as the role says.
    pub fn open(job: &Job, request: GateRequest) -> Result<Self> {
        let opened_at = Timestamp::now();
        let timeout = job.task.role.gate_timeout;
        let expires_at = opened_at.checked_add(timeout).ok();
        let gate = Gate {
            id: GateId::default(),
            run: job.key,
            request,
            opened_at,
            expires_at,
            asker_gone: false,
            answer: None,
            answered_at: None,
        };
        Ok(Self { id: job.write(|store| store.open_gate(&gate))?, deadline: Instant::now() + timeout })
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Returns the gate's answer, if it has one. Once the deadline has passed, this records a denial.
    pub fn answer(&self, job: &Job) -> Result<Option<GateAnswer>> {
        if self.time_left().is_zero() {
            let reason = format!("nobody answered within {}", text::duration(job.task.role.gate_timeout));
            job.write(|store| store.answer_gate(self.id, GateAnswer::unanswered(Answerer::Timeout, reason)))?;
        }
        Ok(job.store.gate(self.id)?.and_then(|gate| gate.answer))
    }
}

/// Asks the runner's main thread to put `request` to the user, and waits for the answer. Dropping the future wakes that
/// thread, so that it notices that the caller has gone.
pub async fn ask(sender: &Sender<JobMessage>, request: GateRequest) -> GateAnswer {
    struct WakeOnDrop<'a>(&'a Sender<JobMessage>);
    impl Drop for WakeOnDrop<'_> {
        fn drop(&mut self) {
            let _ = self.0.send(JobMessage::Wake);
        }
    }
    let _wake = WakeOnDrop(sender);
    let (reply, answer) = oneshot::channel();
    let _ = sender.send(JobMessage::ApprovalRequested(Box::new(request), reply));
    answer.await.unwrap_or_else(|_| GateAnswer::unanswered(Answerer::RunEnded, "the run has ended".into()))
}
