//! Commits and branches of the developer's repository. Their index, HEAD and working tree are never touched.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::Repository;
use crate::domain::change::{Change, FileKind};
use crate::domain::path::RelPath;
use crate::domain::task::Submitter;
use crate::error::{Error, ErrorContext, Result};
use crate::os::cancel::Cancel;
use crate::os::process::as_input;
use crate::workspace::blobs::Blobs;
use crate::workspace::tree::Tree;

pub const SUBMODULE: u32 = 0o160_000;
pub const LINK: u32 = 0o120_000;

pub struct History {
    repository: Repository,
}

/// What a commit has at a path.
pub struct Entry {
    pub mode: u32,
    pub id: String,
}

/// An index and a work tree of checkrein's own, which begin as a commit and as nothing.
pub struct Stage<'a> {
    history: &'a History,
    directory: TempDir,
}

impl History {
    pub fn of(project: &Path, submitter: &Submitter) -> Result<Self> {
        let absent = || Error::usage(format!("{} is not the root of a git repository", project.display()));
        Repository::at(project, submitter).map(|repository| Self { repository }).ok_or_else(absent)
    }

    pub fn with_cancel(self, cancel: &Cancel) -> Self {
        Self { repository: self.repository.with_cancel(cancel) }
    }

    /// The id of the commit that `name` stands for.
    pub fn commit(&self, name: &str) -> Option<String> {
        let asked =
            || self.line(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]).ok();
        (name == "HEAD").then(|| self.repository.head()).flatten().or_else(asked)
    }

    /// The same, with an error for people.
    pub fn named_commit(&self, name: &str) -> Result<String> {
        self.commit(name).ok_or_else(|| {
            let known = self.line(&["for-each-ref", "--format=%(refname:short)"]).unwrap_or_default();
            Error::usage(format!("git knows no commit \"{name}\" here"))
                .suggest(name, &known.lines().collect::<Vec<_>>())
                .hint("checkrein does not fetch, so run `git fetch` for what is new")
        })
    }

    pub fn tip(&self, branch: &str) -> Option<String> {
        self.commit(&format!("refs/heads/{branch}"))
    }

    pub fn tree(&self, commit: &str) -> Option<String> {
        self.line(&["rev-parse", "--verify", "--quiet", &format!("{commit}^{{tree}}")]).ok()
    }

    pub fn is_merged(&self, commit: &str, into: &str) -> bool {
        self.line(&["merge-base", "--is-ancestor", commit, into]).is_ok()
    }

    pub fn check_name(&self, branch: &str) -> Result<()> {
        let is_special = branch.starts_with('-') || branch.starts_with("refs/") || matches!(branch, "HEAD" | "@");
        if is_special || self.line(&["check-ref-format", &format!("refs/heads/{branch}")]).is_err() {
            return Err(Error::usage(format!("\"{branch}\" cannot be a branch's name"))
                .hint("use letters, digits, - and /, as in fix/rounding"));
        }
        let (branches, remotes) =
            (self.line(&["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"]), self.line(&["remote"]));
        let is_below = |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        let other = branches
            .iter()
            .flat_map(|all| all.lines())
            .find(|other| is_below(other, branch) || is_below(branch, other));
        let remote = remotes.iter().flat_map(|all| all.lines()).find(|remote| is_below(branch, remote));
        match other.map(|name| format!("the branch {name}")).or(remote.map(|name| format!("the remote {name}"))) {
            Some(what) => Err(Error::refused(format!("the name {branch} clashes with {what}")).hint("choose another")),
            None => Ok(()),
        }
    }

    /// The work tree that has `branch` checked out.
    pub fn checked_out(&self, branch: &str) -> Result<Option<String>> {
        let listed = self
            .line(&["for-each-ref", "--format=%(refname) %(worktreepath)", "refs/heads"])
            .cannot("list the branches")?;
        let lead = format!("refs/heads/{branch} ");
        Ok(listed.lines().find_map(|line| line.strip_prefix(&lead)).filter(|path| !path.is_empty()).map(Into::into))
    }

    pub fn entries(&self, commit: &str) -> Result<BTreeMap<RelPath, Entry>> {
        let mut git = self.repository.plumbing(None);
        git.args(["ls-tree", "-r", "-z", "--full-tree", commit]);
        let entry = |line: &[u8]| {
            let (about, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
            let mut words = std::str::from_utf8(about).ok()?.split(' ');
            let (mode, id) = (u32::from_str_radix(words.next()?, 8).ok()?, words.nth(1)?.to_owned());
            Some((RelPath::new(&path[1..]), Entry { mode, id }))
        };
        Ok(self
            .repository
            .output(git)
            .cannot(format_args!("read the commit {commit:.10}"))?
            .split(|byte| *byte == 0)
            .filter_map(entry)
            .collect())
    }

    /// It lives in a new directory below `scratch`.
    pub fn stage(&self, commit: &str, scratch: &Path) -> Result<Stage<'_>> {
        let directory = std::fs::create_dir_all(scratch).and_then(|()| tempfile::tempdir_in(scratch));
        let stage = Stage { history: self, directory: directory.cannot("make room for git")? };
        std::fs::create_dir(stage.directory.path().join("tree")).cannot("make room for git")?;
        stage.git(&["read-tree", commit], &[]).map(|_| stage)
    }

    pub fn write_commit(&self, tree: &str, parent: &str, message: &str, author: &Submitter) -> Result<String> {
        let mut git = self.repository.plumbing(None);
        for (name, value) in [("name", &author.git_name), ("email", &author.git_email)] {
            git.args(value.iter().flat_map(|value| ["-c".into(), format!("user.{name}={value}")]));
        }
        git.args(["commit-tree", tree, "-p", parent]);
        fed(&self.repository, git, message.as_bytes()).cannot("make the commit")
    }

    /// Fails unless the branch is still at `from`, or with none is not there.
    pub fn move_branch(&self, branch: &str, from: Option<&str>, to: &str, why: &str) -> Result<()> {
        let mut git = self.repository.plumbing(None);
        git.args(["update-ref", "-m", why, &format!("refs/heads/{branch}"), to, from.unwrap_or("")]);
        // A kill does not stop this step, since git would leave the branch's lock behind.
        let moved = self.repository.clone().with_cancel(&Cancel::default()).output(git);
        moved.map(drop).map_err(|why| Error::refused(format!("git refused the branch {branch}: {why}")))
    }

    fn line(&self, arguments: &[&str]) -> std::result::Result<String, String> {
        let mut git = self.repository.plumbing(None);
        git.args(arguments);
        self.repository.output(git).map(|bytes| String::from_utf8_lossy(&bytes).trim_end_matches('\n').to_owned())
    }
}

