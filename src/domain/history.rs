//! The stored history of a session: its responses, compactions and limit observations.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString};

use super::session::MIN_PLAUSIBLE_CONTEXT_TOKENS;
use crate::util::{
    time::{Millis, Time},
    tokens::Tokens,
};

/// A hash of the client's ids, which is equal in every file that has a copy of the record.
pub type Key = i64;

/// Hashes `parts` into a key. Keys are stored, so the hash function must not change.
pub fn compute_key(parts: &[&[u8]]) -> Key {
    parts.iter().fold(0, |seed, part| xxhash_rust::xxh3::xxh3_64_with_seed(part, seed)) as Key
}

/// Hashes an `id` that may be unique only within the session family `family_key` (a session and its forks).
pub fn compute_scoped_key(id: &[u8], family_key: Option<Key>) -> Key {
    match family_key {
        Some(family_key) => compute_key(&[id, &family_key.to_le_bytes()]),
        None => compute_key(&[id]),
    }
}

/// A map with a fast hasher, which is sufficient because keys are already hashes.
pub type KeyMap<T> = rustc_hash::FxHashMap<Key, T>;

#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    pub key: Key,
    /// The index of the response in its session.
    pub sequence: i64,
    /// The number of times that the transcript had been rewritten when this response was read.
    pub file_generation: i64,
    pub cycle: i64,
    pub timestamp: Option<Time>,
    pub parameters: Arc<RequestParameters>,
    pub usage: Usage,
    /// The tokens that the client added to the context size before comparing it with the compaction limit.
    pub extra_tokens: Tokens,
    pub cache_lifetime: Option<Millis>,
    /// The time from the preceding record to the response's first record.
    pub latency: Option<Millis>,
    /// The time from the preceding record to the response's last record.
    pub duration: Option<Millis>,
    /// The name of the first tool that the response called.
    pub tool_name: Option<String>,
    pub cache_miss_reason: Option<CacheMissReason>,
}

impl Response {
    pub fn get_context_tokens(&self) -> Tokens {
        self.usage.get_context_tokens()
    }
}

/// The server's reason for a prompt cache miss. The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheMissReason {
    /// The tool definitions or the system prompt changed.
    PrefixChanged = 1,
    MessagesChanged = 2,
}

/// The token usage of one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Usage {
    pub input: Tokens,
    pub cache_write: Tokens,
    pub cache_read: Tokens,
    pub output: Tokens,
    /// The part of `cache_write` with a reported lifetime of one hour.
    #[serde(rename = "write_1h")]
    pub cache_write_1h: Tokens,
    /// The part of `cache_write` with a reported lifetime of five minutes.
    #[serde(rename = "write_5m")]
    pub cache_write_5m: Tokens,
}

impl Usage {
    pub fn get_context_tokens(&self) -> Tokens {
        self.input + self.cache_write + self.cache_read
    }
}

/// The parameters of a request. A change to any of them invalidates the prompt cache. An empty string means unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct RequestParameters {
    pub model: String,
    #[serde(rename = "version")]
    pub client_version: String,
    /// The reasoning effort level.
    pub effort: String,
    pub speed: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Compaction {
    pub key: Key,
    /// The number of times that the transcript had been rewritten when this compaction was read.
    #[serde(rename = "edition")]
    pub file_generation: i64,
    /// The cycle that the compaction started.
    pub cycle: i64,
    /// According to this transcript, the compaction occurred in this session and was not copied from another.
    #[serde(rename = "original")]
    pub is_original: bool,
    #[serde(rename = "at")]
    pub timestamp: Option<Time>,
    pub detected_by: DetectionMethod,
    pub trigger: Option<CompactionTrigger>,
    /// The session had been idle for so long that inactivity may have triggered the compaction.
    #[serde(rename = "idle")]
    pub was_idle: bool,
    pub duration: Option<Millis>,
    #[serde(rename = "before")]
    pub tokens_before: Option<Tokens>,
    #[serde(rename = "after")]
    pub tokens_after: Option<Tokens>,
    #[serde(rename = "summary")]
    pub summary_tokens: Option<Tokens>,
    /// The cumulative number of tokens that all the session's compactions have removed.
    #[serde(rename = "dropped")]
    pub dropped_tokens: Option<Tokens>,
}

impl Compaction {
    pub fn is_instant(&self) -> bool {
        self.detected_by == DetectionMethod::Placeholder
    }

    pub fn is_auto(&self) -> bool {
        self.trigger == Some(CompactionTrigger::Auto)
    }

    /// Returns whether the compaction occurred because the context reached the compaction limit.
    pub fn is_triggered_by_limit(&self) -> bool {
        self.is_auto() && !self.was_idle
    }

    /// Returns the context size before the compaction, if it is a plausible measurement of the compaction limit.
    pub fn get_observed_limit(&self) -> Option<Tokens> {
        self.tokens_before.filter(|&tokens| tokens >= MIN_PLAUSIBLE_CONTEXT_TOKENS && self.is_triggered_by_limit())
    }
}

/// The cause of a compaction. The names are stored, and appear in JSON output.
#[derive(Clone, Debug, PartialEq, DeserializeFromStr, SerializeDisplay, Display, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum CompactionTrigger {
    Auto,
    Manual,
    ModelChange,
    /// Any other name that a client reported, which is preserved verbatim.
    #[strum(default)]
    Other(String),
}

/// The signal from which a compaction was detected.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DetectionMethod {
    /// The client's compaction marker.
    Metadata,
    /// The client's marker, followed by the message that replaces the summary in an instant compaction.
    Placeholder,
    /// A summary with no marker.
    Summary,
    /// A decrease in context size with no marker and no summary.
    #[serde(rename = "drop")]
    #[strum(serialize = "drop")]
    SizeDecrease,
}

/// The context sizes that one cycle reached with one model.
///
/// If no user setting changed the compaction limit, they show which of the client's defaults applies to this user.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitObservation {
    pub session_id: String,
    pub cycle: i64,
    /// The requested model.
    pub model: String,
    pub client_version: String,
    pub requested_large_window: bool,
    /// The client reported a different context window for this cycle.
    pub was_window_raised: bool,
    /// The time of the cycle's last response.
    pub timestamp: Time,
    /// The largest context size after which the cycle continued without a compaction.
    pub confirmed_tokens: Tokens,
    pub peak_tokens: Tokens,
    /// The context size at which the client compacted automatically, if it did.
    pub compaction_tokens: Option<Tokens>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn known_and_unknown_triggers_round_trip_through_json() {
        let cases = [
            ("auto", CompactionTrigger::Auto),
            ("manual", CompactionTrigger::Manual),
            ("model-change", CompactionTrigger::ModelChange),
            ("Auto", CompactionTrigger::Other("Auto".to_owned())),
            ("", CompactionTrigger::Other(String::new())),
        ];
        for (name, expected_trigger) in cases {
            let trigger: CompactionTrigger = serde_json::from_value(json!(name)).unwrap();

            assert_eq!(trigger, expected_trigger);
            assert_eq!(json!(trigger), json!(name));
        }
    }
}
