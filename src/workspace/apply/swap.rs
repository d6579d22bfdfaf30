//! Replaces one file of the user's project without losing a save that the user makes at the same moment.
//!
//! A file is never overwritten. Its replacement is written beside it under a hidden name, the *slot*, and the two are
//! exchanged in one step. The slot then holds whatever was displaced, and it is deleted only if checkrein has stored
//! that content. All the hidden names are derived from the path, so they can be found again after a crash.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use crate::domain::change::{Digest, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::os::flush::FlushBatch;
use crate::workspace::blobs::BlobStore;
use crate::workspace::tree::{EntryKind, FileMetadata, FileTree};

const PREFIX: &str = ".checkrein-";

/// How long a program that is in the middle of saving a file gets to finish.
const WRITER_TIMEOUT: Duration = Duration::from_millis(500);

/// A function that returns false if some process has the file open for writing. If it returns true, new writers wait
/// until the file is closed.
pub type KeepWritersOut = fn(&File) -> bool;

/// Why a file was left alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SwapObstacle {
    /// The file does not have the expected content.
    Changed,
    /// A program has the file open for writing. Whatever it wrote next would go to a file that no longer has a name.
    OpenForWriting,
}

/// The result of a file operation that may find a reason to leave the file alone.
pub type SwapResult<T = ()> = io::Result<Result<T, SwapObstacle>>;

/// One path of the project, with the hidden names beside it.
pub struct SwapSlot<'a> {
    tree: &'a FileTree,
    keep_writers_out: KeepWritersOut,
    path: &'a RelPath,
    /// The name under which new content is written before it moves to the slot. It never holds a file of the user's.
    draft: RelPath,
    /// The name that holds the incoming file before the exchange, and the displaced file after it.
    slot: RelPath,
    /// The name that holds the incoming file for a moment, on a file system that cannot exchange two names in one step.
    spare: RelPath,
}

/// A file or link that has just been found to hold the expected content.
struct InspectedFile {
    inode: u64,
    /// The open file, which keeps writers out until it is dropped. This is `None` for a symlink.
    file: Option<File>,
}

/// Returns whether `name` is one of the hidden names that exist only while a change is being written.
pub fn is_temporary(name: &OsStr) -> bool {
    let Some(rest) = name.as_bytes().strip_prefix(PREFIX.as_bytes()) else { return false };
    rest.split_at_checked(16).is_some_and(|(hash, suffix)| {
        hash.iter().all(u8::is_ascii_hexdigit) && matches!(suffix, b"" | b".slot" | b".spare")
    })
}

impl<'a> SwapSlot<'a> {
    pub fn beside(tree: &'a FileTree, path: &'a RelPath, keep_writers_out: KeepWritersOut) -> Self {
        let hash = Digest::of(path.as_bytes()).short();
        let hidden = |suffix: &str| path.parent().join(format!("{PREFIX}{hash}{suffix}"));
        Self { tree, keep_writers_out, path, draft: hidden(""), slot: hidden(".slot"), spare: hidden(".spare") }
    }

    /// Returns the version of the file that is in the slot, if any.
    pub fn version(&self) -> io::Result<Option<FileVersion>> {
        self.tree.version(&self.slot)
    }

    /// Writes `version` under the draft's name. [`Self::sync_draft`] and [`Self::fill_from_draft`] must follow.
    pub fn write_draft(&self, version: FileVersion, blobs: &BlobStore) -> io::Result<()> {
        let FileKind::File { mode } = version.kind else {
            return self.tree.create(&self.draft, version.kind, |out| blobs.copy_to(version.content, out));
        };
        let mut draft = self.tree.create_file(&self.draft)?;
        blobs.copy_to(version.content, &mut draft)?;
        draft.set_permissions(Permissions::from_mode(mode))?;
        self.keep_owner(&draft)
    }

    /// Waits until the draft is on the disk. A link gets there with its directory.
    pub fn sync_draft(&self, version: FileVersion, batch: &mut FlushBatch) -> io::Result<()> {
        if version.kind == FileKind::Link { Ok(()) } else { batch.sync(&self.tree.open_file(&self.draft)?) }
    }

    /// Moves the draft into the empty slot.
    pub fn fill_from_draft(&self) -> io::Result<()> {
        self.tree.rename_without_replacing(&self.draft, &self.slot)
    }

