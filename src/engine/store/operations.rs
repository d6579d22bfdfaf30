//! The `operations` table, which has one row for each apply, undo, commit to a branch or re-check.

use rusqlite::{Row, params};

use super::masking::masked_json;
use super::{Store, from_json, from_name, to_json};
use crate::domain::operation::{Operation, OperationId, OperationStatus};
use crate::domain::run::RunKey;
use crate::error::{Error, Result};
use crate::secrets::masker;

/// The columns that [`read_operation`] expects, in order.
pub(super) const COLUMNS: &str =
    "operations.id, request, requested_at, is_on_live_run, log_level, status, finished_at, refusal, recheck";

impl Store {
    /// Stores a new pending operation, and returns it with the id that the store has assigned.
    pub fn insert_operation(&self, run: RunKey, operation: Operation) -> Result<Operation> {
        self.execute(
            "INSERT INTO operations (run, request, requested_at, is_on_live_run, log_level, status)
             VALUES (?, ?, ?, ?, ?, 'pending')",
            params![
                run,
                to_json(&operation.request)?,
                operation.requested_at.to_string(),
                operation.is_on_live_run,
                operation.log_level
            ],
        )?;
        Ok(Operation { id: OperationId(self.connection.last_insert_rowid()), ..operation })
    }

    pub fn operation(&self, id: OperationId) -> Result<Operation> {
        let sql = format!("SELECT {COLUMNS} FROM operations WHERE id = ?");
        let found = self.rows(&sql, [id], |row| read_operation(row, 0))?.pop();
        found.ok_or_else(|| Error::host(format!("the store has no operation {id}")))
    }

    /// Stores the status and result of `operation`. The result is evidence and is masked, unlike the operation's
    /// options.
    pub(super) fn save_operation_result(&self, operation: &Operation) -> Result<()> {
        let (status, finished_at) = match &operation.status {
            OperationStatus::Pending => ("pending", None),
            OperationStatus::Done { at } => ("done", Some(at)),
            OperationStatus::Refused { at, .. } => ("refused", Some(at)),
            OperationStatus::Postponed { at } => ("postponed", Some(at)),
        };
        let refusal = operation.refusal().map(|reason| masker().mask_text(reason));
        self.execute(
            "UPDATE operations SET status = ?, finished_at = ?, refusal = ?, recheck = ? WHERE id = ?",
            params![
                status,
                finished_at.map(ToString::to_string),
                refusal,
                masked_json(&operation.recheck)?,
                operation.id
            ],
        )?;
        Ok(())
    }
}

/// Reads an operation from the [`COLUMNS`] of `row` that start at index `first`.
pub(super) fn read_operation(row: &Row<'_>, first: usize) -> rusqlite::Result<Operation> {
    let finished_at = || from_name(row, first + 6);
    let status = match row.get_ref(first + 5)?.as_str()? {
        "pending" => OperationStatus::Pending,
        "done" => OperationStatus::Done { at: finished_at()? },
        "refused" => OperationStatus::Refused { at: finished_at()?, reason: row.get(first + 7)? },
        "postponed" => OperationStatus::Postponed { at: finished_at()? },
        unknown => {
            return Err(super::unreadable(first + 5, format!("\"{unknown}\" is not the status of an operation")));
        }
    };
    Ok(Operation {
        id: row.get(first)?,
        request: from_json(row, first + 1)?,
        requested_at: from_name(row, first + 2)?,
        is_on_live_run: row.get(first + 3)?,
        log_level: row.get(first + 4)?,
        status,
        recheck: from_json(row, first + 8)?,
    })
}
