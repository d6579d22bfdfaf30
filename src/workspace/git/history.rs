//! Reads and writes the commits and branches of the user's repository. The user's index, HEAD and working tree are
//! never touched.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::GitRepository;
use crate::domain::change::{Change, FileKind};
use crate::domain::path::RelPath;
use crate::domain::task::Submitter;
use crate::error::{Error, ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::os::process::memory_file;
use crate::workspace::blobs::BlobStore;
use crate::workspace::tree::FileTree;

pub const SUBMODULE_MODE: u32 = 0o160_000;
pub const SYMLINK_MODE: u32 = 0o120_000;

/// The commits and branches of one repository.
#[derive(Clone)]
pub struct GitHistory {
    pub(super) repository: GitRepository,
}

/// The mode and the object id that a commit has at one path.
#[derive(Clone, PartialEq)]
pub struct CommitEntry {
    pub mode: u32,
    pub id: String,
}

/// A temporary index and work tree of checkrein's own. The index starts as a commit, and the work tree starts empty.
pub struct TemporaryCheckout<'a> {
    history: &'a GitHistory,
    directory: TempDir,
}

impl GitHistory {
    /// Opens the repository whose root is `project`.
    pub fn open(project: &Path, submitter: &Submitter) -> Result<Self> {
        match GitRepository::open(project, submitter) {
            Some(repository) => Ok(Self { repository }),
            None => Err(Error::usage(format!("{} is not the root of a git repository", project.display()))),
        }
    }

    pub(in crate::workspace) fn of(repository: GitRepository) -> Self {
        Self { repository }
    }

    pub fn with_cancel(self, cancel: &CancelToken) -> Self {
        Self { repository: self.repository.with_cancel(cancel) }
    }

