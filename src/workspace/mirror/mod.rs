//! Brings a set of files at one end of a stream up to date with those at the other, and sends only what is missing.
//!
//! Both ends sort their paths into buckets by hash. They compare a hash of each bucket, then the entries of the buckets
//! that differ, and then the receiver asks for the contents that it lacks. Neither end has to remember the other.
//!
//! The receiver does not trust the sender, which may be a worker.

pub mod blobs;
mod chunks;
pub mod directory;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod objects;
pub mod written;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::chunks::{ChunkReader, ChunkWriter};
use super::tree::FileTime;
use crate::domain::change::{Digest, FileKind};
use crate::domain::path::RelPath;
use crate::os::{message, progress};

const MAX_LIST_LENGTH: usize = 5_000_000;
const MAX_BUCKETS: usize = 4096;
const MAX_PATH_BYTES: usize = 4096;
const ITEMS_PER_MESSAGE: usize = 1000;

pub type Listing = BTreeMap<RelPath, Entry>;

/// What is at one path. Two entries are equal if nothing has to be sent.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// An opaque directory hides what the lower layers of an overlay have in it.
    Directory {
        is_opaque: bool,
    },
    File(FileEntry),
    Whiteout,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    pub kind: FileKind,
    /// A hash that changes whenever the file has to be sent again.
    pub id: Digest,
    /// Whether the file is source. Only a base tells files apart by this.
    pub is_source: bool,
}

/// A file that is about to be sent.
pub struct OutgoingFile {
    pub content: Box<dyn Read>,
    pub modified: FileTime,
}

type BucketHash = [u8; 16];

/// Sends what the receiver lacks of `listing`. `open` returns `None` for a file that has gone since it was listed.
pub fn send(
    stream: &UnixStream,
    listing: &Listing,
    open: impl Fn(&RelPath, &FileEntry) -> io::Result<Option<OutgoingFile>>,
) -> io::Result<()> {
    progress::while_waiting(|| {
        let count = listing.len().isqrt().clamp(1, MAX_BUCKETS);
        message::write_reply(stream, &bucket_hashes(listing, count)?)?;
        let differing: BTreeSet<usize> = message::read_reply(stream)?;
        if differing.is_empty() {
            return Ok(());
        }
        write_list(stream, listing.iter().filter(|(path, _)| differing.contains(&bucket_of(path, count))))?;
        let wanted: Vec<RelPath> = read_list(stream)?;
        if wanted.is_empty() {
            return Ok(());
        }
        let mut chunks = ChunkWriter(stream);
        let mut files = BufWriter::with_capacity(64 << 10, zstd::Encoder::new(&mut chunks, 1)?);
        for path in &wanted {
            let Some(Entry::File(entry)) = listing.get(path) else { return Err(invalid("it wants an unknown file")) };
            let file = open(path, entry)?;
            message::write(&mut files, &file.as_ref().map(|file| file.modified))?;
            if let Some(mut file) = file {
                let mut content = ChunkWriter(&mut files);
                io::copy(&mut file.content, &mut content)?;
                content.finish()?;
            }
        }
        files.into_inner()?.finish()?.flush()?;
        chunks.finish()
    })
}

/// The receiver's side of a transfer, once it knows what differs.
pub struct Incoming<'a> {
    stream: &'a UnixStream,
    /// The entries that are new, or differ from the receiver's.
    pub changed: Listing,
    /// The receiver's paths that the sender does not have.
    pub removed: BTreeSet<RelPath>,
    is_sender_waiting: bool,
}

