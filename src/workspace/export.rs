//! Writes a base with a change applied as plain files, for a command on the host to read.

use std::io;
use std::path::Path;

use super::base::Base;
use super::blobs::BlobStore;
use super::tree::FileTree;
use crate::domain::change::{Change, FileKind};
use crate::domain::path::RelPath;
use crate::os::cancel::CancelToken;

/// Fills `directory` with the source files as they are after `change`. Symlinks that do not resolve to something inside
/// the directory are left out and returned, because the command has the user's rights and would follow them.
pub fn write_files(
    base: &Base,
    change: &Change,
    blobs: &BlobStore,
    directory: &Path,
    cancel: &CancelToken,
) -> io::Result<Vec<RelPath>> {
    std::fs::create_dir_all(directory)?;
    let tree = FileTree::open(directory)?;
    let mut links = Vec::new();
    let is_changed = |path: &RelPath| change.files.binary_search_by(|file| file.path.cmp(path)).is_ok();
    for (path, base_file) in
        base.manifest.files.iter().filter(|(path, base_file)| base_file.is_source && !is_changed(path))
    {
        tree.create_dir_all(&path.parent())?;
        tree.copy_from(&base.layer_of(base_file)?, path, &base_file.metadata, cancel)?;
        if base_file.version.kind == FileKind::Link {
            links.push(path.clone());
        }
    }
    for file in &change.files {
        let Some(new) = file.new else { continue };
        let path = &file.path;
        tree.create_dir_all(&path.parent())?;
        tree.create(path, new.kind, |out| blobs.copy_to(new.content, out))?;
        if new.kind == FileKind::Link {
            links.push(path.clone());
        }
    }
    let root = directory.canonicalize()?;
    links.retain(|link| !root.join(link.as_path()).canonicalize().is_ok_and(|real| real.starts_with(&root)));
    for link in &links {
        tree.remove_file(link)?;
    }
    Ok(links)
}
