//! Questions about many finished runs at once.

use std::collections::HashMap;
use std::path::Path;

use rusqlite::{params, params_from_iter};

use super::{Store, from_json};
use crate::domain::run::Run;
use crate::domain::task::TaskSpec;
use crate::error::Result;

/// Rules are counted over so many of a project's latest runs.
pub const COUNTED_RUNS: u32 = 500;

#[derive(Debug, Clone)]
pub struct Past {
    pub id: String,
    pub role: String,
    pub subject: String,
    pub run: Run,
}

impl Store {
    /// The latest `most` finished runs that have each of `words`: in the task's id, project, role, agent or goal, in the
    /// outcome, or in a command or a changed path. Case counts only beyond ASCII.
    pub fn history(&self, words: &[&str], most: usize) -> Result<Vec<Past>> {
        let has = |place: usize| {
            format!(
                r#" AND (instr(lower(concat_ws(' ', id, project, contract ->> 'role', contract ->> 'agent', contract ->> 'goal',
                          record ->> 'ending', record ->> 'verdict', replace(record ->> 'stage', 'confirmed', 'applied'))), ?{place})
                    OR EXISTS (SELECT 1 FROM changes, json_each(proposed, '$.files') WHERE run = runs.key AND instr(lower(value ->> 'path'), ?{place}))
                    OR EXISTS (SELECT 1 FROM events WHERE run = runs.key AND body GLOB '{{"kind":"command"*' AND instr(lower(body ->> 'argv'), ?{place})))"#
            )
        };
        let sql = format!(
            "SELECT runs.key, record, id, contract
             FROM runs JOIN tasks ON tasks.key = task WHERE ended IS NOT NULL {} ORDER BY ended DESC LIMIT {most}",
            (1..=words.len()).map(has).collect::<String>()
        );
        self.rows(&sql, params_from_iter(words.iter().map(|word| word.to_ascii_lowercase())), |row| {
            let (run, spec): (Run, TaskSpec) = (Run { key: row.get(0)?, ..from_json(row, 1)? }, from_json(row, 3)?);
            Ok(Past {
                id: format!("{}.{}", row.get::<_, String>(2)?, run.number),
                subject: spec.subject(),
                role: spec.role,
                run,
            })
        })
    }

    /// How often each rule has decided, by its name in the evidence.
    pub fn firings(&self, project: &Path) -> Result<HashMap<String, u32>> {
        let sql = "SELECT body ->> 'rule' AS rule, count(*) FROM events
                   WHERE run IN (SELECT runs.key FROM runs JOIN tasks ON tasks.key = task WHERE project = ? ORDER BY runs.key DESC LIMIT ?)
                   AND body ->> 'kind' IN ('command', 'file', 'connection') GROUP BY rule";
        Ok(self
            .rows(sql, params![project.to_string_lossy(), COUNTED_RUNS], |row| Ok((row.get(0)?, row.get(1)?)))?
            .into_iter()
            .collect())
    }
}
