//! Chooses which of the files that a sandbox on a worker has written are fetched. Scratch stays on the worker.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::directory::Selection;
use crate::domain::path::RelPath;
use crate::policy::deliverables::DeliverPattern;
use crate::policy::files::scratch;
use crate::workspace::collect::classifier::LivePathClassifier;
use crate::workspace::tree::EntryKind;

pub struct WrittenFiles<'a> {
    pub classifier: LivePathClassifier,
    /// The deliverables and the test reports, which are fetched even if they are scratch.
    pub patterns: Vec<DeliverPattern>,
    /// What has been fetched or written before. It may have been applied, so it stays source even if it is now ignored.
    pub known: &'a BTreeSet<RelPath>,
}

impl WrittenFiles<'_> {
    pub fn select(&mut self, path: &RelPath, kind: EntryKind) -> Selection {
        let is_version_control =
            |name: &[u8]| name == b".git" || scratch::is_non_git_vcs_directory(OsStr::from_bytes(name));
        let holds_known = kind == EntryKind::Directory && self.known.range(path.descendant_range()).next().is_some();
        if holds_known
            || self.known.contains(path)
            || kind == EntryKind::Whiteout
            || path.components().any(is_version_control)
        {
            return Selection::Keep;
        }
        if kind != EntryKind::Directory {
            let is_wanted =
                !self.classifier.is_scratch(path) || self.patterns.iter().any(|pattern| pattern.matches(path));
            return if is_wanted { Selection::Keep } else { Selection::Skip };
        }
        let base = &self.classifier.base;
        let covers_source = base.is_source(path) || base.source_below(path).next().is_some();
        // This asks whether a file with an arbitrary name would be scratch in the directory.
        if covers_source || !self.classifier.is_scratch(&path.join("-")) {
            return Selection::Keep;
        }
        let may_match =
            |pattern: &DeliverPattern| !scratch::is_dependencies(path.name()) || pattern.names_directory(path);
        if self.patterns.iter().any(may_match) { Selection::Search } else { Selection::Skip }
    }
}
