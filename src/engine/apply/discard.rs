//! Discards a change. A discarded change can still be read.

use super::{automatic, request};
use crate::domain::event::Event;
use crate::domain::run::Stage;
use crate::engine::control::{kill, scheduler};
use crate::engine::ipc::wake;
use crate::engine::tasks::target::Target;
use crate::engine::{Engine, evidence, lessons, runs};
use crate::error::Result;

/// Marks the change as discarded, and kills any reviewers that are still working on it.
pub fn discard(engine: &Engine, target: &Target) -> Result<()> {
    let store = &engine.store;
    let run = store.transaction(|| {
        let target = target.reread(engine)?;
        let run = request::require_undecided_change(&target.task, target.run.as_ref())?;
        evidence::record(store, run.key, Event::Stage { stage: Stage::Discarded })?;
        let run = runs::update(store, run.key, |run| run.discard(jiff::Timestamp::now()))?;
        if target.task.spec.group.is_some() {
            automatic::start_due_applies(&engine.paths, store, &target.task)?;
        }
        Ok(run)
    })?;
    store.transaction(|| lessons::suggest_lesson(&engine.paths, store, &target.task, &run))?;
    for review in run.reviews().iter().filter(|review| review.approves.is_none()) {
        // The kill fails if the reviewer has ended by itself meanwhile, which is fine.
        let _ = Target::find(engine, &target.task.project, true, &review.task)
            .and_then(|reviewer| kill::kill(engine, &reviewer));
    }
    wake::announce_change(&engine.paths);
    scheduler::revive(engine).map(drop)
}
