//! Reads the next chunk of one transcript into a `SessionReducer`.

use std::{
    cell::OnceCell,
    io::{self, Read},
};

use tracing::warn;

use super::{Error, Result, rewind, title_redaction::redact_title};
use crate::{
    clients::{ClientDirectory, records::SessionReader, transcripts::Transcript},
    db::{
        history::StoredRows,
        sessions::{Cursor, ReadProgress, StoredSession},
    },
    domain::{
        event::ParsedRecord,
        history::{Compaction, Key, Response, compute_key},
        reducer::{HistoryLookup, SessionReducer},
        session::{LastResponse, Session},
    },
    redaction::mask_secrets,
    util::{
        content::FileContent,
        files::FileVersion,
        lines::{MAX_LINE_BYTES, TextLine},
        text::is_bidi_control,
    },
};

const FINGERPRINT_BYTES: u64 = 256;

/// The maximum size of a chunk. Reading stops after the line that reaches either value.
#[derive(Clone, Copy)]
pub struct ChunkBudget {
    pub max_bytes: u64,
    pub max_rows: usize,
}

impl ChunkBudget {
    const UNLIMITED: Self = Self { max_bytes: u64::MAX, max_rows: usize::MAX };
}

/// A parsed part of a transcript that has not been saved to the database yet.
pub struct ParsedChunk {
    pub client_directory: ClientDirectory,
    pub reducer: SessionReducer,
    pub cursor: Cursor,
    pub reached_end: bool,
}

/// Looks up the earlier records of a session, in the database and in the transcript.
struct PrecedingRecords<'a> {
    transcript: &'a Transcript,
    stored_history: Option<StoredRows<'a>>,
    /// The first lookup error, which invalidates the whole chunk.
    first_error: OnceCell<Error>,
}

impl HistoryLookup for PrecedingRecords<'_> {
    fn find_response(&self, response_key: Key) -> Option<Response> {
        self.record_error(self.stored_history.as_ref()?.find_response(response_key))
    }

    fn find_compaction(&self, compaction_key: Key) -> Option<Compaction> {
        self.record_error(self.stored_history.as_ref()?.find_compaction(compaction_key))
    }

    fn is_on_different_branch(&self, record: &ParsedRecord, offset: u64, previous_response: &LastResponse) -> bool {
        self.record_error(rewind::is_response_rewound(self.transcript, record, offset, previous_response))
    }
}

impl PrecedingRecords<'_> {
    /// Returns the value in `result`, or records its error and returns `T::default()`.
    fn record_error<T: Default>(&self, result: Result<T, impl Into<Error>>) -> T {
        result.unwrap_or_else(|error| {
            _ = self.first_error.set(error.into());
            T::default()
        })
    }
}

/// Reads `transcript` from the cursor of `stored_session`, up to `budget`.
///
/// A file that was truncated or replaced is read from its start.
pub fn read_chunk(
    transcript: &Transcript,
    stored_session: Option<StoredSession>,
    stored_history: Option<StoredRows>,
    budget: ChunkBudget,
) -> Result<ParsedChunk> {
    let content = transcript.open_content()?;
    // Get the version before reading, so that any later append is detected as a change.
    let file_version = FileVersion::from_metadata(&content.last_file().metadata()?);
    let (mut session, cursor) = match stored_session {
        Some(stored_session) => resume_or_restart(stored_session, &content)?,
        None => (Session::new(&transcript.session_id), Cursor::default()),
    };
    let client_directory = transcript.client_directory.clone();
    session.client = client_directory.client.name.to_owned();
    session.client_directory = client_directory.path.to_path_buf();
    let previous_labels = SessionLabels::from_session(&session);

    let parser = client_directory.client.parser;
    let mut record_reader =
        parser.create_reader(&session.reducer_state.reader_state).unwrap_or_else(|| Box::new(parser));
    let mut preceding_records = PrecedingRecords { transcript, stored_history, first_error: OnceCell::new() };
    // A compressed file is read in one chunk, as each chunk would decompress all the preceding bytes again.
    let budget = if content.can_seek() { budget } else { ChunkBudget::UNLIMITED };
    let end_offset = cursor.offset.saturating_add(budget.max_bytes);
    let mut lines = content.read_lines_from(cursor.offset)?;
    let mut chunk = ParsedChunk { client_directory, reducer: SessionReducer::new(session), cursor, reached_end: false };
    while !chunk.reached_end && chunk.cursor.offset < end_offset && chunk.count_rows() < budget.max_rows {
        match lines.next_line()? {
            Some(line) => chunk.parse_line(&line, &mut *record_reader, &preceding_records),
            None => chunk.reached_end = true,
        }
        if let Some(error) = preceding_records.first_error.take() {
            return Err(error);
        }
    }

    let session = &mut chunk.reducer.session;
    session.reducer_state.reader_state = record_reader.serialize_state();
    redact_changed_labels(session, previous_labels, transcript, chunk.cursor.offset);
    let cursor = &mut chunk.cursor;
    cursor.path.clone_from(&transcript.path);
    cursor.progress = if chunk.reached_end {
        ReadProgress::Complete(file_version)
    } else {
        ReadProgress::Partial { modified_nanos: file_version.modified_nanos }
    };
    cursor.fingerprint = compute_fingerprint(&content, cursor.offset)?;
    Ok(chunk)
}

