//! Deletes a session's rows from the database.
//!
//! Stored names: `forgotten` has the read positions of deleted sessions, `reaches` the limit observations, `losses`
//! the retention cache, and `setups` the request parameters.

use std::collections::HashSet;

use rusqlite::params;

use super::{
    Database, Result,
    sessions::{ImportedFiles, StoredSession},
};
use crate::{
    domain::history::{Key, compute_key},
    util::time::Time,
};

/// Selects the row id of the session whose id is bound to `?1`.
const SESSION_ROW_ID: &str = "(SELECT id FROM sessions WHERE name = ?1)";
/// Matches rows before the time bound to `?2`, and rows with no timestamp.
const IS_BEFORE_CUTOFF: &str = "coalesce(at, 0) < ?2";

impl Database {
    /// Deletes all rows of a session. Keeps its read position under hashed keys, so that it is not imported again.
    pub fn delete_session(&self, stored_session: &StoredSession) -> Result<()> {
        let session_id = &stored_session.session.id;
        let cursor = &stored_session.cursor;
        self.with_write_transaction(|| {
            self.delete_history_before(session_id, Time(i64::MAX))?;
            self.execute(&format!("DELETE FROM cursors WHERE session = {SESSION_ROW_ID}"), [session_id])?;
            self.execute("DELETE FROM sessions WHERE name = ?", [session_id])?;
            self.execute("DELETE FROM clients WHERE session = ?", [session_id])?;
            let sql = "REPLACE INTO forgotten (session, path, position, size, modified_nanos) VALUES (?, ?, ?, ?, ?)";
            let session_hash = compute_key(&[session_id.as_bytes()]);
            let path_hash = ImportedFiles::hash_path(&cursor.path);
            let stored_version = cursor.progress.to_stored_version();
            let values =
                [session_hash, path_hash, cursor.offset as i64, stored_version.size, stored_version.modified_nanos];
            self.execute(sql, values).map(drop)
        })
    }

    /// Returns the keys of all sessions' stored responses from `start` to `end`, inclusive.
    pub fn list_response_keys(&self, start: Time, end: Time) -> Result<HashSet<Key>> {
        self.query_all("SELECT key FROM responses WHERE at BETWEEN ? AND ?", [start, end], |row| row.get(0))
    }

    /// Deletes the history of `session_id` before `cutoff`, including rows that have no timestamp.
    pub fn delete_history_before(&self, session_id: &str, cutoff: Time) -> Result<()> {
        let statements = [
            "DELETE FROM handoffs WHERE session = ?1 AND coalesce(restored_at, written_at, asked_at, 0) < ?2"
                .to_owned(),
            format!(
                "UPDATE handoffs SET alert = NULL WHERE session = ?1
                   AND alert IN (SELECT id FROM alerts WHERE session = {SESSION_ROW_ID} AND {IS_BEFORE_CUTOFF})"
            ),
            format!(
                "DELETE FROM deliveries
                 WHERE alert IN (SELECT id FROM alerts WHERE session = {SESSION_ROW_ID} AND {IS_BEFORE_CUTOFF})"
            ),
            format!("DELETE FROM alerts WHERE session = {SESSION_ROW_ID} AND {IS_BEFORE_CUTOFF}"),
            format!("DELETE FROM responses WHERE session = {SESSION_ROW_ID} AND {IS_BEFORE_CUTOFF}"),
            format!("DELETE FROM compactions WHERE session = {SESSION_ROW_ID} AND {IS_BEFORE_CUTOFF}"),
            "DELETE FROM side_requests WHERE session = ?1 AND asked_at < ?2".to_owned(),
            format!("DELETE FROM reaches WHERE session = ?1 AND {IS_BEFORE_CUTOFF}"),
        ];
        self.with_write_transaction(|| {
            for sql in &statements {
                self.execute(sql, params![session_id, cutoff])?;
            }
            self.execute("DELETE FROM losses WHERE session = ?", [session_id]).map(drop)
        })
    }

    /// Replaces each title of `session_id` with the result of `map_title`. Returns whether any title changed.
    pub fn update_titles(&self, session_id: &str, map_title: impl Fn(&str) -> Option<String>) -> Result<bool> {
        self.with_write_transaction(|| {
            let Some(stored) = self.find_session(session_id)?.filter(|stored| !stored.is_corrupt) else {
                return Ok(false);
            };
            let mut session = stored.session.clone();
            for title in [&mut session.metadata.custom_title, &mut session.metadata.ai_title] {
                *title = title.as_deref().and_then(&map_title);
            }
            if session == stored.session {
                return Ok(false);
            }
            self.save_session(&session, &stored.cursor)?;
            Ok(true)
        })
    }

    /// Returns the byte offset up to which the transcript had been read when `session_id` was deleted, if it was.
    pub fn find_deleted_session_offset(&self, session_id: &str) -> Result<Option<u64>> {
        let sql = "SELECT position FROM forgotten WHERE session = ?";
        self.query_optional(sql, [compute_key(&[session_id.as_bytes()])], |row| row.get(0).map(i64::unsigned_abs))
    }

    /// Rewrites the database file, because deleted rows remain in its free pages and in the write-ahead log.
    ///
    /// Returns false if a concurrent reader prevented the truncation of the log.
    pub fn purge_deleted_rows(&self) -> Result<bool> {
        self.execute("DELETE FROM setups WHERE id NOT IN (SELECT DISTINCT setup FROM responses)", [])?;
        self.classify_error(self.connection.execute_batch("VACUUM"))?;
        let busy_flag = self.query_optional("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        Ok(busy_flag == Some(0))
    }
}
