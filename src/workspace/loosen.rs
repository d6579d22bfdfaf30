//! Making a folder of an overlay renameable.
//!
//! An overlay answers EXDEV to the rename of a folder that comes from a lower layer. Moving all that is in it to a new
//! folder, which then takes its name, leaves it wholly in the upper layer. This works on the sandbox's own mount
//! through a [`Tree`], so whatever the sandbox does meanwhile, nothing outside that mount can be reached.

use std::io;

use super::tree::{Kind, Status, Tree};
use crate::domain::path::RelPath;

pub fn loosen(mounted: &Tree, folder: &RelPath) -> io::Result<()> {
    let Some(status) = mounted.status(folder)?.filter(|status| status.kind == Kind::Folder) else { return Ok(()) };
    let stand_in = folder.parent().join(format!(".checkrein-moving-{}", status.inode));
    let moved = move_folder(mounted, folder, &stand_in, status).and_then(|()| mounted.rename(&stand_in, folder));
    if moved.is_err() {
        let _ = move_folder(mounted, &stand_in, folder, status);
    }
    moved
}

fn move_folder(tree: &Tree, from: &RelPath, to: &RelPath, status: Status) -> io::Result<()> {
    tree.make_folders(to)?;
    if status.mode & 0o700 != 0o700 {
        tree.set_mode(from, status.mode | 0o700)?;
    }
    for (path, inner) in tree.entries(from)? {
        match inner.kind {
            Kind::Folder => move_folder(tree, &path, &to.join(path.name()), inner)?,
            _ => tree.rename(&path, &to.join(path.name()))?,
        }
    }
    tree.remove_empty_folder(from)?;
    tree.set_mode(to, status.mode)?;
    tree.set_modified(to, status.modified)
}
