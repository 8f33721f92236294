//! Reads a session's handoffs, and records each version when its content is first seen.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{
    markdown,
    session_directory::HANDOFF_EXTENSION,
    state::{HandoffLocation, HandoffVersion, SessionState},
    store::Store,
};
use crate::{
    clients::transcripts::Transcript,
    domain::{
        history::{Key, compute_key},
        session::Session,
    },
    util::{
        files::{self, FileVersion},
        time::Time,
        timeout,
    },
};

pub struct HandoffDocument {
    /// The session that wrote the handoff.
    pub session_id: String,
    pub path: PathBuf,
    pub text: String,
    /// The reason why `text` is missing or may be wrong.
    pub error: Option<String>,
    pub version: HandoffVersion,
}

pub fn hash_content(text: &str) -> Key {
    compute_key(&[text.as_bytes()])
}

impl Store<'_> {
    /// Returns the session's own newest handoff, or else the one that it inherited.
    pub fn load_newest_handoff(&self, session: &Session) -> Option<HandoffDocument> {
        let state = self.get_session_directory(&session.id).load_state_or_default();
        self.find_own_handoff(session, &state, |_| true).or_else(|| self.load_inherited_handoff(&session.id, &state))
    }

    /// Returns the newest of the session's own handoffs whose version satisfies `is_eligible`.
    pub(super) fn find_own_handoff(
        &self,
        session: &Session,
        state: &SessionState,
        is_eligible: impl Fn(&HandoffVersion) -> bool,
    ) -> Option<HandoffDocument> {
        let file = self.iterate_handoff_files(&session.id, state).find(|handoff| is_eligible(&handoff.version));
        let section =
            self.load_project_document_section(session, state).filter(|handoff| is_eligible(&handoff.version));
        section.into_iter().chain(file).max_by_key(|handoff| (handoff.version.cycle, handoff.version.written_at))
    }

    pub fn load_inherited_handoff(&self, session_id: &str, state: &SessionState) -> Option<HandoffDocument> {
        let inherited = state.get_parent_link()?.handoff.as_ref()?;
        let author_tombstone = self.get_tombstones().load_for_session(&inherited.session_id);
        if author_tombstone.is_some_and(|tombstone| tombstone.covers_handoff(inherited.written_at)) {
            return None;
        }
        let path = self.get_session_directory(session_id).get_inherited_handoff_path();
        let (text, error) = read_handoff_file(&path)?;
        let version = create_version(inherited.cycle, HandoffLocation::CycleFile, &text, inherited.written_at);
        Some(HandoffDocument { session_id: inherited.session_id.clone(), path, text, error, version })
    }

    /// Returns the handoffs in the session's own directory, latest cycle first.
    pub fn list_handoff_files(&self, session_id: &str) -> Vec<HandoffDocument> {
        let state = self.get_session_directory(session_id).load_state_or_default();
        self.iterate_handoff_files(session_id, &state).collect()
    }

    fn iterate_handoff_files(&self, session_id: &str, state: &SessionState) -> impl Iterator<Item = HandoffDocument> {
        let cycle_files = self.get_session_directory(session_id).list_cycle_files().into_iter();
        let cycles = cycle_files.filter(|file| file.extension == HANDOFF_EXTENSION).map(|file| file.cycle);
        cycles.filter_map(move |cycle| self.load_handoff_file(session_id, cycle, state))
    }

    pub(super) fn load_handoff_file(
        &self,
        session_id: &str,
        cycle: i64,
        state: &SessionState,
    ) -> Option<HandoffDocument> {
        let path = self.get_session_directory(session_id).get_cycle_path(cycle, HANDOFF_EXTENSION);
        let modified_at = FileVersion::from_path(&path)?.modified_at();
        let (text, error) = read_handoff_file(&path)?;
        let observed = create_version(cycle, HandoffLocation::CycleFile, &text, modified_at);
        let is_same_version = |stored: &&HandoffVersion| {
            (stored.cycle, stored.location, stored.content_hash) == (cycle, observed.location, observed.content_hash)
        };
        let version = state.handoffs.iter().find(is_same_version).copied().unwrap_or(observed);
        Some(HandoffDocument { session_id: session_id.to_owned(), path, text, error, version })
    }

    /// Returns the session's last section of the project's document.
    pub fn load_project_document_section(&self, session: &Session, state: &SessionState) -> Option<HandoffDocument> {
        let path = self.get_project_document_path(session)?;
        // A document on an unresponsive mount must not block the other sessions.
        let thread_path = path.clone();
        let read_document =
            move || Some((files::read_text(&thread_path).ok()??, FileVersion::from_path(&thread_path)?));
        let (document, file_version) =
            timeout::run_with_timeout(session.metadata.working_directory.as_ref()?.as_ref(), read_document)??;
        let text = markdown::find_last_section(&document, &session.get_short_id())?;
        if self.get_tombstones().covers_text(text) {
            return None;
        }
        let predates_cycle =
            session.last_compaction.as_ref().is_some_and(|last| Some(file_version.modified_at()) < last.timestamp);
        let cycle = session.cycle() - i64::from(predates_cycle);
        let observed = create_version(cycle, HandoffLocation::ProjectDocument, text, file_version.modified_at());
        let is_same_version = |stored: &&HandoffVersion| {
            (stored.location, stored.content_hash) == (observed.location, observed.content_hash)
        };
        let version = state.handoffs.iter().find(is_same_version).copied().unwrap_or(observed);
        Some(HandoffDocument { session_id: session.id.clone(), path, text: text.to_owned(), error: None, version })
    }

    /// Records the time and the transcript offset of each version in `observed` that `state` does not hold.
    ///
    /// Does nothing while another process holds the session's lock, so that no reader waits for a restore.
    pub(super) fn record_new_versions(
        &self,
        session: &Session,
        transcript_path: &Path,
        state: &SessionState,
        observed: &[HandoffVersion],
    ) -> Result<()> {
        let new_versions: Vec<_> = observed.iter().filter(|version| !state.handoffs.contains(version)).collect();
        if new_versions.is_empty() {
            return Ok(());
        }
        let directory = self.get_session_directory(&session.id);
        // The lock would create the directory again after `forget`.
        let is_stored = directory.path.is_dir()
            || new_versions.iter().any(|version| version.location == HandoffLocation::ProjectDocument);
        let Some(_lock) = is_stored.then(|| directory.try_lock()).flatten() else { return Ok(()) };
        let transcript = Transcript::from_session(session, transcript_path).ok();
        directory.update_state(|current_state| {
            // Another process has recorded a version meanwhile, so the observation may be outdated.
            if current_state.handoffs != state.handoffs {
                return;
            }
            for &version in new_versions {
                let find_offset = |transcript| find_offset_after(transcript, session, version.written_at);
                let transcript_offset = transcript.as_ref().and_then(find_offset);
                current_state.set_handoff(HandoffVersion { transcript_offset, ..version });
            }
        })
    }
}

