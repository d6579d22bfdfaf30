//! The layers that make a project appear inside one sandbox.
//!
//! From the top, the layers are: what the sandbox writes, the base, a mask, and the real tree. The mask hides all of
//! the real tree except the shared paths, so that no hidden or newer file shows through. If the kernel refuses to mount
//! that stack, some or all of it is copied instead.

pub mod copy_up;
pub mod mask;
pub mod rewrites;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::base::Base;
use super::base::shared::{SharedKind, SharedPath};
use super::blobs::BlobStore;
use super::collect::classifier::LivePathClassifier;
use super::copy;
use super::project::Project;
use super::remove::remove_tree;
use super::tree::{EntryKind, FileMetadata, FileTime, FileTree};
use crate::domain::change::Change;
use crate::domain::path::RelPath;
use crate::error::{ErrorContext, Result};
use crate::os::cancel::CancelToken;
use mask::{MaskUpdater, UnmaskedDirectories};

/// The directories from which an overlay is mounted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OverlayLayers {
    /// The read-only layers, topmost first. If there are none, no overlay is mounted and `upper` holds the whole
    /// project.
    pub lower: Vec<PathBuf>,
    /// The layer that receives the sandbox's writes.
    pub upper: PathBuf,
    /// The overlay's work directory, which the kernel needs beside `upper`.
    pub work: PathBuf,
}

/// The layers of one sandbox, with what is needed to tell later whether the host changed a shared path.
pub struct Overlay {
    pub layers: OverlayLayers,
    /// The project's directory on the host.
    real: FileTree,
    /// When the layers were created, by the file system's clock.
    created_at: FileTime,
    /// The shared paths that the sandbox gets, each with its metadata when the layers were created.
    shared: Vec<(SharedPath, FileMetadata)>,
    unmasked_directories: UnmaskedDirectories,
    strategy: MountStrategy,
}

/// How the project is made to appear in a sandbox. The variants are tried in this order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum MountStrategy {
    /// An overlay of the base and the real tree.
    #[default]
    Layered,
    /// An overlay in which the shared paths are copies. This is for a real tree that cannot be a layer, as when
    /// something is mounted inside it.
    SharedCopied,
    /// A plain copy of everything, without an overlay.
    AllCopied,
}

/// The name of a file that is created beside `upper` once a complete copy of the project is ready.
const COPY_MARKER: &str = "copied";

/// The extended attribute that marks a directory as opaque.
pub const OPAQUE_ATTRIBUTE: &str = "user.overlay.opaque";

/// Returns whether `directory` of `layer` hides everything that the layers below have in it.
pub fn is_opaque(layer: &FileTree, directory: &RelPath) -> bool {
    // A directory that cannot be opened is reported by the walk that reads it.
    let Ok(opened) = layer.open_directory(directory) else { return false };
    let mut value = [0];
    rustix::fs::fgetxattr(opened, OPAQUE_ATTRIBUTE, &mut value).is_ok() && value == *b"y"
}

/// Returns the path of the upper layer, given the `directory` on the host that holds one sandbox's files.
pub fn upper(directory: &Path) -> PathBuf {
    directory.join("upper")
}

/// Returns when `upper` was filled with a complete copy of the project, or `None` if it is an overlay's layer.
pub fn copied_at(upper: &Path) -> Option<FileTime> {
    // The marker is checkrein's own file in its own directory, so failing to open it means that there is none.
    Some(FileMetadata::of(fs::File::open(upper.with_file_name(COPY_MARKER)).ok()?).ok()?.changed)
}

/// Returns false if `directory` is on a file system that is known not to support an overlay's upper layer.
pub fn can_hold_layers(directory: &Path) -> bool {
    use nix::sys::statfs::{FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, statfs};
    !statfs(directory)
        .is_ok_and(|stat| [OVERLAYFS_SUPER_MAGIC, NFS_SUPER_MAGIC, FUSE_SUPER_MAGIC].contains(&stat.filesystem_type()))
}

/// Returns the mount points below `project`, relative to it.
pub fn mounts_inside(project: &Path) -> Vec<String> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let points = table.lines().filter_map(|line| Some(line.split(' ').nth(4)?.replace("\\040", " ")));
    let inside = points.filter_map(|point| Some(Path::new(&point).strip_prefix(project).ok()?.to_str()?.to_owned()));
    inside.filter(|path| !path.is_empty()).collect()
}

