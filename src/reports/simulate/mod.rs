//! Estimates the effect of other compaction limits by replaying the context sizes of each long session.

mod replay;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use replay::{ReplayTotals, RestartStrategy, SessionTrace, Simulator, has_headroom};
use serde::Serialize;

use super::{
    history::{ClientSelection, CycleBoundary, History, SessionHistory},
    losses::SummaryLossStats,
    stats::{median, median_tokens},
};
use crate::{
    clients::{limit_resolver::SettingSnippet, models},
    domain::{history::RequestParameters, limit::CompactionLimit},
    util::{text::format_percent, time::DAY, tokens::Tokens},
};

/// A limit that saves a smaller share of the cost is not recommended.
pub const MIN_COST_SAVING_SHARE: f64 = 0.05;
/// Shorter sessions are not replayed.
pub const MIN_SESSION_RESPONSES: usize = 30;
/// The number of turns after a compaction over which re-reading is measured.
const REREADING_TURNS: usize = 20;
/// The number of turns at the start of a session that count as its startup cost.
const STARTUP_TURNS: usize = 12;

pub struct SimulationOptions {
    /// The limits to simulate. If empty, they are generated from the current limit.
    pub limits: Vec<Tokens>,
    pub window_tokens: Option<Tokens>,
    /// The minimum reduction in tokens read for a recommendation, from 0 to 1.
    pub min_saving_share: f64,
    pub max_compactions_per_day: f64,
    /// Simulates starting a new session at the limit instead of compacting.
    pub fresh_session: bool,
}

impl Default for SimulationOptions {
    fn default() -> Self {
        Self {
            limits: Vec::new(),
            window_tokens: None,
            min_saving_share: 0.1,
            max_compactions_per_day: 10.0,
            fresh_session: false,
        }
    }
}

#[derive(Serialize)]
pub struct Simulation {
    #[serde(flatten)]
    pub client_selection: ClientSelection,
    #[serde(rename = "sessions")]
    pub session_count: usize,
    #[serde(rename = "responses")]
    pub response_count: usize,
    pub window_tokens: Option<Tokens>,
    /// The number of long sessions that are excluded because their window size differs.
    #[serde(rename = "other_sessions")]
    pub other_window_session_count: usize,
    #[serde(rename = "active_days")]
    pub active_day_count: usize,
    /// The number of compactions that were followed by a response.
    #[serde(rename = "landings")]
    pub post_compaction_sample_size: usize,
    /// The median context size of those responses.
    #[serde(rename = "landing_tokens")]
    pub post_compaction_tokens: Option<Tokens>,
    /// The number of cycles that are long enough to measure `rereading_tokens`.
    #[serde(rename = "long_cycles")]
    pub rereading_sample_size: usize,
    /// The extra context growth after a compaction, while the agent reads dropped content again.
    pub rereading_tokens: Option<Tokens>,
    /// Measured only with `SimulationOptions::fresh_session`.
    #[serde(rename = "fresh_session")]
    pub startup_cost: Option<StartupCost>,
    /// The outcome at the current limit.
    #[serde(rename = "today")]
    pub baseline: Option<LimitOutcome>,
    #[serde(rename = "lines")]
    pub candidates: Vec<LimitOutcome>,
    /// The maximum compaction rate of a recommended limit.
    #[serde(rename = "most_per_day")]
    pub max_compactions_per_day: Option<f64>,
    pub recommendation: Option<Recommendation>,
    pub sensitivity: Vec<SensitivityResult>,
    /// The share of facts that the user's summaries kept. `None` until `report` has scored enough summaries.
    #[serde(rename = "summaries_kept_share")]
    pub kept_fact_share: Option<f64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct StartupCost {
    /// The median context size of a session's first response.
    #[serde(rename = "start_tokens")]
    pub initial_context_tokens: Tokens,
    /// The median of the tokens that a session reads in its first `STARTUP_TURNS`.
    #[serde(rename = "start_up_reads")]
    pub tokens_read: Tokens,
}

#[derive(Clone, Serialize)]
pub struct LimitOutcome {
    #[serde(rename = "line_tokens")]
    pub limit_tokens: Tokens,
    /// False if the client does not accept the limit, or if the limit is too close to the context size after a restart.
    #[serde(rename = "possible")]
    pub is_feasible: bool,
    pub tokens_read: Tokens,
    /// The change in `tokens_read` from the baseline: -0.3 is 30% fewer.
    #[serde(rename = "change")]
    pub tokens_read_change: Option<f64>,
    /// The number of compactions, or of new sessions with `SimulationOptions::fresh_session`.
    #[serde(rename = "compactions")]
    pub restart_count: usize,
    #[serde(rename = "per_day")]
    pub compactions_per_day: f64,
    pub added_wait_seconds_per_day: Option<f64>,
    /// The saving over the whole history at list prices. Sessions without a known price are excluded.
    pub saved_dollars: Option<f64>,
}

#[derive(Serialize)]
pub struct Recommendation {
    #[serde(flatten)]
    pub outcome: LimitOutcome,
    /// The client setting that results in this limit.
    pub setting: Option<SettingSnippet>,
    /// Models that `setting` omits, to avoid lowering the limit of their sessions that have a larger window.
    #[serde(rename = "spared_models")]
    pub excluded_models: Vec<String>,
    pub auto_compact_window: Option<Tokens>,
}

/// The result of the simulation with a different value of `rereading_tokens`.
#[derive(Serialize)]
pub struct SensitivityResult {
    pub rereading_tokens: Tokens,
    #[serde(rename = "recommended_line_tokens")]
    pub recommended_limit_tokens: Option<Tokens>,
    /// The outcome at the limit of `Simulation::recommendation`.
    pub outcome: Option<LimitOutcome>,
}

impl Simulation {
    /// Returns a sentence about the facts that summaries drop, to be shown next to any saving.
    pub fn describe_summary_losses(&self) -> String {
        match self.kept_fact_share {
            Some(kept_share) => {
                format!(
                    "By rule-based matching, your summaries have dropped {} of the facts.",
                    format_percent(1.0 - kept_share)
                )
            }
            None => "Each compaction loses something: in published conversations, summaries dropped 69% of the \
                     measured values."
                .into(),
        }
    }
}

/// The long sessions that have one window size.
struct SessionSample<'a> {
    sessions: Vec<&'a SessionHistory>,
    window_tokens: Option<Tokens>,
    /// The current limit of the most recently active session.
    current_limit_tokens: Option<Tokens>,
    /// The number of long sessions with a different window size.
    excluded_count: usize,
}

