//! Parent links: how they are recorded, and the one traversal of a session's ancestors.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    fork_detection::ForkMatch,
    handoffs::HandoffDocument,
    state::{HandoffVersion, InheritedHandoff, Origin, ParentLink},
    store::Store,
};
use crate::{
    clients::{
        ClientDirectory,
        transcripts::{Transcript, TranscriptListing},
    },
    domain::session::Session,
    util::files,
};

pub struct Ancestor {
    /// The link from the ancestor's child.
    pub link: ParentLink,
    /// `None` if the client has deleted the transcript.
    pub transcript: Option<Transcript>,
}

impl Store<'_> {
    /// Returns the session's parent link. The first call searches for a parent, and stores the result if it can.
    pub fn resolve_parent_link(&self, session: &Session, transcript: &Transcript) -> Option<ParentLink> {
        self.resolve_link_from_candidates(session, transcript, || self.list_fork_candidates(session, transcript), true)
    }

    /// Returns the session's parent link, searching only `candidates`. Unlike `resolve_parent_link`, it writes nothing.
    pub fn peek_parent_link(
        &self,
        session: &Session,
        transcript: &Transcript,
        candidates: &[Transcript],
    ) -> Option<ParentLink> {
        self.resolve_link_from_candidates(session, transcript, || candidates.to_vec(), false)
    }

    fn resolve_link_from_candidates(
        &self,
        session: &Session,
        transcript: &Transcript,
        list_candidates: impl FnOnce() -> Vec<Transcript>,
        should_save: bool,
    ) -> Option<ParentLink> {
        let directory = self.get_session_directory(&session.id);
        match directory.load_state_or_default().origin {
            Origin::Root => return None,
            Origin::Child(link) => return Some(link),
            Origin::Unresolved | Origin::UnresolvedFork => {}
        }
        let Some(fork) = self.find_fork(session, transcript, &list_candidates()) else {
            // A query command must not create a directory for a session that has none.
            let should_save_root = should_save && directory.path.is_dir() && session.response_count > 0;
            if should_save_root && let Some(_lock) = directory.try_lock() {
                _ = directory.update_state(|state| state.origin = Origin::Root);
            }
            return None;
        };
        if should_save && let Some(_lock) = directory.try_lock() {
            // If the link cannot be stored, the next call searches again.
            _ = self.save_parent_link(&session.id, fork.link.clone(), self.find_handoff_at_fork(&fork).as_ref());
        }
        Some(directory.load_state_or_default().get_parent_link().cloned().unwrap_or(fork.link))
    }

    /// Returns the handoff that the parent had when the fork was made.
    fn find_handoff_at_fork(&self, ForkMatch { parent_transcript, link }: &ForkMatch) -> Option<HandoffDocument> {
        let parent = self.load_session_or_default(&link.session_id);
        self.resolve_parent_link(&parent, parent_transcript);
        let state = self.get_session_directory(&parent.id).load_state_or_default();
        let has_parent_continued = parent_transcript.get_end_offset().is_ok_and(|end| end > link.branch_offset);
        let precedes_fork = |version: &HandoffVersion| match version.transcript_offset {
            Some(offset) => offset <= link.branch_offset,
            None => !has_parent_continued || version.written_at <= link.branched_at,
        };
        self.find_own_handoff(&parent, &state, precedes_fork)
            .or_else(|| self.load_inherited_handoff(&parent.id, &state))
    }

    /// Stores `link` for `session_id` with a copy of `handoff`, unless the session has a link already.
    pub fn save_parent_link(
        &self,
        session_id: &str,
        mut link: ParentLink,
        handoff: Option<&HandoffDocument>,
    ) -> Result<()> {
        let directory = self.get_session_directory(session_id);
        let _lock = directory.lock()?;
        if directory.load_state_or_default().get_parent_link().is_some() {
            return Ok(());
        }
        let is_deleted = |handoff: &HandoffDocument| {
            let tombstone = self.get_tombstones().load_for_session(&handoff.session_id);
            tombstone.is_some_and(|tombstone| tombstone.covers_handoff(handoff.version.written_at))
        };
        if let Some(handoff) = handoff.filter(|handoff| !is_deleted(handoff)) {
            files::write_private(&directory.get_inherited_handoff_path(), &handoff.text)?;
            let HandoffVersion { cycle, written_at, .. } = handoff.version;
            link.handoff = Some(InheritedHandoff { session_id: handoff.session_id.clone(), cycle, written_at });
        }
        directory.update_state(|state| state.origin = Origin::Child(link))
    }

    /// Returns the session's ancestors, nearest first. `transcript` is `None` if its file was deleted.
    pub fn list_ancestors(&self, session: &Session, transcript: Option<&Transcript>) -> Vec<Ancestor> {
        let get_link = |session: &Session, transcript: Option<&Transcript>| match transcript {
            Some(transcript) => self.resolve_parent_link(session, transcript),
            None => self.get_session_directory(&session.id).load_state_or_default().get_parent_link().cloned(),
        };
        let client_directory = ClientDirectory::from_session(session);
        let mut ancestors = Vec::new();
        let mut visited_ids = HashSet::from([session.id.clone()]);
        let mut next_link = get_link(session, transcript);
        while let Some(link) = next_link {
            if !visited_ids.insert(link.session_id.clone()) {
                break;
            }
            let transcript = client_directory
                .as_ref()
                .and_then(|client_directory| self.find_transcript(&link.session_id, client_directory));
            next_link = get_link(&self.load_session_or_default(&link.session_id), transcript.as_ref());
            ancestors.push(Ancestor { link, transcript });
        }
        ancestors
    }

    /// Searches for the session's transcript at its stored path, and then in all of `client_directory`.
    pub(super) fn find_transcript(&self, session_id: &str, client_directory: &ClientDirectory) -> Option<Transcript> {
        let stored = self.database.find_session(session_id).ok().flatten();
        let transcript = stored.and_then(|stored| Transcript::from_session(&stored.session, &stored.cursor.path).ok());
        transcript.or_else(|| TranscriptListing::find_transcript(std::slice::from_ref(client_directory), session_id))
    }

    /// Returns the stored session, or an empty one: its files can outlive its rows, and the database may be unusable.
    pub fn load_session_or_default(&self, session_id: &str) -> Session {
        self.database
            .find_session(session_id)
            .ok()
            .flatten()
            .map_or_else(|| Session::new(session_id), |stored| stored.session)
    }
}
