//! All that a run's terminal showed, and when.
//!
//! Each record is a kind (one byte), the milliseconds since the start and a length (four bytes each, little-endian),
//! and that many bytes. Kind 0 is output. Kind 1 is a size: columns and rows, two bytes each. Keys are not recorded.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::emulator::Emulator;
use crate::ipc::screen::Size;

const OUTPUT: u8 = 0;
const RESIZE: u8 = 1;
const HEADER: usize = 9;
const LONGEST_RECORD: usize = 1 << 20;

/// A runaway must not fill the disk. The live screen goes on past this.
const LARGEST: u64 = 256 << 20;

pub struct Recorder {
    file: Option<File>,
    began: Instant,
    written: u64,
}

pub struct Playback {
    path: PathBuf,
    file: Option<File>,
    offset: u64,
}

pub enum Record {
    Output(Vec<u8>),
    Resize(Size),
}

impl Recorder {
    pub fn create(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        Ok(Self { file: Some(File::create(path)?), began: Instant::now(), written: 0 })
    }

    pub fn output(&mut self, bytes: &[u8]) {
        self.write(OUTPUT, bytes);
        if self.written > LARGEST {
            self.write(OUTPUT, b"\x18\x1b[m\r\n[checkrein: the recording stops here, at 256 MiB]\r\n");
            self.file = None;
        }
    }

    pub fn resize(&mut self, size: Size) {
        self.write(RESIZE, &[size.columns.to_le_bytes(), size.rows.to_le_bytes()].concat());
    }

    /// False if the recording was cut short, by its limit or by the disk.
    pub fn sync(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.sync_data().is_ok())
    }

    fn write(&mut self, kind: u8, bytes: &[u8]) {
        let millis = u32::try_from(self.began.elapsed().as_millis()).unwrap_or(u32::MAX);
        let record = [&[kind][..], &millis.to_le_bytes(), &(bytes.len() as u32).to_le_bytes(), bytes].concat();
        self.written += record.len() as u64;
        self.file.take_if(|file| file.write_all(&record).is_err());
    }
}

impl Playback {
    /// The file need not be there yet.
    pub fn of(path: PathBuf) -> Self {
        Self { path, file: None, offset: 0 }
    }

    /// The screen at the recording's end.
    pub fn last_screen(self) -> Emulator {
        let mut emulator = Emulator::new(Size::UNWATCHED);
        for record in self {
            match record {
                Record::Output(bytes) => drop(emulator.feed(&bytes)),
                Record::Resize(size) => emulator.resize(size),
            }
        }
        emulator.end_frame();
        emulator
    }
}

/// Stops at the last whole record, and goes on from there once the file has grown.
impl Iterator for Playback {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        if self.file.is_none() {
            self.file = File::open(&self.path).ok();
        }
        let file = self.file.as_ref()?;
        let mut header = [0; HEADER];
        file.read_exact_at(&mut header, self.offset).ok()?;
        let [kind, _, _, _, _, length @ ..] = header;
        let mut body = vec![0; Some(u32::from_le_bytes(length) as usize).filter(|length| *length <= LONGEST_RECORD)?];
        file.read_exact_at(&mut body, self.offset + HEADER as u64).ok()?;
        self.offset += (HEADER + body.len()) as u64;
        Some(match (kind, &body[..]) {
            (RESIZE, &[a, b, c, d]) => {
                Record::Resize(Size { columns: u16::from_le_bytes([a, b]), rows: u16::from_le_bytes([c, d]) })
            }
            (OUTPUT, _) => Record::Output(body),
            _ => Record::Output(Vec::new()),
        })
    }
}
