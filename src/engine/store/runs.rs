use std::path::Path;

use jiff::Timestamp;
use rusqlite::params;

use super::health::with_recovery_hints;
use super::masking::run_json;
use super::{Store, from_json, to_json};
use crate::domain::change::{Change, Digest};
use crate::domain::queue::SchedulingInfo;
use crate::domain::round;
use crate::domain::run::{Phase, Run, RunId, outcome};
use crate::domain::task::{TaskId, TaskState};
use crate::error::{Error, Result};

impl Store {
    /// Starts the next run of a queued task.
    pub fn admit(&self, task: TaskId) -> Result<RunId> {
        self.transaction(|| {
            let number = self.runs(task)?.last().map_or(1, |latest| latest.number + 1);
            let run =
                Run { task, number, started_at: Timestamp::now(), retry: self.task(task)?.retry, ..Run::default() };
            self.execute("UPDATE tasks SET retry = 'null' WHERE key = ?", [task])?;
            self.execute("INSERT INTO runs (task, finished, record, head) SELECT key, 0, ?, id || '.' || ? FROM tasks WHERE key = ?", params![to_json(&run)?, number, task])?;
            let key = self.connection.last_insert_rowid();
            self.set_task_state(task, TaskState::Running).map(|()| key)
        })
    }

    pub fn run(&self, key: RunId) -> Result<Run> {
        self.runs_where("key = ?", [key])?.pop().ok_or_else(|| Error::host(format!("the store has no run {key}")))
    }

    /// Oldest first.
    pub fn runs(&self, task: TaskId) -> Result<Vec<Run>> {
        self.runs_where("task = ? ORDER BY key", [task])
    }

    /// The runs that a runner owes a job.
    pub fn unfinished_runs(&self) -> Result<Vec<Run>> {
        self.runs_where("NOT finished", [])
    }

    pub fn has_unfinished_runs(&self) -> Result<bool> {
        Ok(!self.rows("SELECT 1 FROM runs WHERE NOT finished LIMIT 1", [], |_| Ok(()))?.is_empty())
    }

    /// The runs in review whose automatic apply waits for the developer to finish a git operation.
    pub fn runs_waiting_for_git(&self) -> Result<Vec<Run>> {
        let condition =
            "task IN (SELECT key FROM tasks WHERE state = 'review') AND record ->> 'waits_for_git' IS NOT NULL";
        self.runs_where(condition, [])
    }

    /// The latest to end come first.
    pub fn last_finished_runs(&self, count: u32) -> Result<Vec<Run>> {
        self.runs_where("ended IS NOT NULL ORDER BY ended DESC LIMIT ?", [count])
    }

    /// Likewise, of one project.
    pub fn last_finished_in(&self, project: &Path, count: u32) -> Result<Vec<Run>> {
        let condition =
            "ended IS NOT NULL AND ? = (SELECT project FROM tasks WHERE tasks.key = task) ORDER BY ended DESC LIMIT ?";
        self.runs_where(condition, params![project.to_string_lossy(), count])
    }

    /// Changes a run, and its task's state along with it.
    pub fn update_run(&self, key: RunId, update: impl FnOnce(&mut Run)) -> Result<Run> {
        self.transaction(|| {
            let mut run = self.run(key)?;
            let before = (run.is_live(), run.stage, run.verdict);
            update(&mut run);
            self.execute(
                "UPDATE runs SET finished = ?, ended = ?, record = ? WHERE key = ?",
                params![
                    run.phase == Phase::Finished,
                    run.ended_at.map(|at| at.as_millisecond()),
                    run_json(&run, || self.run(key))?,
                    key
                ],
            )?;
            if before != (run.is_live(), run.stage, run.verdict) {
                self.settle_state(run.task)?;
            }
            if before.0 && !run.is_live() {
                self.execute("DELETE FROM touches WHERE run = ?", [key])?;
            }
            Ok(run)
        })
    }

    /// Gives a task the state that follows from its runs.
    pub fn settle_state(&self, key: TaskId) -> Result<()> {
        let (task, runs) = (self.task(key)?, self.runs(key)?);
        if let Some(latest) = runs.last().filter(|run| run.round.is_some() && !run.is_live()) {
            let stop = round::state(&task.spec, &runs).1;
            self.update_run(latest.key, |run| run.round.iter_mut().for_each(|round| round.stop = stop.clone()))?;
        }
        match outcome::task_state(&task.spec, &runs) {
            // A task that was cancelled between two attempts stays so.
            TaskState::Queued if task.state == TaskState::Cancelled => return Ok(()),
            TaskState::Queued => {
                _ = self.execute(
                    "UPDATE tasks SET tries = ? WHERE key = ?",
                    params![outcome::failures_in_a_row(&runs), key],
                )?
            }
            state => return self.set_task_state(key, state),
        }
        self.set_task_state(key, TaskState::Queued)
    }

