//! Scans sources in one pass, and collects the best-scoring chunks in bounded memory.

use std::{
    collections::{HashMap, VecDeque},
    io, mem,
    ops::Range,
};

use super::{
    document::{DocumentPosition, SearchDocument},
    query::{self, ChunkMatch, CorpusStatistics, SearchQuery, TermSet},
    rank,
    sources::SearchSource,
};
use crate::{
    clients::normalizer::{Normalizer, SecretLearningScope},
    domain::{conversation::Role, history::KeyMap},
};

/// Only lines near a matching line are parsed: the preceding ones for tool calls, and the following ones for results.
const CONTEXT_LINES_BEFORE: usize = 6;
const CONTEXT_LINES_AFTER: usize = 4;
/// A longer line is assumed not to be a tool call, and is not buffered as preceding context.
const MAX_TOOL_CALL_BYTES: usize = 8 << 10;
/// Once this many chunks have the same term set, lines without any other term are skipped. Later ranges are scanned
/// first, so the older matches are the ones skipped.
const MAX_CHUNKS_PER_TERM_SET: usize = 600;
/// About a quarter of a transcript is searchable text.
const JSON_BYTES_PER_TEXT_BYTE: usize = 4;
/// The number of agent messages after a prompt whose terms count as nearby for that prompt.
const MAX_REPLIES_PER_PROMPT: usize = 2;
/// A longer prompt is assumed to be pasted, and gets no terms from the adjacent replies.
const MAX_TYPED_PROMPT_BYTES: usize = 1_200;
/// A prompt with at most this many chunks gets a higher weight.
const MAX_BOOSTED_PROMPT_CHUNKS: usize = 5;
/// For a tool output up to this size, the terms at the start of the next agent message count as nearby.
const MAX_SHORT_OUTPUT_BYTES: usize = 2_500;
/// The number of messages and commands whose terms count as recent.
const MAX_RECENT_DOCUMENTS: usize = 12;
/// In a document with at most this many chunks, every term counts as nearby for every chunk.
const MAX_SHORT_DOCUMENT_CHUNKS: usize = 16;
/// Only the best chunks of a document become candidates. Later chunks win ties.
const MAX_CANDIDATES_PER_DOCUMENT: usize = 64;
/// An approximate upper bound on the factor by which quality and category terms raise a score.
const MAX_QUALITY_FACTOR: f32 = 2.2;

/// A chunk that matches the query.
pub struct Candidate {
    pub source_index: usize,
    pub position: DocumentPosition,
    /// The byte offset of the chunk in the document's text.
    pub chunk_start: usize,
    pub chunk_match: ChunkMatch,
    pub score: f32,
    /// See `rank::compute_measurement_key`.
    pub measurement_key: Option<u64>,
    /// True if a later candidate has the same `measurement_key`.
    pub is_superseded: bool,
}

impl Candidate {
    /// Returns a key that identifies the chunk's document among all sources.
    pub fn document_key(&self) -> (usize, DocumentPosition) {
        (self.source_index, self.position)
    }
}

/// A user prompt that is not scored until its replies have been scanned.
struct PendingPrompt {
    document: SearchDocument,
    reply_count: usize,
    /// The terms in the preceding agent message and in the first replies.
    adjacent_terms: TermSet,
}

/// The terms of earlier documents in the byte range being scanned.
#[derive(Default)]
struct TermContext {
    /// The terms in each command whose result is pending, by call ID.
    command_terms: KeyMap<TermSet>,
    /// The terms at the end of the previous document.
    previous_terms: TermSet,
    /// The terms in each recent message and command, latest first.
    recent_terms: VecDeque<TermSet>,
    last_reply_terms: TermSet,
}

pub struct CandidateCollector<'a> {
    query: &'a SearchQuery,
    statistics: CorpusStatistics,
    candidates: Vec<Candidate>,
    max_candidates: usize,
    /// The lowest retained score at the last pruning, or 0 if there were fewer than `max_candidates`.
    min_score: f32,
    chunk_counts_by_term_set: HashMap<TermSet, usize>,
    /// The term sets that have reached `MAX_CHUNKS_PER_TERM_SET`.
    saturated_term_sets: Vec<TermSet>,
    source_index: usize,
    context: TermContext,
    pending_prompt: Option<PendingPrompt>,
    /// A short tool output that is not scored until the next document has been scanned.
    pending_output: Option<SearchDocument>,
}

