//! Google's Gemini API. It caches a repeated start of a request without being asked.

use serde_json::{Value, json};

use super::{ConversationFormat, EMPTY_REPLY, Prompt, ReplyCalls, ToolOutcome, items_mut, objects};

pub struct GeminiFormat;

impl ConversationFormat for GeminiFormat {
    fn request(&self, Prompt { model, system, tools, history }: &Prompt<'_>) -> (String, Value) {
        let tools = tools.iter().map(
            |tool| json!({ "name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema }),
        );
        let body = json!({
            "systemInstruction": { "parts": [{ "text": system }] },
            "tools": [{ "functionDeclarations": tools.collect::<Value>() }],
            "contents": history,
        });
        (format!("/v1beta/models/{model}:generateContent"), body)
    }

    fn user_message(&self, text: &str) -> Value {
        json!({ "role": "user", "parts": [{ "text": text }] })
    }

    fn read_reply(&self, reply: &Value, calls: &mut ReplyCalls) -> Vec<Value> {
        // Each part may have a thought signature.
        let mut parts: Vec<Value> = objects(&reply["candidates"][0]["content"]["parts"]).cloned().collect();
        for function in parts.iter_mut().filter_map(|part| part.get_mut("functionCall")).filter(|call| call.is_object())
        {
            let call = calls.add(&function["id"], &function["name"], &function["args"]);
            function["name"] = call.name.clone().into();
            function["args"] = call.valid_arguments();
        }
        if parts.is_empty() {
            parts.push(json!({ "text": EMPTY_REPLY }));
        }
        vec![json!({ "role": "model", "parts": parts })]
    }

    fn result_messages(&self, outcomes: &[ToolOutcome]) -> Vec<Value> {
        let parts = outcomes.iter().map(|ToolOutcome { call, text, is_error }| {
            let mut function =
                json!({ "name": call.name, "response": { if *is_error { "error" } else { "output" }: text } });
            if call.has_own_id {
                function["id"] = call.id.clone().into();
            }
            json!({ "functionResponse": function })
        });
        vec![json!({ "role": "user", "parts": parts.collect::<Value>() })]
    }

    fn result_texts<'a>(&self, message: &'a mut Value) -> Vec<&'a mut Value> {
        let responses =
            items_mut(message.get_mut("parts")).filter_map(|part| part.pointer_mut("/functionResponse/response"));
        responses.filter_map(Value::as_object_mut).flat_map(|response| response.values_mut()).collect()
    }
}
