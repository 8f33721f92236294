//! Prevents records that `forget` deleted from being imported again.

use std::path::Path;

use crate::{
    clients::transcripts::Transcript,
    db::{self, Database},
    domain::{
        event::Event, history::compute_scoped_key, reducer::SessionReducer, session::Session, tombstone::Tombstone,
    },
    util::time::Time,
};

/// Removes from `reducer` the records and titles that a tombstone covers.
///
/// A session that continues after `forget` is read from its start again, and a fork may contain a copy of its records.
pub fn exclude_deleted_records(
    database: &Database,
    reducer: &mut SessionReducer,
    transcript_path: &Path,
) -> db::Result<()> {
    let tombstones = database.get_tombstones();
    if tombstones.is_empty() {
        return Ok(());
    }
    let session = &reducer.session;
    let mut tombstone = tombstones.load_for_session(&session.id);
    // An earlier chunk may have been read before the client wrote the copied records.
    if tombstone.is_none()
        && database.find_session(&session.id)?.is_none_or(|stored| stored.session.response_count == 0)
    {
        tombstone = find_inherited_tombstone(database, session, transcript_path);
        if let Some(tombstone) = &tombstone {
            // If the tombstone cannot be saved, it still applies to this chunk.
            _ = tombstones.save_for_session(&session.id, tombstone);
        }
    }
    let Some(tombstone) = tombstone else { return Ok(()) };
    reducer.discard_rows_until(tombstone.records_until);
    let session = &mut reducer.session;
    let is_session_deleted = session.last_activity <= Some(tombstone.records_until);
    for title in [&mut session.metadata.custom_title, &mut session.metadata.ai_title] {
        title.take_if(|title| is_session_deleted || tombstones.covers_text(title));
    }
    Ok(())
}

/// Returns the tombstone for a new session whose transcript contains a copy of deleted records.
fn find_inherited_tombstone(database: &Database, session: &Session, transcript_path: &Path) -> Option<Tombstone> {
    let tombstones = database.get_tombstones();
    let parent_tombstone =
        session.metadata.forked_from.as_ref().and_then(|parent_id| tombstones.load_for_session(parent_id));
    let mut inherited_tombstone = parent_tombstone.map(|tombstone| tombstone.for_fork(tombstone.records_until));
    // A client that assigns new timestamps to the copied records also records the time of the fork.
    if let Some(tombstone) = &mut inherited_tombstone
        && let Some(session_start) = session.metadata.origin
        && session_start.has_copied_records
    {
        tombstone.records_until = tombstone.records_until.max(session_start.started_at);
    }
    let transcript = Transcript::from_session(session, transcript_path).ok()?;
    for (record_time, mut tombstone) in find_record_tombstones(database, &transcript)? {
        // The records may come through an intermediate fork whose turns precede the cutoff, but were not deleted.
        if let Some(retained_from) =
            find_first_retained_turn_time(database, &transcript, record_time, tombstone.records_until)
        {
            tombstone.records_until = retained_from - 1;
        }
        inherited_tombstone = Some(tombstone.merge(&inherited_tombstone.unwrap_or_default()));
    }
    inherited_tombstone
}

/// Returns the time and the tombstone of each record in `transcript` that has one, or `None` after a read error.
fn find_record_tombstones(database: &Database, transcript: &Transcript) -> Option<Vec<(Time, Tombstone)>> {
    let tombstones = database.get_tombstones();
    let mut is_first_record = true;
    let mut matches = Vec::new();
    let read_result = transcript.for_each_record(0..u64::MAX, |raw_record, _| {
        let Some(record) = raw_record.to_parsed_record() else { return };
        let Some(record_time) = record.timestamp else { return };
        let can_have_tombstone = is_first_record || matches!(record.event, Event::Prompt | Event::Compaction(_));
        is_first_record = false;
        if can_have_tombstone
            && let Some(id) = record.id
            && let Some(tombstone) = tombstones.load_for_record(&id.decode())
        {
            matches.push((record_time, tombstone));
        }
    });
    read_result.ok().map(|_| matches)
}

/// Returns the time of the first prompt after `start` from which the database still has every response up to `cutoff`.
fn find_first_retained_turn_time(
    database: &Database,
    transcript: &Transcript,
    start: Time,
    cutoff: Time,
) -> Option<Time> {
    let retained_keys = database.list_response_keys(start, cutoff).ok()?;
    let mut prompt_time = None;
    let mut retained_from = None;
    let read_result = transcript.for_each_record(0..u64::MAX, |raw_record, _| {
        let Some(record) = raw_record.to_parsed_record() else { return };
        let is_in_range = Some(start) < record.timestamp && record.timestamp <= Some(cutoff);
        if !is_in_range {
            return;
        }
        match &record.event {
            Event::Prompt => prompt_time = record.timestamp,
            Event::Response(response) => {
                let response_key = response.id.map(|id| compute_scoped_key(id.as_bytes(), response.family_key));
                if response_key.is_some_and(|response_key| retained_keys.contains(&response_key)) {
                    retained_from = retained_from.or(prompt_time);
                } else {
                    prompt_time = None;
                    retained_from = None;
                }
            }
            _ => {}
        }
    });
    read_result.ok().and(retained_from)
}
