//! The recording of a run's terminal: everything that it showed and when, with secrets masked.
//!
//! Each record is a kind (one byte), the milliseconds since the start and a length (four bytes each, little-endian),
//! and that many bytes. Kind 0 is output. Kind 1 is a size: columns and rows, two bytes each. Kind 2 is a gap: how many
//! bytes of output are left out there, in eight bytes. Keys are not recorded.
//!
//! A recording has a size limit. The main file takes the first half of it. Later output goes to two tail files beside
//! the main file, which are rotated so that the newest output is kept. [`finalize`] appends them to the main file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::plain::PlainText;
use super::screen::TerminalSize;
use crate::domain::change::Digest;
use crate::policy::mask::StreamMasker;
use crate::secrets::masker;
use crate::workspace::blobs::copy_hashing;

const OUTPUT: u8 = 0;
const RESIZE: u8 = 1;
const GAP: u8 = 2;
const HEADER_BYTES: usize = 9;
const GAP_RECORD_BYTES: u64 = HEADER_BYTES as u64 + 8;
const MAX_RECORD_BYTES: usize = 1 << 20;

/// The smallest size limit that is used. A smaller one would leave no room for a line.
const MIN_LIMIT: u64 = 1024;

/// Writes a recording.
pub struct TerminalRecorder {
    path: PathBuf,
    /// The main file or the newer tail file. This is `None` after a write has failed, which ends the recording.
    file: Option<File>,
    started_at: Instant,
    limit: u64,
    /// How many more bytes fit in `file`.
    remaining_bytes: u64,
    /// How many bytes of output have come since the main file became full, or `None` while it has room.
    tail_output_bytes: Option<u64>,
    masking: StreamMasker,
}

/// An iterator over the records of a recording.
pub struct RecordingReader {
    path: PathBuf,
    file: Option<File>,
    offset: u64,
    /// The time of the record that was last returned, in milliseconds from the start.
    pub millis: u32,
    /// How many bytes of output were left out at the gap, once the reader has passed it.
    pub dropped: u64,
}

pub enum TerminalRecord {
    Output(Vec<u8>),
    Resize(TerminalSize),
}

impl TerminalRecorder {
    /// Starts a recording at `path` that will take at most `limit` bytes.
    pub fn create(path: &Path, limit: u64) -> io::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = Some(File::create(path)?);
        let limit = limit.max(MIN_LIMIT);
        Ok(Self {
            path: path.into(),
            file,
            started_at: Instant::now(),
            limit,
            // The 128 bytes are reserved for the notice that is shown in place of a gap.
            remaining_bytes: limit / 2 - 128,
            tail_output_bytes: None,
            masking: StreamMasker::default(),
        })
    }

    pub fn output(&mut self, bytes: &[u8]) {
        let masked = self.masking.feed(&masker(), bytes);
        self.write_output(&masked);
    }

    pub fn resize(&mut self, size: TerminalSize) {
        self.rotate_if_full();
        self.write(RESIZE, &[size.columns.to_le_bytes(), size.rows.to_le_bytes()].concat());
    }

    /// Writes any output that masking held back, and closes the file. Returns false if a disk error cut the recording
    /// short.
    pub fn finish(&mut self) -> bool {
        let rest = self.masking.finish(&masker());
        self.write_output(&rest);
        self.file.take().is_some()
    }

    fn write_output(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.file.is_some() {
            self.rotate_if_full();
            let capacity = (self.remaining_bytes.min(1 << 19) as usize).saturating_sub(HEADER_BYTES);
            let (now, later) = bytes.split_at(bytes.len().min(capacity));
            self.write(OUTPUT, now);
            if let Some(count) = &mut self.tail_output_bytes {
                *count += now.len() as u64;
            }
            bytes = later;
        }
    }

    /// Starts a new tail file if the current file is full. Each tail starts with a gap record, in case all that came
    /// between the main file and this tail is dropped.
    fn rotate_if_full(&mut self) {
        if self.remaining_bytes < 32 && self.file.is_some() {
            let [older, newer] = tail_paths(&self.path);
            let rotated = match fs::rename(&newer, older) {
                // There is nothing to rename when the first tail is started.
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                renamed => renamed,
            };
            // Without a file the recording stops here, and `finish` reports that.
            self.file = rotated.and_then(|()| File::create(newer)).ok();
            self.remaining_bytes = self.limit / 4;
            let skipped = *self.tail_output_bytes.get_or_insert(0);
            self.write(GAP, &skipped.to_le_bytes());
        }
    }

    fn write(&mut self, kind: u8, bytes: &[u8]) {
        let millis = u32::try_from(self.started_at.elapsed().as_millis()).unwrap_or(u32::MAX);
        let record = [&[kind][..], &millis.to_le_bytes(), &(bytes.len() as u32).to_le_bytes(), bytes].concat();
        self.remaining_bytes = self.remaining_bytes.saturating_sub(record.len() as u64);
        if let Some(file) = &mut self.file
            && file.write_all(&record).is_err()
        {
            self.file = None;
        }
    }
}

