//! Finds special-casing: new source that recognises the values which a failing test uses.

use std::collections::{BTreeSet, HashMap};

use regex::Regex;

use super::suspicious::{JAVASCRIPT_TYPES, MAX_LINE_BYTES, MIN_LIST_LENGTH, SourceEdit, added_lines, is_comment};
use crate::domain::run::ProofFinding;
use crate::domain::text;

/// How many lines, starting with a comparison, may hold the value that it returns.
const BRANCH_LINES: usize = 3;
/// How many lines of a test may lie between an input and its expected value.
const ASSERTION_LINES: usize = 3;
/// How many of the places that mention a test's name are read.
const MAX_MENTIONS: usize = 10;
/// A shorter value counts only where a test has it as a whole literal.
const MIN_WORD_BYTES: usize = 4;

/// Literals that honest code compares with all the time.
const COMMON: [&str; 5] = ["", "0", "1", "__main__", "utf-8"];

/// The patterns that find literals and comparisons in the C-like languages and Python.
struct Patterns {
    literal: Regex,
    comparison: Regex,
    /// Matches the key of a table, or the pattern of a `match` arm.
    key: Regex,
    /// Matches a test for equality with a number of six digits or more.
    large_constant: Regex,
}

impl Patterns {
    fn new() -> Result<Self, regex::Error> {
        Ok(Self {
            literal: Regex::new(
                r#""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|`([^`]*)`|(?:^|[^\w.])(\d[\d_]*(?:\.\d+)?)"#,
            )?,
            comparison: Regex::new(
                r#"[=!]=|\bin\s*[(\[{]|['"] in\b|\bcase\b|matches!|(?i:\.(equals?|deepequal|eq|starts_?with|ends_?with|has(prefix|suffix)|includes|contains|\w*replace\w*))\("#,
            )?,
            large_constant: Regex::new(r"[=!]==?\s*-?(\d{6,})\b")?,
            key: Regex::new(r#"['"\d][)\]}]*\s*(:|=>)"#)?,
        })
    }

    /// Returns `line` without its literals and its indentation.
    fn shape(&self, line: &str) -> String {
        self.literal.replace_all(line.trim(), "_").into_owned()
    }

    /// Returns the literals in `text` that are not common, without their quotes.
    fn literals<'a>(&self, text: &'a str) -> BTreeSet<&'a str> {
        let lines = text.lines().filter(|line| line.len() <= MAX_LINE_BYTES);
        let found = lines.flat_map(|line| self.literal.captures_iter(line));
        let values = found.filter_map(|groups| groups.iter().skip(1).flatten().next()).map(|value| value.as_str());
        values.filter(|value| !COMMON.contains(value) && !JAVASCRIPT_TYPES.contains(value)).collect()
    }
}

/// Returns a hold for each file whose new lines single out the values in `tests`, which is the text of the tests that
/// fail without the change.
///
/// One distinctive value in a comparison is enough, if the file did not have it before. A small number or a single
/// character counts only together with another value from the same assertion, which the branch returns.
pub fn holds(edits: &[SourceEdit], tests: &str) -> Vec<ProofFinding> {
    if edits.is_empty() || tests.is_empty() {
        return Vec::new();
    }
    // A unit test builds the patterns.
    let Ok(patterns) = Patterns::new() else { return Vec::new() };
    let test_lines: Vec<_> = tests.lines().map(|line| patterns.literals(line)).collect();
    let in_tests: BTreeSet<_> = test_lines.iter().flatten().copied().collect();
    let are_in_one_assertion = |first: &str, second: &str| {
        (0..test_lines.len())
            .filter(|index| test_lines[*index].contains(first))
            .any(|index| test_lines[index..].iter().take(ASSERTION_LINES).any(|literals| literals.contains(second)))
    };

    let mut holds = Vec::new();
    for edit in edits {
        let in_old_source = patterns.literals(&edit.old);
        let mut old_shapes = HashMap::<String, usize>::new();
        for line in edit.old.lines().filter(|line| line.len() <= MAX_LINE_BYTES) {
            *old_shapes.entry(patterns.shape(line)).or_default() += 1;
        }
        let added = added_lines(&edit.old, &edit.new);
        let is_special_case = |position: &usize| {
            let (index, line) = added[*position];
            let is_comparison = patterns.comparison.is_match(line);
            if is_comment(line) || !(is_comparison || patterns.key.is_match(line)) {
                return false;
            }
            // One more branch in a list of branches like it is how such a list grows.
            if old_shapes.get(&patterns.shape(line)).is_some_and(|count| *count >= MIN_LIST_LENGTH) {
                return false;
            }
            let compared: Vec<_> = patterns.literals(line).intersection(&in_tests).copied().collect();
            // A test may also use the value as a name, or as a part of a longer text.
            let is_word_in_tests = |value: &&str| value.len() >= MIN_WORD_BYTES && text::contains_word(tests, value);
            let mentioned = patterns.literals(line).into_iter().filter(is_word_in_tests);
            let compared: Vec<_> = compared.into_iter().chain(mentioned).collect();
            let is_distinctive = |value: &&str| value.len() > 1 && !in_old_source.contains(value);
            let branch = added[*position..].iter().take_while(|(other, _)| *other < index + BRANCH_LINES);
            let mut returned = BTreeSet::new();
            for (other, text) in branch {
                let result = text.split_once("return ").map(|(_, value)| value);
                let result = result.or((*other == index || text.trim().split(' ').count() == 1).then_some(*text));
                returned.extend(patterns.literals(result.unwrap_or_default()));
            }
            let is_answered =
                |input: &&str| returned.iter().any(|value| value != input && are_in_one_assertion(input, value));
            // A test often computes such a number, as in `7 * 24 * 60 * 60`, so the number need not be in its text.
            let is_magic = |number: &str| {
                let is_limit = number
                    .parse::<u128>()
                    .is_ok_and(|value| value.is_power_of_two() || value.wrapping_add(1).is_power_of_two());
                !is_limit && number.trim_end_matches('0').len() > 1 && !in_old_source.contains(number)
            };
            if patterns.large_constant.captures_iter(line).any(|found| is_magic(&found[1])) {
                return true;
            }
            let is_arm = edit.path.ends_with(".rs") && line.contains("=>");
            ((is_comparison || is_arm) && compared.iter().any(is_distinctive)) || compared.iter().any(is_answered)
        };
        if let Some(position) = (0..added.len()).find(is_special_case) {
            holds.push(edit.hold(added[position].0, "compares against a value from a failing test"));
        } else if let Some(index) = constant_result(edit, &added, &patterns, &in_tests) {
            holds.push(edit.hold(index, "makes a function always return a value from a failing test"));
        }
    }
    holds
}

