//! Copies a project where an overlay cannot be used. The copies keep modes and times, and are reflinks where the file
//! system supports those.

use std::io;

use super::base::Base;
use super::base::shared::SharedPath;
use super::tree::{EntryKind, FileTree};
use crate::domain::path::RelPath;
use crate::os::cancel::CancelToken;

/// Copies every file of `base` into `to`. Directories get the modes and times that they have in the `real` tree.
pub fn copy_base(base: &Base, real: &FileTree, to: &FileTree, cancel: &CancelToken) -> io::Result<()> {
    for directory in &base.manifest.directories {
        to.create_dir_all(directory)?;
    }
    for (path, base_file) in &base.manifest.files {
        to.copy_from(&base.layer_of(base_file)?, path, &base_file.metadata, cancel)?;
    }
    for directory in &base.manifest.directories {
        let Ok(Some(metadata)) = real.metadata(directory) else { continue };
        if metadata.kind == EntryKind::Directory {
            to.set_mode(directory, metadata.mode & 0o777 | 0o700)?;
            to.set_modified(directory, metadata.modified)?;
        }
    }
    Ok(())
}

/// Copies one shared path from the `real` tree into `to`. Leaves out `hidden`, and whatever the user cannot read
/// either.
pub fn copy_shared_path(
    shared: &SharedPath,
    hidden: &[RelPath],
    real: &FileTree,
    to: &FileTree,
    cancel: &CancelToken,
) -> io::Result<()> {
    to.create_dir_all(&shared.path.parent())?;
    let mut pending = Vec::new();
    if let Some(metadata) = real.metadata(&shared.path)? {
        pending.push((shared.path.clone(), metadata));
    }
    let mut directories = Vec::new();
    while let Some((path, metadata)) = pending.pop() {
        if hidden.contains(&path) {
            continue;
        }
        let copied = match metadata.kind {
            EntryKind::Directory => {
                directories.push((path.clone(), metadata));
                to.create_dir_all(&path).and_then(|()| real.entries(&path)).map(|entries| pending.extend(entries))
            }
            EntryKind::File | EntryKind::Symlink => to.copy_from(real, &path, &metadata, cancel),
            EntryKind::Whiteout | EntryKind::Special => Ok(()),
        };
        match copied {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {}
            copied => copied?,
        }
    }
    // The times are set last, because adding an entry to a directory changes its time.
    for (path, metadata) in &directories {
        to.set_mode(path, metadata.mode & 0o777 | 0o700)?;
        to.set_modified(path, metadata.modified)?;
    }
    Ok(())
}
