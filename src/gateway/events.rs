//! The server-sent events of a streamed reply: where one ends, and how far into the reply it is.

use serde_json::{Value, json};

use super::request::{array_items, str_or_empty};
use super::route::ApiFormat;

/// One server-sent event.
pub struct StreamEvent {
    /// The event's data, or null if that is not JSON.
    pub json: Value,
    /// Whether this is the `[DONE]` that ends a Chat stream.
    pub is_last: bool,
}

/// What an event means for a reply that has had no output so far.
#[derive(PartialEq)]
pub enum EventStage {
    /// The event only keeps the connection busy.
    Keepalive,
    /// The event opens the reply. A client expects one of each type.
    Opening,
    /// The event announces output, and has none yet.
    Announcement,
    Output,
}

impl StreamEvent {
    pub fn parse(bytes: &[u8]) -> Self {
        let data: String =
            String::from_utf8_lossy(bytes).lines().filter_map(|line| line.strip_prefix("data:")).collect();
        Self { json: serde_json::from_str(&data).unwrap_or_default(), is_last: data.trim() == "[DONE]" }
    }

    pub fn kind(&self) -> &str {
        str_or_empty(&self.json["type"])
    }

    pub fn stage(&self) -> EventStage {
        let json = &self.json;
        let is_empty = |value: &Value| value.is_null() || value == "";
        let is_empty_choice = |choice: &Value| {
            let fields = choice["delta"].as_object().into_iter().flatten();
            is_empty(&choice["finish_reason"])
                && fields.filter(|(name, _)| *name != "role").all(|(_, value)| is_empty(value))
        };
        match self.kind() {
            _ if self.is_last => EventStage::Output,
            _ if json.is_null() => EventStage::Keepalive,
            "ping" | "keepalive" | "codex.rate_limits" | "response.metadata" => EventStage::Keepalive,
            "message_start" | "response.created" | "response.queued" | "response.in_progress" => EventStage::Opening,
            "content_block_start"
            | "response.output_item.added"
            | "response.content_part.added"
            | "response.reasoning_summary_part.added" => EventStage::Announcement,
            "" if json["choices"].is_array() && array_items(&json["choices"]).iter().all(is_empty_choice) => {
                EventStage::Announcement
            }
            _ => EventStage::Output,
        }
    }

    /// Returns whether this is a Chat event that holds only the token counts.
    pub fn is_only_usage(&self) -> bool {
        self.json["usage"].is_object() && array_items(&self.json["choices"]).is_empty()
    }
}

/// Encodes an error that came with `status` as the event that ends a stream of `format`. `response_id` is the id of the
/// Responses stream, if that has been opened.
pub fn error_event(format: ApiFormat, status: u16, mut error: Value, response_id: Option<&str>) -> String {
    match format {
        ApiFormat::Messages => format!("event: error\ndata: {}\n\n", json!({ "type": "error", "error": error })),
        ApiFormat::Responses => {
            if !error["code"].is_string() {
                error = json!({ "code": if status < 500 { "invalid_prompt" } else { "server_error" }, "message": error["message"] });
            }
            let response = json!({
                "id": response_id.unwrap_or("resp_failed"), "object": "response", "created_at": 0, "model": "", "status": "failed",
                "output": [], "tools": [], "tool_choice": "auto", "parallel_tool_calls": true, "error": error,
            });
            let event = |kind: &str| {
                format!(
                    "event: {kind}\ndata: {}\n\n",
                    json!({ "type": kind, "sequence_number": 0, "response": response })
                )
            };
            let opening = if response_id.is_none() { event("response.created") } else { String::new() };
            opening + &event("response.failed")
        }
        ApiFormat::Chat => format!("data: {}\n\n", json!({ "error": error })),
        ApiFormat::Gemini => {
            error["code"] = status.into();
            format!("data: {}\n\n", json!({ "error": error }))
        }
    }
}

/// Returns the offset just past the first blank line at or after `from`. A blank line ends a server-sent event.
pub fn end_of_event(bytes: &[u8], from: usize) -> Option<usize> {
    (from..bytes.len()).find_map(|index| match bytes[index..] {
        [b'\n', b'\n', ..] => Some(index + 2),
        [b'\n', b'\r', b'\n', ..] => Some(index + 3),
        _ => None,
    })
}
