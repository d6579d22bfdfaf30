//! Shared paths: large ignored files and directories, such as `node_modules`, that a sandbox reads from the real tree
//! instead of from a copy. This file also detects when the host has written to one.

use serde::{Deserialize, Serialize};

use crate::domain::path::RelPath;
use crate::policy::files::scratch;
use crate::workspace::tree::{EntryKind, FileMetadata, FileTime, FileTree};

/// An ignored file or directory that is larger than this is shared. A smaller one is copied into the base.
pub(super) const LARGE_BYTES: u64 = 4 << 20;
/// An ignored directory with more entries than this is shared.
const LARGE_ENTRIES: usize = 500;

/// How many entries of a data directory are checked for writes. Such a directory may be huge, and no build tool relies
/// on its times.
const MAX_DATA_ENTRIES: usize = 20_000;

/// A path that a sandbox reads from the real tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedPath {
    pub path: RelPath,
    pub kind: SharedKind,
}

/// What a shared path holds, which decides how closely it is watched for writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SharedKind {
    Dependencies,
    Build,
    Data,
}

impl SharedKind {
    /// Returns the kind of `directory` if its name or a marker file shows that it belongs to a tool, whatever the
    /// ignore files say.
    pub fn detect(tree: &FileTree, directory: &RelPath) -> Option<Self> {
        let has = |name: &str| {
            matches!(tree.metadata(&directory.join(name)), Ok(Some(FileMetadata { kind: EntryKind::File, .. })))
        };
        if scratch::is_dependencies(directory.name()) || has(scratch::VIRTUAL_ENV_MARKER) {
            Some(Self::Dependencies)
        } else if has(scratch::CACHE_MARKER) {
            Some(Self::Build)
        } else {
            None
        }
    }
}

impl SharedPath {
    /// For a directory of dependencies, returns the times that change when a package is installed or removed.
    pub fn install_times(&self, project: &FileTree) -> Vec<FileTime> {
        if self.kind != SharedKind::Dependencies {
            return Vec::new();
        }
        // Only a virtual environment has this directory, and a path that cannot be read has no time to compare.
        let pythons = project.names(&self.path.join("lib")).unwrap_or_default();
        let mut paths = vec![self.path.clone(), self.path.join(".package-lock.json")];
        paths.extend(pythons.into_iter().map(|(python, _)| python.join("site-packages")));
        paths.iter().filter_map(|path| Some(project.metadata(path).ok()??.modified)).collect()
    }

    /// Returns whether the host has written to this path at or after `since`.
    pub fn written_since(&self, project: &FileTree, since: FileTime) -> bool {
        // Build output that is dated in the future counts too, because it looks newer than every source file.
        let written = |metadata: &FileMetadata| {
            metadata.changed >= since || (self.kind == SharedKind::Build && metadata.modified >= since)
        };
        let Ok(Some(top)) = project.metadata(&self.path) else { return false };
        written(&top)
            || match self.kind {
                SharedKind::Dependencies => false,
                SharedKind::Build => walk(project, &self.path).any(|metadata| written(&metadata)),
                SharedKind::Data => walk(project, &self.path).take(MAX_DATA_ENTRIES).any(|metadata| written(&metadata)),
            }
    }
}

/// Returns whether `directory` has too many entries or bytes to be copied into a base.
pub(super) fn is_large(tree: &FileTree, directory: &RelPath) -> bool {
    let mut bytes = 0;
    walk(tree, directory).enumerate().any(|(count, metadata)| {
        bytes += metadata.size;
        count >= LARGE_ENTRIES || bytes > LARGE_BYTES
    })
}

/// Lazily returns the metadata of everything under `directory`, and skips what cannot be read.
fn walk<'a>(tree: &'a FileTree, directory: &RelPath) -> impl Iterator<Item = FileMetadata> + 'a {
    let mut pending = tree.entries(directory).unwrap_or_default();
    std::iter::from_fn(move || {
        let (path, metadata) = pending.pop()?;
        if metadata.kind == EntryKind::Directory {
            pending.extend(tree.entries(&path).unwrap_or_default());
        }
        Some(metadata)
    })
}

/// Returns the warning for a shared path that belongs to another user or group.
pub fn foreign_owner_note(shared: &RelPath) -> String {
    format!(
        "the run cannot change or remove files in {shared} that belong to another user or group; `chown -R` it to yourself"
    )
}
