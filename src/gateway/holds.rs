//! Pauses model calls while a gate waits for the user, and queues the user's answers for the model to read afterwards.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::lock;
use super::messages::AgentMessages;

const MAX_PENDING_NOTICES: usize = 32;

/// A shared handle to one run's [`ModelHold`]s, and to the [`GateNotice`]s that the model has not been given yet.
#[derive(Clone, Default)]
pub struct ModelHolds(Arc<HoldsState>);

#[derive(Default)]
struct HoldsState {
    /// How many holds exist.
    count: watch::Sender<usize>,
    notices: Mutex<Vec<GateNotice>>,
    messages: AgentMessages,
}

/// A guard that keeps any model call from starting until it is dropped.
pub struct ModelHold(ModelHolds);

/// A message that tells the model how the user answered a gate.
pub enum GateNotice {
    /// A denial. It is added to the next request unless a tool result already contains it.
    Denied(String),
    /// An approval. It is added only if the agent went on without waiting for the command's result.
    Approved(String),
}

impl ModelHolds {
    pub fn hold(&self) -> ModelHold {
        self.0.count.send_modify(|count| *count += 1);
        ModelHold(self.clone())
    }

    pub fn is_held(&self) -> bool {
        *self.0.count.borrow() > 0
    }

    pub fn messages(&self) -> &AgentMessages {
        &self.0.messages
    }

    /// Queues `notice` for the next model call.
    pub fn queue_notice(&self, notice: GateNotice) {
        let mut notices = lock(&self.0.notices);
        if notices.len() < MAX_PENDING_NOTICES {
            notices.push(notice);
        }
    }

    /// Waits until there is no hold, and returns whether there was one.
    pub(super) async fn wait_until_released(&self) -> bool {
        let mut count = self.0.count.subscribe();
        let is_held = *count.borrow() > 0;
        // This fails only if the sender is dropped, and `self` owns the sender.
        let _ = count.wait_for(|count| *count == 0).await;
        is_held
    }

    pub(super) fn take_notices(&self) -> Vec<GateNotice> {
        std::mem::take(&mut lock(&self.0.notices))
    }
}

impl Drop for ModelHold {
    fn drop(&mut self) {
        let Self(ModelHolds(state)) = self;
        state.count.send_modify(|count| *count -= 1);
    }
}
