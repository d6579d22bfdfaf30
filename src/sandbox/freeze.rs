//! Pauses and resumes every process of a sandbox with SIGSTOP and SIGCONT. This runs in init, the sandbox's PID 1.

use std::collections::HashMap;
use std::fs::{self, File};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::os::flag;
use crate::os::process::{ProcessId, ProcessInfo};

/// Keeps the sandbox frozen for as long as any of its flag files asks for a pause.
pub struct Freezer {
    flags: Vec<File>,
    /// `None` while the sandbox runs. While it is frozen, this holds the processes that were already stopped before,
    /// which must stay stopped afterwards.
    stopped_before_freeze: Option<Vec<ProcessId>>,
}

impl Freezer {
    pub fn new(flags: Vec<File>) -> Self {
        Self { flags, stopped_before_freeze: None }
    }

    /// Freezes or resumes the sandbox to match the flags, and returns whether it is now frozen.
    pub fn sync_with_pause_flags(&mut self) -> bool {
        let should_freeze = self.flags.iter().any(flag::is_raised);
        if should_freeze && self.stopped_before_freeze.is_none() {
            self.stopped_before_freeze =
                Some(processes().values().filter(|process| process.stopped).map(|process| process.id).collect());
            signal_all(Signal::SIGSTOP);
        } else if !should_freeze && let Some(already_stopped) = self.stopped_before_freeze.take() {
            thaw(&already_stopped);
        }
        should_freeze
    }
}

/// Sends `signal` to every process of the sandbox except init. A process that is forking cannot escape it.
pub fn signal_all(signal: Signal) {
    // Outside the sandbox's PID namespace, this would signal every process that the user runs.
    if std::process::id() == 1 {
        // This fails only if there is no other process.
        let _ = kill(Pid::from_raw(-1), signal);
    }
}

/// Resumes every process except those in `keep_stopped`. Children are resumed before their parents, because a shell
/// that found its job stopped would move that job to the background.
fn thaw(keep_stopped: &[ProcessId]) {
    let all = processes();
    let depth = |process: &&ProcessInfo| {
        std::iter::successors(Some(*process), |child| all.get(&child.parent)).take(256).count()
    };
    let mut waking: Vec<&ProcessInfo> = all.values().filter(|process| !keep_stopped.contains(&process.id)).collect();
    waking.sort_by_cached_key(depth);
    for process in waking.iter().rev() {
        // This fails only if the process has ended.
        let _ = kill(Pid::from_raw(process.id.pid), Signal::SIGCONT);
    }
}

/// Returns every process of the sandbox except init, by pid.
fn processes() -> HashMap<i32, ProcessInfo> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| *pid > 1).filter_map(|pid| Some((pid, ProcessInfo::read(pid)?))).collect()
}
