//! Stores sessions and the read positions of their transcripts.
//!
//! Stored names: `name` is the client's session id, `home` the client directory, `edition` the file generation, and
//! `forgotten` the read positions of deleted sessions. A session is `listed` if it has a response or a compaction.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use rusqlite::{Row, params};

use super::{Database, Json, Result, to_json};
use crate::{
    domain::{
        history::{Key, KeyMap, compute_key},
        session::Session,
    },
    util::{files::FileVersion, time::Time},
};

const TITLE_SQL: &str = "iif(json_valid(state), coalesce(state ->> 'custom_title', state ->> 'ai_title'), NULL)";

/// A session's state, and the transcript position that the state corresponds to.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredSession {
    pub session: Session,
    pub cursor: Cursor,
    /// The stored state or cursor could not be parsed, and has default values until the transcript is read again.
    pub is_corrupt: bool,
}

/// The stored location of a session's transcript.
pub struct StoredTranscript {
    pub client_name: String,
    pub client_directory: PathBuf,
    pub path: PathBuf,
}

/// The read position in a transcript.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    pub path: PathBuf,
    pub progress: ReadProgress,
    pub offset: u64,
    /// A hash of the bytes before `offset`, which changes if the file is rewritten.
    pub fingerprint: Key,
    /// `offset` is inside a line that exceeds the maximum length.
    pub is_skipping_line: bool,
    pub record_count: i64,
    pub unreadable_line_count: i64,
}

/// Whether the last read of a transcript reached the end of the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadProgress {
    /// This version of the file was read to its end.
    Complete(FileVersion),
    Partial {
        modified_nanos: i64,
    },
}

impl Default for ReadProgress {
    fn default() -> Self {
        Self::Complete(FileVersion::default())
    }
}

impl ReadProgress {
    /// The value of the `size` column for `Partial`. No file has this size, so it matches no file version.
    const PARTIAL_STORED_SIZE: i64 = -1;

    pub fn is_complete_for(self, file_version: FileVersion) -> bool {
        self == Self::Complete(file_version)
    }

    fn modified_at(self) -> Time {
        self.to_stored_version().modified_at()
    }

    fn from_stored_version(version: FileVersion) -> Self {
        match version.size {
            Self::PARTIAL_STORED_SIZE => Self::Partial { modified_nanos: version.modified_nanos },
            _ => Self::Complete(version),
        }
    }

    /// Returns the values of the `size` and `modified_nanos` columns.
    pub(super) fn to_stored_version(self) -> FileVersion {
        match self {
            Self::Complete(version) => version,
            Self::Partial { modified_nanos } => FileVersion { size: Self::PARTIAL_STORED_SIZE, modified_nanos },
        }
    }
}

/// The version at which each file was last read to its end, keyed by the hash of its path.
pub struct ImportedFiles(KeyMap<FileVersion>);

impl ImportedFiles {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, path: &Path, version: FileVersion) -> bool {
        self.0.get(&Self::hash_path(path)) == Some(&version)
    }

    pub fn insert(&mut self, path: &Path, version: FileVersion) {
        self.0.insert(Self::hash_path(path), version);
    }

    pub fn retain_paths<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) {
        let mut retained = KeyMap::default();
        for path in paths {
            retained.extend(self.0.remove_entry(&Self::hash_path(path)));
        }
        self.0 = retained;
    }

    pub(super) fn hash_path(path: &Path) -> Key {
        compute_key(&[path.as_os_str().as_encoded_bytes()])
    }
}

impl StoredSession {
    pub fn from_unread_session(session: Session) -> Self {
        Self { session, cursor: Cursor::default(), is_corrupt: false }
    }

    /// Returns `time`, or else the session's last activity, or else the transcript's modification time.
    pub fn resolve_timestamp(&self, time: Option<Time>) -> Time {
        time.or(self.session.last_activity).unwrap_or(self.cursor.progress.modified_at())
    }
}

/// Builds a query for `read_stored_session` that ends with `clauses`.
fn build_session_query(clauses: &str) -> String {
    format!(
        "SELECT name, state, path, size, modified_nanos, position, fingerprint, skipping, records, unreadable, client, home
         FROM sessions LEFT JOIN cursors ON session = id {clauses}"
    )
}

