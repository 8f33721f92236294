//! Decides whether a side request is allowed and cost-effective.
//!
//! A side request asks the session's model to write the handoff. It reuses the prompt cache, and does not appear in
//! the conversation.

use serde::{Deserialize, Serialize};

use super::history::Usage;
use crate::util::{
    time::{MINUTE, Millis, SECOND, Time},
    tokens::Tokens,
};

/// No side request is sent for a smaller context, because the client's summary then loses little information.
const MIN_CONTEXT_TOKENS: Tokens = 50_000;
/// An existing handoff is up to date until the context size has changed by this much.
const MIN_CONTEXT_CHANGE_TOKENS: Tokens = 10_000;
const MAX_REQUESTS_PER_COMPACTION: usize = 2;
/// The prompt cache must not expire before the request reaches the server.
const MIN_REMAINING_CACHE_MILLIS: Millis = 20 * SECOND;
/// A request with no response after this duration counts as failed.
pub const RESPONSE_TIMEOUT_MILLIS: Millis = 3 * MINUTE;

/// Stored as JSON. A new field needs a default, and a serialized name cannot change without a migration.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SideRequest {
    #[serde(rename = "asked_at")]
    pub requested_at: Time,
    pub cycle: i64,
    /// The event that caused the request.
    #[serde(rename = "occasion")]
    pub trigger: SideRequestTrigger,
    /// The time of the conversation's last request, which is the state that the handoff describes.
    #[serde(rename = "as_of")]
    pub snapshot_at: Time,
    /// The sequence number of the conversation's last response.
    #[serde(rename = "seq")]
    pub response_sequence: Option<i64>,
    #[serde(rename = "tokens")]
    pub context_tokens: Tokens,
    pub model: String,
    pub cache_lifetime: Option<Millis>,
    /// `None` until the request has completed.
    pub outcome: Option<SideRequestOutcome>,
    pub usage: Usage,
    /// The time for which the restore waited for the response, after the client had finished its summary.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub added_wait: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SideRequestTrigger {
    /// The context size is near the compaction limit.
    #[serde(rename = "line")]
    NearLimit,
    Compaction,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SideRequestOutcome {
    Written,
    Failed,
}

/// The plugin module's notice that it can send a side request now.
///
/// The side request would repeat the conversation's last request, which `sent_at` and `usage` describe.
#[derive(Clone, Debug)]
pub struct SideRequestOffer {
    pub trigger: SideRequestTrigger,
    pub sent_at: Time,
    pub usage: Usage,
    /// The user has since selected another model, for which nothing is cached.
    pub has_model_changed: bool,
}

/// The result of a side request.
#[derive(Debug)]
pub struct SideRequestResponse {
    pub request_metadata: SideRequestMetadata,
    pub text: Option<String>,
    pub usage: Usage,
}

/// The metadata of a side request (`ticket` in JSON). It is sent with the prompt and returned with the response,
/// so that the handoff is saved even if the database is unavailable.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct SideRequestMetadata {
    #[serde(rename = "asked_at")]
    pub requested_at: Time,
    pub cycle: i64,
    /// The time of the conversation's last request, which is the state that the handoff describes.
    #[serde(rename = "as_of")]
    pub snapshot_at: Time,
    /// The existing handoff describes work that a rewind has undone.
    #[serde(rename = "finds_abandoned")]
    pub is_existing_handoff_abandoned: bool,
}

fn is_zero(duration: &Millis) -> bool {
    *duration == 0
}

impl SideRequest {
    /// Returns whether less than half of the context was read from the prompt cache.
    pub fn is_cache_miss(&self) -> bool {
        self.usage.cache_read * 2 < self.usage.get_context_tokens()
    }

    /// Returns whether a response can still arrive at `now`.
    ///
    /// `first_offer_at` is the time of the current client process's first offer. A request from an earlier process
    /// ended with that process.
    pub fn is_pending(&self, first_offer_at: Option<Time>, now: Time) -> bool {
        let is_from_current_process = first_offer_at.is_some_and(|time| time <= self.requested_at);
        let has_timed_out = (now - self.requested_at).abs() >= RESPONSE_TIMEOUT_MILLIS;
        self.outcome.is_none() && is_from_current_process && !has_timed_out
    }
}

impl SideRequestOffer {
    /// Returns whether `cycle_requests`, the earlier requests of this cycle, use up the allowance of one compaction.
    ///
    /// A request for a compaction does not count once the context has changed, as that compaction did not happen.
    pub fn exceeds_request_limit(&self, cycle_requests: &[&SideRequest]) -> bool {
        let counted_requests = cycle_requests.iter().filter(|request| {
            request.trigger == SideRequestTrigger::NearLimit || !self.has_context_changed(Some(request.context_tokens))
        });
        counted_requests.count() >= MAX_REQUESTS_PER_COMPACTION
    }

    /// Returns whether more than half of the context was cached. An API gateway may not support caching at all.
    pub fn uses_prompt_cache(&self) -> bool {
        self.usage.input * 2 < self.usage.get_context_tokens()
    }

    /// Returns whether a request at `now` would hit the prompt cache, and the context is large enough to
    /// need a handoff.
    pub fn is_cost_effective(&self, cache_lifetime: Option<Millis>, now: Time) -> bool {
        let is_cache_valid =
            cache_lifetime.is_some_and(|lifetime| now + MIN_REMAINING_CACHE_MILLIS < self.sent_at + lifetime);
        let would_hit_cache = is_cache_valid && self.uses_prompt_cache() && !self.has_model_changed;
        would_hit_cache && self.usage.get_context_tokens() >= MIN_CONTEXT_TOKENS
    }

    /// Returns whether the context size differs enough from `written_tokens` to justify a new handoff.
    ///
    /// `written_tokens` is the context size at which the cycle's handoff was written, if it has one.
    pub fn has_context_changed(&self, written_tokens: Option<Tokens>) -> bool {
        written_tokens
            .is_none_or(|tokens| (self.usage.get_context_tokens() - tokens).abs() >= MIN_CONTEXT_CHANGE_TOKENS)
    }
}

/// The settings and the session state that determine whether a side request is allowed.
pub struct SideRequestEligibility {
    pub is_enabled: bool,
    /// Handoffs are written to a project's document.
    pub uses_project_document: bool,
    /// An alert has requested this cycle's handoff from the agent.
    pub is_requested_from_agent: bool,
    pub cycle: i64,
}

impl SideRequestEligibility {
    /// Returns whether a request for `trigger` is allowed after `earlier_requests`, which are those of all cycles.
    pub fn allows_request(&self, trigger: SideRequestTrigger, earlier_requests: &[SideRequest]) -> bool {
        let cycle_requests = || earlier_requests.iter().filter(|request| request.cycle == self.cycle);
        let is_trigger_allowed = match trigger {
            SideRequestTrigger::Compaction => true,
            SideRequestTrigger::NearLimit => {
                // Only the agent writes to a project's document, or writes a handoff that it has been asked for.
                let is_written_by_agent = self.uses_project_document || self.is_requested_from_agent;
                let is_duplicate = cycle_requests().any(|request| request.trigger == trigger);
                !is_written_by_agent && !is_duplicate
            }
        };
        let has_cache_miss = earlier_requests.iter().any(SideRequest::is_cache_miss);
        self.is_enabled && is_trigger_allowed && !has_cache_miss
    }
}
