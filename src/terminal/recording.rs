//! All that a run's terminal showed, and when, with secrets masked.
//!
//! Each record is a kind (one byte), the milliseconds since the start and a length (four bytes each, little-endian),
//! and that many bytes. Kind 0 is output. Kind 1 is a size: columns and rows, two bytes each. Kind 2 is a gap: how many
//! bytes of output are left out there, in eight bytes. Keys are not recorded.
//!
//! The head takes half of the limit. After it two files beside the recording take turns, and [`seal`] joins them on.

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

/// A smaller limit would leave no room for a line.
const SMALLEST: u64 = 1024;

pub struct Recorder {
    path: PathBuf,
    file: Option<File>,
    began: Instant,
    limit: u64,
    /// What still fits in `file`.
    room: u64,
    /// The output since the head was full.
    beyond_head: Option<u64>,
    masking: Stream,
}

pub struct Playback {
    path: PathBuf,
    file: Option<File>,
    offset: u64,
    /// Of the record last given.
    pub millis: u32,
    pub dropped: u64,
}

pub enum Record {
    Output(Vec<u8>),
    Resize(Size),
}

impl Recorder {
    pub fn create(path: &Path, limit: u64) -> io::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let (file, limit) = (Some(File::create(path)?), limit.max(SMALLEST));
        // The rest is for the words that a gap becomes.
        Ok(Self {
            path: path.into(),
            file,
            began: Instant::now(),
            limit,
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

    /// False if the disk has cut the recording short.
    pub fn finish(&mut self) -> bool {
        let rest = self.masking.finish(&masker());
        self.write_output(&rest);
        self.file.take().is_some()
    }

    fn write_output(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && self.file.is_some() {
            self.make_room();
            let (now, later) =
                bytes.split_at(bytes.len().min((self.room.min(1 << 19) as usize).saturating_sub(HEADER)));
            self.write(OUTPUT, now);
            (bytes, self.beyond_head) = (later, self.beyond_head.map(|count| count + now.len() as u64));
        }
    }

    fn make_room(&mut self) {
        if self.room < 32 && self.file.is_some() {
            let [older, newer] = tails(&self.path);
            let rotated = match fs::rename(&newer, older) {
                // The first tail has none before it.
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
        self.file.take_if(|file| file.write_all(&record).is_err());
    }
}

/// Joins the tail on, once nothing records any more. Gives the digest of the whole, and how much output is left out.
pub fn seal(path: &Path) -> io::Result<(Digest, u64)> {
    let (mut file, mut skip) = (File::options().append(true).open(path)?, 0);
    for tail in tails(path) {
        let mut part = match File::open(&tail) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened?,
        };
        // The newer follows the older with no gap.
        io::Seek::seek(&mut part, io::SeekFrom::Start(std::mem::replace(&mut skip, GAP_RECORD)))?;
        io::copy(&mut part, &mut file).and_then(|_| fs::remove_file(tail))?;
    }
    file.sync_data()?;
    let mut playback = Playback::of(path.into());
    playback.by_ref().take_while(|_| skip > 0).for_each(drop);
    Ok((digest(path)?, playback.dropped))
}

pub fn digest(path: &Path) -> io::Result<Digest> {
    Ok(copy_hashing(File::open(path)?, io::sink())?.0)
}

fn tails(path: &Path) -> [PathBuf; 2] {
    ["older", "newer"].map(|name| path.with_extension(name))
}

impl Playback {
    /// The file need not be there yet.
    pub fn of(path: PathBuf) -> Self {
        Self { path, file: None, offset: 0, millis: 0, dropped: 0 }
    }
}

/// Stops at the last whole record, and goes on from there once the file has grown.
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
        let [kind, a, b, c, d, length @ ..] = header;
        let mut body = vec![0; Some(u32::from_le_bytes(length) as usize).filter(|length| *length <= LONGEST_RECORD)?];
        file.read_exact_at(&mut body, self.offset + HEADER as u64).ok()?;
        (self.offset, self.millis) = (self.offset + (HEADER + body.len()) as u64, u32::from_le_bytes([a, b, c, d]));
        Some(match (kind, &body[..]) {
            (RESIZE, &[a, b, c, d]) => {
                Record::Resize(Size { columns: u16::from_le_bytes([a, b]), rows: u16::from_le_bytes([c, d]) })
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
