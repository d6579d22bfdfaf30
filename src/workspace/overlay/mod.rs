//! The layers that make a project appear inside one sandbox.
//!
//! From the top: what the sandbox writes, the base, a mask, and the real tree. The mask whites out all of the real
//! tree but the shared paths, so that nothing hidden or newer shows through. Where the kernel refuses that stack,
//! copies take the place of some of it or of all.

pub mod copy_up;
pub mod mask;

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::base::Base;
use super::base::shared::{Contents, Shared};
use super::blobs::Blobs;
use super::collect::classifier::LivePathClassifier;
use super::copy;
use super::project::Project;
use super::remove::remove_tree;
use super::tree::{Kind, Status, Time, Tree};
use crate::domain::change::Change;
use crate::domain::path::RelPath;
use crate::error::{ErrorContext, Result};
use crate::os::cancel::Cancel;
use mask::OpenDirectories;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layers {
    /// Topmost first. With none there is no overlay, and `upper` holds the whole project.
    pub lower: Vec<PathBuf>,
    pub upper: PathBuf,
    pub work: PathBuf,
}

pub struct Overlay {
    pub layers: Layers,
    real: Tree,
    /// By the file system's clock.
    made_at: Time,
    shared: Vec<(Shared, Status)>,
    open_directories: OpenDirectories,
    way: MountStrategy,
}

/// In the order in which they are tried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum MountStrategy {
    #[default]
    Layered,
    /// For a real tree that cannot be a layer, as when something is mounted inside it.
    SharedCopied,
    AllCopied,
}

/// Made beside `upper` once a whole copy is ready.
const COPY_MARK: &str = "copied";

/// Where the sandbox that uses `directory` leaves what it wrote to the project.
pub fn upper(directory: &Path) -> PathBuf {
    directory.join("upper")
}

/// When `upper` was filled with a whole copy of the project, if it was.
pub fn copied_at(upper: &Path) -> Option<Time> {
    // The mark is a file of this process in its own directory, so failing to open it means that there is none.
    Some(Status::of(fs::File::open(upper.with_file_name(COPY_MARK)).ok()?).ok()?.changed)
}

/// False on the file systems that are known not to take an overlay's upper layer.
pub fn can_hold_layers(directory: &Path) -> bool {
    use nix::sys::statfs::{FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, statfs};
    !statfs(directory)
        .is_ok_and(|it| [OVERLAYFS_SUPER_MAGIC, NFS_SUPER_MAGIC, FUSE_SUPER_MAGIC].contains(&it.filesystem_type()))
}

