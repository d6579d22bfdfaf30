//! Asking for a change to be applied, or undone. A runner does it.

use std::path::Path;

use crate::config::paths::Paths;
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::review::{ChangeSelection, Order};
use crate::domain::run::{Phase, Run, RunId, Stage, Verdict, outcome};
use crate::domain::task::{ApplyMode, Task, TaskState};
use crate::engine::Context;
use crate::engine::ipc::live::LiveRun;
use crate::engine::ipc::spawn;
use crate::engine::store::Store;
use crate::engine::tasks::target::Target;
use crate::error::{Error, Result};
use crate::os::cancel::Cancel;
use crate::sandbox::file_lease;
use crate::workspace::apply::Applier;
use crate::workspace::blobs::Blobs;
use crate::workspace::part;

/// An order that a runner has been given.
#[derive(Clone, Copy)]
pub struct OperationHandle {
    pub run: RunId,
    writes: u32,
}

pub fn request(context: &Context, target: &Target, force: bool, part: ChangeSelection) -> Result<OperationHandle> {
    let vanished = if part.is_whole() { super::reapply::vanished_run(context, target)? } else { None };
    take(context, target, force, &part.clone(), |target| {
        // The run must not have moved on since the project was compared with it.
        let is_reapply = vanished.zip(target.run.as_ref()).is_some_and(|(seen, run)| {
            seen.key == run.key && seen.writes == run.writes && seen.phase == run.phase && run.order.is_none()
        });
        if !is_reapply {
            appliable(&target.task, target.run.as_ref())?;
        }
        Ok(Order::Apply { part, is_automatic: false, is_reapply })
    })
}

/// Asks for a change to be taken. `order` says where to, or why that cannot be.
pub fn take(
    context: &Context,
    target: &Target,
    force: bool,
    part: &ChangeSelection,
    order: impl FnOnce(&Target) -> Result<Order>,
) -> Result<OperationHandle> {
    let store = &context.store;
    // Reading a live change takes too long for the store to be held meanwhile.
    let so_far = target.reread(context)?.run.filter(|run| takes_snapshots(&target.task, run));
    let so_far = so_far.map(|run| super::diff::diff(context, &target.task, &run)).transpose()?;
    let given = store.transaction(|| {
        let target = target.reread(context)?;
        let (order, name, run) = (order(&target)?, target.name(), target.run.clone().unwrap_or_default());
        match &so_far {
            _ if matches!(order, Order::Apply { is_reapply: true, .. }) => Change::default(),
            Some(diff)
                if diff.change.files.is_empty() && (run.steps.is_empty() || matches!(order, Order::Apply { .. })) =>
            {
                let since = if run.steps.is_empty() { "so far" } else { "since it was last applied" };
                return Err(Error::refused(format!("{name} has changed nothing {since}")));
            }
            Some(diff) => part::take(&diff.change, part, &diff.blobs)?,
            None => part::take(&store.change(run.key)?, part, &context.blobs())?,
        };
        if let Some(why) = needs_force(&target.task, &run).filter(|_| !force) {
            let hint =
                format!("read it with `checkrein diff {name}`; `checkrein apply {name} --force` takes it anyway");
            return Err(Error::refused(format!("{name} is not applied: {why}")).hint(hint));
        }
        let before = unsettled_before(store, &target.task)?;
        if !before.is_empty() && !force {
            return Err(Error::refused(format!("{name} is not applied: it comes after {}", before.join(", ")))
                .hint("apply those first, in that order, or discard them"));
        }
        let unverified = if run.is_live() {
            force || !target.task.spec.is_checked()
        } else {
            run.verdict != Some(Verdict::Verified)
        };
        store.record(run.key, Event::ApplyRequested { forced: force, unverified, part: part.clone() })?;
        store.update_run(run.key, |run| run.forced = force)?;
        hand_over(context, &run, order)
    })?;
    given.set_going(context)
}

