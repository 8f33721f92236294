//! Detects hits in turns that the user discarded with a rewind.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use super::{scan::Candidate, sources::SearchSource};
use crate::domain::turns::{AbandonedRanges, TurnTree};

/// The transcript is checked in windows of this size around a hit.
const LARGE_WINDOW_BYTES: u64 = 16 << 20;
/// Applies to a search of more than `MAX_SESSIONS_FOR_LARGE_WINDOW` sessions.
const SMALL_WINDOW_BYTES: u64 = 512 << 10;
const MAX_SESSIONS_FOR_LARGE_WINDOW: usize = 8;

pub struct RewindDetector<'a> {
    sources: &'a [SearchSource],
    window_bytes: u64,
    /// The rewound turns by source index and scanned byte range. `None` marks a read error.
    cache: HashMap<(usize, Range<u64>), Option<AbandonedRanges>>,
}

impl<'a> RewindDetector<'a> {
    pub fn new(sources: &'a [SearchSource]) -> Self {
        let session_count = sources.iter().map(|source| &source.session_id).collect::<HashSet<_>>().len();
        let window_bytes =
            if session_count > MAX_SESSIONS_FOR_LARGE_WINDOW { SMALL_WINDOW_BYTES } else { LARGE_WINDOW_BYTES };
        Self { sources, window_bytes, cache: HashMap::new() }
    }

    /// Returns whether `candidate` is in a rewound turn. Finds only rewinds in its own window and the adjacent ones.
    pub fn is_rewound(&mut self, candidate: &Candidate) -> bool {
        let source = &self.sources[candidate.source_index];
        if !source.has_transcript_records() || source.sub_agent().is_some() {
            return false;
        }
        let offset = candidate.position.offset;
        let window_start = offset - offset % self.window_bytes;
        let nearby_range = window_start.saturating_sub(self.window_bytes)..window_start + 2 * self.window_bytes;
        // Confirm on the whole file: a record that the client wrote twice appears rewound without its first copy.
        self.is_rewound_in_range(candidate, nearby_range) && self.is_rewound_in_range(candidate, 0..u64::MAX)
    }

    fn is_rewound_in_range(&mut self, candidate: &Candidate, byte_range: Range<u64>) -> bool {
        let source = &self.sources[candidate.source_index];
        let key = (candidate.source_index, byte_range.clone());
        let rewound_turns = self.cache.entry(key).or_insert_with(|| find_rewound_turns(source, byte_range));
        rewound_turns.as_ref().is_some_and(|turns| turns.is_rewound(candidate.position.offset))
    }
}

fn find_rewound_turns(source: &SearchSource, byte_range: Range<u64>) -> Option<AbandonedRanges> {
    let mut lines = source.open_lines(byte_range.clone()).ok()?;
    let mut turns = TurnTree::default();
    while let Some(line) = lines.next_line().ok()?.filter(|line| line.start_offset < byte_range.end) {
        source.parse_records(line.bytes.unwrap_or_default(), &mut |record, _| {
            if let Some(parsed) = record.to_parsed_record() {
                turns.add_record(&parsed, line.start_offset);
            }
        });
    }
    Some(turns.find_abandoned_ranges())
}
