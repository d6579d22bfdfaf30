//! The `runs` table, the counters in `run_counters`, and the `touches` table of the paths that each live run has
//! written.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Row, params};

use super::blob_refs::RunBlob;
use super::masking::run_json;
use super::operations::{self, read_operation};
use super::{Store, from_json, to_json};
use crate::domain::model::Usage;
use crate::domain::queue::SchedulingInfo;
use crate::domain::run::{Phase, Run, RunKey};
use crate::domain::task::TaskKey;
use crate::error::{Error, Result};

impl Store {
    /// Stores a new run and returns its key. `name` is the run's `TASK.N`, with which its chain of events starts.
    pub fn insert_run(&self, run: &Run, name: &str) -> Result<RunKey> {
        self.transaction(|| {
            self.execute(
                "INSERT INTO runs (task, finished, record) VALUES (?, 0, ?)",
                params![run.task, to_json(run)?],
            )?;
            let key = RunKey(self.connection.last_insert_rowid());
            self.execute("INSERT INTO run_counters (run, head) VALUES (?, ?)", params![key, name])?;
            Ok(key)
        })
    }

    /// Reads a run, lets `transition` change it, and writes it back. This leaves the task's state as it is, so other
    /// code should call `engine::runs::update` instead.
    pub fn modify_run(&self, key: RunKey, transition: impl FnOnce(&mut Run)) -> Result<Run> {
        self.transaction(|| {
            let mut run = self.run(key)?;
            let earlier_blobs = RunBlob::all_of(&run);
            let earlier_operation = run.last_operation().cloned();
            transition(&mut run);

            let record = run_json(&run, || self.run(key))?;
            let ended = run.ended_at().map(|at| at.as_millisecond());
            self.execute(
                "UPDATE runs SET finished = ?, ended = ?, record = ? WHERE key = ?",
                params![run.phase() == Phase::Finished, ended, record, key],
            )?;
            if let Some(operation) = run.last_operation()
                && earlier_operation.as_ref() != Some(operation)
            {
                self.save_operation_result(operation)?;
                // In the merge queue, the checks may have run for another run, whose events alone name their output.
                if let Some(findings) = &operation.recheck {
                    let outputs = findings.results().map(|result| result.output);
                    self.add_blob_refs(key, outputs.chain(findings.proof.findings.iter().filter_map(|it| it.output)))?;
                }
            }
            for blob in RunBlob::all_of(&run) {
                if !earlier_blobs.contains(&blob) {
                    self.add_run_blob_refs(key, blob)?;
                }
            }
            Ok(run)
        })
    }

    pub fn run(&self, key: RunKey) -> Result<Run> {
        self.runs_where("key = ?", [key])?.pop().ok_or_else(|| Error::host(format!("the store has no run {key}")))
    }

    /// Returns the runs of a task, oldest first.
    pub fn runs(&self, task: TaskKey) -> Result<Vec<Run>> {
        self.runs_where("task = ? ORDER BY key", [task])
    }

    /// Returns the runs that need a runner.
    pub fn unfinished_runs(&self) -> Result<Vec<Run>> {
        self.runs_where("NOT finished", [])
    }

    pub fn unfinished_run_keys(&self) -> Result<Vec<RunKey>> {
        self.rows("SELECT key FROM runs WHERE NOT finished", [], |row| row.get(0))
    }

    pub fn is_unfinished(&self, key: RunKey) -> Result<bool> {
        Ok(self.unfinished_run_keys()?.contains(&key))
    }

    /// Returns the tasks of the runs that have an operation, such as an apply, in progress.
    pub fn operating_tasks(&self) -> Result<Vec<TaskKey>> {
        let sql = "SELECT task FROM runs WHERE NOT finished AND record ->> '$.lifecycle.phase' = 'operating'";
        self.rows(sql, [], |row| row.get(0))
    }

    pub fn has_unfinished_runs(&self) -> Result<bool> {
        Ok(!self.rows("SELECT 1 FROM runs WHERE NOT finished LIMIT 1", [], |_| Ok(()))?.is_empty())
    }

    /// Returns the runs in review whose automatic apply waits for the user to finish a rebase, a merge or the like.
    pub fn runs_waiting_for_git(&self) -> Result<Vec<Run>> {
        let sql = "SELECT key FROM runs WHERE task IN (SELECT key FROM tasks WHERE state = 'review')
                   AND record ->> '$.change.state.hold.git_marker' IS NOT NULL";
        self.rows(sql, [], |row| row.get(0))?.into_iter().map(|key| self.run(key)).collect()
    }

