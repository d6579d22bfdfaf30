//! Writing one layer of a base: whatever differs between the real tree and the layers before it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};

use super::manifest::{Manifest, Pinned};
use super::survey::{Seen, Survey};
use crate::domain::change::{Digest, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::os::cancel::Cancel;
use crate::workspace::blobs::copy_hashing;
use crate::workspace::git::Piece;
use crate::workspace::git::index::{self, Entry};
use crate::workspace::tree::{Status, Time, Tree};

/// Some file systems keep times to no better than two seconds.
const SETTLING_SECONDS: i64 = 3;

pub struct LayerWriter<'a> {
    pub project: &'a Tree,
    pub survey: &'a Survey,
    pub layer: &'a Tree,
    /// When the survey began.
    pub began: i64,
    pub cancel: &'a Cancel,
}

/// The manifest has no entry for the new layer yet, which may have stayed empty.
pub struct Written {
    pub manifest: Manifest,
    pub unreadable: Vec<RelPath>,
}

impl LayerWriter<'_> {
    /// Brings the `manifest` of the layers before up to date.
    pub fn write(&self, mut manifest: Manifest) -> io::Result<Written> {
        let old_directories =
            std::mem::replace(&mut manifest.directories, self.survey.directories.keys().cloned().collect());
        (manifest.shared, manifest.object_stores) = (self.survey.shared.clone(), self.survey.object_stores.clone());
        let mut touched: BTreeSet<RelPath> = manifest.directories.difference(&old_directories).cloned().collect();
        touched
            .iter()
            .try_for_each(|directory| self.cancel.check().and_then(|()| self.layer.make_directories(directory)))?;

        // Both lists are sorted.
        let (mut earlier, place) = (manifest.files.iter_mut().peekable(), manifest.layers.len());
        let (mut copied, mut gone, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
        for (path, seen) in &self.survey.files {
            self.cancel.check()?;
            gone.extend(std::iter::from_fn(|| earlier.next_if(|(old, _)| *old < path)).map(|(old, _)| old.clone()));
            let mut old = earlier.next_if(|(old, _)| *old == path).map(|(_, pinned)| pinned);
            if let Some(pinned) = old.as_mut().filter(|pinned| self.is_unchanged(path, pinned, seen)) {
                (pinned.status, pinned.settled, pinned.source) =
                    (seen.status, self.is_settled(&seen.status), seen.source);
                continue;
            }
            match self.open(path, seen) {
                Ok(content) => {
                    touched.insert(path.parent());
                    copied.push((path.clone(), self.copy(path, seen, content, place)?));
                }
                Err(error) => {
                    unreadable.extend((error.kind() != io::ErrorKind::NotFound).then(|| path.clone()));
                    gone.extend(old.map(|_| path.clone()));
                }
            }
        }
        gone.extend(earlier.map(|(path, _)| path.clone()));
        gone.iter().for_each(|path| _ = manifest.files.remove(path));
        manifest.files.extend(copied);

        gone.extend(old_directories.difference(&manifest.directories).cloned());
        for path in
            gone.into_iter().filter(|path| path.parent().is_root() || manifest.directories.contains(&path.parent()))
        {
            if !manifest.files.contains_key(&path) && !manifest.directories.contains(&path) {
                self.layer.white_out(&path)?;
            }
            touched.insert(path.parent());
            manifest.erased.insert(path);
        }

        // cargo, for one, also looks at the times of directories.
        let touched: BTreeSet<_> =
            touched.iter().flat_map(|directory| directory.directories().chain([directory.clone()])).collect();
        for (directory, status) in
            touched.iter().filter_map(|directory| self.survey.directories.get_key_value(directory))
        {
            self.layer.set_mode(directory, status.mode & 0o777 | 0o700)?;
            self.layer.set_modified(directory, status.modified)?;
        }
        Ok(Written { manifest, unreadable })
    }

    fn is_unchanged(&self, path: &RelPath, pinned: &Pinned, seen: &Seen) -> bool {
        match &seen.piece {
            None => pinned.is_current(self.project, path, &seen.status),
            Some(Piece::Made(bytes)) => Digest::of(bytes) == pinned.version.content,
            Some(Piece::Copy(_)) if pinned.settled && pinned.status == seen.status => true,
            Some(Piece::Copy(file)) => {
                std::fs::read(file).is_ok_and(|bytes| Digest::of(&bytes) == pinned.version.content)
            }
        }
    }

    fn open<'s>(&self, path: &RelPath, seen: &'s Seen) -> io::Result<Box<dyn Read + 's>> {
        Ok(match &seen.piece {
            None => self.project.content(path, form(&seen.status))?,
            Some(Piece::Copy(file)) => Box::new(File::open(file)?),
            Some(Piece::Made(bytes)) => Box::new(&bytes[..]),
        })
    }

    fn copy(&self, path: &RelPath, seen: &Seen, content: impl Read, layer: usize) -> io::Result<Pinned> {
        let form = form(&seen.status);
        self.layer.make_directories(&path.parent())?;
        let (content, _) = self.layer.create(path, form, |out| copy_hashing(self.cancel.reader(content), out))?;
        // A file that was written while it was copied must not keep a time from before that.
        let now = if seen.piece.is_none() { self.project.status(path).ok().flatten() } else { None };
        let status = now.unwrap_or(seen.status);
        let is_index = seen.piece.is_some() && path.name() == "index" && path.parent().name() == ".git";
        let earliest_edit = if is_index { self.earliest_hidden_edit(path) } else { None };
        self.layer.set_modified(path, earliest_edit.map_or(status.modified, |edit| edit.min(status.modified)))?;
        let settled = self.is_settled(&status);
        Ok(Pinned { version: FileVersion { form, content }, status, settled, source: seen.source, layer })
    }

    /// The time of the earliest entry in the index at `path` whose file was edited within the same second, and kept its
    /// size. git inside would miss that edit, and might overwrite it. But git compares the content of every file that is no
    /// older than its index, so the index gets this time.
    fn earliest_hidden_edit(&self, path: &RelPath) -> Option<Time> {
        let (git, files) = (path.parent(), &self.survey.files);
        let seen = |path: &RelPath| Some(&files[files.binary_search_by(|(known, _)| known.cmp(path)).ok()?].1);
        let Some(Piece::Made(config)) = &seen(&git.join("config")).or_else(|| seen(&git.join("common/config")))?.piece
        else {
            return None;
        };
        let root = git.parent();
        let hides_an_edit = |file: &RelPath, entry: &Entry| {
            seen(&root.join(file.as_path())).is_some_and(|seen| entry.hides_an_edit(&seen.status))
        };
        // git inside reports an index that cannot be read.
        let entries =
            index::read(self.layer.file(path).ok()?, index::id_bytes(&String::from_utf8_lossy(config)), hides_an_edit)
                .ok()?;
        entries.values().map(|entry| entry.modified).min()
    }

    fn is_settled(&self, status: &Status) -> bool {
        status.changed.0.saturating_add(SETTLING_SECONDS) <= self.began
    }
}

fn form(status: &Status) -> FileKind {
    status.form().unwrap_or(FileKind::Link)
}