/// Asks for the last apply of a run to be taken back. A task alone means the last of its runs that was applied.
pub fn undo(context: &Context, target: &Target) -> Result<OperationHandle> {
    let (store, name) = (&context.store, target.name());
    let given = store.transaction(|| {
        let (task, mut runs) = (store.task(target.task.key)?, store.runs(target.task.key)?);
        match runs.last().filter(|run| takes_snapshots(&task, run)) {
            Some(live) => runs = vec![appliable(&task, Some(live))?.clone()],
            // A long task's rounds do not go by the working tree.
            None if task.spec.features.is_some() && runs.iter().all(|run| run.phase != Phase::Applying) => {}
            None => crate::engine::tasks::retry::block_reason(&task, &runs).map_or(Ok(()), Err)?,
        }
        runs.retain(|run| !target.is_exact || target.run.as_ref().is_some_and(|named| named.key == run.key));
        let Some(run) = runs.iter().filter(|run| run.is_in_tree()).max_by_key(|run| run.decided_at.or(run.ended_at))
        else {
            let branch = runs.iter().rev().find_map(|run| run.branch.as_ref());
            let hints = branch.map(|it| format!("it is on the branch {}, which is yours to delete with git", it.name));
            let error = Error::refused(format!("{name} is not applied, so there is nothing to undo"));
            return Err(Error { hints: hints.into_iter().collect(), ..error });
        };
        still_kept(&task, run)?;
        store.record(run.key, Event::UndoRequested)?;
        hand_over(context, run, Order::Undo)
    })?;
    given.set_going(context)
}

impl OperationHandle {
    pub fn set_going(self, context: &Context) -> Result<Self> {
        spawn::ensure_scheduler(&context.paths)?;
        LiveRun::of(&context.paths, self.run).wake();
        crate::engine::agents::keys::offer(context);
        Ok(self)
    }

    /// Waits until it has been dealt with, and gives the run then, with the reason if it was not carried out.
    pub fn wait(self, context: &Context, mut look: impl FnMut(&Run)) -> Result<(Run, Option<String>)> {
        let is_over = |run: &Run| run.phase != Phase::Applying && (run.order.is_none() || run.writes > self.writes);
        let run = crate::engine::tasks::wait::until(context, None, |_| {
            context.store.run(self.run).map(|run| Some(run).inspect(&mut look).filter(is_over))
        })?;
        let run = run.unwrap_or_default();
        let refusal =
            (run.writes == self.writes).then(|| run.apply_refusal.clone().unwrap_or("the run ended first".into()));
        Ok((run, refusal))
    }
}

/// Takes the project's apply lock, then settles any write that a crashed runner left behind. Such a write stands if it
/// was recorded, and is rolled back otherwise.
pub fn lock_project<'a>(
    paths: &Paths,
    store: &Store,
    blobs: &'a Blobs,
    project: &Path,
    cancel: &Cancel,
) -> Result<Applier<'a>> {
    let applier = Applier::lock(paths, project, blobs, cancel, file_lease::keep_writers_out)?;
    match applier.unfinished()? {
        Some((run, number)) if store.run(run)?.writes >= number => applier.close()?,
        Some((run, _)) => {
            let rollback = applier.take_back()?;
            if !rollback.is_complete() {
                store.record(
                    run,
                    Event::Note { text: format!("an apply was interrupted, and {}", rollback.describe()) },
                )?;
            }
            store.update_run(run, Run::take_back_stage)?;
        }
        None => {}
    }
    Ok(applier)
}

pub fn hand_over(Context { paths, store }: &Context, run: &Run, order: Order) -> Result<OperationHandle> {
    let live = LiveRun::of(paths, run.key);
    if run.is_live() && live.pause().is_raised() {
        return Err(Error::refused("it is paused, and so would its checks be").hint("resume it first"));
    }
    // Flags from the run's last job must not act on this one.
    [live.kill(), live.pause()]
        .iter()
        .filter(|flag| flag.is_raised() && !run.is_live())
        .try_for_each(|flag| flag.set(false))?;
    give(store, run.key, order).map(|()| OperationHandle { run: run.key, writes: run.writes })
}

