//! Client-independent events that affect a session's context size. They are the only input of `SessionReducer`.

use super::{
    history::{CacheMissReason, Key, Usage},
    session::SessionMode,
};
use crate::util::{
    scanner::JsonString,
    time::{Millis, Time},
    tokens::Tokens,
};

/// A transcript record of the main conversation. Records of sub-agents are excluded.
#[derive(Clone, Copy, Debug, Default)]
pub struct ParsedRecord<'a> {
    pub id: Option<JsonString<'a>>,
    /// The id of the preceding record in the conversation. After a rewind, that is not the preceding one in the file.
    pub parent_id: Option<JsonString<'a>>,
    /// The record's position in the conversation, if the client numbers its records.
    pub sequence_number: Option<i64>,
    /// `None` for the client's bookkeeping records, which do not count as activity.
    pub timestamp: Option<Time>,
    /// The unparsed timestamp. Together with `id`, it identifies a compaction in every file that has a copy of it.
    pub raw_timestamp: Option<JsonString<'a>>,
    /// The client marked the record as copied from another session.
    pub is_copy: bool,
    pub metadata: RecordMetadata<'a>,
    pub event: Event<'a>,
}

impl<'a> ParsedRecord<'a> {
    pub fn get_response_id(&self) -> Option<JsonString<'a>> {
        match &self.event {
            Event::Response(response) => response.id,
            _ => None,
        }
    }
}

/// Session metadata that a record can carry in addition to its event.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordMetadata<'a> {
    /// Only a session's first value is used, because later values follow the shell's `cd`.
    pub working_directory: Option<JsonString<'a>>,
    /// The directory to which the session itself was moved.
    pub new_working_directory: Option<JsonString<'a>>,
    pub branch: Option<JsonString<'a>>,
    pub custom_title: Option<JsonString<'a>>,
    pub ai_title: Option<JsonString<'a>>,
    /// The client's name for how it was started, and the session mode that this implies.
    pub entrypoint: Option<(JsonString<'a>, SessionMode)>,
    pub forked_from: Option<JsonString<'a>>,
    pub context_window: Option<Tokens>,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Event<'a> {
    /// The record has no effect on the context size.
    #[default]
    Other,
    Prompt,
    Response(ParsedResponse<'a>),
    Compaction(CompactionMarker<'a>),
    /// The summary that replaces the conversation. Old clients write no compaction marker before it.
    Summary,
    /// The message that replaces the summary in an instant compaction.
    Placeholder,
    /// The client reported a different context window for the current cycle.
    WindowRaised(Tokens),
    /// The client dropped old tool results, so the next decrease in context size is not a compaction.
    ToolResultsCleared,
    /// The conversation continues under another session id.
    ContinuedInOtherSession,
    ApiError {
        window_is_full: bool,
    },
    /// The model generated output whose token usage is in a later record.
    OutputGenerated,
    /// The conversation continues from an earlier turn.
    Rewind(RewindTarget),
}

#[derive(Clone, Copy, Debug)]
pub enum RewindTarget {
    /// Undoes this number of turns.
    TurnCount(i64),
    /// Rewinds to just before the record with this sequence number.
    BeforeRecord(i64),
}

/// The response data in one record. A response can span several records.
#[derive(Clone, Copy, Debug, Default)]
pub struct ParsedResponse<'a> {
    /// The id that all records of the response share.
    pub id: Option<JsonString<'a>>,
    /// The key of the session family (a session and its forks), if `id` is unique only within that family.
    pub family_key: Option<Key>,
    /// Set only by a client that marks every rewind and every compaction.
    /// If `None`, the cause of a decrease in context size is inferred from the preceding records.
    pub follows_rewind: Option<bool>,
    pub usage: Usage,
    pub model: Option<JsonString<'a>>,
    pub requested_model: Option<JsonString<'a>>,
    pub requests_large_window: bool,
    pub client_version: Option<JsonString<'a>>,
    pub effort: Option<JsonString<'a>>,
    pub speed: Option<JsonString<'a>>,
    pub cache_lifetime: Option<Millis>,
    pub tool_name: Option<JsonString<'a>>,
    pub cache_miss_reason: Option<CacheMissReason>,
}

/// The metadata that the client records for a compaction.
#[derive(Clone, Copy, Debug, Default)]
pub struct CompactionMarker<'a> {
    /// `auto` or `manual`.
    pub trigger: Option<JsonString<'a>>,
    pub tokens_before: Option<Tokens>,
    pub summary_tokens: Option<Tokens>,
    pub dropped_tokens: Option<Tokens>,
    pub duration: Option<Millis>,
}

/// The start of the message that replaces the summary in an instant compaction. Transcripts store it, so it is fixed.
pub const PLACEHOLDER_PREFIX: &str = "context-watch compacted this conversation without a summary.";
