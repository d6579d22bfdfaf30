//! What bears on taking a change: its flags, its reviewers, and what has been ordered done with it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::change::Digest;
use super::path::RelPath;
use super::role::Role;

named_enum!(FlagKind { Risky = "risky", Link = "link", Test = "test", Secret = "secret" });

/// Something in a change that is worth a second look.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangeFlag {
    pub path: String,
    pub kind: FlagKind,
    pub why: String,
    /// The change is not applied unasked.
    pub holds: bool,
}

/// A check that is another run, under this role.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reviewer {
    pub name: String,
    pub role: Role,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReviewResult {
    pub name: String,
    /// The reviewer's own.
    pub task: String,
    /// Absent until it has ended. One that gave no answer has not approved.
    pub approves: Option<bool>,
    pub words: Option<String>,
}

/// A branch that holds a run's work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Branch {
    pub name: String,
    pub commit: String,
    pub made_at: jiff::Timestamp,
    /// The commit that it starts from.
    pub onto: String,
    /// The blob of the change from there.
    pub change: Digest,
    /// How many of the agent's commits its messages tell of.
    pub commits: usize,
    /// The remote from which `commit` has been read back.
    pub pushed_to: Option<String>,
    /// What the pull-request command printed, once it has succeeded.
    pub pull_request: Option<String>,
}

/// Files, or directories of them, and single hunks, counted from 1. With neither it is the whole change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeSelection {
    pub paths: Vec<RelPath>,
    pub hunks: Vec<(RelPath, usize)>,
}

impl ChangeSelection {
    pub fn is_whole(&self) -> bool {
        self.paths.is_empty() && self.hunks.is_empty()
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:.10}", self.name, self.commit)?;
        self.pushed_to.iter().try_for_each(|remote| write!(f, ", pushed to {remote}"))?;
        self.pull_request.iter().filter_map(|said| said.lines().last()).try_for_each(|said| write!(f, ": {said}"))
    }
}

impl fmt::Display for ChangeFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.why)
    }
}

impl fmt::Display for ReviewResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stance =
            self.approves.map_or("is still reading", |approves| if approves { "has no objection" } else { "objects" });
        write!(f, "{} ({}) {stance}", self.name, self.task)?;
        self.words.iter().try_for_each(|words| write!(f, ": {words}"))
    }
}
