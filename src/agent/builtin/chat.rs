//! The built-in agent's conversation with a model, through the gateway, in OpenAI's Chat API or Anthropic's Messages
//! API.

use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::tools::OfferedTool;
use crate::domain::model::Api;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::sandbox::network::GATEWAY_PORT;

const MAX_RESULT_LENGTH: usize = 24_000;
const MAX_REPLY_TOKENS: u32 = 16_000;
const MAX_ATTEMPTS: u32 = 4;
/// The text that replaces an old tool result when the conversation no longer fits in the model's context.
const DROPPED_RESULT: &str = "[left out, to save room: call the tool again if you need this]";

/// A conversation, with its whole history.
pub struct ModelChat {
    api: Api,
    /// The body of the next request. Its list of tools is set just before it is sent.
    body: Value,
    runtime: Runtime,
    /// How many tool calls the model has made. This numbers the calls that come without a usable id.
    calls_made: usize,
}

/// A tool call that the model has asked for.
pub struct RequestedToolCall {
    id: String,
    pub name: String,
    /// The arguments as a JSON object, or the reason why they are not one.
    pub arguments: std::result::Result<Value, String>,
}

impl ModelChat {
    pub fn new(api: Api, model: &str, system_prompt: &str, brief: &str) -> Result<Self> {
        let task = json!({ "role": "user", "content": brief });
        let body = match api {
            Api::Anthropic => {
                json!({ "model": model, "max_tokens": MAX_REPLY_TOKENS, "system": system_prompt, "messages": [task] })
            }
            _ => json!({ "model": model, "messages": [{ "role": "system", "content": system_prompt }, task] }),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the agent")?;
        Ok(Self { api, body, runtime, calls_made: 0 })
    }

    /// Adds `text` as a user message, and tells the server that the next reply must call a tool.
    pub fn require_tool_call(&mut self, text: &str) {
        self.body["tool_choice"] =
            if self.api == Api::Anthropic { json!({ "type": "any" }) } else { json!("required") };
        self.push(json!({ "role": "user", "content": text }));
    }

    /// Adds the results of the model's tool calls to the history.
    pub fn add_results(&mut self, results: Vec<(RequestedToolCall, std::result::Result<String, String>)>) {
        let mut blocks = Vec::new();
        for (call, result) in results {
            let is_error = result.is_err();
            let output = result.unwrap_or_else(|reason| format!("Error: {reason}"));
            let content =
                if output.is_empty() { "(nothing)".into() } else { text::abridge(&output, MAX_RESULT_LENGTH) };
            if self.api == Api::Anthropic {
                blocks.push(
                    json!({ "type": "tool_result", "tool_use_id": call.id, "is_error": is_error, "content": content }),
                );
            } else {
                self.push(json!({ "role": "tool", "tool_call_id": call.id, "content": content }));
            }
        }
        // Anthropic's API takes all of the results in one message.
        if self.api == Api::Anthropic {
            self.push(json!({ "role": "user", "content": blocks }));
        }
    }

    /// Asks the model for its next reply, and returns the tool calls in it. The history gets a repaired copy of the
    /// reply, because a server would reject a malformed call even from its own model.
    pub fn next_calls(&mut self, tools: &[OfferedTool]) -> Result<Vec<RequestedToolCall>> {
        let reply = self.request_reply(tools)?;
        if let Some(body) = self.body.as_object_mut() {
            body.shift_remove("tool_choice");
        }
        let mut text = String::new();
        let mut calls = Vec::new();
        if self.api == Api::Anthropic {
            for block in array_items(&reply["content"]) {
                text += block["text"].as_str().unwrap_or_default();
                if block["type"] == "tool_use" {
                    calls.push(self.repair_call(&block["id"], &block["name"], &block["input"], &calls));
                }
            }
        } else {
            let message = &reply["choices"][0]["message"];
            text += message["content"].as_str().unwrap_or_default();
            for call in array_items(&message["tool_calls"]) {
                let function = &call["function"];
                calls.push(self.repair_call(&call["id"], &function["name"], &function["arguments"], &calls));
            }
        }
        self.push(self.assistant_message(&text, &calls));
        Ok(calls)
    }

    /// Builds a call that has a valid name, and an id that none of the `earlier` calls in the same reply has.
    fn repair_call(
        &mut self,
        id: &Value,
        name: &Value,
        arguments: &Value,
        earlier: &[RequestedToolCall],
    ) -> RequestedToolCall {
        self.calls_made += 1;
        let id = match id.as_str() {
            Some(id) if !id.is_empty() && earlier.iter().all(|other| other.id != id) => id.to_owned(),
            _ => format!("call_{}", self.calls_made),
        };
        let name = name.as_str().filter(|name| !name.is_empty()).unwrap_or("unnamed");
        let name = name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
        RequestedToolCall { id, name, arguments: parse_arguments(arguments) }
    }

    /// Builds the history's copy of a reply. Servers reject an empty message, so an empty reply becomes an
    /// ellipsis.
    fn assistant_message(&self, text: &str, calls: &[RequestedToolCall]) -> Value {
        let text = match text.trim() {
            "" if calls.is_empty() => "…",
            "" => "",
            _ => text,
        };
        let input_of = |call: &RequestedToolCall| call.arguments.clone().unwrap_or(json!({}));
        if self.api == Api::Anthropic {
            let mut blocks = Vec::new();
            if !text.is_empty() {
                blocks.push(json!({ "type": "text", "text": text }));
            }
            for call in calls {
                blocks.push(json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": input_of(call) }));
            }
            return json!({ "role": "assistant", "content": blocks });
        }
        if calls.is_empty() {
            return json!({ "role": "assistant", "content": text });
        }
        let mut tool_calls = Vec::new();
        for call in calls {
            let function = json!({ "name": call.name, "arguments": input_of(call).to_string() });
            tool_calls.push(json!({ "id": call.id, "type": "function", "function": function }));
        }
        json!({ "role": "assistant", "content": text, "tool_calls": tool_calls })
    }

    /// Sends the conversation to the model, retries after errors that may pass, and returns the reply.
    fn request_reply(&mut self, tools: &[OfferedTool]) -> Result<Value> {
        let describe = |OfferedTool { name, description, schema }: &OfferedTool| match self.api {
            Api::Anthropic => json!({ "name": name, "description": description, "input_schema": schema }),
            _ => {
                json!({ "type": "function", "function": { "name": name, "description": description, "parameters": schema } })
            }
        };
        self.body["tools"] = tools.iter().map(describe).collect();
        let mut attempts = 0;
        loop {
            let (status, reply) = self.runtime.block_on(self.post()).cannot("reach the model")?;
            let reply_text = String::from_utf8_lossy(&reply);
            attempts += 1;
            match serde_json::from_slice(&reply) {
                Ok(reply) if status == 200 => return Ok(reply),
                _ if ["context", "too long"].iter().any(|sign| reply_text.contains(sign))
                    && self.drop_old_results() => {}
                // A local server may respond with 500 when it cannot parse its own model's tool call.
                _ if (status == 200 || status == 429 || status >= 500) && attempts < MAX_ATTEMPTS => {
                    std::thread::sleep(Duration::from_millis(250 << attempts))
                }
                _ => {
                    return Err(Error::host(format!(
                        "the model's call failed with {status}: {}",
                        text::shorten(&reply_text, 500)
                    )));
                }
            }
        }
    }

    async fn post(&self) -> std::result::Result<(u16, Bytes), Box<dyn std::error::Error + Send + Sync>> {
        let stream = tokio::net::TcpStream::connect(("127.0.0.1", GATEWAY_PORT)).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = match self.api {
            Api::Anthropic => hyper::Request::post("/v1/messages").header("anthropic-version", "2023-06-01"),
            _ => hyper::Request::post("/v1/chat/completions"),
        };
        let request = request.header("host", "localhost").header("content-type", "application/json");
        let reply = sender.send_request(request.body(Full::new(Bytes::from(self.body.to_string())))?).await?;
        Ok((reply.status().as_u16(), reply.collect().await?.to_bytes()))
    }

    /// Drops the older half of the tool results, to make room in the model's context. Returns false if none was left to
    /// drop.
    fn drop_old_results(&mut self) -> bool {
        let Some(messages) = self.body["messages"].as_array_mut() else { return false };
        let mut results = Vec::new();
        for message in messages {
            if message["role"] == "tool" {
                results.push(message);
            } else if let Some(blocks) = message["content"].as_array_mut() {
                results.extend(blocks.iter_mut().filter(|block| block["type"] == "tool_result"));
            }
        }
        results.retain(|result| result["content"].as_str().is_some_and(|content| content.len() > DROPPED_RESULT.len()));
        let half = results.len().div_ceil(2);
        for result in &mut results[..half] {
            result["content"] = DROPPED_RESULT.into();
        }
        half > 0
    }

    fn push(&mut self, message: Value) {
        if let Some(messages) = self.body["messages"].as_array_mut() {
            messages.push(message);
        }
    }
}

fn array_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Returns a call's arguments as a JSON object. Servers send them as an object, as a string of JSON, or encoded twice.
fn parse_arguments(arguments: &Value) -> std::result::Result<Value, String> {
    match arguments {
        Value::Object(_) => Ok(arguments.clone()),
        Value::Null => Ok(json!({})),
        Value::String(text) if text.trim().is_empty() => Ok(json!({})),
        Value::String(text) => parse_arguments(
            &serde_json::from_str(text).map_err(|error| format!("the arguments are not JSON: {error}"))?,
        ),
        _ => Err("the arguments are not a JSON object".into()),
    }
}
