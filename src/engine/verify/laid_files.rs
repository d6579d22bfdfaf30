//! The `files` of a check: a directory on the host that is laid over the project for that check alone.

use std::io;
use std::path::Path;

use crate::domain::change::{Change, FileChange};
use crate::domain::path::RelPath;
use crate::engine::runner::job::Job;
use crate::error::{ErrorContext, Result};
use crate::policy::files::scratch;
use crate::workspace::merge::store_version;
use crate::workspace::tree::{EntryKind, FileTree};

/// Stores the files in `directory`, and returns them as a change that adds each of them.
pub fn read(job: &Job, directory: &Path) -> Result<Change> {
    let read = || {
        let tree = FileTree::open(directory)?;
        let mut files = Vec::new();
        let mut directories = vec![RelPath::root()];
        while let Some(current) = directories.pop() {
            for (path, kind) in tree.names(&current)? {
                job.project.cancel.check()?;
                if kind != EntryKind::Directory {
                    files.push(FileChange { new: store_version(&tree, &path, &job.blobs)?, old: None, path });
                } else if path.name() != ".git" && !scratch::is_cache(path.name()) {
                    directories.push(path);
                }
            }
        }
        files.retain(|file| file.new.is_some());
        files.sort_by(|a, b| a.path.cmp(&b.path));
        io::Result::Ok(Change::from_files(files))
    };
    read().cannot(format_args!("read its files in {}", directory.display()))
}

/// Returns `change` with `files` in place of whatever it has at the same paths, or in their way.
pub fn lay_over(change: &Change, files: &Change) -> Change {
    let is_in_the_way =
        |path: &RelPath| files.files.iter().any(|laid| laid.path.is_within(path) || path.is_within(&laid.path));
    let kept = change.files.iter().filter(|file| !is_in_the_way(&file.path)).cloned().collect();
    Change::from_files(kept).then(files)
}
