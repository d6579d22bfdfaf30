//! The layers that make a project appear inside one sandbox.
//!
//! From the top: what the sandbox writes, the base, a mask, and the real tree. The mask whites out all of the real
//! tree but the shared paths, so that nothing hidden or newer shows through.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::base::Base;
use super::project::Project;
use super::shared::{Contents, Shared};
use super::tree::{Status, Time, Tree};
use crate::domain::change::Change;
use crate::domain::path::RelPath;
use crate::error::{Attempt, Result};
use crate::store::blobs::Blobs;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layers {
    /// Topmost first.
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
    /// The folders in which the real tree shows through, each with the names that were known.
    open_folders: BTreeMap<RelPath, BTreeSet<RelPath>>,
}

/// Where the sandbox that uses `folder` leaves what it wrote to the project.
pub fn upper(folder: &Path) -> PathBuf {
    folder.join("upper")
}

impl Overlay {
    /// Prepares the layers in `folder`. The shared paths in `omitted` are left out.
    pub fn create(folder: &Path, project: &Project, base: &Base, omitted: &[RelPath]) -> Result<Self> {
        let real = project.open()?;
        let create = || {
            let mut layers = Layers { lower: base.layers().collect(), upper: upper(folder), work: folder.join("work") };
            let mask = folder.join("mask");
            [&layers.upper, &layers.work, &mask].into_iter().try_for_each(fs::create_dir_all)?;
            let made_at = Status::of(fs::File::open(&layers.work)?)?.changed;
            let wanted = base.shared().iter().filter(|shared| !omitted.contains(&shared.path));
            let shared: Vec<_> =
                wanted.filter_map(|shared| Some((shared.clone(), real.status(&shared.path).ok()??))).collect();
            let open_folders = write_mask(&Tree::open(&mask)?, project, &real, &shared)?;
            if !shared.is_empty() {
                layers.lower.extend([mask, project.root.clone()]);
            }
            io::Result::Ok(Self { layers, real, made_at, shared, open_folders })
        };
        create().cannot("prepare the workspace")
    }

    /// Lays `change` over the base, so that no build tool can take an earlier build for one of this source:
    /// the change gets the present time, and so does each file that has moved on the host since the base.
    pub fn write(&self, base: &Base, change: &Change, blobs: &Blobs) -> Result<()> {
        let write = || {
            let upper = Tree::open(&self.layers.upper)?;
            for file in &change.files {
                let Some(new) = file.new else { continue };
                upper.make_folders(&file.path.parent())?;
                upper.create(&file.path, new.form, |out| blobs.copy_to(new.content, out))?;
            }
            for path in removals(base, change) {
                upper.white_out(&path)?;
            }
            if self.shared.is_empty() {
                return Ok(());
            }
            let changed: BTreeSet<_> = change.files.iter().map(|file| &file.path).collect();
            for (path, pinned) in base.manifest.files.iter().filter(|(path, it)| it.source && !changed.contains(path)) {
                let status = self.real.status(path).ok().flatten();
                if !status.is_some_and(|status| pinned.is_current(&self.real, path, &status)) {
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
        self.shared.iter().filter(disturbed).map(|(shared, _)| shared.path.clone()).collect()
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

fn write_mask(
    mask: &Tree,
    project: &Project,
    real: &Tree,
    shared: &[(Shared, Status)],
) -> io::Result<BTreeMap<RelPath, BTreeSet<RelPath>>> {
    let paths = || shared.iter().map(|(shared, _)| &shared.path);
    let folders: BTreeSet<RelPath> = paths().flat_map(|path| path.folders().chain([RelPath::root()])).collect();
    let shown: BTreeSet<&RelPath> = paths().chain(&folders).collect();
    let mut open_folders = BTreeMap::new();
    for folder in &folders {
        let names: BTreeSet<_> = real.entries(folder)?.into_iter().map(|(path, _)| path).collect();
        let hidden = project.policy.hidden_names(folder).into_iter().chain([folder.join(".git")]).collect();
        names.union(&hidden).filter(|path| !shown.contains(path)).try_for_each(|path| mask.white_out(path))?;
        open_folders.insert(folder.clone(), names);
    }
    Ok(open_folders)
}

/// What to white out for the deletions in `change`. As in an apply, a folder goes with its last file.
fn removals(base: &Base, change: &Change) -> BTreeSet<RelPath> {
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
