//! Learns the secrets of one `recall` run, so that a value that is masked in one hit is masked in all of them.

use std::ops::Range;

use super::{document::SearchDocument, sources::SearchSource};
use crate::{clients::normalizer::Normalizer, redaction::Redactor};

/// The records within this distance of a hit are scanned for secrets.
const SECRET_SCAN_RADIUS_BYTES: u64 = 64 << 10;

/// Returns a redactor that has learned the secrets in `documents` and in the records around them.
pub fn create_redactor<'a>(documents: impl Iterator<Item = (&'a SearchSource, &'a SearchDocument)>) -> Redactor {
    let mut documents: Vec<_> = documents.collect();
    documents.sort_by_key(|(source, document)| (&source.path, document.position));
    let mut normalizer = Normalizer::default();
    let mut context_ranges: Vec<(&SearchSource, Range<u64>)> = Vec::new();
    for (source, document) in documents {
        normalizer.redactor.learn_from_text(&document.text);
        normalizer.redactor.learn_from_text(document.command_or_path.as_deref().unwrap_or_default());
        let offset = document.position.offset;
        let byte_range =
            offset.saturating_sub(SECRET_SCAN_RADIUS_BYTES)..offset.saturating_add(SECRET_SCAN_RADIUS_BYTES);
        match context_ranges.last_mut() {
            Some((last_source, last_range))
                if last_source.path == source.path && byte_range.start <= last_range.end =>
            {
                last_range.end = byte_range.end
            }
            _ if source.has_transcript_records() => context_ranges.push((source, byte_range)),
            _ => {}
        }
    }
    for (source, byte_range) in context_ranges {
        let Ok(mut lines) = source.open_lines(byte_range.clone()) else { continue };
        while let Some(line) = lines.next_line().ok().flatten().filter(|line| line.start_offset < byte_range.end) {
            source.record_tool_calls(line.bytes.unwrap_or_default(), &mut normalizer);
        }
    }
    normalizer.redactor
}

/// Redacts the command and the sender of `document`.
pub fn redact_command_and_sender(document: &mut SearchDocument, redactor: &Redactor) {
    for label in [&mut document.command_or_path, &mut document.sender].into_iter().flatten() {
        *label = redactor.redact(label);
    }
}
