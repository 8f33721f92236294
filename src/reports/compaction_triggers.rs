//! The context sizes at which automatic compactions were triggered.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{history::History, stats::median_tokens};
use crate::{
    clients::models,
    util::{text, tokens::Tokens},
};

#[derive(Serialize)]
pub struct TriggerStats {
    pub groups: Vec<TriggerGroup>,
    /// The number of automatic compactions of idle sessions. These are independent of the limit, and in no group.
    #[serde(rename = "idle")]
    pub idle_compaction_count: usize,
}

/// The automatic compactions of one model on one client version.
#[derive(Serialize)]
pub struct TriggerGroup {
    pub model: String,
    #[serde(rename = "version")]
    pub client_version: String,
    #[serde(rename = "count")]
    pub compaction_count: usize,
    pub lowest_tokens: Option<Tokens>,
    pub median_tokens: Option<Tokens>,
    pub highest_tokens: Option<Tokens>,
}

pub fn compute_trigger_stats(history: &History) -> TriggerStats {
    let mut sizes_by_group = BTreeMap::<_, Vec<Tokens>>::new();
    let mut idle_count = 0;
    for boundary in history.iter_cycle_boundaries() {
        let compaction = boundary.compaction;
        if compaction.is_auto() && compaction.was_idle {
            idle_count += 1;
        }
        if compaction.is_triggered_by_limit()
            && let Some(last_turn) = boundary.turns_before.last()
            && let Some(context_tokens) = compaction.tokens_before
        {
            let version = &last_turn.parameters.client_version;
            // The parsed version is part of the key so that versions sort numerically.
            let group_key =
                (models::canonicalize_id(&last_turn.parameters.model), text::parse_version(version), version);
            sizes_by_group.entry(group_key).or_default().push(context_tokens);
        }
    }
    let groups = sizes_by_group.into_iter().map(|((model, _, version), sizes)| TriggerGroup {
        model,
        client_version: version.clone(),
        compaction_count: sizes.len(),
        lowest_tokens: sizes.iter().copied().min(),
        highest_tokens: sizes.iter().copied().max(),
        median_tokens: median_tokens(sizes),
    });
    TriggerStats { groups: groups.collect(), idle_compaction_count: idle_count }
}
