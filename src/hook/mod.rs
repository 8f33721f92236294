//! Handles hook requests: asks the agent for a handoff before a compaction, and restores context after it.

mod clear;
mod delivery;
mod handlers;
mod handoff_request;
mod instant_compaction;
pub mod invocation;
pub mod last_error;
pub mod messages;
mod observe;
mod pages;
mod permission;
mod restore;
mod restored_context;
mod side_request;
mod sub_agent;

use anyhow::Result;
use invocation::HookInvocation;

use crate::{
    config::Config,
    db::Database,
    domain::{
        process::{ClientProcess, HandledHookEvent},
        session::{Session, SessionMode},
    },
    status::SessionStatus,
    storage::{
        session_directory::SNAPSHOT_EXTENSION,
        snapshot,
        state::{Origin, RestoreTrigger},
        store::Store,
    },
    util::time::{Millis, Time},
};

/// A hook invocation with an open database.
struct Hook<'a> {
    invocation: &'a HookInvocation<'a>,
    config: &'a Config,
    database: &'a Database,
    now: Time,
}

/// The conversation that sent the hook request.
struct Conversation {
    /// `None` until the session has a transcript.
    status: Option<SessionStatus>,
    session: Session,
    is_batch: bool,
}

impl<'a> Hook<'a> {
    /// Returns the calling conversation, or `None` if the hook must not respond to it.
    fn load_conversation(&self) -> Result<Option<Conversation>> {
        let status = self.refresh_status()?;
        let Some(session_id) = &self.invocation.request.session_id else { return Ok(None) };
        let session = status.as_ref().map_or_else(|| Session::new(session_id), |status| status.session.clone());
        let mode = self.invocation.request.caller.session_mode.unwrap_or(session.metadata.mode);
        let is_batch = !self.config.handoff.includes_batch_sessions && session.is_batch_in_mode(mode);
        // An SDK session that looks like a batch run may be a user's first long task, so its context is still restored.
        if is_batch && mode == SessionMode::Batch {
            return Ok(None);
        }
        Ok(Some(Conversation { status, session, is_batch }))
    }

    /// Records the request's event, and returns false if the same event was recorded within `duplicate_window`.
    ///
    /// A hook that is installed for both the user and the project runs twice per event, and must respond only once.
    fn claim_event(&self, session: &Session, duplicate_window: Millis) -> Result<bool> {
        let current = HandledHookEvent {
            event: self.invocation.request.event_name.clone(),
            cycle: session.cycle(),
            handled_at: self.now,
        };
        self.database.with_write_transaction(|| {
            let previous = self.database.load_process(&session.id)?.last_handled_event;
            self.database.update_process(&session.id, |process| ClientProcess {
                last_handled_event: Some(current.clone()),
                ..process
            })?;
            let is_duplicate = previous.is_some_and(|previous| {
                previous.event == current.event
                    && previous.cycle == current.cycle
                    && (current.handled_at - previous.handled_at).abs() < duplicate_window
            });
            Ok(!is_duplicate)
        })
    }

    fn get_store(&self) -> Store<'a> {
        Store::new(self.database, self.config)
    }

    /// Links a fork to its parent at its first request, before the parent can replace its handoff.
    fn link_to_parent(&self, status: &SessionStatus) {
        let store = self.get_store();
        let directory = store.get_session_directory(&status.session.id);
        let is_unresolved =
            matches!(directory.load_state_or_default().origin, Origin::Unresolved | Origin::UnresolvedFork);
        if !is_unresolved || status.session.response_count == 0 {
            return;
        }
        let Some(_lock) = directory.try_lock() else { return };
        // Without a writable state, the search would be repeated at every request.
        let is_state_writable = directory.update_state(|_| {}).is_ok();
        if is_state_writable && let Ok(transcript) = status.load_transcript() {
            store.resolve_parent_link(&status.session, &transcript);
        }
    }

    /// Saves the transcript as the snapshot of the cycle that the last restore followed.
    fn save_snapshot(&self, status: &SessionStatus) {
        let settings = &self.config.handoff;
        let store = self.get_store();
        let directory = store.get_session_directory(&status.session.id);
        let Some(_lock) = self.invocation.record_error(directory.lock()) else { return };
        // A snapshot would store deleted text again, even if only as part of a later summary.
        if !self.has_session_tombstone(&status.session) {
            let cycle = match directory.load_state_or_default().last_receipt.map(|receipt| receipt.trigger) {
                Some(RestoreTrigger::Compaction { ended_cycle }) => ended_cycle,
                _ => status.session.cycle(),
            };
            let path = directory.get_cycle_path(cycle, SNAPSHOT_EXTENSION);
            self.invocation.record_error(snapshot::save(
                &status.client_directory,
                &status.transcript_path,
                &path,
                settings,
            ));
        }
    }
}
