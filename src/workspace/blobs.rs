//! File contents and check outputs, compressed and named by their hash.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use crate::domain::change::Digest;

/// The largest content that is stored, which also bounds what a damaged blob can unpack to.
pub const LARGEST: u64 = 512 << 20;

pub struct Blobs {
    directory: PathBuf,
    unsynced: RefCell<Vec<PathBuf>>,
    /// Read from where this one lacks a content.
    below: Option<Box<Self>>,
}

impl Blobs {
    pub fn at(directory: PathBuf) -> Self {
        Self { directory, unsynced: RefCell::default(), below: None }
    }

    pub fn over(self, below: Self) -> Self {
        Self { below: Some(Box::new(below)), ..self }
    }

    /// The content is durable only after [`Self::sync`].
    pub fn put(&self, content: impl Read) -> io::Result<Digest> {
        fs::create_dir_all(&self.directory)?;
        let mut packer = zstd::Encoder::new(tempfile::NamedTempFile::new_in(&self.directory)?, 1)?;
        let (digest, size) = copy_hashing(content.take(LARGEST + 1), &mut packer)?;
        if size > LARGEST {
            return Err(io::Error::other("it is larger than 512 MiB"));
        }
        let packed = packer.finish()?;
        let path = self.path(digest);
        // One that is there already may be another writer's, cut short by a crash before its sync.
        let _not_swept =
            File::open(&self.directory).and_then(|directory| directory.lock_shared().map(|()| directory))?;
        let renew = |()| File::open(&path)?.set_modified(SystemTime::now());
        if self.copy_to(digest, io::sink()).and_then(renew).is_err() {
            fs::create_dir_all(path.parent().unwrap_or(&self.directory))?;
            packed.persist(&path)?;
        }
        self.unsynced.borrow_mut().push(path);
        Ok(digest)
    }

    /// Call before recording anything that names new blobs.
    pub fn sync(&self) -> io::Result<()> {
        self.sync_while(|| Ok(()))
    }

    /// Like [`Self::sync`], but stops as soon as `may_go_on` fails.
    pub fn sync_while(&self, may_go_on: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let mut files = self.unsynced.borrow_mut();
        let directories: BTreeSet<_> = files.iter().flat_map(|file| file.ancestors().skip(1).take(2)).collect();
        for path in files.iter().map(PathBuf::as_path).chain(directories) {
            may_go_on()?;
            File::open(path)?.sync_all()?;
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

    pub fn copy_to(&self, digest: Digest, out: impl Write) -> io::Result<()> {
        let damaged = || {
            io::Error::new(
                io::ErrorKind::InvalidData,
                format!("the stored content {digest} is damaged; see `checkrein audit`"),
            )
        };
        let open = |blobs: &Self| File::open(blobs.path(digest));
        let unpacker = zstd::Decoder::new(open(self).or_else(|error| self.below.as_deref().map_or(Err(error), open))?)?;
        match copy_hashing(unpacker.take(LARGEST), out) {
            Ok((found, _)) if found == digest => Ok(()),
            Err(error) if error.raw_os_error().is_some() => Err(error),
            _ => Err(damaged()),
        }
    }

    /// Zero for a blob that is gone. This is only for totals.
    pub fn stored_size(&self, digest: Digest) -> u64 {
        self.path(digest).metadata().map_or(0, |about| about.len())
    }

    /// Removes all but the `needed` of those last put before `moment`: a runner may be about to name a later one. Gives the bytes freed.
    /// An entry that cannot be read is left in place.
    pub fn sweep(&self, needed: &HashSet<Digest>, moment: SystemTime) -> io::Result<u64> {
        let directory = match File::open(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
            opened => opened?,
        };
        directory.lock()?;
        let (needed, mut freed): (HashSet<_>, _) = (needed.iter().map(|digest| self.path(*digest)).collect(), 0);
        for outer in fs::read_dir(&self.directory)?.flatten().map(|entry| entry.path()) {
            let inner = fs::read_dir(&outer).into_iter().flatten().flatten().map(|entry| entry.path());
            for path in inner.chain([outer]).filter(|path| !needed.contains(path)) {
                let old = path
                    .metadata()
                    .ok()
                    .filter(|about| about.is_file() && about.modified().is_ok_and(|time| time < moment));
                freed += old.map_or(Ok(0), |about| fs::remove_file(&path).map(|()| about.len()))?;
            }
        }
        Ok(freed)
    }

    fn path(&self, digest: Digest) -> PathBuf {
        let hex = digest.to_string();
        self.directory.join(&hex[..2]).join(&hex[2..])
    }
}

/// Copies `from` to `to`, and gives the hash and size of what passed.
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
