//! A base: the snapshot of the project that a run starts from, stored as overlay layers that runs share.
//!
//! A project's directory of bases contains `layers/`, the `latest` manifest, and `holds/`. A *hold* is a hard link to
//! the manifest of a base that is in use, named after its *holder*, which is usually a run. A layer that no manifest
//! lists is removed.

mod copier;
mod history_cache;
mod holder;
pub mod later_history;
pub mod layer;
pub mod manifest;
pub mod rewind;
pub mod scan;
pub mod shared;
mod transfer;
mod unwritable;
pub mod warm;
mod withheld_git;

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use super::blobs::{BlobStore, copy_hashing};
use super::git::ObjectStore;
use super::overlay;
use super::project::Project;
use super::remove::remove_tree;
use super::tree::FileTree;
use crate::domain::change::{Change, Digest, FileChange, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::os::process::boot_id;
use crate::os::progress;
pub use copier::CopyProgress;
use copier::OnCopyProgress;
pub use holder::BaseHolder;
use layer::{LayerWriter, WrittenLayer};
use manifest::{BaseFile, BaseManifest};
use scan::ProjectScan;
use shared::SharedPath;

/// The most layers that a base may have before the project is copied afresh. Each layer slows down path lookups.
const MAX_LAYERS: usize = 24;

/// The manifest size, about a thousand files, above which a second thread saves more time than it costs.
const LARGE_MANIFEST_BYTES: u64 = 100_000;

/// A snapshot of a project.
pub struct Base {
    /// The project's directory of bases.
    directory: PathBuf,
    pub(super) manifest: BaseManifest,
    /// The cached result of [`Self::source_digest`].
    source: OnceLock<Digest>,
}

impl Base {
    /// Takes a snapshot of the project, which is kept until `holder` is released. Also returns any warnings about the
    /// snapshot, which become notes on the run.
    pub fn snapshot(project: &Project, holder: BaseHolder) -> Result<(Self, Vec<String>)> {
        Self::snapshot_with_progress(project, holder, &drop)
    }

    /// Does the same as [`Self::snapshot`], and reports how far a long copy has got.
    pub fn snapshot_with_progress(
        project: &Project,
        holder: BaseHolder,
        on_progress: OnCopyProgress<'_>,
    ) -> Result<(Self, Vec<String>)> {
        let tree = project.open()?;
        let _lock = lock_bases(project).cannot("lock the project's base")?;
        let started_at = jiff::Timestamp::now().as_second();
        let latest = project.bases.join("latest");
        let is_large = latest.metadata().is_ok_and(|metadata| metadata.len() > LARGE_MANIFEST_BYTES);
        let (scan, previous) = run_both(is_large, || ProjectScan::run(project, &tree), || BaseManifest::read(&latest));
        let mut scan = scan?;
        let save = |manifest: &BaseManifest| {
            // The old file is removed first, because ext4 flushes a file at once when it is renamed over another.
            remove_if_present(&latest)?;
            manifest.write(&latest)?;
            remove_if_present(&hold_path(project, holder))?;
            fs::hard_link(&latest, hold_path(project, holder))
        };
        let write_and_save = || {
            let written = write_base(project, &tree, &scan, previous, started_at, on_progress)?;
            let (saved, source) =
                run_both(is_large, || save(&written.manifest), || written.manifest.source_digest(&Change::default()));
            saved?;
            io::Result::Ok((written, source))
        };
        let result = write_and_save();
        // A partial copy is removed at once, since it may be what filled the disk. After a kill, the removal waits
        // until the run's end is recorded. Whatever remains is removed by the next `clean_up`.
        if result.is_err() && project.cancel.check().is_ok() {
            let _ = remove_unused_layers(&project.bases);
        }
        let (WrittenLayer { manifest, unreadable }, source) = result.cannot("copy the project's source")?;
        let mut notes = std::mem::take(&mut scan.notes);
        if is_large {
            // Freeing a large scan takes a while. If the thread cannot be spawned, the scan is freed here.
            let _ = std::thread::Builder::new().name("free-scan".into()).spawn(move || drop(scan));
        }
        if !unreadable.is_empty() {
            notes.push(format!(
                "absent from the sandbox, since you cannot read them: {}",
                text::short_list(&unreadable)
            ));
        }
        Ok((Self { directory: project.bases.clone(), manifest, source: source.into() }, notes))
    }

    /// Adds `change` to this base, in a new layer that only `holder` uses.
    pub fn add_change(
        &mut self,
        project: &Project,
        holder: BaseHolder,
        change: &Change,
        blobs: &BlobStore,
    ) -> io::Result<()> {
        let _lock = lock_bases(project)?;
        self.add_layer(project, holder, change, blobs)
    }

    /// Does the work of [`Self::add_change`]. The caller must hold the lock on the project's bases.
    fn add_layer(
        &mut self,
        project: &Project,
        holder: BaseHolder,
        change: &Change,
        blobs: &BlobStore,
    ) -> io::Result<()> {
        let directory = new_layer(project)?;
        let layer = FileTree::open(&directory)?;
        let removed = overlay::removals(self, change);
        self.source.take();
        let manifest = &mut self.manifest;
        for FileChange { path, new, .. } in &change.files {
            project.cancel.check()?;
            manifest.files.remove(path);
            let Some(version) = *new else { continue };
            layer.create_dir_all(&path.parent())?;
            layer.create(path, version.kind, |out| blobs.copy_to(version.content, out))?;
            let metadata = layer.metadata(path)?.ok_or(io::ErrorKind::NotFound)?;
            manifest.files.insert(
                path.clone(),
                BaseFile {
                    version,
                    metadata,
                    is_settled: false,
                    is_source: !path.directories().any(|directory| directory.name() == ".git"),
                    layer: manifest.layers.len(),
                },
            );
            manifest.directories.extend(path.directories());
        }
        // A file system without whiteouts cannot hold an overlay either. There the base is copied according to the
        // manifest.
        if !removed.is_empty() && overlay::can_hold_layers(&directory) {
            for path in &removed {
                layer.white_out(path)?;
            }
        }
        let is_gone = |directory: &RelPath| removed.contains(directory) || manifest.files.contains_key(directory);
        manifest
            .directories
            .retain(|directory| !is_gone(directory) && !directory.directories().any(|parent| is_gone(&parent)));
        manifest.layers.push(directory.file_name().unwrap_or_default().to_string_lossy().into_owned());
        manifest.write(&hold_path(project, holder))
    }

    /// Returns the base that `holder` holds, or `None` if it has none or the manifest cannot be read.
    pub fn held_by(project: &Project, holder: BaseHolder) -> Option<Self> {
        let manifest = BaseManifest::read(&hold_path(project, holder))?;
        Some(Self { directory: project.bases.clone(), manifest, source: OnceLock::new() })
    }

    /// Makes `other` hold the same base as `holder`.
    pub fn share(project: &Project, holder: BaseHolder, other: BaseHolder) -> io::Result<()> {
        let _lock = lock_bases(project)?;
        remove_if_present(&hold_path(project, other))?;
        fs::hard_link(hold_path(project, holder), hold_path(project, other))
    }

    /// Releases the base that `holder` holds. Its layers stay until [`Self::remove_unused`].
    pub fn release(project: &Project, holder: BaseHolder) -> io::Result<()> {
        release_in(&project.bases, holder)
    }

    /// Discards the latest base, so that the next run copies the project afresh.
    pub fn forget_latest(project: &Project) -> io::Result<()> {
        let _lock = FileLock::acquire(&project.bases.join("lock"))?;
        remove_if_present(&project.bases.join("latest"))
    }

    /// Removes the layers that no run holds. It does nothing while another run is making a base, since that run will
    /// call this too when it ends.
    pub fn remove_unused(project: &Project) -> io::Result<()> {
        match FileLock::try_acquire(&project.bases.join("lock")) {
            Ok(Some(_lock)) => remove_unused_layers(&project.bases),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns a hash that is equal for two bases exactly when their source files are the same.
    pub fn source_digest(&self) -> Digest {
        *self.source.get_or_init(|| self.source_digest_with(&Change::default()))
    }

    /// Returns what [`Self::source_digest`] would be after `change`.
    pub fn source_digest_with(&self, change: &Change) -> Digest {
        self.manifest.source_digest(change)
    }

    /// Returns a hash that changes when an ignored file of this base does, or when packages are installed in `real`,
    /// the project's directory.
    pub fn ignored_digest(&self, real: &FileTree) -> Digest {
        let is_ignored =
            |(path, file): &(&RelPath, &BaseFile)| !file.is_source && path.components().all(|name| name != b".git");
        let ignored: Vec<_> =
            self.manifest.files.iter().filter(is_ignored).map(|(path, file)| (path, file.version)).collect();
        let installed: Vec<_> = self.shared().iter().map(|shared| shared.install_times(real)).collect();
        // Encoding paths and hashes into memory cannot fail.
        Digest::of(&postcard::to_stdvec(&(ignored, installed)).unwrap_or_default())
    }

    /// Returns the paths that the sandbox reads from the real tree instead of from this snapshot, sorted.
    pub fn shared(&self) -> &[SharedPath] {
        &self.manifest.shared
    }

    pub fn is_shared(&self, path: &RelPath) -> bool {
        self.shared().binary_search_by(|shared| shared.path.cmp(path)).is_ok()
    }

    pub fn is_within_shared(&self, path: &RelPath) -> bool {
        self.is_shared(path) || path.directories().any(|directory| self.is_shared(&directory))
    }

    pub fn is_source(&self, path: &RelPath) -> bool {
        self.manifest.files.get(path).is_some_and(|base_file| base_file.is_source)
    }

    pub fn version(&self, path: &RelPath) -> Option<FileVersion> {
        self.manifest.files.get(path).map(|base_file| base_file.version)
    }

    /// Returns the content at `path` after `change`, or `None` if there is no file.
    pub fn read(&self, change: &Change, path: &RelPath, blobs: &BlobStore) -> io::Result<Option<Vec<u8>>> {
        match (change.file(path), self.manifest.files.get(path)) {
            (Some(file), _) => file.new.map(|new| blobs.get(new.content)).transpose(),
            (None, Some(base_file)) => {
                let mut bytes = Vec::new();
                self.content(path, base_file)?.read_to_end(&mut bytes)?;
                Ok(Some(bytes))
            }
            (None, None) => Ok(None),
        }
    }

    pub fn is_repository(&self, directory: &RelPath) -> bool {
        self.manifest.directories.contains(&directory.join(".git"))
    }

    /// Returns the paths of the source files under `directory`.
    pub fn source_below(&self, directory: &RelPath) -> impl Iterator<Item = &RelPath> + use<'_> {
        self.manifest
            .files
            .range(directory.descendant_range())
            .filter(|(_, base_file)| base_file.is_source)
            .map(|(path, _)| path)
    }

    pub fn object_stores(&self) -> &[ObjectStore] {
        &self.manifest.object_stores
    }

    /// Returns false if the machine went down before all of this base had reached the disk.
    pub fn is_intact(&self) -> bool {
        let intact = |(path, base_file): (&RelPath, &BaseFile)| {
            let hashed = self.content(path, base_file).and_then(|content| copy_hashing(content, io::sink()));
            hashed.is_ok_and(|(digest, _)| digest == base_file.version.content)
        };
        self.manifest.boot_id == boot_id() || self.manifest.files.iter().all(intact)
    }

    /// Returns the directories of the layers, newest first, as an overlay stacks them.
    pub(super) fn layers(&self) -> impl Iterator<Item = PathBuf> + '_ {
        self.manifest.layers.iter().rev().map(|name| self.directory.join("layers").join(name))
    }

    pub(super) fn content(&self, path: &RelPath, base_file: &BaseFile) -> io::Result<Box<dyn Read>> {
        self.layer_of(base_file)?.open_content(path, base_file.version.kind)
    }

    /// Returns the text of an ignore, attributes or config file. A file that cannot be read counts as absent. That is
    /// safe, because a missing ignore rule can only add files to a change.
    pub(super) fn read_text(&self, path: &RelPath) -> Option<String> {
        self.layer_of(self.manifest.files.get(path)?).ok()?.read_text(path)
    }

    /// Returns where the content of `base_file` is stored, for a program on the host that needs a path.
    fn path_on_host(&self, path: &RelPath, base_file: &BaseFile) -> Option<PathBuf> {
        let name = self.manifest.layers.get(base_file.layer)?;
        Some(self.directory.join("layers").join(name).join(path.as_path()))
    }

    /// Opens the layer that has the content of `base_file`.
    pub(super) fn layer_of(&self, base_file: &BaseFile) -> io::Result<FileTree> {
        let name = self.manifest.layers.get(base_file.layer).ok_or(io::ErrorKind::NotFound)?;
        FileTree::open(&self.directory.join("layers").join(name))
    }
}

/// Brings the `latest` base up to date with `scan` by adding a layer, or copies the project afresh if that is not
/// possible.
fn write_base(
    project: &Project,
    tree: &FileTree,
    scan: &ProjectScan,
    latest: Option<BaseManifest>,
    started_at: i64,
    on_progress: OnCopyProgress<'_>,
) -> io::Result<WrittenLayer> {
    let layers = project.bases.join("layers");
    let is_usable = |previous: &BaseManifest| {
        // A shared path is read from the real tree, so no earlier layer may cover it with a whiteout or a copy.
        let is_covered = |shared: &SharedPath| {
            let was_file = |path: &RelPath| previous.erased.contains(path) || previous.files.contains_key(path);
            previous.directories.contains(&shared.path)
                || was_file(&shared.path)
                || shared.path.directories().any(|path| was_file(&path))
        };
        previous.boot_id == boot_id()
            && previous.layers.len() < MAX_LAYERS
            && previous.layers.iter().all(|name| layers.join(name).is_dir())
            && !scan.shared.iter().any(is_covered)
    };
    let write = |previous: BaseManifest| {
        let directory = new_layer(project)?;
        let layer = FileTree::open(&directory)?;
        let mut written = LayerWriter {
            project: tree,
            scan,
            layer: &layer,
            scan_started_at: started_at,
            cancel: &project.cancel,
            on_progress,
        }
        .write(previous)?;
        written.manifest.boot_id = boot_id();
        // A new layer that stayed empty is removed again, unless it is the only one.
        if written.manifest.layers.is_empty() || fs::remove_dir(&directory).is_err() {
            written.manifest.layers.push(directory.file_name().unwrap_or_default().to_string_lossy().into_owned());
        }
        Ok(written)
    };
    // The latest base is only a cache, so a failure to extend it is not an error. Some file systems cannot hold the
    // whiteouts that a further layer needs.
    if let Some(previous) = latest.filter(is_usable)
        && let Ok(written) = write(previous)
    {
        return Ok(written);
    }
    write(BaseManifest::default())
}

/// Runs `first` and `second`. If `in_parallel` is set and a thread can be spawned, they run at the same time.
fn run_both<A, B: Send>(in_parallel: bool, first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().name("base-snapshot".into());
        let thread = if in_parallel { builder.spawn_scoped(scope, &second).ok() } else { None };
        let first_result = first();
        let second_result = match thread.map(|thread| progress::while_waiting(|| thread.join())) {
            Some(Ok(result)) => result,
            _ => second(),
        };
        (first_result, second_result)
    })
}

