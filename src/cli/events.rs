use jiff::tz::TimeZone;

use super::{Here, output};
use crate::domain::event::{Event, Recorded};
use crate::domain::model::Tokens;
use crate::domain::role::Decision;
use crate::domain::run::Exit;
use crate::domain::{text, turn};
use crate::error::Result;

pub fn events(here: &Here, name: &str, json: bool) -> Result<()> {
    let Some(run) = here.kept_target(name)?.run else { return Ok(()) };
    let (zone, mut after) = (TimeZone::system(), 0);
    loop {
        let page = here.context.store.events(run.key, after)?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.seq;
        page.iter().try_for_each(|recorded| match json {
            true => output::json_line(recorded),
            false if matches!(recorded.event, Event::Exit { exit: None | Some(Exit::Code(0)), .. }) => Ok(()),
            false => {
                let Recorded { seq, at, event, .. } = recorded;
                output::line(format_args!(
                    "{seq:>4}  {}  {}",
                    zone.to_datetime(*at).strftime("%H:%M:%S%.3f"),
                    describe(event)
                ))
            }
        })?;
    }
}

fn describe(event: &Event) -> String {
    let with =
        |what: String, reason: &Option<String>| reason.iter().fold(what, |what, reason| format!("{what}: {reason}"));
    let brief = |text: &str| text::shorten(text.trim(), 300);
    match event {
        Event::Started { role, .. } => format!("started under the role {}", role.name),
        Event::Step { name, command } => format!("{name}: {}", brief(command)),
        Event::Command { argv, decision: Decision::Allow, .. } => format!("  $ {}", text::command_line(argv)),
        Event::Command { argv, decision, .. } => format!("  $ {}  [{decision}]", text::command_line(argv)),
        Event::File { path, action, decision: Decision::Allow, .. } => format!("  {action} {path}"),
        Event::File { path, action, decision, .. } => format!("  {action} {path}  [{decision}]"),
        Event::Connection { host, port, decision, .. } => format!("  connect {host}:{port}  [{decision}]"),
        Event::GateOpened { gate, subject, rule } => format!("gate {gate} holds {subject}, by {rule}"),
        Event::GateAnswered { gate, answer } if answer.approved => {
            format!("gate {gate} approved ({}, {})", answer.scope, answer.by)
        }
        Event::GateAnswered { gate, answer } => format!("gate {gate} denied ({}): {}", answer.by, answer.explanation()),
        Event::Denial { denial } => format!("denied {denial}"),
        Event::Prompt { role, text } => format!("to the model, as {role}: {}", brief(text)),
        Event::ModelCall { model, tokens, cost, is_whole, text, .. } => {
            let (cost, cut) =
                (cost.map_or("cost unknown".into(), text::dollars), if *is_whole { "" } else { ", cut short" });
            let Tokens { input_tokens, cached_tokens, output_tokens, .. } = tokens;
            with(
                format!("{model} ({input_tokens} in, {cached_tokens} cached, {output_tokens} out, {cost}{cut})"),
                &(!text.is_empty()).then(|| brief(text)),
            )
        }
        Event::ModelError { model, status, message } => format!("{model} failed with {status}: {message}"),
        Event::ToolCall { name, input, .. } => format!("tool call: {}", brief(&turn::gist(name, input))),
        Event::ToolResult { failed, text, .. } => {
            format!("tool {}: {}", if *failed { "failed" } else { "result" }, brief(text))
        }
        Event::AgentState { state } => format!("the agent is {state}"),
        Event::Brought { brought, left_behind } => {
            let list = |paths: &[String]| if paths.is_empty() { "nothing".into() } else { paths.join(", ") };
            format!("of your set-up, brought {}; left behind {}", list(brought), list(left_behind))
        }
        Event::SentBack { text } => format!("sent back: {}", brief(text)),
        Event::ActionStep { action, step, exit_code, output } => {
            let ended = exit_code.map_or("was cut short".into(), |code| format!("exited {code}"));
            with(format!("  action {action}: {step} {ended}"), &(!output.is_empty()).then(|| brief(output)))
        }
        Event::Action { action, is_repeat } => {
            format!("{}{}", action.in_words(), if *is_repeat { ", and not repeated" } else { "" })
        }
        Event::AppliedUnasked => "it is to be applied unasked, as its task says".into(),
        Event::UndoRequested => "the developer asked to undo it".into(),
        Event::Wrote { change } => format!("wrote {} of the project", text::count(change.files.len(), "file")),
        Event::Review { review } => review.to_string(),
        Event::Exit { pid, exit } => {
            exit.map_or(format!("  process {pid} ended"), |exit| format!("  process {pid} ended with {exit}"))
        }
        Event::Resources { cpu_millis, largest_process_bytes } => format!(
            "the sandbox used {cpu_millis} ms of CPU, and at most {} in one process",
            text::size(*largest_process_bytes)
        ),
        Event::Recording { .. } => "the recording of the terminal is closed".into(),
        Event::Typed => "the developer typed".into(),
        Event::Paused => "paused".into(),
        Event::Resumed => "resumed".into(),
        Event::Report { statement } => {
            with(with(format!("the agent said {}", statement.ending), &statement.summary), &statement.reason)
        }
        Event::Commit { message } => format!("the agent committed: {message}"),
        Event::Change { size, scratch_files, .. } => {
            format!(
                "changed {} ({size}), and left {}",
                text::count(size.files, "file"),
                text::count(*scratch_files, "scratch file")
            )
        }
        Event::Ended { ending, reason } => with(format!("ended as {ending}"), reason),
        Event::Check { result } => format!("{} {}", result.name, result.failure.as_deref().unwrap_or("passed")),
        Event::Verdict { verdict, reason } => with(format!("verdict {verdict}"), reason),
        Event::ApplyRequested { forced: true, .. } => "the developer asked to apply it by force".into(),
        Event::ApplyRequested { part, .. } if !part.is_whole() => "the developer asked to apply a part of it".into(),
        Event::ApplyRequested { unverified: true, .. } => "the developer asked to apply it, unverified".into(),
        Event::ApplyRequested { .. } => "the developer asked to apply it".into(),
        Event::ApplyRefused { reason } => format!("not applied: {reason}"),
        Event::Stage { stage } => format!("the change is {stage}"),
        Event::Note { text } => format!("note: {text}"),
    }
}
