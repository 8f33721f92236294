//! Counts the tokens that Codex adds to the last response's context size before comparing it with the limit.

use std::mem;

use serde::{Deserialize, Serialize};

use crate::{domain::session::ExtraTokens, util::tokens::Tokens};

/// The database stores this as JSON with the session. A new field needs a default, and stored names must not change.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ExtraTokenCounter {
    /// The output tokens of the last response.
    #[serde(rename = "output")]
    last_output_tokens: Tokens,
    /// Input that was sent in a request whose usage is not logged yet.
    #[serde(rename = "sent")]
    sent_input_tokens: Tokens,
    /// Input that has not been sent in any request.
    #[serde(rename = "unsent")]
    pub unsent_input_tokens: Tokens,
    /// The reasoning of earlier turns. The usage excludes it unless `usage_includes_reasoning` is set.
    earlier_reasoning: Tokens,
    turn_reasoning: Tokens,
    pub usage_includes_reasoning: bool,
    /// True if a reasoning record had no size, which the next usage must then supply.
    #[serde(rename = "awaits_reasoning")]
    is_reasoning_size_pending: bool,
}

impl ExtraTokenCounter {
    /// Creates a counter that starts at the client's `estimate` of the extra tokens.
    pub fn from_estimate(estimate: Tokens) -> Self {
        Self { sent_input_tokens: estimate, ..Self::default() }
    }

    pub fn record_prompt(&mut self) {
        self.earlier_reasoning += mem::take(&mut self.turn_reasoning);
    }

    pub fn record_request(&mut self) {
        self.sent_input_tokens += mem::take(&mut self.unsent_input_tokens);
    }

    pub fn record_reasoning(&mut self, tokens: Option<Tokens>) {
        self.record_request();
        self.turn_reasoning += tokens.unwrap_or(0);
        self.is_reasoning_size_pending |= tokens.is_none();
    }

    pub fn record_usage(&mut self, output_tokens: Tokens, reasoning_tokens: Tokens) {
        if self.is_reasoning_size_pending {
            self.turn_reasoning += reasoning_tokens;
            self.is_reasoning_size_pending = false;
        }
        self.last_output_tokens = output_tokens;
        self.sent_input_tokens = 0;
    }

    pub fn record_compaction(&mut self) {
        *self = Self { usage_includes_reasoning: self.usage_includes_reasoning, ..Self::default() };
    }

    pub fn compute_total(&self) -> ExtraTokens {
        let reasoning_tokens = if self.usage_includes_reasoning { 0 } else { self.earlier_reasoning };
        ExtraTokens {
            reported: self.last_output_tokens,
            estimated: self.sent_input_tokens + self.unsent_input_tokens + reasoning_tokens,
        }
    }
}
