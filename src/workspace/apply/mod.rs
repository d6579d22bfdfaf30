//! Writes a merged change to the user's project. Either all of it is written or none, even if the writer dies or the
//! user saves a file at the same time.
//!
//! Each file is exchanged with a hidden file beside it, which is called its *slot*. See `swap.rs`.

mod swap;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::blobs::BlobStore;
use super::git::head::HeadMove;
use super::tree::{EntryKind, FileTree};
use crate::config::paths::Paths;
use crate::domain::change::{Change, FileChange, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::run::RunKey;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::os::flush::FlushBatch;
use crate::os::lock::FileLock;
use crate::os::parallel;
pub use swap::is_temporary;
use swap::{KeepWritersOut, SwapObstacle, SwapResult, SwapSlot};

const JOURNAL: &str = "journal";

/// Writes to one project, and holds that project's apply lock, so that there is only one writer at a time.
pub struct Applier<'a> {
    tree: FileTree,
    journal: PathBuf,
    blobs: &'a BlobStore,
    cancel: CancelToken,
    keep_writers_out: KeepWritersOut,
    _lock: FileLock,
}

/// The record of a write in progress, from which the write can be rolled back after a crash.
#[derive(Serialize, Deserialize)]
struct ApplyJournal {
    run: RunKey,
    /// The sequence number of this write among the run's applies and undos.
    number: u32,
    change: Change,
    /// The commits that the current branch gets once the write is recorded as done.
    #[serde(default)]
    head_move: Option<HeadMove>,
}

/// The files that a rollback did not restore, because the user had saved them meanwhile.
#[derive(Default)]
pub struct Rollback {
    left_as_saved: Vec<RelPath>,
    /// The new names of files that the user saved and that could not be put back, because the user had saved the same
    /// path again.
    extra_copies: Vec<RelPath>,
}

impl<'a> Applier<'a> {
    /// Waits for the project's apply lock. `cancel` ends that wait and a later [`Self::write`], but never a rollback.
    pub fn lock(
        paths: &Paths,
        project: &Path,
        blobs: &'a BlobStore,
        cancel: &CancelToken,
        keep_writers_out: KeepWritersOut,
    ) -> Result<Self> {
        Self::lock_tree(&paths.applies(project), || super::project::open(project), blobs, cancel, keep_writers_out)
    }

    /// Does the same as [`Self::lock`] for any tree, with the lock and the journal in `directory`.
    pub fn lock_tree(
        directory: &Path,
        open_tree: impl FnOnce() -> Result<FileTree>,
        blobs: &'a BlobStore,
        cancel: &CancelToken,
        keep_writers_out: KeepWritersOut,
    ) -> Result<Self> {
        fs::create_dir_all(directory).cannot("lock the project")?;
        let lock = FileLock::acquire_unless_cancelled(&directory.join("lock"), cancel).cannot("lock the project")?;
        Ok(Self {
            tree: open_tree()?,
            journal: directory.join(JOURNAL),
            blobs,
            cancel: cancel.clone(),
            keep_writers_out,
            _lock: lock,
        })
    }

    pub fn tree(&self) -> &FileTree {
        &self.tree
    }

    /// Returns the run and the sequence number of a write that was started and whose journal was never closed.
    pub fn unfinished(&self) -> Result<Option<(RunKey, u32)>> {
        Ok(self.read_journal()?.map(|journal| (journal.run, journal.number)))
    }

    /// Returns the commits that go with the write in the journal.
    pub fn head_move(&self) -> Result<Option<HeadMove>> {
        Ok(self.read_journal()?.and_then(|journal| journal.head_move))
    }

    /// Returns the paths of `change` at which the project does not have the expected version. `side` picks that
    /// version: a file's old one or its new one.
    pub fn differing_paths(
        &self,
        change: &Change,
        side: impl Fn(&FileChange) -> Option<FileVersion> + Sync,
    ) -> Result<Vec<RelPath>> {
        let differing = parallel::try_map(&change.files, |file| {
            let found = self.cancel.check().and_then(|()| self.tree.version(&file.path));
            let is_expected = found.cannot(format_args!("read {}", file.path))? == side(file);
            Result::Ok((!is_expected).then(|| file.path.clone()))
        })?;
        Ok(differing.into_iter().flatten().collect())
    }

