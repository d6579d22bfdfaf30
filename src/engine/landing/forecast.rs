//! Predicts which changes in review still merge with the project, and which of them conflict with each other.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::queue;
use crate::domain::change::{Change, FileChange};
use crate::domain::operation::OperationRequest;
use crate::domain::review::ChangeSelection;
use crate::domain::run::{Run, RunKey};
use crate::domain::task::{Task, TaskState, attempts};
use crate::domain::text;
use crate::engine::apply::changes;
use crate::engine::store::Store;
use crate::engine::{Engine, TaskStatus, rounds};
use crate::error::{ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::workspace::blobs::BlobStore;
use crate::workspace::git::history::GitHistory;
use crate::workspace::merge::{ChangeOrigin, MergeStyle, MergeTarget, Merger};
use crate::workspace::project::Project;
use crate::workspace::tree::FileTree;

/// What an apply of one change would meet.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MergeForecast {
    /// The files that conflict with the project.
    pub conflicts: Vec<String>,
    /// The other tasks in review that conflict with this change.
    pub collides_with: Vec<String>,
}

/// One change in review, with its merge onto the project.
struct ForecastChange<'a> {
    task: &'a Task,
    run: &'a Run,
    change: Change,
    /// The merged change, if it has no conflict.
    merged: Option<Change>,
}

impl MergeForecast {
    /// Says what stands in the change's way, if anything does.
    pub fn describe(&self) -> Option<String> {
        let conflicts =
            (!self.conflicts.is_empty()).then(|| format!("conflicts in {}", text::short_list(&self.conflicts)));
        let collisions = (!self.collides_with.is_empty())
            .then(|| format!("collides with {}", text::short_list(&self.collides_with)));
        Some(Vec::from_iter(conflicts.into_iter().chain(collisions)).join("; ")).filter(|text| !text.is_empty())
    }
}

/// Returns the task's latest run if its change waits for the user's decision.
pub fn run_in_review(status: &TaskStatus) -> Option<&Run> {
    let is_waiting = |run: &&Run| {
        run.has_undecided_change()
            && !run.is_pruned()
            && !run.pending_operation_request().is_some_and(OperationRequest::takes_change)
    };
    status.runs.last().filter(|_| status.task.state == TaskState::Review).filter(is_waiting)
}

/// Returns a forecast for each of the tasks that is in review. One is missing if it cannot be worked out, or not by
/// `deadline`.
pub fn forecasts(engine: &Engine, statuses: &[TaskStatus], deadline: Instant) -> HashMap<RunKey, MergeForecast> {
    let mut by_project = BTreeMap::<&PathBuf, Vec<(&Task, &Run)>>::new();
    for status in statuses {
        // A change that answers the feedback on a branch goes there, and not to the working tree.
        if let Some(run) = run_in_review(status).filter(|run| attempts::feedback_branch(run, &status.runs).is_none()) {
            by_project.entry(&status.task.project).or_default().push((&status.task, run));
        }
    }
    let mut forecasts = HashMap::new();
    for (project, runs) in by_project {
        // An apply reports the same error, and a list must work without a forecast.
        if let Err(error) = forecast_project(engine, &runs, deadline, &mut forecasts) {
            tracing::debug!(project = %project.display(), "no forecast of conflicts: {}", error.chain());
        }
    }
    forecasts
}

/// Returns the branch that is checked out in the task's project, if there is one.
pub fn current_branch(task: &Task) -> Option<String> {
    GitHistory::open(&task.project, &task.submitter).ok()?.current_branch()
}

/// Returns `tree` as it will be once the project's pending applies are done, if they all succeed.
pub fn with_pending_applies<'a>(
    store: &Store,
    merger: &Merger<'_>,
    tree: &'a FileTree,
    project: &Path,
) -> Result<MergeTarget<'a>> {
    let mut target = MergeTarget::tree(tree);
    for run in queue::pending_in(store, project)? {
        let is_whole_apply = matches!(
            run.pending_operation_request(),
            Some(OperationRequest::Apply { selection, .. }) if selection.is_whole()
        );
        if (is_whole_apply || run.is_in_merge_queue()) && run.has_undecided_change() {
            let result = merger.merge(&target, &rounds::unapplied_change(store, &run)?, ChangeOrigin::of(&run))?;
            if result.conflicts.is_empty() {
                target.push(&result.change);
            }
        }
    }
    Ok(target)
}

