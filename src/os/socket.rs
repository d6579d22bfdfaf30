//! Unix sockets at paths of any length.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// Calls `action` with a short alias for `path`. A socket address holds only 107 bytes, and the path of the state
/// directory may be longer.
pub fn with_short_path<T>(path: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let directory = File::open(directory)?;
    action(&Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name))
}

/// Like [`with_short_path`], but first removes any socket that a dead process left at `path`.
pub fn bind<T>(path: &Path, bind: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    // Usually there is nothing to remove. If a file remains, `bind` reports it.
    let _ = std::fs::remove_file(path);
    with_short_path(path, bind)
}
