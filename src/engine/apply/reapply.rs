//! Detects that an applied change has vanished from the project, as it does after `git rebase --abort` or `git reset
//! --hard`.

use super::request::can_apply_while_live;
use crate::domain::change::Change;
use crate::domain::run::{Phase, Run};
use crate::engine::Engine;
use crate::engine::apply::changes;
use crate::engine::store::Store;
use crate::engine::tasks::target::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::workspace::blobs::BlobStore;
use crate::workspace::merge::{ChangeOrigin, MergeStyle, MergeTarget, Merger};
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
    let whole = changes::including_applied_steps(&engine.store, &run, &blobs)?;
    let merger = Merger::new(&project, &blobs, merge_style(&engine.store, &project, &blobs, &run)?);
    match merger.merge_cleanly(&project.open()?, &whole, ChangeOrigin::of(&run)) {
        Ok(missing) => Ok((!missing.files.is_empty()).then_some(run)),
        Err(conflict) if conflict.kind == ErrorKind::Refused => {
            let name = target.name();
            Err(Error::refused(format!("{name} has been applied already, and now {}", conflict.message))
                .hint(format!("`checkrein diff {name}` shows it, if you need to bring some of it back by hand")))
        }
        Err(error) => Err(error),
    }
}

/// Returns how an applied change is merged again. The user's drivers apply only if nothing of it is left in the project.
pub fn merge_style(store: &Store, project: &Project, blobs: &BlobStore, run: &Run) -> Result<MergeStyle> {
    let written = store.applied(run.key)?.iter().fold(Change::default(), |all, change| all.then(change));
    let tree = project.open()?;
    let origin = ChangeOrigin { resolutions: &[], ..ChangeOrigin::of(run) };
    let merger = Merger::new(project, blobs, MergeStyle::AdjacentEdits);
    let undo = merger.merge(&MergeTarget::tree(&tree), &written.inverse(), origin)?;
    let is_gone = !written.files.is_empty() && undo.change.files.is_empty() && undo.conflicts.is_empty();
    Ok(if is_gone { MergeStyle::AsGit } else { MergeStyle::WithoutDrivers })
}
