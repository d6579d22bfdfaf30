//! The different views of a run's change.
//!
//! A live run can be applied several times. Each such *step* is a change of its own, stored in a blob, that starts
//! where the step before it ended, unless a sync has come between the two. The run's stored change is what the agent did after the last step.

use crate::domain::change::{Change, Digest};
use crate::domain::path::RelPath;
use crate::domain::review::ChangeSelection;
use crate::domain::run::Run;
use crate::domain::task::{Task, attempts};
use crate::engine::store::Store;
use crate::engine::{branches, rounds};
use crate::error::{ErrorContext, Result};
use crate::workspace::blobs::BlobStore;
use crate::workspace::collect::Reference;
use crate::workspace::merge::{MergeStyle, replay};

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

/// Returns the work of `first` and then `next` as one change, without what a sync has brought in between them.
pub fn join(blobs: &BlobStore, first: &Change, next: &Change) -> Result<Change> {
    replay::join(first, next, blobs).cannot("combine the steps of the change")
}

/// Returns all of the run's steps combined into one change.
pub fn applied_steps(blobs: &BlobStore, run: &Run) -> Result<Change> {
    applied_steps_where(blobs, run, |_, _| true)
}

/// Combines the run's steps, with only the files for which `keeps` is true. It is given the step's index.
pub fn applied_steps_where(blobs: &BlobStore, run: &Run, keeps: impl Fn(usize, &RelPath) -> bool) -> Result<Change> {
    let mut combined = Change::default();
    for (index, step) in run.steps().iter().enumerate() {
        let mut step = load(blobs, *step)?;
        step.files.retain(|file| keeps(index, &file.path));
        combined = join(blobs, &combined, &step)?;
    }
    Ok(combined)
}

/// Returns everything that a finished run has changed: its steps, and then its stored change.
pub fn including_applied_steps(store: &Store, run: &Run, blobs: &BlobStore) -> Result<Change> {
    join(blobs, &applied_steps(blobs, run)?, &store.change(run.key)?)
}

/// Returns the files that the run's own change starts from.
pub fn reference(blobs: &BlobStore, run: &Run) -> Result<Reference> {
    let Some(synced) = run.sync.reference else {
        return Ok(Reference { change: applied_steps(blobs, run)?, ..Reference::default() });
    };
    let unfinished_write = run.sync.unfinished_write.map(|write| load(blobs, write)).transpose()?.unwrap_or_default();
    Ok(Reference { change: load(blobs, synced)?, is_synced: true, unfinished_write })
}

/// Stores the reference of a synced run as it is once `step` is applied. Returns `None` for any other run.
pub fn reference_with_step(blobs: &BlobStore, run: &Run, step: &Change) -> Result<Option<Digest>> {
    run.sync.reference.map(|reference| save(blobs, &load(blobs, reference)?.then_keeping_paths(step))).transpose()
}

/// Stores the reference of a synced run as it is once `step` is undone. Returns `None` for any other run.
pub fn reference_without_step(blobs: &BlobStore, run: &Run, step: &Change) -> Result<Option<Digest>> {
    let Some(reference) = run.sync.reference else { return Ok(None) };
    let mut reference = load(blobs, reference)?;
    for file in &mut reference.files {
        if let Some(applied) = step.file(&file.path) {
            file.new =
                replay::take_out(applied, file.new, blobs).cannot("take the step out of the sandbox's reference")?;
        }
    }
    save(blobs, &reference).map(Some)
}

/// Returns the change to show to the user: what is left to decide on, or the whole change once all of it is applied.
pub fn for_display(store: &Store, run: &Run, blobs: &BlobStore) -> Result<Change> {
    if run.is_all_in_working_tree() { including_applied_steps(store, run, blobs) } else { store.change(run.key) }
}

/// Returns the change of a finished run from which `selection` chooses what to write to the working tree.
pub fn for_working_tree(
    store: &Store,
    blobs: &BlobStore,
    task: &Task,
    run: &Run,
    selection: &ChangeSelection,
) -> Result<Change> {
    let change = rounds::unapplied_change(store, run)?;
    // A selection counts the hunks of the run's own change.
    if selection.is_whole() { branches::with_work_on_branch(store, blobs, task, run, change) } else { Ok(change) }
}

/// Returns the part of the work of `earlier` that is on the branch which `run` continues.
pub fn on_continued_branch(blobs: &BlobStore, run: &Run, earlier: &Run) -> Result<Option<Change>> {
    let branch = earlier.branches().iter().find(|branch| run.start.continued_branch.as_ref() == Some(&branch.name));
    branch.map(|branch| load(blobs, branch.change)).transpose()
}

/// Returns the earlier runs that `run` continues, each with the work that `run` did not take over because it had
/// already been applied. Work on the branch that `run` continues is left out. The oldest comes first.
pub fn applied_before(store: &Store, run: &Run, blobs: &BlobStore) -> Result<Vec<(Run, Change)>> {
    let runs = store.runs(run.task)?;
    let mut applied = Vec::new();
    for earlier in attempts::lineage(run, &runs) {
        let on_branch = if earlier.key == run.key || earlier.is_pruned() {
            None
        } else {
            on_continued_branch(blobs, run, earlier)?
        };
        if on_branch.is_some() {
            applied.clear();
        }
        if earlier.key == run.key || !earlier.is_in_working_tree() || run.shares_base_with(earlier) {
            continue;
        }
        let on_branch = on_branch.unwrap_or_default();
        let change = if earlier.is_all_in_working_tree() {
            including_applied_steps(store, earlier, blobs)?.since(&on_branch)
        } else {
            let mut steps = applied_steps(blobs, earlier)?;
            steps.files.retain(|file| on_branch.file(&file.path).is_none());
            steps
        };
        applied.push((earlier.clone(), change));
    }
    Ok(applied)
}

/// Returns how the run's change is merged with the project, which may have a part of it already.
pub fn merge_style(run: &Run) -> MergeStyle {
    if run.is_partial() || run.is_all_in_working_tree() { MergeStyle::WithoutDrivers } else { MergeStyle::AsGit }
}
