//! Replays the `write-handoff` rule over the history, to measure how often its alert would have been early enough.

use serde::Serialize;

use super::{
    history::{History, SessionHistory, Turn},
    stats::{MIN_SAMPLE_SIZE, fraction_true, median},
};
use crate::{
    domain::{
        event::{CompactionMarker, Event, ParsedRecord, ParsedResponse, RecordMetadata},
        history::{Compaction, Usage},
        limit::{LimitInputs, ObservedDefaults},
        reducer::{EmptyHistory, SessionReducer},
        rules::{Rule, RuleInputs},
        session::Session,
    },
    util::{scanner::JsonString, time::Time, tokens::Tokens},
};

/// The lead time that a handoff needs: one response to request it, one to write it, and one as a margin.
pub const MIN_LEAD_RESPONSES: usize = 3;

/// An alert is timely if it precedes the compaction by at least `MIN_LEAD_RESPONSES`.
///
/// A compaction without a timely alert is missed.
#[derive(Serialize)]
pub struct AlertBacktest {
    #[serde(rename = "auto_compactions")]
    pub auto_compaction_count: usize,
    #[serde(rename = "warned")]
    pub timely_alert_count: usize,
    #[serde(rename = "warned_share")]
    pub timely_alert_share: Option<f64>,
    #[serde(rename = "median_responses_to_spare")]
    pub median_lead_responses: Option<f64>,
    /// The highest threshold that would have covered every missed compaction, except those in `short_cycle_count`.
    #[serde(rename = "catch_all_tokens")]
    pub full_coverage_threshold_tokens: Option<Tokens>,
    /// The same threshold as a percentage of the limit.
    #[serde(rename = "catch_all_percent")]
    pub full_coverage_threshold_percent: Option<i64>,
    /// The percentage of the limit that would have been early enough for half of those compactions.
    #[serde(rename = "catch_half_percent")]
    pub half_coverage_threshold_percent: Option<i64>,
    /// The number of missed compactions that came too early in their cycle for any threshold.
    #[serde(rename = "uncatchable")]
    pub short_cycle_count: usize,
}

#[derive(Default)]
struct CycleResult {
    /// The number of responses between the last alert and the compaction, or `None` without an alert.
    lead_responses: Option<usize>,
    /// The context size and limit at the last response that was followed by at least `MIN_LEAD_RESPONSES`.
    alert_deadline: Option<AlertDeadline>,
}

#[derive(Clone, Copy)]
struct AlertDeadline {
    context_tokens: Tokens,
    limit_tokens: Tokens,
}

impl CycleResult {
    fn has_timely_alert(&self) -> bool {
        self.lead_responses.is_some_and(|responses| responses >= MIN_LEAD_RESPONSES)
    }
}

pub fn run_backtest(history: &History, rule: &Rule) -> AlertBacktest {
    // Only the rule's timing is tested, so its session filters are removed.
    let rule = Rule { enabled: true, projects: Vec::new(), interactive_only: false, ..rule.clone() };
    let results: Vec<CycleResult> =
        history.sessions.iter().flat_map(|session| replay_session(session, &rule)).collect();
    let missed_cycles: Vec<&CycleResult> = results.iter().filter(|result| !result.has_timely_alert()).collect();
    let deadlines: Vec<AlertDeadline> = if results.len() >= MIN_SAMPLE_SIZE {
        missed_cycles.iter().filter_map(|result| result.alert_deadline).collect()
    } else {
        Vec::new()
    };
    let mut deadline_percents: Vec<i64> =
        deadlines.iter().map(|deadline| deadline.context_tokens * 100 / deadline.limit_tokens).collect();
    deadline_percents.sort_unstable();
    AlertBacktest {
        auto_compaction_count: results.len(),
        timely_alert_count: results.len() - missed_cycles.len(),
        timely_alert_share: fraction_true(results.iter().map(CycleResult::has_timely_alert)),
        median_lead_responses: median(results.iter().filter_map(|result| result.lead_responses)),
        full_coverage_threshold_tokens: deadlines.iter().map(|deadline| deadline.context_tokens).min(),
        full_coverage_threshold_percent: deadline_percents.first().copied(),
        half_coverage_threshold_percent: deadline_percents.get(deadline_percents.len() / 2).copied(),
        short_cycle_count: missed_cycles.iter().filter(|result| result.alert_deadline.is_none()).count(),
    }
}

