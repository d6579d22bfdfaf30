//! Decides, by a role's `[files]` rules, whether a run can see a path and whether it may change the path.

pub mod patterns;
pub mod scratch;

use crate::domain::change::FileOp;
use crate::domain::path::RelPath;
use crate::domain::role::{Decision, Role, Rule, Ruling};
use crate::error::Result;
use patterns::{PatternList, WILDCARDS, compile, is_anchored, specificity};

/// A role's `[files]` rules, compiled for matching. Each list of patterns is named after its key in the role file.
pub struct FilePolicy {
    /// The role's name, for messages.
    role: String,
    read: PatternList,
    hide: PatternList,
    hide_untracked: PatternList,
    show: PatternList,
    write: PatternList,
    ask: PatternList,
    ask_delete: PatternList,
    protect: PatternList,
    /// The ruling, which is a decision together with the rule that made it, for a path that no rule lets the role
    /// write.
    not_writable: Ruling,
    /// The ruling for a write to a path that the role cannot read.
    not_readable: Ruling,
    /// Whether the sandbox has the project's `.git`.
    pub shows_git: bool,
}

impl FilePolicy {
    pub fn new(role: &Role) -> Result<Self> {
        let files = &role.files;
        let not_listed_in = |key: &str, rules: &[Rule]| Ruling {
            rule: format!("{key} {:?} ({})", rules.iter().map(|rule| &rule.text).collect::<Vec<_>>(), role.name),
            ..Ruling::by_default(role, key, Decision::Deny)
        };
        Ok(Self {
            role: role.name.clone(),
            read: PatternList::new(&files.read)?,
            hide: PatternList::new(&files.hide)?,
            hide_untracked: PatternList::new(&files.hide_untracked)?,
            show: PatternList::new(&files.show)?,
            write: PatternList::new(&files.write)?,
            ask: PatternList::new(&files.ask)?,
            ask_delete: PatternList::new(&files.ask_delete)?,
            protect: PatternList::new(&files.protect)?,
            not_writable: not_listed_in("files.write", &files.write),
            not_readable: Ruling { by_default: false, ..not_listed_in("files.read", &files.read) },
            shows_git: files.git != Some(false),
        })
    }

    /// Returns whether a file, or a whole directory, is absent from the sandbox. `tracked` says whether git tracks it.
    pub fn hides(&self, path: &RelPath, is_dir: bool, tracked: bool) -> bool {
        let hidden = self.hide.find(path, is_dir).is_some()
            || (!tracked && !is_dir && self.hide_untracked.find(path, false).is_some());
        // A .gitignore stays visible in any directory that the role reads from. Without it, build output and other
        // ignored files would count as part of the change.
        let is_read = self.read.find(path, is_dir).is_some()
            || (path.name() == ".gitignore" && self.is_read_directory(&path.parent()));
        (hidden && self.show.find(path, is_dir).is_none()) || !is_read
    }

    /// Returns whether the role could hide a file that git tracks.
    pub fn may_hide_tracked(&self) -> bool {
        self.hide.texts().next().is_some() || !self.read.texts().eq(["**"])
    }

    /// Returns whether the role can read anything below `directory`.
    fn is_read_directory(&self, directory: &RelPath) -> bool {
        directory.is_root() || self.read.may_match_below(directory)
    }

    /// Returns whether a `read`, `hide` or `show` pattern names something below `directory`. If so, the directory
    /// cannot be shown or hidden as a whole, and its entries must be decided one by one.
    pub fn has_rules_below(&self, directory: &RelPath) -> bool {
        [&self.read, &self.hide, &self.show].into_iter().any(|patterns| patterns.may_match_below(directory))
    }

    /// Returns the paths directly in `directory` that would be hidden if they were created later. Only patterns without
    /// wildcards can be listed in this way.
    pub fn hidden_names(&self, directory: &RelPath) -> Vec<RelPath> {
        let mut hidden = Vec::new();
        for pattern in self.hide.texts().chain(self.hide_untracked.texts()) {
            if pattern.contains(WILDCARDS) {
                continue;
            }
            let name = pattern.trim_matches('/');
            let path = if is_anchored(pattern) { RelPath::new(name) } else { directory.join(name) };
            let is_child =
                path.parent() == *directory && !path.is_root() && !matches!(path.name().to_str(), Some("." | ".."));
            // The path does not exist yet, so it could become either a file or a directory.
            if is_child && (self.hides(&path, false, false) || self.hides(&path, true, false)) {
                hidden.push(path);
            }
        }
        hidden
    }

    /// Returns a key that describes what the role can see. Runs with equal keys see the same files, so they can share a
    /// base.
    pub fn visibility_key(&self) -> String {
        let lists =
            [&self.read, &self.hide, &self.hide_untracked, &self.show].map(|list| list.texts().collect::<Vec<_>>());
        format!("{lists:?} {}", self.shows_git)
    }

