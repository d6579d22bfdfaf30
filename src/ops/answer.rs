//! Answering a gate. The first answer stands.

use super::{Context, propose};
use super::{features, notes};
use crate::config::{answers, patch};
use crate::domain::gate::{Answer, Gate, GateId, GateKind, SavedAnswer, Scope};
use crate::error::{Error, Result};
use crate::ipc::live::LiveRun;
use crate::ipc::wake;
use crate::store::Store;

pub fn answer(context: &Context, id: GateId, answer: Answer) -> Result<Gate> {
    let Context { places, store } = context;
    let gate = still_open(store, id)?;
    if gate.request.kind == GateKind::Proposal && !(answer.approved && answer.reason.is_some()) {
        return answer_proposal(context, &gate, &answer).map(|()| gate);
    }
    let gate = store.atomically(|| {
        let gate = still_open(store, id)?;
        let has_words = answer.approved && answer.reason.is_some();
        match gate.request.kind == GateKind::Question {
            true if answer.scope != Scope::Once => {
                return Err(Error::usage(format!("gate {id} is a question, which is answered only once")));
            }
            false if !gate.request.kind.holds() && answer.scope != Scope::Once => {
                return Err(Error::usage(format!("gate {id} is a {}, which is answered only once", gate.request.kind)));
            }
            false if has_words => {
                return Err(Error::usage(format!("gate {id} is not a question")).hint("approve it, or deny it"));
            }
            _ => {}
        }
        store.answer_gate(id, answer.clone())?;
        carry_out(context, &gate, &answer)?;
        if answer.scope == Scope::Always {
            let task = store.task(store.run(gate.run)?.task)?;
            let saved = SavedAnswer {
                project: task.project.to_string_lossy().into_owned(),
                role: task.role.name,
                kind: gate.request.kind,
                rule: gate.request.covers.clone(),
                approved: answer.approved,
                reason: answer.reason.clone(),
            };
            answers::save(places, saved)?;
        }
        Ok(gate)
    })?;
    if gate.request.kind == GateKind::Feature {
        super::scheduler::revive(context)?;
    }
    LiveRun::of(places, gate.run).wake();
    wake::announce(places);
    Ok(gate)
}

/// No runner waits for the answer to these. If one cannot be carried out, its gate stays open.
fn carry_out(context: &Context, gate: &Gate, answer: &Answer) -> Result<()> {
    let Context { places, store } = context;
    match (gate.request.kind, &gate.request.lesson) {
        (GateKind::Feature, _) => features::sign_off(store, gate, answer),
        (GateKind::Note, _) if answer.approved => notes::accept(context, gate),
        (_, Some(lesson)) if answer.approved => {
            patch::make(places, &store.task(store.run(gate.run)?.task)?.project, &lesson.patch)
        }
        _ => Ok(()),
    }
}

pub(super) fn still_open(store: &Store, id: GateId) -> Result<Gate> {
    let missing = || Error::usage(format!("no gate {id}")).hint("`checkrein gates` shows the open ones");
    let gate = store.gate(id)?.ok_or_else(missing)?;
    let Some(earlier) = &gate.answer else { return Ok(gate) };
    let how = if earlier.approved { "it was approved".into() } else { earlier.explanation() };
    Err(Error::refused(format!("gate {id} is closed: {how}")))
}

/// An answer for the run is for all its open proposals.
fn answer_proposal(context: &Context, gate: &Gate, answer: &Answer) -> Result<()> {
    let store = &context.store;
    let mut gates = store.gates_of(gate.run)?;
    gates.retain(|it| {
        it.request.kind == GateKind::Proposal && it.answer.is_none() && (it.id == gate.id || answer.scope == Scope::Run)
    });
    match answer {
        Answer { scope: Scope::Always, .. } => {
            return Err(
                Error::usage("a proposal cannot be answered for always").hint("answer it alone, or all of its run's")
            );
        }
        Answer { approved: true, .. } => propose::approve(context, &gates, answer)?,
        _ => store.atomically(|| {
            still_open(store, gate.id)
                .and_then(|_| gates.iter().try_for_each(|gate| store.answer_gate(gate.id, answer.clone())))
        })?,
    }
    wake::announce(&context.places);
    Ok(())
}
