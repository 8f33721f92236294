//! Stores limit observations, from which the client's default limits for this user are inferred.
//!
//! Stored names: `reaches` is the table of observations, `passed` the confirmed context size, `compacted_at` the
//! context size at the compaction, `is_void` whether a setting overrode the limit, and `home` the client directory.

use std::path::Path;

use rusqlite::params;

use super::{Database, Result};
use crate::domain::history::LimitObservation;

/// Exceeds the number of long cycles that a heavy user has in a week.
const MAX_OBSERVATION_COUNT: u32 = 500;

impl Database {
    /// Inserts or updates `observation`. `is_overridden` is true if a user setting changed the cycle's limit.
    ///
    /// That flag is never cleared, because a resumed session may lack the setting.
    pub fn save_limit_observation(&self, observation: &LimitObservation, is_overridden: bool) -> Result<()> {
        let sql = "INSERT INTO reaches (session, cycle, model, version, at, passed, peak, compacted_at, is_void)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
                   ON CONFLICT DO UPDATE
                   SET (version, at, passed, peak, compacted_at, is_void) = (?4, ?5, ?6, ?7, ?8, is_void OR ?9)";
        let values = params![
            observation.session_id,
            observation.cycle,
            observation.model,
            observation.client_version,
            observation.timestamp,
            observation.confirmed_tokens,
            observation.peak_tokens,
            observation.compaction_tokens,
            is_overridden,
        ];
        self.execute(sql, values).map(drop)
    }

    /// Returns the valid observations for `client_directory`, newest first.
    ///
    /// Each client directory may belong to a different account with different defaults.
    pub fn list_limit_observations(&self, client_directory: &Path) -> Result<Vec<LimitObservation>> {
        let sql = "SELECT session, cycle, model, version, at, passed, peak, compacted_at FROM reaches
                   WHERE NOT is_void AND coalesce((SELECT home FROM sessions WHERE name = reaches.session), '') IN ('', ?)
                   ORDER BY at DESC LIMIT ?";
        self.query_all(sql, params![client_directory.to_string_lossy(), MAX_OBSERVATION_COUNT], |row| {
            Ok(LimitObservation {
                session_id: row.get(0)?,
                cycle: row.get(1)?,
                model: row.get(2)?,
                client_version: row.get(3)?,
                timestamp: row.get(4)?,
                confirmed_tokens: row.get(5)?,
                peak_tokens: row.get(6)?,
                compaction_tokens: row.get(7)?,
                ..LimitObservation::default()
            })
        })
    }
}
