//! Aggregates over all sessions, for the Prometheus metrics.

use super::{SessionStatus, StatusLoader};
use crate::{
    config::Config,
    db::{Database, Result, alerts::DeliveryState, totals::CompactionTotal},
    util::{
        time::{HOUR, Millis, Time},
        tokens::Tokens,
    },
};

pub struct MetricTotals {
    /// The totals of batch sessions and of interactive sessions.
    pub totals_by_mode: [ModeTotals; 2],
    /// Each rule's name and alert count.
    pub alerts_by_rule: Vec<(String, i64)>,
    /// Each channel's name and delivery count.
    pub pending_deliveries_by_channel: Vec<(String, i64)>,
    /// Each channel's name and delivery count.
    pub failed_deliveries_by_channel: Vec<(String, i64)>,
}

pub struct ModeTotals {
    pub mode: &'static str,
    /// The number of sessions with activity in the last hour. The next three fields cover only these sessions.
    pub active_session_count: usize,
    pub past_threshold_count: usize,
    pub max_context_size: Tokens,
    /// The largest context size as a fraction of its session's compaction limit.
    pub max_usage_ratio: f64,
    /// Each trigger's name and compaction count, including counts of zero.
    pub compactions_by_trigger: [(&'static str, i64); 3],
    pub total_compaction_duration: Millis,
}

impl MetricTotals {
    pub fn from_database(database: &Database, config: &Config, now: Time) -> Result<Self> {
        let active_sessions = database.list_sessions_since(now - HOUR, None)?;
        let active_statuses = StatusLoader::new(database, config, now).compute_statuses(active_sessions)?;
        let compaction_totals = database.compute_compaction_totals()?;
        Ok(Self {
            totals_by_mode: [true, false]
                .map(|is_batch| ModeTotals::new(is_batch, &active_statuses, &compaction_totals)),
            alerts_by_rule: count_alerts_by_rule(database, config)?,
            pending_deliveries_by_channel: count_deliveries_by_channel(database, config, DeliveryState::Pending)?,
            failed_deliveries_by_channel: count_deliveries_by_channel(database, config, DeliveryState::Failed)?,
        })
    }
}

fn count_alerts_by_rule(database: &Database, config: &Config) -> Result<Vec<(String, i64)>> {
    config.rules.iter().map(|rule| Ok((rule.name.clone(), database.count_alerts(&rule.name)?))).collect()
}

fn count_deliveries_by_channel(
    database: &Database,
    config: &Config,
    state: DeliveryState,
) -> Result<Vec<(String, i64)>> {
    config.channels.keys().map(|name| Ok((name.clone(), database.count_deliveries(name, state)?))).collect()
}

impl ModeTotals {
    fn new(is_batch: bool, active_statuses: &[SessionStatus], compaction_totals: &[CompactionTotal]) -> Self {
        let statuses: Vec<_> = active_statuses.iter().filter(|status| status.session.is_batch() == is_batch).collect();
        let totals: Vec<_> = compaction_totals.iter().filter(|total| total.is_batch == is_batch).collect();
        let count_compactions =
            |trigger| totals.iter().filter(|total| total.trigger == trigger).map(|total| total.count).sum();
        Self {
            mode: if is_batch { "batch" } else { "interactive" },
            active_session_count: statuses.len(),
            past_threshold_count: statuses.iter().filter(|status| status.has_reached_handoff_threshold()).count(),
            max_context_size: statuses
                .iter()
                .filter_map(|status| status.session.get_context_tokens())
                .max()
                .unwrap_or(0),
            max_usage_ratio: statuses.iter().filter_map(|status| status.get_usage_ratio()).fold(0.0, f64::max),
            compactions_by_trigger: ["auto", "manual", "other"].map(|trigger| (trigger, count_compactions(trigger))),
            total_compaction_duration: totals.iter().map(|total| total.total_duration).sum(),
        }
    }
}
