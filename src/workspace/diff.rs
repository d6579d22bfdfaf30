//! Computes the line diff between two versions of a file.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::blobs::BlobStore;
use crate::domain::change::{Change, ChangeSize, FileChange, FileVersion};
use crate::os::parallel;

/// How long to search for the shortest diff. After this the diff is still correct, but may be longer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(1);
pub(super) const MAX_TEXT_BYTES: usize = 16 << 20;
const CONTEXT_LINES: usize = 3;

/// One hunk of a unified diff.
pub struct Hunk<'a> {
    /// The hunk's header line, such as `@@ -1,3 +1,4 @@`.
    pub heading: String,
    /// How many lines of the old file come before the hunk.
    pub start: usize,
    /// The hunk's lines. Each has its mark (a space, `-` or `+`), and keeps its line ending if it has one.
    pub lines: Vec<(u8, &'a [u8])>,
}

/// Returns the old and the new content of `file`, as [`content`] reads them.
pub fn contents(file: &FileChange, blobs: &BlobStore) -> io::Result<(Vec<u8>, Vec<u8>)> {
    Ok((content(file.old, blobs)?, content(file.new, blobs)?))
}

/// Returns the content of one side of a change, which is empty if the file does not exist there. Of a file that is too
/// large to be text, this reads only the start. [`is_cut`] tells whether that has happened.
pub fn content(version: Option<FileVersion>, blobs: &BlobStore) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if let Some(version) = version {
        blobs.open(version.content)?.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut content)?;
    }
    Ok(content)
}

/// Returns whether a result of [`content`] may be only the start of the file.
pub fn is_cut(content: &[u8]) -> bool {
    content.len() > MAX_TEXT_BYTES
}

/// Returns whether `content` can be compared and merged line by line.
pub fn is_text(content: &[u8]) -> bool {
    !is_cut(content) && !content.contains(&0)
}

pub fn hunks<'a>(old: &'a [u8], new: &'a [u8]) -> Vec<Hunk<'a>> {
    // As in git, only a line feed ends a line.
    let lines = |text: &'a [u8]| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>();
    let (old, new) = (lines(old), lines(new));
    let operations =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + TIMEOUT));
    let mut old_line = 0;
    let mut new_line = 0;
    let mut hunks = Vec::new();
    for group in similar::group_diff_ops(operations, CONTEXT_LINES) {
        let mut lines = Vec::new();
        if let Some(first) = group.first().filter(|first| first.tag() == DiffTag::Equal) {
            old_line = first.old_range().start;
            new_line = first.new_range().start;
        }
        for operation in &group {
            let mark = if operation.tag() == DiffTag::Equal { b' ' } else { b'-' };
            lines.extend(old[operation.old_range()].iter().map(|line| (mark, *line)));
            if operation.tag() != DiffTag::Equal {
                lines.extend(new[operation.new_range()].iter().map(|line| (b'+', *line)));
            }
        }
        let range =
            |start: usize, excluded_mark: u8| match lines.iter().filter(|(mark, _)| *mark != excluded_mark).count() {
                0 => format!("{start},0"),
                1 => format!("{}", start + 1),
                length => format!("{},{length}", start + 1),
            };
        hunks.push(Hunk {
            heading: format!("@@ -{} +{} @@", range(old_line, b'+'), range(new_line, b'-')),
            start: old_line,
            lines,
        });
    }
    hunks
}

/// Counts the files of `change`, and the lines that it adds and removes in text files.
pub fn size(change: &Change, blobs: &BlobStore) -> io::Result<ChangeSize> {
    let counts = parallel::try_map(&change.files, |file| {
        let (old, new) = contents(file, blobs)?;
        let hunks = if is_text(&old) && is_text(&new) { hunks(&old, &new) } else { Vec::new() };
        let count = |wanted: u8| hunks.iter().flat_map(|hunk| &hunk.lines).filter(|(mark, _)| *mark == wanted).count();
        io::Result::Ok((count(b'+'), count(b'-')))
    })?;
    Ok(ChangeSize {
        files: change.files.len(),
        lines_added: counts.iter().map(|(added, _)| added).sum(),
        lines_removed: counts.iter().map(|(_, removed)| removed).sum(),
    })
}
