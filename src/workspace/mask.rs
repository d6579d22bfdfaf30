//! The layer between a base and the real tree. It whites out all but the shared paths.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;

use super::project::Project;
use super::shared::{Contents, Shared};
use super::tree::{Kind, Tree};
use crate::domain::path::RelPath;

/// How far into each shared folder hidden files are looked for, shallowest first.
const MOST_ENTRIES_SEARCHED: usize = 5000;

/// The folders in which the real tree shows through, each with the names that it had.
pub type OpenFolders = BTreeMap<RelPath, BTreeSet<RelPath>>;

pub fn write(mask: &Tree, project: &Project, real: &Tree, shared: &[&Shared]) -> io::Result<OpenFolders> {
    let paths = || shared.iter().map(|shared| &shared.path);
    let folders: BTreeSet<RelPath> = paths().flat_map(|path| path.folders().chain([RelPath::root()])).collect();
    let shown: BTreeSet<&RelPath> = paths().chain(&folders).collect();
    let mut open_folders = BTreeMap::new();
    for folder in &folders {
        let names: BTreeSet<_> = real.entries(folder)?.into_iter().map(|(path, _)| path).collect();
        let hidden = project.policy.hidden_names(folder).into_iter().chain([folder.join(".git")]).collect();
        names.union(&hidden).filter(|path| !shown.contains(path)).try_for_each(|path| mask.white_out(path))?;
        open_folders.insert(folder.clone(), names);
    }
    shared.iter().flat_map(|shared| hidden_in(shared, project, real)).try_for_each(|path| mask.white_out(&path))?;
    Ok(open_folders)
}

/// Builds often copy a `.env` into their output. Dependencies are not searched: their `.pem` files are their own.
pub fn hidden_in(shared: &Shared, project: &Project, real: &Tree) -> Vec<RelPath> {
    let mut folders: VecDeque<_> =
        (shared.holds != Contents::Dependencies).then(|| shared.path.clone()).into_iter().collect();
    let (mut hidden, mut searched) = (Vec::new(), 0);
    while let Some(folder) = folders.pop_front().filter(|_| searched < MOST_ENTRIES_SEARCHED) {
        for (path, is_folder) in
            real.names(&folder).unwrap_or_default().into_iter().map(|(path, kind)| (path, kind == Kind::Folder))
        {
            searched += 1;
            if project.policy.hides(&path, is_folder, false) {
                hidden.push(path);
            } else if is_folder && Contents::by_mark(real, &path) != Some(Contents::Dependencies) {
                folders.push_back(path);
            }
        }
    }
    hidden
}
