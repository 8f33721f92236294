//! Parses the required fields of a Claude Code transcript record, and converts them to a session event.

use super::{ClaudeCode, batch_results, hooks::classify_entrypoint, message_parts, tool_results};
use crate::{
    clients::{
        models,
        records::{BatchResults, Record, RecordParser, RecordVisitor},
    },
    domain::{
        event::{CompactionMarker, Event, PLACEHOLDER_PREFIX, ParsedRecord, ParsedResponse, RecordMetadata},
        history::{CacheMissReason, Usage},
        message_part::MessagePart,
    },
    util::{
        scanner::{self, JsonString, ScanResult, Scanner, equals_keyword},
        time::{DAY, HOUR, MINUTE, Millis, Time},
        tokens::{self, MAX_TOKENS, Tokens},
    },
};

// The two lifetimes of the prompt cache.
pub const SHORT_CACHE_LIFETIME: Millis = 5 * MINUTE;
const LONG_CACHE_LIFETIME: Millis = HOUR;

#[derive(Default)]
pub struct RawRecord<'a> {
    pub record_type: Option<JsonString<'a>>,
    pub subtype: Option<JsonString<'a>>,
    uuid: Option<JsonString<'a>>,
    parent_uuid: Option<JsonString<'a>>,
    /// The record that precedes a compaction boundary, which has no `parent_uuid`.
    logical_parent_uuid: Option<JsonString<'a>>,
    timestamp: Option<JsonString<'a>>,
    metadata: RecordMetadata<'a>,
    pub version: Option<JsonString<'a>>,
    requested_model: Option<JsonString<'a>>,
    requested_cache_lifetime: Option<JsonString<'a>>,
    effort: Option<JsonString<'a>>,
    tag: Option<JsonString<'a>>,
    /// The top-level `content` of a system record or a queue operation.
    pub content: Option<JsonString<'a>>,
    pub prompt_source: Option<JsonString<'a>>,
    pub queue_operation: Option<JsonString<'a>>,
    /// The ids of the records that a compaction kept verbatim.
    pub preserved_ids: Vec<JsonString<'a>>,
    is_copy: bool,
    /// True if an instant compaction wrote this record again, with a new id.
    is_duplicate: bool,
    is_sidechain: bool,
    pub is_summary: bool,
    pub is_meta: bool,
    pub is_api_error: bool,
    /// True if the client denied the tool call.
    pub is_denied: bool,
    /// True if the user stopped the tool call while it was running.
    pub was_stopped: bool,
    /// A plan that the user accepted into a new session.
    pub plan: Option<JsonString<'a>>,
    /// The text that the user typed when accepting `plan`.
    pub plan_feedback: Option<JsonString<'a>>,
    compaction_metadata: Option<CompactionMarker<'a>>,
    pub message: Message<'a>,
    // Raw JSON, which is parsed only when the message parts are needed.
    pub origin: &'a [u8],
    pub attachment: &'a [u8],
    pub tool_result: &'a [u8],
}

#[derive(Default)]
pub struct Message<'a> {
    id: Option<JsonString<'a>>,
    model: Option<JsonString<'a>>,
    usage: Usage,
    speed: Option<JsonString<'a>>,
    first_tool_name: Option<JsonString<'a>>,
    last_text: Option<JsonString<'a>>,
    has_tool_result: bool,
    cache_miss_reason: Option<CacheMissReason>,
    /// Raw JSON: a string or a list of content blocks.
    pub content: &'a [u8],
}

impl RecordParser for ClaudeCode {
    fn parse_line<'a>(&self, line: &'a [u8], visit: RecordVisitor<'_, 'a>) -> ScanResult {
        scanner::for_each_object(line, RawRecord::parse_field, |record, start| visit(record, start))
    }

    /// Ignores `isSidechain`, which is set on every record of a sub-agent's transcript.
    fn parse_sub_agent_line<'a>(&self, line: &'a [u8], visit: RecordVisitor<'_, 'a>) -> ScanResult {
        let parse_field = |record: &mut RawRecord<'a>, key, value: &mut Scanner<'a>| {
            record.parse_field(key, value);
            record.is_sidechain = false;
        };
        scanner::for_each_object(line, parse_field, |record, start| visit(record, start))
    }

    fn may_have_external_text(&self, line: &[u8]) -> bool {
        tool_results::may_have_external_text(line)
    }

    fn get_record_prefix(&self) -> &'static [u8] {
        br#"{"parentUuid":"#
    }

    fn parse_batch_results(&self, output: &str) -> BatchResults {
        batch_results::parse_output(output)
    }
}

