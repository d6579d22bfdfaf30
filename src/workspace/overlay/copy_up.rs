//! Making a directory of an overlay renameable.
//!
//! An overlay answers EXDEV to the rename of a directory that comes from a lower layer. Moving all that is in it to a new
//! directory, which then takes its name, leaves it wholly in the upper layer. This works on the sandbox's own mount
//! through a [`Tree`], so whatever the sandbox does meanwhile, nothing outside that mount can be reached.

use std::io;

use crate::domain::path::RelPath;
use crate::workspace::tree::{Kind, Status, Tree};

pub fn loosen(mounted: &Tree, directory: &RelPath) -> io::Result<()> {
    let Some(status) = mounted.status(directory)?.filter(|status| status.kind == Kind::Directory) else {
        return Ok(());
    };
    let stand_in = directory.parent().join(format!(".checkrein-moving-{}", status.inode));
    let moved =
        move_directory(mounted, directory, &stand_in, status).and_then(|()| mounted.rename(&stand_in, directory));
    if moved.is_err() {
        let _ = move_directory(mounted, &stand_in, directory, status);
    }
    moved
}

fn move_directory(tree: &Tree, from: &RelPath, to: &RelPath, status: Status) -> io::Result<()> {
    tree.make_directories(to)?;
    if status.mode & 0o700 != 0o700 {
        tree.set_mode(from, status.mode | 0o700)?;
    }
    for (path, inner) in tree.entries(from)? {
        match inner.kind {
            Kind::Directory => move_directory(tree, &path, &to.join(path.name()), inner)?,
            _ => tree.rename(&path, &to.join(path.name()))?,
        }
    }
    tree.remove_empty_directory(from)?;
    tree.set_mode(to, status.mode)?;
    tree.set_modified(to, status.modified)
}
