//! The model gateway. An agent calls it with a placeholder key. The gateway checks the call against the role and the
//! budget, adds the real key, forwards the call to the provider, and streams the reply back.

pub mod additions;
mod client;
mod events;
mod forward;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod holds;
pub mod key;
pub mod ledger;
pub mod login;
pub mod messages;
mod notices;
mod provider_error;
mod reply;
mod request;
mod route;
mod stream;

use std::collections::HashMap;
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
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::domain::agent::ModelEndpoint;
use crate::domain::event::Event;
use crate::domain::gate::GateKind;
use crate::domain::role::Role;
use crate::domain::run::Denial;
use crate::domain::task::Task;
use crate::domain::{model, text};
use crate::proxy::dial::Dialer;
use crate::proxy::relay;
use additions::RequestAdditions;
use client::ProviderClient;
use forward::PendingCall;
use holds::ModelHolds;
use key::GatewayKey;
use ledger::Ledger;
use request::ModelRequestBody;
use route::ApiRoute;

/// The value that a sandbox gets instead of the real key. It is not a secret, because only that sandbox can reach its
/// gateway.
pub const PLACEHOLDER_KEY: &str = "checkrein-placeholder-key";

const MAX_BODY_BYTES: usize = 64 << 20;

/// How many calls are handled at once. This bounds the memory that a sandbox can make its runner use for requests.
const MAX_CONCURRENT_CALLS: usize = 24;

/// Headers that are not forwarded in either direction, because they describe one connection or identify the caller.
const STRIPPED_HEADERS: [&str; 16] = [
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
    endpoint: ModelEndpoint,
    task_id: String,
    role: Role,
    key: GatewayKey,
    additions: RequestAdditions,
    client: ProviderClient,
    holds: ModelHolds,
    pub ledger: Arc<Ledger>,
    /// For each response that was sent again after the agent had its id, the id that it has at the provider.
    replaced_responses: Mutex<HashMap<String, String>>,
    /// One permit for each call that may be in progress.
    call_permits: Arc<Semaphore>,
}

/// A response that reports an error, from the provider or from the gateway itself.
struct GatewayErrorResponse {
    status: u16,
    headers: HeaderMap,
    body: String,
}

type GatewayResponse = Response<UnsyncBoxBody<Bytes, io::Error>>;

