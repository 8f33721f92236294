//! Prefixes of the notification summaries that the built-in alert rules produce.

pub const WRITE_HANDOFF: &str = "Write the handoff";
pub const READ_HANDOFF: &str = "Read the handoff";
/// Replaces `WRITE_HANDOFF` when a hook requests the handoff from the model.
pub const HANDOFF_REQUESTED: &str = "Handoff in progress";
pub const COMPACTION_LOOP: &str = "In a compaction loop";
pub const CACHE_EXPIRING: &str = "The cache is expiring";
pub const IDLE_COMPACTION: &str = "About to compact while idle";
