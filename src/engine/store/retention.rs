//! What a run's evidence takes up, and removing it.

use serde::de::IgnoredAny;

use super::{Store, from_json};
use crate::domain::change::{Change, Digest};
use crate::domain::event::Event;
use crate::domain::run::{Run, RunId};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::blobs::Blobs;

impl Store {
    pub fn bytes_of_events(&self, run: RunId) -> Result<u64> {
        let sql = "SELECT coalesce(sum(octet_length(body) + 120), 0) FROM events WHERE run = ?";
        Ok(self.rows(sql, [run], |row| row.get::<_, i64>(0))?.pop().unwrap_or(0).unsigned_abs())
    }

    /// Every blob that its evidence names. Fails if any record that could name one is missing or cannot be read.
    pub fn blobs_of(&self, run: &Run, blobs: &Blobs) -> Result<Vec<Digest>> {
        let stored_events: Vec<i64> =
            self.rows("SELECT count(*) FROM events WHERE run = ? AND json_valid(body)", [run.key], |row| row.get(0))?;
        if stored_events != [self.head(run.key)?.events] {
            return Err(Error::host("some of its events are missing or damaged"));
        }
        let mut all: Vec<_> = self.change(run.key)?.contents().chain(run.conversation).collect();
        all.extend(self.applied(run.key)?.iter().flat_map(Change::contents));
        all.extend(run.round.iter().flat_map(|round| [round.list, round.next_list]).flatten());
        for change in run
            .steps
            .iter()
            .chain(&run.carried)
            .chain(run.branch.iter().chain(&run.other_branches).map(|branch| &branch.change))
        {
            all.extend([*change].into_iter().chain(super::steps::get(blobs, *change)?.contents()));
        }
        let sql = r#"SELECT body FROM events WHERE run = ? AND (body GLOB '{"kind":"check"*' OR body GLOB '{"kind":"wrote"*'
    OR body GLOB '{"kind":"service"*' OR body GLOB '{"kind":"edited"*')"#;
        for event in self.rows(sql, [run.key], |row| from_json(row, 0))? {
            match event {
                Event::Check { result } | Event::Service { result } => all.push(result.output),
                Event::Wrote { change } => all.extend(change.contents()),
                Event::Edited { old, new, .. } => all.extend([old, new]),
                _ => {}
            }
        }
        if let Some(list) = run.conversation {
            // A conversation is a list of files, each with its digest, its path and its time.
            let list = blobs.get(list).cannot("read its conversation")?;
            let files: Vec<(Digest, IgnoredAny, IgnoredAny)> =
                serde_json::from_slice(&list).cannot("read its conversation")?;
            all.extend(files.into_iter().map(|(content, ..)| content));
        }
        Ok(all)
    }

    /// The task and the run's own record stay, so that neither is taken for new and both still count.
    pub fn prune(&self, run: RunId) -> Result<()> {
        self.execute("DELETE FROM events WHERE run = ?", [run])?;
        self.execute("DELETE FROM changes WHERE run = ?", [run])?;
        self.update_run(run, |run| {
            (run.is_pruned, run.conversation, run.steps, run.carried) = (true, None, Vec::new(), None)
        })
        .map(drop)
    }
}
