//! The APIs through which agents call models, the tokens that the calls use, and what they cost.

pub mod transcript;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text;

named_enum!(
    /// The protocol of a model provider. `openai` covers both the Responses API and Chat Completions.
    Api { Anthropic = "anthropic", OpenAi = "openai", Gemini = "gemini" }
);

/// A key or token. It has no `Debug` or `Display`, so that it cannot end up in a message.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

/// The token counts of one model call, or the sum of several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenCounts {
    /// All the tokens that the model read. The three cache counts below are included in this one.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    /// The part of `cache_write_tokens` that is cached for an hour, which costs more.
    #[serde(skip)]
    pub hour_cache_write_tokens: u64,
    /// The tokens that the model wrote, including its reasoning.
    pub output_tokens: u64,
}

/// The totals of a run's model calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub model_calls: u64,
    #[serde(flatten)]
    pub tokens: TokenCounts,
    /// The cost in dollars. It is `None` once any call has had an unknown price.
    pub cost: Option<f64>,
}

/// A model's prices, in dollars for a million tokens.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with input and output")]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
    pub long: Option<LongContextPrice>,
}

/// The factors by which the input and output prices are multiplied for a call that reads more than `above` tokens.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct LongContextPrice {
    pub above: u64,
    pub input: f64,
    pub output: f64,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Anthropic, Self::OpenAi, Self::Gemini];

    pub fn default_url(self) -> &'static str {
        match self {
            Self::Anthropic => "https://api.anthropic.com",
            Self::OpenAi => "https://api.openai.com",
            Self::Gemini => "https://generativelanguage.googleapis.com",
        }
    }

    /// Returns the environment variables that may hold a key for this API, in the order in which they are tried.
    pub fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &["ANTHROPIC_API_KEY", BEARER_VARIABLE, SUBSCRIPTION_VARIABLE],
            Self::OpenAi => &["OPENAI_API_KEY", "CODEX_API_KEY"],
            Self::Gemini => &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        }
    }

    /// Returns the environment variable that points the API's official libraries at another address.
    pub fn url_variable(self) -> &'static str {
        self.url_variables()[0]
    }

    /// Returns every variable that names another address for this API, in the order in which they are tried. The later
    /// ones are read by LiteLLM, aider, LangChain and older versions of the API's official libraries.
    pub fn url_variables(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"],
            Self::OpenAi => &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
            Self::Gemini => &["GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"],
        }
    }

    /// Returns the API of the company that makes `model`, if the model's name shows that.
    pub fn of_model(model: &str) -> Option<Self> {
        let makers = [("claude", Self::Anthropic), ("gpt", Self::OpenAi), ("gemini", Self::Gemini)];
        makers.into_iter().find(|(prefix, _)| model.starts_with(prefix)).map(|(_, api)| api)
    }
}

/// The variable that holds a bearer token for the Anthropic API.
pub const BEARER_VARIABLE: &str = "ANTHROPIC_AUTH_TOKEN";
/// The variable in which Claude Code takes extra headers, as lines of `Name: value`.
pub const HEADERS_VARIABLE: &str = "ANTHROPIC_CUSTOM_HEADERS";
/// The variable that holds the token of a Claude subscription.
pub const SUBSCRIPTION_VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";

impl Secret {
    /// Returns whether this is the token of a Claude subscription.
    pub fn is_subscription_token(&self) -> bool {
        self.0.starts_with("sk-ant-oat")
    }

    /// Reads a key from the first line of `text`, because `pass` and similar tools keep notes on later lines. The error
    /// is worded to follow the name of the key's source.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text.trim_start_matches('\u{feff}').trim().lines().next().map(str::trim) {
            None => Err("is empty"),
            Some(line) if line.chars().all(|c| c.is_ascii_graphic() && !matches!(c, '"' | '\'')) => {
                Ok(Self(line.into()))
            }
            Some(_) => Err("is not just a key: it contains spaces, quotes or non-ASCII characters"),
        }
    }
}

