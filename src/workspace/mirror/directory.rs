//! Mirrors a directory that may be changing, such as the layer that a sandbox writes.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;
use serde::{Deserialize, Serialize};

use super::{Entry, FileEntry, Incoming, Listing, OutgoingFile, invalid};
use crate::domain::change::{Digest, FileKind};
use crate::domain::path::RelPath;
use crate::workspace::blobs::copy_hashing;
use crate::workspace::overlay::{OPAQUE_ATTRIBUTE, is_opaque};
use crate::workspace::remove::remove_tree;
use crate::workspace::tree::{EntryKind, FileMetadata, FileTime, FileTree, fd_path};

/// A directory with a longer path is not entered. A change cannot hold such a path anyway.
const MAX_DIRECTORY_PATH_BYTES: usize = 2100;
/// A file that changed this recently may change again without getting another timestamp.
const SETTLING_SECONDS: i64 = 2;

/// Whether an entry is mirrored.
#[derive(Clone, Copy, PartialEq)]
pub enum Selection {
    Keep,
    Skip,
    /// A directory is searched, and is mirrored only if something in it is.
    Search,
}

/// What a receiver does with the files that it has already.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum UpdateMode {
    /// It ends up with exactly the sender's files.
    Exact,
    /// It adds and replaces files, and removes none.
    Overwrite,
    /// It only adds files, because one that it has may be a mount point.
    AddMissing,
}

/// One end's directory, with the hashes of the files that it has read.
pub struct MirroredDirectory {
    root: PathBuf,
    hashes: HashMap<RelPath, (FileMetadata, Digest)>,
    /// Whether an entry that its owner may not read is made readable. Otherwise a directory like that is left out.
    pub may_change_modes: bool,
    /// Whether received files get the sender's times.
    pub keeps_times: bool,
}

impl MirroredDirectory {
    pub fn new(root: PathBuf) -> Self {
        Self { root, hashes: HashMap::new(), may_change_modes: false, keeps_times: true }
    }

    /// Sends the entries that `select` chooses, and returns them.
    pub fn send(
        &mut self,
        stream: &UnixStream,
        select: impl FnMut(&RelPath, EntryKind) -> Selection,
    ) -> io::Result<Listing> {
        let tree = self.open()?;
        let listing = self.list(&tree, select)?;
        super::send(stream, &listing, |path, file| {
            // A file that has changed since it was listed is put right by the next transfer.
            let Some(metadata) = tree.metadata(path)?.filter(|it| it.file_kind() == Some(file.kind)) else {
                return Ok(None);
            };
            match tree.open_content(path, file.kind) {
                Err(error) if self.may_skip(&error) => Ok(None),
                content => Ok(Some(OutgoingFile { content: content?, modified: metadata.modified })),
            }
        })?;
        Ok(listing)
    }

    /// Receives up to `max_bytes` of content. Each file is replaced in one step, and removals come last, so an
    /// interrupted transfer loses nothing. Returns the paths that have changed.
    pub fn receive(&mut self, stream: &UnixStream, mode: UpdateMode, max_bytes: u64) -> io::Result<BTreeSet<RelPath>> {
        let tree = self.open()?;
        let current =
            if mode == UpdateMode::Exact { self.list(&tree, |_, _| Selection::Keep)? } else { Listing::new() };
        let incoming = Incoming::compare(stream, &current)?;
        let is_wanted = |path: &RelPath| mode != UpdateMode::AddMissing || matches!(tree.metadata(path), Ok(None));
        for (path, entry) in incoming.changed.iter().filter(|(path, _)| is_wanted(path)) {
            match entry {
                Entry::Directory { is_opaque } => make_directory(&tree, path, *is_opaque)?,
                Entry::Whiteout => remove(&tree, path).and_then(|()| tree.white_out(path))?,
                Entry::File(_) => {}
            }
        }
        let mut bytes_left = max_bytes;
        incoming.receive(
            |path, _| is_wanted(path),
            |path, file, modified, content| {
                let mut content = content.take(bytes_left);
                self.replace_file(&tree, path, file.kind, modified, &mut content)?;
                bytes_left = content.limit();
                if bytes_left == 0 { Err(invalid("its files are larger than the role's limits.disk")) } else { Ok(()) }
            },
        )?;
        incoming.removed.iter().try_for_each(|path| remove(&tree, path))?;
        Ok(incoming.changed.into_keys().collect())
    }

