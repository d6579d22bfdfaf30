//! What a model's reply says and has used, put together from its events or from its whole body.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::request::{each, word};
use super::route::Dialect;
use crate::domain::model::Tokens;
use crate::domain::model::turn::{ToolCall, TranscriptEntry};

pub struct Reply {
    dialect: Dialect,
    pub model: Option<String>,
    pub text: String,
    /// By their place in the reply.
    pub calls: BTreeMap<u64, ToolCall>,
    pub error: Option<String>,
    /// Its last event has come. A Gemini stream has none.
    pub is_over: bool,
    /// Later figures replace earlier ones: they are totals.
    usage: Map<String, Value>,
}

impl Reply {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            model: None,
            text: String::new(),
            calls: BTreeMap::new(),
            error: None,
            is_over: false,
            usage: Map::new(),
        }
    }

    pub fn take(&mut self, event: &Value) {
        let whole = ["message", "response"]
            .iter()
            .find_map(|name| event.get(name).filter(|it| it.is_object()))
            .unwrap_or(event);
        let usage = ["usage", "usageMetadata"].iter().filter_map(|name| whole[name].as_object()).flatten();
        self.usage.extend(usage.filter(|(_, figure)| !figure.is_null()).map(|(name, it)| (name.clone(), it.clone())));
        let model = whole["model"].as_str().or(whole["modelVersion"].as_str());
        self.model = self.model.take().or(model.map(Into::into));
        self.error = self.error.take().or(whole["error"]["message"].as_str().map(Into::into));
        let kind = word(&event["type"]);
        self.is_over |=
            matches!(kind, "message_stop" | "response.completed" | "response.incomplete" | "response.failed");
        let place = event["index"].as_u64().unwrap_or_default();
        match (self.dialect, kind) {
            (Dialect::Messages, "message") => self.add(event),
            (Dialect::Messages, "content_block_start") => {
                for entry in self.dialect.entries(&json!({ "content": [event["content_block"]] })) {
                    if let TranscriptEntry::Call(call) = entry {
                        self.calls.insert(place, ToolCall { input: String::new(), ..call });
                    }
                }
            }
            (Dialect::Messages, "content_block_delta") => {
                self.text += word(&event["delta"]["text"]);
                self.calls.entry(place).and_modify(|call| call.input += word(&event["delta"]["partial_json"]));
            }
            (Dialect::Responses, "response.output_item.done") => self.add(&event["item"]),
            (Dialect::Responses, _) if self.text.is_empty() && self.calls.is_empty() => {
                each(&whole["output"]).iter().for_each(|item| self.add(item));
            }
            (Dialect::Chat, _) => {
                let (choice, delta) = (&event["choices"][0], &event["choices"][0]["delta"]);
                self.add(&choice["message"]);
                self.text += word(&delta["content"]);
                for piece in each(&delta["tool_calls"]) {
                    let call = self.calls.entry(piece["index"].as_u64().unwrap_or_default()).or_default();
                    for (field, given) in [(&mut call.id, &piece["id"]), (&mut call.name, &piece["function"]["name"])] {
                        if field.is_empty() {
                            *field += word(given);
                        }
                    }
                    call.input += word(&piece["function"]["arguments"]);
                }
            }
            (Dialect::Gemini, _) => self.add(&event["candidates"][0]["content"]),
            _ => {}
        }
    }

    /// `None` if the provider has told none.
    pub fn tokens(&self) -> Option<Tokens> {
        let usage = Value::Object(Some(self.usage.clone()).filter(|usage| !usage.is_empty())?);
        let sum = |pointers: &[&str]| {
            pointers.iter().filter_map(|it| usage.pointer(it)?.as_u64()).fold(0, u64::saturating_add)
        };
        let [input, cached, written, output]: [&[&str]; 4] = match self.dialect {
            Dialect::Messages => [
                &["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens"],
                &["/cache_read_input_tokens"],
                &["/cache_creation_input_tokens"],
                &["/output_tokens"],
            ],
            Dialect::Responses => [
                &["/input_tokens"],
                &["/input_tokens_details/cached_tokens"],
                &["/input_tokens_details/cache_write_tokens"],
                &["/output_tokens"],
            ],
            Dialect::Chat => [
                &["/prompt_tokens"],
                &["/prompt_tokens_details/cached_tokens"],
                &["/prompt_tokens_details/cache_write_tokens"],
                &["/completion_tokens"],
            ],
            Dialect::Gemini => [
                &["/promptTokenCount", "/toolUsePromptTokenCount"],
                &["/cachedContentTokenCount"],
                &[],
                &["/candidatesTokenCount", "/thoughtsTokenCount"],
            ],
        };
        Some(Tokens {
            input_tokens: sum(input),
            cached_tokens: sum(cached),
            cache_write_tokens: sum(written),
            hour_cache_write_tokens: sum(&["/cache_creation/ephemeral_1h_input_tokens"]),
            output_tokens: sum(output),
        })
    }

    fn add(&mut self, item: &Value) {
        for entry in self.dialect.entries(item) {
            match entry {
                TranscriptEntry::Text { text, .. } => self.text += &text,
                TranscriptEntry::Call(call) => drop(self.calls.insert(self.calls.len() as u64, call)),
                TranscriptEntry::Result(_) => {}
            }
        }
    }
}
