//! Locates Claude Code's transcripts: `<client directory>/projects/<project>/<session id>.jsonl`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use directories::BaseDirs;
use serde_json::Value;

use super::{ClaudeCode, processes, sub_agents};
use crate::{
    clients::{
        client_directory::{ClientDirectory, OpenSessions, TranscriptLocator, TranscriptRoot},
        transcripts::Transcript,
    },
    util::files,
};

/// Cowork creates a client directory for each task. The glob is relative to the user's configuration directory.
const COWORK_DIRECTORY_GLOB: &str = "Claude/local-agent-mode-sessions/*/*/*/.claude";

impl TranscriptLocator for ClaudeCode {
    fn list_roots(&self, client_directory: &Path) -> Vec<TranscriptRoot> {
        vec![TranscriptRoot { path: client_directory.join("projects"), depth: 1 }]
    }

    fn parse_session_id<'a>(&self, file_name: &'a str) -> Option<&'a str> {
        file_name.strip_suffix(".jsonl").filter(|stem| is_session_id(stem))
    }

    fn get_ephemeral_directory_glob(&self) -> Option<PathBuf> {
        Some(BaseDirs::new()?.config_dir().join(COWORK_DIRECTORY_GLOB))
    }

    fn find_sub_agent_transcripts(
        &self,
        client_directory: &ClientDirectory,
        sessions: &[(&str, &Path)],
    ) -> Vec<Transcript> {
        sub_agents::find_transcripts(client_directory, sessions)
    }

    fn read_task_description(&self, transcript_path: &Path) -> Option<String> {
        let metadata: Value = files::read_json(&transcript_path.with_extension("meta.json"))?;
        Some(metadata["description"].as_str()?.to_owned())
    }

    /// Looks in `<session id>/tool-results/`. Any tool can forge the notice that contains `reported_path`, so only its
    /// file name is used, and symlinks are not followed.
    fn find_tool_output_file(&self, transcript: &Transcript, reported_path: &str) -> Option<PathBuf> {
        let file_name = reported_path.rsplit(['/', '\\']).next().filter(|name| is_session_id(name))?;
        // A sub-agent's transcript is inside the session directory, and the main transcript is next to it.
        let session_directory = match transcript.path.ancestors().find(|path| path.ends_with(&transcript.session_id)) {
            Some(directory) => directory.to_owned(),
            None => transcript.path.with_file_name(&transcript.session_id),
        };
        let output_directory = session_directory.join("tool-results");
        if !fs::symlink_metadata(&output_directory).ok()?.is_dir() {
            return None;
        }
        let output_path = output_directory.join(file_name);
        fs::symlink_metadata(&output_path).ok()?.is_file().then_some(output_path)
    }

    fn read_open_sessions(&self, client_directory: &Path) -> Option<OpenSessions> {
        processes::read_open_sessions(client_directory)
    }
}

/// Returns the client directory that contains `transcript_path`, if the path has the expected layout.
pub fn get_client_directory(transcript_path: &Path) -> Option<&Path> {
    let root = transcript_path.parent()?.parent()?;
    if root.ends_with("projects") { root.parent() } else { None }
}

pub fn is_session_id(text: &str) -> bool {
    files::is_safe_file_name(text) && !text.starts_with("agent-")
}
