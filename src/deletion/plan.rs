//! Decides what `forget` deletes. Nothing here writes.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use anyhow::Result;

use super::relatives::SessionLinkGraph;
use crate::{
    clients::{ClientDirectory, transcripts::Transcript},
    db::{Database, sessions::StoredSession},
    domain::{event::Event, session::Session, tombstone::Tombstone},
    ingest,
    storage::{
        legacy_evidence::{EVIDENCE_JSON_EXTENSION, StoredEvidence},
        session_directory::HANDOFF_EXTENSION,
        state::{LinkKind, ParentLink},
        store::Store,
    },
    util::{files::FileVersion, parallel, time::Time},
};

#[derive(Default)]
pub struct DeletionPlan {
    /// Ordered so that each session precedes its descendants.
    pub deletions: Vec<SessionDeletion>,
    /// Log lines up to this time are deleted.
    pub(super) log_cutoff: Option<Time>,
}

pub struct SessionDeletion {
    pub stored: StoredSession,
    pub scope: DeletionScope,
    /// `None` if the session's transcript holds nothing that is deleted.
    pub(super) tombstone: Option<Tombstone>,
    /// Any later transcript that holds one of these records is a fork, and gets the tombstone too.
    pub(super) identifying_record_ids: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub enum DeletionScope {
    EntireSession,
    /// The data up to and including this time.
    UpToCutoff(Time),
    /// The copies that the session holds of sessions that are deleted entirely.
    InheritedCopies {
        /// Stored evidence up to this time was inherited.
        inherited_until: Time,
        /// The session's link without the deleted sessions.
        remaining_link: Option<ParentLink>,
    },
}

/// The data that the plan needs from one pass over a transcript.
#[derive(Default)]
pub(super) struct TranscriptSummary {
    tombstone: Tombstone,
    /// The ids of the first record and of each compaction. A fork's copy starts at one of them.
    pub fork_start_record_ids: Vec<String>,
    /// The time and the id of each prompt.
    prompts: Vec<(Time, String)>,
}

impl DeletionPlan {
    /// Plans to delete `sessions` entirely, and their copies in their descendants.
    pub fn for_sessions(database: &Database, store: &Store, sessions: Vec<StoredSession>, now: Time) -> Result<Self> {
        let mut summaries = summarize_sessions(&sessions, now);
        let relatives = SessionLinkGraph::build(database, store, &summaries)?;
        let mut deletions = Vec::new();
        for stored in sessions {
            // A session may be named twice.
            let Some(summary) = summaries.remove(&stored.session.id) else { continue };
            // Records that a fork shares with its parent must not identify the parent as a copy.
            let copied_until = relatives.get_copy_end_time(&stored.session.id);
            let own_prompts = summary.prompts.into_iter().filter(|(time, _)| Some(*time) > copied_until);
            let mut own_prompt_ids = own_prompts.map(|(_, id)| id);
            let mut identifying_record_ids = Vec::from_iter(own_prompt_ids.next_back());
            if relatives.owns_all_records(&stored.session.id) {
                identifying_record_ids.extend(summary.fork_start_record_ids);
            } else if copied_until.is_some() {
                identifying_record_ids.extend(own_prompt_ids.next());
            }
            let tombstone = Some(Tombstone { handoffs_until: now, ..summary.tombstone });
            deletions.push(SessionDeletion {
                stored,
                scope: DeletionScope::EntireSession,
                tombstone,
                identifying_record_ids,
            });
        }
        add_descendants(&mut deletions, &relatives, database)?;
        Ok(Self { deletions, log_cutoff: None })
    }

