//! Watches the agent in a sandbox: serves its requests, and tracks whether it is working, idle or waiting.

mod requests;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::job::Job;
use super::session::SessionSandbox;
use crate::agent::protocol::RunnerReply;
use crate::domain::agent::attention::{ActivityTracker, AgentState, WaitReason};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::run::{Ending, Run};
use crate::engine::actions::ActionDispatcher;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::forge::agent_reads::AgentReads;
use crate::error::Result;
use crate::gateway::ledger::Ledger;
use crate::terminal::live::LiveScreen;
use crate::workspace::base::Base;

/// How long an agent must stop working before that is shown. It pauses briefly between tool calls, which must not alert
/// the user.
const IDLE_DEBOUNCE: Duration = Duration::from_secs(1);

/// How long the agent gets to show the gateway's refusal and save its conversation, before the run is ended.
const HALT_GRACE: Duration = Duration::from_secs(2);

/// Watches one running agent, and answers its requests.
pub struct AgentMonitor<'a> {
    pub job: &'a Job,
    pub base: Arc<Base>,
    pub screen: Arc<LiveScreen>,
    /// The gateway's account of the agent's model calls, if the task has a model.
    pub ledger: Option<Arc<Ledger>>,
    /// The text that `checkrein agent brief` prints.
    pub brief: String,
    pub env: BTreeMap<String, String>,
    pub actions: ActionDispatcher,
    pub grants: SharedGrants,
    pub sandbox: Rc<dyn SessionSandbox>,
    /// How long the agent may show no activity before the run is marked as silent.
    pub silent_after: Duration,
    pub state: MonitorState,
}

/// What the monitor remembers from one update to the next.
#[derive(Default)]
pub struct MonitorState {
    /// The agent's state and wait reason as they were last written to the store.
    stored_state: Option<AgentState>,
    stored_wait: Option<WaitReason>,
    idle_since: Option<Instant>,
    is_silent: bool,
    /// When the monitor first saw that the gateway refuses further model calls, as it does once a budget is used up.
    halted_at: Option<Instant>,
    /// Whether the stop hook, which the agent calls when it is about to stop, has already told it to continue. The hook
    /// does so only once.
    was_sent_back: bool,
    /// The change on which `agent check` last passed.
    last_passing_change: Option<Change>,
    /// The stop hooks that are answered once no gate is open.
    waiting_stop_hooks: Vec<oneshot::Sender<RunnerReply>>,
    /// How many of the gateway's added messages have been written to the store.
    stored_notices: usize,
    has_stored_title: bool,
    forge_reads: AgentReads,
}

/// What the sandbox's session needs to know about the agent to enforce the time budgets.
#[derive(Default)]
pub struct AgentStatus {
    /// Whether the agent waits for the user, the provider or an action. That time costs no budget.
    pub is_waiting: bool,
    /// When the agent last showed any activity, including a model call.
    pub last_activity: Option<Instant>,
    /// How soon to update again, if nothing happens before.
    pub next_update: Option<Duration>,
    /// The ending and the reason, if the gateway has halted the run and the grace period is over.
    pub halt: Option<(Ending, String)>,
}

