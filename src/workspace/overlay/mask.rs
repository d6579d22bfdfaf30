//! The layer between a base and the real tree. It whites out all but the shared paths.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;

use crate::domain::path::RelPath;
use crate::workspace::base::shared::{Contents, Shared};
use crate::workspace::project::Project;
use crate::workspace::tree::{Kind, Tree};

/// How far into each shared directory hidden files are looked for, shallowest first.
const MOST_ENTRIES_SEARCHED: usize = 5000;

/// The directories in which the real tree shows through, each with the names that it had.
pub type OpenDirectories = BTreeMap<RelPath, BTreeSet<RelPath>>;

pub fn write(mask: &Tree, project: &Project, real: &Tree, shared: &[&Shared]) -> io::Result<OpenDirectories> {
    let paths = || shared.iter().map(|shared| &shared.path);
    let directories: BTreeSet<RelPath> = paths().flat_map(|path| path.directories().chain([RelPath::root()])).collect();
    let shown: BTreeSet<&RelPath> = paths().chain(&directories).collect();
    let mut open_directories = BTreeMap::new();
    for directory in &directories {
        let names: BTreeSet<_> = real.entries(directory)?.into_iter().map(|(path, _)| path).collect();
        let hidden = project.policy.hidden_names(directory).into_iter().chain([directory.join(".git")]).collect();
        names.union(&hidden).filter(|path| !shown.contains(path)).try_for_each(|path| mask.white_out(path))?;
        open_directories.insert(directory.clone(), names);
    }
    shared.iter().flat_map(|shared| hidden_in(shared, project, real)).try_for_each(|path| mask.white_out(&path))?;
    Ok(open_directories)
}

/// Builds often copy a `.env` into their output. Dependencies are not searched: their `.pem` files are their own.
pub fn hidden_in(shared: &Shared, project: &Project, real: &Tree) -> Vec<RelPath> {
    let mut directories: VecDeque<_> =
        (shared.holds != Contents::Dependencies).then(|| shared.path.clone()).into_iter().collect();
    let (mut hidden, mut searched) = (Vec::new(), 0);
    while let Some(directory) = directories.pop_front().filter(|_| searched < MOST_ENTRIES_SEARCHED) {
        for (path, is_directory) in
            real.names(&directory).unwrap_or_default().into_iter().map(|(path, kind)| (path, kind == Kind::Directory))
        {
            searched += 1;
            if project.policy.hides(&path, is_directory, false) {
                hidden.push(path);
            } else if is_directory && Contents::by_mark(real, &path) != Some(Contents::Dependencies) {
                directories.push_back(path);
            }
        }
    }
    hidden
}
