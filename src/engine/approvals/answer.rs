//! Answering a gate. The first answer stands.

use crate::config::{answers, lesson_patch};
use crate::domain::gate::{Gate, GateAnswer, GateId, GateKind, SavedAnswer, Scope};
use crate::engine::Engine;
use crate::engine::ipc::live::LiveRun;
use crate::engine::ipc::wake;
use crate::engine::lessons::notes;
use crate::engine::rounds::features;
use crate::engine::store::Store;
use crate::engine::tasks::proposals;
use crate::error::{Error, Result};

pub fn answer(engine: &Engine, id: GateId, answer: GateAnswer) -> Result<Gate> {
    let Engine { paths, store } = engine;
    let gate = still_open(store, id)?;
    if gate.request.kind == GateKind::Proposal && !(answer.approved && answer.reason.is_some()) {
        return answer_proposal(engine, &gate, &answer).map(|()| gate);
    }
    let gate = store.transaction(|| {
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
        carry_out(engine, &gate, &answer)?;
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
            answers::save(paths, saved)?;
        }
        Ok(gate)
    })?;
    if gate.request.kind == GateKind::Feature {
        crate::engine::control::scheduler::revive(engine)?;
    }
    LiveRun::of(paths, gate.run).wake();
    wake::announce(paths);
    Ok(gate)
}

/// No runner waits for the answer to these. If one cannot be carried out, its gate stays open.
fn carry_out(engine: &Engine, gate: &Gate, answer: &GateAnswer) -> Result<()> {
    let Engine { paths, store } = engine;
    match (gate.request.kind, &gate.request.lesson) {
        (GateKind::Feature, _) => features::sign_off(store, gate, answer),
        (GateKind::Note, _) if answer.approved => notes::accept(engine, gate),
        (_, Some(lesson)) if answer.approved => {
            lesson_patch::apply(paths, &store.task(store.run(gate.run)?.task)?.project, &lesson.patch)
        }
        _ => Ok(()),
    }
}

pub fn still_open(store: &Store, id: GateId) -> Result<Gate> {
    let missing = || Error::usage(format!("no gate {id}")).hint("`checkrein gates` shows the open ones");
    let gate = store.gate(id)?.ok_or_else(missing)?;
    let Some(earlier) = &gate.answer else { return Ok(gate) };
    let how = if earlier.approved { "it was approved".into() } else { earlier.explanation() };
    Err(Error::refused(format!("gate {id} is closed: {how}")))
}

/// An answer for the run is for all its open proposals.
fn answer_proposal(engine: &Engine, gate: &Gate, answer: &GateAnswer) -> Result<()> {
    let store = &engine.store;
    let mut gates = store.gates_of(gate.run)?;
    gates.retain(|it| {
        it.request.kind == GateKind::Proposal && it.answer.is_none() && (it.id == gate.id || answer.scope == Scope::Run)
    });
    match answer {
        GateAnswer { scope: Scope::Always, .. } => {
            return Err(
                Error::usage("a proposal cannot be answered for always").hint("answer it alone, or all of its run's")
            );
        }
        GateAnswer { approved: true, .. } => proposals::approve(engine, &gates, answer)?,
        _ => store.transaction(|| {
            still_open(store, gate.id)
                .and_then(|_| gates.iter().try_for_each(|gate| store.answer_gate(gate.id, answer.clone())))
        })?,
    }
    wake::announce(&engine.paths);
    Ok(())
}
