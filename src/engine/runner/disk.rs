//! Waiting out a full disk. A run's result must not be lost, or its command run twice, because it could not be stored
//! at the first try.

use std::time::Duration;

use super::job::Job;
use crate::config::filesystem;
use crate::error::{Error, ErrorKind, Result};
use crate::os::progress;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

impl Job {
    /// Does `work` again for as long as it fails for lack of disk space. `work` must be safe to repeat.
    pub fn retry_while_disk_is_full<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            match work() {
                Err(error) if self.is_caused_by_full_disk(&error) => self.wait_for_room(pause),
                done => return done,
            }
            // There may be some room, and still not enough.
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Not every error names this cause. SQLite, for one, reports some failed writes only as I/O errors.
    pub fn is_caused_by_full_disk(&self, error: &Error) -> bool {
        error.is_disk_full || (error.kind == ErrorKind::Host && filesystem::is_full(&self.paths.state))
    }

    pub fn wait_for_room(&self, shortest: Duration) {
        // The journal keeps this until it can be written.
        self.note(format!("the disk that holds {} was full, and the run waited for room", self.paths.state.display()));
        tracing::info!("waiting for room on the disk");
        progress::while_waiting(|| std::thread::sleep(shortest));
        while filesystem::is_full(&self.paths.state) {
            std::thread::sleep(SHORTEST_PAUSE);
        }
    }
}
