//! Selects between two transcripts of the same session, such as those in a backup or a copied project directory.

use std::{cmp::Ordering, io};

use crate::{clients::transcripts::Transcript, util::time::Time};

const INITIAL_TAIL_BYTES: u64 = 64 << 10;
const TAIL_GROWTH_FACTOR: u64 = 16;

/// Returns the transcript in which the conversation continued last, or the larger file if the record times are equal.
///
/// Modification times are ignored, as they may only show when a file was copied.
pub fn select_active_transcript(current: Transcript, candidate: &Transcript) -> Transcript {
    let current_continuation_key = current.client_directory.parse_continuation_id(&current.path);
    let candidate_continuation_key = candidate.client_directory.parse_continuation_id(&candidate.path);
    let get_sort_key =
        |transcript: &Transcript| (find_last_record_time(transcript).ok().flatten(), transcript.file_version.size);
    let is_candidate_newer = match candidate_continuation_key.cmp(current_continuation_key) {
        Ordering::Greater => true,
        Ordering::Less => false,
        Ordering::Equal => {
            current.file_version.size != candidate.file_version.size && get_sort_key(candidate) > get_sort_key(&current)
        }
    };
    if is_candidate_newer { candidate.clone() } else { current }
}

/// Returns the latest record time in the tail of `transcript`. The tail is extended until it contains a timestamp.
fn find_last_record_time(transcript: &Transcript) -> io::Result<Option<Time>> {
    let mut tail_bytes = INITIAL_TAIL_BYTES;
    loop {
        let start_offset = (transcript.file_version.size as u64).saturating_sub(tail_bytes);
        let mut latest_time = None;
        // The tail starts with a partial line, which yields no record.
        transcript.for_each_record(start_offset..u64::MAX, |raw_record, _| {
            let record_time = raw_record.to_parsed_record().and_then(|record| record.timestamp);
            latest_time = latest_time.max(record_time);
        })?;
        if latest_time.is_some() || start_offset == 0 {
            return Ok(latest_time);
        }
        tail_bytes *= TAIL_GROWTH_FACTOR;
    }
}
