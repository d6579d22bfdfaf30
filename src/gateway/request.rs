//! The body of a request to a model, in each of the four API formats: reads its history, and inserts messages into it.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::route::ApiFormat;
use crate::domain::model::transcript::{self, ToolCall, ToolResult, TranscriptEntry};

/// The parsed JSON body of an agent's request.
pub struct ModelRequestBody {
    format: ApiFormat,
    pub json: Value,
    /// Whether `json` has been changed. An unchanged body is forwarded byte for byte.
    pub is_modified: bool,
}

impl ModelRequestBody {
    /// Returns `None` unless `bytes` is a JSON object.
    pub fn parse(format: ApiFormat, bytes: &[u8]) -> Option<Self> {
        let json = serde_json::from_slice(bytes).or_else(|_| serde_json::from_str(&replace_lone_surrogates(bytes)));
        Some(Self { format, json: json.ok().filter(Value::is_object)?, is_modified: false })
    }

    /// Returns whether the model may call tools. This is false for a side call, such as one that asks for a session's
    /// title.
    pub fn offers_tools(&self) -> bool {
        let body = &self.json;
        let output_formats = [
            &body["text"]["format"]["schema"],
            &body["output_config"]["format"],
            &body["generationConfig"]["responseJsonSchema"],
        ];
        let has_tools = |holder: &Value| !array_items(&holder["tools"]).is_empty();
        (has_tools(body) || array_items(&body["input"]).iter().any(has_tools))
            && output_formats.iter().all(|format| format.is_null())
    }

    /// Returns whether the model may start a subagent, which a subagent usually may not.
    pub fn offers_subagents(&self) -> bool {
        let tools = array_items(&self.json["tools"]).iter();
        let mut tools = tools
            .flat_map(|tool| [tool, &tool["function"]].into_iter().chain(array_items(&tool["functionDeclarations"])));
        tools.any(|tool| ["Agent", "Task", "agent", "task"].contains(&str_or_empty(&tool["name"])))
    }

    /// Returns the system prompt and the conversation so far.
    pub fn history(&self) -> Vec<TranscriptEntry> {
        let body = &self.json;
        let system = [
            &body["system"],
            &body["instructions"],
            &body["systemInstruction"]["parts"],
            &body["system_instruction"]["parts"],
        ];
        let mut entries: Vec<TranscriptEntry> =
            system.iter().flat_map(|content| text_entries("system", content)).collect();
        match &body[self.history_field()] {
            Value::Array(items) => entries.extend(items.iter().flat_map(|item| self.format.entries(item))),
            text => entries.extend(text_entries("user", text)),
        }
        entries
    }

    /// Returns the entries of the conversation, each with the index of the message or item that holds it.
    pub fn entries_by_item(&self) -> impl Iterator<Item = (usize, TranscriptEntry)> {
        let items = array_items(&self.json[self.history_field()]).iter().enumerate();
        items.flat_map(|(index, item)| self.format.entries(item).into_iter().map(move |entry| (index, entry)))
    }

    /// Returns the models that the provider may use for this request besides the main one, such as an advisor or a
    /// fallback.
    pub fn other_models(&self) -> impl Iterator<Item = &str> {
        let lists = ["tools", "fallbacks", "models"].into_iter().flat_map(|field| array_items(&self.json[field]));
        lists.filter_map(|item| item["model"].as_str().or(item.as_str()))
    }

    /// Keeps the provider from falling back to models of its own choice.
    pub fn forbid_default_fallbacks(&mut self) {
        if self.json["fallbacks"].is_string()
            && let Some(body) = self.json.as_object_mut()
        {
            body.shift_remove("fallbacks");
            self.is_modified = true;
        }
    }

    /// If the request continues a response whose id is a key of `replaced`, makes it continue that key's value instead.
    pub fn replace_previous_response(&mut self, replaced: &HashMap<String, String>) {
        if let Some(id) = replaced.get(str_or_empty(&self.json["previous_response_id"])) {
            self.json["previous_response_id"] = id.as_str().into();
            self.is_modified = true;
        }
    }

    /// Inserts `text` as a user message at `index` of the conversation.
    pub fn insert_message(&mut self, index: usize, text: &str) {
        let format = self.format;
        let history_field = self.history_field();
        let Some(items) = self.json.get_mut(history_field).and_then(Value::as_array_mut) else { return };
        let message = match format {
            ApiFormat::Messages | ApiFormat::Chat => json!({ "role": "user", "content": text }),
            ApiFormat::Responses => {
                json!({ "type": "message", "role": "user", "content": [{ "type": "input_text", "text": text }] })
            }
            ApiFormat::Gemini => json!({ "role": "user", "parts": [{ "text": text }] }),
        };
        items.insert(index.min(items.len()), message);
        self.is_modified = true;
    }

    /// Asks for token counts in a Chat stream, which reports them only on request. Returns true if the agent had not
    /// asked for them itself.
    pub fn ask_for_usage(&mut self) -> bool {
        let body = &mut self.json;
        let is_missing =
            self.format == ApiFormat::Chat && body["stream"] == true && body["stream_options"]["include_usage"] != true;
        if is_missing {
            let mut options = body["stream_options"].as_object().cloned().unwrap_or_default();
            options.insert("include_usage".into(), true.into());
            body["stream_options"] = options.into();
            self.is_modified = true;
        }
        is_missing
    }

    /// Returns the name of the field that holds the conversation.
    fn history_field(&self) -> &'static str {
        match self.format {
            ApiFormat::Messages | ApiFormat::Chat => "messages",
            ApiFormat::Responses => "input",
            ApiFormat::Gemini => "contents",
        }
    }
}