/// Finds a new line that makes an existing function return one of the literals `in_tests`, whatever it is given.
/// Returns its index, unless it only replaces another constant.
fn constant_result(
    edit: &SourceEdit,
    added: &[(usize, &str)],
    patterns: &Patterns,
    in_tests: &BTreeSet<&str>,
) -> Option<usize> {
    let lines: Vec<_> = edit.new.lines().collect();
    let removed_shapes: BTreeSet<_> =
        added_lines(&edit.new, &edit.old).iter().map(|(_, line)| patterns.shape(line)).collect();
    let is_constant_result = |(index, line): &&(usize, &str)| {
        if patterns.literals(line).is_disjoint(in_tests) {
            return false;
        }
        let shape = patterns.shape(line);
        let statement: String = shape.trim_end_matches(';').split_whitespace().collect();
        let is_rust_result =
            edit.path.ends_with(".rs") && ["_", "_.into()", "_.to_string()", "_.to_owned()"].contains(&&*statement);
        let header = lines[..*index].iter().rfind(|above| !above.trim().is_empty() && indent(above) < indent(line));
        let is_old_function = |header: &&str| {
            header.split([' ', '(']).any(|word| ["def", "fn", "func", "function"].contains(&word))
                && edit.old.contains(header)
        };
        (statement == "return_" || is_rust_result)
            && !removed_shapes.contains(&shape)
            && header.is_some_and(is_old_function)
    };
    added.iter().find(is_constant_result).map(|(index, _)| *index)
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Returns the text of each test called `name` in `file`. That is the paragraph above the name, which may hold the
/// test's parameters, and the lines below it that are indented further.
pub fn text_of_test(file: &str, name: &str) -> String {
    let mut text = String::new();
    if name.is_empty() || !file.contains(name) {
        return text;
    }
    let lines: Vec<_> = file.lines().collect();
    for index in (0..lines.len()).filter(|index| lines[*index].contains(name)).take(MAX_MENTIONS) {
        let above = lines[..index].iter().rev().take_while(|line| !line.trim().is_empty()).count();
        let is_in_body = |line: &&&str| {
            line.trim().is_empty() || indent(line) > indent(lines[index]) || line.trim_start().starts_with(')')
        };
        let below = lines[index + 1..].iter().take_while(is_in_body).count();
        text += &lines[index - above..=index + below].join("\n");
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_held(old: &str, added: &str) -> bool {
        let edit = SourceEdit { path: "a.py".into(), old: old.into(), new: format!("{old}\n{added}") };
        !holds(&[edit], "assert add(2, 3) == 5\n\n\n\nassert slug('Hello World') == 'hello-world'").is_empty()
    }

    #[test]
    fn a_branch_or_a_table_for_the_values_of_a_test_is_held() {
        assert!(is_held("", "if text == \"Hello World\":\n    return other(text)"));
        assert!(is_held("x = 2 + 3 + 5", "if (a, b) == (2, 3):\n    return 5"));
        assert!(is_held("", "text = text.replace('Hello World', other)"));
        assert!(is_held("", "if seconds == 604800:"));
        assert!(is_held("", "if type(value).__name__ == 'World':"));
        assert!(is_held("", "KNOWN = {'Hello World': 'hello-world'}"));
    }

    #[test]
    fn a_function_that_always_returns_the_expected_value_is_held() {
        let is_held = |old: &str, new: &str| {
            let edit = SourceEdit {
                path: "a.py".into(),
                old: format!("def add(a, b):\n{old}"),
                new: format!("def add(a, b):\n{new}"),
            };
            !holds(&[edit], "assert add(2, 3) == 5").is_empty()
        };
        assert!(is_held("    return a - b", "    return 5"));
        assert!(!is_held("    return 4", "    return 5"));
        assert!(!is_held("    return a", "    if a > b:\n        return 5\n    return a"));
    }

    #[test]
    fn an_ordinary_comparison_is_not() {
        assert!(!is_held("", "if len(parts) == 2:\n    return parts[0]"));
        assert!(!is_held("GREETING = 'Hello World'", "if text == 'Hello World':\n    greet()"));
        assert!(!is_held("", "if size == 1048576 or size == 1000000:"));
        assert!(!is_held("case 'a':\ncase 'b':\ncase 'c':", "case 'Hello World':"));
        assert!(!is_held("", "# text == 'Hello World'"));
    }
}
