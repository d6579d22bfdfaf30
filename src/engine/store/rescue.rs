//! Builds a healthy store from the records that can still be read from a damaged one.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::{Store, schema};
use crate::config::paths::Paths;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::blobs::BlobStore;

/// The tables to copy, each after those that it refers to. `touches` is left out because it describes only live runs,
/// and `blob_refs` is rebuilt from the other tables.
const TABLES: [&str; 9] =
    ["tasks", "runs", "run_counters", "operations", "changes", "gates", "acts", "spending", "events"];

/// After this many unreadable row numbers in a row, the rest of a table is given up.
const MAX_SKIPPED_ROWS: i64 = 20_000;

/// The result of a rescue.
pub struct RescueSummary {
    /// How many tasks the new store has.
    pub tasks: usize,
    /// The directory that holds the damaged store, and every file that only its lost records may have referred to.
    pub damaged: PathBuf,
}

/// Replaces the store with its readable records, and keeps the damaged file beside it.
pub fn rescue(paths: &Paths) -> Result<RescueSummary> {
    if schema::is_in_use(paths) {
        return Err(Error::host("checkrein is still using the store")
            .hint("run `checkrein kill --all` and `checkrein shutdown` first"));
    }
    let path = paths.database();
    let damaged = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // With this setting SQLite also reads a file that has been cut short.
    damaged.pragma_update(None, "writable_schema", true)?;
    let directory = tempfile::tempdir_in(&paths.state).cannot("make room for the new store")?;
    let draft = Paths { config: paths.config.clone(), state: directory.path().into() };
    // The damaged store may be of an earlier format, since damage keeps it from being migrated.
    let store = Store { connection: Connection::open(draft.database())?, blobs: BlobStore::new(paths.blobs()) };
    store.create_format(format_of(&damaged)?)?;
    store.connection.pragma_update(None, "foreign_keys", true)?;
    store.transaction(|| {
        for table in TABLES {
            if store.connection.table_exists(None, table)? {
                copy_rows(&damaged, &store.connection, table)?;
            }
        }
        Ok(())
    })?;
    store.migrate(&draft)?;
    store.transaction(|| repair_runs(&store))?;
    let tasks = store.tasks()?.len();
    if tasks == 0 {
        return Err(Error::host("no task can be read from the store, so it was left as it is"));
    }
    let unknown_recordings = store.unknown_recordings(paths)?;
    // Closing the last connection moves the write-ahead log into the file.
    drop(store);
    drop(damaged);

    let kept =
        tempfile::Builder::new().prefix("damaged-").tempdir_in(&paths.state).cannot("keep the damaged store")?.keep();
    let replace = || {
        // Retention is about to remove the contents of changes whose records are lost, and these links keep them.
        link_tree(&paths.blobs(), &kept.join("blobs"))?;
        fs::copy(&path, kept.join("checkrein.db"))?;
        for file in unknown_recordings.into_iter().chain(["db-wal", "db-shm"].map(|suffix| path.with_extension(suffix)))
        {
            if file.try_exists()? {
                fs::rename(&file, kept.join(file.file_name().unwrap_or_default()))?;
            }
        }
        fs::rename(draft.database(), &path)
    };
    replace().cannot("put the new store in place")?;
    Ok(RescueSummary { tasks, damaged: kept })
}

/// Recreates the tree `from` at `to`, with hard links to its files.
fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return if from.try_exists()? { fs::hard_link(from, to) } else { Ok(()) };
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        link_tree(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}

/// Makes the rescued runs readable although some of their rows are lost.
fn repair_runs(store: &Store) -> Result<()> {
    // The last surviving event replaces the lost head of a chain.
    store.execute(
        "INSERT INTO run_counters (run, events, head)
         SELECT key, coalesce(max(seq), 0), coalesce(hash, '') FROM runs LEFT JOIN events ON run = key
         WHERE key NOT IN (SELECT run FROM run_counters) GROUP BY key",
        [],
    )?;
    // A run that has lost its change keeps its outcome, as it would after retention.
    let without_change = "SELECT key FROM runs WHERE record ->> '$.change.state.kind' != 'empty' AND key NOT IN (SELECT run FROM changes)";
    for run in store.rows(without_change, [], |row| row.get(0))? {
        store.prune(run)?;
    }
    store.rebuild_blob_refs()
}

fn format_of(connection: &Connection) -> Result<usize> {
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    Ok(format as usize)
}

/// Copies one row at a time, so that a damaged page costs only the rows on it.
fn copy_rows(from: &Connection, to: &Connection, table: &str) -> Result<()> {
    let mut select = from.prepare(&format!("SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"))?;
    let columns = select.column_count() - 1;
    let mut insert = to.prepare(&format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns].join(", ")))?;
    let mut next = 0i64;
    let mut skipped = 0;
    while skipped < MAX_SKIPPED_ROWS {
        let row = select.query_row([next], |row| {
            let values: rusqlite::Result<Vec<Value>> = (1..=columns).map(|column| row.get(column)).collect();
            Ok((row.get::<_, i64>(0)?, values?))
        });
        match row {
            Err(rusqlite::Error::QueryReturnedNoRows) => break,
            Ok((number, values)) if (next..i64::MAX).contains(&number) => {
                match insert.execute(params_from_iter(values)) {
                    // The task or run that this row belongs to is lost.
                    Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {}
                    inserted => _ = inserted?,
                }
                next = number + 1;
                skipped = 0;
            }
            // This row is on a damaged page.
            _ => {
                next = next.saturating_add(1);
                skipped += 1;
            }
        }
    }
    Ok(())
}
