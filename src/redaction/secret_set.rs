//! A set of strings that can be searched for in a text while it grows. An automaton would need a rebuild per insertion.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
};

use rustc_hash::FxHashMap;

/// A shorter value would also match by coincidence.
pub const MIN_SECRET_BYTES: usize = 6;
/// Bounds the memory of one set.
const MAX_TOTAL_BYTES: usize = 16 << 20;

/// A search costs one hash lookup per byte of the text, whatever the number of secrets.
#[derive(Default)]
pub struct SecretSet {
    secrets: HashSet<Box<[u8]>>,
    lengths_by_prefix: FxHashMap<[u8; MIN_SECRET_BYTES], BTreeSet<usize>>,
    total_bytes: usize,
}

impl SecretSet {
    pub fn insert(&mut self, secret: &str) {
        let Some(prefix) = secret.as_bytes().first_chunk() else { return };
        if self.total_bytes < MAX_TOTAL_BYTES && self.secrets.insert(secret.as_bytes().into()) {
            self.total_bytes += secret.len();
            self.lengths_by_prefix.entry(*prefix).or_default().insert(secret.len());
        }
    }

    /// Returns the range of the longest secret at each index of `text`.
    pub fn find_all(&self, text: &str) -> Vec<Range<usize>> {
        if self.secrets.is_empty() {
            return Vec::new();
        }
        let bytes = text.as_bytes();
        let find_at = |start: usize| {
            let lengths = self.lengths_by_prefix.get(bytes[start..].first_chunk()?)?;
            let mut ranges = lengths.range(..=bytes.len() - start).rev().map(|length| start..start + length);
            ranges.find(|range| self.secrets.contains(&bytes[range.clone()]))
        };
        (0..bytes.len()).filter_map(find_at).collect()
    }
}
