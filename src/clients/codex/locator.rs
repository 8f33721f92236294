//! Locates Codex's rollouts: `sessions/YYYY/MM/DD/rollout-TIME-THREAD.jsonl`, or directly in `archived_sessions/`.

use std::path::Path;

use super::{Codex, sub_agents};
use crate::clients::{
    client_directory::{ClientDirectory, TranscriptLocator, TranscriptRoot},
    transcripts::Transcript,
};

/// Pairs of directory name and depth.
const ROOTS: [(&str, usize); 2] = [("sessions", 3), ("archived_sessions", 0)];
const UUID_LENGTH: usize = 36;

/// The ids in the file name of a rollout.
pub struct RolloutName<'a> {
    pub thread_id: &'a str,
    /// The id of a file that a revert created to continue the thread.
    continuation_id: Option<&'a str>,
}

impl TranscriptLocator for Codex {
    /// Omits the archive directory if it is missing. Most users never archive, so the daemon does not wait for it.
    fn list_roots(&self, client_directory: &Path) -> Vec<TranscriptRoot> {
        let roots = ROOTS.map(|(name, depth)| TranscriptRoot { path: client_directory.join(name), depth });
        roots.into_iter().filter(|root| root.depth > 0 || root.path.is_dir()).collect()
    }

    fn parse_session_id<'a>(&self, file_name: &'a str) -> Option<&'a str> {
        Some(parse_rollout_name(file_name)?.thread_id)
    }

    fn parse_continuation_id<'a>(&self, file_name: &'a str) -> Option<&'a str> {
        parse_rollout_name(file_name)?.continuation_id
    }

    fn find_sub_agent_transcripts(
        &self,
        client_directory: &ClientDirectory,
        sessions: &[(&str, &Path)],
    ) -> Vec<Transcript> {
        sub_agents::find_transcripts(client_directory, sessions)
    }
}

/// Returns the client directory that contains `transcript_path`, if the path has the expected layout.
pub fn get_client_directory(transcript_path: &Path) -> Option<&Path> {
    ROOTS.iter().find_map(|(name, depth)| {
        let root = transcript_path.ancestors().nth(depth + 1)?;
        if root.ends_with(name) { root.parent() } else { None }
    })
}

/// Parses `rollout-TIME-THREAD[_CONTINUATION].jsonl[.zst]`.
pub fn parse_rollout_name(file_name: &str) -> Option<RolloutName<'_>> {
    let name = file_name.strip_prefix("rollout-")?;
    let stem = name.strip_suffix(".zst").unwrap_or(name).strip_suffix(".jsonl")?;
    let (stem, continuation_id) = match stem.split_once('_') {
        Some((stem, continuation_id)) => (stem, Some(continuation_id)),
        None => (stem, None),
    };
    let thread_id = stem.get(stem.len().checked_sub(UUID_LENGTH)?..)?;
    is_session_id(thread_id).then_some(RolloutName { thread_id, continuation_id })
}

pub fn is_session_id(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