    /// Writes `change`. It stops at the first file that does not have the change's old version at the moment when it is
    /// replaced. Follow this with [`Self::close_journal`] or [`Self::roll_back`].
    pub fn write(&self, run: RunKey, number: u32, change: &Change, head_move: Option<HeadMove>) -> Result<()> {
        let journal = ApplyJournal { run, number, change: change.clone(), head_move };
        self.blobs.sync_while(|| self.cancel.check()).cannot("write the journal of the apply")?;
        self.write_journal(&journal).cannot("write the journal of the apply")?;
        // Deletions go first, so that a file can take the place of a directory and the reverse.
        let (deleted, written): (Vec<_>, Vec<_>) = change.files.iter().partition(|file| file.new.is_none());
        parallel::try_map(&deleted, |file| self.with_slot("delete", file, |slot| slot.swap(file.old)))?;
        self.write_drafts(&written, &deleted, change)?;
        parallel::try_map(&written, |file| {
            self.with_slot("write", file, |slot| {
                slot.fill_from_draft()?;
                slot.swap(file.old)
            })
        })?;
        self.sync_directories(change).cannot("sync the project")?;
        // The displaced files are checked once more before they are deleted, since a program may have had one open when
        // it was replaced.
        let displaced: Vec<_> = change.files.iter().filter(|file| file.old.is_some()).collect();
        parallel::try_map(&displaced, |file| self.with_slot("replace", file, |slot| slot.discard(&[file.old])))?;
        for file in &deleted {
            self.remove_empty_parents(&file.path);
        }
        self.sync_directories(change).cannot("sync the project")
    }

    /// Writes the new content of each file beside it, and waits until all of it is on the disk. A power cut therefore
    /// never leaves an incomplete file under one of the project's own names.
    fn write_drafts(&self, written: &[&FileChange], deleted: &[&FileChange], change: &Change) -> Result<()> {
        parallel::try_map(written, |file| {
            if self.is_directory(&file.path).cannot(format_args!("read {}", file.path))? {
                for inner in deleted.iter().filter(|inner| inner.path.is_within(&file.path)) {
                    self.with_slot("delete", inner, |slot| slot.discard(&[inner.old]))?;
                }
            }
            self.with_slot("write", file, |slot| self.prepare_swap(slot, &file.path, file.new, change).map(Ok))
        })?;
        let mut batch = FlushBatch::of_size(written.len());
        for file in written {
            if let Some(version) = file.new {
                self.with_slot("write", file, |slot| slot.sync_draft(version, &mut batch).map(Ok))?;
            }
        }
        Ok(())
    }

    /// Rolls back the write in the journal, except for files that the user has saved since, and closes the journal.
    pub fn roll_back(&self) -> Result<Rollback> {
        let mut rollback = Rollback::default();
        let Some(ApplyJournal { change, .. }) = self.read_journal()? else { return Ok(rollback) };
        // Added files are removed first, since one of them may be where a directory has to be restored, or the reverse.
        let (added, others): (Vec<_>, Vec<_>) = change.files.iter().partition(|file| file.old.is_none());
        for files in [added, others] {
            for file in &files {
                if !self.restore(file, &change).cannot(format_args!("put {} back", file.path))? {
                    rollback.left_as_saved.push(file.path.clone());
                }
            }
            self.sync_directories(&change).cannot("sync the project")?;
            for file in &files {
                let kept = self.slot(&file.path).clear(&[file.old, file.new]);
                rollback.extra_copies.extend(kept.cannot(format_args!("clean up beside {}", file.path))?);
            }
            for file in files.iter().filter(|file| file.old.is_none()) {
                self.remove_empty_parents(&file.path);
            }
        }
        self.sync_directories(&change).cannot("sync the project")?;
        self.close_journal()?;
        Ok(rollback)
    }

