//! Decides what becomes of each file of a change, following the renames of both sides.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::listing::{self, SourceListing, fingerprint};
use super::renames::{self, DeletedFile, Renames};
use super::{ChangeOrigin, MergeResult, MergeTarget, Merger};
use crate::domain::change::conflict::{Conflict, ConflictKind, ConflictVersions};
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;

/// One merge in progress.
pub(super) struct FileMerge<'a> {
    pub merger: &'a Merger<'a>,
    pub target: &'a MergeTarget<'a>,
    pub change: &'a Change,
    origin: ChangeOrigin<'a>,
    // These three take time to work out, and most merges need none of them.
    listing: OnceCell<Option<SourceListing>>,
    my_renames: OnceCell<Renames>,
    their_renames: OnceCell<Renames>,
    /// What the merge has decided so far.
    pub files: BTreeMap<RelPath, FileChange>,
    pub conflicts: Vec<Conflict>,
}

impl<'a> FileMerge<'a> {
    pub fn new(
        merger: &'a Merger<'a>,
        target: &'a MergeTarget<'a>,
        change: &'a Change,
        origin: ChangeOrigin<'a>,
    ) -> Self {
        Self {
            merger,
            target,
            change,
            origin,
            listing: OnceCell::new(),
            my_renames: OnceCell::new(),
            their_renames: OnceCell::new(),
            files: BTreeMap::new(),
            conflicts: Vec::new(),
        }
    }

    pub fn run(mut self) -> io::Result<MergeResult> {
        // A rename decides on an added file together with the deleted one, so the added files come last.
        let (added, others): (Vec<_>, Vec<_>) = self.change.files.iter().partition(|file| file.old.is_none());
        let mut decided = BTreeSet::new();
        for file in others.into_iter().chain(added) {
            self.merger.project.cancel.check()?;
            if !decided.contains(&file.path) {
                let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", file.path));
                decided.extend(self.merge_file(file).map_err(named)?);
            }
        }
        self.follow_directory_renames()?;
        self.find_obstacles()?;

        let files: Vec<_> = self.files.into_values().filter(|file| file.old != file.new).collect();
        // The modes of directories that may become empty are recorded, so that an undo can restore them. If a mode
        // cannot be read, the directory gets the default one.
        let emptied: BTreeSet<_> =
            files.iter().filter(|file| file.new.is_none()).flat_map(|file| file.path.directories()).collect();
        let modes = emptied.into_iter().filter_map(|path| Some((path.clone(), self.target.directory_mode(&path)?)));
        let directories = modes.chain(self.change.directories.clone()).collect();
        self.conflicts.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(MergeResult { change: Change { files, directories }, conflicts: self.conflicts })
    }

