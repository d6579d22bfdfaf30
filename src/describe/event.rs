//! Describes an event in one line.

use crate::domain::event::Event;
use crate::domain::model::{Tokens, turn};
use crate::domain::role::Decision;
use crate::domain::text;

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
