//! The model gateway. An agent calls it with a placeholder key. The gateway checks the call against the role and the
//! budget, adds the real key, forwards the call to the provider, and streams the reply back.

mod client;
mod forward;
pub mod holds;
pub mod key;
pub mod ledger;
pub mod login;
mod refusal;
mod reply;
mod request;
mod route;
mod stream;

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::domain::agent::ModelEndpoint;
use crate::domain::event::Event;
use crate::domain::gate::GateKind;
use crate::domain::model::turn::TranscriptEntry;
use crate::domain::role::Role;
use crate::domain::run::Denial;
use crate::domain::task::Task;
use crate::domain::{model, text};
use crate::proxy::dial::Dialer;
use crate::proxy::relay;
use client::ProviderClient;
use holds::{Holds, Notice};
use key::Key;
use ledger::Ledger;
use request::Body;
use route::Route;

/// The value that a sandbox gets instead of the real key. It is not a secret, because only that sandbox can reach its
/// gateway.
pub const PLACEHOLDER: &str = "checkrein-placeholder-key";

const LARGEST_BODY: usize = 64 << 20;

/// How many calls are handled at once. This bounds the memory that a sandbox can make its runner use for requests.
const MOST_CALLS: usize = 24;

/// Headers that are not forwarded in either direction, because they describe one connection or identify the caller.
const NOT_PASSED: [&str; 16] = [
    "connection",
    "keep-alive",
    "transfer-encoding",
    "content-length",
    "te",
    "upgrade",
    "expect",
    "host",
    "cookie",
    "set-cookie",
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "chatgpt-account-id",
];

/// The gateway of one run.
pub struct Gateway {
    supply: ModelEndpoint,
    task: String,
    role: Role,
    key: Key,
    client: ProviderClient,
    holds: Holds,
    pub ledger: Arc<Ledger>,
    /// The notices that the model has been given, each as the id of the tool result that it follows and its text. The
    /// agent does not know about them, so they are inserted again on every turn. A history that changed would miss the
    /// provider's prompt cache.
    told: Mutex<Vec<(String, String)>>,
    /// One permit for each call that may be in progress.
    slots: Semaphore,
}

/// A response that reports an error, from the provider or from the gateway itself.
struct Verdict {
    status: u16,
    headers: HeaderMap,
    body: String,
}

type Answer = Response<UnsyncBoxBody<Bytes, io::Error>>;

impl Gateway {
    pub fn new(
        task: &Task,
        endpoint: ModelEndpoint,
        key: Key,
        dialer: Dialer,
        holds: Holds,
        ledger: Ledger,
    ) -> Arc<Self> {
        Arc::new(Self {
            supply: endpoint,
            task: task.id.clone(),
            role: task.role.clone(),
            key,
            client: ProviderClient::new(dialer, &task.submitter.env),
            holds,
            ledger: Arc::new(ledger),
            told: Mutex::default(),
            slots: Semaphore::new(MOST_CALLS),
        })
    }

