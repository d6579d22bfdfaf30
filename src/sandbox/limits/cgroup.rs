//! A cgroup for one sandbox, on hosts that have delegated part of their cgroup v2 tree to the user.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::domain::role::Limits;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "checkrein-";
/// The period of `cpu.max`, in microseconds.
const CPU_PERIOD: f64 = 100_000.0;

/// The directory of a sandbox's cgroup. Dropping this removes the cgroup, which must be empty by then.
pub struct Cgroup(PathBuf);

/// How often the kernel has enforced a cgroup's limits.
#[derive(Clone, Copy, Default)]
pub struct CgroupEvents {
    pub oom_kills: u64,
    pub denied_forks: u64,
}

impl Cgroup {
    /// Moves the process `init` into a new cgroup with these limits. Returns `None` if that cannot be done.
    pub fn create_for(init: i32, limits: &Limits) -> Option<Self> {
        // After any failure here, the runner enforces the limits by measuring. The run records which method was used.
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = Path::new(ROOT).join(own.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let parent = own
            .ancestors()
            .take_while(|directory| directory.starts_with(ROOT))
            .find(|directory| is_delegated(directory) && enables_controllers(directory))?;
        remove_stale_cgroups(parent);
        let directory = parent.join(format!("{PREFIX}{init}"));
        fs::create_dir(&directory).ok()?;
        let cgroup = Self(directory);
        let set = |name: &str, value: String| fs::write(cgroup.0.join(name), value).ok();
        if let Some(memory) = limits.memory {
            set("memory.max", memory.to_string())?;
            // This file is missing on a host without swap.
            set("memory.swap.max", "0".into());
        }
        if let Some(processes) = limits.processes {
            // Init itself does not count against the limit.
            set("pids.max", (processes + 1).to_string())?;
        }
        if let Some(cpus) = limits.cpus {
            // Not every host delegates the CPU controller. The CPU affinity limits the sandbox without it.
            set("cpu.max", format!("{:.0} {CPU_PERIOD}", cpus * CPU_PERIOD));
        }
        set("cgroup.procs", init.to_string())?;
        Some(cgroup)
    }

    pub fn events(&self) -> CgroupEvents {
        let count = |file: &str, key: &str| {
            // The kernel enforces the limit even if this read fails. The counts only identify the limit as the cause.
            let text = fs::read_to_string(self.0.join(file)).unwrap_or_default();
            text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
        };
        CgroupEvents { oom_kills: count("memory.events", "oom_kill "), denied_forks: count("pids.events", "max ") }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // If this fails, a later sandbox removes the cgroup.
        let _ = fs::remove_dir(&self.0);
    }
}

/// Returns whether the cgroup `directory` is delegated to this user. Root can write anywhere, so for root only the
/// service manager's delegation attribute counts.
fn is_delegated(directory: &Path) -> bool {
    let user = rustix::process::geteuid();
    let is_marked = |name: &&str| rustix::fs::getxattr(directory, *name, &mut [0; 1]).is_ok();
    if user.is_root() {
        ["user.delegate", "trusted.delegate"].iter().any(is_marked)
    } else {
        fs::metadata(directory.join("cgroup.procs")).is_ok_and(|metadata| metadata.uid() == user.as_raw())
    }
}

/// Returns whether the children of the cgroup `directory` get the memory and pids controllers.
fn enables_controllers(directory: &Path) -> bool {
    let enabled = fs::read_to_string(directory.join("cgroup.subtree_control")).unwrap_or_default();
    ["memory", "pids"].iter().all(|needed| enabled.split_whitespace().any(|name| name == *needed))
}

/// Removes the cgroups that killed runners have left behind. The kernel refuses to remove one that is in use.
fn remove_stale_cgroups(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let init = entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u32>().ok());
        if init.is_some_and(|init| !Path::new(&format!("/proc/{init}")).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
