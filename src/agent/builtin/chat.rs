//! The built-in agent's conversation with a model, through the gateway.

use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::formats::{
    ChatFormat, ConversationFormat, GeminiFormat, MessagesFormat, Prompt, ReplyCalls, RequestedToolCall,
    ResponsesFormat, ToolOutcome,
};
use super::tools::OfferedTool;
use crate::domain::model::Api;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::sandbox::network::GATEWAY_PORT;

const MAX_RESULT_LENGTH: usize = 24_000;
const MAX_ATTEMPTS: u32 = 4;
/// The text that replaces an old tool result when the conversation no longer fits in the model's context.
const DROPPED_RESULT: &str = "[left out, to save room: call the tool again if you need this]";
/// The phrases with which providers say that a request is too long.
const TOO_LONG: [&str; 3] = ["context", "too long", "exceeds the maximum number of tokens"];

/// A conversation, with its whole history.
pub struct ModelChat {
    format: &'static dyn ConversationFormat,
    /// OpenAI's other API, which is tried if the server refuses the first request in a way that calls for it.
    fallback_format: Option<&'static dyn ConversationFormat>,
    model: String,
    system_prompt: &'static str,
    history: Vec<Value>,
    /// The tools that the last request offered.
    last_tools: Value,
    runtime: Runtime,
    turns: usize,
}

impl ModelChat {
    pub fn new(api: Api, model: &str, system_prompt: &'static str, brief: &str) -> Result<Self> {
        let (format, fallback_format): (&dyn ConversationFormat, Option<&dyn ConversationFormat>) = match api {
            Api::Anthropic => (&MessagesFormat, None),
            Api::Gemini => (&GeminiFormat, None),
            Api::OpenAi if needs_responses_api(model) => (&ResponsesFormat, Some(&ChatFormat)),
            Api::OpenAi => (&ChatFormat, Some(&ResponsesFormat)),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the agent")?;
        let history = vec![format.user_message(brief)];
        Ok(Self {
            format,
            fallback_format,
            model: model.into(),
            system_prompt,
            history,
            last_tools: Value::Null,
            runtime,
            turns: 0,
        })
    }

    pub fn add_user_message(&mut self, text: &str) {
        self.history.push(self.format.user_message(text));
    }

    /// Adds the results of the model's tool calls to the history.
    pub fn add_results(&mut self, results: Vec<(RequestedToolCall, std::result::Result<String, String>)>) {
        let mut outcomes = Vec::new();
        for (call, result) in results {
            let is_error = result.is_err();
            let output = result.unwrap_or_else(|reason| format!("Error: {reason}"));
            let text = if output.is_empty() { "(nothing)".into() } else { text::abridge(&output, MAX_RESULT_LENGTH) };
            outcomes.push(ToolOutcome { call, text, is_error });
        }
        self.history.extend(self.format.result_messages(&outcomes));
    }

    /// Asks the model for its next reply, and returns the tool calls in it.
    pub fn next_calls(&mut self, tools: &[OfferedTool]) -> Result<Vec<RequestedToolCall>> {
        let described = tools.iter().map(|tool| json!([tool.name, tool.description, tool.schema])).collect();
        if std::mem::replace(&mut self.last_tools, described) != self.last_tools {
            self.remove_bound_reasoning();
        }
        let reply = self.request_reply(tools)?;
        self.fallback_format = None;
        self.turns += 1;
        let mut calls = ReplyCalls { turn: self.turns, calls: Vec::new() };
        self.history.extend(self.format.read_reply(&reply, &mut calls));
        Ok(calls.calls)
    }

    /// Sends the conversation to the model, retries after errors that may pass, and returns the reply.
    fn request_reply(&mut self, tools: &[OfferedTool]) -> Result<Value> {
        let mut attempts = 0;
        loop {
            let prompt = Prompt { model: &self.model, system: self.system_prompt, tools, history: &self.history };
            let (path, body) = self.format.request(&prompt);
            let (status, reply) = self.runtime.block_on(post(&path, &body)).cannot("reach the model")?;
            let reply_text = String::from_utf8_lossy(&reply);
            attempts += 1;
            let wants_other_api = matches!(status, 404 | 405) && path.ends_with("/responses")
                || status < 500 && reply_text.contains("v1/responses");
            match serde_json::from_slice::<Value>(&reply) {
                Ok(reply) if status == 200 && reply["error"].is_null() => return Ok(reply),
                // Both of OpenAI's APIs take the first message in the same form.
                _ if wants_other_api && let Some(format) = self.fallback_format.take() => self.format = format,
                _ if TOO_LONG.iter().any(|sign| reply_text.contains(sign)) && self.drop_old_results() => {}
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

    /// Drops the older half of the tool results, to make room in the model's context. Returns false if none was left to
    /// drop.
    fn drop_old_results(&mut self) -> bool {
        let format = self.format;
        let mut results: Vec<_> = self.history.iter_mut().flat_map(|message| format.result_texts(message)).collect();
        results.retain(|result| result.as_str().is_some_and(|text| text.len() > DROPPED_RESULT.len()));
        let half = results.len().div_ceil(2);
        for result in &mut results[..half] {
            **result = DROPPED_RESULT.into();
        }
        self.remove_bound_reasoning();
        half > 0
    }

    /// Call this after changing anything that the model has already read.
    fn remove_bound_reasoning(&mut self) {
        for message in &mut self.history {
            self.format.remove_bound_reasoning(message);
        }
    }
}

/// Returns whether `model` is one of those that take tools only in the Responses API: GPT from 5.4 on, and the Codex and
/// Pro models.
fn needs_responses_api(model: &str) -> bool {
    let Some(name) = model.strip_prefix("gpt-") else { return false };
    let version = name.split('-').next().unwrap_or(name);
    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    let is_current = major.parse::<u32>().ok().zip(minor.parse::<u32>().ok()).is_some_and(|version| version >= (5, 4));
    is_current || name.contains("-codex") || name.contains("-pro")
}

async fn post(path: &str, body: &Value) -> std::result::Result<(u16, Bytes), Box<dyn std::error::Error + Send + Sync>> {
    let stream = tokio::net::TcpStream::connect(("127.0.0.1", GATEWAY_PORT)).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let mut request = hyper::Request::post(path).header("host", "localhost").header("content-type", "application/json");
    if path.ends_with("/messages") {
        request = request.header("anthropic-version", "2023-06-01");
    }
    let reply = sender.send_request(request.body(Full::new(Bytes::from(body.to_string())))?).await?;
    Ok((reply.status().as_u16(), reply.collect().await?.to_bytes()))
}
