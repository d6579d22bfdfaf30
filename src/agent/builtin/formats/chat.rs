//! OpenAI's Chat API, which most other servers speak too.

use serde_json::{Value, json};

use super::{ConversationFormat, EMPTY_REPLY, Prompt, ReplyCalls, ToolOutcome, objects, with_cache_marker};

/// The fields in which servers and proxies put a model's reasoning or its signature, and expect it back.
const REASONING_FIELDS: [&str; 5] =
    ["reasoning_details", "reasoning_content", "thinking_blocks", "extra_content", "provider_specific_fields"];

pub struct ChatFormat;

impl ConversationFormat for ChatFormat {
    fn request(&self, Prompt { model, system, tools, history }: &Prompt<'_>) -> (String, Value) {
        let tools = tools.iter().map(|tool| {
            json!({ "type": "function", "function": { "name": tool.name, "description": tool.description, "parameters": tool.schema } })
        });
        let mut messages = [&[json!({ "role": "system", "content": system })], *history].concat();
        // Other models cache without being asked, and their servers may refuse the marker.
        if model.contains("claude")
            && let [first, .., last] = &mut messages[..]
        {
            for message in [first, last] {
                message["content"] = with_cache_marker(&message["content"]);
            }
        }
        (
            "/v1/chat/completions".into(),
            json!({ "model": model, "messages": messages, "tools": tools.collect::<Value>() }),
        )
    }

    fn read_reply(&self, reply: &Value, calls: &mut ReplyCalls) -> Vec<Value> {
        let message = &reply["choices"][0]["message"];
        let mut tool_calls = Vec::new();
        for requested in objects(&message["tool_calls"]) {
            let call = calls.add(&requested["id"], &requested["function"]["name"], &requested["function"]["arguments"]);
            let function = json!({ "name": call.name, "arguments": call.valid_arguments().to_string() });
            tool_calls
                .push(with_reasoning(json!({ "id": call.id, "type": "function", "function": function }), requested));
        }
        let text = message["content"].as_str().filter(|text| !text.trim().is_empty());
        let copy = if tool_calls.is_empty() {
            json!({ "role": "assistant", "content": text.unwrap_or(EMPTY_REPLY) })
        } else {
            json!({ "role": "assistant", "content": text.unwrap_or_default(), "tool_calls": tool_calls })
        };
        vec![with_reasoning(copy, message)]
    }

    fn result_messages(&self, outcomes: &[ToolOutcome]) -> Vec<Value> {
        let message =
            |outcome: &ToolOutcome| json!({ "role": "tool", "tool_call_id": outcome.call.id, "content": outcome.text });
        outcomes.iter().map(message).collect()
    }

    fn result_texts<'a>(&self, message: &'a mut Value) -> Vec<&'a mut Value> {
        if message["role"] == "tool" { vec![&mut message["content"]] } else { Vec::new() }
    }

    fn remove_bound_reasoning(&self, message: &mut Value) {
        let Some(fields) = message.as_object_mut() else { return };
        if fields.shift_remove("thinking_blocks").is_some() {
            fields.shift_remove("provider_specific_fields");
        }
        if let Some(details) = fields.get_mut("reasoning_details").and_then(Value::as_array_mut) {
            details.retain(|detail| !detail["format"].as_str().is_some_and(|format| format.starts_with("anthropic")));
        }
    }
}

/// Copies the reasoning of `original` to `copy`.
fn with_reasoning(mut copy: Value, original: &Value) -> Value {
    for field in REASONING_FIELDS.into_iter().filter(|field| !original[field].is_null()) {
        copy[field] = original[field].clone();
    }
    copy
}
