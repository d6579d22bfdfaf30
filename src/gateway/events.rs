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

#[cfg(test)]
mod tests {
    use super::*;

    use crate::gateway::provider_error::ProviderError;
    use crate::gateway::reply::ModelReply;
    use crate::gateway::request::ModelRequestBody;

    const FORMATS: [ApiFormat; 4] = [ApiFormat::Messages, ApiFormat::Responses, ApiFormat::Chat, ApiFormat::Gemini];

    #[test]
    fn a_fuzzed_stream_has_the_same_events_however_it_is_cut() {
        let seeds = [
r#"{"type":"message_start","message":{"model":"m","usage":{"input_tokens":9,"cache_read_input_tokens":4}}}|{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"a","name":"b"}}|{"type":"content_block_delta","index":1,"delta":{"partial_json":"{"}}|{"type":"message_stop"}"#,
r#"{"type":"response.output_item.done","item":{"type":"function_call","call_id":"a","arguments":"{}"}}|{"type":"response.completed","response":{"usage":{"input_tokens":9,"input_tokens_details":{"cached_tokens":2}}}}"#,
r#"{"choices":[{"delta":{"content":"a","tool_calls":[{"index":0,"function":{"name":"b","arguments":"{"}}]}}]}|{"choices":[],"usage":{"prompt_tokens":9}}|[DONE]"#,
r#"{"candidates":[{"content":{"role":"model","parts":[{"functionCall":{"name":"a"}}]}}],"usageMetadata":{"promptTokenCount":9,"thoughtsTokenCount":1}}"#,
].map(|events| events.split('|').map(|event| format!("data: {event}\r\n\r\n")).collect::<String>());
        crate::fuzz::run(&seeds.each_ref().map(|seed| seed.as_bytes()), |input, cut| {
            let in_two = end_of_event(&input[..cut], 0).or_else(|| end_of_event(input, cut.saturating_sub(3)));
            assert_eq!(in_two, end_of_event(input, 0));
            for mut reply in FORMATS.map(ModelReply::new) {
                let mut rest = input;
                while let Some(end) = end_of_event(rest, 0) {
                    let event = StreamEvent::parse(&rest[..end]);
                    event.stage();
                    ProviderError::in_event(&event.json, jiff::Timestamp::UNIX_EPOCH);
                    reply.add_event(&event.json);
                    rest = &rest[end..];
                }
                assert!(reply.iterations().is_empty() || String::from_utf8_lossy(input).contains("usage"));
            }
        });
    }

    #[test]
    fn a_fuzzed_request_keeps_its_history_when_a_message_is_inserted() {
        let seeds: [&[u8]; 3] = [
br#"{"system":"s\ud83d\ude00","stream":true,"stream_options":{},"tools":[1],"messages":[{"role":"tool","tool_call_id":"a","content":[{"type":"tool_result","tool_use_id":"a","content":"Exit code 1"}]}]}"#,
br#"{"input":[{"type":"function_call_output","call_id":"a","output":{"exit_code":2}}],"text":{"format":{}}}"#,
br#"{"contents":[{"parts":[{"functionResponse":{"id":"a","response":{"error":"\u00e9 3"}}}]}]}"#];
        crate::fuzz::run(&seeds, |input, _| {
            for mut body in FORMATS.into_iter().filter_map(|format| ModelRequestBody::parse(format, input)) {
                let before = (body.history().len(), body.offers_tools());
                body.insert_message(1, "more");
                let added = usize::from(body.is_modified);
                body.ask_for_usage();
                assert_eq!((body.history().len() - added, body.offers_tools()), before);
            }
        });
    }
}
