//! Queries the user's own repository about the files of a change. git runs only on the host's repository, and gets
//! nothing from the sandbox except paths, ids and file contents.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Read};
use std::process::Command;
use std::time::Duration;

use super::Collector;
use crate::domain::change::Digest;
use crate::domain::path::RelPath;
use crate::os::process::memory_file;
use crate::workspace::git::history::{self, GitHistory};
use crate::workspace::git::index::{self, GitIndex, IndexEntry};
use crate::workspace::git::{GitRepository, reflog};

/// How long one git command may take. A git filter may download a file, as Git LFS does.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The project's own repository or a nested one. Every path here is relative to the project's root.
pub(super) struct HostRepository<'a> {
    collector: &'a Collector<'a>,
    pub root: RelPath,
    /// The length of this repository's object ids, in bytes.
    id_bytes: usize,
}

impl<'a> HostRepository<'a> {
    /// Groups `paths` by the innermost repository of the base that contains each. A path outside any repository is left
    /// out.
    pub fn group(collector: &'a Collector<'a>, paths: impl Iterator<Item = RelPath>) -> Vec<(Self, BTreeSet<RelPath>)> {
        let mut groups: BTreeMap<RelPath, BTreeSet<RelPath>> = BTreeMap::new();
        for path in paths {
            let root = path
                .directories()
                .rev()
                .chain([RelPath::root()])
                .find(|directory| collector.base.is_repository(directory));
            if let Some(root) = root {
                groups.entry(root).or_default().insert(path);
            }
        }
        let open = |root: RelPath| {
            let config = [".git/config", ".git/common/config"]
                .iter()
                .find_map(|name| collector.base.read_text(&root.join(name)));
            Self { collector, root, id_bytes: index::id_bytes(&config.unwrap_or_default()) }
        };
        groups.into_iter().map(|(root, paths)| (open(root), paths)).collect()
    }

    pub fn index_path(&self) -> RelPath {
        self.root.join(".git/index")
    }

    /// Returns the entries for `paths` in the index that the run started with.
    pub fn base_index(&self, paths: &BTreeSet<RelPath>) -> io::Result<GitIndex> {
        let base = self.collector.base;
        let path = self.index_path();
        match base.manifest.files.get(&path) {
            Some(base_file) => self.read_index(base.content(&path, base_file)?, paths),
            None => Ok(GitIndex::new()),
        }
    }

    /// Returns the entries for `paths` in an index of this repository. A file in a directory that a sparse index leaves
    /// out gets an entry too, whose id is empty if the host does not have that directory's tree.
    pub fn read_index(&self, file: impl Read, paths: &BTreeSet<RelPath>) -> io::Result<GitIndex> {
        let from_project = |path: &RelPath| self.root.join(path.as_path());
        let is_wanted = |path: &RelPath, _: &IndexEntry| {
            let path = from_project(path);
            paths.contains(&path) || paths.range(path.descendant_range()).next().is_some()
        };
        let mut entries = GitIndex::new();
        for (path, entry) in index::read(file, self.id_bytes, is_wanted)? {
            let path = from_project(&path);
            if !entry.is_directory {
                entries.insert(path, entry);
                continue;
            }
            let files = if self.has_object(&entry.id)? { self.files_in(&entry.id, &path)? } else { BTreeMap::new() };
            for inner in
                paths.range(path.descendant_range()).filter(|inner| files.is_empty() || files.contains_key(*inner))
            {
                entries.insert(inner.clone(), IndexEntry::skipped(files.get(inner).cloned().unwrap_or_default()));
            }
        }
        Ok(entries)
    }

    /// Returns the blob id of each file in the commit or tree `tree`, with `directory` put before each path.
    pub fn files_in(&self, tree: &str, directory: &RelPath) -> io::Result<BTreeMap<RelPath, String>> {
        let project = self.collector.project;
        let history =
            GitHistory::open(&project.root.join(self.root.as_path()), &project.submitter).map_err(io::Error::other)?;
        let entries = history.entries(tree).map_err(io::Error::other)?;
        Ok(entries.into_iter().map(|(path, entry)| (directory.join(path.as_path()), entry.id)).collect())
    }

    /// Returns the name of the git filter that the user's attributes files give to each of `paths` that has one.
    pub fn filters(&self, paths: &BTreeSet<RelPath>) -> io::Result<HashMap<RelPath, String>> {
        let list: Vec<u8> = paths.iter().flat_map(|path| [self.relative(path).as_bytes(), b"\0"].concat()).collect();
        let listed = self.run_for_text(|git| git.args(["check-attr", "-z", "--stdin", "filter"]), &list)?;
        // git prints a path, the attribute's name and its value for each, in the order in which it was asked.
        let values = listed.split('\0').skip(2).step_by(3);
        let named = paths.iter().zip(values).filter(|(_, value)| !matches!(*value, "unspecified" | "unset" | "set"));
        Ok(named.map(|(path, value)| (path.clone(), value.to_owned())).collect())
    }

