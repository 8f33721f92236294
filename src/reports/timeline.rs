//! The time series of one session's context size, with its cycles and its largest increases.

use std::cmp::Reverse;

use anyhow::Result;
use serde::Serialize;

use crate::{
    db::Database,
    domain::{
        handoff::HandoffState,
        history::{Compaction, Response},
        session::{MIN_PLAUSIBLE_CONTEXT_TOKENS, Session},
    },
    util::{time::Time, tokens::Tokens},
};

const MAX_INCREASE_COUNT: usize = 5;

#[derive(Default)]
pub struct Timeline {
    pub points: Vec<TimelinePoint>,
    pub cycles: Vec<CycleStats>,
    pub largest_increases: Vec<ContextIncrease>,
}

#[derive(Serialize)]
pub struct TimelinePoint {
    /// The 1-based position of the response in the session.
    #[serde(rename = "response")]
    pub response_number: usize,
    #[serde(rename = "at")]
    pub time: Option<Time>,
    pub cycle: i64,
    pub model: String,
    pub context_tokens: Tokens,
    pub cache_read_tokens: Tokens,
    pub cache_write_tokens: Tokens,
    pub output_tokens: Tokens,
    #[serde(rename = "tool")]
    pub tool_name: Option<String>,
}

pub struct CycleStats {
    pub number: i64,
    pub response_count: usize,
    /// The exclusive end of the cycle in `Timeline::points`.
    pub end_index: usize,
    pub peak_tokens: Option<Tokens>,
    /// The compaction that ended the cycle.
    pub compaction: Option<Compaction>,
    pub handoff_state: Option<HandoffState>,
}

/// The growth of the context between two consecutive responses.
#[derive(Serialize)]
pub struct ContextIncrease {
    #[serde(rename = "response")]
    pub response_number: usize,
    #[serde(rename = "at")]
    pub time: Option<Time>,
    pub added_tokens: Tokens,
    pub context_tokens: Tokens,
    /// The first tool that the previous response called. Its result is part of `added_tokens`.
    #[serde(rename = "tool")]
    pub tool_name: Option<String>,
}

impl TimelinePoint {
    fn new(response_number: usize, response: Response) -> Self {
        Self {
            response_number,
            time: response.timestamp,
            cycle: response.cycle,
            model: response.parameters.model.clone(),
            context_tokens: response.get_context_tokens(),
            cache_read_tokens: response.usage.cache_read,
            cache_write_tokens: response.usage.cache_write,
            output_tokens: response.usage.output,
            tool_name: response.tool_name,
        }
    }
}

impl Timeline {
    pub fn load(database: &Database, session: &Session) -> Result<Self> {
        let mut responses = database.list_responses(&session.id)?;
        responses.sort_by_key(|response| response.cycle);
        let compactions = database.list_transcript_compactions(&session.id)?;

        let mut cycles = Vec::new();
        for cycle in 0..=session.cycle() {
            let start_index = responses.partition_point(|response| response.cycle < cycle);
            let end_index = responses.partition_point(|response| response.cycle <= cycle);
            // A compaction has the number of the cycle that it starts.
            let compaction_index = compactions.binary_search_by_key(&(cycle + 1), |(compaction, _)| compaction.cycle);
            cycles.push(CycleStats {
                number: cycle,
                response_count: end_index - start_index,
                end_index,
                peak_tokens: responses[start_index..end_index].iter().map(Response::get_context_tokens).max(),
                compaction: compaction_index.ok().map(|index| compactions[index].0.clone()),
                handoff_state: database.load_handoff_progress(&session.id, cycle)?.get_state(),
            });
        }
        let points: Vec<_> = responses
            .into_iter()
            .enumerate()
            .map(|(index, response)| TimelinePoint::new(index + 1, response))
            .collect();
        Ok(Self { largest_increases: find_largest_increases(&points), points, cycles })
    }

    /// Returns the points of the last `cycle_count` cycles.
    pub fn get_recent_points(&self, cycle_count: usize) -> &[TimelinePoint] {
        let preceding_cycle = self.cycles.iter().rev().nth(cycle_count);
        &self.points[preceding_cycle.map_or(0, |cycle| cycle.end_index)..]
    }

    /// Yields the last point before each compaction.
    pub fn iter_compaction_points(&self) -> impl Iterator<Item = &TimelinePoint> {
        let ended_cycles = self.cycles.iter().filter(|cycle| cycle.compaction.is_some() && cycle.response_count > 0);
        ended_cycles.map(|cycle| &self.points[cycle.end_index - 1])
    }

    pub fn get_peak_tokens(&self) -> Option<Tokens> {
        self.cycles.iter().filter_map(|cycle| cycle.peak_tokens).max()
    }
}

/// Reduces `points` to about `max_count`, preserving both end points and the minimum and maximum of each bucket.
pub fn downsample_points(points: &[TimelinePoint], max_count: usize) -> Vec<&TimelinePoint> {
    let bucket_count = (max_count / 2).max(1);
    let bucket_size = points.len().div_ceil(bucket_count).max(1);
    let mut selected_points = Vec::new();
    for bucket in points.chunks(bucket_size) {
        selected_points.extend(bucket.iter().min_by_key(|point| point.context_tokens));
        selected_points.extend(bucket.iter().max_by_key(|point| point.context_tokens));
    }
    selected_points.extend(points.first());
    selected_points.extend(points.last());
    selected_points.sort_by_key(|point| point.response_number);
    selected_points.dedup_by_key(|point| point.response_number);
    selected_points
}

fn find_largest_increases(points: &[TimelinePoint]) -> Vec<ContextIncrease> {
    let mut candidates = Vec::new();
    for (previous, point) in points.iter().zip(points.iter().skip(1)) {
        let added_tokens = point.context_tokens - previous.context_tokens;
        if previous.cycle == point.cycle && previous.context_tokens >= MIN_PLAUSIBLE_CONTEXT_TOKENS && added_tokens > 0
        {
            candidates.push((added_tokens, previous, point));
        }
    }
    candidates.sort_by_key(|&(added_tokens, ..)| Reverse(added_tokens));
    candidates
        .into_iter()
        .take(MAX_INCREASE_COUNT)
        .map(|(added_tokens, previous, point)| ContextIncrease {
            response_number: point.response_number,
            time: point.time,
            added_tokens,
            context_tokens: point.context_tokens,
            tool_name: previous.tool_name.clone(),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_points(context_sizes: &[Tokens]) -> Vec<TimelinePoint> {
        let build_point = |(index, &context_tokens): (usize, &Tokens)| TimelinePoint {
            response_number: index + 1,
            time: None,
            cycle: 0,
            model: String::new(),
            context_tokens,
            cache_read_tokens: 0,
            cache_write_tokens: 0,
            output_tokens: 0,
            tool_name: None,
        };
        context_sizes.iter().enumerate().map(build_point).collect()
    }

    #[test]
    fn downsampling_preserves_end_points_and_extremes() {
        let points = build_points(&[30, 40, 90, 10, 20, 50]);

        let sizes: Vec<_> = downsample_points(&points, 2).iter().map(|point| point.context_tokens).collect();

        assert_eq!(sizes, [30, 90, 10, 50]);
    }

    #[test]
    fn sorts_increases_by_size_and_skips_decreases() {
        let points = build_points(&[50_000, 51_000, 49_000, 60_000]);

        let added_tokens: Vec<_> =
            find_largest_increases(&points).iter().map(|increase| increase.added_tokens).collect();

        assert_eq!(added_tokens, [11_000, 1_000]);
    }
}
