//! The state of one session, which is sufficient to resume reading its transcript and to evaluate alert rules.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::{
    history::{Compaction, Key, RequestParameters},
    project,
};
use crate::util::{
    text,
    time::{Millis, Time},
    tokens::Tokens,
};

/// A smaller context size is an incorrect report from an API gateway, because the system prompt alone is larger.
pub const MIN_PLAUSIBLE_CONTEXT_TOKENS: Tokens = 5_000;

const MAX_TITLE_COLUMNS: usize = 80;
const MAX_PROJECT_OR_BRANCH_COLUMNS: usize = 40;

/// Stored as JSON. A new field needs a default, and a serialized name cannot change without a migration.
///
/// Fields that are `None` are omitted, because these rows are a third of the data that an import writes.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Session {
    #[serde(skip)]
    pub id: String,
    /// The name of the client. Empty until a transcript has been read.
    #[serde(skip)]
    pub client: String,
    /// Empty until a transcript has been read.
    #[serde(skip)]
    pub client_directory: PathBuf,
    #[serde(flatten)]
    pub metadata: SessionMetadata,
    #[serde(flatten)]
    pub cycle_state: CycleState,
    #[serde(flatten)]
    pub reducer_state: ReducerState,
    pub last_activity: Option<Time>,
    #[serde(rename = "responses")]
    pub response_count: i64,
    #[serde(rename = "compactions")]
    pub compaction_count: i64,
    #[serde(rename = "last")]
    pub last_response: Option<LastResponse>,
    pub last_compaction: Option<Compaction>,
    #[serde(rename = "setup")]
    pub parameters: Arc<RequestParameters>,
    /// The model named in the last request, if the client records it.
    pub requested_model: Option<String>,
    /// The sequence number of the first response after the last model change.
    #[serde(rename = "model_changed_at")]
    pub model_change_sequence: Option<i64>,
    /// The time of the last record that belongs to a response.
    #[serde(rename = "answered_at")]
    pub last_response_at: Option<Time>,
    /// The start of the last turn that has a response. A command such as `/context` starts a turn without one.
    #[serde(rename = "answered_turn")]
    pub response_turn_started_at: Option<Time>,
    /// The conversation continued under another session id, so this transcript will not grow.
    pub is_continued: bool,
    /// A prompt has followed a pause that is long enough to indicate a human user.
    #[serde(rename = "is_attended")]
    pub has_human_prompts: bool,
    #[serde(rename = "models")]
    pub model_stats: BTreeMap<String, ModelStats>,
    /// The change in context size at each of the most recent responses.
    #[serde(rename = "steps")]
    pub growth_samples: Vec<Tokens>,
    /// The last context window that the transcript reported.
    #[serde(rename = "stated_window")]
    pub reported_window: Option<Tokens>,
    #[serde(rename = "surplus")]
    pub extra_tokens: Option<ExtraTokens>,
    /// The last API error, unless a response has followed it.
    #[serde(rename = "failure")]
    pub unresolved_error: Option<ApiError>,
    /// The last error for a request that exceeded the context window.
    #[serde(rename = "overflow")]
    pub last_overflow_error: Option<ApiError>,
}

/// The labels that identify a session and its project.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct SessionMetadata {
    pub custom_title: Option<String>,
    /// The title that the client generated.
    pub ai_title: Option<String>,
    #[serde(rename = "project")]
    pub working_directory: Option<String>,
    /// The main checkout that contains the working directory.
    /// `None` until it has been resolved, and empty if there is none or it is the working directory itself.
    #[serde(rename = "repository")]
    pub repository_root: Option<String>,
    pub branch: Option<String>,
    /// The client's name for how it was started, such as `cli`.
    pub entrypoint: Option<String>,
    #[serde(rename = "driver")]
    pub mode: SessionMode,
    pub forked_from: Option<String>,
    #[serde(rename = "opening")]
    pub origin: Option<SessionOrigin>,
}

