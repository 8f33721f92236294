//! Reads transcripts into the database, for the daemon, the CLI commands and the hook.

pub mod catch_up;
mod duplicates;
pub mod import;
mod reader;
mod rewind;
mod title_redaction;
mod tombstones;

use std::{collections::HashSet, io, path::Path};

use crate::{
    clients::{self, ClientDirectory, transcripts::Transcript},
    config::Config,
    db::{self, sessions::StoredSession},
    util::text::sanitize_line,
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An error that affects a single session, and must not stop the ingestion of other sessions.
    #[error(transparent)]
    Session(#[from] io::Error),
    #[error(transparent)]
    Database(db::Error),
}

impl From<db::Error> for Error {
    fn from(error: db::Error) -> Self {
        match error {
            db::Error::CorruptRow(message) => Self::Session(io::Error::other(message)),
            other => Self::Database(other),
        }
    }
}

/// Separates fatal database errors (the outer result) from recoverable session errors (the inner result).
pub fn split_session_error<T>(result: Result<T>) -> db::Result<io::Result<T>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Error::Session(error)) => Ok(Err(error)),
        Err(Error::Database(error)) => Err(error),
    }
}

/// Formats the warning for a `path` that was skipped because of `error`.
pub fn format_read_error(path: &Path, error: &io::Error) -> String {
    sanitize_line(&format!("skipped {}: {error}", path.display()))
}

/// Returns the client directories to watch. Globs are expanded on every call, as a new directory may match at any time.
pub fn list_client_directories(config: &Config) -> Vec<ClientDirectory> {
    let configured_patterns = config.list_watched_directories().cloned();
    let ephemeral_patterns = config
        .clients
        .iter()
        .filter_map(|client| Some(ClientDirectory::new(client, &client.locator.get_ephemeral_directory_glob()?)));
    let mut directories: Vec<ClientDirectory> =
        configured_patterns.chain(ephemeral_patterns).flat_map(|pattern| pattern.expand_glob()).collect();
    // Only the default client's directory is watched before it exists, as most users never install the other clients.
    directories.retain(|directory| directory.client == clients::get_default() || directory.path.is_dir());
    // Remove duplicates, and preserve the order.
    let mut seen_directories = HashSet::new();
    directories.retain(|directory| seen_directories.insert(directory.clone()));
    directories
}

/// Returns the transcript that `stored_session` was last read from, with its current file version.
pub fn locate_transcript(stored_session: &StoredSession) -> io::Result<Transcript> {
    Transcript::from_session(&stored_session.session, &stored_session.cursor.path)
}
