//! A session's status at one point in time: its stored state joined with the config, the client's settings and the
//! running client processes. All alerts and views take their values from it. Only `refresh.rs` causes any writes.

mod liveness;
mod loader;
mod refresh;
pub mod totals;

use std::{io, path::PathBuf};

pub use liveness::{Liveness, RegistryState};
pub use loader::StatusLoader;

use crate::{
    clients::{ClientDirectory, limit_resolver::IdleCompaction, models::Price, transcripts::Transcript},
    config::Config,
    domain::{
        handoff::{self, HandoffState, RecentHandoffs},
        limit::CompactionLimit,
        process::{Activity, ClientProcess},
        rules::{self, RuleInputs},
        session::Session,
        side_request::SideRequestEligibility,
    },
    util::{
        time::{MINUTE, Millis, Time},
        tokens::Tokens,
    },
};

/// A session without a handoff needs attention if its idle compaction is nearer than this.
const IDLE_COMPACTION_WARNING_WINDOW: Millis = 10 * MINUTE;
/// A batch run whose process state is unknown counts as finished after this long without activity.
const BATCH_RUN_IDLE_TIMEOUT: Millis = 5 * MINUTE;

pub struct SessionStatus {
    pub session: Session,
    pub client_directory: ClientDirectory,
    pub transcript_path: PathBuf,
    pub unreadable_line_count: i64,
    pub limit: CompactionLimit,
    /// The context size at which the `write-handoff` rule fires, if the rule applies to the session.
    pub handoff_threshold: Option<Tokens>,
    pub process: ClientProcess,
    pub liveness: Liveness,
    /// The number of consecutive cycles that were short enough to indicate a compaction loop.
    pub compaction_loop_cycle_count: i64,
    pub last_activity: Time,
    pub idle_compaction: Option<IdleCompaction>,
    pub price: Option<Price>,
    /// A hook has reported a compaction that is not in the transcript yet, so the context size is outdated.
    pub is_compacting: bool,
    /// The last compaction was automatic, and no `write-handoff` alert preceded it.
    pub compacted_without_alert: bool,
    pub handoffs: RecentHandoffs,
    /// A side request will write, is writing or has written this cycle's handoff, so the agent is not asked for one.
    pub is_handoff_assigned_to_side_request: bool,
    /// The file for this cycle's handoff.
    pub handoff_path: PathBuf,
    /// The id of the session that this one continues after a `/clear`.
    pub predecessor_id: Option<String>,
    /// The time of the last response.
    pub last_response_at: Time,
    compacted_at: Option<Time>,
}

/// How urgently a session needs the user's attention, in ascending order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum AttentionLevel {
    ClosedOrBatch,
    Busy,
    Idle,
    NeedsUserAction,
    WaitingForUser,
}

/// The values that are derived from a context size.
pub struct Forecast {
    pub remaining_responses: Option<i64>,
    /// The context size is past the threshold, and no handoff has been requested or written in this cycle.
    pub is_handoff_due: bool,
}