/// The state of the current cycle, which is the span since the last compaction, and of the cycle before it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct CycleState {
    /// The context window that the client reported for the current cycle.
    pub raised_window: Option<Tokens>,
    /// The last persistent decrease in context size in the current cycle.
    #[serde(rename = "set_back")]
    pub context_decrease: Option<ContextDecrease>,
    /// The last persistent decrease in context size in the previous cycle.
    #[serde(rename = "earlier_set_back")]
    pub previous_cycle_decrease: Option<ContextDecrease>,
    #[serde(rename = "cycle_responses")]
    pub cycle_response_count: i64,
    /// The largest context size that two consecutive responses reached in the current cycle with the current model.
    #[serde(rename = "passed")]
    pub confirmed_tokens: Tokens,
    /// The context size of the current cycle's first response.
    #[serde(rename = "cycle_began_with")]
    pub cycle_initial_tokens: Tokens,
    /// The highest cycle number in any file generation, which is the current cycle.
    pub highest_cycle: i64,
    /// The byte offsets in the transcript of the previous cycle and the current cycle, or 0 if unknown.
    #[serde(rename = "cycle_starts")]
    pub cycle_start_offsets: [u64; 2],
}

/// The state that is needed only to continue reading the transcript.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ReducerState {
    /// The time of the last compaction, or of the last prompt that followed a pause. No response spans either.
    #[serde(rename = "turn_began")]
    pub turn_started_at: Option<Time>,
    /// The state that the client's record reader carries between records. Its format is specific to the client.
    #[serde(rename = "notes", skip_serializing_if = "Value::is_null")]
    pub reader_state: Value,
    /// A compaction marker has been read, but not yet its summary.
    #[serde(rename = "summary_expected")]
    pub is_summary_expected: bool,
    /// The client has dropped old tool results since the last plausible response.
    #[serde(rename = "results_cleared")]
    pub are_tool_results_cleared: bool,
    /// Incremented when the transcript is rewritten, to distinguish rows of the old content from rows of the new.
    #[serde(rename = "edition")]
    pub file_generation: i64,
    #[serde(rename = "next_seq")]
    pub next_sequence: i64,
}

/// The source of a session's prompts, as inferred from the client's entrypoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SessionMode {
    #[default]
    #[serde(rename = "person")]
    Interactive,
    #[serde(rename = "program")]
    Batch,
    /// Treated as `Batch` until the timing of the prompts indicates a human user.
    #[serde(rename = "either")]
    Ambiguous,
}

/// The tokens that a client adds to the last response's context size before comparing it with the compaction limit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct ExtraTokens {
    #[serde(rename = "stated")]
    pub reported: Tokens,
    pub estimated: Tokens,
}

/// The start of a session, for a client that records it in the transcript.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct SessionOrigin {
    #[serde(rename = "at")]
    pub started_at: Time,
    /// The transcript starts with a copy of another session's records.
    #[serde(rename = "has_copy")]
    pub has_copied_records: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct LastResponse {
    pub key: Key,
    #[serde(rename = "seq")]
    pub sequence: i64,
    /// The byte offset of the response's first record in the transcript.
    pub offset: u64,
    #[serde(rename = "at")]
    pub timestamp: Option<Time>,
    #[serde(rename = "context")]
    pub context_tokens: Tokens,
    /// The most recent context size in this cycle that is at least `MIN_PLAUSIBLE_CONTEXT_TOKENS`.
    #[serde(rename = "credible")]
    pub plausible_tokens: Option<Tokens>,
    pub cache_lifetime: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct ContextDecrease {
    /// The sequence number of the first response after the decrease.
    #[serde(rename = "seq")]
    pub sequence: i64,
    #[serde(rename = "from")]
    pub tokens_before: Tokens,
    #[serde(rename = "to")]
    pub tokens_after: Tokens,
    /// True if a rewind removed turns from the conversation, and false if old tool results were cleared.
    pub is_rewind: bool,
}

/// The observations about one model in one session.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct ModelStats {
    /// The largest context size after which the session continued.
    #[serde(rename = "peak")]
    pub peak_tokens: Tokens,
    #[serde(rename = "asked_for_large_window")]
    pub requested_large_window: bool,
    /// The context size of the last automatic compaction.
    #[serde(rename = "compacted_at")]
    pub compaction_tokens: Option<Tokens>,
    #[serde(rename = "window")]
    pub context_window: Option<Tokens>,
}

