//! What was applied of a run while it was live. Each step is a change in a blob, from where the one before it ended.

use super::Store;
use crate::domain::change::{Change, Digest};
use crate::domain::run::{Run, outcome};
use crate::error::{ErrorContext, Result};
use crate::workspace::blobs::Blobs;

pub fn put(blobs: &Blobs, change: &Change) -> Result<Digest> {
    let digest = blobs.put(super::to_json(change)?.as_bytes()).cannot("store the change")?;
    blobs.sync().cannot("store the change").map(|()| digest)
}

pub fn get(blobs: &Blobs, digest: Digest) -> Result<Change> {
    serde_json::from_slice(&blobs.get(digest).cannot("read a stored change")?).cannot("read a stored change")
}

/// What it began with of an earlier run's change.
pub fn carried(blobs: &Blobs, run: &Run) -> Result<Change> {
    run.carried.map_or(Ok(Change::default()), |digest| get(blobs, digest))
}

/// All of its steps as one.
pub fn taken(blobs: &Blobs, run: &Run) -> Result<Change> {
    run.steps.iter().try_fold(Change::default(), |all, step| Ok(all.then(&get(blobs, *step)?)))
}

impl Store {
    /// All that a finished run has made different.
    pub fn whole_change(&self, run: &Run, blobs: &Blobs) -> Result<Change> {
        Ok(taken(blobs, run)?.then(&self.change(run.key)?))
    }

    /// What `run` goes on from and did not carry, since it had been applied. Oldest first, each with its run.
    pub fn applied_before(&self, run: &Run, blobs: &Blobs) -> Result<Vec<(Run, Change)>> {
        let runs = self.runs(run.task)?;
        let applied = |earlier: &Run| {
            let change =
                if earlier.is_all_in_tree() { self.whole_change(earlier, blobs) } else { taken(blobs, earlier) };
            change.map(|change| (earlier.clone(), change))
        };
        outcome::lineage(run, &runs)
            .into_iter()
            .filter(|earlier| {
                earlier.key != run.key && earlier.is_in_tree() && (run.round.is_none() || earlier.source != run.source)
            })
            .map(applied)
            .collect()
    }

    /// Its change, less that of a checkpoint from the same base which has been applied.
    pub fn unapplied(&self, run: &Run) -> Result<Change> {
        let others = if run.round.is_some() { self.runs(run.task)? } else { Vec::new() };
        let applied =
            others.iter().filter(|other| other.key != run.key && other.source == run.source && other.is_all_in_tree());
        let taken = applied.max_by_key(|other| other.decided_at).map(|other| self.change(other.key)).transpose()?;
        Ok(self.change(run.key)?.since(&taken.unwrap_or_default()))
    }

    /// What has yet to be decided on, and once nothing has, all of it.
    pub fn shown_change(&self, run: &Run, blobs: &Blobs) -> Result<Change> {
        if run.is_all_in_tree() { self.whole_change(run, blobs) } else { self.change(run.key) }
    }
}
