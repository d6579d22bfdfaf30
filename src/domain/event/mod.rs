//! A run's evidence, one event at a time.

pub mod chain;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::action::{ActionArguments, ActionId, ActionRequest};
use super::agent::attention::AgentState;
use super::change::{Change, ChangeSize, Digest, Touch};
use super::gate::{GateAnswer, GateId};
use super::model::Tokens;
use super::path::RelPath;
use super::review::{ChangeSelection, ReviewResult};
use super::role::{Decision, Role};
use super::run::{AgentReport, CheckResult, Denial, Ending, ExitStatus, Judgement, Stage, Verdict};
use super::task::TaskSpec;

#[derive(Debug, Clone, Serialize)]
pub struct RecordedEvent {
    pub seq: i64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: Event,
    pub hash: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Event {
    Started {
        #[serde(rename = "contract")]
        spec: Box<TaskSpec>,
        role: Box<Role>,
    },
    /// checkrein starts `setup`, the agent or a check. The commands that follow belong to it.
    Step {
        name: String,
        command: String,
    },
    Command {
        argv: Vec<String>,
        cwd: String,
        decision: Decision,
        rule: String,
        program: String,
        pid: i32,
        parent: i32,
    },
    /// The first time that a path is touched in this way, and each time that it is not allowed. Scratch is only counted.
    File {
        path: RelPath,
        action: Touch,
        decision: Decision,
        rule: String,
        pid: i32,
    },
    Connection {
        host: String,
        port: u16,
        decision: Decision,
        rule: String,
    },
    /// Text that the model is given for the first time. The history that each call repeats is not recorded again.
    Prompt {
        role: String,
        text: String,
    },
    /// One that the provider answered. A reply that is not whole may not have told all its tokens.
    ModelCall {
        model: String,
        #[serde(flatten)]
        tokens: Tokens,
        cost: Option<f64>,
        millis: u64,
        is_whole: bool,
        text: String,
    },
    ModelError {
        model: String,
        status: u16,
        message: String,
    },
    ToolCall {
        id: String,
        name: String,
        input: String,
    },
    ToolResult {
        id: String,
        failed: bool,
        text: String,
    },
    AgentState {
        state: AgentState,
    },
    /// The developer's own set-up for the agent.
    Brought {
        brought: Vec<String>,
        left_behind: Vec<String>,
    },
    /// The agent was about to stop, and was told this.
    SentBack {
        text: String,
    },
    /// One of an action's commands: `dry_run`, `run` or `confirm`. With no exit code it was cut short.
    ActionStep {
        action: ActionId,
        step: String,
        exit_code: Option<i32>,
        output: String,
    },
    /// `is_repeat` says that it had taken effect before, and was not run again.
    Action {
        action: Box<ActionRequest>,
        is_repeat: bool,
    },
    GateOpened {
        gate: GateId,
        subject: String,
        rule: String,
    },
    GateAnswered {
        gate: GateId,
        answer: GateAnswer,
    },
    Denial {
        denial: Denial,
    },
    /// That the developer typed, never what.
    Typed,
    Paused,
    Resumed,
    Report {
        statement: AgentReport,
    },
    Commit {
        message: String,
    },
    Change {
        size: ChangeSize,
        scratch_files: usize,
        /// Of the change's stored text, which names the content of each file.
        digest: Digest,
    },
    Ended {
        ending: Ending,
        reason: Option<String>,
    },
    Check {
        result: CheckResult,
    },
    Verdict {
        verdict: Verdict,
        reason: Option<String>,
    },
    /// The developer asked for an apply. `unverified` means that their word stood in for the checks.
    ApplyRequested {
        forced: bool,
        unverified: bool,
        part: ChangeSelection,
    },
    /// The task's `apply` has asked for it, and not the developer.
    AppliedUnasked,
    UndoRequested,
    /// What an apply or an undo wrote to the project.
    Wrote {
        change: Change,
    },
    Review {
        review: ReviewResult,
    },
    /// With its log as the output, once its sandbox has ended.
    Service {
        result: CheckResult,
    },
    /// The role's `prepare` or `cleanup`. The values of the variables that it gave are not kept.
    Host {
        step: String,
        sandbox: String,
        exit_code: Option<i32>,
        output: String,
        variables: Vec<String>,
    },
    /// One of the role's tools is about to run.
    Tool {
        name: String,
        args: ActionArguments,
    },
    /// The developer has started this beside the agent.
    Shell {
        command: String,
    },
    /// By the developer.
    Edited {
        path: RelPath,
        old: Digest,
        new: Digest,
    },
    Branched {
        branch: String,
        commit: String,
    },
    /// And read back.
    Pushed {
        remote: String,
        branch: String,
        commit: String,
    },
    PullRequest {
        exit_code: Option<i32>,
        output: String,
    },
    /// A process that ran a command has ended. How is known only where the kernel tells.
    Exit {
        pid: i32,
        exit: Option<ExitStatus>,
    },
    /// Of one sandbox, less what was killed with it.
    Resources {
        cpu_millis: u64,
        largest_process_bytes: u64,
    },
    /// `dropped` bytes of output are missing between its head and its tail.
    Recording {
        digest: Digest,
        dropped: u64,
    },
    ApplyRefused {
        reason: String,
    },
    Stage {
        stage: Stage,
    },
    Note {
        text: String,
    },
}

impl Event {
    pub fn verdict(judgement: &Judgement) -> Self {
        Self::Verdict { verdict: judgement.verdict(), reason: judgement.rejection().map(String::from) }
    }
}
