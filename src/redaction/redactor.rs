//! Stateful redaction. To learn a secret is to store its value, so that it is masked wherever it occurs.

use std::{hash::BuildHasher, ops::Range};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{
    classification::is_distinctive_secret,
    detection::{
        find_opaque_values_in_output, find_pasted_tokens, find_printed_secrets, find_secrets, find_secrets_in_reply,
    },
    mask_secrets_in_range,
    rules::{SECRET_PRINTING_COMMAND, SECRET_SOURCE_COMMAND_OR_PATH},
    secret_set::SecretSet,
};
use crate::util::{
    lazy_text::LazyText,
    text::{sanitize_line, strip_ansi_escapes, truncate_middle_at_words, truncate_to_width},
};

/// Only this prefix of a label is redacted and shown.
const MAX_LABEL_BYTES: usize = 2_000;
/// In a longer text, secrets are learned only from the start and the end.
const MAX_LEARNED_TEXT_BYTES: usize = 200_000;

/// Masks secrets by rule, and masks each learned value wherever it occurs.
///
/// Only the `learn_*` methods mutate the redactor, so a result never depends on what was redacted before.
#[derive(Default)]
pub struct Redactor {
    known_secrets: SecretSet,
    /// The hashes of the texts that the rules have been applied to. A conversation repeats many of them.
    scanned_hashes: FxHashSet<u64>,
}

impl Redactor {
    /// Learns the values that the rules find in `text`.
    pub fn learn_from_text(&mut self, text: &str) {
        if self.scanned_hashes.insert(FxBuildHasher.hash_one(text)) {
            self.learn_ranges(text, find_secrets);
        }
    }

    /// Learns from the user's `input`, which may answer a request for a secret in `previous_message`.
    pub fn learn_from_input(&mut self, input: &str, previous_message: Option<&LazyText>) {
        self.learn_from_text(input);
        self.learn_ranges(input, find_pasted_tokens);
        if let Some(message) = previous_message {
            self.learn_ranges(input, |input| find_secrets_in_reply(&message.decode(), input));
        }
    }

    /// Learns from `output` if `label`, a command or a path, is likely to yield secrets. Other output is not decoded.
    pub fn learn_from_output(&mut self, label: &str, output: &LazyText) {
        if SECRET_PRINTING_COMMAND.is_match_str(label) || SECRET_SOURCE_COMMAND_OR_PATH.is_match_str(label) {
            let output = output.decode();
            self.learn_from_text(&output);
            self.learn_ranges(&output, |output| find_printed_secrets(label, output));
        }
    }

    /// Learns the unlabelled random strings in the `output` of `command`.
    pub fn learn_opaque_values(&mut self, command: &str, output: &str) {
        self.learn_ranges(output, |output| find_opaque_values_in_output(command, output));
    }

    fn learn_ranges(&mut self, text: &str, find_ranges: impl Fn(&str) -> Vec<Range<usize>>) {
        let shortened =
            (text.len() > MAX_LEARNED_TEXT_BYTES).then(|| truncate_middle_at_words(text, MAX_LEARNED_TEXT_BYTES));
        let text = strip_ansi_escapes(shortened.as_deref().unwrap_or(text));
        // The lines of a private key may be repeated one by one.
        let values = find_ranges(&text).into_iter().flat_map(|range| text[range].lines()).map(str::trim);
        values.filter(|value| is_distinctive_secret(value)).for_each(|value| self.known_secrets.insert(value));
    }

    pub fn redact(&self, text: &str) -> String {
        self.redact_range(text, 0..text.len(), None)
    }

    /// Redacts `text` as the reply to `previous_message`, which may have asked for a secret.
    pub fn redact_reply(&self, text: &str, previous_message: Option<&LazyText>) -> String {
        let find_ranges = |text: &str| {
            let mut ranges = self.find_secret_ranges(text, None);
            ranges.extend(previous_message.iter().flat_map(|message| find_secrets_in_reply(&message.decode(), text)));
            ranges
        };
        mask_secrets_in_range(text, 0..text.len(), find_ranges).into_owned()
    }

    /// Redacts `range` of `text`, which `command` may have printed. A secret that overlaps `range` is masked too.
    pub fn redact_range(&self, text: &str, range: Range<usize>, command: Option<&str>) -> String {
        mask_secrets_in_range(text, range, |text| self.find_secret_ranges(text, command)).into_owned()
    }

    /// Redacts a command, path or name, and returns it as one line of at most `max_columns`.
    pub fn redact_label(&self, label: &str, max_columns: usize) -> String {
        let redacted = self.redact_range(label, 0..label.floor_char_boundary(MAX_LABEL_BYTES), None);
        truncate_to_width(&sanitize_line(&redacted).split_whitespace().collect::<Vec<_>>().join(" "), max_columns)
    }

    fn find_secret_ranges(&self, text: &str, command: Option<&str>) -> Vec<Range<usize>> {
        let mut ranges = find_secrets(text);
        ranges.extend(command.into_iter().flat_map(|command| find_printed_secrets(command, text)));
        ranges.extend(self.known_secrets.find_all(text));
        ranges
    }
}
