//! The `[budget]` table, which roles and tasks share.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use super::file::source::Source;
use super::file::spanned::Spanned;
use super::file::values;
use crate::domain::task::Budget;
use crate::domain::text;
use crate::error::{Error, Result};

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
    /// The budget as written, which may be tighter than `widest` and never wider.
    pub fn within(&self, source: &Source, widest: Budget) -> Result<Budget> {
        let time = |value, widest| {
            source.convert_optional(value, |it: &String| no_wider(values::limit(it)?, widest, text::duration))
        };
        let counted =
            |value, widest| source.convert_optional(value, |it| no_wider(count(it)?, widest, |it| it.to_string()));
        Ok(Budget {
            time: time(&self.time, widest.time)?,
            idle: time(&self.idle, widest.idle)?,
            model_calls: counted(&self.model_calls, widest.model_calls)?,
            tokens: counted(&self.tokens, widest.tokens)?,
            cost: source.convert_optional(&self.cost, |it| no_wider(dollars(it)?, widest.cost, text::dollars))?,
            repeats: counted(&self.repeats, widest.repeats)?,
            rounds: counted(&self.rounds, widest.rounds)?,
            idle_rounds: counted(&self.idle_rounds, widest.idle_rounds)?,
        })
    }
}

fn no_wider<T: PartialOrd + Copy>(limit: T, widest: Option<T>, show: fn(T) -> String) -> Result<T> {
    match widest.filter(|widest| limit > *widest) {
        Some(widest) => Err(Error::usage(format!("{} is more than the role's {}", show(limit), show(widest)))
            .hint("a task can only tighten its role's budget: lower it, or use a role with a larger one")),
        None => Ok(limit),
    }
}

/// `50`, `"500k"` or `"1.5M"`
fn count(value: &Value) -> Result<u64> {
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

/// `2.5` or `"$2.50"`
pub fn dollars(value: &Value) -> Result<f64> {
    let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let amount = written.trim().trim_start_matches('$').parse().ok().filter(|amount| (1e-9..1e9).contains(amount));
    amount.ok_or_else(|| {
        Error::usage(format!("{value} is not a usable cost")).hint("give dollars above zero, such as 2.50")
    })
}
