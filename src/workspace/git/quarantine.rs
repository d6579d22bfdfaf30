//! Lets git read the objects that a sandbox wrote, without trusting them and without adding them to the user's
//! repository.
//!
//! git never opens a sandbox's own `.git`, with its config, its alternates and its pack indexes. Only the bytes of the
//! objects are copied, and `git index-pack` names each by its real hash, as it does for a fetch from a stranger.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use super::history::GitHistory;
use super::{ALTERNATES, GitRepository, ObjectStore, objects, reflog};
use crate::domain::path::RelPath;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::memory_file;
use crate::workspace::tree::{EntryKind, FileTree};

/// The limits on each git command. The size also limits the objects that are admitted, and each of git's allocations.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const MAX_BYTES: u64 = 256 << 20;

/// A temporary object directory, which also reads the user's objects.
pub struct Quarantine {
    /// The user's refs, with the objects of both.
    pub history: GitHistory,
    directory: TempDir,
}

impl Quarantine {
    /// Creates an empty quarantine in `temp_dir`. It also reads the objects in `borrowed`.
    pub fn new(history: &GitHistory, borrowed: &[ObjectStore], temp_dir: &Path) -> Result<Self> {
        let create = || {
            let directory = new_object_directory(temp_dir)?;
            let own = history.repository.common_dir.join("objects");
            let stores = borrowed.iter().map(|store| &store.host).chain([&own]).filter(|store| store.is_dir());
            let alternates: String = stores.map(|store| objects::quote(store.as_os_str().as_bytes())).collect();
            fs::write(directory.path().join(ALTERNATES), alternates).map(|()| directory)
        };
        let directory = create().cannot("create a temporary directory for git")?;
        Ok(Self { history: GitHistory::of(quarantined(&history.repository, directory.path())), directory })
    }

    /// Admits the objects that a sandbox has written to the git directory `git_dir` of its layer.
    pub fn admit_written(&self, layer: &FileTree, git_dir: &RelPath) -> Result<()> {
        self.copy_objects(layer, &git_dir.join("objects")).cannot("read the sandbox's git objects")
    }

    pub fn admit_pack(&self, pack: File) -> Result<()> {
        self.index(pack).cannot("read the agent's commits")
    }

    /// Returns a pack of the objects that `head` has and the `known` commits lack.
    pub fn pack(&self, head: &str, known: &[String]) -> Result<File> {
        let excluded = known.iter().map(|id| format!("^{id}\n"));
        let revisions: String = [format!("{head}\n")].into_iter().chain(excluded).collect();
        let repository = &self.history.repository;
        let mut git = repository.command(None);
        git.args(["pack-objects", "--quiet", "--revs", "--stdout"]);
        git.stdin(memory_file(revisions.as_bytes()).cannot("pack the agent's commits")?);
        repository.output_file(git, None).cannot("pack the agent's commits")
    }

    /// Fails unless the objects of `pack` pass the checks of `git fsck`, such as that no path leads into `.git`.
    pub fn check_pack(&self, pack: File) -> Result<()> {
        let repository = &self.history.repository;
        let mut git = repository.command(None);
        git.args(["index-pack", "--strict", "--stdin"]).stdin(pack);
        repository.output(git).map(drop).map_err(|cause| {
            Error::refused(format!("git finds fault with them: {}", cause.lines().next().unwrap_or_default()))
        })
    }

    fn copy_objects(&self, layer: &FileTree, objects: &RelPath) -> io::Result<()> {
        if layer.metadata(objects)?.is_none_or(|directory| directory.kind != EntryKind::Directory) {
            return Ok(());
        }
        let loose = new_object_directory(self.directory.path())?;
        let mut loose_ids = String::new();
        let mut size = 0;
        for (directory, _) in layer.entries(objects)?.into_iter().filter(|(_, it)| it.kind == EntryKind::Directory) {
            for (path, file) in layer.entries(&directory)?.into_iter().filter(|(_, it)| it.kind == EntryKind::File) {
                let id = [directory.name(), path.name()].map(|name| name.to_string_lossy()).concat();
                let is_pack = directory.name() == "pack" && path.as_bytes().ends_with(b".pack");
                if !is_pack && !reflog::is_object_id(&id) {
                    continue;
                }
                self.history.repository.cancel.check()?;
                size = file.size.saturating_add(size);
                if size > MAX_BYTES {
                    return Err(io::Error::other(format!("they take more than {}", text::size(MAX_BYTES))));
                }
                if is_pack {
                    self.index(layer.open_file(&path)?)?;
                } else {
                    let parent = loose.path().join(directory.name());
                    fs::create_dir_all(&parent)?;
                    io::copy(
                        &mut layer.open_file(&path)?.take(file.size),
                        &mut File::create(parent.join(path.name()))?,
                    )?;
                    loose_ids += &format!("{id}\n");
                }
            }
        }
        if loose_ids.is_empty() {
            return Ok(());
        }
        let repository = quarantined(&self.history.repository, loose.path());
        let mut git = repository.command(None);
        git.args(["pack-objects", "--quiet", "--window=0", "--stdout"]).stdin(memory_file(loose_ids.as_bytes())?);
        self.index(repository.output_file(git, None).map_err(io::Error::other)?)
    }

    fn index(&self, pack: File) -> io::Result<()> {
        let repository = &self.history.repository;
        let mut git = repository.command(None);
        git.args(["index-pack", "--stdin"]).stdin(pack);
        repository.output(git).map(drop).map_err(io::Error::other)
    }
}

impl GitHistory {
    /// Adds the objects of `pack`, which [`Quarantine::check_pack`] has passed, to the user's repository.
    pub fn import_pack(&self, pack: File) -> Result<()> {
        let mut git = self.repository.command(None);
        git.args(["unpack-objects", "-q", "--strict"]).stdin(pack);
        self.repository.output(git).map(drop).cannot("add the agent's commits to your repository")
    }
}

fn new_object_directory(temp_dir: &Path) -> io::Result<TempDir> {
    fs::create_dir_all(temp_dir)?;
    let directory = tempfile::tempdir_in(temp_dir)?;
    for name in ["info", "pack"] {
        fs::create_dir(directory.path().join(name))?;
    }
    Ok(directory)
}

/// Returns `repository` with `objects` in place of its own object directory.
fn quarantined(repository: &GitRepository, objects: &Path) -> GitRepository {
    let mut repository = GitRepository { is_quarantined: true, ..repository.clone() };
    let variables = [
        ("GIT_OBJECT_DIRECTORY", objects.to_string_lossy().into_owned()),
        ("GIT_ALLOC_LIMIT", MAX_BYTES.to_string()),
        ("GIT_NO_REPLACE_OBJECTS", "1".into()),
        // A partial clone must not ask its remote for an id that the sandbox has made up.
        ("GIT_ALLOW_PROTOCOL", "none".into()),
    ];
    repository.variables.extend(variables.map(|(name, value)| (name.into(), value)));
    repository
}
