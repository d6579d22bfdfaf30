//! Selects some files and hunks of a change, as a smaller change.

use super::blobs::BlobStore;
use super::diff;
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::review::ChangeSelection;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};

/// Returns the selected part of `change`. Fails if `selection` names a path or a hunk that the change does not have.
pub fn select(change: &Change, selection: &ChangeSelection, blobs: &BlobStore) -> Result<Change> {
    let is_changed = |wanted: &RelPath, is_file: bool| {
        change.files.iter().any(|file| file.path == *wanted || (!is_file && file.path.is_within(wanted)))
    };
    let mut named =
        selection.paths.iter().map(|path| (path, false)).chain(selection.hunks.iter().map(|(path, _)| (path, true)));
    if let Some((absent, _)) = named.find(|(path, is_file)| !is_changed(path, *is_file)) {
        let paths: Vec<_> = change.files.iter().map(|file| file.path.to_string()).collect();
        return Err(Error::usage(format!("the change has nothing at {absent}")).suggest(&absent.to_string(), &paths));
    }
    let mut selected = Change::default();
    for file in &change.files {
        let numbers: Vec<_> =
            selection.hunks.iter().filter(|(path, _)| *path == file.path).map(|(_, number)| *number).collect();
        // If a selected path is inside a directory that used to be a file, the deletion of that file is selected too.
        let is_in_the_way = |path: &RelPath| file.new.is_none() && path.is_within(&file.path);
        if selection.is_whole() || selection.paths.iter().any(|path| file.path.is_within(path) || is_in_the_way(path)) {
            selected.files.push(file.clone());
        } else if !numbers.is_empty() {
            selected.files.push(with_hunks(file, &numbers, blobs)?);
        }
    }
    Ok(selected)
}

/// Returns the change to `file` with only the hunks in `numbers`, which count from 1. Any change other than an edit of
/// a text file is a single hunk.
fn with_hunks(file: &FileChange, numbers: &[usize], blobs: &BlobStore) -> Result<FileChange> {
    let (old, new) = diff::contents(file, blobs).cannot(format_args!("read the change to {}", file.path))?;
    let is_edit = [file.old, file.new].iter().all(|side| side.is_some_and(|version| version.kind != FileKind::Link))
        && diff::is_text(&old)
        && diff::is_text(&new);
    let hunks = if is_edit { diff::hunks(&old, &new) } else { Vec::new() };
    if let Some(number) = numbers.iter().find(|number| !(1..=hunks.len().max(1)).contains(*number)) {
        return Err(Error::usage(format!(
            "{} has no hunk {number}: it has {}",
            file.path,
            text::count(hunks.len().max(1), "hunk")
        ))
        .hint("each @@ line of a file in `checkrein diff` starts a hunk, and they are numbered from 1; an added, deleted or binary file is one hunk"));
    }
    let Some(version) = file.new else { return Ok(file.clone()) };
    if hunks.len() <= 1 {
        return Ok(file.clone());
    }
    let mut lines = old.split_inclusive(|byte| *byte == b'\n');
    let mut content = Vec::new();
    let mut lines_consumed = 0;
    for (hunk, _) in hunks.iter().zip(1..).filter(|(_, number)| numbers.contains(number)) {
        // Copy the old lines up to the hunk, write the hunk's new side, and skip its old side.
        content.extend(lines.by_ref().take(hunk.start - lines_consumed).flatten());
        content.extend(hunk.lines.iter().filter(|(mark, _)| *mark != b'-').flat_map(|(_, line)| *line));
        let old_length = hunk.lines.iter().filter(|(mark, _)| *mark != b'+').count();
        let skipped = lines.by_ref().take(old_length).count();
        lines_consumed = hunk.start + skipped;
    }
    content.extend(lines.flatten());
    let content = blobs.put(&content[..]).cannot("store the chosen hunks")?;
    Ok(FileChange { new: Some(FileVersion { content, ..version }), ..file.clone() })
}
