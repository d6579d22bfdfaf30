//! A change and its base as plain files, for a command on the host to read.

use std::io;
use std::path::Path;

use super::base::Base;
use super::blobs::Blobs;
use super::tree::Tree;
use crate::domain::change::{Change, FileKind};
use crate::domain::path::RelPath;
use crate::os::cancel::Cancel;

/// Fills `directory` with the source as `change` leaves it. Gives the links that were left out: the command has the
/// developer's rights, and would follow one out of the directory.
pub fn files(
    base: &Base,
    change: &Change,
    blobs: &Blobs,
    directory: &Path,
    cancel: &Cancel,
) -> io::Result<Vec<RelPath>> {
    std::fs::create_dir_all(directory)?;
    let (tree, mut links) = (Tree::open(directory)?, Vec::new());
    let is_changed = |path: &RelPath| change.files.binary_search_by(|file| file.path.cmp(path)).is_ok();
    for (path, pinned) in base.manifest.files.iter().filter(|(path, pinned)| pinned.source && !is_changed(path)) {
        tree.make_directories(&path.parent())?;
        tree.copy_from(&base.layer_of(pinned)?, path, &pinned.status, cancel)?;
        links.extend((pinned.version.form == FileKind::Link).then(|| path.clone()));
    }
    for (path, new) in change.files.iter().filter_map(|file| Some((&file.path, file.new?))) {
        tree.make_directories(&path.parent())?;
        tree.create(path, new.form, |out| blobs.copy_to(new.content, out))?;
        links.extend((new.form == FileKind::Link).then(|| path.clone()));
    }
    let root = directory.canonicalize()?;
    links.retain(|link| !root.join(link.as_path()).canonicalize().is_ok_and(|real| real.starts_with(&root)));
    links.iter().try_for_each(|link| tree.remove_file(link)).map(|()| links)
}
