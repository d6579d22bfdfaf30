//! A run: one attempt at a task.

pub mod outcome;
pub mod summary;
pub mod verdict;

use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::action::{ActionId, ActionRequest};
use super::agent::attention::{AgentState, WaitReason};
use super::change::{ChangeSize, Digest};
use super::gate::GateKind;
use super::model::Usage;
use super::path::RelPath;
use super::review::{Branch, ChangeFlag, Order, ReviewResult};
use super::round::Round;
use super::task::TaskId;

/// A run's number in the store. People call it `TASK.N`.
pub type RunId = i64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    #[serde(skip)]
    pub key: RunId,
    pub task: TaskId,
    pub number: u32,
    pub phase: Phase,
    /// How many runners have been started for the present job, so that one that keeps dying is given up.
    pub starts: u32,
    pub runner_pid: Option<u32>,
    /// What checkrein itself is doing for the run just now.
    pub activity: Option<String>,
    pub started_at: Timestamp,
    /// The moment from which its recording counts.
    pub recorded_from: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The digest of the source in the run's base.
    pub source: Option<Digest>,
    /// The commit that was checked out when it began, or that it started from.
    pub commit: Option<String>,
    /// For a run of a long task.
    pub round: Option<Round>,
    /// The blobs of the changes that were applied while it was live, oldest first. Its own change is what came after.
    pub steps: Vec<Digest>,
    pub branch: Option<Branch>,
    /// Those that it was put on before that one.
    pub other_branches: Vec<Branch>,
    /// Its change is on that branch, and not in the working tree.
    pub is_only_branched: bool,
    /// The files of its change that the developer has edited.
    pub edited: Vec<String>,
    /// The verdict on the agent's own work, once the developer has edited that.
    pub first_verdict: Option<Verdict>,
    /// For an `unchecked` verdict, if it is not that the task has nothing to check.
    pub why_unchecked: Option<String>,
    /// Those of the agent's sandbox.
    pub services: Vec<CheckResult>,
    /// The sandboxes for which the role's `cleanup` has yet to run.
    pub unclean: Vec<String>,
    pub statement: Option<AgentReport>,
    pub exit: Option<ExitStatus>,
    pub ending: Option<Ending>,
    pub reason: Option<String>,
    pub verdict: Option<Verdict>,
    /// Absent when the run changed nothing.
    pub stage: Option<Stage>,
    pub size: ChangeSize,
    /// What the run wrote that a change cannot hold.
    pub unstorable: Vec<String>,
    /// The files that it wrote are kept on disk, because its change could not hold all of its work.
    pub has_kept_files: bool,
    /// It was lost in a way that leaves nothing to go on from, so the next run starts where this one did.
    pub must_be_redone: bool,
    /// What is wrong with the change itself, whatever the checks say.
    pub objections: Vec<String>,
    pub findings: Findings,
    /// The findings of the last apply that had to check again.
    pub recheck: Option<Findings>,
    pub denials: Vec<Denial>,
    pub notes: Vec<String>,
    /// Paths that an approved command deleted, each with the rule that would have asked about it.
    pub accepted: Vec<(String, RelPath)>,
    pub published: Vec<PublishedPort>,
    /// What kept the agent's sandbox within its limits.
    pub limited_by: Option<Limiter>,
    /// The host had no seccomp listener to give, and config lets runs go without.
    pub unfiltered: bool,
    /// The host replaced a shared directory under the run, so a failure is not the run's own.
    pub disturbed: bool,
    /// The apply in hand, or the one that succeeded, was asked for with `--force`.
    pub forced: bool,
    /// One of the steps that were applied while it was live was asked for with `--force`.
    pub has_forced_step: bool,
    /// Why the last apply wrote nothing.
    pub apply_refusal: Option<String>,
    /// Present when the developer asked for this run.
    pub retry: Option<RetryRequest>,
    /// The digest of the earlier run's change that it began with.
    pub began_with: Option<Digest>,
    /// The blob of that change.
    pub carried: Option<Digest>,
    /// Absent for a run with no way to a model.
    pub usage: Option<Usage>,
    pub agent_state: Option<AgentState>,
    pub wait: Option<WaitReason>,
    /// What of the developer's set-up for the agent was not brought in.
    pub left_behind: Vec<String>,
    /// The blob that lists the files in which the agent kept its conversation.
    pub conversation: Option<Digest>,
    /// The runs whose changes were in its base, since its task comes after theirs.
    pub built_on: Vec<String>,
    pub overlaps: Vec<Overlap>,
    /// Set while it has shown no sign of life for longer than the guard allows.
    pub silent_since: Option<Timestamp>,
    pub proposals: usize,
    pub repeats_prevented: u64,
    pub flags: Vec<ChangeFlag>,
    pub reviews: Vec<ReviewResult>,
    /// Until it is carried out or refused.
    pub order: Option<Order>,
    /// How many orders have been carried out. A journal with a higher number is of one that was not.
    pub writes: u32,
    /// Only a part of its change is in the project.
    pub is_partial: bool,
    /// When its change was last applied, undone or discarded.
    pub decided_at: Option<Timestamp>,
    /// Why it waits for the developer although its task is to be applied unasked.
    pub held_back: Option<String>,
    /// Its automatic apply waits until this file is gone, which git keeps during a rebase, a merge or the like.
    pub waits_for_git: Option<PathBuf>,
    /// Retention has removed its events, change and recording.
    pub is_pruned: bool,
    pub act_ids: Vec<ActionId>,
    /// The store fills these in, by their ids.
    #[serde(skip)]
    pub acts: Vec<ActionRequest>,
}