    /// Merges one file of the change. Returns the path of an added file that this has decided on too.
    fn merge_file(&mut self, file: &FileChange) -> io::Result<Option<RelPath>> {
        let path = &file.path;
        let current = self.target.version(path)?;
        if current == file.old {
            self.files.insert(path.clone(), file.clone());
            return Ok(None);
        }
        let Some(base) = file.old else {
            return self.add(path, file.new).map(|()| None);
        };
        if current.is_some() && current == file.new {
            return Ok(None);
        }
        // These say where each side has the file now.
        let my_path = if current.is_some() { Some(path.clone()) } else { self.my_renames()?.get(path).cloned() };
        let their_path = if file.new.is_some() { Some(path.clone()) } else { self.their_renames()?.get(path).cloned() };
        let mine = my_path.as_ref().map(|path| self.stored_version(path)).transpose()?.flatten();
        let theirs = their_path.as_ref().and_then(|path| self.change.file(path)?.new);
        let versions = ConflictVersions { base: Some(base), mine, theirs };
        match (my_path.zip(mine), their_path.clone().zip(theirs)) {
            (None, None) => {}
            (Some((my_path, mine)), None) if my_path == *path && is_same_in_git(mine, base) => {
                self.write(path, None)?
            }
            (Some((my_path, _)), None) => {
                let deletion = self.file_change(&my_path, None)?;
                self.report(&my_path, ConflictKind::DeletedByRun, versions, Vec::new(), Some(vec![deletion]))?;
            }
            (None, Some((their_path, _))) if their_path != *path && self.target.version(&their_path)? == theirs => {}
            (None, Some((their_path, _))) => {
                let restored = self.file_change(&their_path, theirs)?;
                self.report(&their_path, ConflictKind::DeletedInProject, versions, Vec::new(), Some(vec![restored]))?;
            }
            (Some((my_path, _)), Some((their_path, _)))
                if ![path, &their_path].contains(&&my_path) && their_path != *path =>
            {
                let moved = vec![self.file_change(&my_path, None)?, self.file_change(&their_path, theirs)?];
                self.report(&their_path, ConflictKind::RenamedInProject(my_path), versions, Vec::new(), Some(moved))?;
            }
            (Some((my_path, mine)), Some((their_path, theirs))) => {
                let final_path = if my_path == *path { &their_path } else { &my_path };
                if *final_path != my_path {
                    self.write(&my_path, None)?;
                }
                let merged = self.merger.merge_content(final_path, Some(base), mine, theirs)?;
                let my_other_file = if *final_path == my_path { None } else { self.stored_version(final_path)? };
                let their_other_file =
                    self.change.file(final_path).filter(|_| *final_path != their_path).and_then(|added| added.new);
                // The other side may have added a file of its own under the new name.
                match (merged, my_other_file, their_other_file) {
                    (Ok(merged), None, None) => self.write(final_path, Some(merged))?,
                    (Ok(merged), mine, theirs) => {
                        self.merge_additions(final_path, mine.unwrap_or(merged), theirs.unwrap_or(merged))?
                    }
                    (Err(kind), None, None) => self.report_content(final_path, kind, versions)?,
                    (Err(_), my_other, their_other) => {
                        self.merge_additions(final_path, my_other.unwrap_or(mine), their_other.unwrap_or(theirs))?
                    }
                }
                return Ok(Some(final_path.clone()));
            }
        }
        Ok(their_path)
    }

    /// Adds a file where the project has one too.
    fn add(&mut self, path: &RelPath, theirs: Option<FileVersion>) -> io::Result<()> {
        match (self.stored_version(path)?, theirs) {
            (Some(mine), Some(theirs)) => self.merge_additions(path, mine, theirs),
            _ => self.write(path, theirs),
        }
    }

    fn merge_additions(&mut self, path: &RelPath, mine: FileVersion, theirs: FileVersion) -> io::Result<()> {
        let merged = if mine != theirs && self.merger.project.policy.hides(path, false, false) {
            Err(ConflictKind::Hidden)
        } else {
            self.merger.merge_content(path, None, mine, theirs)?
        };
        match merged {
            Ok(merged) => self.write(path, Some(merged)),
            Err(kind) => {
                self.report_content(path, kind, ConflictVersions { base: None, mine: Some(mine), theirs: Some(theirs) })
            }
        }
    }

    /// Reports a conflict in the content or the mode of a file that both sides have.
    fn report_content(&mut self, path: &RelPath, mut kind: ConflictKind, versions: ConflictVersions) -> io::Result<()> {
        let keep_mine = self.file_change(path, versions.mine)?;
        let take_theirs = self.file_change(path, versions.theirs)?;
        if let ConflictKind::Lines { merged } = &mut kind {
            merged.old = keep_mine.old;
        }
        self.report(path, kind, versions, vec![keep_mine], Some(vec![take_theirs]))
    }

    /// Reports a conflict, unless the user has resolved it before.
    pub fn report(
        &mut self,
        path: &RelPath,
        kind: ConflictKind,
        versions: ConflictVersions,
        keep_mine: Vec<FileChange>,
        take_theirs: Option<Vec<FileChange>>,
    ) -> io::Result<()> {
        let conflict = Conflict { path: path.clone(), kind, versions, keep_mine, take_theirs };
        match self.earlier_resolution(&conflict)? {
            Some(files) => files.iter().try_for_each(|file| self.write(&file.path, file.new)),
            None => {
                self.conflicts.push(conflict);
                Ok(())
            }
        }
    }