impl ModelStats {
    pub fn without_compactions(self) -> Self {
        Self { compaction_tokens: None, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct ApiError {
    #[serde(rename = "at")]
    pub timestamp: Option<Time>,
}

impl Session {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), ..Self::default() }
    }

    /// Returns the initial state for reading the transcript again after it was truncated or replaced.
    pub fn to_next_generation(&self) -> Self {
        let mut session = Self::new(&self.id);
        session.reducer_state.file_generation = self.reducer_state.file_generation + 1;
        session.reducer_state.next_sequence = self.reducer_state.next_sequence;
        session.cycle_state.highest_cycle = self.cycle_state.highest_cycle;
        session.metadata.custom_title = self.metadata.custom_title.clone();
        session.metadata.ai_title = self.metadata.ai_title.clone();
        session
    }

    pub fn title(&self) -> Option<&str> {
        self.metadata.custom_title.as_deref().or(self.metadata.ai_title.as_deref())
    }

    pub fn get_short_id(&self) -> String {
        shorten_session_id(&self.id)
    }

    /// Returns the repository root, which all its subdirectories and worktrees share, or else the working directory.
    pub fn get_project_root(&self) -> Option<&str> {
        let repository_root = self.metadata.repository_root.as_deref().filter(|root| !root.is_empty());
        repository_root.or(self.metadata.working_directory.as_deref())
    }

    pub fn get_project_name(&self) -> Option<&str> {
        self.get_project_root().map(project::get_project_name)
    }

    /// Returns whether the working directory or the project root matches the project filter `filter`.
    pub fn is_in_project(&self, filter: &str) -> bool {
        let directories = [self.metadata.working_directory.as_deref(), self.get_project_root()];
        directories.into_iter().flatten().any(|directory| project::matches_project_filter(directory, filter))
    }

    pub fn get_title_or_branch(&self) -> Option<&str> {
        self.title().or(self.metadata.branch.as_deref())
    }

    /// Formats a single-line name such as `Checkout bug (shop, main, 3f9c2ab1)`.
    pub fn format_display_name(&self) -> String {
        let location = self.format_location(true);
        match self.title() {
            Some(title) => {
                format!("{} ({location})", text::truncate_to_width(&text::sanitize_line(title), MAX_TITLE_COLUMNS))
            }
            None => location,
        }
    }

    /// Formats the project name (if `include_project`), the branch and the short id, as in `shop, main, 3f9c2ab1`.
    pub fn format_location(&self, include_project: bool) -> String {
        let project_name = if include_project { self.get_project_name() } else { None };
        let mut parts: Vec<String> = [project_name, self.metadata.branch.as_deref()]
            .into_iter()
            .flatten()
            .map(|part| text::truncate_to_width(&text::sanitize_line(part), MAX_PROJECT_OR_BRANCH_COLUMNS))
            .collect();
        parts.push(self.get_short_id());
        parts.join(", ")
    }

    pub fn model(&self) -> Option<&str> {
        Some(self.parameters.model.as_str()).filter(|model| !model.is_empty())
    }

    /// Returns the model whose defaults the client applies: the requested model, or else the one that responded.
    pub fn get_effective_model(&self) -> &str {
        self.requested_model.as_deref().unwrap_or(&self.parameters.model)
    }

    /// Returns the observations about the current model.
    pub fn get_model_stats(&self) -> ModelStats {
        self.model_stats.get(&self.parameters.model).copied().unwrap_or_default()
    }

