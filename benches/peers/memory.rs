//! Measures the peak memory of the scheduler and of the runners during a benchmark.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// Runs `work`, and returns the peak memory of the scheduler and of the largest runner, in MiB. The kernel records each
/// process's peak, so polling misses only a runner's last moments.
pub fn peaks_during(state: &Path, work: impl FnOnce()) -> [f64; 2] {
    let (stop_sender, stop_receiver) = channel::<()>();
    std::thread::scope(|scope| {
        let poller = scope.spawn(move || {
            let mut peaks = [0.0_f64; 2];
            while stop_receiver.recv_timeout(Duration::from_millis(70)) == Err(RecvTimeoutError::Timeout) {
                let Ok(Ok(scheduler)) = fs::read_to_string(state.join("scheduler.lock")).map(|pid| pid.parse()) else {
                    continue;
                };
                let runners = fs::read_to_string(format!("/proc/{scheduler}/task/{scheduler}/children"));
                let runners = runners.iter().flat_map(|all| all.split_whitespace()).flat_map(str::parse);
                peaks = [peaks[0].max(peak(scheduler)), runners.map(peak).fold(peaks[1], f64::max)];
            }
            peaks
        });
        work();
        drop(stop_sender);
        poller.join().unwrap()
    })
}

/// Returns a process's peak resident memory in MiB, including the binary's pages. Returns zero if the process has
/// exited.
pub fn peak(pid: i32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    kibibytes.unwrap_or(0.0) / 1024.0
}
