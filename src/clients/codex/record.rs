//! Parses the required fields of a Codex rollout record, and converts them to a session event.

use serde::Deserialize;
use serde_json::Value;

use super::{Codex, batch_results, event::RolloutEvent, message_parts, reader::RolloutReader};
use crate::{
    clients::records::{BatchResults, Record, RecordParser, RecordVisitor, SessionReader},
    domain::{
        event::{CompactionMarker, Event, ParsedRecord, ParsedResponse, RecordMetadata, RewindTarget},
        history::Usage,
        message_part::MessagePart,
        session::SessionMode,
    },
    util::{
        scanner::{self, JsonString, ScanResult, Scanner, equals_keyword},
        time::Time,
        tokens::{MAX_TOKENS, Tokens},
    },
};

/// The client estimates token counts with this ratio.
pub const BYTES_PER_TOKEN: usize = 4;
/// The client truncates a longer tool result before it counts the tokens.
const MAX_TOOL_RESULT_TOKENS: Tokens = 12_000;
/// The size of encrypted reasoning, minus the size of its plaintext.
const ENCRYPTION_OVERHEAD_BYTES: usize = 650;

#[derive(Default)]
pub struct RawRecord<'a> {
    record_type: Option<JsonString<'a>>,
    timestamp: Option<JsonString<'a>>,
    ordinal: Option<i64>,
    /// True for a compaction summary, which is logged as an assistant message.
    pub is_compaction_output: bool,
    pub payload: Payload<'a>,
}

#[derive(Default)]
pub struct Payload<'a> {
    payload_type: Option<JsonString<'a>>,
    id: Option<JsonString<'a>>,
    metadata: RecordMetadata<'a>,
    version: Option<JsonString<'a>>,
    is_sub_agent: bool,
    /// The thread that this file continues.
    base_thread_id: Option<JsonString<'a>>,
    /// The ordinal of the base thread's first record that is excluded.
    base_end_ordinal: Option<i64>,
    rolled_back_turn_count: Option<i64>,
    model: Option<JsonString<'a>>,
    effort: Option<JsonString<'a>>,
    response_id: Option<JsonString<'a>>,
    token_counts: TokenCounts,
    /// The thread's cumulative usage as raw JSON. Only this distinguishes a repeated `token_count` from a new one.
    total_usage: Option<JsonString<'a>>,
    includes_reasoning: bool,
    encrypted_content: Option<JsonString<'a>>,
    started_at_millis: Option<i64>,
    completed_at_millis: Option<i64>,
    pub role: Option<JsonString<'a>>,
    pub tool_name: Option<JsonString<'a>>,
    pub call_id: Option<JsonString<'a>>,
    pub tool_input: Option<JsonString<'a>>,
    pub message: Option<JsonString<'a>>,
    pub status: Option<JsonString<'a>>,
    item_type: Option<JsonString<'a>>,
    /// The total length of the texts in `content`.
    text_bytes: usize,

    // The remaining fields are raw JSON.
    error: &'a [u8],
    /// A string or a list of parts.
    pub content: &'a [u8],
    pub changes: &'a [u8],
    pub goal: &'a [u8],
    pub questions: &'a [u8],
    pub replacement_history: &'a [u8],
    pub item: &'a [u8],
}

#[derive(Clone, Copy, Default)]
struct TokenCounts {
    /// Includes `cache_read` and `cache_write`.
    input: Tokens,
    cache_read: Tokens,
    cache_write: Tokens,
    output: Tokens,
    reasoning: Tokens,
    total: Tokens,
}

impl RecordParser for Codex {
    fn parse_line<'a>(&self, line: &'a [u8], visit: RecordVisitor<'_, 'a>) -> ScanResult {
        scanner::for_each_object(line, RawRecord::parse_field, |record, start| visit(record, start))
    }

    fn create_reader(&self, saved_state: &Value) -> Option<Box<dyn SessionReader>> {
        Some(Box::new(RolloutReader::deserialize(saved_state).unwrap_or_default()))
    }

    fn get_record_prefix(&self) -> &'static [u8] {
        br#"{"timestamp":"#
    }

    fn parse_batch_results(&self, output: &str) -> BatchResults {
        batch_results::parse_output(output)
    }
}

impl<'a> Record<'a> for RawRecord<'a> {
    fn to_parsed_record(&self) -> Option<ParsedRecord<'a>> {
        Some(self.build_parsed_record(self.classify_event()))
    }

    fn for_each_part(&self, visit: &mut dyn FnMut(MessagePart<'a>)) {
        message_parts::for_each_part(self, visit);
    }
}