/// Another run that wrote the same files while both were live.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Overlap {
    pub run: String,
    pub paths: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryRequest {
    /// The run whose change and conversation go on. Absent for a fresh start.
    pub from: Option<RunId>,
    pub message: Option<String>,
    /// How many of the task's runs had been applied by then.
    pub applied: usize,
}

/// Which job a runner owes the run. A runner that finds one half done recovers it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Admitted,
    Working,
    Checking,
    Applying,
    Finished,
}

named_enum!(Ending {
    Done = "done",
    NoChange = "no-change",
    GaveUp = "gave-up",
    Blocked = "blocked",
    NoReport = "no-report",
    Crashed = "crashed",
    Killed = "killed",
    OverBudget = "over-budget",
    Idle = "idle",
 Looping = "looping",
    Lost = "lost",
    NotStarted = "not-started",
});

named_enum!(Limiter { Cgroup = "cgroup", Watchdog = "watchdog" });

/// A port inside, and where on the host's loopback the developer finds it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct PublishedPort {
    pub port: u16,
    pub host_port: u16,
}

named_enum!(Verdict { Verified = "verified", Rejected = "rejected", Unchecked = "unchecked" });

named_enum!(Stage {
    Candidate = "candidate",
    Verified = "verified",
    Applied = "applied",
    Confirmed = "confirmed",
    Discarded = "discarded",
    Undone = "undone",
    Failed = "failed",
    Unknown = "unknown",
});

/// What the agent says of its own work. It is shown, and never counts as evidence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentReport {
    pub ending: Ending,
    pub summary: Option<String>,
    pub reason: Option<String>,
    pub next: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
}

/// What checkrein found when it looked at a change itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub deliverables: Vec<DeliverableResult>,
    /// Present when `setup` ran before the checks.
    pub setup: Option<CheckResult>,
    pub services: Vec<CheckResult>,
    pub checks: Vec<CheckResult>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeliverableResult {
    /// Or an action's name.
    pub path: String,
    #[serde(default)]
    pub is_action: bool,
    /// Absent when it was met.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub optional: bool,
    pub exit_code: Option<i32>,
    /// Absent when it passed.
    pub failure: Option<String>,
    pub millis: u64,
    pub output: Digest,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    pub kind: GateKind,
    pub subject: String,
    pub rule: String,
    /// The developer's words, or why nobody answered.
    pub reason: Option<String>,
}

