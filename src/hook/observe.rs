//! Records the data of a hook request, and updates the database for the request's session only.

use anyhow::Result;

use super::Hook;
use crate::{
    clients::{
        ClientDirectory, environment_cache,
        hooks::{HookEvent, LimitReport, StatusLineReport},
        transcripts::{Transcript, TranscriptListing},
    },
    domain::{
        process::{ClientProcess, ReportedValue},
        session::Session,
    },
    ingest::{self, catch_up},
    status::{SessionStatus, StatusLoader},
    util::time::{MINUTE, Millis},
};

/// The stored time of the last hook request is updated at most this often, so most requests need no database write.
const REQUEST_TIME_RESOLUTION: Millis = MINUTE;

impl Hook<'_> {
    /// Records the request, reads the transcript's new records, and returns the session's status.
    ///
    /// Returns `None` if the session has no transcript yet, or has been deleted by `forget`.
    pub(super) fn refresh_status(&self) -> Result<Option<SessionStatus>> {
        let Some(session_id) = self.invocation.request.session_id.as_deref() else { return Ok(None) };
        let transcript = self.resolve_request_transcript(session_id)?;
        let is_forgotten = || match &transcript {
            Some(transcript) => catch_up::is_forgotten(self.database, transcript),
            None => Ok(self.database.find_deleted_session_offset(session_id)?.is_some()),
        };
        if !self.database.has_session(session_id)? && is_forgotten()? {
            return Ok(None);
        }
        // This comes first, as reading the transcript depends on whether an environment variable overrides the limit.
        self.record_client_process(session_id)?;
        if let Some(transcript) = transcript {
            catch_up::ingest_transcript(self.database, &transcript)?;
        }
        let session = self.database.find_session(session_id)?.map(|stored| stored.session).unwrap_or_default();
        self.record_reported_limits(session_id, &session)?;

        let mut loader = StatusLoader::new(self.database, self.config, self.now);
        // A session can be resumed in another directory, and its sandbox moves before the transcript records that.
        if self.invocation.client.is_sandboxed {
            loader.working_directory = self.invocation.request.working_directory.clone();
        }
        Ok(loader.refresh_status(session_id)?)
    }

    fn record_client_process(&self, session_id: &str) -> Result<()> {
        let caller = &self.invocation.request.caller;
        let event = &self.invocation.request.event;
        // The client does not pass its process id to the plugin module.
        let pid = if event.is_plugin_message() { self.find_client_pid(session_id) } else { caller.pid };
        let is_hook_request =
            !event.is_plugin_message() && !matches!(event, HookEvent::StatusLine(_) | HookEvent::Other);
        let is_session_end = matches!(event, HookEvent::SessionEnd | HookEvent::SessionEndByClear);
        Ok(self.database.update_process(session_id, |stored_process| {
            let process = stored_process.with_pid(pid);
            let is_outdated =
                process.last_hook_call_at.is_none_or(|time| (self.now - time).abs() > REQUEST_TIME_RESOLUTION);
            ClientProcess {
                environment_settings: caller.limit_settings.clone(),
                terminal: caller.terminal.clone().or(process.terminal.clone()),
                tmux_socket: caller.tmux_socket.clone().or(process.tmux_socket.clone()),
                last_hook_call_at: if is_hook_request && is_outdated {
                    Some(self.now)
                } else {
                    process.last_hook_call_at
                },
                ended_at: is_session_end.then_some(self.now),
                ..process
            }
        })?)
    }

    fn find_client_pid(&self, session_id: &str) -> Option<u32> {
        self.list_client_directories().iter().find_map(|client_directory| {
            let running_sessions = client_directory.read_open_sessions()?;
            let process = running_sessions.get(session_id)?.as_ref()?;
            Some(process.pid)
        })
    }

    /// Returns the transcript that the request names, or searches for it.
    ///
    /// In a worktree the client may name the wrong directory, and it names none to the plugin module.
    fn resolve_request_transcript(&self, session_id: &str) -> Result<Option<Transcript>> {
        if let Some(client_directory) = self.get_request_client_directory()
            && let Ok(transcript) = Transcript::from_path(&client_directory, &self.invocation.request.transcript_path)
        {
            return Ok(Some(transcript));
        }
        self.find_transcript(session_id)
    }

    /// Searches for a session's transcript at its stored path, and then in all of the client's directories.
    pub(super) fn find_transcript(&self, session_id: &str) -> Result<Option<Transcript>> {
        let transcript =
            self.database.find_session(session_id)?.and_then(|stored| ingest::locate_transcript(&stored).ok());
        Ok(transcript.or_else(|| TranscriptListing::find_transcript(&self.list_client_directories(), session_id)))
    }

    fn get_request_client_directory(&self) -> Option<ClientDirectory> {
        Some(ClientDirectory::new(self.invocation.client, self.invocation.request.client_directory.as_ref()?))
    }

    /// Returns the calling client's directories: the one that the request names, and then the configured ones.
    fn list_client_directories(&self) -> Vec<ClientDirectory> {
        let configured_directories = ingest::list_client_directories(self.config)
            .into_iter()
            .filter(|directory| directory.client == self.invocation.client);
        self.get_request_client_directory().into_iter().chain(configured_directories).collect()
    }

    /// Stores the compaction limit and the context window that the request reports.
    fn record_reported_limits(&self, session_id: &str, session: &Session) -> Result<()> {
        let next_sequence = session.reducer_state.next_sequence;
        match &self.invocation.request.event {
            HookEvent::LimitReport(Some(LimitReport { model, limit })) => {
                let report =
                    ReportedValue { value: *limit, model: model.clone(), next_sequence, reported_at: self.now };
                self.database.update_process(session_id, |process| ClientProcess {
                    reported_limit: Some(report.clone()),
                    ..process
                })?;
            }
            HookEvent::StatusLine(StatusLineReport { model: Some(model), window: Some(window), .. }) => {
                let report =
                    ReportedValue { value: *window, model: model.clone(), next_sequence, reported_at: self.now };
                self.database.update_process(session_id, |mut process| {
                    let is_unchanged = process.reported_window.as_ref().is_some_and(|stored| {
                        stored.value == *window
                            && stored.model == *model
                            && environment_cache::is_report_current(stored, session)
                    });
                    if !is_unchanged {
                        process.reported_window = Some(report.clone());
                    }
                    process
                })?;
            }
            _ => {}
        }
        Ok(())
    }
}
