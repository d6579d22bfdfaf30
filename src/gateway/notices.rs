//! Inserts the user's answers to gates and their other messages into a conversation, and keeps each in its place.
//!
//! The agent does not know about these messages, so they are inserted again in every request. A history that changed
//! would miss the provider's prompt cache, and newer Claude models refuse one.

use std::collections::HashMap;

use super::holds::GateNotice;
use super::request::ModelRequestBody;
use crate::domain::change::Digest;
use crate::domain::model::transcript::{PlacedNotice, ToolCall, ToolResult, TranscriptEntry};
use crate::domain::text;
use crate::secrets;

/// A tool result in a request's history.
struct LocatedResult {
    /// The index of the message or item that holds the result.
    item: usize,
    /// Identifies the result in this request and in every later one.
    key: String,
    result: ToolResult,
    /// Whether the model has not spoken since.
    is_new: bool,
}

/// Adds to `placed` the notices from `take_pending` that the model still needs, and inserts all of `placed` into `body`.
/// `was_held` says whether this call had to wait for a gate.
pub fn insert(
    body: &mut ModelRequestBody,
    placed: &mut Vec<PlacedNotice>,
    take_pending: impl FnOnce() -> Vec<GateNotice>,
    was_held: bool,
) {
    let results = locate_results(body);
    if let Some(newest) = results.last().filter(|result| result.is_new) {
        let is_in_new_results = |line: &str| {
            let mut new_results = results.iter().filter(|located| located.is_new);
            new_results.any(|located| text::alphanumerics(&located.result.text).contains(&text::alphanumerics(line)))
        };
        for notice in take_pending() {
            let line = match notice {
                GateNotice::Denied(line) if !is_in_new_results(&line) => line,
                GateNotice::Approved(line) if was_held => line,
                GateNotice::Denied(_) | GateNotice::Approved(_) => continue,
            };
            // The store masks secrets, and a retry must insert exactly the same text.
            placed.push(PlacedNotice { after: newest.key.clone(), text: secrets::masker().mask_text(&line) });
        }
    }
    if placed.is_empty() {
        return;
    }
    let mut anchors: Vec<_> = results.into_iter().map(|located| (located.item, located.key)).collect();
    anchors.extend(locate_prompts(body));
    anchors.sort_by_key(|(item, _)| *item);
    // Going backwards keeps the earlier indexes valid.
    for (item, key) in anchors.iter().rev() {
        for notice in placed.iter().rev().filter(|notice| notice.after == *key) {
            body.insert_message(item + 1, &notice.text);
        }
    }
}

/// Adds the messages from `take_pending` to `placed`, after the newest tool result or prompt of `body`. They are not
/// taken if the model has spoken last.
pub fn place_messages(
    body: &ModelRequestBody,
    placed: &mut Vec<PlacedNotice>,
    take_pending: impl FnOnce() -> Vec<String>,
) {
    let last_reply = body.entries_by_item().filter(|(_, entry)| entry.is_from_model()).last().map(|(item, _)| item);
    let result = locate_results(body).pop().filter(|result| result.is_new).map(|result| result.key);
    let prompt = || locate_prompts(body).pop().filter(|(item, _)| Some(*item) > last_reply).map(|(_, key)| key);
    if let Some(key) = result.or_else(prompt) {
        let place = |text: String| PlacedNotice { after: key.clone(), text: secrets::masker().mask_text(&text) };
        placed.extend(take_pending().into_iter().map(place));
    }
}

/// Lists the user's texts in a request, each with the index of its item and a key that it has in every later request.
fn locate_prompts(body: &ModelRequestBody) -> Vec<(usize, String)> {
    let mut prompts = Vec::new();
    let mut occurrences = HashMap::<Digest, usize>::new();
    for (item, entry) in body.entries_by_item() {
        if let TranscriptEntry::Text { role, text } = entry
            && role == "user"
        {
            let digest = Digest::of(text.trim().as_bytes());
            let occurrence = occurrences.entry(digest).or_default();
            *occurrence += 1;
            prompts.push((item, format!("prompt-{}-{occurrence}", digest.short())));
        }
    }
    prompts
}

/// Lists the tool results of a request in order.
///
/// An id alone does not identify a result. A Gemini call may have none, and some local servers use the same id in every
/// reply. The text does not either, because agents shorten old results.
fn locate_results(body: &ModelRequestBody) -> Vec<LocatedResult> {
    let mut results: Vec<LocatedResult> = Vec::new();
    let mut unanswered: Vec<ToolCall> = Vec::new();
    let mut occurrences = HashMap::<Digest, usize>::new();
    let mut answered = 0;
    for (item, entry) in body.entries_by_item() {
        if entry.is_from_model() {
            answered = results.len();
        }
        match entry {
            TranscriptEntry::Call(call) => unanswered.push(call),
            TranscriptEntry::Result(result) => {
                let call =
                    unanswered.iter().position(|call| call.id == result.id).map(|index| unanswered.remove(index));
                // A call without an id has its tool's name instead, so its input is needed to tell it from others.
                let input = call.filter(|call| call.id == call.name).map(|call| call.input).unwrap_or_default();
                let digest = Digest::of(format!("{}\0{input}", result.id).as_bytes());
                let occurrence = occurrences.entry(digest).or_default();
                *occurrence += 1;
                results.push(LocatedResult {
                    item,
                    key: format!("{}-{occurrence}", digest.short()),
                    result,
                    is_new: false,
                });
            }
            TranscriptEntry::Text { .. } => {}
        }
    }
    for result in &mut results[answered..] {
        result.is_new = true;
    }
    results
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::gateway::route::ApiFormat;

    /// Returns a Gemini request in which the tool `run` is called once with each of `commands`, without ids.
    fn request(commands: &[&str]) -> ModelRequestBody {
        let turns = commands.iter().flat_map(|command| {
            [
                json!({ "role": "model", "parts": [{ "functionCall": { "name": "run", "args": { "command": command } } }] }),
                json!({ "role": "user", "parts": [{ "functionResponse": { "name": "run", "response": {} } }] }),
            ]
        });
        let body = json!({ "contents": turns.collect::<Value>() });
        ModelRequestBody::parse(ApiFormat::Gemini, body.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_notice_stays_after_its_own_call_when_calls_have_no_id() {
        let mut placed = Vec::new();
        let mut positions = |commands: &[&str], pending: Vec<GateNotice>| {
            let mut body = request(commands);
            insert(&mut body, &mut placed, || pending, true);
            let items = body.json["contents"].as_array().unwrap().iter().enumerate();
            items.filter(|(_, item)| item["parts"][0]["text"] == "No").map(|(index, _)| index).collect::<Vec<_>>()
        };
        assert_eq!(positions(&["ls", "push"], vec![GateNotice::Denied("No".into())]), [4]);
        assert_eq!(positions(&["ls", "push", "ls", "push"], vec![]), [4]);
        // The agent has compacted its history.
        assert_eq!(positions(&["make", "test"], vec![]), [0usize; 0]);
    }
}
