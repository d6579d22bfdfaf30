//! Writing one layer of a base: whatever differs between the real tree and the layers before it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};

use super::git::Piece;
use super::manifest::{Manifest, Pinned};
use super::survey::{Seen, Survey};
use super::tree::{Status, Tree};
use crate::domain::change::{Digest, Form, Version};
use crate::domain::path::RelPath;
use crate::store::blobs::copy_hashing;

/// Some file systems keep times to no better than two seconds.
const SETTLING_SECONDS: i64 = 3;

pub struct LayerWriter<'a> {
    pub project: &'a Tree,
    pub survey: &'a Survey,
    pub before: &'a Manifest,
    pub layer: &'a Tree,
    /// When the survey began.
    pub began: i64,
}

/// The manifest has no entry for the new layer yet, which may have stayed empty.
pub struct Written {
    pub manifest: Manifest,
    pub unreadable: Vec<RelPath>,
}

impl LayerWriter<'_> {
    pub fn write(&self) -> io::Result<Written> {
        let mut manifest = Manifest {
            layers: self.before.layers.clone(),
            folders: self.survey.folders.keys().cloned().collect(),
            erased: self.before.erased.clone(),
            shared: self.survey.shared.clone(),
            object_stores: self.survey.object_stores.clone(),
            ..Manifest::default()
        };
        let mut unreadable = Vec::new();
        let mut touched: BTreeSet<RelPath> = manifest.folders.difference(&self.before.folders).cloned().collect();
        touched.iter().try_for_each(|folder| self.layer.make_folders(folder))?;

        // Both lists are sorted, and so is the one that they make.
        let (mut earlier, mut files, mut gone) =
            (self.before.files.iter().peekable(), Vec::with_capacity(self.survey.files.len()), Vec::new());
        for (path, seen) in &self.survey.files {
            gone.extend(std::iter::from_fn(|| earlier.next_if(|(old, _)| *old < path)).map(|(old, _)| old));
            let old = earlier.next_if(|(old, _)| *old == path);
            let pinned = match old.and_then(|(_, pinned)| self.unchanged(path, pinned, seen)) {
                Some(pinned) => pinned,
                None => match self.open(path, seen) {
                    Ok(content) => {
                        touched.insert(path.parent());
                        self.copy(path, seen, content)?
                    }
                    Err(error) => {
                        unreadable.extend((error.kind() != io::ErrorKind::NotFound).then(|| path.clone()));
                        gone.extend(old.map(|(path, _)| path));
                        continue;
                    }
                },
            };
            files.push((path.clone(), pinned));
        }
        manifest.files = files.into_iter().collect();

        let files_gone = gone.into_iter().chain(earlier.map(|(path, _)| path));
        let gone: Vec<_> = files_gone.chain(self.before.folders.difference(&manifest.folders)).cloned().collect();
        for path in gone.into_iter().filter(|path| path.parent().is_root() || manifest.folders.contains(&path.parent()))
        {
            if !manifest.files.contains_key(&path) && !manifest.folders.contains(&path) {
                self.layer.white_out(&path)?;
            }
            touched.insert(path.parent());
            manifest.erased.insert(path);
        }

        // cargo, for one, also looks at the times of folders.
        let touched: BTreeSet<_> = touched.iter().flat_map(|folder| folder.folders().chain([folder.clone()])).collect();
        for (folder, status) in touched.iter().filter_map(|folder| self.survey.folders.get_key_value(folder)) {
            self.layer.set_mode(folder, status.mode & 0o777 | 0o700)?;
            self.layer.set_modified(folder, status.modified)?;
        }
        Ok(Written { manifest, unreadable })
    }

    fn unchanged(&self, path: &RelPath, pinned: &Pinned, seen: &Seen) -> Option<Pinned> {
        let same = match &seen.piece {
            None => pinned.is_current(self.project, path, &seen.status),
            Some(Piece::Made(bytes)) => Digest::of(bytes) == pinned.version.content,
            Some(Piece::Copy(_)) if pinned.settled && pinned.status == seen.status => true,
            Some(Piece::Copy(file)) => {
                std::fs::read(file).is_ok_and(|bytes| Digest::of(&bytes) == pinned.version.content)
            }
        };
        same.then_some(Pinned {
            status: seen.status,
            settled: self.is_settled(&seen.status),
            source: seen.source,
            ..*pinned
        })
    }

    fn open<'s>(&self, path: &RelPath, seen: &'s Seen) -> io::Result<Box<dyn Read + 's>> {
        Ok(match &seen.piece {
            None => self.project.content(path, form(&seen.status))?,
            Some(Piece::Copy(file)) => Box::new(File::open(file)?),
            Some(Piece::Made(bytes)) => Box::new(&bytes[..]),
        })
    }

    fn copy(&self, path: &RelPath, seen: &Seen, content: impl Read) -> io::Result<Pinned> {
        let form = form(&seen.status);
        self.layer.make_folders(&path.parent())?;
        let (content, _) = self.layer.create(path, form, |out| copy_hashing(content, out))?;
        // A file that was written while it was copied must not keep a time from before that.
        let now = if seen.piece.is_none() { self.project.status(path).ok().flatten() } else { None };
        let status = now.unwrap_or(seen.status);
        self.layer.set_modified(path, status.modified)?;
        let (settled, layer) = (self.is_settled(&status), self.before.layers.len());
        Ok(Pinned { version: Version { form, content }, status, settled, source: seen.source, layer })
    }

    fn is_settled(&self, status: &Status) -> bool {
        status.changed.0.saturating_add(SETTLING_SECONDS) <= self.began
    }
}

fn form(status: &Status) -> Form {
    status.form().unwrap_or(Form::Link)
}
