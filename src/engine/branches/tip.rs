//! Works out which branches a task may add to, and where such a branch is now.

use crate::domain::review::Branch;
use crate::domain::run::{Run, RunKey};
use crate::domain::task::Task;
use crate::engine::store::Store;
use crate::error::{Error, Result};
use crate::workspace::git::branches::BranchRef;
use crate::workspace::git::history::GitHistory;

/// A branch, as the local one and the repository's copy of the remote's show it together.
pub struct BranchTips {
    pub local: Option<String>,
    pub remote: Option<(BranchRef, String)>,
    /// Whether the remote's tip has all that the local one has, or has replaced it.
    is_remote_ahead: bool,
    is_diverged: bool,
}

impl BranchTips {
    pub fn read(history: &GitHistory, store: &Store, task: &Task, name: &str) -> Result<Self> {
        let local = history.tip(name);
        let remote = push_remote(history, task, name)?.and_then(|remote| {
            let tracking = BranchRef { name: name.into(), remote: Some(remote) };
            history.resolve_commit(&tracking.full_name()).map(|tip| (tracking, tip))
        });
        let (is_remote_ahead, is_diverged) = match (&local, &remote) {
            (Some(local), Some((_, tip))) if history.is_merged(tip, local) => (false, false),
            (Some(local), Some((tracking, tip))) => {
                // A commit that the remote once had and no longer has was rebased or amended there on purpose.
                let written = last_written(store, task, name)?;
                let is_published = history.is_merged(local, tip)
                    || history.has_ever_had(tracking, local)
                    || written.is_some_and(|(_, branch)| branch.commit == *local && branch.pushed_to.is_some());
                (is_published, !is_published)
            }
            (local, remote) => (local.is_none() && remote.is_some(), false),
        };
        Ok(Self { local, remote, is_remote_ahead, is_diverged })
    }

    /// Returns the commit that new work goes on, or `None` if the branch does not exist.
    pub fn current(&self) -> Option<&String> {
        self.remote.as_ref().filter(|_| self.is_remote_ahead).map(|(_, tip)| tip).or(self.local.as_ref())
    }

    /// Returns the remote's branch, if it and the local one each have commits that the other lacks.
    pub fn diverged_remote(&self) -> Option<&(BranchRef, String)> {
        self.remote.as_ref().filter(|_| self.is_diverged)
    }

    pub fn is_a_tip(&self, commit: &str) -> bool {
        self.local.iter().chain(self.remote.as_ref().map(|(_, tip)| tip)).any(|tip| tip == commit)
    }
}

/// Returns the branch `name` as the task last wrote it, with the run that wrote it.
pub fn last_written(store: &Store, task: &Task, name: &str) -> Result<Option<(RunKey, Branch)>> {
    let branches = store
        .runs(task.key)?
        .into_iter()
        .flat_map(|run| run.branches().to_vec().into_iter().map(move |branch| (run.key, branch)));
    Ok(branches.filter(|(_, branch)| branch.name == name).max_by_key(|(_, branch)| branch.made_at))
}

/// Returns the branch that the task's `from` names, if it names one.
pub fn from_branch(history: &GitHistory, task: &Task) -> Result<Option<BranchRef>> {
    Ok(task.spec.from.as_ref().map(|from| history.branch_named(from)).transpose()?.flatten())
}

/// Returns the remote that the task's branch `name` is pushed to.
pub fn push_remote(history: &GitHistory, task: &Task, name: &str) -> Result<Option<String>> {
    let began_on = from_branch(history, task)?.filter(|branch| branch.name == name);
    history.push_remote(name, began_on.and_then(|branch| branch.remote))
}

/// Returns whether the run may add to the branch `name`: its task has written that branch, or has begun on it. Having a
/// default branch checked out does not count, because that is where most tasks begin.
pub fn may_continue(history: &GitHistory, store: &Store, task: &Task, run: &Run, name: &str) -> Result<bool> {
    Ok(last_written(store, task, name)?.is_some()
        || from_branch(history, task)?.is_some_and(|branch| branch.name == name)
        || (run.start.branch.as_deref() == Some(name) && history.default_branches()?.iter().all(|it| it != name)))
}

/// Returns the refusal to add to `branch`, which the task did not begin on.
pub fn foreign_branch_error(branch: &BranchRef) -> Error {
    Error::refused(format!("the branch {branch} exists already, and this task did not create it"))
        .hint(format!("choose another name, or add to it with a task that has --from {branch}"))
}

/// Refuses to move a branch that is checked out, or that is no longer at `expected`.
pub fn require_movable(history: &GitHistory, name: &str, expected: Option<&String>) -> Result<()> {
    if history.tip(name).as_ref() != expected {
        return Err(Error::refused(format!("the branch {name} has moved in the meantime")).hint("try again"));
    }
    match history.work_tree_of(name)? {
        Some(work_tree) => Err(Error::refused(format!("the branch {name} is checked out in {work_tree}"))
            .hint("switch to another branch there, or commit to it with `checkrein land --commit`")),
        None => Ok(()),
    }
}
