//! The gateway's record of one run: the tokens that it has used, its transcript, what it is waiting for, and why it
//! must end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::lock;
use super::reply::ModelReply;
use super::request::ModelRequestBody;
use super::route::ApiFormat;
use crate::config::settings::providers::Prices;
use crate::domain::agent::attention::WaitReason;
use crate::domain::event::Event;
use crate::domain::model::transcript::{PlacedNotice, ToolCall, TranscriptEntry};
use crate::domain::model::{TokenCounts, Usage};
use crate::domain::run::{Denial, Ending};
use crate::domain::task::Budget;
use crate::domain::text;
use crate::policy::mask::Masker;
use crate::policy::spending;
use crate::policy::transcript::{MAX_TEXT_BYTES, TranscriptTracker};

/// Receives what the ledger learns. The runner implements this.
pub trait LedgerObserver: Send + Sync {
    /// Stores `events` as evidence.
    fn record(&self, events: Vec<Event>);

    /// Signals that the value of [`Ledger::traffic`] has changed.
    fn wake(&self);
}

/// Counts one run's model calls, and enforces its budget.
pub struct Ledger {
    budget: Budget,
    prices: Prices,
    observer: Box<dyn LedgerObserver>,
    state: Mutex<LedgerState>,
    /// The messages that the gateway has added to the conversation, in this run and in those that it resumes.
    pub(super) notices: Mutex<Vec<PlacedNotice>>,
}

/// The state of a run's model calls at one moment.
#[derive(Clone, Default)]
pub struct ModelTraffic {
    /// How many calls have started and not finished.
    pub in_flight: u64,
    /// How many finished calls the provider accepted.
    pub answered: u64,
    /// When a call last started or finished.
    pub last_call: Option<Instant>,
    /// Whether the model's last reply called no tool.
    pub turn_is_over: bool,
    /// When the model's last reply began, if it called tools whose results the agent has not sent yet. A tool with which the
    /// model asks the user something does not count.
    pub tools_called_at: Option<Instant>,
    /// What the call that most recently began to wait is waiting for.
    pub wait: Option<WaitReason>,
    /// How and why the run must end, once the gateway has decided that it must.
    pub halt: Option<(Ending, String)>,
    /// The error of the last failed call, unless a call has succeeded since.
    pub last_error: Option<String>,
    /// The start of the user's prompt in the first call of the agent's own conversation.
    pub first_prompt: Option<String>,
}

#[derive(Default)]
struct LedgerState {
    traffic: ModelTraffic,
    usage: Option<Usage>,
    /// The first model that the provider has used and that has no price.
    unpriced_model: Option<String>,
    transcript: TranscriptTracker,
    /// The current waits, keyed by a number that gives their order.
    waits: BTreeMap<u64, WaitReason>,
    /// Whether any call has offered tools. If so, calls without tools are side calls, which do not end a turn.
    uses_tools: bool,
    /// Whether any call has offered a tool that starts a subagent.
    uses_subagents: bool,
    /// The denials that have appeared in the model's input, normalized for comparison.
    denials_seen: Vec<String>,
}

/// One model call, from when the budget allows it until its reply ends or is dropped.
pub struct MeteredCall {
    ledger: Arc<Ledger>,
    model: String,
    offers_tools: bool,
    /// When the call was sent. This is set only once the provider has accepted the call.
    pub started_at: Option<Instant>,
    pub reply: ModelReply,
    /// The route's own headers, whose values an error in the reply may quote.
    pub masker: Masker,
    is_finished: bool,
}

/// A guard that shows the run as waiting until it is dropped.
pub struct WaitGuard {
    ledger: Arc<Ledger>,
    number: u64,
}

impl Ledger {
    pub fn new(budget: Budget, prices: Prices, notices: Vec<PlacedNotice>, observer: Box<dyn LedgerObserver>) -> Self {
        Self { budget, prices, observer, state: Mutex::default(), notices: Mutex::new(notices) }
    }

    /// Returns the messages that the gateway has added to the conversation, if there are more than `known`.
    pub fn notices_if_more_than(&self, known: usize) -> Option<Vec<PlacedNotice>> {
        Some(lock(&self.notices)).filter(|notices| notices.len() > known).map(|notices| notices.clone())
    }

