//! Infers from past sessions which default window and limit Claude Code gives this user.

use std::ops::RangeInclusive;

use super::{
    limit::{self, LARGE_WINDOW_TOKENS, SMALL_WINDOW_TOKENS},
    releases,
};
use crate::{
    domain::{
        history::LimitObservation,
        limit::{ObservedDefaults, is_significantly_below},
    },
    util::{
        time::{DAY, Millis, Time},
        tokens::Tokens,
    },
};

/// The server can change a user's defaults, so an older observation cannot raise the limit.
const MAX_OBSERVATION_AGE: Millis = 7 * DAY;

/// Infers the defaults for `model` from `observations`, which are ordered newest first.
pub fn infer_defaults(observations: &[LimitObservation], model: &str, now: Time) -> ObservedDefaults {
    let is_recent = |observation: &&LimitObservation| now - observation.timestamp < MAX_OBSERVATION_AGE;
    let model_observations = observations.iter().filter(|observation| observation.model == model);
    ObservedDefaults {
        has_large_window: model_observations.clone().filter(is_recent).find_map(detect_large_window).unwrap_or(false),
        uses_full_window: observations.iter().filter(is_recent).find_map(detect_full_window_use).unwrap_or(false),
        compaction_range: find_compaction_range(model_observations),
    }
}

/// Returns whether the observed cycle had the 1M window, or `None` if it is inconclusive.
///
/// A compaction between the two window sizes is inconclusive, because double-counted usage may have caused it.
fn detect_large_window(observation: &LimitObservation) -> Option<bool> {
    if observation.peak_tokens > SMALL_WINDOW_TOKENS {
        return Some(true);
    }
    let compaction_size = observation.compaction_tokens?;
    if is_near_max_limit(compaction_size) {
        Some(true)
    } else if is_significantly_below(SMALL_WINDOW_TOKENS, compaction_size) {
        None
    } else {
        Some(false)
    }
}

/// Returns whether the observed cycle could use the full 1M window, or `None` if it is inconclusive.
fn detect_full_window_use(observation: &LimitObservation) -> Option<bool> {
    let reduced_window = limit::get_reduced_default_window(&observation.model, &observation.client_version)?;
    let exceeded_reduced_limit = observation.confirmed_tokens > reduced_window - releases::get_latest_reserve_tokens();
    match observation.compaction_tokens {
        Some(compaction_size) => Some(is_near_max_limit(compaction_size)),
        None => exceeded_reduced_limit.then_some(true),
    }
}

fn is_near_max_limit(context_size: Tokens) -> bool {
    !is_significantly_below(context_size, LARGE_WINDOW_TOKENS - releases::get_latest_reserve_tokens())
}

/// Returns the range between the compaction sizes of the last two sessions that compacted.
///
/// Returns `None` if a later cycle exceeded both sizes.
fn find_compaction_range<'a>(
    observations: impl Iterator<Item = &'a LimitObservation> + Clone,
) -> Option<RangeInclusive<Tokens>> {
    let mut compactions =
        observations.clone().filter_map(|observation| Some((observation, observation.compaction_tokens?)));
    let (latest, latest_size) = compactions.next()?;
    let (_, previous_size) = compactions.find(|(observation, _)| observation.session_id != latest.session_id)?;
    let size_range = latest_size.min(previous_size)..=latest_size.max(previous_size);

    let mut later_observations = observations.take_while(|observation| observation.timestamp > latest.timestamp);
    let was_exceeded = later_observations.any(|observation| observation.confirmed_tokens > *size_range.end());
    (!was_exceeded).then_some(size_range)
}
