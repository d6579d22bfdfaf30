use std::path::Path;

use jiff::Timestamp;
use rusqlite::params;

use super::masking::gate_json;
use super::{Store, from_json};
use crate::domain::event::Event;
use crate::domain::gate::{Answerer, Gate, GateAnswer, GateId, GateKind};
use crate::domain::run::RunKey;
use crate::domain::task::TaskKey;
use crate::error::Result;

impl Store {
    pub fn open_gate(&self, gate: &Gate) -> Result<GateId> {
        self.transaction(|| {
            self.execute(
                "INSERT INTO gates (run, open, record) VALUES (?, 1, ?)",
                params![gate.run, gate_json(gate)?],
            )?;
            let id = GateId(self.connection.last_insert_rowid());
            let (subject, rule) = (gate.request.subject.clone(), gate.request.rule.clone());
            self.append_events(gate.run, &[(Timestamp::now(), Event::GateOpened { gate: id, subject, rule })])?;
            Ok(id)
        })
    }

    pub fn gate(&self, id: GateId) -> Result<Option<Gate>> {
        Ok(self.gates_where("id = ?", [id])?.pop())
    }

    /// Oldest first.
    pub fn open_gates(&self) -> Result<Vec<Gate>> {
        self.gates_where("open ORDER BY id", [])
    }

    /// The long tasks whose last round waits for a yes, each with that gate.
    pub fn unsigned(&self) -> Result<Vec<(TaskKey, GateId)>> {
        let sql = "SELECT task, id FROM gates JOIN runs ON runs.key = run WHERE open AND gates.record ->> '$.request.kind' = 'feature'";
        self.rows(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Open or not, oldest first.
    pub fn gates_in(&self, project: Option<&Path>, kind: GateKind) -> Result<Vec<Gate>> {
        let condition = "record ->> '$.request.kind' = ?1
        AND (?2 IS NULL OR ?2 = (SELECT project FROM tasks JOIN runs ON task = tasks.key WHERE runs.key = run)) ORDER BY id";
        self.gates_where(condition, params![kind.name(), project.map(Path::to_string_lossy)])
    }

    pub fn gates_of(&self, run: RunKey) -> Result<Vec<Gate>> {
        self.gates_where("run = ? ORDER BY id", [run])
    }

    /// Does nothing if the gate has its answer already: the first one stands.
    pub fn answer_gate(&self, id: GateId, answer: GateAnswer) -> Result<()> {
        self.transaction(|| {
            match self.update_open_gate(id, |gate| {
                (gate.answer, gate.answered_at) = (Some(answer.clone()), Some(Timestamp::now()))
            })? {
                Some(gate) => {
                    self.append_events(gate.run, &[(Timestamp::now(), Event::GateAnswered { gate: id, answer })])
                }
                None => Ok(()),
            }
        })
    }

    pub fn set_asker_gone(&self, id: GateId, gone: bool) -> Result<()> {
        self.update_open_gate(id, |gate| gate.asker_gone = gone).map(drop)
    }

    /// Closes the gates of a run that can no longer use an answer.
    pub fn withdraw_gates(&self, run: RunKey) -> Result<()> {
        let answer = GateAnswer::unanswered(Answerer::RunEnded, "the run ended before anyone answered".into());
        self.gates_where("run = ? AND open", [run])?
            .iter()
            .filter(|gate| gate.request.kind.holds())
            .try_for_each(|gate| self.answer_gate(gate.id, answer.clone()))
    }

    fn update_open_gate(&self, id: GateId, update: impl FnOnce(&mut Gate)) -> Result<Option<Gate>> {
        self.transaction(|| {
            let Some(mut gate) = self.gate(id)?.filter(|gate| gate.answer.is_none()) else { return Ok(None) };
            update(&mut gate);
            self.execute(
                "UPDATE gates SET open = ?, record = ? WHERE id = ?",
                params![gate.answer.is_none(), gate_json(&gate)?, id],
            )?;
            Ok(Some(gate))
        })
    }

    fn gates_where(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Gate>> {
        let sql = format!("SELECT id, record FROM gates WHERE {condition}");
        self.rows(&sql, parameters, |row| Ok(Gate { id: row.get(0)?, ..from_json(row, 1)? }))
    }
}
