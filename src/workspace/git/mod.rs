//! Reads the user's git repository, and works out the `.git` that a sandbox gets. The sandbox's `.git` has its own refs
//! and index, reads the real objects read-only, and has no credentials or hooks.

pub mod branches;
pub mod commits;
pub mod conversion;
pub mod filter_log;
pub mod graph;
pub mod head;
pub mod history;
pub mod hooks;
pub mod index;
pub mod merge_tool;
pub mod merging;
mod objects;
pub(super) mod operation;
pub(super) mod past;
pub mod quarantine;
pub(super) mod reflog;
pub mod settings;
mod subset;
mod traces;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::blobs::copy_hashing;
use crate::domain::change::Digest;
use crate::domain::path::RelPath;
use crate::domain::task::Submitter;
use crate::os::cancel::CancelToken;
use crate::os::command;
use crate::policy::git_settings;
pub use objects::{ALTERNATES, ObjectStore};
pub use operation::GitOperation;

/// A git repository on the host, and the environment in which git is run for it.
#[derive(Clone)]
pub struct GitRepository {
    work_tree: PathBuf,
    /// The git directory of this work tree.
    git_dir: PathBuf,
    /// The git directory that all linked work trees have in common. In a plain repository it is the same as `git_dir`.
    common_dir: PathBuf,
    /// The PATH on which git is found.
    search_path: String,
    /// HOME and the other variables through which git finds the user's own settings.
    variables: BTreeMap<String, String>,
    global_settings: Vec<(String, String)>,
    cancel: CancelToken,
    /// Whether git reads objects from a sandbox, and so gets limits on its time and its output.
    is_quarantined: bool,
}

/// The contents of the `.git` directory that a sandbox gets.
pub struct SandboxRepository {
    /// The files, by their paths relative to `.git`.
    pub files: BTreeMap<RelPath, GitFileSource>,
    pub object_stores: Vec<ObjectStore>,
}

/// Where the content of a file in the sandbox's `.git` comes from.
pub enum GitFileSource {
    /// A copy of this file on the host.
    Copy(PathBuf),
    /// These bytes, which checkrein generated.
    Generated(Vec<u8>),
}

/// The files that are copied from a work tree's own git directory.
const WORK_TREE_FILES: [&str; 6] = ["HEAD", "index", "ORIG_HEAD", "MERGE_HEAD", "MERGE_MSG", "info/sparse-checkout"];
/// The files that are copied from the common git directory, besides the refs.
const COMMON_FILES: [&str; 4] = ["packed-refs", "shallow", "info/exclude", "info/attributes"];

/// The setting that says where Git LFS keeps its objects, if not in the usual place. It is not passed to the sandbox.
const LFS_STORAGE: &str = "lfs.storage";

