//! Stores the state of the client process that runs each session.
//!
//! The `clients` table has one JSON row for each session. `settings_seen` is `ClientProcess::observed_settings`.

use rusqlite::params;

use super::{Database, Result, to_json};
use crate::{
    domain::process::ClientProcess,
    util::time::{DAY, Millis},
};

/// A lookup by process id ignores sessions that were last active this long before the most recent session.
const MAX_SESSION_AGE_MILLIS: Millis = 7 * DAY;

impl Database {
    /// Returns the process state of `session_id`. A corrupt row yields the default, as the client reports it again.
    pub fn load_process(&self, session_id: &str) -> Result<ClientProcess> {
        self.query_json_or_default("SELECT state FROM clients WHERE session = ?", [session_id])
    }

    /// Returns the state of the process `pid` from its most recent session that has observed settings.
    pub fn load_process_by_pid(&self, pid: u32) -> Result<ClientProcess> {
        let sql = "SELECT clients.state FROM sessions JOIN clients ON session = name
                   WHERE iif(json_valid(clients.state),
                             clients.state ->> 'pid' = ? AND clients.state ->> 'settings_seen' NOT NULL, 0)
                     AND active_at > (SELECT max(active_at) FROM sessions) - ?
                   ORDER BY active_at DESC LIMIT 1";
        self.query_json_or_default(sql, params![pid, MAX_SESSION_AGE_MILLIS])
    }

    /// Applies `update` to the process state of `session_id`.
    ///
    /// `update` runs once without the write lock and, only if it changes the state, again with the lock.
    pub fn update_process(
        &self,
        session_id: &str,
        mut update: impl FnMut(ClientProcess) -> ClientProcess,
    ) -> Result<()> {
        let stored_process = self.load_process(session_id)?;
        if update(stored_process.clone()) == stored_process {
            return Ok(());
        }
        self.with_write_transaction(|| {
            let json = to_json(&update(self.load_process(session_id)?));
            self.execute("REPLACE INTO clients (session, state) VALUES (?, ?)", [session_id, &json]).map(drop)
        })
    }
}
