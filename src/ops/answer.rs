//! Answering a gate. The first answer stands.

use super::Context;
use crate::config::answers;
use crate::domain::gate::{Answer, Gate, GateId, GateKind, SavedAnswer, Scope};
use crate::error::{Error, Result};
use crate::ipc::live::LiveRun;
use crate::ipc::wake;

pub fn answer(context: &Context, id: GateId, answer: Answer) -> Result<Gate> {
    let Context { places, store } = context;
    let gate = store.atomically(|| {
        let missing = || Error::usage(format!("no gate {id}")).hint("`checkrein gates` shows the open ones");
        let gate = store.gate(id)?.ok_or_else(missing)?;
        if let Some(earlier) = &gate.answer {
            let how = if earlier.approved { "it was approved".into() } else { earlier.explanation() };
            return Err(Error::refused(format!("gate {id} is closed: {how}")));
        }
        let has_words = answer.approved && answer.reason.is_some();
        match gate.request.kind == GateKind::Question {
            true if answer.scope != Scope::Once => {
                return Err(Error::usage(format!("gate {id} is a question, which is answered only once")));
            }
            false if has_words => {
                return Err(Error::usage(format!("gate {id} is not a question")).hint("approve it, or deny it"));
            }
            _ => {}
        }
        store.answer_gate(id, answer.clone())?;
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
    LiveRun::of(places, gate.run).wake();
    wake::announce(places);
    Ok(gate)
}
