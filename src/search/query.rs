//! Parses a query, and scores chunks of text against it with a BM25-like formula, in one pass and without an index.

use std::{borrow::Cow, ops::Range};

use memchr::memmem::{Finder, find_iter};
use regex::bytes::Regex;

use crate::util::pattern::Pattern;

/// A set of query terms, in which bit `i` represents term `i`.
pub type TermSet = u64;

const MAX_TERMS: usize = TermSet::BITS as usize;
/// Short chunks let more hits fit in the output.
const TARGET_CHUNK_BYTES: usize = 240;

/// The weight of a compound word, which also yields a term for each of its subwords.
const COMPOUND_WORD_WEIGHT: f32 = 0.8;
/// The weights of the two terms of a word that has a stem.
const FULL_WORD_WEIGHT: f32 = 0.4;
const STEM_WEIGHT: f32 = 0.7;
/// The weight of a term that occurs only in the chunk's command or in the adjacent text.
const NEARBY_TERM_WEIGHT: f32 = 0.6;
/// The weight of a term that occurs only in recent messages and commands.
const RECENT_TERM_WEIGHT: f32 = 0.15;

/// Quality adjustments for a chunk that matches the `VALUE`, `NUMBER`, `ERROR` or `CODE` pattern.
const VALUE_BONUS: f32 = 0.45;
const NUMBER_BONUS: f32 = 0.27;
const ERROR_BONUS: f32 = 0.22;
const CODE_PENALTY: f32 = 0.6;
/// The exponent of the length normalization, which favours chunks that use less of the output budget.
const LENGTH_EXPONENT: f32 = 0.2;
/// The approximate size of the header that is printed with each hit.
const HIT_HEADER_BYTES: usize = 60;

/// Matches a prompt without content, such as "ok" or "continue".
static ACKNOWLEDGEMENT: Pattern = Pattern::new(
    r"(?xi)^(?:(?:ok(?:ay)?|y(?:es|eah|ep|up)?|sure|go(?:\ on|\ ahead)?|continue|carry\ on|keep\ going|proceed|resume|do\ it|please
        |thanks?(?:\ you)?|great|good|nice|cool|perfect|hi|hello|next|and|weiter|ja|oui|はい|続けて|继续|繼續|好的?|계속)[\s.,!?]*)+$",
);
/// Matches a common word that carries no information in a query.
static STOP_WORD: Pattern = Pattern::new(
    r"(?xi)^(?:an?|the|is|are|was|were|be|been|do|does|did|has|have|had|of|in|on|at|to|for|from|by|with|and|or|as|it|its
    |that|this|we|i|you|our|my|what|which|who|when|where|how|many|much|there|about)\W*$",
);
/// Matches a number with a unit or a noun, a decimal, a URL or a hash.
static VALUE: Pattern = Pattern::new(
    r"(?xi)\b\d[\d.,]*\ ?(?:%|(?:[mnu]?s|secs?|seconds|min|[kmgt]i?b|bytes|[kmx]|px|tokens|passed|failed|tests?|errors?|files?|lines|rows)\b)
    |\b\d+\.\d+|https?://|\b(?:[a-f]+\d|\d+[a-f])[0-9a-f]{5,}\b|\d/\d|[$\#]\d",
);
static NUMBER: Pattern = Pattern::new(r"\b\d\d");
static ERROR: Pattern = Pattern::new(r"(?i)error|fail|panic|exception|denied|not found|cannot|invalid");
static CODE: Pattern = Pattern::new(r"[{;(]$|^[})]|^(?:import|const|let|fn|def|return|export|pub|if|//) |^\d+(?:→|\t)");

