//! Caches the number of facts that each summary retained. The counts can be recomputed, so an unusable row is ignored.
//!
//! The `losses` table has one JSON row for each session.

use serde::{Deserialize, Serialize};

use super::{Database, Result, to_json};
use crate::{domain::session::Session, util::time::Time};

const CURRENT_RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct RetentionCache {
    /// The release that computed the counts. Another release may extract facts differently.
    release: String,
    #[serde(rename = "edition")]
    file_generation: i64,
    /// The session's compaction count when all its summaries were last evaluated.
    #[serde(rename = "compactions")]
    pub compaction_count: i64,
    /// The byte offset in the transcript at which to resume reading.
    #[serde(rename = "resume")]
    pub resume_offset: u64,
    pub summaries: Vec<SummaryFactCounts>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct SummaryFactCounts {
    #[serde(rename = "at")]
    pub timestamp: Option<Time>,
    /// Both arrays are indexed in the order of `FactKind::ALL`.
    #[serde(rename = "kept")]
    pub retained_counts: [usize; 4],
    #[serde(rename = "dropped")]
    pub dropped_counts: [usize; 4],
}

impl Database {
    /// Returns the cached counts for `session`, or an empty cache if they are from another release or file generation.
    pub fn load_retention_cache(&self, session: &Session) -> Result<RetentionCache> {
        let stored: RetentionCache =
            self.query_json_or_default("SELECT state FROM losses WHERE session = ?", [&session.id])?;
        if stored.release == CURRENT_RELEASE && stored.file_generation == session.reducer_state.file_generation {
            return Ok(stored);
        }
        Ok(RetentionCache {
            release: CURRENT_RELEASE.into(),
            file_generation: session.reducer_state.file_generation,
            ..RetentionCache::default()
        })
    }

    pub fn save_retention_cache(&self, session_id: &str, cache: &RetentionCache) -> Result<()> {
        self.execute("REPLACE INTO losses (session, state) VALUES (?, ?)", [session_id, &to_json(cache)]).map(drop)
    }
}
