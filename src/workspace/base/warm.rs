//! What a trusted `setup` has left in ignored paths on a worker, kept so that the next sandbox starts from it.
//!
//! It takes the place of the user's own build output, which is not sent. Each generation is a directory that never
//! changes, and that is locked while a sandbox uses it.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Base;
use super::manifest::BaseManifest;
use super::shared::{SharedKind, SharedPath};
use crate::domain::change::Change;
use crate::domain::path::RelPath;
use crate::os::cancel::CancelToken;
use crate::os::lock::FileLock;
use crate::os::process::boot_id;
use crate::policy::files::scratch;
use crate::workspace::collect::classifier::LivePathClassifier;
use crate::workspace::copy;
use crate::workspace::remove::remove_tree;
use crate::workspace::tree::{EntryKind, FileTree};

/// A generation that was made from other source is replaced once it is this old.
const REFRESH_AFTER: Duration = Duration::from_secs(60 * 60);
const LATEST: &str = "latest";

/// One generation, which is kept for as long as this value lives.
pub struct WarmFiles {
    directory: PathBuf,
    /// The base on which the setup ran. Its shared paths are the ones that were kept.
    made_from: BaseManifest,
    _lock: FileLock,
}

impl WarmFiles {
    /// Opens the latest generation in `directory`. Without a usable one, the setup starts from nothing.
    pub fn open(directory: &Path) -> Option<Self> {
        let directory = directory.join(LATEST).canonicalize().ok()?;
        let lock = FileLock::try_acquire_shared(&directory.join("lock"))?;
        // The files are not synced to the disk, so a reboot may have damaged them.
        let made_from = BaseManifest::read(&directory.join("manifest")).filter(|it| it.boot_id == boot_id())?;
        Some(Self { directory, made_from, _lock: lock })
    }

    /// Returns the directory that stands in for the project's real tree.
    pub fn root(&self) -> PathBuf {
        self.directory.join("files")
    }

    /// Makes `base` share the kept paths, except those at which it now has something itself.
    pub fn share_with(&self, base: &mut Base) {
        let is_free = |kept: &&SharedPath| {
            !base.manifest.files.contains_key(&kept.path)
                && base.source_below(&kept.path).next().is_none()
                && !base.is_shared(&kept.path)
        };
        let added: Vec<_> = self.made_from.shared.iter().filter(is_free).cloned().collect();
        base.manifest.shared.extend(added);
        base.manifest.shared.sort_by(|a, b| a.path.cmp(&b.path));
    }

    /// Gives the current time to each source file that the setup did not see in this version, by copying it to `upper`.
    /// A build tool would otherwise take the kept output as up to date.
    pub fn touch_newer_source(&self, base: &Base, upper: &FileTree) -> io::Result<()> {
        for (path, file) in base.manifest.files.iter().filter(|(_, file)| file.is_source) {
            if self.made_from.files.get(path).is_some_and(|seen| seen.version == file.version) {
                continue;
            }
            let mut is_covered = upper.metadata(path)?.is_some();
            for directory in path.directories() {
                is_covered |= upper.metadata(&directory)?.is_some_and(|it| it.kind != EntryKind::Directory);
            }
            if !is_covered {
                upper.create_dir_all(&path.parent())?;
                upper.create(path, file.version.kind, |out| io::copy(&mut base.content(path, file)?, out))?;
            }
        }
        Ok(())
    }

    /// Returns whether a setup that has just run on `base` should replace this generation.
    pub fn is_outdated(&self, base: &Base) -> bool {
        let made_at = self.directory.join("manifest").metadata().and_then(|metadata| metadata.modified());
        let is_recent = made_at.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < REFRESH_AFTER));
        !is_recent && self.made_from.source_digest(&Change::default()) != base.source_digest()
    }
}

/// Makes a new generation in `directory` from the scratch of `sandbox`, which is the project as a sandbox sees it.
pub fn keep(directory: &Path, sandbox: &FileTree, mut classifier: LivePathClassifier) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    // Another run is keeping the same setup's files right now.
    let Some(_lock) = FileLock::try_acquire(&directory.join("lock"))? else { return Ok(()) };
    let base = classifier.base.clone();
    let mut paths: BTreeSet<RelPath> = base.shared().iter().map(|shared| shared.path.clone()).collect();
    let mut pending = vec![RelPath::root()];
    while let Some(current) = pending.pop() {
        for (path, metadata) in classifier.upper.entries(&current)? {
            let is_directory = metadata.kind == EntryKind::Directory;
            if path.name() == ".git" || scratch::is_cache(path.name()) || base.is_shared(&path) {
                continue;
            }
            if is_directory && (base.manifest.directories.contains(&path) || !classifier.is_scratch(&path.join("-"))) {
                pending.push(path);
            } else if is_directory || (base.version(&path).is_none() && classifier.is_scratch(&path)) {
                paths.insert(path);
            }
        }
    }

    let generation = tempfile::Builder::new().prefix("generation-").tempdir_in(directory)?.keep();
    fs::create_dir(generation.join("files"))?;
    let files = FileTree::open(&generation.join("files"))?;
    let mut manifest = base.manifest.clone();
    let with_kind =
        |path: RelPath| SharedPath { kind: SharedKind::detect(sandbox, &path).unwrap_or(SharedKind::Build), path };
    manifest.shared = paths.into_iter().map(with_kind).collect();
    for shared in &manifest.shared {
        copy::copy_shared_path(shared, &[], sandbox, &files, &CancelToken::default())?;
    }
    manifest.write(&generation.join("manifest"))?;
    let link = generation.join(LATEST);
    std::os::unix::fs::symlink(&generation, &link)?;
    fs::rename(link, directory.join(LATEST))?;

    for other in fs::read_dir(directory)? {
        let other = other?;
        if other.file_type()?.is_dir()
            && other.path() != generation
            && let Some(_unused) = FileLock::try_acquire(&other.path().join("lock"))?
        {
            remove_tree(&other.path())?;
        }
    }
    Ok(())
}
