use std::path::Path;

use rusqlite::params;

use super::{Store, from_json, to_json};
use crate::domain::action::{ActionId, ActionRequest};
use crate::domain::event::Event;
use crate::domain::run::RunId;
use crate::domain::task::TaskState;
use crate::error::Result;

impl Store {
    pub fn act(&self, id: ActionId) -> Result<Option<ActionRequest>> {
        Ok(self.acts_where("id = ?", [id])?.pop())
    }

    pub fn act_named(&self, project: &Path, name: &str, request_id: &str) -> Result<Option<ActionRequest>> {
        Ok(self
            .acts_where("project = ? AND name = ? AND request_id = ?", [&*project.to_string_lossy(), name, request_id])?
            .pop())
    }

    /// Stores `act` as it now stands, as one of `run`'s and in its evidence. A new one is given its id.
    pub fn save_act(&self, run: RunId, project: &Path, act: &mut ActionRequest, is_repeat: bool) -> Result<()> {
        self.transaction(|| {
            if self.execute("UPDATE acts SET record = ? WHERE id = ?", params![to_json(act)?, act.id])? == 0 {
                let values = params![project.to_string_lossy(), act.name, act.request_id, to_json(act)?];
                self.execute("INSERT INTO acts (project, name, request_id, record) VALUES (?, ?, ?, ?)", values)?;
                act.id = self.connection.last_insert_rowid();
            }
            self.update_run(run, |run| {
                run.act_ids.extend((!run.act_ids.contains(&act.id)).then_some(act.id));
                run.repeats_prevented += u64::from(is_repeat);
            })?;
            self.record(run, Event::Action { action: Box::new(act.clone()), is_repeat })?;
            self.task_keys(TaskState::Unknown)?.into_iter().try_for_each(|task| self.settle_state(task))
        })
    }

    fn acts_where(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<ActionRequest>> {
        let sql = format!("SELECT id, record FROM acts WHERE {condition}");
        self.rows(&sql, parameters, |row| Ok(ActionRequest { id: row.get(0)?, ..from_json(row, 1)? }))
    }
}
