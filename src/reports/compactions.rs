//! The cost of a compaction, its break-even point, and the share of compactions that reached that point.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    history::{CycleBoundary, History, Turn},
    stats::{fraction_true, median, median_tokens, quantile, ratio, sum},
};
use crate::util::tokens::Tokens;

const MAX_CURVE_TURNS: usize = 60;
/// The keys of `CompactionStats::median_cache_read_by_turn`.
const CACHE_READ_TURN_NUMBERS: [usize; 5] = [1, 2, 3, 5, 10];
/// The keys of `CompactionStats::session_end_share_by_turns`.
const SESSION_END_TURN_COUNTS: [usize; 4] = [5, 10, 12, 20];

/// Each `cache_read` or `cache_write` field is the token count of one turn, before or after a compaction.
#[derive(Serialize)]
pub struct CompactionStats {
    pub count: usize,
    #[serde(rename = "sessions")]
    pub compacted_session_count: usize,
    #[serde(rename = "auto_share")]
    pub auto_compaction_share: Option<f64>,
    #[serde(rename = "median_before_tokens")]
    pub median_tokens_before: Option<Tokens>,
    pub median_summary_tokens: Option<Tokens>,
    /// The number of compactions with a recorded duration.
    #[serde(rename = "timed")]
    pub known_duration_count: usize,
    #[serde(rename = "median_wait_seconds")]
    pub median_duration_seconds: Option<f64>,
    #[serde(rename = "p90_wait_seconds")]
    pub p90_duration_seconds: Option<f64>,
    #[serde(rename = "max_wait_seconds")]
    pub max_duration_seconds: Option<f64>,
    #[serde(rename = "total_wait_seconds")]
    pub total_duration_seconds: Option<f64>,
    /// The total duration of the automatic compactions that requested a summary, which an instant one does not.
    pub avoidable_wait_seconds: Option<f64>,
    #[serde(rename = "median_write_after")]
    pub median_cache_write_after: Option<Tokens>,
    /// Measured in the sessions that were never compacted.
    #[serde(rename = "median_write_normal")]
    pub median_cache_write_baseline: Option<Tokens>,
    /// `median_cache_write_after` divided by `median_cache_write_baseline`.
    #[serde(rename = "rewrite_ratio")]
    pub cache_write_ratio: Option<f64>,
    #[serde(rename = "median_read_before")]
    pub median_cache_read_before: Option<Tokens>,
    #[serde(rename = "median_read_third_after")]
    pub median_cache_read_third_turn: Option<Tokens>,
    /// Keyed by the 1-based turn number after the compaction.
    #[serde(rename = "median_read_after")]
    pub median_cache_read_by_turn: BTreeMap<usize, Option<Tokens>>,
    /// The number of compactions that were followed by a response with a known price.
    #[serde(rename = "priced")]
    pub known_price_count: usize,
    /// The cost of refilling the cache, as the equivalent number of input tokens.
    #[serde(rename = "one_off_cost")]
    pub cache_refill_cost: Option<f64>,
    /// The cache read cost that a compaction saves in each turn, in the unit of `cache_refill_cost`.
    pub saving_per_turn: Option<f64>,
    #[serde(rename = "median_one_off_dollars")]
    pub median_cache_refill_dollars: Option<f64>,
    /// `cache_refill_cost` divided by `saving_per_turn`.
    pub break_even_turns: Option<f64>,
    /// The first turn in `cost_curve` at which the cost with a compaction is at most the cost without one.
    #[serde(rename = "crossing_turn")]
    pub curve_break_even_turn: Option<usize>,
    #[serde(rename = "curve")]
    pub cost_curve: Vec<CumulativeCost>,
    #[serde(rename = "median_turns_after_last")]
    pub median_turns_after_last_compaction: Option<f64>,
    /// Maps a turn count to the share of sessions that had fewer turns after their last compaction.
    #[serde(rename = "ended_within")]
    pub session_end_share_by_turns: BTreeMap<usize, Option<f64>>,
    #[serde(rename = "median_turns_to_next")]
    pub median_turns_between_compactions: Option<f64>,
    #[serde(rename = "paid_share")]
    pub break_even_share: Option<f64>,
    #[serde(rename = "median_per_session")]
    pub median_count_per_session: Option<f64>,
    #[serde(rename = "max_per_session")]
    pub max_count_per_session: Option<usize>,
}

