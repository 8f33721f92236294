//! Finds sub-agent transcripts. Each is an ordinary rollout whose first record names the root session.

use std::{collections::HashSet, path::Path, slice};

use serde_json::Value;

use crate::clients::{
    ClientDirectory,
    transcripts::{SubAgent, Transcript, TranscriptListing},
};

/// Returns the sub-agent transcripts of `sessions`, which are pairs of session id and main transcript path.
pub fn find_transcripts(client_directory: &ClientDirectory, sessions: &[(&str, &Path)]) -> Vec<Transcript> {
    let session_ids: HashSet<&str> = sessions.iter().map(|&(session_id, _)| session_id).collect();
    let candidates =
        TranscriptListing::scan_sequential(slice::from_ref(client_directory), |id| !session_ids.contains(id));
    candidates.transcripts.into_iter().filter_map(|rollout| identify_sub_agent(rollout, &session_ids)).collect()
}

/// Returns `rollout` as a sub-agent transcript, if it was spawned under one of `session_ids`.
fn identify_sub_agent(rollout: Transcript, session_ids: &HashSet<&str>) -> Option<Transcript> {
    let root_session_id = rollout.client_directory.read_header_field(&rollout.path, "session_id")?;
    if !session_ids.contains(root_session_id.as_str()) {
        return None;
    }
    let mut lines = rollout.open_content().ok()?.read_lines_from(0).ok()?;
    let first_line = lines.next_line().ok().flatten()?;
    let first_record: Value = serde_json::from_slice(first_line.bytes?).ok()?;
    let metadata = &first_record["payload"];
    // The client's internal agents, such as its approval reviewer, have no `thread_spawn`.
    metadata["source"]["subagent"].get("thread_spawn")?;
    let first_original_record = metadata["subagent_history_start_ordinal"].as_i64();
    let sub_agent = SubAgent { id: rollout.session_id, first_original_sequence_number: first_original_record };
    Transcript::from_sub_agent(&rollout.client_directory, &root_session_id, sub_agent, rollout.path)
}
