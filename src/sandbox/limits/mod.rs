//! Enforces a sandbox's resource limits: with a cgroup where one is available, and otherwise with rlimits and by
//! measuring.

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
use crate::workspace::tree::fd_path;
use cgroup::{Cgroup, CgroupEvents};
use disk::DiskUsage;

/// Measures one sandbox against its limits. The runner's watchdog, which ends a run that exceeds a limit, reads this
/// periodically.
pub struct ResourceMeter {
    limits: Limits,
    /// The sandbox's own `/proc`.
    proc: OwnedFd,
    /// The sandbox's own `/dev/shm`.
    shared_memory: OwnedFd,
    disk: DiskUsage,
    cgroup: Option<Cgroup>,
    /// The cgroup's counts at the last reading.
    cgroup_events: CgroupEvents,
    /// A hash of every process's `status` file at the last reading.
    status_hash: u64,
    /// While every process is asleep, this holds each one's open `stat` file and its last contents. If none of those
    /// has changed, nothing has run and there is nothing to measure.
    sleepers: Vec<(fs::File, Vec<u8>)>,
}

/// How many sleeping processes are watched at most, since each takes one of the runner's descriptors.
const MAX_SLEEPERS: usize = 32;

/// The result of measuring a sandbox once.
pub struct MeterReading {
    /// The name and value of a limit that has been exceeded.
    pub exceeded_limit: Option<String>,
    /// Whether any process in the sandbox has run since the last reading.
    pub is_busy: bool,
}

impl ResourceMeter {
    /// Applies `limits` to the process `init`, whose children inherit them. Call this before init starts anything.
    pub(super) fn apply_limits(
        limits: Limits,
        init: i32,
        written_directories: Vec<PathBuf>,
        processes: OwnedFd,
        shared_memory: OwnedFd,
    ) -> Self {
        // The rlimits are set above the real limits, so that the watchdog notices first and can name the limit. They
        // only bound how far a runaway process gets between two readings.
        let backstops = [
            (Resource::Nproc, limits.processes.map(|count| 2 * count + 16)),
            // The memory limit counts here too, because a file in /dev/shm is memory.
            (Resource::Fsize, limits.disk.max(limits.memory).map(|bytes| bytes.saturating_mul(2))),
            (Resource::Core, Some(0)),
        ];
        for (resource, limit) in backstops {
            let Some(limit) = limit else { continue };
            let limit = Some(getrlimit(resource).maximum.map_or(limit, |allowed| allowed.min(limit)));
            // A failure is ignored because this is only a backstop. The watchdog enforces the limit itself.
            let _ = prlimit(Pid::from_raw(init), resource, Rlimit { current: limit, maximum: limit });
        }
        if let Some(cpus) = limits.cpus {
            choose_cpus(init, cpus.ceil() as usize);
        }
        let cgroup = Cgroup::create_for(init, &limits);
        Self {
            limits,
            proc: processes,
            shared_memory,
            disk: DiskUsage::new(written_directories),
            cgroup,
            cgroup_events: CgroupEvents::default(),
            status_hash: 0,
            sleepers: Vec::new(),
        }
    }

    /// Returns which mechanism enforces the limits.
    pub fn limiter(&self) -> Limiter {
        if self.cgroup.is_some() { Limiter::Cgroup } else { Limiter::Watchdog }
    }

    /// Measures the sandbox. With `thorough`, the disk usage is measured even if nothing suggests that it has grown.
    pub fn read(&mut self, thorough: bool) -> MeterReading {
        if !thorough
            && !self.sleepers.is_empty()
            && self.sleepers.iter().all(|(file, before)| read_stat(file) == *before)
        {
            return MeterReading { exceeded_limit: None, is_busy: false };
        }
        let entries = fs::read_dir(fd_path(&self.proc)).into_iter().flatten().flatten();
        let is_process = |entry: &fs::DirEntry| {
            entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok()).is_some_and(|pid| pid > 1)
        };
        let directories: Vec<PathBuf> = entries.filter(is_process).map(|entry| entry.path()).collect();
        let statuses = read_all(&directories, "status");
        let mut hasher = DefaultHasher::new();
        statuses.hash(&mut hasher);
        let has_changed = hasher.finish() != self.status_hash;
        self.status_hash = hasher.finish();
        let is_busy = has_changed || statuses.iter().any(|status| status.contains("State:\tR"));