fn read_stored_session(row: &Row) -> rusqlite::Result<StoredSession> {
    let state = row.get::<_, Json<Session>>(1).ok();
    let cursor = read_cursor(row).ok();
    Ok(StoredSession {
        is_corrupt: state.is_none() || cursor.is_none(),
        session: Session {
            id: row.get(0)?,
            client: row.get(10)?,
            client_directory: row.get::<_, String>(11)?.into(),
            ..state.map_or_else(Session::default, |Json(session)| session)
        },
        cursor: cursor.unwrap_or_default(),
    })
}

fn read_cursor(row: &Row) -> rusqlite::Result<Cursor> {
    let offset = row.get::<_, i64>(5)?;
    Ok(Cursor {
        path: row.get::<_, String>(2)?.into(),
        progress: ReadProgress::from_stored_version(FileVersion { size: row.get(3)?, modified_nanos: row.get(4)? }),
        offset: offset.try_into().map_err(|_| rusqlite::Error::IntegralValueOutOfRange(5, offset))?,
        fingerprint: row.get(6)?,
        is_skipping_line: row.get(7)?,
        record_count: row.get(8)?,
        unreadable_line_count: row.get(9)?,
    })
}

/// Reads the file version from a row of path, size and modification time.
fn read_file_version(row: &Row) -> rusqlite::Result<FileVersion> {
    Ok(FileVersion { size: row.get(1)?, modified_nanos: row.get(2)? })
}

impl Database {
    /// Builds a session query that applies the client filter, followed by `clauses`.
    fn build_filtered_session_query(&self, clauses: &str) -> String {
        build_session_query(&format!("WHERE {} {clauses}", self.client_filter_sql))
    }

    pub fn find_session(&self, session_id: &str) -> Result<Option<StoredSession>> {
        let sql = build_session_query("WHERE name = ?");
        let Some(mut stored) = self.query_optional(&sql, [session_id], read_stored_session)? else { return Ok(None) };
        if stored.is_corrupt {
            // When the transcript is read again, the counters must continue from the existing rows.
            let sql = "SELECT coalesce(max(edition), 0), coalesce(max(seq) + 1, 0), coalesce(max(cycle), 0)
                       FROM (SELECT session, edition, seq, cycle FROM responses
                             UNION ALL SELECT session, edition, NULL, cycle FROM compactions)
                       WHERE session = (SELECT id FROM sessions WHERE name = ?)";
            let session = &mut stored.session;
            (
                session.reducer_state.file_generation,
                session.reducer_state.next_sequence,
                session.cycle_state.highest_cycle,
            ) = self.query_optional(sql, [session_id], |row| row.try_into())?.unwrap_or_default();
        }
        Ok(Some(stored))
    }

    /// Returns the sessions that were active at or after `since`, including unlisted ones, oldest first.
    pub fn list_all_sessions_since(&self, since: Time) -> Result<Vec<StoredSession>> {
        self.query_all(
            &self.build_filtered_session_query("AND active_at >= ? ORDER BY active_at"),
            [since],
            read_stored_session,
        )
    }