impl<'a> RawRecord<'a> {
    pub fn parse_field(&mut self, key: &[u8], value: &mut Scanner<'a>) {
        match key {
            b"type" => self.record_type = value.read_string(),
            b"timestamp" => self.timestamp = value.read_string(),
            b"ordinal" => self.ordinal = parse_unsigned(value),
            b"payload" => _ = value.read_object(|key, value| self.payload.parse_field(key, value)),
            b"metadata" => {
                let flag = value.read_field(b"compaction_output", |flag| Some(flag.read_bool()));
                self.is_compaction_output = flag.unwrap_or(false);
            }
            _ => {}
        }
    }

    /// Returns the `type` fields of the record, its payload and the payload's item. A missing one is empty.
    pub fn get_types(&self) -> [&'a [u8]; 3] {
        [self.record_type, self.payload.payload_type, self.payload.item_type]
            .map(|text| text.map_or(&[][..], JsonString::as_bytes))
    }

    /// Builds the client-independent record for `rollout_event`, without the state from earlier records.
    pub fn build_parsed_record(&self, rollout_event: RolloutEvent<'a>) -> ParsedRecord<'a> {
        let event = match rollout_event {
            RolloutEvent::Prompt => Event::Prompt,
            RolloutEvent::ModelOutput { .. } => Event::OutputGenerated,
            RolloutEvent::ResponseUsage { response, .. } => Event::Response(response),
            RolloutEvent::Compaction { .. } => Event::Compaction(CompactionMarker::default()),
            RolloutEvent::Rewind(target) => Event::Rewind(target),
            RolloutEvent::ApiError { is_context_overflow } => Event::ApiError { window_is_full: is_context_overflow },
            _ => Event::Other,
        };
        let mut metadata = self.payload.metadata;
        // Each turn runs in the directory that its `turn_context` names, which can change when a session is resumed.
        metadata.new_working_directory =
            metadata.working_directory.filter(|_| equals_keyword(self.record_type, "turn_context"));
        let time = self.timestamp.and_then(|timestamp| Time::from_rfc3339(timestamp.as_bytes()));
        ParsedRecord {
            sequence_number: self.ordinal,
            timestamp: time,
            raw_timestamp: self.timestamp,
            metadata,
            event,
            ..ParsedRecord::default()
        }
    }

    pub fn classify_event(&self) -> RolloutEvent<'a> {
        let payload = &self.payload;
        let [record_type, payload_type, item_type] = self.get_types();
        match record_type {
            b"session_meta" => payload.classify_session_metadata(),
            b"turn_context" => RolloutEvent::TurnContext { model: payload.model, effort: payload.effort },
            b"token_usage_record" if payload.token_counts.input > 0 => RolloutEvent::ResponseUsage {
                response: payload.to_response(),
                reasoning_tokens: payload.token_counts.reasoning,
            },
            b"compacted" => RolloutEvent::Compaction { summary_response_id: payload.response_id },
            b"response_item" => payload.classify_response_item(payload_type),
            b"event_msg" => payload.classify_event_message(payload_type, item_type),
            _ => RolloutEvent::Ignored,
        }
    }
}

