//! Classifies a provider's error, so that the gateway knows whether to wait, renew the key, or pass it on.

use std::sync::LazyLock;
use std::time::Duration;

use hyper::header::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde_json::Value;

use super::request::{array_items, str_or_empty};
use crate::domain::text;

/// The phrases by which an error shows that a cap is reached, each with the name of that cap.
const CAPS: [(&str, &str); 12] = [
    ("enforced_spend_limit_reached", "the organization's monthly spending cap"),
    ("specified workspace API usage limits", "the workspace's spending cap"),
    ("specified API usage limits", "the organization's spending cap"),
    ("organization_spend_limit_exceeded", "the organization's spending cap"),
    ("project_spend_limit_exceeded", "the project's spending cap"),
    ("billing_hard_limit_reached", "the account's spending cap"),
    ("spending cap", "the spending cap"),
    ("budget_exceeded", "the key's budget"),
    ("Budget has been exceeded", "the key's budget"),
    ("Key limit exceeded", "the key's spending cap"),
    ("requests per day", "the daily quota"),
    ("tokens per day", "the daily quota"),
];

const NO_CREDIT: [&str; 3] = ["insufficient_quota", "credit_balance_exhausted", "credit balance is too low"];

/// The phrases of a 429 that would come again however long the gateway waited.
const PERMANENT_LIMITS: [&str; 4] = ["Request too large", "limit: 0", "long context", "usage_not_included"];

/// The phrases of a 503 that passes by itself. Any other may mean that a proxy is set up wrongly.
const OVERLOAD: [&str; 5] = ["verloaded", "slow_down", "UNAVAILABLE", "navailable", "Loading model"];

/// The phrases by which a proxy's own error quotes a provider's limit. LiteLLM answers an overload with a 500.
const QUOTED_LIMITS: [&str; 5] =
    ["overloaded_error", "rate_limit_error", "rate_limit_exceeded", "RateLimitError", "Rate limit reached"];

/// Matches the delay in a message such as "Please try again in 1m6.5s."
static DELAY_IN_MESSAGE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:try again in|retry in|retry after) ((?:[0-9.]+ ?(?:ms|seconds?|[hms]))+)\b").ok()
});

/// A provider's error, reduced to a short message and a cause.
pub struct ProviderError {
    pub message: String,
    pub cause: ProviderErrorCause,
}

#[derive(Debug, PartialEq)]
pub enum ProviderErrorCause {
    /// The key or login is not valid.
    InvalidKey,
    /// A rate limit or an overload, which passes by itself. Holds the delay, if the provider gave one.
    RateLimit(Option<Duration>),
    /// The account has run out of credit.
    NoCredit,
    /// A spending cap or a daily quota is reached, and will not pass soon. Holds its name.
    Cap(String),
    /// Any other error. The agent gets it unchanged.
    Other,
}

impl ProviderError {
    /// Classifies a response whose status is not a success.
    pub fn parse(status: u16, headers: &HeaderMap, body: &str, now: Timestamp) -> Self {
        // A body that is not JSON is used as the message.
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let error = &json.get(0).unwrap_or(&json)["error"];
        let message = [&error["message"], error, &json["detail"], &json["message"]]
            .iter()
            .find_map(|value| value.as_str())
            .unwrap_or(body);
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
        let status = if matches!(status, 500 | 502 | 503) && mentions(&QUOTED_LIMITS) { 429 } else { status };
        let cause = match status {
            401 => ProviderErrorCause::InvalidKey,
            400 if mentions(&["API_KEY_INVALID"]) => ProviderErrorCause::InvalidKey,
            429 if mentions(&PERMANENT_LIMITS) => ProviderErrorCause::Other,
            400 | 402 | 403 | 429 if let Some(cap) = name_of_cap(error, body) => ProviderErrorCause::Cap(cap),
            402 => ProviderErrorCause::NoCredit,
            400 | 429 if mentions(&NO_CREDIT) => ProviderErrorCause::NoCredit,
            429 | 529 => ProviderErrorCause::RateLimit(retry_delay(headers, error, message, now)),
            503 if mentions(&OVERLOAD) => ProviderErrorCause::RateLimit(retry_delay(headers, error, message, now)),
            _ => ProviderErrorCause::Other,
        };
        Self { message: text::shorten(&message.split_whitespace().collect::<Vec<_>>().join(" "), 300), cause }
    }

    /// Classifies the error that one event of a successful response reports. Returns `None` if it reports none.
    pub fn in_event(event: &Value, now: Timestamp) -> Option<Self> {
        let nested = [&event["error"], &event["response"]["error"]].into_iter().find(|error| error.is_object());
        let error = nested.or((event["type"] == "error").then_some(event))?;
        let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let names = format!("{} {}", error["code"], error["type"]);
        // This is the status that the same error has when it comes as the whole response.
        let status = match code.and_then(|code| u16::try_from(code).ok()) {
            Some(status) => status,
            None if names.contains("overloaded") => 529,
            None if ["rate_limit", "slow_down", "too_many_requests"].iter().any(|name| names.contains(name)) => 429,
            None => 400,
        };
        Some(Self::parse(status, &HeaderMap::new(), &serde_json::json!({ "error": error }).to_string(), now))
    }
}

