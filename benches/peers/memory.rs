//! The most memory that the scheduler and any one runner have held during a piece of work.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// In MiB. The kernel keeps each peak, so a look now and then misses only a runner's last moments.
pub fn peaks_during(state: &Path, work: impl FnOnce()) -> [f64; 2] {
    let (working, over) = channel::<()>();
    std::thread::scope(|scope| {
        let looking = scope.spawn(move || {
            let mut most = [0.0_f64; 2];
            while over.recv_timeout(Duration::from_millis(70)) == Err(RecvTimeoutError::Timeout) {
                let Ok(Ok(scheduler)) = fs::read_to_string(state.join("scheduler.lock")).map(|it| it.parse()) else {
                    continue;
                };
                let runners = fs::read_to_string(format!("/proc/{scheduler}/task/{scheduler}/children"));
                let runners = runners.iter().flat_map(|all| all.split_whitespace()).flat_map(str::parse);
                most = [most[0].max(peak(scheduler)), runners.map(peak).fold(most[1], f64::max)];
            }
            most
        });
        work();
        drop(working);
        looking.join().unwrap()
    })
}

/// In MiB, with the program's own pages. Zero for a process that has gone.
pub fn peak(pid: i32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    kibibytes.unwrap_or(0.0) / 1024.0
}
