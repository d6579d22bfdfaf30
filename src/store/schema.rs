//! The tables, and the steps from one version of them to the next.

use std::fs::File;

use super::Store;
use crate::config::places::Places;
use crate::error::{Attempt, Error, Result};

/// Step N takes a store from version N to N + 1. A released step never changes.
const MIGRATIONS: [&str; 1] = ["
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

    CREATE TABLE runs (
        key      INTEGER PRIMARY KEY AUTOINCREMENT,
        task     INTEGER NOT NULL REFERENCES tasks,
        finished INTEGER NOT NULL,
        ended    INTEGER,
        record   TEXT NOT NULL
    );
    CREATE INDEX runs_by_task ON runs (task);
    CREATE INDEX runs_by_end ON runs (ended);
    CREATE INDEX runs_unfinished ON runs (key) WHERE NOT finished;

    CREATE TABLE changes (
        run      INTEGER PRIMARY KEY REFERENCES runs,
        proposed TEXT NOT NULL,
        applied  TEXT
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
        PRIMARY KEY (run, seq)
    );
"];

impl Store {
    pub(super) fn migrate(&self, places: &Places) -> Result<()> {
        if self.version()? == MIGRATIONS.len() {
            return Ok(());
        }
        // SQLite does not wait for its turn when two processes switch a new file to WAL at once.
        let turn = File::open(&places.state)
            .and_then(|folder| folder.lock().map(|()| folder))
            .cannot("lock the state folder")?;
        self.connection.pragma_update(None, "journal_mode", "WAL")?;
        self.atomically(|| {
            for step in &MIGRATIONS[self.version()?..] {
                self.connection.execute_batch(step)?;
            }
            Ok(self.connection.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?)
        })?;
        drop(turn);
        Ok(())
    }

    fn version(&self) -> Result<usize> {
        let version: i64 = self.connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        usize::try_from(version).ok().filter(|version| *version <= MIGRATIONS.len()).ok_or_else(|| {
            Error::host(format!("the store has format {version}, and this checkrein reads up to {}", MIGRATIONS.len()))
                .hint("upgrade checkrein")
        })
    }
}
