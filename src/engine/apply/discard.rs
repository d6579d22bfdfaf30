//! Turning a change down. It can still be read.

use crate::domain::event::Event;
use crate::domain::run::Stage;
use crate::engine::Context;
use crate::engine::ipc::wake;
use crate::engine::tasks::target::Target;
use crate::error::Result;

pub fn discard(context: &Context, target: &Target) -> Result<()> {
    let store = &context.store;
    let run = store.transaction(|| {
        let target = target.reread(context)?;
        let run = super::request::open_change(&target.task, target.run.as_ref())?;
        store.record(run.key, Event::Stage { stage: Stage::Discarded })?;
        store.update_run(run.key, |run| {
            (run.stage, run.apply_refusal) = (Some(Stage::Discarded), None);
            (run.decided_at, run.held_back) = (Some(jiff::Timestamp::now()), None);
        })
    })?;
    store.transaction(|| crate::engine::lessons::learn(store, &target.task, &run))?;
    for review in run.reviews.iter().filter(|review| review.approves.is_none()) {
        // It may end by itself meanwhile.
        let _ = Target::find(context, &target.task.project, true, &review.task)
            .and_then(|reviewer| crate::engine::control::kill::kill(context, &reviewer));
    }
    wake::announce(&context.paths);
    Ok(())
}
