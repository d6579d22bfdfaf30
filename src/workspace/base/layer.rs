//! Writes one layer of a base, which holds whatever differs between the real tree and the earlier layers.

use std::collections::BTreeSet;
use std::io;

use super::copier::{CopiedFile, FileCopier, OnCopyProgress};
use super::manifest::{BaseFile, BaseManifest};
use super::scan::{ProjectScan, ScannedFile};
use crate::domain::change::Digest;
use crate::domain::path::RelPath;
use crate::os::cancel::CancelToken;
use crate::workspace::git::GitFileSource;
use crate::workspace::git::index::{self, IndexEntry};
use crate::workspace::tree::{FileMetadata, FileTime, FileTree};

/// How long ago a file must have last changed for any later write to give it a different timestamp. Some file systems
/// round times to two seconds.
const SETTLING_SECONDS: i64 = 3;

/// Fills the empty directory `layer` from a scan of the project.
pub struct LayerWriter<'a> {
    pub project: &'a FileTree,
    pub scan: &'a ProjectScan,
    pub layer: &'a FileTree,
    /// When the scan started, in Unix seconds.
    pub scan_started_at: i64,
    pub cancel: &'a CancelToken,
    pub on_progress: OnCopyProgress<'a>,
}

/// The result of writing a layer.
pub struct WrittenLayer {
    /// The updated manifest. It does not list the new layer yet, because that may have stayed empty.
    pub manifest: BaseManifest,
    /// The files that were left out because they could not be read.
    pub unreadable: Vec<RelPath>,
}

