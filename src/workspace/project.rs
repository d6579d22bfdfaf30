//! A project's directory, together with the settings through which one task sees it.

use std::path::{Path, PathBuf};

use super::tree::FileTree;
use crate::config::paths::Paths;
use crate::domain::change::Digest;
use crate::domain::task::{Submitter, Task};
use crate::error::{ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::policy::files::FilePolicy;

/// What the workspace code needs to know about a task's project.
pub struct Project {
    pub root: PathBuf,
    /// The role's rules for which files are visible and writable.
    pub policy: FilePolicy,
    pub submitter: Submitter,
    /// Whether the task's sandboxes are on another machine.
    pub is_for_worker: bool,
    /// Stops long work on the project when the run is killed.
    pub cancel: CancelToken,
    /// The directory that holds the project's bases. All runs whose roles show the same files use the same directory.
    pub(super) bases: PathBuf,
}

impl Project {
    pub fn for_task(paths: &Paths, task: &Task) -> Result<Self> {
        let mut policy = FilePolicy::new(&task.role)?;
        // A hidden file must not reach a worker, and git's history would hold any that is or was tracked.
        policy.shows_git &= task.spec.on.is_none() || !policy.may_hide_tracked();
        let key = Digest::of(format!("{}\0{}", task.project.display(), policy.visibility_key()).as_bytes());
        let bases = paths.bases().join(key.short());
        Ok(Self {
            root: task.project.clone(),
            policy,
            submitter: task.submitter.clone(),
            is_for_worker: task.spec.on.is_some(),
            cancel: CancelToken::default(),
            bases,
        })
    }

    /// Returns the directory that holds the project's bases.
    pub fn bases(&self) -> &Path {
        &self.bases
    }

    pub fn with_cancel(self, cancel: CancelToken) -> Self {
        Self { cancel, ..self }
    }

    /// Opens the project's directory on the host.
    pub fn open(&self) -> Result<FileTree> {
        open(&self.root)
    }
}

/// Opens the project directory `root`, with a hint in the error if it has been moved.
pub fn open(root: &Path) -> Result<FileTree> {
    let opened = FileTree::open(root).cannot(format_args!("open the project {}", root.display()));
    opened.map_err(|error| match root.try_exists() {
        Ok(false) => error.hint("if it has been moved or renamed, run the command again with -C and its new path"),
        _ => error,
    })
}