impl<'a> Record<'a> for RawRecord<'a> {
    fn to_parsed_record(&self) -> Option<ParsedRecord<'a>> {
        if self.is_sidechain {
            return None;
        }
        let event = self.classify_event();
        let is_activity = self.uuid.is_some() || matches!(event, Event::Response(_) | Event::Compaction(_));
        let time =
            self.timestamp.filter(|_| is_activity).and_then(|timestamp| Time::from_rfc3339(timestamp.as_bytes()));
        Some(ParsedRecord {
            id: self.uuid,
            parent_id: if self.is_rewind_boundary() { self.logical_parent_uuid } else { self.parent_uuid },
            sequence_number: None,
            timestamp: time,
            raw_timestamp: self.timestamp,
            is_copy: self.is_copy,
            metadata: self.metadata,
            event,
        })
    }

    fn for_each_part(&self, visit: &mut dyn FnMut(MessagePart<'a>)) {
        if !self.is_sidechain && !self.is_duplicate && !self.is_placeholder() {
            message_parts::for_each_part(self, visit);
        }
    }
}

impl<'a> RawRecord<'a> {
    #[inline(always)]
    fn parse_field(&mut self, key: &[u8], value: &mut Scanner<'a>) {
        match key {
            b"type" => self.record_type = value.read_string(),
            b"subtype" => self.subtype = value.read_string(),
            b"uuid" => self.uuid = value.read_string(),
            b"parentUuid" => self.parent_uuid = value.read_string(),
            b"logicalParentUuid" => self.logical_parent_uuid = value.read_string(),
            b"timestamp" => self.timestamp = value.read_string(),
            b"cwd" => self.metadata.working_directory = value.read_string(),
            b"relocatedCwd" => self.metadata.new_working_directory = value.read_string(),
            b"gitBranch" => self.metadata.branch = value.read_string(),
            b"entrypoint" => {
                self.metadata.entrypoint = value.read_string().map(|name| (name, classify_entrypoint(name.as_bytes())))
            }
            b"customTitle" => self.metadata.custom_title = value.read_string(),
            b"aiTitle" => self.metadata.ai_title = value.read_string(),
            b"version" => self.version = value.read_string(),
            b"requestedModel" => self.requested_model = value.read_string(),
            b"promptCacheRequested" => self.requested_cache_lifetime = value.read_string(),
            b"effort" => self.effort = value.read_string(),
            b"tag" => self.tag = value.read_string(),
            b"content" => self.content = value.read_string(),
            b"promptSource" => self.prompt_source = value.read_string(),
            b"operation" => self.queue_operation = value.read_string(),
            b"copyOf" => self.is_duplicate = value.read_string().is_some(),
            b"isMeta" => self.is_meta = value.read_bool(),
            b"isSidechain" => self.is_sidechain = value.read_bool(),
            b"isCompactSummary" => self.is_summary = value.read_bool(),
            b"isApiErrorMessage" => self.is_api_error = value.read_bool(),
            b"toolDenialKind" => self.is_denied = true,
            b"toolCallEnded" => self.was_stopped = true,
            b"planContent" => self.plan = value.read_string(),
            b"planFeedback" => self.plan_feedback = value.read_string(),
            b"origin" => self.origin = value.read_raw_value(|_| {}),
            b"attachment" => self.attachment = value.read_raw_value(|_| {}),
            b"toolUseResult" => self.tool_result = value.read_raw_value(|_| {}),
            b"forkedFrom" => {
                let is_null = value.peek() == Some(b'n');
                self.is_copy = !is_null;
                self.metadata.forked_from = value.read_field(b"sessionId", Scanner::read_string);
            }
            b"compactMetadata" => self.compaction_metadata = parse_compaction_metadata(value, &mut self.preserved_ids),
            b"message" => _ = value.read_object(|key, value| self.message.parse_field(key, value)),
            _ => {}
        }
    }

