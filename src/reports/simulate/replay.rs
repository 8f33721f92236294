//! Replays the context growth of sessions with a given compaction limit.

use std::ops::RangeInclusive;

use super::{LimitOutcome, MIN_COST_SAVING_SHARE, SimulationOptions, StartupCost};
use crate::{
    clients::models::Price,
    domain::session::MIN_PLAUSIBLE_CONTEXT_TOKENS,
    reports::{
        history::{SessionHistory, Turn},
        stats::ratio,
    },
    util::tokens::Tokens,
};

/// The approximate number of times that the whole context is read to write the handoff for a new session.
const HANDOFF_CONTEXT_READS: Tokens = 3;
/// Every compaction loses information, so a recommendation is capped at this multiple of the baseline restart rate.
const MAX_RESTART_RATE_FACTOR: f64 = 3.0;

/// The way in which a session continues after it reaches the limit.
#[derive(Clone, Copy)]
pub enum RestartStrategy {
    Compaction { post_compaction_tokens: Tokens, rereading_tokens: Tokens },
    NewSession(StartupCost),
}

/// The initial context size of a session, and the change at each later turn.
pub struct SessionTrace {
    initial_tokens: Tokens,
    token_deltas: Vec<Tokens>,
    /// The price of the session's last response.
    price: Option<Price>,
}

#[derive(Clone, Copy, Default)]
pub struct ReplayTotals {
    tokens_read: Tokens,
    restart_count: usize,
    cost_dollars: Option<f64>,
}

pub struct Simulator<'a> {
    pub traces: Vec<SessionTrace>,
    pub active_days: f64,
    pub compaction_wait_seconds: Option<f64>,
    /// The limits that the client can be configured to use.
    pub configurable_limits: RangeInclusive<Tokens>,
    pub summary_tokens: Tokens,
    /// The totals at the current limit, with which each outcome is compared.
    pub baseline: ReplayTotals,
    pub options: &'a SimulationOptions,
}

/// Returns true if `limit` is at least 20% above `restart_tokens`. With less, a session would restart continuously.
pub fn has_headroom(limit: Tokens, restart_tokens: Tokens) -> bool {
    limit * 10 >= restart_tokens * 12
}

impl RestartStrategy {
    /// Returns the context size from which the session continues.
    pub fn get_context_tokens(self) -> Tokens {
        match self {
            Self::Compaction { post_compaction_tokens, rereading_tokens } => post_compaction_tokens + rereading_tokens,
            Self::NewSession(startup) => startup.initial_context_tokens,
        }
    }
}

impl SessionTrace {
    pub fn from_session(session: &SessionHistory) -> Self {
        let turns: Vec<_> = session
            .iter_included_turns()
            .filter(|turn| turn.get_context_tokens() >= MIN_PLAUSIBLE_CONTEXT_TOKENS)
            .collect();
        // The decrease at a recorded compaction is ignored, as the replay inserts its own restarts.
        let compute_delta = |pair: &[&Turn]| {
            if pair[0].cycle == pair[1].cycle { pair[1].get_context_tokens() - pair[0].get_context_tokens() } else { 0 }
        };
        Self {
            initial_tokens: turns.first().map_or(0, |turn| turn.get_context_tokens()),
            token_deltas: turns.windows(2).map(compute_delta).collect(),
            price: turns.last().and_then(|turn| turn.price),
        }
    }

    /// Returns the number of tokens read and the number of restarts.
    fn replay_with_limit(&self, limit: Tokens, restart: RestartStrategy) -> (Tokens, usize) {
        let mut context_tokens = self.initial_tokens;
        let mut min_context_tokens = 0;
        let mut tokens_read = 0;
        let mut restart_count = 0;
        for delta in &self.token_deltas {
            context_tokens = (context_tokens + delta).max(min_context_tokens);
            if context_tokens >= limit {
                match restart {
                    RestartStrategy::Compaction { post_compaction_tokens, .. } => {
                        min_context_tokens = post_compaction_tokens;
                        // The summary request reads the whole context.
                        tokens_read += context_tokens;
                    }
                    RestartStrategy::NewSession(startup) => {
                        min_context_tokens = startup.initial_context_tokens;
                        tokens_read += HANDOFF_CONTEXT_READS * limit + startup.tokens_read;
                    }
                }
                context_tokens = restart.get_context_tokens();
                restart_count += 1;
            }
            tokens_read += context_tokens;
        }
        (tokens_read, restart_count)
    }
}

