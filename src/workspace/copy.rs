//! Copies that stand in for an overlay. They keep modes and times, and are reflinks where the file system has those.

use std::io;

use super::base::Base;
use super::base::shared::Shared;
use super::tree::{Kind, Tree};
use crate::domain::path::RelPath;
use crate::os::cancel::Cancel;

pub fn base(base: &Base, real: &Tree, to: &Tree, cancel: &Cancel) -> io::Result<()> {
    base.manifest.directories.iter().try_for_each(|directory| to.make_directories(directory))?;
    for (path, pinned) in &base.manifest.files {
        to.copy_from(&base.layer_of(pinned)?, path, &pinned.status, cancel)?;
    }
    for directory in &base.manifest.directories {
        let Ok(Some(status)) = real.status(directory) else { continue };
        if status.kind == Kind::Directory {
            to.set_mode(directory, status.mode & 0o777 | 0o700)?;
            to.set_modified(directory, status.modified)?;
        }
    }
    Ok(())
}

/// Leaves out `hidden`, and what the developer cannot read either.
pub fn shared(shared: &Shared, hidden: &[RelPath], real: &Tree, to: &Tree, cancel: &Cancel) -> io::Result<()> {
    to.make_directories(&shared.path.parent())?;
    let mut pending: Vec<_> =
        real.status(&shared.path)?.map(|status| (shared.path.clone(), status)).into_iter().collect();
    let mut directories = Vec::new();
    while let Some((path, status)) = pending.pop() {
        let copied = match status.kind {
            _ if hidden.contains(&path) => Ok(()),
            Kind::Directory => {
                directories.push((path.clone(), status));
                to.make_directories(&path).and_then(|()| real.entries(&path)).map(|entries| pending.extend(entries))
            }
            Kind::File | Kind::Link => to.copy_from(real, &path, &status, cancel),
            Kind::Whiteout | Kind::Special => Ok(()),
        };
        match copied {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {}
            copied => copied?,
        }
    }
    directories.iter().try_for_each(|(path, status)| {
        to.set_mode(path, status.mode & 0o777 | 0o700).and_then(|()| to.set_modified(path, status.modified))
    })
}
