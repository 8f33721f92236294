//! Assembles responses, context sizes and compactions from a rollout, which logs each step of a turn separately.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{event::RolloutEvent, extra_tokens::ExtraTokenCounter, record::RawRecord};
use crate::{
    clients::records::SessionReader,
    domain::{
        event::{Event, ParsedRecord, ParsedResponse},
        history::{
            Compaction, CompactionTrigger, DetectionMethod, Key, RequestParameters, compute_key, compute_scoped_key,
        },
        reducer::{HistoryLookup, SessionReducer, decode_label},
        session::{LastResponse, Session, SessionOrigin},
    },
    util::{
        scanner::{self, JsonString, ScanResult},
        time::{Millis, SECOND},
        tokens::Tokens,
    },
};

/// A fork copies its parent's records in one batch, so the first gap of this length ends the copied records.
const MAX_COPIED_RECORD_INTERVAL: Millis = SECOND;

/// The database stores this as JSON with the session. A new field needs a default, and stored names must not change.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct RolloutReader {
    /// The key of the session id in the rollout's first `session_meta` record.
    #[serde(rename = "own_id")]
    session_key: Option<Key>,
    /// The key of the oldest session whose records this rollout copies, or else `session_key`.
    #[serde(rename = "family")]
    root_session_key: Key,
    is_sub_agent: bool,
    /// True while reading records that were copied from another session, with new timestamps.
    #[serde(rename = "is_copying")]
    is_reading_copies: bool,
    /// True between a rewind and the next response.
    is_rewound: bool,
    #[serde(rename = "is_prompted")]
    turn_has_prompt: bool,
    /// True if the last compaction preceded its turn's prompt, so that only a later record can show its trigger.
    #[serde(rename = "awaits_trigger")]
    is_trigger_pending: bool,
    /// The request parameters of the next response.
    #[serde(rename = "setup")]
    request_parameters: RequestParameters,
    /// The first tool that the next response calls.
    #[serde(rename = "tool")]
    first_tool_name: Option<String>,
    /// The context size in the last `ResponseUsage` event. A `TokenCount` event with the same size is a duplicate.
    #[serde(rename = "recorded")]
    last_usage_context_size: Option<Tokens>,
    /// The second-to-last response, and the session's context size just before the last response.
    #[serde(rename = "earlier")]
    previous_response: Option<(LastResponse, Tokens)>,
    /// The tokens that Codex adds to the last response's context size. Stored as `surplus`.
    #[serde(rename = "surplus")]
    extra_tokens: ExtraTokenCounter,
}

impl SessionReader for RolloutReader {
    fn apply_line(
        &mut self,
        line: &[u8],
        offset: u64,
        reducer: &mut SessionReducer,
        history: &dyn HistoryLookup,
    ) -> ScanResult {
        scanner::for_each_object(line, RawRecord::parse_field, |raw_record, start| {
            let event = raw_record.classify_event();
            let record = raw_record.build_parsed_record(event);
            let belongs_to_session = self.track_record_origin(event, &record, &mut reducer.session);
            if belongs_to_session {
                self.apply_event(event, &record, offset + start as u64, reducer, history);
                reducer.session.extra_tokens = Some(self.extra_tokens.compute_total());
            }
        })
    }

    fn serialize_state(&self) -> Value {
        json!(self)
    }
}

impl RolloutReader {
    /// Tracks which session `record` originates from. Returns whether it should be applied to `session`.
    fn track_record_origin(&mut self, event: RolloutEvent, record: &ParsedRecord, session: &mut Session) -> bool {
        if let RolloutEvent::SessionMetadata { id, version, is_sub_agent } = event {
            let session_key = compute_key(&[id.as_bytes()]);
            if self.session_key.is_none() {
                self.session_key = Some(session_key);
                self.root_session_key = session_key;
                self.is_sub_agent = is_sub_agent;
                session.metadata.origin =
                    record.timestamp.map(|time| SessionOrigin { started_at: time, has_copied_records: false });
            }
            if self.session_key != Some(session_key) {
                if session.response_count == 0 {
                    self.root_session_key = session_key;
                    session.metadata.origin =
                        session.metadata.origin.map(|origin| SessionOrigin { has_copied_records: true, ..origin });
                }
                self.is_reading_copies = true;
                return false;
            }
            self.request_parameters.client_version = version.map(decode_label).unwrap_or_default();
        }
        if let (Some(time), Some(previous_time)) = (record.timestamp, session.last_activity)
            && time - previous_time >= MAX_COPIED_RECORD_INTERVAL
        {
            self.is_reading_copies = false;
        }
        !self.is_sub_agent
    }

