//! Decides whether a path that a run wrote is source, which belongs in its change, or scratch, such as build output. It
//! uses the ignore files as the run has left them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::domain::path::RelPath;
use crate::domain::task::Submitter;
use crate::policy::files::scratch;
use crate::workspace::base::Base;
use crate::workspace::base::shared::SharedKind;
use crate::workspace::git::GitRepository;
use crate::workspace::ignores::IgnoreRules;
use crate::workspace::overlay::MountStrategy;
use crate::workspace::tree::{FileMetadata, FileTree};

/// Classifies paths during a walk of a sandbox's upper layer.
pub struct PathClassifier<'a> {
    pub base: &'a Base,
    /// The layer that holds what the sandbox has written.
    pub upper: &'a FileTree,
    /// Whether `upper` holds the whole project, and not only what differs from the base.
    pub is_copy: bool,
    /// The text of the user's global ignore file.
    pub global_ignores: &'a str,
}

/// A [`PathClassifier`] for single paths while the sandbox is running. It caches the ignore rules.
pub struct LivePathClassifier {
    pub base: Arc<Base>,
    pub upper: FileTree,
    is_copy: bool,
    /// Whether the sandbox reads shared paths from the real tree, and not from copies.
    pub reads_real_tree: bool,
    global_ignores: String,
    /// The cached rules of each directory, with the metadata of the `.gitignore` that the sandbox had written there, if
    /// any.
    rule_cache: HashMap<RelPath, (Option<FileMetadata>, IgnoreRules)>,
}

impl PathClassifier<'_> {
    /// Returns the ignore rules inside `directory`, given the `outer` rules of its parent.
    pub fn enter(&self, outer: &IgnoreRules, directory: &RelPath) -> IgnoreRules {
        let is_repository = self.base.is_repository(directory);
        outer.enter(directory, is_repository, self.global_ignores, |path| self.final_text(path))
    }

    /// Returns whether `directory` hides everything that the base has in it, as one that was deleted and created again
    /// does.
    pub fn is_opaque(&self, directory: &RelPath) -> bool {
        self.is_copy || crate::workspace::overlay::is_opaque(self.upper, directory)
    }

    /// Returns whether new files in `directory` are scratch. `ignores` holds the rules of its parent.
    pub fn is_scratch_directory(&self, directory: &RelPath, ignores: &IgnoreRules) -> bool {
        let is_submodule = self.base.is_repository(directory) && self.base.source_below(directory).next().is_some();
        !is_submodule
            && (self.base.is_shared(directory)
                || scratch::is_cache(directory.name())
                || scratch::is_non_git_vcs_directory(directory.name())
                || ignores.is_ignored(directory, true)
                || SharedKind::detect(self.upper, directory).is_some()
                || self.describe_new_checkout(directory).is_some())
    }

    /// Returns a description of `directory` if the run created it as another checkout of files that the project already
    /// has.
    pub fn describe_new_checkout(&self, directory: &RelPath) -> Option<&'static str> {
        if self.base.is_repository(directory) || self.base.source_below(directory).next().is_some() {
            return None;
        }
        // In a git worktree, a submodule or a jj workspace, `.git` or `.jj/repo` is a file that points to the real
        // repository. In a separate repository it is a directory.
        match self.upper.read_text(&directory.join(".git")) {
            Some(link) if link.contains("/worktrees/") => Some("a git worktree"),
            Some(_) if self.base.manifest.directories.contains(directory) => {
                Some("a submodule that you have not checked out")
            }
            _ => self.upper.read_text(&directory.join(".jj/repo")).map(|_| "a jj workspace"),
        }
    }

    /// Returns whether a file is scratch, given that it is not source in the base and that its directory is not
    /// scratch.
    pub fn is_scratch_file(&self, path: &RelPath, ignores: &IgnoreRules) -> bool {
        ignores.is_ignored(path, false) || self.base.is_shared(path)
    }

    /// Returns the text of an ignore file as the run has left it. Files under `.git` are never part of a change, so
    /// those are read from the base.
    fn final_text(&self, path: &RelPath) -> Option<String> {
        let is_replaced = || matches!(self.upper.metadata(path), Ok(Some(_))) || self.is_opaque(&path.parent());
        if path.name() == ".gitignore" && is_replaced() {
            self.upper.read_text(path)
        } else {
            self.base.read_text(path)
        }
    }
}