    /// Returns the git blob id that the stored `content` would have with no filter applied.
    pub fn raw_id(&self, content: Digest) -> io::Result<String> {
        let bytes = self.collector.blobs.get(content)?;
        if self.id_bytes == index::SHA1_BYTES {
            history::sha1_blob_id(bytes.len() as u64, &bytes[..])
        } else {
            self.run_for_text(|git| git.args(["hash-object", "--no-filters", "--stdin"]), &bytes)
        }
    }

    /// Returns the id of the blob that git on the host would store for `content` at `path`.
    pub fn cleaned_id(&self, path: &RelPath, content: &[u8]) -> io::Result<String> {
        self.run_for_text(
            |git| git.args(["hash-object", "--stdin", "--path"]).arg(self.relative(path).as_path()),
            content,
        )
    }

    /// Stores what a checkout on the host would write at `path` for the blob `id`, and returns its hash. If `filter` is
    /// given, a failure of that filter is an error.
    pub fn check_out(&self, path: &RelPath, id: &str, filter: Option<&str>) -> io::Result<Digest> {
        let content = self.run(
            |git| {
                if let Some(filter) = filter {
                    git.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", format!("filter.{filter}.required"));
                    git.env("GIT_CONFIG_VALUE_0", "true");
                }
                git.args(["cat-file", "--filters", "--path"]).arg(self.relative(path).as_path()).arg(id)
            },
            &[],
        )?;
        self.collector.blobs.put(content)
    }

    /// Returns whether the user has configured a command that runs the git filter `filter` during a checkout. Without
    /// one, a checkout writes the blob as it is stored.
    pub fn can_smudge(&self, filter: &str) -> io::Result<bool> {
        let setting = |name: &str| {
            self.run_for_text(
                |git| git.args(["config", "--default=", "--get", &format!("filter.{filter}.{name}")]),
                &[],
            )
        };
        Ok(!setting("process")?.is_empty() || !setting("smudge")?.is_empty())
    }

    /// Returns whether `content` is the blob `id`, either as it is stored or as a checkout writes it.
    pub fn is_checkout_of(&self, path: &RelPath, content: Digest, id: &str) -> io::Result<bool> {
        Ok(self.raw_id(content)? == id || (self.has_object(id)? && self.check_out(path, id, None)? == content))
    }

    /// Returns whether the repository has the object `id`. The id may come from the sandbox, so anything but a full hex
    /// id counts as missing.
    pub fn has_object(&self, id: &str) -> io::Result<bool> {
        if !reflog::is_object_id(id) {
            return Ok(false);
        }
        // A partial clone must not ask its remote for every id that it lacks.
        let answer = self.run_for_text(
            |git| git.env("GIT_NO_LAZY_FETCH", "1").args(["cat-file", "--batch-check"]),
            format!("{id}\n").as_bytes(),
        )?;
        Ok(!answer.ends_with("missing"))
    }

    /// Returns whether any commit of the repository has the blob `id` at `path`.
    pub fn is_version_of(&self, path: &RelPath, id: &str) -> io::Result<bool> {
        let log = ["--literal-pathspecs", "log", "--all", "--full-history", "-m", "-1", "-s", "--format=%H"];
        let found = self.run_for_text(
            |git| git.args(log).arg(format!("--find-object={id}")).arg("--").arg(self.relative(path).as_path()),
            &[],
        )?;
        Ok(!found.is_empty())
    }

    /// Returns `path` relative to the root of this repository.
    pub fn relative(&self, path: &RelPath) -> RelPath {
        RelPath::new(
            path.as_path().strip_prefix(self.root.as_path()).unwrap_or(path.as_path()).as_os_str().as_encoded_bytes(),
        )
    }

    /// Like [`Self::run`], but returns the output as text without the final line break.
    fn run_for_text(&self, configure: impl FnOnce(&mut Command) -> &mut Command, input: &[u8]) -> io::Result<String> {
        let mut printed = Vec::new();
        self.run(configure, input)?.read_to_end(&mut printed)?;
        Ok(String::from_utf8_lossy(&printed).trim_end_matches('\n').to_owned())
    }

    /// Runs the git command that `configure` sets up, with `input` on its standard input, and returns its output.
    fn run(&self, configure: impl FnOnce(&mut Command) -> &mut Command, input: &[u8]) -> io::Result<std::fs::File> {
        let project = self.collector.project;
        let repository = GitRepository::open(&project.root.join(self.root.as_path()), &project.submitter)
            .ok_or_else(|| io::Error::other("the project's git repository is gone"))?;
        let mut git = repository.command(None);
        configure(&mut git).stdin(memory_file(input)?);
        repository.output_file(git, Some(TIMEOUT)).map_err(io::Error::other)
    }
}