    fn open(&self) -> io::Result<FileTree> {
        fs::create_dir_all(&self.root)?;
        FileTree::open(&self.root)
    }

    fn may_skip(&self, error: &io::Error) -> bool {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => true,
            ErrorKind::PermissionDenied => !self.may_change_modes,
            _ => false,
        }
    }

    fn list(
        &mut self,
        tree: &FileTree,
        mut select: impl FnMut(&RelPath, EntryKind) -> Selection,
    ) -> io::Result<Listing> {
        let mut listing = Listing::new();
        let mut pending = vec![RelPath::root()];
        if self.may_change_modes {
            tree.set_mode(&RelPath::root(), 0o700)?;
        }
        while let Some(directory) = pending.pop() {
            let entries = match tree.entries(&directory) {
                Err(error) if self.may_skip(&error) && !directory.is_root() => continue,
                entries => entries?,
            };
            for (path, metadata) in entries {
                let selection = select(&path, metadata.kind);
                if selection == Selection::Skip {
                    continue;
                }
                let needed_mode = match metadata.kind {
                    EntryKind::Directory => 0o500,
                    EntryKind::File => 0o400,
                    _ => 0,
                };
                if self.may_change_modes && metadata.mode & needed_mode != needed_mode {
                    tree.set_mode(&path, metadata.mode | needed_mode)?;
                }
                if metadata.kind == EntryKind::Directory && path.as_bytes().len() < MAX_DIRECTORY_PATH_BYTES {
                    pending.push(path.clone());
                }
                if selection == Selection::Keep {
                    let searched: Vec<_> =
                        path.directories().rev().take_while(|it| !listing.contains_key(it)).collect();
                    for parent in searched {
                        let is_opaque = is_opaque(tree, &parent);
                        listing.insert(parent, Entry::Directory { is_opaque });
                    }
                    let entry = self.entry(tree, &path, &metadata)?;
                    listing.insert(path, entry);
                }
            }
        }
        self.hashes.retain(|path, _| listing.contains_key(path));
        Ok(listing)
    }

    fn entry(&mut self, tree: &FileTree, path: &RelPath, metadata: &FileMetadata) -> io::Result<Entry> {
        let kind = match metadata.file_kind() {
            Some(kind) => kind,
            None if metadata.kind == EntryKind::Directory => {
                return Ok(Entry::Directory { is_opaque: is_opaque(tree, path) });
            }
            // A socket or a pipe cannot be part of a change, but it hides the base's file as a whiteout does.
            None => return Ok(Entry::Whiteout),
        };
        if let Some((_, id)) = self.hashes.get(path).filter(|(known, _)| known == metadata) {
            return Ok(Entry::File(FileEntry { kind, id: *id, is_source: false }));
        }
        let is_settled = metadata.changed.0 + SETTLING_SECONDS <= jiff::Timestamp::now().as_second();
        let content = match tree.open_content(path, kind).and_then(|content| copy_hashing(content, io::sink())) {
            Err(error) if self.may_skip(&error) => None,
            hashed => Some(hashed?.0),
        };
        // The time counts too, because a test report that is written again must arrive again.
        let id = Digest::of(format!("{content:?} {:?}", metadata.modified).as_bytes());
        if is_settled && content.is_some() {
            self.hashes.insert(path.clone(), (*metadata, id));
        }
        Ok(Entry::File(FileEntry { kind, id, is_source: false }))
    }

    /// Writes a file beside the root, and then moves it into place.
    fn replace_file(
        &self,
        tree: &FileTree,
        path: &RelPath,
        kind: FileKind,
        modified: FileTime,
        content: &mut impl Read,
    ) -> io::Result<()> {
        const MAX_LINK_BYTES: u64 = 4096;
        let draft = self.root.with_extension("incoming");
        let beside = FileTree::open(draft.parent().unwrap_or(&draft))?;
        let name = RelPath::new(draft.file_name().unwrap_or_default().as_encoded_bytes());
        remove(&beside, &name)?;
        match kind {
            FileKind::File { mode } => beside.create(&name, FileKind::file(mode), |out| io::copy(content, out))?,
            FileKind::Link => beside.create(&name, kind, |out| io::copy(&mut content.take(MAX_LINK_BYTES), out))?,
        };
        if self.keeps_times {
            beside.set_modified(&name, modified)?;
        }
        if tree.metadata(path)?.is_some_and(|metadata| metadata.kind == EntryKind::Directory) {
            remove(tree, path)?;
        }
        in_parent(tree, path, |destination| fs::rename(&draft, destination))
    }
}

