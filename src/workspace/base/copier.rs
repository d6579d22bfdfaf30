//! Copies files of the project into a layer of a base, on several threads if there are many.

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;

use super::scan::ScannedFile;
use crate::domain::change::{FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::os::cancel::CancelToken;
use crate::os::parallel;
use crate::workspace::blobs::copy_hashing;
use crate::workspace::git::GitFileSource;
use crate::workspace::tree::{FileMetadata, FileTree, set_file_modified};

/// A copy of fewer files is over too soon for its progress to matter.
const MIN_FILES_FOR_PROGRESS: usize = 2000;

/// How far a copy has come.
pub struct CopyProgress {
    pub percent: usize,
    pub total_files: usize,
}

/// Is called at each further tenth of a copy.
pub type OnCopyProgress<'a> = &'a dyn Fn(CopyProgress);

pub struct FileCopier<'a> {
    pub project: &'a FileTree,
    pub layer: &'a FileTree,
    pub cancel: &'a CancelToken,
}

/// A file as it was copied.
pub struct CopiedFile {
    pub version: FileVersion,
    /// The original's metadata after the copy, because a file that was written meanwhile must not keep an earlier time.
    pub metadata: FileMetadata,
}

/// What became of one file: its copy, or the reason why the original could not be opened.
pub type CopyOutcome = Result<CopiedFile, io::Error>;

impl FileCopier<'_> {
    /// Copies `files`, whose directories must exist in the layer. Returns an outcome for each, in the same order.
    pub fn copy_all(
        &self,
        files: &[(&RelPath, &ScannedFile)],
        on_progress: OnCopyProgress<'_>,
    ) -> io::Result<Vec<CopyOutcome>> {
        let mut reported = None;
        let mut report = |started: usize| {
            let percent = started * 10 / files.len() * 10;
            if files.len() >= MIN_FILES_FOR_PROGRESS && reported.replace(percent) != Some(percent) {
                on_progress(CopyProgress { percent, total_files: files.len() });
            }
        };
        parallel::try_map_with_progress(files, |(path, file)| self.copy(path, file), &mut report)
    }

    fn copy(&self, path: &RelPath, scanned: &ScannedFile) -> io::Result<CopyOutcome> {
        self.cancel.check()?;
        let kind = scanned.metadata.file_kind().unwrap_or(FileKind::Link);
        let opened: io::Result<Box<dyn Read>> = match (&scanned.git_source, kind) {
            (None, FileKind::File { mode }) => return self.copy_regular_file(path, mode),
            (None, FileKind::Link) => self.project.open_content(path, kind),
            (Some(GitFileSource::Copy(file)), _) => File::open(file).map(|file| Box::new(file) as _),
            (Some(GitFileSource::Generated(bytes)), _) => Ok(Box::new(&bytes[..])),
        };
        let content = match opened {
            Ok(content) => content,
            Err(error) => return Ok(Err(error)),
        };
        let (content, _) = self.layer.create(path, kind, |out| copy_hashing(self.cancel.reader(content), out))?;
        self.layer.set_modified(path, scanned.metadata.modified)?;
        Ok(Ok(CopiedFile { version: FileVersion { kind, content }, metadata: scanned.metadata }))
    }

    /// Copies one of the project's own files. Nearly all files take this way, so it looks each path up only once.
    fn copy_regular_file(&self, path: &RelPath, mode: u32) -> io::Result<CopyOutcome> {
        let original = match self.project.open_trusted_file(path) {
            Ok(original) => original,
            Err(error) => return Ok(Err(error)),
        };
        let copy = self.layer.create_file(path)?;
        let (content, _) = copy_hashing(self.cancel.reader(&original), &copy)?;
        let metadata = FileMetadata::of(&original)?;
        copy.set_permissions(Permissions::from_mode(mode))?;
        set_file_modified(&copy, metadata.modified)?;
        Ok(Ok(CopiedFile { version: FileVersion { kind: FileKind::File { mode }, content }, metadata }))
    }
}
