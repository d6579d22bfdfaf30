//! Measures how much a sandbox has written to disk. Walking its files is slow, so a drop in free space decides when a
//! walk is worthwhile.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::domain::path::RelPath;
use crate::workspace::tree::{FileTree, fd_path};

/// A busy sandbox is walked again after this many times the duration of the last walk, whatever the free space says.
/// Space that other programs free can hide what the sandbox takes.
const WALK_INTERVAL_FACTOR: u32 = 100;

/// The disk usage of the directories on the host that one sandbox writes to. They are on one file system.
pub struct DiskUsage {
    directories: Vec<PathBuf>,
    /// The bytes that checkrein itself had put there before the sandbox started.
    baseline: u64,
    /// The bytes that the sandbox had written at the last walk.
    used: u64,
    next_walk: Instant,
    /// Whether any process has run since the last walk.
    was_busy: bool,
    /// The file system's free bytes at the last reading.
    free: u64,
    /// The sum of every drop in free space since the last walk, whoever caused it.
    free_space_lost: u64,
}

impl DiskUsage {
    pub fn new(directories: Vec<PathBuf>) -> Self {
        Self {
            baseline: total_bytes(&directories),
            used: 0,
            next_walk: Instant::now(),
            was_busy: false,
            free: free_bytes(&directories),
            free_space_lost: 0,
            directories,
        }
    }

    /// Returns whether the sandbox has written more than `limit` bytes. `thorough` forces a walk.
    pub fn exceeds(&mut self, limit: u64, is_busy: bool, thorough: bool) -> bool {
        let free = free_bytes(&self.directories);
        self.free_space_lost += self.free.saturating_sub(free);
        self.free = free;
        self.was_busy |= is_busy;
        let now = Instant::now();
        if thorough || (self.was_busy && (self.used + self.free_space_lost > limit || now >= self.next_walk)) {
            self.used = total_bytes(&self.directories).saturating_sub(self.baseline);
            self.free_space_lost = 0;
            self.was_busy = false;
            self.next_walk = Instant::now() + now.elapsed() * WALK_INTERVAL_FACTOR;
        }
        self.used > limit
    }
}

fn free_bytes(directories: &[PathBuf]) -> u64 {
    let stat = directories.first().and_then(|directory| rustix::fs::statvfs(directory).ok());
    stat.map_or(0, |stat| stat.f_bfree * stat.f_frsize)
}

fn total_bytes(directories: &[PathBuf]) -> u64 {
    directories.iter().map(|directory| bytes_on_disk(directory)).sum()
}

/// Returns the bytes that the files under `sandbox_dir` take on disk. A file with several hard links is counted once,
/// and anything that cannot be read is skipped.
fn bytes_on_disk(sandbox_dir: &Path) -> u64 {
    let Ok(tree) = FileTree::open(sandbox_dir) else { return 0 };
    let mut pending = vec![RelPath::root()];
    let mut seen_inodes = HashSet::new();
    let mut bytes = 0;
    while let Some(path) = pending.pop() {
        let Ok(directory) = tree.open_directory(&path) else { continue };
        for entry in fs::read_dir(fd_path(&directory)).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_dir() {
                pending.push(path.join(entry.file_name()));
            }
            if metadata.is_dir() || metadata.nlink() == 1 || seen_inodes.insert(metadata.ino()) {
                bytes += metadata.blocks() * 512;
            }
        }
    }
    bytes
}
