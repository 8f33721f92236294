//! The share of facts that compaction summaries kept, aggregated from the counts that `summary_retention` stores.

use serde::Serialize;

use super::{
    history::{History, SessionHistory},
    stats::ratio,
};
use crate::{
    db::{Database, Result, retention_cache::SummaryFactCounts},
    domain::facts::FactKind,
    util::time::{MINUTE, Millis},
};

const MIN_RELIABLE_FACT_COUNT: usize = 30;
/// The maximum difference between the timestamps of a summary and of its compaction.
const MAX_SUMMARY_TIME_DIFFERENCE_MS: Millis = 5 * MINUTE;

#[derive(Default, Serialize)]
pub struct SummaryLossStats {
    /// The number of compactions with an existing transcript, a readable summary and at least one fact.
    #[serde(rename = "compactions")]
    pub compaction_count: usize,
    #[serde(rename = "items")]
    pub fact_count: usize,
    pub kept_share: Option<f64>,
    #[serde(rename = "kinds")]
    pub stats_by_kind: Vec<FactKindStats>,
}

#[derive(Serialize)]
pub struct FactKindStats {
    pub kind: FactKind,
    #[serde(rename = "items")]
    pub fact_count: usize,
    #[serde(rename = "kept")]
    pub kept_count: usize,
    pub kept_share: Option<f64>,
}

impl SummaryLossStats {
    /// Returns `kept_share` if it is based on at least `MIN_RELIABLE_FACT_COUNT` facts.
    pub fn get_reliable_kept_share(&self) -> Option<f64> {
        self.kept_share.filter(|_| self.fact_count >= MIN_RELIABLE_FACT_COUNT)
    }
}

/// Aggregates the fact counts that are stored in `database`. Reads no transcript.
pub fn load_losses(history: &History, database: &Database) -> Result<SummaryLossStats> {
    let mut summaries: Vec<SummaryFactCounts> = Vec::new();
    for session_history in &history.sessions {
        if !session_history.has_included_compaction() || !session_history.transcript_path.exists() {
            continue;
        }
        for summary in database.load_retention_cache(&session_history.session)?.summaries {
            if has_facts(&summary) && is_summary_included(&summary, session_history) {
                summaries.push(summary);
            }
        }
    }

    let mut kinds = Vec::new();
    for (index, kind) in FactKind::ALL.into_iter().enumerate() {
        let kept_count: usize = summaries.iter().map(|summary| summary.retained_counts[index]).sum();
        let dropped_count: usize = summaries.iter().map(|summary| summary.dropped_counts[index]).sum();
        let fact_count = kept_count + dropped_count;
        let kept_share = ratio(Some(kept_count), Some(fact_count));
        kinds.push(FactKindStats { kind, fact_count, kept_count, kept_share });
    }
    let kept_count: usize = kinds.iter().map(|stats| stats.kept_count).sum();
    let fact_count: usize = kinds.iter().map(|stats| stats.fact_count).sum();
    let kept_share = ratio(Some(kept_count), Some(fact_count));
    Ok(SummaryLossStats { compaction_count: summaries.len(), fact_count, kept_share, stats_by_kind: kinds })
}

fn has_facts(summary: &SummaryFactCounts) -> bool {
    summary.retained_counts.iter().chain(&summary.dropped_counts).any(|&count| count > 0)
}

/// Matches `summary` to a compaction by timestamp. Returns true if there is a match and that compaction is included.
fn is_summary_included(summary: &SummaryFactCounts, session_history: &SessionHistory) -> bool {
    let Some(summary_time) = summary.timestamp else { return false };
    let candidates = session_history.compactions.iter().filter_map(|entry| {
        let difference_ms = (entry.compaction.timestamp? - summary_time).abs();
        Some((difference_ms, entry.is_included))
    });
    candidates
        .min()
        .is_some_and(|(difference_ms, is_included)| is_included && difference_ms <= MAX_SUMMARY_TIME_DIFFERENCE_MS)
}
