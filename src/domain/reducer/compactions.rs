//! Starts a new cycle at each compaction, which is detected from a marker, a summary or a decrease in context size.

use super::{HistoryLookup, SessionReducer, decode_label};
use crate::{
    domain::{
        event::{CompactionMarker, ParsedRecord},
        history::{Compaction, DetectionMethod, LimitObservation, compute_key},
    },
    util::{
        scanner::JsonString,
        time::{MINUTE, Millis},
        tokens::Tokens,
    },
};

/// After this duration of inactivity, a client may compact a session whose context is not full.
const MIN_IDLE_COMPACTION_MILLIS: Millis = 50 * MINUTE;

impl SessionReducer {
    pub(super) fn apply_compaction_marker(
        &mut self,
        record: &ParsedRecord,
        marker: &CompactionMarker,
        history: &dyn HistoryLookup,
    ) {
        let defaults = self.build_compaction(DetectionMethod::Metadata, record);
        let compaction = Compaction {
            trigger: marker.trigger.map(|name| decode_label(name).as_str().into()),
            duration: marker.duration,
            tokens_before: marker.tokens_before.or(defaults.tokens_before),
            summary_tokens: marker.summary_tokens,
            dropped_tokens: marker.dropped_tokens,
            ..defaults
        };
        self.session.reducer_state.is_summary_expected = true;
        self.begin_cycle(compaction, history);
    }

    pub(super) fn apply_summary(&mut self, record: &ParsedRecord, history: &dyn HistoryLookup) {
        let follows_marker = std::mem::take(&mut self.session.reducer_state.is_summary_expected);
        if follows_marker || self.session.cycle_state.cycle_response_count == 0 {
            return;
        }
        let compaction = self.build_compaction(DetectionMethod::Summary, record);
        self.begin_cycle(compaction, history);
    }

    pub(super) fn apply_placeholder(&mut self) {
        let follows_marker = std::mem::take(&mut self.session.reducer_state.is_summary_expected);
        if follows_marker {
            self.update_last_compaction(|compaction| compaction.detected_by = DetectionMethod::Placeholder);
        }
    }

    pub(super) fn apply_unmarked_compaction(
        &mut self,
        record: &ParsedRecord,
        tokens_before: Tokens,
        history: &dyn HistoryLookup,
    ) {
        let compaction = Compaction {
            tokens_before: Some(tokens_before),
            ..self.build_compaction(DetectionMethod::SizeDecrease, record)
        };
        self.begin_cycle(compaction, history);
    }

    /// Builds a compaction at `record`, with the fields that can be derived from the session's state.
    pub fn build_compaction(&self, detected_by: DetectionMethod, record: &ParsedRecord) -> Compaction {
        let session = &self.session;
        let compaction_key = match record.id.or(record.get_response_id()) {
            Some(id) => compute_key(&[id.as_bytes(), record.raw_timestamp.map_or(&[][..], JsonString::as_bytes)]),
            None => self.compute_fallback_key(session.compaction_count as u64),
        };
        let last_response_time = session.last_response.and_then(|last_response| last_response.timestamp);
        let idle_duration = record.timestamp.zip(last_response_time).map(|(end, start)| end - start);
        Compaction {
            key: compaction_key,
            file_generation: session.reducer_state.file_generation,
            cycle: session.cycle() + 1,
            is_original: session.response_count > 0 && !record.is_copy,
            timestamp: record.timestamp.or(session.last_activity),
            detected_by,
            trigger: None,
            was_idle: idle_duration.is_some_and(|duration| duration >= MIN_IDLE_COMPACTION_MILLIS),
            duration: None,
            tokens_before: session
                .get_plausible_context_tokens()
                .or(session.get_last_response_in_cycle().map(|last_response| last_response.context_tokens)),
            tokens_after: None,
            summary_tokens: None,
            dropped_tokens: None,
        }
    }

    /// Starts the cycle that follows `compaction`. Does nothing if this file generation already has that compaction.
    pub fn begin_cycle(&mut self, mut compaction: Compaction, history: &dyn HistoryLookup) {
        let is_new_in_batch = self.seen_compaction_keys.insert(compaction.key);
        if !is_new_in_batch {
            return;
        }
        let stored_compaction = history.find_compaction(compaction.key);
        if stored_compaction.as_ref().is_some_and(|stored| stored.file_generation == compaction.file_generation) {
            return;
        }
        self.end_cycle(&compaction);
        match stored_compaction {
            // A compaction from an earlier file generation keeps its cycle number.
            Some(stored) => compaction.cycle = stored.cycle,
            None => self.session.cycle_state.highest_cycle = compaction.cycle,
        }
        let session = &mut self.session;
        session.compaction_count += 1;
        session.cycle_state.cycle_start_offsets = [session.cycle_state.cycle_start_offsets[1], self.record_offset];
        session.cycle_state.cycle_response_count = 0;
        session.cycle_state.confirmed_tokens = 0;
        session.reducer_state.are_tool_results_cleared = false;
        session.cycle_state.raised_window = None;
        session.cycle_state.previous_cycle_decrease = session.cycle_state.context_decrease.take();
        session.reducer_state.turn_started_at = compaction.timestamp;
        session.last_compaction = Some(compaction.clone());
        self.upsert_compaction(compaction);
    }

    /// Records the peak context size and the observed limit of the cycle that `compaction` ends.
    fn end_cycle(&mut self, compaction: &Compaction) {
        let Some(last_response) = self.session.last_response else { return };
        // A size that triggered a compaction is unconfirmed, and may have been double-counted by an API gateway.
        let is_last_size_confirmed = !compaction.is_auto() && compaction.detected_by != DetectionMethod::SizeDecrease;
        let peak_tokens = if is_last_size_confirmed {
            self.session.cycle_state.confirmed_tokens.max(last_response.context_tokens)
        } else {
            self.session.cycle_state.confirmed_tokens
        };
        if self.session.cycle_state.cycle_response_count > 0 {
            self.record_peak(peak_tokens);
        }
        let observed_limit = compaction.get_observed_limit();
        if observed_limit.is_some() && self.session.cycle_state.raised_window.is_none() {
            self.get_model_stats_mut().compaction_tokens = observed_limit;
        }
        if let Some(observation) = self.build_current_observation() {
            self.completed_observations.push(LimitObservation {
                peak_tokens,
                compaction_tokens: observed_limit.filter(|_| compaction.is_original),
                ..observation
            });
        }
    }

    pub(super) fn record_peak(&mut self, context_tokens: Tokens) {
        let stats = self.get_model_stats_mut();
        stats.peak_tokens = stats.peak_tokens.max(context_tokens);
    }

    /// Applies `update` to the last compaction, to add values that only later records contain.
    pub fn update_last_compaction(&mut self, update: impl FnOnce(&mut Compaction)) {
        if let Some(compaction) = &mut self.session.last_compaction {
            update(compaction);
            let compaction = compaction.clone();
            self.upsert_compaction(compaction);
        }
    }

    /// Appends `compaction` to the batch, or replaces the batch's last compaction if that has the same key.
    fn upsert_compaction(&mut self, compaction: Compaction) {
        self.compactions.pop_if(|last_compaction| last_compaction.key == compaction.key);
        self.compactions.push(compaction);
    }
}
