//! Lists of gitignore-style patterns.

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::domain::path::RelPath;
use crate::domain::role::Rule;
use crate::error::{Error, Result};

pub const WILDCARDS: [char; 6] = ['*', '?', '[', '{', '\\', '!'];

/// A list of gitignore-style patterns, in which `!pattern` takes back what earlier ones matched.
pub struct Patterns {
    rules: Vec<Rule>,
    matchers: Vec<Gitignore>,
}

impl Patterns {
    pub fn new(rules: &[Rule]) -> Result<Self> {
        let matcher = |rule: &Rule| {
            compile(rule.text.strip_prefix('!').unwrap_or(&rule.text))
                .map_err(|why| Error::usage(format!("{}: {why}", rule.source)))
        };
        Ok(Self { rules: rules.to_vec(), matchers: rules.iter().map(matcher).collect::<Result<_>>()? })
    }

    /// The most specific pattern that matches `path` or a directory above it.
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

    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().map(|rule| &rule.text)
    }

    pub fn reach_below(&self, directory: &RelPath) -> bool {
        self.texts().map(|text| text.trim_start_matches('!')).filter(|text| is_anchored(text)).any(|text| {
            let pattern = text.trim_matches('/');
            let literal = literal_prefix(pattern);
            // Past its literal directories a pattern may name anything, at any depth.
            let wild = literal.as_bytes().len() < pattern.len() && !literal.is_root();
            (literal.is_within(directory) && literal != *directory) || (wild && directory.is_within(&literal))
        })
    }
}

/// The leading parts of a pattern that have no wildcard.
pub fn literal_prefix(pattern: &str) -> RelPath {
    RelPath::new(pattern.split('/').take_while(|part| !part.contains(WILDCARDS)).collect::<Vec<_>>().join("/"))
}

pub fn is_anchored(pattern: &str) -> bool {
    pattern.trim_end_matches('/').contains('/')
}

pub fn specificity(pattern: &str) -> usize {
    pattern.chars().filter(|character| !matches!(character, '*' | '?' | '/')).count()
}

pub fn compile(pattern: &str) -> std::result::Result<Gitignore, String> {
    let mut builder = GitignoreBuilder::new(".");
    builder
        .allow_unclosed_class(false)
        .add_line(None, pattern)
        .and_then(|builder| builder.build())
        .map_err(|error| error.to_string())
}
