//! Synchronizes the database with the transcripts.

use std::{cmp::Reverse, io, path::PathBuf, time::Duration};

use super::{
    Result, duplicates,
    import::{self, BulkImport, ImportProgress},
    locate_transcript,
    reader::{self, ChunkBudget, ParsedChunk},
    split_session_error,
    tombstones::exclude_deleted_records,
};
use crate::{
    clients::{
        ClientDirectory,
        environment_cache::ClientEnvironmentCache,
        models,
        transcripts::{Transcript, TranscriptListing},
    },
    db::{
        self, Database,
        sessions::{ImportedFiles, StoredSession},
    },
    domain::{
        event::{Event, ParsedRecord},
        history::LimitObservation,
        process::{ClientProcess, RunningClient},
        session::Session,
        tombstone::Tombstone,
    },
    util::time::Time,
};

/// An incremental read holds the database write lock, so a chunk should take only one or two milliseconds. In a long
/// session each row modifies a different index page, so `max_rows` also bounds the size of the write-ahead log.
const INCREMENTAL_CHUNK_BUDGET: ChunkBudget = ChunkBudget { max_bytes: 1 << 20, max_rows: 400 };

/// For a smaller import, the time spent flushing to disk is negligible.
const MIN_LARGE_IMPORT_BYTES: u64 = 32 << 20;

/// Returns the `transcripts` whose current version is not in `ingested_files`, most recently modified first.
pub fn filter_changed_transcripts(ingested_files: &ImportedFiles, mut transcripts: Vec<Transcript>) -> Vec<Transcript> {
    transcripts.retain(|transcript| !ingested_files.contains(&transcript.path, transcript.file_version));
    transcripts.sort_by_key(|transcript| Reverse(transcript.file_version.modified_nanos));
    transcripts
}

/// Reads and saves the next chunk of `transcript`. Returns whether the end of the file was reached.
pub fn ingest_next_chunk(database: &Database, transcript: &Transcript) -> Result<bool> {
    // Avoid taking the write lock if there is nothing to read.
    if select_unread_transcript(transcript, database.find_session(&transcript.session_id)?.as_ref()).is_none() {
        return Ok(true);
    }
    database.with_write_transaction(|| {
        let stored_session = database.find_session(&transcript.session_id)?;
        if stored_session.is_none() && is_forgotten(database, transcript)? {
            return Ok(true);
        }
        let Some(transcript) = select_unread_transcript(transcript, stored_session.as_ref()) else { return Ok(true) };
        let stored_history = database.get_stored_rows(&transcript.session_id)?;
        let chunk = reader::read_chunk(&transcript, stored_session, Some(stored_history), INCREMENTAL_CHUNK_BUDGET)?;
        Ok(save_chunk(database, chunk, &mut ClientEnvironmentCache::default())?)
    })
}

/// Returns whether `forget` deleted the session of `transcript`, and the session has not continued since.
///
/// The session must not be in the database. A client still writes a few records when it exits, so only a response
/// counts as a continuation. Saves a tombstone for a continued session that has none.
pub fn is_forgotten(database: &Database, transcript: &Transcript) -> db::Result<bool> {
    let Some(deletion_offset) = database.find_deleted_session_offset(&transcript.session_id)? else { return Ok(false) };
    let is_response = |record: &ParsedRecord| matches!(record.event, Event::Response(_) | Event::OutputGenerated);
    let later_response = transcript.find_map_record(deletion_offset..u64::MAX, |raw_record, _| {
        raw_record.to_parsed_record().filter(is_response).map(drop)
    });
    let has_continued = matches!(later_response, Ok(Some(())));
    // Earlier releases wrote no tombstone.
    let tombstones = database.get_tombstones();
    if has_continued
        && tombstones.load_for_session(&transcript.session_id).is_none()
        && let Some(latest_time) = transcript.find_latest_time(deletion_offset)
    {
        _ = tombstones.save_for_session(&transcript.session_id, &Tombstone::from_cutoff(latest_time.min(Time::now())));
    }
    Ok(!has_continued)
}

/// Reads `transcript` to its end, in one transaction per chunk.
pub fn ingest_transcript(database: &Database, transcript: &Transcript) -> Result<()> {
    while !ingest_next_chunk(database, transcript)? {}
    Ok(())
}

/// Reads `transcript` to its end and ignores session errors, for callers that can continue with the stored state.
pub fn ingest_transcript_if_readable(database: &Database, transcript: &Transcript) -> db::Result<()> {
    split_session_error(ingest_transcript(database, transcript)).map(drop)
}

/// Records the arguments and settings of the client process that runs `session`, or records that it has exited.
///
/// The arguments and settings are available only while the process is running.
pub fn record_client_process(
    database: &Database,
    client_directory: &ClientDirectory,
    session: &Session,
    environment_cache: &mut ClientEnvironmentCache,
    now: Time,
) -> db::Result<()> {
    let stored_process = database.load_process(&session.id)?;
    let Some(RunningClient { pid, .. }) =
        environment_cache.find_running_process(client_directory, session, &stored_process)
    else {
        // Record an exit only for a process that was observed while it was running.
        if stored_process.observed_settings.is_some() && stored_process.ended_at.is_none() {
            database.update_process(&session.id, |process| ClientProcess { ended_at: Some(now), ..process })?;
        }
        return Ok(());
    };
    // After `/clear`, the process keeps the settings of its previous session.
    let is_first_observation = stored_process.with_pid(Some(pid)).observed_settings.is_none();
    let inherited_settings =
        if is_first_observation { database.load_process_by_pid(pid)?.observed_settings } else { None };
    database.update_process(&session.id, |process| {
        let mut process = process.with_pid(Some(pid));
        process.observed_settings = process.observed_settings.or(inherited_settings.clone());
        environment_cache.refresh_process(client_directory, session, process, session.get_effective_model())
    })
}

