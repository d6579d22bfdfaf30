//! The `blob_refs` table, which says which blobs each run needs. Retention deletes every blob that has no reference.
//!
//! A reference is added in the same transaction as the record that names the blob, and stays until the run is pruned.

use std::collections::HashSet;

use rusqlite::params;
use serde::de::IgnoredAny;

use super::{Store, from_json, from_name};
use crate::domain::change::{Change, Digest};
use crate::domain::event::Event;
use crate::domain::run::{Run, RunKey};
use crate::error::{Error, ErrorContext, Result};

/// A blob that a run's own record names.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RunBlob {
    /// A blob that names no others.
    Plain(Digest),
    /// A stored [`Change`], which names the contents of its files.
    Change(Digest),
    /// A list of the files of an agent's conversation, each with its digest, its path and its time.
    Conversation(Digest),
}

impl RunBlob {
    pub(super) fn all_of(run: &Run) -> Vec<Self> {
        let mut blobs: Vec<Self> = run.steps().iter().copied().map(Self::Change).collect();
        blobs.extend(run.branches().iter().chain(run.prepared_branch()).map(|branch| Self::Change(branch.change)));
        let others = [run.start.carried_change_blob, run.sync.reference, run.sync.unfinished_write];
        blobs.extend(others.into_iter().flatten().map(Self::Change));
        blobs.extend([run.start.listing, run.observed.history.pack].into_iter().flatten().map(Self::Plain));
        for resolution in run.resolutions() {
            let versions = resolution.files.iter().map(|file| file.new).chain([resolution.versions.mine]);
            blobs.extend(versions.flatten().map(|version| Self::Plain(version.content)));
        }
        if let Some(conversation) = run.observed.conversation {
            blobs.push(Self::Conversation(conversation));
        }
        if let Some(round) = &run.round {
            blobs.extend([round.list, round.next_list].into_iter().flatten().map(Self::Plain));
        }
        blobs
    }

    fn digest(self) -> Digest {
        let (Self::Plain(digest) | Self::Change(digest) | Self::Conversation(digest)) = self;
        digest
    }
}

impl Store {
    /// Returns every blob that `run` needs. Fails if its records are damaged, because the list may then be incomplete.
    pub fn blobs_of(&self, run: &Run) -> Result<HashSet<Digest>> {
        let readable_events: Vec<i64> =
            self.rows("SELECT count(*) FROM events WHERE run = ? AND json_valid(body)", [run.key], |row| row.get(0))?;
        if readable_events != [self.chain_head(run.key)?.events] {
            return Err(Error::host("some of its events are missing or damaged"));
        }
        let referenced = self.rows("SELECT digest FROM blob_refs WHERE run = ?", [run.key], |row| from_name(row, 0))?;
        let referenced: HashSet<Digest> = referenced.into_iter().collect();

        let mut named = self.contents_of_changes(run.key)?;
        named.extend(RunBlob::all_of(run).into_iter().map(RunBlob::digest));
        named.extend(run.findings().results().map(|result| result.output));
        named.extend(run.proof().findings.iter().filter_map(|finding| finding.output));
        match named.iter().find(|digest| !referenced.contains(digest)) {
            Some(digest) => Err(Error::host(format!("it names the stored content {digest}, which has no reference"))),
            None => Ok(referenced),
        }
    }

    pub(super) fn add_blob_refs(&self, run: RunKey, digests: impl IntoIterator<Item = Digest>) -> Result<()> {
        for digest in digests {
            self.execute("INSERT OR IGNORE INTO blob_refs VALUES (?, ?)", params![run, digest.to_string()])?;
        }
        Ok(())
    }

    pub(super) fn add_event_refs(&self, run: RunKey, event: &Event) -> Result<()> {
        match event {
            Event::Check { result } | Event::Service { result } => self.add_blob_refs(run, [result.output]),
            Event::Proof { proof } => {
                self.add_blob_refs(run, proof.findings.iter().filter_map(|finding| finding.output))
            }
            Event::Wrote { change } | Event::Synced { change, .. } => self.add_blob_refs(run, change.contents()),
            Event::Edited { old, new, .. } => self.add_blob_refs(run, [*old, *new]),
            _ => Ok(()),
        }
    }

    /// Adds references to `blob` and to the blobs that it names. Adds none if `blob` cannot be read.
    pub(super) fn add_run_blob_refs(&self, run: RunKey, blob: RunBlob) -> Result<()> {
        let read = || self.blobs.get(blob.digest()).cannot("read a stored list of files");
        match blob {
            RunBlob::Plain(_) => {}
            RunBlob::Change(_) => {
                let change: Change = serde_json::from_slice(&read()?).cannot("read a stored change")?;
                self.add_blob_refs(run, change.contents())?;
            }
            RunBlob::Conversation(_) => {
                let files: Vec<(Digest, IgnoredAny, IgnoredAny)> =
                    serde_json::from_slice(&read()?).cannot("read a stored conversation")?;
                self.add_blob_refs(run, files.into_iter().map(|(content, ..)| content))?;
            }
        }
        self.add_blob_refs(run, [blob.digest()])
    }

    /// Rebuilds the references from the records themselves, after a migration or a rescue.
    pub(super) fn rebuild_blob_refs(&self) -> Result<()> {
        for key in self.rows("SELECT key FROM runs", [], |row| row.get(0))? {
            match self.rebuild_blob_refs_of(key) {
                Err(error) if error.is_disk_full => return Err(error),
                // One damaged run must not lock the user out of the rest. `blobs_of` finds the references that it
                // lacks, and retention then removes nothing.
                Err(error) => {
                    tracing::info!(run = %key, error = %error.chain(), "the run's blobs cannot all be listed")
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn rebuild_blob_refs_of(&self, key: RunKey) -> Result<()> {
        let run = self.run(key)?;
        if run.is_pruned() {
            return Ok(());
        }
        let sql = "SELECT body FROM events WHERE run = ? AND kind IN ('check', 'service', 'proof', 'wrote', 'edited', 'synced')";
        for event in self.rows(sql, [key], |row| from_json(row, 0))? {
            self.add_event_refs(key, &event)?;
        }
        self.add_blob_refs(key, self.contents_of_changes(key)?)?;
        for blob in RunBlob::all_of(&run) {
            self.add_run_blob_refs(key, blob)?;
        }
        Ok(())
    }

    fn contents_of_changes(&self, run: RunKey) -> Result<Vec<Digest>> {
        let mut contents: Vec<Digest> = self.change(run)?.contents().collect();
        contents.extend(self.applied(run)?.iter().flat_map(Change::contents));
        Ok(contents)
    }
}
