//! Stores side requests and their token usage.

use rusqlite::params;

use super::{Database, Result, to_json};
use crate::{domain::side_request::SideRequest, util::time::Millis};

impl Database {
    /// Returns the side requests of `session_id`, oldest first. Rows that cannot be parsed are skipped.
    pub fn list_side_requests(&self, session_id: &str) -> Result<Vec<SideRequest>> {
        let sql = "SELECT state FROM side_requests WHERE session = ? ORDER BY asked_at";
        let json_rows: Vec<String> = self.query_all(sql, [session_id], |row| row.get(0))?;
        Ok(json_rows.iter().filter_map(|json| serde_json::from_str(json).ok()).collect())
    }

    /// Returns the time for which the restore at the end of `cycle` waited for side requests.
    pub fn sum_added_wait(&self, session_id: &str, cycle: i64) -> Result<Millis> {
        let sql = "SELECT coalesce(sum(state ->> 'added_wait'), 0) FROM side_requests
                   WHERE session = ? AND json_valid(state) AND state ->> 'cycle' = ?";
        Ok(self.query_optional(sql, params![session_id, cycle], |row| row.get(0))?.unwrap_or(0))
    }

    pub fn save_side_request(&self, session_id: &str, request: &SideRequest) -> Result<()> {
        let sql = "REPLACE INTO side_requests (session, asked_at, state) VALUES (?, ?, ?)";
        self.execute(sql, params![session_id, request.requested_at, to_json(request)]).map(drop)
    }
}
