//! Queries about many finished runs at once.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use rusqlite::functions::FunctionFlags;
use rusqlite::{params, params_from_iter};

use super::{Store, from_json};
use crate::domain::model::transcript::typed_text;
use crate::domain::run::{Run, RunKey};
use crate::domain::task::{TaskKey, TaskSpec};
use crate::error::Result;

/// How many of a project's latest runs are examined when rules are counted.
pub const MAX_RUNS_FOR_RULE_COUNTS: u32 = 500;

/// A finished run that matches a search, with the facts about its task that a list shows.
#[derive(Debug, Clone)]
pub struct HistoryEntry {
    pub id: String,
    pub project: PathBuf,
    pub role: String,
    pub subject: String,
    pub run: Run,
}

/// Returns the SQL condition that a run contains the word in the numbered `parameter`: in its task's id, project, role,
/// agent or goal, in its outcome, in a command or a changed path, or in a prompt or a reply.
///
/// The state of the change is searched too, and a branched change is found as `applied`. Whatever is much the same in every
/// run is left out: a brief, what an agent adds to a prompt, and an agent's commands other than its model's tool calls.
/// The column `contract` holds the `TaskSpec`, and `proposed` holds the run's change.
fn has_word(parameter: usize) -> String {
    format!(
        " AND (instr(lower(concat_ws(' ', id, project, contract ->> 'role', contract ->> 'agent', contract ->> 'goal',
                record ->> '$.outcome.end.ending', record ->> '$.outcome.judgement.verdict',
                replace(nullif(record ->> '$.change.state.kind', 'empty'), 'branched', 'applied'))), ?{parameter})
            OR EXISTS (SELECT 1 FROM changes, json_each(proposed, '$.files')
                WHERE run = runs.key AND instr(lower(value ->> 'path'), ?{parameter}))
            OR EXISTS (SELECT 1 FROM events WHERE run = runs.key AND CASE
                WHEN kind = 'command' THEN instr(lower(body ->> 'argv'), ?{parameter})
                    AND NOT EXISTS (SELECT 1 FROM events WHERE run = runs.key AND kind = 'model-call')
                WHEN kind = 'tool-call' THEN instr(lower(body ->> 'input'), ?{parameter})
                WHEN kind IN ('model-call', 'said') THEN instr(lower(body ->> 'text'), ?{parameter})
                WHEN kind = 'prompt' THEN body ->> 'role' = 'user' AND contract ->> 'interactive'
                    AND instr(lower(typed_text(body ->> 'text')), ?{parameter}) END))"
    )
}

impl Store {
    /// Defines the SQL function that searches use.
    pub(super) fn define_search_function(&self) -> Result<()> {
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
        Ok(self.connection.create_scalar_function("typed_text", 1, flags, |call| {
            Ok(call.get::<Option<String>>(0)?.map(|prompt| typed_text(&prompt).to_owned()))
        })?)
    }

    /// Returns the tasks with a run, finished or not, that contains `word`. The case of ASCII letters is ignored.
    pub fn tasks_with_word(&self, word: &str) -> Result<HashSet<TaskKey>> {
        let sql = format!("SELECT task FROM runs JOIN tasks ON tasks.key = task WHERE true {}", has_word(1));
        Ok(self.rows(&sql, [word.to_ascii_lowercase()], |row| row.get(0))?.into_iter().collect())
    }

    /// Returns the latest `limit` finished runs that contain each of `words`. The case of ASCII letters is ignored.
    pub fn history(&self, words: &[&str], limit: usize) -> Result<Vec<HistoryEntry>> {
        let sql = format!(
            "SELECT runs.key, id, contract, project FROM runs JOIN tasks ON tasks.key = task
             WHERE ended IS NOT NULL {} ORDER BY ended DESC LIMIT {limit}",
            (1..=words.len()).map(has_word).collect::<String>()
        );
        let words = params_from_iter(words.iter().map(|word| word.to_ascii_lowercase()));
        self.read_transaction(|| {
            let found: Vec<(RunKey, String, TaskSpec, String)> =
                self.rows(&sql, words, |row| Ok((row.get(0)?, row.get(1)?, from_json(row, 2)?, row.get(3)?)))?;
            let mut history = Vec::new();
            for (key, task_id, spec, project) in found {
                let run = self.run(key)?;
                history.push(HistoryEntry {
                    id: format!("{task_id}.{}", run.number),
                    project: project.into(),
                    subject: run.observed.title.clone().unwrap_or_else(|| spec.subject()),
                    role: spec.role,
                    run,
                });
            }
            Ok(history)
        })
    }

    /// Returns how often each rule has decided something, by the rule's name in the evidence.
    pub fn rule_counts(&self, project: &Path) -> Result<HashMap<String, u32>> {
        let sql = "SELECT body ->> 'rule' AS rule, count(*) FROM events
                   WHERE run IN (SELECT runs.key FROM runs JOIN tasks ON tasks.key = task WHERE project = ? ORDER BY runs.key DESC LIMIT ?)
                   AND kind IN ('command', 'file', 'connection') GROUP BY rule";
        Ok(self
            .rows(sql, params![project.to_string_lossy(), MAX_RUNS_FOR_RULE_COUNTS], |row| {
                Ok((row.get(0)?, row.get(1)?))
            })?
            .into_iter()
            .collect())
    }
}
