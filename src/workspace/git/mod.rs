//! A repository as a sandbox gets it: its own refs and index, the real objects read-only, and no credential or hook.

pub mod filter_log;
pub mod history;
pub mod index;
mod objects;
mod operation;
pub(super) mod reflog;
pub mod settings;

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
use crate::os::cancel::Cancel;
use crate::os::command;
use crate::policy::git_settings;
pub use objects::{ALTERNATES, ObjectStore};
pub use operation::Operation;

#[derive(Clone)]
pub struct Repository {
    work_tree: PathBuf,
    /// What belongs to this work tree alone, and what linked work trees have in common.
    own: PathBuf,
    common: PathBuf,
    search_path: String,
    /// HOME and the other variables that lead git to the developer's own settings.
    variables: BTreeMap<String, String>,
    global_settings: Vec<(String, String)>,
    cancel: Cancel,
}

/// A repository as a sandbox gets it.
pub struct SandboxRepository {
    /// By their paths below `.git`.
    pub pieces: BTreeMap<RelPath, Piece>,
    pub object_stores: Vec<ObjectStore>,
}

/// What stands at a path below the sandbox's `.git`.
pub enum Piece {
    Copy(PathBuf),
    Made(Vec<u8>),
}

const OWN_FILES: [&str; 6] = ["HEAD", "index", "ORIG_HEAD", "MERGE_HEAD", "MERGE_MSG", "info/sparse-checkout"];
const COMMON_FILES: [&str; 4] = ["packed-refs", "shallow", "info/exclude", "info/attributes"];

/// Where Git LFS keeps its objects, if not in the usual place. This setting stays on the host.
const LFS_STORAGE: &str = "lfs.storage";

