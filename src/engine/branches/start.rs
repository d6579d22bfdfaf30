//! Decides which commit a run starts from, and which commit a new branch of its work starts from.

use super::tip::{self, BranchTips};
use crate::domain::run::Run;
use crate::domain::task::{Task, attempts};
use crate::domain::text;
use crate::engine::runner::job::Job;
use crate::engine::store::Store;
use crate::error::{Error, Result};
use crate::workspace::git::branches::BranchRef;
use crate::workspace::git::history::GitHistory;

/// Where a run starts that does not start from the working tree.
pub struct StartCommit {
    pub commit: String,
    /// The task's own branch, if `commit` is its tip.
    pub continued_branch: Option<String>,
    /// See [`crate::domain::run::StartingPoint::from_branch`].
    pub from_branch: Option<String>,
    /// See [`crate::domain::run::StartingPoint::shown_refs`].
    pub shown_refs: Vec<(String, String)>,
}

/// Returns the tip of the task's branch for a retry, or else the commit that its `from` names, if it has one.
pub fn of_run(job: &Job, history: &Result<GitHistory>) -> Result<Option<StartCommit>> {
    let Job { store, task, .. } = job;
    let runs = store.runs(task.key)?;
    let retry = runs.iter().rfind(|run| run.retry.is_some());
    // The rounds of a long task each carry all earlier work, so they cannot start from a branch that has it.
    let own_branch = retry.filter(|_| !task.spec.is_long()).and_then(|run| attempts::branch_of_lineage(run, &runs));
    let mut start = None;
    if let (Some(branch), Ok(history)) = (own_branch, history) {
        let tips = BranchTips::read(history, store, task, &branch.name)?;
        if let Some((remote, _)) = tips.diverged_remote() {
            job.record_run_note(format!("it began without the commits of {remote} that {} lacks", branch.name));
        }
        start = tips.current().map(|tip| (tip.clone(), Some(branch.name.clone())));
    }
    if start.is_none() && task.spec.from.is_none() {
        return Ok(None);
    }
    let history = history.as_ref().map_err(Error::clone)?;
    let from_branch = tip::from_branch(history, task)?;
    if start.is_none()
        && let Some(branch) = from_branch.as_ref().filter(|branch| retry.is_some() && branch.remote.is_none())
    {
        start = BranchTips::read(history, store, task, &branch.name)?.current().map(|tip| (tip.clone(), None));
    }
    let (commit, continued_branch) = match start {
        Some(start) => start,
        None => (history.require_commit(task.spec.from.as_deref().unwrap_or_default())?, None),
    };
    let is_on_branch = (from_branch.is_some() || continued_branch.is_some()) && !task.spec.trial;
    let shown_refs = if is_on_branch { branches_to_merge(history, task, retry, &commit)? } else { Vec::new() };
    let defaults = history.default_branches()?;
    let from_branch = from_branch.map(|branch| branch.name).filter(|name| !defaults.contains(name));
    Ok(Some(StartCommit { commit, continued_branch, from_branch, shown_refs }))
}

/// Returns the default branches, and those that the developer's own words name, so that the agent can merge them. A
/// branch that has `commit` holds what came later, so it is left out unless those words name it and ask for a merge.
fn branches_to_merge(
    history: &GitHistory,
    task: &Task,
    retry: Option<&Run>,
    commit: &str,
) -> Result<Vec<(String, String)>> {
    let message = retry.and_then(|run| run.retry.as_ref()?.message.clone());
    let goal = task.spec.goal.clone().filter(|_| task.spec.issue.is_none());
    let words =
        [goal, task.spec.command.as_ref().map(|command| command.line()), message].map(Option::unwrap_or_default);
    let defaults = history.default_branches()?;
    let mut branches = history.branches()?;
    branches.retain(|(branch, tip)| {
        let naming: Vec<_> = words.iter().filter(|words| text::contains_word(words, &branch.name)).collect();
        let is_wanted = defaults.contains(&branch.name) || !naming.is_empty();
        is_wanted
            && !history.is_merged(tip, commit)
            && (naming.into_iter().any(|words| asks_for_merge(words)) || !history.is_merged(commit, tip))
    });
    Ok(branches.into_iter().map(|(branch, tip)| (branch.full_name(), tip)).collect())
}

fn asks_for_merge(words: &str) -> bool {
    let words = words.to_lowercase();
    ["merge", "rebase", "git pull", "up to date", "catch up"].iter().any(|phrase| text::contains_word(&words, phrase))
}

/// Returns the commit that a new branch starts from. If the run was built on the changes of earlier tasks that are on
/// branches, this is the tip of the last such branch. Otherwise it is the commit that the run started from.
pub fn of_new_branch(store: &Store, task: &Task, run: &Run) -> Result<String> {
    let stacked_on = predecessors_branch(store, task, run)?.filter(|_| run.start.continued_branch.is_none());
    stacked_on.map(|(_, commit)| commit).or(run.start.commit.clone()).ok_or_else(|| {
        Error::refused(format!("the project had no commit when {} began", task.run_id(run.number)))
            .hint("apply it to the working tree, or commit and retry the task")
    })
}

/// Returns the branch that the task's work was begun on, which its own branch is meant to be merged into.
pub fn base_branch(history: &GitHistory, store: &Store, task: &Task) -> Result<Option<BranchRef>> {
    let runs = store.runs(task.key)?;
    let Some(run) = runs.iter().rfind(|run| run.had_workspace() && run.start.continued_branch.is_none()) else {
        return Ok(None);
    };
    let local = |name: String| BranchRef { name, remote: None };
    let stacked_on = predecessors_branch(store, task, run)?.map(|(name, _)| local(name));
    Ok(stacked_on.or(tip::from_branch(history, task)?).or(run.start.branch.clone().map(local)))
}

/// Says how far the new branch's `commit` is behind the branch that it was begun on, if it is.
pub fn behind_remark(history: &GitHistory, store: &Store, task: &Task, commit: &str) -> Result<Option<String>> {
    let Some(base) = base_branch(history, store, task)? else { return Ok(None) };
    let upstream = history.branch_named(&format!("{}@{{upstream}}", base.name))?;
    let pushed = BranchRef { name: base.name.clone(), remote: history.push_remote(&base.name, None)? };
    let mut furthest = (0, base.clone());
    for branch in [base, upstream.unwrap_or(pushed)] {
        if let Some(tip) = history.resolve_commit(&branch.full_name()) {
            let count = history.count_between(commit, &tip)?;
            if count > furthest.0 {
                furthest = (count, branch);
            }
        }
    }
    let (count, branch) = furthest;
    Ok((count > 0).then(|| format!("the base of the branch is {} behind {branch}", text::count(count, "commit"))))
}

/// Returns the name and the commit of the last branch of an earlier task that the run was built on.
fn predecessors_branch(store: &Store, task: &Task, run: &Run) -> Result<Option<(String, String)>> {
    let mut found = None;
    for ancestor in store.ancestors(task)? {
        for earlier in store.runs(ancestor.key)? {
            if run.start.built_on.contains(&ancestor.run_id(earlier.number))
                && let Some(branch) = earlier.branch()
            {
                found = Some((branch.name.clone(), branch.commit.clone()));
            }
        }
    }
    Ok(found)
}