/// Returns the offset of the first record that was written after `time`, or the transcript's size if there is none.
pub fn find_offset_after(transcript: &Transcript, session: &Session, time: Time) -> Option<u64> {
    let end_offset = transcript.get_end_offset().ok()?;
    if session.last_activity <= Some(time) {
        return Some(end_offset);
    }
    let [previous_cycle_start, _] = session.cycle_state.cycle_start_offsets;
    // Timestamps can decrease, so only the final contiguous sequence of later records counts.
    let mut run_start = None;
    let read_result = transcript.for_each_record(previous_cycle_start..end_offset, |record, offset| {
        if let Some(record_time) = record.to_parsed_record().and_then(|parsed_record| parsed_record.timestamp) {
            run_start = (record_time > time).then(|| run_start.unwrap_or(offset));
        }
    });
    read_result.ok().map(|()| run_start.unwrap_or(end_offset))
}

fn create_version(cycle: i64, location: HandoffLocation, text: &str, written_at: Time) -> HandoffVersion {
    let content_hash = hash_content(text);
    HandoffVersion { cycle, location, content_hash, written_at, transcript_offset: None, is_from_side_request: false }
}

/// Returns the text and any error in it, or `None` if the file is missing or blank.
fn read_handoff_file(path: &Path) -> Option<(String, Option<String>)> {
    match files::read_text(path) {
        Ok(Some(text)) if text.contains(['\0', char::REPLACEMENT_CHARACTER]) => {
            Some((text.replace('\0', ""), Some("it is not in UTF-8, so some characters are wrong".to_owned())))
        }
        Ok(text) => text.filter(|text| !text.trim().is_empty()).map(|text| (text, None)),
        Err(error) => Some((String::new(), Some(format!("it cannot be read: {}", error.root_cause())))),
    }
}
