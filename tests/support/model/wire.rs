//! Encodes one reply in the format of each API, either whole or as a stream of events.

use base64::Engine;

use super::rules::{self, THOUGHT_SIGNATURE};
use super::tools::ReplyContent;
use crate::support::{Value, json};

/// The model APIs that the server implements.
#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Messages,
    Responses,
    Chat,
    Gemini,
}

/// The token counts of one call.
#[derive(Clone, Copy)]
pub struct TokenUsage {
    /// Input tokens that were neither read from the cache nor written to it.
    pub fresh: u64,
    /// Input tokens that were read from the cache.
    pub cached: u64,
    /// Input tokens that were written to the cache.
    pub written: u64,
    pub output: u64,
}

/// A reply that is not yet encoded for any API.
pub struct Reply<'a> {
    pub content: ReplyContent,
    pub id: String,
    pub usage: TokenUsage,
    pub model: &'a str,
    /// The value of Anthropic's `usage.iterations`, if the reply has that.
    pub iterations: Value,
    pub request: &'a Value,
}

impl Api {
    /// Returns the API that a request's path belongs to. Gemini's suffix matches its streaming route too.
    pub fn at(path: &str) -> Option<Self> {
        let ends = [
            ("/messages", Self::Messages),
            // These are Claude's routes on Vertex and on Bedrock.
            ("awPredict", Self::Messages),
            ("/invoke", Self::Messages),
            ("/invoke-with-response-stream", Self::Messages),
            ("/responses", Self::Responses),
            ("/completions", Self::Chat),
            ("enerateContent", Self::Gemini),
        ];
        ends.into_iter().find(|(end, _)| path.split('?').next().unwrap().ends_with(end)).map(|(_, api)| api)
    }
}

impl TokenUsage {
    /// Returns the total of all input tokens.
    pub fn input(self) -> u64 {
        self.fresh + self.cached + self.written
    }
}