    /// Plans to delete all data that is older than `before`, or than `now` if that is earlier.
    pub fn for_data_before(database: &Database, store: &Store, before: Time, now: Time) -> Result<Self> {
        let cutoff = before.min(now) - 1;
        let mut sessions = database.list_all_sessions_since(Time(i64::MIN))?;
        for session_id in store.list_session_ids() {
            if !database.has_session(&session_id)? {
                sessions.push(StoredSession::from_unread_session(store.load_session_or_default(&session_id)));
            }
        }
        let mut deletions = Vec::new();
        for stored in sessions {
            let session_id = &stored.session.id;
            let transcript = ingest::locate_transcript(&stored).ok();
            let first_record = transcript.as_ref().and_then(Transcript::read_first_record);
            let is_deleted_already = store
                .get_tombstones()
                .load_for_session(session_id)
                .is_some_and(|tombstone| tombstone.records_until >= cutoff);
            let has_old_records = first_record.is_some_and(|record| record.time <= cutoff && !is_deleted_already)
                || database.list_responses(session_id)?.iter().any(|response| response.timestamp <= Some(cutoff));
            let has_later_handoff =
                || store.list_handoff_files(session_id).iter().any(|handoff| handoff.version.written_at > cutoff);
            let scope = if database.has_session(session_id)?
                && stored.resolve_timestamp(None) <= cutoff
                && !has_later_handoff()
            {
                DeletionScope::EntireSession
            } else if has_old_records || has_old_files(store, session_id, cutoff) {
                DeletionScope::UpToCutoff(cutoff)
            } else {
                continue;
            };
            let tombstone =
                (has_old_records || scope == DeletionScope::EntireSession).then(|| Tombstone::from_cutoff(cutoff));
            // The cutoff applies to every session, so a shared record may identify any of them.
            let summary =
                transcript.filter(|_| tombstone.is_some()).map(|transcript| summarize_transcript(&transcript, now));
            let identifying_record_ids = summary.map(|summary| summary.fork_start_record_ids).unwrap_or_default();
            deletions.push(SessionDeletion { stored, scope, tombstone, identifying_record_ids });
        }
        Ok(Self { deletions, log_cutoff: Some(cutoff) })
    }
}

fn has_old_files(store: &Store, session_id: &str, cutoff: Time) -> bool {
    let directory = store.get_session_directory(session_id);
    let state = directory.load_state_or_default();
    let inherited_at = state.get_parent_link().and_then(|link| link.handoff.as_ref()).map(|handoff| handoff.written_at);
    let own_times = store.list_handoff_files(session_id).into_iter().map(|handoff| handoff.version.written_at);
    let has_old_text = |path: &Path, extension: &str| match extension {
        HANDOFF_EXTENSION => false,
        EVIDENCE_JSON_EXTENSION => {
            StoredEvidence::load(path).is_ok_and(|evidence| evidence.into_lines().any(|line| line.time <= Some(cutoff)))
        }
        // The timestamps inside these files are expensive to read, so the modification time is used.
        _ => FileVersion::from_path(path).is_some_and(|version| version.modified_at() <= cutoff),
    };
    own_times.chain(inherited_at).any(|written_at| written_at <= cutoff)
        || directory.list_cycle_files().iter().any(|file| has_old_text(&file.path, &file.extension))
}

/// Appends a deletion of copies for each descendant, at any depth, of the sessions in `deletions`.
fn add_descendants(
    deletions: &mut Vec<SessionDeletion>,
    relatives: &SessionLinkGraph,
    database: &Database,
) -> Result<()> {
    let deleted_ids: HashSet<String> = deletions.iter().map(|deletion| deletion.stored.session.id.clone()).collect();
    let mut planned_ids = deleted_ids.clone();
    let mut parent_index = 0;
    while let Some(parent) = deletions.get(parent_index) {
        let parent_tombstone = parent.tombstone.clone().unwrap_or_default();
        let parent_until = match parent.scope {
            DeletionScope::InheritedCopies { inherited_until, .. } => inherited_until,
            _ => parent_tombstone.records_until,
        };
        for (child_id, link) in relatives.list_children(&parent.stored.session.id) {
            if !planned_ids.insert(child_id.clone()) {
                continue;
            }
            // A successor's transcript holds no copied record, but its summaries may repeat restored text.
            let tombstone = if link.kind == LinkKind::Fork {
                parent_tombstone.for_fork(link.branched_at)
            } else {
                Tombstone::default()
            };
            let remaining_link = relatives.relink_to_surviving_ancestor(link, &deleted_ids);
            deletions.push(SessionDeletion {
                stored: load_stored_session(database, child_id)?,
                scope: DeletionScope::InheritedCopies {
                    inherited_until: parent_until.min(link.branched_at),
                    remaining_link,
                },
                tombstone: Some(tombstone),
                identifying_record_ids: Vec::new(),
            });
        }
        parent_index += 1;
    }
    // A damaged state file breaks the chain of links, but each copy of a handoff also names its author.
    for (session_id, link) in relatives.list_links() {
        let has_deleted_handoff = link.handoff.as_ref().is_some_and(|copy| deleted_ids.contains(&copy.session_id));
        if has_deleted_handoff && !planned_ids.contains(session_id) {
            let remaining_link = relatives.relink_to_surviving_ancestor(link, &deleted_ids);
            deletions.push(SessionDeletion {
                stored: load_stored_session(database, session_id)?,
                scope: DeletionScope::InheritedCopies { inherited_until: Time::default(), remaining_link },
                tombstone: Some(Tombstone::default()),
                identifying_record_ids: Vec::new(),
            });
        }
    }
    Ok(())
}

fn load_stored_session(database: &Database, session_id: &str) -> Result<StoredSession> {
    Ok(database
        .find_session(session_id)?
        .unwrap_or_else(|| StoredSession::from_unread_session(Session::new(session_id))))
}

/// Returns a summary for each session's id. A sub-agent in the background may have written the latest record.
fn summarize_sessions(sessions: &[StoredSession], now: Time) -> HashMap<String, TranscriptSummary> {
    let mut summaries = HashMap::from_iter(parallel::map(sessions, |stored| {
        let summary = match ingest::locate_transcript(stored) {
            Ok(transcript) => summarize_transcript(&transcript, now),
            Err(_) => TranscriptSummary { tombstone: Tombstone::from_cutoff(now), ..TranscriptSummary::default() },
        };
        (stored.session.id.clone(), summary)
    }));
    let mut sessions_by_directory: HashMap<ClientDirectory, Vec<(&str, &Path)>> = HashMap::new();
    for stored in sessions {
        if let Some(client_directory) = ClientDirectory::from_session(&stored.session) {
            sessions_by_directory.entry(client_directory).or_default().push((&stored.session.id, &stored.cursor.path));
        }
    }
    for (client_directory, sessions) in &sessions_by_directory {
        for transcript in client_directory.client.locator.find_sub_agent_transcripts(client_directory, sessions) {
            if let Some(summary) = summaries.get_mut(&transcript.session_id) {
                summary.tombstone = summarize_transcript(&transcript, now).tombstone.merge(&summary.tombstone);
            }
        }
    }
    summaries
}

fn summarize_transcript(transcript: &Transcript, now: Time) -> TranscriptSummary {
    let mut summary = TranscriptSummary::default();
    let mut is_first_record = true;
    let read_result = transcript.for_each_record(0..u64::MAX, |record, _| {
        let Some((parsed_record, time)) =
            record.to_parsed_record().and_then(|parsed_record| Some((parsed_record, parsed_record.timestamp?)))
        else {
            return;
        };
        let decode_id = || parsed_record.id.map(|id| id.decode().into_owned());
        if is_first_record || matches!(parsed_record.event, Event::Compaction(_)) {
            summary.fork_start_record_ids.extend(decode_id());
        }
        if matches!(parsed_record.event, Event::Prompt) {
            summary.prompts.extend(decode_id().map(|id| (time, id)));
        }
        if time > now {
            summary.tombstone.future_record_times.insert(time);
        } else {
            summary.tombstone.records_until = summary.tombstone.records_until.max(time);
        }
        is_first_record = false;
    });
    if read_result.is_err() {
        summary.tombstone.records_until = now;
    }
    summary
}