impl LayerWriter<'_> {
    /// Writes the layer, and updates `manifest`, which describes the earlier layers.
    pub fn write(&self, mut manifest: BaseManifest) -> io::Result<WrittenLayer> {
        let old_directories =
            std::mem::replace(&mut manifest.directories, self.scan.directories.keys().cloned().collect());
        manifest.shared = self.scan.shared.clone();
        manifest.object_stores = self.scan.object_stores.clone();
        let mut touched: BTreeSet<RelPath> = manifest.directories.difference(&old_directories).cloned().collect();
        for directory in &touched {
            self.cancel.check()?;
            self.layer.create_dir_all(directory)?;
        }

        // The manifest's files and the scanned files are both sorted, so they are compared in a single pass.
        let mut earlier = manifest.files.iter_mut().peekable();
        let mut outdated = Vec::new();
        let mut gone = Vec::new();
        for (path, scanned) in &self.scan.files {
            self.cancel.check()?;
            while let Some((deleted, _)) = earlier.next_if(|(old, _)| *old < path) {
                gone.push(deleted.clone());
            }
            let mut old = earlier.next_if(|(old, _)| *old == path).map(|(_, base_file)| base_file);
            if let Some(base_file) = old.as_mut().filter(|base_file| self.is_unchanged(path, base_file, scanned)) {
                base_file.metadata = scanned.metadata;
                base_file.is_settled = self.is_settled(&scanned.metadata);
                base_file.is_source = scanned.is_source;
                continue;
            }
            outdated.push((path, scanned));
        }
        gone.extend(earlier.map(|(path, _)| path.clone()));

        for siblings in outdated.chunk_by(|a, b| a.0.has_same_parent(b.0)) {
            let directory = siblings[0].0.parent();
            if touched.insert(directory.clone()) {
                self.layer.create_dir_all(&directory)?;
            }
        }
        let copier = FileCopier { project: self.project, layer: self.layer, cancel: self.cancel };
        let mut copied = Vec::with_capacity(outdated.len());
        let mut unreadable = Vec::new();
        for (outcome, (path, scanned)) in copier.copy_all(&outdated, self.on_progress)?.into_iter().zip(outdated) {
            match outcome {
                Ok(file) => copied.push((path.clone(), self.finish_copy(path, scanned, file, manifest.layers.len())?)),
                Err(error) => {
                    if error.kind() != io::ErrorKind::NotFound {
                        unreadable.push(path.clone());
                    }
                    if manifest.files.contains_key(path) {
                        gone.push(path.clone());
                    }
                }
            }
        }
        for path in &gone {
            manifest.files.remove(path);
        }
        if manifest.files.is_empty() {
            // Building a map from sorted pairs is several times faster than inserting them.
            manifest.files = copied.into_iter().collect();
        } else {
            manifest.files.extend(copied);
        }

        gone.extend(old_directories.difference(&manifest.directories).cloned());
        // Only the outermost deleted path needs a whiteout, and only if nothing has replaced it.
        for path in
            gone.into_iter().filter(|path| path.parent().is_root() || manifest.directories.contains(&path.parent()))
        {
            if !manifest.files.contains_key(&path) && !manifest.directories.contains(&path) {
                self.layer.white_out(&path)?;
            }
            touched.insert(path.parent());
            manifest.erased.insert(path);
        }

        // Directories get their real times too, because some build tools, such as cargo, look at those.
        let touched: BTreeSet<_> =
            touched.iter().flat_map(|directory| directory.directories().chain([directory.clone()])).collect();
        for (directory, metadata) in
            touched.iter().filter_map(|directory| self.scan.directories.get_key_value(directory))
        {
            self.layer.set_mode(directory, metadata.mode & 0o777 | 0o700)?;
            self.layer.set_modified(directory, metadata.modified)?;
        }
        Ok(WrittenLayer { manifest, unreadable })
    }

    fn is_unchanged(&self, path: &RelPath, base_file: &BaseFile, scanned: &ScannedFile) -> bool {
        match &scanned.git_source {
            None => base_file.is_current(self.project, path, &scanned.metadata),
            Some(GitFileSource::Generated(bytes)) => Digest::of(bytes) == base_file.version.content,
            Some(GitFileSource::Copy(_)) if base_file.is_settled && base_file.metadata == scanned.metadata => true,
            Some(GitFileSource::Copy(file)) => {
                std::fs::read(file).is_ok_and(|bytes| Digest::of(&bytes) == base_file.version.content)
            }
        }
    }

    /// Returns the manifest's entry for a file that has been copied. If that is git's index, this also sets its time.
    fn finish_copy(
        &self,
        path: &RelPath,
        scanned: &ScannedFile,
        file: CopiedFile,
        layer: usize,
    ) -> io::Result<BaseFile> {
        let CopiedFile { version, metadata } = file;
        let is_index = scanned.git_source.is_some() && path.name() == "index" && path.parent().name() == ".git";
        if is_index && let Some(edit) = self.earliest_hidden_edit(path) {
            self.layer.set_modified(path, edit.min(metadata.modified))?;
        }
        Ok(BaseFile { version, metadata, is_settled: self.is_settled(&metadata), is_source: scanned.is_source, layer })
    }

    /// Returns the time to give to the git index at `path`, if git in the sandbox would otherwise miss an edit.
    ///
    /// git would miss, and might overwrite, an edit that kept a file's size and was made within the same second as the
    /// file's index entry. But git compares the content of every file that is not older than the index. So this returns
    /// the earliest time of any such entry.
    fn earliest_hidden_edit(&self, path: &RelPath) -> Option<FileTime> {
        let git = path.parent();
        let files = &self.scan.files;
        let scanned = |path: &RelPath| {
            let index = files.binary_search_by(|(known, _)| known.cmp(path)).ok()?;
            Some(&files[index].1)
        };
        let config = scanned(&git.join("config")).or_else(|| scanned(&git.join("common/config")))?;
        let Some(GitFileSource::Generated(config)) = &config.git_source else { return None };
        let root = git.parent();
        let hides_an_edit = |file: &RelPath, entry: &IndexEntry| {
            scanned(&root.join(file.as_path())).is_some_and(|file| entry.misses_edit(&file.metadata))
        };
        // If the index cannot be read, git in the sandbox reports that.
        let entries = index::read(
            self.layer.open_file(path).ok()?,
            index::id_bytes(&String::from_utf8_lossy(config)),
            hides_an_edit,
        )
        .ok()?;
        entries.values().map(|entry| entry.modified).min()
    }

    /// Returns whether the file last changed long enough ago that any later write must change its timestamps.
    fn is_settled(&self, metadata: &FileMetadata) -> bool {
        metadata.changed.0.saturating_add(SETTLING_SECONDS) <= self.scan_started_at
    }
}