    /// Serves the clients of `listener` forever. Each connection takes a permit from `slots`.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, slots: Arc<Semaphore>) {
        relay::each_client(listener, slots, move |client| {
            let gateway = self.clone();
            let service = hyper::service::service_fn(move |request| {
                let gateway = gateway.clone();
                async move { Ok::<_, Infallible>(gateway.answer(request).await.unwrap_or_else(Verdict::into_answer)) }
            });
            async move {
                client.set_nodelay(true)?;
                let connection =
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(client), service);
                connection.await.map_err(io::Error::other)
            }
        })
        .await;
    }

    /// Handles one request from the agent.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Answer, Verdict> {
        let (head, body) = request.into_parts();
        let api = self.supply.api;
        let route = match Route::of(api, head.uri.path(), head.uri.query()) {
            Some(route) if head.method == Method::POST => route,
            _ => {
                return Err(Verdict::own(404, format!("the gateway forwards only calls to a model, in the {api} API")));
            }
        };
        let _permit = self.slots.acquire().await;
        let bytes = Limited::new(body, LARGEST_BODY).collect().await;
        let bytes =
            bytes.map_err(|_| Verdict::own(413, "the request is incomplete, or larger than 64 MiB".into()))?.to_bytes();
        let mut body = Body::parse(route.dialect, &bytes)
            .ok_or_else(|| Verdict::own(400, "the request must be a JSON object, and not compressed".into()))?;
        let model = text::shorten(route.model.as_deref().or(body.json["model"].as_str()).unwrap_or_default(), 200);
        self.hold_to_role(&model)?;
        let mut headers = passed(&head.headers);
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if !route.is_metered {
            let (head, reply) = self.forward(&route, &model, &headers, &bytes).await?.into_parts();
            return Ok(answer(head.status, &head.headers, reply.into_data_stream().map_err(io::Error::other)));
        }

        let was_held = self.holds.until_free().await;
        self.add_notices(&mut body, was_held);
        let call = self.ledger.open(route.dialect, &model, &body.history(), body.offers_tools());
        let mut call = call.map_err(|reason| Verdict::own(402, format!("this run is over: {reason}")))?;
        let hides_usage = body.ask_for_usage();
        let is_streamed = body.json["stream"] == true;
        let started = Instant::now();
        let bytes = if body.is_altered { body.json.to_string().into() } else { bytes };
        drop(body);
        let (head, reply) = self.forward(&route, &model, &headers, &bytes).await?.into_parts();
        call.began = Some(started);
        let content_type =
            head.headers.get(CONTENT_TYPE).and_then(|content_type| content_type.to_str().ok()).unwrap_or_default();
        let is_event_stream = content_type.contains("event-stream") || (is_streamed && !content_type.contains("json"));
        let parser = stream::Reader { call, is_events: is_event_stream, hides_usage, unread: Vec::new() };
        Ok(answer(head.status, &head.headers, stream::relay(reply, parser)))
    }

    /// Fails, and records a denial, unless the role allows `model`.
    fn hold_to_role(&self, model: &str) -> Result<(), Verdict> {
        let Role { models, name, .. } = &self.role;
        if models.is_empty() || models.iter().any(|rule| model::names(&rule.text, model)) {
            return Ok(());
        }
        let allowed: Vec<_> = models.iter().map(|rule| format!("\"{}\"", rule.text)).collect();
        let rule = format!("model {} ({name})", allowed.join(", "));
        let denial = Denial { kind: GateKind::Request, subject: format!("model {model}"), rule, reason: None };
        let message = format!("denied {denial}");
        self.ledger.record(Event::Denial { denial });
        self.ledger.fail(model, 403, &message);
        Err(Verdict::own(403, message))
    }

    /// Inserts the user's answers to gates into the request's history. `was_held` says whether this call had to wait
    /// for a gate.
    fn add_notices(&self, body: &mut Body, was_held: bool) {
        let history = body.history();
        // These are the tool results since the model last spoke, newest first.
        let mut results = Vec::new();
        for entry in history.iter().rev().take_while(|entry| !entry.is_models()) {
            if let TranscriptEntry::Result(result) = entry {
                results.push(result);
            }
        }
        let is_in_results =
            |line: &str| results.iter().any(|result| text::essence(&result.text).contains(&text::essence(line)));
        let mut delivered = lock(&self.told);
        if let Some(newest) = results.first() {
            for notice in self.holds.take_notices() {
                match notice {
                    Notice::Denied(line) if !is_in_results(&line) => delivered.push((newest.id.clone(), line)),
                    Notice::Approved(line) if was_held => delivered.push((newest.id.clone(), line)),
                    Notice::Denied(_) | Notice::Approved(_) => {}
                }
            }
        }
        for (id, line) in delivered.iter().rev() {
            body.insert_after(id, line);
        }
    }
}

impl Verdict {
    /// Builds an error of the gateway's own, as JSON from which the clients of all four APIs can read the message.
    fn own(status: u16, message: String) -> Self {
        let error = json!({ "type": "checkrein_error", "code": status, "message": format!("checkrein: {message}") });
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        if status < 500 {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        Self { status, headers, body: json!({ "type": "error", "error": error }).to_string() }
    }

    fn into_answer(self) -> Answer {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        answer(status, &self.headers, futures_util::stream::iter([Ok(self.body.into())]))
    }
}

fn answer(
    status: StatusCode,
    headers: &HeaderMap,
    body: impl futures_util::Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Answer {
    let mut response = Response::new(StreamBody::new(body.map(|chunk| chunk.map(Frame::data))).boxed_unsync());
    *response.status_mut() = status;
    *response.headers_mut() = passed(headers);
    response
}

fn passed(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| !NOT_PASSED.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Locks `mutex`, even if a thread panicked while holding it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