fn new_layer(project: &Project) -> io::Result<PathBuf> {
    Ok(tempfile::Builder::new().prefix("").rand_bytes(10).tempdir_in(project.bases.join("layers"))?.keep())
}

/// Removes the layers and the packed histories that no manifest lists. The caller must hold the lock on `directory`.
fn remove_unused_layers(directory: &Path) -> io::Result<()> {
    // The latest base is only a cache, so one that cannot be read needs no layers.
    let mut needed: HashSet<String> =
        BaseManifest::read_layers(&directory.join("latest")).into_iter().flatten().collect();
    for hold in fs::read_dir(directory.join("holds"))? {
        // A run whose manifest cannot be read may be using any layer, so all of them stay until that run is released.
        let Some(layers) = BaseManifest::read_layers(&hold?.path()) else { return Ok(()) };
        needed.extend(layers);
    }
    for layer in fs::read_dir(directory.join("layers"))?.flatten() {
        if !needed.contains(&*layer.file_name().to_string_lossy()) {
            remove_tree(&layer.path())?;
        }
    }
    history_cache::remove_unused(directory)
}

/// Creates the project's directory of bases if it is missing, and takes its lock.
fn lock_bases(project: &Project) -> io::Result<FileLock> {
    fs::create_dir_all(project.bases.join("layers"))?;
    fs::create_dir_all(project.bases.join("holds"))?;
    FileLock::acquire_unless_cancelled(&project.bases.join("lock"), &project.cancel)
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn hold_path(project: &Project, holder: BaseHolder) -> PathBuf {
    project.bases.join("holds").join(holder.to_string())
}

/// Releases the base that `holder` holds in one project's `directory` of bases.
pub fn release_in(directory: &Path, holder: BaseHolder) -> io::Result<()> {
    remove_if_present(&directory.join("holds").join(holder.to_string()))
}

/// Cleans up one project's `directory` of bases. Releases each holder for which `is_live` is false, and removes the
/// unused layers. The latest base is only a cache, so it is discarded if it is older than `keep`.
pub fn clean_up(directory: &Path, keep: Duration, is_live: impl Fn(BaseHolder) -> bool) -> io::Result<()> {
    // The scheduler calls this, and must not wait for a run that is copying its project.
    let Some(_lock) = FileLock::try_acquire(&directory.join("lock"))? else { return Ok(()) };
    for hold in fs::read_dir(directory.join("holds"))?.flatten() {
        if !hold.file_name().to_string_lossy().parse().is_ok_and(&is_live) {
            fs::remove_file(hold.path())?;
        }
    }
    let latest = directory.join("latest");
    let modified = latest.metadata().and_then(|metadata| metadata.modified());
    if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > keep)) {
        fs::remove_file(latest)?;
    }
    remove_unused_layers(directory)
}
