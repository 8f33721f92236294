//! Full-text search for `recall`. Scans transcripts and stored files directly, without an index.
//!
//! A *document* is the text of one conversation item or stored file. Documents are split into *chunks* of a few lines,
//! which are scored separately. A *hit* is a ranked and redacted chunk.

pub mod document;
mod hit_context;
pub mod neighbors;
pub mod query;
mod rank;
mod rewinds;
mod scan;
mod secrets;
pub mod sources;

use std::{
    collections::{HashMap, HashSet},
    mem,
    ops::Range,
};

use document::{DocumentPosition, SearchDocument};
use query::SearchQuery;
use rewinds::RewindDetector;
use scan::{Candidate, CandidateCollector};
use sources::SearchSource;

use crate::util::parallel;

/// Ranking drops and merges many candidates, so it needs far more candidates than hits.
const CANDIDATES_PER_HIT: usize = 8;
/// Duplicates are dropped and chunks of one document are merged, so more chunks are loaded than hits are shown.
const LOADED_CHUNKS_PER_HIT: usize = 3;

/// Documents by source index and position. `None` marks a document that could not be loaded.
type DocumentCache = HashMap<(usize, DocumentPosition), Option<SearchDocument>>;

pub struct Hit<'a> {
    pub source: &'a SearchSource,
    /// The matching document, with its `text` reduced to the matching chunk.
    pub document: SearchDocument,
    /// The byte offset of the chunk in the document's full text.
    pub chunk_start: usize,
    pub context: HitContext,
}

/// The context that is needed to interpret a hit.
#[derive(Default)]
pub struct HitContext {
    /// The heading of the table or list that contains the hit.
    pub heading: Option<String>,
    /// The start of the reply, if the hit is a question.
    pub reply: Option<String>,
    /// True if a later run of the same command printed a newer value.
    pub is_superseded: bool,
    pub is_rewound: bool,
}

/// Returns the hits for `query`, best first. Skips unreadable sources.
///
/// `target_hit_count` is the number of hits that the caller can show. The iterator may yield more.
pub fn search<'a>(
    sources: &'a [SearchSource],
    query: &'a SearchQuery,
    target_hit_count: usize,
) -> impl Iterator<Item = Hit<'a>> {
    let candidates = collect_candidates(sources, query, target_hit_count * CANDIDATES_PER_HIT);
    let mut rewind_detector = RewindDetector::new(sources);
    let mut candidates = rank::rank_candidates(candidates, |candidate| rewind_detector.is_rewound(candidate));

    // Load all documents before redacting any, as one document may reveal a secret that occurs in another.
    let mut documents = load_documents(sources, &mut candidates, target_hit_count * LOADED_CHUNKS_PER_HIT);
    let loaded_documents = documents
        .iter()
        .filter_map(|((source_index, _), document)| Some((&sources[*source_index], document.as_ref()?)));
    let redactor = secrets::create_redactor(loaded_documents);

    let mut seen_texts = HashSet::new();
    let mut seen_documents = HashSet::new();
    candidates.into_iter().filter_map(move |candidate| {
        let source = &sources[candidate.source_index];
        let is_first_in_document = seen_documents.insert(candidate.document_key());
        let document = documents.get_mut(&candidate.document_key())?.as_mut()?;
        let chunk = find_chunk_at(&document.text, candidate.chunk_start)?;
        let text =
            redactor.redact_range(&document.text, chunk.clone(), document.command_or_path.as_deref()).trim().to_owned();
        let is_duplicate = !seen_texts.insert(text.split_whitespace().collect::<String>());
        if is_duplicate {
            return None;
        }
        let context = HitContext {
            heading: hit_context::find_heading(document, &chunk, &redactor),
            reply: is_first_in_document
                .then(|| hit_context::find_reply(source, document, &text, query, &redactor))
                .flatten(),
            is_superseded: candidate.is_superseded,
            is_rewound: rewind_detector.is_rewound(&candidate),
        };
        // Move the full text out while cloning, as it may be very long.
        let full_text = mem::take(&mut document.text);
        let mut excerpt = SearchDocument { text, ..document.clone() };
        document.text = full_text;
        secrets::redact_command_and_sender(&mut excerpt, &redactor);
        Some(Hit { source, document: excerpt, chunk_start: candidate.chunk_start, context })
    })
}

/// Scans `sources` in parallel, and returns the best `max_candidates` chunks, best first.
fn collect_candidates(sources: &[SearchSource], query: &SearchQuery, max_candidates: usize) -> Vec<Candidate> {
    let mut jobs = Vec::new();
    for (source_index, source) in sources.iter().enumerate() {
        jobs.extend(source.split_into_ranges().map(|byte_range| (source_index, byte_range)));
    }
    let collectors = parallel::run_with_thread_state(
        &jobs,
        || CandidateCollector::new(query, max_candidates),
        |collector, (source_index, byte_range)| {
            _ = collector.scan_source(*source_index, &sources[*source_index], byte_range.clone());
        },
    );
    let merged = collectors.into_iter().reduce(CandidateCollector::merge).expect("there is at least one thread");
    merged.into_candidates()
}

/// Loads the documents of `candidates` in order, until they cover `max_chunks` distinct chunks.
///
/// Removes the candidates that were not loaded.
fn load_documents(sources: &[SearchSource], candidates: &mut Vec<Candidate>, max_chunks: usize) -> DocumentCache {
    let mut documents = DocumentCache::new();
    let mut distinct_chunks = HashSet::new();
    for candidate in mem::take(candidates) {
        if distinct_chunks.len() >= max_chunks {
            break;
        }
        let source = &sources[candidate.source_index];
        let document =
            documents.entry(candidate.document_key()).or_insert_with(|| source.load_document(candidate.position));
        if let Some(document) = document
            && let Some(chunk) = find_chunk_at(&document.text, candidate.chunk_start)
        {
            distinct_chunks.insert(document.text[chunk].to_owned());
            candidates.push(candidate);
        }
    }
    documents
}

/// Returns the byte range of the chunk of `text` that begins at the offset `start`.
fn find_chunk_at(text: &str, start: usize) -> Option<Range<usize>> {
    let length = query::split_chunks(text.get(start..)?).next()?.end;
    Some(start..start + length)
}
