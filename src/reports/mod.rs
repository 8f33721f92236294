//! Statistics and simulations over the session history, one module for each. `docs/reports.md` defines every value.
//!
//! The structs that derive `Serialize` are the public JSON output. In a report, a turn is one model response.

pub mod alert_backtest;
pub mod batch_check;
pub mod cache;
pub mod compaction_triggers;
pub mod compactions;
pub mod findings;
pub mod history;
pub mod initial_context;
pub mod losses;
pub mod modes;
pub mod side_requests;
pub mod simulate;
pub mod speed;
pub mod stats;
pub mod summary_retention;
pub mod timeline;

use history::History;
use serde::Serialize;

use crate::{config::Config, util::time::Time};

#[derive(Serialize)]
pub struct Report {
    pub scope: ReportScope,
    pub findings: Vec<findings::Finding>,
    pub losses: losses::SummaryLossStats,
    pub compactions: compactions::CompactionStats,
    #[serde(rename = "handoffs")]
    pub side_requests: side_requests::SideRequestTotals,
    pub modes: modes::ModeComparison,
    pub cache: Option<cache::CacheStats>,
    pub speed: Vec<speed::SpeedStats>,
    #[serde(rename = "floor")]
    pub initial_contexts: Vec<initial_context::InitialContextStats>,
    #[serde(rename = "fired")]
    pub compaction_triggers: compaction_triggers::TriggerStats,
    #[serde(rename = "record")]
    pub alert_backtest: alert_backtest::AlertBacktest,
    /// Input to the findings and the HTML page. Only `simulate` prints it as JSON.
    #[serde(skip)]
    pub simulation: simulate::Simulation,
}

/// The number of sessions and responses in a report, and their time range.
#[derive(Serialize)]
pub struct ReportScope {
    #[serde(flatten)]
    pub client_selection: history::ClientSelection,
    #[serde(rename = "sessions")]
    pub session_count: usize,
    #[serde(rename = "responses")]
    pub response_count: usize,
    #[serde(rename = "first")]
    pub first_response_time: Option<Time>,
    #[serde(rename = "last")]
    pub last_response_time: Option<Time>,
}

impl ReportScope {
    fn from_history(history: &History) -> Self {
        let response_times = history.iter_included_turns().filter_map(|turn| turn.timestamp);
        Self {
            client_selection: history.client_selection.clone(),
            session_count: history.sessions.len(),
            response_count: history.iter_included_turns().count(),
            first_response_time: response_times.clone().min(),
            last_response_time: response_times.max(),
        }
    }
}

impl Report {
    pub fn new(history: &History, config: &Config, losses: losses::SummaryLossStats) -> Self {
        let mut report = Self {
            scope: ReportScope::from_history(history),
            findings: Vec::new(),
            compactions: compactions::compute_compaction_stats(history),
            side_requests: side_requests::sum_side_requests(&history.side_requests, &config.models),
            modes: modes::compare_modes(history),
            cache: cache::compute_cache_stats(history),
            speed: speed::compute_speed_stats(history),
            initial_contexts: initial_context::compute_initial_contexts(history),
            compaction_triggers: compaction_triggers::compute_trigger_stats(history),
            alert_backtest: alert_backtest::run_backtest(history, config.get_write_handoff_rule()),
            simulation: simulate::run_simulation(history, &losses, &simulate::SimulationOptions::default()),
            losses,
        };
        report.findings = findings::collect_findings(&report, history);
        report
    }
}
