//! OpenAI's Responses API, which current GPT models need in order to both reason and call tools.

use serde_json::{Value, json};

use super::{ConversationFormat, Prompt, ReplyCalls, ToolOutcome, objects};
use crate::domain::change::Digest;

pub struct ResponsesFormat;

impl ConversationFormat for ResponsesFormat {
    fn request(&self, Prompt { model, system, tools, history }: &Prompt<'_>) -> (String, Value) {
        // A strict schema could have no optional argument.
        let tools = tools.iter().map(|tool| {
            json!({ "type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": false })
        });
        let body = json!({
            "model": model,
            "instructions": system,
            "tools": tools.collect::<Value>(),
            "input": history,
            // The provider keeps nothing, so the reasoning has to travel with the history.
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": Digest::of(json!(history.first()).to_string().as_bytes()).short(),
        });
        ("/v1/responses".into(), body)
    }

    fn read_reply(&self, reply: &Value, calls: &mut ReplyCalls) -> Vec<Value> {
        let mut items = Vec::new();
        for item in objects(&reply["output"]) {
            let mut item = item.clone();
            if item["type"] == "function_call" {
                let call = calls.add(&item["call_id"], &item["name"], &item["arguments"]);
                item["call_id"] = call.id.clone().into();
                item["name"] = call.name.clone().into();
                item["arguments"] = call.valid_arguments().to_string().into();
            }
            items.push(item);
        }
        // The API refuses reasoning that led to nothing.
        while items.last().is_some_and(|item| item["type"] == "reasoning") {
            items.pop();
        }
        items
    }

    fn result_messages(&self, outcomes: &[ToolOutcome]) -> Vec<Value> {
        let item = |outcome: &ToolOutcome| json!({ "type": "function_call_output", "call_id": outcome.call.id, "output": outcome.text });
        outcomes.iter().map(item).collect()
    }

    fn result_texts<'a>(&self, item: &'a mut Value) -> Vec<&'a mut Value> {
        if item["type"] == "function_call_output" { vec![&mut item["output"]] } else { Vec::new() }
    }
}