    /// Returns the `count` runs that ended last, latest first.
    pub fn last_finished_runs(&self, count: u32) -> Result<Vec<Run>> {
        self.runs_where("ended IS NOT NULL ORDER BY ended DESC LIMIT ?", [count])
    }

    /// Returns the `count` runs of `project` that ended last, latest first.
    pub fn last_finished_in(&self, project: &Path, count: u32) -> Result<Vec<Run>> {
        let condition =
            "ended IS NOT NULL AND ? = (SELECT project FROM tasks WHERE tasks.key = task) ORDER BY ended DESC LIMIT ?";
        self.runs_where(condition, params![project.to_string_lossy(), count])
    }

    /// Returns up to `count` runs whose changes were applied or committed to a branch after `time`, latest first.
    pub fn applied_since(&self, project: &Path, time: Timestamp, count: u32) -> Result<Vec<Run>> {
        let condition = "task IN (SELECT key FROM tasks WHERE project = ?)
            AND record ->> '$.change.state.kind' IN ('applied', 'branched')
            AND unixepoch(record ->> '$.change.decided_at', 'subsec') > unixepoch(?, 'subsec')
            ORDER BY record ->> '$.change.decided_at' DESC LIMIT ?";
        self.runs_where(condition, params![project.to_string_lossy(), time.to_string(), count])
    }

    /// Returns the `count` runs with the same project, role and agent whose changes were decided on last, latest first.
    /// A candidate that was discarded for another is left out.
    pub fn last_decided(&self, scheduling: &SchedulingInfo, count: u32) -> Result<Vec<Run>> {
        let condition =
            "task IN (SELECT key FROM tasks WHERE project = ? AND ticket ->> 'role' = ? AND ticket ->> 'agent' IS ?)
            AND record ->> '$.change.decided_at' IS NOT NULL AND record ->> '$.change.lost_to' IS NULL
            ORDER BY unixepoch(record ->> '$.change.decided_at', 'subsec') DESC LIMIT ?";
        let SchedulingInfo { project, role, agent, .. } = scheduling;
        self.runs_where(condition, params![project.to_string_lossy(), role, agent, count])
    }

    /// Returns the run's model calls so far, or `None` if it has no model gateway.
    pub fn usage(&self, run: RunKey) -> Result<Option<Usage>> {
        Ok(self.rows("SELECT usage FROM run_counters WHERE run = ?", [run], |row| from_json(row, 0))?.pop().flatten())
    }

    pub fn set_usage(&self, run: RunKey, usage: Usage) -> Result<()> {
        self.execute("UPDATE run_counters SET usage = ? WHERE run = ?", params![to_json(&usage)?, run])?;
        Ok(())
    }

    /// Records that a live run has written `path`. Returns the key and name of each live run of the same project that
    /// has written it, including this one.
    pub fn record_written_path(&self, run: RunKey, path: &str) -> Result<Vec<(RunKey, String)>> {
        self.execute("INSERT OR IGNORE INTO touches VALUES (?, ?)", params![run, path])?;
        let sql = "SELECT runs.key, tasks.id || '.' || (record ->> 'number') FROM touches
                   JOIN runs ON runs.key = touches.run JOIN tasks ON tasks.key = runs.task
                   WHERE path = ? AND project = (SELECT project FROM tasks JOIN runs ON task = tasks.key WHERE runs.key = ?)";
        self.rows(sql, params![path, run], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// Forgets which paths a run has written, once it is no longer live.
    pub fn forget_written_paths(&self, run: RunKey) -> Result<()> {
        self.execute("DELETE FROM touches WHERE run = ?", [run])?;
        Ok(())
    }

    /// Reads the runs that match an SQL condition, each with its usage, its last operation and its actions.
    pub(super) fn runs_where(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Run>> {
        let sql = format!(
            "SELECT key, record, usage, {} FROM runs
             LEFT JOIN run_counters ON run_counters.run = key
             LEFT JOIN operations ON operations.id = (SELECT max(id) FROM operations WHERE run = key)
             WHERE {condition}",
            operations::COLUMNS
        );
        let mut runs = self.rows(&sql, parameters, read_run)?;
        for run in &mut runs {
            for id in &run.observed.action_ids {
                if let Some(action) = self.action(*id)? {
                    run.actions.push(action);
                }
            }
        }
        Ok(runs)
    }
}

fn read_run(row: &Row<'_>) -> rusqlite::Result<Run> {
    let mut run: Run = from_json(row, 1)?;
    run.key = row.get(0)?;
    run.usage = from_json(row, 2)?;
    let has_operation = row.get::<_, Option<i64>>(3)?.is_some();
    let operation = if has_operation { Some(read_operation(row, 3)?) } else { None };
    Ok(run.with_last_operation(operation))
}