static DURATION: Pattern = Pattern::new(r"(?i)\d ?(?:[mnu]?s|µs|secs?|seconds|min)\b");
static RESULT_COUNT: Pattern = Pattern::new(r"(?i)\d+ (?:passed|failed|errors?|files? changed)");
static PULL_REQUEST: Pattern = Pattern::new(r"/pull/\d|#\d");
/// Pairs of a pattern for query terms and a pattern for chunks.
///
/// A term such as "slow" names a category of content, such as `12 ms`, that rarely contains the term itself.
static CATEGORIES: [(Pattern, &Pattern); 4] = [
    (Pattern::new(r"^(?:err|fail|bug|brok|mista|wrong|cause|block)"), &ERROR),
    (Pattern::new(r"^(?:tim[ei]|dura|late|slow|fast|took|spee|耗時|時間)"), &DURATION),
    (Pattern::new(r"^(?:resu|size|coun|結果)"), &RESULT_COUNT),
    (Pattern::new(r"^(?:pr|pull)$"), &PULL_REQUEST),
];
/// Matches a query term that refers to the user's own messages.
static USER_INPUT_TERM: Pattern = Pattern::new(r"^(?:user|deci[ds]|instruct|prefer|correct|constr|rule|said|asked)");

pub struct SearchQuery {
    terms: Vec<Term>,
    /// Matches any term in raw JSON, much faster than a search for each term. `None` if a term is not ASCII.
    prefilter: Option<Regex>,
    /// The terms that name each of `CATEGORIES`.
    category_terms: [TermSet; CATEGORIES.len()],
    /// The terms that match `USER_INPUT_TERM`.
    pub(super) user_input_terms: TermSet,
}

struct Term {
    /// One finder for each case variant, starting with lowercase. ASCII letters are lowercase in all variants.
    finders: Vec<Finder<'static>>,
    weight: f32,
    /// True if the term starts with an ASCII letter, and so matches only at the start of a word.
    requires_word_start: bool,
    is_ascii: bool,
}

/// The statistics for inverse document frequency, with chunks as the unit.
#[derive(Clone)]
pub(super) struct CorpusStatistics {
    /// An estimate, from the size of the scanned text.
    chunk_count: f32,
    chunk_counts_by_term: [f32; MAX_TERMS],
}

/// The inputs to the score of one chunk.
#[derive(Clone, Copy, Default)]
pub struct ChunkMatch {
    pub chunk_terms: TermSet,
    /// The terms in the chunk's command and in the adjacent text.
    pub nearby_terms: TermSet,
    /// The terms in recent messages and commands.
    pub recent_terms: TermSet,
    /// A score multiplier: above 1 for values and errors, and below 1 for source code and file content.
    pub quality_factor: f32,
}

impl SearchQuery {
    /// Parses `arguments` as literal words, without query operators. Keeps the first `MAX_TERMS` distinct terms.
    pub fn new(arguments: &[String]) -> Self {
        let mut words: Vec<&str> = arguments.iter().flat_map(|argument| argument.split_whitespace()).collect();
        if words.iter().any(|word| !STOP_WORD.is_match_str(word)) {
            words.retain(|word| !STOP_WORD.is_match_str(word));
        }
        let mut terms: Vec<Term> = Vec::new();
        for term in words.into_iter().flat_map(expand_word) {
            let is_duplicate = terms.iter().any(|existing| existing.lowercase_text() == term.lowercase_text());
            if terms.len() < MAX_TERMS && !is_duplicate {
                terms.push(term);
            }
        }
        let find_matching_terms =
            |pattern: &Pattern| select_terms(&terms, |term| pattern.is_match_str(&term.lowercase_text()));
        Self {
            prefilter: build_prefilter(&terms),
            category_terms: CATEGORIES.each_ref().map(|(term_pattern, _)| find_matching_terms(term_pattern)),
            user_input_terms: find_matching_terms(&USER_INPUT_TERM),
            terms,
        }
    }

    /// Returns the terms that name a category to which `chunk_text` belongs.
    pub(super) fn find_category_terms(&self, chunk_text: &str) -> TermSet {
        let mut matching_terms = 0;
        for (&terms, (_, chunk_pattern)) in self.category_terms.iter().zip(&CATEGORIES) {
            if terms != 0 && chunk_pattern.is_match_str(chunk_text) {
                matching_terms |= terms;
            }
        }
        matching_terms
    }

