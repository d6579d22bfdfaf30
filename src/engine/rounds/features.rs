//! The current state of a long task's features, and the user's approval of a round.

use serde::Serialize;

use crate::config::paths::Paths;
use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::gate::{Gate, GateAnswer};
use crate::domain::round::features::FeatureList;
use crate::domain::round::progress::RoundProgress;
use crate::domain::run::{Run, Stage, Verdict};
use crate::domain::task::{Task, attempts};
use crate::engine::apply::automatic;
use crate::engine::store::Store;
use crate::engine::{evidence, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::blobs::BlobStore;

/// One feature of a long task, as the front ends show it.
#[derive(Debug, Clone, Serialize)]
pub struct FeatureStatus {
    pub id: String,
    pub description: String,
    pub check: Option<String>,
    pub passes: bool,
    /// Whether this is the feature that the round was assigned.
    pub active: bool,
    /// What the agents cite to show that the feature works, such as paths of files.
    pub evidence: Vec<String>,
    /// How checkrein knows that the feature passes.
    pub proof: Option<String>,
}

impl FeatureStatus {
    /// Returns the symbol that shows the feature's state in a list.
    pub fn symbol(&self) -> &'static str {
        match (self.passes, self.active) {
            (true, _) => "✓",
            (false, true) => "●",
            (false, false) => "○",
        }
    }
}

/// Reads a stored feature list.
pub fn load_list(blobs: &BlobStore, digest: Digest) -> Result<FeatureList> {
    FeatureList::parse_stored(&blobs.get(digest).cannot("read the list of features")?)
        .map_err(|why| Error::host(format!("the stored list {why}")))
}

/// Returns the feature list that is in force after `run`, if it has one.
pub fn list_after(blobs: &BlobStore, run: &Run) -> Result<Option<FeatureList>> {
    let Some(round) = &run.round else { return Ok(None) };
    if run.is_pruned() {
        return Ok(None);
    }
    let is_new_list_in_force = run.is_accepted() && (!round.awaits_approval || round.is_initializer());
    let digest = if is_new_list_in_force { round.next_list.or(round.list) } else { round.list };
    digest.map(|digest| load_list(blobs, digest)).transpose()
}

/// Returns the state of each feature after `run`.
pub fn statuses(store: &Store, blobs: &BlobStore, task: &Task, run: &Run) -> Result<Vec<FeatureStatus>> {
    let runs = store.runs(task.key)?;
    let list = list_after(blobs, run)?.unwrap_or_default();
    let checkpoints = attempts::lineage(run, &runs).into_iter().filter(|run| run.is_checkpoint()).collect();
    let progress = RoundProgress { task, list: &list, checkpoints };
    let assigned = run.round.as_ref().and_then(|round| round.feature.as_ref());
    let features = list.features.iter().map(|feature| FeatureStatus {
        id: feature.id.clone(),
        description: feature.description.clone(),
        check: feature.check.clone(),
        passes: feature.passes,
        active: Some(&feature.id) == assigned,
        evidence: feature.evidence.clone(),
        proof: feature.passes.then(|| progress.proof(feature)),
    });
    Ok(features.collect())
}

/// Records the user's answer to a round's gate. No check can verify a new feature list, or a feature without a check,
/// so the user's approval counts as the verdict and makes the round a checkpoint.
pub fn record_approval(paths: &Paths, store: &Store, gate: &Gate, answer: &GateAnswer) -> Result<()> {
    let objection = (!answer.approved).then(|| answer.explanation());
    let (verdict, stage) =
        if answer.approved { (Verdict::Verified, Stage::Verified) } else { (Verdict::Rejected, Stage::Candidate) };
    evidence::record(store, gate.run, Event::Verdict { verdict, reason: objection.clone() })?;
    evidence::record(store, gate.run, Event::Stage { stage })?;
    let run = runs::update(store, gate.run, |run| {
        if let Some(round) = &mut run.round {
            round.awaits_approval = false;
        }
        run.record_round_approval(objection);
    })?;
    automatic::start_due_applies(paths, store, &store.task(run.task)?)
}