impl Run {
    /// The agent or its checks are still going.
    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Admitted | Phase::Working | Phase::Checking)
    }

    /// Its change can still be applied or discarded.
    pub fn has_open_change(&self) -> bool {
        matches!(self.stage, Some(Stage::Candidate | Stage::Verified))
    }

    /// Something that it wrote is in the working tree, and can be undone.
    pub fn is_in_tree(&self) -> bool {
        !self.steps.is_empty() || (self.stage == Some(Stage::Confirmed) && !self.is_only_branched)
    }

    pub fn is_checkpoint(&self) -> bool {
        self.round.is_some() && self.verdict == Some(Verdict::Verified)
    }

    pub fn is_all_in_tree(&self) -> bool {
        self.stage == Some(Stage::Confirmed) && !self.is_partial && !self.is_only_branched
    }

    /// No runner and no reviewer is at work on it.
    pub fn is_settled(&self) -> bool {
        self.phase == Phase::Finished && self.reviews.iter().all(|review| review.approves.is_some())
    }

    pub fn is_accepted(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Verified | Verdict::Unchecked))
    }

    /// One that failed in a run that was accepted all the same, and that no other request has made good.
    pub fn failed_action(&self) -> Option<&ActionRequest> {
        let is_made_good =
            |act: &ActionRequest| self.acts.iter().any(|other| other.name == act.name && other.has_taken_effect());
        self.acts.iter().find(|act| self.is_accepted() && act.stage == Stage::Failed && !is_made_good(act))
    }

    /// Apart from its gates.
    pub fn waits_for(&self) -> Option<WaitReason> {
        let input = (self.agent_state == Some(AgentState::Waiting)).then(|| match &self.statement {
            Some(statement) => {
                format!("your input; it has said {}, and the run ends when you leave the agent", statement.ending)
            }
            None => "your input".into(),
        });
        self.wait.clone().or(input.map(|what| WaitReason { what, needs_developer: true }))
    }

    /// For one that has been carried out.
    pub fn close_order(&mut self) {
        (self.order, self.activity, self.writes) = (None, None, self.writes + 1);
    }

    /// For an apply that was written and is not to stand.
    pub fn take_back_stage(&mut self) {
        if self.stage == Some(Stage::Applied) {
            self.stage = Some(if self.verdict == Some(Verdict::Verified) { Stage::Verified } else { Stage::Candidate });
        }
    }

    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Keeps a short list for people. The evidence holds every denial.
    pub fn denied(&mut self, denial: Denial) {
        if self.denials.len() < 100 && !self.denials.contains(&denial) {
            self.denials.push(denial);
        }
    }

    pub fn overlap(&mut self, run: &str, path: String) {
        match self.overlaps.iter_mut().find(|overlap| overlap.run == run) {
            Some(Overlap { paths, .. }) => paths.extend((paths.len() < 20 && !paths.contains(&path)).then_some(path)),
            None => self.overlaps.push(Overlap { run: run.into(), paths: vec![path] }),
        }
    }

    pub fn finish(&mut self, now: Timestamp) {
        self.phase = Phase::Finished;
        self.activity = None;
        self.runner_pid = None;
        self.published.clear();
        (self.agent_state, self.wait, self.silent_since) = (None, None, None);
        self.ended_at.get_or_insert(now);
    }
}

impl Ending {
    pub const REPORTABLE: [Self; 4] = [Self::Done, Self::NoChange, Self::GaveUp, Self::Blocked];

    pub fn gets_verdict(self) -> bool {
        matches!(self, Self::Done | Self::NoChange)
    }
}

impl AgentReport {
    pub const LONGEST_TEXT: usize = 16 * 1024;

    /// Why this cannot be taken as a report, if it cannot.
    pub fn flaw(&self) -> Option<String> {
        let texts = [&self.summary, &self.reason, &self.next];
        if !Ending::REPORTABLE.contains(&self.ending) {
            Some(format!("\"{}\" is an ending that only checkrein can find", self.ending))
        } else if self.ending != Ending::Done && self.reason.as_deref().is_none_or(|reason| reason.trim().is_empty()) {
            Some(format!("\"{}\" needs a reason: add --reason TEXT", self.ending))
        } else if texts.into_iter().flatten().any(|text| text.len() > Self::LONGEST_TEXT) {
            Some(format!("each text of a report holds at most {} bytes: shorten it", Self::LONGEST_TEXT))
        } else {
            None
        }
    }
}

impl ExitStatus {
    /// As a shell would give it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl DeliverableResult {
    pub fn in_words(&self) -> String {
        let (lead, met) = if self.is_action { ("the action ", "was confirmed") } else { ("", "was written") };
        format!("{lead}{} {}", self.path, self.problem.as_deref().unwrap_or(met))
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit status {code}"),
            Self::Signal(signal) => write!(f, "signal {signal}"),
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
        write!(f, "{what}`{}` by {}", super::text::shorten(&self.subject, 200), self.rule)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

impl fmt::Display for PublishedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its port {} is at 127.0.0.1:{}", self.port, self.host_port)
    }
}
