//! A change as files and hunks, and those as the rows of a pane.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::syntax::Colours;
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

/// Beyond this many, files are listed without their lines.
const MOST_LINES: usize = 300_000;
const LONGEST_COMPARED: usize = 2000;

pub struct FileDiff {
    pub change: FileChange,
    pub remarks: Vec<String>,
    pub flags: Vec<String>,
    pub lines: Vec<DiffLine>,
    /// Each heading, with its lines.
    pub hunks: Vec<(String, Range<usize>)>,
    /// Filled in once the file is looked at.
    pub colours: OnceLock<Colours>,
    is_labelled: bool,
}

pub struct DiffLine {
    pub sign: char,
    /// On the old side, and on the new.
    pub numbers: [usize; 2],
    /// Safe for a terminal.
    pub text: String,
    /// The bytes that differ from the line that it replaces, or that replaces it.
    pub words: Vec<Range<usize>>,
}

pub struct Sheet {
    pub run: RunKey,
    pub files: Vec<Arc<FileDiff>>,
    pub rows: Vec<Row>,
    pub stops: Vec<Stop>,
    /// Of the highest line number.
    pub digits: usize,
}

/// A hunk, or a file that has none.
pub struct Stop {
    pub file: usize,
    /// From 1.
    pub hunk: usize,
    pub rows: Range<usize>,
}

pub enum Row {
    Gap,
    Name(String),
    Flag(String),
    Remark(String),
    Heading,
    Unified(Piece),
    Split([Option<Piece>; 2]),
}

/// As much of a line as fits.
pub struct Piece {
    pub line: usize,
    pub bytes: Range<usize>,
}

impl PartialEq for FileDiff {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Those of the `known` that are still the same are not read again.
pub fn files(
    engine: &Engine,
    run: RunKey,
    known: &[Arc<FileDiff>],
    tell: impl Fn(usize, usize),
) -> Result<Vec<Arc<FileDiff>>> {
    let run = engine.run(run)?;
    let diff = engine.diff(&engine.task(run.task)?, &run)?;
    let applied = if run.is_partial() {
        engine.applied_changes(run.key)?.into_iter().skip(run.steps().len()).collect()
    } else {
        Vec::new()
    };
    let (mut all, mut lines, mut told) = (Vec::new(), 0, Instant::now());
    for change in &diff.change.files {
        let same = known
            .binary_search_by(|file| file.change.path.cmp(&change.path))
            .ok()
            .map(|at| known[at].clone())
            .filter(|file| file.change == *change && applied.is_empty() && !file.is_labelled);
        let read = || {
            FileDiff::read(change, &diff.blobs, lines < MOST_LINES)
                .and_then(|file| file.labelled(&applied, &diff.blobs))
                .map(Arc::new)
                .cannot(format_args!("read the change to {}", change.path))
        };
        let file = same.map_or_else(read, Ok)?;
        lines += file.lines.len();
        all.push(file);
        if told.elapsed() > Duration::from_millis(100) {
            told = Instant::now();
            tell(all.len(), diff.change.files.len());
        }
    }
    Ok(all)
}

impl FileDiff {
    /// Says which of its hunks are among those `applied`, which a merge may have moved to other lines.
    fn labelled(mut self, applied: &[Change], blobs: &BlobStore) -> std::io::Result<Self> {
        for written in applied.iter().filter_map(|change| change.file(&self.change.path)) {
            let written = Self::read(written, blobs, true)?;
            let edits = |lines: &[DiffLine]| {
                lines
                    .iter()
                    .filter(|line| line.sign != ' ')
                    .map(|line| (line.sign, line.text.clone()))
                    .collect::<Vec<_>>()
            };
            let theirs: Vec<_> = written.hunks.iter().map(|(_, lines)| edits(&written.lines[lines.clone()])).collect();
            let own = self.hunks.iter_mut().filter(|(_, lines)| theirs.contains(&edits(&self.lines[lines.clone()])));
            own.for_each(|(heading, _)| heading.insert_str(0, "✓ applied  "));
            self.remarks.extend(self.hunks.is_empty().then(|| "✓ applied".into()));
            self.is_labelled = true;
        }
        Ok(self)
    }