impl Reply<'_> {
    /// Returns the reply as one JSON body.
    pub fn whole(&self, api: Api) -> Value {
        let id = &self.id;
        let model = self.model;
        let TokenUsage { fresh, cached, written, output } = self.usage;
        let input = self.usage.input();
        let is_call = matches!(self.content, ReplyContent::Call { .. });
        let parts: Vec<_> = self.reasoning(api).into_iter().chain([self.part(api)]).collect();
        match api {
            Api::Messages => json!({
                "type": "message", "id": format!("msg_{id}"), "role": "assistant", "model": model, "content": parts,
                "stop_reason": if is_call { "tool_use" } else { "end_turn" },
                "usage": { "input_tokens": fresh, "cache_read_input_tokens": cached, "cache_creation_input_tokens": written, "output_tokens": output, "iterations": self.iterations },
            }),
            Api::Responses => json!({
                "object": "response", "id": format!("resp_{id}"), "created_at": 1, "model": model, "status": "completed", "output": parts,
                "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "error": null,
                "usage": {
                    "input_tokens": input, "input_tokens_details": { "cached_tokens": cached, "cache_write_tokens": 0 }, "total_tokens": input + output,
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

    /// Returns the reply as server-sent events.
    pub fn streamed(&self, api: Api) -> Vec<String> {
        let whole = self.whole(api);
        let part = self.part(api);
        let with_field = |value: &Value, key: &str, new: Value| {
            let mut value = value.clone();
            value[key] = new;
            value
        };
        let payload = match &self.content {
            ReplyContent::Say(words) => words.clone(),
            ReplyContent::Call { input, .. } => input.to_string(),
        };
        let reasoning = self.reasoning(api);
        let index = usize::from(reasoning.is_some());
        let (first, second) = payload.split_at(payload.floor_char_boundary(payload.len() / 2));
        let is_call = matches!(self.content, ReplyContent::Call { .. });
        let events = match api {
            Api::Messages => {
                let start = with_field(
                    &with_field(&whole, "content", json!([])),
                    "usage",
                    with_field(&with_field(&whole["usage"], "output_tokens", json!(1)), "iterations", Value::Null),
                );
                let block =
                    if is_call { with_field(&part, "input", json!({})) } else { with_field(&part, "text", json!("")) };
                let delta = |piece| match is_call {
                    true => {
                        json!({ "type": "content_block_delta", "index": index, "delta": { "type": "input_json_delta", "partial_json": piece } })
                    }
                    false => {
                        json!({ "type": "content_block_delta", "index": index, "delta": { "type": "text_delta", "text": piece } })
                    }
                };
                let mut events =
                    vec![json!({ "type": "message_start", "message": with_field(&start, "stop_reason", Value::Null) })];
                if let Some(thinking) = &reasoning {
                    events.extend([
                        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "thinking", "thinking": "", "signature": "" } }),
                        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "thinking_delta", "thinking": thinking["thinking"] } }),
                        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "signature_delta", "signature": thinking["signature"] } }),
                        json!({ "type": "content_block_stop", "index": 0 }),
                    ]);
                }
                events.extend([
                    json!({ "type": "content_block_start", "index": index, "content_block": block }),
                    delta(first),
                    delta(second),
                    json!({ "type": "content_block_stop", "index": index }),
                    json!({ "type": "message_delta", "delta": { "stop_reason": whole["stop_reason"] }, "usage": { "input_tokens": null, "output_tokens": self.usage.output, "iterations": self.iterations } }),
                    json!({ "type": "message_stop" }),
                ]);
                events
            }
            Api::Responses => {
                let begun = with_field(
                    &with_field(&with_field(&whole, "output", json!([])), "usage", Value::Null),
                    "status",
                    json!("in_progress"),
                );
                let added = if is_call { part.clone() } else { with_field(&part, "content", json!([])) };
                let in_text = |kind: &str, key: &str, value: Value| json!({ "type": kind, "item_id": part["id"], "output_index": index, "content_index": 0, "logprobs": [], key: value });
                let item = |kind: &str, index: usize, item: &Value| json!({ "type": kind, "output_index": index, "item": item });
                let mut events = vec![json!({ "type": "response.created", "response": begun })];
                for reasoning in reasoning.iter() {
                    events.extend(
                        ["response.output_item.added", "response.output_item.done"]
                            .map(|kind| item(kind, 0, reasoning)),
                    );
                }
                events.push(item("response.output_item.added", index, &added));
                if !is_call {
                    events.push(in_text(
                        "response.content_part.added",
                        "part",
                        with_field(&part["content"][0], "text", json!("")),
                    ));
                    events.extend(
                        [first, second].map(|piece| in_text("response.output_text.delta", "delta", json!(piece))),
                    );
                }
                events.extend([
                    item("response.output_item.done", index, &part),
                    json!({ "type": "response.completed", "response": whole }),
                ]);
                for (number, event) in events.iter_mut().enumerate() {
                    event["sequence_number"] = number.into();
                }
                events
            }
            Api::Chat => {
                let chunk = |choices, usage| {
                    with_field(
                        &with_field(&with_field(&whole, "object", json!("chat.completion.chunk")), "choices", choices),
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
                let mut chunks = vec![
                    delta(opening, &Value::Null),
                    delta(rest, &Value::Null),
                    delta(json!({}), &whole["choices"][0]["finish_reason"]),
                ];
                if self.request["stream_options"]["include_usage"] == true {
                    chunks.push(chunk(json!([]), whole["usage"].clone()));
                }
                chunks
            }
            Api::Gemini => {
                let candidate = json!({ "index": 0, "content": { "role": "model", "parts": [{ "text": "Thinking.", "thought": true }] } });
                vec![
                    json!({ "candidates": [candidate], "usageMetadata": { "promptTokenCount": self.usage.input() } }),
                    whole,
                ]
            }
        };
        let mut lines: Vec<String> = events.iter().map(|event| encode_event(api, event)).collect();
        if api == Api::Chat {
            lines.push("data: [DONE]\n\n".into());
        }
        lines
    }

    /// Returns a stream that opens as usual, and then reports `error` instead of any output.
    pub fn failed_stream(&self, api: Api, error: Value) -> Vec<String> {
        let opening = self.streamed(api).into_iter().take(usize::from(matches!(api, Api::Messages | Api::Responses)));
        let failure = match api {
            Api::Messages => json!({ "type": "error", "error": error }),
            Api::Responses => {
                let mut response = self.whole(api);
                for (key, value) in
                    [("status", json!("failed")), ("output", json!([])), ("usage", Value::Null), ("error", error)]
                {
                    response[key] = value;
                }
                json!({ "type": "response.failed", "sequence_number": 1, "response": response })
            }
            Api::Chat | Api::Gemini => json!({ "error": error }),
        };
        opening.chain([encode_event(api, &failure)]).collect()
    }

    /// Returns the block or item with the model's reasoning, if the reply has one.
    fn reasoning(&self, api: Api) -> Option<Value> {
        match api {
            Api::Messages if rules::is_current_claude(self.model) && self.request["thinking"]["type"] != "disabled" => {
                let signature = rules::thinking_signature(self.request, self.request["messages"].as_array()?.len());
                Some(json!({ "type": "thinking", "thinking": "Thinking.", "signature": signature }))
            }
            Api::Responses if self.request["include"].as_array()?.contains(&json!("reasoning.encrypted_content")) => {
                Some(
                    json!({ "type": "reasoning", "id": format!("rs_{}", self.id), "summary": [], "encrypted_content": "made-up-reasoning" }),
                )
            }
            _ => None,
        }
    }

    /// Returns the part of the body that holds the text or the tool call.
    fn part(&self, api: Api) -> Value {
        let id = format!("call_{}", self.id);
        let mut part = match (api, &self.content) {
            (Api::Messages, ReplyContent::Say(words)) => json!({ "type": "text", "text": words }),
            (Api::Messages, ReplyContent::Call { name, input, .. }) => {
                json!({ "type": "tool_use", "id": id, "name": name, "input": input })
            }
            (Api::Responses, ReplyContent::Say(words)) => json!({
                "type": "message", "id": format!("msg_{}", self.id), "role": "assistant", "status": "completed",
                "content": [{ "type": "output_text", "text": words, "annotations": [] }],
            }),
            (Api::Responses, ReplyContent::Call { name, namespace, input }) => {
                let (kind, key, input) = if input.is_string() {
                    ("custom_tool_call", "input", input.clone())
                } else {
                    ("function_call", "arguments", json!(input.to_string()))
                };
                json!({ "type": kind, "id": format!("fc_{}", self.id), "call_id": id, "name": name, "namespace": namespace, "status": "completed", key: input })
            }
            (Api::Chat, ReplyContent::Say(words)) => json!({ "role": "assistant", "content": words }),
            (Api::Chat, ReplyContent::Call { name, input, .. }) => json!({
                "role": "assistant",
                "tool_calls": [{ "index": 0, "id": id, "type": "function", "function": { "name": name, "arguments": input.as_str().map_or(input.to_string(), Into::into) } }],
            }),
            (Api::Gemini, ReplyContent::Say(words)) => json!({ "text": words }),
            (Api::Gemini, ReplyContent::Call { name, input, .. }) => {
                json!({ "functionCall": { "name": name, "args": input } })
            }
        };
        if self.model.contains("gemini-3") && matches!(self.content, ReplyContent::Call { .. }) {
            match api {
                Api::Gemini => part["thoughtSignature"] = json!(THOUGHT_SIGNATURE),
                Api::Chat => {
                    part["tool_calls"][0]["extra_content"] =
                        json!({ "google": { "thought_signature": THOUGHT_SIGNATURE } })
                }
                Api::Messages | Api::Responses => {}
            }
        }
        part
    }
}

fn encode_event(api: Api, event: &Value) -> String {
    let name = event["type"].as_str().map_or(String::new(), |kind| format!("event: {kind}\n"));
    format!("{name}data: {event}{}", if api == Api::Gemini { "\r\n\r\n" } else { "\n\n" })
}

/// Converts a server-sent event to a message of the binary stream that Bedrock sends.
pub fn bedrock_message(event: &str) -> Vec<u8> {
    let data = event.split_once("data: ").unwrap().1.trim();
    let payload = json!({ "bytes": base64::engine::general_purpose::STANDARD.encode(data) }).to_string();
    let mut headers = Vec::new();
    for (name, value) in [(":event-type", "chunk"), (":content-type", "application/json"), (":message-type", "event")] {
        // The type 7 is a string.
        headers.extend([&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat());
    }
    let add_checksum = |mut bytes: Vec<u8>| {
        let mut checksum = flate2::Crc::new();
        checksum.update(&bytes);
        bytes.extend(checksum.sum().to_be_bytes());
        bytes
    };
    let lengths = [16 + headers.len() + payload.len(), headers.len()].map(|length| (length as u32).to_be_bytes());
    add_checksum([add_checksum(lengths.concat()), headers, payload.into_bytes()].concat())
}
