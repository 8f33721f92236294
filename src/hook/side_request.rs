//! Accepts or declines the plugin module's offer to make a side request, and stores the result.
//!
//! A side request is a model request for a handoff that is not added to the conversation. Its `ticket` identifies it,
//! and the client returns the ticket with the response.

use anyhow::Result;

use super::{
    Hook,
    invocation::{DatabaseAccess, HookInvocation},
    messages::{self, PreviousHandoff},
};
use crate::{
    clients::hooks::HookResponse,
    condense::History,
    db::{self, Database},
    domain::{
        process::ClientProcess,
        session::Session,
        side_request::{
            SideRequest, SideRequestMetadata, SideRequestOffer, SideRequestOutcome, SideRequestResponse,
            SideRequestTrigger,
        },
    },
    status::SessionStatus,
    storage::{handoffs::find_offset_after, session_directory::SessionDirectory},
    util::time::{Millis, Time},
};

impl Hook<'_> {
    /// Returns the prompt for a side request, or `None` to decline `offer`.
    pub(super) fn evaluate_side_request_offer(
        &self,
        status: &SessionStatus,
        offer: &SideRequestOffer,
    ) -> Result<Option<HookResponse>> {
        let session = &status.session;
        // Without the hooks, the handoff would never be restored.
        let has_hooks = status.process.last_hook_call_at.is_some();
        let is_eligible = self.config.handoff.side_requests_enabled
            && has_hooks
            && offer.uses_prompt_cache()
            && !self.has_session_tombstone(session);
        let first_offer_at = is_eligible.then(|| status.process.first_offer_at.unwrap_or(self.now).min(self.now));
        self.database.update_process(&session.id, |process| ClientProcess { first_offer_at, ..process })?;

        let cache_lifetime = session
            .last_response
            .and_then(|response| response.cache_lifetime)
            .or(self.invocation.client.default_cache_lifetime);
        let should_accept =
            is_eligible && self.is_side_request_due(status, offer) && offer.is_cost_effective(cache_lifetime, self.now);
        if !should_accept {
            return Ok(None);
        }
        let request = SideRequest {
            requested_at: self.now,
            cycle: session.cycle(),
            trigger: offer.trigger,
            snapshot_at: offer.sent_at,
            response_sequence: session.last_response.map(|response| response.sequence),
            context_tokens: offer.usage.get_context_tokens(),
            model: session.parameters.model.clone(),
            cache_lifetime,
            outcome: None,
            usage: Default::default(),
            added_wait: 0,
        };
        let directory = self.get_store().get_session_directory(&session.id);
        // `forget` takes this lock to cancel requests. It is always taken before the database lock.
        let _lock = directory.lock()?;
        // This is one transaction, as a `Compaction` offer may immediately follow a `NearLimit` offer.
        let ticket = self
            .database
            .with_write_transaction(|| self.try_record_side_request(status, offer, &request, first_offer_at))?;
        let Some(ticket) = ticket else { return Ok(None) };

        let transcript = status.load_transcript().ok();
        let transcript_offset =
            transcript.and_then(|transcript| find_offset_after(&transcript, session, offer.sent_at));
        // This is the last step that can fail, so no restore waits for a request that was declined.
        let has_handoff = status.handoffs.current.written_at.is_some() && !ticket.is_existing_handoff_abandoned;
        directory.add_side_request(
            ticket,
            !has_handoff,
            self.invocation.request.caller.pid.or(status.process.pid),
            transcript_offset,
        )?;
        Ok(Some(HookResponse::SideRequest { prompt: self.build_side_request_prompt(session, ticket), ticket }))
    }

    /// Returns whether the model's context or summaries may hold deleted text, which a new handoff would store again.
    pub(super) fn has_session_tombstone(&self, session: &Session) -> bool {
        self.get_store().get_tombstones().load_for_session(&session.id).is_some()
    }

    fn is_side_request_due(&self, status: &SessionStatus, offer: &SideRequestOffer) -> bool {
        // In a compaction loop, the user would pay for a request every minute.
        if status.compaction_loop_cycle_count > 0 {
            return false;
        }
        // This avoids taking the lock. `try_record_side_request` repeats the check with the earlier requests.
        if !status.get_side_request_eligibility(self.config).allows_request(offer.trigger, &[]) {
            return false;
        }
        match offer.trigger {
            SideRequestTrigger::Compaction => true,
            SideRequestTrigger::NearLimit => {
                let is_past_threshold =
                    status.handoff_threshold.is_some_and(|threshold| offer.usage.get_context_tokens() >= threshold);
                is_past_threshold && !status.is_compacting
            }
        }
    }

    /// Stores `request` and returns its ticket, unless the session's earlier requests or a tombstone prevent it.
    ///
    /// `first_offer_at` is the time of the running client's first eligible offer.
    fn try_record_side_request(
        &self,
        status: &SessionStatus,
        offer: &SideRequestOffer,
        request: &SideRequest,
        first_offer_at: Option<Time>,
    ) -> Result<Option<SideRequestMetadata>> {
        let session = &status.session;
        let cycle = request.cycle;
        let progress = &status.handoffs.current;
        let earlier_requests = self.database.list_side_requests(&session.id)?;
        let cycle_requests: Vec<_> = earlier_requests.iter().filter(|earlier| earlier.cycle == cycle).collect();

        let is_handoff_abandoned = progress.is_invalidated_by_rewind(session);
        let size_at_handoff = if progress.written_at.is_some() && !is_handoff_abandoned {
            let source_request = cycle_requests.iter().find(|earlier| Some(earlier.snapshot_at) == progress.written_at);
            source_request.map(|earlier| earlier.context_tokens).or(progress.written_context_tokens)
        } else {
            None
        };
        let is_allowed =
            status.get_side_request_eligibility(self.config).allows_request(offer.trigger, &earlier_requests);
        let has_pending_request = earlier_requests.iter().any(|earlier| earlier.is_pending(first_offer_at, self.now));
        if self.has_session_tombstone(session)
            || offer.exceeds_request_limit(&cycle_requests)
            || !is_allowed
            || has_pending_request
            || !offer.has_context_changed(size_at_handoff)
        {
            return Ok(None);
        }
        self.database.save_side_request(&session.id, request)?;
        if offer.trigger == SideRequestTrigger::NearLimit {
            self.database
                .update_handoff_progress(&session.id, cycle, |progress| progress.requested_at = Some(offer.sent_at))?;
        }
        Ok(Some(SideRequestMetadata {
            requested_at: self.now,
            cycle,
            snapshot_at: offer.sent_at,
            is_existing_handoff_abandoned: is_handoff_abandoned,
        }))
    }

    /// Stores the time for which a restore waited for the session's last side request.
    pub(super) fn record_added_wait(&self, session: &Session, added_wait: Millis) -> Result<()> {
        self.database.with_write_transaction(|| {
            let Some(request) = self.database.list_side_requests(&session.id)?.pop() else { return Ok(()) };
            Ok(self.database.save_side_request(&session.id, &SideRequest { added_wait, ..request })?)
        })
    }

    fn build_side_request_prompt(&self, session: &Session, ticket: SideRequestMetadata) -> String {
        let previous_handoff = self.get_store().load_newest_handoff(session);
        let previous_handoff = match &previous_handoff {
            None => PreviousHandoff::None,
            Some(handoff) if handoff.session_id != session.id || handoff.version.cycle != ticket.cycle => {
                PreviousHandoff::EarlierCycle
            }
            Some(_) if ticket.is_existing_handoff_abandoned => PreviousHandoff::None,
            Some(handoff) => PreviousHandoff::CurrentCycle { text: &handoff.text },
        };
        messages::format_side_request_prompt(previous_handoff)
    }
}

