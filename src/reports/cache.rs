//! Prompt cache rebuilds, by cause. A rebuild is a response that rewrites more than half of its context to the cache.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    history::{History, Turn},
    stats::sum,
};
use crate::{
    clients::models,
    domain::history::CacheMissReason,
    util::{time::Millis, tokens::Tokens},
};

#[derive(Serialize)]
pub struct CacheStats {
    /// The number of responses that are not the first of their cycle.
    #[serde(rename = "responses")]
    pub response_count: usize,
    #[serde(rename = "rebuilds")]
    pub rebuild_count: usize,
    /// The cost of all rebuilds, minus the cost of reading the same tokens from the cache.
    pub extra_dollars: Option<f64>,
    /// The cost of all responses with a known price.
    pub total_dollars: Option<f64>,
    pub unpriced_models: BTreeSet<String>,
    #[serde(rename = "causes")]
    pub totals_by_cause: Vec<RebuildTotals>,
}

#[derive(Serialize)]
pub struct RebuildTotals {
    pub cause: RebuildCause,
    pub count: usize,
    #[serde(rename = "tokens")]
    pub rewritten_tokens: Tokens,
    /// The cost of writing `rewritten_tokens` to the cache, minus the cost of reading them from it.
    pub extra_dollars: Option<f64>,
    #[serde(rename = "unpriced")]
    pub unpriced_count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RebuildCause {
    /// The time between two responses exceeded the cache lifetime.
    #[serde(rename = "pause")]
    CacheExpired,
    #[serde(rename = "model")]
    ModelChanged,
    #[serde(rename = "effort_or_speed")]
    EffortOrSpeedChanged,
    #[serde(rename = "client_version")]
    ClientVersionChanged,
    /// The tool definitions or the system prompt changed. They are the prefix of every request.
    #[serde(rename = "tools")]
    PrefixChanged,
    /// Earlier messages changed, for example by a rewind or by the removal of old tool results.
    #[serde(rename = "earlier_messages")]
    MessagesChanged,
    /// The response follows a user prompt, and no other cause applies.
    NewPrompt,
    Other,
}

struct Rebuild {
    rewritten_tokens: Tokens,
    extra_dollars: Option<f64>,
}

/// Returns `None` if the client does not record cache writes.
pub fn compute_cache_stats(history: &History) -> Option<CacheStats> {
    let default_lifetime = history.client_selection.client.default_cache_lifetime?;
    let mut rebuilds_by_cause = BTreeMap::<RebuildCause, Vec<Rebuild>>::new();
    for (previous, turn) in history.iter_turn_pairs() {
        // Tokens that were added after the previous response are written for the first time, and are not counted.
        let rewritten_tokens = turn.usage.cache_write.min(previous.get_context_tokens() - turn.usage.cache_read);
        if rewritten_tokens * 2 > turn.get_context_tokens() {
            let extra_dollars =
                turn.price.map(|price| rewritten_tokens as f64 * (price.cache_write - price.cache_read));
            let cause = classify_rebuild(previous, turn, default_lifetime);
            rebuilds_by_cause.entry(cause).or_default().push(Rebuild { rewritten_tokens, extra_dollars });
        }
    }
    let causes: Vec<_> = rebuilds_by_cause.iter().map(|(&cause, rebuilds)| sum_rebuilds(cause, rebuilds)).collect();
    let unpriced_turns = history.iter_included_turns().filter(|turn| turn.price.is_none());
    let unpriced_model_ids: BTreeSet<_> = unpriced_turns.map(|turn| &turn.parameters.model).collect();
    Some(CacheStats {
        response_count: history.iter_turn_pairs().count(),
        rebuild_count: causes.iter().map(|totals| totals.count).sum(),
        extra_dollars: sum(causes.iter().filter_map(|totals| totals.extra_dollars)),
        total_dollars: sum(history
            .iter_included_turns()
            .filter_map(|turn| Some(turn.price?.compute_cost(&turn.usage)))),
        unpriced_models: unpriced_model_ids.into_iter().map(|model_id| models::canonicalize_id(model_id)).collect(),
        totals_by_cause: causes,
    })
}

fn sum_rebuilds(cause: RebuildCause, rebuilds: &[Rebuild]) -> RebuildTotals {
    RebuildTotals {
        cause,
        count: rebuilds.len(),
        rewritten_tokens: rebuilds.iter().map(|rebuild| rebuild.rewritten_tokens).sum(),
        extra_dollars: sum(rebuilds.iter().filter_map(|rebuild| rebuild.extra_dollars)),
        unpriced_count: rebuilds.iter().filter(|rebuild| rebuild.extra_dollars.is_none()).count(),
    }
}

/// Returns the first cause that applies to the rebuild in `turn`.
fn classify_rebuild(previous: &Turn, turn: &Turn, default_lifetime: Millis) -> RebuildCause {
    let old_parameters = &previous.parameters;
    let new_parameters = &turn.parameters;
    let elapsed_ms = turn.timestamp.zip(previous.timestamp).map_or(0, |(time, previous_time)| time - previous_time);
    let has_loaded_tools = matches!(previous.tool_name.as_deref(), Some("Skill" | "ToolSearch"));
    let is_full_cache_miss = turn.usage.cache_read == 0 && previous.usage.cache_read > 0;
    let has_context_decreased =
        previous.get_context_tokens() - turn.get_context_tokens() > previous.get_context_tokens() / 10;

    if elapsed_ms > previous.cache_lifetime.unwrap_or(default_lifetime) {
        RebuildCause::CacheExpired
    } else if old_parameters.model != new_parameters.model {
        RebuildCause::ModelChanged
    } else if old_parameters.client_version != new_parameters.client_version {
        RebuildCause::ClientVersionChanged
    } else if old_parameters.effort != new_parameters.effort || old_parameters.speed != new_parameters.speed {
        RebuildCause::EffortOrSpeedChanged
    } else if turn.cache_miss_reason == Some(CacheMissReason::MessagesChanged) {
        RebuildCause::MessagesChanged
    } else if turn.cache_miss_reason == Some(CacheMissReason::PrefixChanged) || has_loaded_tools || is_full_cache_miss {
        RebuildCause::PrefixChanged
    } else if has_context_decreased {
        RebuildCause::MessagesChanged
    } else if previous.tool_name.is_none() && turn.usage.cache_read > 0 {
        RebuildCause::NewPrompt
    } else {
        RebuildCause::Other
    }
}