    /// Exchanges the path and the slot, provided that the path holds `expected`. If the slot is empty, this moves the
    /// file into it, which deletes the path.
    pub fn swap(&self, expected: Option<FileVersion>) -> SwapResult {
        let Some(expected) = expected else {
            return match self.tree.rename_without_replacing(&self.slot, self.path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(Err(SwapObstacle::Changed)),
                moved => moved.map(Ok),
            };
        };
        let inspected = match self.inspect(self.path, &[Some(expected)])? {
            Ok(inspected) => inspected,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let is_deletion = self.tree.metadata(&self.slot)?.is_none();
        let move_or_exchange =
            |from, to| if is_deletion { self.tree.rename_without_replacing(from, to) } else { self.exchange() };
        match move_or_exchange(self.path, &self.slot) {
            Err(error) if is_lost_race(&error) => return Ok(Err(SwapObstacle::Changed)),
            result => result?,
        }
        // An editor may have renamed a new file into place since the inspection, or begun to open the old one.
        let is_same_file = self.tree.metadata(&self.slot)?.is_some_and(|metadata| metadata.inode == inspected.inode);
        if is_same_file && inspected.file.as_ref().is_none_or(self.keep_writers_out) {
            return Ok(Ok(()));
        }
        match move_or_exchange(&self.slot, self.path) {
            // Yet another save has arrived. The earlier one stays in the slot, and `clear` keeps it.
            Err(error) if is_lost_race(&error) => {}
            result => result?,
        }
        Ok(Err(SwapObstacle::Changed))
    }

    /// Deletes what the slot holds, provided that it is one of the `stored` versions, whose content is safe in a blob.
    pub fn discard(&self, stored: &[Option<FileVersion>]) -> SwapResult {
        self.discard_name(&self.slot, stored)
    }

    /// Removes every hidden name. A file that is not one of the `stored` versions is given a visible name instead, and
    /// those names are returned.
    pub fn clear(&self, stored: &[Option<FileVersion>]) -> io::Result<Vec<RelPath>> {
        let mut kept = Vec::new();
        for hidden in [&self.slot, &self.spare] {
            if self.discard_name(hidden, stored)?.is_err() {
                kept.push(self.rename_to_visible(hidden)?);
            }
        }
        Ok(kept)
    }

    /// Removes a half-written draft, and completes or reverses an exchange that stopped between two of its renames.
    pub fn recover(&self) -> io::Result<()> {
        let exists = |path| self.tree.metadata(path).map(|metadata| metadata.is_some());
        if exists(&self.draft)? {
            self.tree.remove_file(&self.draft)?;
        }
        if exists(&self.spare)? {
            let destination = if exists(&self.slot)? { self.path } else { &self.slot };
            match self.tree.rename_without_replacing(&self.spare, destination) {
                // The user has saved a file there since, so `clear` decides what happens to the spare.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                moved => moved?,
            }
        }
        Ok(())
    }

    fn discard_name(&self, hidden: &RelPath, stored: &[Option<FileVersion>]) -> SwapResult {
        if self.tree.metadata(hidden)?.is_none() {
            return Ok(Ok(()));
        }
        match self.inspect(hidden, stored)? {
            Ok(_keeps_writers_out) => self.tree.remove_file(hidden).map(Ok),
            Err(obstacle) => Ok(Err(obstacle)),
        }
    }

    /// Checks that `path` holds one of the `expected` versions, and that no program is writing to it.
    fn inspect(&self, path: &RelPath, expected: &[Option<FileVersion>]) -> SwapResult<InspectedFile> {
        let Some(metadata) = self.tree.metadata(path)? else { return Ok(Err(SwapObstacle::Changed)) };
        let mut inspected = InspectedFile { inode: metadata.inode, file: None };
        if metadata.kind == EntryKind::File {
            let file = match self.tree.open_file(path) {
                Err(error) if is_lost_race(&error) => return Ok(Err(SwapObstacle::Changed)),
                opened => opened?,
            };
            let deadline = Instant::now() + WRITER_TIMEOUT;
            while !(self.keep_writers_out)(&file) {
                if Instant::now() >= deadline {
                    return Ok(Err(SwapObstacle::OpenForWriting));
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            inspected = InspectedFile { inode: FileMetadata::of(&file)?.inode, file: Some(file) };
        }
        let found = self.tree.version(path)?;
        Ok(if found.is_some() && expected.contains(&found) { Ok(inspected) } else { Err(SwapObstacle::Changed) })
    }

    /// Exchanges the slot and the path: in one step if the file system can, and otherwise through the spare name.
    fn exchange(&self) -> io::Result<()> {
        match self.tree.exchange(&self.slot, self.path) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.tree.rename_without_replacing(&self.slot, &self.spare)?;
                self.tree.rename_without_replacing(self.path, &self.slot)?;
                self.tree.rename_without_replacing(&self.spare, self.path)
            }
            exchanged => exchanged,
        }
    }

    /// Renames a hidden file to the first free name of the form `NAME.saved-N`, and returns that name.
    fn rename_to_visible(&self, hidden: &RelPath) -> io::Result<RelPath> {
        // This leaves room for the suffix within the 255 bytes that a name may have.
        let name = self.path.name().as_bytes();
        let name = &name[..name.len().min(200)];
        let mut number = 1u64;
        loop {
            let visible = [name, format!(".saved-{number}").as_bytes()].concat();
            let visible = self.path.parent().join(OsStr::from_bytes(&visible));
            match self.tree.rename_without_replacing(hidden, &visible) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
                renamed => return renamed.map(|()| visible),
            }
        }
    }

    /// Gives `draft` the owner of the file that it replaces, or of its directory. An apply by root would otherwise take
    /// a file away from its owner.
    fn keep_owner(&self, draft: &File) -> io::Result<()> {
        let earlier = match self.tree.metadata(self.path)? {
            Some(metadata) if metadata.kind == EntryKind::File => Some(metadata),
            _ => self.tree.metadata(&self.path.parent())?,
        };
        if let Some(FileMetadata { owner: (user, group), .. }) = earlier {
            // Only root may give a file away. For other users the file becomes theirs, as it would in an editor.
            let _ = std::os::unix::fs::fchown(draft, Some(user), Some(group));
        }
        Ok(())
    }
}

/// Returns whether `error` means that another program has just created or removed the name that was about to be used.
fn is_lost_race(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists)
}
