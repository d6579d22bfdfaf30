//! Forwards one call to the provider, and waits and sends it again when a limit, an expired login or the network is in the
//! way. A call is sent again only if the provider has refused it or cannot have received it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Limited};
use hyper::Response;
use hyper::body::{Bytes, Incoming};
use hyper::header::HeaderMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::spawn_blocking;
use url::Url;

use super::client::SendError;
use super::key::{AuthScheme, Credential, GatewayKey};
use super::ledger::WaitGuard;
use super::provider_error::{ProviderError, ProviderErrorCause};
use super::route::ApiRoute;
use super::{Gateway, GatewayErrorResponse};
use crate::domain::run::Ending;
use crate::secrets;

/// The longest wait between two attempts. A rate limit may be lifted early, for example when the user buys more.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10 * 60);

/// The longest wait between two attempts if the provider names no delay.
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// The longest wait between two attempts to connect. These cost nothing.
const MAX_OFFLINE_BACKOFF: Duration = Duration::from_secs(5);

/// After this long without a connection, the user is told, because the address may be wrong.
const OFFLINE_ALERT: Duration = Duration::from_secs(60);

/// How often the login file is read while waiting for a new login. Runners poll because inotify instances are scarce.
const LOGIN_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// An agent's request, from when it is ready to be sent until the model's output starts.
pub struct PendingCall {
    pub gateway: Arc<Gateway>,
    pub route: ApiRoute,
    pub model: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub retries: RetryState,
    pub _permit: Option<OwnedSemaphorePermit>,
}

/// How long a call has waited so far, and what for.
#[derive(Default)]
pub struct RetryState {
    backoff: Duration,
    /// What the call waits for, without the provider's message. Each wait is recorded once, however many attempts it
    /// takes.
    subject: Option<String>,
    /// Shows the wait on the run until the call is accepted.
    guard: Option<WaitGuard>,
    offline_since: Option<Instant>,
}

impl PendingCall {
    /// Sends the call until the provider accepts it, and returns that response. An error is the response for the agent.
    pub async fn send(&mut self) -> Result<Response<Incoming>, GatewayErrorResponse> {
        let gateway = self.gateway.clone();
        let provider = &gateway.endpoint.provider;
        let mut renewed_credential = None;
        loop {
            let is_renewed = renewed_credential.is_some();
            let credential = match renewed_credential.take() {
                Some(renewed) => renewed,
                None => gateway.credential(None).await?,
            };
            let Some(response) = self.post(credential.as_ref()).await? else { continue };
            if response.status().is_success() {
                return Ok(response);
            }
            let (head, error_body) = response.into_parts();
            let status = head.status.as_u16();
            // The status says enough if the body cannot be read.
            let error_body =
                Limited::new(error_body, 1 << 20).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
            let mut error_text = String::from_utf8_lossy(&error_body).into_owned();
            if let Some(credential) = &credential {
                error_text = credential.mask(&error_text);
            }
            let error_text = gateway.mask(&error_text);
            let error = ProviderError::parse(status, &head.headers, &error_text, Timestamp::now());
            if self.wait_out(status, &error).await {
                continue;
            }
            gateway.ledger.record_error(&self.model, status, &error.message);
            if error.cause != ProviderErrorCause::InvalidKey {
                return Err(GatewayErrorResponse { status, headers: head.headers, body: error_text });
            }
            let renewed = if is_renewed { credential.clone() } else { gateway.credential(credential.clone()).await? };
            if renewed == credential {
                let (refused, fix) = gateway.key.description_and_fix(provider);
                return Err(
                    gateway.give_up(format!("{provider} refused {refused} ({status}: {}); {fix}", error.message))
                );
            }
            renewed_credential = Some(renewed);
        }
    }

    /// Waits until it is worth sending the call again after `error`. Returns false at once if it never will be.
    pub async fn wait_out(&mut self, status: u16, ProviderError { message, cause }: &ProviderError) -> bool {
        let provider = &self.gateway.endpoint.provider;
        let (subject, delay, needs_user) = match cause {
            ProviderErrorCause::InvalidKey | ProviderErrorCause::Other => return false,
            ProviderErrorCause::RateLimit(delay) => (format!("a limit at {provider} to pass"), *delay, false),
            ProviderErrorCause::NoCredit => (format!("more credit at {provider}, which says"), None, true),
            ProviderErrorCause::Cap(cap) => (format!("{cap} at {provider} to be raised or to reset"), None, true),
        };
        let description = format!("{subject}{}: {}", describe_reset_time(delay), message.trim_end_matches('.'));
        self.show_wait(subject, description, needs_user, status, message);
        let delay = delay.map(|delay| delay.clamp(Duration::from_secs(1), MAX_RETRY_DELAY));
        self.sleep(delay, MAX_BACKOFF).await;
        true
    }

