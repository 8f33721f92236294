//! The SQLite database, which stores the data derived from transcripts.
//!
//! All queries are in this module, and the schema is in `migrations/`.

pub mod alerts;
mod busy_handler;
mod error;
mod forget;
pub mod handoffs;
pub mod history;
mod limit_observations;
mod processes;
pub mod retention_cache;
pub mod sessions;
mod side_requests;
pub mod tombstones;
pub mod totals;

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

pub use error::{Error, Result};
use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Params, Row, Statement, ToSql, Transaction, TransactionBehavior,
    config::DbConfig,
    types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef},
};
use serde::de::DeserializeOwned;
use tombstones::Tombstones;

use crate::{
    domain::history::{CacheMissReason, CompactionTrigger},
    util::{
        files::{self, FileVersion},
        time::Time,
    },
};

const MIGRATIONS: [&str; 4] = [
    include_str!("../../migrations/0001_ledger.sql"),
    include_str!("../../migrations/0002_homes_and_signs.sql"),
    include_str!("../../migrations/0003_side_requests.sql"),
    include_str!("../../migrations/0004_neutral_state.sql"),
];
pub const SCHEMA_VERSION: i64 = MIGRATIONS.len() as i64;
const APPLICATION_ID: i64 = 0x4374_7857;

const PRAGMAS: &str = "
    -- Applies to a new database only. Each page costs system calls, both when logged and when checkpointed.
    PRAGMA page_size = 8192;
    -- In WAL mode a power failure cannot corrupt the file. It can lose the last commits, which are imported again.
    PRAGMA synchronous = NORMAL;
    -- Checkpoints are small, so that they do not delay an alert.
    PRAGMA wal_autocheckpoint = 200;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA cache_size = -512;
    -- `check_integrity` verifies foreign keys, so that an import does not have to on every insert.
    PRAGMA foreign_keys = OFF;
";
const BULK_WRITE_PRAGMAS: &str = "
    -- The default cache is sized for an idle daemon. An import would repeatedly reread pages that it just wrote.
    PRAGMA cache_size = -4096;
    -- A write-ahead log of 16 MB is enough for one month of a heavy user's transcripts.
    PRAGMA wal_autocheckpoint = 2000;
";
/// A larger write-ahead log is checkpointed on close, because the next process to open the database reads all of it.
const MAX_RETAINED_WAL_BYTES: i64 = 1 << 20;
const STATEMENT_CACHE_CAPACITY: usize = 48;

/// The time for which a command waits for another process to release the write lock.
pub const COMMAND_BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Database {
    connection: Connection,
    path: PathBuf,
    /// The SQL condition that selects the sessions to include in lists and totals.
    client_filter_sql: String,
}

pub fn get_database_path(data_directory: &Path) -> PathBuf {
    data_directory.join("ledger.db")
}

/// Returns whether context-watch created the database in `data_directory`, even if it is corrupt. Writes nothing.
pub fn has_context_watch_database(data_directory: &Path) -> bool {
    if has_application_id(&get_database_path(data_directory)) {
        return true;
    }
    // Until the first checkpoint, the application id is only in the write-ahead log. The lock file identifies the
    // database then, because it is never created beside another program's database.
    let has_lock_file =
        FileVersion::from_path(&data_directory.join("ledger.lock")).is_some_and(|version| version.size == 0);
    if !has_lock_file {
        return false;
    }
    let Some(database) = Database::open_read_only(data_directory) else { return true };
    !database.is_foreign_database().unwrap_or(false)
}

/// Returns whether the SQLite header of the file at `path` contains `APPLICATION_ID`.
fn has_application_id(path: &Path) -> bool {
    const HEADER_BYTES: u64 = 100;
    const APPLICATION_ID_RANGE: Range<usize> = 68..72;
    let mut header = Vec::new();
    _ = File::open(path).and_then(|file| file.take(HEADER_BYTES).read_to_end(&mut header));
    header.get(APPLICATION_ID_RANGE) == Some(&(APPLICATION_ID as u32).to_be_bytes())
}

impl Database {
    fn from_connection(connection: Connection, path: PathBuf) -> Self {
        Self { connection, path, client_filter_sql: "true".into() }
    }

    fn open_read_only(data_directory: &Path) -> Option<Self> {
        let path = get_database_path(data_directory);
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()?;
        Some(Self::from_connection(connection, path))
    }

