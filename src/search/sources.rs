//! The searchable files: transcripts, sub-agent transcripts, snapshots, handoffs and legacy evidence files.

use std::{io, ops::Range, path::PathBuf};

use super::document::{DocumentPosition, SearchDocument};
use crate::{
    clients::{
        Client,
        normalizer::{Normalizer, SecretLearningScope},
        records::RecordVisitor,
        transcripts::{SubAgent, Transcript},
    },
    domain::{conversation::Role, message_part::format_sub_agent_name, tombstone::Tombstone},
    storage::{
        handoffs::HandoffDocument,
        legacy_evidence::{EVIDENCE_JSON_EXTENSION, EVIDENCE_MARKDOWN_EXTENSION, StoredEvidence, StoredLine},
        session_directory::SNAPSHOT_EXTENSION,
        snapshot,
        store::Store,
    },
    util::{
        content::is_compressed,
        files::{self, FileVersion},
        lines::LineReader,
        time::Time,
    },
};

/// How far before a tool result to search for its call, in the first and the second attempt.
const TOOL_CALL_LOOKBACK_BYTES: [u64; 2] = [32 << 10, 4 << 20];

/// The size of the byte ranges that are scanned in parallel.
const SCAN_RANGE_BYTES: u64 = 2 << 20;

pub struct SearchSource {
    pub session_id: String,
    pub path: PathBuf,
    kind: SourceKind,
    pub filter: SourceFilter,
}

enum SourceKind {
    Transcript(Transcript),
    Snapshot(&'static Client),
    LegacyEvidence,
    /// A file that is a single document: a handoff, or the legacy evidence text of `cycle`.
    PlainText {
        cycle: i64,
        written_at: Option<Time>,
    },
}

/// Restricts which documents of a source are visible.
#[derive(Clone, Default, PartialEq)]
pub struct SourceFilter {
    pub tombstone: Option<Tombstone>,
    pub since: Option<Time>,
    /// For an ancestor session: the time at which its child branched off.
    pub until: Option<Time>,
    /// For an ancestor session: the byte offset in its transcript at which its child branched off.
    pub end_offset: Option<u64>,
}

impl SearchSource {
    /// Returns whether `document` passes the source's filter.
    pub(super) fn passes_filter(&self, document: &SearchDocument) -> bool {
        let SourceFilter { tombstone, since, until, end_offset } = &self.filter;
        let is_deleted = tombstone.as_ref().is_some_and(|tombstone| match document.role {
            // A later summary may repeat deleted content.
            Role::Summary => true,
            Role::Handoff => document.timestamp.is_none_or(|written_at| tombstone.covers_handoff(written_at)),
            _ => tombstone.covers_record(document.timestamp),
        });
        let is_before_branch_point = match end_offset {
            Some(end_offset) if self.transcript().is_some() && self.sub_agent().is_none() => {
                document.position.offset < *end_offset
            }
            _ => until.is_none_or(|until| document.timestamp <= Some(until)),
        };
        !is_deleted && document.timestamp >= *since && is_before_branch_point
    }
}

impl From<Transcript> for SearchSource {
    fn from(transcript: Transcript) -> Self {
        let session_id = transcript.session_id.clone();
        let path = transcript.path.clone();
        Self { session_id, path, kind: SourceKind::Transcript(transcript), filter: SourceFilter::default() }
    }
}

impl SearchSource {
    /// Lists the stored files of `session_id`. Includes snapshots and legacy evidence only if it has no transcript.
    pub fn list_stored_sources(store: &Store, session_id: &str, has_transcript: bool) -> Vec<Self> {
        let create_source = |path: PathBuf, kind| Self {
            session_id: session_id.to_owned(),
            path,
            kind,
            filter: SourceFilter::default(),
        };
        let mut sources = Vec::new();
        let inherited =
            store.load_inherited_handoff(session_id, &store.get_session_directory(session_id).load_state_or_default());
        for HandoffDocument { path, version, .. } in store.list_handoff_files(session_id).into_iter().chain(inherited) {
            let kind = SourceKind::PlainText { cycle: version.cycle, written_at: Some(version.written_at) };
            sources.push(create_source(path, kind));
        }
        if has_transcript {
            return sources;
        }
        let files = store.get_session_directory(session_id).list_cycle_files();
        // The latest snapshot contains all earlier ones.
        let latest_snapshot = files.iter().find(|file| file.extension == SNAPSHOT_EXTENSION);
        if let Some(file) = latest_snapshot
            && let Some(client) = snapshot::detect_client(&file.path)
        {
            sources.push(create_source(file.path.clone(), SourceKind::Snapshot(client)));
        }
        for file in &files {
            let has_data =
                files.iter().any(|other| other.cycle == file.cycle && other.extension == EVIDENCE_JSON_EXTENSION);
            match file.extension.as_str() {
                EVIDENCE_JSON_EXTENSION => sources.push(create_source(file.path.clone(), SourceKind::LegacyEvidence)),
                EVIDENCE_MARKDOWN_EXTENSION if !has_data => {
                    let kind = SourceKind::PlainText { cycle: file.cycle, written_at: None };
                    sources.push(create_source(file.path.clone(), kind));
                }
                _ => {}
            }
        }
        sources
    }

    /// Splits the source into byte ranges to scan, latest first. Only an uncompressed transcript has more than one.
    pub(super) fn split_into_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let seekable_transcript = self.transcript().filter(|_| !is_compressed(&self.path));
        let range_count = seekable_transcript
            .map_or(1, |transcript| (transcript.file_version.size as u64).div_ceil(SCAN_RANGE_BYTES).max(1));
        (0..range_count).rev().map(move |index| {
            let end = if index + 1 == range_count { u64::MAX } else { (index + 1) * SCAN_RANGE_BYTES };
            index * SCAN_RANGE_BYTES..end
        })
    }

