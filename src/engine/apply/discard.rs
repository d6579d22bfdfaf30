//! Turning a change down. It can still be read.

use crate::domain::event::Event;
use crate::domain::run::Stage;
use crate::engine::Engine;
use crate::engine::evidence;
use crate::engine::ipc::wake;
use crate::engine::runs;
use crate::engine::tasks::target::Target;
use crate::error::Result;

pub fn discard(engine: &Engine, target: &Target) -> Result<()> {
    let store = &engine.store;
    let run = store.transaction(|| {
        let target = target.reread(engine)?;
        let run = super::request::open_change(&target.task, target.run.as_ref())?;
        evidence::record(store, run.key, Event::Stage { stage: Stage::Discarded })?;
        runs::update(store, run.key, |run| run.discard(jiff::Timestamp::now()))
    })?;
    store.transaction(|| crate::engine::lessons::learn(store, &target.task, &run))?;
    for review in run.reviews().iter().filter(|review| review.approves.is_none()) {
        // It may end by itself meanwhile.
        let _ = Target::find(engine, &target.task.project, true, &review.task)
            .and_then(|reviewer| crate::engine::control::kill::kill(engine, &reviewer));
    }
    wake::announce(&engine.paths);
    Ok(())
}
