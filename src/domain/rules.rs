//! Decides which alerts are due.
//!
//! Rules are level-triggered, not edge-triggered, so the result does not depend on which process read the transcript.

use std::ops::Range;

use super::{limit::CompactionLimit, session::Session};
use crate::util::{
    time::{DAY, HOUR, MINUTE, Millis, Time},
    tokens::Tokens,
};

pub const WRITE_HANDOFF_RULE: &str = "write-handoff";
pub const READ_HANDOFF_RULE: &str = "read-handoff";
pub const CACHE_EXPIRING_RULE: &str = "cache-expiring";

/// The names that a rule's custom message can contain in braces.
///
/// `line` is the compaction limit.
pub const MESSAGE_PLACEHOLDERS: [&str; 7] = ["tokens", "line", "left", "title", "project", "branch", "id"];

/// The only cache lifetime that gets an expiry alert. No rule fires for a session that has been idle for longer.
pub const LONG_CACHE_LIFETIME_MILLIS: Millis = HOUR;
/// The default context size from which a cache miss is expensive enough for an alert.
const MIN_CACHE_ALERT_TOKENS: Tokens = 200_000;
/// A cache expiry alert is due while the remaining cache lifetime is between these bounds.
const MAX_REMAINING_CACHE_MILLIS: Millis = 10 * MINUTE;
const MIN_REMAINING_CACHE_MILLIS: Millis = MINUTE;

/// An older event raises no alert.
const MAX_EVENT_AGE_MILLIS: Millis = 15 * MINUTE;
const MAX_CLOCK_SKEW_MILLIS: Millis = DAY;
/// An older compaction alert is dismissed.
const MAX_COMPACTION_ALERT_AGE_MILLIS: Millis = HOUR;

const MIN_HEADROOM_TOKENS: Tokens = 30_000;
const MAX_HEADROOM_TOKENS: Tokens = 67_000;

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    pub condition: Condition,
    pub enabled: bool,
    pub message: Option<String>,
    pub projects: Vec<String>,
    pub interactive_only: bool,
    pub channels: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    ThresholdReached(Threshold),
    Compacted,
    /// The prompt cache is about to expire, and the context size is at least the threshold.
    CacheExpiring(Threshold),
}

#[derive(Clone, Copy, Debug, PartialEq, serde_with::SerializeDisplay)]
pub enum Threshold {
    Auto,
    Tokens(Tokens),
    /// A percentage of the compaction limit.
    Percent(f64),
}

/// One firing of a rule for a session.
#[derive(Clone, Debug)]
pub struct Alert {
    pub id: i64,
    pub session_id: String,
    pub rule_name: String,
    pub cycle: i64,
    /// The sequence number of the session's last response when the alert was raised.
    pub response_sequence: i64,
    pub raised_at: Time,
    pub context_tokens: Option<Tokens>,
    pub limit_tokens: Tokens,
}

/// The session state against which a rule is evaluated.
#[derive(Clone, Copy)]
pub struct RuleInputs<'a> {
    pub session: &'a Session,
    pub limit: &'a CompactionLimit,
    /// The time of the last response or the last hook call, whichever is later.
    pub last_response_at: Time,
    /// The time of the last compaction, unless it was copied from another session.
    pub compacted_at: Option<Time>,
    /// The session has certainly ended. This stays false for a client in another container, which only appears closed.
    pub has_ended: bool,
    /// No running client reports the session as open.
    pub appears_closed: bool,
    pub handoff_written_at: Option<Time>,
    /// The context size from which the client compacts an idle session.
    pub idle_compaction_min_tokens: Option<Tokens>,
    /// The number of consecutive cycles in a compaction loop. The whole loop gets a single alert.
    pub compaction_loop_cycle_count: i64,
}

/// Returns the range of timestamps that count as recent at `now`.
///
/// The client's clock may be ahead. The range still has an end, so that a local clock that is far behind does not
/// make all history recent.
pub fn get_recent_period(now: Time) -> Range<Time> {
    now - MAX_EVENT_AGE_MILLIS..now + MAX_CLOCK_SKEW_MILLIS
}

