//! Deduplicates responses, and assigns each to its cycle.

use std::sync::Arc;

use super::{HistoryLookup, SessionReducer, decode_label};
use crate::{
    domain::{
        event::{ParsedRecord, ParsedResponse},
        history::{Key, RequestParameters, Response, compute_key, compute_scoped_key},
        session::{ContextDecrease, LastResponse, MIN_PLAUSIBLE_CONTEXT_TOKENS, ModelStats},
    },
    util::{scanner::JsonString, time::Time, tokens::Tokens},
};

/// The number of recent responses on which the growth forecast is based.
const MAX_GROWTH_SAMPLE_COUNT: usize = 20;
/// A smaller decrease is not checked for a rewind. Small decreases are frequent, and each check reads
/// the transcript backwards.
const MIN_REWIND_TOKENS: Tokens = 2_000;

impl SessionReducer {
    /// Applies `parsed_response`. `record` must be the record that was last passed to `apply_record`.
    pub fn apply_response(
        &mut self,
        record: &ParsedRecord,
        parsed_response: &ParsedResponse,
        history: &dyn HistoryLookup,
    ) {
        let response_key = match parsed_response.id {
            Some(id) => self.compute_response_key(id, parsed_response, record.timestamp, history),
            None => self.compute_fallback_key(self.record_offset),
        };
        let index = match self.response_indexes.get(&response_key) {
            Some(&index) => index,
            None => self.add_response(response_key, record, parsed_response, history),
        };
        merge_record(&mut self.responses[index], parsed_response, record.timestamp);
        self.refresh_last_response(index, record.timestamp);
        self.session.last_response_at = record.timestamp;
    }

    /// Removes the last response, `response_key`, which is not part of the conversation, and restores
    /// `previous_response`.
    pub fn retract_response(&mut self, response_key: Key, previous_response: Option<LastResponse>) {
        self.session.last_response = previous_response;
        self.session.response_count -= 1;
        self.session.cycle_state.cycle_response_count -= 1;
        self.responses.pop_if(|response| response.key == response_key);
        self.response_indexes.remove(&response_key);
        self.stale_response_keys.push(response_key);
    }

    /// Adds a response that is not yet in this batch, and returns its index in `responses`.
    fn add_response(
        &mut self,
        response_key: Key,
        record: &ParsedRecord,
        parsed_response: &ParsedResponse,
        history: &dyn HistoryLookup,
    ) -> usize {
        let stored_response = history.find_response(response_key);
        if stored_response.is_some() {
            self.stale_response_keys.push(response_key);
        }
        let response = match stored_response {
            Some(stored) if stored.file_generation == self.session.reducer_state.file_generation => stored,
            // A response from an earlier file generation keeps its sequence number and its cycle.
            outdated_response => {
                let sequence = outdated_response
                    .as_ref()
                    .map_or(self.session.reducer_state.next_sequence, |outdated| outdated.sequence);
                let mut response = self.build_response(parsed_response, response_key, sequence, record.timestamp);
                self.append_to_session(&mut response, record, parsed_response, history);
                if let Some(outdated) = outdated_response {
                    response.cycle = outdated.cycle;
                }
                response
            }
        };
        let index = self.responses.len();
        self.response_indexes.insert(response_key, index);
        self.responses.push(response);
        index
    }

    /// Computes the key of the response `id`.
    ///
    /// Some proxies give every response the same id, so a different context size in a later turn gets a different key.
    fn compute_response_key(
        &self,
        id: JsonString,
        parsed_response: &ParsedResponse,
        timestamp: Option<Time>,
        history: &dyn HistoryLookup,
    ) -> Key {
        let id_key = compute_scoped_key(id.as_bytes(), parsed_response.family_key);
        let Some(turn_start) =
            self.session.reducer_state.turn_started_at.filter(|&turn_start| Some(turn_start) <= timestamp)
        else {
            return id_key;
        };
        let is_different_response = |existing: &Response| {
            let is_from_earlier_turn = existing.timestamp.is_some_and(|time| time < turn_start);
            is_from_earlier_turn && existing.get_context_tokens() != parsed_response.usage.get_context_tokens()
        };
        let is_id_reused = match self.response_indexes.get(&id_key) {
            Some(&index) => is_different_response(&self.responses[index]),
            None => history.find_response(id_key).as_ref().is_some_and(is_different_response),
        };
        if is_id_reused { compute_key(&[id.as_bytes(), &turn_start.0.to_le_bytes()]) } else { id_key }
    }

    fn build_response(
        &self,
        parsed_response: &ParsedResponse,
        response_key: Key,
        sequence: i64,
        timestamp: Option<Time>,
    ) -> Response {
        let session = &self.session;
        let latency =
            timestamp.zip(session.last_activity).map(|(end, start)| end - start).filter(|&millis| millis >= 0);
        Response {
            key: response_key,
            sequence,
            file_generation: session.reducer_state.file_generation,
            cycle: session.cycle(),
            timestamp,
            parameters: self.resolve_parameters(parsed_response),
            usage: parsed_response.usage,
            extra_tokens: 0,
            cache_lifetime: session.last_response.and_then(|last_response| last_response.cache_lifetime),
            latency,
            duration: latency,
            tool_name: None,
            cache_miss_reason: None,
        }
    }

