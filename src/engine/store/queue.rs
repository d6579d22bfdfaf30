//! The queries for admission and alarms, which read only part of each task. The `ticket` column holds a task's
//! `SchedulingInfo`.

use jiff::Timestamp;
use rusqlite::params;

use super::{Store, from_json, from_name};
use crate::domain::queue::QueueEntry;
use crate::domain::task::{TaskKey, TaskState};
use crate::error::{Error, Result};

const MINUTES_IN_A_DAY: i64 = 24 * 60;

impl Store {
    /// Returns the tasks in `state`, by priority and then by age.
    pub fn queue_entries(&self, state: TaskState) -> Result<Vec<QueueEntry>> {
        self.entries_where("state = ? ORDER BY priority DESC, key", [state.name()])
    }

    /// Returns the first `length` queued tasks. Also returns every queued task that comes after another, is an opened
    /// agent, or is a repeating task or a copy of one, because those may need attention even while no slot is free.
    pub fn front_of_queue(&self, length: usize) -> Result<Vec<QueueEntry>> {
        let condition = "key IN (SELECT * FROM (SELECT key FROM tasks WHERE state = 'queued' ORDER BY priority DESC, key LIMIT ?)
            UNION ALL SELECT key FROM tasks WHERE state = 'queued' AND (ticket -> 'after' != '[]' OR ticket ->> 'is_open'
                OR coalesce(ticket ->> 'every', ticket ->> 'template') IS NOT NULL)) ORDER BY priority DESC, key";
        self.entries_where(condition, [i64::try_from(length).unwrap_or(i64::MAX)])
    }

    pub fn has_task_in(&self, state: TaskState) -> Result<bool> {
        Ok(!self.rows("SELECT 1 FROM tasks WHERE state = ? LIMIT 1", [state.name()], |_| Ok(()))?.is_empty())
    }

    /// Returns the part of a task that admission needs.
    pub fn queue_entry(&self, key: TaskKey) -> Result<QueueEntry> {
        self.entries_where("key = ?", [key])?.pop().ok_or_else(|| Error::host(format!("the store has no task {key}")))
    }

    pub fn id_and_state(&self, key: TaskKey) -> Result<Option<(String, TaskState)>> {
        Ok(self
            .rows("SELECT id, state FROM tasks WHERE key = ?", [key], |row| Ok((row.get(0)?, from_name(row, 1)?)))?
            .pop())
    }

    /// Returns the queued, running and applying tasks for which the scheduler must hold secrets, each with the names of
    /// its variables.
    pub fn required_secret_variables(&self) -> Result<Vec<(TaskKey, Vec<String>)>> {
        let sql = "SELECT key, ticket -> 'variables' FROM tasks WHERE state IN ('queued', 'running') AND ticket -> 'variables' != '[]'
            UNION ALL SELECT key, ticket -> 'passed' FROM tasks WHERE key IN (SELECT task FROM runs WHERE NOT finished)
                AND state NOT IN ('queued', 'running') AND ticket -> 'passed' != '[]'";
        self.rows(sql, [], |row| Ok((row.get(0)?, from_json(row, 1)?)))
    }

    /// Records that a repeating task has queued another copy of itself.
    pub fn count_repetition(&self, template: TaskKey, now: Timestamp) -> Result<()> {
        self.execute("UPDATE tasks SET tries = tries + 1, since = ? WHERE key = ?", params![now.to_string(), template])
            .map(drop)
    }

    /// Returns what model calls have cost in the 24 hours before `now`, in dollars.
    pub fn spent_in_a_day(&self, now: Timestamp) -> Result<f64> {
        let from = now.as_second() / 60 - MINUTES_IN_A_DAY;
        Ok(self
            .rows("SELECT total(cost) FROM spending WHERE minute > ?", [from], |row| row.get(0))?
            .pop()
            .unwrap_or(0.0))
    }

    /// Adds a model call's cost to its minute, and deletes the costs that are more than two days old.
    pub fn record_cost(&self, at: Timestamp, cost: f64) -> Result<()> {
        let minute = at.as_second() / 60;
        self.execute("DELETE FROM spending WHERE minute < ?", [minute - 2 * MINUTES_IN_A_DAY])?;
        self.execute(
            "INSERT INTO spending VALUES (?1, ?2) ON CONFLICT DO UPDATE SET cost = cost + ?2",
            params![minute, cost],
        )
        .map(drop)
    }

    fn entries_where(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<QueueEntry>> {
        self.rows(&format!("SELECT key, id, ticket, since, tries FROM tasks WHERE {condition}"), parameters, |row| {
            Ok(QueueEntry {
                key: row.get(0)?,
                id: row.get(1)?,
                scheduling: from_json(row, 2)?,
                since: from_name(row, 3)?,
                tries: row.get(4)?,
            })
        })
    }
}