impl Overlay {
    /// Prepares the layers in `directory`, which is emptied first. The shared paths in `omitted` are left out.
    pub fn create(
        directory: &Path,
        project: &Project,
        base: &Base,
        omitted: &[RelPath],
        strategy: MountStrategy,
    ) -> Result<Self> {
        let real = project.open()?;
        let create = || {
            remove_tree(directory)?;
            let mut layers =
                OverlayLayers { lower: base.layers().collect(), upper: upper(directory), work: directory.join("work") };
            let mask = directory.join("mask");
            let draft = directory.join("draft");
            for path in [&draft, &layers.work, &mask] {
                fs::create_dir_all(path)?;
            }
            let created_at = FileMetadata::of(fs::File::open(&layers.work)?)?.changed;
            let wanted = base.shared().iter().filter(|shared| !omitted.contains(&shared.path));
            let mut shared = Vec::new();
            for wanted in wanted {
                if let Some(metadata) = real.metadata(&wanted.path)? {
                    shared.push((wanted.clone(), metadata));
                }
            }
            let present: Vec<&SharedPath> = shared.iter().map(|(shared, _)| shared).collect();
            let copy_shared = |to: &FileTree| {
                for path in &present {
                    copy::copy_shared_path(path, &mask::hidden_in(path, project, &real), &real, to, &project.cancel)?;
                }
                io::Result::Ok(())
            };
            let mut unmasked = UnmaskedDirectories::new();
            match strategy {
                MountStrategy::Layered if present.is_empty() => {}
                MountStrategy::Layered => {
                    unmasked = mask::write(&FileTree::open(&mask)?, project, &real, &present)?;
                    layers.lower.extend([mask, project.root.clone()]);
                }
                MountStrategy::SharedCopied => {
                    copy_shared(&FileTree::open(&mask)?)?;
                    layers.lower.push(mask);
                }
                MountStrategy::AllCopied => {
                    let whole = FileTree::open(&draft)?;
                    copy::copy_base(base, &real, &whole, &project.cancel)?;
                    copy_shared(&whole)?;
                    fs::write(directory.join(COPY_MARKER), "")?;
                    layers.lower.clear();
                }
            }
            // The upper layer gets its name last, so that half a copy is never read as a change that deletes the other
            // half.
            fs::rename(draft, &layers.upper)?;
            io::Result::Ok(Self { layers, real, created_at, shared, unmasked_directories: unmasked, strategy })
        };
        create().cannot("prepare the workspace")
    }

    /// Keeps the files that the host creates from now on out of the sandbox. Returns `None` if none could get in.
    pub fn keep_masked(&self, project: &Project) -> io::Result<Option<MaskUpdater>> {
        if self.unmasked_directories.is_empty() {
            return Ok(None);
        }
        let mask = FileTree::open(&self.layers.upper.with_file_name("mask"))?;
        MaskUpdater::start(mask, &project.root, &self.unmasked_directories).map(Some).map_err(io::Error::other)
    }

    /// Returns a classifier for the paths that the running sandbox writes.
    pub fn classifier(&self, base: Arc<Base>, project: &Project) -> io::Result<LivePathClassifier> {
        Ok(LivePathClassifier::new(
            base,
            FileTree::open(&self.layers.upper)?,
            self.strategy,
            project.submitter.git_excludes.clone(),
        ))
    }

