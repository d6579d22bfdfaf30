//! The `tasks` table. Its `contract` column holds the `TaskSpec`, `engine` the `ResolvedAgent`, and `ticket` the
//! `SchedulingInfo`. `tries` counts the failed attempts in a row, and `since` is when the state last changed. The
//! table `acts` holds actions.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::{Row, params};

use super::{Store, from_json, from_name, to_json};
use crate::domain::queue::SchedulingInfo;
use crate::domain::task::{Submitter, Task, TaskKey, TaskSpec, TaskState};
use crate::error::{Error, Result};

impl Store {
    /// Stores a new task and returns its key. The key in `task` is ignored.
    pub fn insert_task(&self, task: &Task) -> Result<TaskKey> {
        let Task { project, id, state, added_at, spec, role, submitter, resolved_agent, scheduling, .. } = task;
        self.execute(
  "INSERT INTO tasks (project, id, state, priority, added_at, since, contract, role, submitter, engine, ticket)
             VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7, ?8, ?9, ?10)",
  params![
    project.to_string_lossy(),
    id,
    state.name(),
    spec.priority,
    added_at.to_string(),
    to_json(spec)?,
    to_json(role)?,
    to_json(submitter)?,
    to_json(resolved_agent)?,
    to_json(scheduling)?
  ],
 )?;
        Ok(TaskKey(self.connection.last_insert_rowid()))
    }

    pub fn set_spec(&self, key: TaskKey, spec: &TaskSpec) -> Result<()> {
        self.execute("UPDATE tasks SET contract = ? WHERE key = ?", params![to_json(spec)?, key]).map(drop)
    }

    pub fn set_submitter(&self, key: TaskKey, submitter: &Submitter) -> Result<()> {
        self.execute("UPDATE tasks SET submitter = ? WHERE key = ?", params![to_json(submitter)?, key]).map(drop)
    }

    /// Returns the id of a task of `project` that was made from the issue at `url`, if there is one.
    pub fn task_for_issue(&self, project: &Path, url: &str) -> Result<Option<String>> {
        let sql = "SELECT id FROM tasks WHERE project = ? AND contract ->> '$.issue.url' = ? ORDER BY key LIMIT 1";
        Ok(self.rows(sql, [&project.to_string_lossy(), url], |row| row.get(0))?.pop())
    }

    pub fn set_scheduling(&self, key: TaskKey, scheduling: &SchedulingInfo) -> Result<()> {
        self.execute("UPDATE tasks SET ticket = ? WHERE key = ?", params![to_json(scheduling)?, key]).map(drop)
    }

    /// Returns the task of `project` that has this id.
    pub fn task_in(&self, project: &Path, id: &str) -> Result<Option<Task>> {
        Ok(self.tasks_where("id = ? AND project = ?", [id, &project.to_string_lossy()])?.pop())
    }

    pub fn has_task(&self, project: &Path, id: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM tasks WHERE id = ? AND project = ?";
        Ok(!self.rows(sql, [id, &project.to_string_lossy()], |_| Ok(()))?.is_empty())
    }

    pub fn newest_task(&self) -> Result<Option<Task>> {
        Ok(self.tasks_where("1 ORDER BY key DESC LIMIT 1", [])?.pop())
    }

    /// Returns every task that `task` comes after, directly or indirectly. Each is listed after its own predecessors.
    pub fn ancestors(&self, task: &Task) -> Result<Vec<Task>> {
        let mut found = Vec::<Task>::new();
        let mut stack = vec![task.clone()];
        while let Some(current) = stack.pop() {
            let is_seen = |key: TaskKey| key == current.key || found.iter().chain(&stack).any(|seen| seen.key == key);
            match current.scheduling.after.iter().copied().find(|key| !is_seen(*key)) {
                Some(key) => {
                    stack.push(current);
                    stack.push(self.task(key)?);
                }
                None => found.push(current),
            }
        }
        // The last one found is `task` itself.
        found.pop();
        Ok(found)
    }

    pub fn task(&self, key: TaskKey) -> Result<Task> {
        self.tasks_where("key = ?", [key])?.pop().ok_or_else(|| Error::host(format!("the store has no task {key}")))
    }

    /// Returns the tasks with this id, which is at most one for each project.
    pub fn tasks_named(&self, id: &str) -> Result<Vec<Task>> {
        self.tasks_where("id = ?", [id])
    }

    /// Returns every task, oldest first.
    pub fn tasks(&self) -> Result<Vec<Task>> {
        self.tasks_where("1 ORDER BY key", [])
    }

    /// Returns every task that is active or needs the user, and the `settled` newest of the others. The oldest comes
    /// first.
    pub fn recent_tasks(&self, settled: u32) -> Result<Vec<Task>> {
        self.tasks_where(
            "key IN (SELECT key FROM tasks WHERE state IN ('queued', 'running', 'review', 'unknown')
                     UNION ALL
                     SELECT task FROM runs JOIN gates ON gates.run = runs.key WHERE open
                     UNION ALL
                     SELECT * FROM (SELECT key FROM tasks WHERE state IN ('done', 'failed', 'cancelled') ORDER BY key DESC LIMIT ?))
             ORDER BY key",
            [settled],
        )
    }

    /// Returns the tasks of `project`, oldest first.
    pub fn tasks_in(&self, project: &Path) -> Result<Vec<Task>> {
        self.tasks_where("project = ? ORDER BY key", [project.to_string_lossy()])
    }

    /// Returns the earlier paths of the directory that has `project_id` and is now at `project`. Only the 200 newest
    /// tasks, and those that are queued, in review or in the state `unknown`, are searched.
    pub fn former_paths(&self, project: &Path, project_id: &str) -> Result<Vec<PathBuf>> {
        let sql = "SELECT DISTINCT project FROM tasks
                   WHERE key IN (SELECT key FROM tasks WHERE state IN ('queued', 'review', 'unknown')
                                 UNION ALL SELECT * FROM (SELECT key FROM tasks ORDER BY key DESC LIMIT 200))
                   AND project != ? AND submitter ->> 'project_id' = ?";
        self.rows(sql, [&project.to_string_lossy(), project_id], |row| Ok(row.get::<_, String>(0)?.into()))
    }

    /// Stores the task's new project, scheduling info and submitter. Its actions move with it, so that none runs twice.
    pub fn relocate_task(&self, task: &Task) -> Result<()> {
        let project = task.project.to_string_lossy();
        for action in self.runs(task.key)?.iter().flat_map(|run| &run.observed.action_ids) {
            self.execute("UPDATE OR IGNORE acts SET project = ? WHERE id = ?", params![project, action])?;
        }
        let values = params![project, to_json(&task.submitter)?, to_json(&task.scheduling)?, task.key];
        self.execute("UPDATE tasks SET project = ?, submitter = ?, ticket = ? WHERE key = ?", values).map(drop)
    }

    /// Returns the distinct ids of the tasks of all projects.
    pub fn task_ids(&self) -> Result<Vec<String>> {
        self.rows("SELECT DISTINCT id FROM tasks", [], |row| row.get(0))
    }

    /// Returns the tasks in `state`, in the order of admission: by priority, then by age.
    pub fn task_keys(&self, state: TaskState) -> Result<Vec<TaskKey>> {
        self.rows("SELECT key FROM tasks WHERE state = ? ORDER BY priority DESC, key", [state.name()], |row| row.get(0))
    }

    /// Sets the task's state, and returns whether it differs from before. Other code should call
    /// `engine::runs::set_task_state`.
    pub fn save_task_state(&self, key: TaskKey, state: TaskState) -> Result<bool> {
        let sql = "UPDATE tasks SET state = ?1, since = ?2 WHERE key = ?3 AND state != ?1";
        Ok(self.execute(sql, params![state.name(), Timestamp::now().to_string(), key])? > 0)
    }

    /// Sets the number of attempts that have failed in a row, which decides how long the next one waits.
    pub fn set_failed_attempts(&self, key: TaskKey, count: u32) -> Result<()> {
        self.execute("UPDATE tasks SET tries = ? WHERE key = ?", params![count, key])?;
        Ok(())
    }

    /// Removes the task's retry request, once a run has taken it over.
    pub fn clear_retry(&self, key: TaskKey) -> Result<()> {
        self.execute("UPDATE tasks SET retry = 'null' WHERE key = ?", [key])?;
        Ok(())
    }

    /// Queues a finished task again, and stores everything that a retry may have updated.
    pub fn requeue(&self, task: &Task) -> Result<()> {
        let values = params![
            to_json(&task.role)?,
            to_json(&task.submitter)?,
            to_json(&task.resolved_agent)?,
            to_json(&task.retry)?,
            task.key
        ];
        self.execute(
            "UPDATE tasks SET role = ?, submitter = ?, engine = ?, retry = ?, tries = 0 WHERE key = ?",
            values,
        )?;
        self.set_scheduling(task.key, &task.scheduling)?;
        self.save_task_state(task.key, TaskState::Queued)?;
        Ok(())
    }

    fn tasks_where(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Task>> {
        let sql = format!(
            "SELECT key, project, id, state, added_at, contract, role, submitter, engine, retry, ticket FROM tasks WHERE {condition}"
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
        spec: from_json(row, 5)?,
        role: from_json(row, 6)?,
        submitter: from_json(row, 7)?,
        resolved_agent: from_json(row, 8)?,
        retry: from_json(row, 9)?,
        scheduling: from_json(row, 10)?,
    })
}