impl<'a> Incoming<'a> {
    /// Finds out how the sender's files differ from `current`. [`Self::receive`] must follow.
    pub fn compare(stream: &'a UnixStream, current: &Listing) -> io::Result<Self> {
        let theirs: Vec<BucketHash> = progress::while_waiting(|| message::read_reply(stream))?;
        let count = theirs.len();
        if !(1..=MAX_BUCKETS).contains(&count) {
            return Err(invalid("its list of files is malformed"));
        }
        let own = bucket_hashes(current, count)?;
        let differing: BTreeSet<usize> = (0..count).filter(|index| own[*index] != theirs[*index]).collect();
        message::write_reply(stream, &differing)?;
        if differing.is_empty() {
            return Ok(Self { stream, changed: Listing::new(), removed: BTreeSet::new(), is_sender_waiting: false });
        }
        let mut changed: Listing = progress::while_waiting(|| read_list(stream))?.into_iter().collect();
        if !changed.keys().all(is_plain) {
            return Err(invalid("it has sent a path that is not inside its directory"));
        }
        let is_removed = |path: &&RelPath| differing.contains(&bucket_of(path, count)) && !changed.contains_key(path);
        let removed = current.keys().filter(is_removed).cloned().collect();
        changed.retain(|path, entry| current.get(path) != Some(entry));
        Ok(Self { stream, changed, removed, is_sender_waiting: true })
    }

    /// Returns the files among the changed entries.
    pub fn changed_files(&self) -> impl Iterator<Item = (&RelPath, &FileEntry)> {
        self.changed
            .iter()
            .filter_map(|(path, entry)| if let Entry::File(file) = entry { Some((path, file)) } else { None })
    }

    /// Asks for the changed files for which `is_wanted` holds, and calls `store` with each that the sender still has.
    pub fn receive(
        &self,
        mut is_wanted: impl FnMut(&RelPath, &FileEntry) -> bool,
        mut store: impl FnMut(&RelPath, &FileEntry, FileTime, &mut dyn Read) -> io::Result<()>,
    ) -> io::Result<()> {
        if !self.is_sender_waiting {
            return Ok(());
        }
        let wanted: Vec<_> = self.changed_files().filter(|(path, file)| is_wanted(path, file)).collect();
        progress::while_waiting(|| {
            write_list(self.stream, wanted.iter().map(|(path, _)| path))?;
            if wanted.is_empty() {
                return Ok(());
            }
            let mut files = BufReader::new(zstd::Decoder::new(ChunkReader::new(self.stream))?);
            for (path, entry) in wanted {
                if let Some(modified) = message::read(&mut files)? {
                    let mut content = ChunkReader::new(&mut files);
                    store(path, entry, modified, &mut content)?;
                    io::copy(&mut content, &mut io::sink())?;
                }
            }
            if files.read(&mut [0])? > 0 { Err(invalid("it has sent more than was asked for")) } else { Ok(()) }
        })
    }
}

/// Returns whether `path` is made only of ordinary names.
fn is_plain(path: &RelPath) -> bool {
    let bytes = path.as_bytes();
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
    bytes.len() < MAX_PATH_BYTES && bytes.split(|byte| *byte == b'/').all(is_name)
}

fn bucket_of(path: &RelPath, count: usize) -> usize {
    let [first, second, third, ..] = *Digest::of(path.as_bytes()).0.as_bytes();
    u32::from_le_bytes([first, second, third, 0]) as usize % count
}

fn bucket_hashes(listing: &Listing, count: usize) -> io::Result<Vec<BucketHash>> {
    let mut buckets = vec![Vec::new(); count];
    for (path, entry) in listing {
        let bucket = &mut buckets[bucket_of(path, count)];
        *bucket = postcard::to_extend(&(path, entry), std::mem::take(bucket)).map_err(io::Error::other)?;
    }
    let hash = |bucket: &Vec<u8>| {
        let digest = Digest::of(bucket);
        std::array::from_fn(|index| digest.0.as_bytes()[index])
    };
    Ok(buckets.iter().map(hash).collect())
}

/// Writes a list of any length, as messages of which the last is empty.
fn write_list<T: Serialize>(stream: &UnixStream, mut items: impl Iterator<Item = T>) -> io::Result<()> {
    loop {
        let batch: Vec<T> = items.by_ref().take(ITEMS_PER_MESSAGE).collect();
        message::write_reply(stream, &batch)?;
        if batch.is_empty() {
            return Ok(());
        }
    }
}

fn read_list<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<Vec<T>> {
    let mut items = Vec::new();
    while items.len() <= MAX_LIST_LENGTH {
        let batch: Vec<T> = message::read_reply(stream)?;
        if batch.is_empty() {
            return Ok(items);
        }
        items.extend(batch);
    }
    Err(invalid("there are more than five million files"))
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