impl<'a> SessionSample<'a> {
    /// Selects the sessions with `window_tokens`, which defaults to the window in which the most tokens were read.
    fn from_history(history: &'a History, window_tokens: Option<Tokens>) -> Self {
        let mut long_sessions: Vec<(&SessionHistory, CompactionLimit)> = history
            .sessions
            .iter()
            .filter(|session| session.iter_included_turns().count() >= MIN_SESSION_RESPONSES)
            .filter_map(|session| Some((session, session.resolve_current_limit()?)))
            .collect();
        let long_session_count = long_sessions.len();
        let window_tokens = window_tokens.or_else(|| find_most_used_window(&long_sessions));
        long_sessions.retain(|(_, limit)| Some(limit.context_window) == window_tokens);
        let latest_session = long_sessions
            .iter()
            .max_by_key(|(session, _)| session.iter_included_turns().last().map(|turn| turn.timestamp));
        Self {
            sessions: long_sessions.iter().map(|&(session, _)| session).collect(),
            window_tokens,
            current_limit_tokens: latest_session.map(|(_, limit)| limit.tokens),
            excluded_count: long_session_count - long_sessions.len(),
        }
    }

    fn iter_cycle_boundaries(&self) -> impl Iterator<Item = CycleBoundary<'a>> {
        self.sessions.iter().flat_map(|&session| session.iter_cycle_boundaries())
    }
}

pub fn run_simulation(history: &History, losses: &SummaryLossStats, options: &SimulationOptions) -> Simulation {
    let sample = SessionSample::from_history(history, options.window_tokens);
    let mut simulation = measure_parameters(history, &sample, losses, options);
    replay_candidate_limits(&mut simulation, history, &sample, options);
    simulation
}

