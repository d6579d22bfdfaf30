//! Names that are never source unless git tracks them, whatever the ignore files say.

use std::ffi::OsStr;

/// Caches that trust file times and are cheap to make again. A sandbox starts without them.
const CACHES: [&str; 5] = ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"];

/// Installed packages, which the checks cannot do without.
const DEPENDENCIES: [&str; 3] = ["node_modules", ".venv", ".tox"];

const BUILD_OUTPUT: [&str; 6] = ["target", "build", "dist", "out", "obj", ".next"];

/// A directory that holds one of these files is a tool's own: a Python environment, or a tagged cache such as cargo's `target`.
pub const ENVIRONMENT_MARK: &str = "pyvenv.cfg";
pub const CACHE_MARK: &str = "CACHEDIR.TAG";

pub fn is_cache(name: &OsStr) -> bool {
    // pytest fills its cache under this name, and then renames it.
    CACHES.iter().any(|cache| name == *cache) || name.as_encoded_bytes().starts_with(b"pytest-cache-files-")
}

/// The directories in which Jujutsu, Mercurial, Sapling, Subversion, Bazaar, Pijul and Darcs keep their own state.
pub fn is_version_control(name: &OsStr) -> bool {
    [".jj", ".hg", ".sl", ".svn", ".bzr", ".pijul", "_darcs"].iter().any(|directory| name == *directory)
}

pub fn is_dependencies(name: &OsStr) -> bool {
    DEPENDENCIES.iter().any(|directory| name == *directory)
}

/// Only asked of directories that are already known to be ignored.
pub fn is_build_output(name: &OsStr) -> bool {
    BUILD_OUTPUT.iter().any(|directory| name == *directory)
}

/// Whether the name is one that editors and tools give to a file that they are about to rename or remove.
pub fn is_temporary(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    ["~", ".tmp", ".swp", ".swx", ".bak", ".orig"].iter().any(|end| name.ends_with(end))
        || ["tmp", ".tmp", ".#"].iter().any(|start| name.starts_with(start))
        || name.contains(".tmp.")
        || name == "4913"
        || is_seds(&name)
}

/// `sed -i` writes to such a name first, which says nothing of the file that it is about to replace.
pub fn is_seds(name: &str) -> bool {
    name.len() == 9 && name.starts_with("sed") && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
