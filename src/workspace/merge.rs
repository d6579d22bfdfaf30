//! The three-way merge of a change with the project as it is now on the host.

use std::collections::BTreeSet;
use std::io;

use super::blobs::BlobStore;
use super::diff;
use super::project::Project;
use super::tree::{EntryKind, FileTree};
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};

/// The label on the first marker of a conflict.
pub(super) const PROJECT_LABEL: &str = "the project as it is now";

/// Merges `change` with `tree`, and returns the change that turns the tree's current files into the merged result. A
/// conflict is an error that names the files.
pub fn merge_onto(tree: &FileTree, project: &Project, change: &Change, blobs: &BlobStore) -> Result<Change> {
    let deleted: BTreeSet<_> = change.files.iter().filter(|file| file.new.is_none()).map(|file| &file.path).collect();
    let mut merged = Change::default();
    let mut conflicts = Vec::new();
    for file in &change.files {
        project.cancel.check().cannot("merge the change")?;
        if file.new.is_some()
            && let Some(obstacle) = obstacle(tree, &file.path, &deleted).cannot(format_args!("merge {}", file.path))?
        {
            conflicts.push(format!("{} ({obstacle})", file.path));
            continue;
        }
        match merge_file(tree, file, blobs).cannot(format_args!("merge {}", file.path))? {
            Ok(file) if file.old == file.new => {}
            Ok(file) => merged.files.push(file),
            Err(_) if file.old.is_none() && project.policy.hides(&file.path, false, false) => {
                conflicts.push(format!("{} (the role hid your own file from the run, which then made one)", file.path));
            }
            Err(reason) => conflicts.push(format!("{} ({reason})", file.path)),
        }
    }
    if conflicts.is_empty() {
        let emptied: BTreeSet<_> = deleted.iter().flat_map(|path| path.directories()).collect();
        // The modes of directories that may become empty are recorded, so that an undo can restore them. If a mode
        // cannot be read, the directory gets the default one.
        let mode = |directory: RelPath| {
            Some((
                directory.clone(),
                tree.metadata(&directory).ok()?.filter(|metadata| metadata.kind == EntryKind::Directory)?.mode,
            ))
        };
        merged.directories = emptied.into_iter().filter_map(mode).chain(change.directories.clone()).collect();
        return Ok(merged);
    }
    Err(Error::refused(format!("the change conflicts with the project: {}", text::short_list(&conflicts)))
        .hint("nothing was written: `checkrein retry` lets the agent resolve it, or discard the change"))
}

/// Stores the content of the file or symlink at `path` in `blobs`, and returns its version.
pub fn store_version(tree: &FileTree, path: &RelPath, blobs: &BlobStore) -> io::Result<Option<FileVersion>> {
    let Some(kind) = tree.metadata(path)?.and_then(|metadata| metadata.file_kind()) else { return Ok(None) };
    Ok(Some(FileVersion { kind, content: blobs.put(tree.open_content(path, kind)?)? }))
}

/// The result of a merge. The inner error is the reason for a conflict.
type MergeResult<T> = io::Result<std::result::Result<T, &'static str>>;

/// Merges one file.
fn merge_file(tree: &FileTree, file: &FileChange, blobs: &BlobStore) -> MergeResult<FileChange> {
    let current = store_version(tree, &file.path, blobs)?;
    let new = match (file.old, current, file.new) {
        (old, current, new) if current == old || current == new => Ok(new),
        (Some(old), Some(current), Some(new)) => merge_versions([old, current, new], blobs, None)?.map(Some),
        (None, ..) => Err("added on both sides"),
        (_, None, _) => Err("deleted in the project"),
        (_, _, None) => Err("edited in the project, and deleted by the run"),
    };
    Ok(new.map(|new| FileChange { path: file.path.clone(), old: current, new }))
}

/// Merges two edits, `current` and `new`, of the version `old`. If `has_markers` is given, conflicting lines are not an
/// error: they are written between conflict markers, and `has_markers` is set.
pub(super) fn merge_versions(
    [old, current, new]: [FileVersion; 3],
    blobs: &BlobStore,
    has_markers: Option<&mut bool>,
) -> MergeResult<FileVersion> {
    let has_link = [old, current, new].iter().any(is_link);
    let kind = match merge_value(old.kind, current.kind, new.kind) {
        Some(kind) if !has_link => kind,
        _ => return Ok(Err("its mode or link changed on both sides")),
    };
    if let Some(content) = merge_value(old.content, current.content, new.content) {
        return Ok(Ok(FileVersion { kind, content }));
    }
    let texts = [blobs.get(old.content)?, blobs.get(current.content)?, blobs.get(new.content)?];
    if !texts.iter().all(|text| diff::is_text(text)) {
        return Ok(Err("a binary file that changed on both sides"));
    }
    let mut merge = similar::TextMerge::from_lines(&texts[0][..], &texts[1][..], &texts[2][..]);
    match has_markers {
        Some(has_markers) => *has_markers = merge.labels("before", PROJECT_LABEL, "the earlier run").is_conflicted(),
        None if merge.is_conflicted() => return Ok(Err("the same lines changed on both sides")),
        None => {}
    }
    let mut merged = Vec::new();
    merge.to_writer(&mut merged)?;
    Ok(Ok(FileVersion { kind, content: blobs.put(&merged[..])? }))
}

fn is_link(version: &FileVersion) -> bool {
    version.kind == FileKind::Link
}

/// Returns the side that differs from `old`, or `None` if both do and they disagree.
fn merge_value<T: PartialEq>(old: T, current: T, new: T) -> Option<T> {
    if current == old || current == new {
        Some(new)
    } else if new == old {
        Some(current)
    } else {
        None
    }
}

/// Describes what prevents writing a file at `path`, if anything does. `deleted` holds all the paths that the change
/// deletes, and those are not in the way.
fn obstacle(tree: &FileTree, path: &RelPath, deleted: &BTreeSet<&RelPath>) -> io::Result<Option<String>> {
    for directory in path.directories() {
        if tree.metadata(&directory)?.is_some_and(|metadata| metadata.kind != EntryKind::Directory) {
            return Ok(
                (!deleted.contains(&directory)).then(|| format!("{directory} is not a directory in the project"))
            );
        }
    }
    let Some(metadata) = tree.metadata(path)?.filter(|metadata| metadata.file_kind().is_none()) else {
        return Ok(None);
    };
    let kind = if metadata.kind == EntryKind::Directory { "a directory" } else { "a special file" };
    let mut pending = vec![(path.clone(), metadata)];
    while let Some((path, metadata)) = pending.pop() {
        match metadata.kind {
            EntryKind::Directory => pending.extend(tree.entries(&path)?),
            _ if deleted.contains(&path) => {}
            _ => return Ok(Some(format!("the project now has {kind} there"))),
        }
    }
    Ok(None)
}
