use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Row, params};

use super::{Store, from_json, from_name, to_json};
use crate::domain::agent::Engine;
use crate::domain::role::Role;
use crate::domain::task::{Contract, Submitter, Task, TaskKey, TaskState};
use crate::error::{Error, Result};

impl Store {
    pub fn insert_task(
        &self,
        project: &Path,
        id: &str,
        contract: &Contract,
        role: &Role,
        submitter: &Submitter,
        engine: &Engine,
    ) -> Result<Task> {
        self.execute(
            "INSERT INTO tasks (project, id, state, priority, added_at, contract, role, submitter, engine) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                project.to_string_lossy(),
                id,
                TaskState::Queued.name(),
                contract.priority,
                Timestamp::now().to_string(),
                to_json(contract)?,
                to_json(role)?,
                to_json(submitter)?,
 to_json(engine)?
            ],
        )?;
        self.task(self.connection.last_insert_rowid())
    }

    pub fn task(&self, key: TaskKey) -> Result<Task> {
        self.tasks_where("key = ?", [key])?.pop().ok_or_else(|| Error::host(format!("the store has no task {key}")))
    }

    /// One for each project that has a task of this id.
    pub fn tasks_named(&self, id: &str) -> Result<Vec<Task>> {
        self.tasks_where("id = ?", [id])
    }

    /// Oldest first.
    pub fn tasks(&self) -> Result<Vec<Task>> {
        self.tasks_where("1 ORDER BY key", [])
    }

    /// All that are not settled, and the `settled` newest of those that are. Oldest first.
    pub fn recent_tasks(&self, settled: u32) -> Result<Vec<Task>> {
        self.tasks_where(
            "key IN (SELECT key FROM tasks WHERE state IN ('queued', 'running', 'review')
                     UNION ALL
                     SELECT * FROM (SELECT key FROM tasks WHERE state IN ('done', 'failed', 'cancelled') ORDER BY key DESC LIMIT ?))
             ORDER BY key",
            [settled],
        )
    }

    pub fn task_ids(&self) -> Result<Vec<String>> {
        self.rows("SELECT DISTINCT id FROM tasks", [], |row| row.get(0))
    }

    /// The tasks in `state`, in the order of admission: by priority, then by age.
    pub fn task_keys(&self, state: TaskState) -> Result<Vec<TaskKey>> {
        self.rows("SELECT key FROM tasks WHERE state = ? ORDER BY priority DESC, key", [state.name()], |row| row.get(0))
    }

    pub fn set_task_state(&self, key: TaskKey, state: TaskState) -> Result<()> {
        self.execute("UPDATE tasks SET state = ? WHERE key = ?", params![state.name(), key]).map(drop)
    }

    /// Queues a task that has had its runs, with all that a retry may have renewed.
    pub fn requeue(&self, task: &Task) -> Result<()> {
        let values = params![
            TaskState::Queued.name(),
            to_json(&task.role)?,
            to_json(&task.submitter)?,
            to_json(&task.engine)?,
            to_json(&task.retry)?,
            task.key
        ];
        self.execute("UPDATE tasks SET state = ?, role = ?, submitter = ?, engine = ?, retry = ? WHERE key = ?", values)
            .map(drop)
    }

    /// The queued and running tasks whose key is in a variable, each with that variable's name.
    pub fn key_variables(&self) -> Result<Vec<(TaskKey, String)>> {
        self.rows(
            "SELECT key, engine ->> '$.supply.key.variable' AS name FROM tasks WHERE state IN ('queued', 'running') AND name IS NOT NULL",
            [],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
    }

    fn tasks_where(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Task>> {
        let sql = format!(
            "SELECT key, project, id, state, added_at, contract, role, submitter, engine, retry FROM tasks WHERE {condition}"
        );
        self.rows(&sql, parameters, read_task)
    }
}

fn read_task(row: &Row<'_>) -> rusqlite::Result<Task> {
    Ok(Task {
        key: row.get(0)?,
        project: row.get::<_, String>(1)?.into(),
        id: row.get(2)?,
        state: from_name(row, 3)?,
        added_at: from_name(row, 4)?,
        contract: from_json(row, 5)?,
        role: from_json(row, 6)?,
        submitter: from_json(row, 7)?,
        engine: from_json(row, 8)?,
        retry: from_json(row, 9)?,
    })
}
