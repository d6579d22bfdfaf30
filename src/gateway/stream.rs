//! Streams a provider's reply to the agent, and parses it on the way for the ledger.
//!
//! A provider may accept a call and then report a limit in the reply. If that comes before any output, the gateway waits,
//! sends the call again, and continues the agent's stream with the new reply.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::Stream;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::client::READ_TIMEOUT;
use super::events::{self, EventStage, StreamEvent};
use super::forward::PendingCall;
use super::ledger::MeteredCall;
use super::provider_error::{ProviderError, ProviderErrorCause};
use super::reply::ModelReply;
use super::{Gateway, GatewayErrorResponse, MAX_BODY_BYTES, lock};

/// The most bytes that are kept from the agent in case the call has to be sent again.
const MAX_HELD_BYTES: usize = 64 << 10;

/// How long the events that open a reply are kept from the agent. A limit usually follows them at once, and the agent then
/// sees nothing of the attempt that met it.
const OPENING_DELAY: Duration = Duration::from_secs(2);

/// The events that open a reply, of which a client expects only one set.
enum Opening {
    Held(Vec<u8>),
    Sent,
    /// The agent has those of an earlier attempt.
    SentEarlier,
}

/// Passes one reply on to the agent.
pub struct ReplyRelay {
    gateway: Arc<Gateway>,
    model: String,
    call: MeteredCall,
    /// The provider's response, until that has ended.
    body: Option<Incoming>,
    /// The request, until the model's output starts.
    pending: Option<PendingCall>,
    /// Whether the body is a stream of server-sent events instead of one JSON value.
    is_event_stream: bool,
    /// Whether to hide the event with the token counts. The gateway asked for that event, so the agent may not expect
    /// it.
    hides_usage: bool,
    /// The bytes that have arrived and have not been parsed yet.
    unparsed: Vec<u8>,
    /// The bytes that the agent gets once the output starts.
    held: Vec<u8>,
    /// The bytes that the agent gets next.
    ready: Vec<u8>,
    opening: Opening,
    /// The id in the opening of a Responses stream. OpenAI's libraries require the same id at its end.
    response_id: Option<String>,
    /// The limit that this attempt has met before any output.
    limit: Option<ProviderError>,
}

impl ReplyRelay {
    pub fn new(
        pending: PendingCall,
        call: MeteredCall,
        body: Incoming,
        is_event_stream: bool,
        hides_usage: bool,
    ) -> Self {
        Self {
            gateway: pending.gateway.clone(),
            model: pending.model.clone(),
            call,
            body: Some(body),
            pending: Some(pending),
            is_event_stream,
            hides_usage,
            unparsed: Vec::new(),
            held: Vec::new(),
            ready: Vec::new(),
            opening: Opening::Held(Vec::new()),
            response_id: None,
            limit: None,
        }
    }

    /// Returns the bytes for the agent. The stream ends with an error if the provider's connection breaks.
    pub fn into_stream(self) -> impl Stream<Item = io::Result<Bytes>> {
        futures_util::stream::unfold(Some(self), |relay| async {
            let mut relay = relay?;
            match relay.next_bytes().await {
                Ok(bytes) => Some((Ok(bytes?), Some(relay))),
                Err(error) => Some((Err(error), None)),
            }
        })
    }

    /// Reads the reply until there is something for the agent. Returns `None` at its end.
    async fn next_bytes(&mut self) -> io::Result<Option<Bytes>> {
        while self.ready.is_empty() {
            if let Some(limit) = self.limit.take() {
                self.send_again(&limit).await;
                continue;
            }
            let Some(body) = &mut self.body else { return Ok(None) };
            let is_opening_held = matches!(&self.opening, Opening::Held(bytes) if !bytes.is_empty());
            let frame =
                match tokio::time::timeout(if is_opening_held { OPENING_DELAY } else { READ_TIMEOUT }, body.frame())
                    .await
                {
                    Err(_) if is_opening_held => {
                        self.send_opening();
                        continue;
                    }
                    Ok(frame) => frame.transpose().map_err(io::Error::other),
                    Err(elapsed) => Err(elapsed.into()),
                };
            match frame {
                // A frame without data holds trailers, which are not passed on.
                Ok(Some(frame)) => self.feed(&frame.into_data().unwrap_or_default()),
                Ok(None) => self.finish(),
                Err(_) if self.call.reply.is_complete => self.body = None,
                Err(error) => {
                    self.call.finish();
                    let provider = &self.gateway.endpoint.provider;
                    let reason = format!("the connection to {provider} broke during the reply: {error}");
                    self.gateway.ledger.record_lost_call(&self.model, &reason);
                    return Err(error);
                }
            }
        }
        Ok(Some(std::mem::take(&mut self.ready).into()))
    }

    /// Waits for `limit` to pass, and continues with the reply to a new attempt.
    async fn send_again(&mut self, limit: &ProviderError) {
        self.body = None;
        self.unparsed.clear();
        self.held.clear();
        if let Opening::Held(bytes) = &mut self.opening {
            bytes.clear();
            self.response_id = None;
        } else {
            self.opening = Opening::SentEarlier;
        }
        self.call.started_at = None;
        self.call.reply = ModelReply::new(self.call.reply.format);
        let Some(pending) = &mut self.pending else { return };
        pending.wait_out(200, limit).await;
        match pending.send().await {
            Ok(response) => {
                self.call.started_at = Some(Instant::now());
                self.body = Some(response.into_body());
            }
            // The agent has had its status, so the error has to go in the body.
            Err(GatewayErrorResponse { status, body, .. }) => {
                let error = serde_json::from_str::<Value>(&body).ok().and_then(|json| json.get("error").cloned());
                let error =
                    error.filter(Value::is_object).unwrap_or_else(|| json!({ "code": status, "message": body }));
                let text = if self.is_event_stream {
                    events::error_event(self.call.reply.format, status, error, self.response_id.as_deref())
                } else {
                    json!({ "error": error }).to_string()
                };
                self.ready.extend(text.bytes());
            }
        }
    }

