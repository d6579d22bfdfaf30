//! Refuses the requests that the real APIs refuse.

use super::wire::Api;
use crate::support::{Value, json, text};

/// The signature that the server puts on Gemini's function calls.
pub const THOUGHT_SIGNATURE: &str = "bWFkZS11cC1zaWduYXR1cmU=";

/// Gemini accepts this in place of a signature, for a call that another model made.
const SKIPPED_SIGNATURE: &str = "skip_thought_signature_validator";

/// Returns the message of the 400 that the request gets, if it breaks a rule.
pub fn violation(api: Api, model: &str, request: &Value) -> Option<String> {
    match api {
        Api::Messages => messages(model, request),
        Api::Responses => responses(request),
        Api::Chat => chat(model, request),
        Api::Gemini => gemini(model, request),
    }
}

/// Returns whether `model` is a Claude model that binds its thinking to the conversation, and refuses a forced tool.
pub fn is_current_claude(model: &str) -> bool {
    ["opus-5", "sonnet-5", "haiku-5", "fable-5"].iter().any(|name| model.contains(name))
}

/// Returns the signature of a thinking block that follows the first `count` messages of `request`.
///
/// It covers the system prompt, the tools and those messages. Cache markers and other thinking do not count, and neither
/// does the line in which Claude Code tells Anthropic its version.
pub fn thinking_signature(request: &Value, count: usize) -> String {
    let counts = |block: &Value| !text_or_empty(&block["type"]).contains("thinking") && block["defer_loading"] != true;
    let plain = |content: &Value| -> Vec<Value> {
        let blocks = blocks(content).into_iter().filter(counts);
        blocks
            .filter(|block| !text_or_empty(&block["text"]).starts_with("x-anthropic-billing-header"))
            .map(canonical)
            .collect()
    };
    let messages = items(&request["messages"])[..count].iter();
    let history: Vec<_> = messages
        .flat_map(|message| plain(&message["content"]).into_iter().map(|block| json!([message["role"], block])))
        .collect();
    let digests = [plain(&request["system"]), plain(&request["tools"]), history]
        .map(|part| blake3::hash(json!(part).to_string().as_bytes()));
    digests.map(|digest| digest.to_hex()[..12].to_owned()).concat()
}