    /// Returns the request parameters of `parsed_response`. Shares the session's allocation if they are unchanged.
    fn resolve_parameters(&self, parsed_response: &ParsedResponse) -> Arc<RequestParameters> {
        let current = &self.session.parameters;
        let is_equal = |parsed: Option<JsonString>, current: &str| {
            parsed.map_or(&[][..], JsonString::as_bytes) == current.as_bytes()
        };
        if is_equal(parsed_response.model, &current.model)
            && is_equal(parsed_response.client_version, &current.client_version)
            && is_equal(parsed_response.effort, &current.effort)
            && is_equal(parsed_response.speed, &current.speed)
        {
            return Arc::clone(current);
        }
        let decode = |text: Option<JsonString>| text.map(decode_label).unwrap_or_default();
        Arc::new(RequestParameters {
            model: decode(parsed_response.model),
            client_version: decode(parsed_response.client_version),
            effort: decode(parsed_response.effort),
            speed: decode(parsed_response.speed),
        })
    }

    /// Assigns the new `response` to its cycle, and makes it the session's last response.
    fn append_to_session(
        &mut self,
        response: &mut Response,
        record: &ParsedRecord,
        parsed_response: &ParsedResponse,
        history: &dyn HistoryLookup,
    ) {
        self.session.response_count += 1;
        self.session.reducer_state.next_sequence = self.session.reducer_state.next_sequence.max(response.sequence + 1);
        if self.is_preserved_from_previous_cycle(response, record) {
            response.cycle -= 1;
            return;
        }
        let context_tokens = response.get_context_tokens();
        let is_same_model = response.parameters.model == self.session.parameters.model;
        if let Some(previous_response) = self.session.get_last_response_in_cycle().copied() {
            // An API gateway may double-count one response, so a size is confirmed only by two consecutive responses.
            let confirmed_tokens = previous_response.plausible_tokens.unwrap_or(0).min(context_tokens);
            self.session.cycle_state.confirmed_tokens = self.session.cycle_state.confirmed_tokens.max(confirmed_tokens);
            self.record_peak(self.session.cycle_state.confirmed_tokens);
            if let Some(previous_tokens) = previous_response.plausible_tokens
                && context_tokens >= MIN_PLAUSIBLE_CONTEXT_TOKENS
            {
                self.apply_size_change(response, record, parsed_response, previous_tokens, history);
            }
        }
        self.record_model(response, parsed_response);

        let session = &mut self.session;
        session.last_response = Some(LastResponse {
            key: response.key,
            sequence: response.sequence,
            offset: self.record_offset,
            timestamp: response.timestamp,
            context_tokens,
            plausible_tokens: session.get_plausible_context_tokens().filter(|_| is_same_model),
            cache_lifetime: response.cache_lifetime,
        });
        session.cycle_state.cycle_response_count += 1;
        if session.cycle_state.cycle_response_count == 1 {
            session.cycle_state.cycle_initial_tokens = context_tokens;
        }
        if context_tokens >= MIN_PLAUSIBLE_CONTEXT_TOKENS {
            session.reducer_state.are_tool_results_cleared = false;
        }
        session.unresolved_error = None;
        session.is_continued = false;
        session.response_turn_started_at = session.reducer_state.turn_started_at;
    }

    /// Records the change from `previous_tokens` as a rewind, an unmarked compaction, cleared tool results or growth.
    fn apply_size_change(
        &mut self,
        response: &mut Response,
        record: &ParsedRecord,
        parsed_response: &ParsedResponse,
        previous_tokens: Tokens,
        history: &dyn HistoryLookup,
    ) {
        let context_tokens = response.get_context_tokens();
        let session = &mut self.session;
        // Evaluated lazily, because it may read the transcript.
        let is_on_different_branch = || match parsed_response.follows_rewind {
            Some(follows_rewind) => follows_rewind,
            None => session
                .last_response
                .is_some_and(|previous| history.is_on_different_branch(record, self.record_offset, &previous)),
        };
        let build_decrease = |is_rewind| ContextDecrease {
            sequence: response.sequence,
            tokens_before: previous_tokens,
            tokens_after: context_tokens,
            is_rewind,
        };
        let may_have_unmarked_compactions = parsed_response.follows_rewind.is_none();
        let are_sizes_comparable =
            response.parameters.model == session.parameters.model && !session.reducer_state.are_tool_results_cleared;
        let regains_size_before_rewind = session.cycle_state.context_decrease.is_some_and(|decrease| {
            decrease.is_rewind && (previous_tokens + 1..=context_tokens).contains(&decrease.tokens_before)
        });

        if regains_size_before_rewind && is_on_different_branch() {
            // The branch that appeared abandoned continues, because two client processes alternately write this file.
            session.cycle_state.context_decrease = None;
        } else if previous_tokens - context_tokens >= MIN_REWIND_TOKENS && is_on_different_branch() {
            session.cycle_state.context_decrease = Some(build_decrease(true));
            // Growth on the abandoned branch does not predict growth on the new one.
            session.growth_samples.clear();
        } else if are_sizes_comparable && context_tokens * 2 < previous_tokens && may_have_unmarked_compactions {
            self.apply_unmarked_compaction(record, previous_tokens, history);
            response.cycle = self.session.cycle();
        } else if context_tokens * 4 < previous_tokens * 3 {
            session.cycle_state.context_decrease = Some(build_decrease(false));
        } else if are_sizes_comparable {
            self.record_growth(context_tokens - previous_tokens);
        }
    }

