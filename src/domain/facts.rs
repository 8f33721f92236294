//! Finds measurements, identifiers, error lines and rules in a conversation, and tests whether a summary retains them.

use std::{collections::HashSet, ops::Range};

use serde::Serialize;

use super::{
    conversation::Role,
    history::{Key, compute_key},
    sentences::{has_rule_keyword, split_sentences},
};
use crate::util::pattern::Pattern;

/// The number of lines at the end of a tool's output that are searched for a measurement.
const TRAILING_LINE_COUNT: usize = 3;
/// A longer line or sentence is treated as raw data.
const MAX_FACT_BYTES: usize = 400;
/// A shorter rule is too vague to be matched.
const MIN_RULE_BYTES: usize = 15;

/// Group 1 is a number that has a unit.
static MEASUREMENT_PATTERN: Pattern = Pattern::new(
    r"(?i)(?:^|[^\w.])(\d[\d,]*(?:\.\d+)?) ?(?:(?:[num]?s|secs?|seconds|min|[kmgt]i?b|bytes|[kmg]?bps|fps|[rq]ps|x|passed|failed|tests)\b|%|µs|×|秒|倍|件)",
);
/// Group 1 is a commit, or group 2 is the number of a pull request.
static IDENTIFIER_PATTERN: Pattern =
    Pattern::new(r"^\[[^\]]+ ([0-9a-f]{7})[0-9a-f]*\] |^https?://\S+/(?:pull|merge_requests)/(\d+)$");
static ERROR_LINE_PATTERN: Pattern = Pattern::new(
    r"(?i:\b(?:error|fatal|panic))(?:\[\w+\]| [A-Z]+\d+)?: \S|\w(?:Error|Exception): \S|^(?:--- )?FAIL(?:ED)?:? \S",
);
/// A line in which a build tool or a test runner reports its own duration.
static TOOL_DURATION_PATTERN: Pattern =
    Pattern::new(r"(?i)\b(?:built|done|finished|compiled|ready) in \d|^(?:ok\s|ran \d|duration\b|time:|finished\b)");
static NUMBER_OR_COMMIT: Pattern = Pattern::new(r"\b[0-9a-f]{7,40}\b|\d[\d,]*(?:\.\d+)?");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FactKind {
    #[serde(rename = "measured")]
    #[strum(serialize = "measured")]
    Measurement,
    Identifier,
    #[serde(rename = "mistake")]
    #[strum(serialize = "mistake")]
    ErrorLine,
    Rule,
}

impl FactKind {
    /// Counts are stored in this order.
    pub const ALL: [Self; 4] = [Self::Measurement, Self::Identifier, Self::ErrorLine, Self::Rule];
}

pub struct FactMatch {
    pub kind: FactKind,
    /// The byte range of the line or sentence.
    pub range: Range<usize>,
    /// The number or commit, for a measurement or an identifier.
    pub token: Option<String>,
}

/// Finds the facts in `text`, whose author is `role`. `has_failed` is true for the result of a failed tool call.
pub fn find_facts(text: &str, role: Role, has_failed: bool) -> Vec<FactMatch> {
    let lines: Vec<&str> = text.trim_end().split_inclusive('\n').collect();
    let mut facts = Vec::new();
    let mut segment_start = 0;
    for (line_index, &line) in lines.iter().enumerate() {
        let is_trailing_line = line_index + TRAILING_LINE_COUNT >= lines.len();
        let segments = if role == Role::Tool { vec![line] } else { split_sentences(line) };
        for segment in segments {
            let range = segment_start..segment_start + segment.len();
            segment_start = range.end;
            let Some((kind, token)) = classify_segment(segment.trim(), role, has_failed, is_trailing_line) else {
                continue;
            };
            facts.push(FactMatch { kind, range, token });
            // Only the first error line of a failed call is a fact.
            if kind == FactKind::ErrorLine {
                return facts;
            }
        }
    }
    facts
}