impl<'a> CandidateCollector<'a> {
    pub fn new(query: &'a SearchQuery, max_candidates: usize) -> Self {
        Self {
            query,
            statistics: CorpusStatistics::default(),
            candidates: Vec::new(),
            max_candidates,
            min_score: 0.0,
            chunk_counts_by_term_set: HashMap::new(),
            saturated_term_sets: Vec::new(),
            source_index: 0,
            context: TermContext::default(),
            pending_prompt: None,
            pending_output: None,
        }
    }

    /// Collects candidates from the lines of `source` starting in `byte_range`, or from an entire non-transcript file.
    pub fn scan_source(
        &mut self,
        source_index: usize,
        source: &SearchSource,
        byte_range: Range<u64>,
    ) -> io::Result<()> {
        self.source_index = source_index;
        self.context = TermContext::default();
        let result = if source.has_transcript_records() {
            self.scan_records(source, byte_range)
        } else {
            self.scan_non_transcript_documents(source)
        };
        self.flush_pending_output(0);
        self.flush_pending_prompt();
        result
    }

    fn scan_non_transcript_documents(&mut self, source: &SearchSource) -> io::Result<()> {
        source.for_each_document(0..u64::MAX, &mut |document| {
            self.statistics.add_scanned_bytes(document.text.len());
            self.add_document(document);
        })
    }

    fn scan_records(&mut self, source: &SearchSource, byte_range: Range<u64>) -> io::Result<()> {
        let may_have_external_text = |line: &[u8]| {
            source
                .transcript()
                .is_some_and(|transcript| transcript.client_directory.client.parser.may_have_external_text(line))
        };
        let mut normalizer = Normalizer::new(SecretLearningScope::Nothing);
        let lookback_start = byte_range.start.saturating_sub(MAX_TOOL_CALL_BYTES as u64);
        let mut lines = source.open_lines(lookback_start..byte_range.end)?;
        // The offset and content of the latest unparsed lines.
        let mut buffered_lines = VecDeque::<(u64, Vec<u8>)>::new();
        let mut lines_to_parse = 0;
        while let Some(line) = lines.next_line()?.filter(|line| line.start_offset < byte_range.end) {
            let bytes = line.bytes.unwrap_or_default();
            let is_in_range = line.start_offset >= byte_range.start;
            if !is_in_range && bytes.len() > MAX_TOOL_CALL_BYTES {
                continue;
            }
            let terms = self.query.find_terms_in_json(bytes);
            let is_saturated = terms != 0 && self.saturated_term_sets.iter().any(|saturated| terms & !saturated == 0);
            if !is_saturated {
                self.statistics.add_scanned_bytes(bytes.len() / JSON_BYTES_PER_TEXT_BYTE);
            }
            let is_match = terms != 0 && !is_saturated;
            if is_in_range && (is_match || may_have_external_text(bytes)) {
                lines_to_parse = 1 + CONTEXT_LINES_AFTER;
                // A full buffer may have dropped lines, so the last parsed document is not considered adjacent.
                if buffered_lines.len() == CONTEXT_LINES_BEFORE {
                    self.flush_pending_output(0);
                    self.context.previous_terms = 0;
                }
                for (offset, buffered_line) in buffered_lines.drain(..) {
                    if offset < byte_range.start {
                        source.record_tool_calls(&buffered_line, &mut normalizer);
                    } else {
                        self.add_line(source, &buffered_line, offset, &mut normalizer);
                    }
                }
            }
            if lines_to_parse > 0 {
                lines_to_parse -= 1;
                self.add_line(source, bytes, line.start_offset, &mut normalizer);
            } else if bytes.len() <= MAX_TOOL_CALL_BYTES {
                // Reuse the allocation of the evicted line.
                let is_full = buffered_lines.len() == CONTEXT_LINES_BEFORE;
                let evicted = if is_full { buffered_lines.pop_front() } else { None };
                let (_, mut buffer) = evicted.unwrap_or_default();
                bytes.clone_into(&mut buffer);
                buffered_lines.push_back((line.start_offset, buffer));
            }
        }
        Ok(())
    }

