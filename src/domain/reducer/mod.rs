//! Applies parsed records to a session's state, and collects the responses and compactions that they add or change.
//!
//! The result depends only on the records, not on how they are divided into batches.

mod compactions;
mod responses;
#[cfg(test)]
mod tests;

use super::{
    event::{Event, ParsedRecord, RecordMetadata},
    history::{Compaction, Key, KeyMap, LimitObservation, Response, compute_key},
    session::{ApiError, LastResponse, ModelStats, Session},
};
use crate::util::{
    scanner::JsonString,
    time::{Millis, SECOND, Time},
};

/// A pause of at least this duration between a response and the next prompt indicates a human user.
const MIN_HUMAN_PAUSE_MILLIS: Millis = 10 * SECOND;
/// A prompt that follows a response sooner than this does not start a new turn.
const MIN_TURN_PAUSE_MILLIS: Millis = SECOND;
/// A longer title, path or name is truncated, so that one record cannot bloat the database.
const MAX_LABEL_CHARS: usize = 4_096;

/// Gives the reducer access to the part of the session that precedes the current batch of records.
pub trait HistoryLookup {
    /// Returns the response that an earlier batch stored under `key`.
    fn find_response(&self, _key: Key) -> Option<Response> {
        None
    }

    /// Returns the compaction that an earlier batch stored under `key`.
    fn find_compaction(&self, _key: Key) -> Option<Compaction> {
        None
    }

    /// Returns whether `earlier_response` is not an ancestor of `record`, which starts at byte `offset`.
    /// That is the case after a rewind.
    fn is_on_different_branch(&self, record: &ParsedRecord, offset: u64, earlier_response: &LastResponse) -> bool;
}

/// The history for in-memory records in which every compaction has a marker.
/// Nothing is stored, and every decrease in context size is a rewind.
pub struct EmptyHistory;

impl HistoryLookup for EmptyHistory {
    fn is_on_different_branch(&self, _: &ParsedRecord, _: u64, _: &LastResponse) -> bool {
        true
    }
}

/// Processes one batch of a session's records.
#[derive(Default)]
pub struct SessionReducer {
    pub session: Session,
    pub responses: Vec<Response>,
    /// The keys of responses that an earlier batch stored, and that this batch replaces or retracts.
    pub stale_response_keys: Vec<Key>,
    pub compactions: Vec<Compaction>,
    /// The observations that a compaction or a model change completed in this batch.
    completed_observations: Vec<LimitObservation>,
    /// The byte offset of the last applied record.
    record_offset: u64,
    /// The index in `responses` for each response key.
    response_indexes: KeyMap<usize>,
    seen_compaction_keys: rustc_hash::FxHashSet<Key>,
}

impl SessionReducer {
    pub fn new(session: Session) -> Self {
        Self { session, ..Self::default() }
    }

    /// Discards this batch's rows up to and including `cutoff`. The session's context size and cycle are unaffected.
    pub fn discard_rows_until(&mut self, cutoff: Time) {
        self.responses.retain(|response| response.timestamp > Some(cutoff));
        self.compactions.retain(|compaction| compaction.timestamp > Some(cutoff));
        self.completed_observations.retain(|observation| observation.timestamp > cutoff);
    }

    /// Returns a limit observation for each cycle and model in this batch.
    pub fn iter_limit_observations(&self) -> impl Iterator<Item = LimitObservation> {
        let current_observation = if self.responses.is_empty() { None } else { self.build_current_observation() };
        self.completed_observations.iter().cloned().chain(current_observation)
    }

    /// Applies `record`, which starts at byte `offset` of the transcript.
    pub fn apply_record(&mut self, record: &ParsedRecord, offset: u64, history: &dyn HistoryLookup) {
        self.record_offset = offset;
        self.apply_metadata(&record.metadata);
        match &record.event {
            Event::Other | Event::OutputGenerated | Event::Rewind(_) => {}
            Event::Prompt => self.apply_prompt(record.timestamp),
            Event::Response(parsed_response) => self.apply_response(record, parsed_response, history),
            Event::Compaction(marker) => self.apply_compaction_marker(record, marker, history),
            Event::Summary => self.apply_summary(record, history),
            Event::Placeholder => self.apply_placeholder(),
            Event::WindowRaised(window_tokens) => self.session.cycle_state.raised_window = Some(*window_tokens),
            Event::ToolResultsCleared => self.session.reducer_state.are_tool_results_cleared = true,
            Event::ContinuedInOtherSession => self.session.is_continued = true,
            Event::ApiError { window_is_full } => {
                let error = ApiError { timestamp: record.timestamp };
                self.session.unresolved_error = Some(error);
                if *window_is_full {
                    self.session.last_overflow_error = Some(error);
                }
            }
        }
        self.session.last_activity = record.timestamp.or(self.session.last_activity);
    }