    /// Deletes the journal, after which the write can no longer be rolled back.
    pub fn close_journal(&self) -> Result<()> {
        fs::remove_file(&self.journal)
            .and_then(|()| self.sync_journal_directory())
            .cannot("close the journal of the apply")
    }

    /// Calls `action` with the slot of `file`, and turns an obstacle into an error that names the file.
    fn with_slot(&self, verb: &str, file: &FileChange, action: impl FnOnce(&SwapSlot<'_>) -> SwapResult) -> Result<()> {
        let path = &file.path;
        let outcome = self.cancel.check().and_then(|()| action(&self.slot(path)));
        match outcome.cannot(format_args!("{verb} {path}"))? {
            Ok(()) => Ok(()),
            Err(SwapObstacle::Changed) => Err(concurrent_save_error(std::slice::from_ref(path))),
            Err(SwapObstacle::OpenForWriting) => {
                Err(Error::refused(format!("another program has {path} open for writing"))
                    .hint("close it there, and run the command again"))
            }
        }
    }

    /// Restores the old version of `file`. Returns false if the path holds something of the user's instead.
    fn restore(&self, file: &FileChange, change: &Change) -> io::Result<bool> {
        let slot = self.slot(&file.path);
        slot.recover()?;
        let in_slot = slot.version()?;
        let at_path = self.tree.version(&file.path)?;
        let was_never_swapped_in = in_slot.is_some() && in_slot == file.new;
        if was_never_swapped_in || at_path != file.new {
            return Ok(at_path == file.old);
        }
        // If the slot still holds the displaced file, that file is swapped back. Otherwise the old version comes from
        // the blob store.
        let from_store = if in_slot.is_none() { file.old } else { None };
        match self.prepare_swap(&slot, &file.path, from_store, change) {
            // The user has since put something of their own in the way. The old content is still in a blob.
            Err(error) if matches!(error.kind(), io::ErrorKind::NotADirectory | io::ErrorKind::DirectoryNotEmpty) => {
                return Ok(false);
            }
            prepared => prepared?,
        }
        if let Some(version) = from_store {
            slot.sync_draft(version, &mut FlushBatch::of_size(1))?;
            slot.fill_from_draft()?;
        }
        Ok(slot.swap(file.new)?.is_ok())
    }

    /// Removes any empty directories at `path`. If there is a `version`, creates the parent directories and writes it
    /// as the slot's draft.
    fn prepare_swap(
        &self,
        slot: &SwapSlot<'_>,
        path: &RelPath,
        version: Option<FileVersion>,
        change: &Change,
    ) -> io::Result<()> {
        if self.is_directory(path)? {
            self.remove_directories(path)?;
        }
        let Some(version) = version else { return Ok(()) };
        self.create_parent_directories(path, &change.directories)?;
        slot.write_draft(version, self.blobs)
    }

    fn slot<'s>(&'s self, path: &'s RelPath) -> SwapSlot<'s> {
        SwapSlot::beside(&self.tree, path, self.keep_writers_out)
    }

    fn is_directory(&self, path: &RelPath) -> io::Result<bool> {
        Ok(self.tree.metadata(path)?.is_some_and(|metadata| metadata.kind == EntryKind::Directory))
    }

    fn sync_directories(&self, change: &Change) -> io::Result<()> {
        let directories: BTreeSet<_> = change.files.iter().flat_map(|file| file.path.directories()).collect();
        let mut batch = FlushBatch::of_size(directories.len());
        for directory in directories.iter().chain([&RelPath::root()]) {
            if self.is_directory(directory)? {
                batch.sync(&self.tree.open_directory(directory)?)?;
            }
        }
        Ok(())
    }

    /// Creates the parent directories of `path`. A directory that is restored gets its mode from `modes`, so that it is
    /// no more accessible than before.
    fn create_parent_directories(&self, path: &RelPath, modes: &[(RelPath, u32)]) -> io::Result<()> {
        if self.is_directory(&path.parent())? {
            return Ok(());
        }
        for directory in path.directories() {
            match self.tree.metadata(&directory)? {
                Some(metadata) if metadata.kind == EntryKind::Directory => continue,
                Some(_) => return Err(io::ErrorKind::NotADirectory.into()),
                None => self.tree.create_dir_all(&directory)?,
            }
            if let Some((_, mode)) = modes.iter().find(|(known, _)| *known == directory) {
                self.tree.set_mode(&directory, mode | 0o700)?;
            }
        }
        Ok(())
    }

    /// Removes `directory` and the directories in it. Fails if there is anything else in it.
    fn remove_directories(&self, directory: &RelPath) -> io::Result<()> {
        for (inner, metadata) in self.tree.entries(directory)? {
            if metadata.kind == EntryKind::Directory {
                self.remove_directories(&inner)?;
            }
        }
        self.tree.remove_empty_directory(directory)
    }

    /// Removes the parent directories of `path` that are now empty.
    fn remove_empty_parents(&self, path: &RelPath) {
        for directory in path.directories().rev() {
            // This fails, as it should, for a directory that is not empty.
            let _ = self.tree.remove_empty_directory(&directory);
        }
    }

    fn write_journal(&self, journal: &ApplyJournal) -> io::Result<()> {
        let draft = self.journal.with_extension("new");
        fs::write(&draft, serde_json::to_vec(journal)?)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, &self.journal)?;
        self.sync_journal_directory()
    }