/// Appends the tail files to the main file, once recording has stopped. Returns the digest of the whole recording, and
/// how many bytes of output were left out.
pub fn finalize(path: &Path) -> io::Result<(Digest, u64)> {
    let mut file = File::options().append(true).open(path)?;
    let mut has_tail = false;
    for tail in tail_paths(path) {
        let mut part = match File::open(&tail) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened?,
        };
        if has_tail {
            // The newer tail directly follows the older one, so its gap record is skipped.
            io::Seek::seek(&mut part, io::SeekFrom::Start(GAP_RECORD_BYTES))?;
        }
        has_tail = true;
        io::copy(&mut part, &mut file)?;
        fs::remove_file(tail)?;
    }
    file.sync_data()?;
    let mut playback = RecordingReader::new(path.into());
    if has_tail {
        // Reading past the gap record sets `dropped`.
        while playback.next().is_some() {}
    }
    Ok((digest(path)?, playback.dropped))
}

pub fn digest(path: &Path) -> io::Result<Digest> {
    Ok(copy_hashing(File::open(path)?, io::sink())?.0)
}

/// Returns the end of the output in the recording at `path`, as plain text.
pub fn end_of_text(path: &Path) -> String {
    const BYTES: usize = 64 * 1024;
    let mut end = Vec::new();
    for record in RecordingReader::new(path.into()) {
        if let TerminalRecord::Output(output) = record {
            end.extend(output);
        }
        if end.len() > 2 * BYTES {
            end.drain(..end.len() - BYTES);
        }
    }
    PlainText::convert(&end)
}

fn tail_paths(path: &Path) -> [PathBuf; 2] {
    ["older", "newer"].map(|name| path.with_extension(name))
}

impl RecordingReader {
    /// Creates a reader for `path`, which need not exist yet.
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, offset: 0, millis: 0, dropped: 0 }
    }
}

/// The iterator stops after the last complete record, and continues from there once the file has grown.
impl Iterator for RecordingReader {
    type Item = TerminalRecord;

    fn next(&mut self) -> Option<TerminalRecord> {
        if self.file.is_none() {
            // A live recording may not exist yet, or end in the middle of a record. Once it is finalized, `audit`
            // reports any damage.
            self.file = File::open(&self.path).ok();
        }
        let file = self.file.as_ref()?;
        let mut header = [0; HEADER_BYTES];
        file.read_exact_at(&mut header, self.offset).ok()?;
        let [kind, millis @ .., _, _, _, _] = header;
        let [_, _, _, _, _, length @ ..] = header;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_RECORD_BYTES {
            return None;
        }
        let mut body = vec![0; length];
        file.read_exact_at(&mut body, self.offset + HEADER_BYTES as u64).ok()?;
        self.offset += (HEADER_BYTES + length) as u64;
        self.millis = u32::from_le_bytes(millis);
        Some(match (kind, &body[..]) {
            (RESIZE, &[columns_low, columns_high, rows_low, rows_high]) => {
                let columns = u16::from_le_bytes([columns_low, columns_high]);
                let rows = u16::from_le_bytes([rows_low, rows_high]);
                TerminalRecord::Resize(TerminalSize { columns, rows })
            }
            (OUTPUT, _) => TerminalRecord::Output(body),
            (GAP, count) if count.iter().any(|byte| *byte != 0) => {
                self.dropped = count.try_into().map_or(0, u64::from_le_bytes);
                TerminalRecord::Output(
                    format!(
                        "\x18\x1b[m\r\n[checkrein: {} bytes of output are left out here, by limits.output]\r\n",
                        self.dropped
                    )
                    .into(),
                )
            }
            _ => TerminalRecord::Output(Vec::new()),
        })
    }
}