    /// Parses the events that `chunk` completes.
    fn feed(&mut self, chunk: &[u8]) {
        // The blank line that ends an event may have begun in the previous chunk.
        let mut search_from = self.unparsed.len().saturating_sub(3);
        if !self.is_event_stream {
            if self.unparsed.len() < MAX_BODY_BYTES {
                self.unparsed.extend_from_slice(chunk);
            }
            return self.hold(chunk);
        }
        self.unparsed.extend_from_slice(chunk);
        while self.limit.is_none()
            && let Some(end) = events::end_of_event(&self.unparsed, search_from)
        {
            let bytes: Vec<u8> = self.unparsed.drain(..end).collect();
            self.handle_event(&bytes);
            search_from = 0;
        }
        if self.unparsed.len() > MAX_BODY_BYTES {
            self.start_output();
            self.ready.append(&mut self.unparsed);
        }
        // The call is recorded now, because an agent may disconnect and make its next call as soon as it has the last
        // event.
        if self.call.reply.is_complete {
            self.call.finish();
        }
    }

    fn handle_event(&mut self, bytes: &[u8]) {
        let event = StreamEvent::parse(bytes);
        if self.meets_limit(&event.json) {
            return;
        }
        self.call.reply.is_complete |= event.is_last;
        self.call.reply.add_event(&event.json);
        let renamed = self.with_first_response_id(&event, bytes);
        let bytes = renamed.as_ref().map_or(bytes, String::as_bytes);
        match event.stage() {
            _ if self.hides_usage && event.is_only_usage() => {}
            _ if self.call.reply.error.is_some() => {
                self.start_output();
                self.ready.extend(self.gateway.mask(&String::from_utf8_lossy(bytes)).bytes());
            }
            EventStage::Opening => match &mut self.opening {
                Opening::Held(held) if held.len() < MAX_HELD_BYTES => held.extend_from_slice(bytes),
                Opening::Sent => self.ready.extend_from_slice(bytes),
                Opening::Held(_) | Opening::SentEarlier => {}
            },
            EventStage::Keepalive => {
                if self.call.started_at.is_some_and(|start| start.elapsed() >= OPENING_DELAY) {
                    self.send_opening();
                }
                match &mut self.opening {
                    Opening::Held(held) if !held.is_empty() => held.extend_from_slice(bytes),
                    _ => self.ready.extend_from_slice(bytes),
                }
            }
            EventStage::Announcement => self.hold(bytes),
            EventStage::Output => {
                self.start_output();
                self.ready.extend_from_slice(bytes);
            }
        }
    }

    /// Returns the event with the id that the agent knows the response by, if it has another one.
    fn with_first_response_id(&mut self, event: &StreamEvent, bytes: &[u8]) -> Option<String> {
        let id = event.json["response"]["id"].as_str().filter(|id| !id.is_empty())?;
        let first = self.response_id.get_or_insert_with(|| id.into());
        if first == id || !matches!(self.opening, Opening::SentEarlier) {
            return None;
        }
        lock(&self.gateway.replaced_responses).insert(first.clone(), id.into());
        Some(String::from_utf8_lossy(bytes).replace(&json!(id).to_string(), &json!(first).to_string()))
    }

    /// Parses what is left when the body ends.
    fn finish(&mut self) {
        self.body = None;
        let rest = std::mem::take(&mut self.unparsed);
        // A body that is not JSON has nothing for the ledger.
        let whole: Value = serde_json::from_slice(&rest).unwrap_or_default();
        let parts = whole.as_array().map_or(std::slice::from_ref(&whole), Vec::as_slice);
        if parts.first().is_some_and(|first| self.meets_limit(first)) {
            return;
        }
        for part in parts {
            self.call.reply.add_event(part);
        }
        if self.is_event_stream {
            self.handle_event(&rest);
        } else if self.call.reply.error.is_some() {
            self.held = self.gateway.mask(&String::from_utf8_lossy(&self.held)).into_bytes();
        }
        if self.limit.is_none() {
            self.start_output();
            self.call.reply.is_complete = true;
            self.call.finish();
        }
    }

    /// Returns whether `event` reports a limit that can still be waited out, and keeps that limit.
    fn meets_limit(&mut self, event: &Value) -> bool {
        if self.pending.is_some()
            && let Some(error) = ProviderError::in_event(event, Timestamp::now())
            && !matches!(error.cause, ProviderErrorCause::Other | ProviderErrorCause::InvalidKey)
        {
            self.limit = Some(ProviderError { message: self.gateway.mask(&error.message), ..error });
        }
        self.limit.is_some()
    }

    /// Keeps `bytes` from the agent until the output starts.
    fn hold(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
        if self.pending.is_none() || self.held.len() > MAX_HELD_BYTES {
            self.start_output();
        }
    }

    fn send_opening(&mut self) {
        if let Opening::Held(bytes) = &mut self.opening
            && (!bytes.is_empty() || self.pending.is_none())
        {
            self.ready.append(bytes);
            self.opening = Opening::Sent;
        }
    }

    /// Gives up the option of sending the call again.
    fn start_output(&mut self) {
        self.pending = None;
        self.send_opening();
        self.ready.append(&mut self.held);
    }
}
