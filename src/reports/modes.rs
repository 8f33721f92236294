//! Compares batch sessions with interactive sessions.

use serde::Serialize;

use super::{
    history::{CycleBoundary, History, SessionHistory},
    stats::{fraction_true, median, median_tokens},
};
use crate::util::tokens::Tokens;

/// The inclusive turn count range of each bucket. The last has no upper bound.
const LENGTH_BUCKETS: [(usize, Option<usize>); 5] =
    [(0, Some(9)), (10, Some(16)), (17, Some(29)), (30, Some(59)), (60, None)];

#[derive(Serialize)]
pub struct ModeComparison {
    pub batch: ModeStats,
    pub interactive: ModeStats,
    pub batch_by_length: Vec<LengthBucket>,
}

#[derive(Serialize)]
pub struct ModeStats {
    #[serde(rename = "sessions")]
    pub session_count: usize,
    #[serde(rename = "compacted")]
    pub compacted_session_count: usize,
    pub compacted_share: Option<f64>,
    pub median_turns: Option<f64>,
    pub median_first_compaction_turn: Option<f64>,
    #[serde(rename = "median_first_before_tokens")]
    pub median_tokens_at_first_compaction: Option<Tokens>,
    pub median_dropped_tokens: Option<Tokens>,
}

#[derive(Serialize)]
pub struct LengthBucket {
    #[serde(rename = "from_turns")]
    pub min_turns: usize,
    #[serde(rename = "to_turns")]
    pub max_turns: Option<usize>,
    #[serde(rename = "sessions")]
    pub session_count: usize,
    #[serde(rename = "compacted")]
    pub compacted_session_count: usize,
    pub compacted_share: Option<f64>,
}

pub fn compare_modes(history: &History) -> ModeComparison {
    let (batch_sessions, interactive_sessions): (Vec<&SessionHistory>, Vec<&SessionHistory>) =
        history.sessions.iter().partition(|session_history| session_history.session.is_batch());
    let buckets =
        LENGTH_BUCKETS.map(|(from_turns, to_turns)| compute_length_bucket(&batch_sessions, from_turns, to_turns));
    ModeComparison {
        batch: compute_mode_stats(&batch_sessions),
        interactive: compute_mode_stats(&interactive_sessions),
        batch_by_length: buckets.into(),
    }
}

fn compute_length_bucket(sessions: &[&SessionHistory], from_turns: usize, to_turns: Option<usize>) -> LengthBucket {
    let turn_range = from_turns..=to_turns.unwrap_or(usize::MAX);
    let is_in_bucket = |session: &&SessionHistory| turn_range.contains(&session.iter_included_turns().count());
    let bucket_sessions: Vec<&SessionHistory> = sessions.iter().copied().filter(is_in_bucket).collect();
    let ModeStats { session_count: sessions, compacted_session_count: compacted, compacted_share, .. } =
        compute_mode_stats(&bucket_sessions);
    LengthBucket {
        min_turns: from_turns,
        max_turns: to_turns,
        session_count: sessions,
        compacted_session_count: compacted,
        compacted_share,
    }
}

fn compute_mode_stats(sessions: &[&SessionHistory]) -> ModeStats {
    let first_boundaries: Vec<_> =
        sessions.iter().filter_map(|session| session.iter_cycle_boundaries().next()).collect();
    let last_boundaries = sessions.iter().filter_map(|session| session.iter_cycle_boundaries().last());
    ModeStats {
        session_count: sessions.len(),
        compacted_session_count: first_boundaries.len(),
        compacted_share: fraction_true(sessions.iter().map(|session| session.has_included_compaction())),
        median_turns: median(sessions.iter().map(|session| session.iter_included_turns().count())),
        median_first_compaction_turn: median(first_boundaries.iter().map(count_preceding_turns)),
        median_tokens_at_first_compaction: median_tokens(
            first_boundaries.iter().filter_map(|boundary| boundary.compaction.tokens_before),
        ),
        median_dropped_tokens: median_tokens(last_boundaries.filter_map(|boundary| boundary.compaction.dropped_tokens)),
    }
}

/// Returns the number of turns from the start of the session to `boundary`.
fn count_preceding_turns(boundary: &CycleBoundary) -> usize {
    boundary.session_history.turns.partition_point(|turn| turn.cycle < boundary.compaction.cycle)
}
