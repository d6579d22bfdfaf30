//! A role's decision on a path: whether a run sees it, and whether it may change it.

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::domain::path::RelPath;
use crate::domain::role::{Decision, Role, Rule, Ruling};
use crate::error::{Error, Result};

pub struct FilePolicy {
    role: String,
    read: Patterns,
    hide: Patterns,
    hide_untracked: Patterns,
    show: Patterns,
    write: Patterns,
    ask: Patterns,
    protect: Patterns,
}

impl FilePolicy {
    pub fn new(role: &Role) -> Result<Self> {
        let files = &role.files;
        Ok(Self {
            role: role.name.clone(),
            read: Patterns::new(&files.read)?,
            hide: Patterns::new(&files.hide)?,
            hide_untracked: Patterns::new(&files.hide_untracked)?,
            show: Patterns::new(&files.show)?,
            write: Patterns::new(&files.write)?,
            ask: Patterns::new(&files.ask)?,
            protect: Patterns::new(&files.protect)?,
        })
    }

    /// Whether a file, or a folder taken as a whole, is absent from the sandbox.
    pub fn hides(&self, path: &RelPath, is_dir: bool, tracked: bool) -> bool {
        let hidden = self.hide.find(path, is_dir).is_some()
            || (!tracked && !is_dir && self.hide_untracked.find(path, false).is_some());
        (hidden && self.show.find(path, is_dir).is_none()) || self.read.find(path, is_dir).is_none()
    }

    /// Whether a rule on what is seen names something below `folder`, which then cannot be taken as a whole.
    pub fn looks_into(&self, folder: &RelPath) -> bool {
        [&self.read, &self.hide, &self.show].into_iter().any(|patterns| patterns.reach_below(folder))
    }

    /// The hidden names that could appear in `folder` later, as far as they are spelled out.
    pub fn hidden_names(&self, folder: &RelPath) -> Vec<RelPath> {
        let literal = self.hide.texts.iter().chain(&self.hide_untracked.texts).filter(|text| !text.contains(WILDCARDS));
        literal
            .map(|text| {
                if is_anchored(text) {
                    RelPath::new(text.trim_matches('/'))
                } else {
                    folder.join(text.trim_matches('/'))
                }
            })
            .filter(|path| {
                path.parent() == *folder && !path.is_root() && !matches!(path.name().to_str(), Some("." | ".."))
            })
            .filter(|path| self.hides(path, false, false) || self.hides(path, true, false))
            .collect()
    }

    /// Runs under policies with equal keys see the same files, and can share a base.
    pub fn sight_key(&self) -> String {
        format!("{:?}", [&self.read, &self.hide, &self.hide_untracked, &self.show].map(|patterns| &patterns.texts))
    }

    pub fn decide_write(&self, path: &RelPath) -> Ruling {
        let by = |decision, key, text| Ruling::by_rule(decision, key, text, &self.role);
        if is_reserved(path) {
            return Ruling::by_rule(Decision::Deny, "files.protect", ".checkrein/", "every role");
        }
        if let Some(text) = self.protect.find(path, false) {
            return by(Decision::Deny, "files.protect", text);
        }
        if let Some(text) = self.hide.find(path, false).filter(|_| self.show.find(path, false).is_none()) {
            return by(Decision::Deny, "files.hide", text);
        }
        match (self.write.find(path, false), self.ask.find(path, false)) {
            (Some(write), ask) if ask.is_none_or(|ask| specificity(write) > specificity(ask)) => {
                by(Decision::Allow, "files.write", write)
            }
            (_, Some(ask)) => by(Decision::Ask, "files.ask", ask),
            _ => Ruling {
                decision: Decision::Deny,
                rule: format!("files.write {:?} ({})", self.write.texts, self.role),
                covers: path.to_string(),
                by_default: true,
            },
        }
    }
}

/// checkrein's own project files, which no run may write and no `--force` applies.
pub fn is_reserved(path: &RelPath) -> bool {
    path.components().next().is_some_and(|first| first.eq_ignore_ascii_case(b".checkrein"))
}

/// Why `text` cannot be a pattern, if it cannot.
pub fn pattern_flaw(text: &str) -> Option<String> {
    let pattern = text.strip_prefix('!').unwrap_or(text);
    if pattern.trim().is_empty() {
        Some("it is empty".into())
    } else if pattern.starts_with("~/") || pattern.split('/').any(|part| part == "..") {
        Some("it leaves the project".into())
    } else if pattern == "." || pattern.starts_with("./") {
        Some("it starts with \".\"; write \"/src\" for the src folder at the root, or \"**\" for everything".into())
    } else if pattern.contains(", ") && pattern.contains(['*', '/']) && !pattern.contains('{') {
        Some("it looks like several; give each its own quotes, or write [,] for a comma in a name".into())
    } else if pattern.starts_with('#') {
        Some("it would be read as a comment; write \\# for that character".into())
    } else if pattern.as_bytes().windows(2).any(|pair| pair[0] == b'\\' && pair[1].is_ascii_alphanumeric())
        || pattern.ends_with("\\**")
    {
        Some("it has a backslash; folders are joined with /".into())
    } else {
        compile(pattern).err()
    }
}

