//! Putting one call to the provider, through whatever waiting its limits and the developer's login call for.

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

use super::key::{Credential, Key, Scheme};
use super::refusal::{Cause, Refusal};
use super::route::Route;
use super::{Gateway, Verdict};
use crate::domain::run::Ending;

/// A limit may be lifted early, as when the developer buys more.
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);

/// Runners use no inotify, whose instances are scarce.
const LOGIN_LOOKS: Duration = Duration::from_secs(1);

impl Gateway {
    /// Gives the provider's answer once that is a success.
    pub(super) async fn forward(
        self: &Arc<Self>,
        route: &Route,
        model: &str,
        headers: &HeaderMap,
        body: &Bytes,
    ) -> Result<Response<Incoming>, Verdict> {
        let provider = &self.supply.provider;
        let mut credential = self.credential(None).await?;
        let (mut waiting, mut is_renewed, mut pause) = (None, false, Duration::from_secs(1));
        loop {
            let mut signed = headers.clone();
            credential.iter().for_each(|credential| credential.sign(self.supply.api, &mut signed));
            let base = self.address(credential.as_ref()).map_err(|error| Verdict::own(502, error.to_string()))?;
            let response = self.client.post(&base, &route.below(base.path()), &signed, body).await.map_err(|why| {
                let why = format!("{provider} was not reached: {why}");
                self.ledger.fail(model, 502, &why);
                Verdict::own(502, why)
            })?;
            if response.status().is_success() {
                return Ok(response);
            }
            let (head, said) = response.into_parts();
            let said = Limited::new(said, 1 << 20).collect().await.map(|it| it.to_bytes()).unwrap_or_default();
            let said = String::from_utf8_lossy(&said);
            let (said, status) =
                (credential.as_ref().map_or(said.to_string(), |it| it.mask(&said)), head.status.as_u16());
            let Refusal { message, cause } = Refusal::read(status, &head.headers, &said, Timestamp::now());
            if waiting.is_none() || matches!(cause, Cause::Key | Cause::Other) {
                self.ledger.fail(model, status, &message);
            }
            let (what, told) = match cause {
                Cause::Other => return Err(Verdict { status, headers: head.headers, body: said }),
                Cause::Key => {
                    let renewed =
                        if is_renewed { credential.clone() } else { self.credential(credential.clone()).await? };
                    if renewed == credential {
                        let (refused, fix) = self.key.in_words(provider);
                        return Err(self.give_up(format!("{provider} refused {refused} ({status}: {message}); {fix}")));
                    }
                    (credential, is_renewed) = (renewed, true);
                    continue;
                }
                Cause::Credit => (format!("more credit at {provider}, which says: {message}"), None),
                Cause::Limit(told) => (format!("a limit at {provider} to pass{}: {message}", until(told)), told),
            };
            waiting = Some(self.ledger.wait(what, cause == Cause::Credit));
            pause = (pause * 2).min(Duration::from_secs(60));
            tokio::time::sleep(told.map_or(pause, |told| told.clamp(Duration::from_secs(1), LONGEST_PAUSE))).await;
            self.holds.until_free().await;
            (credential, is_renewed) = (self.credential(None).await?, false);
        }
    }

    /// If it can, another than the one that has just been `refused`. For a login that means waiting until there is one.
    async fn credential(self: &Arc<Self>, refused: Option<Credential>) -> Result<Option<Credential>, Verdict> {
        let (gateway, stale) = (self.clone(), refused.clone());
        let fetch = move || match &gateway.key {
            Key::Login(login) => Ok(login.usable(stale.as_ref()).or_else(|| login.refresh(stale.as_ref()))),
            key => {
                stale.inspect(|_| key.forget());
                key.read()
            }
        };
        let fetched = spawn_blocking(fetch).await.unwrap_or_else(|error| Err(error.to_string()));
        let (None, Key::Login(login)) = (fetched.as_ref().map_err(|why| self.give_up(why.clone()))?, &self.key) else {
            return Ok(fetched.unwrap_or_default());
        };
        let what = if refused.is_some() { "was refused (401)" } else { "has expired" };
        let _waiting = self.ledger.wait(format!("you to {}: {} {what}", login.fix(), login.name()), true);
        loop {
            tokio::time::sleep(LOGIN_LOOKS).await;
            if let Some(credential) = login.usable(refused.as_ref()) {
                return Ok(Some(credential));
            }
        }
    }

    fn give_up(&self, why: String) -> Verdict {
        let ending = if self.ledger.traffic().answered == 0 { Ending::NotStarted } else { Ending::Crashed };
        self.ledger.halt(ending, format!("{why}, then run `checkrein retry {}`", self.task));
        Verdict::own(401, why)
    }

    /// A subscription may have a route of its own, which then also holds at an address that config gives without a path.
    fn address(&self, credential: Option<&Credential>) -> Result<Url, url::ParseError> {
        let own = match (&self.key, credential.map(|credential| credential.scheme)) {
            (Key::Login(login), Some(Scheme::Subscription)) => login.shape.url.as_deref(),
            _ => None,
        };
        let usual = Url::parse(own.unwrap_or(self.supply.api.usual_url()))?;
        match self
            .supply
            .url
            .as_deref()
            .filter(|url| *url != self.supply.api.usual_url())
            .map(Url::parse)
            .transpose()?
        {
            Some(given) if given.path() == "/" => given.join(usual.path()),
            given => Ok(given.unwrap_or(usual)),
        }
    }
}

fn until(delay: Option<Duration>) -> String {
    let moment = delay.filter(|delay| delay.as_secs() >= 60).and_then(|delay| Timestamp::now().checked_add(delay).ok());
    moment
        .map(|moment| moment.to_zoned_datetime(TimeZone::system()).strftime(", on %a at %H:%M %Z").to_string())
        .unwrap_or_default()
}