    pub fn transcript(&self) -> Option<&Transcript> {
        if let SourceKind::Transcript(transcript) = &self.kind { Some(transcript) } else { None }
    }

    pub fn sub_agent(&self) -> Option<&SubAgent> {
        self.transcript()?.sub_agent.as_ref()
    }

    pub(super) fn parse_records<'a>(&self, line: &'a [u8], visit: RecordVisitor<'_, 'a>) {
        match &self.kind {
            SourceKind::Transcript(transcript) => transcript.parse_line(line, visit),
            SourceKind::Snapshot(client) => _ = client.parser.parse_line(line, visit),
            SourceKind::LegacyEvidence | SourceKind::PlainText { .. } => {}
        }
    }

    /// Returns whether the source consists of transcript records.
    pub(super) fn has_transcript_records(&self) -> bool {
        matches!(self.kind, SourceKind::Transcript(_) | SourceKind::Snapshot(_))
    }

    /// Opens a reader at the first line that starts in `byte_range`. It is empty if no line starts there.
    ///
    /// A long line that starts before `byte_range` is not read beyond the end of the range.
    pub(super) fn open_lines(&self, byte_range: Range<u64>) -> io::Result<LineReader> {
        let offset = byte_range.start.saturating_sub(1);
        let mut lines = match self.transcript() {
            Some(transcript) => transcript.open_content()?.read_lines_from(offset)?,
            None => snapshot::open_lines_at(&self.path, offset)?,
        };
        if byte_range.start > 0 {
            lines.skip_line(byte_range.end)?;
        }
        Ok(lines)
    }

    /// Returns the sub-agent's name, which includes its task if known. Returns `None` for any other source.
    pub fn get_sub_agent_name(&self) -> Option<String> {
        let locator = self.sub_agent().and(self.transcript())?.client_directory.client.locator;
        Some(format_sub_agent_name(&locator.read_task_description(&self.path).unwrap_or_default()))
    }

    /// Calls `visit` with each visible document whose `position.offset` is in `range`.
    pub(super) fn for_each_document(&self, range: Range<u64>, visit: &mut dyn FnMut(SearchDocument)) -> io::Result<()> {
        self.for_each_document_with_lookback(range, 0, visit)
    }

    /// Works like `for_each_document`, but first records the tool calls in the `lookback_bytes` before `range`.
    fn for_each_document_with_lookback(
        &self,
        range: Range<u64>,
        lookback_bytes: u64,
        visit: &mut dyn FnMut(SearchDocument),
    ) -> io::Result<()> {
        if !self.has_transcript_records() {
            let documents = self.load_non_transcript_documents().map_err(io::Error::other)?;
            for (document, index) in documents.into_iter().zip(0..) {
                if range.contains(&index) && self.passes_filter(&document) {
                    visit(SearchDocument { position: DocumentPosition { offset: index, item_index: 0 }, ..document });
                }
            }
            return Ok(());
        }
        let mut lines = self.open_lines(range.start.saturating_sub(lookback_bytes)..range.end)?;
        let mut normalizer = Normalizer::new(SecretLearningScope::Nothing);
        while let Some(line) = lines.next_line()?.filter(|line| line.start_offset < range.end) {
            let bytes = line.bytes.unwrap_or_default();
            if line.start_offset < range.start {
                self.record_tool_calls(bytes, &mut normalizer);
            } else {
                self.parse_documents(bytes, line.start_offset, &mut normalizer, visit);
            }
        }
        Ok(())
    }

    /// Loads the document at `position`. Returns `None` if it is missing, hidden or unreadable.
    pub(super) fn load_document(&self, position: DocumentPosition) -> Option<SearchDocument> {
        let mut result = None;
        for lookback_bytes in TOOL_CALL_LOOKBACK_BYTES {
            // Discard the previous attempt: output of context-watch itself is excluded only once its call is found.
            result = None;
            let mut visit = |document: SearchDocument| {
                if result.is_none() && document.position == position {
                    result = Some(document);
                }
            };
            let range = position.offset..position.offset + 1;
            self.for_each_document_with_lookback(range, lookback_bytes, &mut visit).ok()?;
            let is_complete = result
                .as_ref()
                .is_some_and(|document| document.role != Role::Tool || document.command_or_path.is_some());
            if is_complete {
                break;
            }
        }
        result
    }

    /// Loads all documents of a source without transcript records.
    fn load_non_transcript_documents(&self) -> anyhow::Result<Vec<SearchDocument>> {
        let text = files::read_text(&self.path)?.unwrap_or_default();
        let modified_at = FileVersion::from_path(&self.path).map(FileVersion::modified_at);
        if let SourceKind::PlainText { cycle, written_at } = self.kind {
            return Ok(vec![SearchDocument {
                timestamp: written_at.or(modified_at),
                cycle: Some(cycle),
                role: Role::Handoff,
                text,
                ..SearchDocument::default()
            }]);
        }
        let create_document = |line: StoredLine| SearchDocument {
            timestamp: line.time.or(modified_at),
            cycle: Some(line.cycle),
            role: line.role,
            sender: line.get_sender().map(str::to_owned),
            command_or_path: line.command,
            text: line.text,
            ..SearchDocument::default()
        };
        Ok(StoredEvidence::load(&self.path)?.into_lines().map(create_document).collect())
    }
}
