//! Requests that a run's work be committed to a branch. A runner carries out the request (see `commit.rs`).

use super::request::{self, OperationHandle};
use crate::config::file::values;
use crate::domain::operation::OperationRequest;
use crate::domain::review::{Branch, ChangeSelection};
use crate::domain::run::{Phase, Run, RunKey, Stage};
use crate::domain::task::Task;
use crate::engine::Engine;
use crate::engine::store::Store;
use crate::engine::tasks::target::Target;
use crate::error::{Error, Result};
use crate::workspace::git::history::GitHistory;

/// The options of a commit to a branch.
#[derive(Debug, Clone, Default)]
pub struct BranchOptions {
    pub name: String,
    pub message: Option<String>,
    pub selection: ChangeSelection,
    pub force: bool,
}

/// Validates the branch name and the run, and stores the operation.
pub fn request(engine: &Engine, target: &Target, options: BranchOptions) -> Result<OperationHandle> {
    let BranchOptions { name, message, selection, force } = options;
    let history = GitHistory::open(&target.task.project, &target.task.submitter)?;
    let message = message.map(|text| values::non_blank("the message", &text)).transpose()?;
    history.check_branch_name(&name)?;
    let existing = last_written(&engine.store, &target.task, &name)?.map(|(_, branch)| branch);
    check_writable(&history, &name, existing.as_ref(), false)?;
    request::validate_and_submit(engine, target, &selection.clone(), |target| {
        start_commit(&engine.store, &target.task, require_branchable(&target.task, target.run.as_ref())?)?;
        Ok(OperationRequest::Branch { selection, name, message, force })
    })
}

/// Returns the run if its change can be committed to a branch, or else the reason why not. A change that is already in
/// the working tree can be committed too.
pub fn require_branchable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    if let Some(run) = run
        && run.stage() == Some(Stage::Confirmed)
        && run.phase() == Phase::Finished
        && !task.state.is_active()
    {
        request::require_evidence(task, run)?;
        return Ok(run);
    }
    request::require_appliable(task, run)
}

/// Returns the branch `name` as the task last wrote it, with the run that wrote it.
pub fn last_written(store: &Store, task: &Task, name: &str) -> Result<Option<(RunKey, Branch)>> {
    let branches = store
        .runs(task.key)?
        .into_iter()
        .flat_map(|run| run.branches().to_vec().into_iter().map(move |branch| (run.key, branch)));
    Ok(branches.filter(|(_, branch)| branch.name == name).max_by_key(|(_, branch)| branch.made_at))
}

/// Returns the commit that a new branch starts from. If the run was built on the changes of earlier tasks that are on
/// branches, this is the tip of the last such branch. Otherwise it is the commit that the run started from.
pub fn start_commit(store: &Store, task: &Task, run: &Run) -> Result<String> {
    let mut commit = run.start.commit.clone();
    for ancestor in store.ancestors(task)? {
        for earlier in store.runs(ancestor.key)? {
            if run.start.built_on.contains(&ancestor.run_id(earlier.number))
                && let Some(branch) = earlier.branch()
            {
                commit = Some(branch.commit.clone());
            }
        }
    }
    commit.ok_or_else(|| {
        Error::refused(format!("the project had no commit when {} began", task.run_id(run.number)))
            .hint("apply it to the working tree, or commit and retry the task")
    })
}

/// Refuses a branch that this task did not write, or that has changed since. With `will_move`, this also refuses a
/// branch that is checked out.
pub fn check_writable(history: &GitHistory, name: &str, written: Option<&Branch>, will_move: bool) -> Result<()> {
    let refuse = |why: String| Err(Error::refused(format!("the branch {name} {why}")).hint("choose another name"));
    let tip = history.tip(name);
    let work_tree = history.work_tree_of(name)?;
    match (tip, written, work_tree) {
        (Some(_), None, _) => refuse("exists already, and this task did not create it".into()),
        (Some(tip), Some(written), _) if tip != written.commit => {
            refuse("has changed since checkrein last wrote to it".into())
        }
        (.., Some(work_tree)) if will_move => refuse(format!("is checked out in {work_tree}")),
        _ => Ok(()),
    }
}
