//! Answers questions about how commits are related, and about what one of them changes.

use super::history::{CommitEntry, GitHistory, SUBMODULE_MODE, run_with_input};
use crate::domain::path::RelPath;
use crate::error::{Error, ErrorContext, Result};

/// A path at which a commit differs from each of its parents.
pub struct ChangedEntry {
    pub path: RelPath,
    /// The entry in the first parent.
    pub old: Option<CommitEntry>,
    pub new: Option<CommitEntry>,
}

/// The commits that lead to some heads, and that no branch or tag has.
pub struct NewCommits {
    /// The oldest comes first.
    pub commits: Vec<String>,
    /// The other commits that are their parents, or are heads themselves.
    pub built_on: Vec<String>,
}

impl GitHistory {
    pub fn merge_base(&self, one: &str, other: &str) -> Option<String> {
        self.git_text(&["merge-base", one, other]).ok()
    }

    /// Returns `commits` in their order, without repeats and without any that is an ancestor of another.
    pub fn independent(&self, commits: &[String]) -> Result<Vec<String>> {
        if commits.len() < 2 {
            return Ok(commits.to_vec());
        }
        let arguments: Vec<_> =
            ["merge-base", "--independent"].into_iter().chain(commits.iter().map(String::as_str)).collect();
        let listed = self.git_text(&arguments).cannot("compare the commits")?;
        let mut kept: Vec<_> = listed.lines().map(String::from).collect();
        kept.sort_by_key(|id| commits.iter().position(|commit| commit == id));
        Ok(kept)
    }

    /// Returns how many commits `to` has that `from` lacks.
    pub fn count_between(&self, from: &str, to: &str) -> Result<usize> {
        let printed = self.git_text(&["rev-list", "--count", &format!("{from}..{to}"), "--"]);
        printed.and_then(|count| count.parse().map_err(|_| count)).cannot("count the commits")
    }

    /// Returns whether a branch, a remote's branch or a tag has `commit`.
    pub fn is_on_a_ref(&self, commit: &str) -> bool {
        let others = self.git_text(&["rev-list", "-1", commit, "--not", "--branches", "--remotes", "--tags", "--"]);
        others.is_ok_and(|others| others.is_empty())
    }

    /// Returns a name for `commit`, such as `main` or `origin/main~2`, or else the start of its id.
    pub fn name_of(&self, commit: &str) -> String {
        let named = ["refs/heads/*", "refs/remotes/*"].iter().filter_map(|refs| {
            self.git_text(&["name-rev", "--name-only", "--no-undefined", "--refs", refs, "--exclude=*/HEAD", commit])
                .ok()
        });
        let best = named.min_by_key(|name| name.contains(['~', '^']));
        best.map_or_else(|| format!("{commit:.10}"), |name| name.trim_start_matches("remotes/").into())
    }

    /// Finds the commits that lead to `heads`, and that neither a ref nor any of the `known` commits has.
    pub fn new_commits(&self, heads: &[String], known: &[String]) -> Result<NewCommits> {
        let mut git = self.repository.command(None);
        git.args(["rev-list", "--ignore-missing", "--boundary", "--topo-order", "--reverse", "--stdin"]);
        git.args(["--not", "--branches", "--remotes", "--tags"]);
        let excluded = known.iter().map(|id| format!("^{id}\n"));
        let revisions: String = heads.iter().map(|id| format!("{id}\n")).chain(excluded).collect();
        let listed = run_with_input(&self.repository, git, revisions.as_bytes()).cannot("list the commits")?;
        let commits: Vec<_> = listed.lines().filter(|line| !line.starts_with('-')).map(String::from).collect();
        let parents = listed.lines().filter_map(|line| line.strip_prefix('-')).map(String::from);
        let built_on = parents.chain(heads.iter().filter(|head| !commits.contains(head)).cloned()).collect();
        Ok(NewCommits { commits, built_on })
    }

    /// Returns what `commit` itself changes. For a merge, that leaves out each file that is as one parent has it.
    pub fn changed_entries(&self, commit: &str) -> Result<Vec<ChangedEntry>> {
        let mut git = self.repository.command(None);
        git.args(["diff-tree", "-r", "-z", "-c", "--root", "--raw", "--no-renames", "--no-commit-id"]);
        git.args(["--ignore-submodules=none", commit]);
        let listed = self.repository.output(git).cannot(format_args!("read the commit {commit:.10}"))?;
        let fields: Vec<_> = listed.split(|byte| *byte == 0).collect();
        // Each path follows a field that has a colon for each parent, then the modes, the ids and a status.
        let parse = |[description, path]: &[&[u8]; 2]| {
            let description = std::str::from_utf8(description).ok()?;
            let words: Vec<_> = description.trim_start_matches(':').split(' ').collect();
            let (modes, ids) = words.split_last()?.1.split_at(words.len() / 2);
            let entry = |mode: &str, id: &str| {
                let mode = u32::from_str_radix(mode, 8).ok().filter(|mode| *mode != 0)?;
                Some(CommitEntry { mode, id: id.into() })
            };
            let old = entry(modes.first()?, ids.first()?);
            Some(ChangedEntry { path: RelPath::new(path), old, new: entry(modes.last()?, ids.last()?) })
        };
        let entries: Option<Vec<_>> = fields.as_chunks().0.iter().map(parse).collect();
        entries.ok_or_else(|| Error::host(format!("cannot read the commit {commit:.10}: git's list is damaged")))
    }

    /// Returns the content of an object of the type `kind`, such as `blob` or `commit`.
    pub fn read_object(&self, kind: &str, id: &str) -> Result<Vec<u8>> {
        let mut git = self.repository.command(None);
        git.args(["cat-file", kind, id]);
        self.repository.output(git).cannot(format_args!("read git's object {id:.10}"))
    }

    /// Returns the content of a file or a link. A submodule has none.
    pub fn content_of(&self, entry: Option<&CommitEntry>) -> Result<Vec<u8>> {
        entry.filter(|entry| entry.mode != SUBMODULE_MODE).map_or(Ok(Vec::new()), |it| self.read_object("blob", &it.id))
    }

    /// Returns the id that a blob with `content` has.
    pub fn blob_id(&self, content: &[u8]) -> Result<String> {
        let mut git = self.repository.command(None);
        git.args(["hash-object", "--no-filters", "--stdin"]);
        run_with_input(&self.repository, git, content).cannot("hash a file")
    }

    /// Returns the tree that merging two commits gives, or `None` if they conflict or git is older than version 2.38.
    pub fn merged_tree(&self, one: &str, other: &str) -> Option<String> {
        self.git_text(&["merge-tree", "--write-tree", "--no-messages", one, other]).ok()
    }
}
