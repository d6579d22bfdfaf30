//! A repository as a sandbox gets it: its own refs and index, the real objects read-only, and no credential or hook.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::domain::change::Digest;
use crate::domain::path::RelPath;
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::policy::environment::without_credentials;
use crate::store::blobs::copy_hashing;

pub struct Repository {
    work_tree: PathBuf,
    /// What belongs to this work tree alone, and what linked work trees have in common.
    own: PathBuf,
    common: PathBuf,
    search_path: String,
    home: Option<PathBuf>,
}

/// What stands at a path below the sandbox's `.git`.
pub enum Piece {
    Copy(PathBuf),
    Made(Vec<u8>),
}

/// A folder of the host's objects, and where a sandbox finds it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ObjectStore {
    pub host: PathBuf,
    pub inside: PathBuf,
}

const OWN_FILES: [&str; 6] = ["HEAD", "index", "ORIG_HEAD", "MERGE_HEAD", "MERGE_MSG", "info/sparse-checkout"];
const COMMON_FILES: [&str; 4] = ["packed-refs", "shallow", "info/exclude", "info/attributes"];

/// The settings that come along, by section. Any other may hold a credential or name a program.
const SETTINGS: [(&str, &[&str]); 7] = [
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "symlinks",
            "ignorecase",
            "autocrlf",
            "eol",
            "sparsecheckout",
            "sparsecheckoutcone",
        ],
    ),
    ("extensions", &["objectformat", "refstorage", "partialclone"]),
    ("remote", &["url", "pushurl", "fetch", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "merge"]),
    ("submodule", &["url", "active"]),
    ("user", &["name", "email"]),
    ("index", &["sparse"]),
];

/// A copy has new inodes and change times, and git would hash every file again if it trusted them.
const OWN_SETTINGS: &str = "[core]\nbare = false\nlogAllRefUpdates = true\ncheckStat = minimal\ntrustctime = false\n\
                            [gc]\nauto = 0\n[maintenance]\nauto = false\n";

