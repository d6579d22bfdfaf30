//! The private HOME of an agent's sandbox, which the runner fills before the run and reads afterwards.

mod context;
pub mod conversation;
mod envrc;
mod host_file;
pub mod import;
pub mod instructions;
pub mod missing;
mod named_files;
mod servers;
pub mod settings;

use std::fs::File;
use std::io;
use std::path::Path;

use serde_json::Value;

use super::tree::{EntryKind, FileTree, fd_path};
use crate::domain::change::FileKind;
use crate::domain::path::RelPath;
use crate::domain::text;
use settings::SettingsFormat;

/// The name of the HOME directory, within the directory on the host that holds the sandbox's files.
pub const DIRECTORY: &str = "home";

/// A sandbox's HOME, seen from the host. No symlink in it is followed, because the sandbox recreates some of the host's
/// symlinks, and those lead to the user's real files.
pub struct SandboxHome(FileTree);

impl SandboxHome {
    pub fn open(sandbox_dir: &Path) -> io::Result<Self> {
        FileTree::open(&sandbox_dir.join(DIRECTORY)).map(Self)
    }

    /// Adds `content` to the file at `path`. A table is merged into the file's settings, and a string is appended.
    pub fn configure(&self, path: &str, content: &Value) -> io::Result<()> {
        let path = relative_to_home(path);
        let mut earlier = Vec::new();
        if self.0.metadata(&path)?.is_some_and(|metadata| metadata.kind == EntryKind::File) {
            io::Read::read_to_end(&mut self.0.open_file(&path)?, &mut earlier)?;
        }
        let text = match (content, SettingsFormat::from_extension(&path.to_string()).unwrap_or(SettingsFormat::Json)) {
            (Value::String(added), _) if earlier.is_empty() => format!("{added}\n"),
            (Value::String(added), _) => format!("{}\n\n{added}\n", text::decode_lossy(&earlier)),
            (table, format) => {
                // A settings file that cannot be parsed is never imported, so this one is empty or valid.
                let mut merged = format.parse(&earlier).unwrap_or_default();
                settings::merge(&mut merged, table);
                format.serialize(&merged)?
            }
        };
        self.write(&path, 0o600, text.as_bytes())
    }

    /// Creates an empty file at `path`, and returns it open for reading and appending.
    pub fn create_log(&self, path: &str) -> io::Result<File> {
        let path = relative_to_home(path);
        self.write(&path, 0o600, &[])?;
        File::options().read(true).append(true).open(fd_path(&self.0.open_file(&path)?))
    }

    /// Writes a file, unless something is there already. That may be a mount point, and replacing it would undo the
    /// mount.
    fn write_if_absent(&self, path: &RelPath, mode: u32, content: &[u8]) -> io::Result<()> {
        if self.0.metadata(path)?.is_some() { Ok(()) } else { self.write(path, mode, content) }
    }

    fn write(&self, path: &RelPath, mode: u32, content: &[u8]) -> io::Result<()> {
        self.0.create_dir_all(&path.parent())?;
        // Usually there is no such file. If one cannot be removed, creating the new one fails.
        let _ = self.0.remove_file(path);
        self.0.create(path, FileKind::file(mode | 0o600), |out| out.write_all(content))
    }
}

/// Converts a path such as `~/.config/x` to one that is relative to HOME.
pub fn relative_to_home(path: &str) -> RelPath {
    RelPath::new(path.strip_prefix("~/").unwrap_or(path).trim_end_matches('/'))
}
