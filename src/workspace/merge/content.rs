//! Merges the contents and the modes of one file that both sides have changed.

use std::io;
use std::ops::Range;

use similar::{Algorithm, DiffTag};

use super::{MergeStyle, Merger};
use crate::domain::change::conflict::{ConflictKind, ConflictVersions};
use crate::domain::change::markers::{self, BASE_LABEL, MINE_LABEL, MarkedText, THEIRS_LABEL};
use crate::domain::change::{Digest, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::workspace::diff;
use crate::workspace::git::conversion::Conversion;
use crate::workspace::git::merging::{self, MergeDriver, MergeInputs, MergedLines, OnConflict};

const OWNER_EXECUTES: u32 = 0o100;

/// The merged file, or the kind of its conflict.
pub(super) type ContentMerge = Result<FileVersion, ConflictKind>;

impl Merger<'_> {
    /// Merges two edits of `base`, which is `None` if both sides added the file. `path` is the file's final name.
    pub(super) fn merge_content(
        &self,
        path: &RelPath,
        base: Option<FileVersion>,
        mine: FileVersion,
        theirs: FileVersion,
    ) -> io::Result<ContentMerge> {
        if let Some(Some(version)) = merge_value(base, Some(mine), Some(theirs)) {
            return Ok(Ok(version));
        }
        let Some(kind) = merge_modes(base.map(|base| base.kind), mine.kind, theirs.kind) else {
            return Ok(Err(ConflictKind::ModeOrLink));
        };
        let base_content = base.map(|base| base.content);
        if let Some(Some(content)) = merge_value(base_content, Some(mine.content), Some(theirs.content)) {
            return Ok(Ok(FileVersion { kind, content }));
        }
        // Only a driver of the user's can merge a very large file, so nothing else is worth reading one for.
        let sizes =
            [base, Some(mine), Some(theirs)].into_iter().flatten().map(|version| self.blobs.size(version.content));
        if sizes.collect::<io::Result<Vec<_>>>()?.iter().any(|size| *size > diff::MAX_TEXT_BYTES as u64) {
            match self.driver(path)? {
                MergeDriver::Custom(_) if self.style == MergeStyle::Forecast => return Ok(Ok(theirs)),
                MergeDriver::Custom(_) => {}
                _ => return Ok(Err(ConflictKind::Binary)),
            }
        }
        let mut inputs = self.read_versions(ConflictVersions { base, mine: Some(mine), theirs: Some(theirs) })?;
        let conversion = self.convert_to_stored_form(path, &mut inputs)?;
        let is_text = inputs.iter().all(|content| diff::is_text(content));
        let merged = match self.driver(path)? {
            // A forecast must not run the user's programs, so it expects them to succeed.
            MergeDriver::Custom(_) | MergeDriver::Union if self.style == MergeStyle::Forecast && is_text => {
                return Ok(Ok(theirs));
            }
            MergeDriver::Custom(_) if self.style == MergeStyle::Forecast => return Ok(Ok(theirs)),
            MergeDriver::Custom(driver) => match driver.run(&inputs)? {
                None if !is_text || !self.merge_lines(&inputs, marking(&inputs, false))?.has_conflicts => {
                    return Ok(Err(ConflictKind::Driver(driver.name)));
                }
                merged => merged,
            },
            MergeDriver::Binary => return Ok(Err(ConflictKind::Binary)),
            _ if !is_text => return Ok(Err(ConflictKind::Binary)),
            MergeDriver::Union => Some(self.merge_lines(&inputs, OnConflict::KeepBoth)?.content),
            MergeDriver::Text => match self.merge_lines(&inputs, marking(&inputs, false))? {
                MergedLines { has_conflicts: false, content } => Some(content),
                _ if self.style == MergeStyle::AdjacentEdits => match merge_adjacent_edits(&inputs, false) {
                    None if matches!(MergeDriver::of(self.project, path)?, MergeDriver::Union) => {
                        merge_adjacent_edits(&inputs, true)
                    }
                    merged => merged,
                },
                _ => None,
            },
        };
        Ok(match (merged, conversion) {
            (Some(content), None) => Ok(FileVersion { kind, content: self.blobs.put(&content[..])? }),
            (Some(content), Some(conversion)) => {
                Ok(FileVersion { kind, content: self.blobs.put(&conversion.to_working_form(&content)?[..])? })
            }
            // Markers cannot be put in a file that has another encoding.
            (None, Some(_)) if !diff::is_text(&diff::content(Some(mine), self.blobs)?) => Err(ConflictKind::Binary),
            (None, _) => {
                let new = Some(FileVersion { kind, ..mine });
                Err(ConflictKind::Lines { merged: FileChange { path: path.clone(), old: None, new } })
            }
        })
    }

    /// Converts `inputs` as git would before it merges them, if they are not all text with the same line endings. Returns
    /// the conversion if it has changed any.
    fn convert_to_stored_form(&self, path: &RelPath, inputs: &mut MergeInputs) -> io::Result<Option<Conversion>> {
        let is_text = inputs.iter().all(|content| diff::is_text(content));
        let lines = || inputs.iter().flat_map(|content| content.split_inclusive(|byte| *byte == b'\n'));
        let is_mixed = lines().any(|line| line.ends_with(b"\r\n"))
            && lines().any(|line| line.ends_with(b"\n") && !line.ends_with(b"\r\n"));
        if is_text && !is_mixed {
            return Ok(None);
        }
        let Some(conversion) = Conversion::of(self.project, path, is_text)? else { return Ok(None) };
        // git refuses a file that is not in the encoding which its attribute names. It is then merged as it is.
        let [Ok(base), Ok(mine), Ok(theirs)] = inputs.each_ref().map(|content| conversion.to_stored_form(content))
        else {
            return Ok(None);
        };
        let stored = [base, mine, theirs];
        Ok((std::mem::replace(inputs, stored) != *inputs).then_some(conversion))
    }

    /// Returns the text of a conflict in lines, with its markers. With `shows_base`, each conflict also has the lines
    /// that both sides replaced, and the lines that the sides have in common stay inside it.
    pub fn with_markers(&self, versions: ConflictVersions, shows_base: bool) -> io::Result<Vec<u8>> {
        let inputs = self.read_versions(versions)?;
        Ok(self.merge_lines(&inputs, marking(&inputs, shows_base))?.content)
    }

    /// Returns the text of a conflict in lines, split into its merged and its conflicting parts. Each side is whole, so
    /// that keeping both leaves neither without its last line.
    pub fn split_at_conflicts(&self, versions: ConflictVersions) -> io::Result<MarkedText> {
        let inputs = self.read_versions(versions)?;
        let mut text =
            MarkedText::parse(&self.with_markers(versions, true)?, markers::unambiguous_marker_size(&inputs));
        text.restore_last_lines(&inputs[1], &inputs[2]);
        Ok(text)
    }

    /// Moves a resolution that turned the content `before` into `resolved` onto the project's `current` content.
    pub(super) fn move_resolution(&self, [before, current, resolved]: [Digest; 3]) -> io::Result<Option<Digest>> {
        let inputs = [self.blobs.get(before)?, self.blobs.get(current)?, self.blobs.get(resolved)?];
        merge_adjacent_edits(&inputs, false).map(|content| self.blobs.put(&content[..])).transpose()
    }

    /// Reads the three contents. A version that does not exist is empty.
    pub fn read_versions(&self, versions: ConflictVersions) -> io::Result<MergeInputs> {
        let read = |version: Option<FileVersion>| version.map_or(Ok(Vec::new()), |it| self.blobs.get(it.content));
        Ok([read(versions.base)?, read(versions.mine)?, read(versions.theirs)?])
    }

    fn driver(&self, path: &RelPath) -> io::Result<MergeDriver> {
        if matches!(self.style, MergeStyle::WithoutDrivers | MergeStyle::AdjacentEdits) {
            return Ok(MergeDriver::Text);
        }
        if let Some(driver) = self.drivers.borrow().get(path) {
            return Ok(driver.clone());
        }
        let driver = MergeDriver::of(self.project, path)?;
        self.drivers.borrow_mut().insert(path.clone(), driver.clone());
        Ok(driver)
    }

    /// Merges lines with git. A forecast saves starting it, and a project that does not use git may not have it.
    fn merge_lines(&self, inputs: &MergeInputs, on_conflict: OnConflict) -> io::Result<MergedLines> {
        if self.style != MergeStyle::Forecast {
            match merging::merge_lines(self.project, inputs, on_conflict) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => return result,
            }
        }
        let [base, mine, theirs] = inputs;
        let mut merge = similar::TextMerge::from_lines(&base[..], &mine[..], &theirs[..]);
        merge
            .labels(BASE_LABEL, MINE_LABEL, THEIRS_LABEL)
            .conflict_marker_size(markers::unambiguous_marker_size(inputs));
        let mut content = Vec::new();
        merge.to_writer(&mut content)?;
        Ok(MergedLines { content, has_conflicts: merge.is_conflicted() })
    }
}

