//! `gates`, `approve`, `deny` and `answer`: the commands that list and answer the requests that wait for the user.

use jiff::Timestamp;

use super::{CommandContext, json, output};
use crate::config::answers;
use crate::domain::gate::{AnswerScope, Answerer, Gate, GateAnswer, GateId, GateKind};
use crate::domain::text;
use crate::engine::OpenGate;
use crate::error::{Error, Result};

pub fn list(context: &CommandContext, json: bool) -> Result<()> {
    let mut gates = context.engine.open_gates()?;
    gates.retain(|open| context.includes_project(&open.task.project));
    if json {
        return output::json(
            &gates.iter().map(|OpenGate { gate, task, run }| json::gate(gate, task, run)).collect::<Vec<_>>(),
        );
    }
    if gates.is_empty() {
        output::notice("No gate is open.");
    }
    for open in &gates {
        print_gate(open)?;
    }
    if let Some(OpenGate { gate, .. }) = gates.first() {
        output::notice(how_to_answer(gate));
    }
    Ok(())
}

fn print_gate(OpenGate { gate, task, run }: &OpenGate) -> Result<()> {
    let request = &gate.request;
    let kind = request.file_op.map_or(request.kind.name(), |file_op| file_op.name());
    output::line(format_args!("{:<4} {}, {kind}: {}", gate.id, task.run_id(run.number), request.subject))?;
    if request.kind == GateKind::Action
        && let Some(command_line) = &request.program
    {
        output::line(format_args!("     runs on your machine: {command_line}"))?;
    }
    if let Some(document) = &request.document {
        for line in document.lines() {
            output::line(format_args!("     | {line}"))?;
        }
    }
    if let Some(expires_at) = gate.expires_at {
        let cause = if let Some(reason) = &request.reason {
            format!("its reason: {reason}; ")
        } else if request.kind == GateKind::Question || !request.kind.is_blocking() {
            String::new()
        } else {
            let directory = request.cwd.clone().unwrap_or_else(|| task.project.display().to_string());
            format!("in {directory}, held by {}, ", request.rule)
        };
        output::line(format_args!("     {cause}times out in {}", text::elapsed(Timestamp::now(), expires_at)))?;
    }
    if gate.asker_gone {
        output::line("     the process that asked has ended; an approval allows the next identical attempt")?;
    }
    Ok(())
}

/// Returns a sentence that names the commands which answer this gate.
pub fn how_to_answer(gate: &Gate) -> String {
    let accept_command = if gate.request.kind == GateKind::Question {
        format!("answer {} TEXT", gate.id)
    } else {
        format!("approve {}", gate.id)
    };
    format!(
        "Answer in the console, with `checkrein {accept_command}`, or with `checkrein deny {} --reason TEXT`.",
        gate.id
    )
}

/// Returns the scope that the `--run` and `--always` flags select.
pub fn answer_scope(run: bool, always: bool) -> AnswerScope {
    match (run, always) {
        (_, true) => AnswerScope::Always,
        (true, _) => AnswerScope::Run,
        _ => AnswerScope::Once,
    }
}

/// Approves or denies a gate. For a question, `reason` is the answer's text.
pub fn answer(
    context: &CommandContext,
    id: GateId,
    approved: bool,
    scope: AnswerScope,
    reason: Option<String>,
) -> Result<()> {
    if approved && reason.as_ref().is_some_and(|text| text.trim().is_empty()) {
        return Err(Error::usage("the answer is empty").hint("say something, or decline with `checkrein deny`"));
    }
    let reason = reason.filter(|reason| !reason.trim().is_empty());
    let answer = GateAnswer { approved, scope, reason, by: Answerer::CommandLine };
    let description = context.engine.answer_gate(id, answer.clone())?.request.describe_answer(&answer);
    match scope {
        AnswerScope::Always => {
            output::line(format_args!("{description} (saved in {})", answers::path(context.engine.paths()).display()))
        }
        _ => output::line(description),
    }
}
