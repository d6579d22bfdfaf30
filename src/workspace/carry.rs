//! Bringing an earlier run's change onto today's base, for a retry or a successor. Conflicts are marked.

use std::io;

use super::base::Base;
use super::blobs::Blobs;
use super::merge::{PROJECT_SIDE, merge_versions};
use crate::domain::change::{CarriedChange, Change, FileChange, FileVersion};
use crate::domain::path::RelPath;

/// `told` is filled in with the conflicts, and with the files for which there is no room.
pub fn onto(base: &Base, change: &Change, blobs: &Blobs, told: &mut CarriedChange) -> io::Result<Change> {
    let mut carried = Change::default();
    for FileChange { path, old, new } in &change.files {
        let pinned = base.manifest.files.get(path);
        let current = pinned.map(|pinned| pinned.version);
        if current == *new {
            continue;
        }
        let file = |new| FileChange { path: path.clone(), old: current, new };
        if new.is_some() && is_blocked(base, change, path) {
            told.dropped.push(path.to_string());
            continue;
        }
        let mut conflict = None;
        let new = match (pinned, *new) {
            _ if current == *old => *new,
            (Some(pinned), Some(new)) => {
                blobs.put(base.content(path, pinned)?)?;
                let old =
                    old.map_or_else(|| blobs.put(io::empty()).map(|content| FileVersion { content, ..new }), Ok)?;
                let mut is_marked = false;
                let merged = merge_versions([old, pinned.version, new], blobs, Some(&mut is_marked))?;
                conflict = merged.map_or(Some("it changed on both sides, and is as the run left it"), |_| {
                    is_marked.then_some("see its markers")
                });
                Some(merged.unwrap_or(new))
            }
            (None, new) => {
                conflict = Some("the project has deleted it, and it is as the run left it");
                new
            }
            (_, None) => {
                conflict = Some("the run deleted it, and it is as the project has since edited it");
                current
            }
        };
        told.conflicts.extend(conflict.map(|why| (path.to_string(), why)));
        carried.files.extend((new != current).then(|| file(new)));
    }
    Ok(carried)
}

/// The files of `change` that still have a conflict's markers in them.
pub fn unsettled<'a>(change: &'a Change, blobs: &Blobs) -> Vec<&'a RelPath> {
    let marker = format!("<<<<<<< {PROJECT_SIDE}");
    let is_marked =
        |content: Vec<u8>| content.split(|byte| *byte == b'\n').any(|line| line.starts_with(marker.as_bytes()));
    // A content that cannot be read fails the checks and any apply, which name the cause.
    let marked =
        change.files.iter().filter(|file| file.new.is_some_and(|new| blobs.get(new.content).is_ok_and(is_marked)));
    marked.map(|file| &file.path).collect()
}

/// Whether a file that stays is where `path` needs a directory, or a directory that stays is at `path`.
fn is_blocked(base: &Base, change: &Change, path: &RelPath) -> bool {
    let files = &base.manifest.files;
    let above = path.directories().filter_map(|directory| files.get_key_value(&directory));
    above.chain(files.range(path.below())).any(|(other, pinned)| {
        !change.files.iter().any(|file| file.path == *other && file.new.is_none() && file.old == Some(pinned.version))
    })
}