fn marking(inputs: &MergeInputs, shows_base: bool) -> OnConflict {
    OnConflict::Mark { marker_size: markers::unambiguous_marker_size(inputs), shows_base }
}

/// Returns the side that differs from `base`, or `None` if both do and they disagree.
pub(super) fn merge_value<T: PartialEq>(base: T, mine: T, theirs: T) -> Option<T> {
    if mine == base || mine == theirs {
        Some(theirs)
    } else if theirs == base {
        Some(mine)
    } else {
        None
    }
}

/// Merges the modes of two regular files. As in git, only the executable bit can conflict. Where the other bits differ,
/// the project keeps its own.
fn merge_modes(base: Option<FileKind>, mine: FileKind, theirs: FileKind) -> Option<FileKind> {
    let (FileKind::File { mode: my_mode }, FileKind::File { mode: their_mode }) = (mine, theirs) else { return None };
    let base_mode = match base {
        Some(FileKind::File { mode }) => Some(mode),
        Some(FileKind::Link) => return None,
        None => None,
    };
    if let Some(Some(mode)) = merge_value(base_mode, Some(my_mode), Some(their_mode)) {
        return Some(FileKind::File { mode });
    }
    let executes = |mode: u32| mode & OWNER_EXECUTES != 0;
    let is_executable = merge_value(base_mode.map(executes), Some(executes(my_mode)), Some(executes(their_mode)))??;
    let mode = match is_executable {
        _ if is_executable == executes(my_mode) => my_mode,
        true => my_mode | (my_mode & 0o444) >> 2,
        false => my_mode & !0o111,
    };
    Some(FileKind::File { mode })
}

