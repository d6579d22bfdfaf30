//! Parses the `[budget]` table, which both role files and task files can have.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use super::file::source::TomlSource;
use super::file::spanned::Spanned;
use super::file::values;
use crate::domain::task::Budget;
use crate::domain::text;
use crate::error::{Error, Result};

/// Limits on the time, model calls, tokens, cost and rounds that a task may use.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct BudgetTable {
    time: Option<Spanned<String>>,
    idle: Option<Spanned<String>>,
    #[schemars(with = "Option<serde_json::Value>")]
    model_calls: Option<Spanned<Value>>,
    #[schemars(with = "Option<serde_json::Value>")]
    tokens: Option<Spanned<Value>>,
    #[schemars(with = "Option<serde_json::Value>")]
    cost: Option<Spanned<Value>>,
    #[schemars(with = "Option<serde_json::Value>")]
    repeats: Option<Spanned<Value>>,
    #[schemars(with = "Option<serde_json::Value>")]
    rounds: Option<Spanned<Value>>,
    #[schemars(with = "Option<serde_json::Value>")]
    idle_rounds: Option<Spanned<Value>>,
}

impl BudgetTable {
    /// Parses the budget, and fails if any limit in it is higher than the same limit in `ceiling`.
    pub fn parse_within(&self, source: &TomlSource, ceiling: Budget) -> Result<Budget> {
        let time = |value, ceiling| {
            source.convert_optional(value, |given: &String| {
                at_most(values::nonzero_duration(given)?, ceiling, text::duration)
            })
        };
        let counted = |value, ceiling| {
            source.convert_optional(value, |amount| at_most(parse_count(amount)?, ceiling, |amount| amount.to_string()))
        };
        Ok(Budget {
            time: time(&self.time, ceiling.time)?,
            idle: time(&self.idle, ceiling.idle)?,
            model_calls: counted(&self.model_calls, ceiling.model_calls)?,
            tokens: counted(&self.tokens, ceiling.tokens)?,
            cost: source
                .convert_optional(&self.cost, |amount| at_most(parse_dollars(amount)?, ceiling.cost, text::dollars))?,
            repeats: counted(&self.repeats, ceiling.repeats)?,
            rounds: counted(&self.rounds, ceiling.rounds)?,
            idle_rounds: counted(&self.idle_rounds, ceiling.idle_rounds)?,
        })
    }
}

/// Returns `limit`, or an error if it is above `ceiling`. `show` formats both numbers for the message.
fn at_most<T: PartialOrd + Copy>(limit: T, ceiling: Option<T>, show: fn(T) -> String) -> Result<T> {
    match ceiling.filter(|ceiling| limit > *ceiling) {
        Some(ceiling) => Err(Error::usage(format!("{} is more than the role's {}", show(limit), show(ceiling)))
            .hint("a task can only tighten its role's budget: lower it, or use a role with a larger one")),
        None => Ok(limit),
    }
}

/// Parses a positive whole number such as `50`, `"500k"` or `"1.5M"`.
fn parse_count(value: &Value) -> Result<u64> {
    let written = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
    let scaled = [("k", 1e3), ("m", 1e6), ("", 1.0)]
        .iter()
        .find_map(|(unit, factor)| Some(written.strip_suffix(unit)?.parse::<f64>().ok()? * factor));
    let whole = scaled.filter(|count| (1.0..1e15).contains(count) && (count - count.round()).abs() < 1e-3);
    whole.map(|count| count.round() as u64).ok_or_else(|| {
        Error::usage(format!("{value} is not a usable count"))
            .hint("give a whole number from 1 up, such as 200 or \"500k\"")
    })
}

/// Parses a positive amount of dollars such as `2.5` or `"$2.50"`.
pub fn parse_dollars(value: &Value) -> Result<f64> {
    let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let amount = written.trim().trim_start_matches('$').parse().ok().filter(|amount| (1e-9..1e9).contains(amount));
    amount.ok_or_else(|| {
        Error::usage(format!("{value} is not a usable cost")).hint("give dollars above zero, such as 2.50")
    })
}
