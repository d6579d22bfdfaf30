//! Boolean flags stored as one-byte files, which can be set even while the store is locked or the disk is full.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{ErrorContext, Result};

/// The path of a flag file. The flag is raised if the file's first byte is not zero.
pub struct FlagFile(PathBuf);

impl FlagFile {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Allocates the file's disk block now, so that raising the flag later needs no free space.
    pub fn allocate(&self) -> io::Result<()> {
        let file = self.open()?;
        if file.metadata()?.len() == 0 {
            rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, 1).or_else(|_| file.set_len(1))?;
        }
        Ok(())
    }

    pub fn set(&self, raised: bool) -> Result<()> {
        let write = || self.open()?.write_all_at(&[u8::from(raised)], 0);
        write().cannot(format_args!("write the flag {}", self.0.display()))
    }

    pub fn is_raised(&self) -> bool {
        // A flag that was never made is not raised. A kill also ends the sandbox directly, whatever is read here.
        File::open(&self.0).is_ok_and(|file| is_raised(&file))
    }

    fn open(&self) -> io::Result<File> {
        File::options().write(true).create(true).truncate(false).open(&self.0)
    }
}

/// Returns whether the flag in an already open flag file is raised.
pub fn is_raised(file: &File) -> bool {
    let mut byte = [0];
    file.read_exact_at(&mut byte, 0).is_ok() && byte != [0]
}
