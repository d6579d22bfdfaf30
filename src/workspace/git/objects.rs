//! Finds every object directory that a repository reads, so that a sandbox can mount them read-only.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::domain::change::Digest;

/// The file in an object directory that lists the other object directories that it borrows from.
pub const ALTERNATES: &str = "info/alternates";

/// An object directory on the host, and the path at which a sandbox sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ObjectStore {
    pub host: PathBuf,
    pub inside: PathBuf,
}

impl ObjectStore {
    pub(in crate::workspace) fn at(host: PathBuf) -> Self {
        let name = Digest::of(host.as_os_str().as_bytes()).short();
        Self { inside: format!("/run/checkrein/git/{name}/objects").into(), host }
    }

    pub fn is_for_lfs(&self) -> bool {
        self.inside.ends_with("lfs/objects")
    }

    /// Returns the Git LFS object directory that belongs with this one. Git LFS looks for its objects beside each
    /// directory that a repository borrows from. `storage` is the repository's `lfs.storage` setting.
    pub(in crate::workspace) fn lfs_store(&self, git_dir: &Path, storage: Option<&str>) -> Self {
        let host = git_dir.join(storage.unwrap_or("lfs")).join("objects");
        Self { host, inside: self.inside.with_file_name("lfs").join("objects") }
    }
}

/// Returns the directory `objects`, followed by every directory that it borrows from, directly or not.
pub(super) fn stores(objects: &Path) -> io::Result<Vec<ObjectStore>> {
    let mut directories = vec![objects.canonicalize()?];
    let mut next = 0;
    while let Some(directory) = directories.get(next).cloned() {
        next += 1;
        let listed = match fs::read(directory.join(ALTERNATES)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            listed => listed?,
        };
        for line in listed.split(|byte| *byte == b'\n').filter(|line| !line.is_empty() && !line.starts_with(b"#")) {
            let named = directory.join(OsStr::from_bytes(&unquote(line)));
            // A directory that is gone is skipped, as git does. The name must be `objects`, so that this file cannot
            // expose any other directory to a sandbox.
            match named.canonicalize() {
                Ok(real) if named.ends_with("objects") && !directories.contains(&real) => directories.push(real),
                _ => {}
            }
        }
    }
    Ok(directories.into_iter().map(ObjectStore::at).collect())
}

/// Returns the sorted marker files of the packs that a partial clone has fetched into `objects`, or into a directory
/// that it borrows from. Any other repository has none.
pub(super) fn promisor_packs(objects: &Path) -> io::Result<Vec<PathBuf>> {
    let mut markers = Vec::new();
    for store in stores(objects)? {
        let entries = match fs::read_dir(store.host.join("pack")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "promisor") {
                markers.push(path);
            }
        }
    }
    markers.sort();
    Ok(markers)
}

/// Encodes `path` as a line of the alternates file.
pub(super) fn quote(path: &[u8]) -> String {
    let escaped: String = path.iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"{escaped}\"\n")
}

/// Decodes a line of the alternates file. git writes a path with unusual characters in quotes, with C escapes.
fn unquote(line: &[u8]) -> Vec<u8> {
    let Some(mut rest) = line.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")) else {
        return line.to_vec();
    };
    let mut path = Vec::new();
    loop {
        let (byte, after) = match rest {
            [] => return path,
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', after @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), after)
            }
            [b'\\', b'n', after @ ..] => (b'\n', after),
            [b'\\', b't', after @ ..] => (b'\t', after),
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
        };
        path.push(byte);
        rest = after;
    }
}
