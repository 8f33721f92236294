//! Checks a session for compactions, errors and excessive context size. Used by `check` in batch jobs and CI.

use anyhow::Result;
use serde::Serialize;

use crate::{
    db::Database,
    domain::{history::Compaction, session::Session},
    util::{
        time::Time,
        tokens::{Tokens, format_integer},
    },
};

#[derive(Clone, Copy)]
pub struct CheckOptions {
    /// Events before this time are ignored.
    pub since: Option<Time>,
    pub max_context_tokens: Option<Tokens>,
}

#[derive(Serialize)]
pub struct SessionCheckResult {
    #[serde(rename = "session")]
    pub session_id: String,
    #[serde(rename = "name")]
    pub display_name: String,
    pub peak_tokens: Option<Tokens>,
    #[serde(rename = "faults")]
    pub failures: Vec<CheckFailure>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Compacted,
    #[serde(rename = "out_of_window")]
    ContextWindowExceeded,
    #[serde(rename = "max_context")]
    MaxContextExceeded,
    Error,
}

#[derive(Serialize)]
pub struct CheckFailure {
    pub kind: FailureKind,
    #[serde(rename = "at")]
    pub time: Option<Time>,
    pub detail: String,
    pub dropped_tokens: Option<Tokens>,
}

impl CheckFailure {
    pub fn new(kind: FailureKind, time: Option<Time>, detail: impl Into<String>) -> Self {
        Self { kind, time, detail: detail.into(), dropped_tokens: None }
    }

    fn from_compaction(compaction: &Compaction) -> Self {
        let mut failure = Self::new(FailureKind::Compacted, compaction.timestamp, "compacted");
        if let Some(before_tokens) = compaction.tokens_before
            && let Some(kept_tokens) = compaction.summary_tokens.or(compaction.tokens_after)
        {
            let dropped_tokens = before_tokens - kept_tokens;
            failure.detail = format!(
                "compacted from {} tokens, and dropped {}",
                format_integer(before_tokens),
                format_integer(dropped_tokens)
            );
            failure.dropped_tokens = Some(dropped_tokens);
        }
        failure
    }
}

pub fn check_session(database: &Database, session: &Session, options: CheckOptions) -> Result<SessionCheckResult> {
    // An event without a timestamp is included, as it may be later than `since`.
    let is_in_time_range = |time: Option<Time>| time.is_none() || time >= options.since;

    let mut failures = Vec::new();
    for (compaction, _) in database.list_transcript_compactions(&session.id)? {
        failures.push(CheckFailure::from_compaction(&compaction));
    }
    if let Some(overflow) = session.last_overflow_error {
        failures.push(CheckFailure::new(
            FailureKind::ContextWindowExceeded,
            overflow.timestamp,
            "exceeded the context window",
        ));
    }
    if let Some(api_error) = session.unresolved_error
        && session.unresolved_error != session.last_overflow_error
    {
        failures.push(CheckFailure::new(FailureKind::Error, api_error.timestamp, "ended in an API error"));
    }

    let mut responses = database.list_responses(&session.id)?;
    responses.retain(|response| is_in_time_range(response.timestamp));
    let peak_tokens = responses.iter().map(|response| response.get_context_tokens()).max();
    if let Some((max_tokens, peak_tokens)) = options.max_context_tokens.zip(peak_tokens)
        && let Some(first_oversized) = responses.iter().find(|response| response.get_context_tokens() > max_tokens)
    {
        let detail =
            format!("exceeded {} tokens, and reached {}", format_integer(max_tokens), format_integer(peak_tokens));
        failures.push(CheckFailure::new(FailureKind::MaxContextExceeded, first_oversized.timestamp, detail));
    }

    failures.retain(|failure| is_in_time_range(failure.time));
    if peak_tokens.is_none() && failures.is_empty() {
        failures.push(CheckFailure::new(FailureKind::Error, None, "has no response to check"));
    }
    Ok(SessionCheckResult {
        session_id: session.id.clone(),
        display_name: session.format_display_name(),
        peak_tokens,
        failures,
    })
}
