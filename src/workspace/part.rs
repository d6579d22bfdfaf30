//! Some files and hunks of a change, as a change of their own.

use super::blobs::Blobs;
use super::diff;
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::review::ChangeSelection;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};

/// An error names what `part` asks for and the change does not have.
pub fn take(change: &Change, part: &ChangeSelection, blobs: &Blobs) -> Result<Change> {
    let is_changed = |wanted: &RelPath, is_file: bool| {
        change.files.iter().any(|file| file.path == *wanted || (!is_file && file.path.is_within(wanted)))
    };
    let mut named = part.paths.iter().map(|path| (path, false)).chain(part.hunks.iter().map(|(path, _)| (path, true)));
    if let Some((absent, _)) = named.find(|(path, is_file)| !is_changed(path, *is_file)) {
        let paths: Vec<_> = change.files.iter().map(|file| file.path.to_string()).collect();
        return Err(Error::usage(format!("the change has nothing at {absent}")).suggest(&absent.to_string(), &paths));
    }
    let mut taken = Change::default();
    for file in &change.files {
        let numbers: Vec<_> =
            part.hunks.iter().filter(|(path, _)| *path == file.path).map(|(_, number)| *number).collect();
        // A file that has become a directory must go before anything can be in that.
        let is_in_the_way = |path: &RelPath| file.new.is_none() && path.is_within(&file.path);
        if part.is_whole() || part.paths.iter().any(|path| file.path.is_within(path) || is_in_the_way(path)) {
            taken.files.push(file.clone());
        } else if !numbers.is_empty() {
            taken.files.push(with_hunks(file, &numbers, blobs)?);
        }
    }
    Ok(taken)
}

/// What is not an edit of a text is one hunk.
fn with_hunks(file: &FileChange, numbers: &[usize], blobs: &Blobs) -> Result<FileChange> {
    let (old, new) = diff::contents(file, blobs).cannot(format_args!("read the change to {}", file.path))?;
    let is_edit = [file.old, file.new].iter().all(|side| side.is_some_and(|it| it.form != FileKind::Link))
        && diff::is_text(&old)
        && diff::is_text(&new);
    let hunks = if is_edit { diff::hunks(&old, &new) } else { Vec::new() };
    if let Some(number) = numbers.iter().find(|number| !(1..=hunks.len().max(1)).contains(*number)) {
        return Err(Error::usage(format!(
            "{} has no hunk {number}: it has {}",
            file.path,
            text::count(hunks.len().max(1), "hunk")
        ))
        .hint("count the @@ lines of an edited text in `checkrein diff`, from 1; any other file is one hunk"));
    }
    let Some(version) = file.new.filter(|_| hunks.len() > 1) else { return Ok(file.clone()) };
    let (mut lines, mut content, mut done) = (old.split_inclusive(|byte| *byte == b'\n'), Vec::new(), 0);
    for (hunk, _) in hunks.iter().zip(1..).filter(|(_, number)| numbers.contains(number)) {
        content.extend(lines.by_ref().take(hunk.start - done).flatten());
        content.extend(hunk.lines.iter().filter(|(mark, _)| *mark != b'-').flat_map(|(_, line)| *line));
        done = hunk.start + lines.by_ref().take(hunk.lines.iter().filter(|(mark, _)| *mark != b'+').count()).count();
    }
    content.extend(lines.flatten());
    let content = blobs.put(&content[..]).cannot("store the chosen hunks")?;
    Ok(FileChange { new: Some(FileVersion { content, ..version }), ..file.clone() })
}
