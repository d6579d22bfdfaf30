use jiff::Timestamp;
use rusqlite::params;

use super::{Store, from_json, from_name, to_json};
use crate::domain::event::{Event, Recorded};
use crate::domain::model::Usage;
use crate::domain::role::Decision;
use crate::domain::run::RunKey;
use crate::error::Result;
use crate::policy::scratch;

impl Store {
    pub fn record(&self, run: RunKey, event: Event) -> Result<()> {
        self.record_all(run, &[(Timestamp::now(), event)]).map(drop)
    }

    /// Appends to a run's evidence. Denials, notes and model calls also count in the run's own record, as does a write
    /// that another live run has made too. Says whether any of them did.
    pub fn record_all(&self, run: RunKey, events: &[(Timestamp, Event)]) -> Result<bool> {
        self.atomically(|| { let mut is_news = false;
            for (at, event) in events {
                self.execute(
                    "INSERT INTO events (run, seq, at, body) VALUES (?1, (SELECT coalesce(max(seq), 0) + 1 FROM events WHERE run = ?1), ?2, ?3)",
                    params![run, at.to_string(), to_json(event)?],
                )?;
                is_news |= match event {
 Event::Denial { denial } => self.update_run(run, |run| run.denied(denial.clone())).map(|_| true)?,
 Event::Note { text } => self.update_run(run, |run| run.note(text.clone())).map(|_| true)?,
 Event::ModelCall { tokens, cost, .. } => {
  cost.map_or(Ok(()), |cost| self.spend(*at, cost))?;
  self.update_run(run, |run| run.usage.get_or_insert(Usage::NOTHING).add(*tokens, *cost)).map(|_| true)?
 }
 Event::File { path, decision: Decision::Allow, .. } if !scratch::is_temporary(path.name()) => self.touch(run, path.to_string())?,
 _ => false,
}; } Ok(is_news) })
    }

    /// The next page of events after number `after`; empty at the end.
    pub fn events(&self, run: RunKey, after: i64) -> Result<Vec<Recorded>> {
        self.rows(
            "SELECT seq, at, body FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT 1000",
            [run, after],
            |row| Ok(Recorded { seq: row.get(0)?, at: from_name(row, 1)?, event: from_json(row, 2)? }),
        )
    }
}
