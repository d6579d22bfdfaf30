//! The files that a change is merged onto: a real tree or a base, with any changes that have been stacked on it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use crate::domain::change::{Change, FileVersion};
use crate::domain::path::RelPath;
use crate::workspace::base::Base;
use crate::workspace::base::scan::ProjectScan;
use crate::workspace::blobs::BlobStore;
use crate::workspace::project::Project;
use crate::workspace::tree::{EntryKind, FileTree};

pub struct MergeTarget<'a> {
    files: TargetFiles<'a>,
    /// The changes that count as written already.
    pub stacked: Change,
    /// The versions that have been read from a real tree. Each path is read once, so all merges agree on it.
    versions: RefCell<BTreeMap<RelPath, Option<FileVersion>>>,
    source_paths: OnceCell<Vec<RelPath>>,
}

#[derive(Clone, Copy)]
enum TargetFiles<'a> {
    Tree(&'a FileTree),
    Base(&'a Base),
}

impl<'a> MergeTarget<'a> {
    pub fn tree(tree: &'a FileTree) -> Self {
        Self::of(TargetFiles::Tree(tree))
    }

    pub fn base(base: &'a Base) -> Self {
        Self::of(TargetFiles::Base(base))
    }

    fn of(files: TargetFiles<'a>) -> Self {
        Self { files, stacked: Change::default(), versions: RefCell::default(), source_paths: OnceCell::new() }
    }

    /// Puts a merged change on top of the files.
    pub fn push(&mut self, merged: &Change) {
        self.stacked = self.stacked.then(merged);
    }

    /// Returns the version at `path`. Its content may not be in any blob store.
    pub(super) fn version(&self, path: &RelPath) -> io::Result<Option<FileVersion>> {
        if let Some(file) = self.stacked.file(path) {
            return Ok(file.new);
        }
        let tree = match self.files {
            TargetFiles::Base(base) => return Ok(base.version(path)),
            TargetFiles::Tree(tree) => tree,
        };
        if let Some(version) = self.versions.borrow().get(path) {
            return Ok(*version);
        }
        let version = tree.version(path)?;
        self.versions.borrow_mut().insert(path.clone(), version);
        Ok(version)
    }

    /// Returns the version at `path`, after storing its content in `blobs`.
    pub(super) fn stored_version(&self, path: &RelPath, blobs: &BlobStore) -> io::Result<Option<FileVersion>> {
        let Some(version) = self.version(path)? else { return Ok(None) };
        if self.stacked.file(path).is_some() {
            return Ok(Some(version));
        }
        // The user may have saved the file since it was hashed.
        let stored = FileVersion { content: blobs.put(self.open(path, version, blobs)?)?, ..version };
        self.versions.borrow_mut().insert(path.clone(), Some(stored));
        Ok(Some(stored))
    }

    /// Opens the content at `path`, which has `version`.
    pub(super) fn open(&self, path: &RelPath, version: FileVersion, blobs: &BlobStore) -> io::Result<Box<dyn Read>> {
        match self.files {
            _ if self.stacked.file(path).is_some() => Ok(Box::new(blobs.open(version.content)?)),
            TargetFiles::Tree(tree) => tree.open_content(path, version.kind),
            TargetFiles::Base(base) => {
                base.content(path, base.manifest.files.get(path).ok_or(io::ErrorKind::NotFound)?)
            }
        }
    }

    /// Returns the paths of all source files that the role shows. For a real tree this takes a scan.
    pub(super) fn source_paths(&self, project: &Project) -> io::Result<BTreeSet<RelPath>> {
        if self.source_paths.get().is_none() {
            let paths = match self.files {
                TargetFiles::Base(base) => base.source_below(&RelPath::root()).cloned().collect(),
                TargetFiles::Tree(tree) => {
                    let files = ProjectScan::run(project, tree).map_err(io::Error::other)?.files;
                    files.into_iter().filter(|(_, file)| file.is_source).map(|(path, _)| path).collect()
                }
            };
            self.source_paths.get_or_init(|| paths);
        }
        let mut paths: BTreeSet<_> = self.source_paths.get().into_iter().flatten().cloned().collect();
        for file in &self.stacked.files {
            if file.new.is_some() {
                paths.insert(file.path.clone());
            } else {
                paths.remove(&file.path);
            }
        }
        Ok(paths)
    }

    /// Returns whether there is anything but directories below `directory`, other than the paths that `is_gone` names.
    pub(super) fn has_entries_below(
        &self,
        directory: &RelPath,
        is_gone: impl Fn(&RelPath) -> bool,
    ) -> io::Result<bool> {
        let is_left = |path: &RelPath| !is_gone(path) && self.stacked.file(path).is_none_or(|file| file.new.is_some());
        let is_below = |path: &RelPath| path != directory && path.is_within(directory);
        if self.stacked.files.iter().any(|file| is_below(&file.path) && is_left(&file.path)) {
            return Ok(true);
        }
        let tree = match self.files {
            TargetFiles::Tree(tree) => tree,
            TargetFiles::Base(base) => {
                return Ok(base.manifest.files.range(directory.descendant_range()).any(|(path, _)| is_left(path)));
            }
        };
        let is_directory = tree.metadata(directory)?.is_some_and(|metadata| metadata.kind == EntryKind::Directory);
        let mut pending = if is_directory { vec![directory.clone()] } else { Vec::new() };
        while let Some(directory) = pending.pop() {
            for (path, metadata) in tree.entries(&directory)? {
                if metadata.kind == EntryKind::Directory {
                    pending.push(path);
                } else if is_left(&path) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Returns whether `path` is a file, a link, or anything else that is not a directory.
    pub(super) fn is_non_directory(&self, path: &RelPath) -> io::Result<bool> {
        Ok(match (self.stacked.file(path), self.files) {
            (Some(file), _) => file.new.is_some(),
            (None, TargetFiles::Base(base)) => base.version(path).is_some(),
            (None, TargetFiles::Tree(tree)) => {
                tree.metadata(path)?.is_some_and(|metadata| metadata.kind != EntryKind::Directory)
            }
        })
    }

    /// Returns the mode of a directory in a real tree, if it can be read.
    pub(super) fn directory_mode(&self, directory: &RelPath) -> Option<u32> {
        let TargetFiles::Tree(tree) = self.files else { return None };
        Some(tree.metadata(directory).ok()?.filter(|metadata| metadata.kind == EntryKind::Directory)?.mode)
    }
}
