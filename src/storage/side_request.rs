//! Pending side requests, and the handoff that a response writes. The database is not used.

use std::time::Duration;

use anyhow::Result;

use super::{
    handoffs::hash_content,
    markdown,
    session_directory::{HANDOFF_EXTENSION, SessionDirectory},
    state::{HandoffLocation, HandoffVersion, PendingSideRequest},
};
use crate::{
    domain::{
        history::Key,
        side_request::{RESPONSE_TIMEOUT_MILLIS, SideRequestMetadata, SideRequestOutcome},
    },
    redaction::Redactor,
    util::{
        files,
        time::{DAY, Time},
        timeout::wait_until,
    },
};

/// The client does not say why a response ended, so the prompt asks for this last line.
pub const HANDOFF_END_MARKER: &str = "END OF HANDOFF";
/// How long a restore waits for pending side requests. The client's hook timeout is much longer.
const RESTORE_WAIT_TIMEOUT: Duration = Duration::from_secs(60);
/// Ten times the handoff size that the prompt requests.
const MAX_RESPONSE_BYTES: usize = 70_000;
const APPENDED_HEADING: &str = "# Added later";
const TRUNCATION_NOTICE: &str = "[This may have been cut off here.]";

impl SessionDirectory {
    /// Records that the client `owner_pid` starts a side request whose context ends at `transcript_offset`.
    ///
    /// `ticket` identifies the request, and the client returns it with the response.
    /// A restore waits for the response only if `is_awaited`.
    pub fn add_side_request(
        &self,
        ticket: SideRequestMetadata,
        is_awaited: bool,
        owner_pid: Option<u32>,
        transcript_offset: Option<u64>,
    ) -> Result<()> {
        self.update_state(|state| {
            state.side_requests.retain(|request| (ticket.requested_at - request.requested_at).abs() < DAY);
            let replaced_hash = self.hash_handoff_file(ticket.cycle);
            let asked_at = ticket.requested_at;
            state.side_requests.push(PendingSideRequest {
                requested_at: asked_at,
                owner_pid,
                is_awaited,
                initial_handoff_hash: replaced_hash,
                transcript_offset,
            });
        })
    }

    /// Returns once the client `caller_pid` awaits no response, or after `RESTORE_WAIT_TIMEOUT`.
    pub fn wait_for_side_requests(&self, caller_pid: Option<u32>) {
        wait_until(RESTORE_WAIT_TIMEOUT, || !self.is_awaiting_side_request(caller_pid));
    }

    /// Lets the restore proceed without the pending responses. They are still saved when they arrive.
    pub fn stop_awaiting_side_requests(&self) -> Result<()> {
        self.update_state(|state| state.side_requests.iter_mut().for_each(|request| request.is_awaited = false))
    }

    pub fn is_awaiting_side_request(&self, caller_pid: Option<u32>) -> bool {
        let is_awaited = |request: &PendingSideRequest| {
            let has_other_owner = request.owner_pid.zip(caller_pid).is_some_and(|(owner, caller)| owner != caller);
            request.is_awaited
                && !has_other_owner
                && (Time::now() - request.requested_at).abs() < RESPONSE_TIMEOUT_MILLIS
        };
        self.load_state_or_default().side_requests.iter().any(is_awaited)
    }

    pub fn has_side_request(&self, ticket: SideRequestMetadata) -> bool {
        self.load_state_or_default().side_requests.iter().any(|request| request.requested_at == ticket.requested_at)
    }

    /// Saves `response` as the handoff of `ticket.cycle`.
    ///
    /// Returns `Failed` if the response is not a valid handoff, or if `forget` has cancelled the request.
    pub fn save_side_request_response(
        &self,
        ticket: SideRequestMetadata,
        response: Option<&str>,
        redactor: &Redactor,
    ) -> Result<SideRequestOutcome> {
        // The lock would create the directory again after `forget`.
        if !self.has_side_request(ticket) {
            return Ok(SideRequestOutcome::Failed);
        }
        // A waiting restore takes this lock next, so it sees the handoff although the request is removed first.
        let _lock = self.lock()?;
        let request = self.update_state(|state| {
            let index = state.side_requests.iter().position(|request| request.requested_at == ticket.requested_at)?;
            Some(state.side_requests.remove(index))
        })?;
        match (request, response) {
            (Some(request), Some(response)) if is_valid_handoff(response) => {
                self.write_handoff(ticket, &request, &redactor.redact(response.trim()))?;
                Ok(SideRequestOutcome::Written)
            }
            _ => Ok(SideRequestOutcome::Failed),
        }
    }

    fn write_handoff(&self, ticket: SideRequestMetadata, request: &PendingSideRequest, response: &str) -> Result<()> {
        // The agent has written a later handoff meanwhile.
        if self.hash_handoff_file(ticket.cycle).is_some_and(|hash| Some(hash) != request.initial_handoff_hash) {
            return Ok(());
        }
        let path = self.get_cycle_path(ticket.cycle, HANDOFF_EXTENSION);
        let earlier_text =
            files::read_text(&path)?.filter(|text| !ticket.is_existing_handoff_abandoned && !text.trim().is_empty());
        let text = merge_handoffs(earlier_text.as_deref(), response);
        files::write_private(&path, &text)?;
        self.update_state(|state| {
            state.set_handoff(HandoffVersion {
                cycle: ticket.cycle,
                location: HandoffLocation::CycleFile,
                content_hash: hash_content(&text),
                // The side request's context ends at the conversation's last API request.
                written_at: ticket.snapshot_at,
                transcript_offset: request.transcript_offset,
                is_from_side_request: true,
            });
            // The file is newer than `handoff_requested_at`, but the agent did not write it.
            state.handoff_requested_at = None;
        })
    }

    fn hash_handoff_file(&self, cycle: i64) -> Option<Key> {
        let text = files::read_text(&self.get_cycle_path(cycle, HANDOFF_EXTENSION)).ok()??;
        (!text.trim().is_empty()).then(|| hash_content(&text))
    }
}

/// Returns the new handoff. `response` replaces `earlier_text`, but is appended instead if `response` is truncated or
/// is shorter than three quarters of `earlier_text`.
fn merge_handoffs(earlier_text: Option<&str>, response: &str) -> String {
    let complete_response = response.trim_end_matches(['*', '`', '.']).strip_suffix(HANDOFF_END_MARKER);
    let new_text = match complete_response {
        Some(text) => text.trim_end_matches(['*', '#', ' ', '\n']).to_owned(),
        None => format!("{response}\n\n{TRUNCATION_NOTICE}"),
    };
    match earlier_text {
        Some(earlier) if complete_response.is_none() || new_text.len() * 4 < earlier.len() * 3 => {
            format!("{}\n\n{APPENDED_HEADING}\n\n{new_text}\n", earlier.trim_end())
        }
        _ => new_text + "\n",
    }
}

/// Returns whether `response` has a heading with text under it, which a refusal or a continuation of the work lacks.
fn is_valid_handoff(response: &str) -> bool {
    let mut lines_from_heading = response.lines().map(str::trim).skip_while(|line| !line.starts_with('#'));
    response.len() <= MAX_RESPONSE_BYTES
        && markdown::list_heading_titles(response).next().is_some()
        && lines_from_heading
            .any(|line| !line.is_empty() && !line.starts_with('#') && !line.contains(HANDOFF_END_MARKER))
}
