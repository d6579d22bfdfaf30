//! Measures and removes a run's evidence.

use super::Store;
use crate::domain::run::{Run, RunKey};
use crate::error::Result;

impl Store {
    /// Estimates the disk space that the run's events take, allowing 120 bytes for the other columns of each.
    pub fn bytes_of_events(&self, run: RunKey) -> Result<u64> {
        let sql = "SELECT coalesce(sum(octet_length(body) + 120), 0) FROM events WHERE run = ?";
        Ok(self.rows(sql, [run], |row| row.get::<_, i64>(0))?.pop().unwrap_or(0).unsigned_abs())
    }

    /// Removes the run's events, change and blob references. The records of the task and the run stay, so that the
    /// task's id remains taken and the run still counts in statistics.
    pub fn prune(&self, run: RunKey) -> Result<()> {
        self.transaction(|| {
            self.execute("DELETE FROM events WHERE run = ?", [run])?;
            self.execute("DELETE FROM changes WHERE run = ?", [run])?;
            self.execute("DELETE FROM blob_refs WHERE run = ?", [run])?;
            self.modify_run(run, Run::prune)?;
            Ok(())
        })
    }
}