    fn sync_journal_directory(&self) -> io::Result<()> {
        File::open(self.journal.parent().unwrap_or(&self.journal))?.sync_all()
    }

    fn read_journal(&self) -> Result<Option<ApplyJournal>> {
        let read = match fs::read(&self.journal) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        read.cannot(format_args!("read {}", self.journal.display()))
    }
}

impl Rollback {
    pub fn is_complete(&self) -> bool {
        self.left_as_saved.is_empty() && self.extra_copies.is_empty()
    }

    /// Returns a sentence that tells the user what state the project is in.
    pub fn describe(&self) -> String {
        let mut description = "the project was left as it was".to_owned();
        if !self.left_as_saved.is_empty() {
            description += &format!(", apart from your own saves of {}", text::short_list(&self.left_as_saved));
        }
        if !self.extra_copies.is_empty() {
            description += &format!("; a further save of yours is kept as {}", text::short_list(&self.extra_copies));
        }
        description
    }
}

/// Returns the error for `paths` that another program wrote to during an apply or an undo.
pub fn concurrent_save_error(paths: &[RelPath]) -> Error {
    Error::refused(format!("{} changed while checkrein was writing to the project", text::short_list(paths)))
        .hint("run the command again to merge with that save")
}

/// Moves the journal of an interrupted apply, when the project has moved from one path to another.
pub fn move_journal(paths: &Paths, from: &Path, to: &Path) -> io::Result<()> {
    let old = paths.applies(from).join(JOURNAL);
    let new = paths.applies(to).join(JOURNAL);
    // A held lock means that the apply is still running, and will close its own journal.
    if old.try_exists()? && !new.try_exists()? && FileLock::try_acquire(&old.with_file_name("lock"))?.is_some() {
        fs::create_dir_all(paths.applies(to))?;
        fs::rename(old, new)?;
    }
    Ok(())
}

/// Refuses a change that would reach outside the project's own files, however it got into the store.
pub fn check_paths(change: &Change) -> Result<()> {
    let escapes = |path: &&RelPath| {
        crate::policy::files::is_reserved(path)
            || path.components().any(|part| matches!(part, b"" | b"." | b"..") || part.eq_ignore_ascii_case(b".git"))
            || is_temporary(path.name())
    };
    let forbidden: Vec<_> = change.files.iter().map(|file| &file.path).filter(escapes).collect();
    if forbidden.is_empty() {
        return Ok(());
    }
    Err(Error::refused(format!("no run may write {}", text::short_list(&forbidden)))
        .hint("read it with `checkrein diff`, and make that edit yourself if you want it"))
}