impl<'a> Payload<'a> {
    fn parse_field(&mut self, key: &[u8], value: &mut Scanner<'a>) {
        match key {
            b"type" => self.payload_type = value.read_string(),
            b"id" => self.id = value.read_string(),
            b"cwd" => self.metadata.working_directory = value.read_string(),
            b"git" => self.metadata.branch = value.read_field(b"branch", Scanner::read_string),
            b"thread_name" => self.metadata.custom_title = value.read_string(),
            b"forked_from_id" => self.metadata.forked_from = value.read_string(),
            b"cli_version" => self.version = value.read_string(),
            b"source" => self.parse_source(value),
            b"turn_attribution" => {
                // A thread that `codex exec` started may be resumed in a terminal, where turns have no trigger.
                let trigger = value.read_field(b"turn_trigger", Scanner::read_string);
                self.metadata.entrypoint = classify_entrypoint(trigger.unwrap_or(JsonString::from_unescaped("user")));
            }
            b"history_base" => {
                value.read_object(|key, value| match key {
                    b"thread_id" => self.base_thread_id = value.read_string(),
                    b"end_ordinal_exclusive" => self.base_end_ordinal = parse_unsigned(value),
                    _ => {}
                });
            }
            b"num_turns" => self.rolled_back_turn_count = parse_unsigned(value),
            b"model" => self.model = value.read_string(),
            b"effort" => self.effort = value.read_string(),
            b"model_context_window" => {
                self.metadata.context_window = value.read_count(MAX_TOKENS).filter(|&window| window > 0)
            }
            b"response_id" | b"compaction_response_id" => self.response_id = value.read_string(),
            b"usage" | b"last_token_usage" => {
                let raw_usage = value.read_raw_value(|usage| {
                    usage.read_object(|key, value| self.token_counts.parse_field(key, value));
                });
                self.total_usage = self.total_usage.or(Some(JsonString::from_raw(raw_usage)));
            }
            b"total_token_usage" => self.total_usage = Some(JsonString::from_raw(value.read_raw_value(|_| {}))),
            b"last_usage_includes_reasoning" => self.includes_reasoning = value.read_bool(),
            b"info" => {
                value.read_object(|key, value| {
                    // Skipping a nested `info` bounds the recursion depth.
                    if key != b"info" {
                        self.parse_field(key, value);
                    }
                });
            }
            b"encrypted_content" => self.encrypted_content = value.read_string(),
            b"started_at_ms" => self.started_at_millis = parse_unsigned(value),
            b"completed_at_ms" => self.completed_at_millis = parse_unsigned(value),
            b"error" | b"codex_error_info" => self.error = value.read_raw_value(|_| {}),
            b"role" => self.role = value.read_string(),
            b"name" => self.tool_name = value.read_string(),
            b"call_id" => self.call_id = value.read_string(),
            b"arguments" | b"input" => self.tool_input = value.read_string(),
            b"message" => self.message = value.read_string(),
            b"content" | b"output" => {
                self.content = value
                    .read_raw_value(|content| for_each_text(content, |text| self.text_bytes += text.as_bytes().len()))
            }
            b"changes" => self.changes = value.read_raw_value(|_| {}),
            b"replacement_history" => self.replacement_history = value.read_raw_value(|_| {}),
            b"goal" => self.goal = value.read_raw_value(|_| {}),
            b"questions" => self.questions = value.read_raw_value(|_| {}),
            b"status" => self.status = value.read_string(),
            b"item" => {
                self.item = value.read_raw_value(|item| {
                    item.read_object(|key, value| match key {
                        b"type" => self.item_type = value.read_string(),
                        b"content" | b"changes" | b"status" => self.parse_field(key, value),
                        _ => {}
                    });
                });
            }
            _ => {}
        }
    }

    /// Parses `source`: a string for a top-level thread, or an object for a thread that the client spawned.
    fn parse_source(&mut self, source: &mut Scanner<'a>) {
        match source.read_string() {
            Some(entrypoint) => self.metadata.entrypoint = classify_entrypoint(entrypoint),
            None => _ = source.read_object(|key, _| self.is_sub_agent |= key == b"subagent" || key == b"internal"),
        }
    }

