use jiff::Timestamp;
use rusqlite::params;

use super::{Store, from_json, to_json};
use crate::domain::change::Change;
use crate::domain::outcome;
use crate::domain::run::{Phase, Run, RunKey};
use crate::domain::task::{TaskKey, TaskState};
use crate::error::{Error, Result};

impl Store {
    /// Starts the next run of a queued task.
    pub fn admit(&self, task: TaskKey) -> Result<()> {
        self.atomically(|| {
            let number = self.runs(task)?.last().map_or(1, |latest| latest.number + 1);
            let run =
                Run { task, number, started_at: Timestamp::now(), retry: self.task(task)?.retry, ..Run::default() };
            self.execute("UPDATE tasks SET retry = 'null' WHERE key = ?", [task])?;
            self.execute("INSERT INTO runs (task, finished, record) VALUES (?, 0, ?)", params![task, to_json(&run)?])?;
            self.set_task_state(task, TaskState::Running)
        })
    }

    pub fn run(&self, key: RunKey) -> Result<Run> {
        self.runs_where("key = ?", [key])?.pop().ok_or_else(|| Error::host(format!("the store has no run {key}")))
    }

    /// Oldest first.
    pub fn runs(&self, task: TaskKey) -> Result<Vec<Run>> {
        self.runs_where("task = ? ORDER BY key", [task])
    }

    /// The runs that a runner owes a job.
    pub fn unfinished_runs(&self) -> Result<Vec<Run>> {
        self.runs_where("NOT finished", [])
    }

    /// Changes a run, and its task's state along with it.
    pub fn update_run(&self, key: RunKey, update: impl FnOnce(&mut Run)) -> Result<Run> {
        self.atomically(|| {
            let mut run = self.run(key)?;
            let before = (run.is_live(), run.stage);
            update(&mut run);
            self.execute(
                "UPDATE runs SET finished = ?, record = ? WHERE key = ?",
                params![run.phase == Phase::Finished, to_json(&run)?, key],
            )?;
            if before != (run.is_live(), run.stage) {
                let task = self.task(run.task)?;
                let state = outcome::task_state(&task.contract, &self.runs(task.key)?);
                // A task that was cancelled between two attempts stays so.
                if task.state != TaskState::Cancelled || state != TaskState::Queued {
                    self.set_task_state(task.key, state)?;
                }
            }
            Ok(run)
        })
    }

    pub fn save_change(&self, run: RunKey, change: &Change) -> Result<()> {
        self.execute("INSERT OR REPLACE INTO changes (run, proposed) VALUES (?, ?)", params![run, to_json(change)?])
            .map(drop)
    }

    /// Keeps what an apply really wrote, which after a merge is not what the run proposed.
    pub fn save_applied(&self, run: RunKey, applied: &Change) -> Result<()> {
        self.execute("UPDATE changes SET applied = ? WHERE run = ?", params![to_json(applied)?, run]).map(drop)
    }

    /// Empty until the run's change has been stored.
    pub fn change(&self, run: RunKey) -> Result<Change> {
        Ok(self
            .rows("SELECT proposed FROM changes WHERE run = ?", [run], |row| from_json(row, 0))?
            .pop()
            .unwrap_or_default())
    }

    fn runs_where(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Run>> {
        let sql = format!("SELECT key, record FROM runs WHERE {condition}");
        self.rows(&sql, parameters, |row| Ok(Run { key: row.get(0)?, ..from_json(row, 1)? }))
    }
}
