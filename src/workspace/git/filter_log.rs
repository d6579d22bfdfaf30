//! The record of what git's clean and smudge filters did inside a sandbox.
//!
//! The wrapper in `agent::git_filter` appends one line of JSON for each file. The sandbox can forge these lines, so
//! they are used only to protect a cooperative task from a filter that does not work inside.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::domain::change::Digest;
use crate::domain::path::RelPath;
use crate::workspace::tree::FileTree;

/// The hidden first argument that makes this binary the filter wrapper.
pub const WRAPPER_ARGUMENT: &str = "__git-filter";

/// The git setting that holds a filter's original `process` command, since the wrapper takes its place.
pub const WRAPPED_PROCESS: &str = "wrappedprocess";

/// The name of the log's directory, within the directory on the host that holds the sandbox's files.
pub const DIRECTORY: &str = "git-filters";
/// The path of the log's directory inside the sandbox.
pub const DIRECTORY_INSIDE: &str = "/run/checkrein/git-filters";
pub const FILE: &str = "log";

const MAX_LOG_BYTES: u64 = 128 << 20;

/// One run of a filter on one file.
#[derive(Debug, Serialize, Deserialize)]
pub struct FilterLogEntry {
    /// The file's absolute path, without the leading slash.
    pub path: RelPath,
    /// The hash of the file as it is in the working tree: what a clean filter read, or what a smudge filter wrote.
    pub content: Digest,
    /// The details of a checkout, or `None` if git was storing the file.
    pub checkout: Option<FilterCheckout>,
}

/// The details of one run of a smudge filter.
#[derive(Debug, Serialize, Deserialize)]
pub struct FilterCheckout {
    /// The id of the blob that was checked out.
    pub blob: String,
    /// Whether the filter failed, in which case git wrote the blob as it is stored.
    pub has_failed: bool,
}

/// Returns the entries for files in `project`, oldest first, with paths relative to it. `sandbox_dir` is the directory
/// on the host that holds the sandbox's files.
pub fn read(sandbox_dir: &Path, project: &Path) -> io::Result<Vec<FilterLogEntry>> {
    let sandbox_dir = FileTree::open(sandbox_dir)?;
    let path = RelPath::new(DIRECTORY).join(FILE);
    match sandbox_dir.metadata(&path)? {
        None => return Ok(Vec::new()),
        Some(status) if status.size > MAX_LOG_BYTES => {
            return Err(io::Error::other("the log of git's filters is too large"));
        }
        Some(_) => {}
    }
    let mut entries = Vec::new();
    for line in BufReader::new(sandbox_dir.open_file(&path)?.take(MAX_LOG_BYTES)).split(b'\n') {
        // An incomplete line is still being written, or its writer was killed before git got the file.
        let Ok(entry) = serde_json::from_slice::<FilterLogEntry>(&line?) else { continue };
        if let Ok(path) = Path::new("/").join(entry.path.as_path()).strip_prefix(project) {
            entries.push(FilterLogEntry { path: RelPath::new(path.as_os_str().as_encoded_bytes()), ..entry });
        }
    }
    Ok(entries)
}