    /// Returns a superset of the terms in the strings of `json`, without parsing it.
    pub(super) fn find_terms_in_json(&self, json: &[u8]) -> TermSet {
        if self.prefilter.as_ref().is_some_and(|prefilter| !prefilter.is_match(json)) {
            return 0;
        }
        let lowercase = &json.to_ascii_lowercase();
        // A \uXXXX escape may hide a non-ASCII term. In practice, clients escape only control characters such as ESC.
        let has_unicode_escapes =
            || find_iter(lowercase, b"\\u").any(|index| lowercase.get(index + 2..index + 5) != Some(b"001"));
        select_terms(&self.terms, |term| {
            term.finders.iter().any(|finder| finder.find(lowercase).is_some())
                || (!term.is_ascii && has_unicode_escapes())
        })
    }

    /// Returns the byte range and the terms of every chunk of `text`, or an empty list if `text` contains no term.
    pub fn match_chunks(&self, text: &str) -> Vec<(Range<usize>, TermSet)> {
        let lowercase = text.to_ascii_lowercase();
        let mut chunks: Vec<(Range<usize>, TermSet)> = Vec::new();
        for (term_index, term) in self.terms.iter().enumerate() {
            let offsets = term.finders.iter().flat_map(|finder| finder.find_iter(lowercase.as_bytes()));
            for offset in offsets.filter(|&offset| !term.requires_word_start || is_word_start(text.as_bytes(), offset))
            {
                if chunks.is_empty() {
                    chunks = split_chunks(text).map(|range| (range, 0)).collect();
                }
                let chunk_index = chunks.partition_point(|(range, _)| range.end <= offset);
                let (_, chunk_terms) = &mut chunks[chunk_index];
                *chunk_terms |= 1 << term_index;
            }
        }
        chunks
    }

    pub(super) fn find_terms(&self, text: &str) -> TermSet {
        self.match_chunks(text).iter().fold(0, |union, (_, terms)| union | terms)
    }

    /// Returns the sum of the matching terms' weighted inverse document frequencies, times the chunk's quality.
    pub(super) fn compute_score(&self, chunk_match: ChunkMatch, statistics: &CorpusStatistics) -> f32 {
        let mut score = 0.0;
        for (term_index, term) in self.terms.iter().enumerate() {
            if let Some(proximity_weight) = chunk_match.get_proximity_weight(term_index) {
                score += proximity_weight * term.weight * statistics.compute_idf(term_index);
            }
        }
        score * chunk_match.quality_factor
    }
}

impl Term {
    fn new(text: &str, weight: f32) -> Self {
        let lowercase = text.to_lowercase();
        let mut characters = lowercase.chars();
        let first_character = characters.next();
        let capitalized: String = first_character.into_iter().flat_map(char::to_uppercase).chain(characters).collect();
        let mut variants = [&lowercase, &capitalized, &text.to_uppercase(), text].map(str::to_ascii_lowercase).to_vec();
        variants.dedup();
        Self {
            finders: variants.iter().map(|variant| Finder::new(variant).into_owned()).collect(),
            weight,
            requires_word_start: text.starts_with(|character: char| character.is_ascii_alphabetic()),
            is_ascii: text.is_ascii(),
        }
    }

    fn lowercase_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.finders[0].needle())
    }
}

impl ChunkMatch {
    /// Returns the weight of the closest occurrence of a term, or `None` if the term does not occur.
    fn get_proximity_weight(&self, term_index: usize) -> Option<f32> {
        let weighted_sets =
            [(self.chunk_terms, 1.0), (self.nearby_terms, NEARBY_TERM_WEIGHT), (self.recent_terms, RECENT_TERM_WEIGHT)];
        weighted_sets.into_iter().find(|(terms, _)| terms >> term_index & 1 == 1).map(|(_, weight)| weight)
    }
}

impl Default for CorpusStatistics {
    fn default() -> Self {
        Self { chunk_count: 0.0, chunk_counts_by_term: [0.0; _] }
    }
}

