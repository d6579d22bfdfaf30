//! Works out which of a task's work a branch lacks, and which of a branch's work the working tree lacks.

use crate::domain::change::Change;
use crate::domain::review::Branch;
use crate::domain::run::{Run, RunKey};
use crate::domain::task::{Task, attempts};
use crate::engine::apply::changes;
use crate::engine::runner::job::Job;
use crate::engine::store::Store;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::blobs::BlobStore;
use crate::workspace::git::history::GitHistory;
use crate::workspace::project;

/// Returns the changes of earlier runs that the branch lacks, oldest first. Also returns the part of `run`'s change
/// that the branch has once those are added.
pub(super) fn missing_from_branch(
    job: &Job,
    history: &GitHistory,
    run: &Run,
    last_written: Option<&(RunKey, Branch)>,
) -> Result<(Vec<Change>, Change)> {
    let Job { store, blobs, task, .. } = job;
    let began_after = |(writer, branch): &&(RunKey, Branch)| {
        *writer < run.key
            && (run.start.continued_branch.as_ref() == Some(&branch.name)
                || run.start.commit.as_ref().is_some_and(|start| history.is_merged(&branch.commit, start)))
    };
    let Some(&(writer, ref branch)) = last_written.filter(|written| !began_after(written)) else {
        // If the user has committed since an earlier run was applied, they have already decided what to keep of it.
        let is_uncommitted = |earlier: &Run| {
            task.spec.from.is_some() || run.start.continued_branch.is_some() || earlier.start.commit == run.start.commit
        };
        let applied =
            changes::applied_before(store, run, blobs)?.into_iter().filter(|(earlier, _)| is_uncommitted(earlier));
        return Ok((applied.map(|(_, change)| change).collect(), Change::default()));
    };
    let runs = store.runs(task.key)?;
    let since_branch: Vec<_> =
        attempts::lineage(run, &runs).into_iter().skip_while(|earlier| earlier.key != writer).collect();
    let already_on_branch =
        |run: &Run| if run.key == writer { changes::load(blobs, branch.change) } else { changes::carried(blobs, run) };
    let Some((_, before)) = since_branch.split_last() else {
        return Err(Error::refused(format!(
            "this run does not continue the run that is on the branch {}",
            branch.name
        ))
        .hint("choose another name"));
    };
    let layers = before.iter().map(|earlier| {
        Ok(changes::including_applied_steps(store, earlier, blobs)?.since(&already_on_branch(earlier)?))
    });
    Ok((layers.collect::<Result<_>>()?, already_on_branch(run)?))
}

/// Returns `change` together with the earlier work of its task that is only on the branch which `run` continues. That is
/// what an apply to the working tree needs.
pub fn with_work_on_branch(store: &Store, blobs: &BlobStore, task: &Task, run: &Run, change: Change) -> Result<Change> {
    let Some(name) = &run.start.continued_branch else { return Ok(change) };
    let history = GitHistory::open(&task.project, &task.submitter)?;
    let runs = store.runs(task.key)?;
    let mut work = Change::default();
    for earlier in runs.iter().filter(|earlier| earlier.key < run.key && !earlier.is_pruned()) {
        match earlier.branches().iter().find(|branch| branch.name == *name) {
            _ if earlier.is_all_in_working_tree() => work = Change::default(),
            Some(branch) if history.is_merged(&branch.commit, "HEAD") => work = Change::default(),
            Some(branch) => {
                let own = changes::load(blobs, branch.change)?;
                work = if earlier.start.continued_branch.is_some() { work.then(&own) } else { own };
            }
            None => {}
        }
    }
    // A squash merge has brought the files in without the commits.
    let tree = project::open(&task.project)?;
    let mut missing = Vec::new();
    for file in work.files {
        let current = tree.version(&file.path).cannot(format_args!("read {}", file.path))?;
        if ![file.new, change.file(&file.path).map_or(file.new, |later| later.old)].contains(&current) {
            missing.push(file);
        }
    }
    Ok(Change::from_files(missing).then(&change))
}
