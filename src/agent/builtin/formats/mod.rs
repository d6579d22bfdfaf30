//! The built-in agent's conversation in each model API.
//!
//! A reply goes back into the history with everything that the model put in it, because current models sign their reasoning
//! and require it back. Only what a server would refuse, such as a malformed call, is repaired.

mod chat;
mod gemini;
mod messages;
mod responses;

use serde_json::{Value, json};

pub use self::chat::ChatFormat;
pub use self::gemini::GeminiFormat;
pub use self::messages::MessagesFormat;
pub use self::responses::ResponsesFormat;
use super::tools::OfferedTool;

/// Servers refuse an empty message, so an empty reply becomes this.
const EMPTY_REPLY: &str = "…";

/// The parts of a request that every API has.
pub struct Prompt<'a> {
    pub model: &'a str,
    pub system: &'a str,
    pub tools: &'a [OfferedTool],
    pub history: &'a [Value],
}

/// A tool call that the model has asked for.
pub struct RequestedToolCall {
    id: String,
    /// Whether the model gave the id, which was otherwise made up.
    has_own_id: bool,
    pub name: String,
    /// The arguments as a JSON object, or the reason why they are not one.
    pub arguments: Result<Value, String>,
}

/// The outcome of a tool call, as the model is told it.
pub struct ToolOutcome {
    pub call: RequestedToolCall,
    pub text: String,
    pub is_error: bool,
}

/// The tool calls of one reply.
pub struct ReplyCalls {
    /// The number of the reply, which makes the made-up ids unique.
    pub turn: usize,
    pub calls: Vec<RequestedToolCall>,
}

/// One API's way of writing a conversation.
pub trait ConversationFormat {
    /// Returns the path and the body of a request.
    fn request(&self, prompt: &Prompt<'_>) -> (String, Value);

    fn user_message(&self, text: &str) -> Value {
        json!({ "role": "user", "content": text })
    }

    /// Adds the reply's tool calls to `calls`, and returns the history's copy of the reply.
    fn read_reply(&self, reply: &Value, calls: &mut ReplyCalls) -> Vec<Value>;

    fn result_messages(&self, outcomes: &[ToolOutcome]) -> Vec<Value>;

    /// Returns the text of each tool result in `message`.
    fn result_texts<'a>(&self, message: &'a mut Value) -> Vec<&'a mut Value>;

    /// Removes from `message` the reasoning that is valid only while everything before it stays the same.
    fn remove_bound_reasoning(&self, _message: &mut Value) {}
}

impl ReplyCalls {
    /// Adds a call, with a valid name and an id that no other call of the reply has.
    fn add(&mut self, id: &Value, name: &Value, arguments: &Value) -> &RequestedToolCall {
        let own_id = id.as_str().filter(|id| !id.is_empty() && self.calls.iter().all(|other| other.id != *id));
        let name = name.as_str().filter(|name| !name.is_empty()).unwrap_or("unnamed");
        let call = RequestedToolCall {
            id: own_id.map_or_else(|| format!("call_{}_{}", self.turn, self.calls.len()), str::to_owned),
            has_own_id: own_id.is_some(),
            name: name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect(),
            arguments: parse_arguments(arguments),
        };
        self.calls.push_mut(call)
    }
}

impl RequestedToolCall {
    /// Returns the arguments for the history, in which a server would refuse malformed ones.
    fn valid_arguments(&self) -> Value {
        self.arguments.clone().unwrap_or(json!({}))
    }
}

/// Returns a message's content as blocks, of which the last asks Claude to cache everything up to it.
fn with_cache_marker(content: &Value) -> Value {
    let mut blocks = content.as_array().cloned().unwrap_or_else(|| vec![json!({ "type": "text", "text": content })]);
    if let Some(last) = blocks.last_mut().and_then(Value::as_object_mut) {
        last.insert("cache_control".into(), json!({ "type": "ephemeral" }));
    }
    blocks.into()
}

/// Returns the objects in `list`. Anything else in it is left out.
fn objects(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten().filter(|item| item.is_object())
}

fn items_mut(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

/// Returns a call's arguments as a JSON object. Servers send them as an object, as a string of JSON, or encoded twice.
fn parse_arguments(arguments: &Value) -> Result<Value, String> {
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