impl CorpusStatistics {
    pub fn add_scanned_bytes(&mut self, size_bytes: usize) {
        self.chunk_count += size_bytes as f32 / TARGET_CHUNK_BYTES as f32;
    }

    pub fn add_chunk(&mut self, mut terms: TermSet) {
        while terms != 0 {
            self.chunk_counts_by_term[terms.trailing_zeros() as usize] += 1.0;
            terms &= terms - 1;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.chunk_count += other.chunk_count;
        for (count, other_count) in self.chunk_counts_by_term.iter_mut().zip(other.chunk_counts_by_term) {
            *count += other_count;
        }
    }

    /// Returns the smoothed inverse document frequency of a term.
    fn compute_idf(&self, term_index: usize) -> f32 {
        let matching_count = self.chunk_counts_by_term[term_index];
        (1.0 + self.chunk_count.max(matching_count) / (matching_count + 2.0)).ln()
    }
}

/// Returns the terms for one query word: the word, its subwords and their stems.
fn expand_word(word: &str) -> Vec<Term> {
    let word = word.strip_suffix(['?', ',']).filter(|rest| !rest.is_empty()).unwrap_or(word);
    let subwords = split_subwords(word);
    let mut terms = Vec::new();
    if subwords != [word] {
        terms.push(Term::new(word, COMPOUND_WORD_WEIGHT));
    }
    let subword_weight = 1.0 / (subwords.len() as f32).sqrt();
    for subword in subwords {
        if let Some(stem) = extract_stem(subword) {
            terms.push(Term::new(subword, FULL_WORD_WEIGHT * subword_weight));
            terms.push(Term::new(stem, STEM_WEIGHT * subword_weight));
        } else {
            terms.push(Term::new(subword, subword_weight));
        }
    }
    terms
}

fn build_prefilter(terms: &[Term]) -> Option<Regex> {
    if !terms.iter().all(|term| term.is_ascii) {
        return None;
    }
    let alternatives: Vec<_> = terms.iter().map(|term| regex::escape(&term.lowercase_text())).collect();
    Regex::new(&format!("(?i-u){}", alternatives.join("|"))).ok()
}

/// Returns the set of `terms` that satisfy `predicate`.
fn select_terms(terms: &[Term], predicate: impl Fn(&Term) -> bool) -> TermSet {
    terms.iter().enumerate().fold(0, |set, (index, term)| set | TermSet::from(predicate(term)) << index)
}

/// Returns whether `prompt` has no content of its own, such as "ok" or "continue".
pub(super) fn is_acknowledgement(prompt: &str) -> bool {
    ACKNOWLEDGEMENT.is_match_str(prompt)
}

/// Returns a score multiplier for `chunk_text`. Users search for values, identifiers and errors, and rarely for code.
pub(super) fn compute_quality_factor(chunk_text: &str) -> f32 {
    let lines = chunk_text.lines().map(str::trim).filter(|line| !line.is_empty());
    let code_line_count = lines.clone().filter(|line| CODE.is_match_str(line)).count();
    let code_ratio = code_line_count as f32 / lines.count().max(1) as f32;
    let value_bonus = if VALUE.is_match_str(chunk_text) {
        VALUE_BONUS
    } else {
        NUMBER_BONUS * f32::from(NUMBER.is_match_str(chunk_text))
    };
    let error_bonus = ERROR_BONUS * f32::from(ERROR.is_match_str(chunk_text));
    let length_ratio = (TARGET_CHUNK_BYTES + HIT_HEADER_BYTES) as f32 / (chunk_text.len() + HIT_HEADER_BYTES) as f32;
    length_ratio.powf(LENGTH_EXPONENT) * (1.0 + value_bonus + error_bonus) * (1.0 - CODE_PENALTY * code_ratio)
}

/// Returns whether `character` is Chinese, Japanese, Korean or Thai. Such text is tokenized into bigrams.
fn is_bigram_script(character: char) -> bool {
    matches!(character, '\u{3040}'..='\u{9FFF}' | '\u{AC00}'..='\u{D7AF}' | '\u{0E00}'..='\u{0E7F}')
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '.'
}

fn is_subword_boundary(left: char, right: char) -> bool {
    !is_word_character(left)
        || !is_word_character(right)
        || is_bigram_script(left) != is_bigram_script(right)
        || (left.is_lowercase() && right.is_uppercase())
}

/// Splits `word` into its `camelCase` and `snake_case` components, and into bigrams where `is_bigram_script` applies.
fn split_subwords(word: &str) -> Vec<&str> {
    let characters: Vec<(usize, char)> = word.char_indices().collect();
    let mut subwords = Vec::new();
    for group in characters.chunk_by(|&(_, left), &(_, right)| !is_subword_boundary(left, right)) {
        let (_, first_character) = group[0];
        if !is_word_character(first_character) {
            continue;
        }
        let window_length = if is_bigram_script(first_character) { group.len().min(2) } else { group.len() };
        for window in group.windows(window_length) {
            let (start, _) = window[0];
            let (last_offset, last_character) = window[window_length - 1];
            let subword = word[start..last_offset + last_character.len_utf8()].trim_matches('.');
            if subword.len() > 1 || subword == word {
                subwords.push(subword);
            }
        }
    }
    subwords
}

/// Returns `word` without its last three letters, but with at least four. Returns `None` if nothing is removed.
///
/// Truncation is language-independent, and Snowball's English stemmer did not find more hits.
fn extract_stem(word: &str) -> Option<&str> {
    if !word.chars().all(|character| character.is_alphabetic() && !is_bigram_script(character)) {
        return None;
    }
    let stem_length = word.chars().count().saturating_sub(3).max(4);
    let (stem_end, _) = word.char_indices().nth(stem_length)?;
    Some(&word[..stem_end])
}

/// Returns whether a word or a `camelCase` component starts at `offset`.
fn is_word_start(text: &[u8], offset: usize) -> bool {
    offset == 0
        || !text[offset - 1].is_ascii_alphabetic()
        || (text[offset].is_ascii_uppercase() && text[offset - 1].is_ascii_lowercase())
}

/// Splits `text` into consecutive byte ranges of about `TARGET_CHUNK_BYTES`.
pub(super) fn split_chunks(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        if start == text.len() {
            return None;
        }
        let chunk = start..start + compute_chunk_length(&text[start..]);
        start = chunk.end;
        Some(chunk)
    })
}