    /// Decides whether a run may write or delete `path`.
    ///
    /// `protect` and `hide` always win. Otherwise the more specific rule wins, and on a tie `ask` beats `write`.
    pub fn decide(&self, path: &RelPath, operation: FileOp) -> Ruling {
        let by_rule = |decision, key, rule| Ruling::by_rule(decision, key, rule, &self.role);
        if is_reserved(path) {
            let rule = Rule { text: ".checkrein/".into(), source: "built in".into() };
            return Ruling::by_rule(Decision::Deny, "files.protect", &rule, "every role");
        }
        if let Some(rule) = self.protect.find(path, false) {
            return by_rule(Decision::Deny, "files.protect", rule);
        }
        if let Some(rule) = self.hide.find(path, false).filter(|_| self.show.find(path, false).is_none()) {
            return by_rule(Decision::Deny, "files.hide", rule);
        }
        match (self.write.find(path, false), self.ask.find(path, false)) {
            // A role may write a path that it cannot read only if a `write` pattern other than `**` names the path.
            (Some(write), _) if write.text == "**" && self.read.find(path, false).is_none() => {
                Ruling { covers: path.to_string(), ..self.not_readable.clone() }
            }
            (Some(write), ask) if ask.is_none_or(|ask| specificity(&write.text) > specificity(&ask.text)) => {
                match self.ask_delete.find(path, false).filter(|_| operation == FileOp::Delete) {
                    // An answer is remembered under `covers`. The prefix keeps an answer about deleting apart from an
                    // answer about the same pattern in `ask`.
                    Some(rule) => Ruling {
                        covers: format!("{DELETION_PREFIX}{}", rule.text),
                        ..by_rule(Decision::Ask, "files.ask_delete", rule)
                    },
                    None => by_rule(Decision::Allow, "files.write", write),
                }
            }
            (_, Some(ask)) => by_rule(Decision::Ask, "files.ask", ask),
            _ => Ruling { covers: path.to_string(), ..self.not_writable.clone() },
        }
    }
}

/// The prefix of [`Ruling::covers`] for a ruling that an `ask_delete` rule made.
const DELETION_PREFIX: &str = "deleting ";

/// Returns whether a ruling asks only because the file is being deleted. The role could write the same file freely.
pub fn is_about_deleting(ruling: &Ruling) -> bool {
    ruling.covers.starts_with(DELETION_PREFIX) && ruling.decision == Decision::Ask
}

/// Returns whether `path` is in the project's `.checkrein/` directory. No run may write there, and not even `--force`
/// applies a change there.
pub fn is_reserved(path: &RelPath) -> bool {
    path.components().next().is_some_and(|first| first.eq_ignore_ascii_case(b".checkrein"))
}

/// Returns the reason why `text` is not a valid file pattern, or `None` if it is valid.
pub fn pattern_error(text: &str) -> Option<String> {
    let pattern = text.strip_prefix('!').unwrap_or(text);
    if pattern.trim().is_empty() {
        Some("it is empty".into())
    } else if pattern.starts_with("~/") || pattern.split('/').any(|part| part == "..") {
        Some("it leaves the project".into())
    } else if pattern == "." || pattern.starts_with("./") {
        Some("it starts with \".\"; write \"/src\" for the src directory at the root, or \"**\" for everything".into())
    } else if pattern.contains(", ") && pattern.contains(['*', '/']) && !pattern.contains('{') {
        Some("it looks like several; give each its own quotes, or write [,] for a comma in a name".into())
    } else if pattern.starts_with('#') {
        Some("it would be read as a comment; write \\# for that character".into())
    } else if pattern.as_bytes().windows(2).any(|pair| pair[0] == b'\\' && pair[1].is_ascii_alphanumeric())
        || pattern.ends_with("\\**")
    {
        Some("it has a backslash; directories are joined with /".into())
    } else {
        compile(pattern).err()
    }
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
            assert_eq!(policy.decide(&RelPath::new(path), FileOp::Write).decision, decision, "{path}");
        }
    }

    #[test]
    fn no_role_may_write_checkreins_own_files() {
        let policy = policy(FileRules { write: rules(&["**", ".checkrein/**"]), ..FileRules::default() });
        assert_eq!(policy.decide(&RelPath::new(".checkrein/roles/coder.toml"), FileOp::Write).decision, Decision::Deny);
    }

    #[test]
    fn show_and_negated_patterns_make_exceptions_to_hiding() {
        let policy = policy(FileRules {
            hide: rules(&["data/private/**"]),
            hide_untracked: rules(&[".env", ".env.*", "!.env.example"]),
            show: rules(&[".env.test"]),
            ..FileRules::default()
        });
        let hides = |path, tracked| policy.hides(&RelPath::new(path), false, tracked);
        assert!(hides("web/.env", false) && hides("data/private/a", true));
        assert!(!hides("web/.env", true) && !hides(".env.test", false) && !hides(".env.example", false));
        assert!(policy.has_rules_below(&RelPath::new("data")) && !policy.has_rules_below(&RelPath::new("target")));
        assert_eq!(policy.hidden_names(&RelPath::new("web")), [RelPath::new("web/.env")]);
    }
}
