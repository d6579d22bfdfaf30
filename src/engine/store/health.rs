//! Detects a lost or damaged store, so that it is never mistaken for a healthy store with fewer records.

use std::io;
use std::path::PathBuf;

use super::Store;
use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};

/// Adds the ways to recover from a lost or damaged store.
pub(super) fn with_recovery_hints(error: Error) -> Error {
    error
        .hint("restore checkrein.db from a backup, after `checkrein shutdown`; its -wal file must be from the same backup")
        .hint("or, if the file is there, have `checkrein doctor --fix` continue with the records that can still be read")
        .hint("or move the whole state directory away to start afresh; its blobs/ keeps the files of every change")
}

/// Fails if the state directory has been used before. Call this for a store that has no records, and describe it in
/// `condition`.
pub(super) fn check_unused(paths: &Paths, condition: &str) -> Result<()> {
    for directory in [paths.blobs(), paths.state.join("recordings")] {
        let is_used = match std::fs::read_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            entries => entries.cannot(format_args!("read {}", directory.display()))?.next().is_some(),
        };
        if is_used {
            return Err(with_recovery_hints(Error::host(format!(
                "the store {} {condition}, although {} holds files of earlier runs",
                paths.database().display(),
                directory.display()
            ))));
        }
    }
    Ok(())
}

/// Fails if the store's file has been lost. Call this before opening the store, because SQLite would create a new file
/// and delete the old one's write-ahead log.
pub(super) fn check_present(paths: &Paths) -> Result<()> {
    match paths.database().metadata() {
        Ok(file) if file.len() == 0 => check_unused(paths, "is empty"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => check_unused(paths, "is missing"),
        // Opening the store reports any other failure.
        _ => Ok(()),
    }
}

impl Store {
    /// Reads every page, and checks that no task or run has gone missing.
    pub fn check_integrity(&self, paths: &Paths) -> Result<()> {
        let path = paths.database();
        let problem = self
            .describe_damage(paths)
            .map_err(|error| Error { message: format!("{}: {}", path.display(), error.message), ..error })?;
        match problem {
            Some(problem) => Err(with_recovery_hints(Error::host(format!("the store {} {problem}", path.display())))),
            None => Ok(()),
        }
    }

    /// Returns what is wrong with the store, as the rest of a sentence that starts with its name.
    fn describe_damage(&self, paths: &Paths) -> Result<Option<String>> {
        if let Some(problem) = self.read_transaction(|| self.first_problem())? {
            return Ok(Some(format!("is damaged: {problem}")));
        }
        let unknown_runs = self.unknown_recordings(paths)?.len();
        if unknown_runs == 0 {
            return Ok(None);
        }
        Ok(Some(format!("is older than the files beside it: it has no record of {}", text::count(unknown_runs, "run"))))
    }

    /// Returns the recordings of runs that are newer than any in the store, as happens when the store is restored from
    /// a backup.
    pub(super) fn unknown_recordings(&self, paths: &Paths) -> Result<Vec<PathBuf>> {
        // A run is stored before its recording is made, so the directory is read first.
        let recordings: io::Result<Vec<PathBuf>> = match std::fs::read_dir(paths.state.join("recordings")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
        };
        let mut recordings = recordings.cannot("list the recordings")?;
        let last: Option<RunKey> =
            self.rows("SELECT key FROM runs ORDER BY key DESC LIMIT 1", [], |row| row.get(0))?.pop();
        let run_of = |path: &PathBuf| path.file_name()?.to_str()?.parse::<RunKey>().ok();
        recordings.retain(|path| run_of(path) > last);
        Ok(recordings)
    }

    fn first_problem(&self) -> Result<Option<String>> {
        // Each query returns a row for a problem. Tasks and runs are never deleted, so the last key that was assigned
        // must exist.
        let queries = [
            "SELECT replace(integrity_check, char(10), ' ') FROM pragma_integrity_check(1) WHERE integrity_check != 'ok'",
            "SELECT 'some tasks are missing' FROM sqlite_sequence WHERE name = 'tasks' AND seq > (SELECT coalesce(max(key), 0) FROM tasks)",
            "SELECT 'some runs are missing' FROM sqlite_sequence WHERE name = 'runs' AND seq > (SELECT coalesce(max(key), 0) FROM runs)",
            r#"SELECT 'some ' || "table" || ' belong to nothing' FROM pragma_foreign_key_check"#,
        ];
        for query in queries {
            if let Some(problem) = self.rows(&format!("{query} LIMIT 1"), [], |row| row.get(0))?.pop() {
                return Ok(Some(problem));
            }
        }
        Ok(None)
    }
}
