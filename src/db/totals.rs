//! Aggregate queries and integrity checks over the whole database.

use super::{Database, Result, alerts::DeliveryState};
use crate::util::time::{MINUTE, Millis, Time};

pub struct CompactionTotal {
    pub is_batch: bool,
    /// `auto`, `manual` or `other`.
    pub trigger: String,
    pub count: i64,
    pub total_duration: Millis,
}

pub struct LineCounts {
    pub parsed_count: i64,
    pub unreadable_count: i64,
    /// The path of the transcript with the most unreadable lines.
    pub most_unreadable_path: Option<String>,
}

impl Database {
    pub fn compute_compaction_totals(&self) -> Result<Vec<CompactionTotal>> {
        let sql = &format!(
            "SELECT batch, iif(trigger IN ('auto', 'manual'), trigger, 'other'), count(*), coalesce(sum(duration), 0)
             FROM own_compactions JOIN sessions ON sessions.id = session WHERE {} GROUP BY 1, 2",
            self.client_filter_sql
        );
        self.query_all(sql, [], |row| {
            let (is_batch, trigger, count, total_duration) = row.try_into()?;
            Ok(CompactionTotal { is_batch, trigger, count, total_duration })
        })
    }

    pub fn count_alerts(&self, rule_name: &str) -> Result<i64> {
        self.query_count("SELECT count(*) FROM alerts WHERE rule = ?", [rule_name])
    }

    pub fn count_deliveries(&self, channel: &str, state: DeliveryState) -> Result<i64> {
        self.query_count("SELECT count(*) FROM deliveries WHERE channel = ? AND state = ?", (channel, state))
    }

    /// Returns the channels whose last delivery failed, or that have had a delivery pending for over a minute at `now`.
    pub fn list_stalled_channels(&self, now: Time) -> Result<Vec<String>> {
        let sql = "SELECT channel FROM (SELECT channel, state, max(alert) FROM deliveries
                                        WHERE state IN ('delivered', 'failed') GROUP BY channel) WHERE state = 'failed'
                   UNION SELECT channel FROM deliveries WHERE state = 'pending' AND at < ?";
        self.query_all(sql, [now - MINUTE], |row| row.get(0))
    }

    pub fn count_responses(&self) -> Result<i64> {
        self.query_count("SELECT count(*) FROM responses", [])
    }

    pub fn count_transcript_lines(&self) -> Result<LineCounts> {
        let most_unreadable_sql = "SELECT path FROM cursors WHERE unreadable > 0 ORDER BY unreadable DESC LIMIT 1";
        Ok(LineCounts {
            parsed_count: self.query_count("SELECT coalesce(sum(records), 0) FROM cursors", [])?,
            unreadable_count: self.query_count("SELECT coalesce(sum(unreadable), 0) FROM cursors", [])?,
            most_unreadable_path: self.query_optional(most_unreadable_sql, [], |row| row.get(0))?,
        })
    }

    /// Runs SQLite's integrity and foreign key checks, and returns a description of the first error.
    pub fn check_integrity(&self) -> Result<Option<String>> {
        let integrity_result = self.query_optional("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))?;
        let orphan_table = self.query_optional("PRAGMA foreign_key_check", [], |row| row.get::<_, String>(0))?;
        let integrity_error = integrity_result.filter(|result| result != "ok");
        let foreign_key_error = orphan_table.map(|table| format!("a row of {table} has no parent row"));
        Ok(integrity_error.or(foreign_key_error))
    }

    fn query_count(&self, sql: &str, params: impl rusqlite::Params) -> Result<i64> {
        Ok(self.query_optional(sql, params, |row| row.get(0))?.unwrap_or(0))
    }
}
