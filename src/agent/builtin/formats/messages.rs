//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{ConversationFormat, EMPTY_REPLY, Prompt, ReplyCalls, ToolOutcome, items_mut, objects, with_cache_marker};

const MAX_REPLY_TOKENS: u32 = 16_000;

pub struct MessagesFormat;

impl ConversationFormat for MessagesFormat {
    fn request(&self, Prompt { model, system, tools, history }: &Prompt<'_>) -> (String, Value) {
        let tools = tools
            .iter()
            .map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema }));
        let mut messages = history.to_vec();
        if let Some(last) = messages.last_mut() {
            last["content"] = with_cache_marker(&last["content"]);
        }
        let body = json!({
            "model": model,
            "max_tokens": MAX_REPLY_TOKENS,
            "system": with_cache_marker(&json!(system)),
            "tools": tools.collect::<Value>(),
            "messages": messages,
        });
        ("/v1/messages".into(), body)
    }

    fn user_message(&self, text: &str) -> Value {
        json!({ "role": "user", "content": [{ "type": "text", "text": text }] })
    }

    fn read_reply(&self, reply: &Value, calls: &mut ReplyCalls) -> Vec<Value> {
        let mut blocks = Vec::new();
        for block in objects(&reply["content"]) {
            if block["type"] == "tool_use" {
                let call = calls.add(&block["id"], &block["name"], &block["input"]);
                blocks.push(
                    json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": call.valid_arguments() }),
                );
            } else if block["type"] != "text" || block["text"].as_str().is_some_and(|text| !text.trim().is_empty()) {
                blocks.push(block.clone());
            }
        }
        if blocks.last().is_none_or(is_thinking) {
            blocks.push(json!({ "type": "text", "text": EMPTY_REPLY }));
        }
        vec![json!({ "role": "assistant", "content": blocks })]
    }

    fn result_messages(&self, outcomes: &[ToolOutcome]) -> Vec<Value> {
        let blocks = outcomes.iter().map(|ToolOutcome { call, text, is_error }| {
            json!({ "type": "tool_result", "tool_use_id": call.id, "is_error": is_error, "content": text })
        });
        vec![json!({ "role": "user", "content": blocks.collect::<Value>() })]
    }

    fn result_texts<'a>(&self, message: &'a mut Value) -> Vec<&'a mut Value> {
        let results = items_mut(message.get_mut("content")).filter(|block| block["type"] == "tool_result");
        results.filter_map(|result| result.get_mut("content")).collect()
    }

    fn remove_bound_reasoning(&self, message: &mut Value) {
        if let Some(blocks) = message["content"].as_array_mut() {
            blocks.retain(|block| !is_thinking(block));
        }
    }
}

fn is_thinking(block: &Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}
