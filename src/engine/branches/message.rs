//! Chooses the message of a commit for which the user gave none.

use crate::domain::change::{Change, commit_message};
use crate::domain::review::Branch;
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::secrets;

/// What a commit's message can be made from.
pub struct MessageSources<'a> {
    pub task: &'a Task,
    pub run: &'a Run,
    /// The messages of the agent's own commits.
    pub agent_commits: &'a [String],
    /// The branch as the task last wrote it. A further commit describes only what is new.
    pub existing: Option<&'a Branch>,
    /// The names of the commits that this one merges.
    pub merged: Option<String>,
    pub change: &'a Change,
}

impl MessageSources<'_> {
    pub fn message(&self) -> String {
        let Self { task, run, agent_commits, existing, merged, change } = self;
        let already_described =
            existing.filter(|branch| run.branches().contains(branch)).map_or(0, |branch| branch.commits);
        let retry = run.retry.as_ref();
        let instruction = match (existing, &task.spec.issue) {
            (Some(_), _) => retry.and_then(|retry| {
                retry
                    .message
                    .clone()
                    .or(retry.feedback.as_ref().map(|_| "Address the feedback on the pull request".into()))
            }),
            (None, Some(issue)) => Some(format!("Resolve issue #{}", issue.number)),
            (None, None) => task.spec.goal.clone(),
        };
        let summary = run.report().and_then(|report| report.summary.clone());
        let summary = summary.or(instruction).or(merged.as_ref().map(|names| format!("Merge {names}")));
        // The agent's commit messages must not carry a secret into git's history, and those of a live run are not masked
        // yet.
        let commits: Vec<_> =
            agent_commits.iter().skip(already_described).map(|message| secrets::masker().mask_text(message)).collect();
        commit_message::message(&commits, summary.as_deref(), change)
    }
}
