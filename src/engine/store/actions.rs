//! The `acts` table, which has one row for each request for an action.

use std::path::Path;

use rusqlite::params;

use super::{Store, from_json, to_json};
use crate::domain::action::{ActionId, ActionRequest};
use crate::error::Result;

impl Store {
    pub fn action(&self, id: ActionId) -> Result<Option<ActionRequest>> {
        Ok(self.actions_where("id = ?", [id])?.pop())
    }

    /// Returns the request for the action `name` that has `request_id` in `project`.
    pub fn action_named(&self, project: &Path, name: &str, request_id: &str) -> Result<Option<ActionRequest>> {
        Ok(self
            .actions_where(
                "project = ? AND name = ? AND request_id = ?",
                [&*project.to_string_lossy(), name, request_id],
            )?
            .pop())
    }

    /// Stores the request as it is now. A new request is given its id.
    pub fn save_action(&self, project: &Path, action: &mut ActionRequest) -> Result<()> {
        let record = to_json(action)?;
        if self.execute("UPDATE acts SET record = ? WHERE id = ?", params![record, action.id])? == 0 {
            let values = params![project.to_string_lossy(), action.name, action.request_id, record];
            self.execute("INSERT INTO acts (project, name, request_id, record) VALUES (?, ?, ?, ?)", values)?;
            action.id = ActionId(self.connection.last_insert_rowid());
        }
        Ok(())
    }

    fn actions_where(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<ActionRequest>> {
        let sql = format!("SELECT id, record FROM acts WHERE {condition}");
        self.rows(&sql, parameters, |row| Ok(ActionRequest { id: row.get(0)?, ..from_json(row, 1)? }))
    }
}
