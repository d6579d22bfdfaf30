//! A project as one task sees it.

use std::path::PathBuf;

use super::tree::Tree;
use crate::config::places::Places;
use crate::domain::change::Digest;
use crate::domain::task::{Submitter, Task};
use crate::error::{Attempt, Result};
use crate::policy::files::FilePolicy;

pub struct Project {
    pub root: PathBuf,
    pub policy: FilePolicy,
    pub submitter: Submitter,
    /// Holds the bases of all runs that see the same files of this project.
    pub(super) bases: PathBuf,
}

impl Project {
    pub fn of(places: &Places, task: &Task) -> Result<Self> {
        let policy = FilePolicy::new(&task.role)?;
        let key = Digest::of(format!("{}\0{}", task.project.display(), policy.sight_key()).as_bytes());
        let bases = places.bases().join(key.short());
        Ok(Self { root: task.project.clone(), policy, submitter: task.submitter.clone(), bases })
    }

    /// The real tree.
    pub fn open(&self) -> Result<Tree> {
        Tree::open(&self.root).cannot(format_args!("open the project {}", self.root.display()))
    }
}