    pub fn is_batch(&self) -> bool {
        self.is_batch_in_mode(self.metadata.mode)
    }

    /// Returns whether this would be a batch session if its mode were `mode`.
    pub fn is_batch_in_mode(&self, mode: SessionMode) -> bool {
        match mode {
            SessionMode::Interactive => false,
            SessionMode::Batch => true,
            SessionMode::Ambiguous => !self.has_human_prompts,
        }
    }

    pub fn get_mode_name(&self) -> &'static str {
        if self.is_batch() { "batch" } else { "interactive" }
    }

    /// Returns whether the session appears in session lists, which requires a response or a compaction.
    pub fn has_response_or_compaction(&self) -> bool {
        self.response_count + self.compaction_count > 0
    }

    /// Returns the current cycle. Handoffs and alerts are keyed by it, so it never decreases, even after a truncation.
    pub fn cycle(&self) -> i64 {
        self.cycle_state.highest_cycle
    }

    /// Returns the last response, unless a compaction followed it.
    pub fn get_last_response_in_cycle(&self) -> Option<&LastResponse> {
        self.last_response.as_ref().filter(|_| self.cycle_state.cycle_response_count > 0)
    }

    /// Returns the current context size. Until a cycle has a response, that is the size of the compaction's summary.
    pub fn get_context_tokens(&self) -> Option<Tokens> {
        match self.get_last_response_in_cycle() {
            Some(last_response) => Some(last_response.context_tokens + self.sum_extra_tokens()),
            None => self.last_compaction.as_ref()?.summary_tokens,
        }
    }

    pub fn sum_extra_tokens(&self) -> Tokens {
        self.extra_tokens.map_or(0, |extra_tokens| extra_tokens.reported + extra_tokens.estimated)
    }

    /// Returns the most recent plausible context size in this cycle, which alert rules compare with their thresholds.
    pub fn get_plausible_context_tokens(&self) -> Option<Tokens> {
        Some(self.get_last_response_in_cycle()?.plausible_tokens? + self.sum_extra_tokens())
    }

    pub fn is_context_size_estimated(&self) -> bool {
        self.get_last_response_in_cycle().is_none()
            || self.extra_tokens.is_some_and(|extra_tokens| extra_tokens.estimated != 0)
    }

    /// Returns the time at which the prompt cache expires, or `None` after a compaction, which makes the cache useless.
    pub fn get_cache_expiry(&self) -> Option<Time> {
        let last_response = self.get_last_response_in_cycle()?;
        Some(last_response.timestamp? + last_response.cache_lifetime?)
    }

    /// Returns the mean context growth per recent response, if it is positive.
    ///
    /// The largest of three or more samples is excluded, because one large tool result does not predict the next.
    pub fn compute_mean_growth(&self) -> Option<Tokens> {
        let mut samples = self.growth_samples.clone();
        samples.sort_unstable();
        if samples.len() >= 3 {
            samples.pop();
        }
        let mean = samples.iter().sum::<Tokens>().checked_div(samples.len() as i64)?;
        (mean > 0).then_some(mean)
    }

    /// Estimates the number of responses in which the context grows from `start_tokens` to `end_tokens`.
    pub fn estimate_response_count(&self, start_tokens: Tokens, end_tokens: Tokens) -> Option<i64> {
        if start_tokens >= end_tokens {
            return Some(0);
        }
        Some((end_tokens - start_tokens) / self.compute_mean_growth()?)
    }
}

/// Returns the prefix of the session id `id` that is displayed.
///
/// A UUIDv7 needs a longer prefix: it starts with a timestamp, so its first 8 characters are constant for a minute.
pub fn shorten_session_id(id: &str) -> String {
    let is_uuid_v7 = id.len() == 36 && id.as_bytes()[13..15] == *b"-7";
    let prefix_length = if is_uuid_v7 { 13 } else { 8 };
    text::sanitize_line(&id.chars().take(prefix_length).collect::<String>())
}
