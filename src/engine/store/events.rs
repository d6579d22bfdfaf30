use jiff::Timestamp;
use rusqlite::params;

use super::masking::event_json;
use super::{Store, from_json, from_name};
use crate::domain::event::chain::{ChainHead, ChainLink};
use crate::domain::event::{Event, RecordedEvent};
use crate::domain::model::Usage;
use crate::domain::role::Decision;
use crate::domain::run::RunId;
use crate::error::{Error, Result};
use crate::policy::files::scratch;

impl Store {
    pub fn record(&self, run: RunId, event: Event) -> Result<()> {
        self.record_all(run, &[(Timestamp::now(), event)]).map(drop)
    }

    /// Appends to a run's evidence. Denials, notes and model calls also count in the run's own record, as does a write
    /// that another live run has made too. Says whether any of them did.
    pub fn record_all(&self, run: RunId, events: &[(Timestamp, Event)]) -> Result<bool> {
        self.transaction(|| {
            let mut is_news = false;
            let mut head = self.head(run)?;
            for (at, event) in events {
                let ChainLink { seq, at: when, body, hash } = head.append(at.to_string(), event_json(event)?);
                self.execute(
                    "INSERT INTO events (run, seq, at, body, hash) VALUES (?, ?, ?, ?, ?)",
                    params![run, seq, when, body, hash],
                )?;
                is_news |= match event {
                    Event::Denial { denial } => self.update_run(run, |run| run.denied(denial.clone())).map(|_| true)?,
                    Event::Note { text } => self.update_run(run, |run| run.note(text.clone())).map(|_| true)?,
                    Event::ModelCall { tokens, cost, .. } => {
                        cost.map_or(Ok(()), |cost| self.spend(*at, cost))?;
                        self.update_run(run, |run| run.usage.get_or_insert(Usage::NOTHING).add(*tokens, *cost))
                            .map(|_| true)?
                    }
                    Event::File { path, decision: Decision::Allow, .. } if !scratch::is_temporary(path.name()) => {
                        self.touch(run, path.to_string())?
                    }
                    _ => false,
                };
            }
            self.execute("UPDATE runs SET events = ?, head = ? WHERE key = ?", params![head.events, head.hash, run])
                .map(|_| is_news)
        })
    }

    pub fn head(&self, run: RunId) -> Result<ChainHead> {
        let head = self.rows("SELECT events, head FROM runs WHERE key = ?", [run], |row| {
            Ok(ChainHead { events: row.get(0)?, hash: row.get(1)? })
        })?;
        head.into_iter().next().ok_or_else(|| Error::host(format!("the store has no run {run}")))
    }

    /// Gives `take` each event as it was written, however damaged.
    pub fn each_link(&self, run: RunId, mut take: impl FnMut(ChainLink) -> Result<()>) -> Result<()> {
        let mut statement =
            self.connection.prepare("SELECT seq, at, body, hash FROM events WHERE run = ? ORDER BY seq")?;
        let links = statement.query_map([run], |row| {
            let text = |column| {
                // A column that is no longer text reads as empty, and then the chain does not match.
                row.get_ref(column).map(|it| String::from_utf8_lossy(it.as_bytes().unwrap_or_default()).into_owned())
            };
            Ok(ChainLink { seq: row.get(0)?, at: text(1)?, body: text(2)?, hash: text(3)? })
        })?;
        links.into_iter().try_for_each(|link| take(link?))
    }

    /// The messages of the agent's own commits, oldest first.
    pub fn commits(&self, run: RunId) -> Result<Vec<String>> {
        let sql =
            r#"SELECT body ->> 'message' FROM events WHERE run = ? AND body GLOB '{"kind":"commit",*' ORDER BY seq"#;
        self.rows(sql, [run], |row| row.get(0))
    }

    /// The next page of events after number `after`; empty at the end.
    pub fn events(&self, run: RunId, after: i64) -> Result<Vec<RecordedEvent>> {
        self.rows(
            "SELECT seq, at, body, hash FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT 1000",
            [run, after],
            |row| {
                Ok(RecordedEvent {
                    seq: row.get(0)?,
                    at: from_name(row, 1)?,
                    event: from_json(row, 2)?,
                    hash: row.get(3)?,
                })
            },
        )
    }
}