    fn read(change: &FileChange, blobs: &BlobStore, has_room: bool) -> std::io::Result<Self> {
        let (old, new) = if has_room { diff::contents(change, blobs)? } else { Default::default() };
        let mut file = Self::of(change.clone(), &old, &new);
        file.remarks
            .extend((!has_room).then(|| "the change is too long to show: read this with `checkrein diff`".into()));
        Ok(file)
    }

    pub fn of(change: FileChange, old: &[u8], new: &[u8]) -> Self {
        let form = |version: Option<FileVersion>| match version?.form {
            FileKind::Link => Some("a link".to_owned()),
            FileKind::File { mode } => Some(format!("mode {mode:o}")),
        };
        let remark = match (form(change.old), form(change.new)) {
            (Some(old), Some(new)) if old != new => Some(format!("{old} → {new}")),
            (_, new) => new.filter(|new| new == "a link" || (change.old.is_none() && new != "mode 644")),
        };
        let flags = risks::flags(&change, old, new, &Masker::default())
            .into_iter()
            .map(|flag| format!("⚑ it {}", flag.why))
            .collect();
        let mut file = Self {
            change,
            flags,
            remarks: Vec::from_iter(remark),
            lines: Vec::new(),
            hunks: Vec::new(),
            colours: OnceLock::new(),
            is_labelled: false,
        };
        if !(diff::is_text(old) && diff::is_text(new)) {
            file.remarks.push(format!("binary or very large: {} → {} bytes", old.len(), new.len()));
            return file;
        }
        // A carriage return is worth showing only where the line ends have changed.
        let is_crlf = |text: &[u8]| text.windows(2).any(|pair| pair == b"\r\n");
        let hides_returns = old.is_empty() || new.is_empty() || is_crlf(old) == is_crlf(new);
        let mut growth = 0;
        for hunk in diff::hunks(old, new) {
            let (start, mut numbers) = (file.lines.len(), [hunk.start, hunk.start.saturating_add_signed(growth)]);
            for (sign, line) in hunk.lines {
                let whole = String::from_utf8_lossy(line);
                let shown = whole.strip_suffix("\r\n").filter(|_| hides_returns).or(whole.strip_suffix('\n'));
                let text = text::visible(&shown.unwrap_or(&whole).replace('\t', "    "))
                    + if shown.is_none() { " «no newline»" } else { "" };
                numbers = [numbers[0] + usize::from(sign != b'+'), numbers[1] + usize::from(sign != b'-')];
                file.lines.push(DiffLine { sign: sign.into(), numbers, text, words: Vec::new() });
            }
            growth = numbers[1] as isize - numbers[0] as isize;
            file.hunks.push((hunk.heading, start..file.lines.len()));
            for [old, new] in file
                .pairs(start..file.lines.len())
                .into_iter()
                .filter_map(|[old, new]| Some([old?, new?]))
                .filter(|[old, new]| old != new)
            {
                [file.lines[old].words, file.lines[new].words] =
                    changed_words(&file.lines[old].text, &file.lines[new].text);
            }
        }
        file
    }

    pub fn count(&self, sign: char) -> usize {
        self.lines.iter().filter(|line| line.sign == sign).count()
    }

    /// One hunk, with its signs.
    pub fn quote(&self, hunk: usize) -> String {
        let (heading, lines) = self.hunks.get(hunk - 1).cloned().unwrap_or_default();
        self.lines[lines].iter().fold(heading, |text, line| format!("{text}\n{}{}", line.sign, line.text))
    }

