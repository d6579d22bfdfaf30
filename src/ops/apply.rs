//! Asking for a change to be applied. A runner does it.

use super::Context;
use super::target::Target;
use crate::domain::event::Event;
use crate::domain::outcome;
use crate::domain::run::{Phase, Run, RunKey, Stage, Verdict};
use crate::domain::task::{ApplyMode, Task, TaskState};
use crate::error::{Error, Result};
use crate::ipc::live::LiveRun;
use crate::ipc::spawn;

/// Gives the run, which is `Finished` again once the apply is over.
pub fn request(context: &Context, target: &Target, force: bool) -> Result<RunKey> {
    let store = &context.store;
    let key = store.atomically(|| {
        let target = target.reread(context)?;
        let run = open_change(&target.task, target.run.as_ref())?;
        if let Some(why) = needs_force(&target.task, run).filter(|_| !force) {
            let hint = format!(
                "read it with `checkrein diff {0}`; `checkrein apply {0} --force` takes it anyway",
                target.name()
            );
            return Err(Error::refused(format!("{} is not applied: {why}", target.name())).hint(hint));
        }
        let is_unsettled =
            |before: &Task| before.state.is_active() || matches!(before.state, TaskState::Review | TaskState::Unknown);
        let before: Vec<_> =
            store.ancestors(&target.task)?.into_iter().filter(is_unsettled).map(|before| before.id).collect();
        if !before.is_empty() && !force {
            return Err(Error::refused(format!(
                "{} is not applied: it comes after {}",
                target.name(),
                before.join(", ")
            ))
            .hint("apply those first, in that order, or discard them"));
        }
        // Flags from the run's last job must not act on this one.
        let live = LiveRun::of(&context.places, run.key);
        [live.kill(), live.pause()].iter().filter(|flag| flag.is_raised()).try_for_each(|flag| flag.set(false))?;
        store.record(
            run.key,
            Event::ApplyRequested { forced: force, unverified: run.verdict != Some(Verdict::Verified) },
        )?;
        store.update_run(run.key, |run| {
            (run.phase, run.starts, run.forced) = (Phase::Applying, 0, force);
            (run.apply_refusal, run.recheck) = (None, None);
        })?;
        Ok(run.key)
    })?;
    spawn::ensure_scheduler(&context.places)?;
    Ok(key)
}

/// The run, if it has a change that can still be applied or discarded. Otherwise why not.
pub fn open_change<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    let name = run.map_or_else(|| task.id.clone(), |run| task.run_id(run.number));
    let refuse = |why: &str| Error::refused(format!("{name} {why}"));
    match run {
        _ if task.state.is_active() => {
            Err(Error::refused(format!("{} is still {}", task.id, task.state)).hint("wait for it, or kill it"))
        }
        Some(run) if run.phase == Phase::Applying => Err(refuse("is being applied")),
        Some(run) if run.has_open_change() => Ok(run),
        Some(run) if run.stage == Some(Stage::Discarded) => Err(refuse("was discarded")),
        Some(run) if run.stage.is_some() => Err(refuse("has been applied already")),
        _ => Err(refuse("changed nothing")),
    }
}

/// Says so if the run was built on a change that is not in the project, and will not be.
pub fn lost_footing(store: &crate::store::Store, task: &Task, run: &Run) -> Result<Option<String>> {
    let mut absent = Vec::new();
    for before in store.ancestors(task)? {
        let runs = store.runs(before.key)?;
        // A retry that went on from a change has brought that in too.
        let applied = runs.iter().filter(|it| it.stage == Some(Stage::Confirmed));
        let landed: Vec<_> = applied
            .flat_map(|it| std::iter::successors(Some(it), |it| outcome::continued(it, &runs)))
            .map(|it| it.key)
            .collect();
        let ids = runs.iter().filter(|it| !landed.contains(&it.key)).map(|it| before.run_id(it.number));
        absent.extend(ids.filter(|id| run.built_on.contains(id)));
    }
    Ok((!absent.is_empty())
        .then(|| format!("it was built on the change of {}, which is not in the project", absent.join(" and "))))
}

/// Why only the developer's word can apply this change, if that is so.
pub fn needs_force(task: &Task, run: &Run) -> Option<String> {
    let reason = run.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    match (run.verdict, run.ending) {
        (Some(Verdict::Rejected), _) => Some(format!("it was rejected{reason}")),
        (None, ending) => Some(format!("it ended as {}{reason}", ending.map_or("unknown", |ending| ending.name()))),
        _ if task.contract.apply == ApplyMode::Never => Some("its task says apply = \"never\"".into()),
        _ if task.state == TaskState::Done => Some("another run of its task has been applied".into()),
        _ => None,
    }
}
