//! Kills runners that have hung. This never touches the store, because such a runner may hold its lock.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::engine::control::kill;
use crate::engine::ipc::live::LiveDirectory;
use crate::os::thread;

/// The longest sleep between scans. A run that starts meanwhile may have a shorter lease than any known one.
const MAX_SLEEP: Duration = Duration::from_secs(2);
/// The longest time for which a lease that is far from expiring is not read again.
const MAX_CACHE_TIME: Duration = Duration::from_secs(30);
const MIN_SLEEP: Duration = Duration::from_millis(50);

/// Starts the thread that kills each runner whose lease expires. The run's next runner then records the run as lost.
pub fn start_enforcing(paths: &Paths) -> io::Result<()> {
    let paths = paths.clone();
    let watch = move || {
        let mut expiries = HashMap::<RunKey, Instant>::new();
        loop {
            let mut sleep_time = MAX_SLEEP;
            expiries.retain(|_, expiry| *expiry > Instant::now() + MAX_SLEEP);
            for run in LiveDirectory::all(&paths) {
                if expiries.contains_key(&run.key) {
                    continue;
                }
                let Some(time_left) = run.lease().time_left() else { continue };
                sleep_time = sleep_time.min(time_left);
                expiries.insert(run.key, Instant::now() + time_left.min(MAX_CACHE_TIME));
                if time_left.is_zero() {
                    run.lease().kill_holder_if_expired(|| {
                        tracing::info!(run = %run.key, "killing a runner whose lease has expired");
                        // The flag file only chooses the wording of the reason why the run was lost.
                        let _ = run.expired_flag().set(true);
                        kill::end_sandboxes(std::slice::from_ref(&run));
                    });
                }
            }
            std::thread::sleep(sleep_time.max(MIN_SLEEP));
        }
    };
    thread::spawn("runner-leases", watch).map(drop)
}