/// A live run's own runner takes it on.
pub fn give(store: &Store, run: RunId, order: Order) -> Result<()> {
    let update = |run: &mut Run| {
        if !run.is_live() {
            (run.phase, run.starts) = (Phase::Applying, 0);
        }
        // `--force` covers only the apply that it was given for.
        if matches!(order, Order::Apply { is_automatic: true, .. }) {
            run.forced = false;
        }
        run.waits_for_git = None;
        (run.order, run.apply_refusal, run.recheck) = (Some(order), None, None);
    };
    store.update_run(run, update).map(drop)
}

/// Whether the run is live, and its change can be taken as it stands. The developer is there to say when.
pub fn takes_snapshots(task: &Task, run: &Run) -> bool {
    task.spec.interactive && run.phase == Phase::Working && run.source.is_some()
}

/// The tasks that `task` comes after, and whose changes may yet be applied.
pub fn unsettled_before(store: &Store, task: &Task) -> Result<Vec<String>> {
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

/// Like [`open_change`]. One that was undone can be applied again, as can the rest of one that was taken in part, one that
/// is only on a branch, and a snapshot.
pub fn appliable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    if let Some(live) = run.filter(|run| takes_snapshots(task, run)) {
        let busy = || Error::refused(format!("{} is being applied", task.run_id(live.number)));
        return if live.order.is_some() { Err(busy()) } else { Ok(live) };
    }
    let again = run.filter(|run| {
        (run.is_partial || run.is_only_branched || run.stage == Some(Stage::Undone))
            && run.phase == Phase::Finished
            && !task.state.is_active()
    });
    let run = again.map_or_else(|| open_change(task, run), Ok)?;
    still_kept(task, run).map(|()| run)
}

/// The run, if it has a change that can still be applied or discarded. Otherwise why not.
pub fn open_change<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    let name = run.map_or_else(|| task.id.clone(), |run| task.run_id(run.number));
    let refuse = |why: &str| Error::refused(format!("{name} {why}"));
    match run {
        Some(run) if run.is_checkpoint() && run.phase == Phase::Finished && run.has_open_change() => Ok(run),
        Some(run) if run.awaits_yes() && task.state.is_active() => {
            Err(refuse("waits for your yes").hint("see `checkrein gates`"))
        }
        _ if task.state.is_active() => {
            Err(Error::refused(format!("{} is still {}", task.id, task.state)).hint("wait for it, or kill it"))
        }
        Some(run) if run.phase == Phase::Applying => Err(refuse("is being applied")),
        Some(run) if run.has_open_change() => Ok(run),
        Some(run) if run.stage == Some(Stage::Discarded) => Err(refuse("was discarded")),
        Some(run) if run.stage == Some(Stage::Undone) => Err(refuse("was undone")),
        Some(run) if run.is_only_branched => {
            Err(refuse("is on a branch already").hint("delete that with git if you do not want it"))
        }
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
        .filter(|it| it.scheduling.after.contains(&task.key) && it.scheduling.reviews.is_none())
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
        let applied = runs.iter().filter(|it| it.stage == Some(Stage::Confirmed) && !it.is_only_branched);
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
        (None, ending) if !run.is_live() => {
            Some(format!("it ended as {}{reason}", ending.map_or("unknown", |ending| ending.name())))
        }
        _ if run.round.as_ref().is_some_and(|round| round.awaits_yes) => Some("it has not had your yes".into()),
        _ if task.spec.apply == ApplyMode::Never => Some("its task says apply = \"never\"".into()),
        _ if task.state == TaskState::Done && run.stage != Some(Stage::Confirmed) && !run.is_checkpoint() => {
            Some("another run of its task has been applied".into())
        }
        _ => None,
    }
}
