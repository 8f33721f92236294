//! Hit references, and the documents around a referenced hit, for `recall --around`.

use std::{fmt, io, str::FromStr};

use super::{
    Hit,
    document::{DocumentPosition, SearchDocument},
    secrets,
    sources::SearchSource,
};
use crate::{
    domain::session::shorten_session_id,
    util::text::{add_ellipses, truncate_middle_utf16},
};

/// The number of transcript bytes to read on each side of a hit.
const NEIGHBOR_SCAN_RADIUS_BYTES: u64 = 256 << 10;
const NEIGHBORS_PER_SIDE: usize = 2;

/// Identifies a hit as `SESSION:[FILE:]OFFSET.ITEM_INDEX.CHUNK_START`, such as `3f9c2ab1:48213.0.240`.
#[derive(Clone)]
pub struct HitReference {
    /// A prefix of the session ID.
    pub session_prefix: String,
    /// The name of a stored file or the ID of a sub-agent. `None` for the main transcript.
    file_id: Option<String>,
    position: DocumentPosition,
    chunk_start: usize,
}

impl HitReference {
    pub fn from_hit(hit: &Hit) -> Self {
        Self {
            session_prefix: shorten_session_id(&hit.source.session_id),
            file_id: get_file_id(hit.source),
            position: hit.document.position,
            chunk_start: hit.chunk_start,
        }
    }

    pub fn matches_source(&self, source: &SearchSource) -> bool {
        source.session_id.starts_with(&self.session_prefix) && self.file_id == get_file_id(source)
    }

    /// Returns the referenced document and its neighbors, redacted and shortened to about `max_length` in total.
    ///
    /// The excerpt of the referenced document starts shortly before the hit.
    pub fn load_with_neighbors(&self, source: &SearchSource, max_length: usize) -> io::Result<Vec<SearchDocument>> {
        // In a source without records, an offset is a document index.
        let distance =
            if source.has_transcript_records() { NEIGHBOR_SCAN_RADIUS_BYTES } else { NEIGHBORS_PER_SIDE as u64 + 1 };
        let range = self.position.offset.saturating_sub(distance)..self.position.offset.saturating_add(distance);
        let mut documents = Vec::new();
        source.for_each_document(range, &mut |document| documents.push(document))?;
        let Some(index) = documents.iter().position(|document| document.position == self.position) else {
            return Ok(Vec::new());
        };
        documents.truncate(index + 1 + NEIGHBORS_PER_SIDE);
        documents.drain(..index.saturating_sub(NEIGHBORS_PER_SIDE));

        let redactor = secrets::create_redactor(documents.iter().map(|document| (source, document)));
        for document in &mut documents {
            let text = &document.text;
            let command = document.command_or_path.as_deref();
            document.text = if document.position == self.position {
                let start = text.floor_char_boundary(self.chunk_start.saturating_sub(max_length / 5));
                let end = text.floor_char_boundary(start + max_length / 2);
                add_ellipses(&redactor.redact_range(text, start..end, command), start..end, text)
            } else {
                truncate_middle_utf16(&redactor.redact_range(text, 0..text.len(), command), max_length / 12)
            };
            secrets::redact_command_and_sender(document, &redactor);
        }
        Ok(documents)
    }
}

fn get_file_id(source: &SearchSource) -> Option<String> {
    match source.transcript() {
        Some(transcript) => Some(transcript.sub_agent.as_ref()?.id.clone()),
        None => Some(source.path.file_name()?.to_string_lossy().into_owned()),
    }
}

impl fmt::Display for HitReference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let file_prefix = self.file_id.as_ref().map(|file_id| format!("{file_id}:")).unwrap_or_default();
        let DocumentPosition { offset, item_index } = self.position;
        write!(formatter, "{}:{file_prefix}{offset}.{item_index}.{}", self.session_prefix, self.chunk_start)
    }
}

impl FromStr for HitReference {
    type Err = &'static str;
    fn from_str(input: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (name, numbers) = input.trim().trim_matches(['[', ']']).rsplit_once(':')?;
            let (session_prefix, file_id) = match name.split_once(':') {
                Some((prefix, file_id)) => (prefix, Some(file_id.to_owned())),
                None => (name, None),
            };
            let [offset, item_index, chunk_start] = numbers.split('.').collect::<Vec<_>>()[..] else { return None };
            Some(Self {
                session_prefix: session_prefix.to_owned(),
                file_id,
                position: DocumentPosition { offset: offset.parse().ok()?, item_index: item_index.parse().ok()? },
                chunk_start: chunk_start.parse().ok()?,
            })
        };
        parse().ok_or("give a hit's reference, such as 3f9c2ab1:48213.0.240")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reference_round_trips_through_text() {
        for text in ["3f9c2ab1:48213.0.240", "3f9c2ab1:handoff.md:0.1.2"] {
            assert_eq!(text.parse::<HitReference>().unwrap().to_string(), text);
        }
    }
}
