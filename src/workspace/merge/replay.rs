//! Joins changes of one run between which a sync has brought in the user's edits, so that those edits stay out of the
//! result. Unlike a merge with the project, this never has a conflict.

use std::io;

use super::content::{edits_between, merge_value};
use crate::domain::change::{Change, FileChange, FileVersion};
use crate::workspace::blobs::BlobStore;
use crate::workspace::diff;

/// Returns one change that has the edits of `first` and of `next`. What else has happened to a file between the two is
/// on both sides of the result, except that a line of `first` which was overwritten is as `first` wrote it.
pub fn join(first: &Change, next: &Change, blobs: &BlobStore) -> io::Result<Change> {
    let mut joined = first.then_keeping_paths(next);
    for file in &mut joined.files {
        let (Some(earlier), Some(later)) = (first.file(&file.path), next.file(&file.path)) else { continue };
        let without_earlier = merge([earlier.new, later.old, earlier.old], blobs)?;
        file.old = without_earlier.version;
        if without_earlier.has_overlap {
            let with_earlier = merge([earlier.old, file.old, earlier.new], blobs)?.version;
            file.new = merge([later.old, with_earlier, later.new], blobs)?.version;
        }
    }
    Ok(joined.without_unchanged())
}

/// Returns `current` without the edits of `file`. Where a line has been edited again since, the old line comes back.
pub fn take_out(file: &FileChange, current: Option<FileVersion>, blobs: &BlobStore) -> io::Result<Option<FileVersion>> {
    Ok(merge([file.new, current, file.old], blobs)?.version)
}

struct Merged {
    version: Option<FileVersion>,
    /// Whether an edit of the first side was left out.
    has_overlap: bool,
}

/// Merges two versions of a base. The second wins where they overlap.
fn merge([base, mine, theirs]: [Option<FileVersion>; 3], blobs: &BlobStore) -> io::Result<Merged> {
    if let Some(version) = merge_value(base, mine, theirs) {
        return Ok(Merged { version, has_overlap: false });
    }
    let (Some(base), Some(mine), Some(theirs)) = (base, mine, theirs) else {
        return Ok(Merged { version: theirs, has_overlap: true });
    };
    let texts = [blobs.get(base.content)?, blobs.get(mine.content)?, blobs.get(theirs.content)?];
    if !texts.iter().all(|text| diff::is_text(text)) {
        return Ok(Merged { version: Some(theirs), has_overlap: true });
    }
    let (text, has_overlap) = merge_preferring_theirs(&texts);
    let kind = merge_value(base.kind, mine.kind, theirs.kind).unwrap_or(theirs.kind);
    Ok(Merged { version: Some(FileVersion { kind, content: blobs.put(&text[..])? }), has_overlap })
}

/// Merges two edits of a text, and leaves out each edit of the first that overlaps one of the second. Also returns whether
/// there was such an edit.
fn merge_preferring_theirs(texts: &[Vec<u8>; 3]) -> (Vec<u8>, bool) {
    let [base, mine, theirs] =
        texts.each_ref().map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let their_edits = edits_between(&base, &theirs);
    let mut edits = Vec::new();
    for (replaced, replacement) in edits_between(&base, &mine) {
        // A formatter replaces a block line by line, and only some of those lines may overlap.
        if replaced.len() == replacement.len() {
            edits.extend(replaced.zip(replacement.chunks(1)).map(|(line, text)| (line..line + 1, text)));
        } else {
            edits.push((replaced, replacement));
        }
    }
    let edit_count = edits.len();
    edits.retain(|(mine, _)| {
        let first = their_edits.partition_point(|(theirs, _)| theirs.end < mine.start);
        let mut near = their_edits[first..].iter().take_while(|(theirs, _)| theirs.start <= mine.end);
        !near.any(|(theirs, _)| mine == theirs || (mine.start < theirs.end && theirs.start < mine.end))
    });
    let has_overlap = edits.len() < edit_count;
    edits.extend(their_edits);
    edits.sort_by_key(|(replaced, _)| (replaced.start, replaced.end));
    let mut lines = Vec::<&[u8]>::new();
    let mut kept_from = 0;
    for (replaced, replacement) in edits {
        lines.extend(&base[kept_from..replaced.start.max(kept_from)]);
        lines.extend(replacement);
        kept_from = replaced.end.max(kept_from);
    }
    lines.extend(&base[kept_from..]);
    (lines.concat(), has_overlap)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(base: &str, mine: &str, theirs: &str) -> String {
        String::from_utf8(merge_preferring_theirs(&[base.into(), mine.into(), theirs.into()]).0).unwrap()
    }

    #[test]
    fn only_an_overlapping_edit_gives_way() {
        assert_eq!(merge("1\n2\n3\n", "one\n2\n3\n", "1\ntwo\n3\n"), "one\ntwo\n3\n");
        assert_eq!(merge("1\n2\n3\n", " 1\n 2\n 3\n", "1\ntwo\n3\n"), " 1\ntwo\n 3\n");
        assert_eq!(merge("1\n2\n3\n", "1\n2\nnew\n3\n", "1\n3\n"), "1\nnew\n3\n");
        assert_eq!(merge("1\n", "1\nmine\n", "1\ntheirs\n"), "1\ntheirs\n");
    }
}
