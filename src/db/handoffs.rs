//! Stores the progress of each cycle's handoff.
//!
//! Stored names: `digest` is the content hash, `urged` the id of the escalated alert, and `came_back` whether a
//! handoff was restored.

use rusqlite::params;

use super::{Database, Result};
use crate::{
    domain::{handoff::HandoffProgress, history::Key},
    util::time::Time,
};

/// The cycle, the content hash and the time of a handoff in a project's document.
type DocumentSection = (i64, Key, Time);

impl Database {
    pub fn load_handoff_progress(&self, session_id: &str, cycle: i64) -> Result<HandoffProgress> {
        let sql = "SELECT alert, asked_at, reminded_at, first_written_at, written_at, restored_at, digest,
                          written_seq, written_size, urged, came_back
                   FROM handoffs WHERE session = ? AND cycle = ?";
        let progress = self.query_optional(sql, params![session_id, cycle], |row| {
            Ok(HandoffProgress {
                alert_id: row.get(0)?,
                requested_at: row.get(1)?,
                reminded_at: row.get(2)?,
                first_written_at: row.get(3)?,
                written_at: row.get(4)?,
                restored_at: row.get(5)?,
                content_hash: row.get(6)?,
                written_sequence: row.get(7)?,
                written_context_tokens: row.get(8)?,
                escalated_alert_id: row.get(9)?,
                was_handoff_restored: row.get(10)?,
            })
        })?;
        Ok(progress.unwrap_or_default())
    }

    pub fn update_handoff_progress(
        &self,
        session_id: &str,
        cycle: i64,
        update: impl FnOnce(&mut HandoffProgress),
    ) -> Result<()> {
        self.with_write_transaction(|| {
            let mut progress = self.load_handoff_progress(session_id, cycle)?;
            update(&mut progress);
            let sql =
                "REPLACE INTO handoffs (session, cycle, alert, asked_at, reminded_at, first_written_at, written_at,
                                              restored_at, digest, written_seq, written_size, urged, came_back)
                       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
            let values = params![
                session_id,
                cycle,
                progress.alert_id,
                progress.requested_at,
                progress.reminded_at,
                progress.first_written_at,
                progress.written_at,
                progress.restored_at,
                progress.content_hash,
                progress.written_sequence,
                progress.written_context_tokens,
                progress.escalated_alert_id,
                progress.was_handoff_restored,
            ];
            self.execute(sql, values).map(drop)
        })
    }

    /// Returns the document sections that releases up to 0.4.0 stored in this table, each with its session id.
    pub fn list_document_sections(&self) -> Result<Vec<(String, DocumentSection)>> {
        let sql =
            "SELECT session, cycle, digest, written_at FROM handoffs WHERE digest NOT NULL AND written_at NOT NULL";
        self.query_all(sql, [], |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?, row.get(3)?))))
    }
}