impl SessionStatus {
    /// Returns the values on which the alert rules are evaluated.
    pub fn to_rule_inputs(&self) -> RuleInputs<'_> {
        RuleInputs {
            session: &self.session,
            limit: &self.limit,
            last_response_at: self.last_response_at,
            compacted_at: self.compacted_at,
            has_ended: self.liveness.has_ended(),
            appears_closed: self.liveness.is_ended_or_absent_from_registry(),
            handoff_written_at: self.handoffs.current.written_at,
            idle_compaction_min_tokens: self.idle_compaction.map(|idle_compaction| idle_compaction.min_context_size),
            compaction_loop_cycle_count: self.compaction_loop_cycle_count,
        }
    }

    pub fn get_side_request_eligibility(&self, config: &Config) -> SideRequestEligibility {
        SideRequestEligibility {
            is_enabled: config.handoff.side_requests_enabled,
            uses_project_document: config.handoff.document.is_some(),
            is_requested_from_agent: self.handoffs.current.alert_id.is_some(),
            cycle: self.session.cycle(),
        }
    }

    /// Computes the forecast from `reported_size`, or else from the context size in the transcript.
    ///
    /// `reported_size` is the client's own token count, which is one response ahead of the transcript.
    pub fn compute_forecast(&self, reported_size: Option<Tokens>) -> Forecast {
        let measured_size = self.session.get_last_response_in_cycle().and(self.session.get_context_tokens());
        let context_size = reported_size.or(measured_size);
        let is_past_threshold = rules::has_reached_threshold(
            reported_size.or(self.session.get_plausible_context_tokens()),
            self.handoff_threshold,
        );
        let is_active = reported_size.is_some() || !self.liveness.is_ended_or_inactive_too_long();
        Forecast {
            remaining_responses: context_size
                .and_then(|size| self.session.estimate_response_count(size, self.limit.tokens)),
            is_handoff_due: is_past_threshold && is_active && self.handoffs.current.get_state().is_none(),
        }
    }

    pub fn estimate_remaining_responses(&self) -> Option<i64> {
        self.compute_forecast(None).remaining_responses
    }

    /// Returns the context size as a fraction of the compaction limit.
    pub fn get_usage_ratio(&self) -> Option<f64> {
        self.session.get_context_tokens().map(|size| size as f64 / self.limit.tokens as f64)
    }

    pub fn get_handoff_state(&self) -> Option<HandoffState> {
        if self.compute_forecast(None).is_handoff_due {
            Some(HandoffState::Due)
        } else {
            self.handoffs.get_latest_event().map(|(state, _)| state)
        }
    }

    /// Returns whether the hook requests the handoff from the agent, so that the user does not have to.
    pub fn is_handoff_request_automatic(&self) -> bool {
        self.process.last_hook_call_at.is_some() && !self.session.is_batch()
    }

    /// Returns whether the reminder is due and the current work still has no handoff.
    pub fn is_handoff_overdue(&self) -> bool {
        let progress = &self.handoffs.current;
        let is_missing = progress.written_at.is_none() || progress.is_invalidated_by_rewind(&self.session);
        is_missing && !self.is_handoff_assigned_to_side_request && self.is_reminder_due()
    }

    fn is_reminder_due(&self) -> bool {
        let (Some(context_size), Some(threshold)) =
            (self.session.get_plausible_context_tokens(), self.handoff_threshold)
        else {
            return false;
        };
        handoff::is_past_reminder_threshold(context_size, threshold, self.limit.tokens)
    }

    pub fn get_activity(&self) -> Option<Activity> {
        self.liveness.get_running_client()?.activity
    }

    /// Returns the time after `now` at which the client will compact the session if it stays idle.
    pub fn predict_idle_compaction_time(&self, now: Time) -> Option<Time> {
        let last_response = self.session.get_last_response_in_cycle()?;
        let idle_compaction = self.idle_compaction?;
        let compacts_at = last_response.timestamp? + idle_compaction.idle_timeout;
        let will_compact = last_response.cache_lifetime == Some(rules::LONG_CACHE_LIFETIME_MILLIS)
            && self.get_activity() == Some(Activity::Idle)
            && last_response.context_tokens >= idle_compaction.min_context_size;
        (will_compact && now < compacts_at).then_some(compacts_at)
    }

    pub fn get_attention_level(&self, now: Time) -> AttentionLevel {
        let is_closed = self.liveness.get_running_client().is_none()
            && (self.liveness.is_ended_or_absent_from_registry() || self.liveness.is_ended_or_inactive_too_long());
        match self.get_activity() {
            Some(Activity::Waiting) => AttentionLevel::WaitingForUser,
            _ if is_closed || self.session.is_batch() => AttentionLevel::ClosedOrBatch,
            _ if self.needs_user_action(now) => AttentionLevel::NeedsUserAction,
            Some(Activity::Idle) => AttentionLevel::Idle,
            _ => AttentionLevel::Busy,
        }
    }

    /// Returns whether the user must act to get a handoff written, or to end a compaction loop.
    fn needs_user_action(&self, now: Time) -> bool {
        if self.is_handoff_overdue() || self.compaction_loop_cycle_count > 0 {
            return true;
        }
        let compacts_soon =
            self.predict_idle_compaction_time(now).is_some_and(|time| time - now < IDLE_COMPACTION_WARNING_WINDOW);
        let needs_manual_request = self.has_reached_handoff_threshold() && !self.is_handoff_request_automatic();
        self.handoffs.current.written_at.is_none() && (compacts_soon || needs_manual_request)
    }

    pub fn load_transcript(&self) -> io::Result<Transcript> {
        Transcript::from_path(&self.client_directory, &self.transcript_path)
    }

    pub fn has_reached_handoff_threshold(&self) -> bool {
        rules::has_reached_threshold(self.session.get_plausible_context_tokens(), self.handoff_threshold)
    }

    fn is_finished_batch_run(&self, now: Time) -> bool {
        let is_running = self.liveness.is_open().unwrap_or(now - self.last_activity < BATCH_RUN_IDLE_TIMEOUT);
        self.session.is_batch() && !is_running
    }
}

/// Splits `statuses` into the finished batch runs and the other sessions. A single finished run stays with the others.
pub fn partition_finished_batch_runs(
    statuses: Vec<SessionStatus>,
    now: Time,
) -> (Vec<SessionStatus>, Vec<SessionStatus>) {
    let finished_run_count = statuses.iter().filter(|status| status.is_finished_batch_run(now)).count();
    statuses.into_iter().partition(|status| finished_run_count > 1 && status.is_finished_batch_run(now))
}
