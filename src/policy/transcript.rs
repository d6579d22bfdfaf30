//! Follows an agent's conversation with its model, to record new messages and to notice when the agent is looping.
//!
//! Every request to a model repeats the whole conversation so far, so most of each request has been seen before.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::model::transcript::{self, ToolCall, ToolResult, TranscriptEntry};
use crate::domain::text;

/// The maximum size of one text in the evidence, in bytes.
pub const MAX_TEXT_BYTES: usize = 64 * 1024;

/// What has been seen so far of one run's conversation.
#[derive(Default)]
pub struct TranscriptTracker {
    /// The messages that have been recorded. Each is its digest and the number of identical messages before it in the
    /// request, because a user may well say "go on" twice.
    seen: HashSet<(Digest, usize)>,
    /// The ids of the tool calls that the model has made in this run. A resumed conversation also has older calls.
    call_ids: HashSet<String>,
    /// How often each tool call has failed since the agent last tried a new one. Two calls count as the same if they
    /// have the same tool and the same input.
    failures: HashMap<Digest, u64>,
    /// Every distinct tool call that the agent has tried.
    tried: HashSet<Digest>,
}

/// What one request added to the conversation.
#[derive(Default)]
pub struct TranscriptUpdate {
    /// An event for each new prompt and each new tool result.
    pub events: Vec<Event>,
    /// Of the tool calls that failed in this request, the one that has failed most often, as that count and a summary
    /// of the call.
    pub repeated: Option<(u64, String)>,
}

impl TranscriptTracker {
    /// Records a tool call from the model's reply, so that its result is later recognised as part of this run.
    pub fn record_call(&mut self, call: &ToolCall) {
        if !call.id.is_empty() {
            self.call_ids.insert(call.id.clone());
        }
    }

    /// Compares the conversation in a request with what has been seen before, and returns what is new.
    pub fn observe_request(&mut self, history: &[TranscriptEntry]) -> TranscriptUpdate {
        let last_reply = history.iter().rposition(TranscriptEntry::is_from_model);
        let mut update = TranscriptUpdate::default();
        let mut occurrences = HashMap::<Digest, usize>::new();
        let mut unanswered_calls: Vec<&ToolCall> = Vec::new();
        for (index, entry) in history.iter().enumerate() {
            // Marks a message as seen, and returns whether it is new.
            let mut mark_seen = |identity: String| {
                let digest = Digest::of(identity.as_bytes());
                let count = occurrences.entry(digest).or_default();
                let is_new = self.seen.insert((digest, *count));
                *count += 1;
                is_new
            };
            match entry {
                TranscriptEntry::Call(call) => unanswered_calls.push(call),
                TranscriptEntry::Text { .. } if entry.is_from_model() => {}
                TranscriptEntry::Text { role, text } => {
                    if mark_seen(format!("{role}\0{text}")) {
                        update
                            .events
                            .push(Event::Prompt { role: role.clone(), text: text::abridge(text, MAX_TEXT_BYTES) });
                    }
                }
                TranscriptEntry::Result(ToolResult { id, failed, text }) => {
                    let position = unanswered_calls.iter().position(|call| call.id == *id);
                    let call = position.map(|position| unanswered_calls.remove(position));
                    // A result is identified by its id and not by its text, because agents shorten old results.
                    let is_new = mark_seen(format!("\0{id}"));
                    let is_from_this_run = Some(index) > last_reply || self.call_ids.contains(id);
                    if is_new && is_from_this_run {
                        let text = text::abridge(text, MAX_TEXT_BYTES);
                        update.events.push(Event::ToolResult { id: id.clone(), failed: *failed, text });
                        if let Some(call) = call {
                            update.repeated = update.repeated.max(self.count_failures(call, *failed));
                        }
                    }
                }
            }
        }
        update
    }

    /// Records the outcome of a tool call. If it failed, returns how often the same call has failed, with a summary.
    ///
    /// Any call that has not been tried before resets all the counts, because tests that fail between one edit and the
    /// next are progress, not a loop.
    fn count_failures(&mut self, call: &ToolCall, failed: bool) -> Option<(u64, String)> {
        let mut input: Value = serde_json::from_str(&call.input).unwrap_or_else(|_| call.input.as_str().into());
        if let Some(arguments) = input.as_object_mut() {
            // A model may describe the same call in different words each time.
            arguments.shift_remove("description");
        }
        let digest = Digest::of(format!("{}\0{input}", call.name).as_bytes());
        if self.tried.insert(digest) {
            self.failures.clear();
        }
        let count = self.failures.entry(digest).or_default();
        *count = if failed { *count + 1 } else { 0 };
        failed.then(|| (*count, transcript::summarize_call(&call.name, &call.input)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Appends a tool call and its result to `history`.
    fn step(history: &mut Vec<TranscriptEntry>, input: &str, failed: bool) {
        let id = history.len().to_string();
        history.push(TranscriptEntry::Call(ToolCall { id: id.clone(), name: "run".into(), input: input.into() }));
        history.push(TranscriptEntry::Result(ToolResult { id, failed, text: String::new() }));
    }

    fn most_repeats(steps: &[&str]) -> u64 {
        let mut transcript = TranscriptTracker::default();
        let mut history = Vec::new();
        let counts = steps.iter().filter_map(|input| {
            step(&mut history, input, input.starts_with("test"));
            transcript.observe_request(&history).repeated
        });
        counts.max().unwrap().0
    }

    #[test]
    fn only_failures_with_nothing_new_between_them_add_up() {
        assert_eq!(most_repeats(&["test", "test", "test"]), 3);
        assert_eq!(most_repeats(&["look", "test", "look", "test", "look", "test"]), 3);
        assert_eq!(most_repeats(&["test", "edit 1", "test", "edit 2", "test"]), 1);
    }

    #[test]
    fn a_resumed_history_and_a_repeated_request_add_nothing() {
        let mut transcript = TranscriptTracker::default();
        let mut history = Vec::new();
        for _ in 0..5 {
            step(&mut history, "test", true);
        }
        let update = transcript.observe_request(&history);
        assert_eq!(update.events.len(), 1);
        assert_eq!(update.repeated.unwrap().0, 1);
        assert!(transcript.observe_request(&history).events.is_empty());
    }
}
