//! Decides whether the plugin replaces the client's summary with the restored context.

use anyhow::Result;

use super::{Hook, messages};
use crate::{
    clients::hooks::{HookResponse, InstantCompactionTrigger},
    status::SessionStatus,
    storage::handoffs::HandoffDocument,
    util::{
        text,
        time::{MINUTE, Millis},
    },
};

/// The stored time of the last hook call has a resolution of one minute.
const HOOK_CALL_TOLERANCE: Millis = 2 * MINUTE;
const MAX_HANDOFF_BYTES: usize = 30_000;
/// A handoff is outdated if it was written at less than this percentage of the current context size.
const MIN_HANDOFF_COVERAGE_PERCENT: i64 = 75;

impl Hook<'_> {
    /// Returns `StartCompaction` if one is due at `TurnEnd`, and `ReplaceSummary` for a started compaction.
    ///
    /// Returns `None` if instant compaction does not apply.
    pub(super) fn evaluate_instant_compaction(
        &self,
        status: &SessionStatus,
        trigger: InstantCompactionTrigger,
    ) -> Result<Option<HookResponse>> {
        if !self.can_compact_instantly(status) {
            return Ok(None);
        }
        let Some(handoff) = self.load_valid_handoff(status) else { return Ok(None) };
        if trigger == InstantCompactionTrigger::TurnEnd {
            let is_due = status.has_reached_handoff_threshold() && status.limit.auto_compacts;
            return Ok(is_due.then_some(HookResponse::StartCompaction));
        }
        let invocation = self.invocation;
        let retained_state = invocation.client.hook_protocol.describe_retained_state(&status.load_transcript()?)?;
        // The hooks restore the handoff too, but their output is lost if they fail or the user rewinds past it.
        let handoff_text = text::truncate_middle_at_words(&handoff.text, MAX_HANDOFF_BYTES);
        let history = self.read_history(&status.session, &status.transcript_path, status.session.cycle());
        let sections =
            history.get_redactor().redact(&format!("{retained_state}\n## Handoff\n{handoff_text}")).to_string();
        let recall_command = invocation.paths.format_recall_command()?;
        // The client runs no hook before an instant compaction. Record its start, so that a later hook can deliver
        // any undelivered page of the restored context.
        let directory = self.get_store().get_session_directory(&status.session.id);
        invocation.record_compaction_start(&directory, Some(status.session.cycle()))?;
        directory.stop_awaiting_side_requests()?;
        let placeholder = messages::format_placeholder(&handoff.path, &recall_command, &sections);
        Ok(Some(HookResponse::ReplaceSummary { placeholder }))
    }

    fn can_compact_instantly(&self, status: &SessionStatus) -> bool {
        let session = &status.session;
        // Without the hooks nothing would be restored, so they must have run during the current turn.
        let has_active_hooks = status
            .process
            .last_hook_call_at
            .is_some_and(|time| Some(time + HOOK_CALL_TOLERANCE) >= session.response_turn_started_at);
        // A tombstone marks text that `forget` deleted. The retained state and the last messages could contain it.
        has_active_hooks
            && status.compaction_loop_cycle_count == 0
            && !status.is_compacting
            && !self.has_session_tombstone(session)
    }

    /// Returns the current cycle's handoff, unless it is unreadable, outdated, or invalidated by a rewind.
    fn load_valid_handoff(&self, status: &SessionStatus) -> Option<HandoffDocument> {
        let session = &status.session;
        let progress = &status.handoffs.current;
        let context_sizes = progress.written_context_tokens.zip(session.get_plausible_context_tokens());
        let is_outdated = context_sizes.is_some_and(|(written_tokens, current_tokens)| {
            written_tokens * 100 < current_tokens * MIN_HANDOFF_COVERAGE_PERCENT
        });
        if is_outdated || progress.is_invalidated_by_rewind(session) {
            return None;
        }
        let handoff = self.get_store().load_newest_handoff(session)?;
        let is_current = handoff.session_id == session.id && handoff.version.cycle == session.cycle();
        (is_current && handoff.error.is_none()).then_some(handoff)
    }
}
