//! Chooses which of the files that a sandbox on a worker has written are fetched. Scratch stays on the worker.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::directory::Selection;
use crate::domain::path::RelPath;
use crate::policy::deliverables::DeliverPattern;
use crate::policy::files::scratch;
use crate::workspace::collect::classifier::PathClassifier;
use crate::workspace::ignores::IgnoreRules;
use crate::workspace::tree::EntryKind;

pub struct WrittenFiles<'a> {
    classifier: PathClassifier<'a>,
    /// The deliverables and the test reports, which are fetched even if they are scratch.
    patterns: Vec<DeliverPattern>,
    /// What has been fetched or written before. It may have been applied, so it stays source even if it is now ignored.
    known: &'a BTreeSet<RelPath>,
    /// The ignore rules inside each directory that has been seen and is not scratch.
    rules: HashMap<RelPath, IgnoreRules>,
}

impl<'a> WrittenFiles<'a> {
    pub fn new(classifier: PathClassifier<'a>, patterns: Vec<DeliverPattern>, known: &'a BTreeSet<RelPath>) -> Self {
        let root = RelPath::root();
        let rules = HashMap::from([(root.clone(), classifier.enter(&IgnoreRules::default(), &root))]);
        Self { classifier, patterns, known, rules }
    }

    /// Decides about one entry. A directory must be given before its entries.
    pub fn select(&mut self, path: &RelPath, kind: EntryKind) -> Selection {
        let is_scratch = self.is_scratch(path, kind);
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
            let is_wanted = !is_scratch || self.patterns.iter().any(|pattern| pattern.matches(path));
            return if is_wanted { Selection::Keep } else { Selection::Skip };
        }
        let base = &self.classifier.base;
        let covers_source = base.is_source(path) || base.source_below(path).next().is_some();
        if covers_source || !is_scratch {
            return Selection::Keep;
        }
        let may_match =
            |pattern: &DeliverPattern| !scratch::is_dependencies(path.name()) || pattern.names_directory(path);
        if self.patterns.iter().any(may_match) { Selection::Search } else { Selection::Skip }
    }

    fn is_scratch(&mut self, path: &RelPath, kind: EntryKind) -> bool {
        let outer = self.rules.get(&path.parent());
        if kind != EntryKind::Directory {
            let is_ignored = outer.is_none_or(|rules| self.classifier.is_scratch_file(path, rules));
            return is_ignored && !self.classifier.base.is_source(path);
        }
        let Some(outer) = outer.filter(|rules| !self.classifier.is_scratch_directory(path, rules)) else { return true };
        self.rules.insert(path.clone(), self.classifier.enter(outer, path));
        false
    }
}