fn messages(model: &str, request: &Value) -> Option<String> {
    if is_current_claude(model) && matches!(text_or_empty(&request["tool_choice"]["type"]), "any" | "tool") {
        return Some("tool_choice: type \"tool\" and \"any\" are not supported for this model.".into());
    }
    if request.to_string().matches("\"cache_control\":{").count() > 4 {
        return Some("A maximum of 4 blocks with cache_control may be provided.".into());
    }
    let may_drop = request["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block";
    let mut unanswered: Vec<Value> = Vec::new();
    for (index, message) in items(&request["messages"]).iter().enumerate() {
        for block in blocks(&message["content"]) {
            match text_or_empty(&block["type"]) {
                "tool_use" => unanswered.push(block["id"].clone()),
                "tool_result" if !take(&mut unanswered, &block["tool_use_id"]) => {
                    return Some(format!("messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks."));
                }
                "tool_result" => {}
                _ if message["role"] != "assistant" && !unanswered.is_empty() => break,
                "thinking" if !may_drop && block["signature"] != thinking_signature(request, index) => {
                    let expected = thinking_signature(request, index);
                    return Some(format!(
                        "messages.{index}.content.0: Invalid `signature` in `thinking` block. The block is bound to a different \
                         conversation. It has {}, and its system prompt, tools and history give {expected}.",
                        block["signature"]
                    ));
                }
                _ => {}
            }
        }
        if message["role"] != "assistant" && !unanswered.is_empty() {
            return Some(format!(
                "messages.{index}: `tool_use` ids were found without `tool_result` blocks immediately after."
            ));
        }
    }
    (!unanswered.is_empty()).then(|| "`tool_use` ids were found without `tool_result` blocks immediately after.".into())
}

fn responses(request: &Value) -> Option<String> {
    let mut unanswered = Vec::new();
    for item in items(&request["input"]) {
        match text_or_empty(&item["type"]) {
            "function_call" | "custom_tool_call" => unanswered.push(item["call_id"].clone()),
            "function_call_output" | "custom_tool_call_output" if !take(&mut unanswered, &item["call_id"]) => {
                return Some(format!("No tool call found for function call output with call_id {}.", item["call_id"]));
            }
            "reasoning" if request["store"] == false && item["encrypted_content"].is_null() => {
                return Some("Item not found. Items are not persisted when `store` is set to false.".into());
            }
            _ => {}
        }
    }
    unanswered.first().map(|id| format!("No tool output found for function call {id}."))
}

fn chat(model: &str, request: &Value) -> Option<String> {
    let is_current_gpt = ["gpt-5.4", "gpt-5.5", "gpt-5.6", "gpt-6"].iter().any(|name| model.starts_with(name));
    if is_current_gpt && !items(&request["tools"]).is_empty() && request["reasoning_effort"] != "none" {
        return Some(format!(
            "Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. Please use /v1/responses instead."
        ));
    }
    let messages = items(&request["messages"]);
    let turn_start = messages.iter().rposition(|message| message["role"] == "user").unwrap_or(0);
    let mut unanswered = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        if message["role"] == "tool" && !take(&mut unanswered, &message["tool_call_id"]) {
            return Some(
                "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'.".into(),
            );
        }
        if message["role"] != "tool" && !unanswered.is_empty() {
            break;
        }
        let calls = items(&message["tool_calls"]);
        if model.contains("gemini-3")
            && index > turn_start
            && calls.first().is_some_and(|call| !is_signature(&call["extra_content"]["google"]["thought_signature"]))
        {
            return Some("Function call is missing a thought_signature in functionCall parts.".into());
        }
        unanswered.extend(calls.iter().map(|call| call["id"].clone()));
    }
    (!unanswered.is_empty()).then(|| "An assistant message with 'tool_calls' must be followed by tool messages.".into())
}

fn gemini(model: &str, request: &Value) -> Option<String> {
    let contents = items(&request["contents"]);
    let parts_with = |content: &Value, names: [&str; 2]| -> Vec<Value> {
        items(&content["parts"])
            .iter()
            .filter(|part| names.iter().any(|name| part.get(name).is_some()))
            .cloned()
            .collect()
    };
    let responses_in = |content: &Value| parts_with(content, ["functionResponse", "function_response"]).len();
    let turn_start =
        contents.iter().rposition(|content| content["role"] != "model" && responses_in(content) == 0).unwrap_or(0);
    let mut unanswered = 0;
    for (index, content) in contents.iter().enumerate() {
        if responses_in(content) != unanswered {
            return Some("Please ensure that the number of function response parts is equal to the number of function call parts.".into());
        }
        let calls = parts_with(content, ["functionCall", "function_call"]);
        if model.contains("gemini-3")
            && index > turn_start
            && calls.first().is_some_and(|call| {
                !is_signature(&call["thoughtSignature"]) && !is_signature(&call["thought_signature"])
            })
        {
            return Some("Function call is missing a thought_signature in functionCall parts.".into());
        }
        unanswered = calls.len();
    }
    (unanswered > 0)
        .then(|| "Please ensure that a function response turn comes immediately after a function call turn.".into())
}

fn is_signature(value: &Value) -> bool {
    value == THOUGHT_SIGNATURE || value == SKIPPED_SIGNATURE
}

/// Removes `id` from `ids`, and returns whether it was there.
fn take(ids: &mut Vec<Value>, id: &Value) -> bool {
    ids.iter().position(|known| known == id).map(|index| ids.remove(index)).is_some()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text_or_empty(value: &Value) -> &str {
    if value.is_string() { text(value) } else { "" }
}

/// Returns a message's content as blocks. A string stands for one block of text.
fn blocks(content: &Value) -> Vec<Value> {
    if content.is_string() { vec![json!({ "type": "text", "text": content })] } else { items(content).to_vec() }
}

fn canonical(mut block: Value) -> Value {
    if let Some(fields) = block.as_object_mut() {
        fields.shift_remove("cache_control");
    }
    block.sort_all_objects();
    block
}
