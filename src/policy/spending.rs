//! Whether a run's budget allows one more model call.

use crate::domain::model::Usage;
use crate::domain::task::Budget;
use crate::domain::text;

/// Why it does not. A call's size is known only afterwards, so tokens and cost can go over by the calls under way.
pub fn refusal(budget: &Budget, used: &Usage, under_way: u64, model: &str, has_price: bool) -> Option<String> {
    let spent = |key: &str, limit: String| format!("it used up budget.{key}, {limit}");
    let calls = budget.model_calls.filter(|most| used.model_calls + under_way >= *most);
    let tokens = budget.tokens.filter(|most| used.tokens.total() >= *most);
    let cost = budget.cost.and_then(|most| match used.cost.filter(|_| has_price) {
        Some(cost) => (cost >= most).then(|| spent("cost", text::dollars(most))),
        None => Some(format!(
            "budget.cost cannot be kept, since the price of {model} is unknown; in config.toml add [prices.\"{model}\"] \
             with input and output, in dollars for a million tokens"
        )),
    });
    let counted = |key, most: Option<u64>| most.map(|most| spent(key, most.to_string()));
    counted("model_calls", calls).or(counted("tokens", tokens)).or(cost)
}