/// Replays a session through a new reducer, so that each limit is resolved only from earlier records.
fn replay_session(session_history: &SessionHistory, rule: &Rule) -> Vec<CycleResult> {
    let mut reducer = SessionReducer::new(Session::default());
    let mut results = Vec::new();
    for entry in &session_history.compactions {
        let turns = session_history.get_cycle_turns(entry.compaction.cycle - 1);
        let result = replay_cycle(session_history, turns, &mut reducer, rule);
        reducer.apply_record(&build_compaction_record(&entry.compaction), 0, &EmptyHistory);
        if entry.is_included && entry.compaction.is_triggered_by_limit() && !turns.is_empty() {
            results.push(result);
        }
    }
    results
}

fn replay_cycle(
    session_history: &SessionHistory,
    turns: &[Turn],
    reducer: &mut SessionReducer,
    rule: &Rule,
) -> CycleResult {
    let now = Time::default();
    let mut result = CycleResult::default();
    let mut last_alert = None;
    for (index, turn) in turns.iter().enumerate() {
        reducer.apply_record(&build_response_record(session_history, turn), turn.sequence as u64, &EmptyHistory);
        let session = &reducer.session;
        let context_tokens = turn.get_context_tokens() + turn.extra_tokens;
        if session.get_plausible_context_tokens() != Some(context_tokens) {
            continue;
        }
        // Defaults that were learned from other sessions were not available at that time.
        let current_inputs = session_history.limit_inputs_by_model[&turn.parameters.model].clone();
        let inputs = LimitInputs { observed_defaults: ObservedDefaults::default(), ..current_inputs };
        let limit = session_history.client.limit_resolver.resolve_limit(&inputs, session);
        let rule_inputs = RuleInputs {
            compaction_loop_cycle_count: 0,
            session,
            limit: &limit,
            last_response_at: now,
            compacted_at: None,
            has_ended: false,
            appears_closed: false,
            handoff_written_at: None,
            idle_compaction_min_tokens: None,
        };
        let remaining_responses = turns.len() - 1 - index;
        if let Some(alert) = rule.build_due_alert(&rule_inputs, last_alert.as_ref(), now) {
            last_alert = Some(alert);
            result.lead_responses = Some(remaining_responses);
        }
        if remaining_responses >= MIN_LEAD_RESPONSES {
            result.alert_deadline = Some(AlertDeadline { context_tokens, limit_tokens: limit.tokens });
        }
    }
    result
}

fn build_response_record<'a>(session_history: &SessionHistory, turn: &'a Turn) -> ParsedRecord<'a> {
    let model_state = session_history.session.model_stats.get(&turn.parameters.model).copied().unwrap_or_default();
    let response = ParsedResponse {
        usage: Usage { input: turn.usage.input + turn.extra_tokens, ..turn.usage },
        model: Some(JsonString::from_unescaped(&turn.parameters.model)),
        client_version: Some(JsonString::from_unescaped(&turn.parameters.client_version)),
        requests_large_window: model_state.requested_large_window,
        ..ParsedResponse::default()
    };
    let metadata = RecordMetadata { context_window: model_state.context_window, ..RecordMetadata::default() };
    ParsedRecord { event: Event::Response(response), metadata, ..ParsedRecord::default() }
}

fn build_compaction_record(compaction: &Compaction) -> ParsedRecord<'_> {
    let trigger = compaction.is_triggered_by_limit().then_some(JsonString::from_unescaped("auto"));
    let marker = CompactionMarker { trigger, tokens_before: compaction.tokens_before, ..CompactionMarker::default() };
    ParsedRecord { event: Event::Compaction(marker), ..ParsedRecord::default() }
}
