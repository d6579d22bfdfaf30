//! Holding a sandbox to its limits: by a cgroup where there is one, and otherwise by rlimits and by measuring.

pub mod cgroup;
pub mod disk;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::domain::role::Limits;
use crate::domain::run::Limiter;
use crate::domain::text;
use crate::workspace::tree::by_number;
use cgroup::Cgroup;
use disk::DiskUse;

pub struct Meter {
    limits: Limits,
    /// The sandbox's own `/proc` and `/dev/shm`.
    processes: OwnedFd,
    shared_memory: OwnedFd,
    disk: DiskUse,
    cgroup: Option<Cgroup>,
    refusals: (u64, u64),
    last_seen: u64,
    /// While all sleep: each one's `stat`, and what it said. If none has run since, there is nothing to measure.
    sleepers: Vec<(fs::File, Vec<u8>)>,
}

/// Each takes one of the runner's descriptors.
const MOST_SLEEPERS: usize = 32;

pub struct Reading {
    /// Names the limit that has been passed.
    pub breach: Option<String>,
    /// Something inside has run since the last reading.
    pub is_busy: bool,
}

impl Meter {
    /// Call before init starts anything.
    pub(super) fn impose(
        limits: Limits,
        init: i32,
        scratch: PathBuf,
        [processes, shared_memory]: [OwnedFd; 2],
    ) -> Self {
        // These lie beyond the limits, which then can be named, and only bound how far a runaway gets between readings.
        let backstops = [
            (Resource::Nproc, limits.processes.map(|count| 2 * count + 16)),
            // A file in /dev/shm is memory.
            (Resource::Fsize, limits.disk.max(limits.memory).map(|bytes| bytes.saturating_mul(2))),
            (Resource::Core, Some(0)),
        ];
        for (resource, most) in backstops.into_iter().filter_map(|(resource, most)| Some((resource, most?))) {
            let most = Some(getrlimit(resource).maximum.map_or(most, |allowed| allowed.min(most)));
            // This is only a backstop. The watchdog holds the limit itself.
            let _ = prlimit(Pid::from_raw(init), resource, Rlimit { current: most, maximum: most });
        }
        limits.cpus.inspect(|cpus| choose_cpus(init, cpus.ceil() as usize));
        let cgroup = Cgroup::around(init, &limits);
        Self {
            limits,
            processes,
            shared_memory,
            disk: DiskUse::of(scratch),
            cgroup,
            refusals: (0, 0),
            last_seen: 0,
            sleepers: Vec::new(),
        }
    }

    pub fn limiter(&self) -> Limiter {
        if self.cgroup.is_some() { Limiter::Cgroup } else { Limiter::Watchdog }
    }

    /// With `thorough` the disk is measured even if nothing hints that it has filled.
    pub fn read(&mut self, thorough: bool) -> Reading {
        if !thorough && !self.sleepers.is_empty() && self.sleepers.iter().all(|(file, before)| stat(file) == *before) {
            return Reading { breach: None, is_busy: false };
        }
        let entries = fs::read_dir(by_number(&self.processes)).into_iter().flatten().flatten();
        let is_process = |entry: &fs::DirEntry| {
            entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok()).is_some_and(|pid| pid > 1)
        };
        let directories: Vec<PathBuf> = entries.filter(is_process).map(|entry| entry.path()).collect();
        let statuses = read_all(&directories, "status");
        let mut hasher = DefaultHasher::new();
        statuses.hash(&mut hasher);
        let has_moved = std::mem::replace(&mut self.last_seen, hasher.finish()) != self.last_seen;
        let is_busy = has_moved || statuses.iter().any(|status| status.contains("State:\tR"));

        let (is_short_of_memory, is_crowded) = match self.cgroup.as_ref().map(Cgroup::refusals) {
            Some(now) => {
                let before = std::mem::replace(&mut self.refusals, now);
                (now.0 > before.0, now.1 > before.1)
            }
            None => (
                self.limits.memory.is_some_and(|most| self.uses_more_memory(most, &directories, &statuses)),
                self.limits.processes.is_some_and(|most| total(&statuses, "Threads:") > most),
            ),
        };
        let Limits { memory, processes, disk, .. } = self.limits;
        let breach = match (memory.filter(|_| is_short_of_memory), processes.filter(|_| is_crowded)) {
            (_, Some(most)) => Some(format!("limits.processes, {most}")),
            (Some(most), _) => Some(format!("limits.memory, {}", text::size(most))),
            _ => disk
                .filter(|most| self.disk.exceeds(*most, is_busy, thorough))
                .map(|most| format!("limits.disk, {}", text::size(most))),
        };
        let watch = |directory: &PathBuf| {
            fs::File::open(directory.join("stat")).ok().map(|file| (stat(&file), file)).map(|(said, file)| (file, said))
        };
        let (is_asleep, init) = (
            !is_busy && breach.is_none() && directories.len() < MOST_SLEEPERS,
            PathBuf::from(by_number(&self.processes)).join("1"),
        );
        self.sleepers = directories
            .iter()
            .chain([&init])
            .filter(|_| is_asleep)
            .map(watch)
            .collect::<Option<_>>()
            .unwrap_or_default();
        Reading { breach, is_busy }
    }

    /// Counts what cannot be dropped and read again from a file.
    fn uses_more_memory(&self, most: u64, directories: &[PathBuf], statuses: &[String]) -> bool {
        let in_files =
            rustix::fs::fstatvfs(&self.shared_memory).map_or(0, |it| (it.f_blocks - it.f_bfree) * it.f_frsize);
        let sum = |texts: &[String], [private, shared, swapped]: [&str; 3]| {
            1024 * (total(texts, private) + total(texts, swapped)) + in_files.max(1024 * total(texts, shared))
        };
        // The quick sum counts twice what forked processes share. The exact one walks their page tables.
        sum(statuses, ["RssAnon:", "RssShmem:", "VmSwap:"]) > most
            && sum(&read_all(directories, "smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]) > most
    }
}

/// It has the process's CPU time, page faults and threads.
fn stat(file: &fs::File) -> Vec<u8> {
    let mut text = vec![0; 1024];
    // Reading fails once the process has ended, which the caller sees as a change.
    let length = file.read_at(&mut text, 0).unwrap_or(0);
    text.truncate(length);
    text
}

// A process whose file cannot be read has ended, and uses nothing.
fn read_all(directories: &[PathBuf], name: &str) -> Vec<String> {
    directories
        .iter()
        .filter_map(|directory| Some(String::from_utf8_lossy(&fs::read(directory.join(name)).ok()?).into_owned()))
        .collect()
}

fn total(texts: &[String], key: &str) -> u64 {
    let value = |text: &String| {
        text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    texts.iter().filter_map(value).sum()
}

/// Build tools size themselves by this too. Different sandboxes start at different CPUs.
fn choose_cpus(init: i32, count: usize) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    let mut chosen = CpuSet::new();
    let first = init.unsigned_abs() as usize % allowed.len().max(1);
    allowed.iter().cycle().skip(first).take(count.min(allowed.len())).for_each(|cpu| chosen.set(*cpu));
    // The set is a part of this process's own, so this fails only if init has gone.
    let _ = sched_setaffinity(Pid::from_raw(init), &chosen);
}
