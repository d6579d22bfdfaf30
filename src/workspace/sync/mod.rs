//! The file operations of a sync, which brings the user's current files into a live sandbox.

pub mod git;

use std::collections::BTreeSet;
use std::io;

use super::base::Base;
use super::base::scan::ProjectScan;
use super::blobs::BlobStore;
use super::project::Project;
use super::tree::{EntryKind, FileTree};
use crate::domain::change::{Change, Digest, FileChange};
use crate::domain::path::RelPath;
use crate::error::{ErrorContext, Result};
use crate::os::flush::FlushBatch;

/// Returns what the user has changed: the difference from `base` with `reference` to `current`, which is a new snapshot
/// of the project. The contents are stored in `blobs`.
pub fn incoming_change(
    project: &Project,
    base: &Base,
    reference: &Change,
    current: &Base,
    blobs: &BlobStore,
) -> Result<Change> {
    let tree = project.open()?;
    let root = RelPath::root();
    let known = base.source_below(&root).chain(reference.files.iter().map(|file| &file.path));
    let difference = |path: &RelPath| {
        project.cancel.check()?;
        let old = reference.file(path).map_or_else(|| base.version(path), |file| file.new);
        let new = current.version(path);
        let is_ignored = new.is_some() && !current.is_source(path);
        if old == new || is_ignored || base.is_within_shared(path) {
            return Ok(None);
        }
        // A snapshot also lacks the files that are hidden, shared or unreadable. Those have not been deleted.
        if new.is_none() && !tree.metadata(path).is_ok_and(|it| it.is_none_or(|it| it.kind == EntryKind::Directory)) {
            return Ok(None);
        }
        store_content(base, path, blobs)?;
        store_content(current, path, blobs)?;
        io::Result::Ok(Some(FileChange { path: path.clone(), old, new }))
    };
    let mut files = Vec::new();
    for path in known.chain(current.source_below(&root)).collect::<BTreeSet<_>>() {
        files.extend(difference(path).cannot(format_args!("read {path}"))?);
    }
    Ok(Change::from_files(files))
}

fn store_content(base: &Base, path: &RelPath, blobs: &BlobStore) -> io::Result<()> {
    match base.manifest.files.get(path) {
        Some(file) if blobs.put(base.content(path, file)?)? != file.version.content => {
            Err(io::Error::other("checkrein's copy of it is damaged"))
        }
        _ => Ok(()),
    }
}

/// Returns `reference` with an entry for each path of `change`, so that those stay source even if they are now ignored.
pub fn with_paths_of(reference: &Change, change: &Change) -> Change {
    let is_new = |file: &&FileChange| reference.file(&file.path).is_none();
    let unchanged = change.files.iter().filter(is_new).map(|file| FileChange { new: file.old, ..file.clone() });
    reference.then_keeping_paths(&Change::from_files(unchanged.collect()))
}

/// Returns a hash that changes when a source file of the project does. It reads no content.
pub fn project_fingerprint(project: &Project) -> Result<Digest> {
    let files = ProjectScan::run(project, &project.open()?)?.files;
    let source: Vec<_> =
        files.iter().filter(|(_, file)| file.is_source).map(|(path, file)| (path, file.metadata)).collect();
    Ok(Digest::of(&postcard::to_stdvec(&source).cannot("read the project")?))
}

/// Moves the files that `change` replaces into the writable layer of `sandbox`. An overlay may give a file another inode
/// number when it does that, which would look like a save by the agent in the middle of the write.
pub fn copy_up(sandbox: &FileTree, change: &Change) -> io::Result<()> {
    for file in &change.files {
        match sandbox.metadata(&file.path)? {
            Some(metadata) if metadata.kind == EntryKind::File => sandbox.set_mode(&file.path, metadata.mode)?,
            Some(metadata) if metadata.kind == EntryKind::Symlink => {
                sandbox.set_modified(&file.path, metadata.modified)?
            }
            _ => {}
        }
    }
    Ok(())
}

/// Waits until what `change` has written to the layer `upper` is on the disk. The overlay itself ignores such requests.
pub fn flush(upper: &FileTree, change: &Change) -> io::Result<()> {
    let files = change.files.iter().filter(|file| file.new.is_some()).map(|file| file.path.clone());
    let directories = change.files.iter().flat_map(|file| file.path.directories());
    let mut batch = FlushBatch::of_size(change.files.len());
    for path in files.chain(directories).chain([RelPath::root()]).collect::<BTreeSet<_>>() {
        match upper.metadata(&path)?.map(|metadata| metadata.kind) {
            Some(EntryKind::File) => batch.sync(&upper.open_file(&path)?)?,
            Some(EntryKind::Directory) => batch.sync(&upper.open_directory(&path)?)?,
            _ => {}
        }
    }
    Ok(())
}
