//! A base: the project as a run found it, kept as layers that runs share.
//!
//! A project's directory of bases has `layers/`, the `latest` manifest, and in `holds/` a link to the manifest
//! of each base that is in use. A layer that none of these names is removed.

pub mod layer;
pub mod manifest;
pub mod rewind;
pub mod shared;
pub mod survey;

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use super::blobs::{Blobs, copy_hashing};
use super::git::ObjectStore;
use super::overlay;
use super::project::Project;
use super::remove::remove_tree;
use super::tree::Tree;
use crate::domain::change::{Change, Digest, FileChange, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::run::RunId;
use crate::domain::text;
use crate::error::{ErrorContext, Result};
use crate::os::lock::Lock;
use crate::os::process::boot_id;
use layer::{LayerWriter, Written};
use manifest::{Manifest, Pinned};
use shared::Shared;
use survey::Survey;

/// Each layer slows the lookup of a name, so after this many the base is copied afresh.
const MOST_LAYERS: usize = 24;

/// In bytes, and about a thousand files. With fewer, a second thread costs more than it saves.
const LARGE_MANIFEST: u64 = 100_000;

pub struct Base {
    directory: PathBuf,
    pub(super) manifest: Manifest,
    source: OnceLock<Digest>,
}

impl Base {
    /// Pins the project as it is now, until `holder` is released. Also gives what the run should be told about it.
    pub fn pin(project: &Project, holder: RunId) -> Result<(Self, Vec<String>)> {
        let tree = project.open()?;
        let _turn = take_turn(project).cannot("lock the project's base")?;
        let began = jiff::Timestamp::now().as_second();
        let latest = project.bases.join("latest");
        let is_large = latest.metadata().is_ok_and(|about| about.len() > LARGE_MANIFEST);
        let (survey, before) = both(is_large, || Survey::take(project, &tree), || Manifest::read(&latest));
        let mut survey = survey?;
        let keep = |manifest: &Manifest| {
            // ext4 writes a file out at once when it is renamed over another.
            remove_if_present(&latest)?;
            manifest.write(&latest)?;
            remove_if_present(&hold(project, holder))?;
            fs::hard_link(&latest, hold(project, holder))
        };
        let (Written { manifest, unreadable }, source) = extend(project, &tree, &survey, before, began)
            .and_then(|written| {
                let (kept, source) =
                    both(is_large, || keep(&written.manifest), || written.manifest.source_digest(&Change::default()));
                kept.map(|()| (written, source))
            })
            .inspect_err(|_| {
                // The partial copy may be what filled the disk. After a kill its removal waits until the run's end is
                // recorded, and whatever stays is removed by the next sweep.
                if project.cancel.check().is_ok() {
                    let _ = sweep(&project.bases);
                }
            })
            .cannot("copy the project's source")?;
        let mut notes = std::mem::take(&mut survey.notes);
        if is_large {
            // Freeing it takes a while. Without a thread it is freed here.
            let _ = std::thread::Builder::new().spawn(move || drop(survey));
        }
        if !unreadable.is_empty() {
            notes.push(format!("absent from the sandbox, since you cannot read them: {}", text::some_of(&unreadable)));
        }
        Ok((Self { directory: project.bases.clone(), manifest, source: source.into() }, notes))
    }

    /// Makes `change` a part of this base, in a layer that is `holder`'s alone.
    pub fn absorb(&mut self, project: &Project, holder: RunId, change: &Change, blobs: &Blobs) -> io::Result<()> {
        let _turn = take_turn(project)?;
        let directory = new_layer(project)?;
        let (layer, removed) = (Tree::open(&directory)?, overlay::removals(self, change));
        self.source.take();
        let manifest = &mut self.manifest;
        for FileChange { path, new, .. } in &change.files {
            project.cancel.check()?;
            manifest.files.remove(path);
            let Some(version) = *new else { continue };
            layer.make_directories(&path.parent())?;
            layer.create(path, version.form, |out| blobs.copy_to(version.content, out))?;
            let status = layer.status(path)?.ok_or(io::ErrorKind::NotFound)?;
            manifest.files.insert(
                path.clone(),
                Pinned {
                    version,
                    status,
                    settled: false,
                    source: !path.is_within(&RelPath::new(".git")),
                    layer: manifest.layers.len(),
                },
            );
            manifest.directories.extend(path.directories());
        }
        // Where there can be no whiteout there is no overlay either, and a copy goes by the manifest.
        removed.iter().filter(|_| overlay::can_hold_layers(&directory)).try_for_each(|path| layer.white_out(path))?;
        let is_gone = |directory: &RelPath| removed.contains(directory) || manifest.files.contains_key(directory);
        manifest
            .directories
            .retain(|directory| !is_gone(directory) && !directory.directories().any(|above| is_gone(&above)));
        manifest.layers.push(directory.file_name().unwrap_or_default().to_string_lossy().into_owned());
        manifest.write(&hold(project, holder))
    }

    /// `None` if `holder` has no base, or its manifest cannot be read.
    pub fn held_by(project: &Project, holder: RunId) -> Option<Self> {
        let manifest = Manifest::read(&hold(project, holder))?;
        Some(Self { directory: project.bases.clone(), manifest, source: OnceLock::new() })
    }

    /// Has `other` hold what `holder` does.
    pub fn share(project: &Project, holder: RunId, other: RunId) -> io::Result<()> {
        let _turn = take_turn(project)?;
        remove_if_present(&hold(project, other))?;
        fs::hard_link(hold(project, holder), hold(project, other))
    }

    /// Lets go of the base. Its layers stay until [`Self::remove_unused`].
    pub fn release(project: &Project, holder: RunId) -> io::Result<()> {
        remove_if_present(&hold(project, holder))
    }

    /// Has the next run copy the project afresh.
    pub fn forget_latest(project: &Project) -> io::Result<()> {
        let _lock = Lock::wait(&project.bases.join("lock"))?;
        remove_if_present(&project.bases.join("latest"))
    }

    /// Removes the layers that no run holds. It does nothing while another run is making a base, since that run will
    /// call this too when it ends.
    pub fn remove_unused(project: &Project) -> io::Result<()> {
        match Lock::take(&project.bases.join("lock")) {
            Ok(Some(_lock)) => sweep(&project.bases),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Equal for two bases exactly when their source is the same.
    pub fn source_digest(&self) -> Digest {
        *self.source.get_or_init(|| self.source_digest_with(&Change::default()))
    }

    /// As it would be with `change` made.
    pub fn source_digest_with(&self, change: &Change) -> Digest {
        self.manifest.source_digest(change)
    }

    pub fn shared(&self) -> &[Shared] {
        &self.manifest.shared
    }

    pub fn is_shared(&self, path: &RelPath) -> bool {
        self.shared().binary_search_by(|shared| shared.path.cmp(path)).is_ok()
    }

    pub fn is_within_shared(&self, path: &RelPath) -> bool {
        self.is_shared(path) || path.directories().any(|directory| self.is_shared(&directory))
    }

    pub fn is_source(&self, path: &RelPath) -> bool {
        self.manifest.files.get(path).is_some_and(|pinned| pinned.source)
    }

    pub fn version(&self, path: &RelPath) -> Option<FileVersion> {
        self.manifest.files.get(path).map(|pinned| pinned.version)
    }

    /// What is at `path` once `change` is made.
    pub fn read(&self, change: &Change, path: &RelPath, blobs: &Blobs) -> io::Result<Option<Vec<u8>>> {
        match (change.file(path), self.manifest.files.get(path)) {
            (Some(file), _) => file.new.map(|new| blobs.get(new.content)).transpose(),
            (None, Some(pinned)) => {
                let mut bytes = Vec::new();
                self.content(path, pinned)?.read_to_end(&mut bytes).map(|_| Some(bytes))
            }
            (None, None) => Ok(None),
        }
    }

    pub fn is_repository(&self, directory: &RelPath) -> bool {
        self.manifest.directories.contains(&directory.join(".git"))
    }

    pub fn source_below(&self, directory: &RelPath) -> impl Iterator<Item = &RelPath> + use<'_> {
        self.manifest.files.range(directory.below()).filter(|(_, pinned)| pinned.source).map(|(path, _)| path)
    }

    pub fn object_stores(&self) -> &[ObjectStore] {
        &self.manifest.object_stores
    }

    /// False if the machine went down before all of it had reached the disk.
    pub fn is_whole(&self) -> bool {
        let intact = |(path, pinned): (&RelPath, &Pinned)| {
            let hashed = self.content(path, pinned).and_then(|content| copy_hashing(content, io::sink()));
            hashed.is_ok_and(|(digest, _)| digest == pinned.version.content)
        };
        self.manifest.boot == boot_id() || self.manifest.files.iter().all(intact)
    }

    /// Newest first, as an overlay stacks them.
    pub(super) fn layers(&self) -> impl Iterator<Item = PathBuf> + '_ {
        self.manifest.layers.iter().rev().map(|name| self.directory.join("layers").join(name))
    }

    pub(super) fn content(&self, path: &RelPath, pinned: &Pinned) -> io::Result<Box<dyn Read>> {
        self.layer_of(pinned)?.content(path, pinned.version.form)
    }

    /// For ignore, attribute and configuration files. If one has not survived a crash, the change holds more files
    /// than it should, and never fewer.
    pub(super) fn text(&self, path: &RelPath) -> Option<String> {
        self.layer_of(self.manifest.files.get(path)?).ok()?.text(path)
    }

    pub(super) fn layer_of(&self, pinned: &Pinned) -> io::Result<Tree> {
        let name = self.manifest.layers.get(pinned.layer).ok_or(io::ErrorKind::NotFound)?;
        Tree::open(&self.directory.join("layers").join(name))
    }
}

/// Adds a layer to the latest base, or starts afresh where that cannot give the tree as it is now.
fn extend(
    project: &Project,
    tree: &Tree,
    survey: &Survey,
    latest: Option<Manifest>,
    began: i64,
) -> io::Result<Written> {
    let layers = project.bases.join("layers");
    let usable = |before: &Manifest| {
        // Neither a whiteout nor a pinned copy may lie over what is now to be read from the real tree.
        let buried = |shared: &Shared| {
            let was_file = |path: &RelPath| before.erased.contains(path) || before.files.contains_key(path);
            before.directories.contains(&shared.path)
                || was_file(&shared.path)
                || shared.path.directories().any(|path| was_file(&path))
        };
        before.boot == boot_id()
            && before.layers.len() < MOST_LAYERS
            && before.layers.iter().all(|name| layers.join(name).is_dir())
            && !survey.shared.iter().any(buried)
    };
    // The latest base is only a cache. If it cannot be read or extended, the project is copied afresh.
    let write = |before: Manifest| {
        let directory = new_layer(project)?;
        let layer = Tree::open(&directory)?;
        let mut written =
            LayerWriter { project: tree, survey, layer: &layer, began, cancel: &project.cancel }.write(before)?;
        written.manifest.boot = boot_id();
        if written.manifest.layers.is_empty() || fs::remove_dir(&directory).is_err() {
            written.manifest.layers.push(directory.file_name().unwrap_or_default().to_string_lossy().into_owned());
        }
        Ok(written)
    };
    // Some file systems cannot hold the whiteouts of a further layer.
    latest.filter(usable).and_then(|before| write(before).ok()).map_or_else(|| write(Manifest::default()), Ok)
}

/// Does the two at once, if that `pays` and a thread can be had.
fn both<A, B: Send>(pays: bool, first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    std::thread::scope(|scope| {
        let thread = pays.then(|| std::thread::Builder::new().spawn_scoped(scope, &second).ok()).flatten();
        (first(), thread.and_then(|thread| thread.join().ok()).unwrap_or_else(&second))
    })
}

fn new_layer(project: &Project) -> io::Result<PathBuf> {
    Ok(tempfile::Builder::new().prefix("").rand_bytes(10).tempdir_in(project.bases.join("layers"))?.keep())
}

fn sweep(directory: &Path) -> io::Result<()> {
    // The latest base is only a cache, so one that cannot be read needs no layers.
    let mut needed: HashSet<String> = Manifest::read_layers(&directory.join("latest")).into_iter().flatten().collect();
    for hold in fs::read_dir(directory.join("holds"))? {
        // A run may be using any layer if its manifest cannot be read, so all stay until that run lets go.
        let Some(layers) = Manifest::read_layers(&hold?.path()) else { return Ok(()) };
        needed.extend(layers);
    }
    let layers = fs::read_dir(directory.join("layers"))?.flatten();
    layers
        .filter(|layer| !needed.contains(&*layer.file_name().to_string_lossy()))
        .try_for_each(|layer| remove_tree(&layer.path()))
}

fn take_turn(project: &Project) -> io::Result<Lock> {
    fs::create_dir_all(project.bases.join("layers"))?;
    fs::create_dir_all(project.bases.join("holds"))?;
    Lock::wait_unless_cancelled(&project.bases.join("lock"), &project.cancel)
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn hold(project: &Project, holder: RunId) -> PathBuf {
    project.bases.join("holds").join(holder.to_string())
}

/// A long task holds its base from one round to the next under this number plus its own, which no run reaches.
pub const LONG_TASKS: RunId = 1 << 48;

/// A holder for what this process needs only for now. No run has a number below zero, and retention clears away after a
/// process that is gone.
pub fn passing_holder() -> RunId {
    -RunId::from(std::process::id())
}

/// In one project's `directory` of bases, lets go of what `is_live` holders do not need, and of the latest base if it is older
/// than `keep`. That is only a cache.
pub fn tidy(directory: &Path, keep: Duration, is_live: impl Fn(RunId) -> bool) -> io::Result<()> {
    // The scheduler calls this, and must not wait for a run that is copying its project.
    let Some(_lock) = Lock::take(&directory.join("lock"))? else { return Ok(()) };
    let holds = fs::read_dir(directory.join("holds"))?.flatten();
    let dead =
        holds.filter(|hold| !hold.file_name().to_string_lossy().parse().is_ok_and(&is_live)).map(|hold| hold.path());
    let is_old = |latest: &PathBuf| {
        latest.metadata().and_then(|it| it.modified()).is_ok_and(|time| time.elapsed().is_ok_and(|age| age > keep))
    };
    dead.chain(Some(directory.join("latest")).filter(is_old)).try_for_each(fs::remove_file)?;
    sweep(directory)
}
