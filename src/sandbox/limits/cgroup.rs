//! A cgroup for one sandbox, where the host has delegated a part of its cgroup v2 tree to the developer.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::domain::role::Limits;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "checkrein-";
const CPU_PERIOD: f64 = 100_000.0;

/// Dropping it removes the cgroup, which must be empty by then.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Moves `init` into a new cgroup with these limits. `None` where that cannot be done.
    pub fn around(init: i32, limits: &Limits) -> Option<Self> {
        // After any failure here the watchdog holds the limits instead, and the run records which did.
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = Path::new(ROOT).join(own.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let parent = own
            .ancestors()
            .take_while(|directory| directory.starts_with(ROOT))
            .find(|directory| is_delegated(directory) && hands_down_controllers(directory))?;
        sweep(parent);
        let directory = parent.join(format!("{PREFIX}{init}"));
        let cgroup = fs::create_dir(&directory).map(|()| Self(directory)).ok()?;
        let set = |name: &str, value: String| fs::write(cgroup.0.join(name), value).ok();
        if let Some(memory) = limits.memory {
            set("memory.max", memory.to_string())?;
            // Absent where there is no swap.
            set("memory.swap.max", "0".into());
        }
        if let Some(processes) = limits.processes {
            set("pids.max", (processes + 1).to_string())?;
        }
        if let Some(cpus) = limits.cpus {
            // Not every host delegates this one, and the choice of CPUs holds without it.
            set("cpu.max", format!("{:.0} {CPU_PERIOD}", cpus * CPU_PERIOD));
        }
        set("cgroup.procs", init.to_string()).map(|()| cgroup)
    }

    /// How often the kernel has killed for memory, and how often it has refused a new process.
    pub fn refusals(&self) -> (u64, u64) {
        let count = |file: &str, key: &str| {
            // The kernel holds the limit in any case. These counts only name it as the cause.
            let text = fs::read_to_string(self.0.join(file)).unwrap_or_default();
            text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
        };
        (count("memory.events", "oom_kill "), count("pids.events", "max "))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// Root can write anywhere, so for root only the service manager's own mark counts.
fn is_delegated(directory: &Path) -> bool {
    let user = rustix::process::geteuid();
    let is_marked = |name: &&str| rustix::fs::getxattr(directory, *name, &mut [0; 1]).is_ok();
    match user.is_root() {
        true => ["user.delegate", "trusted.delegate"].iter().any(is_marked),
        false => fs::metadata(directory.join("cgroup.procs")).is_ok_and(|about| about.uid() == user.as_raw()),
    }
}

fn hands_down_controllers(directory: &Path) -> bool {
    let enabled = fs::read_to_string(directory.join("cgroup.subtree_control")).unwrap_or_default();
    ["memory", "pids"].iter().all(|needed| enabled.split_whitespace().any(|name| name == *needed))
}

/// Removes what runners that were killed have left. The kernel refuses for one that is in use.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let init = entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u32>().ok());
        if init.is_some_and(|init| !Path::new(&format!("/proc/{init}")).exists()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
