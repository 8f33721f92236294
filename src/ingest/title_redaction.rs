//! Masks secrets in session titles before they are stored.

use crate::{
    clients::{
        normalizer::{Normalizer, SecretLearningScope},
        transcripts::Transcript,
    },
    redaction::{MASK, has_secret_candidate, mask_opaque_values, mask_secrets},
    util::text::is_bidi_control,
};

/// The number of bytes at each end of the transcript that are scanned for secrets that a title may repeat.
const TITLE_CONTEXT_BYTES: u64 = 256 << 10;

/// Redacts `title`, using the secrets that `transcript` contains before `end_offset`.
///
/// The client may derive a title from a prompt, and omit the keywords that identify a value in it as a secret.
pub fn redact_title(title: &str, previous_title: Option<String>, transcript: &Transcript, end_offset: u64) -> String {
    let title = title.replace(is_bidi_control, "");
    if !has_secret_candidate(&title) {
        return mask_secrets(&title).into_owned();
    }
    // The client repeats its title record, even after the secret's source has left the byte ranges scanned below.
    if let Some(previous_title) = previous_title
        && is_redaction_of(&previous_title, &title)
    {
        return previous_title;
    }
    let mut normalizer = Normalizer::new(SecretLearningScope::AllItems);
    let head_end = end_offset.min(TITLE_CONTEXT_BYTES);
    let tail_start = end_offset.saturating_sub(TITLE_CONTEXT_BYTES).max(head_end);
    for byte_range in [0..head_end, tail_start..end_offset] {
        // After a read error, the pattern-based redaction rules still apply.
        _ = transcript.find_map_record(byte_range, |record, _| {
            normalizer.normalize(record, &mut |_, _| {});
            None::<()>
        });
    }
    mask_opaque_values(&normalizer.redactor.redact(&title)).into_owned()
}

/// Returns whether `redacted` is `title` with at least one word masked.
fn is_redaction_of(redacted: &str, title: &str) -> bool {
    let is_match = |(redacted_word, word): (&str, &str)| redacted_word == word || redacted_word.contains(MASK);
    redacted.contains(MASK)
        && redacted.split(' ').count() == title.split(' ').count()
        && redacted.split(' ').zip(title.split(' ')).all(is_match)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redaction_must_match_every_unmasked_word() {
        let redacted = format!("Rotate {MASK} today");

        assert!(is_redaction_of(&redacted, "Rotate hunter2 today"));
        assert!(!is_redaction_of(&redacted, "Rotate hunter2 tomorrow"));
        assert!(!is_redaction_of(&redacted, "Rotate hunter2 today again"));
    }

    #[test]
    fn title_without_a_mask_is_not_a_redaction() {
        assert!(!is_redaction_of("Rotate hunter2", "Rotate hunter2"));
    }
}
