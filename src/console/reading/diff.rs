//! Reads a change as files and hunks, and lays those out as the rows of the Diff tab.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::syntax::SyntaxHighlights;
use crate::console::view::wrap;
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::run::RunKey;
use crate::domain::text;
use crate::engine::Engine;
use crate::error::{ErrorContext, Result};
use crate::policy::mask::Masker;
use crate::policy::risks;
use crate::workspace::blobs::BlobStore;
use crate::workspace::diff;

/// Once a diff has this many lines, its remaining files are listed by name only.
const MAX_LINES: usize = 300_000;
/// Two lines are compared word by word only if together they are no longer than this.
const MAX_WORD_DIFF_BYTES: usize = 2000;

/// The diff of one file.
pub struct FileDiff {
    pub change: FileChange,
    /// Remarks about the file, such as a change of mode.
    pub remarks: Vec<String>,
    /// The review flags of the file.
    pub flags: Vec<String>,
    pub lines: Vec<DiffLine>,
    /// Each hunk's heading, with its range in `lines`.
    pub hunks: Vec<(String, Range<usize>)>,
    /// The syntax highlighting, which is worked out only when the file comes on screen.
    pub colours: OnceLock<SyntaxHighlights>,
    /// Whether hunks have been marked as applied. Such a diff is not reused, because a later apply or undo changes the
    /// marks.
    has_applied_marks: bool,
}

pub struct DiffLine {
    /// `+` for an added line, `-` for a removed one, and a space for context.
    pub sign: char,
    /// The line's number on the old side and on the new side.
    pub numbers: [usize; 2],
    /// The line's text, with control characters escaped.
    pub text: String,
    /// The byte ranges that differ from the line that this one replaces, or is replaced by.
    pub changed_words: Vec<Range<usize>>,
}

/// A run's diff, laid out for one width.
pub struct DiffLayout {
    pub run: RunKey,
    pub files: Vec<Arc<FileDiff>>,
    pub rows: Vec<DiffRow>,
    pub hunk_positions: Vec<HunkPosition>,
    /// The number of digits in the highest line number.
    pub digits: usize,
}

/// A place for the cursor in the Diff tab: a hunk, or a file that has no hunks.
pub struct HunkPosition {
    /// The index of the file.
    pub file: usize,
    /// The hunk's number in its file, counting from 1.
    pub hunk: usize,
    pub rows: Range<usize>,
}

/// One row of the Diff tab.
pub enum DiffRow {
    /// The empty row between two files.
    Gap,
    /// The file's name, or a part of it that fits on one row.
    Name(String),
    Flag(String),
    Remark(String),
    /// The heading of a hunk.
    Heading,
    Unified(LineSegment),
    /// The old and the new side of a side-by-side row.
    Split([Option<LineSegment>; 2]),
}

/// The part of a diff line that fits on one row.
pub struct LineSegment {
    pub line: usize,
    pub bytes: Range<usize>,
}

