//! The typed arguments that an agent gives to an action.

use regex::{Regex, RegexBuilder};

use crate::domain::action::ActionArguments;
use crate::domain::text;

const LONGEST_VALUE: usize = 64 * 1024;

/// It matches a whole value or not at all.
pub fn pattern(text: &str) -> Result<Regex, String> {
    let build = |text: &str| RegexBuilder::new(text).size_limit(1 << 22).build();
    // Alone first: `a)|(b` would otherwise break out of the group.
    let built = build(text).and_then(|_| build(&format!(r"\A(?:{text})\z")));
    built.map_err(|error| error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned())
}

/// Gives each of the `declared` with its value. One that is left out is empty, if its pattern allows that.
pub fn check(declared: &ActionArguments, given: &ActionArguments) -> Result<ActionArguments, String> {
    if let Some(name) = given.keys().find(|name| !declared.contains_key(*name)) {
        let known =
            if declared.is_empty() { "none".into() } else { declared.keys().cloned().collect::<Vec<_>>().join(", ") };
        return Err(format!("it has no argument \"{}\"; it takes {known}", text::shorten(name, 60)));
    }
    let checked = |(name, wanted): (&String, &String)| {
        let value = given.get(name).cloned().unwrap_or_default();
        match value.len() <= LONGEST_VALUE && !value.contains('\0') {
            true if pattern(wanted)?.is_match(&value) => Ok((name.clone(), value)),
            true => Err(format!("give {name}=VALUE, where the whole value matches {wanted}")),
            false => Err(format!("{name} holds a NUL, or more than {LONGEST_VALUE} bytes")),
        }
    };
    declared.iter().map(checked).collect()
}

/// The variable in which an action's commands find the argument `name`.
pub fn variable(name: &str) -> String {
    format!("ARG_{}", name.to_uppercase().replace('-', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_match_all_of_a_value() {
        let fits = |text: &str, value: &str| pattern(text).unwrap().is_match(value);
        assert!(fits("a|ab", "ab") && !fits("a|b", "ab") && !fits("[a-z]+", "abc\n") && !fits("(?m)^a$", "a\nrm"));
        assert!(pattern("a)|(.*").is_err());
    }
}
