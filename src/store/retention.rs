//! What a run's evidence takes up, and removing it.

use super::{Store, from_json};
use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::run::{Run, RunKey};
use crate::error::Result;
use crate::store::blobs::Blobs;

impl Store {
    pub fn bytes_of_events(&self, run: RunKey) -> Result<u64> {
        let sql = "SELECT coalesce(sum(octet_length(body) + 120), 0) FROM events WHERE run = ?";
        Ok(self.rows(sql, [run], |row| row.get::<_, i64>(0))?.pop().unwrap_or(0).unsigned_abs())
    }

    /// Every blob that its evidence names.
    pub fn blobs_of(&self, run: &Run, blobs: &Blobs) -> Result<Vec<Digest>> {
        let mut all: Vec<_> = self.change(run.key)?.contents().chain(run.conversation).collect();
        all.extend(run.round.iter().flat_map(|round| [round.list, round.next_list]).flatten());
        for change in run
            .steps
            .iter()
            .chain(&run.carried)
            .chain(run.branch.iter().chain(&run.other_branches).map(|branch| &branch.change))
        {
            all.extend([*change].into_iter().chain(super::steps::get(blobs, *change).unwrap_or_default().contents()));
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
        // A conversation is a list of files, each of which starts with its digest.
        let list = run.conversation.and_then(|list| blobs.get(list).ok()).unwrap_or_default();
        let files: Vec<Vec<serde_json::Value>> = serde_json::from_slice(&list).unwrap_or_default();
        all.extend(
            files.into_iter().filter_map(|file| serde_json::from_value::<Digest>(file.into_iter().next()?).ok()),
        );
        Ok(all)
    }

    /// The task and the run's own record stay, so that neither is taken for new and both still count.
    pub fn prune(&self, run: RunKey) -> Result<()> {
        self.execute("DELETE FROM events WHERE run = ?", [run])?;
        self.execute("DELETE FROM changes WHERE run = ?", [run])?;
        self.update_run(run, |run| {
            (run.is_pruned, run.conversation, run.steps, run.carried) = (true, None, Vec::new(), None)
        })
        .map(drop)
    }
}
