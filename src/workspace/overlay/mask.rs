//! The mask: the overlay layer between a base and the real tree. Its whiteouts, which are an overlay's markers for
//! deleted paths, hide all of the real tree except the shared paths.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::Path;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::domain::path::RelPath;
use crate::workspace::base::shared::{SharedKind, SharedPath};
use crate::workspace::project::Project;
use crate::workspace::tree::{EntryKind, FileTree};

/// How many entries of each shared directory are searched for paths that the role hides, shallowest first.
const MAX_ENTRIES_SEARCHED: usize = 5000;

/// The parent directories of shared paths, each with the entries that it had when the mask was written. An entry that
/// the host adds to one of them later has no whiteout, so the sandbox sees it unless a [`MaskUpdater`] runs.
pub type UnmaskedDirectories = BTreeMap<RelPath, BTreeSet<RelPath>>;

/// Writes the whiteouts into the empty directory `mask`.
pub fn write(
    mask: &FileTree,
    project: &Project,
    real: &FileTree,
    shared: &[&SharedPath],
) -> io::Result<UnmaskedDirectories> {
    let paths = || shared.iter().map(|shared| &shared.path);
    let directories: BTreeSet<RelPath> = paths().flat_map(|path| path.directories().chain([RelPath::root()])).collect();
    let shown: BTreeSet<&RelPath> = paths().chain(&directories).collect();
    let mut unmasked = BTreeMap::new();
    for directory in &directories {
        let names: BTreeSet<_> = real.entries(directory)?.into_iter().map(|(path, _)| path).collect();
        let hidden = project.policy.hidden_names(directory).into_iter().chain([directory.join(".git")]).collect();
        for path in names.union(&hidden).filter(|path| !shown.contains(path)) {
            mask.white_out(path)?;
        }
        unmasked.insert(directory.clone(), names);
    }
    for path in shared.iter().flat_map(|shared| hidden_in(shared, project, real)) {
        mask.white_out(&path)?;
    }
    Ok(unmasked)
}

/// Adds a whiteout for each entry that the host creates beside a shared path, until it is dropped.
pub struct MaskUpdater {
    _watcher: RecommendedWatcher,
}

impl MaskUpdater {
    pub fn start(mask: FileTree, root: &Path, unmasked: &UnmaskedDirectories) -> notify::Result<Self> {
        let known = unmasked.clone();
        let real_root = root.to_owned();
        let hide = move |event: notify::Result<notify::Event>| {
            for path in event.iter().flat_map(|event| &event.paths).flat_map(|path| path.strip_prefix(&real_root)) {
                let path = RelPath::new(path.as_os_str().as_encoded_bytes());
                if !path.is_root() && known.get(&path.parent()).is_some_and(|names| !names.contains(&path)) {
                    // The whiteout exists already if a file with this name has come and gone before.
                    let _ = mask.white_out(&path);
                }
            }
        };
        let config = Config::default().with_event_kinds(EventKindMask::CREATE | EventKindMask::MODIFY_NAME);
        let mut watcher = RecommendedWatcher::new(hide, config)?;
        for directory in unmasked.keys() {
            watcher.watch(&root.join(directory.as_path()), RecursiveMode::NonRecursive)?;
        }
        Ok(Self { _watcher: watcher })
    }
}

/// Returns the paths inside `shared` that the role hides. Builds often copy a `.env` into their output.
/// Dependency directories, such as `node_modules`, are not searched, since the `.pem` files in them are not the user's
/// secrets.
pub fn hidden_in(shared: &SharedPath, project: &Project, real: &FileTree) -> Vec<RelPath> {
    let mut directories = VecDeque::new();
    if shared.kind != SharedKind::Dependencies {
        directories.push_back(shared.path.clone());
    }
    let mut hidden = Vec::new();
    let mut searched = 0;
    while searched < MAX_ENTRIES_SEARCHED
        && let Some(directory) = directories.pop_front()
    {
        // A directory that cannot be listed here cannot be listed in the sandbox either.
        for (path, kind) in real.names(&directory).unwrap_or_default() {
            let is_directory = kind == EntryKind::Directory;
            searched += 1;
            if project.policy.hides(&path, is_directory, false) {
                hidden.push(path);
            } else if is_directory && SharedKind::detect(real, &path) != Some(SharedKind::Dependencies) {
                directories.push_back(path);
            }
        }
    }
    hidden
}