const WILDCARDS: [char; 6] = ['*', '?', '[', '{', '\\', '!'];

/// A list of gitignore-style patterns, in which `!pattern` takes back what earlier ones matched.
struct Patterns {
    texts: Vec<String>,
    matchers: Vec<Gitignore>,
}

impl Patterns {
    fn new(rules: &[Rule]) -> Result<Self> {
        let matcher = |rule: &Rule| {
            compile(rule.text.strip_prefix('!').unwrap_or(&rule.text))
                .map_err(|why| Error::usage(format!("{}: {why}", rule.source)))
        };
        Ok(Self {
            texts: rules.iter().map(|rule| rule.text.clone()).collect(),
            matchers: rules.iter().map(matcher).collect::<Result<_>>()?,
        })
    }

    /// The most specific pattern that matches `path` or a folder above it.
    fn find(&self, path: &RelPath, is_dir: bool) -> Option<&str> {
        let mut found: Option<&str> = None;
        for (text, matcher) in self.texts.iter().zip(&self.matchers) {
            if text == "**" || matcher.matched_path_or_any_parents(path.as_path(), is_dir).is_ignore() {
                if text.starts_with('!') {
                    found = None;
                } else if found.is_none_or(|found| specificity(text) > specificity(found)) {
                    found = Some(text);
                }
            }
        }
        found
    }

    fn reach_below(&self, folder: &RelPath) -> bool {
        self.texts.iter().map(|text| text.trim_start_matches('!')).filter(|text| is_anchored(text)).any(|text| {
            let pattern = text.trim_matches('/');
            let literal = literal_prefix(pattern);
            // Past its literal folders a pattern may name anything, at any depth.
            let wild = literal.as_bytes().len() < pattern.len() && !literal.is_root();
            (literal.is_within(folder) && literal != *folder) || (wild && folder.is_within(&literal))
        })
    }
}

/// The leading parts of a pattern that have no wildcard.
pub fn literal_prefix(pattern: &str) -> RelPath {
    RelPath::new(pattern.split('/').take_while(|part| !part.contains(WILDCARDS)).collect::<Vec<_>>().join("/"))
}

fn is_anchored(pattern: &str) -> bool {
    pattern.trim_end_matches('/').contains('/')
}

fn specificity(pattern: &str) -> usize {
    pattern.chars().filter(|character| !matches!(character, '*' | '?' | '/')).count()
}

fn compile(pattern: &str) -> std::result::Result<Gitignore, String> {
    let mut builder = GitignoreBuilder::new(".");
    builder
        .allow_unclosed_class(false)
        .add_line(None, pattern)
        .and_then(|builder| builder.build())
        .map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::role::{FileRules, rules};

    fn policy(files: FileRules) -> FilePolicy {
        FilePolicy::new(&Role { files: FileRules { read: rules(&["**"]), ..files }, ..Role::default() }).unwrap()
    }

    #[test]
    fn protect_wins_then_the_more_specific_rule_then_ask() {
        let policy = policy(FileRules {
            write: rules(&["src/**", "docs", "src/gen/keep.rs", "tests/mine.rs"]),
            ask: rules(&["Cargo.toml", "src/gen/**", "docs"]),
            protect: rules(&["tests/**"]),
            ..FileRules::default()
        });
        for (path, decision) in [
            ("src/a.rs", Decision::Allow),
            ("src/gen/a.rs", Decision::Ask),
            ("src/gen/keep.rs", Decision::Allow),
            ("docs/a.md", Decision::Ask),
            ("crates/x/Cargo.toml", Decision::Ask),
            ("tests/mine.rs", Decision::Deny),
            ("README.md", Decision::Deny),
        ] {
            assert_eq!(policy.decide_write(&RelPath::new(path)).decision, decision, "{path}");
        }
    }

    #[test]
    fn no_role_may_write_checkreins_own_files() {
        let policy = policy(FileRules { write: rules(&["**", ".checkrein/**"]), ..FileRules::default() });
        assert_eq!(policy.decide_write(&RelPath::new(".checkrein/roles/coder.toml")).decision, Decision::Deny);
    }

    #[test]
    fn hiding_has_exceptions() {
        let policy = policy(FileRules {
            hide: rules(&["data/private/**"]),
            hide_untracked: rules(&[".env", ".env.*", "!.env.example"]),
            show: rules(&[".env.test"]),
            ..FileRules::default()
        });
        let hides = |path, tracked| policy.hides(&RelPath::new(path), false, tracked);
        assert!(hides("web/.env", false) && hides("data/private/a", true));
        assert!(!hides("web/.env", true) && !hides(".env.test", false) && !hides(".env.example", false));
        assert!(policy.looks_into(&RelPath::new("data")) && !policy.looks_into(&RelPath::new("target")));
        assert_eq!(policy.hidden_names(&RelPath::new("web")), [RelPath::new("web/.env")]);
    }
}