    /// Writes `change` into the upper layer. The changed files get the current time, and so does each source file that
    /// has changed on the host since the base was taken. That keeps a build tool from taking the output of an earlier
    /// build as up to date.
    pub fn write_change(&self, base: &Base, change: &Change, blobs: &BlobStore, cancel: &CancelToken) -> Result<()> {
        let write = || {
            let upper = FileTree::open(&self.layers.upper)?;
            let remove_from_upper = |path: &RelPath| match upper.metadata(path)? {
                Some(metadata) if metadata.kind == EntryKind::Directory => {
                    remove_tree(&self.layers.upper.join(path.as_path()))
                }
                Some(_) => upper.remove_file(path),
                None => Ok(()),
            };
            let is_copy = self.strategy == MountStrategy::AllCopied;
            if is_copy {
                for file in &change.files {
                    remove_from_upper(&file.path)?;
                }
            }
            for file in &change.files {
                let Some(new) = file.new else { continue };
                cancel.check()?;
                upper.create_dir_all(&file.path.parent())?;
                upper.create(&file.path, new.kind, |out| blobs.copy_to(new.content, out))?;
            }
            for path in removals(base, change) {
                if is_copy {
                    remove_from_upper(&path)?;
                } else {
                    upper.white_out(&path)?;
                }
            }
            // Without a shared path, the sandbox sees no build output that could be newer than the base.
            if self.shared.is_empty() {
                return Ok(());
            }
            let changed: BTreeSet<_> = change.files.iter().map(|file| &file.path).collect();
            for (path, base_file) in
                base.manifest.files.iter().filter(|(path, base_file)| base_file.is_source && !changed.contains(path))
            {
                cancel.check()?;
                // A file whose metadata cannot be read counts as changed, which at worst causes a rebuild.
                let metadata = self.real.metadata(path).ok().flatten();
                if !metadata.is_some_and(|metadata| base_file.is_current(&self.real, path, &metadata)) {
                    remove_from_upper(path)?;
                    upper.create_dir_all(&path.parent())?;
                    upper.create(path, base_file.version.kind, |out| {
                        io::copy(&mut base.content(path, base_file)?, out)
                    })?;
                }
            }
            io::Result::Ok(())
        };
        write().cannot("write the change over its base")
    }

    /// Returns the shared paths that the host has reinstalled or replaced while the sandbox was using them.
    pub fn replaced_on_host(&self) -> Vec<RelPath> {
        if self.strategy != MountStrategy::Layered {
            return Vec::new();
        }
        let is_replaced = |(shared, before): &&(SharedPath, FileMetadata)| match self.real.metadata(&shared.path) {
            Ok(Some(now)) if shared.kind == SharedKind::Dependencies => now != *before,
            Ok(Some(now)) => now.inode != before.inode,
            _ => true,
        };
        self.shared.iter().filter(is_replaced).map(|(shared, _)| shared.path.clone()).collect()
    }

    /// Returns every change on the host that the sandbox could have seen: shared paths that were written to, and new
    /// entries beside them.
    pub fn changed_on_host(&self, project: &Project) -> Vec<RelPath> {
        let written = self.shared.iter().filter(|(shared, _)| shared.written_since(&self.real, self.created_at));
        let mut changed: BTreeSet<_> =
            written.map(|(shared, _)| shared.path.clone()).chain(self.replaced_on_host()).collect();
        for (directory, known) in &self.unmasked_directories {
            let names = self.real.entries(directory).unwrap_or_default().into_iter().map(|(path, _)| path);
            let hidden = project.policy.hidden_names(directory);
            changed.extend(names.filter(|path| !known.contains(path) && !hidden.contains(path)));
        }
        changed.into_iter().collect()
    }
}

/// Returns the paths that need a whiteout for the deletions in `change`. As in an apply, a directory is removed with
/// its last file.
pub(super) fn removals(base: &Base, change: &Change) -> BTreeSet<RelPath> {
    let (deleted, written): (Vec<_>, Vec<_>) = change.files.iter().partition(|file| file.new.is_none());
    let deleted: BTreeSet<&RelPath> = deleted.into_iter().map(|file| &file.path).collect();
    let written: BTreeSet<RelPath> = written.into_iter().map(|file| file.path.clone()).collect();
    let is_emptied = |directory: &RelPath| {
        base.manifest.files.range(directory.descendant_range()).all(|(path, _)| deleted.contains(path))
            && written.range(directory.descendant_range()).next().is_none()
            && !base.shared().iter().any(|shared| shared.path.is_within(directory) || directory.is_within(&shared.path))
    };
    let directories: BTreeSet<RelPath> = deleted.iter().flat_map(|path| path.directories()).collect();
    let emptied: BTreeSet<RelPath> = directories.into_iter().filter(is_emptied).collect();
    let outermost =
        |path: &&RelPath| path.directories().find(|directory| emptied.contains(directory)).unwrap_or((*path).clone());
    // No whiteout is needed where the change writes something that already hides the old path.
    let is_replaced = |path: &RelPath| {
        written.contains(path)
            || path.directories().any(|directory| written.contains(&directory))
            || written.range(path.descendant_range()).next().is_some()
    };
    deleted.iter().map(outermost).filter(|path| !is_replaced(path)).collect()
}
