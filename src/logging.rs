//! The log of what checkrein itself does. Every process outside a sandbox appends to one file in the state directory.
//!
//! | Level | What is logged |
//! |---|---|
//! | `error`, `warn` | Failures that could not be shown to the user or stored with a run. The default level is `warn`. |
//! | `info` | Each run, operation and verdict, and why one failed |
//! | `debug` | The steps of each, with the files written and the end of a failed check's output |
//! | `trace` | Every event of a run |

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::SubscriberExt;

use crate::domain::text;
use crate::error::{Error, Result};
use crate::secrets::masker;

pub const VARIABLE: &str = "CHECKREIN_LOG";

/// A log of this size is renamed to `checkrein.log.1`, which replaces the previous one.
const MAX_FILE_BYTES: u64 = 5_000_000;

static LEVEL: RwLock<LevelFilter> = RwLock::new(LevelFilter::WARN);

/// Starts logging to `file`, at the level that `CHECKREIN_LOG` names. The file is created with the first line.
pub fn start(file: PathBuf) {
    if let Some(Ok(level)) = requested_level().map(|name| name.parse()) {
        *LEVEL.write().unwrap_or_else(PoisonError::into_inner) = level;
    }
    let format = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_thread_names(true)
        .with_writer(move || LogFile(file.clone()));
    let filter = dynamic_filter_fn(|metadata, _| is_enabled(metadata));
    // This fails only if logging has been started before, and that first start then stays in effect.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(format).with(filter));
}

/// Fails if `CHECKREIN_LOG` is set to something that is not a level. Logging ignores such a value.
pub fn check_requested_level() -> Result<()> {
    match requested_level() {
        Some(name) if name.parse::<LevelFilter>().is_err() => {
            Err(Error::usage(format!("{VARIABLE} is \"{name}\", which is not a log level"))
                .hint("choose from: off, error, warn, info, debug, trace"))
        }
        _ => Ok(()),
    }
}

/// Installs a hook that writes panics to the log. A background process has no terminal on which one could be seen.
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

/// Returns the value of `CHECKREIN_LOG`, so that it can be passed on to the process that does the requested work.
pub fn requested_level() -> Option<String> {
    std::env::var(VARIABLE).ok().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
}

/// Makes this process log at least as much as the level `name`, which came from [`requested_level`] in another process.
pub fn raise_level(name: Option<&str>) {
    // The other process has warned about any name that is not a level.
    if let Some(Ok(requested)) = name.map(str::parse::<LevelFilter>) {
        let mut level = LEVEL.write().unwrap_or_else(PoisonError::into_inner);
        *level = requested.max(*level);
    }
}

/// The libraries' own debug lines are left out, because they may hold URLs and headers with credentials.
fn is_enabled(metadata: &Metadata<'_>) -> bool {
    let is_own = metadata.target().starts_with(env!("CARGO_CRATE_NAME"));
    let level = *LEVEL.read().unwrap_or_else(PoisonError::into_inner);
    *metadata.level() <= level && (is_own || *metadata.level() == Level::ERROR)
}

/// Receives one whole entry in each write.
struct LogFile(PathBuf);

impl Write for LogFile {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        // An entry may quote an agent, whose text must not forge a line or act on the reader's terminal.
        let line = text::escape_invisible(&masker().mask_text(String::from_utf8_lossy(entry).trim_end()));
        // A log that cannot be written, on a full disk for example, must not stop the work that it describes.
        let _ = append(&self.0, &format!("{line}\n"));
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The file is opened for each line, because any other process may have rotated it since the last one.
fn append(path: &Path, line: &str) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).open(path)?;
    file.write_all(line.as_bytes())?;
    let written = file.metadata()?;
    // If several processes fill the file at once, only the one that gets the lock and still finds it in place rotates
    // it.
    if written.len() >= MAX_FILE_BYTES && file.try_lock().is_ok() && fs::metadata(path)?.ino() == written.ino() {
        fs::rename(path, path.with_added_extension("1"))?;
    }
    Ok(())
}
