//! Database errors, classified by how the caller should handle them.

use std::path::Path;

use rusqlite::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the cause and its remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub enum Error {
    /// A transient error. The caller should retry later.
    Unavailable(String),
    /// A permanent error that requires action from the user.
    Unusable(String),
    /// A newer release has migrated the schema. The caller should exit, so that the newer release can take over.
    SchemaTooNew(String),
    /// One session's rows are corrupt. The caller should count the error and continue with other sessions.
    CorruptRow(String),
}

impl Error {
    pub(super) fn from_sqlite(error: rusqlite::Error, path: &Path) -> Self {
        let path = path.display();
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Unusable(format!(
                "the database is damaged, and was left as it is. Restore {path} from a backup, or move it and its -wal \
                 file away to start again from the transcripts on disk"
            )),
            Some(ErrorCode::DatabaseBusy) => Self::Unavailable(format!(
                "another process has locked the database {path}; end that process, or resume it if it is suspended"
            )),
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Self::Unavailable(format!(
                "cannot write the database {path}: its disk is full or failing; free some space"
            )),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => {
                Self::Unavailable(format!("cannot write the database {path}; make it and its directory writable"))
            }
            // An error with no SQLite code means that a column value could not be converted.
            Some(ErrorCode::ConstraintViolation) | None => {
                Self::CorruptRow(format!("a row in {path} is damaged: {error}"))
            }
            Some(_) => Self::Unusable(format!("cannot use the database {path}: {error}")),
        }
    }
}
