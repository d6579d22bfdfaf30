//! Ending runners that have hung. This never touches the store, which such a runner may hold.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::engine::control::kill;
use crate::engine::ipc::live::LiveRun;
use crate::os::thread;

/// A run that starts meanwhile may have a shorter lease than any that was there.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);
/// A lease that was far from its end is not read again for so long.
const LONGEST_TRUST: Duration = Duration::from_secs(30);
const SHORTEST_SLEEP: Duration = Duration::from_millis(50);

/// The runner is then dead like any other, and the next one records the run as lost.
pub fn enforce(paths: &Paths) -> io::Result<()> {
    let paths = paths.clone();
    let watch = move || {
        let mut ends = HashMap::<RunKey, Instant>::new();
        loop {
            let mut next = LONGEST_SLEEP;
            ends.retain(|_, end| *end > Instant::now() + LONGEST_SLEEP);
            for run in LiveRun::all(&paths) {
                if ends.contains_key(&run.key) {
                    continue;
                }
                let Some(left) = run.lease().time_left() else { continue };
                next = next.min(left);
                ends.insert(run.key, Instant::now() + left.min(LONGEST_TRUST));
                if left.is_zero() {
                    run.lease().enforce(|| {
                        tracing::info!(run = %run.key, "killing a runner whose lease has expired");
                        // The flag only chooses the wording of the reason why the run was lost.
                        let _ = run.expired().set(true);
                        kill::end_sandboxes(std::slice::from_ref(&run));
                    });
                }
            }
            std::thread::sleep(next.max(SHORTEST_SLEEP));
        }
    };
    thread::spawn("runner-leases", watch).map(drop)
}
