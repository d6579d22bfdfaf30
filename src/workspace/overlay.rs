//! The layers that make a project appear inside one sandbox.
//!
//! From the top: what the sandbox writes, the base, a mask, and the real tree. The mask whites out all of the real
//! tree but the shared paths, so that nothing hidden or newer shows through. Where the kernel refuses that stack,
//! copies take the place of some of it or of all.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::base::Base;
use super::copy;
use super::mask::{self, OpenFolders};
use super::project::Project;
use super::remove::remove_tree;
use super::shared::{Contents, Shared};
use super::sorter::LiveSorter;
use super::tree::{Kind, Status, Time, Tree};
use crate::domain::change::Change;
use crate::domain::path::RelPath;
use crate::error::{Attempt, Result};
use crate::ipc::cancel::Cancel;
use crate::store::blobs::Blobs;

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
    open_folders: OpenFolders,
    way: Way,
}

/// In the order in which they are tried.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Way {
    #[default]
    Layered,
    /// For a real tree that cannot be a layer, as when something is mounted inside it.
    SharedCopied,
    AllCopied,
}

/// Made beside `upper` once a whole copy is ready.
const COPY_MARK: &str = "copied";

/// Where the sandbox that uses `folder` leaves what it wrote to the project.
pub fn upper(folder: &Path) -> PathBuf {
    folder.join("upper")
}

/// When `upper` was filled with a whole copy of the project, if it was.
pub fn copied_at(upper: &Path) -> Option<Time> {
    // The mark is a file of this process in its own folder, so failing to open it means that there is none.
    Some(Status::of(fs::File::open(upper.with_file_name(COPY_MARK)).ok()?).ok()?.changed)
}

/// False on the file systems that are known not to take an overlay's upper layer.
pub fn can_hold_layers(folder: &Path) -> bool {
    use nix::sys::statfs::{FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, statfs};
    !statfs(folder)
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
    /// Prepares the layers in `folder`, which is emptied first. The shared paths in `omitted` are left out.
    pub fn create(folder: &Path, project: &Project, base: &Base, omitted: &[RelPath], way: Way) -> Result<Self> {
        let real = project.open()?;
        let create = || {
            remove_tree(folder)?;
            let mut layers = Layers { lower: base.layers().collect(), upper: upper(folder), work: folder.join("work") };
            let (mask, draft) = (folder.join("mask"), folder.join("draft"));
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
            let mut open_folders = OpenFolders::new();
            match way {
                Way::Layered if present.is_empty() => {}
                Way::Layered => {
                    open_folders = mask::write(&Tree::open(&mask)?, project, &real, &present)?;
                    layers.lower.extend([mask, project.root.clone()]);
                }
                Way::SharedCopied => {
                    copy_shared(&Tree::open(&mask)?)?;
                    layers.lower.push(mask);
                }
                Way::AllCopied => {
                    let whole = Tree::open(&draft)?;
                    copy::base(base, &real, &whole, &project.cancel).and_then(|()| copy_shared(&whole))?;
                    fs::write(folder.join(COPY_MARK), "")?;
                    layers.lower.clear();
                }
            }
            // Half a copy must never be read as a change that deletes the other half.
            fs::rename(draft, &layers.upper)?;
            io::Result::Ok(Self { layers, real, made_at, shared, open_folders, way })
        };
        create().cannot("prepare the workspace")
    }

    pub fn sorter(&self, base: Arc<Base>, project: &Project) -> io::Result<LiveSorter> {
        Ok(LiveSorter::new(base, Tree::open(&self.layers.upper)?, self.way, project.submitter.git_excludes.clone()))
    }

    /// Lays `change` over the base, so that no build tool can take an earlier build for one of this source:
    /// the change gets the present time, and so does each file that has moved on the host since the base.
    pub fn write(&self, base: &Base, change: &Change, blobs: &Blobs, cancel: &Cancel) -> Result<()> {
        let write = || {
            let upper = Tree::open(&self.layers.upper)?;
            let make_room = |path: &RelPath| match upper.status(path)? {
                Some(status) if status.kind == Kind::Folder => remove_tree(&self.layers.upper.join(path.as_path())),
                Some(_) => upper.remove_file(path),
                None => Ok(()),
            };
            let is_copy = self.way == Way::AllCopied;
            if is_copy {
                change.files.iter().try_for_each(|file| make_room(&file.path))?;
            }
            for file in &change.files {
                let Some(new) = file.new else { continue };
                cancel.check()?;
                upper.make_folders(&file.path.parent())?;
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
                    upper.make_folders(&path.parent())?;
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
            .filter(|_| self.way == Way::Layered)
            .filter(disturbed)
            .map(|(shared, _)| shared.path.clone())
            .collect()
    }

    /// All of the host's doing that the sandbox could have seen: shared paths written to, and new names beside them.
    pub fn moved(&self, project: &Project) -> Vec<RelPath> {
        let written = self.shared.iter().filter(|(shared, _)| shared.written_since(&self.real, self.made_at));
        let mut moved: BTreeSet<_> = written.map(|(shared, _)| shared.path.clone()).chain(self.disturbed()).collect();
        for (folder, known) in &self.open_folders {
            let names = self.real.entries(folder).unwrap_or_default().into_iter().map(|(path, _)| path);
            let hidden = project.policy.hidden_names(folder);
            moved.extend(names.filter(|path| !known.contains(path) && !hidden.contains(path)));
        }
        moved.into_iter().collect()
    }
}

/// What to white out for the deletions in `change`. As in an apply, a folder goes with its last file.
pub(super) fn removals(base: &Base, change: &Change) -> BTreeSet<RelPath> {
    let (deleted, written): (Vec<_>, Vec<_>) = change.files.iter().partition(|file| file.new.is_none());
    let deleted: BTreeSet<&RelPath> = deleted.into_iter().map(|file| &file.path).collect();
    let written: BTreeSet<RelPath> = written.into_iter().map(|file| file.path.clone()).collect();
    let is_emptied = |folder: &RelPath| {
        base.manifest.files.range(folder.below()).all(|(path, _)| deleted.contains(path))
            && written.range(folder.below()).next().is_none()
            && !base.shared().iter().any(|shared| shared.path.is_within(folder) || folder.is_within(&shared.path))
    };
    let folders: BTreeSet<RelPath> = deleted.iter().flat_map(|path| path.folders()).collect();
    let emptied: BTreeSet<RelPath> = folders.into_iter().filter(is_emptied).collect();
    let outermost = |path: &&RelPath| path.folders().find(|folder| emptied.contains(folder)).unwrap_or((*path).clone());
    // What the change writes in the same place already hides what was there.
    let replaced = |path: &RelPath| {
        written.contains(path)
            || path.folders().any(|folder| written.contains(&folder))
            || written.range(path.below()).next().is_some()
    };
    deleted.iter().map(outermost).filter(|path| !replaced(path)).collect()
}
