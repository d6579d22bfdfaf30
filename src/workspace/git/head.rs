//! Reads the user's current branch, and moves it forward to commits whose files are in the working tree already.

use std::fs;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::{GitHistory, run_with_input};
use crate::domain::path::RelPath;
use crate::domain::run::RunKey;
use crate::error::{Error, ErrorContext, Result};

/// An editor that runs `git status` may hold the index's lock for a moment.
const INDEX_TRIES: u32 = 10;
const INDEX_RETRY_DELAY: Duration = Duration::from_millis(200);

/// A line of new commits on top of HEAD.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HeadMove {
    /// The branch that was checked out, or `None` for a detached HEAD.
    pub branch: Option<String>,
    pub from: String,
    /// Each commit with the run that it was made of, oldest first.
    pub commits: Vec<(RunKey, String)>,
}

impl GitHistory {
    /// Returns the name of the branch that is checked out, if there is one.
    pub fn current_branch(&self) -> Option<String> {
        // Reading the file saves starting git. Where the refs are in a reftable, the file holds only a placeholder.
        let head = fs::read_to_string(self.repository.git_dir.join("HEAD")).ok()?;
        let reference = match head.trim_end().strip_prefix("ref: ")? {
            "refs/heads/.invalid" => self.git_text(&["symbolic-ref", "--quiet", "HEAD"]).ok()?,
            reference => reference.to_owned(),
        };
        reference.strip_prefix("refs/heads/").map(String::from)
    }

    /// Returns the paths at which the index differs from `commit`.
    pub fn staged_paths(&self, commit: &str) -> Result<Vec<RelPath>> {
        let mut git = self.repository.command(None);
        git.args(["diff-index", "--cached", "--name-only", "--no-renames", "-z", commit]);
        let listed = self.repository.output(git).cannot("read git's index")?;
        Ok(listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(RelPath::new).collect())
    }

    /// Moves HEAD to the last of the commits, and their files in the index with it. This is safe to repeat.
    pub fn move_head(&self, head_move: &HeadMove) -> Result<()> {
        let HeadMove { branch, from, commits } = head_move;
        let Some((_, to)) = commits.last() else { return Ok(()) };
        if self.is_merged(to, "HEAD") {
            return Ok(());
        }
        if self.current_branch() != *branch || self.resolve_commit("HEAD").as_ref() != Some(from) {
            return Err(Error::refused("HEAD has moved in the meantime"));
        }
        // The index goes first. If it stayed behind the branch, the user's next commit would revert these.
        let entries = self.index_entries_between(from, to)?;
        let update_index = || {
            let mut git = self.repository.command(None);
            git.args(["update-index", "-z", "--index-info"]);
            run_with_input(&self.repository, git, &entries)
        };
        let mut updated = update_index();
        for _ in 1..INDEX_TRIES {
            if updated.is_err() {
                std::thread::sleep(INDEX_RETRY_DELAY);
                updated = update_index();
            }
        }
        updated.map_err(|error| error.lines().next().unwrap_or_default().to_owned()).cannot("update git's index")?;
        self.git_text(&["update-ref", "-m", "checkrein: land", "HEAD", to, from]).map(drop).cannot("move the branch")
    }

    /// Returns the input for `git update-index --index-info` that takes the files which differ from `from` to `to`.
    fn index_entries_between(&self, from: &str, to: &str) -> Result<Vec<u8>> {
        let mut git = self.repository.command(None);
        git.args(["diff-tree", "-r", "-z", "--no-renames", from, to]);
        let listed = self.repository.output(git).cannot("read the new commits")?;
        let fields: Vec<_> = listed.split(|byte| *byte == 0).collect();
        let mut entries = Vec::new();
        // Each path follows a field of the form `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`. A mode of zero removes it.
        for [description, path] in fields.as_chunks().0 {
            if let [_, mode, _, id, _] = description.split(|byte| *byte == b' ').collect::<Vec<_>>()[..] {
                entries.extend([mode, b" ", id, b"\t", path, b"\0"].concat());
            }
        }
        Ok(entries)
    }
}
