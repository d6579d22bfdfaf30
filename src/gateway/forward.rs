//! Forwards one call to the provider, and waits and retries when a rate limit, a lack of credit or an expired login is
//! in the way.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::Response;
use hyper::body::{Bytes, Incoming};
use hyper::header::HeaderMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::task::spawn_blocking;
use url::Url;

use super::key::{AuthScheme, Credential, GatewayKey};
use super::provider_error::{ProviderError, ProviderErrorCause};
use super::route::ApiRoute;
use super::{Gateway, GatewayErrorResponse};
use crate::domain::run::Ending;

/// The longest wait between two attempts. A rate limit may be lifted early, for example when the user buys more.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10 * 60);

/// How often the login file is read while waiting for a new login. Runners poll because inotify instances are scarce.
const LOGIN_POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Gateway {
    /// Sends the call until the provider accepts it, and returns that response. An error is the response for the agent.
    pub(super) async fn forward(
        self: &Arc<Self>,
        route: &ApiRoute,
        model: &str,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Response<Incoming>, GatewayErrorResponse> {
        let provider = &self.endpoint.provider;
        let mut credential = self.credential(None).await?;
        let mut waiting = None;
        let mut is_renewed = false;
        let mut backoff = Duration::from_secs(1);
        loop {
            let mut signed = headers.clone();
            if let Some(credential) = &credential {
                credential.add_to_headers(self.endpoint.api, &mut signed);
            }
            let base = self
                .base_url(credential.as_ref())
                .map_err(|error| GatewayErrorResponse::from_gateway(502, error.to_string()))?;
            let response =
                self.client.post(&base, &route.path_under(base.path()), &signed, body).await.map_err(|reason| {
                    let reason = format!("{provider} was not reached: {reason}");
                    self.ledger.record_error(model, 502, &reason);
                    GatewayErrorResponse::from_gateway(502, reason)
                })?;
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
            let ProviderError { message, cause } =
                ProviderError::parse(status, &head.headers, &error_text, Timestamp::now());
            // A wait is recorded once, however many attempts it takes.
            if waiting.is_none() || matches!(cause, ProviderErrorCause::InvalidKey | ProviderErrorCause::Other) {
                self.ledger.record_error(model, status, &message);
            }
            let (waiting_for, retry_after) = match cause {
                ProviderErrorCause::Other => {
                    return Err(GatewayErrorResponse { status, headers: head.headers, body: error_text });
                }
                ProviderErrorCause::InvalidKey => {
                    let renewed =
                        if is_renewed { credential.clone() } else { self.credential(credential.clone()).await? };
                    if renewed == credential {
                        let (refused, fix) = self.key.description_and_fix(provider);
                        return Err(self.give_up(format!("{provider} refused {refused} ({status}: {message}); {fix}")));
                    }
                    credential = renewed;
                    is_renewed = true;
                    continue;
                }
                ProviderErrorCause::NoCredit => (format!("more credit at {provider}, which says: {message}"), None),
                ProviderErrorCause::RateLimit(retry_after) => (
                    format!("a limit at {provider} to pass{}: {message}", describe_reset_time(retry_after)),
                    retry_after,
                ),
            };
            waiting = Some(self.ledger.wait(waiting_for, cause == ProviderErrorCause::NoCredit));
            backoff = (backoff * 2).min(Duration::from_secs(60));
            let delay = retry_after.map_or(backoff, |delay| delay.clamp(Duration::from_secs(1), MAX_RETRY_DELAY));
            tokio::time::sleep(delay).await;
            self.holds.wait_until_released().await;
            credential = self.credential(None).await?;
            is_renewed = false;
        }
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