    fn add_line(&mut self, source: &SearchSource, line: &[u8], offset: u64, normalizer: &mut Normalizer) {
        source.parse_documents(line, offset, normalizer, &mut |document| self.add_document(document));
    }

    /// Scores `document`, or defers it if it is a prompt or a short tool output.
    ///
    /// Those rarely name their topic, so they are scored with the terms of the agent messages that follow them.
    fn add_document(&mut self, document: SearchDocument) {
        let mut following_terms = 0;
        if document.role == Role::Agent
            && self.pending_output.is_some()
            && let Some(first_chunk) = query::split_chunks(&document.text).next()
        {
            following_terms = self.query.find_terms(&document.text[first_chunk]);
        }
        self.flush_pending_output(following_terms);

        match document.role {
            Role::Tool if !document.is_file_content && document.text.len() <= MAX_SHORT_OUTPUT_BYTES => {
                self.pending_output = Some(document);
            }
            Role::User => {
                self.flush_pending_prompt();
                let adjacent_terms = self.context.last_reply_terms;
                self.pending_prompt = Some(PendingPrompt { document, reply_count: 0, adjacent_terms });
            }
            Role::Agent => {
                let reply_terms = self.score_document(&document, 0);
                self.context.last_reply_terms = reply_terms;
                if let Some(prompt) = &mut self.pending_prompt
                    && prompt.reply_count < MAX_REPLIES_PER_PROMPT
                {
                    prompt.reply_count += 1;
                    prompt.adjacent_terms |= reply_terms;
                }
            }
            _ => {
                self.score_document(&document, 0);
            }
        }
    }

    /// Scores the pending tool output. `following_terms` are the terms in the first chunk of the next agent message.
    fn flush_pending_output(&mut self, following_terms: TermSet) {
        if let Some(output) = self.pending_output.take() {
            self.score_document(&output, following_terms);
        }
    }

    fn flush_pending_prompt(&mut self) {
        let Some(prompt) = self.pending_prompt.take() else { return };
        let mut adjacent_terms = prompt.adjacent_terms | self.query.user_input_terms;
        // A prompt such as "continue" must not match through the terms of its replies.
        if adjacent_terms != 0 && query::is_acknowledgement(&prompt.document.text) {
            adjacent_terms = 0;
        }
        // The prompt is scored out of order, so it must neither use nor change `previous_terms`.
        let previous_terms = mem::take(&mut self.context.previous_terms);
        self.score_document(&prompt.document, adjacent_terms);
        self.context.previous_terms = previous_terms;
    }

    /// Adds the best chunks of `document` to the candidates, and returns all terms in `document`.
    ///
    /// `adjacent_terms` are the terms in the agent messages before and after it.
    fn score_document(&mut self, document: &SearchDocument, adjacent_terms: TermSet) -> TermSet {
        let mut chunks = self.query.match_chunks(&document.text);
        let document_terms = chunks.iter().fold(0, |union, (_, terms)| union | terms);
        let mut context_terms = match (document.role, document.call_id) {
            (Role::Command, Some(call_id)) => self.context.command_terms.insert(call_id, document_terms).unwrap_or(0),
            (_, Some(call_id)) => self.context.command_terms.remove(&call_id).unwrap_or(0),
            _ => 0,
        };
        if document.text.len() <= MAX_TYPED_PROMPT_BYTES || document.role == Role::Tool {
            context_terms |= adjacent_terms;
        }
        if chunks.is_empty() && context_terms != 0 {
            // Only the context matches. Use the first and last chunks, where an output usually has its result.
            let mut all_chunks = query::split_chunks(&document.text).map(|range| (range, 0));
            chunks.extend(all_chunks.next());
            chunks.extend(all_chunks.last());
        }
        let quality = get_document_weight(document, chunks.len());
        let is_short = chunks.len() <= MAX_SHORT_DOCUMENT_CHUNKS;
        let recent_terms = self.context.recent_terms.iter().fold(0, |union, terms| union | terms);
        let get_chunk_terms = |index: usize| chunks.get(index).map_or(0, |&(_, terms)| terms);

        let mut scored_chunks = Vec::new();
        for (index, &(ref range, chunk_terms)) in chunks.iter().enumerate() {
            self.count_chunk(chunk_terms);
            let preceding_terms = index.checked_sub(1).map_or(self.context.previous_terms, get_chunk_terms);
            let sibling_terms = if is_short { document_terms } else { get_chunk_terms(index + 1) };
            let nearby_terms = context_terms | preceding_terms | sibling_terms;
            let chunk_match = ChunkMatch { chunk_terms, nearby_terms, recent_terms, quality_factor: quality };
            // `compute_quality` is slow, so skip the chunks that cannot reach `min_score`, with a 10% margin.
            let score = self.query.compute_score(chunk_match, &self.statistics);
            if score > 0.0 && score * MAX_QUALITY_FACTOR > self.min_score * 0.9 {
                scored_chunks.push((score, range, chunk_match));
            }
        }
        scored_chunks.sort_by(|(left_score, ..), (right_score, ..)| left_score.total_cmp(right_score));
        let excess_count = scored_chunks.len().saturating_sub(MAX_CANDIDATES_PER_DOCUMENT);
        for (score, range, chunk_match) in scored_chunks.into_iter().skip(excess_count) {
            self.add_candidate(document, range.clone(), chunk_match, score);
        }

        if document.role != Role::Tool && is_short {
            self.context.recent_terms.push_front(document_terms);
            self.context.recent_terms.truncate(MAX_RECENT_DOCUMENTS);
        }
        if !document.is_file_content {
            self.context.previous_terms = if is_short { document_terms } else { get_chunk_terms(chunks.len() - 1) };
        }
        if self.candidates.len() > 4 * self.max_candidates {
            self.prune_candidates();
        }
        document_terms
    }