    /// Returns the ids of all listed sessions, newest first.
    pub fn list_session_ids(&self) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT name FROM sessions WHERE {} AND listed ORDER BY active_at DESC, name",
            self.client_filter_sql
        );
        self.query_all(&sql, [], |row| row.get(0))
    }

    /// Returns up to `max_count` listed sessions that were active at or after `since`, newest first.
    pub fn list_sessions_since(&self, since: Time, max_count: Option<u32>) -> Result<Vec<StoredSession>> {
        let sql = self.build_filtered_session_query(
            "AND listed AND active_at >= ? ORDER BY active_at DESC, name LIMIT coalesce(?, -1)",
        );
        self.query_all(&sql, params![since, max_count], read_stored_session)
    }

    /// Returns the client name, client directory and path of up to `max_count` transcripts, newest first.
    ///
    /// Selects the sessions whose last activity is within `period`, including its end.
    pub fn list_transcripts_active_in(
        &self,
        period: Range<Time>,
        max_count: Option<u32>,
    ) -> Result<Vec<StoredTranscript>> {
        let sql = "SELECT client, home, path FROM sessions JOIN cursors ON session = id
                   WHERE active_at BETWEEN ? AND ? ORDER BY active_at DESC LIMIT coalesce(?, -1)";
        self.query_all(sql, params![period.start, period.end, max_count], |row| {
            Ok(StoredTranscript {
                client_name: row.get(0)?,
                client_directory: row.get::<_, String>(1)?.into(),
                path: row.get::<_, String>(2)?.into(),
            })
        })
    }

    /// Returns the session with the id `query`, or else those with `query` as their id prefix or title, ignoring case.
    pub fn find_sessions_by_id_or_title(&self, query: &str) -> Result<Vec<StoredSession>> {
        if let Some(exact_match) = self.find_session(query)? {
            return Ok(vec![exact_match]);
        }
        let sql = self.build_filtered_session_query(&format!(
            "AND (listed OR iif(json_valid(state), state ->> 'edition', 0) > 0)
               AND (lower(substr(name, 1, length(?1))) = lower(?1) OR {TITLE_SQL} = ?1 COLLATE NOCASE)
             ORDER BY active_at DESC"
        ));
        self.query_all(&sql, [query], read_stored_session)
    }

    /// Returns the listed sessions whose title contains `query`, ignoring case, newest first.
    pub fn search_sessions_by_title(&self, query: &str) -> Result<Vec<StoredSession>> {
        let sql = self.build_filtered_session_query(&format!(
            "AND listed AND instr(lower({TITLE_SQL}), lower(?)) ORDER BY active_at DESC"
        ));
        self.query_all(&sql, [query], read_stored_session)
    }

    /// Returns the id of each session that has a title, with its custom and generated titles separated by a newline.
    pub fn list_titles(&self) -> Result<Vec<(String, String)>> {
        let sql = format!(
            "SELECT name, concat_ws(char(10), state ->> 'custom_title', state ->> 'ai_title')
             FROM sessions WHERE {TITLE_SQL} NOT NULL"
        );
        self.query_all(&sql, [], |row| row.try_into())
    }

    /// Returns the versions of all fully read transcripts, including those of deleted sessions.
    pub fn load_imported_files(&self) -> Result<ImportedFiles> {
        let current_files: Vec<_> = self.query_all("SELECT path, size, modified_nanos FROM cursors", [], |row| {
            let path_hash = compute_key(&[row.get_ref(0)?.as_bytes()?]);
            Ok((path_hash, read_file_version(row)?))
        })?;
        let deleted_files: Vec<_> = self.query_all("SELECT path, size, modified_nanos FROM forgotten", [], |row| {
            Ok((row.get(0)?, read_file_version(row)?))
        })?;
        Ok(ImportedFiles(deleted_files.into_iter().chain(current_files).collect()))
    }

    /// Saves `session` and `cursor`, and returns the session's row id.
    pub(super) fn save_session(&self, session: &Session, cursor: &Cursor) -> Result<i64> {
        let active_at = session.last_activity.unwrap_or(cursor.progress.modified_at());
        let values = params![
            session.id,
            active_at,
            session.has_response_or_compaction(),
            session.is_batch(),
            to_json(session),
            session.client,
            session.client_directory.to_string_lossy(),
        ];
        let sql = "INSERT INTO sessions (name, active_at, listed, batch, state, client, home) VALUES (?, ?, ?, ?, ?, ?, ?)
                   ON CONFLICT DO UPDATE SET (active_at, listed, batch, state, client, home) = (?2, ?3, ?4, ?5, ?6, ?7)";
        self.execute(sql, values)?;
        let session_row_id = self.find_session_row_id(&session.id)?.expect("the session was inserted above");
        self.save_cursor(session_row_id, cursor)?;
        Ok(session_row_id)
    }

    fn save_cursor(&self, session_row_id: i64, cursor: &Cursor) -> Result<()> {
        let stored_version = cursor.progress.to_stored_version();
        let sql = "REPLACE INTO cursors (session, path, size, modified_nanos, position, fingerprint, skipping, records,
                                         unreadable)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let values = params![
            session_row_id,
            cursor.path.to_string_lossy(),
            stored_version.size,
            stored_version.modified_nanos,
            cursor.offset as i64,
            cursor.fingerprint,
            cursor.is_skipping_line,
            cursor.record_count,
            cursor.unreadable_line_count,
        ];
        self.execute(sql, values).map(drop)
    }

    pub fn has_session(&self, session_id: &str) -> Result<bool> {
        Ok(self.find_session_row_id(session_id)?.is_some())
    }

    pub(super) fn find_session_row_id(&self, session_id: &str) -> Result<Option<i64>> {
        self.query_optional("SELECT id FROM sessions WHERE name = ?", [session_id], |row| row.get(0))
    }

    /// Advances `session_id` to `cycle` without recording a compaction.
    pub fn advance_to_cycle(&self, session_id: &str, cycle: i64) -> Result<()> {
        let sql =
            "UPDATE sessions SET state = json_set(state, '$.highest_cycle', ?) WHERE name = ? AND json_valid(state)";
        self.execute(sql, params![cycle, session_id]).map(drop)
    }
}
