//! Detects a git operation that the user has started and not finished, such as a rebase that has stopped at a conflict.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use super::GitRepository;
use crate::domain::change::Change;
use crate::domain::task::Submitter;

/// The files that git keeps in its directory during each operation, with the operation's name. The first that exists
/// counts.
pub const MARKERS: [(&str, &str); 9] = [
    ("rebase-merge", "a rebase"),
    ("rebase-apply/applying", "`git am`"),
    ("rebase-apply", "a rebase"),
    ("MERGE_HEAD", "a merge"),
    ("SQUASH_MSG", "a squash merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
    ("sequencer", "a cherry-pick or a revert"),
    ("BISECT_LOG", "a bisect"),
];

/// Returns whether the operation with this marker goes through several commits, so that it can stop at an early one.
pub fn has_several_steps(marker: &str) -> bool {
    marker.starts_with("rebase-") || ["sequencer", "BISECT_LOG"].contains(&marker)
}

/// An extra marker for repositories whose refs are in a reftable, where `CHERRY_PICK_HEAD` and `REVERT_HEAD` are not
/// files.
const REFTABLE_MARKER: (&str, &str) = ("MERGE_MSG", "a cherry-pick or a revert");

/// An unfinished git operation in one of the user's work trees.
pub struct GitOperation {
    name: &'static str,
    work_tree: PathBuf,
    /// A file that exists for as long as the operation lasts.
    pub marker: PathBuf,
}

impl GitOperation {
    /// Returns an unfinished operation in the repository that contains `project`, or in a nested one that `change`
    /// writes to.
    pub fn in_progress(project: &Path, submitter: &Submitter, change: &Change) -> Option<Self> {
        let outer = project.ancestors().find_map(|directory| GitRepository::open(directory, submitter));
        let directories: BTreeSet<_> = change.files.iter().flat_map(|file| file.path.directories()).collect();
        let nested = directories
            .iter()
            .filter_map(|directory| GitRepository::open(&project.join(directory.as_path()), submitter));
        outer.into_iter().chain(nested).find_map(Self::detect)
    }

    fn detect(repository: GitRepository) -> Option<Self> {
        let reftable_marker = repository.git_dir.join("reftable").is_dir().then_some(REFTABLE_MARKER);
        let mut markers =
            MARKERS.into_iter().chain(reftable_marker).map(|(file, name)| (repository.git_dir.join(file), name));
        let (marker, name) = markers.find(|(marker, _)| marker.exists())?;
        Some(Self { name, marker, work_tree: repository.work_tree })
    }
}

impl fmt::Display for GitOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "git is in the middle of {} in {}", self.name, self.work_tree.display())
    }
}
