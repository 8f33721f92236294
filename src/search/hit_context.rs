//! Finds the context of a hit: the reply to a question, and the heading of a table or list.

use std::ops::Range;

use super::{
    document::SearchDocument,
    query::{self, SearchQuery},
    sources::SearchSource,
};
use crate::{
    domain::conversation::Role,
    redaction::Redactor,
    util::{pattern::Pattern, text::truncate_to_width},
};

const MAX_USER_REPLY_DISTANCE_BYTES: u64 = 64 << 10;
const MAX_AGENT_REPLY_DISTANCE_BYTES: u64 = 512 << 10;
const MAX_HEADING_DISTANCE_BYTES: usize = 64 << 10;
const MAX_HEADING_COLUMNS: usize = 160;

static QUESTION: Pattern = Pattern::new(r"(?i)\?(?:\s|$)|？|^\W*(?:why|what|which|where|when|who|how)\b");
/// Matches a reply that only announces further work.
static PREAMBLE: Pattern = Pattern::new(r"(?i)(?::|：)\s*$|\b(?:let me|let's|I'll|I will)\b[^\n]{0,160}\s*$");
static TABLE_ROW: Pattern = Pattern::new(r"^\s*(?:[|+]|│)|\S(?: {2,}|\t)\S.*(?: {2,}|\t)\S|^\s*[-=][-=+ ]{4,}$");
static LIST_ITEM: Pattern = Pattern::new(r"^\s*(?:[-*]|\d+\.) ");
/// A table row that contains a standalone number is data, not a header.
static NUMBER: Pattern = Pattern::new(r"(?:^|[\s|])\d");

/// Returns the redacted first chunk of the reply to a question.
///
/// A user's question must be in `chunk_text`. An agent's question must be in the last chunk of `document`.
pub fn find_reply(
    source: &SearchSource,
    document: &SearchDocument,
    chunk_text: &str,
    query: &SearchQuery,
    redactor: &Redactor,
) -> Option<String> {
    if !source.has_transcript_records() {
        return None;
    }
    let reply = match document.role {
        Role::User if QUESTION.is_match_str(chunk_text) => find_agent_reply(source, document, query)?,
        Role::Agent if ends_with_question(&document.text) => find_user_reply(source, document)?,
        _ => return None,
    };
    let redacted = redactor.redact_reply(&reply, Some(&document.text.clone().into()));
    let first_chunk = query::split_chunks(&redacted).next()?;
    Some(redacted[first_chunk].trim().to_owned())
}

fn ends_with_question(text: &str) -> bool {
    query::split_chunks(text).last().is_some_and(|chunk| QUESTION.is_match_str(&text[chunk]))
}

/// Returns the text of the document that directly follows `question`, if the user wrote it.
fn find_user_reply(source: &SearchSource, question: &SearchDocument) -> Option<String> {
    let offset = question.position.offset;
    let mut next_document = None;
    let mut visit = |document: SearchDocument| {
        if next_document.is_none() && document.position > question.position {
            next_document = Some(document);
        }
    };
    source.for_each_document(offset..offset + MAX_USER_REPLY_DISTANCE_BYTES, &mut visit).ok()?;
    next_document.filter(|document| document.role == Role::User).map(|document| document.text)
}

/// Returns the agent message in the turn of `question` that has the most query terms, preferring non-preambles.
fn find_agent_reply(source: &SearchSource, question: &SearchDocument, query: &SearchQuery) -> Option<String> {
    let offset = question.position.offset;
    let mut replies = Vec::new();
    let mut has_turn_ended = false;
    let mut visit = |document: SearchDocument| {
        has_turn_ended |= document.role == Role::User && document.position > question.position;
        if document.role == Role::Agent && !has_turn_ended {
            replies.push(document.text);
        }
    };
    source.for_each_document(offset..offset + MAX_AGENT_REPLY_DISTANCE_BYTES, &mut visit).ok()?;
    // `max_by_key` returns the last maximum, so reversing makes the earliest reply win a tie.
    replies.into_iter().rev().max_by_key(|text| (!PREAMBLE.is_match_str(text), query.find_terms(text).count_ones()))
}

/// Returns the redacted header row or title of the table or list in which `chunk` starts.
pub fn find_heading(document: &SearchDocument, chunk: &Range<usize>, redactor: &Redactor) -> Option<String> {
    if document.is_file_content {
        return None;
    }
    let text = &document.text;
    let row_start = text[..chunk.start].rfind('\n')? + 1;
    let row = text[row_start..chunk.end].lines().next()?;
    let is_table = TABLE_ROW.is_match_str(row);
    if !is_table && !LIST_ITEM.is_match_str(row) {
        return None;
    }
    let row_pattern = if is_table { &TABLE_ROW } else { &LIST_ITEM };

    // Walk backwards to the first row, and to the non-blank line that precedes it.
    let search_start = text.ceil_char_boundary(row_start.saturating_sub(MAX_HEADING_DISTANCE_BYTES));
    let mut line_end = row_start;
    let mut first_row = None;
    let mut preceding_line = None;
    for line in text[search_start..row_start].split_inclusive('\n').rev() {
        let line_range = line_end - line.len()..line_end;
        line_end = line_range.start;
        let is_row = row_pattern.is_match_str(line);
        if is_row && line.contains(char::is_alphanumeric) {
            first_row = Some(line_range);
        } else if !is_row && !line.trim().is_empty() {
            preceding_line = Some(line_range);
            break;
        }
    }
    let header_row = first_row.filter(|range| is_table && !NUMBER.is_match_str(&text[range.clone()]));
    let title = preceding_line.filter(|range| is_title(&text[range.clone()]));
    let heading = redactor.redact_range(text, header_row.or(title)?, document.command_or_path.as_deref());
    Some(truncate_to_width(heading.trim(), MAX_HEADING_COLUMNS))
}

fn is_title(line: &str) -> bool {
    line.starts_with('#') || line.trim_end_matches(['\n', '*']).ends_with(':')
}