    /// Adds a chunk with `terms` to the statistics, and records when that term set becomes saturated.
    fn count_chunk(&mut self, terms: TermSet) {
        if terms == 0 {
            return;
        }
        self.statistics.add_chunk(terms);
        let chunk_count = self.chunk_counts_by_term_set.entry(terms).or_default();
        *chunk_count += 1;
        if *chunk_count == MAX_CHUNKS_PER_TERM_SET {
            self.saturated_term_sets.push(terms);
        }
    }

    fn add_candidate(
        &mut self,
        document: &SearchDocument,
        chunk: Range<usize>,
        mut chunk_match: ChunkMatch,
        score: f32,
    ) {
        let chunk_text = &document.text[chunk.clone()];
        chunk_match.quality_factor *= query::compute_quality_factor(chunk_text);
        chunk_match.chunk_terms |= self.query.find_category_terms(chunk_text);
        self.candidates.push(Candidate {
            source_index: self.source_index,
            position: document.position,
            chunk_start: chunk.start,
            chunk_match,
            score,
            measurement_key: rank::compute_measurement_key(self.source_index, document, chunk_text, self.query),
            is_superseded: false,
        });
    }

    /// Rescores the candidates with the current statistics, sorts them, and keeps the best `max_candidates`.
    ///
    /// Within a source, the later of two candidates with equal scores comes first.
    fn prune_candidates(&mut self) {
        for candidate in &mut self.candidates {
            candidate.score = self.query.compute_score(candidate.chunk_match, &self.statistics);
        }
        self.candidates.sort_by(|left, right| {
            let by_score = right.score.total_cmp(&left.score);
            by_score.then(left.source_index.cmp(&right.source_index)).then(right.position.cmp(&left.position))
        });
        self.candidates.truncate(self.max_candidates);
        self.min_score = self.candidates.get(self.max_candidates - 1).map_or(0.0, |worst| worst.score);
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.statistics.merge(&other.statistics);
        self.candidates.extend(other.candidates);
        self
    }

    /// Returns the best `max_candidates` candidates, sorted by descending score.
    pub fn into_candidates(mut self) -> Vec<Candidate> {
        self.prune_candidates();
        self.candidates
    }
}

/// Returns the score multiplier for the role of `document`.
fn get_document_weight(document: &SearchDocument, chunk_count: usize) -> f32 {
    match document.role {
        _ if document.is_file_content => 0.3,
        Role::Command | Role::Task => 0.7,
        Role::User if chunk_count <= MAX_BOOSTED_PROMPT_CHUNKS => 1.5,
        Role::Summary | Role::Tool => 0.9,
        _ => 1.0,
    }
}