    pub fn traffic(&self) -> ModelTraffic {
        let state = lock(&self.state);
        ModelTraffic { wait: state.waits.values().next_back().cloned(), ..state.traffic.clone() }
    }

    /// Returns whether the text of `denial` has appeared in the model's input.
    pub fn model_has_seen(&self, denial: &Denial) -> bool {
        let start =
            text::alphanumerics(&text::escape_invisible(&denial.to_string())).chars().take(300).collect::<String>();
        lock(&self.state).denials_seen.iter().any(|line| line.starts_with(&start))
    }

    /// Returns whether `body` continues the agent's own conversation, and is neither a side call nor a subagent's.
    pub(super) fn is_main_conversation(&self, body: &ModelRequestBody) -> bool {
        let mut state = lock(&self.state);
        if body.offers_tools() {
            state.uses_subagents |= body.offers_subagents();
            return body.offers_subagents() == state.uses_subagents;
        }
        // Before an agent's first call with tools, a side call is told apart by having no reply of the model in it.
        !state.uses_tools && body.entries_by_item().any(|(_, entry)| entry.is_from_model())
    }

    /// Remembers the user's prompt in `body`, unless an earlier call had one.
    pub(super) fn record_first_prompt(&self, body: &ModelRequestBody) {
        let traffic = &mut lock(&self.state).traffic;
        if traffic.first_prompt.is_none() {
            // An agent puts its own context before the prompt.
            traffic.first_prompt = body.history().iter().rev().find_map(TranscriptEntry::title);
        }
    }

    pub(super) fn record(&self, event: Event) {
        self.observer.record(vec![event]);
    }

    /// Records that a call failed.
    pub(super) fn record_error(&self, model: &str, status: u16, message: &str) {
        self.record(Event::ModelError { model: model.into(), status, message: message.into() });
        self.update(|state| state.traffic.last_error = Some(format!("{status}, {message}")));
    }

    /// Records that the connection broke after a call was sent.
    pub(super) fn record_lost_call(&self, model: &str, reason: &str) {
        self.record_error(model, 502, reason);
        let text =
            "a model call was cut off after it was sent, so the provider may have billed more than is counted here";
        self.record(Event::Note { text: text.into() });
    }

    /// Asks for the run to end. If this is called twice, the first reason is kept.
    pub(super) fn halt(&self, ending: Ending, reason: String) {
        self.update(|state| {
            state.traffic.halt.get_or_insert((ending, reason));
        });
    }

    /// Shows the run as waiting for `what` until the returned guard is dropped.
    pub(super) fn wait(self: &Arc<Self>, what: String, needs_user: bool) -> WaitGuard {
        self.update(|state| {
            let number = state.waits.keys().next_back().map_or(0, |last| last + 1);
            state.waits.insert(number, WaitReason { description: what, needs_user });
            WaitGuard { ledger: self.clone(), number }
        })
    }

    /// Records the new part of a request's history, and starts a call if the budget allows it. An error says why the
    /// run may make no more calls. `other_models` are those that the provider may use for the call besides `model`.
    pub(super) fn start_call(
        self: &Arc<Self>,
        format: ApiFormat,
        model: &str,
        other_models: &[String],
        history: &[TranscriptEntry],
        offers_tools: bool,
    ) -> Result<MeteredCall, String> {
        self.update(|state| {
            let fresh = state.transcript.observe_request(history);
            for event in &fresh.events {
                if let Event::Prompt { text, .. } | Event::ToolResult { text, .. } = event {
                    let lines = text.split("checkrein: denied ").skip(1).take(100);
                    state.denials_seen.extend(lines.map(|rest| text::alphanumerics(&text::shorten(rest, 1000))));
                }
            }
            self.observer.record(fresh.events);
            let traffic = &mut state.traffic;
            if let Some((count, tool_call)) = fresh.repeated
                && self.budget.repeats.is_some_and(|limit| count >= limit)
            {
                let tool_call = text::shorten(&tool_call, 200);
                let reason = format!("the same step failed {count} times, which is budget.repeats: {tool_call}");
                traffic.halt.get_or_insert((Ending::Looping, reason));
            }
            let used = state.usage.unwrap_or(Usage::ZERO);
            let mut models = [model].into_iter().chain(other_models.iter().map(String::as_str));
            let unpriced =
                state.unpriced_model.as_deref().or(models.find(|name| self.prices.for_model(name).is_none()));
            let refusal = spending::refusal_reason(
                &self.budget,
                &used,
                traffic.in_flight,
                unpriced.unwrap_or(model),
                unpriced.is_none(),
            );
            if let Some(reason) = refusal {
                traffic.halt.get_or_insert((Ending::OverBudget, reason));
            }
            if let Some((_, reason)) = &traffic.halt {
                return Err(reason.clone());
            }
            traffic.in_flight += 1;
            traffic.last_call = Some(Instant::now());
            if offers_tools {
                traffic.tools_called_at = None;
            }
            state.uses_tools |= offers_tools;
            Ok(MeteredCall {
                ledger: self.clone(),
                model: model.to_owned(),
                offers_tools,
                started_at: None,
                reply: ModelReply::new(format),
                masker: Masker::default(),
                is_finished: false,
            })
        })
    }

