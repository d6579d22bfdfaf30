//! Streams a provider's reply to the agent, and parses it on the way for the ledger.

use std::io;

use futures_util::Stream;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use serde_json::Value;

use super::MAX_BODY_BYTES;
use super::client::READ_TIMEOUT;
use super::ledger::MeteredCall;
use super::reply::ModelReply;
use super::request::array_items;

/// Parses the chunks of one reply, and decides which bytes the agent gets.
pub struct ReplyParser {
    pub call: MeteredCall,
    /// Whether the body is a stream of server-sent events instead of one JSON value.
    pub is_event_stream: bool,
    /// Whether to hide the event with the token counts. The gateway asked for that event, so the agent may not expect
    /// it.
    pub hides_usage: bool,
    /// The bytes that have arrived and have not been parsed yet.
    pub unparsed: Vec<u8>,
}

/// Returns the stream of bytes for the agent. The stream ends with an error if the provider goes silent.
pub fn relay(body: Incoming, parser: ReplyParser) -> impl Stream<Item = io::Result<Bytes>> {
    futures_util::stream::unfold(Some((body, parser)), |state| async {
        let (mut body, mut parser) = state?;
        Some(match tokio::time::timeout(READ_TIMEOUT, body.frame()).await {
            Ok(Some(Ok(frame))) => (Ok(parser.feed(frame.into_data().unwrap_or_default())), Some((body, parser))),
            Ok(Some(Err(error))) => (Err(io::Error::other(error)), None),
            Err(elapsed) => (Err(elapsed.into()), None),
            Ok(None) => (Ok(parser.finish()), None),
        })
    })
}

impl ReplyParser {
    /// Parses the events that `chunk` completes, and returns the bytes to send to the agent.
    fn feed(&mut self, chunk: Bytes) -> Bytes {
        // The blank line that ends an event may have begun in the previous chunk.
        let mut search_from = self.unparsed.len().saturating_sub(3);
        if self.unparsed.len() < MAX_BODY_BYTES {
            self.unparsed.extend_from_slice(&chunk);
        }
        let mut forwarded = Vec::new();
        while self.is_event_stream
            && let Some(end) = end_of_event(&self.unparsed, search_from)
        {
            let event: Vec<u8> = self.unparsed.drain(..end).collect();
            if parse_event(&event, &mut self.call.reply) {
                forwarded.extend(event);
            }
            search_from = 0;
        }
        // The call is recorded now, because an agent may disconnect and make its next call as soon as it has the last
        // event.
        if self.call.reply.is_complete {
            self.call.finish();
        }
        if self.is_event_stream && self.hides_usage { forwarded.into() } else { chunk }
    }

    /// Parses what is left when the body ends, and returns any bytes that the agent has not had yet.
    fn finish(mut self) -> Bytes {
        let reply = &mut self.call.reply;
        let is_forwarded = self.is_event_stream && parse_event(&self.unparsed, reply);
        match serde_json::from_slice(&self.unparsed) {
            Ok(Value::Array(events)) => {
                for event in &events {
                    reply.add_event(event);
                }
            }
            Ok(whole) => reply.add_event(&whole),
            Err(_) => {}
        }
        reply.is_complete = true;
        if is_forwarded && self.hides_usage { self.unparsed.into() } else { Bytes::new() }
    }
}

/// Returns the offset just past the first blank line at or after `from`. A blank line ends a server-sent event.
fn end_of_event(bytes: &[u8], from: usize) -> Option<usize> {
    (from..bytes.len()).find_map(|index| match bytes[index..] {
        [b'\n', b'\n', ..] => Some(index + 2),
        [b'\n', b'\r', b'\n', ..] => Some(index + 3),
        _ => None,
    })
}

/// Adds one server-sent event to `reply`. Returns false for a Chat event that holds only the token counts.
fn parse_event(event: &[u8], reply: &mut ModelReply) -> bool {
    let data: String = String::from_utf8_lossy(event).lines().filter_map(|line| line.strip_prefix("data:")).collect();
    reply.is_complete |= data.trim() == "[DONE]";
    let event: Value = serde_json::from_str(&data).unwrap_or_default();
    reply.add_event(&event);
    !(event["usage"].is_object() && array_items(&event["choices"]).is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::gateway::request::ModelRequestBody;
    use crate::gateway::route::ApiFormat;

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
                    parse_event(&rest[..end], &mut reply);
                    rest = &rest[end..];
                }
                assert!(reply.tokens().is_none() || String::from_utf8_lossy(input).contains("usage"));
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
                body.insert_after("a", "more");
                let added = usize::from(body.is_modified);
                body.ask_for_usage();
                assert_eq!((body.history().len() - added, body.offers_tools()), before);
            }
        });
    }
}
