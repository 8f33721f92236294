//! Response latency and output rate, by model and context size.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::{
    history::{History, Turn},
    stats::median,
};
use crate::{clients::models, util::tokens::Tokens};

/// The lower bound of each context size bucket.
const BUCKET_START_TOKENS: [Tokens; 5] = [0, 50_000, 100_000, 200_000, 400_000];
/// In a shorter response, the time to the first token dominates the output rate.
const MIN_OUTPUT_TOKENS: Tokens = 300;

#[derive(Serialize)]
pub struct SpeedStats {
    pub model: String,
    #[serde(rename = "from_tokens")]
    pub bucket_start_tokens: Tokens,
    #[serde(rename = "to_tokens")]
    pub bucket_end_tokens: Option<Tokens>,
    #[serde(rename = "responses")]
    pub response_count: usize,
    /// The number of responses with at least `MIN_OUTPUT_TOKENS`, from which the rate is computed.
    #[serde(rename = "long_responses")]
    pub long_response_count: usize,
    pub median_tokens_per_second: Option<f64>,
    #[serde(rename = "median_wait_seconds")]
    pub median_latency_seconds: Option<f64>,
}

pub fn compute_speed_stats(history: &History) -> Vec<SpeedStats> {
    // Grouping by the raw model ID first avoids canonicalizing the ID of every turn.
    let mut turns_by_model_id = HashMap::<(&str, usize), Vec<&Turn>>::new();
    for turn in history.iter_included_turns().filter(|turn| turn.latency.is_some()) {
        let bucket_index = BUCKET_START_TOKENS.partition_point(|&start| start <= turn.get_context_tokens()) - 1;
        turns_by_model_id.entry((&turn.parameters.model, bucket_index)).or_default().push(turn);
    }
    let mut turns_by_model = BTreeMap::<(String, usize), Vec<&Turn>>::new();
    for ((model_id, bucket_index), turns) in turns_by_model_id {
        turns_by_model.entry((models::canonicalize_id(model_id), bucket_index)).or_default().extend(turns);
    }
    turns_by_model.into_iter().map(|((model, index), turns)| summarize_bucket(model, index, &turns)).collect()
}

fn summarize_bucket(model: String, bucket_index: usize, turns: &[&Turn]) -> SpeedStats {
    let output_rates: Vec<f64> = turns.iter().copied().filter_map(compute_tokens_per_second).collect();
    let median_latency_ms = median(turns.iter().filter_map(|turn| turn.latency));
    SpeedStats {
        model,
        bucket_start_tokens: BUCKET_START_TOKENS[bucket_index],
        bucket_end_tokens: BUCKET_START_TOKENS.get(bucket_index + 1).copied(),
        response_count: turns.len(),
        long_response_count: output_rates.len(),
        median_tokens_per_second: median(output_rates),
        median_latency_seconds: median_latency_ms.map(|latency_ms| latency_ms / 1e3),
    }
}

fn compute_tokens_per_second(turn: &Turn) -> Option<f64> {
    let duration_ms = turn.duration?;
    let is_measurable = duration_ms > 0 && turn.usage.output >= MIN_OUTPUT_TOKENS;
    is_measurable.then(|| turn.usage.output as f64 * 1e3 / duration_ms as f64)
}