/// Two diffs are equal only if they are the same object, which is cheap to test.
impl PartialEq for FileDiff {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Reads the diff of each file that a run changed, and reuses those in `cached` that are still the same. `on_progress`
/// gets the number of files that are done, and the total.
pub fn read_files(
    engine: &Engine,
    run: RunKey,
    cached: &[Arc<FileDiff>],
    on_progress: impl Fn(usize, usize),
) -> Result<Vec<Arc<FileDiff>>> {
    let run = engine.run(run)?;
    let diff = engine.diff(&engine.task(run.task)?, &run)?;
    let applied = if run.is_partial() {
        engine.applied_changes(run.key)?.into_iter().skip(run.steps().len()).collect()
    } else {
        Vec::new()
    };
    let mut files = Vec::new();
    let mut line_count = 0;
    let mut last_progress = Instant::now();
    for change in &diff.change.files {
        let earlier =
            cached.binary_search_by(|file| file.change.path.cmp(&change.path)).ok().map(|index| &cached[index]);
        let file = match earlier {
            Some(file) if file.change == *change && applied.is_empty() && !file.has_applied_marks => file.clone(),
            _ => FileDiff::read(change, &diff.blobs, line_count < MAX_LINES)
                .and_then(|file| file.mark_applied(&applied, &diff.blobs))
                .map(Arc::new)
                .cannot(format_args!("read the change to {}", change.path))?,
        };
        line_count += file.lines.len();
        files.push(file);
        if last_progress.elapsed() > Duration::from_millis(100) {
            last_progress = Instant::now();
            on_progress(files.len(), diff.change.files.len());
        }
    }
    Ok(files)
}

impl FileDiff {
    /// Marks the hunks that are among the `applied` changes. They are compared by their text, because a merge may have
    /// moved them to other lines.
    fn mark_applied(mut self, applied: &[Change], blobs: &BlobStore) -> std::io::Result<Self> {
        for written in applied.iter().filter_map(|change| change.file(&self.change.path)) {
            let written = Self::read(written, blobs, true)?;
            let edits = |lines: &[DiffLine]| {
                lines
                    .iter()
                    .filter(|line| line.sign != ' ')
                    .map(|line| (line.sign, line.text.clone()))
                    .collect::<Vec<_>>()
            };
            let applied_hunks: Vec<_> =
                written.hunks.iter().map(|(_, lines)| edits(&written.lines[lines.clone()])).collect();
            for (heading, lines) in &mut self.hunks {
                if applied_hunks.contains(&edits(&self.lines[lines.clone()])) {
                    heading.insert_str(0, "✓ applied  ");
                }
            }
            if self.hunks.is_empty() {
                self.remarks.push("✓ applied".into());
            }
            self.has_applied_marks = true;
        }
        Ok(self)
    }

    /// Reads a file's diff from its blobs. Unless `with_lines` is set, the contents are left out.
    fn read(change: &FileChange, blobs: &BlobStore, with_lines: bool) -> std::io::Result<Self> {
        let (old, new) = if with_lines { diff::contents(change, blobs)? } else { Default::default() };
        let mut file = Self::from_contents(change.clone(), &old, &new);
        if !(diff::is_text(&old) && diff::is_text(&new)) {
            let size = |version: Option<FileVersion>| version.map_or(Ok(0), |version| blobs.size(version.content));
            file.remarks.push(format!("binary or very large: {} → {} bytes", size(change.old)?, size(change.new)?));
        }
        if !with_lines {
            file.remarks.push("the change is too long to show: read this with `checkrein diff`".into());
        }
        Ok(file)
    }

    /// Computes the diff between the `old` and `new` contents of a file.
    pub fn from_contents(change: FileChange, old: &[u8], new: &[u8]) -> Self {
        let describe_kind = |version: Option<FileVersion>| match version?.kind {
            FileKind::Link => Some("a link".to_owned()),
            FileKind::File { mode } => Some(format!("mode {mode:o}")),
        };
        let remark = match (describe_kind(change.old), describe_kind(change.new)) {
            (Some(old), Some(new)) if old != new => Some(format!("{old} → {new}")),
            (_, new) => new.filter(|new| new == "a link" || (change.old.is_none() && new != "mode 644")),
        };
        let flags = risks::flags(&change, old, new, &Masker::default())
            .into_iter()
            .map(|flag| format!("⚑ it {}", flag.reason))
            .collect();
        let remarks = match remark {
            Some(remark) => vec![remark],
            None => Vec::new(),
        };
        let mut file = Self {
            change,
            flags,
            remarks,
            lines: Vec::new(),
            hunks: Vec::new(),
            colours: OnceLock::new(),
            has_applied_marks: false,
        };
        if diff::is_text(old) && diff::is_text(new) {
            file.add_hunks(old, new);
        }
        file
    }

