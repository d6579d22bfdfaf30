//! All that the gateway knows of one run: what it has used and said, what it waits for, and why it must end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::lock;
use super::reply::Reply;
use super::route::Dialect;
use crate::config::settings::providers::Prices;
use crate::domain::agent::attention::WaitReason;
use crate::domain::event::Event;
use crate::domain::model::Usage;
use crate::domain::model::turn::{ToolCall, TranscriptEntry};
use crate::domain::run::{Denial, Ending};
use crate::domain::task::Budget;
use crate::domain::text;
use crate::policy::spending;
use crate::policy::transcript::{LONGEST_KEPT, Transcript};

pub trait Observer: Send + Sync {
    fn record(&self, events: Vec<Event>);

    /// [`Ledger::traffic`] has changed.
    fn wake(&self);
}

pub struct Ledger {
    budget: Budget,
    prices: Prices,
    observer: Box<dyn Observer>,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
pub struct Traffic {
    pub under_way: u64,
    pub answered: u64,
    pub last_call: Option<Instant>,
    /// The model's last reply asked for no tool.
    pub turn_is_over: bool,
    pub wait: Option<WaitReason>,
    pub halt: Option<(Ending, String)>,
    /// Unless a call has succeeded since.
    pub last_error: Option<String>,
}

#[derive(Default)]
struct State {
    traffic: Traffic,
    usage: Option<Usage>,
    transcript: Transcript,
    waits: BTreeMap<u64, WaitReason>,
    /// Calls without tools are side calls, unless the agent has no others.
    uses_tools: bool,
    /// The essence of each refusal that has been put to the model.
    heard: Vec<String>,
}

/// One call, from the budget's consent until its reply has ended or is dropped.
pub struct Call {
    ledger: Arc<Ledger>,
    model: String,
    offers_tools: bool,
    /// Present once the provider has begun to answer it.
    pub began: Option<Instant>,
    pub reply: Reply,
    is_settled: bool,
}

/// The run is shown as waiting for as long as this lives.
pub struct Waiting<'a>(&'a Ledger, u64);

impl Ledger {
    pub fn new(budget: Budget, prices: Prices, observer: Box<dyn Observer>) -> Self {
        Self { budget, prices, observer, state: Mutex::default() }
    }

    pub fn traffic(&self) -> Traffic {
        let state = lock(&self.state);
        Traffic { wait: state.waits.values().next_back().cloned(), ..state.traffic.clone() }
    }

    pub fn has_heard(&self, denial: &Denial) -> bool {
        let start = text::essence(&text::visible(&denial.to_string())).chars().take(300).collect::<String>();
        lock(&self.state).heard.iter().any(|line| line.starts_with(&start))
    }

    pub(super) fn record(&self, event: Event) {
        self.observer.record(vec![event]);
    }

    pub(super) fn fail(&self, model: &str, status: u16, message: &str) {
        self.record(Event::ModelError { model: model.into(), status, message: message.into() });
        self.change(|state| state.traffic.last_error = Some(format!("{status}, {message}")));
    }

    /// The first reason stands.
    pub(super) fn halt(&self, ending: Ending, reason: String) {
        self.change(|state| _ = state.traffic.halt.get_or_insert((ending, reason)));
    }

    pub(super) fn wait(&self, what: String, needs_developer: bool) -> Waiting<'_> {
        self.change(|state| {
            let number = state.waits.keys().next_back().map_or(0, |last| last + 1);
            state.waits.insert(number, WaitReason { what, needs_developer });
            Waiting(self, number)
        })
    }

    /// Takes in what is new in a request. An error is why the run may make no more calls.
    pub(super) fn open(
        self: &Arc<Self>,
        dialect: Dialect,
        model: &str,
        history: &[TranscriptEntry],
        offers_tools: bool,
    ) -> Result<Call, String> {
        self.change(|state| {
            let fresh = state.transcript.take(history);
            for event in &fresh.events {
                if let Event::Prompt { text, .. } | Event::ToolResult { text, .. } = event {
                    let lines = text.split("checkrein: denied ").skip(1).take(100);
                    state.heard.extend(lines.map(|rest| text::essence(&text::shorten(rest, 1000))));
                }
            }
            self.observer.record(fresh.events);
            let looping = fresh.repeated.filter(|(count, _)| self.budget.repeats.is_some_and(|most| *count >= most));
            let looping = looping.map(|(count, step)| {
                (
                    Ending::Looping,
                    format!(
                        "the same step failed {count} times, which is budget.repeats: {}",
                        text::shorten(&step, 200)
                    ),
                )
            });
            let (used, traffic) = (state.usage.unwrap_or(Usage::NOTHING), &mut state.traffic);
            let spent =
                spending::refusal(&self.budget, &used, traffic.under_way, model, self.prices.of(model).is_some());
            traffic.halt = traffic.halt.take().or(looping).or(spent.map(|reason| (Ending::OverBudget, reason)));
            if let Some((_, reason)) = &traffic.halt {
                return Err(reason.clone());
            }
            (traffic.under_way, traffic.last_call) = (traffic.under_way + 1, Some(Instant::now()));
            state.uses_tools |= offers_tools;
            let (ledger, model, reply) = (self.clone(), model.to_owned(), Reply::new(dialect));
            Ok(Call { ledger, model, offers_tools, began: None, reply, is_settled: false })
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.observer.wake();
        result
    }
}

impl Call {
    pub fn settle(&mut self) {
        if std::mem::replace(&mut self.is_settled, true) {
            return;
        }
        let Self { ledger, model, reply, .. } = &*self;
        ledger.change(|state| {
            let traffic = &mut state.traffic;
            (traffic.under_way, traffic.last_call) = (traffic.under_way - 1, Some(Instant::now()));
            let Some(began) = self.began else { return };
            (traffic.answered, traffic.last_error) = (traffic.answered + 1, None);
            if reply.is_over && (self.offers_tools || !state.uses_tools) {
                traffic.turn_is_over = reply.calls.is_empty();
            }
            let price = reply.model.iter().chain([model]).find_map(|name| ledger.prices.of(name));
            // A whole reply that tells no tokens was not free. One that was cut short is marked as such.
            let tokens = reply.tokens().or((!reply.is_over || reply.error.is_some()).then(Default::default));
            let cost = price.zip(tokens).map(|(price, tokens)| price.of(tokens));
            let tokens = tokens.unwrap_or_default();
            state.usage.get_or_insert(Usage::NOTHING).add(tokens, cost);
            reply.calls.values().for_each(|call| state.transcript.expect(call));
            let turn = Event::ModelCall {
                model: model.clone(),
                tokens,
                cost,
                millis: u64::try_from(began.elapsed().as_millis()).unwrap_or(u64::MAX),
                is_whole: reply.is_over,
                text: text::abridge(&reply.text, LONGEST_KEPT),
            };
            let calls = reply.calls.values().map(|ToolCall { id, name, input }| Event::ToolCall {
                id: id.clone(),
                name: name.clone(),
                input: text::abridge(input, LONGEST_KEPT),
            });
            ledger.observer.record([turn].into_iter().chain(calls).collect());
        });
        reply.error.iter().for_each(|error| ledger.fail(model, 200, &text::shorten(error, 300)));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.settle();
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.waits.remove(&self.1));
    }
}