    /// Returns the id of the commit that `name` refers to, if any.
    pub fn resolve_commit(&self, name: &str) -> Option<String> {
        if name == "HEAD"
            && let Some(id) = self.repository.head()
        {
            return Some(id);
        }
        self.git_text(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]).ok()
    }

    /// Like [`Self::resolve_commit`], but an unknown name is an error with suggestions for the user.
    pub fn require_commit(&self, name: &str) -> Result<String> {
        self.resolve_commit(name).ok_or_else(|| {
            let known = self.git_text(&["for-each-ref", "--format=%(refname:short)"]).unwrap_or_default();
            Error::usage(format!("git knows no commit \"{name}\" here"))
                .suggest(name, &known.lines().collect::<Vec<_>>())
                .hint("checkrein does not fetch, so run `git fetch` first if the commit is new")
        })
    }

    /// Returns the id of the commit that a local branch points to.
    pub fn tip(&self, branch: &str) -> Option<String> {
        self.resolve_commit(&format!("refs/heads/{branch}"))
    }

    /// Returns the id of a commit's tree.
    pub fn tree(&self, commit: &str) -> Option<String> {
        self.git_text(&["rev-parse", "--verify", "--quiet", &format!("{commit}^{{tree}}")]).ok()
    }

    pub fn is_merged(&self, commit: &str, into: &str) -> bool {
        self.git_text(&["merge-base", "--is-ancestor", commit, into]).is_ok()
    }

    /// Fails unless `branch` is a valid name that does not clash with another branch or with a remote.
    pub fn check_branch_name(&self, branch: &str) -> Result<()> {
        let is_special = branch.starts_with('-') || branch.starts_with("refs/") || matches!(branch, "HEAD" | "@");
        if is_special || self.git_text(&["check-ref-format", &format!("refs/heads/{branch}")]).is_err() {
            return Err(Error::usage(format!("\"{branch}\" cannot be a branch's name"))
                .hint("use letters, digits, - and /, as in fix/rounding"));
        }
        // If either list cannot be read, no clash is found here, and git still refuses a name that it cannot store.
        let branches =
            self.git_text(&["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"]).unwrap_or_default();
        let remotes = self.git_text(&["remote"]).unwrap_or_default();
        let is_below = |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        let clash =
            if let Some(other) = branches.lines().find(|other| is_below(other, branch) || is_below(branch, other)) {
                format!("the branch {other}")
            } else if let Some(remote) = remotes.lines().find(|remote| is_below(branch, remote)) {
                format!("the remote {remote}")
            } else {
                return Ok(());
            };
        Err(Error::refused(format!("the name {branch} clashes with {clash}")).hint("choose another"))
    }

    /// Returns the path of the work tree that has `branch` checked out, if any.
    pub fn work_tree_of(&self, branch: &str) -> Result<Option<String>> {
        let listed = self
            .git_text(&["for-each-ref", "--format=%(refname) %(worktreepath)", "refs/heads"])
            .cannot("list the branches")?;
        let prefix = format!("refs/heads/{branch} ");
        Ok(listed.lines().find_map(|line| line.strip_prefix(&prefix)).filter(|path| !path.is_empty()).map(Into::into))
    }

    /// Returns every file, symlink and submodule of a commit or a tree.
    pub fn entries(&self, commit: &str) -> Result<BTreeMap<RelPath, CommitEntry>> {
        let mut git = self.repository.command(None);
        git.args(["ls-tree", "-r", "-z", "--full-tree", commit]);
        // Each line has the form `MODE TYPE ID<tab>PATH`.
        let parse = |line: &[u8]| {
            let (fields, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
            let mut fields = std::str::from_utf8(fields).ok()?.split(' ');
            let mode = u32::from_str_radix(fields.next()?, 8).ok()?;
            let id = fields.nth(1)?.to_owned();
            Some((RelPath::new(&path[1..]), CommitEntry { mode, id }))
        };
        let listing = self.repository.output(git).cannot(format_args!("read the commit {commit:.10}"))?;
        Ok(listing.split(|byte| *byte == 0).filter_map(parse).collect())
    }

    /// Creates a temporary index of `commit`, with an empty work tree, in a new directory under `temp_dir`.
    pub fn temporary_checkout(&self, commit: &str, temp_dir: &Path) -> Result<TemporaryCheckout<'_>> {
        let directory = std::fs::create_dir_all(temp_dir).and_then(|()| tempfile::tempdir_in(temp_dir));
        let checkout =
            TemporaryCheckout { history: self, directory: directory.cannot("create a temporary directory for git")? };
        std::fs::create_dir(checkout.directory.path().join("tree")).cannot("create a temporary directory for git")?;
        checkout.git(&["read-tree", commit], &[])?;
        Ok(checkout)
    }

    /// Points `branch` at the commit `to`, with `reason` in the reflog. Fails unless the branch is still at `from`, or
    /// does not exist if `from` is `None`.
    pub fn move_branch(&self, branch: &str, from: Option<&str>, to: &str, reason: &str) -> Result<()> {
        let mut git = self.repository.command(None);
        git.args(["update-ref", "-m", reason, &format!("refs/heads/{branch}"), to, from.unwrap_or("")]);
        // A kill does not stop this command, since git would leave the branch's lock behind.
        let moved = self.repository.clone().with_cancel(&CancelToken::default()).output(git);
        moved.map(drop).map_err(|error| Error::refused(format!("git refused the branch {branch}: {error}")))
    }

    /// Runs git, and returns its output without the final line break.
    pub(super) fn git_text(&self, arguments: &[&str]) -> std::result::Result<String, String> {
        let mut git = self.repository.command(None);
        git.args(arguments);
        self.repository.output(git).map(|bytes| String::from_utf8_lossy(&bytes).trim_end_matches('\n').to_owned())
    }
}

