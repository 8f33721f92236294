//! Restores a sub-agent's own conversation after its compaction. The database is not used.

use anyhow::Result;

use super::{
    delivery::{RenderOptions, RenderedPages},
    invocation::HookInvocation,
    restored_context::RestoredContext,
};
use crate::{
    clients::{hooks::HookOutput, transcripts::Transcript},
    db::tombstones::Tombstones,
    domain::event::Event,
    storage::history::{PartEnd, TranscriptPart, read_history},
    util::tokens::Tokens,
};

impl HookInvocation<'_> {
    /// Returns `None` if the sub-agent has no transcript, or if the compaction that was announced at
    /// `announced_offset` has not happened.
    pub(super) fn restore_sub_agent(
        &self,
        announced_offset: u64,
        options: RenderOptions,
    ) -> Result<Option<RenderedPages>> {
        let Some(transcript) = self.find_caller_transcript() else { return Ok(None) };
        if self.is_prompt_or_tool_event() && !has_compaction_after(&transcript, announced_offset)? {
            return Ok(None);
        }
        let budget_bytes = self.config.handoff.compute_restore_budget_bytes(find_max_context_tokens(&transcript)?);
        let tombstone = Tombstones::new(&self.paths.data_dir).load_for_session(&transcript.session_id);
        let part =
            TranscriptPart { transcript, end: PartEnd::Compaction(announced_offset), tombstone, ends_cycle: false };
        let history = read_history(&[part], None, Vec::new())?;
        let introduction = self.format_introduction("This sub-agent's conversation has been compacted.");
        let context = RestoredContext { introduction, handoff: None, history: &history, budget_bytes };
        let (page_texts, _) = context.render_pages(self.get_output_limit(options), options.now);
        let pages = page_texts.into_iter().map(|text| HookOutput { text, ..HookOutput::default() }).collect();
        Ok(Some(RenderedPages { pages, receipt: None }))
    }
}

fn has_compaction_after(transcript: &Transcript, offset: u64) -> Result<bool> {
    let compaction = transcript.find_map_record(offset..u64::MAX, |record, _| {
        matches!(record.to_parsed_record()?.event, Event::Compaction(_) | Event::Summary).then_some(())
    })?;
    Ok(compaction.is_some())
}

fn find_max_context_tokens(transcript: &Transcript) -> Result<Tokens> {
    let mut largest_context = 0;
    transcript.for_each_record(0..u64::MAX, |record, _| {
        if let Some(Event::Response(response)) = record.to_parsed_record().map(|parsed_record| parsed_record.event) {
            largest_context = largest_context.max(response.usage.get_context_tokens());
        }
    })?;
    Ok(largest_context)
}