/// Returns the stored session and cursor if they still match `content`. Otherwise, starts a new file generation.
fn resume_or_restart(stored_session: StoredSession, content: &FileContent) -> io::Result<(Session, Cursor)> {
    let StoredSession { session, cursor, is_corrupt } = stored_session;
    if !is_corrupt && compute_fingerprint(content, cursor.offset)? == cursor.fingerprint {
        Ok((session, cursor))
    } else {
        Ok((session.to_next_generation(), Cursor::default()))
    }
}

/// The free-text fields of a session, which may contain secrets.
struct SessionLabels {
    custom_title: Option<String>,
    ai_title: Option<String>,
    branch: Option<String>,
}

impl SessionLabels {
    fn from_session(session: &Session) -> Self {
        Self {
            custom_title: session.metadata.custom_title.clone(),
            ai_title: session.metadata.ai_title.clone(),
            branch: session.metadata.branch.clone(),
        }
    }
}

/// Redacts each label of `session` that differs from `previous_labels`, which are already redacted.
fn redact_changed_labels(
    session: &mut Session,
    previous_labels: SessionLabels,
    transcript: &Transcript,
    end_offset: u64,
) {
    let titles = [
        (&mut session.metadata.custom_title, previous_labels.custom_title),
        (&mut session.metadata.ai_title, previous_labels.ai_title),
    ];
    for (title, previous_title) in titles {
        if let Some(title) = title
            && previous_title.as_ref() != Some(title)
        {
            *title = redact_title(title, previous_title, transcript, end_offset);
        }
    }
    if let Some(branch) = &mut session.metadata.branch
        && previous_labels.branch.as_ref() != Some(branch)
    {
        *branch = mask_secrets(&branch.replace(is_bidi_control, "")).into_owned();
    }
}

impl ParsedChunk {
    /// Returns the number of response and compaction rows to save.
    pub fn count_rows(&self) -> usize {
        self.reducer.responses.len() + self.reducer.compactions.len()
    }

    /// Applies the records in `line` to the reducer, and advances the cursor.
    fn parse_line(
        &mut self,
        line: &TextLine,
        record_reader: &mut dyn SessionReader,
        preceding_records: &PrecedingRecords,
    ) {
        let path = &preceding_records.transcript.path;
        let Self { reducer, cursor, reached_end, .. } = self;
        *reached_end = !line.is_terminated;
        cursor.offset = line.end_offset;
        let Some(bytes) = line.bytes.filter(|_| !cursor.is_skipping_line) else {
            if !cursor.is_skipping_line {
                warn!(
                    "{}: skipped a line over {} MiB, at byte {}",
                    path.display(),
                    MAX_LINE_BYTES >> 20,
                    line.start_offset
                );
                cursor.unreadable_line_count += 1;
            }
            cursor.is_skipping_line = !line.is_terminated;
            return;
        };
        let scan_result = record_reader.apply_line(bytes, line.start_offset, reducer, preceding_records);
        cursor.record_count += scan_result.object_count;
        match scan_result.error_offset {
            Some(_) if line.is_terminated => {
                cursor.unreadable_line_count += 1;
                if cursor.unreadable_line_count == 1 {
                    warn!("{}: skipping lines that cannot be read, from byte {}", path.display(), line.start_offset);
                }
            }
            // The client is still writing this record, so the next chunk starts with it.
            Some(record_start) => cursor.offset = line.start_offset + record_start as u64,
            None => {}
        }
    }
}

/// Hashes the first bytes of `content` and the bytes just before `position`.
fn compute_fingerprint(content: &FileContent, position: u64) -> io::Result<Key> {
    let byte_count = position.min(FINGERPRINT_BYTES);
    let mut bytes = Vec::with_capacity(2 * byte_count as usize);
    for start_offset in [0, position - byte_count] {
        content.read_bytes_from(start_offset)?.take(byte_count).read_to_end(&mut bytes)?;
    }
    Ok(compute_key(&[&bytes]))
}
