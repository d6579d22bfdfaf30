//! Stopping every process of a sandbox, and letting them go on.

use std::collections::HashMap;
use std::fs::{self, File};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::os::flag;
use crate::os::process::{Process, ProcessId};

pub struct Freezer {
    flags: Vec<File>,
    /// While frozen: the processes that were stopped already, and are to stay so.
    frozen: Option<Vec<ProcessId>>,
}

impl Freezer {
    pub fn new(flags: Vec<File>) -> Self {
        Self { flags, frozen: None }
    }

    /// Says whether the sandbox is now frozen.
    pub fn follow_flags(&mut self) -> bool {
        let wanted = self.flags.iter().any(flag::is_raised);
        if wanted && self.frozen.is_none() {
            self.frozen = Some(processes().values().filter(|it| it.stopped).map(|it| it.id).collect());
            signal_all(Signal::SIGSTOP);
        } else if let Some(stay) = self.frozen.take_if(|_| !wanted) {
            thaw(&stay);
        }
        wanted
    }
}

/// Reaches every process of the sandbox but init, and one that is forking cannot slip past it.
pub fn signal_all(signal: Signal) {
    // Outside a PID namespace of its own, this would reach all that the developer runs.
    if std::process::id() == 1 {
        let _ = kill(Pid::from_raw(-1), signal);
    }
}

/// Children go first: a shell that woke to find its job stopped would put that job aside.
fn thaw(stay: &[ProcessId]) {
    let all = processes();
    let depth = |process: &&Process| std::iter::successors(Some(*process), |it| all.get(&it.parent)).take(256).count();
    let mut waking: Vec<&Process> = all.values().filter(|it| !stay.contains(&it.id)).collect();
    waking.sort_by_cached_key(depth);
    for process in waking.iter().rev() {
        let _ = kill(Pid::from_raw(process.id.pid), Signal::SIGCONT);
    }
}

fn processes() -> HashMap<i32, Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| *pid > 1).filter_map(|pid| Some((pid, Process::read(pid)?))).collect()
}
