//! Writing a merged change to the real tree: all of it or none, whenever the writer dies.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::tree::{Kind, Tree};
use crate::config::places::Places;
use crate::domain::change::{Change, Digest, FileChange, Version};
use crate::domain::path::RelPath;
use crate::domain::run::RunKey;
use crate::domain::text;
use crate::error::{Attempt, Error, Result};
use crate::ipc::lock::Lock;
use crate::store::blobs::{Blobs, copy_hashing};

/// The right to write to one project. There is one at a time.
pub struct Applier<'a> {
    tree: Tree,
    journal: PathBuf,
    blobs: &'a Blobs,
    _turn: Lock,
}

#[derive(Serialize, Deserialize)]
struct Journal {
    run: RunKey,
    /// Which of the run's writes this is.
    number: u32,
    change: Change,
}

type Step<'a> = (&'a RelPath, Option<Version>);

impl<'a> Applier<'a> {
    pub fn wait_for_turn(places: &Places, project: &Path, blobs: &'a Blobs) -> Result<Self> {
        let folder = places.applies(project);
        let turn =
            fs::create_dir_all(&folder).and_then(|()| Lock::wait(&folder.join("lock"))).cannot("lock the project")?;
        let tree = Tree::open(project).cannot(format_args!("open the project {}", project.display()))?;
        Ok(Self { tree, journal: folder.join("journal"), blobs, _turn: turn })
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// The run whose write was begun and not closed, with that write's number.
    pub fn unfinished(&self) -> Result<Option<(RunKey, u32)>> {
        Ok(self.read_journal()?.map(|journal| (journal.run, journal.number)))
    }

    /// Reads the tree, and gives the paths of `change` that do not hold its `side`.
    pub fn differing(&self, change: &Change, side: impl Fn(&FileChange) -> Option<Version>) -> Vec<RelPath> {
        let differing = change.files.iter().filter(|file| self.version(&file.path).ok() != Some(side(file)));
        differing.map(|file| file.path.clone()).collect()
    }

    /// Writes `change`, whose old side the tree must hold. Follow it with [`Self::close`] or [`Self::take_back`].
    pub fn write(&self, run: RunKey, number: u32, change: &Change) -> Result<()> {
        self.blobs
            .sync()
            .and_then(|()| self.write_journal(&Journal { run, number, change: change.clone() }))
            .cannot("write the journal of the apply")?;
        self.put(change.files.iter().map(|file| (&file.path, file.new)).collect(), &change.folders)
    }

    /// Undoes the journalled apply, except where the developer has edited a file since.
    pub fn take_back(&self) -> Result<()> {
        let Some(Journal { change, .. }) = self.read_journal()? else { return Ok(()) };
        for file in &change.files {
            let _ = self.tree.remove_file(&draft(&file.path));
        }
        let written = change.files.iter().filter(|file| self.version(&file.path).ok() == Some(file.new));
        self.put(written.map(|file| (&file.path, file.old)).collect(), &change.folders)?;
        let added = change.files.iter().filter(|file| file.old.is_none());
        added.for_each(|file| self.prune(&file.path));
        self.close()
    }

    pub fn close(&self) -> Result<()> {
        fs::remove_file(&self.journal)
            .and_then(|()| self.sync_journal_folder())
            .cannot("close the journal of the apply")
    }

    /// Deletions go first, so that a file can take the place of a folder and the reverse.
    fn put(&self, steps: Vec<Step<'_>>, modes: &[(RelPath, u32)]) -> Result<()> {
        let deleted: Vec<_> = steps.iter().filter(|(_, version)| version.is_none()).map(|(path, _)| *path).collect();
        for path in &deleted {
            self.tree.remove_file(path).cannot(format_args!("delete {path}"))?;
        }
        for (path, version) in steps.iter().filter_map(|(path, version)| Some((path, (*version)?))) {
            self.make_folders(path, modes)
                .and_then(|()| self.put_file(path, version))
                .cannot(format_args!("write {path}"))?;
        }
        deleted.iter().for_each(|path| self.prune(path));
        let folders: BTreeSet<_> = steps.iter().flat_map(|(path, _)| path.folders().chain([RelPath::root()])).collect();
        let mut remaining = folders.iter().filter_map(|folder| self.tree.folder(folder).ok());
        remaining.try_for_each(|folder| folder.sync_all()).cannot("sync the project")
    }

    /// One that comes back is no more open than it was.
    fn make_folders(&self, path: &RelPath, modes: &[(RelPath, u32)]) -> io::Result<()> {
        for folder in path.folders().filter(|folder| self.tree.folder(folder).is_err()) {
            self.tree.make_folders(&folder)?;
            modes
                .iter()
                .find(|(known, _)| *known == folder)
                .map_or(Ok(()), |(_, mode)| self.tree.set_mode(&folder, mode | 0o700))?;
        }
        Ok(())
    }

    fn put_file(&self, path: &RelPath, version: Version) -> io::Result<()> {
        let draft = draft(path);

        self.tree.create(&draft, version.form, |out| self.blobs.copy_to(version.content, out))?;
        if let Ok(file) = self.tree.file(&draft) {
            self.keep_owner(path, &file);
            file.sync_all()?;
        }
        if self.tree.status(path)?.is_some_and(|status| status.kind == Kind::Folder) {
            self.remove_folders(path)?;
        }
        self.tree.rename(&draft, path)
    }

    /// Matters to root, whose apply would otherwise take a file away from its owner.
    fn keep_owner(&self, path: &RelPath, draft: &File) {
        use std::os::unix::fs::{MetadataExt, fchown};
        let earlier = self.tree.file(path).or_else(|_| self.tree.folder(&path.parent()));
        if let Ok(earlier) = earlier.and_then(|earlier| earlier.metadata()) {
            let _ = fchown(draft, Some(earlier.uid()), Some(earlier.gid()));
        }
    }

    /// Fails unless there are only folders in `folder`.
    fn remove_folders(&self, folder: &RelPath) -> io::Result<()> {
        self.tree.entries(folder)?.iter().try_for_each(|(inner, _)| self.remove_folders(inner))?;
        self.tree.remove_empty_folder(folder)
    }

    /// Removes the folders that `path` has left empty.
    fn prune(&self, path: &RelPath) {
        path.folders().rev().for_each(|folder| drop(self.tree.remove_empty_folder(&folder)));
    }

    fn version(&self, path: &RelPath) -> io::Result<Option<Version>> {
        let Some(form) = self.tree.status(path)?.and_then(|status| status.form()) else { return Ok(None) };
        Ok(Some(Version { form, content: copy_hashing(self.tree.content(path, form)?, io::sink())?.0 }))
    }

    fn write_journal(&self, journal: &Journal) -> io::Result<()> {
        let draft = self.journal.with_extension("new");
        fs::write(&draft, serde_json::to_vec(journal)?)?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, &self.journal)?;
        self.sync_journal_folder()
    }

    fn sync_journal_folder(&self) -> io::Result<()> {
        File::open(self.journal.parent().unwrap_or(&self.journal))?.sync_all()
    }

    fn read_journal(&self) -> Result<Option<Journal>> {
        let read = match fs::read(&self.journal) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        read.cannot(format_args!("read {}", self.journal.display()))
    }
}

/// Refuses a change that would reach outside the project's own files, however it got into the store.
pub fn check_paths(change: &Change) -> Result<()> {
    let escapes = |path: &&RelPath| {
        crate::policy::files::is_reserved(path)
            || path.components().any(|part| matches!(part, b"" | b"." | b"..") || part.eq_ignore_ascii_case(b".git"))
    };
    match &change.files.iter().map(|file| &file.path).filter(escapes).collect::<Vec<_>>()[..] {
        [] => Ok(()),
        paths => Err(Error::refused(format!("no run may write {}", text::some_of(paths)))
            .hint("read it with `checkrein diff`, and make that edit yourself if you want it")),
    }
}

/// Where the new content of `path` waits to be renamed. The name can be worked out again after a crash.
fn draft(path: &RelPath) -> RelPath {
    path.parent().join(format!(".checkrein-{}", Digest::of(path.as_bytes()).short()))
}
