//! The recording of a run's terminal: everything that it showed and when, with secrets masked.
//!
//! Each record is a kind (one byte), the milliseconds since the start and a length (four bytes each, little-endian),
//! and that many bytes. Kind 0 is output. Kind 1 is a size: columns and rows, two bytes each. Kind 2 is a gap: how many
//! bytes of output are left out there, in eight bytes. Keys are not recorded.
//!
//! A recording has a size limit. The main file takes the first half of it. Later output goes to two tail files beside
//! the main file, which are rotated so that the newest output is kept. [`seal`] appends them to the main file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::screen::Size;
use crate::domain::change::Digest;
use crate::policy::mask::Stream;
use crate::secrets::masker;
use crate::workspace::blobs::copy_hashing;

const OUTPUT: u8 = 0;
const RESIZE: u8 = 1;
const GAP: u8 = 2;
const HEADER: usize = 9;
const GAP_RECORD: u64 = HEADER as u64 + 8;
const LONGEST_RECORD: usize = 1 << 20;

/// The smallest size limit that is used. A smaller one would leave no room for a line.
const SMALLEST: u64 = 1024;

/// Writes a recording.
pub struct Recorder {
    path: PathBuf,
    /// The main file or the newer tail file. This is `None` after a write has failed, which ends the recording.
    file: Option<File>,
    began: Instant,
    limit: u64,
    /// How many more bytes fit in `file`.
    room: u64,
    /// How many bytes of output have come since the main file became full, or `None` while it has room.
    beyond_head: Option<u64>,
    masking: Stream,
}

/// An iterator over the records of a recording.
pub struct Playback {
    path: PathBuf,
    file: Option<File>,
    offset: u64,
    /// The time of the record that was last returned, in milliseconds from the start.
    pub millis: u32,
    /// How many bytes of output were left out at the gap, once the reader has passed it.
    pub dropped: u64,
}

pub enum Record {
    Output(Vec<u8>),
    Resize(Size),
}

impl Recorder {
    /// Starts a recording at `path` that will take at most `limit` bytes.
    pub fn create(path: &Path, limit: u64) -> io::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = Some(File::create(path)?);
        let limit = limit.max(SMALLEST);
        Ok(Self {
            path: path.into(),
            file,
            began: Instant::now(),
            limit,
            // The 128 bytes are reserved for the notice that is shown in place of a gap.
            room: limit / 2 - 128,
            beyond_head: None,
            masking: Stream::default(),
        })
    }

    pub fn output(&mut self, bytes: &[u8]) {
        let masked = self.masking.feed(&masker(), bytes);
        self.write_output(&masked);
    }

    pub fn resize(&mut self, size: Size) {
        self.make_room();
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
            self.make_room();
            let capacity = (self.room.min(1 << 19) as usize).saturating_sub(HEADER);
            let (now, later) = bytes.split_at(bytes.len().min(capacity));
            self.write(OUTPUT, now);
            if let Some(count) = &mut self.beyond_head {
                *count += now.len() as u64;
            }
            bytes = later;
        }
    }

    /// Starts a new tail file if the current file is full. Each tail starts with a gap record, in case all that came
    /// between the main file and this tail is dropped.
    fn make_room(&mut self) {
        if self.room < 32 && self.file.is_some() {
            let [older, newer] = tails(&self.path);
            let rotated = match fs::rename(&newer, older) {
                // There is nothing to rename when the first tail is started.
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                renamed => renamed,
            };
            // Without a file the recording stops here, and `finish` reports that.
            self.file = rotated.and_then(|()| File::create(newer)).ok();
            self.room = self.limit / 4;
            let skipped = *self.beyond_head.get_or_insert(0);
            self.write(GAP, &skipped.to_le_bytes());
        }
    }

    fn write(&mut self, kind: u8, bytes: &[u8]) {
        let millis = u32::try_from(self.began.elapsed().as_millis()).unwrap_or(u32::MAX);
        let record = [&[kind][..], &millis.to_le_bytes(), &(bytes.len() as u32).to_le_bytes(), bytes].concat();
        self.room = self.room.saturating_sub(record.len() as u64);
        if let Some(file) = &mut self.file
            && file.write_all(&record).is_err()
        {
            self.file = None;
        }
    }
}

/// Appends the tail files to the main file, once recording has stopped. Returns the digest of the whole recording, and
/// how many bytes of output were left out.
pub fn seal(path: &Path) -> io::Result<(Digest, u64)> {
    let mut file = File::options().append(true).open(path)?;
    let mut has_tail = false;
    for tail in tails(path) {
        let mut part = match File::open(&tail) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened?,
        };
        if has_tail {
            // The newer tail directly follows the older one, so its gap record is skipped.
            io::Seek::seek(&mut part, io::SeekFrom::Start(GAP_RECORD))?;
        }
        has_tail = true;
        io::copy(&mut part, &mut file)?;
        fs::remove_file(tail)?;
    }
    file.sync_data()?;
    let mut playback = Playback::of(path.into());
    if has_tail {
        // Reading past the gap record sets `dropped`.
        while playback.next().is_some() {}
    }
    Ok((digest(path)?, playback.dropped))
}

pub fn digest(path: &Path) -> io::Result<Digest> {
    Ok(copy_hashing(File::open(path)?, io::sink())?.0)
}

fn tails(path: &Path) -> [PathBuf; 2] {
    ["older", "newer"].map(|name| path.with_extension(name))
}

impl Playback {
    /// Creates a reader for `path`, which need not exist yet.
    pub fn of(path: PathBuf) -> Self {
        Self { path, file: None, offset: 0, millis: 0, dropped: 0 }
    }
}

/// The iterator stops after the last complete record, and continues from there once the file has grown.
impl Iterator for Playback {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        if self.file.is_none() {
            // A live recording may not exist yet, or end in the middle of a record. Once it is sealed, `audit` reports
            // any damage.
            self.file = File::open(&self.path).ok();
        }
        let file = self.file.as_ref()?;
        let mut header = [0; HEADER];
        file.read_exact_at(&mut header, self.offset).ok()?;
        let [kind, millis @ .., _, _, _, _] = header;
        let [_, _, _, _, _, length @ ..] = header;
        let length = u32::from_le_bytes(length) as usize;
        if length > LONGEST_RECORD {
            return None;
        }
        let mut body = vec![0; length];
        file.read_exact_at(&mut body, self.offset + HEADER as u64).ok()?;
        self.offset += (HEADER + length) as u64;
        self.millis = u32::from_le_bytes(millis);
        Some(match (kind, &body[..]) {
            (RESIZE, &[columns_low, columns_high, rows_low, rows_high]) => {
                let columns = u16::from_le_bytes([columns_low, columns_high]);
                let rows = u16::from_le_bytes([rows_low, rows_high]);
                Record::Resize(Size { columns, rows })
            }
            (OUTPUT, _) => Record::Output(body),
            (GAP, count) if count.iter().any(|byte| *byte != 0) => {
                self.dropped = count.try_into().map_or(0, u64::from_le_bytes);
                Record::Output(
                    format!(
                        "\x18\x1b[m\r\n[checkrein: {} bytes of output are left out here, by limits.output]\r\n",
                        self.dropped
                    )
                    .into(),
                )
            }
            _ => Record::Output(Vec::new()),
        })
    }
}