impl LivePathClassifier {
    pub fn new(base: Arc<Base>, upper: FileTree, strategy: MountStrategy, global_ignores: String) -> Self {
        Self {
            base,
            upper,
            is_copy: strategy == MountStrategy::AllCopied,
            reads_real_tree: strategy == MountStrategy::Layered,
            global_ignores,
            rule_cache: HashMap::new(),
        }
    }

    /// Returns a classifier without the cache, for a walk that keeps the rules of each directory itself.
    pub fn for_walk(&self) -> PathClassifier<'_> {
        PathClassifier {
            base: &self.base,
            upper: &self.upper,
            is_copy: self.is_copy,
            global_ignores: &self.global_ignores,
        }
    }

    /// Returns whether a write to `path` would stay out of the change.
    pub fn is_scratch(&mut self, path: &RelPath) -> bool {
        if self.base.is_source(path) {
            return false;
        }
        // A marker file, such as `CACHEDIR.TAG`, makes its directory scratch, so the marker itself is scratch too.
        let is_marker =
            [scratch::CACHE_MARKER, scratch::VIRTUAL_ENV_MARKER].iter().any(|marker| path.name() == *marker);
        if (is_marker && !path.parent().is_root())
            || path.components().any(|part| part == b".git")
            || self.base.is_within_shared(path)
        {
            return true;
        }
        let classifier = PathClassifier {
            base: &self.base,
            upper: &self.upper,
            is_copy: self.is_copy,
            global_ignores: &self.global_ignores,
        };
        let mut ignores = IgnoreRules::default();
        for directory in [RelPath::root()].into_iter().chain(path.directories()) {
            if !directory.is_root() && classifier.is_scratch_directory(&directory, &ignores) {
                return true;
            }
            let written = self.upper.metadata(&directory.join(".gitignore")).ok().flatten();
            // The cached rules are dropped when the sandbox changes the `.gitignore`, or when the cache has grown
            // large.
            if self.rule_cache.get(&directory).is_some_and(|(before, _)| *before != written)
                || self.rule_cache.len() > 10_000
            {
                self.rule_cache.retain(|cached, _| !cached.is_within(&directory));
            }
            let entry = self.rule_cache.entry(directory.clone());
            let (_, rules) = entry.or_insert_with(|| (written, classifier.enter(&ignores, &directory)));
            ignores = rules.clone();
        }
        classifier.is_scratch_file(path, &ignores)
    }

    /// Returns whether an overlay would refuse to rename `directory`, because some of it is in a lower layer.
    pub fn needs_copy_up(&self, directory: &RelPath, real: &FileTree) -> bool {
        let classifier =
            PathClassifier { base: &self.base, upper: &self.upper, is_copy: self.is_copy, global_ignores: "" };
        let is_lower = self.base.manifest.directories.contains(directory)
            || (self.base.is_within_shared(directory) && matches!(real.metadata(directory), Ok(Some(_))));
        is_lower
            && !directory.directories().chain([directory.clone()]).any(|directory| classifier.is_opaque(&directory))
    }
}

/// Returns whether a run that started now would treat `path` as scratch.
pub fn is_scratch_on_host(project: &Path, submitter: &Submitter, path: &RelPath) -> bool {
    let Ok(tree) = FileTree::open(project) else { return false };
    let is_tracked = GitRepository::open(project, submitter)
        .and_then(|repository| repository.tracked(None).ok())
        .is_some_and(|paths| paths.contains(path));
    let enter = |outer: &IgnoreRules, directory: &RelPath| {
        outer.enter(directory, false, &submitter.git_excludes, |file| tree.read_text(file))
    };
    let mut ignores = enter(&IgnoreRules::default(), &RelPath::root());
    let in_scratch_directory = path.directories().any(|directory| {
        let belongs_to_a_tool = directory.name() == ".git"
            || scratch::is_non_git_vcs_directory(directory.name())
            || scratch::is_cache(directory.name())
            || SharedKind::detect(&tree, &directory).is_some();
        let is_ignored = ignores.is_ignored(&directory, true);
        ignores = enter(&ignores, &directory);
        belongs_to_a_tool || is_ignored
    });
    !is_tracked && (in_scratch_directory || ignores.is_ignored(path, false))
}
