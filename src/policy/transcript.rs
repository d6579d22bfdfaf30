//! What is new in each request to a model, and whether the agent is going round in a circle.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::model::turn::{self, ToolCall, ToolResult, TranscriptEntry};
use crate::domain::text;

/// Of one text in the evidence.
pub const LONGEST_KEPT: usize = 64 * 1024;

#[derive(Default)]
pub struct Transcript {
    /// Each with its place among its equals in a request, since a developer may say "go on" twice.
    seen: HashSet<(Digest, usize)>,
    /// The ids of the calls that the model has made in this run. A resumed conversation has older ones.
    asked: HashSet<String>,
    /// How often each step has failed since the agent last tried anything new.
    failures: HashMap<Digest, u64>,
    tried: HashSet<Digest>,
}

#[derive(Default)]
pub struct Fresh {
    pub events: Vec<Event>,
    /// The step that has now failed most often, and how often.
    pub repeated: Option<(u64, String)>,
}

impl Transcript {
    pub fn expect(&mut self, call: &ToolCall) {
        self.asked.extend(Some(call.id.clone()).filter(|id| !id.is_empty()));
    }

    pub fn take(&mut self, history: &[TranscriptEntry]) -> Fresh {
        let last_reply = history.iter().rposition(TranscriptEntry::is_models);
        let (mut fresh, mut equals) = (Fresh::default(), HashMap::<Digest, usize>::new());
        let mut open: Vec<&ToolCall> = Vec::new();
        for (place, entry) in history.iter().enumerate() {
            let mut is_new = |identity: String| {
                let digest = Digest::of(identity.as_bytes());
                self.seen.insert((digest, *equals.entry(digest).and_modify(|count| *count += 1).or_default()))
            };
            match entry {
                TranscriptEntry::Call(call) => open.push(call),
                TranscriptEntry::Text { .. } if entry.is_models() => {}
                TranscriptEntry::Text { role, text } => {
                    let event = || Event::Prompt { role: role.clone(), text: text::abridge(text, LONGEST_KEPT) };
                    fresh.events.extend(is_new(format!("{role}\0{text}")).then(event));
                }
                // Known by its id, since agents shorten old results.
                TranscriptEntry::Result(ToolResult { id, failed, text }) => {
                    let call = open.iter().position(|call| call.id == *id).map(|at| open.remove(at));
                    if is_new(format!("\0{id}")) && (Some(place) > last_reply || self.asked.contains(id)) {
                        let text = text::abridge(text, LONGEST_KEPT);
                        fresh.events.push(Event::ToolResult { id: id.clone(), failed: *failed, text });
                        fresh.repeated = fresh.repeated.max(call.and_then(|call| self.count(call, *failed)));
                    }
                }
            }
        }
        fresh
    }

    /// Tests that fail between one edit and the next are progress, so any new step clears the counts.
    fn count(&mut self, call: &ToolCall, failed: bool) -> Option<(u64, String)> {
        let mut input: Value = serde_json::from_str(&call.input).unwrap_or_else(|_| call.input.as_str().into());
        input.as_object_mut().map(|arguments| arguments.shift_remove("description"));
        let step = Digest::of(format!("{}\0{input}", call.name).as_bytes());
        if self.tried.insert(step) {
            self.failures.clear();
        }
        let count = self.failures.entry(step).or_default();
        *count = if failed { *count + 1 } else { 0 };
        failed.then(|| (*count, turn::gist(&call.name, &call.input)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(history: &mut Vec<TranscriptEntry>, input: &str, failed: bool) {
        let id = history.len().to_string();
        history.push(TranscriptEntry::Call(ToolCall { id: id.clone(), name: "run".into(), input: input.into() }));
        history.push(TranscriptEntry::Result(ToolResult { id, failed, text: String::new() }));
    }

    fn most_repeats(steps: &[&str]) -> u64 {
        let (mut transcript, mut history) = (Transcript::default(), Vec::new());
        let counts = steps.iter().filter_map(|input| {
            step(&mut history, input, input.starts_with("test"));
            transcript.take(&history).repeated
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
        let (mut transcript, mut history) = (Transcript::default(), Vec::new());
        (0..5).for_each(|_| step(&mut history, "test", true));
        let fresh = transcript.take(&history);
        assert_eq!((fresh.events.len(), fresh.repeated.unwrap().0), (1, 1));
        assert!(transcript.take(&history).events.is_empty());
    }
}