/// Returns a simulation with the parameters that are measured from `sample`, and without outcomes.
fn measure_parameters(
    history: &History,
    sample: &SessionSample,
    losses: &SummaryLossStats,
    options: &SimulationOptions,
) -> Simulation {
    let mut post_compaction_sizes = Vec::new();
    let mut post_compaction_growths = Vec::new();
    for boundary in sample.iter_cycle_boundaries() {
        let Some(first_turn) = boundary.turns_after.first() else { continue };
        post_compaction_sizes.push(first_turn.get_context_tokens());
        if let Some(later_turn) = boundary.turns_after.get(REREADING_TURNS) {
            post_compaction_growths.push(later_turn.get_context_tokens() - first_turn.get_context_tokens());
        }
    }
    let turns = sample.sessions.iter().flat_map(|session| session.iter_included_turns());
    let active_days: HashSet<_> = turns.clone().filter_map(|turn| Some(turn.timestamp?.0 / DAY)).collect();
    Simulation {
        client_selection: history.client_selection.clone(),
        kept_fact_share: losses.get_reliable_kept_share(),
        session_count: sample.sessions.len(),
        response_count: turns.count(),
        window_tokens: sample.window_tokens,
        other_window_session_count: sample.excluded_count,
        active_day_count: active_days.len(),
        post_compaction_sample_size: post_compaction_sizes.len(),
        post_compaction_tokens: median_tokens(post_compaction_sizes),
        rereading_sample_size: post_compaction_growths.len(),
        rereading_tokens: estimate_rereading_tokens(&sample.sessions, post_compaction_growths),
        startup_cost: if options.fresh_session { measure_startup_cost(&sample.sessions) } else { None },
        baseline: None,
        candidates: Vec::new(),
        max_compactions_per_day: None,
        recommendation: None,
        sensitivity: Vec::new(),
    }
}

/// Returns the median of `post_compaction_growths`, minus the normal growth over `REREADING_TURNS`.
fn estimate_rereading_tokens(sessions: &[&SessionHistory], post_compaction_growths: Vec<Tokens>) -> Option<Tokens> {
    let turn_pairs = sessions.iter().flat_map(|session| session.iter_turn_pairs());
    let growth_per_turn =
        median(turn_pairs.map(|(previous, turn)| turn.get_context_tokens() - previous.get_context_tokens()))?;
    let extra_growth = median(post_compaction_growths)? - REREADING_TURNS as f64 * growth_per_turn;
    Some(extra_growth.max(0.0) as Tokens)
}

fn measure_startup_cost(sessions: &[&SessionHistory]) -> Option<StartupCost> {
    let startups: Vec<_> = sessions
        .iter()
        .filter(|session| session.get_initial_turn().is_some())
        .filter_map(|session| session.get_cycle_turns(0).get(..STARTUP_TURNS))
        .collect();
    Some(StartupCost {
        initial_context_tokens: median_tokens(startups.iter().map(|turns| turns[0].get_context_tokens()))?,
        tokens_read: median_tokens(
            startups.iter().map(|turns| turns.iter().map(|turn| turn.get_context_tokens()).sum()),
        )?,
    })
}

/// Adds the outcomes and the recommendation to `simulation`. Does nothing if a required parameter is unknown.
fn replay_candidate_limits(
    simulation: &mut Simulation,
    history: &History,
    sample: &SessionSample,
    options: &SimulationOptions,
) {
    let Some(current_limit) = sample.current_limit_tokens else { return };
    // `fresh_session` works without recorded compactions. The baseline then rarely reaches the current limit, so the
    // size of a new session is an adequate substitute for the size after a compaction.
    let new_session_tokens = simulation.startup_cost.map(|startup| startup.initial_context_tokens);
    let Some(post_compaction_tokens) = simulation.post_compaction_tokens.or(new_session_tokens) else { return };
    let rereading_tokens = simulation.rereading_tokens.unwrap_or(0);
    let compaction = RestartStrategy::Compaction { post_compaction_tokens, rereading_tokens };
    let restart = match simulation.startup_cost {
        Some(startup) => RestartStrategy::NewSession(startup),
        None if options.fresh_session => return,
        None => compaction,
    };

    let limit_resolver = &history.client_selection.client.limit_resolver;
    let wait_ms = median(sample.iter_cycle_boundaries().filter_map(|boundary| boundary.compaction.duration));
    let summary_sizes = sample.iter_cycle_boundaries().filter_map(|boundary| boundary.compaction.summary_tokens);
    let mut simulator = Simulator {
        traces: sample.sessions.iter().map(|session| SessionTrace::from_session(session)).collect(),
        active_days: simulation.active_day_count.max(1) as f64,
        compaction_wait_seconds: wait_ms.map(|wait_ms| wait_ms / 1e3),
        configurable_limits: limit_resolver.get_configurable_range(sample.window_tokens.unwrap_or(current_limit)),
        summary_tokens: median_tokens(summary_sizes).unwrap_or(0),
        baseline: ReplayTotals::default(),
        options,
    };
    simulator.set_baseline(current_limit, compaction);
    let limits = if options.limits.is_empty() {
        generate_candidate_limits(current_limit, *simulator.configurable_limits.start(), restart.get_context_tokens())
    } else {
        options.limits.clone()
    };
    simulation.baseline = Some(simulator.compute_outcome(current_limit, compaction));
    simulation.candidates = limits.iter().map(|&limit| simulator.compute_outcome(limit, restart)).collect();
    simulation.max_compactions_per_day = Some(simulator.get_max_restarts_per_day());
    let recommended_limit = simulator.recommend_limit(&limits, restart);
    simulation.recommendation = recommended_limit
        .map(|limit| build_recommendation(simulator.compute_outcome(limit, restart), history, sample, options));

    if options.fresh_session || rereading_tokens == 0 {
        return;
    }
    for rereading_tokens in [0, 2 * rereading_tokens] {
        let compaction = RestartStrategy::Compaction { post_compaction_tokens, rereading_tokens };
        simulator.set_baseline(current_limit, compaction);
        simulation.sensitivity.push(SensitivityResult {
            rereading_tokens,
            recommended_limit_tokens: simulator.recommend_limit(&limits, compaction),
            outcome: recommended_limit.map(|limit| simulator.compute_outcome(limit, compaction)),
        });
    }
}

