//! A client's data directory, and the interface that locates files in it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Client, transcripts::Transcript};
use crate::domain::{process::RunningClient, session::Session};

/// A directory in which `client` stores its sessions and settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientDirectory {
    pub client: &'static Client,
    pub path: Arc<Path>,
}

/// The root of a directory tree that contains transcripts.
#[derive(Clone, Debug, PartialEq)]
pub struct TranscriptRoot {
    pub path: PathBuf,
    /// The number of directory levels between `path` and a transcript.
    pub depth: usize,
}

/// Maps the id of each session that a client lists as open to its process.
///
/// The process is `None` if it was killed or runs in another container.
pub type OpenSessions = HashMap<String, Option<RunningClient>>;

pub trait TranscriptLocator: Sync {
    fn list_roots(&self, client_directory: &Path) -> Vec<TranscriptRoot>;

    /// Returns the session id if `file_name` names a main transcript. The id is safe to use as a file name.
    fn parse_session_id<'a>(&self, file_name: &'a str) -> Option<&'a str>;

    /// Returns a glob for client directories that are created for a single task. They are watched, but get no hooks.
    fn get_ephemeral_directory_glob(&self) -> Option<PathBuf> {
        None
    }

    /// Returns, for a file that continues a session, an id that sorts it after the session's earlier files.
    fn parse_continuation_id<'a>(&self, _file_name: &'a str) -> Option<&'a str> {
        None
    }

    /// Returns the sub-agent transcripts of `sessions`, which are pairs of session id and main transcript path.
    fn find_sub_agent_transcripts(
        &self,
        _client_directory: &ClientDirectory,
        _sessions: &[(&str, &Path)],
    ) -> Vec<Transcript> {
        Vec::new()
    }

    /// Returns the short task description of the sub-agent whose transcript is at `transcript_path`.
    fn read_task_description(&self, _transcript_path: &Path) -> Option<String> {
        None
    }

    /// Returns the file that holds a full tool output, if `reported_path` names a file of this session.
    fn find_tool_output_file(&self, _transcript: &Transcript, _reported_path: &str) -> Option<PathBuf> {
        None
    }

    /// Returns `None` if the client does not list its open sessions.
    fn read_open_sessions(&self, _client_directory: &Path) -> Option<OpenSessions> {
        None
    }
}

impl ClientDirectory {
    pub fn new(client: &'static Client, path: &Path) -> Self {
        Self { client, path: path.into() }
    }

    /// Returns `None` if this release does not support the client of `session`.
    pub fn from_session(session: &Session) -> Option<Self> {
        Some(Self::new(super::find_by_name(&session.client)?, &session.client_directory))
    }

    pub fn list_roots(&self) -> Vec<TranscriptRoot> {
        self.client.locator.list_roots(&self.path)
    }

    pub fn read_open_sessions(&self) -> Option<OpenSessions> {
        self.client.locator.read_open_sessions(&self.path)
    }

    /// Returns the session id if `path` has the file name of a main transcript.
    pub fn parse_session_id<'a>(&self, path: &'a Path) -> Option<&'a str> {
        self.client.locator.parse_session_id(path.file_name()?.to_str()?)
    }

    /// Returns the sort key of `path` among the files of its session. The first file has an empty key.
    pub fn parse_continuation_id<'a>(&self, path: &'a Path) -> &'a str {
        path.file_name().and_then(|name| self.client.locator.parse_continuation_id(name.to_str()?)).unwrap_or_default()
    }

    /// Expands a glob into the matching directories that have a transcript root. A literal path is returned unchanged.
    pub fn expand_glob(&self) -> Vec<Self> {
        let Some(pattern) = to_glob_pattern(&self.path) else { return vec![self.clone()] };
        let matching_paths = glob::glob(&pattern).into_iter().flatten().flatten();
        matching_paths
            .map(|path| Self::new(self.client, &path))
            .filter(|client_directory| client_directory.list_roots().iter().any(|root| root.path.is_dir()))
            .collect()
    }
}

/// Converts `path` to a glob pattern, or returns `None` if it is a literal path.
///
/// The prefix that exists on disk is escaped, because a directory name may contain brackets.
pub fn to_glob_pattern(path: &Path) -> Option<String> {
    let existing_prefix = path.ancestors().find(|ancestor| ancestor.exists())?;
    let suffix = path.strip_prefix(existing_prefix).ok()?.to_str()?;
    if !suffix.contains(['*', '?', '[']) {
        return None;
    }
    let escaped_prefix = glob::Pattern::escape(existing_prefix.to_str()?);
    Some(Path::new(&escaped_prefix).join(suffix).to_str()?.to_owned())
}