    /// Returns the id and working directory of each session in `data_directory`, or none if the database is unreadable.
    pub fn read_session_directories(data_directory: &Path) -> Vec<(String, PathBuf)> {
        if !has_context_watch_database(data_directory) {
            return Vec::new();
        }
        let Some(database) = Self::open_read_only(data_directory) else { return Vec::new() };
        let sql =
            "SELECT name, state ->> 'project' FROM sessions WHERE json_valid(state) AND state ->> 'project' NOT NULL";
        database.query_all(sql, [], |row| Ok((row.get(0)?, row.get::<_, String>(1)?.into()))).unwrap_or_default()
    }

    pub fn is_on_disk(&self) -> bool {
        self.connection.path().is_some_and(|path| !path.is_empty())
    }

    pub fn get_tombstones(&self) -> Tombstones {
        Tombstones::new(self.path.parent().unwrap_or(&self.path))
    }

    /// Opens or creates the database in `data_directory`. `busy_timeout` limits the wait for another writer.
    pub fn open(data_directory: &Path, busy_timeout: Duration) -> Result<Self> {
        files::create_private_directory(data_directory).map_err(|error| Error::Unavailable(format!("{error:#}")))?;
        let path = get_database_path(data_directory);
        // The directory may be shared with other users. SQLite copies this file's permissions to its auxiliary files.
        _ = files::create_private_open_options().write(true).create_new(true).open(&path);
        let connection = Connection::open(&path).map_err(|error| Error::from_sqlite(error, &path))?;
        let database = Self::from_connection(connection, path);
        database.classify_error(configure_connection(&database.connection, busy_timeout))?;
        if database.is_foreign_database()? {
            let remedy = "move it away, or choose another directory with --data-dir";
            let path = database.path.display();
            return Err(Error::Unusable(format!("{path} is another program's database; {remedy}")));
        }
        if database.check_schema_version()? < SCHEMA_VERSION {
            // SQLite ignores the busy timeout when it changes the journal mode, so a file lock serializes this step.
            let _migration_lock = lock_file(&database.path.with_extension("lock")).map_err(|error| {
                Error::Unavailable(format!("cannot write in {}: {error}", data_directory.display()))
            })?;
            database.classify_error(database.connection.pragma_update(None, "journal_mode", "WAL"))?;
            database.run_migrations()?;
        }
        Ok(database)
    }

    /// Restricts subsequent lists and totals to the sessions of `client_names`.
    pub fn set_client_filter(&mut self, client_names: impl Iterator<Item = &'static str>) {
        self.client_filter_sql = format!("client IN ('{}')", client_names.collect::<Vec<_>>().join("', '"));
    }