/// The mount points below `project`, from its root.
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
        way: MountStrategy,
    ) -> Result<Self> {
        let real = project.open()?;
        let create = || {
            remove_tree(directory)?;
            let mut layers =
                Layers { lower: base.layers().collect(), upper: upper(directory), work: directory.join("work") };
            let (mask, draft) = (directory.join("mask"), directory.join("draft"));
            [&draft, &layers.work, &mask].into_iter().try_for_each(fs::create_dir_all)?;
            let made_at = Status::of(fs::File::open(&layers.work)?)?.changed;
            let wanted = base.shared().iter().filter(|shared| !omitted.contains(&shared.path));
            let mut shared = Vec::new();
            for wanted in wanted {
                shared.extend(real.status(&wanted.path)?.map(|status| (wanted.clone(), status)));
            }
            let present: Vec<&Shared> = shared.iter().map(|(shared, _)| shared).collect();
            let copy_shared = |to: &Tree| {
                present.iter().try_for_each(|it| {
                    copy::shared(it, &mask::hidden_in(it, project, &real), &real, to, &project.cancel)
                })
            };
            let mut open_directories = OpenDirectories::new();
            match way {
                MountStrategy::Layered if present.is_empty() => {}
                MountStrategy::Layered => {
                    open_directories = mask::write(&Tree::open(&mask)?, project, &real, &present)?;
                    layers.lower.extend([mask, project.root.clone()]);
                }
                MountStrategy::SharedCopied => {
                    copy_shared(&Tree::open(&mask)?)?;
                    layers.lower.push(mask);
                }
                MountStrategy::AllCopied => {
                    let whole = Tree::open(&draft)?;
                    copy::base(base, &real, &whole, &project.cancel).and_then(|()| copy_shared(&whole))?;
                    fs::write(directory.join(COPY_MARK), "")?;
                    layers.lower.clear();
                }
            }
            // Half a copy must never be read as a change that deletes the other half.
            fs::rename(draft, &layers.upper)?;
            io::Result::Ok(Self { layers, real, made_at, shared, open_directories, way })
        };
        create().cannot("prepare the workspace")
    }

    pub fn sorter(&self, base: Arc<Base>, project: &Project) -> io::Result<LivePathClassifier> {
        Ok(LivePathClassifier::new(
            base,
            Tree::open(&self.layers.upper)?,
            self.way,
            project.submitter.git_excludes.clone(),
        ))
    }

    /// Lays `change` over the base, so that no build tool can take an earlier build for one of this source:
    /// the change gets the present time, and so does each file that has moved on the host since the base.
    pub fn write(&self, base: &Base, change: &Change, blobs: &Blobs, cancel: &Cancel) -> Result<()> {
        let write = || {
            let upper = Tree::open(&self.layers.upper)?;
            let make_room = |path: &RelPath| match upper.status(path)? {
                Some(status) if status.kind == Kind::Directory => remove_tree(&self.layers.upper.join(path.as_path())),
                Some(_) => upper.remove_file(path),
                None => Ok(()),
            };
            let is_copy = self.way == MountStrategy::AllCopied;
            if is_copy {
                change.files.iter().try_for_each(|file| make_room(&file.path))?;
            }
            for file in &change.files {
                let Some(new) = file.new else { continue };
                cancel.check()?;
                upper.make_directories(&file.path.parent())?;
                upper.create(&file.path, new.form, |out| blobs.copy_to(new.content, out))?;
            }
            removals(base, change)
                .iter()
                .try_for_each(|path| if is_copy { make_room(path) } else { upper.white_out(path) })?;
            if self.shared.is_empty() {
                return Ok(());
            }
            let changed: BTreeSet<_> = change.files.iter().map(|file| &file.path).collect();
            for (path, pinned) in base.manifest.files.iter().filter(|(path, it)| it.source && !changed.contains(path)) {
                cancel.check()?;
                // A file whose status cannot be read counts as changed, which at worst causes a rebuild.
                let status = self.real.status(path).ok().flatten();
                if !status.is_some_and(|status| pinned.is_current(&self.real, path, &status)) {
                    make_room(path)?;
                    upper.make_directories(&path.parent())?;
                    upper.create(path, pinned.version.form, |out| io::copy(&mut base.content(path, pinned)?, out))?;
                }
            }
            io::Result::Ok(())
        };
        write().cannot("lay the change over its base")
    }

    /// The shared paths that the host has reinstalled or replaced under the sandbox.
    pub fn disturbed(&self) -> Vec<RelPath> {
        let disturbed = |(shared, before): &&(Shared, Status)| match self.real.status(&shared.path) {
            Ok(Some(now)) if shared.holds == Contents::Dependencies => now != *before,
            Ok(Some(now)) => now.inode != before.inode,
            _ => true,
        };
        self.shared
            .iter()
            .filter(|_| self.way == MountStrategy::Layered)
            .filter(disturbed)
            .map(|(shared, _)| shared.path.clone())
            .collect()
    }

    /// All of the host's doing that the sandbox could have seen: shared paths written to, and new names beside them.
    pub fn moved(&self, project: &Project) -> Vec<RelPath> {
        let written = self.shared.iter().filter(|(shared, _)| shared.written_since(&self.real, self.made_at));
        let mut moved: BTreeSet<_> = written.map(|(shared, _)| shared.path.clone()).chain(self.disturbed()).collect();
        for (directory, known) in &self.open_directories {
            let names = self.real.entries(directory).unwrap_or_default().into_iter().map(|(path, _)| path);
            let hidden = project.policy.hidden_names(directory);
            moved.extend(names.filter(|path| !known.contains(path) && !hidden.contains(path)));
        }
        moved.into_iter().collect()
    }
}

/// What to white out for the deletions in `change`. As in an apply, a directory goes with its last file.
pub(super) fn removals(base: &Base, change: &Change) -> BTreeSet<RelPath> {
    let (deleted, written): (Vec<_>, Vec<_>) = change.files.iter().partition(|file| file.new.is_none());
    let deleted: BTreeSet<&RelPath> = deleted.into_iter().map(|file| &file.path).collect();
    let written: BTreeSet<RelPath> = written.into_iter().map(|file| file.path.clone()).collect();
    let is_emptied = |directory: &RelPath| {
        base.manifest.files.range(directory.below()).all(|(path, _)| deleted.contains(path))
            && written.range(directory.below()).next().is_none()
            && !base.shared().iter().any(|shared| shared.path.is_within(directory) || directory.is_within(&shared.path))
    };
    let directories: BTreeSet<RelPath> = deleted.iter().flat_map(|path| path.directories()).collect();
    let emptied: BTreeSet<RelPath> = directories.into_iter().filter(is_emptied).collect();
    let outermost =
        |path: &&RelPath| path.directories().find(|directory| emptied.contains(directory)).unwrap_or((*path).clone());
    // What the change writes in the same place already hides what was there.
    let replaced = |path: &RelPath| {
        written.contains(path)
            || path.directories().any(|directory| written.contains(&directory))
            || written.range(path.below()).next().is_some()
    };
    deleted.iter().map(outermost).filter(|path| !replaced(path)).collect()
}