    fn classify_session_metadata(&self) -> RolloutEvent<'a> {
        let Some(id) = self.id else { return RolloutEvent::Ignored };
        let continues_same_thread = self.base_thread_id.is_some_and(|base_id| base_id.as_bytes() == id.as_bytes());
        match self.base_end_ordinal {
            Some(end_ordinal) if continues_same_thread => RolloutEvent::Rewind(RewindTarget::BeforeRecord(end_ordinal)),
            _ => RolloutEvent::SessionMetadata { id, version: self.version, is_sub_agent: self.is_sub_agent },
        }
    }

    fn classify_response_item(&self, payload_type: &[u8]) -> RolloutEvent<'a> {
        if payload_type == b"reasoning" {
            return RolloutEvent::Reasoning(self.estimate_reasoning_tokens());
        }
        if equals_keyword(self.role, "assistant") || payload_type.ends_with(b"_call") {
            return RolloutEvent::ModelOutput { tool_name: self.tool_name };
        }
        let max_tokens = if self.role.is_some() { MAX_TOKENS } else { MAX_TOOL_RESULT_TOKENS };
        let estimated_tokens = self.text_bytes.div_ceil(BYTES_PER_TOKEN) as Tokens;
        RolloutEvent::UnsentInput(estimated_tokens.min(max_tokens))
    }

    fn classify_event_message(&self, payload_type: &[u8], item_type: &[u8]) -> RolloutEvent<'a> {
        match payload_type {
            b"token_count" if self.token_counts.input > 0 => RolloutEvent::TokenCount {
                response: self.to_response(),
                reasoning_tokens: self.token_counts.reasoning,
                includes_reasoning: self.includes_reasoning,
            },
            b"token_count" if self.token_counts.total > 0 => RolloutEvent::ContextEstimate(self.token_counts.total),
            b"user_message" => RolloutEvent::Prompt,
            b"item_completed" if item_type == b"UserMessage" => RolloutEvent::Prompt,
            b"item_completed" if item_type == b"ContextCompaction" => {
                match (self.started_at_millis, self.completed_at_millis) {
                    (Some(start), Some(end)) if start <= end => RolloutEvent::CompactionDuration(end - start),
                    _ => RolloutEvent::Ignored,
                }
            }
            b"error" => self.to_api_error(),
            // `error` is absent or `null` if the turn succeeded.
            b"task_complete" if self.error.contains(&b'"') => self.to_api_error(),
            b"task_started" | b"turn_started" => RolloutEvent::TurnStarted,
            b"task_complete" | b"turn_complete" => RolloutEvent::TurnCompleted,
            b"thread_rolled_back" => {
                RolloutEvent::Rewind(RewindTarget::TurnCount(self.rolled_back_turn_count.unwrap_or(0)))
            }
            _ => RolloutEvent::Ignored,
        }
    }

    fn to_response(&self) -> ParsedResponse<'a> {
        let counts = self.token_counts;
        let cache_read = counts.cache_read.min(counts.input);
        let cache_write = counts.cache_write.min(counts.input - cache_read);
        let uncached_input = counts.input - cache_read - cache_write;
        let usage = Usage { input: uncached_input, cache_read, cache_write, output: counts.output, ..Usage::default() };
        ParsedResponse { id: self.response_id.or(self.total_usage), usage, ..ParsedResponse::default() }
    }

    /// Estimates the size from the Base64 ciphertext, as the client does. Returns `None` if it is missing or truncated.
    fn estimate_reasoning_tokens(&self) -> Option<Tokens> {
        let ciphertext_bytes = self.encrypted_content?.as_bytes().len() * 3 / 4;
        let plaintext_bytes = ciphertext_bytes.checked_sub(ENCRYPTION_OVERHEAD_BYTES)?;
        Some(plaintext_bytes.div_ceil(BYTES_PER_TOKEN) as Tokens)
    }

    fn to_api_error(&self) -> RolloutEvent<'a> {
        let is_context_overflow = memchr::memmem::find(self.error, b"context_window_exceeded").is_some();
        RolloutEvent::ApiError { is_context_overflow }
    }
}

impl TokenCounts {
    fn parse_field(&mut self, key: &[u8], value: &mut Scanner) {
        let count = match key {
            b"input_tokens" => &mut self.input,
            b"cached_input_tokens" => &mut self.cache_read,
            b"cache_write_input_tokens" => &mut self.cache_write,
            b"output_tokens" => &mut self.output,
            b"reasoning_output_tokens" => &mut self.reasoning,
            b"total_tokens" => &mut self.total,
            _ => return,
        };
        *count = value.read_count(MAX_TOKENS).unwrap_or(0);
    }
}

/// Calls `visit` with each text in `content`, which is a string or a list of parts. Images are skipped.
pub fn for_each_text<'a>(content: &mut Scanner<'a>, mut visit: impl FnMut(JsonString<'a>)) {
    match content.read_string() {
        Some(text) => visit(text),
        None => {
            _ = content
                .read_array(|part| part.read_field(b"text", Scanner::read_string).into_iter().for_each(&mut visit))
        }
    }
}

fn parse_unsigned(value: &mut Scanner) -> Option<i64> {
    if value.peek()?.is_ascii_digit() { value.read_count(i64::MAX / 2) } else { None }
}

/// Returns `entrypoint` with its session mode, or `None` if it is unknown.
fn classify_entrypoint(entrypoint: JsonString<'_>) -> Option<(JsonString<'_>, SessionMode)> {
    match entrypoint.as_bytes() {
        b"exec" | b"mcp" => Some((entrypoint, SessionMode::Batch)),
        b"cli" | b"vscode" | b"user" => Some((entrypoint, SessionMode::Interactive)),
        _ => None,
    }
}