impl Gateway {
    pub fn new(
        task: &Task,
        endpoint: ModelEndpoint,
        key: GatewayKey,
        additions: RequestAdditions,
        dialer: Dialer,
        holds: ModelHolds,
        ledger: Ledger,
    ) -> Arc<Self> {
        Arc::new(Self {
            endpoint,
            task_id: task.id.clone(),
            role: task.role.clone(),
            key,
            additions,
            client: ProviderClient::new(dialer, &task.submitter.env),
            holds,
            ledger: Arc::new(ledger),
            replaced_responses: Mutex::default(),
            call_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)),
        })
    }

    /// Serves the clients of `listener` forever. Each connection takes one of the `permits`.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, permits: Arc<Semaphore>) {
        relay::accept_loop(listener, permits, move |client| {
            let gateway = self.clone();
            async move {
                client.set_nodelay(true)?;
                gateway.serve_client(client).await
            }
        })
        .await;
    }

    /// Serves one connection until it closes.
    pub async fn serve_client(self: Arc<Self>, client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let service = hyper::service::service_fn(move |request| {
            let gateway = self.clone();
            async move {
                Ok::<_, Infallible>(
                    gateway.handle_request(request).await.unwrap_or_else(GatewayErrorResponse::into_response),
                )
            }
        });
        let connection = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(client), service);
        connection.await.map_err(io::Error::other)
    }

    /// Handles one request from the agent.
    async fn handle_request(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<GatewayResponse, GatewayErrorResponse> {
        let (head, body) = request.into_parts();
        let api = self.endpoint.api;
        let route = match ApiRoute::parse(api, head.uri.path(), head.uri.query()) {
            Some(route) if head.method == Method::POST => route,
            _ => {
                return Err(GatewayErrorResponse::from_gateway(
                    404,
                    format!("the gateway forwards only calls to a model, in the {api} API"),
                ));
            }
        };
        // The semaphore is never closed.
        let permit = self.call_permits.clone().acquire_owned().await.ok();
        let bytes = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let bytes = bytes
            .map_err(|_| {
                GatewayErrorResponse::from_gateway(413, "the request is incomplete, or larger than 64 MiB".into())
            })?
            .to_bytes();
        let mut body = ModelRequestBody::parse(route.format, &bytes).ok_or_else(|| {
            GatewayErrorResponse::from_gateway(400, "the request must be a JSON object, and not compressed".into())
        })?;
        let model = text::shorten(route.model.as_deref().or(body.json["model"].as_str()).unwrap_or_default(), 200);
        let other_models: Vec<_> = body.other_models().map(|name| text::shorten(name, 200)).collect();
        for name in [&model].into_iter().chain(&other_models) {
            self.check_model_allowed(name)?;
        }
        let mut headers = forwardable_headers(&head.headers);
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let mut pending = PendingCall {
            gateway: self.clone(),
            route,
            model,
            headers,
            body: bytes,
            retries: Default::default(),
            _permit: permit,
        };
        if !pending.route.is_metered {
            let (head, reply) = pending.send().await?.into_parts();
            return Ok(build_response(head.status, &head.headers, reply.into_data_stream().map_err(io::Error::other)));
        }

        let was_held = self.holds.wait_until_released().await;
        if self.ledger.is_main_conversation(&body) {
            self.ledger.record_first_prompt(&body);
            notices::place_messages(&body, &mut lock(&self.ledger.notices), || self.holds.messages().take());
        }
        notices::insert(&mut body, &mut lock(&self.ledger.notices), || self.holds.take_notices(), was_held);
        body.replace_previous_response(&lock(&self.replaced_responses));
        if !self.role.models.is_empty() {
            body.forbid_default_fallbacks();
        }
        let call = self.ledger.start_call(
            pending.route.format,
            &pending.model,
            &other_models,
            &body.history(),
            body.offers_tools(),
        );
        let mut call =
            call.map_err(|reason| GatewayErrorResponse::from_gateway(402, format!("this run is over: {reason}")))?;
        call.masker = self.additions.masker.clone();
        // If only the gateway asked for the usage, the agent does not expect it, so it is removed from the reply.
        let hides_usage = body.ask_for_usage();
        let is_streamed = body.json["stream"] == true;
        let started = Instant::now();
        if body.is_modified {
            pending.body = body.json.to_string().into();
        }
        drop(body);
        let (head, reply) = pending.send().await?.into_parts();
        call.started_at = Some(started);
        let content_type =
            head.headers.get(CONTENT_TYPE).and_then(|content_type| content_type.to_str().ok()).unwrap_or_default();
        let is_event_stream = content_type.contains("event-stream") || (is_streamed && !content_type.contains("json"));
        let relay = stream::ReplyRelay::new(pending, call, reply, is_event_stream, hides_usage);
        Ok(build_response(head.status, &head.headers, relay.into_stream()))
    }

    /// Fails, and records a denial, unless the role allows `model`.
    fn check_model_allowed(&self, model: &str) -> Result<(), GatewayErrorResponse> {
        let Role { models, name, .. } = &self.role;
        if models.is_empty() || models.iter().any(|rule| model::rule_matches(&rule.text, model)) {
            return Ok(());
        }
        let allowed: Vec<_> = models.iter().map(|rule| format!("\"{}\"", rule.text)).collect();
        let rule = format!("model {} ({name})", allowed.join(", "));
        let denial = Denial { kind: GateKind::Request, subject: format!("model {model}"), rule, reason: None };
        let message = format!("denied {denial}");
        self.ledger.record(Event::Denial { denial });
        self.ledger.record_error(model, 403, &message);
        Err(GatewayErrorResponse::from_gateway(403, message))
    }
}

impl GatewayErrorResponse {
    /// Builds an error of the gateway's own, as JSON from which the clients of all four APIs can read the message.
    fn from_gateway(status: u16, message: String) -> Self {
        let error = json!({ "type": "checkrein_error", "code": status, "message": format!("checkrein: {message}") });
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        if status < 500 {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        Self { status, headers, body: json!({ "type": "error", "error": error }).to_string() }
    }

    fn into_response(self) -> GatewayResponse {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        build_response(status, &self.headers, futures_util::stream::iter([Ok(self.body.into())]))
    }
}

fn build_response(
    status: StatusCode,
    headers: &HeaderMap,
    body: impl futures_util::Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> GatewayResponse {
    let mut response = Response::new(StreamBody::new(body.map(|chunk| chunk.map(Frame::data))).boxed_unsync());
    *response.status_mut() = status;
    *response.headers_mut() = forwardable_headers(headers);
    response
}

fn forwardable_headers(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| !STRIPPED_HEADERS.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Locks `mutex`, even if a thread panicked while holding it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
