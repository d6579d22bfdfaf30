//! Finds, opens and reads the pull request of a task's branch.

use std::collections::HashSet;

use serde::Deserialize;

use super::client::ForgeClient;
use crate::config::paths::Paths;
use crate::describe::forge::{self, JobOutput};
use crate::domain::forge::{
    CiJob, Comment, Feedback, ForgeCommand, PullRequest, PullRequestState, PullRequestStatus, number_in_url,
    split_address,
};
use crate::domain::review::Branch;
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::branches::tip;
use crate::error::{Error, Result};
use crate::secrets::masker;
use crate::terminal::plain::PlainText;
use crate::workspace::git::history::GitHistory;

/// The most logs that are read at once. The jobs of a matrix tend to fail in the same way.
const MAX_LOGS: usize = 10;
const MAX_FEEDBACK_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct FoundPullRequest {
    number: u64,
}

#[derive(Deserialize)]
struct ResolvedThread {
    thread: String,
}

pub fn read(forge: &ForgeClient, number: u64) -> Result<PullRequest> {
    forge.read_one(ForgeCommand::PullRequest, &[("CHECKREIN_NUMBER", number.to_string())])
}

/// Returns the open pull request of the branch `name`, or else its latest.
pub fn of_branch(forge: &ForgeClient, task: &Task, name: &str) -> Result<Option<PullRequest>> {
    let variables = [("CHECKREIN_BRANCH", name.into()), ("CHECKREIN_OWNER", owner_of(forge, task, name)?)];
    let found = forge.read_all::<FoundPullRequest>(ForgeCommand::FindPullRequest, &variables)?;
    found.first().map(|found| read(forge, found.number)).transpose()
}

/// Returns the pull request of a branch that the task has written.
pub fn of_task(forge: &ForgeClient, task: &Task, branch: &Branch) -> Result<Option<PullRequest>> {
    if let Some(found) = of_branch(forge, task, &branch.name)? {
        return Ok(Some(found));
    }
    // The remote's address may not say whose fork it is, but the command that opened the pull request has printed that.
    let printed = branch.pull_request.as_deref().unwrap_or_default();
    let is_here = |url: &&str| url.to_lowercase().contains(&format!("/{}/", forge.repository.to_lowercase()));
    printed
        .split_whitespace()
        .filter(is_here)
        .rev()
        .find_map(number_in_url)
        .map(|number| read(forge, number))
        .transpose()
}

/// Opens a pull request for the branch `name`, and returns what the forge has printed.
pub fn open(forge: &ForgeClient, task: &Task, name: &str, mut variables: Vec<(&str, String)>) -> Result<Vec<u8>> {
    variables.push(("CHECKREIN_OWNER", owner_of(forge, task, name)?));
    forge.run(ForgeCommand::OpenPullRequest, &variables)
}

/// Reads the jobs and the unresolved comments. A comment that the `runs` have answered counts as resolved.
pub fn status(forge: &ForgeClient, pull_request: PullRequest, runs: &[Run]) -> Result<PullRequestStatus> {
    let number = [("CHECKREIN_NUMBER", pull_request.number.to_string())];
    let mut resolved = HashSet::new();
    if forge.has(ForgeCommand::ResolvedThreads) {
        let threads = forge.read_all::<ResolvedThread>(ForgeCommand::ResolvedThreads, &number)?;
        resolved.extend(threads.into_iter().map(|resolved| resolved.thread));
    }
    let on_branch = runs.iter().take(runs.iter().rposition(|run| run.branch().is_some()).map_or(0, |last| last + 1));
    let answered: HashSet<_> =
        on_branch.filter_map(|run| run.retry.as_ref()?.feedback.as_ref()).flat_map(|it| &it.comments).collect();
    let mut threads = Vec::<Vec<Comment>>::new();
    for comment in forge.read_all::<Comment>(ForgeCommand::PullRequestComments, &number)? {
        if answered.contains(&comment.id) || comment.thread.as_ref().is_some_and(|thread| resolved.contains(thread)) {
            continue;
        }
        match threads.iter_mut().find(|thread| comment.thread.is_some() && thread[0].thread == comment.thread) {
            Some(thread) => thread.push(comment),
            None => threads.push(vec![comment]),
        }
    }
    let mut jobs = Vec::new();
    if forge.has(ForgeCommand::Jobs) {
        jobs = forge
            .read_all(ForgeCommand::Jobs, &[number[0].clone(), ("CHECKREIN_COMMIT", pull_request.commit.clone())])?;
    }
    Ok(PullRequestStatus { pull_request, threads, jobs })
}

