//! The `changes` table, which holds the change that each run proposed and what its applies really wrote.

use rusqlite::params;

use super::health::with_recovery_hints;
use super::{Store, from_json, to_json};
use crate::domain::change::{Change, Digest};
use crate::domain::run::RunKey;
use crate::error::{Error, Result};

impl Store {
    /// Returns the run's change, which is empty until it has been stored and after retention has removed it.
    pub fn change(&self, key: RunKey) -> Result<Change> {
        self.read_transaction(|| {
            let sql = "SELECT proposed FROM changes WHERE run = ?";
            if let Some(change) = self.rows(sql, [key], |row| from_json(row, 0))?.pop() {
                return Ok(change);
            }
            let run = self.run(key)?;
            if run.stage().is_some() && !run.is_pruned() {
                return Err(with_recovery_hints(Error::host("the store has lost the record of a change")));
            }
            Ok(Change::default())
        })
    }

    /// Stores or replaces the run's change, and returns the digest of the stored text.
    pub fn save_change(&self, run: RunKey, change: &Change) -> Result<Digest> {
        let text = to_json(change)?;
        self.transaction(|| {
            let sql = "INSERT INTO changes (run, proposed) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET proposed = ?2";
            self.execute(sql, params![run, text])?;
            self.add_blob_refs(run, change.contents())
        })?;
        Ok(Digest::of(text.as_bytes()))
    }

    /// Returns the digest of the change's text as the store has it now.
    pub fn change_digest(&self, run: RunKey) -> Result<Option<Digest>> {
        let sql = "SELECT proposed FROM changes WHERE run = ?";
        Ok(self.rows(sql, [run], |row| Ok(Digest::of(row.get_ref(0)?.as_bytes()?)))?.pop())
    }

    /// Returns what each apply that has not been undone wrote, oldest first. After a merge, that differs from the
    /// change that the run proposed.
    pub fn applied(&self, run: RunKey) -> Result<Vec<Change>> {
        let applied = self.rows("SELECT applied FROM changes WHERE run = ?", [run], |row| from_json(row, 0))?.pop();
        // A run that has no row has applied nothing.
        Ok(applied.unwrap_or_default())
    }

    /// Replaces the list of what the run's applies have written.
    pub fn save_applied(&self, run: RunKey, applied: &[Change]) -> Result<()> {
        // A live run has no row yet, so it gets one with an empty change.
        let sql =
            "INSERT INTO changes (run, proposed, applied) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET applied = ?3";
        self.transaction(|| {
            self.execute(sql, params![run, to_json(&Change::default())?, to_json(&applied)?])?;
            self.add_blob_refs(run, applied.iter().flat_map(Change::contents))
        })
    }
}
