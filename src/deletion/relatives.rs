//! The parent and child links of the sessions that are deleted, found in time linear in the number of sessions.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::plan::TranscriptSummary;
use crate::{
    clients::transcripts::{FirstRecord, Transcript},
    db::Database,
    domain::session::Session,
    ingest,
    storage::{state::ParentLink, store::Store},
    util::{parallel, time::Time},
};

#[derive(Default)]
pub(super) struct SessionLinkGraph {
    links_by_child: HashMap<String, ParentLink>,
    children_by_parent: HashMap<String, Vec<String>>,
    /// The sessions whose first records may be copies of a session that is not their descendant.
    possible_fork_ids: HashSet<String>,
}

struct IndexedSession {
    session: Session,
    transcript: Transcript,
    first_record: FirstRecord,
}

impl SessionLinkGraph {
    /// Finds the links. `summaries` has an entry for the id of each session that is deleted.
    pub fn build(database: &Database, store: &Store, summaries: &HashMap<String, TranscriptSummary>) -> Result<Self> {
        let mut links_by_child = HashMap::new();
        for session_id in store.list_session_ids() {
            let link = store.get_session_directory(&session_id).load_state_or_default().get_parent_link().cloned();
            links_by_child.extend(link.map(|link| (session_id, link)));
        }

        // A fork that no hook has seen has no stored link.
        let sessions = index_sessions(database)?;
        let mut session_ids_by_record: HashMap<&str, Vec<&str>> = HashMap::new();
        for indexed in sessions.values().filter(|indexed| !indexed.first_record.id.is_empty()) {
            session_ids_by_record.entry(&indexed.first_record.id).or_default().push(&indexed.session.id);
        }
        for (session_id, summary) in summaries {
            for record_id in summary.fork_start_record_ids.iter().skip(1) {
                session_ids_by_record.entry(record_id).or_default().push(session_id);
            }
        }
        let mut unlinked_sessions = Vec::new();
        for (session_id, IndexedSession { session, transcript, first_record }) in &sessions {
            let sharing_ids = session_ids_by_record.get(first_record.id.as_str()).map_or(&[][..], Vec::as_slice);
            let other_ids = sharing_ids
                .iter()
                .copied()
                .chain(session.metadata.forked_from.as_deref())
                .filter(|id| id != session_id);
            let other_ids: HashSet<&str> = other_ids.collect();
            let is_related =
                summaries.contains_key(session_id) || other_ids.iter().any(|id| summaries.contains_key(*id));
            if !is_related || links_by_child.contains_key(session_id) {
                continue;
            }
            let candidates: Vec<Transcript> =
                other_ids.iter().filter_map(|id| Some(sessions.get(*id)?.transcript.clone())).collect();
            match store.peek_parent_link(session, transcript, &candidates) {
                Some(link) => _ = links_by_child.insert(session_id.clone(), link),
                None => unlinked_sessions.push((session_id, first_record, other_ids)),
            }
        }

        let mut relatives = Self::default();
        for (session_id, first_record, other_ids) in unlinked_sessions {
            let is_own_fork = |id: &&str| links_by_child.get(*id).is_some_and(|link| link.session_id == *session_id);
            if first_record.is_compaction || !other_ids.iter().all(is_own_fork) {
                relatives.possible_fork_ids.insert(session_id.clone());
            }
        }
        for (child_id, link) in &links_by_child {
            relatives.children_by_parent.entry(link.session_id.clone()).or_default().push(child_id.clone());
            relatives.possible_fork_ids.extend(link.copy_offset.map(|_| child_id.clone()));
        }
        relatives.children_by_parent.values_mut().for_each(|children| children.sort());
        Ok(Self { links_by_child, ..relatives })
    }

    pub fn owns_all_records(&self, session_id: &str) -> bool {
        !self.possible_fork_ids.contains(session_id)
    }

    /// Returns the time of the last record that the session copied from its parent, if it is known to hold a copy.
    pub fn get_copy_end_time(&self, session_id: &str) -> Option<Time> {
        let link = self.links_by_child.get(session_id)?;
        link.copy_offset.map(|_| link.branched_at)
    }

    /// Returns each link with the id of its child.
    pub fn list_links(&self) -> impl Iterator<Item = (&String, &ParentLink)> {
        self.links_by_child.iter()
    }

    pub fn list_children(&self, parent_id: &str) -> Vec<(&String, &ParentLink)> {
        let child_ids = self.children_by_parent.get(parent_id).into_iter().flatten();
        child_ids.map(|child_id| (child_id, &self.links_by_child[child_id])).collect()
    }

    /// Returns `link` redirected to the nearest ancestor that is not in `deleted_ids`, omitting any handoff they wrote.
    pub fn relink_to_surviving_ancestor(&self, link: &ParentLink, deleted_ids: &HashSet<String>) -> Option<ParentLink> {
        let handoff = link.handoff.clone().filter(|handoff| !deleted_ids.contains(&handoff.session_id));
        let mut remaining = link.clone();
        // The bound guards against a cycle of links.
        for _ in 0..=deleted_ids.len() {
            if !deleted_ids.contains(&remaining.session_id) {
                return Some(ParentLink { handoff, ..remaining });
            }
            // The deleted session's tombstone hides its copy of the ancestor's records, so the originals are read.
            remaining = ParentLink { copy_offset: None, ..self.links_by_child.get(&remaining.session_id)?.clone() };
        }
        None
    }
}

fn index_sessions(database: &Database) -> Result<HashMap<String, IndexedSession>> {
    let sessions = parallel::map(&database.list_all_sessions_since(Time(i64::MIN))?, |stored| {
        let transcript = ingest::locate_transcript(stored).ok()?;
        let first_record = transcript.read_first_record()?;
        Some((stored.session.id.clone(), IndexedSession { session: stored.session.clone(), transcript, first_record }))
    });
    Ok(sessions.into_iter().flatten().collect())
}
