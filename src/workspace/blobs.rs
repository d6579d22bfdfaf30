//! The blob store: file contents and check outputs, compressed with zstd and named by their hash.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use tempfile::NamedTempFile;
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{self, CParameter};

use crate::domain::change::Digest;
use crate::os::flush::FlushBatch;
use crate::os::progress;
use crate::os::thread::lock;

/// The size of the largest content that is stored. It also limits how much a damaged blob can decompress to.
pub const MAX_BLOB_BYTES: u64 = 512 << 20;

/// Content up to this size is compressed in memory, which costs far less than setting up a stream.
const SMALL_BLOB_BYTES: u64 = 1 << 20;

/// A larger blob starts with these bytes, and then its size in eight more. To zstd this is a frame that it skips.
const SIZE_FRAME_START: [u8; 8] = [0x50, 0x2a, 0x4d, 0x18, 8, 0, 0, 0];

const COMPRESSION_LEVEL: i32 = 1;

thread_local! {
    /// Setting up zstd takes longer than compressing a small file, so each thread does it once.
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// A directory of blobs.
pub struct BlobStore {
    directory: PathBuf,
    /// The blobs that have been added since the last sync.
    unsynced: Mutex<Vec<PathBuf>>,
    /// Another store, which is read when this one does not have a blob.
    fallback: Option<Box<Self>>,
}

impl BlobStore {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, unsynced: Mutex::default(), fallback: None }
    }

    /// Returns this store, set to read from `fallback` any blob that it does not have.
    pub fn with_fallback(self, fallback: Self) -> Self {
        Self { fallback: Some(Box::new(fallback)), ..self }
    }

    /// Stores `content`, and returns its hash. The blob is durable only after [`Self::sync`].
    pub fn put(&self, mut content: impl Read) -> io::Result<Digest> {
        self.put_from(&mut content)
    }

    fn put_from(&self, content: &mut dyn Read) -> io::Result<Digest> {
        let mut start = Vec::with_capacity(16 << 10);
        content.take(SMALL_BLOB_BYTES + 1).read_to_end(&mut start)?;
        if start.len() as u64 > SMALL_BLOB_BYTES {
            let (digest, compressed) = self.compress_large(start.chain(content))?;
            return self.add(digest, |_| Ok(compressed));
        }
        self.add(Digest::of(&start), |directory| {
            let mut compressed = NamedTempFile::new_in(directory)?;
            let bytes = COMPRESSOR.with_borrow_mut(|compressor| {
                compressor.set_parameter(CParameter::CompressionLevel(COMPRESSION_LEVEL))?;
                compressor.compress(&start)
            })?;
            compressed.as_file_mut().write_all(&bytes)?;
            Ok(compressed)
        })
    }

    fn compress_large(&self, content: impl Read) -> io::Result<(Digest, NamedTempFile)> {
        fs::create_dir_all(&self.directory)?;
        let mut compressed = NamedTempFile::new_in(&self.directory)?;
        compressed.write_all(&[SIZE_FRAME_START, [0; 8]].concat())?;
        let mut encoder = zstd::Encoder::new(compressed, COMPRESSION_LEVEL)?;
        let (digest, size) = copy_hashing(content.take(MAX_BLOB_BYTES + 1), &mut encoder)?;
        if size > MAX_BLOB_BYTES {
            return Err(io::Error::other("it is larger than 512 MiB"));
        }
        let compressed = encoder.finish()?;
        compressed.as_file().write_all_at(&size.to_le_bytes(), SIZE_FRAME_START.len() as u64)?;
        Ok((digest, compressed))
    }

    /// Adds the blob `digest`, unless the store has it. `compress` gets the blob's directory, and returns its file.
    fn add(&self, digest: Digest, compress: impl FnOnce(&Path) -> io::Result<NamedTempFile>) -> io::Result<Digest> {
        let path = self.path(digest);
        let directory = path.parent().unwrap_or(&self.directory);
        if !directory.try_exists()? {
            fs::create_dir_all(directory)?;
        }
        // The shared lock keeps `sweep` from removing the blob while it is checked.
        let directory_lock = File::open(&self.directory)?;
        progress::while_waiting(|| directory_lock.lock_shared())?;
        // An existing blob is verified, because another writer may have crashed before syncing it. Its time is renewed,
        // so that the next sweep keeps it.
        let reuse_existing = || {
            self.copy_to(digest, io::sink())?;
            File::open(&path)?.set_modified(SystemTime::now())
        };
        if reuse_existing().is_err() {
            compress(directory)?.persist(&path)?;
        }
        lock(&self.unsynced).push(path);
        Ok(digest)
    }

    /// Syncs the new blobs to disk. Call this before recording anything that refers to them.
    pub fn sync(&self) -> io::Result<()> {
        self.sync_while(|| Ok(()))
    }

    /// Like [`Self::sync`], but stops as soon as `check_cancelled` fails.
    pub fn sync_while(&self, check_cancelled: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let mut files = lock(&self.unsynced);
        let directories: BTreeSet<_> = files.iter().flat_map(|file| file.ancestors().skip(1).take(2)).collect();
        let mut batch = FlushBatch::of_size(files.len());
        for path in files.iter().map(PathBuf::as_path).chain(directories) {
            check_cancelled()?;
            batch.sync(&File::open(path)?)?;
            // All blobs are on one file system.
            if batch.has_synced_file_system() {
                break;
            }
        }
        // After a failure the list stays, so that the next call tries them all again.
        files.clear();
        Ok(())
    }

    pub fn get(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.copy_to(digest, &mut content)?;
        Ok(content)
    }

    /// Writes a blob's content to `out`, and fails if that content does not match its hash.
    pub fn copy_to(&self, digest: Digest, mut out: impl Write) -> io::Result<()> {
        io::copy(&mut self.open(digest)?, &mut out).map(drop)
    }

    /// Returns a reader of a blob's content. It fails at the end if that content does not match its hash.
    pub fn open(&self, digest: Digest) -> io::Result<BlobReader> {
        let mut file = self.open_compressed(digest)?;
        let mut start = Vec::with_capacity(16 << 10);
        let is_whole = (&mut file).take(SMALL_BLOB_BYTES).read_to_end(&mut start)? < SMALL_BLOB_BYTES as usize;
        let content: Box<dyn Read> = match zstd_safe::get_frame_content_size(&start) {
            Ok(Some(size @ 1..=SMALL_BLOB_BYTES)) if is_whole => {
                let content =
                    DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(&start, size as usize));
                Box::new(io::Cursor::new(content.map_err(|_| damaged(digest))?))
            }
            _ => Box::new(zstd::Decoder::new(io::Cursor::new(start).chain(file))?.take(MAX_BLOB_BYTES)),
        };
        Ok(BlobReader { content, hasher: blake3::Hasher::new(), digest })
    }

    /// Returns the size of a blob's content. This reads only the blob's header, unless an earlier release has stored it.
    pub fn size(&self, digest: Digest) -> io::Result<u64> {
        let mut start = Vec::new();
        self.open_compressed(digest)?.take(16).read_to_end(&mut start)?;
        let size = match start.strip_prefix(&SIZE_FRAME_START) {
            Some(size) => size.try_into().ok().map(u64::from_le_bytes),
            None => zstd_safe::get_frame_content_size(&start).ok().flatten(),
        };
        match size {
            Some(size) => Ok(size),
            None => io::copy(&mut self.open(digest)?, &mut io::sink()),
        }
    }

    fn open_compressed(&self, digest: Digest) -> io::Result<File> {
        match (File::open(self.path(digest)), &self.fallback) {
            (Err(_), Some(fallback)) => File::open(fallback.path(digest)),
            (opened, _) => opened,
        }
    }

    /// Returns a blob's compressed size, or zero if it is gone. This is only for reporting totals.
    pub fn stored_size(&self, digest: Digest) -> u64 {
        self.path(digest).metadata().map_or(0, |metadata| metadata.len())
    }

    /// Removes the blobs that are not `needed` and were last stored before `cutoff`, and returns the bytes freed. Newer
    /// blobs are kept because a runner may be about to refer to them. An entry that cannot be read is left in place.
    pub fn sweep(&self, needed: &HashSet<Digest>, cutoff: SystemTime) -> io::Result<u64> {
        let directory = match File::open(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
            opened => opened?,
        };
        progress::while_waiting(|| directory.lock())?;
        let needed: HashSet<_> = needed.iter().map(|digest| self.path(*digest)).collect();
        let mut freed = 0;
        // An entry at the top is either a directory of blobs or a temporary file that a crash left behind.
        for outer in fs::read_dir(&self.directory)?.flatten().map(|entry| entry.path()) {
            let inner = fs::read_dir(&outer).into_iter().flatten().flatten().map(|entry| entry.path());
            for path in inner.chain([outer]).filter(|path| !needed.contains(path)) {
                let Ok(metadata) = path.metadata() else { continue };
                if metadata.is_file() && metadata.modified().is_ok_and(|time| time < cutoff) {
                    fs::remove_file(&path)?;
                    freed += metadata.len();
                }
            }
        }
        Ok(freed)
    }

    fn path(&self, digest: Digest) -> PathBuf {
        let hex = digest.to_string();
        self.directory.join(&hex[..2]).join(&hex[2..])
    }
}

/// The content of one blob.
pub struct BlobReader {
    content: Box<dyn Read>,
    hasher: blake3::Hasher,
    digest: Digest,
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.content.read(buffer) {
            Ok(0) if buffer.is_empty() || Digest(self.hasher.finalize()) == self.digest => Ok(0),
            Ok(length @ 1..) => {
                self.hasher.update(&buffer[..length]);
                Ok(length)
            }
            Err(error) if error.raw_os_error().is_some() => Err(error),
            _ => Err(damaged(self.digest)),
        }
    }
}

fn damaged(digest: Digest) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the stored content {digest} is damaged; see `checkrein audit`"))
}

/// Copies `from` to `to`, and returns the hash and the size of what was copied.
pub fn copy_hashing(mut from: impl Read, mut to: impl Write) -> io::Result<(Digest, u64)> {
    let mut hasher = blake3::Hasher::new();
    let mut buffer = [0; 64 * 1024];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok((Digest(hasher.finalize()), hasher.count())),
            Ok(length) => {
                hasher.update(&buffer[..length]);
                to.write_all(&buffer[..length])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
