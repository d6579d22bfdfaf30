//! Reads the part of a repository that is not later than one commit: its refs, and the list of its objects.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use super::{GitRepository, objects};
use crate::domain::change::Digest;
use crate::os::process::{boot_id, memory_file};

/// A commit and its ancestors.
pub struct PastHistory<'a> {
    pub repository: &'a GitRepository,
    /// This is `None` on a branch that has no commit yet.
    pub commit: Option<&'a str>,
    /// Other branches that count as part of this history, each as its full name and its tip.
    pub shown_refs: &'a [(String, String)],
}

/// A branch or a tag.
pub struct GitRef {
    pub name: Vec<u8>,
    pub id: String,
    /// Whether `id` names a tag object instead of a commit.
    is_annotated: bool,
}

impl PastHistory<'_> {
    /// Returns the branches and tags that point to the commit or to one of its ancestors.
    pub fn refs(&self) -> io::Result<Vec<GitRef>> {
        let Some(commit) = self.commit else { return Ok(Vec::new()) };
        let mut git = self.command(&["for-each-ref", "--format=%(objectname) %(objecttype) %(refname)"]);
        git.args(["--merged", commit, "refs/heads", "refs/remotes", "refs/tags"]);
        let parse = |line: &[u8]| {
            let mut fields = line.splitn(3, |byte| *byte == b' ');
            let id = String::from_utf8_lossy(fields.next()?).into_owned();
            let is_annotated = fields.next()? == b"tag";
            Some(GitRef { name: fields.next()?.to_vec(), id, is_annotated })
        };
        let shown = self.shown_refs.iter().map(|(name, id)| GitRef {
            name: name.clone().into(),
            id: id.clone(),
            is_annotated: false,
        });
        Ok(self.output(git)?.split(|byte| *byte == b'\n').filter_map(parse).chain(shown).collect())
    }

    /// Returns the full name of the branch that is checked out, or `None` if HEAD is detached.
    pub fn current_branch(&self) -> io::Result<Option<Vec<u8>>> {
        let printed = self.output(self.command(&["branch", "--show-current"]))?;
        let name = printed.trim_ascii_end();
        Ok((!name.is_empty()).then(|| [b"refs/heads/", name].concat()))
    }

    /// Returns the lines of a shallow clone's `shallow` file that name a commit of this history.
    pub fn shallow_commits(&self) -> io::Result<String> {
        let shallow = self.shallow_file()?;
        let Some(commit) = self.commit.filter(|_| !shallow.is_empty()) else { return Ok(String::new()) };
        let mut git = self.command(&["rev-list", "--max-parents=0", commit]);
        git.args(self.shown_refs.iter().map(|(_, id)| id)).arg("--");
        let roots = self.output(git)?;
        let roots = String::from_utf8_lossy(&roots);
        let roots: HashSet<_> = roots.lines().collect();
        Ok(shallow.lines().filter(|id| roots.contains(id)).map(|id| format!("{id}\n")).collect())
    }

    /// Returns a hash that changes whenever [`Self::objects`] may. A shallow or a partial clone can gain objects of a
    /// commit that it already has.
    pub fn cache_key(&self) -> io::Result<Digest> {
        let promisor_packs = objects::promisor_packs(&self.repository.common_dir.join("objects"))?;
        let key = format!("{:?} {} {promisor_packs:?} {}", self.commit, self.shallow_file()?, boot_id());
        Ok(Digest::of(key.as_bytes()))
    }

    /// Lists the objects of the commit and its ancestors, in the form that `git pack-objects` reads.
    pub fn objects(&self) -> io::Result<File> {
        let mut git = self.list_objects();
        git.stdin(memory_file(self.commit.map(|commit| format!("{commit}\n")).unwrap_or_default().as_bytes())?);
        self.repository.output_file(git, None).map_err(io::Error::other)
    }

    /// Lists the objects that a sandbox needs besides [`Self::objects`]: the tag objects of `refs`, the other
    /// branches that it is shown, and whatever is staged in the file `index`.
    pub fn extra_objects(&self, refs: &[GitRef], index: Option<&Path>) -> io::Result<Vec<u8>> {
        let tags = refs.iter().filter(|git_ref| git_ref.is_annotated);
        let mut revisions: String = tags.map(|tag| format!("{}\n", tag.id)).collect();
        revisions.extend(self.shown_refs.iter().map(|(_, id)| format!("{id}\n")));
        if let Some(commit) = self.commit {
            revisions += &format!("^{commit}\n^{commit}^{{tree}}\n");
        }
        let mut git = self.list_objects();
        if let Some(index) = index {
            git.env("GIT_INDEX_FILE", index).arg("--indexed-objects");
        }
        git.stdin(memory_file(revisions.as_bytes())?);
        self.output(git)
    }

    /// Returns a command that lists the objects of the revisions on its standard input. It does not fetch what a
    /// partial clone lacks, and does not read the index of another work tree, which may be at a later commit.
    fn list_objects(&self) -> Command {
        self.command(&["rev-list", "--single-worktree", "--objects", "--missing=allow-any", "--stdin"])
    }

    fn shallow_file(&self) -> io::Result<String> {
        match fs::read_to_string(self.repository.common_dir.join("shallow")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            read => read,
        }
    }

    /// Returns a git command that follows each commit's real parents, because a sandbox gets no replacement or graft.
    fn command(&self, arguments: &[&str]) -> Command {
        let mut git = self.repository.command(None);
        git.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_GRAFT_FILE", "").args(arguments);
        git
    }

    fn output(&self, git: Command) -> io::Result<Vec<u8>> {
        self.repository.output(git).map_err(io::Error::other)
    }
}