/// Returns the status of the pull request of the task's latest branch, or `None` if that has none.
pub fn status_of_task(paths: &Paths, task: &Task, runs: &[Run]) -> Result<Option<PullRequestStatus>> {
    let Some(branch) = runs.iter().rev().find_map(Run::branch) else { return Ok(None) };
    let forge = ForgeClient::for_user(paths, &task.project)?;
    of_task(&forge, task, branch)?.map(|pull_request| status(&forge, pull_request, runs)).transpose()
}

/// Returns a job's log as plain text.
pub fn log(forge: &ForgeClient, job: u64) -> Result<String> {
    let printed = forge.run(ForgeCommand::JobLog, &[("CHECKREIN_NUMBER", job.to_string())])?;
    Ok(masker().mask_text(&PlainText::convert(&printed)))
}

/// Reads the logs of the failed jobs. A log may have expired, so one that cannot be read is not an error.
pub fn failed_jobs<'a>(forge: &ForgeClient, status: &'a PullRequestStatus) -> Vec<JobOutput<'a>> {
    let output = |(index, job): (usize, &'a CiJob)| {
        let log =
            job.log.filter(|_| index < MAX_LOGS).map(|number| log(forge, number).map_err(|error| error.one_line()));
        JobOutput { job, log }
    };
    status.failed_jobs().enumerate().map(output).collect()
}

/// Collects what a retry tells the agent about the pull request of `branch`. Also returns a line that sums it up.
pub fn feedback(paths: &Paths, task: &Task, runs: &[Run], branch: &Branch) -> Result<(Feedback, String)> {
    let forge = ForgeClient::for_user(paths, &task.project)?;
    let pull_request = of_task(&forge, task, branch)?.ok_or_else(|| {
        Error::refused(format!("the branch {} has no pull request", branch.name))
            .hint(format!("`checkrein apply {} --pull-request` opens one", task.id))
    })?;
    if pull_request.state != PullRequestState::Open {
        return Err(Error::refused(format!("its pull request, #{}, is {}", pull_request.number, pull_request.state))
            .hint("add a new task for any further work"));
    }
    let status = status(&forge, pull_request, runs)?;
    let headline = forge::headline(&status);
    if !status.has_feedback() {
        return Err(Error::refused(format!("there is no unresolved comment and no failed job: {headline}")));
    }
    let text = forge::feedback(&status, &failed_jobs(&forge, &status));
    let unthreaded = status.threads.iter().flatten().filter(|comment| comment.thread.is_none());
    let comments = unthreaded.map(|comment| comment.id.clone()).collect();
    Ok((Feedback { text: masker().mask_text(&text::abridge(&text, MAX_FEEDBACK_BYTES)), comments }, headline))
}

/// Returns whose repository the branch is pushed to, which may be a fork. A stranger's fork can have a branch of the
/// same name.
fn owner_of(forge: &ForgeClient, task: &Task, branch: &str) -> Result<String> {
    let history = GitHistory::open(&task.project, &task.submitter)?;
    let addresses =
        tip::push_remote(&history, task, branch)?.map(|remote| history.addresses_of(&remote)).unwrap_or_default();
    let path = addresses.iter().find_map(|address| split_address(address)).map_or(&*forge.repository, |(_, path)| path);
    Ok(path.rsplit_once('/').map_or(path, |(owner, _)| owner).into())
}
