//! The data for reviewing a change: its flags, its reviewers' results, its branches, and the part that the user
//! selects.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::change::Digest;
use super::path::RelPath;
use super::role::Role;

named_enum!(FlagKind {
    Risky = "risky",
    Link = "link",
    Test = "test",
    Secret = "secret",
    /// A hold that comes from comparing test results.
    Proof = "proof",
});

/// A warning about one file of a change, which the user should look at in the review.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangeFlag {
    pub path: String,
    pub kind: FlagKind,
    /// The warning, worded to follow the path. For [`FlagKind::Proof`] it stands alone.
    #[serde(rename = "why")]
    pub reason: String,
    /// Whether the flag stops the change from being applied automatically.
    #[serde(rename = "holds")]
    pub blocks_auto_apply: bool,
}

/// A check that is done by another agent, which runs under `role` and reads the change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reviewer {
    pub name: String,
    pub role: Role,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReviewResult {
    pub name: String,
    /// The id of the reviewer's own task.
    pub task: String,
    /// Whether the reviewer approves, or `None` until it has ended. A reviewer that gave no answer has not approved.
    pub approves: Option<bool>,
    /// What the reviewer said about the change.
    #[serde(rename = "words")]
    pub comment: Option<String>,
}

/// A branch that holds a run's work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Branch {
    pub name: String,
    pub commit: String,
    pub made_at: jiff::Timestamp,
    /// The commit that the branch starts from.
    pub onto: String,
    /// The blob that holds the part of the run's change that is on the branch.
    pub change: Digest,
    /// How many of the commits that the agent made in its sandbox already have their messages on the branch.
    pub commits: usize,
    /// The remote that the branch was pushed to, once `commit` has been read back from it.
    pub pushed_to: Option<String>,
    /// What the pull-request command printed, once it has succeeded.
    pub pull_request: Option<String>,
    /// The signed copy of each of the agent's commits that has been kept, by the id of the original.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub signed_copies: BTreeMap<String, String>,
}

/// The part of a change that the user has selected. With no paths and no hunks, it is the whole change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeSelection {
    /// Whole files, or directories of them.
    pub paths: Vec<RelPath>,
    /// Single hunks, each given by its file and its number, counting from 1.
    pub hunks: Vec<(RelPath, usize)>,
}

/// What the user has marked and written while reading a change in the console.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DraftReview {
    /// Whether the task is marked for landing.
    pub is_marked: bool,
    pub marked_hunks: BTreeSet<(RelPath, usize)>,
    /// The comments, in the order of their hunks.
    pub comments: Vec<HunkComment>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HunkComment {
    pub path: RelPath,
    pub hunk: usize,
    pub text: String,
    /// The text that the hunk had when the comment was made.
    pub quote: String,
}

impl DraftReview {
    /// Returns the message for a retry: the `general` text, and then each comment below a quote of its hunk.
    pub fn retry_message(&self, general: Option<String>) -> Option<String> {
        let mut paragraphs = Vec::from_iter(general);
        for HunkComment { path, text, quote, .. } in &self.comments {
            paragraphs.push(format!("On this part of your change to {path}:\n```diff\n{quote}\n```\n{text}"));
        }
        if paragraphs.is_empty() { None } else { Some(paragraphs.join("\n\n")) }
    }
}

impl ChangeSelection {
    pub fn is_whole(&self) -> bool {
        self.paths.is_empty() && self.hunks.is_empty()
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:.10}", self.name, self.commit)?;
        if let Some(remote) = &self.pushed_to {
            write!(f, ", pushed to {remote}")?;
        }
        if let Some(output) = &self.pull_request
            && let Some(last_line) = output.lines().last()
        {
            write!(f, ": {last_line}")?;
        }
        Ok(())
    }
}

impl fmt::Display for ChangeFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind == FlagKind::Proof || self.path.is_empty() {
            f.write_str(&self.reason)
        } else {
            write!(f, "{} {}", self.path, self.reason)
        }
    }
}

impl fmt::Display for ReviewResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stance = match self.approves {
            None => "is still reading",
            Some(true) => "has no objection",
            Some(false) => "objects",
        };
        write!(f, "{} ({}) {stance}", self.name, self.task)?;
        if let Some(comment) = &self.comment {
            write!(f, ": {comment}")?;
        }
        Ok(())
    }
}
