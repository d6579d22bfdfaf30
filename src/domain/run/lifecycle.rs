//! Where a run is in its life, and so which job a runner has to do for it. There are two jobs: taking the run from
//! admission to its verdict, and carrying out one operation on a finished run.
//!
//! ```text
//! admitted ─▶ working ─▶ checking ─▶ finished ⇄ operating
//! ```
//!
//! A run can also finish early from any state. A runner that finds a job half done recovers it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Run;
use crate::domain::agent::attention::{AgentState, WaitReason};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "phase", rename_all = "kebab-case")]
pub(super) enum Lifecycle {
    Admitted { runner: RunnerStatus },
    Working { runner: RunnerStatus, agent: AgentActivity },
    Checking { runner: RunnerStatus },
    Operating { runner: RunnerStatus, ended_at: Timestamp },
    Finished { ended_at: Timestamp },
}

/// The state of a run's lifecycle without its data, for comparisons.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The scheduler has created the run, and its runner has not begun.
    Admitted,
    /// The runner prepares the sandbox, or the agent works in it.
    Working,
    /// The agent has ended, and the runner verifies its change.
    Checking,
    /// The run had finished, and a runner now carries out an operation on its change.
    Operating,
    /// The run needs no runner.
    Finished,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RunnerStatus {
    /// How many runners have been started for the current job. The scheduler gives up on a job whose runners keep
    /// dying.
    starts: u32,
    pid: Option<u32>,
    /// What checkrein itself is doing for the run, such as "merging".
    activity: Option<String>,
    wait: Option<WaitReason>,
    /// What the connection to the run's worker waits for, such as a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    worker_wait: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AgentActivity {
    state: Option<AgentState>,
    /// This is set while the agent has shown no sign of life for longer than `guards.silent`.
    silent_since: Option<Timestamp>,
    published: Vec<PublishedPort>,
}

/// A port inside the sandbox, and the port on the host's loopback that leads to it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct PublishedPort {
    pub port: u16,
    pub host_port: u16,
}

impl Default for Lifecycle {
    fn default() -> Self {
        Self::Admitted { runner: RunnerStatus::default() }
    }
}

impl Lifecycle {
    fn runner(&self) -> Option<&RunnerStatus> {
        match self {
            Self::Admitted { runner }
            | Self::Working { runner, .. }
            | Self::Checking { runner }
            | Self::Operating { runner, .. } => Some(runner),
            Self::Finished { .. } => None,
        }
    }

    fn runner_mut(&mut self) -> Option<&mut RunnerStatus> {
        match self {
            Self::Admitted { runner }
            | Self::Working { runner, .. }
            | Self::Checking { runner }
            | Self::Operating { runner, .. } => Some(runner),
            Self::Finished { .. } => None,
        }
    }

    fn agent(&self) -> Option<&AgentActivity> {
        match self {
            Self::Working { agent, .. } => Some(agent),
            _ => None,
        }
    }

    pub(super) fn start_checking(&mut self) {
        if let Self::Admitted { runner } | Self::Working { runner, .. } = self {
            *self = Self::Checking { runner: RunnerStatus { wait: None, ..runner.clone() } };
        }
    }

    /// Makes a finished run need a runner again, for an operation. A live run stays as it is, because its own runner
    /// carries the operation out.
    pub(super) fn start_operating(&mut self) {
        if let Self::Finished { ended_at } | Self::Operating { ended_at, .. } = *self {
            *self = Self::Operating { runner: RunnerStatus::default(), ended_at };
        }
    }

    /// Only the first finish sets the time at which the run ended.
    pub(super) fn finish(&mut self, now: Timestamp) {
        let ended_at = self.ended_at().unwrap_or(now);
        *self = Self::Finished { ended_at };
    }

    fn ended_at(&self) -> Option<Timestamp> {
        match self {
            Self::Operating { ended_at, .. } | Self::Finished { ended_at } => Some(*ended_at),
            _ => None,
        }
    }
}

impl Run {
    pub fn phase(&self) -> Phase {
        match self.lifecycle {
            Lifecycle::Admitted { .. } => Phase::Admitted,
            Lifecycle::Working { .. } => Phase::Working,
            Lifecycle::Checking { .. } => Phase::Checking,
            Lifecycle::Operating { .. } => Phase::Operating,
            Lifecycle::Finished { .. } => Phase::Finished,
        }
    }

