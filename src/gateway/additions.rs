//! What a company's route needs in each request besides the key: headers and query parameters.

use std::collections::BTreeMap;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use url::form_urlencoded;

use crate::policy::mask::Masker;
use crate::secrets;

/// The headers and query parameters that the config gives for one provider, with their variables filled in.
#[derive(Default)]
pub struct RequestAdditions {
    headers: HeaderMap,
    query: BTreeMap<String, String>,
    /// The header that carries the key, if that is not the API's usual one.
    pub key_header: Option<String>,
    /// Knows every value, because a provider may quote one in an error.
    pub(super) masker: Masker,
}

impl RequestAdditions {
    /// Adds a header. The error names the header, and never its value.
    pub fn add_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (Ok(header), Ok(mut content)) = (HeaderName::try_from(name), HeaderValue::try_from(value.trim())) else {
            return Err(format!("the header {name} has a line break or another character that HTTP does not allow"));
        };
        content.set_sensitive(true);
        self.headers.insert(header, content);
        // A value such as `Bearer TOKEN` may be quoted without its first word.
        self.masker.add_secret(value.trim());
        self.masker.add_secret(value.split_whitespace().next_back().unwrap_or_default());
        Ok(())
    }

    pub fn add_query_parameter(&mut self, name: &str, value: &str) {
        self.query.insert(name.into(), value.into());
        // A provider that quotes the request has a secret in its encoded form.
        if secrets::masker().mask_known_only(value) != value {
            secrets::add_to_masker(&form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>());
        }
    }

    /// Adds the headers to a request's. Each replaces the agent's header of the same name, except that the list of
    /// Anthropic's beta features is extended.
    pub(super) fn add_to_headers(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.headers {
            let joined = headers
                .get(name)
                .filter(|_| name == "anthropic-beta")
                .and_then(|own| HeaderValue::from_bytes(&[own.as_bytes(), b",", value.as_bytes()].concat()).ok());
            headers.insert(name, joined.unwrap_or_else(|| value.clone()));
        }
    }

    /// Returns `path_and_query` with the query parameters. Each replaces the agent's parameter of the same name.
    pub(super) fn add_to_query(&self, path_and_query: String) -> String {
        if self.query.is_empty() {
            return path_and_query;
        }
        let (path, own) = path_and_query.split_once('?').unwrap_or((&path_and_query, ""));
        let kept = form_urlencoded::parse(own.as_bytes()).filter(|(name, _)| !self.query.contains_key(name.as_ref()));
        format!(
            "{path}?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).extend_pairs(&self.query).finish()
        )
    }

    /// Removes the headers' values from a provider's error.
    pub(super) fn mask(&self, text: &str) -> String {
        self.masker.mask_known_only(text)
    }
}
