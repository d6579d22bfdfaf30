//! A conversation with a model through the gateway, in OpenAI's Chat API or Anthropic's Messages.

use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::tools::Tool;
use crate::domain::model::Api;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::sandbox::network::GATEWAY_PORT;

const LONGEST_RESULT: usize = 24_000;
const LONGEST_REPLY_TOKENS: u32 = 16_000;
const TRIES: u32 = 4;
const FORGOTTEN: &str = "[left out, to save room: call the tool again if you need this]";

pub struct Chat {
    api: Api,
    /// The next request, but for its tools.
    body: Value,
    runtime: Runtime,
    calls_made: usize,
}

pub struct Call {
    id: String,
    pub name: String,
    /// An object, or why it is not one.
    pub arguments: std::result::Result<Value, String>,
}

impl Chat {
    pub fn new(api: Api, model: &str, method: &str, brief: &str) -> Result<Self> {
        let task = json!({ "role": "user", "content": brief });
        let body = match api {
            Api::Anthropic => {
                json!({ "model": model, "max_tokens": LONGEST_REPLY_TOKENS, "system": method, "messages": [task] })
            }
            _ => json!({ "model": model, "messages": [{ "role": "system", "content": method }, task] }),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the agent")?;
        Ok(Self { api, body, runtime, calls_made: 0 })
    }

    /// Tells the server that the next reply must be a call.
    pub fn insist(&mut self, words: &str) {
        self.body["tool_choice"] =
            if self.api == Api::Anthropic { json!({ "type": "any" }) } else { json!("required") };
        self.push(json!({ "role": "user", "content": words }));
    }

    pub fn answer(&mut self, results: Vec<(Call, std::result::Result<String, String>)>) {
        let results = results.into_iter().map(|(call, result)| {
            let (is_error, words) = (result.is_err(), result.unwrap_or_else(|why| format!("Error: {why}")));
            (
                call.id,
                is_error,
                if words.is_empty() { "(nothing)".into() } else { text::abridge(&words, LONGEST_RESULT) },
            )
        });
        if self.api == Api::Anthropic {
            let block = |(id, is_error, words)| json!({ "type": "tool_result", "tool_use_id": id, "is_error": is_error, "content": words });
            self.push(json!({ "role": "user", "content": results.map(block).collect::<Value>() }));
        } else {
            results
                .for_each(|(id, _, words)| self.push(json!({ "role": "tool", "tool_call_id": id, "content": words })));
        }
    }

    /// The reply is kept in a mended form, since a server would refuse its own model's malformed call in the history.
    pub fn next_calls(&mut self, tools: &[Tool]) -> Result<Vec<Call>> {
        let reply = self.ask(tools)?;
        self.body.as_object_mut().and_then(|body| body.shift_remove("tool_choice"));
        let (words, wanted): (String, Vec<[&Value; 3]>) = match self.api {
            Api::Anthropic => (
                each(&reply["content"]).filter_map(|block| block["text"].as_str()).collect(),
                each(&reply["content"])
                    .filter(|it| it["type"] == "tool_use")
                    .map(|it| [&it["id"], &it["name"], &it["input"]])
                    .collect(),
            ),
            _ => {
                let message = &reply["choices"][0]["message"];
                let calls = each(&message["tool_calls"])
                    .map(|it| [&it["id"], &it["function"]["name"], &it["function"]["arguments"]]);
                (message["content"].as_str().unwrap_or_default().into(), calls.collect())
            }
        };
        let mut calls = Vec::<Call>::new();
        for [id, name, arguments] in wanted {
            self.calls_made += 1;
            let id = id.as_str().filter(|id| !id.is_empty() && calls.iter().all(|other| other.id != *id));
            let name = name.as_str().filter(|name| !name.is_empty()).unwrap_or("unnamed");
            let name =
                name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
            calls.push(Call {
                id: id.map_or(format!("call_{}", self.calls_made), Into::into),
                name,
                arguments: object(arguments),
            });
        }
        let words = Some(words).filter(|words| !words.trim().is_empty()).or(calls.is_empty().then(|| "…".into()));
        let kept = calls.iter().map(|call| (&call.id, &call.name, call.arguments.clone().unwrap_or(json!({}))));
        let message = if self.api == Api::Anthropic {
            let uses =
                kept.map(|(id, name, input)| json!({ "type": "tool_use", "id": id, "name": name, "input": input }));
            json!({ "role": "assistant", "content": words.iter().map(|it| json!({ "type": "text", "text": it })).chain(uses).collect::<Value>() })
        } else if calls.is_empty() {
            json!({ "role": "assistant", "content": words })
        } else {
            let uses = kept.map(|(id, name, input)| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": input.to_string() } }));
            json!({ "role": "assistant", "content": words.unwrap_or_default(), "tool_calls": uses.collect::<Value>() })
        };
        self.push(message);
        Ok(calls)
    }

    fn ask(&mut self, tools: &[Tool]) -> Result<Value> {
        let describe = |Tool { name, about, schema }: &Tool| match self.api {
            Api::Anthropic => json!({ "name": name, "description": about, "input_schema": schema }),
            _ => {
                json!({ "type": "function", "function": { "name": name, "description": about, "parameters": schema } })
            }
        };
        self.body["tools"] = tools.iter().map(describe).collect();
        let mut tries = 0;
        loop {
            let (status, reply) = self.runtime.block_on(self.post()).cannot("reach the model")?;
            let said = String::from_utf8_lossy(&reply);
            tries += 1;
            match serde_json::from_slice(&reply) {
                Ok(reply) if status == 200 => return Ok(reply),
                _ if ["context", "too long"].iter().any(|sign| said.contains(sign)) && self.forget() => {}
                // A local server may answer 500 for a call of its model's that it cannot parse.
                _ if (status == 200 || status == 429 || status >= 500) && tries < TRIES => {
                    std::thread::sleep(Duration::from_millis(250 << tries))
                }
                _ => {
                    return Err(Error::host(format!(
                        "the model's call failed with {status}: {}",
                        text::shorten(&said, 500)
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

    /// Drops the older half of the tools' results, for a model that has no more room. False if there was none left.
    fn forget(&mut self) -> bool {
        let messages = self.body["messages"].as_array_mut().into_iter().flatten();
        let holders = messages.flat_map(|message| match message["role"] == "tool" {
            true => vec![message],
            false => message["content"]
                .as_array_mut()
                .into_iter()
                .flatten()
                .filter(|it| it["type"] == "tool_result")
                .collect(),
        });
        let mut results: Vec<_> =
            holders.filter(|it| it["content"].as_str().is_some_and(|it| it.len() > FORGOTTEN.len())).collect();
        let half = results.len().div_ceil(2);
        results[..half].iter_mut().for_each(|result| result["content"] = FORGOTTEN.into());
        half > 0
    }

    fn push(&mut self, message: Value) {
        self.body["messages"].as_array_mut().into_iter().for_each(|messages| messages.push(message.clone()));
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Servers give the arguments as an object, as its text, or as the text of that text.
fn object(arguments: &Value) -> std::result::Result<Value, String> {
    match arguments {
        Value::Object(_) => Ok(arguments.clone()),
        Value::Null => Ok(json!({})),
        Value::String(text) if text.trim().is_empty() => Ok(json!({})),
        Value::String(text) => {
            object(&serde_json::from_str(text).map_err(|error| format!("the arguments are not JSON: {error}"))?)
        }
        _ => Err("the arguments are not a JSON object".into()),
    }
}
