//! Detects a compaction loop, in which each summary leaves the context so full that it is compacted again immediately.

use super::history::Compaction;
use crate::util::time::{MINUTE, Millis, Time};

/// A cycle that starts more than half full and ends within this duration is part of a loop.
pub const MAX_LOOP_CYCLE_MILLIS: Millis = 10 * MINUTE;

/// Counts the consecutive loop cycles that end with the last of `compactions`, which are ordered oldest first.
///
/// Returns 0 if the loop has ended by `now`.
pub fn count_loop_cycles(compactions: &[Compaction], now: Time) -> i64 {
    if !compactions.last().is_some_and(|last_compaction| can_loop_continue(last_compaction, now)) {
        return 0;
    }
    compactions.windows(2).rev().take_while(|pair| is_loop_cycle(&pair[0], &pair[1])).count() as i64
}

/// Returns whether `compaction` is recent and did not halve the context.
fn can_loop_continue(compaction: &Compaction, now: Time) -> bool {
    let is_recent = compaction.timestamp.is_some_and(|timestamp| now - timestamp < MAX_LOOP_CYCLE_MILLIS);
    let has_halved_context =
        compaction.tokens_after.zip(compaction.tokens_before).is_some_and(|(after, before)| after * 2 <= before);
    is_recent && !has_halved_context
}

/// Returns whether the cycle between the compactions `start` and `end` is part of a loop.
fn is_loop_cycle(start: &Compaction, end: &Compaction) -> bool {
    let is_short = start
        .timestamp
        .zip(end.timestamp)
        .is_some_and(|(start_time, end_time)| end_time - start_time < MAX_LOOP_CYCLE_MILLIS);
    let started_half_full = start
        .tokens_after
        .zip(end.tokens_before)
        .is_some_and(|(initial_tokens, final_tokens)| initial_tokens * 2 > final_tokens);
    start.is_triggered_by_limit() && end.is_triggered_by_limit() && is_short && started_half_full
}
