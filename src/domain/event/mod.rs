//! The events that make up a run's evidence. They are stored, and `events --json` prints them, so their JSON names must
//! stay.

pub mod chain;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::action::{ActionArguments, ActionId, ActionRequest};
use super::agent::attention::AgentState;
use super::change::{Change, ChangeSize, Digest, FileOp};
use super::gate::{GateAnswer, GateId};
use super::model::TokenCounts;
use super::path::RelPath;
use super::review::{ChangeSelection, ReviewResult};
use super::role::{Decision, Role};
use super::run::{
    AgentReport, CheckResult, ComparedTree, Denial, Ending, ExitStatus, Judgement, Proof, Stage, TestCounts, Verdict,
};
use super::task::{Check, TaskSpec};

/// An event with its number, its time and its hash in the run's chain.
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
    /// checkrein has started `setup`, a service, the agent or a check. The `Command` events that follow belong to it.
    /// This is unrelated to the steps that are applied from a live run.
    Step {
        name: String,
        command: String,
    },
    /// A process tried to start a program.
    Command {
        argv: Vec<String>,
        cwd: String,
        decision: Decision,
        rule: String,
        program: String,
        pid: i32,
        parent: i32,
    },
    /// A process wrote or deleted a file. The first write and the first deletion of each path are recorded, and so is
    /// each one that is not allowed. Writes to scratch paths are only counted.
    File {
        path: RelPath,
        /// Whether the file was written or deleted. This is unrelated to a role's actions.
        action: FileOp,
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
    /// The model was sent this text for the first time. The history that each call repeats is not recorded again.
    Prompt {
        /// The speaker in the conversation with the model, such as `user` or `system`. This is not a checkrein role.
        role: String,
        text: String,
    },
    /// The provider answered a model call. If the reply was cut short, so that `is_whole` is false, the token counts
    /// may be too low.
    ModelCall {
        model: String,
        #[serde(flatten)]
        tokens: TokenCounts,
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
    /// The user's own config for the agent was imported into the sandbox, except for the parts that were left behind.
    #[serde(rename = "brought")]
    ConfigImported {
        #[serde(rename = "brought")]
        imported: Vec<String>,
        left_behind: Vec<String>,
    },
    /// The agent was about to stop, and checkrein's stop hook, which the agent calls at that point, told it to continue
    /// with this text.
    #[serde(rename = "sent-back")]
    ToldToContinue {
        text: String,
    },
    /// One of an action's commands has ended: `dry_run`, `run` or `confirm`. It has no exit code if it was cut short.
    ActionStep {
        action: ActionId,
        step: String,
        exit_code: Option<i32>,
        output: String,
    },
    /// A request for an action has reached a new stage. `is_repeat` means that it had taken effect before, and was not
    /// run again.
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
    /// The user typed into the terminal. What they typed is never recorded.
    Typed,
    Paused,
    Resumed,
    Report {
        #[serde(rename = "statement")]
        report: AgentReport,
    },
    /// The agent made a git commit.
    Commit {
        message: String,
    },
    /// The run's change was stored.
    Change {
        size: ChangeSize,
        scratch_files: usize,
        /// The hash of the change's stored text, which names the content of each file.
        digest: Digest,
    },
    Ended {
        ending: Ending,
        reason: Option<String>,
    },
    Check {
        result: CheckResult,
    },
    /// A check ran on a tree that the change is compared with. The end of its output is kept if it failed.
    Comparison {
        tree: ComparedTree,
        check: String,
        exit_code: Option<i32>,
        tests: Option<TestCounts>,
        millis: u64,
        cached: bool,
        output: String,
    },
    /// What the tests prove. This comes with a verdict, and again after any comparisons that follow it.
    Proof {
        proof: Box<Proof>,
    },
    /// The tests that the candidate `tests_of` adds ran on this change.
    CrossTest {
        tests_of: String,
        passed: usize,
        total: usize,
    },
    /// The user asked for the checks to run again.
    VerifyRequested,
    /// The user replaced the task's setup and checks with these.
    ChecksReplaced {
        setup: Option<String>,
        checks: Vec<Check>,
    },
    Verdict {
        verdict: Verdict,
        reason: Option<String>,
    },
    /// The user asked for an apply. `unverified` means that the user's approval took the place of the checks.
    ApplyRequested {
        forced: bool,
        unverified: bool,
        part: ChangeSelection,
    },
    /// The task's `apply` setting asked for an apply, without the user.
    #[serde(rename = "applied-unasked")]
    AutoApplyRequested,
    UndoRequested,
    /// An apply or an undo wrote this change to the project.
    Wrote {
        change: Change,
    },
    Review {
        review: ReviewResult,
    },
    /// The result of a service, with its log as the output. It is recorded once the service's sandbox has ended.
    Service {
        result: CheckResult,
    },
    /// The role's `prepare` or `cleanup` command ran on the host. Only the names of the variables that it set are kept.
    Host {
        /// Which command ran: `prepare` or `cleanup`.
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
    /// The user started this command in the agent's sandbox.
    Shell {
        command: String,
    },
    /// A sync wrote this change into the agent's sandbox. `commit` is set if it also moved the sandbox's HEAD.
    Synced {
        change: Change,
        commit: Option<String>,
        automatic: bool,
    },
    SyncRefused {
        reason: String,
    },
    /// The user left this message for the agent.
    Said {
        text: String,
    },
    /// The agent's sandbox got a read-only copy of a file of the host.
    FileShown {
        path: String,
        digest: Digest,
    },
    /// The user published a port of the sandbox on the host. Without a `host_port`, they closed it again.
    Port {
        port: u16,
        host_port: Option<u16>,
    },
    /// The user edited a file of the change.
    Edited {
        path: RelPath,
        old: Digest,
        new: Digest,
    },
    Branched {
        branch: String,
        commit: String,
    },
    /// A branch was pushed, and its commit was read back from the remote.
    Pushed {
        remote: String,
        branch: String,
        commit: String,
    },
    PullRequest {
        exit_code: Option<i32>,
        output: String,
    },
    /// A process that ran a command has ended. Its exit status is known only if the kernel reports it.
    Exit {
        pid: i32,
        exit: Option<ExitStatus>,
    },
    /// The resources that one sandbox used, not counting the processes that were killed when it ended.
    Resources {
        cpu_millis: u64,
        largest_process_bytes: u64,
    },
    /// The terminal's recording was closed. `dropped` bytes of output are missing between its start and its end.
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
    /// A remark by checkrein about this run. This is unrelated to a project's notes.
    Note {
        text: String,
    },
}

impl Event {
    pub fn verdict(judgement: &Judgement) -> Self {
        Self::Verdict { verdict: judgement.verdict(), reason: judgement.rejection().map(String::from) }
    }
}
