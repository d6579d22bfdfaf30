use jiff::Timestamp;

use super::{Here, json, output};
use crate::config::answers;
use crate::domain::gate::{Answer, Answerer, GateId, Scope};
use crate::domain::text;
use crate::error::Result;
use crate::ops;

pub fn list(here: &Here, json: bool) -> Result<()> {
    let store = &here.context.store;
    let mut gates = Vec::new();
    for gate in store.open_gates()? {
        let run = store.run(gate.run)?;
        let task = store.task(run.task)?;
        if here.chosen.as_ref().is_none_or(|project| *project == task.project) {
            gates.push((gate, task, run));
        }
    }
    if json {
        return output::json(&gates.iter().map(|(gate, task, run)| json::gate(gate, task, run)).collect::<Vec<_>>());
    }
    if gates.is_empty() {
        output::aside("No gate is open.");
    }
    for (gate, task, run) in &gates {
        let request = &gate.request;
        let folder = request.cwd.clone().unwrap_or_else(|| task.project.display().to_string());
        output::line(format_args!(
            "{:<4} {}, {}: {}",
            gate.id,
            task.run_id(run.number),
            request.kind,
            request.subject
        ))?;
        output::line(format_args!(
            "     in {folder}, held by {}, denied in {}",
            request.rule,
            text::elapsed(Timestamp::now(), gate.expires_at)
        ))?;
        if gate.asker_gone {
            output::line("     what asked has ended; an approval admits the next identical try")?;
        }
    }
    if let Some((gate, ..)) = gates.first() {
        output::aside(format_args!(
            "Answer with `checkrein approve {0}`, or `checkrein deny {0} --reason TEXT`.",
            gate.id
        ));
    }
    Ok(())
}

pub fn scope(run: bool, always: bool) -> Scope {
    match (run, always) {
        (_, true) => Scope::Always,
        (true, _) => Scope::Run,
        _ => Scope::Once,
    }
}

pub fn answer(here: &Here, id: GateId, approved: bool, scope: Scope, reason: Option<String>) -> Result<()> {
    let reason = reason.filter(|reason| !reason.trim().is_empty());
    let request =
        ops::answer::answer(&here.context, id, Answer { approved, scope, reason, by: Answerer::CommandLine })?.request;
    let verb = if approved { "approved" } else { "denied" };
    output::line(match scope {
        Scope::Once => format!("{verb}: {}", text::shorten(&request.subject, 200)),
        Scope::Run => format!("{verb} for the rest of the run: {}", request.covers),
        Scope::Always => {
            format!("{verb} always: {} (saved in {})", request.covers, answers::path(&here.context.places).display())
        }
    })
}
