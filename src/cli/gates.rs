use jiff::Timestamp;

use super::{Here, json, output};
use crate::config::answers;
use crate::domain::gate::{Answerer, Gate, GateAnswer, GateId, GateKind, Scope};
use crate::domain::text;
use crate::engine::OpenGate;
use crate::error::{Error, Result};

pub fn list(here: &Here, json: bool) -> Result<()> {
    let mut gates = here.engine.open_gates()?;
    gates.retain(|open| here.chosen.as_ref().is_none_or(|project| *project == open.task.project));
    if json {
        return output::json(
            &gates.iter().map(|OpenGate { gate, task, run }| json::gate(gate, task, run)).collect::<Vec<_>>(),
        );
    }
    if gates.is_empty() {
        output::aside("No gate is open.");
    }
    for OpenGate { gate, task, run } in &gates {
        let request = &gate.request;
        let kind = request.touch.map_or(request.kind.name(), |touch| touch.name());
        output::line(format_args!("{:<4} {}, {kind}: {}", gate.id, task.run_id(run.number), request.subject))?;
        let cause = match (&request.why, request.kind) {
            (Some(why), _) => format!("its reason: {why}; "),
            (_, kind) if kind == GateKind::Question || !kind.holds() => String::new(),
            _ => format!(
                "in {}, held by {}, ",
                request.cwd.clone().unwrap_or_else(|| task.project.display().to_string()),
                request.rule
            ),
        };
        request
            .program
            .iter()
            .filter(|_| request.kind == GateKind::Action)
            .try_for_each(|line| output::line(format_args!("     runs on your machine: {line}")))?;
        request
            .document
            .iter()
            .flat_map(|document| document.lines())
            .try_for_each(|line| output::line(format_args!("     | {line}")))?;
        gate.expires_at.iter().try_for_each(|at| {
            output::line(format_args!("     {cause}denied in {}", text::elapsed(Timestamp::now(), *at)))
        })?;
        if gate.asker_gone {
            output::line("     what asked has ended; an approval admits the next identical try")?;
        }
    }
    if let Some(OpenGate { gate, .. }) = gates.first() {
        output::aside(how_to_answer(gate));
    }
    Ok(())
}

pub fn how_to_answer(gate: &Gate) -> String {
    let yes = if gate.request.kind == GateKind::Question {
        format!("answer {} TEXT", gate.id)
    } else {
        format!("approve {}", gate.id)
    };
    format!("Answer in the console, with `checkrein {yes}`, or with `checkrein deny {} --reason TEXT`.", gate.id)
}

pub fn scope(run: bool, always: bool) -> Scope {
    match (run, always) {
        (_, true) => Scope::Always,
        (true, _) => Scope::Run,
        _ => Scope::Once,
    }
}

pub fn answer(here: &Here, id: GateId, approved: bool, scope: Scope, reason: Option<String>) -> Result<()> {
    if approved && reason.as_ref().is_some_and(|words| words.trim().is_empty()) {
        return Err(Error::usage("the answer is empty").hint("say something, or decline with `checkrein deny`"));
    }
    let reason = reason.filter(|reason| !reason.trim().is_empty());
    let answer = GateAnswer { approved, scope, reason, by: Answerer::CommandLine };
    let decided = here.engine.answer_gate(id, answer.clone())?.request.answered_in_words(&answer);
    match scope {
        Scope::Always => {
            output::line(format_args!("{decided} (saved in {})", answers::path(here.engine.paths()).display()))
        }
        _ => output::line(decided),
    }
}