    /// Sends the call once. If there is no connection, this waits a while and returns `None`.
    async fn post(
        &mut self,
        credential: Option<&Credential>,
    ) -> Result<Option<Response<Incoming>>, GatewayErrorResponse> {
        let Gateway { endpoint, additions, client, ledger, .. } = &*self.gateway;
        let provider = &endpoint.provider;
        let mut headers = self.headers.clone();
        if let Some(credential) = credential {
            credential.add_to_headers(endpoint.api, additions.key_header.as_deref(), &mut headers);
        }
        additions.add_to_headers(&mut headers);
        let base = self.gateway.base_url(credential);
        let base = base.map_err(|error| GatewayErrorResponse::from_gateway(502, error.to_string()))?;
        let path = additions.add_to_query(self.route.path_under(base.path()));
        let reason = match client.post(&base, &path, &headers, &self.body).await {
            Ok(response) => {
                if self.retries.offline_since.take().is_some() {
                    self.retries = RetryState::default();
                }
                return Ok(Some(response));
            }
            Err(SendError::Lost(reason)) => {
                let reason = format!("the connection to {provider} broke after the request was sent: {reason}");
                ledger.record_lost_call(&self.model, &reason);
                return Err(GatewayErrorResponse::from_gateway(502, reason));
            }
            Err(SendError::Untrusted(reason)) if ledger.traffic().answered == 0 => {
                let reason = format!("{provider} was not reached: {reason}");
                ledger.record_error(&self.model, 502, &reason);
                return Err(GatewayErrorResponse::from_gateway(502, reason));
            }
            // A certificate that goes wrong in the middle of a run is usually that of a network's sign-in page.
            Err(SendError::Offline(reason) | SendError::Untrusted(reason)) => reason,
        };
        let subject = format!("a connection to {provider}");
        let needs_user = self.retries.offline_since.get_or_insert_with(Instant::now).elapsed() >= OFFLINE_ALERT;
        self.show_wait(subject.clone(), format!("{subject}: {reason}"), needs_user, 502, &reason);
        self.sleep(None, MAX_OFFLINE_BACKOFF).await;
        Ok(None)
    }

    fn show_wait(&mut self, subject: String, description: String, needs_user: bool, status: u16, message: &str) {
        let ledger = &self.gateway.ledger;
        if self.retries.subject.as_ref() != Some(&subject) {
            ledger.record_error(&self.model, status, message);
        }
        self.retries.subject = Some(subject);
        self.retries.guard = Some(ledger.wait(description, needs_user));
    }

    /// Sleeps for `delay`, or else for twice as long as the last time, and then waits for any gate that has opened.
    async fn sleep(&mut self, delay: Option<Duration>, max_backoff: Duration) {
        self.retries.backoff = (self.retries.backoff * 2).clamp(Duration::from_secs(1), max_backoff);
        // Runs that have met the same limit would otherwise all come back at the same moment.
        let jitter = Timestamp::now().subsec_microsecond().unsigned_abs() % 500;
        tokio::time::sleep(delay.unwrap_or(self.retries.backoff) + Duration::from_millis(jitter.into())).await;
        self.gateway.holds.wait_until_released().await;
    }
}

impl Gateway {
    /// Removes the key and the configured headers from a provider's error, which may quote them.
    pub(super) fn mask(&self, error: &str) -> String {
        secrets::masker().mask_known_only(&self.additions.mask(error))
    }

    /// Returns the credential to send, or `None` if the provider needs none. If the provider has just `refused` one,
    /// this tries to get a different one. For an agent's login, it waits until there is a usable one.
    async fn credential(
        self: &Arc<Self>,
        refused: Option<Credential>,
    ) -> Result<Option<Credential>, GatewayErrorResponse> {
        let gateway = self.clone();
        let stale = refused.clone();
        let fetch = move || match &gateway.key {
            GatewayKey::Login(login) => {
                Ok(login.usable_credential(stale.as_ref()).or_else(|| login.refresh(stale.as_ref())))
            }
            key => {
                if stale.is_some() {
                    key.clear_cache();
                }
                key.read()
            }
        };
        let fetched = spawn_blocking(fetch).await.unwrap_or_else(|error| Err(error.to_string()));
        let fetched = fetched.map_err(|reason| self.give_up(reason))?;
        let GatewayKey::Login(login) = &self.key else { return Ok(fetched) };
        if fetched.is_some() {
            return Ok(fetched);
        }
        let problem = if refused.is_some() { "was refused (401)" } else { "has expired" };
        let _waiting = self.ledger.wait(format!("you to {}: {} {problem}", login.sign_in_advice(), login.name()), true);
        loop {
            tokio::time::sleep(LOGIN_POLL_INTERVAL).await;
            if let Some(credential) = login.usable_credential(refused.as_ref()) {
                return Ok(Some(credential));
            }
        }
    }

    /// Asks for the run to end because it has no working credential, and returns the response for the agent.
    fn give_up(&self, reason: String) -> GatewayErrorResponse {
        let ending = if self.ledger.traffic().answered == 0 { Ending::NotStarted } else { Ending::Crashed };
        self.ledger.halt(ending, format!("{reason}, then run `checkrein retry {}`", self.task_id));
        GatewayErrorResponse::from_gateway(401, reason)
    }

    /// Returns the provider's base URL. A subscription may have a default URL of its own. If the config gives a URL
    /// without a path, the default URL's path is added to it.
    fn base_url(&self, credential: Option<&Credential>) -> Result<Url, url::ParseError> {
        let subscription_url = match (&self.key, credential.map(|credential| credential.scheme)) {
            (GatewayKey::Login(login), Some(AuthScheme::Subscription)) => login.definition.url.as_deref(),
            _ => None,
        };
        let default = Url::parse(subscription_url.unwrap_or(self.endpoint.api.default_url()))?;
        let configured = match self.endpoint.url.as_deref() {
            Some(url) if url != self.endpoint.api.default_url() => Url::parse(url)?,
            _ => return Ok(default),
        };
        if configured.path() == "/" { configured.join(default.path()) } else { Ok(configured) }
    }
}

/// Returns text such as ", on Mon at 14:00 CET" for a delay of a minute or more, and an empty string otherwise.
fn describe_reset_time(delay: Option<Duration>) -> String {
    let Some(delay) = delay.filter(|delay| delay.as_secs() >= 60) else { return String::new() };
    let Ok(reset) = Timestamp::now().checked_add(delay) else { return String::new() };
    reset.to_zoned_datetime(TimeZone::system()).strftime(", on %a at %H:%M %Z").to_string()
}
