//! Records the user's answer to a gate. A gate can be answered only once.

use crate::config::{answers, lesson_patch};
use crate::domain::gate::{AnswerScope, Gate, GateAnswer, GateId, GateKind, SavedAnswer};
use crate::engine::Engine;
use crate::engine::control::scheduler;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::wake;
use crate::engine::lessons::notes;
use crate::engine::rounds::features;
use crate::engine::store::Store;
use crate::engine::tasks::proposals;
use crate::error::{Error, Result};

/// Answers the gate, carries out the answer if no runner waits for it, and returns the gate.
pub fn answer(engine: &Engine, id: GateId, answer: GateAnswer) -> Result<Gate> {
    let Engine { paths, store } = engine;
    let gate = require_open(store, id)?;
    // An approval cannot carry a text. Such an answer goes on to `check_answer_fits`, which refuses it.
    if gate.request.kind == GateKind::Proposal && !(answer.approved && answer.reason.is_some()) {
        answer_proposal(engine, &gate, &answer)?;
        return Ok(gate);
    }
    let gate = store.transaction(|| {
        let gate = require_open(store, id)?;
        check_answer_fits(&gate, &answer)?;
        store.answer_gate(id, answer.clone())?;
        carry_out(engine, &gate, &answer)?;
        if answer.scope == AnswerScope::Always {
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
        scheduler::revive(engine)?;
    }
    LiveDirectory::of(paths, gate.run).wake();
    wake::announce_change(paths);
    Ok(gate)
}

/// Refuses a scope or a text that this kind of gate cannot take.
fn check_answer_fits(gate: &Gate, answer: &GateAnswer) -> Result<()> {
    let id = gate.id;
    let kind = gate.request.kind;
    let is_question = kind == GateKind::Question;
    if answer.scope != AnswerScope::Once && (is_question || !kind.is_blocking()) {
        return Err(Error::usage(format!("gate {id} is a {kind}, which is answered only once")));
    }
    if !is_question && answer.approved && answer.reason.is_some() {
        return Err(Error::usage(format!("gate {id} is not a question")).hint("approve it, or deny it"));
    }
    Ok(())
}

/// Acts on the answer to a gate that no runner waits at. If this fails, the gate stays open.
fn carry_out(engine: &Engine, gate: &Gate, answer: &GateAnswer) -> Result<()> {
    let Engine { paths, store } = engine;
    match (gate.request.kind, &gate.request.lesson) {
        (GateKind::Feature, _) => features::record_approval(paths, store, gate, answer),
        (GateKind::Note, _) if answer.approved => notes::accept(engine, gate),
        (_, Some(lesson)) if answer.approved => {
            lesson_patch::apply(paths, &store.task(store.run(gate.run)?.task)?.project, &lesson.patch)
        }
        _ => Ok(()),
    }
}

/// Returns the gate, or an error if it does not exist or has been answered.
pub fn require_open(store: &Store, id: GateId) -> Result<Gate> {
    let missing = || Error::usage(format!("no gate {id}")).hint("`checkrein gates` shows the open ones");
    let gate = store.gate(id)?.ok_or_else(missing)?;
    let Some(earlier) = &gate.answer else { return Ok(gate) };
    let how = if earlier.approved { "it was approved".into() } else { earlier.explanation() };
    Err(Error::refused(format!("gate {id} is closed: {how}")))
}

/// Answers a proposal. An answer whose scope is the run covers all of the run's open proposals.
fn answer_proposal(engine: &Engine, gate: &Gate, answer: &GateAnswer) -> Result<()> {
    let store = &engine.store;
    let mut gates = store.gates_of(gate.run)?;
    gates.retain(|other| {
        other.request.kind == GateKind::Proposal
            && other.answer.is_none()
            && (other.id == gate.id || answer.scope == AnswerScope::Run)
    });
    match answer {
        GateAnswer { scope: AnswerScope::Always, .. } => {
            return Err(Error::usage("a proposal cannot be answered for always")
                .hint("answer this one, or all proposals of its run"));
        }
        GateAnswer { approved: true, .. } => proposals::approve(engine, &gates, answer)?,
        _ => store.transaction(|| {
            require_open(store, gate.id)?;
            for gate in &gates {
                store.answer_gate(gate.id, answer.clone())?;
            }
            Ok(())
        })?,
    }
    wake::announce_change(&engine.paths);
    Ok(())
}
