//! Waits until many files are on the disk, without a separate wait for each.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

/// From this many files on, the whole file system is synced at once. That also writes out what other programs have
/// written, which is not worth waiting for in a small change.
const MANY_FILES: usize = 200;

/// The magic numbers of ext4, XFS, Btrfs, F2FS and tmpfs. On others, such as FUSE, `syncfs` may do less than `fsync`.
const HONOURS_SYNCFS: [u32; 5] = [0xEF53, 0x5846_5342, 0x9123_683E, 0xF2F5_2010, 0x0102_1994];

/// Syncs a batch of files and directories, all of which must have been written before the first is synced.
pub struct FlushBatch {
    is_large: bool,
    synced_devices: HashSet<u64>,
}

impl FlushBatch {
    pub fn of_size(files: usize) -> Self {
        Self { is_large: files >= MANY_FILES, synced_devices: HashSet::new() }
    }

    pub fn has_synced_file_system(&self) -> bool {
        !self.synced_devices.is_empty()
    }

    /// Returns once `file` is on the disk.
    pub fn sync(&mut self, file: &File) -> io::Result<()> {
        if !self.is_large {
            return file.sync_all();
        }
        let device = file.metadata()?.dev();
        if self.synced_devices.contains(&device) {
            return Ok(());
        }
        if !HONOURS_SYNCFS.contains(&(rustix::fs::fstatfs(file)?.f_type as u32)) {
            return file.sync_all();
        }
        rustix::fs::syncfs(file)?;
        self.synced_devices.insert(device);
        Ok(())
    }
}
