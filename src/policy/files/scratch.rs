//! Recognises caches, dependencies, build output and temporary files by their names.
//!
//! Such files are scratch: unless git tracks them, they are not part of the source, whatever the ignore files say.

use std::ffi::OsStr;

/// Caches that rely on file modification times and are cheap to rebuild. A sandbox starts without them.
const CACHES: [&str; 5] = ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"];

/// Directories of installed packages, which the checks need.
const DEPENDENCIES: [&str; 3] = ["node_modules", ".venv", ".tox"];

const BUILD_OUTPUT: [&str; 6] = ["target", "build", "dist", "out", "obj", ".next"];

/// A file that marks its directory as a Python virtual environment.
pub const VIRTUAL_ENV_MARKER: &str = "pyvenv.cfg";
/// A file that marks its directory as a tool's cache, such as cargo's `target`.
pub const CACHE_MARKER: &str = "CACHEDIR.TAG";

/// Returns whether `name` is that of a cache directory that a sandbox starts without.
pub fn is_cache(name: &OsStr) -> bool {
    // pytest builds its cache under a temporary name with this prefix, and then renames it.
    CACHES.iter().any(|cache| name == *cache) || name.as_encoded_bytes().starts_with(b"pytest-cache-files-")
}

/// Returns whether `name` is the state directory of Jujutsu, Mercurial, Sapling, Subversion, Bazaar, Pijul or Darcs.
pub fn is_non_git_vcs_directory(name: &OsStr) -> bool {
    [".jj", ".hg", ".sl", ".svn", ".bzr", ".pijul", "_darcs"].iter().any(|directory| name == *directory)
}

/// Returns whether `name` is that of a directory of installed packages.
pub fn is_dependencies(name: &OsStr) -> bool {
    DEPENDENCIES.iter().any(|directory| name == *directory)
}

/// Returns whether `name` is a usual name for a build directory. Call this only for a directory that is known to be
/// ignored, because source directories can have the same names.
pub fn is_build_output(name: &OsStr) -> bool {
    BUILD_OUTPUT.iter().any(|directory| name == *directory)
}

/// Returns whether `name` is one that editors and other tools give to a file that they are about to rename or remove.
pub fn is_temporary(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    // Vim creates a file named 4913 to test whether it can write to a directory.
    ["~", ".tmp", ".swp", ".swx", ".bak", ".orig"].iter().any(|end| name.ends_with(end))
        || ["tmp", ".tmp", ".#"].iter().any(|start| name.starts_with(start))
        || name.contains(".tmp.")
        || name == "4913"
        || is_sed_temporary(&name)
}

/// Returns whether `name` is that of a temporary file of `sed -i`. The name does not reveal which file sed will
/// replace.
pub fn is_sed_temporary(name: &str) -> bool {
    name.len() == 9 && name.starts_with("sed") && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