    fn classify_event(&self) -> Event<'a> {
        let message = &self.message;
        if equals_keyword(self.record_type, "assistant")
            && message.usage.get_context_tokens() > 0
            && !self.is_synthetic()
        {
            Event::Response(self.to_response())
        } else if self.is_rewind_boundary() {
            Event::Other
        } else if let Some(metadata) = self.compaction_metadata {
            Event::Compaction(metadata)
        } else if self.is_duplicate {
            Event::Other
        } else if self.is_placeholder() {
            Event::Placeholder
        } else if self.is_summary {
            Event::Summary
        } else if equals_keyword(self.record_type, "user") && !message.has_tool_result && !self.is_meta {
            Event::Prompt
        } else if let Some(window) = self.parse_raised_window() {
            Event::WindowRaised(window)
        } else if equals_keyword(self.subtype, "microcompact_boundary") {
            Event::ToolResultsCleared
        } else if equals_keyword(self.record_type, "continued-in") {
            Event::ContinuedInOtherSession
        } else if self.is_api_error {
            let is_context_overflow =
                message.last_text.is_some_and(|text| text.decode().to_lowercase().contains("is too long"));
            Event::ApiError { window_is_full: is_context_overflow }
        } else {
            Event::Other
        }
    }

    /// Returns whether this is the boundary that a rewind across a precomputed compaction writes. It compacts nothing.
    fn is_rewind_boundary(&self) -> bool {
        let is_empty = |marker: &CompactionMarker| marker.tokens_before == Some(0) && marker.duration == Some(0);
        self.compaction_metadata.as_ref().is_some_and(is_empty) && !self.preserved_ids.is_empty()
    }

    /// Returns whether this message replaces the summary in an instant compaction. A typed prompt has an origin.
    fn is_placeholder(&self) -> bool {
        let text = self.message.content.strip_prefix(b"\"").unwrap_or_default();
        self.origin.is_empty() && text.starts_with(PLACEHOLDER_PREFIX.as_bytes())
    }

    /// Returns whether the client, not the model, generated this message, as an error or a placeholder.
    pub fn is_synthetic(&self) -> bool {
        equals_keyword(self.message.model, "<synthetic>")
    }

    fn to_response(&self) -> ParsedResponse<'a> {
        let message = &self.message;
        let requests_large_window =
            self.requested_model.is_some_and(|name| models::has_large_window_suffix(&name.decode()));
        ParsedResponse {
            id: message.id.or(self.uuid),
            usage: message.usage,
            family_key: None,
            follows_rewind: None,
            model: message.model,
            requested_model: self.requested_model,
            requests_large_window,
            client_version: self.version,
            effort: self.effort,
            speed: message.speed,
            cache_lifetime: self.get_cache_lifetime(),
            tool_name: message.first_tool_name,
            cache_miss_reason: message.cache_miss_reason,
        }
    }

    /// Parses the new size from the notice "… window from 400k to 533k tokens …". No structured field contains it.
    fn parse_raised_window(&self) -> Option<Tokens> {
        let notice = self.content.filter(|_| equals_keyword(self.tag, "auto_compact_window"))?.decode();
        notice.split(" to ").skip(1).find_map(|rest| tokens::parse(rest.split(' ').next()?).ok())
    }

    fn get_cache_lifetime(&self) -> Option<Millis> {
        let usage = &self.message.usage;
        if usage.cache_write_1h + usage.cache_write_5m > 0 {
            return Some(if usage.cache_write_1h >= usage.cache_write_5m {
                LONG_CACHE_LIFETIME
            } else {
                SHORT_CACHE_LIFETIME
            });
        }
        match self.requested_cache_lifetime?.as_bytes() {
            b"1h" => Some(LONG_CACHE_LIFETIME),
            b"5m" => Some(SHORT_CACHE_LIFETIME),
            _ => None,
        }
    }
}

