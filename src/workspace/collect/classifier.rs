//! Telling scratch from source, by the ignore files as the run has left them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::domain::path::RelPath;
use crate::domain::task::Submitter;
use crate::policy::files::scratch;
use crate::workspace::base::Base;
use crate::workspace::base::shared::Contents;
use crate::workspace::git::Repository;
use crate::workspace::ignores::Ignores;
use crate::workspace::overlay::MountStrategy;
use crate::workspace::tree::{Status, Tree};

pub struct PathClassifier<'a> {
    pub base: &'a Base,
    /// What the sandbox has written.
    pub upper: &'a Tree,
    /// `upper` holds the whole project, and not only what differs from the base.
    pub is_copy: bool,
    pub global_ignores: &'a str,
}

/// A [`Sorter`] for single paths while the sandbox runs.
pub struct LivePathClassifier {
    pub base: Arc<Base>,
    pub upper: Tree,
    is_copy: bool,
    /// Shared paths are the real tree's own, and not copies.
    pub reads_real_tree: bool,
    global_ignores: String,
    /// The rules in each directory, with the status of the ignore file that the sandbox had written there.
    known: HashMap<RelPath, (Option<Status>, Ignores)>,
}

impl PathClassifier<'_> {
    pub fn enter(&self, outer: &Ignores, directory: &RelPath) -> Ignores {
        let is_repository = self.base.is_repository(directory);
        outer.enter(directory, is_repository, self.global_ignores, |path| self.final_text(path))
    }

    /// Whether nothing of the base shows in `directory`.
    pub fn is_opaque(&self, directory: &RelPath) -> bool {
        let mut mark = [0];
        // Most directories have no such attribute. One that cannot be opened is reported by the walk that reads it.
        let mut read =
            || rustix::fs::fgetxattr(self.upper.directory(directory).ok()?, "user.overlay.opaque", &mut mark).ok();
        self.is_copy || (read().is_some() && mark == *b"y")
    }

    pub fn is_scratch_directory(&self, directory: &RelPath, ignores: &Ignores) -> bool {
        let is_submodule = self.base.is_repository(directory) && self.base.source_below(directory).next().is_some();
        !is_submodule
            && (self.base.is_shared(directory)
                || scratch::is_cache(directory.name())
                || scratch::is_version_control(directory.name())
                || ignores.ignores(directory, true)
                || Contents::by_mark(self.upper, directory).is_some()
                || self.new_checkout(directory).is_some())
    }

    /// Says what `directory` is, if the run has had version control fill it with files that the project already has.
    pub fn new_checkout(&self, directory: &RelPath) -> Option<&'static str> {
        if self.base.is_repository(directory) || self.base.source_below(directory).next().is_some() {
            return None;
        }
        // Each of these is a file that points to the repository. In a repository of its own it is a directory.
        match self.upper.text(&directory.join(".git")) {
            Some(link) if link.contains("/worktrees/") => Some("a git worktree"),
            Some(_) if self.base.manifest.directories.contains(directory) => {
                Some("a submodule that you have not checked out")
            }
            _ => self.upper.text(&directory.join(".jj/repo")).map(|_| "a jj workspace"),
        }
    }

    /// For a file that is not source already, in a directory that is not scratch.
    pub fn is_scratch_file(&self, path: &RelPath, ignores: &Ignores) -> bool {
        ignores.ignores(path, false) || self.base.is_shared(path)
    }

    /// What is below `.git` is never part of a change, so there the base counts.
    fn final_text(&self, path: &RelPath) -> Option<String> {
        let is_replaced = || matches!(self.upper.status(path), Ok(Some(_))) || self.is_opaque(&path.parent());
        if path.name() == ".gitignore" && is_replaced() { self.upper.text(path) } else { self.base.text(path) }
    }
}

impl LivePathClassifier {
    pub fn new(base: Arc<Base>, upper: Tree, way: MountStrategy, global_ignores: String) -> Self {
        Self {
            base,
            upper,
            is_copy: way == MountStrategy::AllCopied,
            reads_real_tree: way == MountStrategy::Layered,
            global_ignores,
            known: HashMap::new(),
        }
    }

    pub fn is_scratch(&mut self, path: &RelPath) -> bool {
        if self.base.is_source(path) {
            return false;
        }
        // A directory that is about to be marked as a tool's own will be scratch, mark and all.
        let is_mark = [scratch::CACHE_MARK, scratch::ENVIRONMENT_MARK].iter().any(|mark| path.name() == *mark);
        if (is_mark && !path.parent().is_root())
            || path.components().any(|part| part == b".git")
            || self.base.is_within_shared(path)
        {
            return true;
        }
        let sorter = PathClassifier {
            base: &self.base,
            upper: &self.upper,
            is_copy: self.is_copy,
            global_ignores: &self.global_ignores,
        };
        let mut ignores = Ignores::default();
        for directory in [RelPath::root()].into_iter().chain(path.directories()) {
            if !directory.is_root() && sorter.is_scratch_directory(&directory, &ignores) {
                return true;
            }
            let written = self.upper.status(&directory.join(".gitignore")).ok().flatten();
            if self.known.get(&directory).is_some_and(|(before, _)| *before != written) || self.known.len() > 10_000 {
                self.known.retain(|known, _| !known.is_within(&directory));
            }
            ignores = self
                .known
                .entry(directory.clone())
                .or_insert_with(|| (written, sorter.enter(&ignores, &directory)))
                .1
                .clone();
        }
        sorter.is_scratch_file(path, &ignores)
    }

    /// Whether an overlay would refuse to rename `directory`, because some of it lies in a lower layer.
    pub fn is_anchored(&self, directory: &RelPath, real: &Tree) -> bool {
        let sorter = PathClassifier { base: &self.base, upper: &self.upper, is_copy: self.is_copy, global_ignores: "" };
        let is_lower = self.base.manifest.directories.contains(directory)
            || (self.base.is_within_shared(directory) && matches!(real.status(directory), Ok(Some(_))));
        is_lower && !directory.directories().chain([directory.clone()]).any(|directory| sorter.is_opaque(&directory))
    }
}

/// Whether a run that began now would take `path` for scratch.
pub fn is_scratch_on_host(project: &Path, submitter: &Submitter, path: &RelPath) -> bool {
    let Ok(tree) = Tree::open(project) else { return false };
    let is_tracked = Repository::at(project, submitter)
        .and_then(|it| it.tracked(None).ok())
        .is_some_and(|paths| paths.contains(path));
    let enter = |outer: &Ignores, directory: &RelPath| {
        outer.enter(directory, false, &submitter.git_excludes, |file| tree.text(file))
    };
    let mut ignores = enter(&Ignores::default(), &RelPath::root());
    let in_scratch_directory = path.directories().any(|directory| {
        let is_own = directory.name() == ".git"
            || scratch::is_version_control(directory.name())
            || scratch::is_cache(directory.name())
            || Contents::by_mark(&tree, &directory).is_some();
        let is_ignored = ignores.ignores(&directory, true);
        ignores = enter(&ignores, &directory);
        is_own || is_ignored
    });
    !is_tracked && (in_scratch_directory || ignores.ignores(path, false))
}
