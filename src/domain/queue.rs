//! What the scheduler needs to know about a task, and the reasons why a queued task may have to wait.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::gate::GateId;
use super::run::RunKey;
use super::task::{TaskKey, TaskState};
use super::text;

/// The facts about a task that admission needs. This is kept small, because each decision reads it for many tasks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulingInfo {
    pub project: PathBuf,
    pub role: String,
    pub agent: Option<String>,
    pub provider: Option<String>,
    /// The worker whose slot the task takes, if it does not run on this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    pub claims: Vec<String>,
    /// The tasks that this one must come after.
    pub after: Vec<TaskKey>,
    /// The interval of a repeating task. Such a task is a *template*: it never runs, and queues a copy of itself each
    /// time.
    pub every: Option<Duration>,
    /// The template that queued this task.
    pub template: Option<TaskKey>,
    /// The environment variables whose values the scheduler must keep in memory for this task.
    pub variables: Vec<String>,
    /// The subset of `variables` that the role passes into the sandbox. The checks at an apply need these too.
    #[serde(rename = "passed")]
    pub sandbox_variables: Vec<String>,
    /// The run that this task reviews, if the task is a reviewer.
    pub reviews: Option<RunKey>,
    /// Whether the task was started with `checkrein open`. Such a task takes no slot.
    pub is_open: bool,
    /// All candidates of the task's group, including the task itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<TaskKey>,
    /// The tasks that `land --retry` has retried before this one. It starts once they have ended and landed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub behind: Vec<TaskKey>,
}

/// A queued task, as the scheduler sees it.
#[derive(Debug, Clone)]
pub struct QueueEntry {
    pub key: TaskKey,
    pub id: String,
    pub scheduling: SchedulingInfo,
    /// When the task was last queued. For a template, this is when it last queued a copy.
    pub since: Timestamp,
    /// The number of attempts that have failed in a row. For a template, this is the number of copies that it has
    /// queued.
    pub tries: u32,
}

/// Why a queued task cannot start yet.
#[derive(Debug, Clone, PartialEq)]
pub enum BlockReason {
    /// The kill switch has stopped admission.
    Stopped,
    Paused,
    /// config.toml is invalid. The string says what is wrong with it.
    Config(String),
    /// A task that this one comes after is not yet in a state that lets this one start.
    Predecessor {
        id: String,
        state: TaskState,
    },
    /// The task with this id was retried first, and this one is to see its result.
    EarlierRetry(String),
    /// The scheduler lacks the value of this environment variable.
    Variable(String),
    /// The last round of a long task waits for the user's approval at this gate.
    RoundApproval(GateId),
    /// The task waits between a failed attempt and the next one.
    BackOff {
        until: Timestamp,
        left: Duration,
    },
    /// The template's next repetition is not due yet.
    NextRepetition {
        until: Timestamp,
        left: Duration,
    },
    /// The task that the template queued last, which has this id, has not finished.
    PreviousRepetition(String),
    /// The daily cost limit has been reached.
    Cost {
        spent: f64,
        limit: f64,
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
    /// Every slot is in use. `scope` names the worker, role, agent or provider whose limit that is, and is empty for the
    /// queue's own limit.
    Slot {
        scope: String,
        used: usize,
        limit: usize,
    },
    Memory {
        free: u64,
        required: u64,
    },
    Disk {
        free: u64,
        required: u64,
    },
}

impl BlockReason {
    /// Returns when the wait ends, for the reasons that only take time.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::BackOff { until, .. } | Self::NextRepetition { until, .. } => Some(*until),
            _ => None,
        }
    }
}

/// The text is worded to follow "waits for".
impl fmt::Display for BlockReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded_up = |left: &Duration| text::duration(Duration::from_secs(left.as_secs() + 1));
        let size = |bytes: &u64| text::size(*bytes);
        match self {
            Self::Stopped => write!(f, "admission, stopped by the kill switch until `checkrein resume --all`"),
            Self::Paused => write!(f, "admission, paused until `checkrein resume --all`"),
            Self::Config(error) => write!(f, "config.toml to be fixed: {error}"),
            Self::Predecessor { id, state } => write!(f, "{id}, which it comes after and which is {state}"),
            Self::EarlierRetry(id) => write!(f, "{id}, which is to land first"),
            Self::Variable(name) => {
                write!(
                    f,
                    "the key in {name}, which is kept only in memory: run `checkrein list` in a shell that has it, with the same address for its provider"
                )
            }
            Self::RoundApproval(gate) => write!(f, "your answer at gate {gate}"),
            Self::BackOff { left, .. } => write!(f, "its next attempt, in {}", rounded_up(left)),
            Self::NextRepetition { left, .. } => write!(f, "its next repetition, in {}", rounded_up(left)),
            Self::PreviousRepetition(id) => write!(f, "{id}, its previous repetition, to end"),
            Self::Cost { spent, limit } => {
                write!(
                    f,
                    "the daily cost: {} was spent in the last 24 hours, and queue.daily_cost is {}",
                    text::dollars(*spent),
                    text::dollars(*limit)
                )
            }
            Self::Claim { claim, holder } => write!(f, "the claim {claim}, held by {holder}"),
            Self::Behind { claim, task } => write!(f, "the claim {claim}, behind {task}"),
            Self::Slot { scope, used, limit } => write!(f, "a free slot{scope} ({used} of {limit} in use)"),
            Self::Memory { free, required } => {
                write!(f, "memory: {} is free, and queue.free_memory is {}", size(free), size(required))
            }
            Self::Disk { free, required } => {
                write!(f, "disk space: {} is free, and queue.free_disk is {}", size(free), size(required))
            }
        }
    }
}