/// The total cost of the first `turn` turns after a compaction, as the equivalent number of input tokens.
#[derive(Serialize)]
pub struct CumulativeCost {
    pub turn: usize,
    #[serde(rename = "compacted")]
    pub with_compaction: f64,
    #[serde(rename = "stayed")]
    pub without_compaction: f64,
}

impl CompactionStats {
    /// Returns `total_duration_seconds` if it is at least one second.
    pub fn get_significant_duration_seconds(&self) -> Option<f64> {
        self.total_duration_seconds.filter(|&seconds| seconds >= 1.0)
    }
}

/// The median cache token counts of a set of turns.
#[derive(Clone, Copy)]
struct CacheUsage {
    read_tokens: Option<Tokens>,
    write_tokens: Option<Tokens>,
}

impl CacheUsage {
    fn from_turns<'a>(turns: impl Iterator<Item = &'a Turn> + Clone) -> Self {
        Self {
            read_tokens: median_tokens(turns.clone().map(|turn| turn.usage.cache_read)),
            write_tokens: median_tokens(turns.map(|turn| turn.usage.cache_write)),
        }
    }

    /// Returns the usage of the turn with the 1-based `turn_number` after a compaction.
    fn from_turn_number(boundaries: &[CycleBoundary], turn_number: usize) -> Self {
        Self::from_turns(boundaries.iter().filter_map(|boundary| boundary.turns_after.get(turn_number - 1)))
    }
}

/// The median cache prices, as multiples of the input price.
struct RelativePrices {
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    sample_size: usize,
}

impl RelativePrices {
    fn from_turns(turns: &[&Turn]) -> Self {
        let prices = turns.iter().filter_map(|turn| turn.price).filter(|price| price.input > 0.0);
        Self {
            cache_read: median(prices.clone().map(|price| price.cache_read / price.input)),
            cache_write: median(prices.clone().map(|price| price.cache_write / price.input)),
            sample_size: prices.count(),
        }
    }

    fn compute_read_cost(&self, tokens: Option<Tokens>) -> Option<f64> {
        Some(tokens? as f64 * self.cache_read?)
    }

    fn compute_write_cost(&self, tokens: Option<Tokens>) -> Option<f64> {
        Some(tokens? as f64 * self.cache_write?)
    }

    fn compute_turn_cost(&self, usage: CacheUsage) -> Option<f64> {
        Some(self.compute_read_cost(usage.read_tokens)? + self.compute_write_cost(usage.write_tokens)?)
    }
}

