//! The entry point to all sessions' files, and the progress of a session's handoffs.

use std::path::{Path, PathBuf};

use super::{
    session_directory::{HANDOFF_EXTENSION, SessionDirectory},
    state::{HandoffVersion, RestoreCause, RestoreKey, SessionState},
};
use crate::{
    config::Config,
    db::{self, Database, tombstones::Tombstones},
    domain::{
        handoff::{HandoffProgress, RecentHandoffs},
        session::Session,
    },
    util::{
        files,
        time::{DAY, Millis, SECOND, Time},
    },
};

/// A file's modification time and a record's timestamp may come from different clocks.
const MAX_CLOCK_SKEW: Millis = 10 * SECOND;

pub struct Store<'a> {
    pub(super) database: &'a Database,
    pub(super) config: &'a Config,
}

impl<'a> Store<'a> {
    pub fn new(database: &'a Database, config: &'a Config) -> Self {
        Self { database, config }
    }

    pub fn get_session_directory(&self, session_id: &str) -> SessionDirectory {
        SessionDirectory::new(self.config, session_id)
    }

    pub fn get_tombstones(&self) -> Tombstones {
        self.database.get_tombstones()
    }

    /// Returns the ids of the sessions that have a directory, whether or not the database knows them.
    pub fn list_session_ids(&self) -> Vec<String> {
        files::list_entry_names(&self.config.handoff.directory).filter(|name| !name.starts_with('.')).collect()
    }

    /// Returns the path of the project file to which handoffs are appended, if `handoff.document` is set.
    pub fn get_project_document_path(&self, session: &Session) -> Option<PathBuf> {
        Some(Path::new(session.metadata.working_directory.as_ref()?).join(self.config.handoff.document.as_ref()?))
    }

    /// Returns the file to which the agent writes the handoff of `cycle`.
    pub fn get_handoff_path(&self, session: &Session, cycle: i64) -> PathBuf {
        self.get_project_document_path(session)
            .or_else(|| self.get_draft_path(session, cycle))
            .unwrap_or_else(|| self.get_stored_handoff_path(session, cycle))
    }

    pub(super) fn get_stored_handoff_path(&self, session: &Session, cycle: i64) -> PathBuf {
        self.get_session_directory(&session.id).get_cycle_path(cycle, HANDOFF_EXTENSION)
    }

    /// Advances the session's cycle to the highest cycle number among its files, so that no handoff is overwritten.
    ///
    /// A new database counts only the cycles that the transcript still holds, so the files may have higher numbers.
    fn advance_cycle_to_files(&self, session: &mut Session, state: &SessionState) -> db::Result<()> {
        let last_file_cycle = self.get_session_directory(&session.id).list_cycle_files().first().map(|file| file.cycle);
        let Some(last_cycle) = last_file_cycle.filter(|&cycle| cycle >= session.cycle()) else { return Ok(()) };
        let cycle_started_at = session.last_compaction.as_ref().and_then(|compaction| compaction.timestamp);
        let predates_cycle = self.load_handoff_file(&session.id, last_cycle, state).is_some_and(|handoff| {
            let precedes_boundary = handoff
                .version
                .transcript_offset
                .is_none_or(|offset| offset <= session.cycle_state.cycle_start_offsets[1]);
            precedes_boundary && Some(handoff.version.written_at + MAX_CLOCK_SKEW) < cycle_started_at
        });
        let was_restored = last_cycle > session.cycle()
            && state.last_receipt.is_some_and(|receipt| receipt.get_ended_cycle() >= Some(last_cycle));
        let cycle = last_cycle + i64::from(predates_cycle || was_restored);
        if cycle > session.cycle() {
            self.database.advance_to_cycle(&session.id, cycle)?;
            session.cycle_state.highest_cycle = cycle;
        }
        Ok(())
    }

    /// Returns the versions of the handoffs on either side of the session's last compaction.
    fn read_handoff_versions(&self, session: &Session, state: &SessionState, now: Time) -> Vec<HandoffVersion> {
        let cycles = (session.cycle() - 1).max(0)..=session.cycle();
        let mut handoffs: Vec<_> =
            cycles.filter_map(|cycle| self.load_handoff_file(&session.id, cycle, state)).collect();
        // The document may be long, so it is read for active sessions only.
        if has_recent_activity(session, now) {
            handoffs.extend(self.load_project_document_section(session, state));
        }
        handoffs.into_iter().map(|handoff| handoff.version).collect()
    }

