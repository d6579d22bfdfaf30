//! Finds untracked files of which a repository has a copy all the same, as after `git stash -u` or an undone `git add`.

use std::collections::HashSet;
use std::path::Path;

use super::GitRepository;
use crate::domain::path::RelPath;
use crate::os::process::memory_file;

/// How many paths one git command is given.
const PATHS_PER_COMMAND: usize = 200;

impl GitRepository {
    /// Returns the untracked files that are in any stash.
    pub fn stashed_untracked_files(&self) -> Result<Vec<RelPath>, String> {
        let stashes =
            self.read(None, &["log", "--walk-reflogs", "--ignore-missing", "--format=%P", "refs/stash", "--"])?;
        let mut files = Vec::new();
        // A stash keeps untracked files in its third parent.
        for commit in String::from_utf8_lossy(&stashes).lines().filter_map(|parents| parents.split(' ').nth(2)) {
            let names = self.read(None, &["ls-tree", "-r", "-z", "--name-only", "--full-tree", commit])?;
            files.extend(names.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(RelPath::new));
        }
        Ok(files)
    }

    /// Returns those of `files` in `work_tree` whose content is stored, and is not that of a tracked file.
    pub fn stored_files(&self, work_tree: &Path, files: &[RelPath]) -> Result<Vec<RelPath>, String> {
        let mut stored = Vec::new();
        for files in files.chunks(PATHS_PER_COMMAND) {
            let mut hash = self.command(Some(work_tree));
            hash.args(["hash-object", "--no-filters", "--"])
                .args(files.iter().map(|file| work_tree.join(file.as_path())));
            let ids = memory_file(&self.output(hash)?).map_err(|error| error.to_string())?;
            let mut look_up = self.command(None);
            look_up.env("GIT_NO_LAZY_FETCH", "1").args(["cat-file", "--batch-check=%(objectname)"]).stdin(ids);
            let answers = String::from_utf8_lossy(&self.output(look_up)?).into_owned();
            let found = files.iter().zip(answers.lines()).filter(|(_, answer)| !answer.ends_with("missing"));
            stored.extend(found.map(|(file, id)| (file.clone(), id.to_owned())));
        }
        if !stored.is_empty() {
            // A `.env` often starts as a copy of a tracked example.
            let index = String::from_utf8_lossy(&self.read(Some(work_tree), &["ls-files", "--stage"])?).into_owned();
            let tracked: HashSet<_> = index.lines().filter_map(|line| line.split(' ').nth(1)).collect();
            stored.retain(|(_, id)| !tracked.contains(id.as_str()));
        }
        Ok(stored.into_iter().map(|(file, _)| file).collect())
    }

    fn read(&self, work_tree: Option<&Path>, arguments: &[&str]) -> Result<Vec<u8>, String> {
        let mut git = self.command(work_tree);
        git.args(arguments);
        self.output(git)
    }
}
