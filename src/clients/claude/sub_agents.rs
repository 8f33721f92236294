//! Finds sub-agent transcripts, which are in `<session id>/subagents/` next to the main transcript.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use crate::clients::{
    ClientDirectory,
    transcripts::{SubAgent, Transcript},
};

/// The id prefixes of the client's internal agents, whose transcripts only repeat the conversation.
const INTERNAL_AGENT_PREFIXES: [&str; 2] = ["acompact-", "aprompt_suggestion-"];
/// A workflow stores its agents' transcripts in nested directories.
const MAX_DIRECTORY_DEPTH: usize = 4;

/// Returns the sub-agent transcripts of `sessions`, which are pairs of session id and main transcript path.
pub fn find_transcripts(client_directory: &ClientDirectory, sessions: &[(&str, &Path)]) -> Vec<Transcript> {
    let mut transcripts = Vec::new();
    for (session_id, main_path) in sessions {
        let directory = main_path.with_file_name(session_id).join("subagents");
        for (sub_agent, path) in scan_directory(&directory, MAX_DIRECTORY_DEPTH) {
            transcripts.extend(Transcript::from_sub_agent(client_directory, session_id, sub_agent, path));
        }
    }
    // Versions before 2.1 stored sub-agent transcripts in the same directory as the main transcripts.
    let project_directories: HashSet<&Path> = sessions.iter().filter_map(|(_, path)| path.parent()).collect();
    for (sub_agent, path) in project_directories.into_iter().flat_map(|directory| scan_directory(directory, 0)) {
        let Some(parent_id) = client_directory.read_header_field(&path, "sessionId") else { continue };
        if sessions.iter().any(|(session_id, _)| *session_id == parent_id) {
            transcripts.extend(Transcript::from_sub_agent(client_directory, &parent_id, sub_agent, path));
        }
    }
    transcripts
}

/// Lists the sub-agent transcripts in `directory` and up to `max_depth` levels below. Symlinks are not followed.
fn scan_directory(directory: &Path, max_depth: usize) -> Vec<(SubAgent, PathBuf)> {
    let mut sub_agents = Vec::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let Ok(file_type) = entry.file_type() else { continue };
        let Ok(file_name) = entry.file_name().into_string() else { continue };
        if file_type.is_dir() && max_depth > 0 {
            sub_agents.extend(scan_directory(&entry.path(), max_depth - 1));
        } else if file_type.is_file()
            && let Some(id) = parse_sub_agent_id(&file_name)
        {
            sub_agents.push((SubAgent { id: id.to_owned(), first_original_sequence_number: None }, entry.path()));
        }
    }
    sub_agents
}

/// Returns the id in `agent-ID.jsonl`, unless it is that of an internal agent.
fn parse_sub_agent_id(file_name: &str) -> Option<&str> {
    let id = file_name.strip_prefix("agent-")?.strip_suffix(".jsonl")?;
    let is_internal = INTERNAL_AGENT_PREFIXES.iter().any(|prefix| id.starts_with(prefix));
    (!is_internal).then_some(id)
}
