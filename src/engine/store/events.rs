//! The `events` table, which holds each run's evidence as a hash chain.

use jiff::Timestamp;
use rusqlite::params;

use super::masking::masked_json;
use super::{Store, from_json, from_name};
use crate::domain::event::chain::{ChainHead, ChainLink};
use crate::domain::event::{Event, RecordedEvent};
use crate::domain::run::RunKey;
use crate::error::{Error, Result};

impl Store {
    /// Appends events to a run's chain. Other code should call `engine::evidence::record`, which also updates the run's
    /// record.
    pub fn append_events(&self, run: RunKey, events: &[(Timestamp, Event)]) -> Result<()> {
        self.transaction(|| {
            let mut head = self.chain_head(run)?;
            for (at, event) in events {
                let link = head.append(at.to_string(), masked_json(event)?);
                self.execute(
                    "INSERT INTO events (run, seq, at, body, hash, kind) VALUES (?1, ?2, ?3, ?4, ?5, ?4 ->> 'kind')",
                    params![run, link.seq, link.at, link.body, link.hash],
                )?;
                self.add_event_refs(run, event)?;
            }
            self.execute(
                "UPDATE run_counters SET events = ?, head = ? WHERE run = ?",
                params![head.events, head.hash, run],
            )?;
            Ok(())
        })
    }

    /// Returns the length and the last hash of the run's chain.
    pub fn chain_head(&self, run: RunKey) -> Result<ChainHead> {
        let head = self.rows("SELECT events, head FROM run_counters WHERE run = ?", [run], |row| {
            Ok(ChainHead { events: row.get(0)?, hash: row.get(1)? })
        })?;
        head.into_iter().next().ok_or_else(|| Error::host(format!("the store has no run {run}")))
    }

    /// Calls `visit` with each event exactly as it is stored, however damaged it is.
    pub fn for_each_chained_event(&self, run: RunKey, mut visit: impl FnMut(ChainLink) -> Result<()>) -> Result<()> {
        let mut statement =
            self.connection.prepare("SELECT seq, at, body, hash FROM events WHERE run = ? ORDER BY seq")?;
        let links = statement.query_map([run], |row| {
            let text = |column| {
                // A column that is no longer text reads as empty, and then the chain does not match.
                row.get_ref(column)
                    .map(|value| String::from_utf8_lossy(value.as_bytes().unwrap_or_default()).into_owned())
            };
            Ok(ChainLink { seq: row.get(0)?, at: text(1)?, body: text(2)?, hash: text(3)? })
        })?;
        for link in links {
            visit(link?)?;
        }
        Ok(())
    }

    /// Returns the messages of the agent's own commits, oldest first.
    pub fn commits(&self, run: RunKey) -> Result<Vec<String>> {
        let sql = "SELECT body ->> 'message' FROM events WHERE run = ? AND kind = 'commit' ORDER BY seq";
        self.rows(sql, [run], |row| row.get(0))
    }

    /// Returns the next page of events after the one numbered `after`. The page is empty at the end.
    pub fn events(&self, run: RunKey, after: i64) -> Result<Vec<RecordedEvent>> {
        self.rows(
            "SELECT seq, at, body, hash FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT 1000",
            params![run, after],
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