impl ApiFormat {
    /// Converts one message or item, from a request or from a reply, into transcript entries.
    pub(super) fn entries(self, item: &Value) -> Vec<TranscriptEntry> {
        let role = match item["role"].as_str() {
            None => "user",
            Some("model") => TranscriptEntry::MODEL_ROLE,
            Some(role) => role,
        };
        match self {
            Self::Messages if !item["content"].is_array() => text_entries(role, &item["content"]),
            Self::Messages => (array_items(&item["content"]).iter())
                .flat_map(|block| match str_or_empty(&block["type"]) {
                    "tool_use" => vec![tool_call_entry(&block["id"], &block["name"], &block["input"])],
                    "tool_result" => {
                        vec![tool_result_entry(
                            &block["tool_use_id"],
                            &block["content"],
                            Some(block["is_error"] == true),
                        )]
                    }
                    _ => text_entries(role, &block["text"]),
                })
                .collect(),
            Self::Responses => match str_or_empty(&item["type"]) {
                "function_call" => vec![tool_call_entry(&item["call_id"], &item["name"], &item["arguments"])],
                "custom_tool_call" => vec![tool_call_entry(&item["call_id"], &item["name"], &item["input"])],
                kind if kind.ends_with("_call_output") => {
                    vec![tool_result_entry(&item["call_id"], &item["output"], None)]
                }
                kind if kind.ends_with("_call") && item["call_id"].is_string() => {
                    vec![tool_call_entry(&item["call_id"], &item["type"], &item["action"])]
                }
                "message" | "" => text_entries(role, &item["content"]),
                _ => Vec::new(),
            },
            Self::Chat if role == "tool" => vec![tool_result_entry(&item["tool_call_id"], &item["content"], None)],
            Self::Chat => {
                let calls = array_items(&item["tool_calls"]).iter();
                let calls = calls.map(|tool_call| {
                    tool_call_entry(
                        &tool_call["id"],
                        &tool_call["function"]["name"],
                        &tool_call["function"]["arguments"],
                    )
                });
                text_entries(role, &item["content"]).into_iter().chain(calls).collect()
            }
            Self::Gemini => array_items(&item["parts"]).iter().flat_map(|part| gemini_part(role, part)).collect(),
        }
    }
}

/// Converts one part of a Gemini message. Gemini accepts field names in both camel case and snake case.
fn gemini_part(role: &str, part: &Value) -> Vec<TranscriptEntry> {
    let field = |names: [&str; 2]| names.iter().find_map(|name| part.get(name));
    // A call need not have an id, and then the function's name serves as one.
    let id = |function: &Value| {
        function.get("id").filter(|id| !str_or_empty(id).is_empty()).unwrap_or(&function["name"]).clone()
    };
    match (field(["functionCall", "function_call"]), field(["functionResponse", "function_response"])) {
        (Some(function), _) => vec![tool_call_entry(&id(function), &function["name"], &function["args"])],
        (_, Some(function)) => {
            let response = &function["response"];
            let output = ["error", "output", "content"].iter().find_map(|name| response.get(name)).unwrap_or(response);
            vec![tool_result_entry(&id(function), output, response.get("error").map(|_| true))]
        }
        _ if part["thought"] == true => Vec::new(),
        _ => text_entries(role, &part["text"]),
    }
}

/// Returns the items of a JSON array, or nothing if `list` is not an array.
pub fn array_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns a JSON string, or an empty string if `value` is not one.
pub fn str_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the texts in `content`, which is either a string or a list of parts, some of which have text.
fn texts(content: &Value) -> impl Iterator<Item = &str> {
    content.as_str().into_iter().chain(array_items(content).iter().filter_map(|part| part["text"].as_str()))
}

fn text_entries(role: &str, content: &Value) -> Vec<TranscriptEntry> {
    texts(content)
        .filter(|text| !text.is_empty())
        .map(|text| TranscriptEntry::Text { role: role.into(), text: text.into() })
        .collect()
}

fn tool_call_entry(id: &Value, name: &Value, input: &Value) -> TranscriptEntry {
    let input = if input.is_string() || input.is_null() { str_or_empty(input).into() } else { input.to_string() };
    TranscriptEntry::Call(ToolCall { id: str_or_empty(id).into(), name: str_or_empty(name).into(), input })
}

/// Builds the entry for a tool's result. Some APIs have no failure flag and some agents do not set it, so the text is
/// checked for signs of failure too.
fn tool_result_entry(id: &Value, content: &Value, failed: Option<bool>) -> TranscriptEntry {
    let text = if content.is_object() { content.to_string() } else { texts(content).collect::<Vec<_>>().join("\n") };
    TranscriptEntry::Result(ToolResult {
        id: str_or_empty(id).into(),
        failed: failed == Some(true) || transcript::reports_failure(&text),
        text,
    })
}

/// Replaces each unpaired surrogate escape with U+FFFD. JavaScript can cut a string in the middle of a character, and
/// then writes an escape that serde_json rejects.
fn replace_lone_surrogates(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let code_unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut repaired = String::new();
    let mut rest = &text[..];
    while let Some(start) = rest.find('\\') {
        let escape = &rest[start..];
        let (length, is_lone_surrogate) = match (code_unit(escape), escape.get(6..).and_then(code_unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (escape.ceil_char_boundary(2), false),
        };
        repaired.extend([&rest[..start], if is_lone_surrogate { "\u{fffd}" } else { &escape[..length] }]);
        rest = &escape[length..];
    }
    repaired + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_surrogate_does_not_make_a_request_unreadable() {
        let body =
            ModelRequestBody::parse(ApiFormat::Responses, br#"{"input":"\ud83d\ude00 \ud83d \\ud83d"}"#).unwrap();
        assert_eq!(body.json["input"], "😀 \u{fffd} \\ud83d");
    }
}
