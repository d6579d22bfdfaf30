//! Describes an event in one line.

use crate::domain::event::Event;
use crate::domain::model::{TokenCounts, transcript};
use crate::domain::role::Decision;
use crate::domain::text;

impl Event {
    /// Describes the event in one line. The lines for what a process did are indented, so that they appear under the
    /// line for the `setup`, agent or check that started it.
    pub fn describe(&self) -> String {
        match self {
            Self::Started { role, .. } => format!("started under the role {}", role.name),
            Self::Step { name, command } => format!("{name}: {}", excerpt(command)),
            Self::Command { argv, decision: Decision::Allow, .. } => format!("  $ {}", text::command_line(argv)),
            Self::Command { argv, decision, .. } => format!("  $ {}  [{decision}]", text::command_line(argv)),
            Self::File { path, action, decision: Decision::Allow, .. } => format!("  {action} {path}"),
            Self::File { path, action, decision, .. } => format!("  {action} {path}  [{decision}]"),
            Self::Connection { host, port: 0, decision, .. } => format!("  look up {host}  [{decision}]"),
            Self::Connection { host, port, decision, .. } => format!("  connect {host}:{port}  [{decision}]"),
            Self::GateOpened { gate, subject, rule } => format!("gate {gate} holds {subject}, by {rule}"),
            Self::GateAnswered { gate, answer } if answer.approved => {
                format!("gate {gate} approved ({}, {})", answer.scope, answer.by)
            }
            Self::GateAnswered { gate, answer } => {
                format!("gate {gate} denied ({}): {}", answer.by, answer.explanation())
            }
            Self::Denial { denial } => format!("denied {denial}"),
            Self::Prompt { role, text } => format!("to the model, as {role}: {}", excerpt(text)),
            Self::ModelCall { model, tokens, cost, is_whole, text, .. } => {
                let cost = cost.map_or("cost unknown".into(), text::dollars);
                let cut = if *is_whole { "" } else { ", cut short" };
                let TokenCounts { input_tokens, cached_tokens, output_tokens, .. } = tokens;
                let usage = format!("{input_tokens} in, {cached_tokens} cached, {output_tokens} out");
                with_output(format!("{model} ({usage}, {cost}{cut})"), text)
            }
            Self::ModelError { model, status, message } => format!("{model} failed with {status}: {message}"),
            Self::ToolCall { name, input, .. } => {
                format!("tool call: {}", excerpt(&transcript::summarize_call(name, input)))
            }
            Self::ToolResult { failed, text, .. } => {
                format!("tool {}: {}", if *failed { "failed" } else { "result" }, excerpt(text))
            }
            Self::AgentState { state } => format!("the agent is {state}"),
            Self::ConfigImported { imported, left_behind } => {
                let list = |paths: &[String]| if paths.is_empty() { "nothing".into() } else { paths.join(", ") };
                format!("from your agent config, imported {}; left out {}", list(imported), list(left_behind))
            }
            Self::ToldToContinue { text } => format!("sent back: {}", excerpt(text)),
            Self::ActionStep { action, step, exit_code, output } => {
                with_output(format!("  action {action}: {step} {}", describe_exit(exit_code)), output)
            }
            Self::Action { action, is_repeat } => {
                format!("{}{}", action.describe(), if *is_repeat { ", and not repeated" } else { "" })
            }
            Self::Service { result } => format!("{} {}", result.name, result.failure.as_deref().unwrap_or("started")),
            Self::Host { step, exit_code, output, variables, .. } => {
                let exported =
                    if variables.is_empty() { String::new() } else { format!(", and gave {}", variables.join(", ")) };
                with_output(format!("the role's {step} {}{exported}", describe_exit(exit_code)), output)
            }
            Self::Tool { name, args } => {
                let args: String = args.iter().map(|(arg, value)| format!(" {arg}={}", excerpt(value))).collect();
                format!("  tool {name}{args}")
            }
            Self::Shell { command } => format!("the developer started {} beside the agent", excerpt(command)),
            Self::CrossTest { tests_of, passed, total } => {
                format!("it passes {passed} of the {total} tests that {tests_of} adds")
            }
            Self::Synced { change, commit, .. } => {
                let paths: Vec<_> = change.files.iter().map(|file| &file.path).collect();
                let files = if paths.is_empty() { "no file".into() } else { text::short_list(&paths) };
                let head = commit.as_ref().map(|commit| format!(", and moved HEAD to {commit:.10}"));
                format!("synced {files} from the project{}", head.unwrap_or_default())
            }
            Self::SyncRefused { reason } => format!("not synced: {reason}"),
            Self::Said { text } => format!("the developer said: {}", excerpt(text)),
            Self::FileShown { path, .. } => format!("the developer showed it {path}"),
            Self::Port { port, host_port: Some(host_port) } => {
                format!("the developer published its port {port} at 127.0.0.1:{host_port}")
            }
            Self::Port { port, host_port: None } => format!("the developer closed its port {port}"),
            Self::Edited { path, .. } => format!("the developer edited {path}"),
            Self::Branched { branch, commit } => format!("committed to the branch {branch} as {commit:.10}"),
            Self::Pushed { remote, branch, commit } => format!("pushed {branch} to {remote}, which has {commit:.10}"),
            Self::PullRequest { exit_code, output } => {
                with_output(format!("the pull-request command {}", describe_exit(exit_code)), output)
            }
            Self::AutoApplyRequested => "the change is to be applied automatically, as its task says".into(),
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
            Self::Report { report } => {
                with_detail(with_detail(format!("the agent said {}", report.ending), &report.summary), &report.reason)
            }
            Self::Commit { message } => format!("the agent committed: {message}"),
            Self::Change { size, scratch_files, .. } => {
                format!(
                    "changed {} ({size}), and left {}",
                    text::count(size.files, "file"),
                    text::count(*scratch_files, "scratch file")
                )
            }
            Self::Ended { ending, reason } => with_detail(format!("ended as {ending}"), reason),
            Self::Check { result } => format!("{} {}", result.name, result.failure.as_deref().unwrap_or("passed")),
            Self::Comparison { tree, check, exit_code, tests, cached, .. } => {
                let end = exit_code.map_or("did not finish".into(), |code| format!("exit status {code}"));
                let tests = tests.map(|tests| format!(", {tests}")).unwrap_or_default();
                format!("{}: {check}: {end}{tests}{}", tree.describe(), if *cached { " (cached)" } else { "" })
            }
            Self::Proof { proof } => {
                let tests = proof.all_tests().map(|tests| tests.describe());
                let findings = proof.findings.iter().map(|finding| finding.text.clone());
                format!("tests: {}", tests.into_iter().chain(findings).collect::<Vec<_>>().join("; "))
            }
            Self::VerifyRequested => "the developer asked for the checks to run again".into(),
            Self::ChecksReplaced { checks, .. } => {
                let names: Vec<_> = checks.iter().map(|check| &check.name).collect();
                format!("the developer replaced the checks with: {}", text::short_list(&names))
            }
            Self::Verdict { verdict, reason } => with_detail(format!("verdict {verdict}"), reason),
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

/// Appends `detail` after a colon, if there is any.
fn with_detail(line: String, detail: &Option<String>) -> String {
    match detail {
        Some(detail) => format!("{line}: {detail}"),
        None => line,
    }
}

/// Appends the start of `output` after a colon, unless it is empty.
fn with_output(line: String, output: &str) -> String {
    if output.is_empty() { line } else { format!("{line}: {}", excerpt(output)) }
}

fn excerpt(text: &str) -> String {
    text::shorten(text.trim(), 300)
}

fn describe_exit(exit_code: &Option<i32>) -> String {
    exit_code.map_or("was cut short".into(), |code| format!("exited {code}"))
}