    /// Updates the session's model and request parameters. A model change completes the current limit observation.
    fn record_model(&mut self, response: &Response, parsed_response: &ParsedResponse) {
        let old_requested_model = self.session.requested_model.as_deref().map(str::as_bytes);
        let new_requested_model = parsed_response.requested_model.map(JsonString::as_bytes);
        let requested_model_differs = old_requested_model != new_requested_model;
        let are_both_known = old_requested_model.is_some() && new_requested_model.is_some();
        let has_model_changed =
            (requested_model_differs && are_both_known) || response.parameters.model != self.session.parameters.model;
        if has_model_changed && self.session.last_response.is_some() {
            self.completed_observations.extend(self.build_current_observation());
            self.session.cycle_state.confirmed_tokens = 0;
            self.session.model_change_sequence = Some(response.sequence);
        }
        if requested_model_differs {
            self.session.requested_model = parsed_response.requested_model.map(decode_label);
        }
        self.session.parameters = Arc::clone(&response.parameters);

        let reported_window = self.session.reported_window;
        let requests_large_window = parsed_response.requests_large_window;
        let stats = self.get_model_stats_mut();
        // Observations made with one context window do not apply to the other.
        if stats.requested_large_window != requests_large_window {
            *stats = ModelStats { requested_large_window: requests_large_window, ..ModelStats::default() };
        }
        stats.context_window = reported_window;
    }

    /// Returns whether `response` precedes the last compaction, although its record follows the marker.
    ///
    /// A copied transcript may list the preserved responses after the marker, with their old context size.
    fn is_preserved_from_previous_cycle(&self, response: &Response, record: &ParsedRecord) -> bool {
        let Some(compaction) = self.session.last_compaction.as_ref() else { return false };
        let is_older = response
            .timestamp
            .zip(compaction.timestamp)
            .is_some_and(|(response_time, compaction_time)| response_time < compaction_time);
        let has_old_size =
            compaction.tokens_before.is_some_and(|tokens_before| response.get_context_tokens() * 2 >= tokens_before);
        self.session.cycle_state.cycle_response_count == 0 && is_older && (record.is_copy || has_old_size)
    }

    fn record_growth(&mut self, growth_tokens: Tokens) {
        if self.session.growth_samples.len() == MAX_GROWTH_SAMPLE_COUNT {
            self.session.growth_samples.remove(0);
        }
        self.session.growth_samples.push(growth_tokens);
    }

    /// Copies `responses[index]` into the session's state, if it is the last response of the current cycle.
    fn refresh_last_response(&mut self, index: usize, record_time: Option<Time>) {
        let response = &self.responses[index];
        let session = &mut self.session;
        let Some(last_response) = &mut session.last_response else { return };
        if last_response.key != response.key || session.cycle_state.cycle_response_count <= 0 {
            return;
        }
        let context_tokens = response.get_context_tokens();
        if last_response.context_tokens != context_tokens {
            // If a proxy reuses one response id, a different size is the only sign of a new request.
            last_response.timestamp = last_response.timestamp.max(record_time);
        }
        last_response.context_tokens = context_tokens;
        last_response.cache_lifetime = response.cache_lifetime;
        if context_tokens >= MIN_PLAUSIBLE_CONTEXT_TOKENS {
            last_response.plausible_tokens = Some(context_tokens);
        }
        if session.cycle_state.cycle_response_count == 1 {
            self.update_last_compaction(|compaction| compaction.tokens_after = Some(context_tokens));
        }
    }
}

/// Merges one of the records of `response` into it. The usage of the last record replaces earlier values.
fn merge_record(response: &mut Response, parsed_response: &ParsedResponse, record_time: Option<Time>) {
    response.usage = parsed_response.usage;
    response.cache_lifetime = parsed_response.cache_lifetime.or(response.cache_lifetime);
    if let (Some(latency), Some(first_record_time), Some(record_time)) =
        (response.latency, response.timestamp, record_time)
    {
        response.duration = response.duration.max(Some(latency + (record_time - first_record_time)));
    }
    response.cache_miss_reason = parsed_response.cache_miss_reason.or(response.cache_miss_reason);
    if response.tool_name.is_none() {
        response.tool_name = parsed_response.tool_name.map(decode_label);
    }
}