/// Merges edits that may touch each other, which git would call a conflict. Returns `None` if they overlap, or if both
/// insert different lines at the same place.
///
/// A union merge writes the last lines that two entries have in common only once, so the later entry ends up inside the
/// earlier one. With `is_union`, a deletion therefore stops where the project has inserted lines.
fn merge_adjacent_edits(inputs: &MergeInputs, is_union: bool) -> Option<Vec<u8>> {
    let [base, mine, theirs] =
        inputs.each_ref().map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let my_edits = edits_between(&base, &mine);
    let mut their_edits = edits_between(&base, &theirs);
    for (deleted, _) in their_edits.iter_mut().filter(|(_, replacement)| is_union && replacement.is_empty()) {
        let mut insertions = my_edits.iter().filter(|(replaced, _)| replaced.is_empty()).map(|(at, _)| at.start);
        deleted.end = insertions.find(|at| (deleted.start + 1..deleted.end).contains(at)).unwrap_or(deleted.end);
    }
    let mut edits = [my_edits, their_edits].concat();
    edits.sort_by_key(|(replaced, _)| (replaced.start, replaced.end));
    edits.dedup();
    let mut lines = Vec::<&[u8]>::new();
    let mut previous: Option<Range<usize>> = None;
    for (replaced, replacement) in edits {
        let kept_from = previous.as_ref().map_or(0, |previous| previous.end);
        if replaced.start < kept_from || previous.as_ref() == Some(&replaced) {
            return None;
        }
        lines.extend(&base[kept_from..replaced.start]);
        lines.extend(replacement);
        previous = Some(replaced);
    }
    lines.extend(&base[previous.map_or(0, |previous| previous.end)..]);
    let joins_two_lines = lines.iter().rev().skip(1).any(|line| !line.ends_with(b"\n"));
    (!joins_two_lines).then(|| lines.concat())
}

/// Returns each range of lines in `old` that `new` replaces, with its replacement.
pub(super) fn edits_between<'a>(old: &[&[u8]], new: &'a [&'a [u8]]) -> Vec<(Range<usize>, &'a [&'a [u8]])> {
    let deadline = std::time::Instant::now() + diff::TIMEOUT;
    let mut edits = Vec::new();
    let mut old_line = 0;
    for operation in similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(deadline)) {
        let replaced = old_line..old_line + operation.old_range().len();
        old_line = replaced.end;
        match operation.tag() {
            DiffTag::Equal => {}
            DiffTag::Delete => edits.push((replaced, &new[..0])),
            DiffTag::Insert | DiffTag::Replace => edits.push((replaced, &new[operation.new_range()])),
        }
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adjacent(base: &str, mine: &str, theirs: &str) -> Option<String> {
        merge_adjacent_edits(&[base.into(), mine.into(), theirs.into()], false)
            .map(|text| String::from_utf8(text).unwrap())
    }

    #[test]
    fn edits_that_only_touch_are_merged() {
        assert_eq!(adjacent("1\n2\n", "1\n2\n3\n4\n", "1\n").as_deref(), Some("1\n3\n4\n"));
        assert_eq!(adjacent("1\n2\n", "one\n2\n", "1\ntwo\n").as_deref(), Some("one\ntwo\n"));
        assert_eq!(adjacent("1\n", "1\n2\n", "1\n3\n"), None);
        assert_eq!(adjacent("1\n2\n", "1\ntwo\n", "1\n"), None);
        assert_eq!(adjacent("1\n", "1\n2\n", "one"), None);
    }

    #[test]
    fn only_the_executable_bit_can_conflict() {
        let merge = |base: Option<u32>, mine, theirs| {
            merge_modes(base.map(FileKind::file), FileKind::file(mine), FileKind::file(theirs))
        };
        assert_eq!(merge(Some(0o644), 0o600, 0o755), Some(FileKind::file(0o700)));
        assert_eq!(merge(None, 0o664, 0o644), Some(FileKind::file(0o664)));
        assert_eq!(merge(None, 0o755, 0o644), None);
    }
}