fn forecast_project(
    engine: &Engine,
    runs: &[(&Task, &Run)],
    deadline: Instant,
    forecasts: &mut HashMap<RunKey, MergeForecast>,
) -> Result<()> {
    let Engine { paths, store } = engine;
    let Some((first_task, _)) = runs.first() else { return Ok(()) };
    let project = Project::for_task(paths, first_task)?.with_cancel(CancelToken::at(deadline));
    let tree = project.open()?;
    let contents = tempfile::Builder::new().prefix("checkrein-forecast-").tempdir().cannot("merge the changes")?;
    let blobs = BlobStore::new(contents.path().into()).with_fallback(engine.blobs());
    let merger = Merger::new(&project, &blobs, MergeStyle::Forecast);
    let pending = with_pending_applies(store, &merger, &tree, &first_task.project)?.stacked;

    let mut changes = Vec::<ForecastChange<'_>>::new();
    for (task, run) in runs {
        let target = with_predecessors(&tree, &pending, &changes, &[run]);
        let change = changes::for_working_tree(store, &blobs, task, run, &ChangeSelection::default())?;
        let result = merger.merge(&target, &change, ChangeOrigin::of(run))?;
        let conflicts = result.conflicts.iter().map(|conflict| conflict.path.to_string()).collect();
        forecasts.insert(run.key, MergeForecast { conflicts, collides_with: Vec::new() });
        changes.push(ForecastChange { task, run, change, merged: result.into_clean().ok() });
    }
    for (index, later) in changes.iter().enumerate() {
        for earlier in changes[..index].iter().filter(|earlier| may_collide(earlier, later)) {
            let target = with_predecessors(&tree, &pending, &changes, &[earlier.run, later.run]);
            if collide(&merger, target, earlier, later)? {
                forecasts.entry(earlier.run.key).or_default().collides_with.push(later.task.id.clone());
                forecasts.entry(later.run.key).or_default().collides_with.push(earlier.task.id.clone());
            }
        }
    }
    Ok(())
}

/// Returns `tree` with the `pending` applies, and with the changes that `runs` were built on, since those go first.
fn with_predecessors<'a>(
    tree: &'a FileTree,
    pending: &Change,
    changes: &[ForecastChange<'_>],
    runs: &[&Run],
) -> MergeTarget<'a> {
    let mut target = MergeTarget::tree(tree);
    target.push(pending);
    for earlier in changes.iter().filter(|earlier| runs.iter().any(|run| is_built_on(run, earlier))) {
        target.push(earlier.merged.as_ref().unwrap_or(&earlier.change));
    }
    target
}

fn is_built_on(run: &Run, earlier: &ForecastChange<'_>) -> bool {
    run.start.built_on.contains(&earlier.task.run_id(earlier.run.number))
}

/// Returns whether two changes touch the same file, and could both be applied without one being made for the other.
fn may_collide(earlier: &ForecastChange<'_>, later: &ForecastChange<'_>) -> bool {
    let are_alternatives = earlier.task.scheduling.candidates.contains(&later.task.key);
    let [lower, upper] = [earlier, later].map(|it| it.merged.as_ref().unwrap_or(&it.change));
    !are_alternatives
        && !is_built_on(later.run, earlier)
        && !is_built_on(earlier.run, later)
        && upper.files.iter().any(|file| lower.file(&file.path).is_some())
}

/// Returns whether `later` would conflict because of `earlier`.
fn collide(
    merger: &Merger<'_>,
    mut target: MergeTarget<'_>,
    earlier: &ForecastChange<'_>,
    later: &ForecastChange<'_>,
) -> Result<bool> {
    // Where a change conflicts with the project, the two can be compared only in files that they found the same.
    let (lower, upper, needs_same_start) = match (&earlier.merged, &later.merged) {
        (Some(lower), Some(upper)) => (lower, upper, false),
        _ => (&earlier.change, &later.change, true),
    };
    let is_shared =
        |file: &&FileChange| lower.file(&file.path).is_some_and(|other| !needs_same_start || other.old == file.old);
    let shared: Vec<_> = upper.files.iter().filter(is_shared).map(|file| &file.path).collect();
    if shared.is_empty() {
        return Ok(false);
    }
    if needs_same_start {
        target.push(lower);
    } else {
        // A conflict here is with a predecessor of `later`, and is reported for that one.
        let on_predecessors = merger.merge(&target, lower, ChangeOrigin::default())?;
        let Ok(lower) = on_predecessors.into_clean() else { return Ok(false) };
        target.push(&lower);
    }
    // A file that the upper change adds may be the new name of a shared one.
    let mut part = upper.clone();
    part.files.retain(|file| shared.binary_search(&&file.path).is_ok() || (file.old.is_none() && !needs_same_start));
    let origin = ChangeOrigin { resolutions: &[], ..ChangeOrigin::of(later.run) };
    Ok(!merger.merge(&target, &part, origin)?.conflicts.is_empty())
}
