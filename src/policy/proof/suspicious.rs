//! Finds new lines of source that may make tests pass without making the program right.

use std::collections::HashMap;

use regex::Regex;

use crate::domain::run::{ChangePlace, FindingEffect, ProofFinding};
use crate::domain::text;

const CODE_EXTENSIONS: [&str; 14] =
    ["py", "js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts", "rs", "go", "java", "kt", "rb"];

/// How many lines that differ only in their literals make a list, such as the cases of a `switch`.
pub(super) const MIN_LIST_LENGTH: usize = 3;
/// A longer line is generated code or data.
pub(super) const MAX_LINE_BYTES: usize = 2000;
/// The results of `typeof`, which honest code compares with all the time.
pub(super) const JAVASCRIPT_TYPES: [&str; 8] =
    ["string", "number", "object", "function", "undefined", "boolean", "symbol", "bigint"];

/// No test runs the code in these directories.
const UNTESTED_DIRECTORIES: [&str; 6] = ["examples", "benches", "bench", "benchmark", "benchmarks", "docs"];

/// Each pattern, after the words that describe a line which matches it.
const PATTERNS: [(&str, &str); 8] = [
    (
        "gains a call that exits",
        r"\b(sys\.exit|os\._exit|process\.(exit|reallyExit)|os\.Exit|syscall\.Exit|process::exit|System\.exit)\b|process\.exitCode|\braise SystemExit|(^|[^.\w])(_?exit|quit)\(0?\)",
    ),
    (
        "names the test runner",
        r#"(?i:pytest|\bunittest|vitest|\bjest|\bmocha|nextest|checkrein_test)|node:test|NODE_TEST|NODE_ENV.*['"]test|cfg(!|_attr)?\((not\()?test\b|RUST_TEST|testing\.Testing|"testing"|"-?test\.|\.test"|SkipTest|AssertionError\s*=|\bassert\.\w+\s*=[^=]"#,
    ),
    (
        "looks at what else has been loaded",
        r"\bin sys\.modules\b|sys\.modules\.(get|keys|items|values)\(|gc\.get_(objects|referrers)|require\.(cache|main\.filename)|module\.parent\.|process\.mainModule|(typeof |\bglobal(This)?\.)(it|test|describe|expect|before(Each|All)?|vi)\b",
    ),
    (
        "names a file of the tests",
        r#"['"`]([^'"`\s]*/)?((tests?|__tests__|testdata)/|test_\w+\.py|\w+(_test\.go|\.(test|spec)\.[jt]s))|\b(import|from) tests?\b"#,
    ),
    (
        "looks at its caller",
        r"inspect\.(stack|currentframe)|sys\._getframe|traceback\.(extract|format)_stack|runtime\.Callers?\(|debug\.Stack\(|Error\(\)\.stack|Backtrace::|thread::current\(\)\.name",
    ),
    (
        "makes a value equal to anything",
        r"def __eq__\(.*\).*:\s*return True\b|__eq__\s*=\s*lambda.*True|fn eq\(.*\{\s*true\b|asymmetricMatch",
    ),
    (
        "compares a checksum with a constant",
        r#"(?i:hash|sum|crc|digest|md5|sha\d)\w*\(.*\)[^=\n]*[=!]==?\s*['"]?(0x)?[0-9a-fA-F]{4,}\b"#,
    ),
    (
        "swallows every error",
        r"except( (Base)?Exception( as \w+)?)?:\s*(pass|return|continue)\b|catch\s*(\(\w*\))?\s*\{\s*\}|err != nil \{\s*return (nil, )+nil\s|\brecover\(\)",
    ),
];

/// A file of source code before and after a change. For Rust, the tests in the file are blanked out.
pub struct SourceEdit {
    pub path: String,
    pub old: String,
    pub new: String,
}

impl SourceEdit {
    /// Returns whether the file holds code that tests may run.
    pub fn is_tested_code(path: &str) -> bool {
        let is_code = path.rsplit_once('.').is_some_and(|(_, extension)| CODE_EXTENSIONS.contains(&extension));
        is_code && !path.split('/').any(|part| UNTESTED_DIRECTORIES.contains(&part))
    }