    /// Flags `run`, and each other live run of its project that has written `path` too. Says whether there was one.
    pub(super) fn touch(&self, run: RunId, path: String) -> Result<bool> {
        self.execute("INSERT OR IGNORE INTO touches VALUES (?, ?)", params![run, path])?;
        let sql = "SELECT runs.key, tasks.id || '.' || (record ->> 'number') FROM touches
                   JOIN runs ON runs.key = touches.run JOIN tasks ON tasks.key = runs.task
                   WHERE path = ? AND project = (SELECT project FROM tasks JOIN runs ON task = tasks.key WHERE runs.key = ?)";
        let writers: Vec<(RunId, String)> = self.rows(sql, params![path, run], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let (own, others): (Vec<_>, Vec<_>) = writers.iter().partition(|(key, _)| *key == run);
        for ((_, own), (key, other)) in own.iter().cycle().zip(&others) {
            self.update_run(run, |run| run.overlap(other, path.clone()))?;
            self.update_run(*key, |run| run.overlap(own, path.clone()))?;
        }
        Ok(!others.is_empty())
    }

    /// Gives the digest of its stored text.
    pub fn save_change(&self, run: RunId, change: &Change) -> Result<Digest> {
        let text = to_json(change)?;
        self.execute(
            "INSERT INTO changes (run, proposed) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET proposed = ?2",
            params![run, text],
        )
        .map(|_| Digest::of(text.as_bytes()))
    }

    pub fn change_digest(&self, run: RunId) -> Result<Option<Digest>> {
        Ok(self
            .rows("SELECT proposed FROM changes WHERE run = ?", [run], |row| {
                Ok(Digest::of(row.get_ref(0)?.as_bytes()?))
            })?
            .pop())
    }

    /// What each apply that has not been undone really wrote, which after a merge is not what the run proposed. Oldest first.
    pub fn applied(&self, run: RunId) -> Result<Vec<Change>> {
        // A run that has no row has applied nothing. A failed read is an error.
        Ok(self
            .rows("SELECT applied FROM changes WHERE run = ?", [run], |row| from_json(row, 0))?
            .pop()
            .unwrap_or_default())
    }

    pub fn save_applied(&self, run: RunId, applied: &[Change]) -> Result<()> {
        // A live run has no stored change yet.
        let sql =
            "INSERT INTO changes (run, proposed, applied) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET applied = ?3";
        self.execute(sql, params![run, to_json(&Change::default())?, to_json(&applied)?]).map(drop)
    }

    /// The latest come first.
    pub fn applied_since(&self, project: &Path, moment: Timestamp, most: u32) -> Result<Vec<Run>> {
        let since = "task IN (SELECT key FROM tasks WHERE project = ?) AND record ->> 'stage' = 'confirmed'
                     AND unixepoch(record ->> 'decided_at', 'subsec') > unixepoch(?, 'subsec') ORDER BY record ->> 'decided_at' DESC LIMIT ?";
        self.runs_where(since, params![project.to_string_lossy(), moment.to_string(), most])
    }

    /// The latest runs of the same project, role and agent as `ticket` whose changes have been decided on.
    pub fn last_decided(&self, scheduling: &SchedulingInfo, count: u32) -> Result<Vec<Run>> {
        let alike = "task IN (SELECT key FROM tasks WHERE project = ? AND ticket ->> 'role' = ? AND ticket ->> 'agent' IS ?)
                     AND record ->> 'decided_at' IS NOT NULL ORDER BY unixepoch(record ->> 'decided_at', 'subsec') DESC LIMIT ?";
        self.runs_where(alike, params![scheduling.project.to_string_lossy(), scheduling.role, scheduling.agent, count])
    }

    /// Empty until the run's change has been stored.
    pub fn change(&self, run: RunId) -> Result<Change> {
        self.snapshot(|| {
            match self.rows("SELECT proposed FROM changes WHERE run = ?", [run], |row| from_json(row, 0))?.pop() {
                Some(change) => Ok(change),
                None if self.run(run).map(|run| run.stage.is_none() || run.is_pruned)? => Ok(Change::default()),
                None => Err(with_recovery_hints(Error::host("the store has lost the record of a change"))),
            }
        })
    }

    fn runs_where(&self, condition: &str, parameters: impl rusqlite::Params) -> Result<Vec<Run>> {
        let sql = format!("SELECT key, record FROM runs WHERE {condition}");
        let mut runs = self.rows(&sql, parameters, |row| Ok(Run { key: row.get(0)?, ..from_json(row, 1)? }))?;
        for run in &mut runs {
            run.acts = run.act_ids.iter().filter_map(|id| self.act(*id).transpose()).collect::<Result<_>>()?;
        }
        Ok(runs)
    }
}
