//! Makes a directory of an overlay renameable.
//!
//! An overlay fails with EXDEV when a directory that comes from a lower layer is renamed. Moving its contents to a new
//! directory, which then takes its name, puts it wholly in the upper layer. This works on the sandbox's own mount
//! through a [`FileTree`], so whatever the sandbox does meanwhile, nothing outside that mount can be reached.

use std::io;

use crate::domain::path::RelPath;
use crate::workspace::tree::{EntryKind, FileMetadata, FileTree};

/// Moves `directory` into the upper layer of the overlay `mounted`. Does nothing if it is not a directory.
pub fn copy_up_dir(mounted: &FileTree, directory: &RelPath) -> io::Result<()> {
    let Some(metadata) = mounted.metadata(directory)?.filter(|metadata| metadata.kind == EntryKind::Directory) else {
        return Ok(());
    };
    let temporary = directory.parent().join(format!(".checkrein-moving-{}", metadata.inode));
    let moved =
        move_directory(mounted, directory, &temporary, metadata).and_then(|()| mounted.rename(&temporary, directory));
    if moved.is_err() {
        // Put back as much as possible. The first error is the one to report.
        let _ = move_directory(mounted, &temporary, directory, metadata);
    }
    moved
}

/// Moves a directory entry by entry, and gives the new one the mode and time in `metadata`.
fn move_directory(tree: &FileTree, from: &RelPath, to: &RelPath, metadata: FileMetadata) -> io::Result<()> {
    tree.create_dir_all(to)?;
    if metadata.mode & 0o700 != 0o700 {
        tree.set_mode(from, metadata.mode | 0o700)?;
    }
    for (path, inner) in tree.entries(from)? {
        match inner.kind {
            EntryKind::Directory => move_directory(tree, &path, &to.join(path.name()), inner)?,
            _ => tree.rename(&path, &to.join(path.name()))?,
        }
    }
    tree.remove_empty_directory(from)?;
    tree.set_mode(to, metadata.mode)?;
    tree.set_modified(to, metadata.modified)
}
