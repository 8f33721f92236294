//! The meaning of a single rollout record, independent of the records before it.

use crate::{
    domain::event::{ParsedResponse, RewindTarget},
    util::{scanner::JsonString, time::Millis, tokens::Tokens},
};

#[derive(Clone, Copy)]
pub enum RolloutEvent<'a> {
    Ignored,
    /// The first record of a session. A fork that copies its parent's records also contains the parent's.
    SessionMetadata {
        id: JsonString<'a>,
        version: Option<JsonString<'a>>,
        is_sub_agent: bool,
    },
    Rewind(RewindTarget),
    TurnStarted,
    TurnCompleted,
    Prompt,
    TurnContext {
        model: Option<JsonString<'a>>,
        effort: Option<JsonString<'a>>,
    },
    /// A message or tool call from the model, which the next usage record will count.
    ModelOutput {
        tool_name: Option<JsonString<'a>>,
    },
    /// The model's reasoning, with its size if the record allows an estimate.
    Reasoning(Option<Tokens>),
    /// Input that has not been sent in any request.
    UnsentInput(Tokens),
    /// The usage of one response. `reasoning_tokens` is included in its output tokens.
    ResponseUsage {
        response: ParsedResponse<'a>,
        reasoning_tokens: Tokens,
    },
    /// The latest usage, which may repeat an earlier record. Old clients log usage only in this form.
    TokenCount {
        response: ParsedResponse<'a>,
        reasoning_tokens: Tokens,
        includes_reasoning: bool,
    },
    /// The client's estimate of the context size, which is not based on a request.
    ContextEstimate(Tokens),
    /// `summary_response_id` identifies the response that generated the summary. The conversation excludes it.
    Compaction {
        summary_response_id: Option<JsonString<'a>>,
    },
    CompactionDuration(Millis),
    ApiError {
        is_context_overflow: bool,
    },
}