impl TemporaryCheckout<'_> {
    /// Opens the temporary work tree.
    pub fn work_tree(&self) -> Result<FileTree> {
        FileTree::open(&self.directory.path().join("tree")).cannot("read git's files")
    }

    /// Checks `paths` out into the temporary work tree, with the user's filters and line endings.
    pub fn check_out(&self, paths: &[&RelPath]) -> Result<()> {
        self.git_with_paths(&["checkout-index", "-z", "--stdin"], paths)
    }

    /// Marks the `absent` paths as skip-worktree, and returns the bytes of the index.
    pub fn index(&self, absent: &[&RelPath]) -> Result<Vec<u8>> {
        self.git_with_paths(&["update-index", "--skip-worktree", "-z", "--stdin"], absent)?;
        std::fs::read(self.directory.path().join("index")).cannot("read git's index")
    }

    /// Sets or removes entries of the index, and returns the id of the resulting tree.
    pub fn write_tree_with_entries(&self, entries: &[(RelPath, Option<CommitEntry>)]) -> Result<String> {
        let (written, removed): (Vec<_>, Vec<_>) = entries.iter().partition(|(_, entry)| entry.is_some());
        let removed: Vec<_> = removed.into_iter().map(|(path, _)| path).collect();
        self.git_with_paths(&["update-index", "--force-remove", "-z", "--stdin"], &removed)?;
        let mut lines = Vec::new();
        for (path, entry) in written.into_iter().filter_map(|(path, entry)| Some((path, entry.as_ref()?))) {
            lines.extend([format!("{:o} {}\t", entry.mode, entry.id).as_bytes(), path.as_bytes(), b"\0"].concat());
        }
        self.git(&["update-index", "-z", "--index-info"], &lines)?;
        self.git(&["write-tree"], &[])
    }

    /// Applies `change` to the index, and returns the id of the resulting tree.
    pub fn write_tree_with(&self, change: &Change, blobs: &BlobStore) -> Result<String> {
        let files = self.work_tree()?;
        let mut deleted = Vec::new();
        let mut written = Vec::new();
        let mut attributes = Vec::new();
        for file in &change.files {
            let path = &file.path;
            match file.new {
                None => deleted.push(path),
                // An attributes file is kept out of the work tree, where it would choose which of the user's filters
                // run.
                Some(new) if path.name() == ".gitattributes" => attributes.push((path, new)),
                Some(new) => {
                    files.create_dir_all(&path.parent()).cannot(format_args!("write {path} for git"))?;
                    files
                        .create(path, new.kind, |out| blobs.copy_to(new.content, out))
                        .cannot(format_args!("write {path} for git"))?;
                    written.push(path);
                }
            }
        }
        let (deleted_files, deleted_attributes): (Vec<_>, Vec<_>) =
            deleted.into_iter().partition(|path| path.name() != ".gitattributes");
        self.git_with_paths(&["update-index", "--force-remove", "-z", "--stdin"], &deleted_files)?;
        self.git_with_paths(&["update-index", "--add", "-z", "--stdin"], &written)?;
        // The files are removed before the attributes change, because git reads a new file again whenever it writes the
        // index, and would then follow the change's own attributes.
        for path in &written {
            files.remove_file(path).cannot("remove git's temporary files")?;
        }
        self.git_with_paths(&["update-index", "--force-remove", "-z", "--stdin"], &deleted_attributes)?;
        for (path, new) in attributes {
            let content = blobs.get(new.content).cannot("read the change")?;
            let id = self.git(&["hash-object", "-w", "--no-filters", "--stdin"], &content)?;
            let entry = format!("{:o} {id}\t", if new.kind == FileKind::Link { SYMLINK_MODE } else { 0o100_644 });
            self.git(&["update-index", "-z", "--index-info"], &[entry.as_bytes(), path.as_bytes(), b"\0"].concat())?;
        }
        self.git(&["write-tree"], &[])
    }

    /// Runs git with `paths` on its standard input, separated by NUL bytes. Does nothing if there are none.
    fn git_with_paths(&self, arguments: &[&str], paths: &[&RelPath]) -> Result<()> {
        let list: Vec<u8> = paths.iter().flat_map(|path| [path.as_bytes(), b"\0"].concat()).collect();
        if paths.is_empty() { Ok(()) } else { self.git(arguments, &list).map(drop) }
    }

    fn git(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        let mut git = self.history.repository.command(Some(&self.directory.path().join("tree")));
        git.env("GIT_INDEX_FILE", self.directory.path().join("index")).args(arguments);
        run_with_input(&self.history.repository, git, input).cannot(format_args!("run git {}", arguments[0]))
    }
}

/// Returns the blob id that `content`, which has `size` bytes, would have in a repository that uses SHA-1.
pub fn sha1_blob_id(size: u64, mut content: impl Read) -> io::Result<String> {
    let mut hasher = sha1_smol::Sha1::from(format!("blob {size}\0"));
    let mut buffer = [0; 1 << 16];
    while let length @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hasher.digest().to_string())
}

/// Runs `git` with `input` on its standard input, and returns its trimmed output.
pub(super) fn run_with_input(
    repository: &GitRepository,
    mut git: Command,
    input: &[u8],
) -> std::result::Result<String, String> {
    git.stdin(memory_file(input).map_err(|error| error.to_string())?);
    repository.output(git).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
}