    /// Returns whether the agent or its checks have yet to end.
    pub fn is_live(&self) -> bool {
        matches!(self.phase(), Phase::Admitted | Phase::Working | Phase::Checking)
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        self.lifecycle.ended_at()
    }

    /// Returns how many runners have been started for the run's current job.
    pub fn runner_starts(&self) -> u32 {
        self.lifecycle.runner().map_or(0, |runner| runner.starts)
    }

    pub fn runner_pid(&self) -> Option<u32> {
        self.lifecycle.runner()?.pid
    }

    /// Returns what checkrein itself is doing for the run, such as "merging".
    pub fn activity(&self) -> Option<&str> {
        self.lifecycle.runner()?.activity.as_deref()
    }

    /// Returns what the runner has recorded that it waits for. Gates are not included.
    pub fn recorded_wait(&self) -> Option<&WaitReason> {
        self.lifecycle.runner()?.wait.as_ref()
    }

    /// Returns what the connection to the run's worker waits for, if it is not in contact.
    pub fn worker_wait(&self) -> Option<&str> {
        self.lifecycle.runner()?.worker_wait.as_deref()
    }

    pub fn agent_state(&self) -> Option<AgentState> {
        self.lifecycle.agent()?.state
    }

    pub fn silent_since(&self) -> Option<Timestamp> {
        self.lifecycle.agent()?.silent_since
    }

    /// Returns the sandbox's ports that can be reached from the host now.
    pub fn published_ports(&self) -> &[PublishedPort] {
        self.lifecycle.agent().map_or(&[], |agent| &agent.published)
    }

    /// Returns what the run waits for, including an agent that waits for input. Gates are not included.
    pub fn waits_for(&self) -> Option<WaitReason> {
        if let Some(what) = self.worker_wait() {
            return Some(WaitReason { description: what.into(), needs_user: false });
        }
        if let Some(wait) = self.recorded_wait() {
            return Some(wait.clone());
        }
        if self.agent_state() != Some(AgentState::Waiting) {
            return None;
        }
        let what = match self.report() {
            Some(report) => {
                format!("your input; it has said {}, and the run ends when you leave the agent", report.ending)
            }
            None => "your input".into(),
        };
        Some(WaitReason { description: what, needs_user: true })
    }

    /// Moves an admitted run to the working phase.
    pub fn start_working(&mut self) {
        if let Lifecycle::Admitted { runner } = &self.lifecycle {
            self.lifecycle = Lifecycle::Working { runner: runner.clone(), agent: AgentActivity::default() };
        }
    }

    // The setters below do nothing in a phase that has no runner, or no agent, to describe.

    pub fn count_runner_start(&mut self) {
        if let Some(runner) = self.lifecycle.runner_mut() {
            runner.starts += 1;
        }
    }

    pub fn set_runner_pid(&mut self, pid: u32) {
        if let Some(runner) = self.lifecycle.runner_mut() {
            runner.pid = Some(pid);
        }
    }

    pub fn set_activity(&mut self, activity: Option<String>) {
        if let Some(runner) = self.lifecycle.runner_mut() {
            runner.activity = activity;
        }
    }

    pub fn set_wait(&mut self, wait: Option<WaitReason>) {
        if let Some(runner) = self.lifecycle.runner_mut() {
            runner.wait = wait;
        }
    }

    pub fn set_worker_wait(&mut self, wait: Option<String>) {
        if let Some(runner) = self.lifecycle.runner_mut() {
            runner.worker_wait = wait;
        }
    }

    pub fn set_agent_state(&mut self, state: AgentState) {
        if let Lifecycle::Working { agent, .. } = &mut self.lifecycle {
            agent.state = Some(state);
        }
    }

    pub fn set_silent_since(&mut self, since: Option<Timestamp>) {
        if let Lifecycle::Working { agent, .. } = &mut self.lifecycle {
            agent.silent_since = since;
        }
    }

    pub fn set_published(&mut self, ports: Vec<PublishedPort>) {
        if let Lifecycle::Working { agent, .. } = &mut self.lifecycle {
            agent.published = ports;
        }
    }
}

impl fmt::Display for PublishedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its port {} is at 127.0.0.1:{}", self.port, self.host_port)
    }
}