fn make_directory(tree: &FileTree, path: &RelPath, should_be_opaque: bool) -> io::Result<()> {
    if tree.metadata(path)?.is_some_and(|metadata| metadata.kind != EntryKind::Directory) {
        tree.remove_file(path)?;
    }
    tree.create_dir_all(path)?;
    match (is_opaque(tree, path), should_be_opaque) {
        (false, true) => {
            rustix::fs::fsetxattr(tree.open_directory(path)?, OPAQUE_ATTRIBUTE, b"y", XattrFlags::empty())?
        }
        (true, false) => rustix::fs::fremovexattr(tree.open_directory(path)?, OPAQUE_ATTRIBUTE)?,
        _ => {}
    }
    Ok(())
}

fn remove(tree: &FileTree, path: &RelPath) -> io::Result<()> {
    match tree.metadata(path)? {
        Some(metadata) if metadata.kind == EntryKind::Directory => in_parent(tree, path, remove_tree),
        Some(_) => tree.remove_file(path),
        None => Ok(()),
    }
}

/// Calls `action` with a form of `path` that goes through no symlink.
fn in_parent(tree: &FileTree, path: &RelPath, action: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let parent = tree.open_directory(&path.parent())?;
    action(&Path::new(&fd_path(&parent)).join(path.name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers `listing` to a directory that holds a link to a canary directory. Returns the receiver's result.
    fn offer(listing: &[(&str, Entry)], content: &'static str, max_bytes: u64) -> io::Result<()> {
        let scratch = tempfile::tempdir().unwrap();
        let canary = scratch.path().join("canary");
        fs::create_dir(&canary).unwrap();
        fs::write(canary.join("file"), "safe").unwrap();
        fs::create_dir(scratch.path().join("copy")).unwrap();
        std::os::unix::fs::symlink(&canary, scratch.path().join("copy/link")).unwrap();
        let listing: Listing = listing.iter().map(|(path, entry)| (RelPath::new(path), *entry)).collect();
        let (near, far) = UnixStream::pair().unwrap();
        let open = move |_: &RelPath, _: &FileEntry| {
            Ok(Some(OutgoingFile { content: Box::new(content.as_bytes()), modified: (1, 0) }))
        };
        std::thread::spawn(move || super::super::send(&far, &listing, open));
        let result = MirroredDirectory::new(scratch.path().join("copy")).receive(&near, UpdateMode::Exact, max_bytes);
        assert_eq!(fs::read_to_string(canary.join("file")).unwrap(), "safe");
        result.map(drop)
    }

    #[test]
    fn a_sender_can_neither_leave_the_directory_nor_fill_the_disk() {
        let file = Entry::File(FileEntry { kind: FileKind::file(0o644), id: Digest::of(b"x"), is_source: false });
        offer(&[("plain", file)], "content", 100).unwrap();
        for path in ["../canary/file", "link/file", "..", ""] {
            for entry in [file, Entry::Whiteout, Entry::Directory { is_opaque: true }] {
                assert!(offer(&[(path, entry)], "content", 100).is_err(), "{path} {entry:?}");
            }
        }
        assert!(offer(&[("one", file), ("two", file)], "content", 10).is_err());
    }
}
