//! The gateway's record of one run: the tokens that it has used, its transcript, what it is waiting for, and why it
//! must end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::lock;
use super::reply::ModelReply;
use super::route::ApiFormat;
use crate::config::settings::providers::Prices;
use crate::domain::agent::attention::WaitReason;
use crate::domain::event::Event;
use crate::domain::model::Usage;
use crate::domain::model::transcript::{ToolCall, TranscriptEntry};
use crate::domain::run::{Denial, Ending};
use crate::domain::task::Budget;
use crate::domain::text;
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
    /// What the call that most recently began to wait is waiting for.
    pub wait: Option<WaitReason>,
    /// How and why the run must end, once the gateway has decided that it must.
    pub halt: Option<(Ending, String)>,
    /// The error of the last failed call, unless a call has succeeded since.
    pub last_error: Option<String>,
}

#[derive(Default)]
struct LedgerState {
    traffic: ModelTraffic,
    usage: Option<Usage>,
    transcript: TranscriptTracker,
    /// The current waits, keyed by a number that gives their order.
    waits: BTreeMap<u64, WaitReason>,
    /// Whether any call has offered tools. If so, calls without tools are side calls, which do not end a turn.
    uses_tools: bool,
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
    is_finished: bool,
}

/// A guard that shows the run as waiting until it is dropped.
pub struct WaitGuard<'a> {
    ledger: &'a Ledger,
    number: u64,
}

impl Ledger {
    pub fn new(budget: Budget, prices: Prices, observer: Box<dyn LedgerObserver>) -> Self {
        Self { budget, prices, observer, state: Mutex::default() }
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

    pub(super) fn record(&self, event: Event) {
        self.observer.record(vec![event]);
    }

    /// Records that a call failed.
    pub(super) fn record_error(&self, model: &str, status: u16, message: &str) {
        self.record(Event::ModelError { model: model.into(), status, message: message.into() });
        self.update(|state| state.traffic.last_error = Some(format!("{status}, {message}")));
    }

    /// Asks for the run to end. If this is called twice, the first reason is kept.
    pub(super) fn halt(&self, ending: Ending, reason: String) {
        self.update(|state| {
            state.traffic.halt.get_or_insert((ending, reason));
        });
    }

    /// Shows the run as waiting for `what` until the returned guard is dropped.
    pub(super) fn wait(&self, what: String, needs_user: bool) -> WaitGuard<'_> {
        self.update(|state| {
            let number = state.waits.keys().next_back().map_or(0, |last| last + 1);
            state.waits.insert(number, WaitReason { description: what, needs_user });
            WaitGuard { ledger: self, number }
        })
    }

    /// Records the new part of a request's history, and starts a call if the budget allows it. An error says why the
    /// run may make no more calls.
    pub(super) fn start_call(
        self: &Arc<Self>,
        format: ApiFormat,
        model: &str,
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
            let has_price = self.prices.for_model(model).is_some();
            if let Some(reason) = spending::refusal_reason(&self.budget, &used, traffic.in_flight, model, has_price) {
                traffic.halt.get_or_insert((Ending::OverBudget, reason));
            }
            if let Some((_, reason)) = &traffic.halt {
                return Err(reason.clone());
            }
            traffic.in_flight += 1;
            traffic.last_call = Some(Instant::now());
            state.uses_tools |= offers_tools;
            Ok(MeteredCall {
                ledger: self.clone(),
                model: model.to_owned(),
                offers_tools,
                started_at: None,
                reply: ModelReply::new(format),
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
            }
            let price_of_reply_model = reply.model.as_ref().and_then(|name| ledger.prices.for_model(name));
            let price = price_of_reply_model.or_else(|| ledger.prices.for_model(model));
            // A complete reply that reports no tokens has an unknown cost. A reply that failed or was cut short counts
            // as zero tokens, and its event says that it is incomplete.
            let mut tokens = reply.tokens();
            if !reply.is_complete || reply.error.is_some() {
                tokens.get_or_insert_default();
            }
            let cost = price.zip(tokens).map(|(price, tokens)| price.cost_of(tokens));
            let tokens = tokens.unwrap_or_default();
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
            ledger.record_error(model, 200, &text::shorten(error, 300));
        }
    }
}

impl Drop for MeteredCall {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        self.ledger.update(|state| state.waits.remove(&self.number));
    }
}