impl AgentMonitor<'_> {
    /// Works out the agent's state, and stores any change in the run. `is_held` means that a gate or a pause explains
    /// any silence.
    pub fn update(&mut self, last_activity: Instant, is_held: bool) -> Result<AgentStatus> {
        let traffic = self.ledger.as_ref().map(|ledger| ledger.traffic()).unwrap_or_default();
        self.store_notices()?;
        self.store_title(traffic.first_prompt.as_ref())?;
        self.answer_stop_hooks()?;
        let is_running_action = self.actions.is_busy();
        let is_held = is_held || self.actions.is_busy();
        let is_interactive = self.job.task.spec.interactive;
        let is_calling_model = traffic.in_flight > 0;
        if is_calling_model {
            self.screen.clear_bell();
        }
        let last_activity = if is_calling_model || is_held {
            Instant::now()
        } else {
            traffic.last_call.unwrap_or(last_activity).max(last_activity)
        };
        let signs = self.screen.signs();
        let tracker = ActivityTracker {
            is_interactive,
            cues: signs.cues,
            is_calling_model,
            has_final_reply: traffic.turn_is_over,
            has_bracketed_paste: signs.has_bracketed_paste,
            is_starting: self.ledger.is_some() && self.job.task.spec.starts_with_goal() && traffic.last_call.is_none(),
            silence: last_activity.elapsed(),
            is_running_tool: traffic.tools_called_at.is_some_and(|since| self.is_running_tool(since, signs.last_typed)),
            title_age: traffic.last_call.map_or(signs.title_age, |call| call.elapsed().min(signs.title_age)),
        };

        let mut state = tracker.state();
        if state == AgentState::Working {
            self.state.idle_since = None;
        } else {
            self.state.idle_since.get_or_insert_with(Instant::now);
        }
        let debounce_left = self.state.idle_since.and_then(|since| IDLE_DEBOUNCE.checked_sub(since.elapsed()));
        if debounce_left.is_some() {
            state = AgentState::Working;
        }
        let mut wait = traffic.wait.clone();
        if wait.is_none()
            && state == AgentState::Working
            && let Some(error) = &traffic.last_error
        {
            wait = Some(WaitReason {
                description: format!("its model, whose last call failed: {error}"),
                needs_user: false,
            });
        }
        self.store_state(state, wait)?;
        let time_to_silence = self.silent_after.checked_sub(tracker.silence).filter(|left| !left.is_zero());
        let is_silent = time_to_silence.is_none() && state != AgentState::Waiting;
        if self.state.is_silent != is_silent {
            self.state.is_silent = is_silent;
            self.job.update(|run| run.set_silent_since(is_silent.then(jiff::Timestamp::now)))?;
        }
        // A command or a write that ends a silence does not wake the runner, so a silent agent is polled.
        let time_to_silence = time_to_silence.or(is_silent.then_some(IDLE_DEBOUNCE));
        let grace = traffic
            .halt
            .as_ref()
            .map(|_| HALT_GRACE.saturating_sub(self.state.halted_at.get_or_insert_with(Instant::now).elapsed()));
        let tracker_change = if is_held { None } else { tracker.next_change() };
        Ok(AgentStatus {
            is_waiting: is_running_action || traffic.wait.is_some() || (is_interactive && state == AgentState::Waiting),
            last_activity: Some(last_activity),
            next_update: [tracker_change, debounce_left, grace, time_to_silence].into_iter().flatten().min(),
            halt: if grace == Some(Duration::ZERO) { traffic.halt } else { None },
        })
    }

    /// Returns whether the tool calls that the model has made `since` are still running.
    ///
    /// A tool that starts no command, such as that of an MCP server, is taken to run until the user types, because the user
    /// may have interrupted it.
    fn is_running_tool(&self, since: Instant, last_typed: Option<Instant>) -> bool {
        self.sandbox.is_running_command_since(since)
            || (!self.sandbox.has_started_command_since(since) && last_typed.is_none_or(|typed| typed < since))
    }

    /// Stores the messages that the gateway has added to the conversation, so that a retry can keep them in place.
    fn store_notices(&mut self) -> Result<()> {
        let Some(notices) =
            self.ledger.as_ref().and_then(|ledger| ledger.notices_if_more_than(self.state.stored_notices))
        else {
            return Ok(());
        };
        self.state.stored_notices = notices.len();
        self.job.update(|run| run.observed.notices = notices)
    }

    /// Titles the run of an agent that has no goal from its first prompt.
    fn store_title(&mut self, first_prompt: Option<&String>) -> Result<()> {
        if first_prompt.is_none() || self.state.has_stored_title || self.job.task.spec.goal.is_some() {
            return Ok(());
        }
        self.state.has_stored_title = true;
        self.job.record_progress([], |run| run.observed.title = first_prompt.cloned())
    }

    /// Writes the agent's state and wait reason to the run, if either has changed.
    fn store_state(&mut self, state: AgentState, wait: Option<WaitReason>) -> Result<()> {
        let previous = self.state.stored_state;
        if previous == Some(state) && self.state.stored_wait == wait {
            return Ok(());
        }
        let event = (previous.unwrap_or(AgentState::Working) != state).then_some(Event::AgentState { state });
        let is_first = previous.is_none() && wait.is_none();
        self.state.stored_state = Some(state);
        self.state.stored_wait = wait.clone();
        let update = |run: &mut Run| {
            run.set_agent_state(state);
            run.set_wait(wait);
        };
        if is_first { self.job.record_progress(event, update) } else { self.job.update_with_events(event, update) }
    }
}
