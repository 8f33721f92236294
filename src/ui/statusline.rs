//! Renders the text for the client's status line.

use super::status::{describe_handoff, format_context_size};
use crate::{
    status::SessionStatus,
    util::{
        time::Time,
        tokens::{self, Tokens},
    },
};

/// `reported_tokens` is the context size that the client reports, which is one response ahead of the transcript.
pub fn render_status_line(
    status: Option<&SessionStatus>,
    reported_tokens: Option<Tokens>,
    now: Time,
) -> Option<String> {
    let Some(status) = status.filter(|status| status.session.has_response_or_compaction()) else {
        return reported_tokens.map(|size| format!("{} tokens", tokens::format_integer(size)));
    };
    let limit = tokens::format_abbreviated(status.limit.tokens);
    if status.is_compacting && reported_tokens.is_none() {
        return Some(format!("compacted / {limit}"));
    }
    let size = reported_tokens.map_or_else(|| format_context_size(status), tokens::format_integer);
    let mut text = format!("{size} / {limit}");
    let forecast = status.compute_forecast(reported_tokens);
    if let Some(remaining_responses) = forecast.remaining_responses {
        text += &format!(" · ~{} left", tokens::format_integer(remaining_responses));
    }
    if forecast.is_handoff_due {
        text += " · handoff due";
    } else if let Some(handoff_state) = describe_handoff(status, now) {
        text += &format!(" · handoff {handoff_state}");
    }
    Some(text)
}