impl Repository {
    /// The repository whose `.git` directory or file is in `work_tree`.
    pub fn at(work_tree: &Path, submitter: &Submitter) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let own = match dot_git.is_file() {
            true => work_tree.join(fs::read_to_string(dot_git).ok()?.strip_prefix("gitdir:")?.trim()),
            false => dot_git,
        };
        let own = own.canonicalize().ok().filter(|own| own.join("HEAD").is_file())?;
        let common = match fs::read_to_string(own.join("commondir")) {
            Ok(common) => own.join(common.trim()).canonicalize().ok()?,
            Err(_) => own.clone(),
        };
        let mut variables = submitter.git.variables.clone();
        variables.extend(submitter.home().map(|home| ("HOME".to_owned(), home.to_string_lossy().into_owned())));
        Some(Self {
            work_tree: work_tree.to_owned(),
            own,
            common,
            search_path: submitter.path().to_owned(),
            variables,
            global_settings: submitter.git.settings.clone(),
            cancel: Cancel::default(),
        })
    }

    /// Has `cancel` stop any git command that is run for this repository.
    pub fn with_cancel(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    /// The paths in the index, from the work tree's root.
    pub fn tracked(&self, cache: Option<&Path>) -> Result<Vec<RelPath>, String> {
        let mut git = self.git();
        git.arg("--git-dir").arg(&self.own).arg("--work-tree").arg(&self.work_tree).args(["ls-files", "-z"]);
        git.stdin(Stdio::null());
        let listed = match cache {
            Some(cache) => reading_of(&self.own.join("index"), cache, || self.output(git)),
            None => self.output(git),
        }?;
        Ok(listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(RelPath::new).collect())
    }

    /// Where plain files tell, which saves starting git.
    pub(super) fn head(&self) -> Option<String> {
        let mut text = fs::read_to_string(self.own.join("HEAD")).ok()?;
        if let Some(branch) = text.trim_end().strip_prefix("ref: refs/heads/") {
            text = fs::read_to_string(self.common.join("refs/heads").join(branch)).ok()?;
        }
        Some(text.trim_end().to_owned())
            .filter(|id| matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    /// One plain `.git` directory, whether the real one is that, a linked work tree or a submodule.
    /// Logs stay behind, so the log inside holds the agent's commits alone.
    pub fn for_sandbox(&self, cache: &Path) -> Result<SandboxRepository, String> {
        let mut local = self.settings(cache)?;
        let lfs_storage = local.extract_if(.., |(key, _)| key == LFS_STORAGE).last().map(|(_, path)| path);
        let stores = objects::stores(&self.common.join("objects")).map_err(|error| format!("its objects: {error}"))?;
        let config = settings::repository_config(&self.global_settings, &local);
        let alternates = stores.iter().map(|store| format!("{}\n", store.inside.display())).collect();
        let pieces = self.pieces(config, alternates).map_err(|error| error.to_string())?;
        let mut large_files = Vec::new();
        for (place, store) in stores.iter().enumerate() {
            large_files.push(match place {
                0 => store.large_files(&self.common, lfs_storage.as_deref()),
                _ => store.large_files(store.host.parent().unwrap_or(&store.host), None),
            });
        }
        Ok(SandboxRepository { pieces: pieces.into_iter().collect(), object_stores: [stores, large_files].concat() })
    }

    /// Whether the index may be split over two files, which [`Self::index_without`] joins.
    pub fn has_split_index(&self) -> bool {
        // `for_sandbox` reports a directory that cannot be read.
        let mut names = fs::read_dir(&self.own).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.any(|name| name.as_encoded_bytes().starts_with(b"sharedindex."))
    }

    fn pieces(&self, config: String, alternates: String) -> io::Result<Vec<(RelPath, Piece)>> {
        // Two reftables cannot be merged by copying, so there the common part keeps a directory of its own.
        let apart = self.own != self.common && self.common.join("reftable").is_dir();
        let common = RelPath::new(if apart { "common" } else { "" });
        let mut pieces = vec![
            (common.join("config"), Piece::Made(config.into())),
            (common.join("objects/info/alternates"), Piece::Made(alternates.into())),
            // git wants the directory even when every ref is packed, and passes over a dot file.
            (common.join("refs/.keep"), Piece::Made(Vec::new())),
        ];
        if apart {
            pieces.push((RelPath::new("commondir"), Piece::Made("common\n".into())));
            copy(&self.own, "reftable".as_ref(), &RelPath::root(), &mut pieces)?;
        }
        for name in OWN_FILES {
            copy(&self.own, name.as_ref(), &RelPath::root(), &mut pieces)?;
        }
        for name in COMMON_FILES.iter().chain(&["refs", "reftable"]) {
            copy(&self.common, name.as_ref(), &common, &mut pieces)?;
        }
        Ok(pieces)
    }

    /// The index with `absent` marked as not in the work tree, so that git neither misses those files nor brings them back.
    /// It is in one file, even if the real one is split. The real index is left alone.
    pub fn index_without(&self, absent: &[&Path], scratch: &Path) -> Result<Vec<u8>, String> {
        let prepare = || {
            let directory = tempfile::tempdir_in(scratch)?;
            let (index, list) = (directory.path().join("index"), directory.path().join("absent"));
            // git tells which entries to distrust by comparing their times with the index's own.
            let written = fs::metadata(self.own.join("index"))?.modified()?;
            fs::write(&index, fs::read(self.own.join("index"))?)?;
            fs::File::open(&index)?.set_modified(written)?;
            fs::write(
                &list,
                absent
                    .iter()
                    .flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"].concat())
                    .collect::<Vec<_>>(),
            )?;
            std::io::Result::Ok((index, fs::File::open(list)?, directory))
        };
        let (index, list, _directory) = prepare().map_err(|error| error.to_string())?;
        let mut git = self.git();
        git.env("GIT_INDEX_FILE", &index)
            .args(["-c", "core.hooksPath=/dev/null", "-c", "core.splitIndex=false"])
            .stdin(list);
        git.arg("--git-dir").arg(&self.own).arg("--work-tree").arg(&self.work_tree).args([
            "update-index",
            "--no-split-index",
            "--skip-worktree",
            "-z",
            "--stdin",
        ]);
        self.output(git).and_then(|_| fs::read(index).map_err(|error| error.to_string()))
    }

    /// The repository's own settings that a sandbox gets, and [`LFS_STORAGE`].
    fn settings(&self, cache: &Path) -> Result<Vec<(String, String)>, String> {
        let mut kept = Vec::new();
        for file in [self.common.join("config"), self.own.join("config.worktree")].iter().filter(|file| file.is_file())
        {
            let read = || {
                let mut git = self.plumbing(None);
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
            let entries = if has_includes { read() } else { reading_of(file, cache, read) }?;
            kept.extend(serde_json::from_slice::<Vec<(String, String)>>(&entries).map_err(|error| error.to_string())?);
        }
        Ok(kept)
    }

    /// With the developer's own settings, which name their filters and line ends. No hook runs, and nothing prompts.
    pub(super) fn plumbing(&self, work_tree: Option<&Path>) -> Command {
        let (mut git, work_tree) = (self.git(), work_tree.unwrap_or(&self.work_tree));
        git.envs(&self.variables).env("GIT_TERMINAL_PROMPT", "0").current_dir(work_tree).stdin(Stdio::null());
        for setting in ["hooksPath=/dev/null", "splitIndex=false", "sparseCheckout=false"] {
            git.arg("-c").arg(format!("core.{setting}"));
        }
        git.arg("--git-dir").arg(&self.own).arg("--work-tree").arg(work_tree);
        git
    }

    /// Runs `git` and returns what it printed. The error is what git said.
    pub(super) fn output(&self, git: Command) -> Result<Vec<u8>, String> {
        let mut printed = Vec::new();
        self.output_file(git, None)?.read_to_end(&mut printed).map_err(|error| error.to_string())?;
        Ok(printed)
    }

    pub(super) fn output_file(&self, mut git: Command, timeout: Option<Duration>) -> Result<fs::File, String> {
        let finished = command::run(&mut git, timeout, &self.cancel).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("git cannot be started: {error}"),
            _ => format!("git did not finish: {error}"),
        })?;
        if finished.status.success() { Ok(finished.stdout) } else { Err(finished.stderr) }
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.env_clear()
            .env("PATH", &self.search_path)
            .current_dir(&self.work_tree)
            .args(["-c", "core.fsmonitor=false"]);
        git
    }
}

/// Adds the file `name`, or every file in the directory `name`. Another process's locks and the stash stay behind.
fn copy(from: &Path, name: &Path, to: &RelPath, pieces: &mut Vec<(RelPath, Piece)>) -> io::Result<()> {
    let path = from.join(name);
    if name == Path::new("refs/stash") || name.extension().is_some_and(|extension| extension == "lock") {
        return Ok(());
    }
    if path.is_file() {
        pieces.push((to.join(name), Piece::Copy(path)));
        return Ok(());
    }
    match fs::read_dir(&path) {
        Ok(mut entries) => entries.try_for_each(|entry| copy(from, &name.join(entry?.file_name()), to, pieces)),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(io::Error::other(format!("{}: {error}", path.display()))),
    }
}

/// What `read` makes of `file`, which is kept in `cache` for as long as the file's content stays the same. A cache that
/// cannot be read or written only costs another call of `read`.
fn reading_of(file: &Path, cache: &Path, read: impl FnOnce() -> Result<Vec<u8>, String>) -> Result<Vec<u8>, String> {
    let digest = || Some(copy_hashing(fs::File::open(file).ok()?, std::io::sink()).ok()?.0);
    let (path, before) =
        (cache.join(format!("git2-{}", Digest::of(file.as_os_str().as_encoded_bytes()).short())), digest());
    // The second digest finds one that a crash or a full disk has cut short.
    let seal = |reading: &[u8]| before.map(|before| format!("{before}{}", Digest::of(reading)).into_bytes());
    if let Ok(kept) = fs::read(&path)
        && let Some((mark, reading)) = kept.split_at_checked(128)
        && seal(reading).is_some_and(|seal| seal == mark)
    {
        return Ok(reading.into());
    }
    let reading = read()?;
    if let Some(seal) = seal(&reading).filter(|_| digest() == before) {
        // The cache is optional.
        let _ = fs::write(path, [&seal[..], &reading].concat());
    }
    Ok(reading)
}