/// Returns the name of the cap that an error is about, with the provider's own code for it if there is one.
fn name_of_cap(error: &Value, body: &str) -> Option<String> {
    let details = array_items(&error["details"]).iter();
    let mut quotas = details.flat_map(|detail| {
        let violated = array_items(&detail["violations"]).iter().map(|violation| &violation["quotaId"]);
        violated.chain([&detail["metadata"]["quota_limit"]]).map(str_or_empty)
    });
    if let Some(quota) = quotas.find(|quota| quota.contains("PerDay") || quota.contains("Daily")) {
        return Some(format!("the daily quota ({})", text::shorten(quota, 100)));
    }
    let (phrase, name) = CAPS.iter().find(|(phrase, _)| body.contains(phrase))?;
    Some(if phrase.contains('_') { format!("{name} ({phrase})") } else { (*name).to_owned() })
}

/// Returns how long the provider asks to wait. Each provider says this in a different place, as a delay or as a time.
fn retry_delay(headers: &HeaderMap, error: &Value, message: &str, now: Timestamp) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok()?.trim().parse::<f64>().ok();
    let seconds_in = |text: &str| Some(text.parse::<SignedDuration>().ok()?.as_secs_f64());
    let reset_at = header("anthropic-ratelimit-unified-reset").or(error["resets_at"].as_f64());
    let seconds = header("retry-after")
        .or(header("retry-after-ms").map(|millis| millis / 1000.0))
        .or(error["resets_in_seconds"].as_f64())
        .or(array_items(&error["details"]).iter().find_map(|detail| seconds_in(detail["retryDelay"].as_str()?)))
        .or(reset_at.map(|reset_at| reset_at - now.as_second() as f64))
        .or_else(|| seconds_in(&DELAY_IN_MESSAGE.as_ref()?.captures(message)?[1]))?;
    Duration::try_from_secs_f64(seconds).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::ProviderErrorCause::*;
    use super::*;

    fn limit(seconds: f64) -> ProviderErrorCause {
        RateLimit(Some(Duration::from_secs_f64(seconds)))
    }

    #[test]
    fn each_providers_error_format_is_classified() {
        let cause = |status, body| ProviderError::parse(status, &HeaderMap::new(), body, Timestamp::UNIX_EPOCH).cause;
        assert_eq!(cause(429, r#"{"error":{"type":"usage_limit_reached","resets_at":7200}}"#), limit(7200.0));
        assert_eq!(cause(429, r#"[{"error":{"details":[{},{"retryDelay":"31s"}]}}]"#), limit(31.0));
        assert_eq!(cause(429, r#"{"error":{"message":"Please try again in 1m6.5s. Or pay."}}"#), limit(66.5));
        assert_eq!(cause(429, r#"{"error":{"message":"Please retry after 3 seconds."}}"#), limit(3.0));
        assert_eq!(cause(429, r#"{"error":{"resets_at":-5}}"#), RateLimit(None));
        assert_eq!(cause(429, r#"{"error":{"code":"insufficient_quota"}}"#), NoCredit);
        assert_eq!(cause(429, r#"{"error":{"message":"Request too large for this model"}}"#), Other);
        assert_eq!(cause(503, r#"{"error":{"message":"No provider meets your routing rules"}}"#), Other);
        let quoted = r#"{"error":{"message":"litellm.InternalServerError: AnthropicError - overloaded_error"}}"#;
        assert_eq!(cause(500, quoted), RateLimit(None));
        assert_eq!(cause(500, r#"{"error":{"message":"litellm.InternalServerError"}}"#), Other);
        let daily = r#"{"error":{"message":"Rate limit reached on tokens per day (TPD). Please try again in 7h12m."}}"#;
        assert_eq!(cause(429, daily), Cap("the daily quota".into()));
        assert_eq!(cause(400, r#"{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}"#), InvalidKey);
    }

    #[test]
    fn an_error_in_a_stream_is_classified_like_a_response() {
        let cause = |event: Value| ProviderError::in_event(&event, Timestamp::UNIX_EPOCH).map(|error| error.cause);
        let failed =
            |code: &str, message: &str| json!({ "response": { "error": { "code": code, "message": message } } });
        assert_eq!(cause(failed("rate_limit_exceeded", "Please try again in 250ms.")), Some(limit(0.25)));
        assert_eq!(cause(failed("rate_limit_exceeded", "Request too large for gpt")), Some(Other));
        assert_eq!(cause(failed("context_length_exceeded", "Too long")), Some(Other));
        assert_eq!(cause(json!({ "type": "error", "code": "slow_down", "message": "" })), Some(RateLimit(None)));
        assert_eq!(cause(json!({ "error": { "code": "429", "message": "" } })), Some(RateLimit(None)));
        assert_eq!(cause(json!({ "type": "response.created", "response": { "error": null } })), None);
    }
}
