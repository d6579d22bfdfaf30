//! The SQLite database that holds every record. All of checkrein's SQL is in this module.
//!
//! The store only reads and writes. The engine's other modules decide what follows from a write.

mod actions;
mod blob_refs;
mod changes;
mod events;
mod format_2;
mod gates;
mod health;
pub mod history;
mod ids;
mod masking;
mod operations;
mod queue;
pub mod rescue;
mod retention;
mod runs;
mod schema;
mod tasks;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::Type;
use rusqlite::{Connection, Row, Transaction, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::paths::Paths;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::blobs::BlobStore;

/// How long a command waits for another process's write. This is long enough for the default lease of a hung runner to
/// expire.
const BUSY_TIMEOUT: Duration = Duration::from_secs(40);

/// A runner uses several dozen different statements, and should have to compile each only once.
const CACHED_STATEMENTS: usize = 64;

static WAITS_FOREVER: AtomicBool = AtomicBool::new(false);

/// Makes this process wait for the store's lock without a timeout. A run must not be lost because some other process
/// was stopped.
pub fn disable_busy_timeout() {
    WAITS_FOREVER.store(true, Ordering::Relaxed);
}

/// A connection to the database. Each thread opens its own.
pub struct Store {
    connection: Connection,
    /// The store reads a blob that lists other blobs, so that it can record references to those too.
    blobs: BlobStore,
}

impl Store {
    /// Opens the database, and creates or migrates it if necessary.
    pub fn open(paths: &Paths) -> Result<Self> {
        health::check_present(paths)?;
        let path = paths.database();
        let connection = Connection::open(&path).cannot(format_args!("open the store {}", path.display()))?;
        let waits_forever = WAITS_FOREVER.load(Ordering::Relaxed);
        connection.busy_timeout(if waits_forever { Duration::from_millis(i32::MAX as u64) } else { BUSY_TIMEOUT })?;
        // Without this, SQLite compiles a statement again for each new value of its parameters, in search of a better plan.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        let store = Self { connection, blobs: BlobStore::new(paths.blobs()) };
        store.migrate(paths).map_err(|mut error| {
            error.message = format!("{}: {}", path.display(), error.message);
            error
        })?;
        store.connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
        store.define_search_function()?;
        Ok(store)
    }

    /// Runs `work` in a write transaction, so that all of it takes effect or none. A nested call joins the outer
    /// transaction.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.in_transaction(TransactionBehavior::Immediate, work)
    }

    /// Runs `work` in a write transaction that is not synced to the disk. A power cut can undo it until the next synced
    /// transaction of any process.
    pub fn transaction_nosync<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.connection.is_autocommit() {
            return work();
        }
        self.connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        let result = self.transaction(work);
        self.connection.execute_batch("PRAGMA synchronous = FULL")?;
        result
    }

    /// Runs `read` in a read transaction, so that all of its queries see the same state.
    pub fn read_transaction<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        self.in_transaction(TransactionBehavior::Deferred, read)
    }

    fn in_transaction<T>(&self, behavior: TransactionBehavior, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = self.begin(behavior)?;
        let result = work()?;
        commit(transaction)?;
        Ok(result)
    }

    /// Begins a transaction, unless one is open already.
    fn begin(&self, behavior: TransactionBehavior) -> Result<Option<Transaction<'_>>> {
        if !self.connection.is_autocommit() {
            return Ok(None);
        }
        Ok(Some(Transaction::new_unchecked(&self.connection, behavior)?))
    }

    /// Runs a query, and converts each row with `read`.
    fn rows<T>(
        &self,
        sql: &str,
        parameters: impl rusqlite::Params,
        read: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_map(parameters, read)?.collect::<rusqlite::Result<_>>()?)
    }

    fn execute(&self, sql: &str, parameters: impl rusqlite::Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(parameters)?)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        let error = Self::host(format!("the store failed: {cause}"));
        let is_unreadable_record = matches!(
            cause,
            rusqlite::Error::FromSqlConversionFailure(..)
                | rusqlite::Error::InvalidColumnType(..)
                | rusqlite::Error::Utf8Error(..)
        );
        let code = cause.sqlite_error_code();
        let error = error.caused_by(cause);
        match code {
            Some(rusqlite::ErrorCode::DatabaseBusy) => {
                error.hint("another checkrein process holds it; see whether one is stopped")
            }
            Some(rusqlite::ErrorCode::DiskFull) => Self { is_disk_full: true, ..error }.hint("free some disk space"),
            Some(rusqlite::ErrorCode::NotADatabase | rusqlite::ErrorCode::DatabaseCorrupt) => {
                health::with_recovery_hints(error)
            }
            _ if is_unreadable_record => health::with_recovery_hints(error),
            _ => error,
        }
    }
}

fn commit(transaction: Option<Transaction<'_>>) -> Result<()> {
    Ok(transaction.map_or(Ok(()), Transaction::commit)?)
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).cannot("encode a record")
}

fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| unreadable(column, error))
}

/// Reads a column that holds a JSON string without its quotes, such as a time or the name of an enum variant.
fn from_name<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_value(row.get::<_, String>(column)?.into()).map_err(|error| unreadable(column, error))
}

fn unreadable(column: usize, error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
}