/// Returns the kind and the token of the fact in `segment`, which is a sentence or a line of tool output.
fn classify_segment(
    segment: &str,
    role: Role,
    has_failed: bool,
    is_trailing_line: bool,
) -> Option<(FactKind, Option<String>)> {
    if segment.len() > MAX_FACT_BYTES {
        return None;
    }
    match role {
        Role::User => (segment.len() >= MIN_RULE_BYTES && has_rule_keyword(segment)).then_some((FactKind::Rule, None)),
        Role::Tool if has_failed => ERROR_LINE_PATTERN.is_match_str(segment).then_some((FactKind::ErrorLine, None)),
        Role::Tool if IDENTIFIER_PATTERN.is_match_str(segment) => {
            Some((FactKind::Identifier, find_token(&IDENTIFIER_PATTERN, segment)))
        }
        Role::Tool if !is_trailing_line || TOOL_DURATION_PATTERN.is_match_str(segment) => None,
        _ => {
            let value = find_token(&MEASUREMENT_PATTERN, segment)?;
            has_two_significant_digits(&value).then_some((FactKind::Measurement, Some(value)))
        }
    }
}

/// Returns the first capture group of `pattern` that matches in `text`, without thousands separators.
fn find_token(pattern: &Pattern, text: &str) -> Option<String> {
    let group = pattern.captures(text.as_bytes())?.iter().skip(1).flatten().next()?;
    Some(text[group.range()].replace(',', ""))
}

/// Returns whether `number` has at least two significant digits. A single digit occurs in any summary by chance.
fn has_two_significant_digits(number: &str) -> bool {
    number.trim_start_matches(['0', '.']).bytes().filter(u8::is_ascii_digit).count() >= 2
}

/// The numbers, commit hashes and word trigrams of a summary, for testing whether it retains a fact.
pub struct SummaryIndex {
    tokens: HashSet<String>,
    phrases: HashSet<Key>,
    /// The phrases of the sentences that have a rule keyword. The same words without "never" mean something else.
    rule_phrases: HashSet<Key>,
}

impl SummaryIndex {
    pub fn new(summary: &str) -> Self {
        let mut tokens = HashSet::new();
        for regex_match in NUMBER_OR_COMMIT.find_iter(summary.as_bytes()) {
            let token = summary[regex_match.range()].replace(',', "");
            // Commits are compared by their abbreviated hashes.
            tokens.extend(token.get(..7).map(str::to_owned));
            tokens.insert(token);
        }
        let rule_sentences = summary.lines().flat_map(split_sentences).filter(|sentence| has_rule_keyword(sentence));
        let rule_phrases = rule_sentences.flat_map(hash_word_trigrams).collect();
        Self { tokens, phrases: hash_word_trigrams(summary).into_iter().collect(), rule_phrases }
    }

    /// Returns whether the summary contains `token` or, if that is `None`, at least half of the phrases of `text`.
    pub fn contains_fact(&self, kind: FactKind, token: Option<&str>, text: &str) -> bool {
        if let Some(token) = token {
            return self.tokens.contains(token);
        }
        let summary_phrases = if kind == FactKind::Rule { &self.rule_phrases } else { &self.phrases };
        let phrases = hash_word_trigrams(text);
        let match_count = phrases.iter().filter(|phrase| summary_phrases.contains(phrase)).count();
        match_count > 0 && match_count * 2 >= phrases.len()
    }
}

/// Hashes each run of three words. In a script without spaces, each character is a word.
fn hash_word_trigrams(text: &str) -> Vec<Key> {
    let text = text.to_lowercase();
    let mut words = Vec::new();
    for run in text.split(|character: char| !character.is_alphanumeric()).filter(|run| !run.is_empty()) {
        if run.chars().any(|character| character.len_utf8() > 2) {
            words.extend(run.split_inclusive(|_| true).map(str::as_bytes));
        } else {
            words.push(run.as_bytes());
        }
    }
    words.windows(3).map(compute_key).collect()
}
