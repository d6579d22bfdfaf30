//! Validates the arguments that an agent passes to an action or a tool, against the patterns that the role declares.

use regex::{Regex, RegexBuilder};

use crate::domain::action::ActionArguments;
use crate::domain::text;

const MAX_VALUE_BYTES: usize = 64 * 1024;

/// Compiles an argument's regular expression so that it must match the whole value.
pub fn compile_pattern(text: &str) -> Result<Regex, String> {
    let build = |text: &str| RegexBuilder::new(text).size_limit(1 << 22).build();
    // The text is first compiled by itself, because a text such as `a)|(b` would break out of the anchoring group.
    let built = build(text).and_then(|_| build(&format!(r"\A(?:{text})\z")));
    built.map_err(|error| error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned())
}

/// Checks the `given` values against the `declared` patterns, and returns a value for every declared argument. An
/// argument that was left out gets an empty value, if its pattern allows that.
pub fn check(declared: &ActionArguments, given: &ActionArguments) -> Result<ActionArguments, String> {
    if let Some(name) = given.keys().find(|name| !declared.contains_key(*name)) {
        let known =
            if declared.is_empty() { "none".into() } else { declared.keys().cloned().collect::<Vec<_>>().join(", ") };
        return Err(format!("it has no argument \"{}\"; it takes {known}", text::shorten(name, 60)));
    }
    let mut values = ActionArguments::new();
    for (name, regex) in declared {
        let value = given.get(name).cloned().unwrap_or_default();
        if value.len() > MAX_VALUE_BYTES || value.contains('\0') {
            return Err(format!("{name} holds a NUL, or more than {MAX_VALUE_BYTES} bytes"));
        }
        if !compile_pattern(regex)?.is_match(&value) {
            return Err(format!("give {name}=VALUE, where the whole value matches {regex}"));
        }
        values.insert(name.clone(), value);
    }
    Ok(values)
}

/// Returns the name of the environment variable through which a command receives the argument `name`.
pub fn variable_name(name: &str) -> String {
    format!("ARG_{}", name.to_uppercase().replace('-', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_match_all_of_a_value() {
        let fits = |text: &str, value: &str| compile_pattern(text).unwrap().is_match(value);
        assert!(fits("a|ab", "ab") && !fits("a|b", "ab") && !fits("[a-z]+", "abc\n") && !fits("(?m)^a$", "a\nrm"));
        assert!(compile_pattern("a)|(.*").is_err());
    }
}
