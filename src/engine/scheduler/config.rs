//! Reads config.toml for each decision, without acting on a file that an editor is in the middle of saving.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use crate::config::paths::Paths;
use crate::config::settings::Settings;

/// How long a changed file must stay the same before it is used. While it is being saved, the file may be empty or
/// missing for a moment, which would read as "no limits".
const SETTLING_TIME: Duration = Duration::from_millis(100);

/// A file that keeps changing is used as it is after this many waits.
const MOST_WAITS: usize = 20;

/// The file's inode, size and change time in seconds and nanoseconds, or `None` if there is no file.
type Stamp = Option<(u64, u64, i64, i64)>;

/// Reads the settings, and remembers which version of the file it read last.
pub struct ConfigReader {
    paths: Paths,
    stamp: Stamp,
}

impl ConfigReader {
    pub fn new(paths: &Paths) -> Self {
        Self { stamp: stamp(paths), paths: paths.clone() }
    }

    /// Returns the current settings, after waiting for any save in progress.
    pub fn read(&mut self) -> Settings {
        let mut settings = Settings::load_or_stop_admission(&self.paths);
        for _ in 0..MOST_WAITS {
            let current = stamp(&self.paths);
            if std::mem::replace(&mut self.stamp, current) == current {
                break;
            }
            std::thread::sleep(SETTLING_TIME);
            settings = Settings::load_or_stop_admission(&self.paths);
        }
        settings
    }
}

/// Returns `None` for a file that is missing or cannot be reached. Loading the file distinguishes those two cases.
fn stamp(paths: &Paths) -> Stamp {
    let file = paths.config_file().metadata().ok()?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