impl TokenCounts {
    pub fn add(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(more.cached_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
    }

    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl Usage {
    pub const ZERO: Self = Self {
        model_calls: 0,
        tokens: TokenCounts {
            input_tokens: 0,
            cached_tokens: 0,
            cache_write_tokens: 0,
            hour_cache_write_tokens: 0,
            output_tokens: 0,
        },
        cost: Some(0.0),
    };

    /// Adds one model call. The cost is rounded to nine decimal places, to hide floating-point error.
    pub fn add(&mut self, tokens: TokenCounts, cost: Option<f64>) {
        self.model_calls = self.model_calls.saturating_add(1);
        self.tokens.add(tokens);
        self.cost = self.cost.zip(cost).map(|(sum, more)| ((sum + more) * 1e9).round() / 1e9);
    }

    /// Returns the tokens and the cost in a few characters, such as `41k tok · $1.84`.
    pub fn short_text(&self) -> String {
        let tokens = match self.tokens.total() {
            count @ ..1000 => count.to_string(),
            count @ ..1_000_000 => format!("{}k", count / 1000),
            count => format!("{:.1}M", count as f64 / 1e6),
        };
        format!("{tokens} tok · {}", self.cost.map_or("$ unknown".into(), text::dollars))
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TokenCounts { input_tokens, cached_tokens, output_tokens, .. } = self.tokens;
        write!(
            f,
            "{}, {input_tokens} tokens in ({cached_tokens} cached), {output_tokens} out, {}",
            text::count(usize::try_from(self.model_calls).unwrap_or(usize::MAX), "model call"),
            self.cost.map_or("cost unknown".into(), text::dollars)
        )
    }
}

impl Price {
    /// Returns the cost in dollars of one call that used `tokens`.
    pub fn cost_of(&self, tokens: TokenCounts) -> f64 {
        let TokenCounts { input_tokens, cached_tokens, cache_write_tokens, hour_cache_write_tokens, output_tokens } =
            tokens;
        let input_parts = [
            (input_tokens.saturating_sub(cached_tokens).saturating_sub(cache_write_tokens), self.input),
            (cached_tokens, self.cache_read.unwrap_or(self.input)),
            (cache_write_tokens.saturating_sub(hour_cache_write_tokens), self.cache_write.unwrap_or(self.input)),
            (hour_cache_write_tokens, 2.0 * self.input),
        ];
        let input_cost: f64 = input_parts.iter().map(|(count, price)| *count as f64 * price).sum();
        let long = self.long.filter(|long| input_tokens > long.above);
        let (input_factor, output_factor) = long.map_or((1.0, 1.0), |long| (long.input, long.output));
        (input_cost * input_factor + output_tokens as f64 * self.output * output_factor) / 1e6
    }
}

/// Returns the name of `model` without a date or `-latest` at its end.
pub fn undated(model: &str) -> &str {
    let is_date = |end: &str| end.starts_with("-20") && end.chars().all(|c| c.is_ascii_digit() || c == '-');
    let without = |length: usize| {
        let (name, end) = model.split_at_checked(model.len().checked_sub(length)?)?;
        is_date(end).then_some(name)
    };
    without("-2026-01-01".len()).or(without("-20260101".len())).or(model.strip_suffix("-latest")).unwrap_or(model)
}

/// Returns whether a role's `rule` matches `model`: exactly, without its date, or by a family name such as `sonnet`.
pub fn rule_matches(rule: &str, model: &str) -> bool {
    let rule = rule.strip_suffix("[1m]").unwrap_or(rule);
    rule == model
        || rule == undated(model)
        || (rule.chars().all(|c| c.is_ascii_alphabetic()) && model.split('-').any(|part| part == rule))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_matches_its_model_but_not_a_dearer_one_with_a_similar_name() {
        assert!(rule_matches("gpt-5", "gpt-5-2025-08-07") && rule_matches("sonnet", "claude-sonnet-5-6"));
        assert!(rule_matches("claude-haiku-4-5", "claude-haiku-4-5-20251001"));
        assert!(!rule_matches("gpt-5", "gpt-5-pro") && !rule_matches("claude-opus-5", "claude-opus-5-6"));
    }

    #[test]
    fn each_kind_of_token_has_its_own_price() {
        let long = Some(LongContextPrice { above: 1000, input: 2.0, output: 1.5 });
        let price = Price { input: 1e6, output: 4e6, cache_read: Some(1e5), cache_write: Some(1.5e6), long };
        let tokens = TokenCounts {
            input_tokens: 1000,
            cached_tokens: 500,
            cache_write_tokens: 300,
            hour_cache_write_tokens: 100,
            output_tokens: 10,
        };
        assert_eq!(price.cost_of(tokens), 200.0 + 50.0 + 300.0 + 200.0 + 40.0);
        assert_eq!(price.cost_of(TokenCounts { input_tokens: 1001, ..tokens }), 2.0 * 751.0 + 60.0);
    }
}
