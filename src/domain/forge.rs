//! A *forge* is a service that hosts a repository's issues, pull requests and CI, such as GitHub. Its definition says how
//! to ask it, and the other types here are what its commands print.
//!
//! Every text in an answer was written by someone else, and is untrusted.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How checkrein reads issues and pull requests from one forge.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ForgeDefinition {
    #[serde(skip)]
    pub name: String,
    /// The hosts of the remotes that this definition is for.
    pub hosts: Vec<String>,
    /// The program that the commands need.
    pub program: Option<String>,
    /// What the user should do if that program is missing.
    pub install: Option<String>,
    /// What the user should do if they are signed out.
    pub sign_in: Option<String>,
    /// A command whose error has any of these texts has failed because the user is signed out.
    pub signed_out: Vec<String>,
    /// The variables that the commands need from the shell that adds a task.
    pub variables: Vec<String>,
    /// Like `variables`, but these are kept only in memory.
    pub secrets: Vec<String>,
    /// The variables that are set for every command.
    pub env: BTreeMap<String, String>,
    /// The shell commands, each of which runs on your machine.
    pub commands: BTreeMap<ForgeCommand, String>,
}

named_enum!(
    #[derive(PartialOrd, Ord)]
    ForgeCommand {
        Repository = "repository",
        Issue = "issue",
        IssueComments = "issue_comments",
        LabelledIssues = "labelled_issues",
        FindPullRequest = "find_pull_request",
        PullRequest = "pull_request",
        PullRequestComments = "pull_request_comments",
        ResolvedThreads = "resolved_threads",
        Jobs = "jobs",
        JobLog = "job_log",
        OpenPullRequest = "open_pull_request",
    }
);

/// What an agent may read. It gives only numbers, so none of its text reaches a command on the host.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ForgeQuery {
    Issue(u64),
    /// Without a number, this is the pull request of the task's own branch.
    PullRequest(Option<u64>),
    /// The logs of that pull request's failed jobs.
    FailedLogs(Option<u64>),
    JobLog(u64),
}

/// The issue that a task was made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IssueLink {
    pub number: u64,
    pub url: String,
    #[serde(default)]
    pub title: String,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Issue {
    #[serde(flatten)]
    pub link: IssueLink,
    pub body: Option<String>,
    pub author: Option<String>,
    pub is_open: Option<bool>,
    #[serde(default)]
    pub is_pull_request: bool,
    #[serde(skip)]
    pub comments: Vec<Comment>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Comment {
    pub id: String,
    pub author: Option<String>,
    pub body: Option<String>,
    /// The id of the comment's thread, if that is one which can be resolved.
    pub thread: Option<String>,
    pub path: Option<String>,
    pub line: Option<u64>,
    /// The part of the diff that ends at the line.
    pub hunk: Option<String>,
    /// Whether the line has changed since the comment was made.
    #[serde(default)]
    pub is_outdated: bool,
}

named_enum!(PullRequestState { Open = "open", Merged = "merged", Closed = "closed" });

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
    pub title: String,
    pub body: Option<String>,
    pub author: Option<String>,
    pub state: PullRequestState,
    pub branch: String,
    pub commit: String,
    #[serde(default)]
    pub is_draft: bool,
}

named_enum!(JobState { Failed = "failed", Pending = "pending", Cancelled = "cancelled", Passed = "passed" });

/// One CI job or status of a commit.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct CiJob {
    pub name: String,
    pub state: JobState,
    pub summary: Option<String>,
    /// The number by which its log is read, if it has one.
    pub log: Option<u64>,
}

/// A pull request with what still needs an answer.
#[derive(Debug, Clone, PartialEq)]
pub struct PullRequestStatus {
    pub pull_request: PullRequest,
    /// The unresolved threads, each with its comments in order. A comment outside a thread is one by itself.
    pub threads: Vec<Vec<Comment>>,
    pub jobs: Vec<CiJob>,
}

/// What a retry tells the agent about the pull request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Feedback {
    pub text: String,
    /// The ids of the comments in it that cannot be resolved. They count as answered once the result is on the branch.
    pub comments: Vec<String>,
}

impl PullRequestStatus {
    /// Returns the worst state of any job, or `None` if there is no CI.
    pub fn ci_state(&self) -> Option<JobState> {
        let worst_first = [JobState::Failed, JobState::Pending, JobState::Cancelled, JobState::Passed];
        worst_first.into_iter().find(|state| self.jobs.iter().any(|job| job.state == *state))
    }

    pub fn failed_jobs(&self) -> impl Iterator<Item = &CiJob> {
        self.jobs.iter().filter(|job| job.state == JobState::Failed)
    }

    /// Returns whether an agent would have anything to do.
    pub fn has_feedback(&self) -> bool {
        self.pull_request.state == PullRequestState::Open
            && (!self.threads.is_empty() || self.failed_jobs().next().is_some())
    }
}

/// Returns the number of the issue or the pull request at `url`. That is the first number after the repository's name.
pub fn number_in_url(url: &str) -> Option<u64> {
    let path = url.split_once("://")?.1.split(['?', '#']).next()?;
    path.split('/').skip(4).find_map(|part| part.parse().ok())
}

/// Returns the host and the path of a remote's address, which is a URL or has the form `user@host:path`.
pub fn split_address(address: &str) -> Option<(&str, &str)> {
    let (authority, path) = match address.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?,
        None => address.split_once(':').filter(|(host, _)| !host.contains('/'))?,
    };
    let host = authority.rsplit('@').next().filter(|host| !host.is_empty())?;
    Some((host, path.trim_matches('/').trim_end_matches(".git")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_found_after_the_repositorys_name() {
        assert_eq!(number_in_url("https://example.test/42/2048/issues/7#issuecomment-9"), Some(7));
        assert_eq!(number_in_url("https://example.test/a/b/c/-/merge_requests/8/diffs?page=2"), Some(8));
        assert_eq!(number_in_url("https://example.test/a/b/issues"), None);
    }

    #[test]
    fn each_form_of_an_address_is_split() {
        for address in ["git@example.test:a/b.git", "ssh://git@example.test/a/b", "https://me:pw@example.test/a/b.git/"]
        {
            assert_eq!(split_address(address), Some(("example.test", "a/b")));
        }
        assert_eq!([split_address("../a:b"), split_address("file:///a/b")], [None, None]);
    }
}