    fn apply_event(
        &mut self,
        event: RolloutEvent,
        record: &ParsedRecord,
        offset: u64,
        reducer: &mut SessionReducer,
        history: &dyn HistoryLookup,
    ) {
        // Responses and compactions need state from earlier records, so they are applied separately below.
        let stateless_event = match record.event {
            Event::Response(_) | Event::Compaction(_) => Event::Other,
            other => other,
        };
        reducer.apply_record(&ParsedRecord { event: stateless_event, ..*record }, offset, history);
        match event {
            RolloutEvent::Ignored | RolloutEvent::SessionMetadata { .. } | RolloutEvent::ApiError { .. } => {}
            RolloutEvent::Rewind(_) => self.is_rewound = true,
            RolloutEvent::TurnStarted => self.turn_has_prompt = false,
            RolloutEvent::TurnCompleted => {
                self.turn_has_prompt = false;
                self.resolve_pending_trigger(CompactionTrigger::Manual, reducer);
            }
            RolloutEvent::Prompt => {
                self.turn_has_prompt = true;
                self.extra_tokens.record_prompt();
                self.resolve_pending_trigger(CompactionTrigger::Auto, reducer);
            }
            RolloutEvent::TurnContext { model, effort } => {
                self.request_parameters.model = model.map(decode_label).unwrap_or_default();
                self.request_parameters.effort = effort.map(decode_label).unwrap_or_default();
            }
            RolloutEvent::ModelOutput { tool_name } => {
                self.extra_tokens.record_request();
                if self.first_tool_name.is_none() {
                    self.first_tool_name = tool_name.map(decode_label);
                }
            }
            RolloutEvent::Reasoning(tokens) => self.extra_tokens.record_reasoning(tokens),
            RolloutEvent::UnsentInput(tokens) => self.extra_tokens.unsent_input_tokens += tokens,
            RolloutEvent::ResponseUsage { response, reasoning_tokens } => {
                let is_new = self.apply_response(response, reasoning_tokens, record, reducer, history);
                if is_new {
                    self.last_usage_context_size = Some(response.usage.get_context_tokens());
                }
            }
            RolloutEvent::TokenCount { response, reasoning_tokens, includes_reasoning } => {
                self.extra_tokens.usage_includes_reasoning = includes_reasoning;
                reducer.session.extra_tokens = Some(self.extra_tokens.compute_total());
                let is_duplicate = self.last_usage_context_size == Some(response.usage.get_context_tokens());
                if is_duplicate {
                    return;
                }
                let is_new = self.apply_response(response, reasoning_tokens, record, reducer, history);
                if is_new {
                    self.last_usage_context_size = None;
                }
            }
            RolloutEvent::ContextEstimate(size) => match reducer.session.get_last_response_in_cycle() {
                Some(response) => self.extra_tokens = ExtraTokenCounter::from_estimate(size - response.context_tokens),
                None => reducer.update_last_compaction(|compaction| {
                    compaction.summary_tokens = compaction.summary_tokens.or(Some(size))
                }),
            },
            RolloutEvent::Compaction { summary_response_id } => {
                self.apply_compaction(summary_response_id, record, reducer, history);
            }
            RolloutEvent::CompactionDuration(duration) => {
                reducer.update_last_compaction(|compaction| compaction.duration = Some(duration));
            }
        }
    }