fn build_recommendation(
    outcome: LimitOutcome,
    history: &History,
    sample: &SessionSample,
    options: &SimulationOptions,
) -> Recommendation {
    let last_turns = sample.sessions.iter().filter_map(|session| session.iter_included_turns().last());
    let used_models: BTreeSet<String> =
        last_turns.map(|turn| models::canonicalize_id(&turn.parameters.model)).collect();
    let (excluded_models, target_models): (Vec<_>, Vec<_>) =
        used_models.into_iter().partition(|model| has_used_larger_window(history, model, sample.window_tokens));
    let needs_setting = !options.fresh_session && !target_models.is_empty();
    let setting = needs_setting.then(|| {
        history.client_selection.client.limit_resolver.build_setting_snippet(outcome.limit_tokens, &target_models)
    });
    let auto_compact_window = setting.as_ref().and_then(|setting| setting.window);
    Recommendation { outcome, setting, excluded_models, auto_compact_window }
}

/// Returns true if any session used the canonical `model` with a window larger than `window_tokens`.
fn has_used_larger_window(history: &History, model: &str, window_tokens: Option<Tokens>) -> bool {
    history.sessions.iter().any(|session_history| {
        let mut model_ids =
            session_history.session.model_stats.keys().filter(|id| models::canonicalize_id(id) == model);
        model_ids.any(|model_id| {
            let parameters = Arc::new(RequestParameters { model: model_id.clone(), ..RequestParameters::default() });
            session_history.resolve_limit(&parameters).map(|limit| limit.context_window) > window_tokens
        })
    })
}

/// Returns the window size in which the most tokens were read.
fn find_most_used_window(sessions: &[(&SessionHistory, CompactionLimit)]) -> Option<Tokens> {
    let mut tokens_read_by_window = BTreeMap::<Tokens, Tokens>::new();
    for (session, limit) in sessions {
        *tokens_read_by_window.entry(limit.context_window).or_default() += session.sum_context_tokens();
    }
    tokens_read_by_window.into_iter().max_by_key(|&(_, tokens_read)| tokens_read).map(|(window, _)| window)
}

/// Returns evenly spaced limits in `min_limit..current_limit` that have enough headroom above `restart_tokens`.
fn generate_candidate_limits(current_limit: Tokens, min_limit: Tokens, restart_tokens: Tokens) -> Vec<Tokens> {
    let step_tokens = match current_limit {
        ..250_000 => 20_000,
        250_000..500_000 => 50_000,
        _ => 100_000,
    };
    (1..)
        .map(|multiple| multiple * step_tokens)
        .skip_while(|&limit| limit < min_limit || !has_headroom(limit, restart_tokens))
        .take_while(|&limit| limit < current_limit)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn candidate_step_scales_with_current_limit() {
        let small_window_limits = generate_candidate_limits(167_000, 67_000, 50_000);
        let large_window_limits = generate_candidate_limits(967_000, 67_000, 130_000);

        assert_eq!(small_window_limits, [80_000, 100_000, 120_000, 140_000, 160_000]);
        assert_eq!(large_window_limits, (2..=9).map(|multiple| multiple * 100_000).collect::<Vec<_>>());
    }
}
