//! Classifies a provider's error response, so that the gateway knows whether to wait, renew the key, or pass it on.

use std::time::Duration;

use hyper::header::HeaderMap;
use jiff::Timestamp;
use serde_json::Value;

use super::request::{array_items, str_or_empty};
use crate::domain::text;

/// A provider's error response, reduced to a short message and a cause.
pub struct ProviderError {
    pub message: String,
    pub cause: ProviderErrorCause,
}

#[derive(Debug, PartialEq)]
pub enum ProviderErrorCause {
    /// The key or login is not valid.
    InvalidKey,
    /// A rate limit that passes by itself. Holds the delay, if the provider gave one.
    RateLimit(Option<Duration>),
    /// The account has run out of credit.
    NoCredit,
    /// Any other error. The agent gets the response unchanged.
    Other,
}

impl ProviderError {
    pub fn parse(status: u16, headers: &HeaderMap, body: &str, now: Timestamp) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let error = &json.get(0).unwrap_or(&json)["error"];
        let message = [&error["message"], error, &json["detail"], &json["message"]]
            .iter()
            .find_map(|value| value.as_str())
            .unwrap_or(body);
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
        let cause = match status {
            401 => ProviderErrorCause::InvalidKey,
            400 if mentions(&["API_KEY_INVALID"]) => ProviderErrorCause::InvalidKey,
            402 => ProviderErrorCause::NoCredit,
            400 | 429
                if mentions(&["insufficient_quota", "credit balance is too low", "specified API usage limits"]) =>
            {
                ProviderErrorCause::NoCredit
            }
            // These requests would be refused however long the gateway waited.
            429 if mentions(&["Request too large", "limit: 0", "long context", "usage_not_included"]) => {
                ProviderErrorCause::Other
            }
            429 | 529 => ProviderErrorCause::RateLimit(retry_delay(headers, error, now)),
            _ => ProviderErrorCause::Other,
        };
        Self { message: text::shorten(&message.split_whitespace().collect::<Vec<_>>().join(" "), 300), cause }
    }
}

/// Returns how long the provider asks to wait. Each provider says this in a different place, as a delay or as a time.
fn retry_delay(headers: &HeaderMap, error: &Value, now: Timestamp) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok()?.trim().parse::<f64>().ok();
    let delay_in_detail = |detail: &Value| str_or_empty(&detail["retryDelay"]).strip_suffix('s')?.parse().ok();
    let reset_at = header("anthropic-ratelimit-unified-reset").or(error["resets_at"].as_f64());
    let seconds = header("retry-after")
        .or(error["resets_in_seconds"].as_f64())
        .or(array_items(&error["details"]).iter().find_map(delay_in_detail));
    let seconds = seconds.or(reset_at.map(|reset_at| reset_at - now.as_second() as f64))?;
    Duration::try_from_secs_f64(seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_providers_error_format_is_classified() {
        let cause = |status, body| ProviderError::parse(status, &HeaderMap::new(), body, Timestamp::UNIX_EPOCH).cause;
        let limit = |seconds| ProviderErrorCause::RateLimit(Some(Duration::from_secs(seconds)));
        assert_eq!(cause(429, r#"{"error":{"type":"usage_limit_reached","resets_at":7200}}"#), limit(7200));
        assert_eq!(cause(429, r#"[{"error":{"details":[{},{"retryDelay":"31s"}]}}]"#), limit(31));
        assert_eq!(cause(429, r#"{"error":{"resets_at":-5}}"#), ProviderErrorCause::RateLimit(None));
        assert_eq!(cause(429, r#"{"error":{"code":"insufficient_quota"}}"#), ProviderErrorCause::NoCredit);
        assert_eq!(
            cause(429, r#"{"error":{"message":"Request too large for this model"}}"#),
            ProviderErrorCause::Other
        );
        assert_eq!(
            cause(400, r#"{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}"#),
            ProviderErrorCause::InvalidKey
        );
    }
}