impl GitRepository {
    /// Returns the repository whose `.git` directory or file is directly in `work_tree`, if there is a valid one.
    pub fn open(work_tree: &Path, submitter: &Submitter) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let git_dir = if dot_git.is_file() {
            work_tree.join(fs::read_to_string(dot_git).ok()?.strip_prefix("gitdir:")?.trim())
        } else {
            dot_git
        };
        let git_dir = git_dir.canonicalize().ok().filter(|git_dir| git_dir.join("HEAD").is_file())?;
        let common = match fs::read_to_string(git_dir.join("commondir")) {
            Ok(common) => git_dir.join(common.trim()).canonicalize().ok()?,
            Err(_) => git_dir.clone(),
        };
        let mut variables = submitter.git.variables.clone();
        if let Some(home) = submitter.home() {
            variables.insert("HOME".to_owned(), home.to_string_lossy().into_owned());
        }
        Some(Self {
            work_tree: work_tree.to_owned(),
            git_dir,
            common_dir: common,
            search_path: submitter.path().to_owned(),
            variables,
            global_settings: submitter.git.settings.clone(),
            cancel: CancelToken::default(),
            is_quarantined: false,
        })
    }

    /// Returns the working tree that this one is linked to, or else this one. Returns `None` if the main repository does
    /// not know of the link, because any project can hold a `.git` file that points at another.
    pub fn main_work_tree(&self) -> Option<&Path> {
        if self.git_dir == self.common_dir {
            return Some(&self.work_tree);
        }
        let linked = self.git_dir.join(fs::read_to_string(self.git_dir.join("gitdir")).ok()?.trim());
        let is_known =
            self.git_dir.starts_with(&self.common_dir) && linked.parent()?.canonicalize().ok()? == self.work_tree;
        let main = if self.common_dir.ends_with(".git") { self.common_dir.parent()? } else { &self.common_dir };
        is_known.then_some(main)
    }

    /// Returns this repository, set up so that `cancel` stops any git command that is run for it.
    pub fn with_cancel(self, cancel: &CancelToken) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// Returns the paths in the index, relative to the work tree. The list is cached in the directory `cache`, if that
    /// is given.
    pub fn tracked(&self, cache: Option<&Path>) -> Result<Vec<RelPath>, String> {
        let mut git = self.command_without_env();
        git.arg("--git-dir").arg(&self.git_dir).arg("--work-tree").arg(&self.work_tree).args(["ls-files", "-z"]);
        git.stdin(Stdio::null());
        let listed = match cache {
            Some(cache) => cached_by_content(&self.git_dir.join("index"), cache, || self.output(git)),
            None => self.output(git),
        }?;
        Ok(listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(RelPath::new).collect())
    }

    /// Returns the commit that HEAD points to, if it can be read from plain files. That saves starting git.
    pub(super) fn head(&self) -> Option<String> {
        let mut text = fs::read_to_string(self.git_dir.join("HEAD")).ok()?;
        if let Some(branch) = text.trim_end().strip_prefix("ref: refs/heads/") {
            text = fs::read_to_string(self.common_dir.join("refs/heads").join(branch)).ok()?;
        }
        let id = text.trim_end();
        reflog::is_object_id(id).then(|| id.to_owned())
    }

    /// Returns the `.git` for a sandbox. It is one plain directory, even if the real one belongs to a linked work tree
    /// or a submodule. The reflogs are not copied, so the sandbox's reflog holds only the agent's commits.
    pub fn for_sandbox(&self, cache: &Path) -> Result<SandboxRepository, String> {
        let mut local = self.settings(cache)?;
        let lfs_storage = take_lfs_storage(&mut local);
        let stores = self.object_stores()?;
        let config = settings::repository_config(&self.global_settings, &local);
        let alternates = stores.iter().map(|store| format!("{}\n", store.inside.display())).collect();
        let files = self.sandbox_files(config, alternates).map_err(|error| error.to_string())?;
        let lfs_stores = self.lfs_stores_beside(&stores, lfs_storage.as_deref());
        Ok(SandboxRepository { files: files.into_iter().collect(), object_stores: [stores, lfs_stores].concat() })
    }

    /// Returns the directories in which Git LFS may keep this repository's files.
    pub(super) fn lfs_stores(&self, cache: &Path) -> Result<Vec<ObjectStore>, String> {
        let storage = take_lfs_storage(&mut self.settings(cache)?);
        Ok(self.lfs_stores_beside(&self.object_stores()?, storage.as_deref()))
    }

    /// Returns whether the repository's config file names a remote. Reading the file saves starting git.
    pub fn has_remote(&self) -> bool {
        fs::read(self.common_dir.join("config")).is_ok_and(|text| String::from_utf8_lossy(&text).contains("[remote "))
    }

    /// Returns whether `other` is a work tree of the same repository.
    pub(super) fn is_linked(&self, other: &Self) -> bool {
        self.common_dir == other.common_dir
    }

    fn object_stores(&self) -> Result<Vec<ObjectStore>, String> {
        objects::stores(&self.common_dir.join("objects")).map_err(|error| format!("its objects: {error}"))
    }

    /// Returns the Git LFS directory of each of `stores`. `storage` is the value of [`LFS_STORAGE`].
    fn lfs_stores_beside(&self, stores: &[ObjectStore], storage: Option<&str>) -> Vec<ObjectStore> {
        let lfs_store = |(index, store): (usize, &ObjectStore)| match index {
            0 => store.lfs_store(&self.common_dir, storage),
            _ => store.lfs_store(store.host.parent().unwrap_or(&store.host), None),
        };
        stores.iter().enumerate().map(lfs_store).collect()
    }

    /// Returns whether the index may be split over two files, which [`Self::index_without`] joins.
    pub fn has_split_index(&self) -> bool {
        // `for_sandbox` reports a directory that cannot be read.
        let mut names = fs::read_dir(&self.git_dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.any(|name| name.as_encoded_bytes().starts_with(b"sharedindex."))
    }

    /// Lists the files of the sandbox's `.git`, given the text of its `config` and `alternates`.
    fn sandbox_files(&self, config: String, alternates: String) -> io::Result<Vec<(RelPath, GitFileSource)>> {
        // Two reftables, which are git's binary stores of refs, cannot be merged by copying. If a linked work tree uses
        // them, the common git directory therefore stays separate, as `.git/common`.
        let keeps_common_dir = self.git_dir != self.common_dir && self.common_dir.join("reftable").is_dir();
        let common = RelPath::new(if keeps_common_dir { "common" } else { "" });
        let mut files = vec![
            (common.join("config"), GitFileSource::Generated(config.into())),
            (common.join("objects/info/alternates"), GitFileSource::Generated(alternates.into())),
            // git needs the `refs` directory even when every ref is packed, and it ignores a file whose name starts
            // with a dot.
            (common.join("refs/.keep"), GitFileSource::Generated(Vec::new())),
        ];
        if keeps_common_dir {
            files.push((RelPath::new("commondir"), GitFileSource::Generated("common\n".into())));
            add_copies(&self.git_dir, "reftable".as_ref(), &RelPath::root(), &mut files)?;
        }
        for name in WORK_TREE_FILES {
            add_copies(&self.git_dir, name.as_ref(), &RelPath::root(), &mut files)?;
        }
        for name in COMMON_FILES.iter().chain(&["refs", "reftable"]) {
            add_copies(&self.common_dir, name.as_ref(), &common, &mut files)?;
        }
        Ok(files)
    }

    /// Returns a copy of the index in which the `absent` paths are marked skip-worktree, so that git neither reports
    /// them as deleted nor restores them. The copy is a single file, even if the real index is split. The real index is
    /// not changed. Temporary files are made in `temp_dir`.
    pub fn index_without(&self, absent: &[&Path], temp_dir: &Path) -> Result<Vec<u8>, String> {
        let prepare = || {
            let directory = tempfile::tempdir_in(temp_dir)?;
            let index = directory.path().join("index");
            let list = directory.path().join("absent");
            // The copy keeps the index's time, because git decides which entries to distrust by comparing their times
            // with it.
            let written = fs::metadata(self.git_dir.join("index"))?.modified()?;
            fs::write(&index, fs::read(self.git_dir.join("index"))?)?;
            fs::File::open(&index)?.set_modified(written)?;
            let paths: Vec<u8> =
                absent.iter().flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"].concat()).collect();
            fs::write(&list, paths)?;
            std::io::Result::Ok((index, fs::File::open(list)?, directory))
        };
        let (index, list, _directory) = prepare().map_err(|error| error.to_string())?;
        let mut git = self.command_without_env();
        git.env("GIT_INDEX_FILE", &index)
            .args(["-c", "core.hooksPath=/dev/null", "-c", "core.splitIndex=false"])
            .stdin(list);
        git.arg("--git-dir").arg(&self.git_dir).arg("--work-tree").arg(&self.work_tree).args([
            "update-index",
            "--no-split-index",
            "--skip-worktree",
            "-z",
            "--stdin",
        ]);
        self.output(git)?;
        fs::read(index).map_err(|error| error.to_string())
    }

    /// Returns those of the repository's own settings that a sandbox gets, and [`LFS_STORAGE`].
    fn settings(&self, cache: &Path) -> Result<Vec<(String, String)>, String> {
        let mut kept = Vec::new();
        for file in
            [self.common_dir.join("config"), self.git_dir.join("config.worktree")].iter().filter(|file| file.is_file())
        {
            let read = || {
                let mut git = self.command(None);
                git.args(["config", "-z", "--list", "--includes", "--file"]).arg(file);
                let listed = String::from_utf8_lossy(&self.output(git)?).into_owned();
                let keep = |(key, value): (&str, &str)| match key {
                    LFS_STORAGE => Some((key.to_owned(), value.to_owned())),
                    _ => git_settings::for_sandbox(key, value),
                };
                let entries: Vec<_> = listed.split('\0').map(settings::split_entry).filter_map(keep).collect();
                serde_json::to_vec(&entries).map_err(|error| error.to_string())
            };
            let text = fs::read(file).map_err(|error| format!("{}: {error}", file.display()))?;
            // The cache would not notice a change to an included file.
            let has_includes = String::from_utf8_lossy(&text).to_lowercase().contains("[include");
            let entries = if has_includes { read() } else { cached_by_content(file, cache, read) }?;
            kept.extend(serde_json::from_slice::<Vec<(String, String)>>(&entries).map_err(|error| error.to_string())?);
        }
        Ok(kept)
    }

    /// Returns a git command for this repository. It uses the user's own settings, which configure filters and line
    /// endings, but runs no hook and never prompts. `work_tree` replaces the real work tree, if it is given.
    pub(super) fn command(&self, work_tree: Option<&Path>) -> Command {
        let mut git = self.command_without_env();
        let work_tree = work_tree.unwrap_or(&self.work_tree);
        git.envs(&self.variables).env("GIT_TERMINAL_PROMPT", "0").current_dir(work_tree).stdin(Stdio::null());
        for setting in ["hooksPath=/dev/null", "splitIndex=false", "sparseCheckout=false"] {
            git.arg("-c").arg(format!("core.{setting}"));
        }
        git.arg("--git-dir").arg(&self.git_dir).arg("--work-tree").arg(work_tree);
        git
    }

    /// Runs `git`, and returns its standard output. If git fails, the error is its standard error.
    pub(super) fn output(&self, git: Command) -> Result<Vec<u8>, String> {
        let mut printed = Vec::new();
        self.output_file(git, None)?.read_to_end(&mut printed).map_err(|error| error.to_string())?;
        Ok(printed)
    }

    /// Like [`Self::output`], but returns the output as a file, and takes a timeout.
    pub(super) fn output_file(&self, mut git: Command, timeout: Option<Duration>) -> Result<fs::File, String> {
        let finished = if self.is_quarantined {
            command::run_with_output_limit(&mut git, Some(quarantine::TIMEOUT), quarantine::MAX_BYTES, &self.cancel)
        } else {
            command::run(&mut git, timeout, &self.cancel)
        };
        let finished = finished.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("git cannot be started: {error}"),
            _ => format!("git did not finish: {error}"),
        })?;
        if finished.status.success() { Ok(finished.stdout) } else { Err(finished.stderr) }
    }

    /// Returns a git command with an empty environment, apart from PATH.
    fn command_without_env(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear()
            .env("PATH", &self.search_path)
            .current_dir(&self.work_tree)
            .args(["-c", "core.fsmonitor=false"]);
        git
    }
}

