//! The three-way merge of a change with the project, as git would do it.
//!
//! The *base* is what the run started from. *Mine* is the project as it is now, and *theirs* is the run's change.

pub mod carry;
mod content;
mod directories;
mod files;
pub mod listing;
mod renames;
pub mod replay;
mod target;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;

use super::blobs::BlobStore;
use super::git::merging::MergeDriver;
use super::project::Project;
use super::tree::FileTree;
use crate::domain::change::conflict::{CONFLICT_REFUSAL, Conflict, Resolution};
use crate::domain::change::{Change, Digest, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::run::Run;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
pub use target::MergeTarget;

/// How the contents of a file are merged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MergeStyle {
    /// The user's attributes and merge drivers apply.
    AsGit,
    /// This only predicts the conflicts of [`Self::AsGit`], and runs no driver. Its result must not be written.
    Forecast,
    /// This is for a change that may be in the target already. `merge=union` would add its lines a second time.
    WithoutDrivers,
    /// Edits conflict only if they overlap, and no driver applies. This is for taking one change out from among its
    /// neighbours, or for moving it away from them.
    AdjacentEdits,
}

/// What a merge knows about a change beyond its files.
#[derive(Clone, Copy, Default)]
pub struct ChangeOrigin<'a> {
    /// The blob with the [`listing`] of its base. Without one, the project's renames are not followed.
    pub listing: Option<Digest>,
    pub resolutions: &'a [Resolution],
    /// The files of the listing that had other names by the time that the change was made.
    pub renamed_since: &'a [RelPath],
}

/// The result of a merge.
pub struct MergeResult {
    /// The change from the target's files to the merged ones, without the files that conflict.
    pub change: Change,
    pub conflicts: Vec<Conflict>,
}

/// Merges changes in one project.
pub struct Merger<'a> {
    project: &'a Project,
    blobs: &'a BlobStore,
    style: MergeStyle,
    /// The driver of each path that has been looked up.
    drivers: RefCell<HashMap<RelPath, MergeDriver>>,
}

impl<'a> ChangeOrigin<'a> {
    pub fn of(run: &'a Run) -> Self {
        Self { listing: run.start.listing, resolutions: run.resolutions(), renamed_since: &[] }
    }
}

impl<'a> Merger<'a> {
    pub fn new(project: &'a Project, blobs: &'a BlobStore, style: MergeStyle) -> Self {
        Self { project, blobs, style, drivers: RefCell::default() }
    }

    pub fn merge(&self, target: &MergeTarget<'_>, change: &Change, origin: ChangeOrigin<'_>) -> Result<MergeResult> {
        files::FileMerge::new(self, target, change, origin).run().cannot("merge the change")
    }

    /// Merges `change` with a real tree. A conflict is an error that names the files.
    pub fn merge_cleanly(&self, tree: &FileTree, change: &Change, origin: ChangeOrigin<'_>) -> Result<Change> {
        self.merge(&MergeTarget::tree(tree), change, origin)?.into_clean()
    }
}

impl MergeResult {
    /// Returns the merged change, or a refusal that names the conflicts.
    pub fn into_clean(self) -> Result<Change> {
        if self.conflicts.is_empty() {
            return Ok(self.change);
        }
        Err(Error::refused(format!("{CONFLICT_REFUSAL}: {}", text::short_list(&self.conflicts))))
    }
}

/// Stores the content of the file or symlink at `path` in `blobs`, and returns its version.
pub fn store_version(tree: &FileTree, path: &RelPath, blobs: &BlobStore) -> io::Result<Option<FileVersion>> {
    let Some(kind) = tree.metadata(path)?.and_then(|metadata| metadata.file_kind()) else { return Ok(None) };
    Ok(Some(FileVersion { kind, content: blobs.put(tree.open_content(path, kind)?)? }))
}
