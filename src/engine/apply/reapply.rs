//! Detects that an applied change has vanished from the project, as it does after `git rebase --abort` or `git reset
//! --hard`.

use super::request::can_apply_while_live;
use crate::domain::run::{Phase, Run};
use crate::engine::Engine;
use crate::engine::apply::changes;
use crate::engine::tasks::target::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::workspace::merge;
use crate::workspace::project::Project;

/// Returns the target's run if it has nothing new to apply, and the project lacks some of what it applied before.
pub fn run_with_vanished_change(engine: &Engine, target: &Target) -> Result<Option<Run>> {
    let target = target.reread(engine)?;
    let task = &target.task;
    let blobs = engine.blobs();
    let Some(run) = target.run.clone().filter(|run| run.is_in_working_tree() && !run.is_pruned()) else {
        return Ok(None);
    };
    let has_nothing_new = if can_apply_while_live(task, &run) {
        super::diff::diff(engine, task, &run)?.change.files.is_empty()
    } else {
        run.is_all_in_working_tree()
            && run.phase() == Phase::Finished
            && (!task.state.is_active() || run.is_checkpoint())
    };
    if !has_nothing_new {
        return Ok(None);
    }
    let project = Project::for_task(&engine.paths, task)?;
    match merge::merge_onto(
        &project.open()?,
        &project,
        &changes::including_applied_steps(&engine.store, &run, &blobs)?,
        &blobs,
    ) {
        Ok(missing) => Ok((!missing.files.is_empty()).then_some(run)),
        Err(conflict) if conflict.kind == ErrorKind::Refused => {
            let name = target.name();
            Err(Error::refused(format!("{name} has been applied already, and now {}", conflict.message))
                .hint(format!("`checkrein diff {name}` shows it, if you need to bring some of it back by hand")))
        }
        Err(error) => Err(error),
    }
}
