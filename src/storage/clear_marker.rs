//! Passes the id of the session that `/clear` ends to its successor. The client reports them in separate hook calls.
//!
//! The new session has no directory yet, so the marker is stored in the parent of the session directories. It is an
//! empty file with all data in its name, as an empty file can be created on a full disk.

use std::{fmt, fs, path::PathBuf};

use anyhow::Result;

use super::session_directory::SessionDirectory;
use crate::{
    clients::hooks::HookRequest,
    config::Config,
    domain::history::compute_key,
    util::{
        files, process,
        time::{HOUR, Millis, Time},
    },
};

pub const FILE_PREFIX: &str = ".clear.";
/// A marker expires after this duration. Until then, the hook of the new session's first prompt can restore the
/// context if the session-start hook was killed.
const MARKER_LIFETIME: Millis = HOUR;

#[derive(Clone)]
pub struct ClearMarker {
    /// A hash of the client process, or of the successor's id once the successor has claimed the marker.
    recipient_hash: String,
    project_hash: String,
    created_at: Time,
    pub predecessor_id: String,
}

impl ClearMarker {
    pub fn from_file_name(name: &str) -> Option<Self> {
        let mut fields = name.strip_prefix(FILE_PREFIX)?.splitn(4, '.');
        Some(Self {
            recipient_hash: fields.next()?.to_owned(),
            project_hash: fields.next()?.to_owned(),
            created_at: Time(fields.next()?.parse().ok()?),
            predecessor_id: fields.next()?.to_owned(),
        })
    }

    fn has_expired(&self) -> bool {
        (Time::now() - self.created_at).abs() > MARKER_LIFETIME
    }
}

impl fmt::Display for ClearMarker {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { recipient_hash: recipient, project_hash: project, created_at, predecessor_id } = self;
        write!(formatter, "{FILE_PREFIX}{recipient}.{project}.{}.{predecessor_id}", created_at.0)
    }
}

/// Gives one hook request access to the markers. The last three fields are hashes that identify the caller.
pub struct ClearMarkers {
    directory: PathBuf,
    client_process_hash: String,
    project_hash: String,
    session_hash: String,
}

impl ClearMarkers {
    /// Returns `None` if `request` has no process id or no session id.
    pub fn from_request(config: &Config, request: &HookRequest) -> Option<Self> {
        let hash = |parts: &[&[u8]]| format!("{:016x}", compute_key(parts));
        let client_directory = request.client_directory.clone().unwrap_or_default();
        let pid = request.caller.pid?.to_le_bytes();
        Some(Self {
            directory: config.handoff.directory.clone(),
            // In containers, several clients can have one process id.
            client_process_hash: hash(&[
                &pid,
                process::get_namespace_id().as_bytes(),
                client_directory.as_os_str().as_encoded_bytes(),
            ]),
            project_hash: hash(&[request
                .transcript_path
                .parent()
                .unwrap_or(&client_directory)
                .as_os_str()
                .as_encoded_bytes()]),
            session_hash: hash(&[request.session_id.as_ref()?.as_bytes()]),
        })
    }

    pub fn create(&self, predecessor_id: &str) -> Result<()> {
        self.delete_where(ClearMarker::has_expired);
        SessionDirectory { path: self.directory.join(predecessor_id) }.create()?;
        let marker = ClearMarker {
            recipient_hash: self.client_process_hash.clone(),
            project_hash: self.project_hash.clone(),
            created_at: Time::now(),
            predecessor_id: predecessor_id.to_owned(),
        };
        files::create_private_open_options().write(true).create(true).open(self.get_path(&marker))?;
        Ok(())
    }

    /// Returns this client's marker if no session has claimed it. Returns `None` if several markers match.
    pub fn find_unclaimed(&self) -> Option<ClearMarker> {
        let (same_project, other_projects): (Vec<_>, Vec<_>) = self
            .list_for_recipient(&self.client_process_hash)
            .partition(|marker| marker.project_hash == self.project_hash);
        // In a worktree the client may name another directory in each call.
        let candidates = if same_project.is_empty() { other_projects } else { same_project };
        let [marker] = <[ClearMarker; 1]>::try_from(candidates).ok()?;
        Some(marker)
    }

    /// Returns the id of the calling session's predecessor.
    pub fn find_predecessor_id(&self) -> Option<String> {
        let find_claimed = || self.list_for_recipient(&self.session_hash).next();
        // Another hook entry may claim the marker between two directory listings.
        let marker = find_claimed().or_else(|| self.find_unclaimed()).or_else(find_claimed)?;
        Some(marker.predecessor_id)
    }

    /// Reserves the marker for the calling session.
    pub fn claim_marker(&self) {
        if let Some(marker) = self.find_unclaimed() {
            let claimed = ClearMarker { recipient_hash: self.session_hash.clone(), ..marker.clone() };
            _ = fs::rename(self.get_path(&marker), self.get_path(&claimed));
        }
    }

    /// Deletes expired markers, and those for the process id of this starting client, which an earlier process left.
    pub fn delete_stale(&self) {
        self.delete_where(|marker| {
            marker.has_expired()
                || (marker.recipient_hash == self.client_process_hash && marker.project_hash == self.project_hash)
        });
    }

    fn list_for_recipient(&self, recipient: &str) -> impl Iterator<Item = ClearMarker> {
        self.list_markers().filter(move |marker| marker.recipient_hash == recipient && !marker.has_expired())
    }

    fn list_markers(&self) -> impl Iterator<Item = ClearMarker> + use<> {
        files::list_entry_names(&self.directory).filter_map(|name| ClearMarker::from_file_name(&name))
    }

    fn delete_where(&self, is_selected: impl Fn(&ClearMarker) -> bool) {
        for marker in self.list_markers().filter(is_selected) {
            _ = fs::remove_file(self.get_path(&marker));
        }
    }

    fn get_path(&self, marker: &ClearMarker) -> PathBuf {
        self.directory.join(marker.to_string())
    }
}
