//! Reranks candidates: drops low-scoring ones, prefers the latest run of a repeated command, and favours diversity.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{document::SearchDocument, query::SearchQuery, scan::Candidate};
use crate::util::pattern::Pattern;

/// Candidates that score below this fraction of the best score are dropped.
const MIN_RELATIVE_SCORE: f32 = 0.3;
/// A score is multiplied by this factor once for each better candidate from the same document.
const SAME_DOCUMENT_FACTOR: f32 = 0.8;
/// A score is multiplied by this factor once for each better candidate with the same query terms.
const SAME_TERMS_FACTOR: f32 = 0.95;
/// Multiplies the score of each candidate that has the same `measurement_key` as a later one.
const SUPERSEDED_FACTOR: f32 = 0.8;
/// Rewind detection is slow, so only measurements with a candidate among this many top ranks are checked.
const MAX_REWIND_CHECK_RANK: usize = 20;

/// Matches a number, but not the digits in an identifier such as `p99`.
static NUMBER: Pattern = Pattern::new(r"\b\d[\d.,]*");
/// Matches a command's redirections and pipeline, which only filter its output.
static OUTPUT_FILTERS: Pattern = Pattern::new(r"(?s)\s*(?:\d?>|\|).*");

/// Returns a hash that identifies the measurement in `chunk_text`, or `None` if it is not numeric command output.
///
/// Two chunks have the same key if they have the same source and command, and their best-matching lines differ only
/// in their numbers.
pub fn compute_measurement_key(
    source_index: usize,
    document: &SearchDocument,
    chunk_text: &str,
    query: &SearchQuery,
) -> Option<u64> {
    let command = document.command_or_path.as_ref().filter(|_| !document.is_file_content)?;
    let numeric_lines = chunk_text.lines().filter(|line| NUMBER.is_match_str(line));
    let best_line = numeric_lines.max_by_key(|line| query.find_terms(line).count_ones())?;
    let mut hasher = DefaultHasher::new();
    (source_index, OUTPUT_FILTERS.replace_all_str(command, "")).hash(&mut hasher);
    for word in NUMBER.replace_all_str(best_line, "").split_whitespace() {
        word.hash(&mut hasher);
    }
    Some(hasher.finish())
}

/// Reranks `candidates`. Both the input and the result are sorted by descending score.
pub fn rank_candidates(mut candidates: Vec<Candidate>, is_rewound: impl FnMut(&Candidate) -> bool) -> Vec<Candidate> {
    let min_score = candidates.first().map_or(0.0, |best| best.score * MIN_RELATIVE_SCORE);
    candidates.retain(|candidate| candidate.score >= min_score);
    promote_latest_measurements(&mut candidates, is_rewound);
    candidates.sort_by(|left, right| right.score.total_cmp(&left.score));
    penalize_repetition(&mut candidates);
    candidates.sort_by(|left, right| right.score.total_cmp(&left.score));
    candidates
}

/// Gives the latest candidate of each measurement the best score of its group, and lowers the others' scores.
///
/// A rewound candidate does not supersede an earlier one.
fn promote_latest_measurements(candidates: &mut [Candidate], mut is_rewound: impl FnMut(&Candidate) -> bool) {
    let mut indices_by_key = HashMap::<u64, Vec<usize>>::new();
    for (index, candidate) in candidates.iter().enumerate() {
        if let Some(key) = candidate.measurement_key {
            indices_by_key.entry(key).or_default().push(index);
        }
    }
    for mut indices in indices_by_key.into_values().filter(|indices| indices.len() > 1) {
        let best_score = candidates[indices[0]].score;
        let should_check_rewinds = indices[0] < MAX_REWIND_CHECK_RANK;
        indices.sort_by_key(|&index| candidates[index].position);
        let latest_index = indices.iter().rfind(|&&index| !should_check_rewinds || !is_rewound(&candidates[index]));
        let Some(&latest_index) = latest_index else { continue };
        let latest_position = candidates[latest_index].position;
        for index in indices {
            let candidate = &mut candidates[index];
            candidate.is_superseded = candidate.position < latest_position;
            candidate.score =
                if candidate.position == latest_position { best_score } else { candidate.score * SUPERSEDED_FACTOR };
        }
    }
}

/// Lowers the score of each candidate that shares its document or its query terms with a better one.
fn penalize_repetition(candidates: &mut [Candidate]) {
    let mut counts_by_document = HashMap::<_, i32>::new();
    let mut counts_by_terms = HashMap::<_, i32>::new();
    for candidate in candidates {
        let same_document_count = counts_by_document.entry(candidate.document_key()).or_default();
        let same_terms_count = counts_by_terms.entry(candidate.chunk_match.chunk_terms).or_default();
        candidate.score *= SAME_DOCUMENT_FACTOR.powi(*same_document_count) * SAME_TERMS_FACTOR.powi(*same_terms_count);
        *same_document_count += 1;
        *same_terms_count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::{document::DocumentPosition, query::ChunkMatch};

    fn create_candidate(offset: u64, score: f32, measurement_key: Option<u64>) -> Candidate {
        Candidate {
            source_index: 0,
            position: DocumentPosition { offset, item_index: 0 },
            chunk_start: 0,
            chunk_match: ChunkMatch::default(),
            score,
            measurement_key,
            is_superseded: false,
        }
    }

    #[test]
    fn drops_candidates_below_min_relative_score() {
        let candidates = vec![create_candidate(0, 10.0, None), create_candidate(1, 1.0, None)];
        assert_eq!(rank_candidates(candidates, |_| false).len(), 1);
    }

    #[test]
    fn ranks_latest_measurement_first_unless_rewound() {
        let candidates =
            [(0, 10.0), (1, 9.0), (2, 8.0)].map(|(offset, score)| create_candidate(offset, score, Some(7)));

        let ranked = rank_candidates(candidates.into(), |candidate| candidate.position.offset == 2);

        let actual: Vec<_> =
            ranked.iter().map(|candidate| (candidate.position.offset, candidate.is_superseded)).collect();
        assert_eq!(actual, [(1, false), (0, true), (2, false)]);
    }
}
