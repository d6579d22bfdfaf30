//! A long task's features as they stand, and the developer's word on a round.

use serde::Serialize;

use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::gate::{Gate, GateAnswer};
use crate::domain::round::Round;
use crate::domain::round::features::FeatureList;
use crate::domain::round::progress::RoundProgress;
use crate::domain::run::{Run, Stage, Verdict};
use crate::domain::task::{Task, attempts};
use crate::engine::evidence;
use crate::engine::runs;
use crate::engine::store::Store;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::blobs::BlobStore;

#[derive(Debug, Clone, Serialize)]
pub struct Known {
    pub id: String,
    pub description: String,
    pub check: Option<String>,
    pub passes: bool,
    /// It is the one that the round was given.
    pub active: bool,
    /// As the agents gave it.
    pub evidence: Vec<String>,
    /// What checkrein has for its passing.
    pub proof: Option<String>,
}

impl Known {
    pub fn sign(&self) -> &'static str {
        match (self.passes, self.active) {
            (true, _) => "✓",
            (false, true) => "●",
            (false, false) => "○",
        }
    }
}

pub fn list(blobs: &BlobStore, digest: Digest) -> Result<FeatureList> {
    FeatureList::parse(&blobs.get(digest).cannot("read the list of features")?)
        .map_err(|why| Error::host(format!("the stored list {why}")))
}

/// The list that holds after `run`, if it has one.
pub fn list_after(blobs: &BlobStore, run: &Run) -> Result<Option<FeatureList>> {
    let digest = |round: &Round| {
        round.next_list.filter(|_| run.is_accepted() && (!round.awaits_yes || round.is_initializer())).or(round.list)
    };
    run.round.as_ref().filter(|_| !run.is_pruned()).and_then(digest).map(|digest| list(blobs, digest)).transpose()
}

pub fn known(store: &Store, blobs: &BlobStore, task: &Task, run: &Run) -> Result<Vec<Known>> {
    let (runs, list) = (store.runs(task.key)?, list_after(blobs, run)?.unwrap_or_default());
    let checkpoints = attempts::lineage(run, &runs).into_iter().filter(|run| run.is_checkpoint()).collect();
    let (progress, given) =
        (RoundProgress { task, list: &list, checkpoints }, run.round.as_ref().and_then(|round| round.feature.as_ref()));
    let known = list.features.iter().map(|feature| Known {
        id: feature.id.clone(),
        description: feature.description.clone(),
        check: feature.check.clone(),
        passes: feature.passes,
        active: Some(&feature.id) == given,
        evidence: feature.evidence.clone(),
        proof: feature.passes.then(|| progress.proof(feature)),
    });
    Ok(known.collect())
}

/// A yes stands in for the check that a list, or a feature, cannot have. It makes the round a checkpoint.
pub fn sign_off(store: &Store, gate: &Gate, answer: &GateAnswer) -> Result<()> {
    let objection = (!answer.approved).then(|| answer.explanation());
    let (verdict, stage) =
        if answer.approved { (Verdict::Verified, Stage::Verified) } else { (Verdict::Rejected, Stage::Candidate) };
    [Event::Verdict { verdict, reason: objection.clone() }, Event::Stage { stage }]
        .into_iter()
        .try_for_each(|event| evidence::record(store, gate.run, event))?;
    let run = runs::update(store, gate.run, |run| {
        if let Some(round) = &mut run.round {
            round.awaits_yes = false;
        }
        run.record_sign_off(objection);
    })?;
    crate::engine::apply::automatic::apply_what_is_due(store, &store.task(run.task)?)
}
