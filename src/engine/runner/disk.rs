//! Waits for space when the disk is full. A run's result must not be lost, or its command run twice, because the result
//! could not be stored at the first attempt.

use std::time::Duration;

use super::job::Job;
use crate::config::filesystem;
use crate::error::{Error, ErrorKind, Result};
use crate::os::progress;

const MIN_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(5);

impl Job {
    /// Does `work` again for as long as it fails for lack of disk space. `work` must be safe to repeat.
    pub fn retry_while_disk_is_full<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut delay = MIN_DELAY;
        loop {
            match work() {
                Err(error) if self.is_caused_by_full_disk(&error) => self.wait_for_space(delay),
                result => return result,
            }
            // The disk may have some free space, and still not enough.
            delay = (delay * 2).min(MAX_DELAY);
        }
    }

    /// Returns whether `error` is due to a full disk. Not every error says so: SQLite reports some failed writes only
    /// as I/O errors.
    pub fn is_caused_by_full_disk(&self, error: &Error) -> bool {
        error.is_disk_full || (error.kind == ErrorKind::Host && filesystem::is_full(&self.paths.state))
    }

    /// Sleeps for at least `min_delay`, and then until the disk is no longer full.
    pub fn wait_for_space(&self, min_delay: Duration) {
        // The event writer keeps this note in memory until it can be written.
        self.record_run_note(format!(
            "the disk that holds {} was full, and the run waited for room",
            self.paths.state.display()
        ));
        tracing::info!("waiting for room on the disk");
        progress::while_waiting(|| std::thread::sleep(min_delay));
        while filesystem::is_full(&self.paths.state) {
            std::thread::sleep(MIN_DELAY);
        }
    }
}
