//! The different views of a run's change.
//!
//! A live run can be applied several times. Each such *step* is a change of its own, stored in a blob, that starts
//! where the step before it ended. The run's stored change is what the agent did after the last step.

use crate::domain::change::{Change, Digest};
use crate::domain::run::Run;
use crate::domain::task::attempts;
use crate::engine::store::Store;
use crate::error::{ErrorContext, Result};
use crate::workspace::blobs::BlobStore;
use crate::workspace::merge::MergeStyle;

/// Stores a change as a blob, and syncs it to the disk.
pub fn save(blobs: &BlobStore, change: &Change) -> Result<Digest> {
    let json = serde_json::to_vec(change).cannot("encode the change")?;
    let digest = blobs.put(&json[..]).cannot("store the change")?;
    blobs.sync().cannot("store the change")?;
    Ok(digest)
}

/// Reads a change that [`save`] has stored.
pub fn load(blobs: &BlobStore, digest: Digest) -> Result<Change> {
    serde_json::from_slice(&blobs.get(digest).cannot("read a stored change")?).cannot("read a stored change")
}

/// Returns the change that the run took over from an earlier run.
pub fn carried(blobs: &BlobStore, run: &Run) -> Result<Change> {
    match run.start.carried_change_blob {
        Some(digest) => load(blobs, digest),
        None => Ok(Change::default()),
    }
}

/// Returns all of the run's steps combined into one change.
pub fn applied_steps(blobs: &BlobStore, run: &Run) -> Result<Change> {
    let mut combined = Change::default();
    for step in run.steps() {
        combined = combined.then(&load(blobs, *step)?);
    }
    Ok(combined)
}

/// Returns everything that a finished run has changed: its steps, and then its stored change.
pub fn including_applied_steps(store: &Store, run: &Run, blobs: &BlobStore) -> Result<Change> {
    Ok(applied_steps(blobs, run)?.then(&store.change(run.key)?))
}

/// Returns the change to show to the user: what is left to decide on, or the whole change once all of it is applied.
pub fn for_display(store: &Store, run: &Run, blobs: &BlobStore) -> Result<Change> {
    if run.is_all_in_working_tree() { including_applied_steps(store, run, blobs) } else { store.change(run.key) }
}

/// Returns the earlier runs that `run` continues, each with the work that `run` did not take over because it had
/// already been applied. The oldest comes first.
pub fn applied_before(store: &Store, run: &Run, blobs: &BlobStore) -> Result<Vec<(Run, Change)>> {
    let runs = store.runs(run.task)?;
    let mut applied = Vec::new();
    for earlier in attempts::lineage(run, &runs) {
        if earlier.key == run.key || !earlier.is_in_working_tree() || run.shares_base_with(earlier) {
            continue;
        }
        let change = if earlier.is_all_in_working_tree() {
            including_applied_steps(store, earlier, blobs)?
        } else {
            applied_steps(blobs, earlier)?
        };
        applied.push((earlier.clone(), change));
    }
    Ok(applied)
}

/// Returns how the run's change is merged with the project, which may have a part of it already.
pub fn merge_style(run: &Run) -> MergeStyle {
    if run.is_partial() || run.is_all_in_working_tree() { MergeStyle::WithoutDrivers } else { MergeStyle::AsGit }
}
