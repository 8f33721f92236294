//! Tracks the progress of each cycle's handoff, and decides when to request one from the agent.

use serde::Serialize;

use super::{history::Key, session::Session};
use crate::util::{time::Time, tokens::Tokens};

/// The progress of one cycle's handoff.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HandoffProgress {
    /// The id of the last alert for which a handoff was requested.
    pub alert_id: Option<i64>,
    pub requested_at: Option<Time>,
    pub reminded_at: Option<Time>,
    pub first_written_at: Option<Time>,
    pub written_at: Option<Time>,
    pub restored_at: Option<Time>,
    /// The hash of the session's section in a project's handoff document.
    pub content_hash: Option<Key>,
    /// The sequence number of the session's last response when the handoff was last written.
    pub written_sequence: Option<i64>,
    /// The context size when the handoff was last written.
    pub written_context_tokens: Option<Tokens>,
    /// The id of the alert that was shown as urgent.
    pub escalated_alert_id: Option<i64>,
    /// A handoff from this cycle or an earlier one was restored at the end of this cycle.
    pub was_handoff_restored: bool,
}

/// The handoff progress of the cycles before and after the session's last compaction.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecentHandoffs {
    pub previous: HandoffProgress,
    pub current: HandoffProgress,
    /// A hook ran before the last compaction, and has not restored any context yet.
    pub is_restore_pending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HandoffRequestKind {
    Initial,
    Reminder,
    /// A request that is not triggered by an alert.
    OnDemand,
}

/// The serde names appear in the JSON output, and the strum names in the text output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum HandoffState {
    /// The context size is past the threshold, and no handoff has been requested or written in this cycle.
    Due,
    #[serde(rename = "asked")]
    #[strum(serialize = "asked")]
    Requested,
    Written,
    /// The cycle's handoff was restored after the compaction.
    Restored,
    /// Context was restored after the compaction, but without a handoff from that cycle.
    Extracted,
}

/// The content that was restored after a compaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RestoredContentKind {
    /// The handoff of the cycle that the compaction ended.
    CurrentHandoff,
    /// The handoff of an earlier cycle or of another session.
    OlderHandoff,
    /// The condensed transcript, with no handoff.
    TranscriptOnly,
}

impl RestoredContentKind {
    /// Classifies restored content. `written_at` is the time at which the ended cycle's handoff was written, if it was.
    pub fn from_handoff_presence(has_handoff: bool, written_at: Option<Time>) -> Self {
        match (has_handoff, written_at) {
            (true, Some(_)) => Self::CurrentHandoff,
            (true, None) => Self::OlderHandoff,
            (false, _) => Self::TranscriptOnly,
        }
    }
}

impl RecentHandoffs {
    /// Returns the progress of the last cycle that ended.
    ///
    /// That can be `current`, because context is restored before the client writes the compaction marker to disk.
    pub fn get_last_ended_cycle(&self) -> &HandoffProgress {
        if self.current.restored_at.is_some() { &self.current } else { &self.previous }
    }

    /// Returns the resulting state and the time of the most recent handoff event.
    pub fn get_latest_event(&self) -> Option<(HandoffState, Time)> {
        let ended_cycle = self.get_last_ended_cycle();
        let events = [
            ended_cycle.get_state().zip(ended_cycle.restored_at),
            self.current.requested_at.map(|time| (HandoffState::Requested, time)),
            self.current.written_at.map(|time| (HandoffState::Written, time)),
        ];
        events.into_iter().flatten().max_by_key(|&(_, time)| time)
    }
}

impl HandoffProgress {
    /// Returns the last state that the handoff reached.
    pub fn get_state(&self) -> Option<HandoffState> {
        match (self.get_restored_content(), self.written_at) {
            (Some(RestoredContentKind::CurrentHandoff), _) => Some(HandoffState::Restored),
            (Some(_), _) => Some(HandoffState::Extracted),
            (None, Some(_)) => Some(HandoffState::Written),
            (None, None) => self.requested_at.map(|_| HandoffState::Requested),
        }
    }

    pub fn get_restored_content(&self) -> Option<RestoredContentKind> {
        self.restored_at.map(|_| RestoredContentKind::from_handoff_presence(self.was_handoff_restored, self.written_at))
    }

    /// Returns whether `session` was rewound to a point before the handoff was written.
    pub fn is_invalidated_by_rewind(&self, session: &Session) -> bool {
        let Some(decrease) = session.cycle_state.context_decrease.or(session.cycle_state.previous_cycle_decrease)
        else {
            return false;
        };
        let was_written_before_decrease =
            self.written_at.is_some() && self.written_sequence.is_some_and(|sequence| sequence < decrease.sequence);
        let is_below_written_size =
            self.written_context_tokens.is_some_and(|written_tokens| decrease.tokens_after < written_tokens);
        decrease.is_rewind && was_written_before_decrease && is_below_written_size
    }

    pub fn record_write(&mut self, written_at: Time) {
        self.written_at = Some(written_at);
        self.first_written_at.get_or_insert(written_at);
    }

    /// Returns the request that is due for the active `write-handoff` alert `alert_id`, and records it as sent.
    pub fn claim_due_request(
        &mut self,
        alert_id: i64,
        context_tokens: Tokens,
        threshold: Tokens,
        limit: Tokens,
        now: Time,
    ) -> Option<HandoffRequestKind> {
        let is_reminder_due = is_past_reminder_threshold(context_tokens, threshold, limit);
        if self.alert_id != Some(alert_id) {
            self.alert_id = Some(alert_id);
            self.requested_at = Some(now);
            // An initial request that is sent this late also counts as the reminder.
            self.reminded_at = is_reminder_due.then_some(now);
            return Some(HandoffRequestKind::Initial);
        }
        if is_reminder_due && self.reminded_at.is_none() {
            self.reminded_at = Some(now);
            return Some(HandoffRequestKind::Reminder);
        }
        None
    }
}

/// Returns whether `context_tokens` has reached the midpoint between `threshold` and `limit`.
pub fn is_past_reminder_threshold(context_tokens: Tokens, threshold: Tokens, limit: Tokens) -> bool {
    context_tokens * 2 >= threshold + limit
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALERT_ID: i64 = 1;
    const THRESHOLD: Tokens = 800;
    const LIMIT: Tokens = 1_000;

    fn claim_requests<const N: usize>(context_sizes: [Tokens; N]) -> [Option<HandoffRequestKind>; N] {
        let mut progress = HandoffProgress::default();
        context_sizes
            .map(|context_tokens| progress.claim_due_request(ALERT_ID, context_tokens, THRESHOLD, LIMIT, Time(0)))
    }

    #[test]
    fn sends_one_reminder_at_midpoint_between_threshold_and_limit() {
        let requests = claim_requests([800, 899, 900, 950]);

        assert_eq!(requests, [Some(HandoffRequestKind::Initial), None, Some(HandoffRequestKind::Reminder), None]);
    }

    #[test]
    fn sends_no_reminder_after_late_initial_request() {
        let requests = claim_requests([900, 950]);

        assert_eq!(requests, [Some(HandoffRequestKind::Initial), None]);
    }
}
