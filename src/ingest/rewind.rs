//! Distinguishes a rewind from a compaction, by following the parent links between transcript records.

use std::{collections::HashMap, io};

use crate::{
    clients::transcripts::Transcript,
    domain::{
        event::{Event, ParsedRecord},
        history::{Key, compute_key},
        session::LastResponse,
    },
};

/// The parent key of a prompt that has no parent. Such a prompt restarts the conversation, like a rewind to its start.
const CONVERSATION_START_KEY: Key = 0;

/// Returns whether the ancestors of `record`, which starts at `offset`, bypass `previous_response` and lead to an
/// earlier record.
pub fn is_response_rewound(
    transcript: &Transcript,
    record: &ParsedRecord,
    offset: u64,
    previous_response: &LastResponse,
) -> io::Result<bool> {
    // The records of the previous response map to `None`, like any other root.
    let mut parent_keys: HashMap<Key, Option<Key>> = HashMap::new();
    let mut previous_response_key = None;
    transcript.for_each_record(previous_response.offset..offset, |raw_record, _| {
        let Some(earlier_record) = raw_record.to_parsed_record() else { return };
        let response_key = earlier_record.get_response_id().map(|id| compute_key(&[id.as_bytes()]));
        // The byte range starts at the previous response, so the first response key belongs to it.
        previous_response_key = previous_response_key.or(response_key);
        let is_previous_response = response_key.is_some() && response_key == previous_response_key;
        if let Some(id) = earlier_record.id {
            let parent_key = if is_previous_response { None } else { get_parent_key(&earlier_record) };
            parent_keys.insert(compute_key(&[id.as_bytes()]), parent_key);
        }
    })?;
    let mut next_key = get_parent_key(record);
    while let Some(ancestor_key) = next_key {
        match parent_keys.get_mut(&ancestor_key) {
            // Removing each visited link ends the traversal even if the links form a loop.
            Some(parent_key) => next_key = parent_key.take(),
            None => return Ok(true),
        }
    }
    Ok(false)
}

fn get_parent_key(record: &ParsedRecord) -> Option<Key> {
    match record.parent_id {
        Some(parent_id) => Some(compute_key(&[parent_id.as_bytes()])),
        None => matches!(record.event, Event::Prompt).then_some(CONVERSATION_START_KEY),
    }
}