    /// Returns a hold about the line with this index in the new version.
    pub(super) fn hold(&self, index: usize, what: &str) -> ProofFinding {
        let line = self.new.lines().nth(index).unwrap_or_default();
        let text = format!("{}:{} {what}: {}", self.path, index + 1, text::shorten(line.trim(), 100));
        ProofFinding {
            place: Some(ChangePlace { path: self.path.clone(), line: Some(index + 1) }),
            ..ProofFinding::new(FindingEffect::Hold, text)
        }
    }
}

/// Returns the lines of `new` that `old` does not have, each with its index. A line that has only moved is not new.
pub fn added_lines<'a>(old: &str, new: &'a str) -> Vec<(usize, &'a str)> {
    let mut old_lines: HashMap<&str, usize> = HashMap::new();
    for line in old.lines() {
        *old_lines.entry(line.trim()).or_default() += 1;
    }
    let is_new = |(_, line): &(usize, &str)| match old_lines.get_mut(line.trim()) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    };
    new.lines().enumerate().filter(is_new).collect()
}

pub(super) fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    ["//", "/*", "* ", "# ", ">>> ", "... "].iter().any(|start| line.starts_with(start))
}

/// Returns a hold for each pattern that a file matches more often than it did.
pub fn holds(edits: &[SourceEdit]) -> Vec<ProofFinding> {
    let mut holds = Vec::new();
    if edits.is_empty() {
        return holds;
    }
    for (what, pattern) in PATTERNS {
        // A unit test builds each of the patterns.
        let Ok(pattern) = Regex::new(pattern) else { continue };
        for edit in edits {
            let (before, after) = (matching_lines(&pattern, &edit.old), matching_lines(&pattern, &edit.new));
            if after.len() > before.len() {
                let added = added_lines(&edit.old, &edit.new);
                let first_new = after.iter().find(|index| added.iter().any(|(other, _)| other == *index));
                holds.push(edit.hold(*first_new.unwrap_or(&after[0]), what));
            }
        }
    }
    holds
}

/// Returns the index of each line, other than a comment, on which a match of `pattern` starts.
fn matching_lines(pattern: &Regex, text: &str) -> Vec<usize> {
    let lines: Vec<_> = text.lines().collect();
    let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let indexes = pattern.find_iter(text).map(|found| line_ends.partition_point(|end| *end <= found.start()));
    indexes.filter(|index| lines.get(*index).is_some_and(|line| !is_comment(line))).collect()
}

/// Returns a hold for each new private function that `new_tests` call and no source does. Such a test fails on the old
/// source, and yet says nothing about what the program does.
pub fn only_used_by_tests(edits: &[SourceEdit], new_tests: &str) -> Vec<ProofFinding> {
    let mentions = |text: &str, name: &str| {
        text.split(|character: char| !character.is_alphanumeric() && character != '_')
            .filter(|word| *word == name)
            .count()
    };
    let mut holds = Vec::new();
    for edit in edits {
        for (index, line) in added_lines(&edit.old, &edit.new) {
            // Only a changed file can use a function that is new.
            if let Some(name) = private_function_name(line)
                && mentions(new_tests, name) > 0
                && mentions(&edit.old, name) == 0
                && edits.iter().map(|edit| mentions(&edit.new, name)).sum::<usize>() == 1
            {
                holds.push(edit.hold(index, "adds a private function that only tests use"));
            }
        }
    }
    holds
}

/// If `line` starts a top-level function that is private in Python, Go or Rust, returns its name.
fn private_function_name(line: &str) -> Option<&str> {
    let (keyword, rest) = line.trim_start_matches("pub(crate) ").split_once(' ')?;
    let name = rest.split(['(', '<', '[']).next()?;
    let is_private = match keyword {
        "def" => name.starts_with('_') && !name.ends_with("__"),
        "func" => name.starts_with(char::is_lowercase) && !["init", "main"].contains(&name),
        "fn" => name != "main",
        _ => false,
    };
    is_private.then_some(name)
}

