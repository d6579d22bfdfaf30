//! The routes that are forwarded, and where each leads. Everything else that a key could do stays out of reach.

use crate::domain::model::Api;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Messages,
    Responses,
    Chat,
    Gemini,
}

#[derive(Debug, PartialEq)]
pub struct Route {
    pub dialect: Dialect,
    /// False for the counting of tokens, which is free.
    pub is_metered: bool,
    /// Gemini has it in the path, and the others in the body.
    pub model: Option<String>,
    version: &'static str,
    rest: String,
}

impl Route {
    pub fn of(api: Api, path: &str, query: Option<&str>) -> Option<Self> {
        let versioned = ["/v1", "/v1beta", "/v1alpha"]
            .into_iter()
            .find_map(|version| Some((version, path.strip_prefix(version).filter(|rest| rest.starts_with('/'))?)));
        let (version, rest) = versioned.unwrap_or(("/v1", path));
        let (dialect, is_metered, model) = match (api, rest) {
            (Api::Anthropic, "/messages") => (Dialect::Messages, true, None),
            (Api::Anthropic, "/messages/count_tokens") => (Dialect::Messages, false, None),
            (Api::OpenAi, "/responses" | "/responses/compact") => (Dialect::Responses, true, None),
            (Api::OpenAi, "/chat/completions") => (Dialect::Chat, true, None),
            (Api::Gemini, _) => {
                let (model, verb) = rest.strip_prefix("/models/")?.split_once(':')?;
                let is_name = model.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
                let is_known = matches!(verb, "generateContent" | "streamGenerateContent" | "countTokens");
                (is_name && is_known).then(|| (Dialect::Gemini, verb != "countTokens", Some(model.to_owned())))?
            }
            _ => return None,
        };
        let kept = query
            .unwrap_or_default()
            .split('&')
            .filter(|pair| matches!(*pair, "beta=true" | "alt=sse") || pair.starts_with("api-version="));
        let kept = kept.collect::<Vec<_>>().join("&");
        let rest = if kept.is_empty() { rest.to_owned() } else { format!("{rest}?{kept}") };
        Some(Self { dialect, is_metered, model, version, rest })
    }

    /// Below `base`, the path of a provider's address. As in their own libraries, one for OpenAI includes the version.
    pub fn below(&self, base: &str) -> String {
        let base = base.trim_end_matches('/');
        let has_version = match self.dialect {
            Dialect::Responses | Dialect::Chat => !base.is_empty(),
            Dialect::Messages | Dialect::Gemini => base.ends_with("/v1") || base.ends_with("/v1beta"),
        };
        format!("{base}{}{}", if has_version { "" } else { self.version }, self.rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inference_is_routed() {
        let to = |api, path, base| Route::of(api, path, Some("key=x&alt=sse")).map(|route| route.below(base));
        assert_eq!(to(Api::Anthropic, "/v1/messages", "/gate").unwrap(), "/gate/v1/messages?alt=sse");
        assert_eq!(to(Api::OpenAi, "/v1/responses", "/backend/codex").unwrap(), "/backend/codex/responses?alt=sse");
        assert_eq!(
            to(Api::Gemini, "/v1beta/models/m:countTokens", "/").unwrap(),
            "/v1beta/models/m:countTokens?alt=sse"
        );
        for (api, path) in [
            (Api::Anthropic, "/v1/messages/batches"),
            (Api::Anthropic, "/v1/responses"),
            (Api::OpenAi, "/v1/responses/../files"),
            (Api::Gemini, "/v1beta/models/../files/x:generateContent"),
            (Api::Gemini, "/v1beta/models/m:batchGenerateContent"),
        ] {
            assert_eq!(to(api, path, ""), None, "{path}");
        }
    }
}
