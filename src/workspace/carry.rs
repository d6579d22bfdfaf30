//! Carries an earlier run's change over to a new base, for a retry or for a task that comes after another. Conflicting
//! lines are written between conflict markers.

use std::io;

use super::base::Base;
use super::blobs::BlobStore;
use super::merge::{PROJECT_LABEL, merge_versions};
use crate::domain::change::{CarriedChange, Change, FileChange, FileVersion};
use crate::domain::path::RelPath;

/// Returns `change` rebased onto `base`. Adds the conflicts to `report`, and the files that had to be dropped because
/// something else is in their place.
pub fn carry_onto(base: &Base, change: &Change, blobs: &BlobStore, report: &mut CarriedChange) -> io::Result<Change> {
    let mut carried = Change::default();
    for FileChange { path, old, new } in &change.files {
        let base_file = base.manifest.files.get(path);
        let current = base_file.map(|base_file| base_file.version);
        if current == *new {
            continue;
        }
        if new.is_some() && is_blocked(base, change, path) {
            report.dropped.push(path.to_string());
            continue;
        }
        let mut conflict = None;
        let new = match (base_file, *new) {
            _ if current == *old => *new,
            (Some(base_file), Some(new)) => {
                blobs.put(base.content(path, base_file)?)?;
                // A file that both sides added is merged as if it had been empty before.
                let old = match *old {
                    Some(old) => old,
                    None => FileVersion { content: blobs.put(io::empty())?, ..new },
                };
                let mut has_markers = false;
                let merged = merge_versions([old, base_file.version, new], blobs, Some(&mut has_markers))?;
                if merged.is_err() {
                    conflict = Some("it changed on both sides, and the run's version is kept");
                } else if has_markers {
                    conflict = Some("see its markers");
                }
                Some(merged.unwrap_or(new))
            }
            (None, new) => {
                conflict = Some("the project has deleted it, and the run's version is kept");
                new
            }
            (_, None) => {
                conflict = Some("the run deleted it and the project has edited it, and the project's version is kept");
                current
            }
        };
        if let Some(description) = conflict {
            report.conflicts.push((path.to_string(), description));
        }
        if new != current {
            carried.files.push(FileChange { path: path.clone(), old: current, new });
        }
    }
    Ok(carried)
}

/// Returns the files of `change` that still contain conflict markers.
pub fn files_with_markers<'a>(change: &'a Change, blobs: &BlobStore) -> Vec<&'a RelPath> {
    let marker = format!("<<<<<<< {PROJECT_LABEL}");
    let is_marked =
        |content: Vec<u8>| content.split(|byte| *byte == b'\n').any(|line| line.starts_with(marker.as_bytes()));
    // A blob that cannot be read is skipped here. It fails the checks and any apply, which report the cause.
    let marked =
        change.files.iter().filter(|file| file.new.is_some_and(|new| blobs.get(new.content).is_ok_and(is_marked)));
    marked.map(|file| &file.path).collect()
}

/// Returns whether a file of the base that `change` does not delete is in the way of `path`, either as one of its
/// parents or inside a directory at `path`. A deletion counts only if the base still has the version that was deleted.
fn is_blocked(base: &Base, change: &Change, path: &RelPath) -> bool {
    let files = &base.manifest.files;
    let above = path.directories().filter_map(|directory| files.get_key_value(&directory));
    above.chain(files.range(path.descendant_range())).any(|(other, base_file)| {
        !change
            .files
            .iter()
            .any(|file| file.path == *other && file.new.is_none() && file.old == Some(base_file.version))
    })
}