/// Removes [`LFS_STORAGE`] from `settings`, and returns its value.
fn take_lfs_storage(settings: &mut Vec<(String, String)>) -> Option<String> {
    settings.extract_if(.., |(key, _)| key == LFS_STORAGE).last().map(|(_, path)| path)
}

/// Adds the file `name` in the directory `from` to `files`, or every file under it if it is a directory. Lock files and
/// the stash are left out.
fn add_copies(from: &Path, name: &Path, to: &RelPath, files: &mut Vec<(RelPath, GitFileSource)>) -> io::Result<()> {
    let path = from.join(name);
    if name == Path::new("refs/stash") || name.extension().is_some_and(|extension| extension == "lock") {
        return Ok(());
    }
    if path.is_file() {
        files.push((to.join(name), GitFileSource::Copy(path)));
        return Ok(());
    }
    match fs::read_dir(&path) {
        Ok(entries) => {
            for entry in entries {
                add_copies(from, &name.join(entry?.file_name()), to, files)?;
            }
            Ok(())
        }
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(io::Error::other(format!("{}: {error}", path.display()))),
    }
}

/// Returns the result of `read`, which must depend only on the content of `file`. The result is cached in the directory
/// `cache` for as long as that content stays the same. A cache that cannot be read or written only costs another call
/// of `read`.
fn cached_by_content(
    file: &Path,
    cache: &Path,
    read: impl FnOnce() -> Result<Vec<u8>, String>,
) -> Result<Vec<u8>, String> {
    let digest = || Some(copy_hashing(fs::File::open(file).ok()?, std::io::sink()).ok()?.0);
    let path = cache.join(format!("git2-{}", Digest::of(file.as_os_str().as_encoded_bytes()).short()));
    let digest_before = digest();
    // A cache entry starts with two hashes: of `file`, and of the result. The second detects an entry that a crash or a
    // full disk has truncated.
    let header_for = |result: &[u8]| digest_before.map(|digest| format!("{digest}{}", Digest::of(result)).into_bytes());
    if let Ok(entry) = fs::read(&path)
        && let Some((header, result)) = entry.split_at_checked(128)
        && header_for(result).is_some_and(|expected| expected == header)
    {
        return Ok(result.into());
    }
    let result = read()?;
    if let Some(header) = header_for(&result)
        && digest() == digest_before
    {
        // The cache is optional.
        let _ = fs::write(path, [&header[..], &result].concat());
    }
    Ok(result)
}
