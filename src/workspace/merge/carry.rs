//! Carries a change over to a new base, for example for a retry. Unlike an apply, this goes on after a conflict.
//! Conflicting lines are written between markers, and for any other conflict one side is kept.

use super::{ChangeOrigin, MergeResult, MergeTarget, Merger};
use crate::domain::change::conflict::ConflictKind;
use crate::domain::change::{CarriedChange, Change, FileChange, FileVersion, markers};
use crate::domain::path::RelPath;
use crate::error::{ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::blobs::BlobStore;
use crate::workspace::diff;

impl Merger<'_> {
    /// Returns `change` rebased onto `base`. Adds the conflicts to `report`, and the files that had to be dropped
    /// because something else is in their place.
    pub fn carry_onto(
        &self,
        base: &Base,
        change: &Change,
        origin: ChangeOrigin<'_>,
        report: &mut CarriedChange,
    ) -> Result<Change> {
        let MergeResult { change: mut carried, conflicts } = self.merge(&MergeTarget::base(base), change, origin)?;
        for conflict in conflicts {
            let Some(take_theirs) = conflict.take_theirs else {
                report.dropped.push(conflict.path.to_string());
                continue;
            };
            let (files, description) = match conflict.kind {
                ConflictKind::Lines { merged } => {
                    let marked = self.with_markers(conflict.versions, false);
                    let content = marked.and_then(|text| self.blobs.put(&text[..])).cannot("mark a conflict")?;
                    let new = merged.new.map(|version| FileVersion { content, ..version });
                    (vec![FileChange { new, ..merged }], "see its markers")
                }
                ConflictKind::DeletedInProject => {
                    (take_theirs, "the project has deleted it, and the run's version is kept")
                }
                ConflictKind::DeletedByRun => (
                    conflict.keep_mine,
                    "the run deleted it and the project has edited or renamed it, and the project's version is kept",
                ),
                ConflictKind::RenamedInProject(_) => (
                    conflict.keep_mine,
                    "the project has given the file another name, and the project's version is kept",
                ),
                ConflictKind::DirectoryRenamed { by_project, .. } => (
                    if by_project { conflict.keep_mine } else { take_theirs },
                    "its directory has been renamed, and it has been moved there",
                ),
                _ => (take_theirs, "it changed on both sides, and the run's version is kept"),
            };
            report.conflicts.push((conflict.path.to_string(), description));
            carried = carried.then(&Change::from_files(files));
        }
        Ok(Change::from_files(carried.files))
    }
}

/// Returns the files of `change` that still contain conflict markers.
pub fn files_with_markers<'a>(change: &'a Change, blobs: &BlobStore) -> Vec<&'a RelPath> {
    // A blob that cannot be read is skipped here. It fails the checks and any apply, which report the cause.
    let is_marked = |version: FileVersion| blobs.get(version.content).is_ok_and(|text| markers::has_markers(&text));
    change.files.iter().filter(|file| file.new.is_some_and(is_marked)).map(|file| &file.path).collect()
}

/// Returns the existing files to which `change` adds a conflict between markers.
pub fn files_that_gain_conflicts<'a>(change: &'a Change, blobs: &BlobStore) -> Vec<&'a RelPath> {
    // As above, a blob that cannot be read is reported elsewhere.
    let gains = |file: &&FileChange| {
        file.old.is_some() && diff::contents(file, blobs).is_ok_and(|(old, new)| markers::gains_conflict(&old, &new))
    };
    change.files.iter().filter(gains).map(|file| &file.path).collect()
}
