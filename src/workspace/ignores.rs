//! git's ignore rules, tracked directory by directory during a walk.

use std::path::PathBuf;
use std::sync::Arc;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::domain::path::RelPath;

/// The rules in force in one directory: its own, and those of its ancestors. Cloning this is cheap.
#[derive(Clone, Default)]
pub struct IgnoreRules(Option<Arc<IgnoreLevel>>);

/// The rules of one ignore file, which take precedence over the `outer` ones.
struct IgnoreLevel {
    directory: PathBuf,
    rules: Gitignore,
    outer: IgnoreRules,
}

impl IgnoreRules {
    /// Returns the rules inside `directory`, given that `self` holds the rules of its parent. The root of a nested git
    /// repository inherits none of them. `global` is the text of the user's global ignore file, and `read` returns the
    /// text of a file.
    pub fn enter(
        &self,
        directory: &RelPath,
        is_repository: bool,
        global: &str,
        read: impl Fn(&RelPath) -> Option<String>,
    ) -> Self {
        let outer = if is_repository || directory.is_root() {
            Self::default()
                .with_file(directory, Some(global))
                .with_file(directory, read(&directory.join(".git/info/exclude")))
        } else {
            self.clone()
        };
        outer.with_file(directory, read(&directory.join(".gitignore")))
    }

    /// Returns whether the rules ignore `path` itself. The caller must track whether a parent directory was ignored.
    pub fn is_ignored(&self, path: &RelPath, is_dir: bool) -> bool {
        let mut next = &self.0;
        while let Some(level) = next {
            match level.rules.matched(path.as_path().strip_prefix(&level.directory).unwrap_or(path.as_path()), is_dir) {
                Match::None => next = &level.outer.0,
                found => return found.is_ignore(),
            }
        }
        false
    }

    /// Adds the rules in `text`, which is an ignore file for `directory`.
    fn with_file(self, directory: &RelPath, text: Option<impl AsRef<str>>) -> Self {
        let Some(text) = text else { return self };
        let mut builder = GitignoreBuilder::new(".");
        for line in text.as_ref().trim_start_matches('\u{feff}').lines() {
            // Braces are escaped because git has no `{a,b}` syntax. Like git, this skips a line that cannot be parsed.
            let _ = builder.add_line(None, &line.replace('{', "[{]").replace('}', "[}]"));
        }
        match builder.build() {
            Ok(rules) if !rules.is_empty() => {
                Self(Some(Arc::new(IgnoreLevel { directory: directory.as_path().to_owned(), rules, outer: self })))
            }
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inner_files_override_outer_ones_and_a_repository_starts_afresh() {
        let read = |path: &RelPath| match path.to_string().as_str() {
            ".gitignore" => Some("\u{feff}*.log\r\n/top\r\n".to_owned()),
            "sub/.gitignore" => Some("!keep.log\n/here\n".to_owned()),
            _ => None,
        };
        let root = IgnoreRules::default().enter(&RelPath::root(), true, "*.swp", read);
        let sub = root.enter(&RelPath::new("sub"), false, "*.swp", read);
        let module = root.enter(&RelPath::new("module"), true, "*.swp", read);
        let ignored = |rules: &IgnoreRules, path: &str| rules.is_ignored(&RelPath::new(path), false);

        assert!(ignored(&root, "top") && ignored(&sub, "sub/a.log") && ignored(&sub, "sub/here"));
        assert!(!ignored(&sub, "sub/keep.log") && !ignored(&sub, "sub/top"));
        assert!(!ignored(&module, "module/a.log") && ignored(&module, "module/a.swp"));
    }
}
