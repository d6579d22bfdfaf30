//! Matches paths against lists of gitignore-style patterns, such as those in a role's `[files]` table.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::domain::path::RelPath;
use crate::domain::role::Rule;
use crate::error::{Error, Result};

/// The characters that make a pattern more than a literal path.
pub const WILDCARDS: [char; 6] = ['*', '?', '[', '{', '\\', '!'];

const MAX_CACHED_PATTERNS: usize = 200;

/// A list of gitignore-style patterns. A pattern that starts with `!` cancels the matches of earlier patterns.
pub struct PatternList {
    rules: Vec<Rule>,
    /// One compiled matcher for each rule, in the same order.
    matchers: Vec<Arc<Gitignore>>,
}

impl PatternList {
    pub fn new(rules: &[Rule]) -> Result<Self> {
        let matcher = |rule: &Rule| {
            compile(rule.text.strip_prefix('!').unwrap_or(&rule.text))
                .map_err(|why| Error::usage(format!("{}: {why}", rule.source)))
        };
        Ok(Self { rules: rules.to_vec(), matchers: rules.iter().map(matcher).collect::<Result<_>>()? })
    }

    /// Returns the most specific pattern that matches `path` or a directory above it.
    pub fn find(&self, path: &RelPath, is_dir: bool) -> Option<&Rule> {
        let mut found: Option<&Rule> = None;
        for (rule, matcher) in self.rules.iter().zip(&self.matchers) {
            if rule.text == "**" || matcher.matched_path_or_any_parents(path.as_path(), is_dir).is_ignore() {
                if rule.text.starts_with('!') {
                    found = None;
                } else if found.is_none_or(|found| specificity(&rule.text) > specificity(&found.text)) {
                    found = Some(rule);
                }
            }
        }
        found
    }

    /// Returns each pattern as it was written.
    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().map(|rule| &rule.text)
    }

    /// Returns whether an anchored pattern could match something below `directory`.
    pub fn may_match_below(&self, directory: &RelPath) -> bool {
        self.texts().map(|text| text.trim_start_matches('!')).filter(|text| is_anchored(text)).any(|text| {
            let pattern = text.trim_matches('/');
            let literal = literal_prefix(pattern);
            // After its literal prefix, a pattern with a wildcard could match anything at any depth.
            let has_wildcard_after_prefix = literal.as_bytes().len() < pattern.len() && !literal.is_root();
            (literal.is_within(directory) && literal != *directory)
                || (has_wildcard_after_prefix && directory.is_within(&literal))
        })
    }
}

/// Returns the leading components of a pattern that have no wildcard.
pub fn literal_prefix(pattern: &str) -> RelPath {
    RelPath::new(pattern.split('/').take_while(|part| !part.contains(WILDCARDS)).collect::<Vec<_>>().join("/"))
}

/// Returns whether a pattern is relative to the project's root. Any other pattern matches at any depth.
pub fn is_anchored(pattern: &str) -> bool {
    pattern.trim_end_matches('/').contains('/')
}

/// Ranks a pattern by how many characters it spells out. The pattern with the higher number is the more specific.
pub fn specificity(pattern: &str) -> usize {
    pattern.chars().filter(|character| !matches!(character, '*' | '?' | '/')).count()
}

/// Compiles one pattern, or returns its syntax error.
pub fn compile(pattern: &str) -> std::result::Result<Arc<Gitignore>, String> {
    // A process needs each pattern of a role several times, and building the matcher is a large part of a run's start.
    static COMPILED: Mutex<BTreeMap<String, Arc<Gitignore>>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(matcher) = compiled.get(pattern) {
        return Ok(matcher.clone());
    }
    let matcher = Arc::new(build_matcher(pattern)?);
    if compiled.len() < MAX_CACHED_PATTERNS {
        compiled.insert(pattern.into(), matcher.clone());
    }
    Ok(matcher)
}

fn build_matcher(pattern: &str) -> std::result::Result<Gitignore, String> {
    let mut builder = GitignoreBuilder::new(".");
    builder
        .allow_unclosed_class(false)
        .add_line(None, pattern)
        .and_then(|builder| builder.build())
        .map_err(|error| error.to_string())
}