        let exceeds_memory;
        let exceeds_processes;
        if let Some(cgroup) = &self.cgroup {
            let events = cgroup.events();
            exceeds_memory = events.oom_kills > self.cgroup_events.oom_kills;
            exceeds_processes = events.denied_forks > self.cgroup_events.denied_forks;
            self.cgroup_events = events;
        } else {
            exceeds_memory =
                self.limits.memory.is_some_and(|limit| self.uses_more_memory(limit, &directories, &statuses));
            exceeds_processes = self.limits.processes.is_some_and(|limit| sum_field(&statuses, "Threads:") > limit);
        }
        let exceeded_limit = if exceeds_processes && let Some(limit) = self.limits.processes {
            Some(format!("limits.processes, {limit}"))
        } else if exceeds_memory && let Some(limit) = self.limits.memory {
            Some(format!("limits.memory, {}", text::size(limit)))
        } else if let Some(limit) = self.limits.disk
            && self.disk.exceeds(limit, is_busy, thorough)
        {
            Some(format!("limits.disk, {}", text::size(limit)))
        } else {
            None
        };

        self.sleepers.clear();
        if !is_busy && exceeded_limit.is_none() && directories.len() < MAX_SLEEPERS {
            self.watch_sleepers(&directories);
        }
        MeterReading { exceeded_limit, is_busy }
    }

    /// Opens the `stat` file of each process and of init. If one has just ended, none is watched, so that the next
    /// reading is a full one.
    fn watch_sleepers(&mut self, directories: &[PathBuf]) {
        let init = PathBuf::from(fd_path(&self.proc)).join("1");
        for directory in directories.iter().chain([&init]) {
            let Ok(file) = fs::File::open(directory.join("stat")) else {
                self.sleepers.clear();
                return;
            };
            let contents = read_stat(&file);
            self.sleepers.push((file, contents));
        }
    }

    /// Returns whether the sandbox uses more than `limit` bytes of memory. Pages that the kernel can drop and read
    /// again from a file are not counted.
    fn uses_more_memory(&self, limit: u64, directories: &[PathBuf], statuses: &[String]) -> bool {
        let dev_shm_bytes =
            rustix::fs::fstatvfs(&self.shared_memory).map_or(0, |stat| (stat.f_blocks - stat.f_bfree) * stat.f_frsize);
        let sum = |texts: &[String], [private, shared, swapped]: [&str; 3]| {
            1024 * (sum_field(texts, private) + sum_field(texts, swapped))
                + dev_shm_bytes.max(1024 * sum_field(texts, shared))
        };
        // The quick sum counts the pages that forked processes share more than once. The exact sum walks their page
        // tables, so it is taken only if the quick one is over the limit.
        sum(statuses, ["RssAnon:", "RssShmem:", "VmSwap:"]) > limit
            && sum(&read_all(directories, "smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]) > limit
    }
}

/// Reads an open `/proc/PID/stat`, which has the process's CPU time, page faults and thread count.
fn read_stat(file: &fs::File) -> Vec<u8> {
    let mut text = vec![0; 1024];
    // Reading fails once the process has ended, which the caller sees as a change.
    let length = file.read_at(&mut text, 0).unwrap_or(0);
    text.truncate(length);
    text
}

/// Reads the file `name` of each process. A process whose file cannot be read has ended, and uses nothing.
fn read_all(directories: &[PathBuf], name: &str) -> Vec<String> {
    directories
        .iter()
        .filter_map(|directory| Some(String::from_utf8_lossy(&fs::read(directory.join(name)).ok()?).into_owned()))
        .collect()
}

/// Adds up the number that follows `key` in each of `texts`.
fn sum_field(texts: &[String], key: &str) -> u64 {
    let value = |text: &String| {
        text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    texts.iter().filter_map(value).sum()
}

/// Restricts `init` and its children to `count` CPUs, which build tools also use to size themselves. Different
/// sandboxes start at different CPUs.
fn choose_cpus(init: i32, count: usize) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    let mut chosen = CpuSet::new();
    let first = init.unsigned_abs() as usize % allowed.len().max(1);
    for cpu in allowed.iter().cycle().skip(first).take(count.min(allowed.len())) {
        chosen.set(*cpu);
    }
    // The set is a subset of this process's own, so this fails only if init has gone.
    let _ = sched_setaffinity(Pid::from_raw(init), &chosen);
}
