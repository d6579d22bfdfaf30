//! The errors that the providers document, or that their own clients look for.

use super::Step;
use crate::support::{Value, json};

/// What the gateway should do about an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handling {
    /// It waits, and the user need do nothing.
    Passes,
    /// It waits under "Needs you", with a description that contains this text.
    NeedsUser(&'static str),
    /// It gives the error to the agent.
    Final,
}

/// One error of one provider.
pub struct DocumentedError {
    pub provider: &'static str,
    pub step: Step,
    pub handling: Handling,
}

/// Returns each error, as a response and, where the provider does that, as an event in a stream.
pub fn all() -> Vec<DocumentedError> {
    use Handling::*;
    let anthropic = |kind: &str, message: &str| json!({ "type": kind, "message": message });
    let openai =
        |code: &str, message: &str| json!({ "type": "error_type", "code": code, "param": null, "message": message });
    let gemini = |code: u16, status: &str, details: Value| json!({ "code": code, "status": status, "message": "Try later.", "details": details });
    let quota = |id: &str| json!([{ "violations": [{ "quotaId": id }] }, { "retryDelay": "1s" }]);
    let mut monthly_cap = anthropic("rate_limit_error", "You have reached your API usage limits.");
    monthly_cap["details"] = json!({ "error_code": "enforced_spend_limit_reached" });
    let workspace_cap =
        anthropic("invalid_request_error", "You have reached your specified workspace API usage limits.");
    let own_cap = anthropic("invalid_request_error", "You have reached your specified API usage limits.");
    let errors = [
        ("anthropic", 429, true, anthropic("rate_limit_error", "This request would exceed your rate limit."), Passes),
        ("anthropic", 529, true, anthropic("overloaded_error", "Overloaded"), Passes),
        ("anthropic", 429, false, monthly_cap, NeedsUser("monthly spending cap (enforced_spend_limit_reached)")),
        ("anthropic", 400, false, workspace_cap, NeedsUser("the workspace's spending cap")),
        ("anthropic", 400, false, own_cap, NeedsUser("the organization's spending cap")),
        (
            "anthropic",
            402,
            false,
            anthropic("billing_error", "Your credit balance is too low."),
            NeedsUser("more credit"),
        ),
        ("anthropic", 400, false, anthropic("invalid_request_error", "prompt is too long"), Final),
        ("anthropic", 403, false, anthropic("permission_error", "Your key may not use this."), Final),
        ("anthropic", 404, false, anthropic("not_found_error", "model: unknown"), Final),
        ("anthropic", 413, false, anthropic("request_too_large", "The request has too many bytes."), Final),
        ("anthropic", 500, true, anthropic("api_error", "Internal server error"), Final),
        ("openai", 429, true, openai("rate_limit_exceeded", "Rate limit reached. Please try again in 20ms."), Passes),
        ("openai", 503, true, openai("server_is_overloaded", "Our servers are busy."), Passes),
        (
            "openai",
            429,
            true,
            openai("insufficient_quota", "You exceeded your current quota."),
            NeedsUser("more credit"),
        ),
        ("openai", 429, true, openai("credit_balance_exhausted", "No credit is left."), NeedsUser("more credit")),
        (
            "openai",
            429,
            true,
            openai("organization_spend_limit_exceeded", "Limit."),
            NeedsUser("the organization's spending cap"),
        ),
        (
            "openai",
            429,
            true,
            openai("project_spend_limit_exceeded", "Limit."),
            NeedsUser("the project's spending cap"),
        ),
        ("openai", 429, true, openai("rate_limit_exceeded", "Request too large for this model."), Final),
        ("openai", 400, true, openai("context_length_exceeded", "Your input exceeds the context window."), Final),
        ("openai", 404, false, openai("model_not_found", "The model does not exist."), Final),
        ("openai", 500, true, openai("server_error", "The server had an error."), Final),
        (
            "gemini",
            429,
            true,
            gemini(429, "RESOURCE_EXHAUSTED", quota("GenerateRequestsPerMinutePerProjectPerModel")),
            Passes,
        ),
        ("gemini", 503, true, gemini(503, "UNAVAILABLE", json!([])), Passes),
        (
            "gemini",
            429,
            false,
            gemini(429, "RESOURCE_EXHAUSTED", quota("GenerateRequestsPerDayPerProjectPerModel")),
            NeedsUser("the daily quota (GenerateRequestsPerDay"),
        ),
        ("gemini", 400, false, gemini(400, "INVALID_ARGUMENT", json!([])), Final),
        ("gemini", 403, false, gemini(403, "PERMISSION_DENIED", json!([])), Final),
        ("gemini", 500, true, gemini(500, "INTERNAL", json!([])), Final),
    ];
    let mut all = Vec::new();
    for (provider, status, comes_in_stream, error, handling) in errors {
        let body = if provider == "anthropic" {
            json!({ "type": "error", "error": error })
        } else {
            json!({ "error": error })
        };
        all.push(DocumentedError { provider, step: Step::Refuse(status, body), handling });
        if comes_in_stream {
            all.push(DocumentedError { provider, step: Step::FailInStream(error), handling });
        }
    }
    all
}
