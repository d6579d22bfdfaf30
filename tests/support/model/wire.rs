//! One reply as each API writes it, whole or streamed.

use super::tools::Act;
use crate::support::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Messages,
    Responses,
    Chat,
    Gemini,
}

#[derive(Clone, Copy)]
pub struct Used {
    pub fresh: u64,
    pub cached: u64,
    pub written: u64,
    pub output: u64,
}

pub struct Reply<'a> {
    pub act: Act,
    pub id: String,
    pub used: Used,
    pub request: &'a Value,
}

impl Api {
    pub fn at(path: &str) -> Option<Self> {
        let ends = [
            ("/messages", Self::Messages),
            ("/responses", Self::Responses),
            ("/completions", Self::Chat),
            ("enerateContent", Self::Gemini),
        ];
        ends.into_iter().find(|(end, _)| path.split('?').next().unwrap().ends_with(end)).map(|(_, api)| api)
    }
}

impl Used {
    pub fn input(self) -> u64 {
        self.fresh + self.cached + self.written
    }
}

impl Reply<'_> {
    pub fn whole(&self, api: Api) -> Value {
        let (id, model, Used { fresh, cached, written, output }) = (&self.id, &self.request["model"], self.used);
        let (input, is_call) = (self.used.input(), matches!(self.act, Act::Call { .. }));
        match api {
            Api::Messages => json!({
                "type": "message", "id": format!("msg_{id}"), "role": "assistant", "model": model, "content": [self.part(api)],
                "stop_reason": if is_call { "tool_use" } else { "end_turn" },
                "usage": { "input_tokens": fresh, "cache_read_input_tokens": cached, "cache_creation_input_tokens": written, "output_tokens": output },
            }),
            Api::Responses => json!({
                "object": "response", "id": format!("resp_{id}"), "created_at": 1, "model": model, "status": "completed", "output": [self.part(api)],
                "usage": {
                    "input_tokens": input, "input_tokens_details": { "cached_tokens": cached }, "total_tokens": input + output,
                    "output_tokens": output, "output_tokens_details": { "reasoning_tokens": 5 },
                },
            }),
            Api::Chat => json!({
                "object": "chat.completion", "id": id, "created": 1, "model": model,
                "choices": [{ "index": 0, "message": self.part(api), "finish_reason": if is_call { "tool_calls" } else { "stop" } }],
                "usage": { "prompt_tokens": input, "prompt_tokens_details": { "cached_tokens": cached }, "completion_tokens": output, "total_tokens": input + output },
            }),
            Api::Gemini => json!({
                "candidates": [{ "index": 0, "content": { "role": "model", "parts": [self.part(api)] }, "finishReason": "STOP" }],
                "usageMetadata": {
                    "promptTokenCount": input, "cachedContentTokenCount": cached, "totalTokenCount": input + output,
                    "candidatesTokenCount": output - 5, "thoughtsTokenCount": 5,
                },
            }),
        }
    }

    pub fn streamed(&self, api: Api) -> Vec<String> {
        let (whole, part) = (self.whole(api), self.part(api));
        let with = |value: &Value, key: &str, new: Value| {
            let mut value = value.clone();
            value[key] = new;
            value
        };
        let said = match &self.act {
            Act::Say(words) => words.clone(),
            Act::Call { input, .. } => input.to_string(),
        };
        let (first, second) = said.split_at(said.floor_char_boundary(said.len() / 2));
        let is_call = matches!(self.act, Act::Call { .. });
        let events = match api {
            Api::Messages => {
                let start = with(
                    &with(&whole, "content", json!([])),
                    "usage",
                    with(&whole["usage"], "output_tokens", json!(1)),
                );
                let block = if is_call { with(&part, "input", json!({})) } else { with(&part, "text", json!("")) };
                let delta = |piece| match is_call {
                    true => {
                        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "input_json_delta", "partial_json": piece } })
                    }
                    false => {
                        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": piece } })
                    }
                };
                vec![
                    json!({ "type": "message_start", "message": with(&start, "stop_reason", Value::Null) }),
                    json!({ "type": "content_block_start", "index": 0, "content_block": block }),
                    delta(first),
                    delta(second),
                    json!({ "type": "content_block_stop", "index": 0 }),
                    json!({ "type": "message_delta", "delta": { "stop_reason": whole["stop_reason"] }, "usage": { "input_tokens": null, "output_tokens": self.used.output } }),
                    json!({ "type": "message_stop" }),
                ]
            }
            Api::Responses => {
                let begun = with(
                    &with(&with(&whole, "output", json!([])), "usage", Value::Null),
                    "status",
                    json!("in_progress"),
                );
                let added = if is_call { part.clone() } else { with(&part, "content", json!([])) };
                let delta = |piece| json!({ "type": "response.output_text.delta", "item_id": part["id"], "output_index": 0, "content_index": 0, "delta": piece });
                [
                    vec![
                        json!({ "type": "response.created", "response": begun }),
                        json!({ "type": "response.output_item.added", "output_index": 0, "item": added }),
                    ],
                    if is_call { vec![] } else { vec![delta(first), delta(second)] },
                    vec![
                        json!({ "type": "response.output_item.done", "output_index": 0, "item": part }),
                        json!({ "type": "response.completed", "response": whole }),
                    ],
                ]
                .concat()
            }
            Api::Chat => {
                let chunk = |choices, usage| {
                    with(
                        &with(&with(&whole, "object", json!("chat.completion.chunk")), "choices", choices),
                        "usage",
                        usage,
                    )
                };
                let delta = |delta, reason: &Value| {
                    chunk(json!([{ "index": 0, "delta": delta, "finish_reason": reason }]), Value::Null)
                };
                let mut opening = part.clone();
                *opening.pointer_mut(if is_call { "/tool_calls/0/function/arguments" } else { "/content" }).unwrap() =
                    json!(first);
                let rest = if is_call {
                    json!({ "tool_calls": [{ "index": 0, "function": { "arguments": second } }] })
                } else {
                    json!({ "content": second })
                };
                let usage = (self.request["stream_options"]["include_usage"] == true)
                    .then(|| chunk(json!([]), whole["usage"].clone()));
                let deltas = [
                    delta(opening, &Value::Null),
                    delta(rest, &Value::Null),
                    delta(json!({}), &whole["choices"][0]["finish_reason"]),
                ];
                deltas.into_iter().chain(usage).collect()
            }
            Api::Gemini => {
                let candidate = json!({ "index": 0, "content": { "role": "model", "parts": [{ "text": "Thinking.", "thought": true }] } });
                vec![
                    json!({ "candidates": [candidate], "usageMetadata": { "promptTokenCount": self.used.input() } }),
                    whole,
                ]
            }
        };
        let end = if api == Api::Gemini { "\r\n\r\n" } else { "\n\n" };
        let lines = events.iter().map(|event| {
            event["type"].as_str().map_or(String::new(), |kind| format!("event: {kind}\n"))
                + &format!("data: {event}{end}")
        });
        lines.chain((api == Api::Chat).then(|| "data: [DONE]\n\n".into())).collect()
    }

    fn part(&self, api: Api) -> Value {
        let id = format!("call_{}", self.id);
        match (api, &self.act) {
            (Api::Messages, Act::Say(words)) => json!({ "type": "text", "text": words }),
            (Api::Messages, Act::Call { name, input, .. }) => {
                json!({ "type": "tool_use", "id": id, "name": name, "input": input })
            }
            (Api::Responses, Act::Say(words)) => json!({
                "type": "message", "id": format!("msg_{}", self.id), "role": "assistant", "status": "completed",
                "content": [{ "type": "output_text", "text": words, "annotations": [] }],
            }),
            (Api::Responses, Act::Call { name, space, input }) => {
                let (kind, key, input) = if input.is_string() {
                    ("custom_tool_call", "input", input.clone())
                } else {
                    ("function_call", "arguments", json!(input.to_string()))
                };
                json!({ "type": kind, "id": format!("fc_{}", self.id), "call_id": id, "name": name, "namespace": space, "status": "completed", key: input })
            }
            (Api::Chat, Act::Say(words)) => json!({ "role": "assistant", "content": words }),
            (Api::Chat, Act::Call { name, input, .. }) => json!({
                "role": "assistant",
                "tool_calls": [{ "index": 0, "id": id, "type": "function", "function": { "name": name, "arguments": input.as_str().map_or(input.to_string(), Into::into) } }],
            }),
            (Api::Gemini, Act::Say(words)) => json!({ "text": words }),
            (Api::Gemini, Act::Call { name, input, .. }) => json!({ "functionCall": { "name": name, "args": input } }),
        }
    }
}
