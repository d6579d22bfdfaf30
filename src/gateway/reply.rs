//! Collects the text, tool calls and token counts of a model's reply, from its stream events or from its whole body.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::request::{array_items, str_or_empty};
use super::route::ApiFormat;
use crate::domain::model::TokenCounts;
use crate::domain::model::transcript::{ToolCall, TranscriptEntry};

/// As much of a model's reply as has arrived.
pub struct ModelReply {
    pub(super) format: ApiFormat,
    pub model: Option<String>,
    pub text: String,
    /// The tool calls, keyed by their index in the reply.
    pub calls: BTreeMap<u64, ToolCall>,
    pub error: Option<String>,
    /// Whether the reply is complete. A Gemini stream has no final event, so it is complete only when the body ends.
    pub is_complete: bool,
    /// The provider's token counts. They are running totals, so a later count replaces an earlier one.
    usage: Map<String, Value>,
}

/// The tokens of one pass of a model. A call has several if the provider compacts the history, asks an advisor or falls
/// back to another model.
pub struct Iteration {
    /// The model that made this pass, if the provider names it.
    pub model: Option<String>,
    pub tokens: TokenCounts,
}

impl ModelReply {
    pub fn new(format: ApiFormat) -> Self {
        Self {
            format,
            model: None,
            text: String::new(),
            calls: BTreeMap::new(),
            error: None,
            is_complete: false,
            usage: Map::new(),
        }
    }

    /// Adds one stream event, or the whole body of a reply that is not streamed.
    pub fn add_event(&mut self, event: &Value) {
        // Some events wrap the message that they describe.
        let message = ["message", "response"]
            .iter()
            .find_map(|name| event.get(name).filter(|value| value.is_object()))
            .unwrap_or(event);
        let usage = ["usage", "usageMetadata"].iter().filter_map(|name| message[name].as_object()).flatten();
        for (name, count) in usage {
            if !count.is_null() {
                self.usage.insert(name.clone(), count.clone());
            }
        }
        if self.model.is_none() {
            self.model = message["model"].as_str().or(message["modelVersion"].as_str()).map(Into::into);
        }
        if self.error.is_none() {
            let own_message = event["message"].as_str().filter(|_| event["type"] == "error");
            self.error = message["error"]["message"].as_str().or(own_message).map(Into::into);
        }
        let kind = str_or_empty(&event["type"]);
        self.is_complete |=
            matches!(kind, "message_stop" | "response.completed" | "response.incomplete" | "response.failed");
        let index = event["index"].as_u64().unwrap_or_default();
        match (self.format, kind) {
            (ApiFormat::Messages, "message") => self.add_item(event),
            (ApiFormat::Messages, "content_block_start") => {
                for entry in self.format.entries(&json!({ "content": [event["content_block"]] })) {
                    if let TranscriptEntry::Call(call) = entry {
                        self.calls.insert(index, ToolCall { input: String::new(), ..call });
                    }
                }
            }
            (ApiFormat::Messages, "content_block_delta") => {
                self.text += str_or_empty(&event["delta"]["text"]);
                self.calls.entry(index).and_modify(|call| call.input += str_or_empty(&event["delta"]["partial_json"]));
            }
            (ApiFormat::Responses, "response.output_item.done") => self.add_item(&event["item"]),
            (ApiFormat::Responses, _) if self.text.is_empty() && self.calls.is_empty() => {
                for item in array_items(&message["output"]) {
                    self.add_item(item);
                }
            }
            (ApiFormat::Chat, _) => {
                let choice = &event["choices"][0];
                let delta = &choice["delta"];
                self.add_item(&choice["message"]);
                self.text += str_or_empty(&delta["content"]);
                for fragment in array_items(&delta["tool_calls"]) {
                    let call = self.calls.entry(fragment["index"].as_u64().unwrap_or_default()).or_default();
                    if call.id.is_empty() {
                        call.id += str_or_empty(&fragment["id"]);
                    }
                    if call.name.is_empty() {
                        call.name += str_or_empty(&fragment["function"]["name"]);
                    }
                    call.input += str_or_empty(&fragment["function"]["arguments"]);
                }
            }
            (ApiFormat::Gemini, _) => self.add_item(&event["candidates"][0]["content"]),
            _ => {}
        }
    }

    /// Returns everything that the call is billed for. This is empty if the provider has not reported any tokens.
    pub fn iterations(&self) -> Vec<Iteration> {
        let usage = Value::Object(self.usage.clone());
        let listed = array_items(&usage["iterations"]);
        // The top-level counts are only those of the main model, which the list normally has too.
        let lists_main_model =
            listed.iter().any(|entry| matches!(str_or_empty(&entry["type"]), "message" | "fallback_message"));
        let main = (!lists_main_model && !self.usage.is_empty()).then_some(&usage);
        let iteration = |counts: &Value| Iteration {
            model: counts["model"].as_str().map(Into::into),
            tokens: self.count_tokens(counts),
        };
        main.into_iter().chain(listed).map(iteration).collect()
    }

    fn count_tokens(&self, usage: &Value) -> TokenCounts {
        let sum = |pointers: &[&str]| {
            pointers.iter().filter_map(|pointer| usage.pointer(pointer)?.as_u64()).fold(0, u64::saturating_add)
        };
        // Each count is the sum of the fields at these JSON pointers.
        let [input, cached, written, output]: [&[&str]; 4] = match self.format {
            ApiFormat::Messages => [
                &["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens"],
                &["/cache_read_input_tokens"],
                &["/cache_creation_input_tokens"],
                &["/output_tokens"],
            ],
            ApiFormat::Responses => [
                &["/input_tokens"],
                &["/input_tokens_details/cached_tokens"],
                &["/input_tokens_details/cache_write_tokens"],
                &["/output_tokens"],
            ],
            ApiFormat::Chat => [
                &["/prompt_tokens"],
                &["/prompt_tokens_details/cached_tokens"],
                &["/prompt_tokens_details/cache_write_tokens"],
                &["/completion_tokens"],
            ],
            ApiFormat::Gemini => [
                &["/promptTokenCount", "/toolUsePromptTokenCount"],
                &["/cachedContentTokenCount"],
                &[],
                &["/candidatesTokenCount", "/thoughtsTokenCount"],
            ],
        };
        TokenCounts {
            input_tokens: sum(input),
            cached_tokens: sum(cached),
            cache_write_tokens: sum(written),
            hour_cache_write_tokens: sum(&["/cache_creation/ephemeral_1h_input_tokens"]),
            output_tokens: sum(output),
        }
    }

    /// Adds the text and the tool calls of one complete message or output item.
    fn add_item(&mut self, item: &Value) {
        for entry in self.format.entries(item) {
            match entry {
                TranscriptEntry::Text { text, .. } => self.text += &text,
                TranscriptEntry::Call(call) => {
                    self.calls.insert(self.calls.len() as u64, call);
                }
                TranscriptEntry::Result(_) => {}
            }
        }
    }
}
