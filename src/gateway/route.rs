//! The API paths that the gateway forwards. Only inference and token counting are allowed, so a sandbox cannot use the
//! key for anything else.

use crate::domain::model::Api;

/// The format of a request and its reply: Anthropic's Messages, OpenAI's Responses or Chat Completions, or Gemini's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ApiFormat {
    Messages,
    Responses,
    Chat,
    Gemini,
}

/// An allowed API path, parsed from an agent's request.
#[derive(Debug, PartialEq)]
pub struct ApiRoute {
    pub format: ApiFormat,
    /// Whether the call counts against the budget. A call that only counts tokens is free, and does not.
    pub is_metered: bool,
    /// The model named in the path, as Gemini does it. The other APIs name the model in the body.
    pub model: Option<String>,
    version: &'static str,
    /// The path after the version, with the query parameters that are allowed.
    path_and_query: String,
}

impl ApiRoute {
    /// Returns the route for a request's path and query, or `None` if the gateway does not forward it.
    pub fn parse(api: Api, path: &str, query: Option<&str>) -> Option<Self> {
        let versioned = ["/v1", "/v1beta", "/v1alpha"]
            .into_iter()
            .find_map(|version| Some((version, path.strip_prefix(version).filter(|rest| rest.starts_with('/'))?)));
        let (version, rest) = versioned.unwrap_or(("/v1", path));
        let (format, is_metered, model) = match (api, rest) {
            (Api::Anthropic, "/messages") => (ApiFormat::Messages, true, None),
            (Api::Anthropic, "/messages/count_tokens") => (ApiFormat::Messages, false, None),
            (Api::OpenAi, "/responses" | "/responses/compact") => (ApiFormat::Responses, true, None),
            (Api::OpenAi, "/chat/completions") => (ApiFormat::Chat, true, None),
            (Api::Gemini, _) => {
                let (model, verb) = rest.strip_prefix("/models/")?.split_once(':')?;
                let is_valid_name = model.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
                let is_known = matches!(verb, "generateContent" | "streamGenerateContent" | "countTokens");
                if !is_valid_name || !is_known {
                    return None;
                }
                (ApiFormat::Gemini, verb != "countTokens", Some(model.to_owned()))
            }
            _ => return None,
        };
        let kept = query
            .unwrap_or_default()
            .split('&')
            .filter(|pair| matches!(*pair, "beta=true" | "alt=sse") || pair.starts_with("api-version="));
        let kept = kept.collect::<Vec<_>>().join("&");
        let rest = if kept.is_empty() { rest.to_owned() } else { format!("{rest}?{kept}") };
        Some(Self { format, is_metered, model, version, path_and_query: rest })
    }

    /// Returns the path to request from the provider, given the path of its base URL. As in the providers' own
    /// libraries, a base URL for OpenAI includes the version.
    pub fn path_under(&self, base: &str) -> String {
        let base = base.trim_end_matches('/');
        let has_version = match self.format {
            ApiFormat::Responses | ApiFormat::Chat => !base.is_empty(),
            ApiFormat::Messages | ApiFormat::Gemini => base.ends_with("/v1") || base.ends_with("/v1beta"),
        };
        format!("{base}{}{}", if has_version { "" } else { self.version }, self.path_and_query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inference_is_routed() {
        let path_for =
            |api, path, base| ApiRoute::parse(api, path, Some("key=x&alt=sse")).map(|route| route.path_under(base));
        assert_eq!(path_for(Api::Anthropic, "/v1/messages", "/gate").unwrap(), "/gate/v1/messages?alt=sse");
        assert_eq!(
            path_for(Api::OpenAi, "/v1/responses", "/backend/codex").unwrap(),
            "/backend/codex/responses?alt=sse"
        );
        assert_eq!(
            path_for(Api::Gemini, "/v1beta/models/m:countTokens", "/").unwrap(),
            "/v1beta/models/m:countTokens?alt=sse"
        );
        for (api, path) in [
            (Api::Anthropic, "/v1/messages/batches"),
            (Api::Anthropic, "/v1/responses"),
            (Api::OpenAi, "/v1/responses/../files"),
            (Api::Gemini, "/v1beta/models/../files/x:generateContent"),
            (Api::Gemini, "/v1beta/models/m:batchGenerateContent"),
        ] {
            assert_eq!(path_for(api, path, ""), None, "{path}");
        }
    }
}