/// Returns `limit` minus a headroom of 10%, which is clamped to
/// `MIN_HEADROOM_TOKENS..=MAX_HEADROOM_TOKENS` and never exceeds 25% of `limit`.
pub fn compute_auto_threshold(limit: Tokens) -> Tokens {
    let headroom = (limit / 10).clamp(MIN_HEADROOM_TOKENS, MAX_HEADROOM_TOKENS).min(limit / 4);
    limit - headroom
}

/// Returns whether `context_tokens` is at least `threshold`, or false if either is unknown.
pub fn has_reached_threshold(context_tokens: Option<Tokens>, threshold: Option<Tokens>) -> bool {
    context_tokens.zip(threshold).is_some_and(|(context_tokens, threshold)| context_tokens >= threshold)
}

impl Threshold {
    /// Converts the threshold to tokens. Returns `None` for `Auto`, whose value depends on the rule's condition.
    fn to_tokens(self, limit: Tokens) -> Option<Tokens> {
        match self {
            Self::Auto => None,
            Self::Tokens(tokens) => Some(tokens),
            Self::Percent(percent) => Some((limit as f64 * percent / 100.0).round() as Tokens),
        }
    }
}

impl Rule {
    pub fn applies_to(&self, session: &Session) -> bool {
        if !self.enabled || (self.interactive_only && session.is_batch()) {
            return false;
        }
        self.projects.is_empty() || self.projects.iter().any(|filter| session.is_in_project(filter))
    }

    /// Returns the context size at which the rule fires under `limit`, or `None` if it has another kind of condition.
    pub fn compute_threshold(&self, limit: Tokens) -> Option<Tokens> {
        let Condition::ThresholdReached(threshold) = self.condition else { return None };
        let tokens = threshold.to_tokens(limit).unwrap_or_else(|| compute_auto_threshold(limit));
        // The handoff must precede the compaction. Other rules are not lowered, as their messages would become false.
        if tokens >= limit && self.name == WRITE_HANDOFF_RULE {
            return Some(compute_auto_threshold(limit));
        }
        Some(tokens)
    }

    /// Returns whether the condition holds at `now`, regardless of earlier alerts.
    pub fn is_condition_met(&self, inputs: &RuleInputs, now: Time) -> bool {
        if !self.applies_to(inputs.session) {
            return false;
        }
        match self.condition {
            Condition::ThresholdReached(_) => {
                let is_active = !inputs.has_ended && get_recent_period(now).contains(&inputs.last_response_at);
                self.is_threshold_reached(inputs) && inputs.compaction_loop_cycle_count == 0 && is_active
            }
            Condition::Compacted => inputs.compacted_at.is_some_and(|time| get_recent_period(now).contains(&time)),
            Condition::CacheExpiring(_) => {
                self.get_cache_warning_period(inputs).is_some_and(|period| period.contains(&now))
            }
        }
    }

    /// Returns the alert that is due at `now`, if any. Its `id` is 0 until it is inserted into the database.
    pub fn build_due_alert(&self, inputs: &RuleInputs, latest_alert: Option<&Alert>, now: Time) -> Option<Alert> {
        let is_due =
            self.is_condition_met(inputs, now) && latest_alert.is_none_or(|alert| self.can_fire_again(inputs, alert));
        let session = inputs.session;
        is_due.then(|| Alert {
            id: 0,
            session_id: session.id.clone(),
            rule_name: self.name.clone(),
            cycle: session.cycle(),
            response_sequence: session.last_response.map_or(0, |last_response| last_response.sequence),
            raised_at: now,
            context_tokens: session.get_context_tokens(),
            limit_tokens: inputs.limit.tokens,
        })
    }

    fn can_fire_again(&self, inputs: &RuleInputs, latest_alert: &Alert) -> bool {
        match self.condition {
            Condition::ThresholdReached(_) => {
                latest_alert.cycle != inputs.session.cycle() || self.is_alert_outdated(inputs, latest_alert)
            }
            Condition::Compacted => !is_for_current_compaction(inputs, latest_alert),
            Condition::CacheExpiring(_) => !is_for_current_idle_period(inputs, latest_alert),
        }
    }

    /// Returns whether, since `alert`, the context has shrunk below the threshold or the threshold has
    /// risen far above the alert's context size.
    fn is_alert_outdated(&self, inputs: &RuleInputs, alert: &Alert) -> bool {
        let Some(threshold) = self.compute_threshold(inputs.limit.tokens) else { return false };
        let has_context_shrunk =
            inputs.session.cycle_state.context_decrease.is_some_and(|decrease| {
                decrease.sequence > alert.response_sequence && decrease.tokens_after < threshold
            });
        let has_threshold_risen = alert.context_tokens.is_some_and(|context_tokens| context_tokens * 4 < threshold * 3);
        has_context_shrunk || has_threshold_risen
    }