    fn add_hunks(&mut self, old: &[u8], new: &[u8]) {
        // A carriage return is worth showing only if the file's line endings have changed.
        let is_crlf = |text: &[u8]| text.windows(2).any(|pair| pair == b"\r\n");
        let hides_returns = old.is_empty() || new.is_empty() || is_crlf(old) == is_crlf(new);
        // `growth` is the number of lines that the earlier hunks added, minus the number that they removed.
        let mut growth = 0;
        for hunk in diff::hunks(old, new) {
            let start = self.lines.len();
            let mut old_number = hunk.start;
            let mut new_number = hunk.start.saturating_add_signed(growth);
            for (sign, line) in hunk.lines {
                old_number += usize::from(sign != b'+');
                new_number += usize::from(sign != b'-');
                let text = line_text(line, hides_returns);
                self.lines.push(DiffLine {
                    sign: sign.into(),
                    numbers: [old_number, new_number],
                    text,
                    changed_words: Vec::new(),
                });
            }
            growth = new_number as isize - old_number as isize;
            self.hunks.push((hunk.heading, start..self.lines.len()));
            for pair in self.side_by_side_pairs(start..self.lines.len()) {
                if let [Some(removed), Some(added)] = pair
                    && removed != added
                {
                    let [removed_words, added_words] =
                        changed_words(&self.lines[removed].text, &self.lines[added].text);
                    self.lines[removed].changed_words = removed_words;
                    self.lines[added].changed_words = added_words;
                }
            }
        }
    }

    /// Returns the number of lines that have this sign.
    pub fn count_lines(&self, sign: char) -> usize {
        self.lines.iter().filter(|line| line.sign == sign).count()
    }

    /// Returns one hunk as the text of a patch.
    pub fn hunk_text(&self, hunk: usize) -> String {
        let (heading, lines) = self.hunks.get(hunk - 1).cloned().unwrap_or_default();
        let mut patch = heading;
        for line in &self.lines[lines] {
            patch += &format!("\n{}{}", line.sign, line.text);
        }
        patch
    }

    /// Pairs up a range of lines for the side-by-side view. Each removed line is beside the added line at the same
    /// position, and a context line is beside itself.
    fn side_by_side_pairs(&self, Range { mut start, end }: Range<usize>) -> Vec<[Option<usize>; 2]> {
        let mut pairs = Vec::new();
        while start < end {
            let count_consecutive =
                |sign, from: usize| self.lines[from..end].iter().take_while(|line| line.sign == sign).count();
            let removed = count_consecutive('-', start);
            let added = count_consecutive('+', start + removed);
            for offset in 0..removed.max(added) {
                let old = (offset < removed).then_some(start + offset);
                let new = (offset < added).then_some(start + removed + offset);
                pairs.push([old, new]);
            }
            if removed + added == 0 {
                pairs.push([Some(start); 2]);
            }
            start += (removed + added).max(1);
        }
        pairs
    }
}

/// Returns a line as it is shown: without its line ending, and with control characters escaped.
fn line_text(line: &[u8], hides_returns: bool) -> String {
    let line = String::from_utf8_lossy(line);
    let escape = |text: &str| text::escape_invisible(&text.replace('\t', "    "));
    if hides_returns && let Some(text) = line.strip_suffix("\r\n") {
        return escape(text);
    }
    match line.strip_suffix('\n') {
        Some(text) => escape(text),
        None => escape(&line) + " «no newline»",
    }
}

/// Returns the byte ranges that differ in the old line and in the new one. Both are empty if the lines have little in
/// common.
fn changed_words(old: &str, new: &str) -> [Vec<Range<usize>>; 2] {
    if old.len() + new.len() > MAX_WORD_DIFF_BYTES {
        return Default::default();
    }
    let is_word_byte = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let words =
        [old, new].map(|text| text.as_bytes().chunk_by(|a, b| is_word_byte(a) && is_word_byte(b)).collect::<Vec<_>>());
    let edits = similar::capture_diff_slices(Algorithm::Myers, &words[0], &words[1]);
    let mut changed = <[Vec<Range<usize>>; 2]>::default();
    let mut offsets = [0, 0];
    for edit in edits {
        for (side, range) in [edit.old_range(), edit.new_range()].into_iter().enumerate() {
            let bytes = offsets[side]..offsets[side] + words[side][range].iter().map(|word| word.len()).sum::<usize>();
            offsets[side] = bytes.end;
            if edit.tag() != DiffTag::Equal && !bytes.is_empty() {
                changed[side].push(bytes);
            }
        }
    }
    let differing: usize = changed.iter().flatten().map(Range::len).sum();
    // When more than two thirds of the text differs, highlighting the words would not help.
    if differing * 3 > (old.trim().len() + new.trim().len()) * 2 { Default::default() } else { changed }
}

impl DiffLayout {
    /// Lays out the files in rows of `width`. Each row starts with a column for the cursor, and each line with its
    /// number and sign.
    pub fn new(run: RunKey, files: Vec<Arc<FileDiff>>, width: usize, is_split: bool) -> Self {
        let highest =
            files.iter().filter_map(|file| file.lines.last()).flat_map(|line| line.numbers).max().unwrap_or(0);
        let digits = highest.to_string().len();
        let side_width = if is_split { width.saturating_sub(2) / 2 } else { width.saturating_sub(1) };
        let text_width = side_width.saturating_sub(digits + 2).max(1);
        let mut rows = Vec::new();
        let mut hunk_positions = Vec::new();
        for (index, file) in files.iter().enumerate() {
            // A file's header counts as part of its first hunk, and the gap after it as part of its last.
            let mut start = rows.len();
            push_file_header(&mut rows, file, width);
            for hunk in 1..=file.hunks.len().max(1) {
                if let Some((_, lines)) = file.hunks.get(hunk - 1) {
                    push_hunk(&mut rows, file, lines.clone(), text_width, is_split);
                }
                if hunk >= file.hunks.len() && index + 1 < files.len() {
                    rows.push(DiffRow::Gap);
                }
                hunk_positions.push(HunkPosition { file: index, hunk, rows: start..rows.len() });
                start = rows.len();
            }
        }
        Self { run, files, rows, hunk_positions, digits }
    }