impl Simulator<'_> {
    pub fn set_baseline(&mut self, limit: Tokens, restart: RestartStrategy) {
        self.baseline = self.compute_totals(limit, restart);
    }

    fn compute_totals(&self, limit: Tokens, restart: RestartStrategy) -> ReplayTotals {
        let mut totals = ReplayTotals::default();
        for trace in &self.traces {
            let (tokens_read, restart_count) = trace.replay_with_limit(limit, restart);
            totals.tokens_read += tokens_read;
            totals.restart_count += restart_count;
            if let Some(price) = trace.price {
                // Each restart generates a summary, and writes the new context to the cache.
                let summary_dollars = self.summary_tokens as f64 * price.output;
                let cache_write_dollars = restart.get_context_tokens() as f64 * (price.cache_write - price.cache_read);
                let restart_dollars = restart_count as f64 * (summary_dollars + cache_write_dollars);
                let session_dollars = tokens_read as f64 * price.cache_read + restart_dollars;
                totals.cost_dollars = Some(totals.cost_dollars.unwrap_or(0.0) + session_dollars);
            }
        }
        totals
    }

    pub fn compute_outcome(&self, limit: Tokens, restart: RestartStrategy) -> LimitOutcome {
        let ReplayTotals { tokens_read, restart_count, cost_dollars } = self.compute_totals(limit, restart);
        let added_restarts_per_day = (restart_count as f64 - self.baseline.restart_count as f64) / self.active_days;
        let wait_seconds = match restart {
            RestartStrategy::Compaction { .. } => self.compaction_wait_seconds,
            RestartStrategy::NewSession(_) => None,
        };
        LimitOutcome {
            limit_tokens: limit,
            is_feasible: self.configurable_limits.contains(&limit) && has_headroom(limit, restart.get_context_tokens()),
            tokens_read,
            tokens_read_change: ratio(Some(tokens_read - self.baseline.tokens_read), Some(self.baseline.tokens_read)),
            restart_count,
            compactions_per_day: restart_count as f64 / self.active_days,
            added_wait_seconds_per_day: wait_seconds.map(|seconds| seconds * added_restarts_per_day),
            saved_dollars: self.baseline.cost_dollars.zip(cost_dollars).map(|(baseline, cost)| baseline - cost),
        }
    }

    pub fn get_max_restarts_per_day(&self) -> f64 {
        let relative_cap = MAX_RESTART_RATE_FACTOR * self.baseline.restart_count as f64 / self.active_days;
        self.options.max_compactions_per_day.min(relative_cap.max(1.0))
    }

    /// Returns the lowest of `limits` that saves enough and does not restart too often.
    pub fn recommend_limit(&self, limits: &[Tokens], restart: RestartStrategy) -> Option<Tokens> {
        limits.iter().copied().filter(|&limit| self.is_recommendable(&self.compute_outcome(limit, restart))).min()
    }

    fn is_recommendable(&self, outcome: &LimitOutcome) -> bool {
        let saves_tokens = outcome.tokens_read_change.is_some_and(|change| -change >= self.options.min_saving_share);
        // Cost is checked separately, as the restarts can cost more than the saved reads.
        let saves_cost = match (outcome.saved_dollars, self.baseline.cost_dollars) {
            (Some(saved_dollars), Some(baseline_dollars)) => saved_dollars >= baseline_dollars * MIN_COST_SAVING_SHARE,
            _ => true,
        };
        let is_rate_acceptable = outcome.compactions_per_day <= self.get_max_restarts_per_day();
        outcome.is_feasible && saves_tokens && saves_cost && is_rate_acceptable
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_trace() -> SessionTrace {
        SessionTrace { initial_tokens: 50, token_deltas: vec![30, 30, -40, 10], price: None }
    }

    #[test]
    fn compaction_adds_summary_read_and_sets_min_context_size() {
        let restart = RestartStrategy::Compaction { post_compaction_tokens: 40, rereading_tokens: 5 };

        let (tokens_read, restart_count) = build_trace().replay_with_limit(100, restart);

        // 110 exceeds the limit and is read for the summary. The session continues at 45, and 5 is clamped to 40.
        assert_eq!(tokens_read, 80 + 110 + 45 + 40 + 50);
        assert_eq!(restart_count, 1);
    }

    #[test]
    fn new_session_adds_handoff_and_startup_reads() {
        let restart = RestartStrategy::NewSession(StartupCost { initial_context_tokens: 20, tokens_read: 500 });

        let (tokens_read, restart_count) = build_trace().replay_with_limit(100, restart);

        // The handoff reads 3 × 100 and the startup 500. The session continues at 20, and -20 is clamped to 20.
        assert_eq!(tokens_read, 80 + 300 + 500 + 20 + 20 + 30);
        assert_eq!(restart_count, 1);
    }
}
