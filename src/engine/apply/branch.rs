//! Asking for a run's work to be committed to a branch. A runner does it.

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

#[derive(Debug, Clone, Default)]
pub struct BranchOptions {
    pub name: String,
    pub message: Option<String>,
    pub part: ChangeSelection,
    pub force: bool,
}

pub fn request(
    engine: &Engine,
    target: &Target,
    BranchOptions { name, message, part, force }: BranchOptions,
) -> Result<OperationHandle> {
    let history = GitHistory::open(&target.task.project, &target.task.submitter)?;
    let message = message.map(|text| values::non_blank("the message", &text)).transpose()?;
    history.check_branch_name(&name)?;
    let own = own(&engine.store, &target.task, &name)?.map(|(_, branch)| branch);
    check_free(&history, &name, own.as_ref(), false)?;
    request::take(engine, target, &part.clone(), |target| {
        start(&engine.store, &target.task, branchable(&target.task, target.run.as_ref())?)?;
        Ok(OperationRequest::Branch { selection: part, name, message, force })
    })
}

/// One that is in the working tree already can go on a branch too.
pub fn branchable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    match run.filter(|run| {
        run.stage() == Some(Stage::Confirmed) && run.phase() == Phase::Finished && !task.state.is_active()
    }) {
        Some(run) => request::still_kept(task, run).map(|()| run),
        None => request::appliable(task, run),
    }
}

/// As the task's runs last left it, with the one that did.
pub fn own(store: &Store, task: &Task, name: &str) -> Result<Option<(RunKey, Branch)>> {
    let branches = store
        .runs(task.key)?
        .into_iter()
        .flat_map(|run| run.branches().to_vec().into_iter().map(move |branch| (run.key, branch)));
    Ok(branches.filter(|(_, branch)| branch.name == name).max_by_key(|(_, branch)| branch.made_at))
}

/// The commit that a new branch starts from: that of the last predecessor on a branch, or else the run's own.
pub fn start(store: &Store, task: &Task, run: &Run) -> Result<String> {
    let mut commit = run.start.commit.clone();
    for before in store.ancestors(task)? {
        let built_on =
            store.runs(before.key)?.into_iter().filter(|it| run.start.built_on.contains(&before.run_id(it.number)));
        commit = built_on.filter_map(|it| it.branch().cloned()).next_back().map(|branch| branch.commit).or(commit);
    }
    commit.ok_or_else(|| {
        Error::refused(format!("the project had no commit when {} began", task.run_id(run.number)))
            .hint("apply it to the working tree, or commit and retry the task")
    })
}

/// Refuses a branch that is somebody else's, and, if it `is_to_move`, one that is checked out.
pub fn check_free(history: &GitHistory, name: &str, own: Option<&Branch>, is_to_move: bool) -> Result<()> {
    let refuse = |why: String| Err(Error::refused(format!("the branch {name} {why}")).hint("choose another name"));
    match (history.tip(name), own, history.work_tree_of(name)?.filter(|_| is_to_move)) {
        (Some(_), None, _) => refuse("is there already, and is not this task's".into()),
        (Some(tip), Some(own), _) if tip != own.commit => refuse("has moved since checkrein last wrote to it".into()),
        (.., Some(work_tree)) => refuse(format!("is checked out in {work_tree}")),
        _ => Ok(()),
    }
}