    /// Changes the state under its lock, and then wakes the observer.
    fn update<T>(&self, change: impl FnOnce(&mut LedgerState) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.observer.wake();
        result
    }
}

impl MeteredCall {
    /// Adds the call's tokens and cost to the ledger, and records its reply. Calling this method again does nothing.
    pub fn finish(&mut self) {
        if std::mem::replace(&mut self.is_finished, true) {
            return;
        }
        let Self { ledger, model, reply, .. } = &*self;
        ledger.update(|state| {
            let traffic = &mut state.traffic;
            traffic.in_flight -= 1;
            traffic.last_call = Some(Instant::now());
            let Some(started_at) = self.started_at else { return };
            traffic.answered += 1;
            traffic.last_error = None;
            if reply.is_complete && (self.offers_tools || !state.uses_tools) {
                traffic.turn_is_over = reply.calls.is_empty();
                let is_working = !reply.calls.is_empty() && !reply.calls.values().any(ToolCall::asks_the_user);
                traffic.tools_called_at = is_working.then_some(started_at);
            }
            let main_model =
                reply.model.as_ref().filter(|name| ledger.prices.for_model(name).is_some()).unwrap_or(model);
            let iterations = reply.iterations();
            // A complete reply that reports no tokens has an unknown cost. A reply that failed or was cut short counts
            // as zero tokens, and its event says that it is incomplete.
            let is_unreported = iterations.is_empty() && reply.is_complete && reply.error.is_none();
            let mut cost = (!is_unreported).then_some(0.0);
            let mut tokens = TokenCounts::default();
            for iteration in iterations {
                // A route may have its own name for the main model, and only that name may have a price.
                let own_model = iteration.model.as_ref().filter(|name| Some(*name) != reply.model.as_ref());
                let name = own_model.unwrap_or(main_model);
                let price = ledger.prices.for_model(name);
                if price.is_none() {
                    state.unpriced_model.get_or_insert_with(|| text::shorten(name, 200));
                }
                cost = cost.zip(price).map(|(sum, price)| sum + price.cost_of(iteration.tokens));
                tokens.add(iteration.tokens);
            }
            state.usage.get_or_insert(Usage::ZERO).add(tokens, cost);
            for call in reply.calls.values() {
                state.transcript.record_call(call);
            }
            let turn = Event::ModelCall {
                model: model.clone(),
                tokens,
                cost,
                millis: u64::try_from(started_at.elapsed().as_millis()).unwrap_or(u64::MAX),
                is_whole: reply.is_complete,
                text: text::abridge(&reply.text, MAX_TEXT_BYTES),
            };
            let calls = reply.calls.values().map(|ToolCall { id, name, input }| Event::ToolCall {
                id: id.clone(),
                name: name.clone(),
                input: text::abridge(input, MAX_TEXT_BYTES),
            });
            ledger.observer.record([turn].into_iter().chain(calls).collect());
        });
        if let Some(error) = &reply.error {
            ledger.record_error(model, 200, &text::shorten(&self.masker.mask_known_only(error), 300));
        }
    }
}

impl Drop for MeteredCall {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        self.ledger.update(|state| state.waits.remove(&self.number));
    }
}
