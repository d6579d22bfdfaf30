//! What the queue knows of a task, and what a queued one can wait for.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::gate::GateId;
use super::run::RunKey;
use super::task::{TaskKey, TaskState};
use super::text;

/// All that admission needs of a task. It is small, since many are read for each decision.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulingInfo {
    pub project: PathBuf,
    pub role: String,
    pub agent: Option<String>,
    pub provider: Option<String>,
    pub claims: Vec<String>,
    pub after: Vec<TaskKey>,
    /// Set for a template, which never runs itself.
    pub every: Option<Duration>,
    /// The template that queued this task.
    pub template: Option<TaskKey>,
    /// Those whose values the scheduler must hold for it.
    pub variables: Vec<String>,
    /// Those of them that the role passes into the sandbox, and that checks at an apply need too.
    pub passed: Vec<String>,
    /// The run that this task is a reviewer of.
    pub reviews: Option<RunKey>,
    /// It is a session, which takes no slot.
    pub is_open: bool,
}

#[derive(Debug, Clone)]
pub struct QueueEntry {
    pub key: TaskKey,
    pub id: String,
    pub scheduling: SchedulingInfo,
    /// When it was last queued. For a template, its last turn.
    pub since: Timestamp,
    /// The attempts that have failed in a row. For a template, the turns that it has had.
    pub tries: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub enum BlockReason {
    Stopped,
    Paused,
    /// Holds what is wrong with config.toml.
    Config(String),
    Predecessor {
        id: String,
        state: TaskState,
    },
    Variable(String),
    /// The developer's yes to its last round.
    SignOff(GateId),
    BackOff {
        until: Timestamp,
        left: Duration,
    },
    Turn {
        until: Timestamp,
        left: Duration,
    },
    /// The task of the template's last turn is not over.
    LastTurn(String),
    Cost {
        spent: f64,
        most: f64,
    },
    Claim {
        claim: String,
        holder: String,
    },
    /// A task further up the queue waits for the same claim.
    Behind {
        claim: String,
        task: String,
    },
    /// `of` is empty for the queue's own slots.
    Slot {
        of: String,
        used: usize,
        most: usize,
    },
    Memory {
        free: u64,
        least: u64,
    },
    Disk {
        free: u64,
        least: u64,
    },
}

impl BlockReason {
    /// When it passes by itself, for those that are only a matter of time.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::BackOff { until, .. } | Self::Turn { until, .. } => Some(*until),
            _ => None,
        }
    }
}

/// Follows "waits for".
impl fmt::Display for BlockReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let soon = |left: &Duration| text::duration(Duration::from_secs(left.as_secs() + 1));
        let size = |bytes: &u64| text::size(*bytes);
        match self {
            Self::Stopped => write!(f, "admission, stopped by the kill switch until `checkrein resume --all`"),
            Self::Paused => write!(f, "admission, paused until `checkrein resume --all`"),
            Self::Config(error) => write!(f, "config.toml to be mended: {error}"),
            Self::Predecessor { id, state } => write!(f, "{id}, which it comes after and which is {state}"),
            Self::Variable(name) => {
                write!(
                    f,
                    "the key in {name}, which is kept only in memory: run `checkrein list` in a shell that has it, with the same address for its provider"
                )
            }
            Self::SignOff(gate) => write!(f, "your answer at gate {gate}"),
            Self::BackOff { left, .. } => write!(f, "its next attempt, in {}", soon(left)),
            Self::Turn { left, .. } => write!(f, "its next turn, in {}", soon(left)),
            Self::LastTurn(id) => write!(f, "{id}, its last turn, to end"),
            Self::Cost { spent, most } => {
                write!(
                    f,
                    "the daily cost: {} went in the last 24 hours, and queue.daily_cost is {}",
                    text::dollars(*spent),
                    text::dollars(*most)
                )
            }
            Self::Claim { claim, holder } => write!(f, "the claim {claim}, held by {holder}"),
            Self::Behind { claim, task } => write!(f, "the claim {claim}, behind {task}"),
            Self::Slot { of, used, most } => write!(f, "a free slot{of} ({used} of {most} in use)"),
            Self::Memory { free, least } => {
                write!(f, "memory: {} is free, and queue.free_memory is {}", size(free), size(least))
            }
            Self::Disk { free, least } => {
                write!(f, "disk space: {} is free, and queue.free_disk is {}", size(free), size(least))
            }
        }
    }
}
