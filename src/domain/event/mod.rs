//! A run's evidence, one event at a time.

pub mod chain;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::action::{ActionArguments, ActionId, ActionRequest};
use super::agent::attention::AgentState;
use super::change::{Change, ChangeSize, Digest, Touch};
use super::gate::{GateAnswer, GateId};
use super::model::{Tokens, turn};
use super::path::RelPath;
use super::review::{ChangeSelection, ReviewResult};
use super::role::{Decision, Role};
use super::run::{AgentReport, CheckResult, Denial, Ending, ExitStatus, Stage, Verdict};
use super::task::TaskSpec;
use super::text;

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
    /// What a process does is indented.
    pub fn in_words(&self) -> String {
        let with = |what: String, reason: &Option<String>| {
            reason.iter().fold(what, |what, reason| format!("{what}: {reason}"))
        };
        let brief = |text: &str| text::shorten(text.trim(), 300);
        let said = |what: String, output: &str| with(what, &(!output.is_empty()).then(|| brief(output)));
        let ended = |code: &Option<i32>| code.map_or("was cut short".into(), |code| format!("exited {code}"));
        match self {
            Self::Started { role, .. } => format!("started under the role {}", role.name),
            Self::Step { name, command } => format!("{name}: {}", brief(command)),
            Self::Command { argv, decision: Decision::Allow, .. } => format!("  $ {}", text::command_line(argv)),
            Self::Command { argv, decision, .. } => format!("  $ {}  [{decision}]", text::command_line(argv)),
            Self::File { path, action, decision: Decision::Allow, .. } => format!("  {action} {path}"),
            Self::File { path, action, decision, .. } => format!("  {action} {path}  [{decision}]"),
            Self::Connection { host, port, decision, .. } => format!("  connect {host}:{port}  [{decision}]"),
            Self::GateOpened { gate, subject, rule } => format!("gate {gate} holds {subject}, by {rule}"),
            Self::GateAnswered { gate, answer } if answer.approved => {
                format!("gate {gate} approved ({}, {})", answer.scope, answer.by)
            }
            Self::GateAnswered { gate, answer } => {
                format!("gate {gate} denied ({}): {}", answer.by, answer.explanation())
            }
            Self::Denial { denial } => format!("denied {denial}"),
            Self::Prompt { role, text } => format!("to the model, as {role}: {}", brief(text)),
            Self::ModelCall { model, tokens, cost, is_whole, text, .. } => {
                let (cost, cut) =
                    (cost.map_or("cost unknown".into(), text::dollars), if *is_whole { "" } else { ", cut short" });
                let Tokens { input_tokens, cached_tokens, output_tokens, .. } = tokens;
                with(
                    format!("{model} ({input_tokens} in, {cached_tokens} cached, {output_tokens} out, {cost}{cut})"),
                    &(!text.is_empty()).then(|| brief(text)),
                )
            }
            Self::ModelError { model, status, message } => format!("{model} failed with {status}: {message}"),
            Self::ToolCall { name, input, .. } => format!("tool call: {}", brief(&turn::gist(name, input))),
            Self::ToolResult { failed, text, .. } => {
                format!("tool {}: {}", if *failed { "failed" } else { "result" }, brief(text))
            }
            Self::AgentState { state } => format!("the agent is {state}"),
            Self::Brought { brought, left_behind } => {
                let list = |paths: &[String]| if paths.is_empty() { "nothing".into() } else { paths.join(", ") };
                format!("of your set-up, brought {}; left behind {}", list(brought), list(left_behind))
            }
            Self::SentBack { text } => format!("sent back: {}", brief(text)),
            Self::ActionStep { action, step, exit_code, output } => {
                said(format!("  action {action}: {step} {}", ended(exit_code)), output)
            }
            Self::Action { action, is_repeat } => {
                format!("{}{}", action.in_words(), if *is_repeat { ", and not repeated" } else { "" })
            }
            Self::Service { result } => format!("{} {}", result.name, result.failure.as_deref().unwrap_or("started")),
            Self::Host { step, exit_code, output, variables, .. } => {
                let gave =
                    if variables.is_empty() { String::new() } else { format!(", and gave {}", variables.join(", ")) };
                said(format!("the role's {step} {}{gave}", ended(exit_code)), output)
            }
            Self::Tool { name, args } => {
                args.iter().fold(format!("  tool {name}"), |it, (arg, value)| format!("{it} {arg}={}", brief(value)))
            }
            Self::Shell { command } => format!("the developer started {} beside the agent", brief(command)),
            Self::Edited { path, .. } => format!("the developer edited {path}"),
            Self::Branched { branch, commit } => format!("committed to the branch {branch} as {commit:.10}"),
            Self::Pushed { remote, branch, commit } => format!("pushed {branch} to {remote}, which has {commit:.10}"),
            Self::PullRequest { exit_code, output } => {
                said(format!("the pull-request command {}", ended(exit_code)), output)
            }
            Self::AppliedUnasked => "it is to be applied unasked, as its task says".into(),
            Self::UndoRequested => "the developer asked to undo it".into(),
            Self::Wrote { change } => format!("wrote {} of the project", text::count(change.files.len(), "file")),
            Self::Review { review } => review.to_string(),
            Self::Exit { pid, exit } => {
                exit.map_or(format!("  process {pid} ended"), |exit| format!("  process {pid} ended with {exit}"))
            }
            Self::Resources { cpu_millis, largest_process_bytes } => format!(
                "the sandbox used {cpu_millis} ms of CPU, and at most {} in one process",
                text::size(*largest_process_bytes)
            ),
            Self::Recording { .. } => "the recording of the terminal is closed".into(),
            Self::Typed => "the developer typed".into(),
            Self::Paused => "paused".into(),
            Self::Resumed => "resumed".into(),
            Self::Report { statement } => {
                with(with(format!("the agent said {}", statement.ending), &statement.summary), &statement.reason)
            }
            Self::Commit { message } => format!("the agent committed: {message}"),
            Self::Change { size, scratch_files, .. } => {
                format!(
                    "changed {} ({size}), and left {}",
                    text::count(size.files, "file"),
                    text::count(*scratch_files, "scratch file")
                )
            }
            Self::Ended { ending, reason } => with(format!("ended as {ending}"), reason),
            Self::Check { result } => format!("{} {}", result.name, result.failure.as_deref().unwrap_or("passed")),
            Self::Verdict { verdict, reason } => with(format!("verdict {verdict}"), reason),
            Self::ApplyRequested { forced: true, .. } => "the developer asked to apply it by force".into(),
            Self::ApplyRequested { part, .. } if !part.is_whole() => "the developer asked to apply a part of it".into(),
            Self::ApplyRequested { unverified: true, .. } => "the developer asked to apply it, unverified".into(),
            Self::ApplyRequested { .. } => "the developer asked to apply it".into(),
            Self::ApplyRefused { reason } => format!("not applied: {reason}"),
            Self::Stage { stage } => format!("the change is {stage}"),
            Self::Note { text } => format!("note: {text}"),
        }
    }
}
