//! Injects a prompt into the conversation that asks the agent to write a handoff.

use anyhow::Result;

use super::{Hook, messages};
use crate::{
    clients::hooks::HookOutput,
    db::alerts::DeliveryOutcome,
    domain::{
        handoff::HandoffRequestKind,
        rules::{RuleInputs, WRITE_HANDOFF_RULE},
    },
    status::SessionStatus,
    util::tokens::format_integer,
};

/// The channel name under which a handoff request is recorded as an alert's delivery.
const CONVERSATION_CHANNEL: &str = "conversation";

impl Hook<'_> {
    /// Returns the handoff request or its reminder, if one is due.
    pub(super) fn request_handoff_if_due(&self, status: &SessionStatus) -> Result<Option<HookOutput>> {
        let session = &status.session;
        let cycle = session.cycle();
        let rule = self.config.get_write_handoff_rule();
        // A hook request counts as activity, however old the last response is.
        let rule_inputs = RuleInputs { last_response_at: self.now, ..status.to_rule_inputs() };
        let Some(context_size) = session.get_plausible_context_tokens() else { return Ok(None) };
        let Some(threshold) = status.handoff_threshold else { return Ok(None) };
        if status.is_compacting || !rule.is_condition_met(&rule_inputs, self.now) {
            return Ok(None);
        }
        let store = self.get_store();
        // The session's lock is always taken before the database lock.
        let _lock = store.get_session_directory(&session.id).lock()?;
        // This is one transaction, as the hooks of parallel tool calls run concurrently.
        let request = self.database.with_write_transaction(|| {
            self.database.raise_alert_if_due(rule, &rule_inputs, self.now)?;
            if status.is_handoff_assigned_to_side_request {
                return Ok(None);
            }
            let alert = self.database.find_latest_alert(&session.id, WRITE_HANDOFF_RULE)?;
            let Some(alert) = alert.filter(|alert| alert.cycle == cycle) else { return Ok(None) };
            let mut progress = self.database.load_handoff_progress(&session.id, cycle)?;
            let request = progress.claim_due_request(alert.id, context_size, threshold, status.limit.tokens, self.now);
            if request.is_some() {
                store.prepare_handoff_directory(session)?;
                self.database.update_handoff_progress(&session.id, cycle, |stored| *stored = progress)?;
                let delivery = DeliveryOutcome::Delivered { receipt: None };
                self.database.record_delivery(alert.id, CONVERSATION_CHANNEL, &delivery, self.now)?;
            }
            anyhow::Ok(request)
        })?;
        let Some(request) = request else { return Ok(None) };
        self.record_request_time(&session.id);

        let mut output = HookOutput {
            text: messages::format_handoff_request(request, status, &store, self.now),
            ..HookOutput::default()
        };
        if request == HandoffRequestKind::Initial {
            let agent = self.invocation.client.agent_name;
            let usage = format!("{} of {} tokens", format_integer(context_size), format_integer(status.limit.tokens));
            output.notice = Some(format!("context-watch: at {usage}, {agent} is asked for its handoff."));
            if self.invocation.should_alert_in_terminal {
                output.alert =
                    Some(format!("{} is at {usage}. {agent} is asked for its handoff.", session.format_display_name()));
            }
        }
        Ok(Some(output))
    }

    /// Returns the handoff request for the user's `/handoff` command.
    pub(super) fn request_handoff_on_demand(&self, status: &SessionStatus) -> Result<HookOutput> {
        let session = &status.session;
        let store = self.get_store();
        store.prepare_handoff_directory(session)?;
        self.database
            .update_handoff_progress(&session.id, session.cycle(), |progress| progress.requested_at = Some(self.now))?;
        self.record_request_time(&session.id);
        Ok(HookOutput {
            text: messages::format_handoff_request(HandoffRequestKind::OnDemand, status, &store, self.now),
            ..HookOutput::default()
        })
    }

    fn record_request_time(&self, session_id: &str) {
        let directory = self.get_store().get_session_directory(session_id);
        self.invocation.record_error(directory.update_state(|state| state.handoff_requested_at = Some(self.now)));
    }
}