    /// Returns whether the pending `alert` should still be delivered at `now`.
    pub fn should_deliver(&self, inputs: &RuleInputs, alert: &Alert, now: Time) -> bool {
        if !self.should_remain_visible(inputs, alert, now) {
            return false;
        }
        match self.condition {
            Condition::ThresholdReached(_) => self.is_threshold_reached(inputs),
            Condition::Compacted => true,
            Condition::CacheExpiring(_) => self.is_condition_met(inputs, now),
        }
    }

    /// Returns whether the notification for `alert` should remain visible at `now`.
    ///
    /// A context size slightly below the threshold does not dismiss the notification, because the rule would
    /// not fire again.
    pub fn should_remain_visible(&self, inputs: &RuleInputs, alert: &Alert, now: Time) -> bool {
        let session = inputs.session;
        let is_compaction_rule = self.condition == Condition::Compacted;
        let is_current =
            alert.cycle == session.cycle() || (is_compaction_rule && is_for_current_compaction(inputs, alert));
        // A batch session has usually ended by the time its compaction is reported.
        let outlives_session = is_compaction_rule && session.is_batch();
        if !self.applies_to(session) || !is_current || (inputs.has_ended && !outlives_session) {
            return false;
        }
        match self.condition {
            Condition::ThresholdReached(_) => {
                let is_handoff_written =
                    self.name == WRITE_HANDOFF_RULE && inputs.handoff_written_at >= Some(alert.raised_at);
                !is_handoff_written && !self.is_alert_outdated(inputs, alert)
            }
            Condition::Compacted => now - alert.raised_at <= MAX_COMPACTION_ALERT_AGE_MILLIS,
            Condition::CacheExpiring(_) => is_for_current_idle_period(inputs, alert),
        }
    }

    /// Returns the period in which this cache expiry rule is met if the session stays idle.
    ///
    /// No transcript record marks the start of the period, so the daemon sets a timer.
    pub fn get_cache_warning_period(&self, inputs: &RuleInputs) -> Option<Range<Time>> {
        let Condition::CacheExpiring(threshold) = self.condition else { return None };
        let last_response = inputs.session.get_last_response_in_cycle()?;
        let expires_at = inputs.session.get_cache_expiry()?;
        let default_min_tokens = inputs
            .idle_compaction_min_tokens
            .map_or(MIN_CACHE_ALERT_TOKENS, |tokens| tokens.min(MIN_CACHE_ALERT_TOKENS));
        let min_tokens = threshold.to_tokens(inputs.limit.tokens).unwrap_or(default_min_tokens);
        let needs_warning = last_response.context_tokens >= min_tokens
            && last_response.cache_lifetime == Some(LONG_CACHE_LIFETIME_MILLIS)
            && !inputs.session.is_batch()
            && !inputs.appears_closed;
        needs_warning.then(|| expires_at - MAX_REMAINING_CACHE_MILLIS..expires_at - MIN_REMAINING_CACHE_MILLIS)
    }

    fn is_threshold_reached(&self, inputs: &RuleInputs) -> bool {
        has_reached_threshold(
            inputs.session.get_plausible_context_tokens(),
            self.compute_threshold(inputs.limit.tokens),
        )
    }
}

/// Returns whether `alert` was raised for the last compaction, or for an earlier one in the same compaction loop.
fn is_for_current_compaction(inputs: &RuleInputs, alert: &Alert) -> bool {
    inputs.session.cycle() - alert.cycle < inputs.compaction_loop_cycle_count.max(1)
}

/// Returns whether the session has had no response since `alert`.
fn is_for_current_idle_period(inputs: &RuleInputs, alert: &Alert) -> bool {
    inputs.session.last_response.is_some_and(|last_response| last_response.sequence == alert.response_sequence)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headroom_is_ten_percent_of_limit_within_bounds() {
        let thresholds = [967_000, 567_000, 167_000, 67_000].map(compute_auto_threshold);

        assert_eq!(thresholds, [900_000, 510_300, 137_000, 50_250]);
    }
}
