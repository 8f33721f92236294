//! The content of a session's `state.json`. The field and variant names are a stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{domain::history::Key, util::time::Time};

pub const STATE_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SessionState {
    pub version: u32,
    pub origin: Origin,
    /// The last version that was seen of each cycle's handoff.
    pub handoffs: Vec<HandoffVersion>,
    /// The time at which the hook last injected a prompt that asks the agent for a handoff.
    pub handoff_requested_at: Option<Time>,
    /// The latest restore of the main conversation and of each sub-agent.
    pub restores: BTreeMap<RestoreKey, RestoreState>,
    pub last_receipt: Option<RestoreReceipt>,
    pub side_requests: Vec<PendingSideRequest>,
    /// The project directories in which a sandboxed agent was asked to write its handoff.
    pub draft_directories: BTreeSet<PathBuf>,
}

impl Default for SessionState {
    fn default() -> Self {
        Self {
            version: STATE_VERSION,
            origin: Origin::Unresolved,
            handoffs: Vec::new(),
            handoff_requested_at: None,
            restores: BTreeMap::new(),
            last_receipt: None,
            side_requests: Vec::new(),
            draft_directories: BTreeSet::new(),
        }
    }
}

impl SessionState {
    pub fn get_parent_link(&self) -> Option<&ParentLink> {
        if let Origin::Child(link) = &self.origin { Some(link) } else { None }
    }

    /// Stores `version` in place of any other of its cycle and location.
    pub fn set_handoff(&mut self, version: HandoffVersion) {
        self.handoffs.retain(|stored| (stored.cycle, stored.location) != (version.cycle, version.location));
        self.handoffs.push(version);
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// No search for a parent has been made.
    Unresolved,
    /// The client reported a fork, and no search for its parent has been made.
    UnresolvedFork,
    /// The session has no parent, or the direction of its link to another session is unknown.
    Root,
    Child(ParentLink),
}

/// Links a session to its parent. Recorded once, so the child inherits no later change to the parent.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ParentLink {
    pub session_id: String,
    pub kind: LinkKind,
    /// The child inherits the parent's transcript up to this byte offset.
    pub branch_offset: u64,
    /// The child's own transcript holds a copy of the parent's from this byte offset on.
    pub copy_offset: Option<u64>,
    /// Bounds what the child inherits from the parent's other files, such as its sub-agents' transcripts.
    pub branched_at: Time,
    /// Describes the copy of the parent's handoff in the child's directory.
    pub handoff: Option<InheritedHandoff>,
}

