//! Masks keys, tokens and passwords, in time linear in the length of the text.
//!
//! `rules` locates candidate values, `classification` distinguishes a secret from a measurement, a path or a commit
//! hash, and `detection` applies both. A [`Redactor`] also learns secrets: it stores each detected value, and masks
//! every other occurrence of that value.

mod classification;
mod detection;
mod redactor;
mod rules;
mod secret_set;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, ops::Range};

pub use detection::has_secret_candidate;
use detection::{MAX_SECRET_BYTES, find_opaque_values, find_secrets};
pub use redactor::Redactor;
use serde_json::Value;

use crate::util::text::strip_ansi_escapes;

pub const MASK: &str = "[masked]";

/// Masks the secrets that the rules find in `text`. Colour sequences are removed, as one could split a secret.
pub fn mask_secrets(text: &str) -> Cow<'_, str> {
    mask_secrets_in_range(text, 0..text.len(), find_secrets)
}

/// Masks each long random string in `output` that is not recognisable as a checksum, an address or an id.
pub fn mask_opaque_values(output: &str) -> Cow<'_, str> {
    replace_with_mask(output, find_opaque_values(output), 0..output.len())
}

/// Redacts one line of a transcript. Valid JSON stays valid.
pub fn redact_record<'a>(line: &'a str, redactor: &Redactor) -> Cow<'a, str> {
    let Ok(mut value) = serde_json::from_str(line) else { return redactor.redact(line).into() };
    if mask_json_strings("", &mut value, redactor) { value.to_string().into() } else { line.into() }
}

/// Masks the strings in `value`, which belongs to the JSON key `name`. Returns whether any string was changed.
fn mask_json_strings(name: &str, value: &mut Value, redactor: &Redactor) -> bool {
    match value {
        Value::String(text) => {
            // Quote `text` if it has no whitespace: the rule for short names such as `pass` matches only quoted values.
            let quote = if text.contains(char::is_whitespace) { "" } else { "\"" };
            let assignment = format!("{name}: {quote}{text}{quote}");
            let end = assignment.len() - quote.len();
            let redacted = redactor.redact_range(&assignment, end - text.len()..end, None);
            let has_secret = redacted.matches(MASK).count() > text.matches(MASK).count();
            if has_secret {
                *text = redacted;
            }
            has_secret
        }
        Value::Array(items) => {
            let mut has_changed = false;
            for item in items {
                has_changed |= mask_json_strings(name, item, redactor);
            }
            has_changed
        }
        Value::Object(fields) => {
            let mut has_changed = false;
            for (field_name, field_value) in fields {
                has_changed |= mask_json_strings(field_name, field_value, redactor);
            }
            has_changed
        }
        _ => false,
    }
}

/// Returns `full_text[range]` with each match of `find_ranges` masked, including matches that extend outside `range`.
fn mask_secrets_in_range(
    full_text: &str,
    range: Range<usize>,
    find_ranges: impl Fn(&str) -> Vec<Range<usize>>,
) -> Cow<'_, str> {
    let offset = full_text.floor_char_boundary(range.start.saturating_sub(MAX_SECRET_BYTES));
    let text = &full_text[offset..full_text.ceil_char_boundary(range.end + MAX_SECRET_BYTES)];
    let start = range.start - offset;
    let end = range.end - offset;
    if !text.contains('\x1b') {
        return replace_with_mask(text, find_ranges(text), start..end);
    }
    let [before, inside, after] = [&text[..start], &text[start..end], &text[end..]].map(strip_ansi_escapes);
    let text = [&*before, &inside, &after].concat();
    replace_with_mask(&text, find_ranges(&text), before.len()..before.len() + inside.len()).into_owned().into()
}

/// Returns `start..end` of `text`, with one mask for each group of overlapping `secrets`.
fn replace_with_mask(text: &str, mut secrets: Vec<Range<usize>>, Range { start, end }: Range<usize>) -> Cow<'_, str> {
    secrets.retain(|secret| secret.start < end && secret.end > start);
    if secrets.is_empty() {
        return text[start..end].into();
    }
    secrets.sort_by_key(|secret| secret.start);
    let mut redacted = String::new();
    let mut copied_end = start;
    for secret in secrets {
        if secret.start >= copied_end || redacted.is_empty() {
            redacted.extend([&text[copied_end..secret.start.max(copied_end)], MASK]);
        }
        copied_end = copied_end.max(secret.end.min(end));
    }
    (redacted + &text[copied_end..end]).into()
}
