//! Requests that a run's work be committed to a branch. A runner carries out the request (see `commit.rs`).

use super::remote::UserSession;
use super::start;
use super::tip::{self, BranchTips};
use crate::config::file::values;
use crate::domain::operation::OperationRequest;
use crate::domain::review::ChangeSelection;
use crate::domain::run::{Phase, Run, Stage};
use crate::domain::task::{Task, attempts};
use crate::engine::Engine;
use crate::engine::apply::request::{self, OperationHandle};
use crate::engine::tasks::submitter;
use crate::engine::tasks::target::Target;
use crate::error::Result;
use crate::workspace::git::branches::BranchRef;
use crate::workspace::git::history::GitHistory;

/// The options of a commit to a branch.
#[derive(Debug, Clone, Default)]
pub struct BranchOptions {
    pub name: String,
    pub message: Option<String>,
    pub selection: ChangeSelection,
    pub force: bool,
    /// Whether to keep the agent's own commits, or `None` for the project's default.
    pub keep_commits: Option<bool>,
    /// This is set if the branch is to be pushed afterwards. It is then fetched first.
    pub push: Option<PushOptions>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct PushOptions {
    /// Whether git and ssh may ask for a password on the terminal.
    pub may_prompt: bool,
    /// Whether to open a pull request even if neither the task nor the config calls for one.
    pub opens_pull_request: bool,
}

/// Validates the branch name and the run, and stores the operation.
pub fn request(engine: &Engine, target: &Target, options: BranchOptions) -> Result<OperationHandle> {
    let BranchOptions { name, message, selection, force, keep_commits, push } = options;
    let Engine { store, .. } = engine;
    let task = &target.task;
    let history = GitHistory::open(&task.project, &task.submitter)?;
    let message = message.map(|text| values::non_blank("the message", &text)).transpose()?;
    history.check_branch_name(&name)?;
    let current = target.reread(engine)?;
    let run = require_branchable(&current.task, current.run.as_ref())?;
    if let Some(PushOptions { may_prompt, .. }) = push {
        // The commit is still worth making. The push then fails in the same way, and says why.
        if let Err(cause) = (UserSession { task, may_prompt }).fetch(&history, store, &name) {
            tracing::info!("the branch was not fetched: {}", cause.one_line());
        }
    }
    if !tip::may_continue(&history, store, task, run, &name)? {
        let tips = BranchTips::read(&history, store, task, &name)?;
        let onto = start::of_new_branch(store, task, run)?;
        if tips.local.is_some() {
            return Err(tip::foreign_branch_error(&BranchRef { name, remote: None }));
        }
        if let Some((remote, _)) = tips.remote.filter(|(_, tip)| push.is_some() && !history.is_merged(tip, &onto)) {
            return Err(tip::foreign_branch_error(&remote));
        }
    }
    request::validate_and_submit(engine, target, &selection.clone(), |target| {
        start::of_new_branch(store, &target.task, require_branchable(&target.task, target.run.as_ref())?)?;
        submitter::refresh_signing(store, target.task.key)?;
        Ok(OperationRequest::Branch { selection, name, message, force, keep_commits })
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

/// Returns the branch that the target's change goes to if the user names none. That is the task's own branch, or the one
/// that it began on, or for an issue a new one with the task's name.
pub fn usual_branch(engine: &Engine, Target { task, run, .. }: &Target) -> Result<Option<String>> {
    let runs = engine.store.runs(task.key)?;
    let own = run.as_ref().and_then(|run| attempts::branch_of_lineage(run, &runs)).map(|branch| branch.name.clone());
    let began_on = run.as_ref().and_then(|run| run.start.from_branch.clone());
    let chosen = own.or(task.spec.issue.as_ref().map(|_| task.id.clone())).or(began_on);
    let Some(checked_out) = run.as_ref().and_then(|run| run.start.branch.clone()).filter(|_| chosen.is_none()) else {
        return Ok(chosen);
    };
    let defaults = GitHistory::open(&task.project, &task.submitter)?.default_branches()?;
    Ok(Some(checked_out).filter(|name| !defaults.contains(name)))
}
