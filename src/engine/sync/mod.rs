//! A sync merges the user's current files into the sandbox of a live run, and keeps them out of the run's change.
//!
//! The run's change is the difference between its sandbox and its *reference*. A sync merges that change onto the project
//! as an apply would, writes the result into the sandbox, and makes the project the new reference.

pub mod automatic;
mod live;
mod target;

pub use live::LiveSync;
pub use target::{SyncStep, SyncTarget};

use super::apply::request;
use super::store::Store;
use crate::domain::run::{Phase, Run};
use crate::domain::task::{Task, TaskState};
use crate::error::{Error, Result};

/// Returns the run if its agent is working in a sandbox, or else the reason why not.
pub fn require_live<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    match run {
        Some(run) if run.phase() == Phase::Working && run.had_workspace() => Ok(run),
        _ if task.state == TaskState::Queued => {
            Err(Error::refused(format!("{} has not started yet", task.id)).hint("try again once it runs"))
        }
        Some(run) if run.is_live() && run.ending().is_none() => {
            Err(Error::refused(format!("{} is still starting", task.id)).hint("try again in a moment"))
        }
        Some(run) if run.is_live() => Err(Error::refused(format!("the agent of {} has finished", task.id))
            .hint(format!("after its checks, `checkrein retry {}` goes on from its work", task.id))),
        _ => {
            let name = run.map_or(task.id.clone(), |run| task.run_id(run.number));
            Err(Error::refused(format!("{name} has no live sandbox"))
                .hint(format!("`checkrein retry {}` goes on from its work, with your current files", task.id)))
        }
    }
}

/// Returns the run if it can be synced, or else the reason why not.
pub fn require_syncable<'a>(task: &Task, run: Option<&'a Run>) -> Result<&'a Run> {
    let run = require_live(task, run)?;
    let spec = &task.spec;
    let why = if spec.from.is_some() || run.start.continued_branch.is_some() {
        "it starts from a commit, and not from your working tree"
    } else if spec.is_long() {
        "its rounds build on each other"
    } else if spec.group.is_some() || spec.trial {
        "it is compared with other tasks, which must have the same files"
    } else {
        return Ok(run);
    };
    Err(Error::refused(format!("{} cannot be synced: {why}", task.id)))
}

/// Fails if the run was built on another task's change that the project lacks. A sync would take that change away.
fn require_predecessors_applied(store: &Store, task: &Task, run: &Run) -> Result<()> {
    match request::missing_dependency_warning(store, task, run)? {
        Some(why) => Err(Error::refused(why).hint("apply that first")),
        None => Ok(()),
    }
}
