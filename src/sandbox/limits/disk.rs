//! How much a sandbox has written to disk. Walking its files is slow, so free space says when that is worth doing.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::domain::path::RelPath;
use crate::workspace::tree::{Tree, by_number};

/// Space that others free can hide what a sandbox takes. So one that has been busy is walked regardless,
/// after a rest that is this many times as long as the last walk.
const REST: u32 = 100;

pub struct DiskUse {
    scratch: PathBuf,
    /// What checkrein put there itself.
    given: u64,
    /// At the last walk.
    used: u64,
    next_walk: Instant,
    was_busy: bool,
    free: u64,
    /// The sum of each fall in free space since the last walk, whoever caused it.
    taken: u64,
}

impl DiskUse {
    pub fn of(scratch: PathBuf) -> Self {
        Self {
            given: walk(&scratch),
            used: 0,
            next_walk: Instant::now(),
            was_busy: false,
            free: free(&scratch),
            taken: 0,
            scratch,
        }
    }

    pub fn exceeds(&mut self, most: u64, is_busy: bool, thorough: bool) -> bool {
        let free = free(&self.scratch);
        self.taken += std::mem::replace(&mut self.free, free).saturating_sub(free);
        self.was_busy |= is_busy;
        let now = Instant::now();
        if thorough || (self.was_busy && (self.used + self.taken > most || now >= self.next_walk)) {
            (self.used, self.taken, self.was_busy) = (walk(&self.scratch).saturating_sub(self.given), 0, false);
            self.next_walk = Instant::now() + now.elapsed() * REST;
        }
        self.used > most
    }
}

fn free(directory: &Path) -> u64 {
    rustix::fs::statvfs(directory).map_or(0, |about| about.f_bfree * about.f_frsize)
}

fn walk(scratch: &Path) -> u64 {
    let Ok(tree) = Tree::open(scratch) else { return 0 };
    let (mut pending, mut linked, mut bytes) = (vec![RelPath::root()], HashSet::new(), 0);
    while let Some(path) = pending.pop() {
        let Ok(directory) = tree.directory(&path) else { continue };
        for entry in fs::read_dir(by_number(&directory)).into_iter().flatten().flatten() {
            let Ok(about) = entry.metadata() else { continue };
            if about.is_dir() {
                pending.push(path.join(entry.file_name()));
            }
            if about.is_dir() || about.nlink() == 1 || linked.insert(about.ino()) {
                bytes += about.blocks() * 512;
            }
        }
    }
    bytes
}
