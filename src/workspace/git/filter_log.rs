//! The record of what git's clean and smudge filters did inside a sandbox.
//!
//! The wrapper in `agent::git_filter` appends one line of JSON for each file. The sandbox can forge these lines, so they
//! are used only to protect a cooperative task from a filter that does not work inside.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::domain::change::Digest;
use crate::domain::path::RelPath;
use crate::workspace::tree::Tree;

/// The hidden first argument under which checkrein is the wrapper.
pub const WRAPPER_ARGUMENT: &str = "__git-filter";

/// The setting that holds a filter's own `process` command, since the wrapper has taken that one's place.
pub const WRAPPED_PROCESS: &str = "wrappedprocess";

/// The log's directory: its name in the sandbox's scratch space, and its path inside.
pub const DIRECTORY: &str = "git-filters";
pub const DIRECTORY_INSIDE: &str = "/run/checkrein/git-filters";
pub const FILE: &str = "log";

const LARGEST: u64 = 128 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The file's absolute path, without the leading slash.
    pub path: RelPath,
    /// The hash of the file as it is in the working tree: what a clean filter read, or what a smudge filter wrote.
    pub content: Digest,
    /// Absent when git was storing the file.
    pub checkout: Option<Checkout>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Checkout {
    /// The id of the blob that was checked out.
    pub blob: String,
    /// The filter failed, so git wrote the stored form.
    pub has_failed: bool,
}

/// The entries for files in `project`, oldest first, with their paths from its root. `scratch` is the sandbox's own directory.
pub fn read(scratch: &Path, project: &Path) -> io::Result<Vec<Entry>> {
    let (scratch, path) = (Tree::open(scratch)?, RelPath::new(DIRECTORY).join(FILE));
    match scratch.status(&path)? {
        None => return Ok(Vec::new()),
        Some(status) if status.size > LARGEST => return Err(io::Error::other("the log of git's filters is too large")),
        Some(_) => {}
    }
    let mut entries = Vec::new();
    for line in BufReader::new(scratch.file(&path)?.take(LARGEST)).split(b'\n') {
        // A line that is cut short is still being written, or its writer was killed before git had the file.
        let Ok(entry) = serde_json::from_slice::<Entry>(&line?) else { continue };
        if let Ok(path) = Path::new("/").join(entry.path.as_path()).strip_prefix(project) {
            entries.push(Entry { path: RelPath::new(path.as_os_str().as_encoded_bytes()), ..entry });
        }
    }
    Ok(entries)
}
