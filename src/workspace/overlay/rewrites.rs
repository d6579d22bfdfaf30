//! Notices when a command in a sandbox rewrites or deletes source files, as a formatter does.

use std::collections::BTreeSet;
use std::io::{self, Read};

use crate::domain::change::{Change, FileVersion};
use crate::domain::path::RelPath;
use crate::workspace::base::Base;
use crate::workspace::tree::{EntryKind, FileMetadata, FileTime, FileTree};

/// How much of a file is searched for the zero byte that marks it as binary.
const SNIFFED_BYTES: u64 = 8000;

/// Compares the layer that a sandbox writes with the source that it was given.
pub struct RewriteWatcher<'a> {
    written: &'a FileTree,
    base: &'a Base,
    change: &'a Change,
    /// A file that has not changed since this time is as it was given.
    since: FileTime,
    reported: BTreeSet<RelPath>,
}

impl<'a> RewriteWatcher<'a> {
    /// Starts watching a sandbox that has `base` with `change` applied. Call this before anything runs in it.
    pub fn start(written: &'a FileTree, base: &'a Base, change: &'a Change) -> io::Result<Self> {
        // The layer got its name when it was ready, which set its ctime.
        let since = FileMetadata::of(written.open_directory(&RelPath::root())?)?.changed;
        Ok(Self { written, base, change, since, reported: BTreeSet::new() })
    }

    /// Returns the source files that now differ from what the sandbox was given, except those that an earlier call
    /// returned. Binary files are left out, because those are build output that the project does not ignore.
    pub fn newly_rewritten(&mut self) -> io::Result<Vec<RelPath>> {
        let mut rewritten = Vec::new();
        let mut seen = BTreeSet::new();
        let mut directories = vec![RelPath::root()];
        while let Some(directory) = directories.pop() {
            let entries = match self.written.entries(&directory) {
                // A check may leave a directory that it has made unreadable, or be removing one in the background.
                Err(error) if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound) => {
                    continue;
                }
                entries => entries?,
            };
            for (path, metadata) in entries {
                if metadata.kind == EntryKind::Directory {
                    if self.source_below(&path).is_some() {
                        directories.push(path);
                    }
                    continue;
                }
                match self.given_version(&path) {
                    Some(given) if metadata.changed >= self.since && self.differs(&path, given) => {
                        rewritten.push(path.clone())
                    }
                    None if metadata.kind == EntryKind::Whiteout => rewritten.extend(self.source_below(&path)),
                    _ => {}
                }
                seen.insert(path);
            }
        }
        // A file that only the change has leaves no whiteout when it is deleted.
        let added = self.change.files.iter().filter(|file| file.new.is_some()).map(|file| &file.path);
        rewritten.extend(added.filter(|path| !seen.contains(*path)).cloned());
        rewritten.retain(|path| self.reported.insert(path.clone()));
        Ok(rewritten)
    }

    fn given_version(&self, path: &RelPath) -> Option<FileVersion> {
        match self.change.file(path) {
            Some(file) => file.new,
            None => self.base.version(path).filter(|_| self.base.is_source(path)),
        }
    }

    /// Returns one of the source files that the sandbox was given below `directory`, if there is any.
    fn source_below(&self, directory: &RelPath) -> Option<RelPath> {
        let changed = self.change.files.iter().map(|file| &file.path).filter(|path| path.is_within(directory));
        self.base.source_below(directory).chain(changed).find(|path| self.given_version(path).is_some()).cloned()
    }

    fn differs(&self, path: &RelPath, given: FileVersion) -> bool {
        // A file that cannot be read counts as rewritten.
        let is_same = self.written.version(path).is_ok_and(|now| now.is_some_and(|now| now.content == given.content));
        let is_binary = || {
            let mut start = Vec::new();
            let read = self.written.open_file(path).and_then(|file| file.take(SNIFFED_BYTES).read_to_end(&mut start));
            read.is_ok() && start.contains(&0)
        };
        !is_same && !is_binary()
    }
}
