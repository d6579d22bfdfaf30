//! Mirrors a git object directory. A file there is named after its content, so only the names are compared.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::{Entry, FileEntry, Incoming, Listing, OutgoingFile};
use crate::domain::change::{Digest, FileKind};
use crate::domain::path::RelPath;
use crate::workspace::tree::{EntryKind, FileTree};

/// Lists the loose objects and the packs. The other files are caches, or name directories of this machine.
fn list(tree: &FileTree) -> io::Result<Listing> {
    let entry = Entry::File(FileEntry { kind: FileKind::file(0o444), id: Digest::of(&[]), is_source: false });
    let mut files = Vec::new();
    for (directory, kind) in tree.names(&RelPath::root())? {
        if kind != EntryKind::Directory || (directory.as_bytes().len() != 2 && directory.name() != "pack") {
            continue;
        }
        let names = match tree.names(&directory) {
            // git has packed the directory's objects meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            names => names?,
        };
        let is_lasting = |path: &RelPath| {
            ![".", "tmp_", "multi-pack-index"]
                .iter()
                .any(|start| path.name().as_encoded_bytes().starts_with(start.as_bytes()))
        };
        files.extend(names.into_iter().filter(|(path, _)| is_lasting(path)).map(|(path, _)| (path, entry)));
    }
    Ok(files.into_iter().collect())
}

pub fn send(stream: &UnixStream, directory: &Path) -> io::Result<()> {
    let tree = FileTree::open(directory)?;
    super::send(stream, &list(&tree)?, |path, _| match File::open(directory.join(path.as_path())) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => Ok(Some(OutgoingFile { content: Box::new(opened?), modified: (0, 0) })),
    })
}

/// Adds the sender's objects to `directory`. The others are removed only if `may_remove` is set, because a running
/// sandbox may still need them.
pub fn receive(stream: &UnixStream, directory: &Path, may_remove: bool) -> io::Result<()> {
    fs::create_dir_all(directory.join("pack"))?;
    let tree = FileTree::open(directory)?;
    let incoming = Incoming::compare(stream, &list(&tree)?)?;
    incoming.receive(
        |_, _| true,
        |path, _, _, content| {
            let mut draft = tempfile::NamedTempFile::new_in(directory)?;
            io::copy(content, &mut draft)?;
            tree.create_dir_all(&path.parent())?;
            Ok(draft.persist(directory.join(path.as_path())).map(drop)?)
        },
    )?;
    incoming.removed.iter().filter(|_| may_remove).try_for_each(|path| tree.remove_file(path))
}
