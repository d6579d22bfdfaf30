//! Splits a Rust file into its source and its tests, because Rust keeps both in one file.

use std::ops::Range;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A larger file is not split.
const MAX_BYTES: usize = 4 << 20;

/// The two parts of a Rust file.
#[derive(Debug, PartialEq)]
pub struct RustParts {
    /// The file with each of its test items blanked out, so that the other lines keep their numbers.
    pub source: String,
    /// The top-level items that are marked `#[cfg(test)]` or `#[test]`.
    pub tests: String,
}

impl RustParts {
    /// Splits `text`. A file that is not valid Rust counts as all source.
    pub fn of(text: &str) -> Self {
        let mut source = String::new();
        let mut tests = String::new();
        let mut copied = 0;
        for item in test_items(text) {
            let (Some(before), Some(test)) = (text.get(copied..item.start), text.get(item.clone())) else { continue };
            source.push_str(before);
            source.extend(test.matches('\n'));
            tests.push_str(test);
            tests.push('\n');
            copied = item.end;
        }
        source.push_str(&text[copied..]);
        Self { source, tests }
    }

    /// Returns whether the source is the same as that of `other`, apart from blank lines.
    pub fn has_same_source(&self, other: &Self) -> bool {
        let is_code = |line: &&str| !line.trim().is_empty();
        self.source.lines().filter(is_code).eq(other.source.lines().filter(is_code))
    }

    /// Returns a file with this source and the tests of `other`.
    pub fn with_tests_of(&self, other: &Self) -> String {
        format!("{}\n\n{}", self.source.trim_end(), other.tests).trim_end().to_owned() + "\n"
    }
}

/// Returns the byte range of each top-level item that exists only for tests.
fn test_items(text: &str) -> Vec<Range<usize>> {
    if text.len() > MAX_BYTES || !text.contains("test") {
        return Vec::new();
    }
    let Ok(tokens) = text.parse::<TokenStream>() else { return Vec::new() };
    let mut items = Vec::new();
    let mut start = None;
    let mut is_test = false;
    let mut previous = ' ';
    for token in tokens {
        let range = token.span().byte_range();
        let item_start = *start.get_or_insert(range.start);
        let ends_item = match &token {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket => {
                is_test |= previous == '#' && text.get(range.clone()).is_some_and(is_test_attribute);
                // An inner attribute, such as `#![deny(warnings)]`, belongs to the file and not to the next item.
                previous == '!'
            }
            TokenTree::Group(group) => {
                let is_followed_by_semicolon = text.get(range.end..).is_some_and(|rest| rest.starts_with(';'));
                group.delimiter() == Delimiter::Brace && !is_followed_by_semicolon
            }
            TokenTree::Punct(punct) => punct.as_char() == ';',
            _ => false,
        };
        previous = if let TokenTree::Punct(punct) = &token { punct.as_char() } else { ' ' };
        if ends_item {
            if std::mem::take(&mut is_test) {
                items.push(item_start..range.end);
            }
            start = None;
        }
    }
    // The library otherwise keeps the text of every file that this thread has parsed.
    proc_macro2::extra::invalidate_current_thread_spans();
    items
}

fn is_test_attribute(attribute: &str) -> bool {
    let attribute: String = attribute.split_whitespace().collect();
    ["[cfg(test)]", "[test]", "[rstest]"].contains(&attribute.as_str())
        || attribute.starts_with("[cfg(all(test,")
        || attribute.ends_with("::test]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_are_found_between_other_items_whatever_their_strings_hold() {
        let text = "//! Doc.\n#[cfg(test)]\nuse a::{b};\nfn é() {}\n/// Tests.\n#[cfg(test)]\nmod t { const A: &str = \"}\"; }\n\
            #[test] fn alone() {}\nfn last() {}\n";
        let parts = RustParts::of(text);
        assert_eq!(parts.source, "//! Doc.\n\n\nfn é() {}\n\n\n\n\nfn last() {}\n");
        assert_eq!(
            parts.tests,
            "#[cfg(test)]\nuse a::{b};\n/// Tests.\n#[cfg(test)]\nmod t { const A: &str = \"}\"; }\n#[test] fn alone() {}\n"
        );
    }

    #[test]
    fn a_file_that_is_not_rust_is_all_source() {
        let text = "#[cfg(test)] mod t { {";
        assert_eq!(RustParts::of(text), RustParts { source: text.into(), tests: String::new() });
    }
}