impl Repository {
    /// The repository whose `.git` folder or file is in `work_tree`.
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
        Some(Self {
            work_tree: work_tree.to_owned(),
            own,
            common,
            search_path: submitter.path().to_owned(),
            home: submitter.home().map(Into::into),
        })
    }

    /// The paths in the index, from the work tree's root.
    pub fn tracked(&self, cache: Option<&Path>) -> Result<Vec<RelPath>, String> {
        let mut git = self.git();
        git.arg("--git-dir").arg(&self.own).arg("--work-tree").arg(&self.work_tree).args(["ls-files", "-z"]);
        let listed = match cache {
            Some(cache) => reading_of(&self.own.join("index"), cache, || output(git)),
            None => output(git),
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

    /// The objects of this repository first, then those that it borrows.
    pub fn object_stores(&self) -> Vec<ObjectStore> {
        let objects = self.common.join("objects");
        let name = Digest::of(objects.as_os_str().as_encoded_bytes()).short();
        let borrowed = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
        let borrowed =
            borrowed.lines().map(PathBuf::from).filter(|path| path.is_absolute() && path.ends_with("objects"));
        let own = ObjectStore { host: objects, inside: format!("/run/checkrein/git/{name}/objects").into() };
        [own].into_iter().chain(borrowed.map(|path| ObjectStore { host: path.clone(), inside: path })).collect()
    }

    /// One plain `.git` folder, whether the real one is that, a linked work tree or a submodule.
    /// Logs stay behind, so the log inside holds the agent's commits alone.
    pub fn pieces(&self, cache: &Path) -> Vec<(RelPath, Piece)> {
        // Two reftables cannot be merged by copying, so there the common part keeps a folder of its own.
        let apart = self.own != self.common && self.common.join("reftable").is_dir();
        let common = RelPath::new(if apart { "common" } else { "" });
        let alternates = self.object_stores().first().map(|store| format!("{}\n", store.inside.display()));
        let mut pieces = vec![
            (common.join("config"), Piece::Made(self.settings(cache).into())),
            (common.join("objects/info/alternates"), Piece::Made(alternates.unwrap_or_default().into())),
            // git wants the folder even when every ref is packed, and passes over a dot file.
            (common.join("refs/.keep"), Piece::Made(Vec::new())),
        ];
        if apart {
            pieces.push((RelPath::new("commondir"), Piece::Made("common\n".into())));
            copy(&self.own, "reftable".as_ref(), &RelPath::root(), &mut pieces);
        }
        let names = fs::read_dir(&self.own).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let split_index = names.filter(|name| name.as_encoded_bytes().starts_with(b"sharedindex.")).map(PathBuf::from);
        for name in OWN_FILES.iter().map(PathBuf::from).chain(split_index) {
            copy(&self.own, &name, &RelPath::root(), &mut pieces);
        }
        for name in COMMON_FILES.iter().chain(&["refs", "reftable"]) {
            copy(&self.common, name.as_ref(), &common, &mut pieces);
        }
        pieces
    }

    /// The index with `absent` marked as not in the work tree, so that git neither misses those files nor brings them back.
    /// The real index is left alone.
    pub fn index_without(&self, absent: &[&Path], scratch: &Path) -> Result<Vec<u8>, String> {
        let prepare = || {
            let folder = tempfile::tempdir_in(scratch)?;
            let (index, list) = (folder.path().join("index"), folder.path().join("absent"));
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
            std::io::Result::Ok((index, fs::File::open(list)?, folder))
        };
        let (index, list, _folder) = prepare().map_err(|error| error.to_string())?;
        let mut git = self.git();
        git.env("GIT_INDEX_FILE", &index)
            .args(["-c", "core.hooksPath=/dev/null", "-c", "core.splitIndex=false"])
            .stdin(list);
        git.arg("--git-dir").arg(&self.own).arg("--work-tree").arg(&self.work_tree).args([
            "update-index",
            "--skip-worktree",
            "-z",
            "--stdin",
        ]);
        output(git).and_then(|_| fs::read(index).map_err(|error| error.to_string()))
    }

    fn settings(&self, cache: &Path) -> String {
        let mut text = String::new();
        for file in [self.common.join("config"), self.own.join("config.worktree")].iter().filter(|file| file.is_file())
        {
            let mut git = self.git();
            git.args(["config", "-z", "--list", "--file"]).arg(file);
            let kept = || {
                let listed = output(git)?;
                let listed = String::from_utf8_lossy(&listed);
                let entries = listed.split('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
                Ok(entries.filter_map(|(key, value)| kept_setting(key, value)).collect::<String>().into())
            };
            text += &String::from_utf8_lossy(&reading_of(file, cache, kept).unwrap_or_default());
        }
        text + OWN_SETTINGS
    }

    /// With the developer's own settings, which name their filters and line ends. No hook runs, and nothing prompts.
    pub(super) fn plumbing(&self, work_tree: Option<&Path>) -> Command {
        let (mut git, work_tree) = (self.git(), work_tree.unwrap_or(&self.work_tree));
        git.envs(self.home.iter().map(|home| ("HOME", home))).env("GIT_TERMINAL_PROMPT", "0").current_dir(work_tree);
        for setting in ["hooksPath=/dev/null", "splitIndex=false", "sparseCheckout=false"] {
            git.arg("-c").arg(format!("core.{setting}"));
        }
        git.arg("--git-dir").arg(&self.own).arg("--work-tree").arg(work_tree);
        git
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

/// The messages in the text of `.git/logs/HEAD`, oldest first. That has only their subjects, and `last` is all of one.
pub fn commit_messages(log: &str, last: &str) -> Vec<String> {
    let mut messages = Vec::new();
    for (action, subject) in log.lines().filter_map(|line| line.split_once('\t')?.1.split_once(": ")).take(10_000) {
        if action == "commit (amend)" {
            messages.pop();
        }
        messages.extend((action.starts_with("commit") && messages.len() < 1000).then(|| subject.to_owned()));
    }
    let lines = last.lines().take_while(|line| !line.contains("- >8 -")).filter(|line| !line.starts_with('#'));
    let whole = lines.collect::<Vec<_>>().join("\n");
    if let Some(message) = messages.last_mut().filter(|subject| whole.lines().next() == Some(subject)) {
        *message = text::shorten(whole.trim(), 16_000);
    }
    messages
}

/// `value` as it is written in a git configuration file.
pub fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn kept_setting(key: &str, value: &str) -> Option<String> {
    let (heading, name) = key.rsplit_once('.')?;
    let (section, subsection) =
        heading.split_once('.').map_or((heading, None), |(section, rest)| (section, Some(rest)));
    SETTINGS.iter().find(|(known, names)| *known == section && names.contains(&name))?;
    let mut text = format!("[{section}");
    if let Some(subsection) = subsection {
        write!(text, " {}", quoted(&without_credentials(subsection))).ok()?;
    }
    Some(format!("{text}]\n{name} = {}\n", quoted(&without_credentials(value))))
}

/// Adds the file `name`, or every file in the folder `name`. Another process's locks and the stash stay behind.
fn copy(from: &Path, name: &Path, to: &RelPath, pieces: &mut Vec<(RelPath, Piece)>) {
    let path = from.join(name);
    if name == Path::new("refs/stash") || name.extension().is_some_and(|extension| extension == "lock") {
        return;
    }
    if path.is_file() {
        pieces.push((to.join(name), Piece::Copy(path)));
    } else if let Ok(entries) = fs::read_dir(&path) {
        entries.flatten().for_each(|entry| copy(from, &name.join(entry.file_name()), to, pieces));
    }
}

/// What `read` makes of `file`, which is kept in `cache` for as long as the file's content stays the same.
fn reading_of(file: &Path, cache: &Path, read: impl FnOnce() -> Result<Vec<u8>, String>) -> Result<Vec<u8>, String> {
    let digest = || Some(copy_hashing(fs::File::open(file).ok()?, std::io::sink()).ok()?.0);
    let (path, before) =
        (cache.join(format!("git-{}", Digest::of(file.as_os_str().as_encoded_bytes()).short())), digest());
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
        let _ = fs::write(path, [&seal[..], &reading].concat());
    }
    Ok(reading)
}

pub(super) fn output(mut git: Command) -> Result<Vec<u8>, String> {
    let output = git.output().map_err(|error| format!("git cannot be started: {error}"))?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmless_settings_come_along() {
        assert_eq!(
            kept_setting("remote.my.fork.url", "https://me:secret@example.test/a.git").unwrap(),
            "[remote \"my.fork\"]\nurl = \"https://example.test/a.git\"\n"
        );
        for key in ["http.https://example.test/.extraheader", "credential.helper", "core.hookspath", "include.path"] {
            assert_eq!(kept_setting(key, "secret"), None, "{key}");
        }
    }
}