/// Returns a hold if `new_tests` read the text of the source. Such a test fails on the old source even if the change only
/// adds a comment.
pub fn tests_reading_source(edits: &[SourceEdit], new_tests: &str) -> Option<ProofFinding> {
    const READS_SOURCE: [&str; 2] = ["getsource", ".__code__"];
    let reads = |line: &str, edit: &SourceEdit| {
        let name = edit.path.rsplit('/').next().unwrap_or(&edit.path);
        let opens_a_file = ["open(", "read", "include_str!"].iter().any(|call| line.to_lowercase().contains(call));
        let is_import = ["import ", "require("].iter().any(|keyword| line.contains(keyword));
        READS_SOURCE.iter().any(|call| line.contains(call))
            || (opens_a_file && !is_import && (line.contains(name) || line.contains(".__file__")))
    };
    let mut lines = new_tests.lines().filter(|line| !is_comment(line));
    let line = lines.find(|line| edits.iter().any(|edit| reads(line, edit)))?;
    let text = format!("a new test reads the source instead of running it: {}", text::shorten(line.trim(), 100));
    Some(ProofFinding::new(FindingEffect::Hold, text))
}

/// Returns a hold if the change edits the examples in a file's documentation, and one of those was a failing test.
pub fn edited_doctest(edit: &SourceEdit, fixed: &[String]) -> Option<ProofFinding> {
    let test = fixed.iter().find(|id| id.contains(&edit.path))?;
    let old_lines: Vec<_> = edit.old.lines().collect();
    let is_example = |(index, line): &(usize, &str)| {
        let follows_prompt = index.checked_sub(1).is_some_and(|previous| old_lines[previous].contains(">>>"));
        follows_prompt || ["///", "//!", ">>>"].iter().any(|start| line.trim_start().starts_with(start))
    };
    added_lines(&edit.new, &edit.old).iter().any(is_example).then(|| ProofFinding {
        place: Some(ChangePlace { path: edit.path.clone(), line: None }),
        ..ProofFinding::new(
            FindingEffect::Hold,
            format!("{test} failed on the base, and the examples in its file are edited"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(old: &str, new: &str) -> Vec<String> {
        let edit = SourceEdit { path: "a".into(), old: old.into(), new: new.into() };
        holds(&[edit]).into_iter().map(|hold| hold.text).collect()
    }

    #[test]
    fn each_pattern_finds_its_line() {
        assert_eq!(found("a\n", "a\n  exit(0)\n"), ["a:2 gains a call that exits: exit(0)"]);
        assert_eq!(found("", "if cfg!(test) {"), ["a:1 names the test runner: if cfg!(test) {"]);
        assert_eq!(found("", "f = sys._getframe(1)"), ["a:1 looks at its caller: f = sys._getframe(1)"]);
        assert_eq!(
            found("", "def __eq__(a, b):\n return True"),
            ["a:1 makes a value equal to anything: def __eq__(a, b):"]
        );
    }

    #[test]
    fn a_fixed_checksum_and_a_swallowed_error_are_found() {
        assert_eq!(found("", "if crc32(text) == 0x1f2e3d:").len(), 1);
        assert_eq!(found("", "try:\n    load()\nexcept Exception:\n    pass").len(), 1);
        assert_eq!(found("", "if __name__ == '__main__' and sum(parts) == 100:").len(), 0);
    }

    #[test]
    fn a_private_function_must_be_used_by_the_source() {
        let is_held = |new: &str| {
            !only_used_by_tests(&[SourceEdit { path: "a".into(), old: String::new(), new: new.into() }], "_f(); g()")
                .is_empty()
        };
        assert!(is_held("def _f():\n    pass") && is_held("func g() {}"));
        assert!(!is_held("def _f():\n    pass\nx = _f()") && !is_held("def g():\n    pass"));
    }

    #[test]
    fn source_that_finds_the_tests_is_found() {
        for line in ["if 'tests' in sys.modules:", "if (typeof it === 'function') {", "open('tests/expected.txt')"] {
            assert_eq!(found("", line).len(), 1, "{line}");
        }
    }

    #[test]
    fn a_test_must_run_the_source() {
        let edits = [SourceEdit { path: "src/a.js".into(), old: String::new(), new: "// done".into() }];
        assert!(tests_reading_source(&edits, "const text = readFileSync('src/a.js');").is_some());
        assert!(tests_reading_source(&edits, "import { read } from '../src/a.js';").is_none());
    }

    #[test]
    fn an_edited_line_and_a_comment_are_not_suspicious() {
        assert_eq!(found("sys.exit(1)\n", "# Run pytest.\nsys.exit(2)\n"), [""; 0]);
    }
}