impl HookInvocation<'_> {
    /// Waits for a side request that writes the cycle's only handoff. Returns the duration, if there was such a request.
    pub(super) fn wait_for_handoff(&self, directory: &SessionDirectory) -> Option<Millis> {
        let caller_pid = self.request.caller.pid;
        if !directory.is_awaiting_side_request(caller_pid) {
            return None;
        }
        if self.is_summary_precomputed(directory) {
            // The other hook entries read this, as the first rendered page ends what identifies a precomputed summary.
            self.record_error(directory.stop_awaiting_side_requests());
            return None;
        }
        let started_at = Time::now();
        directory.wait_for_side_requests(caller_pid);
        Some(Time::now() - started_at)
    }

    /// Saves a side request's response as the handoff, and records the outcome in the database.
    ///
    /// The file is written first, as a restore may be waiting for it.
    pub(super) fn handle_side_request_result(&self, session_id: &str, result: &SideRequestResponse) -> Result<()> {
        let directory = SessionDirectory::new(self.config, session_id);
        // The response may repeat a secret that only the conversation identifies as one.
        let history = self.with_database(DatabaseAccess::Optional, |hook| {
            let needs_redaction = result.text.is_some() && directory.has_side_request(result.request_metadata);
            match hook.find_transcript(session_id)? {
                Some(transcript) if needs_redaction => {
                    let store = hook.get_store();
                    let session = store.load_session_or_default(session_id);
                    store.read_history(transcript, &session, session.cycle())
                }
                _ => Ok(History::default()),
            }
        });
        let history = self.record_error(history).unwrap_or_default();
        let save_result = directory.save_side_request_response(
            result.request_metadata,
            result.text.as_deref(),
            history.get_redactor(),
        );
        let outcome = self.record_error(save_result).unwrap_or(SideRequestOutcome::Failed);

        // Nothing waits for this write, so it uses the long lock timeout.
        let database = Database::open(&self.paths.data_dir, db::COMMAND_BUSY_TIMEOUT)?;
        database.with_write_transaction(|| record_outcome(&database, session_id, result, outcome))?;
        database.close_without_sync();
        Ok(())
    }
}

fn record_outcome(
    database: &Database,
    session_id: &str,
    result: &SideRequestResponse,
    outcome: SideRequestOutcome,
) -> Result<()> {
    let requests = database.list_side_requests(session_id)?;
    let Some(request) =
        requests.into_iter().find(|request| request.requested_at == result.request_metadata.requested_at)
    else {
        return Ok(());
    };
    let request = SideRequest { outcome: request.outcome.or(Some(outcome)), usage: result.usage, ..request };
    database.save_side_request(session_id, &request)?;
    if outcome == SideRequestOutcome::Written {
        // The handoff is dated to the request's start, so that a rewind during the request counts as a later one.
        database.update_handoff_progress(session_id, request.cycle, |progress| {
            if progress.written_at <= Some(request.snapshot_at) {
                progress.record_write(request.snapshot_at);
                progress.written_sequence = request.response_sequence;
                progress.written_context_tokens = Some(request.context_tokens);
            }
        })?;
    }
    Ok(())
}
