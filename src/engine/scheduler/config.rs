//! Reads config.toml for each decision, without acting on a file that an editor is in the middle of saving.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use crate::config::paths::Paths;
use crate::config::settings::Settings;

/// How long a changed file must stay the same before it is used. While it is being saved, the file may be empty or
/// missing for a moment, which would read as "no limits".
const SETTLING_TIME: Duration = Duration::from_millis(100);

/// A file that keeps changing is used as it is after this many waits.
const MAX_WAITS: usize = 20;

/// The file's inode, size and change time in seconds and nanoseconds, or `None` if there is no file.
type ConfigFingerprint = Option<(u64, u64, i64, i64)>;

/// Reads the settings, and remembers which version of the file it read last.
pub struct ConfigReader {
    paths: Paths,
    fingerprint: ConfigFingerprint,
}

impl ConfigReader {
    pub fn new(paths: &Paths) -> Self {
        Self { fingerprint: read_fingerprint(paths), paths: paths.clone() }
    }

    /// Returns the current settings, after waiting for any save in progress.
    pub fn read(&mut self) -> Settings {
        let mut settings = Settings::load_or_stop_admission(&self.paths);
        for _ in 0..MAX_WAITS {
            let current = read_fingerprint(&self.paths);
            if std::mem::replace(&mut self.fingerprint, current) == current {
                break;
            }
            std::thread::sleep(SETTLING_TIME);
            settings = Settings::load_or_stop_admission(&self.paths);
        }
        settings
    }
}

/// Returns `None` for a file that is missing or cannot be reached. Loading the file distinguishes those two cases.
fn read_fingerprint(paths: &Paths) -> ConfigFingerprint {
    let file = paths.config_file().metadata().ok()?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