impl Stage<'_> {
    pub fn files(&self) -> Result<Tree> {
        Tree::open(&self.directory.path().join("tree")).cannot("read git's files")
    }

    /// Puts them among its files, as a checkout would have them.
    pub fn check_out(&self, paths: &[&RelPath]) -> Result<()> {
        self.for_paths(&["checkout-index", "-z", "--stdin"], paths)
    }

    /// Its index, in which `absent` are marked as not in the work tree.
    pub fn index(&self, absent: &[&RelPath]) -> Result<Vec<u8>> {
        self.for_paths(&["update-index", "--skip-worktree", "-z", "--stdin"], absent)?;
        std::fs::read(self.directory.path().join("index")).cannot("read git's index")
    }

    /// Gives the id of the tree that `change` makes of its commit.
    pub fn add(&self, change: &Change, blobs: &Blobs) -> Result<String> {
        let (files, mut deleted, mut written, mut attributes) = (self.files()?, Vec::new(), Vec::new(), Vec::new());
        for (path, new) in change.files.iter().map(|file| (&file.path, file.new)) {
            match new {
                None => deleted.push(path),
                // Left among the files, it would choose which of the developer's filters run.
                Some(new) if path.name() == ".gitattributes" => attributes.push((path, new)),
                Some(new) => {
                    let made = files.make_directories(&path.parent());
                    made.and_then(|()| files.create(path, new.form, |out| blobs.copy_to(new.content, out)))
                        .cannot(format_args!("write {path} for git"))?;
                    written.push(path);
                }
            }
        }
        let (early, late): (Vec<_>, Vec<_>) = deleted.into_iter().partition(|path| path.name() != ".gitattributes");
        self.for_paths(&["update-index", "--force-remove", "-z", "--stdin"], &early)?;
        self.for_paths(&["update-index", "--add", "-z", "--stdin"], &written)?;
        // git reads a new file again whenever it writes the index, and would by then go by the change's own attributes.
        written.iter().try_for_each(|path| files.remove_file(path)).cannot("clear git's files away")?;
        self.for_paths(&["update-index", "--force-remove", "-z", "--stdin"], &late)?;
        for (path, new) in attributes {
            let content = blobs.get(new.content).cannot("read the change")?;
            let id = self.git(&["hash-object", "-w", "--no-filters", "--stdin"], &content)?;
            let entry = format!("{:o} {id}\t", if new.form == FileKind::Link { LINK } else { 0o100_644 });
            self.git(&["update-index", "-z", "--index-info"], &[entry.as_bytes(), path.as_bytes(), b"\0"].concat())?;
        }
        self.git(&["write-tree"], &[])
    }

    fn for_paths(&self, arguments: &[&str], paths: &[&RelPath]) -> Result<()> {
        let list: Vec<u8> = paths.iter().flat_map(|path| [path.as_bytes(), b"\0"].concat()).collect();
        if paths.is_empty() { Ok(()) } else { self.git(arguments, &list).map(drop) }
    }

    fn git(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        let mut git = self.history.repository.plumbing(Some(&self.directory.path().join("tree")));
        git.env("GIT_INDEX_FILE", self.directory.path().join("index")).args(arguments);
        fed(&self.history.repository, git, input).cannot(format_args!("run git {}", arguments[0]))
    }
}

/// The id that `content`, which has `size` bytes, would have in a repository that uses SHA-1.
pub fn sha1_blob_id(size: u64, mut content: impl Read) -> io::Result<String> {
    let mut hasher = sha1_smol::Sha1::from(format!("blob {size}\0"));
    let mut buffer = [0; 1 << 16];
    while let length @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hasher.digest().to_string())
}

fn fed(repository: &Repository, mut git: Command, input: &[u8]) -> std::result::Result<String, String> {
    git.stdin(as_input(input).map_err(|error| error.to_string())?);
    repository.output(git).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
}
