//! Updates a session's stored state and then loads its status, for the daemon, the hook and the query commands.

use super::{SessionStatus, StatusLoader};
use crate::{
    clients::ClientDirectory,
    db::Result,
    ingest::{self, catch_up},
    storage::store::Store,
    util::time::DAY,
};

impl StatusLoader<'_> {
    /// Updates the database from the session's transcript, client process and handoffs, and returns the status.
    ///
    /// Returns `None` if the session or its client is unknown.
    pub fn refresh_status(&mut self, session_id: &str) -> Result<Option<SessionStatus>> {
        let Some(mut stored) = self.database.find_session(session_id)? else { return Ok(None) };
        if let Ok(transcript) = ingest::locate_transcript(&stored)
            && (stored.is_corrupt || !stored.cursor.progress.is_complete_for(transcript.file_version))
        {
            catch_up::ingest_transcript_if_readable(self.database, &transcript)?;
            stored = self.database.find_session(session_id)?.unwrap_or(stored);
        }
        let Some(client_directory) = ClientDirectory::from_session(&stored.session) else { return Ok(None) };
        stored.session.metadata.working_directory =
            self.working_directory.clone().or(stored.session.metadata.working_directory);
        catch_up::record_client_process(
            self.database,
            &client_directory,
            &stored.session,
            &mut self.environment_cache,
            self.now,
        )?;

        // Reading the handoffs of every old session would slow down a long listing.
        let is_recent = |time| self.now - time < DAY;
        if is_recent(stored.resolve_timestamp(None))
            || self.database.load_process(session_id)?.last_hook_call_at.is_some_and(is_recent)
        {
            let store = Store::new(self.database, self.config);
            store.record_handoffs(&mut stored.session, &stored.cursor.path, self.now)?;
        }
        self.compute_status(client_directory, stored).map(Some)
    }
}