    /// Returns the progress of the handoffs around the last compaction, from the database and the session's files.
    pub fn get_handoff_progress(
        &self,
        session: &Session,
        state: &SessionState,
        now: Time,
    ) -> db::Result<RecentHandoffs> {
        self.merge_handoff_progress(session, state, &self.read_handoff_versions(session, state, now), now)
    }

    fn merge_handoff_progress(
        &self,
        session: &Session,
        state: &SessionState,
        versions: &[HandoffVersion],
        now: Time,
    ) -> db::Result<RecentHandoffs> {
        // An inactive session's restores are reported as the database has them.
        let active_state = has_recent_activity(session, now).then_some(state);
        let last_receipt = active_state.and_then(|state| state.last_receipt);
        let get_cycle_progress = |cycle: i64| -> db::Result<HandoffProgress> {
            if cycle < 0 {
                return Ok(HandoffProgress::default());
            }
            let mut progress = self.database.load_handoff_progress(&session.id, cycle)?;
            if cycle == session.cycle() && self.get_project_document_path(session).is_none() {
                // The file may have been deleted, as when a rewind restores the code.
                progress.written_at = None;
            }
            let cycle_versions = versions.iter().filter(|version| version.cycle == cycle);
            if let Some(written_at) = cycle_versions.map(|version| version.written_at).max() {
                progress.record_write(written_at);
            }
            if let Some(receipt) = last_receipt.filter(|receipt| receipt.get_ended_cycle() == Some(cycle)) {
                progress.restored_at = Some(receipt.restored_at);
                progress.was_handoff_restored = receipt.has_handoff;
                progress.written_at = receipt.handoff_written_at.or(progress.written_at);
            }
            Ok(progress)
        };
        let last_compaction = RestoreCause::Compaction { cycle: Some(session.cycle() - 1) };
        let main_restore = active_state.and_then(|state| state.restores.get(&RestoreKey::Main));
        Ok(RecentHandoffs {
            previous: get_cycle_progress(session.cycle() - 1)?,
            current: get_cycle_progress(session.cycle())?,
            is_restore_pending: main_restore
                .is_some_and(|restore| restore.cause == last_compaction && restore.rendering.is_none()),
        })
    }

    /// Records new handoff versions in the session's state, and its handoffs' progress in the database.
    pub fn record_handoffs(&self, session: &mut Session, transcript_path: &Path, now: Time) -> db::Result<()> {
        self.store_and_prune_drafts(session, false);
        let state = self.get_session_directory(&session.id).load_state_or_default();
        self.advance_cycle_to_files(session, &state)?;
        let versions = self.read_handoff_versions(session, &state, now);
        // If the state cannot be written, the handoff file's modification time is used instead.
        _ = self.record_new_versions(session, transcript_path, &state, &versions);

        let RecentHandoffs { previous, current, .. } = self.merge_handoff_progress(session, &state, &versions, now)?;
        for (cycle, observed) in [(session.cycle() - 1, previous), (session.cycle(), current)] {
            let stored = self.database.load_handoff_progress(&session.id, cycle)?;
            if stored.restored_at != observed.restored_at {
                self.database.update_handoff_progress(&session.id, cycle, |progress| {
                    progress.restored_at = observed.restored_at;
                    progress.was_handoff_restored = observed.was_handoff_restored;
                })?;
            }
            if let Some(written_at) = observed.written_at.filter(|&time| stored.written_at != Some(time)) {
                // The agent's tool created the file with the default mode.
                _ = files::restrict_to_owner(&self.get_stored_handoff_path(session, cycle));
                self.database.update_handoff_progress(&session.id, cycle, |progress| {
                    progress.written_sequence = session.last_response.map(|response| response.sequence);
                    progress.written_context_tokens = session.get_plausible_context_tokens();
                    progress.record_write(written_at);
                })?;
            }
        }
        Ok(())
    }
}

fn has_recent_activity(session: &Session, now: Time) -> bool {
    now - session.last_activity.unwrap_or_default() < DAY
}
