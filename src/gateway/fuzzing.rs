//! The fuzz targets for what passes between an agent and its model.

use super::events::{StreamEvent, end_of_event};
use super::provider_error::ProviderError;
use super::reply::ModelReply;
use super::request::ModelRequestBody;
use super::route::ApiFormat;
use crate::fuzz::FuzzTarget;

const FORMATS: [ApiFormat; 4] = [ApiFormat::Messages, ApiFormat::Responses, ApiFormat::Chat, ApiFormat::Gemini];

pub const MODEL_REPLIES: FuzzTarget =
    FuzzTarget { name: "model_replies", seeds: model_replies_seeds, check: check_model_replies };

fn model_replies_seeds() -> Vec<Vec<u8>> {
    let streams = [
        r#"{"type":"message_start","message":{"model":"m","usage":{"input_tokens":9,"cache_read_input_tokens":4}}}|{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"a","name":"b"}}|{"type":"content_block_delta","index":1,"delta":{"partial_json":"{"}}|{"type":"message_stop"}"#,
        r#"{"type":"response.output_item.done","item":{"type":"function_call","call_id":"a","arguments":"{}"}}|{"type":"response.completed","response":{"usage":{"input_tokens":9,"input_tokens_details":{"cached_tokens":2}}}}"#,
        r#"{"choices":[{"delta":{"content":"a","tool_calls":[{"index":0,"function":{"name":"b","arguments":"{"}}]}}]}|{"choices":[],"usage":{"prompt_tokens":9}}|[DONE]"#,
        r#"{"candidates":[{"content":{"role":"model","parts":[{"functionCall":{"name":"a"}}]}}],"usageMetadata":{"promptTokenCount":9,"thoughtsTokenCount":1}}"#,
    ];
    let to_event = |event: &str| format!("data: {event}\r\n\r\n").into_bytes();
    streams.iter().map(|events| events.split('|').flat_map(to_event).collect()).collect()
}

/// A stream has the same events however it is cut, and nothing is billed unless an event reports its usage.
fn check_model_replies(input: &[u8], cut: usize) {
    let in_two = end_of_event(&input[..cut], 0).or_else(|| end_of_event(input, cut.saturating_sub(3)));
    assert_eq!(in_two, end_of_event(input, 0));
    for mut reply in FORMATS.map(ModelReply::new) {
        let mut rest = input;
        let mut mentions_usage = false;
        while let Some(end) = end_of_event(rest, 0) {
            let event = StreamEvent::parse(&rest[..end]);
            event.stage();
            ProviderError::in_event(&event.json, jiff::Timestamp::UNIX_EPOCH);
            reply.add_event(&event.json);
            // The input could spell the word with escapes, which are gone once it has been parsed.
            mentions_usage |= event.json.to_string().contains("\"usage");
            rest = &rest[end..];
        }
        assert!(reply.iterations().is_empty() || mentions_usage);
    }
}

pub const MODEL_REQUESTS: FuzzTarget =
    FuzzTarget { name: "model_requests", seeds: model_requests_seeds, check: check_model_requests };

fn model_requests_seeds() -> Vec<Vec<u8>> {
    let seeds: &[&[u8]] = &[
br#"{"system":"s\ud83d\ude00","stream":true,"stream_options":{},"tools":[1],"messages":[{"role":"tool","tool_call_id":"a","content":[{"type":"tool_result","tool_use_id":"a","content":"Exit code 1"}]}]}"#,
br#"{"input":[{"type":"function_call_output","call_id":"a","output":{"exit_code":2}}],"text":{"format":{}}}"#,
br#"{"contents":[{"parts":[{"functionResponse":{"id":"a","response":{"error":"\u00e9 3"}}}]}]}"#];
    seeds.iter().map(|seed| seed.to_vec()).collect()
}

/// A request keeps its history when a message is inserted.
fn check_model_requests(input: &[u8], _: usize) {
    for mut body in FORMATS.into_iter().filter_map(|format| ModelRequestBody::parse(format, input)) {
        let before = (body.history().len(), body.offers_tools());
        body.insert_message(1, "more");
        let added = usize::from(body.is_modified);
        body.ask_for_usage();
        assert_eq!((body.history().len() - added, body.offers_tools()), before);
    }
}
