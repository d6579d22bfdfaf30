//! The store's tables, and the migrations from each format to the next.

use std::fs::File;

use rusqlite::Connection;

use super::Store;
use crate::config::paths::Paths;
use crate::error::{Error, ErrorContext, Result};
use crate::os::progress;

type Migration = fn(&Connection) -> Result<()>;

/// Migration N takes a store from format N to format N + 1. A released migration never changes.
const MIGRATIONS: [Migration; 2] = [|connection| Ok(connection.execute_batch(FORMAT_1)?), super::format_2::migrate];

/// The tables of the first released format. Some of its names are older than the code's:
///
/// - `tasks.contract` holds the `TaskSpec`, `tasks.engine` the `ResolvedAgent`, and `tasks.ticket` the
///   `SchedulingInfo`.
/// - `tasks.since` is when the task entered its state. `tasks.tries` counts its failed attempts in a row, or the copies
///   that a repeating task has queued.
/// - `acts` holds the requests for actions.
/// - `touches` holds the paths that each live run has written.
const FORMAT_1: &str = "
    CREATE TABLE tasks (
        key       INTEGER PRIMARY KEY AUTOINCREMENT,
        project   TEXT NOT NULL,
        id        TEXT NOT NULL,
        state     TEXT NOT NULL,
        priority  INTEGER NOT NULL,
        added_at  TEXT NOT NULL,
        contract  TEXT NOT NULL,
        role      TEXT NOT NULL,
        submitter TEXT NOT NULL,
        engine    TEXT NOT NULL,
        retry     TEXT NOT NULL DEFAULT 'null',
        ticket    TEXT NOT NULL,
        since     TEXT NOT NULL,
        tries     INTEGER NOT NULL DEFAULT 0,
        UNIQUE (id, project)
    );
    CREATE INDEX tasks_by_state ON tasks (state, priority DESC, key);
    CREATE INDEX tasks_with_variables ON tasks (state) WHERE ticket -> 'variables' != '[]';
    CREATE INDEX tasks_apart ON tasks (state) WHERE (ticket -> 'after' != '[]' OR ticket ->> 'is_open'
        OR coalesce(ticket ->> 'every', ticket ->> 'template') IS NOT NULL);

    CREATE TABLE runs (
        key      INTEGER PRIMARY KEY AUTOINCREMENT,
        task     INTEGER NOT NULL REFERENCES tasks,
        finished INTEGER NOT NULL,
        ended    INTEGER,
        events   INTEGER NOT NULL DEFAULT 0,
        head     TEXT NOT NULL,
        record   TEXT NOT NULL
    );
    CREATE INDEX runs_by_task ON runs (task);
    CREATE INDEX runs_by_end ON runs (ended);
    CREATE INDEX runs_unfinished ON runs (key) WHERE NOT finished;

    CREATE TABLE changes (
        run      INTEGER PRIMARY KEY REFERENCES runs,
        proposed TEXT NOT NULL,
        applied  TEXT NOT NULL DEFAULT '[]'
    );

    CREATE TABLE gates (
        id     INTEGER PRIMARY KEY AUTOINCREMENT,
        run    INTEGER NOT NULL REFERENCES runs,
        open   INTEGER NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX gates_by_run ON gates (run);
    CREATE INDEX gates_open ON gates (id) WHERE open;

    CREATE TABLE acts (
        id         INTEGER PRIMARY KEY AUTOINCREMENT,
        project    TEXT NOT NULL,
        name       TEXT NOT NULL,
        request_id TEXT NOT NULL,
        record     TEXT NOT NULL,
        UNIQUE (project, name, request_id)
    );

    -- What each live run has written.
    CREATE TABLE touches (
        run  INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        PRIMARY KEY (run, path)
    ) WITHOUT ROWID;
    CREATE INDEX touches_by_path ON touches (path);

    CREATE TABLE spending (
        minute INTEGER PRIMARY KEY,
        cost   REAL NOT NULL
    );

    CREATE TABLE events (
        run  INTEGER NOT NULL REFERENCES runs,
        seq  INTEGER NOT NULL,
        at   TEXT NOT NULL,
        body TEXT NOT NULL,
        hash TEXT NOT NULL,
        PRIMARY KEY (run, seq)
    );
";

impl Store {
    /// Brings the store to the current format.
    pub(super) fn migrate(&self, paths: &Paths) -> Result<()> {
        self.migrate_by(&MIGRATIONS, paths)
    }

    /// Creates the empty tables of a released format in a new database.
    pub(super) fn create_format(&self, format: usize) -> Result<()> {
        let migrations = MIGRATIONS.get(..format).filter(|migrations| !migrations.is_empty());
        let migrations = migrations
            .ok_or_else(|| Error::host("the store's format is not known, so nothing can be rescued from it"))?;
        for migration in migrations {
            migration(&self.connection)?;
        }
        Ok(self.connection.pragma_update(None, "user_version", format as i64)?)
    }

    /// Runs the migrations that the store lacks in one transaction, after making a backup.
    fn migrate_by(&self, migrations: &[Migration], paths: &Paths) -> Result<()> {
        // A store that was restored from a copy or a dump has the right format, but may not be in WAL mode.
        let journal: String = self.connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        if self.version(migrations)? == migrations.len() && journal == "wal" {
            return Ok(());
        }
        // SQLite fails instead of waiting when two processes switch a new file to WAL at once, so this takes a lock.
        let directory_lock = File::open(&paths.state).cannot("lock the state directory")?;
        progress::while_waiting(|| directory_lock.lock()).cannot("lock the state directory")?;
        let version = self.version(migrations)?;
        if version == 0 {
            super::health::check_unused(paths, "has no format")?;
        }
        let backup = paths.state.join(format!("checkrein.format-{version}.db"));
        if (1..migrations.len()).contains(&version) {
            refuse_while_in_use(paths)?;
            // If an earlier backup cannot be removed, writing the new one fails and says so.
            let _ = std::fs::remove_file(&backup);
            self.execute("VACUUM INTO ?", [backup.to_string_lossy()])?;
        }
        self.connection.pragma_update(None, "journal_mode", "WAL")?;
        self.transaction(|| {
            for migration in &migrations[self.version(migrations)?..] {
                migration(&self.connection)?;
            }
            if version > 0 {
                tracing::info!(from = version, to = migrations.len(), "migrating the store");
                self.rebuild_blob_refs()?;
            }
            Ok(self.connection.pragma_update(None, "user_version", migrations.len() as i64)?)
        })?;
        drop(directory_lock);
        Ok(())
    }

    /// Returns the store's format, or an error if it is newer than `migrations` can produce.
    fn version(&self, migrations: &[Migration]) -> Result<usize> {
        let version: i64 = self.connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        usize::try_from(version).ok().filter(|version| *version <= migrations.len()).ok_or_else(|| {
            Error::host(format!("the store has format {version}, and this checkrein reads up to {}", migrations.len()))
                .hint("upgrade checkrein")
        })
    }
}

/// Fails while a scheduler or a runner is alive. Those keep running the earlier version, and need the format that it
/// knows.
fn refuse_while_in_use(paths: &Paths) -> Result<()> {
    if is_in_use(paths) {
        return Err(Error::host(
            "the store needs a newer format, and an earlier version of checkrein is still using it",
        )
        .hint("run `checkrein shutdown`, and try again once its live runs have finished"));
    }
    Ok(())
}

/// Returns whether a scheduler or a runner holds its lock. A lock file that does not exist is not held.
pub(super) fn is_in_use(paths: &Paths) -> bool {
    let runs =
        std::fs::read_dir(paths.state.join("live")).into_iter().flatten().flatten().map(|run| run.path().join("lock"));
    let mut locks = runs.chain([paths.state.join("scheduler.lock")]).flat_map(File::open);
    locks.any(|lock| lock.try_lock_shared().is_err())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_waits_for_live_runs_keeps_a_copy_and_is_all_or_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let paths = Paths::under(directory.path()).unwrap();
        let store = Store::open(&paths).unwrap();
        let later: Migration = |connection| Ok(connection.execute_batch("CREATE TABLE later (a)")?);
        let broken: Migration = |connection| Ok(connection.execute_batch("broken")?);
        let next = [&MIGRATIONS[..], &[later]].concat();
        std::fs::create_dir_all(paths.state.join("live/1")).unwrap();
        let runner = File::create(paths.state.join("live/1/lock")).unwrap();
        runner.lock().unwrap();
        assert!(store.migrate_by(&next, &paths).unwrap_err().message.contains("still using it"));
        runner.unlock().unwrap();
        assert!(store.migrate_by(&[&next[..], &[broken]].concat(), &paths).is_err());
        assert_eq!(store.version(&next).unwrap(), MIGRATIONS.len());
        store.migrate_by(&next, &paths).unwrap();
        assert!(paths.state.join(format!("checkrein.format-{}.db", MIGRATIONS.len())).exists());
        assert!(Store::open(&paths).is_err_and(|error| error.hints == ["upgrade checkrein"]));
    }
}
