//! What only an agent's session has: the agent's requests, and whether it works, rests or waits.

mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::filter::Filter;
use super::job::Job;
use crate::domain::agent::attention::{ActivityTracker, AgentState, WaitReason};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::run::{Ending, Run};
use crate::engine::actions::ActionDispatcher;
use crate::engine::approvals::grants::SharedGrants;
use crate::error::Result;
use crate::gateway::ledger::Ledger;
use crate::terminal::live::LiveScreen;
use crate::workspace::base::Base;

/// An agent passes through rest between one step and the next, which must not ring the developer.
const SETTLING: Duration = Duration::from_secs(1);

/// For the agent to show the gateway's refusal, and save its conversation.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct AgentMonitor<'a> {
    pub job: &'a Job,
    pub base: Arc<Base>,
    pub screen: Arc<LiveScreen>,
    pub ledger: Option<Arc<Ledger>>,
    pub brief: String,
    pub env: BTreeMap<String, String>,
    pub desk: ActionDispatcher,
    pub grants: SharedGrants,
    pub filter: Arc<Filter>,
    pub silent_after: Duration,
    pub memory: MonitorState,
}

#[derive(Default)]
pub struct MonitorState {
    shown: (Option<AgentState>, Option<WaitReason>),
    resting_since: Option<Instant>,
    is_silent: bool,
    halted_at: Option<Instant>,
    was_sent_back: bool,
    /// The change on which `agent check` last passed.
    passed: Option<Change>,
}

#[derive(Default)]
pub struct AgentStatus {
    /// For the developer, the provider or an action, which costs no budget.
    pub is_waiting: bool,
    /// Of life, model calls included.
    pub last_sign: Option<Instant>,
    /// When to look again, if nothing happens before.
    pub next: Option<Duration>,
    pub halt: Option<(Ending, String)>,
}

impl AgentMonitor<'_> {
    /// Brings the run's record up to date. `is_held` says that a gate or a pause explains any silence.
    pub fn look(&mut self, last_sign: Instant, is_held: bool) -> Result<AgentStatus> {
        let (traffic, memory) =
            (self.ledger.as_ref().map(|ledger| ledger.traffic()).unwrap_or_default(), &mut self.memory);
        let (is_acting, is_held) = (self.desk.is_busy(), is_held || self.desk.is_busy());
        let (is_interactive, is_calling_model) = (self.job.task.spec.interactive, traffic.in_flight > 0);
        if is_calling_model {
            self.screen.clear_bell();
        }
        let last_sign = if is_calling_model || is_held {
            Instant::now()
        } else {
            traffic.last_call.unwrap_or(last_sign).max(last_sign)
        };
        let (cues, takes_pastes) = self.screen.cues();
        let signs = ActivityTracker {
            is_interactive,
            cues,
            is_calling_model,
            turn_is_over: traffic.turn_is_over,
            takes_pastes,
            is_starting: self.ledger.is_some() && self.job.task.spec.goal.is_some() && traffic.last_call.is_none(),
            quiet: last_sign.elapsed(),
        };

        let mut state = signs.state();
        memory.resting_since =
            (state != AgentState::Working).then(|| memory.resting_since.unwrap_or_else(Instant::now));
        let settling = memory.resting_since.and_then(|since| SETTLING.checked_sub(since.elapsed()));
        if settling.is_some() {
            state = AgentState::Working;
        }
        let failing = traffic.last_error.filter(|_| state == AgentState::Working).map(|error| WaitReason {
            what: format!("its model, whose last call failed: {error}"),
            needs_developer: false,
        });
        let wait = traffic.wait.clone().or(failing);
        if memory.shown != (Some(state), wait.clone()) {
            let event = (memory.shown.0.unwrap_or(AgentState::Working) != state).then_some(Event::AgentState { state });
            let is_first = memory.shown.0.is_none() && wait.is_none();
            memory.shown = (Some(state), wait);
            let update = |run: &mut Run| {
                run.set_agent_state(state);
                run.set_wait(memory.shown.1.clone());
            };
            if is_first { self.job.mark(event, update) } else { self.job.commit(event, update) }?;
        }
        let to_silence = self.silent_after.checked_sub(signs.quiet).filter(|left| !left.is_zero());
        let is_silent = to_silence.is_none() && state != AgentState::Waiting;
        if std::mem::replace(&mut memory.is_silent, is_silent) != is_silent {
            self.job.update(|run| run.set_silent_since(is_silent.then(jiff::Timestamp::now)))?;
        }
        // A command or a write that ends a silence wakes nobody.
        let to_silence = to_silence.or(is_silent.then_some(SETTLING));
        let grace = traffic
            .halt
            .as_ref()
            .map(|_| LAST_WORDS.saturating_sub(memory.halted_at.get_or_insert_with(Instant::now).elapsed()));
        Ok(AgentStatus {
            is_waiting: is_acting || traffic.wait.is_some() || (is_interactive && state == AgentState::Waiting),
            last_sign: Some(last_sign),
            next: [signs.next_change().filter(|_| !is_held), settling, grace, to_silence].into_iter().flatten().min(),
            halt: traffic.halt.filter(|_| grace == Some(Duration::ZERO)),
        })
    }
}
