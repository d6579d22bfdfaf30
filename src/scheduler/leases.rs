//! Ending runners that have hung. This never touches the store, which such a runner may hold.

use std::io;
use std::time::Duration;

use crate::config::places::Places;
use crate::ipc::live::LiveRun;
use crate::ops::kill;

/// A run that starts meanwhile may have a shorter lease than any that was there.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);
const SHORTEST_SLEEP: Duration = Duration::from_millis(50);

/// The runner is then dead like any other, and the next one records the run as lost.
pub fn enforce(places: &Places) -> io::Result<()> {
    let places = places.clone();
    let watch = move || {
        loop {
            let mut next = LONGEST_SLEEP;
            for run in LiveRun::all(&places) {
                let Some(left) = run.lease().time_left() else { continue };
                next = next.min(left);
                if left.is_zero() {
                    run.lease().enforce(|| {
                        let _ = run.expired().set(true);
                        kill::end_sandboxes(std::slice::from_ref(&run));
                    });
                }
            }
            std::thread::sleep(next.max(SHORTEST_SLEEP));
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}