    fn apply_metadata(&mut self, metadata: &RecordMetadata) {
        let session = &mut self.session;
        if session.metadata.working_directory.is_none() {
            update_label(&mut session.metadata.working_directory, metadata.working_directory);
        }
        if metadata
            .new_working_directory
            .is_some_and(|directory| session.metadata.working_directory.as_deref() != Some(&directory.decode()))
        {
            update_label(&mut session.metadata.working_directory, metadata.new_working_directory);
            session.metadata.repository_root = None;
        }
        update_label(&mut session.metadata.custom_title, metadata.custom_title);
        update_label(&mut session.metadata.ai_title, metadata.ai_title);
        update_label(&mut session.metadata.branch, metadata.branch);
        update_label(&mut session.metadata.forked_from, metadata.forked_from);
        session.reported_window = metadata.context_window.or(session.reported_window);
        if let Some((entrypoint, mode)) = metadata.entrypoint {
            update_label(&mut session.metadata.entrypoint, Some(entrypoint));
            session.metadata.mode = mode;
        }
    }

    fn apply_prompt(&mut self, timestamp: Option<Time>) {
        let session = &mut self.session;
        let pause =
            timestamp.zip(session.last_response_at).map(|(prompt_time, response_time)| prompt_time - response_time);
        session.has_human_prompts |= pause.is_some_and(|pause| pause >= MIN_HUMAN_PAUSE_MILLIS);
        if pause.is_none_or(|pause| pause >= MIN_TURN_PAUSE_MILLIS) {
            session.reducer_state.turn_started_at = timestamp.or(session.reducer_state.turn_started_at);
        }
    }

    /// Builds the limit observation for the current cycle and model.
    /// Returns `None` if the cycle has no response, or if its last response has no timestamp.
    fn build_current_observation(&self) -> Option<LimitObservation> {
        let session = &self.session;
        let last_response = session.get_last_response_in_cycle()?;
        Some(LimitObservation {
            session_id: session.id.clone(),
            cycle: session.cycle(),
            model: session.get_effective_model().to_owned(),
            client_version: session.parameters.client_version.clone(),
            requested_large_window: session.get_model_stats().requested_large_window,
            was_window_raised: session.cycle_state.raised_window.is_some(),
            timestamp: last_response.timestamp?,
            confirmed_tokens: session.cycle_state.confirmed_tokens,
            peak_tokens: session.cycle_state.confirmed_tokens.max(last_response.context_tokens),
            compaction_tokens: None,
        })
    }

    /// Returns the statistics of the current model, and inserts defaults if it has none.
    pub fn get_model_stats_mut(&mut self) -> &mut ModelStats {
        let model = &self.session.parameters.model;
        let stats_by_model = &mut self.session.model_stats;
        // `entry` would clone the model name for every response.
        if !stats_by_model.contains_key(model) {
            stats_by_model.insert(model.clone(), ModelStats::default());
        }
        stats_by_model.get_mut(model).expect("the model was inserted above")
    }

    /// Computes a key for a record that has no id, from the session id and an offset or index `position`.
    fn compute_fallback_key(&self, position: u64) -> Key {
        compute_key(&[self.session.id.as_bytes(), &position.to_le_bytes()])
    }
}

/// Decodes `text`, and truncates it to `MAX_LABEL_CHARS`.
pub fn decode_label(text: JsonString) -> String {
    let text = text.decode();
    if text.len() <= MAX_LABEL_CHARS { text.into_owned() } else { text.chars().take(MAX_LABEL_CHARS).collect() }
}

/// Sets `field` to `new_value`, unless that is missing, empty or unchanged.
fn update_label(field: &mut Option<String>, new_value: Option<JsonString>) {
    if let Some(new_value) = new_value
        && !new_value.as_bytes().is_empty()
        && field.as_deref().map(str::as_bytes) != Some(new_value.as_bytes())
    {
        *field = Some(decode_label(new_value));
    }
}
