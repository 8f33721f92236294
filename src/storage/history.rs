//! Reads the transcripts of a session and its ancestors, in one pass each, into a `History`. Nothing is stored.

use std::{io, path::Path};

use super::{ancestry::Ancestor, drafts, state::LinkKind, store::Store};
use crate::{
    clients::{normalizer::Normalizer, transcripts::Transcript},
    condense::{Collector, History, ItemPosition, MAX_OUTPUT_BYTES},
    domain::{
        conversation::{ConversationItem, ItemKind},
        event::Event,
        history::compute_key,
        message_part::ToolAction,
        session::Session,
        tombstone::Tombstone,
        turns::{AbandonedRanges, TurnTree},
    },
    util::files,
};

/// The part of one transcript that belongs to a conversation.
pub struct TranscriptPart {
    pub transcript: Transcript,
    pub end: PartEnd,
    /// The records that the tombstone covers are skipped.
    pub tombstone: Option<Tombstone>,
    /// A `/clear` separates this part from the next, as a compaction would.
    pub ends_cycle: bool,
}

#[derive(Clone, Copy)]
pub enum PartEnd {
    EndOfFile,
    /// Before the record at this byte offset.
    Offset(u64),
    /// At the first compaction at or after this byte offset, or at the end of the file if there is none.
    Compaction(u64),
}

struct HistoryReader {
    collector: Collector,
    normalizer: Normalizer,
}

/// Reads `parts`, oldest first. The last one is the conversation's own, and only an error in that one is returned.
pub fn read_history(
    parts: &[TranscriptPart],
    project: Option<&str>,
    handoff_paths: Vec<String>,
) -> io::Result<History> {
    let mut reader = HistoryReader { collector: Collector::new(handoff_paths), normalizer: Normalizer::default() };
    let mut abandoned_by_part = Vec::new();
    for (part_index, part) in parts.iter().enumerate() {
        reader.collector.start_transcript();
        abandoned_by_part.push(match reader.read_part(part, part_index) {
            Err(_) if part_index + 1 < parts.len() => AbandonedRanges::default(),
            result => result?,
        });
    }
    let is_retained =
        |(part_index, offset): (usize, u64)| offset == u64::MAX || !abandoned_by_part[part_index].contains(offset);
    Ok(History::new(reader.collector, reader.normalizer.redactor, is_retained, project))
}

impl HistoryReader {
    /// Returns the byte ranges of the part that a rewind abandoned.
    fn read_part(&mut self, part: &TranscriptPart, part_index: usize) -> io::Result<AbandonedRanges> {
        let Self { collector, normalizer } = self;
        let transcript = &part.transcript;
        let end_offset = if let PartEnd::Offset(offset) = part.end { offset } else { u64::MAX };
        let mut turns = TurnTree::default();
        let mut time = None;
        let mut has_response = false;
        let mut last_item_position = ItemPosition::default();
        transcript.find_map_record(0..end_offset, |record, offset| {
            let parsed_record = record.to_parsed_record()?;
            time = parsed_record.timestamp.or(time);
            let record_key = parsed_record.id.map(|id| compute_key(&[id.as_bytes()]));
            let position = ItemPosition { address: (part_index, offset), time, record_key };
            // An old client writes a summary with no boundary before it.
            let is_compaction = match parsed_record.event {
                Event::Compaction(_) => true,
                Event::Summary => has_response,
                _ => false,
            };
            has_response = !is_compaction && (has_response || matches!(parsed_record.event, Event::Response(_)));
            let is_part_end =
                is_compaction && matches!(part.end, PartEnd::Compaction(min_offset) if offset >= min_offset);
            if is_compaction && !is_part_end {
                collector.add_compaction(position);
            }
            // A sub-agent cannot be rewound.
            if transcript.sub_agent.is_none() && !is_part_end {
                turns.add_record(&parsed_record, offset);
            }
            if part.tombstone.as_ref().is_some_and(|tombstone| tombstone.covers_record(time)) {
                return is_part_end.then_some(());
            }
            if let Some(directory) = parsed_record.metadata.working_directory {
                collector.set_location(directory.into(), parsed_record.metadata.branch.map(Into::into));
            }
            normalizer.normalize(record, &mut |item, _| {
                if !is_part_end {
                    last_item_position = position;
                }
                // The messages that an earlier compaction preserved have been compacted since.
                if is_part_end || !matches!(item.kind, ItemKind::PreservedMessage(_)) {
                    collector.add_item(load_output_file(transcript, item), position);
                }
            });
            is_part_end.then_some(())
        })?;
        normalizer.finish(&mut |item, _| collector.add_item(item, last_item_position));
        if part.ends_cycle {
            collector.add_compaction(ItemPosition { address: (part_index, u64::MAX), ..ItemPosition::default() });
        }
        Ok(turns.find_abandoned_ranges())
    }
}

/// Replaces the preview of a large output with the head and tail of the output file, as a result is usually at the end.
pub fn load_output_file<'a>(transcript: &Transcript, mut item: ConversationItem<'a>) -> ConversationItem<'a> {
    if let ItemKind::ToolResult { action: Some(action), output_file: Some(recorded_path), .. } = &item.kind
        && !matches!(action, ToolAction::ReadOrSearch(_))
        && let Some(path) = transcript.client_directory.client.locator.find_tool_output_file(transcript, recorded_path)
        && let Ok(text) = files::read_head_and_tail(&path, MAX_OUTPUT_BYTES as u64 / 2)
    {
        item.text = text.into();
    }
    item
}

impl Store<'_> {
    /// Reads the conversation of `session` up to the end of `cycle`, which is its current cycle or the one before.
    pub fn read_history(&self, transcript: Transcript, session: &Session, cycle: i64) -> anyhow::Result<History> {
        let [_, current_cycle_start] = session.cycle_state.cycle_start_offsets;
        let has_ended = cycle < session.cycle() && current_cycle_start > 0;
        let end = if has_ended { PartEnd::Compaction(current_cycle_start) } else { PartEnd::EndOfFile };
        let tombstones = self.get_tombstones();
        let mut parts = Vec::new();
        let mut handoff_paths = self.list_handoff_paths(&session.id);
        handoff_paths.extend(self.get_project_document_path(session).map(|path| path.display().to_string()));
        for Ancestor { link, transcript } in self.list_ancestors(session, Some(&transcript)).into_iter().rev() {
            handoff_paths.extend(self.list_handoff_paths(&link.session_id));
            parts.extend(transcript.map(|transcript| TranscriptPart {
                transcript,
                end: PartEnd::Offset(link.get_inherited_end()),
                tombstone: tombstones.load_for_session(&link.session_id),
                ends_cycle: link.kind == LinkKind::Clear,
            }));
        }
        let tombstone = tombstones.load_for_session(&session.id);
        parts.push(TranscriptPart { transcript, end, tombstone, ends_cycle: false });
        Ok(read_history(&parts, session.metadata.working_directory.as_deref(), handoff_paths)?)
    }

    fn list_handoff_paths(&self, session_id: &str) -> Vec<String> {
        let draft_prefix = Path::new(drafts::DIRECTORY_NAME).join(session_id);
        [self.get_session_directory(session_id).path, draft_prefix]
            .iter()
            .map(|path| path.display().to_string())
            .collect()
    }
}
