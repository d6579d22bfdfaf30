//! Matches paths against a task's deliverables, which are the files that a run must add or change.

use globset::{GlobBuilder, GlobMatcher};

use super::files::patterns::literal_prefix;
use crate::domain::path::RelPath;

/// A deliverable's path or glob, relative to the project's root. A directory matches everything in it.
pub struct DeliverPattern {
    /// The whole pattern, read as a plain path.
    text: RelPath,
    /// The leading components of the pattern that have no wildcard.
    literal_prefix: RelPath,
    glob: GlobMatcher,
}

impl DeliverPattern {
    /// Parses a pattern, or returns the reason why it cannot name a deliverable.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches("./").trim_end_matches('/');
        if text.is_empty() || text == "." {
            return Err("it names no file".into());
        }
        if text.starts_with('/') || text.starts_with("~/") || text.split('/').any(|part| part == "..") {
            return Err("it leaves the project".into());
        }
        if text.split('/').any(|part| part == ".git") {
            return Err("nothing under .git is ever part of a change".into());
        }
        let glob = GlobBuilder::new(text).literal_separator(true).build().map_err(|error| error.kind().to_string())?;
        Ok(Self { text: RelPath::new(text), literal_prefix: literal_prefix(text), glob: glob.compile_matcher() })
    }

    /// Returns whether `path` matches. The pattern is also tried as a plain path, for names such as `app/[id].tsx`.
    pub fn matches(&self, path: &RelPath) -> bool {
        path.is_within(&self.text) || self.glob.is_match(path.as_path())
    }

    /// Returns whether the pattern names this ignored directory explicitly, or something in it. A wildcard is not
    /// enough, so that `**` does not pull `node_modules` into the change.
    pub fn names_directory(&self, directory: &RelPath) -> bool {
        self.literal_prefix.is_within(directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_start_at_the_root() {
        let matches = |pattern, path| DeliverPattern::parse(pattern).unwrap().matches(&RelPath::new(path));
        assert!(matches("./README.md", "README.md") && !matches("README.md", "docs/README.md"));
        assert!(matches("*.md", "a.md") && !matches("*.md", "docs/a.md") && matches("**/*.md", "docs/a.md"));
        assert!(matches("dist/", "dist/js/app.js") && matches("app/[id].tsx", "app/[id].tsx"));
        assert!(DeliverPattern::parse("../x").is_err() && DeliverPattern::parse("/etc/x").is_err());
    }
}