    /// Tunes the connection for an import or a deletion by a short-lived command.
    ///
    /// The rows stay in the write-ahead log on close, which defers the disk sync to the next process. A power failure
    /// can lose them only together with their read positions, so they are then imported again.
    pub fn configure_for_bulk_writes(&self) -> Result<()> {
        self.classify_error(self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true))?;
        self.classify_error(self.connection.execute_batch(BULK_WRITE_PRAGMAS))
    }

    /// Closes the database with no checkpoint unless the write-ahead log is large, so that a hook does not wait for
    /// a disk sync. Committed transactions stay in the log.
    pub fn close_without_sync(self) {
        let wal_version = FileVersion::from_path(&self.path.with_extension("db-wal"));
        if wal_version.is_some_and(|version| version.size < MAX_RETAINED_WAL_BYTES) {
            _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }

    /// Creates an empty in-memory database, as a fallback when the one in `data_directory` is unusable.
    pub fn open_in_memory(data_directory: &Path) -> Result<Self> {
        let path = data_directory.join("in memory");
        let connection = Connection::open_in_memory().map_err(|error| Error::from_sqlite(error, &path))?;
        let database = Self::from_connection(connection, path);
        database.run_migrations()?;
        Ok(database)
    }

    /// Returns whether the database is non-empty and has another program's application id.
    fn is_foreign_database(&self) -> Result<bool> {
        let sql = "SELECT application_id != ? AND EXISTS (SELECT 1 FROM sqlite_schema) FROM pragma_application_id";
        Ok(self.query_optional(sql, [APPLICATION_ID], |row| row.get(0))? == Some(true))
    }

    /// Returns a counter that changes whenever another connection commits.
    pub fn get_data_version(&self) -> Result<i64> {
        Ok(self.query_optional("PRAGMA data_version", [], |row| row.get(0))?.unwrap_or(0))
    }

    /// Returns the stored schema version. Fails if it is newer than this release supports.
    pub fn check_schema_version(&self) -> Result<i64> {
        match self.query_optional("PRAGMA user_version", [], |row| row.get(0))?.unwrap_or(0) {
            version @ ..=SCHEMA_VERSION => Ok(version),
            version => Err(Error::SchemaTooNew(format!(
                "a newer context-watch wrote {} (format {version}, and this one reads up to {SCHEMA_VERSION}); \
                 run that one, or upgrade context-watch. The database was not changed",
                self.path.display()
            ))),
        }
    }

    fn run_migrations(&self) -> Result<()> {
        self.with_write_transaction(|| {
            for migration in MIGRATIONS.iter().skip(self.check_schema_version()? as usize) {
                self.classify_error(self.connection.execute_batch(migration))?;
            }
            self.classify_error(self.connection.pragma_update(None, "user_version", SCHEMA_VERSION))
        })
    }

    /// Runs `operation` in a transaction that holds the write lock. A nested call joins the outer transaction.
    pub fn with_write_transaction<T, E: From<Error>>(&self, operation: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.run_transaction(TransactionBehavior::Immediate, operation)
    }

    /// Runs `operation` on a consistent snapshot of the database.
    pub fn with_read_transaction<T, E: From<Error>>(&self, operation: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        self.run_transaction(TransactionBehavior::Deferred, operation)
    }

    fn run_transaction<T, E: From<Error>>(
        &self,
        behavior: TransactionBehavior,
        operation: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        if !self.connection.is_autocommit() {
            return operation();
        }
        let transaction = self.classify_error(Transaction::new_unchecked(&self.connection, behavior))?;
        // Another process may have migrated the schema since this connection was opened.
        self.check_schema_version()?;
        let result = operation()?;
        self.classify_error(transaction.commit())?;
        Ok(result)
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.with_write_transaction(|| self.with_statement(sql, |statement| statement.execute(params)))
    }

    fn query_optional<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.with_statement(sql, |statement| statement.query_row(params, read_row).optional())
    }

    /// Parses the JSON in the first column of the first row. Returns the default if the row is missing or corrupt.
    fn query_json_or_default<T: DeserializeOwned + Default>(&self, sql: &str, params: impl Params) -> Result<T> {
        let stored = self.query_optional(sql, params, |row| Ok(row.get(0).ok()))?;
        Ok(stored.flatten().map_or_else(T::default, |Json(value)| value))
    }

    fn query_all<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<C> {
        self.with_statement(sql, |statement| statement.query_map(params, read_row)?.collect())
    }

    fn with_statement<T>(&self, sql: &str, operation: impl FnOnce(&mut Statement) -> rusqlite::Result<T>) -> Result<T> {
        self.classify_error(self.connection.prepare_cached(sql).and_then(|mut statement| operation(&mut statement)))
    }

    fn classify_error<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        result.map_err(|error| Error::from_sqlite(error, &self.path))
    }
}

fn configure_connection(connection: &Connection, busy_timeout: Duration) -> rusqlite::Result<()> {
    connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
    connection.busy_timeout(busy_timeout)?;
    // Without the query planner stability guarantee, SQLite recompiles a statement whenever a bound value changes.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.execute_batch(PRAGMAS)
}

/// Creates the file at `path`, and waits for an exclusive lock on it. Dropping the file releases the lock.
fn lock_file(path: &Path) -> io::Result<File> {
    let file = File::create(path)?;
    file.lock()?;
    Ok(file)
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only string map keys")
}

/// A value that is parsed from a JSON column.
struct Json<T>(T);

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

impl ToSql for Time {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.0.into())
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

impl ToSql for CompactionTrigger {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.to_string().into())
    }
}

impl FromSql for CompactionTrigger {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        value.as_str().map(Self::from)
    }
}

impl ToSql for CacheMissReason {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok((*self as i64).into())
    }
}

impl FromSql for CacheMissReason {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        Ok(if value.as_i64()? == Self::PrefixChanged as i64 { Self::PrefixChanged } else { Self::MessagesChanged })
    }
}
