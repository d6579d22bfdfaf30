//! Facts that a runner collects about a run while it works. None of them is a state of the run.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::CheckResult;
use crate::domain::action::ActionId;
use crate::domain::change::Digest;
use crate::domain::gate::GateKind;
use crate::domain::history::AgentHistory;
use crate::domain::model::transcript::PlacedNotice;
use crate::domain::path::RelPath;
use crate::domain::{is_default, text};

/// The run's record keeps a short list of denials for people to read. The evidence holds every denial.
const MAX_DENIALS: usize = 100;
const MAX_PATHS_PER_OVERLAP: usize = 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Observations {
    pub denials: Vec<Denial>,
    /// checkrein's remarks about the run. These are unrelated to a project's notes.
    pub notes: Vec<String>,
    /// What the user should run, if the last apply or undo has changed the project's dependencies. It is a note too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install_advice: Option<String>,
    /// What the user should know about the last commit that was made of the change. These are notes too.
    #[serde(skip_serializing_if = "is_default")]
    pub commit_remarks: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub history: AgentHistory,
    /// Whether the agent has read an issue, a pull request or a CI log.
    #[serde(skip_serializing_if = "is_default")]
    pub has_read_forge: bool,
    /// The start of the first prompt that the user gave to an agent without a goal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The end of the output of the setup before the agent, if that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_setup_output: Option<String>,
    /// What the user said to the agent too late. The next run gets it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unread_messages: Vec<String>,
    pub overlaps: Vec<Overlap>,
    /// The paths that the user has approved changing, as `(rule that asked for approval, path)`.
    pub approved_paths: Vec<(String, RelPath)>,
    /// The startup results of the services that ran beside the agent.
    pub services: Vec<CheckResult>,
    /// The parts of the user's own agent config that were not imported into the sandbox.
    pub left_behind: Vec<String>,
    /// The mechanism that kept the agent's sandbox within its limits.
    pub limited_by: Option<Limiter>,
    /// Whether the run had no system call filter, because the host offers none and the config allows that.
    pub is_unfiltered: bool,
    /// The number of tasks that the agent has proposed.
    pub proposals: usize,
    /// The number of requests for an action that had already taken effect, and so was not run again.
    pub repeats_prevented: u64,
    /// The actions that the agent has requested.
    pub action_ids: Vec<ActionId>,
    /// The blob that lists the files in which the agent kept its conversation.
    pub conversation: Option<Digest>,
    /// The messages that the gateway has added to that conversation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<PlacedNotice>,
    /// The fingerprint of the rules, if they have been the same in all of that conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules_fingerprint: Option<String>,
    /// The names of the sandboxes for which the role's `cleanup` command has not run yet.
    pub pending_cleanups: Vec<String>,
}

/// Another run that wrote the same files while both runs were live.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Overlap {
    pub run: String,
    pub paths: Vec<String>,
}

/// Something that the agent tried to do and was not allowed to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    pub kind: GateKind,
    pub subject: String,
    pub rule: String,
    /// The reason that the user gave, or why nobody answered.
    pub reason: Option<String>,
}

named_enum!(Limiter { Cgroup = "cgroup", Watchdog = "watchdog" });

impl Observations {
    pub fn add_note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn add_denial(&mut self, denial: Denial) {
        if self.denials.len() < MAX_DENIALS && !self.denials.contains(&denial) {
            self.denials.push(denial);
        }
    }

    /// Records that `other_run` has also written `path`.
    pub fn add_overlap(&mut self, other_run: &str, path: String) {
        let Some(overlap) = self.overlaps.iter_mut().find(|overlap| overlap.run == other_run) else {
            self.overlaps.push(Overlap { run: other_run.into(), paths: vec![path] });
            return;
        };
        if overlap.paths.len() < MAX_PATHS_PER_OVERLAP && !overlap.paths.contains(&path) {
            overlap.paths.push(path);
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            GateKind::File => "a change to ",
            GateKind::Network => "a connection to ",
            GateKind::Request => "the request for ",
            GateKind::Action => "the action ",
            GateKind::Proposal => "the proposal ",
            _ => "",
        };
        write!(f, "{what}`{}` by {}", text::shorten(&self.subject, 200), self.rule)?;
        if let Some(reason) = &self.reason {
            write!(f, ": {reason}")?;
        }
        Ok(())
    }
}