/// Returns the byte length of the first chunk of `text`. Prefers to end it after a line, then a sentence, then a word.
fn compute_chunk_length(text: &str) -> usize {
    if text.len() <= TARGET_CHUNK_BYTES * 5 / 4 {
        return text.len();
    }
    let min_length = text.floor_char_boundary(TARGET_CHUNK_BYTES / 3);
    let target_length = text.floor_char_boundary(TARGET_CHUNK_BYTES);
    let max_length = text.floor_char_boundary(TARGET_CHUNK_BYTES * 3 / 2);
    let find_delimiter_end = |delimiter: &str| {
        let delimiter_start = match text[min_length..target_length].rfind(delimiter) {
            Some(offset) => min_length + offset,
            None => target_length + text[target_length..max_length].find(delimiter)?,
        };
        Some(delimiter_start + delimiter.len())
    };
    ["\n", ". ", "。", " ", ","].into_iter().find_map(find_delimiter_end).unwrap_or(max_length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_identifiers_and_bigrams() {
        assert_eq!(split_subwords("maxRetry_count"), ["max", "Retry", "count"]);
        assert_eq!(split_subwords("設定値"), ["設定", "定値"]);
    }

    #[test]
    fn stems_only_long_alphabetic_words() {
        assert_eq!(["testing", "tests", "test", "sha256"].map(extract_stem), [Some("test"), Some("test"), None, None]);
    }

    #[test]
    fn splits_chunks_at_line_ends() {
        let text = format!("{}\n", "word ".repeat(20)).repeat(5);
        assert_eq!(split_chunks(&text).collect::<Vec<_>>(), [0..202, 202..404, 404..505]);
    }
}