impl ParentLink {
    /// Returns the end of the part of the parent's transcript that the child's does not repeat.
    pub fn get_inherited_end(&self) -> u64 {
        self.copy_offset.unwrap_or(self.branch_offset)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkKind {
    Fork,
    Clear,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct InheritedHandoff {
    /// The session that wrote the handoff, which may be an ancestor of the parent.
    pub session_id: String,
    pub cycle: i64,
    pub written_at: Time,
}

/// One version of a handoff. Recorded when `content_hash` is first seen, so later file timestamps do not affect it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct HandoffVersion {
    pub cycle: i64,
    pub location: HandoffLocation,
    pub content_hash: Key,
    pub written_at: Time,
    /// The records from this byte offset on follow the handoff. `None` if the transcript could not be read.
    pub transcript_offset: Option<u64>,
    pub is_from_side_request: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HandoffLocation {
    /// `cycle-N.md` in the session's directory.
    #[serde(rename = "file")]
    CycleFile,
    /// A section of the project document, which is the file that `handoff.document` configures.
    #[serde(rename = "document")]
    ProjectDocument,
}

/// The conversation to which a restore belongs. Stored as the sub-agent's id, or as an empty string for `Main`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(from = "String", into = "String")]
pub enum RestoreKey {
    Main,
    SubAgent(String),
}

impl RestoreKey {
    /// Returns the form that is used in `state.json` and in the names of page files.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Main => "",
            Self::SubAgent(agent_id) => agent_id,
        }
    }
}

impl From<String> for RestoreKey {
    fn from(agent_id: String) -> Self {
        if agent_id.is_empty() { Self::Main } else { Self::SubAgent(agent_id) }
    }
}

impl From<RestoreKey> for String {
    fn from(key: RestoreKey) -> Self {
        key.as_str().to_owned()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RestoreState {
    /// The client process whose context was replaced. No other process gets its pages.
    pub owner_pid: Option<u32>,
    pub cause: RestoreCause,
    /// The size of the transcript when the restore became due.
    pub transcript_offset: u64,
    /// `None` until the pages have been rendered.
    pub rendering: Option<Rendering>,
}

impl RestoreState {
    pub fn is_pending(&self) -> bool {
        self.rendering.as_ref().is_none_or(|rendering| !rendering.pending_pages.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RestoreCause {
    /// `cycle` is the cycle that ends, if it is known.
    Compaction {
        cycle: Option<i64>,
    },
    Clear {
        predecessor_id: String,
    },
}

/// Holds all that is needed to render the same pages again, if their files are missing.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rendering {
    pub rendered_at: Time,
    pub max_page_count: usize,
    /// Page numbers start at 1.
    pub pending_pages: BTreeSet<usize>,
}

/// Describes the last restore of the main conversation.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct RestoreReceipt {
    #[serde(rename = "cycle")]
    pub trigger: RestoreTrigger,
    #[serde(rename = "at")]
    pub restored_at: Time,
    pub has_handoff: bool,
    /// The time at which the handoff was written, if that was in the cycle that ended.
    #[serde(rename = "written_at")]
    pub handoff_written_at: Option<Time>,
}

impl RestoreReceipt {
    /// Returns the cycle that the compaction ended, or `None` after a `/clear`.
    pub fn get_ended_cycle(&self) -> Option<i64> {
        if let RestoreTrigger::Compaction { ended_cycle } = self.trigger { Some(ended_cycle) } else { None }
    }
}

/// Stored as one integer: `ended_cycle`, or `STORED_CLEAR_CYCLE`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(from = "i64", into = "i64")]
pub enum RestoreTrigger {
    Compaction { ended_cycle: i64 },
    Clear,
}

const STORED_CLEAR_CYCLE: i64 = -1;

impl From<i64> for RestoreTrigger {
    fn from(stored_cycle: i64) -> Self {
        if stored_cycle == STORED_CLEAR_CYCLE { Self::Clear } else { Self::Compaction { ended_cycle: stored_cycle } }
    }
}

impl From<RestoreTrigger> for i64 {
    fn from(trigger: RestoreTrigger) -> Self {
        match trigger {
            RestoreTrigger::Compaction { ended_cycle } => ended_cycle,
            RestoreTrigger::Clear => STORED_CLEAR_CYCLE,
        }
    }
}

/// A side request that was granted, and whose response has not arrived.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct PendingSideRequest {
    /// The time of the request, which also identifies it.
    #[serde(rename = "asked_at")]
    pub requested_at: Time,
    pub owner_pid: Option<u32>,
    /// False once the requesting client is presumed to have exited.
    /// A response is still accepted, but no restore waits for it.
    pub is_awaited: bool,
    /// The hash of the cycle's handoff file at the time of the request.
    #[serde(rename = "replaced_hash")]
    pub initial_handoff_hash: Option<Key>,
    pub transcript_offset: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restore_trigger_round_trips_as_cycle_number() {
        for (trigger, json) in [(RestoreTrigger::Clear, "-1"), (RestoreTrigger::Compaction { ended_cycle: 0 }, "0")] {
            assert_eq!(serde_json::to_string(&trigger).unwrap(), json);
            assert_eq!(serde_json::from_str::<RestoreTrigger>(json).unwrap(), trigger);
        }
    }
}