    /// Returns the files with which the user has resolved `conflict`. If the project has changed other lines of the
    /// file since, the resolution is moved onto those.
    fn earlier_resolution(&self, conflict: &Conflict) -> io::Result<Option<Vec<FileChange>>> {
        let now = conflict.versions;
        for earlier in self.origin.resolutions.iter().rev().filter(|earlier| earlier.path == conflict.path) {
            if earlier.versions == now {
                return Ok(Some(earlier.files.clone()));
            }
            if let (ConflictKind::Lines { .. }, [file]) = (&conflict.kind, &earlier.files[..])
                && (ConflictVersions { mine: now.mine, ..earlier.versions }) == now
                && let (Some(before), Some(current), Some(resolved)) = (earlier.versions.mine, now.mine, file.new)
                && let Some(content) =
                    self.merger.move_resolution([before.content, current.content, resolved.content])?
            {
                return Ok(Some(vec![FileChange { new: Some(FileVersion { content, ..resolved }), ..file.clone() }]));
            }
        }
        Ok(None)
    }

    pub fn write(&mut self, path: &RelPath, new: Option<FileVersion>) -> io::Result<()> {
        self.files.insert(path.clone(), self.file_change(path, new)?);
        Ok(())
    }

    /// Returns the change from what the target has at `path` to `new`.
    pub fn file_change(&self, path: &RelPath, new: Option<FileVersion>) -> io::Result<FileChange> {
        Ok(FileChange { path: path.clone(), old: self.stored_version(path)?, new })
    }

    fn stored_version(&self, path: &RelPath) -> io::Result<Option<FileVersion>> {
        self.target.stored_version(path, self.merger.blobs)
    }

    /// Returns the source files of the change's base, if they are known.
    pub fn listing(&self) -> io::Result<Option<&SourceListing>> {
        let load = || {
            let Some(blob) = self.origin.listing else { return Ok(None) };
            let mut listing = listing::load(blob, self.change, self.merger.blobs)?;
            for path in self.origin.renamed_since {
                listing.remove(path);
            }
            Ok(Some(listing))
        };
        Ok(get_or_try_init(&self.listing, load)?.as_ref())
    }

    /// Returns the renames that the project has had since the base.
    pub fn my_renames(&self) -> io::Result<&Renames> {
        get_or_try_init(&self.my_renames, || {
            let Merger { project, blobs, .. } = *self.merger;
            let Some(before) = self.listing()? else { return Ok(Renames::new()) };
            let now = self.target.source_paths(project)?;
            let deleted = before.iter().filter(|(path, _)| !now.contains(*path)).map(|(path, fingerprint)| {
                let version = self.change.file(path).and_then(|file| file.old);
                DeletedFile { path: path.clone(), fingerprint: *fingerprint, version }
            });
            let mut added = Vec::new();
            for path in now.iter().filter(|path| !before.contains_key(*path)) {
                project.cancel.check()?;
                added.extend(self.target.version(path)?.map(|version| (path.clone(), version)));
            }
            let open = |path: &RelPath, version| self.target.open(path, version, blobs);
            renames::detect(deleted.collect(), added, open, blobs, &project.cancel)
        })
    }

    /// Returns the renames within the change.
    pub fn their_renames(&self) -> io::Result<&Renames> {
        get_or_try_init(&self.their_renames, || {
            let Merger { project, blobs, .. } = *self.merger;
            let mut deleted = Vec::new();
            let mut added = Vec::new();
            for FileChange { path, old, new } in &self.change.files {
                match (*old, *new) {
                    (Some(old), None) => {
                        let version = (self.target.version(path)? != Some(old)).then_some(old);
                        deleted.push(DeletedFile { path: path.clone(), fingerprint: fingerprint(old), version });
                    }
                    (None, Some(new)) => added.push((path.clone(), new)),
                    _ => {}
                }
            }
            let open = |_: &RelPath, version: FileVersion| -> io::Result<Box<dyn io::Read>> {
                Ok(Box::new(blobs.open(version.content)?))
            };
            renames::detect(deleted, added, open, blobs, &project.cancel)
        })
    }
}

/// Returns whether two versions differ in nothing that git records.
fn is_same_in_git(one: FileVersion, other: FileVersion) -> bool {
    let executes = |version: FileVersion| match version.kind {
        FileKind::File { mode } => Some(mode & 0o100 != 0),
        FileKind::Link => None,
    };
    one.content == other.content && executes(one) == executes(other)
}

fn get_or_try_init<T>(cell: &OnceCell<T>, init: impl FnOnce() -> io::Result<T>) -> io::Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = init()?;
    Ok(cell.get_or_init(|| value))
}