    /// Completes `response` with the state from earlier records and applies it. Returns false if it is a duplicate.
    fn apply_response(
        &mut self,
        response: ParsedResponse,
        reasoning_tokens: Tokens,
        record: &ParsedRecord,
        reducer: &mut SessionReducer,
        history: &dyn HistoryLookup,
    ) -> bool {
        self.resolve_pending_trigger(CompactionTrigger::Auto, reducer);
        let previous_response_count = reducer.session.response_count;
        let previous_response = reducer.session.last_response.zip(reducer.session.get_context_tokens());
        let complete_response = ParsedResponse {
            family_key: Some(self.root_session_key),
            follows_rewind: Some(self.is_rewound),
            model: Some(JsonString::from_unescaped(&self.request_parameters.model)),
            client_version: Some(JsonString::from_unescaped(&self.request_parameters.client_version)),
            effort: Some(JsonString::from_unescaped(&self.request_parameters.effort)),
            ..response
        };
        reducer.apply_response(record, &complete_response, history);
        if reducer.session.response_count == previous_response_count {
            return false;
        }
        self.previous_response = previous_response;
        self.is_rewound = false;
        self.extra_tokens.record_usage(response.usage.output, reasoning_tokens);
        reducer.session.extra_tokens = Some(self.extra_tokens.compute_total());
        if let Some(stored_response) = reducer.responses.last_mut() {
            stored_response.extra_tokens = reducer.session.sum_extra_tokens();
            stored_response.tool_name = self.first_tool_name.take();
            // Usage is logged after the response ends, so its timestamp gives neither latency nor duration.
            stored_response.latency = None;
            stored_response.duration = None;
        }
        true
    }

    fn apply_compaction(
        &mut self,
        summary_response_id: Option<JsonString>,
        record: &ParsedRecord,
        reducer: &mut SessionReducer,
        history: &dyn HistoryLookup,
    ) {
        let summary_key = summary_response_id.map(|id| compute_scoped_key(id.as_bytes(), Some(self.root_session_key)));
        let mut size_before = reducer.session.get_plausible_context_tokens();
        // The response that generated the summary is not part of the conversation, so it is reverted.
        if let Some(summary_key) = summary_key
            && reducer.session.get_last_response_in_cycle().is_some_and(|response| response.key == summary_key)
        {
            let (previous_response, previous_size) = self.previous_response.take().unzip();
            reducer.retract_response(summary_key, previous_response);
            size_before = previous_size;
        }
        // The key excludes the timestamp, because a copied record gets a new one.
        let last_response_key = reducer.session.last_response.map_or(0, |response| response.key);
        let key_parts = [self.root_session_key, last_response_key, reducer.session.compaction_count];
        let compaction = Compaction {
            key: compute_key(&[key_parts.map(i64::to_le_bytes).as_flattened()]),
            is_original: !self.is_reading_copies,
            was_idle: false,
            tokens_before: size_before,
            ..reducer.build_compaction(DetectionMethod::Metadata, record)
        };
        reducer.begin_cycle(compaction, history);
        self.extra_tokens.record_compaction();
        self.is_trigger_pending = true;
        if self.turn_has_prompt {
            self.resolve_pending_trigger(CompactionTrigger::Auto, reducer);
        }
    }

    /// Sets the `trigger` of the last compaction, if it is still unknown.
    ///
    /// A manual compaction is a turn by itself. An automatic one shares its turn with a prompt or a response.
    fn resolve_pending_trigger(&mut self, trigger: CompactionTrigger, reducer: &mut SessionReducer) {
        if !self.is_trigger_pending {
            return;
        }
        self.is_trigger_pending = false;
        let has_model_changed = reducer.session.last_response.is_some()
            && self.request_parameters.model != reducer.session.parameters.model;
        let trigger = match trigger {
            CompactionTrigger::Auto if has_model_changed => CompactionTrigger::ModelChange,
            trigger => trigger,
        };
        reducer.update_last_compaction(|compaction| compaction.trigger = Some(trigger));
        if let Some(size) = reducer.session.last_compaction.as_ref().and_then(Compaction::get_observed_limit) {
            reducer.get_model_stats_mut().compaction_tokens = Some(size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_state_round_trips_with_its_field_names() {
        let stored_state = json!({
            "own_id": 1, "family": 2, "is_sub_agent": true, "is_copying": true, "is_rewound": true,
            "is_prompted": true, "awaits_trigger": true, "setup": RequestParameters::default(), "tool": "shell",
            "recorded": 3, "earlier": null,
            "surplus": {
                "output": 4, "sent": 5, "unsent": 6, "earlier_reasoning": 7, "turn_reasoning": 8,
                "usage_includes_reasoning": true, "awaits_reasoning": true,
            },
        });

        let reader = RolloutReader::deserialize(&stored_state).unwrap();

        assert_eq!(reader.serialize_state(), stored_state);
    }
}
