//! The `gates` table, which has one row for each gate, open or answered.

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
    /// Stores a new gate, records its opening as an event, and returns its id.
    pub fn open_gate(&self, gate: &Gate) -> Result<GateId> {
        self.transaction(|| {
            self.execute(
                "INSERT INTO gates (run, open, record) VALUES (?, 1, ?)",
                params![gate.run, gate_json(gate)?],
            )?;
            let id = GateId(self.connection.last_insert_rowid());
            let subject = gate.request.subject.clone();
            let rule = gate.request.rule.clone();
            self.append_events(gate.run, &[(Timestamp::now(), Event::GateOpened { gate: id, subject, rule })])?;
            Ok(id)
        })
    }

    pub fn gate(&self, id: GateId) -> Result<Option<Gate>> {
        Ok(self.gates_where("id = ?", [id])?.pop())
    }

    /// Returns the unanswered gates of all runs, oldest first.
    pub fn open_gates(&self) -> Result<Vec<Gate>> {
        self.gates_where("open ORDER BY id", [])
    }

    /// Returns the long tasks whose last round waits for approval, each with its gate.
    pub fn rounds_awaiting_approval(&self) -> Result<Vec<(TaskKey, GateId)>> {
        let sql = "SELECT task, id FROM gates JOIN runs ON runs.key = run WHERE open AND gates.record ->> '$.request.kind' = 'feature'";
        self.rows(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Returns the open and answered gates of one kind, in one project or in all. The oldest comes first.
    pub fn gates_in(&self, project: Option<&Path>, kind: GateKind) -> Result<Vec<Gate>> {
        let condition = "record ->> '$.request.kind' = ?1
        AND (?2 IS NULL OR ?2 = (SELECT project FROM tasks JOIN runs ON task = tasks.key WHERE runs.key = run)) ORDER BY id";
        self.gates_where(condition, params![kind.name(), project.map(Path::to_string_lossy)])
    }

    /// Returns the run's open and answered gates, oldest first.
    pub fn gates_of(&self, run: RunKey) -> Result<Vec<Gate>> {
        self.gates_where("run = ? ORDER BY id", [run])
    }

    /// Stores the answer and records it as an event. This does nothing if the gate has been answered already.
    pub fn answer_gate(&self, id: GateId, answer: GateAnswer) -> Result<()> {
        self.transaction(|| {
            let updated = self.update_open_gate(id, |gate| {
                gate.answer = Some(answer.clone());
                gate.answered_at = Some(Timestamp::now());
            })?;
            let Some(gate) = updated else { return Ok(()) };
            self.append_events(gate.run, &[(Timestamp::now(), Event::GateAnswered { gate: id, answer })])
        })
    }

    /// Records whether every caller that waited at the gate has stopped waiting.
    pub fn set_asker_gone(&self, id: GateId, gone: bool) -> Result<()> {
        self.update_open_gate(id, |gate| gate.asker_gone = gone).map(drop)
    }

    /// Closes the gates of a run that can no longer use an answer.
    pub fn withdraw_gates(&self, run: RunKey) -> Result<()> {
        let answer = GateAnswer::unanswered(Answerer::RunEnded, "the run ended before anyone answered".into());
        for gate in self.gates_where("run = ? AND open", [run])? {
            if gate.request.kind.is_blocking() {
                self.answer_gate(gate.id, answer.clone())?;
            }
        }
        Ok(())
    }

    /// Applies `update` to the gate and returns it, unless the gate has been answered already.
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
