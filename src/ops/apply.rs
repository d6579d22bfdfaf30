//! Asking for a change to be applied, or undone. A runner does it.

use super::Context;
use super::target::Target;
use crate::domain::event::Event;
use crate::domain::outcome;
use crate::domain::review::{Order, Part};
use crate::domain::run::{Phase, Run, RunKey, Stage, Verdict};
use crate::domain::task::{ApplyMode, Task, TaskState};
use crate::error::{Error, Result};
use crate::ipc::live::LiveRun;
use crate::ipc::spawn;
use crate::store::Store;
use crate::workspace::apply::Applier;
use crate::workspace::part;

/// Gives the run, which is `Finished` again once the apply is over.
pub fn request(context: &Context, target: &Target, force: bool, part: Part) -> Result<RunKey> {
    let store = &context.store;
    let key = store.atomically(|| {
        let target = target.reread(context)?;
        let run = appliable(&target.task, target.run.as_ref())?;
        part::take(&store.change(run.key)?, &part, &context.blobs())?;
        if let Some(why) = needs_force(&target.task, run).filter(|_| !force) {
            let hint = format!(
                "read it with `checkrein diff {0}`; `checkrein apply {0} --force` takes it anyway",
                target.name()
            );
            return Err(Error::refused(format!("{} is not applied: {why}", target.name())).hint(hint));
        }
        let before = unsettled_before(store, &target.task)?;
        if !before.is_empty() && !force {
            return Err(Error::refused(format!(
                "{} is not applied: it comes after {}",
                target.name(),
                before.join(", ")
            ))
            .hint("apply those first, in that order, or discard them"));
        }
        let unverified = run.verdict != Some(Verdict::Verified);
        store.record(run.key, Event::ApplyRequested { forced: force, unverified, part: part.clone() })?;
        store.update_run(run.key, |run| run.forced = force)?;
        hand_over(context, run.key, Order::Apply { part, is_automatic: false })
    })?;
    spawn::ensure_scheduler(&context.places)?;
    super::keys::offer(context);
    Ok(key)
}

/// Asks for the last apply of a run to be taken back. A task alone means the last of its runs that was applied.
pub fn undo(context: &Context, target: &Target) -> Result<RunKey> {
    let (store, name) = (&context.store, target.name());
    let key = store.atomically(|| {
        let (task, mut runs) = (store.task(target.task.key)?, store.runs(target.task.key)?);
        super::retry::hindrance(&task, &runs).map_or(Ok(()), Err)?;
        runs.retain(|run| !target.is_exact || target.run.as_ref().is_some_and(|named| named.key == run.key));
        let run = runs.iter().filter(|run| run.stage == Some(Stage::Confirmed)).max_by_key(|run| run.decided_at);
        let run = run.ok_or_else(|| Error::refused(format!("{name} is not applied, so there is nothing to undo")))?;
        still_kept(&task, run)?;
        store.record(run.key, Event::UndoRequested)?;
        hand_over(context, run.key, Order::Undo)
    })?;
    spawn::ensure_scheduler(&context.places).map(|()| key)
}

/// A write whose runner died counts if it was recorded, and is otherwise as if it had never begun.
pub fn recover(store: &Store, applier: &Applier<'_>) -> Result<()> {
    match applier.unfinished()? {
        Some((run, number)) if store.run(run)?.writes >= number => applier.close(),
        Some((run, _)) => applier.take_back().and_then(|()| store.update_run(run, Run::take_back_stage).map(drop)),
        None => Ok(()),
    }
}

fn hand_over(Context { places, store }: &Context, run: RunKey, order: Order) -> Result<RunKey> {
    // Flags from the run's last job must not act on this one.
    let live = LiveRun::of(places, run);
    [live.kill(), live.pause()].iter().filter(|flag| flag.is_raised()).try_for_each(|flag| flag.set(false))?;
    give(store, run, order).map(|()| run)
}

pub(super) fn give(store: &Store, run: RunKey, order: Order) -> Result<()> {
    store
        .update_run(run, |run| {
            (run.phase, run.starts, run.order) = (Phase::Applying, 0, Some(order));
            (run.apply_refusal, run.recheck) = (None, None);
        })
        .map(drop)
}

/// The tasks that `task` comes after, and whose changes may yet be applied.
pub(super) fn unsettled_before(store: &Store, task: &Task) -> Result<Vec<String>> {
    let is_unsettled =
        |before: &Task| before.state.is_active() || matches!(before.state, TaskState::Review | TaskState::Unknown);
    Ok(store.ancestors(task)?.into_iter().filter(is_unsettled).map(|before| before.id).collect())
}

pub fn still_kept(task: &Task, run: &Run) -> Result<()> {
    let removed = || {
        Error::refused(format!("the change and evidence of {} have been removed", task.run_id(run.number)))
            .hint("[retention] in config.toml says how long they are kept")
    };
    if run.is_pruned { Err(removed()) } else { Ok(()) }
}

/// Like [`open_change`]. One that was undone can be applied again, as can the rest of one that was taken in part.
pub fn appliable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    let again = run.filter(|run| {
        (run.is_partial || run.stage == Some(Stage::Undone)) && run.phase == Phase::Finished && !task.state.is_active()
    });
    let run = again.map_or_else(|| open_change(task, run), Ok)?;
    still_kept(task, run).map(|()| run)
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
        Some(run) if run.stage == Some(Stage::Undone) => Err(refuse("was undone")),
        Some(run) if run.is_partial => {
            Err(refuse("has been applied in part, and the rest stays out until you apply it"))
        }
        Some(run) if run.stage.is_some() => Err(refuse("has been applied already")),
        _ => Err(refuse("changed nothing")),
    }
}

/// Says so if a task that comes after this one has been applied.
pub fn built_upon(store: &Store, task: &Task) -> Result<Option<String>> {
    let later: Vec<_> = store
        .entries(TaskState::Done)?
        .into_iter()
        .filter(|it| it.ticket.after.contains(&task.key) && it.ticket.reviews.is_none())
        .map(|it| it.id)
        .collect();
    Ok((!later.is_empty()).then(|| format!("{} came after it, and may need its change", later.join(" and "))))
}

/// Says so if the run was built on a change that is not in the project, and will not be.
pub fn lost_footing(store: &Store, task: &Task, run: &Run) -> Result<Option<String>> {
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
        _ if task.state == TaskState::Done && !run.is_partial => {
            Some("another run of its task has been applied".into())
        }
        _ => None,
    }
}