/// Selects between `candidate` and the file that `stored_session` was last read from.
///
/// Returns `None` if the selected file has already been read to its end.
fn select_unread_transcript(candidate: &Transcript, stored_session: Option<&StoredSession>) -> Option<Transcript> {
    let Some(stored_session) = stored_session else { return Some(candidate.clone()) };
    let transcript = match locate_transcript(stored_session) {
        Ok(current) if current.path == candidate.path => {
            Transcript { client_directory: candidate.client_directory.clone(), ..current }
        }
        Ok(current) => duplicates::select_active_transcript(current, candidate),
        Err(_) => candidate.clone(),
    };
    let cursor = &stored_session.cursor;
    let is_up_to_date = transcript.path == cursor.path && cursor.progress.is_complete_for(transcript.file_version);
    (!is_up_to_date || stored_session.is_corrupt).then_some(transcript)
}

/// Saves `chunk` and its limit observations. Returns whether the chunk reached the end of the transcript.
pub(super) fn save_chunk(
    database: &Database,
    chunk: ParsedChunk,
    environment_cache: &mut ClientEnvironmentCache,
) -> db::Result<bool> {
    let ParsedChunk { client_directory, mut reducer, cursor, reached_end } = chunk;
    exclude_deleted_records(database, &mut reducer, &cursor.path)?;
    environment_cache.resolve_repository(&mut reducer.session);
    let session = &reducer.session;
    let limit_resolver = client_directory.client.limit_resolver;
    for observation in
        reducer.iter_limit_observations().filter(|observation| limit_resolver.reveals_default_limit(observation))
    {
        let stored_process = database.load_process(&session.id)?;
        let process = environment_cache.refresh_process(&client_directory, session, stored_process, &observation.model);
        let limit_settings =
            environment_cache.load_candidate_settings(&client_directory, session, &process, &observation.model);
        let used_defaults =
            limit_settings.iter().all(|settings| limit_resolver.has_default_limit(&observation, settings));
        let observation = LimitObservation { model: models::canonicalize_id(&observation.model), ..observation };
        database.save_limit_observation(&observation, !used_defaults)?;
    }
    database.save_batch(&reducer, &cursor)?;
    Ok(reached_end)
}

/// Partitions `transcripts` into those of new sessions, and those of stored or forgotten sessions.
pub fn partition_new_transcripts(
    database: &Database,
    transcripts: Vec<Transcript>,
) -> db::Result<(Vec<Transcript>, Vec<Transcript>)> {
    database.with_read_transaction(|| {
        let mut new_transcripts = Vec::new();
        let mut other_transcripts = Vec::new();
        for transcript in transcripts {
            if database.has_session(&transcript.session_id)? || is_forgotten(database, &transcript)? {
                other_transcripts.push(transcript);
            } else {
                new_transcripts.push(transcript);
            }
        }
        Ok((new_transcripts, other_transcripts))
    })
}

/// Reads every changed transcript in `client_directories`, and returns the paths that could not be read.
///
/// Calls `on_progress` with the processed and the total number of bytes after each transcript.
pub fn ingest_directories(
    database: &Database,
    client_directories: &[ClientDirectory],
    mut on_progress: impl FnMut(u64, u64),
) -> db::Result<Vec<(PathBuf, io::Error)>> {
    let TranscriptListing { transcripts, errors: mut read_errors } =
        TranscriptListing::scan_parallel(client_directories);
    let ingested_files = database.load_imported_files()?;
    let changed_transcripts = filter_changed_transcripts(&ingested_files, transcripts);
    if changed_transcripts.is_empty() {
        return Ok(read_errors);
    }
    let total_bytes = changed_transcripts.iter().map(|transcript| transcript.file_version.size as u64).sum();
    let mut processed_bytes = 0;
    let mut report_progress = |transcript: &Transcript| {
        processed_bytes += transcript.file_version.size as u64;
        on_progress(processed_bytes, total_bytes);
    };
    let (mut new_transcripts, mut remaining_transcripts) = if ingested_files.is_empty() {
        (changed_transcripts, Vec::new())
    } else {
        partition_new_transcripts(database, changed_transcripts)?
    };
    if total_bytes >= MIN_LARGE_IMPORT_BYTES {
        database.configure_for_bulk_writes()?;
    }
    if !new_transcripts.is_empty() {
        // In this order, each transaction appends to the session id index instead of rewriting all of its pages.
        new_transcripts.sort_by(|left, right| left.session_id.cmp(&right.session_id));
        let mut bulk_import = BulkImport::start(new_transcripts, import::FOREGROUND_OPTIONS, || {});
        while let ImportProgress::Saved(batch) = bulk_import.save_next_batch(database, Duration::MAX)? {
            for imported_session in batch {
                if imported_session.is_complete {
                    report_progress(&imported_session.transcript);
                } else {
                    remaining_transcripts.push(imported_session.transcript);
                }
            }
        }
    }
    for transcript in remaining_transcripts {
        let session_result = split_session_error(ingest_transcript(database, &transcript))?;
        if let Err(error) = session_result
            && error.kind() != io::ErrorKind::NotFound
        {
            read_errors.push((transcript.path.clone(), error));
        }
        report_progress(&transcript);
    }
    Ok(read_errors)
}