    /// Returns the index of the hunk position that holds `row`.
    pub fn position_at_row(&self, row: usize) -> usize {
        self.hunk_positions
            .partition_point(|position| position.rows.end <= row)
            .min(self.hunk_positions.len().saturating_sub(1))
    }

    /// Returns the index of a file's first hunk position.
    pub fn first_position_of_file(&self, file: usize) -> usize {
        self.hunk_positions.partition_point(|position| position.file < file)
    }
}

fn push_file_header(rows: &mut Vec<DiffRow>, file: &FileDiff, width: usize) {
    let name = format!("{} ({})", file.change.path, file.change.status());
    rows.extend(wrap::exactly(&name, width.saturating_sub(5)).into_iter().map(DiffRow::Name));
    rows.extend(file.flags.iter().flat_map(|flag| wrap::words(flag, width.saturating_sub(1))).map(DiffRow::Flag));
    rows.extend(
        file.remarks.iter().flat_map(|remark| wrap::words(remark, width.saturating_sub(1))).map(DiffRow::Remark),
    );
}

fn push_hunk(rows: &mut Vec<DiffRow>, file: &FileDiff, lines: Range<usize>, text_width: usize, is_split: bool) {
    let segments = |line: usize| {
        wrap::breaks(&file.lines[line].text, text_width).into_iter().map(move |bytes| LineSegment { line, bytes })
    };
    let segments_or_none = |line: Option<usize>| line.map_or_else(Vec::new, |line| segments(line).collect());
    rows.push(DiffRow::Heading);
    if !is_split {
        rows.extend(lines.flat_map(segments).map(DiffRow::Unified));
        return;
    }
    for [old_line, new_line] in file.side_by_side_pairs(lines) {
        let mut old = segments_or_none(old_line).into_iter();
        let mut new = segments_or_none(new_line).into_iter();
        loop {
            match [old.next(), new.next()] {
                [None, None] => break,
                sides => rows.push(DiffRow::Split(sides)),
            }
        }
    }
}