impl<'a> Message<'a> {
    #[inline(always)]
    fn parse_field(&mut self, key: &[u8], value: &mut Scanner<'a>) {
        match key {
            b"id" => self.id = value.read_string(),
            b"model" => self.model = value.read_string(),
            b"usage" => self.parse_usage(value),
            b"diagnostics" => {
                let reason =
                    value.read_field(b"cache_miss_reason", |reason| reason.read_field(b"type", Scanner::read_string));
                self.cache_miss_reason = match reason.map(JsonString::as_bytes) {
                    Some(b"tools_changed" | b"system_changed") => Some(CacheMissReason::PrefixChanged),
                    Some(b"messages_changed") => Some(CacheMissReason::MessagesChanged),
                    _ => None,
                };
            }
            b"content" => {
                self.content = value.read_raw_value(|content| _ = content.read_array(|block| self.parse_block(block)))
            }
            _ => {}
        }
    }

    fn parse_block(&mut self, block: &mut Scanner<'a>) {
        block.read_object(|key, value| match key {
            b"name" => self.first_tool_name = self.first_tool_name.or(value.read_string()),
            b"text" => self.last_text = value.read_string(),
            b"tool_use_id" => self.has_tool_result = true,
            _ => {}
        });
    }

    /// Parses `usage`. With several iterations, the top-level counts are sums, and only the last has the context size.
    fn parse_usage(&mut self, usage: &mut Scanner<'a>) {
        let mut last_iteration = None;
        usage.read_object(|key, value| match key {
            b"iterations" => {
                value.read_array(|iteration| last_iteration = parse_message_iteration(iteration).or(last_iteration));
            }
            b"speed" => self.speed = value.read_string(),
            _ => parse_usage_field(&mut self.usage, key, value),
        });
        if let Some(iteration) = last_iteration {
            self.usage = Usage { output: self.usage.output.max(iteration.output), ..iteration };
        }
    }
}

/// Returns the usage of `iteration`, if it has the type `message` and a non-empty context.
fn parse_message_iteration(iteration: &mut Scanner) -> Option<Usage> {
    let mut usage = Usage::default();
    let mut iteration_type = None;
    iteration.read_object(|key, value| match key {
        b"type" => iteration_type = value.read_string(),
        _ => parse_usage_field(&mut usage, key, value),
    });
    (equals_keyword(iteration_type, "message") && usage.get_context_tokens() > 0).then_some(usage)
}

fn parse_usage_field(usage: &mut Usage, key: &[u8], value: &mut Scanner) {
    let parse_token_count = |value: &mut Scanner| value.read_count(MAX_TOKENS).unwrap_or(0);
    match key {
        b"input_tokens" => usage.input = parse_token_count(value),
        b"cache_creation_input_tokens" => usage.cache_write = parse_token_count(value),
        b"cache_read_input_tokens" => usage.cache_read = parse_token_count(value),
        b"output_tokens" => usage.output = parse_token_count(value),
        b"cache_creation" => {
            value.read_object(|key, value| match key {
                b"ephemeral_1h_input_tokens" => usage.cache_write_1h = parse_token_count(value),
                b"ephemeral_5m_input_tokens" => usage.cache_write_5m = parse_token_count(value),
                _ => {}
            });
        }
        _ => {}
    }
}

/// Parses `compactMetadata`, and appends the ids of the preserved records to `preserved_ids`.
fn parse_compaction_metadata<'a>(
    scanner: &mut Scanner<'a>,
    preserved_ids: &mut Vec<JsonString<'a>>,
) -> Option<CompactionMarker<'a>> {
    let mut metadata = CompactionMarker::default();
    let is_object = scanner.read_object(|key, value| match key {
        b"trigger" => metadata.trigger = value.read_string(),
        b"preTokens" => metadata.tokens_before = value.read_count(MAX_TOKENS),
        b"postTokens" => metadata.summary_tokens = value.read_count(MAX_TOKENS),
        b"cumulativeDroppedTokens" => metadata.dropped_tokens = value.read_count(1_000 * MAX_TOKENS),
        b"preservedMessages" => {
            value.read_field(b"uuids", |ids| Some(ids.read_array(|id| preserved_ids.extend(id.read_string()))));
        }
        b"durationMs" => metadata.duration = value.read_count(365 * DAY),
        _ => {}
    });
    is_object.then_some(metadata)
}
