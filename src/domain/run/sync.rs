//! What a run remembers about its syncs, each of which merges the user's current files into its live sandbox.

use serde::{Deserialize, Serialize};

use crate::domain::change::Digest;
use crate::domain::is_default;
use crate::domain::path::RelPath;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncState {
    /// How many syncs have changed the sandbox.
    pub count: u32,
    /// The blob with the change from the base to the *reference*, which is the sandbox's files without the agent's
    /// unapplied work. Until the first sync, the reference is the base with the applied steps, and this is `None`.
    pub reference: Option<Digest>,
    /// The blob with the change that a sync has begun to write into the sandbox. It is not the agent's work.
    pub unfinished_write: Option<Digest>,
    /// How many of the run's steps were applied before the last sync.
    pub earlier_steps: usize,
    /// The files of steps that the user has committed, each with the number of steps that the commit includes.
    #[serde(skip_serializing_if = "is_default")]
    pub committed_files: Vec<(RelPath, usize)>,
    /// Why the last sync wrote nothing, if it failed.
    pub refusal: Option<String>,
    /// Whether the run syncs whenever its agent waits, if the user has said so since it began.
    pub is_automatic: Option<bool>,
}

impl SyncState {
    /// Returns whether the user has committed what the step at `index` did to `path`.
    pub fn is_committed(&self, index: usize, path: &RelPath) -> bool {
        self.committed_files.iter().any(|(committed, steps)| committed == path && index < *steps)
    }

    /// Records that only the first `count` steps are left after an undo.
    pub fn limit_steps(&mut self, count: usize) {
        self.earlier_steps = self.earlier_steps.min(count);
        for (_, steps) in &mut self.committed_files {
            *steps = count.min(*steps);
        }
    }
}