    /// The lines side by side: each removed one beside the added one in the same place.
    fn pairs(&self, Range { mut start, end }: Range<usize>) -> Vec<[Option<usize>; 2]> {
        let mut pairs = Vec::new();
        while start < end {
            let run_of = |sign, from: usize| self.lines[from..end].iter().take_while(|line| line.sign == sign).count();
            let removed = run_of('-', start);
            let added = run_of('+', start + removed);
            pairs.extend(
                (0..removed.max(added))
                    .map(|at| [(at < removed).then_some(start + at), (at < added).then_some(start + removed + at)]),
            );
            pairs.extend((removed + added == 0).then_some([Some(start); 2]));
            start += (removed + added).max(1);
        }
        pairs
    }
}

/// None where the two lines have little in common.
fn changed_words(old: &str, new: &str) -> [Vec<Range<usize>>; 2] {
    if old.len() + new.len() > LONGEST_COMPARED {
        return Default::default();
    }
    let is_wordy = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let words = [old, new].map(|text| text.as_bytes().chunk_by(|a, b| is_wordy(a) && is_wordy(b)).collect::<Vec<_>>());
    let steps = similar::capture_diff_slices(Algorithm::Myers, &words[0], &words[1]);
    let (mut changed, mut done) = (<[Vec<Range<usize>>; 2]>::default(), [0, 0]);
    for step in steps {
        for (side, range) in [step.old_range(), step.new_range()].into_iter().enumerate() {
            let bytes = done[side]..done[side] + words[side][range].iter().map(|word| word.len()).sum::<usize>();
            done[side] = bytes.end;
            changed[side].extend((step.tag() != DiffTag::Equal && !bytes.is_empty()).then_some(bytes));
        }
    }
    let differing: usize = changed.iter().flatten().map(Range::len).sum();
    if differing * 3 > (old.trim().len() + new.trim().len()) * 2 { Default::default() } else { changed }
}

impl Sheet {
    /// Each row starts with a column for the cursor, and each line with its number and sign.
    pub fn of(run: RunKey, files: Vec<Arc<FileDiff>>, width: usize, is_split: bool) -> Self {
        let highest =
            files.iter().filter_map(|file| file.lines.last()).flat_map(|line| line.numbers).max().unwrap_or(0);
        let (digits, mut rows, mut stops) = (highest.to_string().len(), Vec::new(), Vec::new());
        let room = if is_split { width.saturating_sub(2) / 2 } else { width.saturating_sub(1) }
            .saturating_sub(digits + 2)
            .max(1);
        for (place, file) in files.iter().enumerate() {
            let mut start = rows.len();
            let pieces = |line: usize| {
                wrap::breaks(&file.lines[line].text, room).into_iter().map(move |bytes| Piece { line, bytes })
            };
            let name = format!("{} ({})", file.change.path, file.change.status());
            rows.extend(wrap::exactly(&name, width.saturating_sub(5)).into_iter().map(Row::Name));
            rows.extend(file.flags.iter().flat_map(|flag| wrap::words(flag, width.saturating_sub(1))).map(Row::Flag));
            rows.extend(
                file.remarks.iter().flat_map(|remark| wrap::words(remark, width.saturating_sub(1))).map(Row::Remark),
            );
            for hunk in 1..=file.hunks.len().max(1) {
                if let Some((_, lines)) = file.hunks.get(hunk - 1) {
                    rows.push(Row::Heading);
                    rows.extend(lines.clone().filter(|_| !is_split).flat_map(pieces).map(Row::Unified));
                    for pair in if is_split { file.pairs(lines.clone()) } else { Vec::new() } {
                        let [mut old, mut new] = pair.map(|line| line.into_iter().flat_map(pieces));
                        rows.extend(
                            std::iter::from_fn(|| {
                                Some([old.next(), new.next()]).filter(|sides| sides.iter().any(Option::is_some))
                            })
                            .map(Row::Split),
                        );
                    }
                }
                rows.extend((hunk >= file.hunks.len() && place + 1 < files.len()).then_some(Row::Gap));
                stops.push(Stop { file: place, hunk, rows: std::mem::replace(&mut start, rows.len())..rows.len() });
            }
        }
        Self { run, files, rows, stops, digits }
    }

    pub fn stop_at(&self, row: usize) -> usize {
        self.stops.partition_point(|stop| stop.rows.end <= row).min(self.stops.len().saturating_sub(1))
    }

    pub fn first_stop_of(&self, file: usize) -> usize {
        self.stops.partition_point(|stop| stop.file < file)
    }
}
