//! The cache of packed histories, in `histories/` beside a project's layers. Each entry is a subset of a repository's
//! objects, named after a hash of what it holds. An entry is kept while a held base mounts it. The entries that were
//! used last are also kept for as long as the latest base is, so that the repetitions of a trial share them.
//!
//! The caller of each function here must hold the lock on the project's directory of bases.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::manifest::BaseManifest;
use crate::domain::change::Digest;
use crate::workspace::git::{GitRepository, ObjectStore};
use crate::workspace::remove::remove_tree;

const DIRECTORY: &str = "histories";

/// The file in the directory of bases that names the entries that were used last, one on each line.
const LAST_USED: &str = "latest-histories";

/// Returns the directory of the entry `key`. If it is missing, it is made from the objects that `list` returns.
pub fn get_or_pack(
    bases: &Path,
    repository: &GitRepository,
    key: Digest,
    list: impl FnOnce() -> io::Result<File>,
) -> io::Result<PathBuf> {
    let cache = bases.join(DIRECTORY);
    let entry = cache.join(key.to_string());
    if !entry.try_exists()? {
        fs::create_dir_all(&cache)?;
        // An entry gets its name last, so that a partial one is never used.
        let draft = tempfile::tempdir_in(&cache)?;
        repository.write_subset(list()?, draft.path())?;
        fs::rename(draft.keep(), &entry)?;
    }
    Ok(entry)
}

/// Records that `stores` are the ones that were used last.
pub fn mark_used(bases: &Path, stores: &[ObjectStore]) -> io::Result<()> {
    let names: String = entry_names(stores).map(|name| format!("{name}\n")).collect();
    fs::write(bases.join(LAST_USED), names)
}

/// Removes the entries that are no longer needed, and any partial entry that a crash has left.
pub fn remove_unused(bases: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(bases.join(DIRECTORY)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    let mut unused = HashSet::new();
    for entry in entries {
        unused.insert(entry?.file_name().to_string_lossy().into_owned());
    }
    // If the list cannot be read, the next run only has to pack its history again.
    if bases.join("latest").exists()
        && let Ok(last_used) = fs::read_to_string(bases.join(LAST_USED))
    {
        for name in last_used.lines() {
            unused.remove(name);
        }
    }
    for hold in fs::read_dir(bases.join("holds"))? {
        if unused.is_empty() {
            break;
        }
        // A run whose manifest cannot be read may be using any entry.
        let Some(manifest) = BaseManifest::read(&hold?.path()) else { return Ok(()) };
        for name in entry_names(&manifest.object_stores) {
            unused.remove(&name);
        }
    }
    for name in unused {
        // The entry is renamed first, so that a crash cannot leave a part of it under its own name.
        let doomed = bases.join(DIRECTORY).join(format!("{name}.old"));
        remove_tree(&doomed)?;
        match fs::rename(bases.join(DIRECTORY).join(name), &doomed) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            renamed => renamed.and_then(|()| remove_tree(&doomed))?,
        }
    }
    Ok(())
}

/// Returns the names of the entries that `stores` are in.
fn entry_names(stores: &[ObjectStore]) -> impl Iterator<Item = String> {
    let entries = stores.iter().filter_map(|store| store.host.parent());
    let entries = entries.filter(|entry| entry.parent().is_some_and(|cache| cache.ends_with(DIRECTORY)));
    entries.filter_map(|entry| Some(entry.file_name()?.to_string_lossy().into_owned()))
}
