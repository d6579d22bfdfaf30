//! Decides whether a run's budget allows one more model call.

use crate::domain::model::Usage;
use crate::domain::task::Budget;
use crate::domain::text;

/// Returns the reason to refuse a call to `model`, or `None` if the budget allows the call.
///
/// `in_flight` counts the calls that have started and not finished. The size of a call is known only when it has
/// finished, so the calls in flight can take the tokens and the cost past the budget.
pub fn refusal_reason(budget: &Budget, used: &Usage, in_flight: u64, model: &str, has_price: bool) -> Option<String> {
    let used_up = |key: &str, limit: String| format!("it used up budget.{key}, {limit}");
    if let Some(max_calls) = budget.model_calls
        && used.model_calls + in_flight >= max_calls
    {
        return Some(used_up("model_calls", max_calls.to_string()));
    }
    if let Some(max_tokens) = budget.tokens
        && used.tokens.total() >= max_tokens
    {
        return Some(used_up("tokens", max_tokens.to_string()));
    }
    let max_cost = budget.cost?;
    match used.cost {
        Some(cost) if has_price => (cost >= max_cost).then(|| used_up("cost", text::dollars(max_cost))),
        None if has_price => {
            Some("budget.cost cannot be kept, since the provider has sent a reply without its token counts".into())
        }
        _ => Some(format!(
            "budget.cost cannot be kept, since the price of {model} is unknown; in config.toml add [prices.\"{model}\"] \
             with input and output, in dollars for a million tokens"
        )),
    }
}