pub fn compute_compaction_stats(history: &History) -> CompactionStats {
    let boundaries: Vec<CycleBoundary> = history.iter_cycle_boundaries().collect();
    let compactions = boundaries.iter().map(|boundary| boundary.compaction);
    let avoidable_wait_seconds = compactions
        .clone()
        .filter(|compaction| compaction.is_auto() && !compaction.is_instant())
        .filter_map(|compaction| Some(compaction.duration? as f64 / 1e3));
    let durations_seconds = compactions.clone().filter_map(|compaction| Some(compaction.duration? as f64 / 1e3));
    let known_trigger_compactions = compactions.clone().filter(|compaction| compaction.trigger.is_some());

    let usage_before = CacheUsage::from_turns(boundaries.iter().filter_map(|boundary| boundary.turns_before.last()));
    let get_usage_after = |turn_number| CacheUsage::from_turn_number(&boundaries, turn_number);
    let records_cache_writes = history.client_selection.client.default_cache_lifetime.is_some();
    let cache_write_after = if records_cache_writes { get_usage_after(1).write_tokens } else { None };
    let cache_write_baseline = if records_cache_writes { compute_baseline_cache_write(history) } else { None };
    let cache_read_third_turn = get_usage_after(3).read_tokens;

    // A gateway may report no cache writes. Including its turns would make every compaction appear to be free.
    let first_turns = boundaries.iter().filter_map(|boundary| boundary.turns_after.first());
    let refill_turns: Vec<&Turn> = first_turns.filter(|turn| turn.usage.cache_write > 0).collect();
    let refill_dollars =
        refill_turns.iter().filter_map(|turn| Some(turn.usage.cache_write as f64 * turn.price?.cache_write));
    let prices = RelativePrices::from_turns(&refill_turns);
    let cache_refill_cost = prices.compute_write_cost(cache_write_after).filter(|&cost| cost > 0.0);
    let saved_read_tokens = usage_before.read_tokens.zip(cache_read_third_turn).map(|(before, after)| before - after);
    let saving_per_turn = prices.compute_read_cost(saved_read_tokens);
    let break_even_turns = ratio(cache_refill_cost, saving_per_turn);

    let baseline_usage =
        CacheUsage { write_tokens: cache_write_baseline.or(usage_before.write_tokens), ..usage_before };
    let curve = compute_cost_curve(&boundaries, &prices, baseline_usage);
    let curve_break_even_turn =
        curve.iter().find(|cost| cost.with_compaction <= cost.without_compaction).map(|cost| cost.turn);
    let required_turns = curve_break_even_turn.map(|turn| turn as f64).or(break_even_turns);
    let break_even_share = required_turns.and_then(|required_turns| {
        fraction_true(boundaries.iter().map(|boundary| boundary.turns_after.len() as f64 >= required_turns))
    });

    let count_turns_after = |boundary: &CycleBoundary| boundary.turns_after.len();
    let turns_after_last = boundaries.iter().filter(|boundary| boundary.is_last_in_session).map(count_turns_after);
    let turns_between = boundaries.iter().filter(|boundary| !boundary.is_last_in_session).map(count_turns_after);
    let ended_within = SESSION_END_TURN_COUNTS
        .map(|bound| (bound, fraction_true(turns_after_last.clone().map(|turn_count| turn_count < bound))));
    let counts_per_session =
        history.sessions.iter().map(|session| session.iter_cycle_boundaries().count()).filter(|&count| count > 0);

    CompactionStats {
        count: boundaries.len(),
        compacted_session_count: counts_per_session.clone().count(),
        auto_compaction_share: fraction_true(known_trigger_compactions.map(|compaction| compaction.is_auto())),
        median_tokens_before: median_tokens(compactions.clone().filter_map(|compaction| compaction.tokens_before)),
        median_summary_tokens: median_tokens(compactions.filter_map(|compaction| compaction.summary_tokens)),
        known_duration_count: durations_seconds.clone().count(),
        median_duration_seconds: median(durations_seconds.clone()),
        p90_duration_seconds: quantile(durations_seconds.clone(), 0.9),
        max_duration_seconds: durations_seconds.clone().reduce(f64::max),
        total_duration_seconds: sum(durations_seconds),
        avoidable_wait_seconds: sum(avoidable_wait_seconds),
        median_cache_write_after: cache_write_after,
        median_cache_write_baseline: cache_write_baseline,
        cache_write_ratio: ratio(cache_write_after, cache_write_baseline),
        median_cache_read_before: usage_before.read_tokens,
        median_cache_read_third_turn: cache_read_third_turn,
        median_cache_read_by_turn: CACHE_READ_TURN_NUMBERS
            .map(|number| (number, get_usage_after(number).read_tokens))
            .into(),
        known_price_count: prices.sample_size,
        cache_refill_cost,
        saving_per_turn,
        median_cache_refill_dollars: median(refill_dollars),
        break_even_turns,
        curve_break_even_turn,
        cost_curve: curve,
        median_turns_after_last_compaction: median(turns_after_last),
        session_end_share_by_turns: ended_within.into(),
        median_turns_between_compactions: median(turns_between),
        break_even_share,
        median_count_per_session: median(counts_per_session.clone()),
        max_count_per_session: counts_per_session.max(),
    }
}

/// Returns the median cache write of a turn in the sessions that were never compacted.
fn compute_baseline_cache_write(history: &History) -> Option<Tokens> {
    let uncompacted_sessions = history.sessions.iter().filter(|session| session.compactions.is_empty());
    let turns = uncompacted_sessions.flat_map(|session| session.iter_included_turns());
    median_tokens(turns.map(|turn| turn.usage.cache_write))
}

/// Accumulates the cost of each turn after a compaction, until too few cycles are long enough for a median.
///
/// Without a compaction, every turn is assumed to have `baseline_usage`.
fn compute_cost_curve(
    boundaries: &[CycleBoundary],
    prices: &RelativePrices,
    baseline_usage: CacheUsage,
) -> Vec<CumulativeCost> {
    let Some(baseline_cost) = prices.compute_turn_cost(baseline_usage) else { return Vec::new() };
    let mut curve = Vec::new();
    let mut with_compaction = 0.0;
    for turn in 1..=MAX_CURVE_TURNS {
        let Some(turn_cost) = prices.compute_turn_cost(CacheUsage::from_turn_number(boundaries, turn)) else { break };
        with_compaction += turn_cost;
        curve.push(CumulativeCost { turn, with_compaction, without_compaction: baseline_cost * turn as f64 });
    }
    curve
}
